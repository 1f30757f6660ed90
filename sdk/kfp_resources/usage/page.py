"""A report as one HTML page with SVG plots, which runs no script and fetches nothing.

The page is built as a tree of elements, so that a step's name can only ever be text.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import DECIMAL
from kfp_resources.usage.advice import Advice
from kfp_resources.usage.costs import Hours, Usage
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.report import Report, Table, cores, gpus, headline, peak, tables
from kfp_resources.usage.wording import UNKNOWN, count, number, percent, size, span

_METHOD = (
    "Memory is the peak that a container needed, with /dev/shm and without the page cache. Waste is"
    " the request less that peak, or less the cores and GPUs that were busy, for as long as the"
    " attempt ran. An attempt that ran out of memory is wasted whole, and a plus marks a lower"
    " bound. A dash means unknown: what was not measured never counts as idle."
)

_ADVICE = {
    "GPUs to give back": ("unused_gpus", "idle_gpus", "cheaper_gpu"),
    "Worth recording": ("record",),
    "Warnings": ("growth_off", "throttled", "no_price"),
}
_ROWS_IN_SIGHT = 10  # Of a long table or list, as page.css has it. The rest open on a click.
_MOST_POINTS, _MOST_IN_ALL = 300, 6000  # Of one step's attempts, and of all steps'.
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 420, 190, 56, 24, 14  # Of a scatter plot, in pixels.

_Point = tuple[float, Attempt]  # With the value of an input.


def as_html(report: Report) -> str:
    """The page."""
    names = ", ".join(sorted(each.pipeline for each in report.pipelines if each.pipeline))
    title = f"Resource usage of {names}" if 0 < len(names) <= 60 else "Resource usage"
    style = Element("style")
    style.text = Path(__file__).with_suffix(".css").read_text("utf-8")
    only_style = "default-src 'none'; style-src 'unsafe-inline'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=only_style),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    body = tag(
        "body",
        tag("h1", title),
        tag("p.muted", " ".join([*headline(report), *_period(report.total)])),
        tag("div.tiles", *_tiles(report.total)),
        *_advice(report),
        *_body(report),
        _gaps(report),
        tag("footer.muted", _METHOD),
    )
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', 'html')}\n"


def as_fragment(report: Report) -> str:
    """The tables and the advice with no style, which a notebook gives them."""
    parts = [*map(_table, tables(report)), tag("p", " ".join(headline(report)))]
    notes = [
        *_advice_items(report, report.advice),
        *(tag("li", f"Not read: {x}") for x in report.gap_lines()),
    ]
    return tostring(tag("div", *parts, tag("ul", *notes)), "unicode", "html")


def tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """An element. Its name may end in classes, as in ``div.card``; None is no child.

    >>> tostring(tag("text.name", "<b>", text_anchor="end", x=1 / 3))
    b'<text text-anchor="end" x="0.3" class="name">&lt;b&gt;</text>'
    """
    name, *classes = name.split(".")
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(key.replace("_", "-"), text)
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def _period(total: Usage) -> Iterator[str]:
    if times := [each.started for each in total.attempts if each.started]:
        first, last = min(times)[:10], max(times)[:10]
        yield f"All ran on {first}." if first == last else f"They ran from {first} to {last}."


def _tiles(total: Usage) -> Iterator[Element]:
    def tile(label: str, figure: str, detail: str, kind: str = "") -> Element:
        return tag(f"div.tile{kind}", tag("span", label), tag("b", figure), tag("span", detail))

    def idle(label: str, hours: Hours, unit: str) -> Iterator[Element]:
        if hours.known and total.is_recorded:
            detail = f"{number(hours.wasted)} of {number(hours.known)} {unit}"
            yield tile(label, percent((hours.wasted or 0) / hours.known), detail)
        elif hours.requested:
            yield tile(label, "Unknown", f"of {number(hours.requested)} {unit}")

    if total.cost is not None:
        waste = "Unknown" if total.wasted_cost is None else number(total.wasted_cost)
        yield tile("Cost of the waste", waste, f"of {number(total.cost)} in all")
    yield from idle("GPUs idle", total.gpu, "GPU-hours")
    yield from idle("Memory wasted", total.memory, "GB-hours")
    yield from idle("CPU wasted", total.cpu, "core-hours")
    of_all = f"in {count(len(total.attempts), 'attempt')}"
    yield tile("Out-of-memory kills", f"{total.kills:,}", of_all, ".bad" * bool(total.kills))


def _advice_items(report: Report, advice: Sequence[Advice]) -> Iterator[Element]:
    for each in advice:
        title = report.title(each)
        yield tag("li", tag("b", f"{title}: ") if title else None, each.text)


def _advice(report: Report) -> Iterator[Element]:
    for title, kinds in _ADVICE.items():
        if items := list(_advice_items(report, [x for x in report.advice if x.kind in kinds])):
            yield _section(title, tag("ul", *items), _fold(items))


def _body(report: Report) -> Iterator[Element]:
    """One pipeline has its plots first. Several have them at the end, each under its name."""
    most = max(min(_MOST_POINTS, _MOST_IN_ALL // len(report.steps)), 10)
    sections = {}
    for table in tables(report):
        scrolled = tag("div.scroll", _table(table))
        sections[table.title] = _section(table.title, scrolled, _fold(table.rows[:-1]))
    if "Pipelines" not in sections:
        yield from _plots(report.steps, most)
        yield from sections.values()
        return
    yield sections.pop("Pipelines")
    yield from sections.values()
    plots = []
    for pipeline in report.pipelines:
        steps = [each for each in report.steps if each.pipeline == pipeline.pipeline]
        about = tag("span.muted", f" {count(len(steps), 'step')}")
        name = tag("summary", tag("span.name", pipeline.pipeline or UNKNOWN), about)
        if pipeline.is_recorded:
            plots.append(tag("details", name, *_plots(steps, most)))
    if plots:
        plots[0].set("open", "")
        yield _section("Plots for each pipeline", *plots)


def _fold(rows: Sized) -> Element | None:
    """A switch for the rows past the first few, which the style hides until it is on."""
    if len(rows) <= _ROWS_IN_SIGHT + 2:
        return None
    return tag("label.fold", tag("input", type="checkbox"), f"Show all {len(rows):,}")


def _plots(steps: Sequence[Usage], most: int) -> Iterator[Element]:
    """Each plot draws about `most` attempts of a step."""
    rows = [tag("span.name"), tag("h3", "Peak memory"), tag("h3", "Average cores")]
    has_gpus = any(each.gpu.requested for each in steps)
    if has_gpus:
        rows.append(tag("h3", "GPUs busy"))
    for usage in steps:
        rows += [tag("span.name", usage.step), _share_bar(usage.attempts, _memory_share, most)]
        rows.append(_of("Memory", peak(usage), span(usage.values("memory_request"), size)))
        rows.append(_share_bar(usage.attempts, _cpu_share, most))
        rows.append(_of("Cores", cores(usage), span(usage.values("cpu_request"), number)))
        if usage.gpu.requested:
            rows.append(_share_bar(usage.attempts, _gpu_share, most))
            rows.append(_of("GPUs", percent(usage.gpu.share_used), gpus(usage)))
    shares = tag("div.shares" + ".with-gpus" * has_gpus, *rows)
    yield _section("Use against request", shares, key=_key("bar"))
    if figures := list(filter(None, (_against_input(each, most) for each in steps))):
        yield _section("Memory against input size", tag("div.figures", *figures), key=_key("dash"))


def _of(label: str, used: str, requested: str) -> Element:
    of_request = "" if requested == UNKNOWN else f" of {requested}"
    return tag("span.muted", tag("em", f"{label} "), tag("b", used), of_request)


def _memory_share(attempt: Attempt) -> float | None:
    if attempt.memory_peak is None or not attempt.memory_request:
        return None
    return attempt.memory_peak / attempt.memory_request


def _cpu_share(attempt: Attempt) -> float | None:
    if attempt.cpu_seconds is None or not attempt.seconds or not attempt.cpu_request:
        return None
    return attempt.cpu_seconds / attempt.seconds / attempt.cpu_request


def _gpu_share(attempt: Attempt) -> float | None:
    if attempt.gpu_seconds is None or not attempt.seconds or not attempt.gpu_request:
        return None
    return attempt.gpu_seconds / attempt.seconds / attempt.gpu_request


def _against_input(usage: Usage, most: int) -> Element | None:
    """A step's memory over its `scales_with`, or else over the input that it follows best."""
    recorded = [each for each in usage.attempts if each.memory_peak]
    drawn = _thinned(recorded, lambda each: each.memory_peak or 0, most)
    name, points = "", [(each.input, each) for each in drawn if each.input is not None]
    if not points:
        inputs = defaultdict(list)
        for each in drawn:
            for name, value in each.numbers.items():
                if value >= 0:
                    inputs[name].append((value, each))
        name, points = max(inputs.items(), key=lambda x: _correlation(x[1]), default=("", []))
        if _correlation(points) < 0.5:
            return None
    caption = tag("figcaption", tag("span.name", usage.step), name and f" over {name}")
    return tag("figure", caption, _scatter(points))


def _correlation(points: Sequence[_Point]) -> float:
    try:
        return statistics.correlation(
            [x for x, _ in points], [y.memory_peak or 0 for _, y in points]
        )
    except statistics.StatisticsError:  # There are too few, or one of the two never changes.
        return 0


def _table(table: Table) -> Element:
    head = tag("tr", *(tag("th", top, tag("br"), bottom) for top, bottom in table.headings))
    *body, total = (tag("tr", *(tag("td", cell) for cell in row)) for row in table.rows)
    return tag("table", tag("thead", head), tag("tbody", *body), tag("tfoot", total))


def _gaps(report: Report) -> Element | None:
    items = [tag("li", line) for line in report.gap_lines()]
    return _section("Not read", tag("ul", *items), _fold(items)) if items else None


def _section(title: str, *content: Element | None, key: Element | None = None) -> Element:
    return tag("section", tag("header", tag("h2", title), key), *content)


def _key(request_mark: str) -> Element:
    marks = {
        request_mark: "Request",
        "fine": "Succeeded",
        "killed": "Out of memory",
        "other": "Failed or stopped",
    }
    return tag("div.key.muted", *(tag("span", tag(f"i.{k}"), text) for k, text in marks.items()))


def _share_bar(
    attempts: Sequence[Attempt], share: Callable[[Attempt], float | None], most: int
) -> Element:
    """A bar for the request, with a dot for the share of it that each attempt used."""
    known = [each for each in attempts if share(each) is not None]
    if not known:
        return tag("span.muted", "Not measured")
    drawn = _thinned(known, lambda each: share(each) or 0, most)
    points = [(share(each) or 0, each) for each in drawn]
    largest = max(part for part, _ in points)

    def x(part: float) -> str:
        return f"{min(part * 0.95, 1):.1%}"  # Use above the request shows just past the bar's end.

    return tag(
        "svg.bar",
        tag("rect.request", width=x(1), height="100%", rx=3),
        tag("rect.used", width=x(min(largest, 1)), height="100%", rx=3),
        *(_dot(each, x(part), "50%", f"{percent(part)} of its request") for part, each in points),
        role="img",
        aria_label=f"Up to {percent(largest)} of the request",
    )


def _scatter(points: Sequence[_Point]) -> Element:
    """Each attempt's peak memory and request, over an input."""
    heights = [max(each.memory_peak or 0, each.memory_request or 0) for _, each in points]
    x = _Axis.over(max(value for value, _ in points), _LEFT, _WIDTH - _MARGIN)
    y = _Axis.over(max(heights), _HEIGHT - _BOTTOM, _MARGIN, in_bytes=True)
    marks = []
    for value, each in points:
        if each.memory_request:
            level = y(each.memory_request)
            marks.append(tag("line.asked", x1=x(value) - 7, x2=x(value) + 7, y1=level, y2=level))
        text = f"{size(each.memory_peak)} for an input of {number(value)}"
        marks.append(_dot(each, x(value), y(each.memory_peak or 0), text))
    return tag(
        "svg.scatter",
        *_grid(x, y),
        *marks,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="Peak memory against input",
    )


@dataclass(frozen=True)
class _Axis:
    """Maps values to pixels. It runs from zero to a round tick."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, most: float, start: float, end: float, *, in_bytes: bool = False) -> _Axis:
        rough = most / 4 or 1
        if in_bytes:
            step = 2.0 ** math.ceil(math.log2(rough))
        else:
            power = 10.0 ** math.floor(math.log10(rough))
            step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
        last = math.ceil(most / step) or 1
        return cls([step * i for i in range(last + 1)], start, end)

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * value / self.ticks[-1]


def _grid(x: _Axis, y: _Axis) -> Iterator[Element]:
    for tick in y.ticks:
        yield tag("line.grid", x1=x.start, x2=x.end, y1=y(tick), y2=y(tick))
        yield tag("text", size(tick), x=x.start - 10, y=y(tick) + 4, text_anchor="end")
    for tick in x.ticks:
        label = size(tick, DECIMAL)  # An input may count anything, and not only bytes.
        yield tag("text", label, x=x(tick), y=y.start + 17, text_anchor="middle")


def _dot(attempt: Attempt, x: float | str, y: float | str, text: str) -> Element:
    kind = {"succeeded": "fine", "oom": "killed"}.get(attempt.state, "other")
    run = f", run {attempt.run}" if attempt.run else ""
    return tag(f"circle.{kind}", tag("title", f"{text} ({attempt.state}{run})"), cx=x, cy=y, r=4)


def _thinned(
    attempts: Sequence[Attempt], key: Callable[[Attempt], float], most: int
) -> list[Attempt]:
    """Few enough to draw: evenly spaced by `key`, from its largest, with the kills last."""
    kept = []
    for are_kills in (False, True):
        alike = [each for each in attempts if (each.state == "oom") == are_kills]
        stride = len(alike) // most + 1
        kept += sorted(alike, key=key, reverse=True)[::stride]
    return kept
