"""A report as one HTML page with SVG plots, which runs no script and fetches nothing."""

from __future__ import annotations

import html
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import DECIMAL
from kfp_resources.usage.advice import Advice
from kfp_resources.usage.costs import METERS, Meter, Usage
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.reading import gap_lines
from kfp_resources.usage.report import CELLS, Report, Table
from kfp_resources.usage.wording import UNKNOWN, count, number, percent, size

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
_SHARES = {  # For each resource: its heading, its short name, and the cells of its use and request.
    "memory": ("Peak memory", "Memory", "Memory peak", "Memory request"),
    "cpu": ("Average cores", "Cores", "Cores used", "Cores request"),
    "gpu": ("GPUs busy", "GPUs", "GPU busy", "GPUs"),
}
_DOTS = {"fine": "Succeeded", "killed": "Out of memory", "other": "Failed or stopped"}
_MOST_ROWS = 12  # Of a longer table or list, page.css shows ten until a click.
_MOST_POINTS, _MOST_IN_ALL = 300, 6000  # Of one step's attempts, and of all steps'.
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 420, 190, 56, 24, 14  # Of a scatter plot, in pixels.

_Point = tuple[float, Attempt]  # With the value of an input.


class Html(str):
    """Markup. Any other string is escaped, so that a step's name can only ever be text."""


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """An element. Its name may end in classes, as in ``div.card``.

    >>> tag("text.name", "<b>", text_anchor="end", x=1 / 3)
    '<text class="name" text-anchor="end" x="0.3">&lt;b&gt;</text>'
    """
    name, *classes = name.split(".")
    start = f'{name} class="{" ".join(classes)}"' if classes else name
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else html.escape(str(value))
        start += f' {key.replace("_", "-")}="{text}"'
    inside = "".join(
        x if isinstance(x, Html) else html.escape(printable(x), False) for x in children
    )
    return Html(f"<{start}>" if name in ("br", "input", "meta") else f"<{start}>{inside}</{name}>")


def as_html(report: Report) -> str:
    """The page."""
    names = ", ".join(sorted(each.pipeline for each in report.pipelines if each.pipeline))
    title = f"Resource usage of {names}" if 0 < len(names) <= 60 else "Resource usage"
    only_style = "default-src 'none'; style-src 'unsafe-inline'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=only_style),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html(Path(__file__).with_suffix(".css").read_text("utf-8"))),
    )
    sentences = list(report.headline())
    if times := [each.started for each in report.total.attempts if each.started]:
        first, last = min(times)[:10], max(times)[:10]
        sentences += [
            f"All ran on {first}." if first == last else f"They ran from {first} to {last}."
        ]
    body = [tag("h1", title), tag("p.muted", " ".join(sentences))]
    body.append(tag("div.tiles", *_tiles(report.total)))
    for title, kinds in _ADVICE.items():
        body.append(_list(title, _advice(report, (x for x in report.advice if x.kind in kinds))))
    body += _tables_and_plots(report) if report.steps else []
    body.append(_list("Not read", [tag("li", line) for line in gap_lines(report.gaps)]))
    page = tag("html", head, tag("body", *body, tag("footer.muted", _METHOD)), lang="en")
    return f"<!DOCTYPE html>\n{page}\n"


def as_fragment(report: Report) -> str:
    """The tables and the advice with no style, which a notebook gives them."""
    gaps = (tag("li", f"Not read: {line}") for line in gap_lines(report.gaps))
    notes = tag("p", " ".join(report.headline())), tag("ul", *_advice(report, report.advice), *gaps)
    return str(tag("div", *map(_table, report.tables().values()), *notes))


def _tiles(total: Usage) -> Iterator[Html]:
    def tile(label: str, figure: str, detail: str, kind: str = "") -> Html:
        return tag(f"div.tile{kind}", tag("span", label), tag("b", figure), tag("span", detail))

    if total.cost is not None:
        waste = "Unknown" if total.wasted_cost is None else number(total.wasted_cost)
        yield tile("Cost of the waste", waste, f"of {number(total.cost)} in all")
    for label, hours, unit in [
        ("GPUs idle", total.gpu, "GPU-hours"),
        ("Memory wasted", total.memory, "GB-hours"),
        ("CPU wasted", total.cpu, "core-hours"),
    ]:
        if hours.known and total.is_recorded:
            detail = f"{number(hours.wasted)} of {number(hours.known)} {unit}"
            yield tile(label, percent((hours.wasted or 0) / hours.known), detail)
        elif hours.requested:
            yield tile(label, "Unknown", f"of {number(hours.requested)} {unit}")
    of_all = f"in {count(len(total.attempts), 'attempt')}"
    yield tile("Out-of-memory kills", f"{total.kills:,}", of_all, ".bad" * bool(total.kills))


def _advice(report: Report, advice: Iterable[Advice]) -> list[Html]:
    titled = [(report.title(each), each.text) for each in advice]
    return [tag("li", title and tag("b", f"{title}: "), text) for title, text in titled]


def _tables_and_plots(report: Report) -> list[Html]:
    """One pipeline has its plots first. Several have them at the end, each under its name."""
    most = max(min(_MOST_POINTS, _MOST_IN_ALL // len(report.steps)), 10)
    tables = [
        _section(title, tag("div.scroll", _table(table)), rows=len(table) - 2)
        for title, table in report.tables().items()
    ]
    if len(report.pipelines) == 1:
        return [*_plots(report.steps, most), *tables]
    plots: list[Html] = []
    for pipeline in (each.pipeline for each in report.pipelines if each.is_recorded):
        steps = [each for each in report.steps if each.pipeline == pipeline]
        about = tag("span.muted", f" {count(len(steps), 'step')}")
        name = tag("summary", tag("span.name", pipeline or UNKNOWN), about)
        plots.append(tag("details", name, *_plots(steps, most), **({} if plots else {"open": ""})))
    return [
        tables.pop(),
        *tables,
        *([_section("Plots for each pipeline", *plots)] if plots else []),
    ]


def _section(title: str, *content: Html, key: str = "", rows: int = 0) -> Html:
    """Many `rows` get a switch that shows them all."""
    fold = tag("label.fold", tag("input", type="checkbox"), f"Show all {rows:,}")
    header = tag("header", tag("h2", title), key)
    return tag("section", header, *content, fold if rows > _MOST_ROWS else "")


def _list(title: str, items: Sequence[Html]) -> Html:
    return _section(title, tag("ul", *items), rows=len(items)) if items else Html()


def _table(table: Table) -> Html:
    headings = (each.rpartition(" ") for each in table[0])
    head = tag("tr", *(tag("th", top, tag("br"), bottom) for top, _, bottom in headings))
    *body, total = (tag("tr", *(tag("td", cell) for cell in row)) for row in table[1:])
    return tag("table", tag("thead", head), tag("tbody", *body), tag("tfoot", total))


def _plots(steps: Sequence[Usage], most: int) -> Iterator[Html]:
    """Each plot draws about `most` attempts of a step."""

    def key(request_mark: str) -> Html:
        marks = {request_mark: "Request", **_DOTS}
        return tag("div.key.muted", *(tag("span", tag(f"i.{k}"), x) for k, x in marks.items()))

    has_gpus = any(each.gpu.requested for each in steps)
    cells = [tag("span.name"), *(tag("h3", x[0]) for x in _SHARES.values())][: 3 + has_gpus]
    for usage in steps:
        cells.append(tag("span.name", usage.step))
        for resource, (_, label, used, requested) in _SHARES.items():
            if resource != "gpu" or usage.gpu.requested:
                of_request = f" of {CELLS[requested](usage)}".removesuffix(f" of {UNKNOWN}")
                figures = tag("em", f"{label} "), tag("b", CELLS[used](usage)), of_request
                cells += [_share_bar(usage, METERS[resource], most), tag("span.muted", *figures)]
    shares = tag("div.shares" + ".with-gpus" * has_gpus, *cells)
    yield _section("Use against request", shares, key=key("bar"))
    if plots := list(filter(None, (_against_input(each, most) for each in steps))):
        yield _section("Memory against input size", tag("div.figures", *plots), key=key("dash"))


def _share_bar(usage: Usage, meter: Meter, most: int) -> Html:
    """A bar for the request, with a dot for the share of it that each attempt used."""
    points = []
    for each in usage.attempts:
        request, used = meter(each)
        if request and used is not None:
            points.append((used / request, each))
    if not (points := _thinned(points, most)):
        return tag("span.muted", "Not measured")
    largest = max(share for share, _ in points)

    def x(share: float) -> str:
        return f"{min(share * 0.95, 1):.1%}"  # Use above the request shows just past the bar's end.

    return tag(
        "svg.bar",
        tag("rect.request", width=x(1), height="100%", rx=3),
        tag("rect.used", width=x(min(largest, 1)), height="100%", rx=3),
        *(_dot(each, x(part), "50%", f"{percent(part)} of its request") for part, each in points),
        role="img",
        aria_label=f"Up to {percent(largest)} of the request",
    )


def _against_input(usage: Usage, most: int) -> Html | None:
    """A step's memory over its `scales_with`, or else over the input that it follows best."""
    inputs: dict[str, list[_Point]] = defaultdict(list)
    for _, each in _thinned([(x.memory_peak, x) for x in usage.attempts if x.memory_peak], most):
        for name, value in {"": each.input, **each.numbers}.items():
            if value is not None and value >= 0:
                inputs[name].append((value, each))
    name = "" if "" in inputs else max(inputs, key=lambda x: _correlation(inputs[x]), default="")
    if not inputs or (name and _correlation(inputs[name]) < 0.5):
        return None
    caption = tag("figcaption", tag("span.name", usage.step), name and f" over {name}")
    return tag("figure", caption, _scatter(inputs[name]))


def _correlation(points: Sequence[_Point]) -> float:
    peaks = [each.memory_peak or 0 for _, each in points]
    with suppress(statistics.StatisticsError):  # There are too few, or one side never changes.
        return statistics.correlation([value for value, _ in points], peaks)
    return 0


def _scatter(points: Sequence[_Point]) -> Html:
    """Each attempt's peak memory and request, over an input."""
    top = max(max(each.memory_peak or 0, each.memory_request or 0) for _, each in points)
    right, bottom = _WIDTH - _MARGIN, _HEIGHT - _BOTTOM
    x, x_ticks = _axis(max(value for value, _ in points), _LEFT, right, 10)
    y, y_ticks = _axis(top, bottom, _MARGIN, 2)
    marks = []
    for tick in y_ticks:
        marks.append(tag("line.grid", x1=_LEFT, x2=right, y1=y(tick), y2=y(tick)))
        marks.append(tag("text", size(tick), x=_LEFT - 10, y=y(tick) + 4, text_anchor="end"))
    for tick in x_ticks:  # An input may count anything, and not only bytes.
        marks.append(
            tag("text", size(tick, DECIMAL), x=x(tick), y=bottom + 17, text_anchor="middle")
        )
    for value, each in points:
        if each.memory_request:
            level = y(each.memory_request)
            marks.append(tag("line.asked", x1=x(value) - 7, x2=x(value) + 7, y1=level, y2=level))
        text = f"{size(each.memory_peak)} for an input of {number(value)}"
        marks.append(_dot(each, x(value), y(each.memory_peak or 0), text))
    about = {"role": "img", "aria_label": "Peak memory against input"}
    return tag("svg.scatter", *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", **about)


def _axis(
    most: float, start: float, end: float, base: int
) -> tuple[Callable[[float], float], list[float]]:
    """What maps a value to pixels, and a few ticks from zero that are round in a base."""
    rough = most / 4 or 1
    power = base ** math.floor(math.log(rough, base))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
    ticks = [step * i for i in range((math.ceil(most / step) or 1) + 1)]
    return lambda value: start + (end - start) * value / ticks[-1], ticks


def _dot(attempt: Attempt, x: float | str, y: float | str, text: str) -> Html:
    kind = {"succeeded": "fine", "oom": "killed"}.get(attempt.state, "other")
    run = f", run {attempt.run}" if attempt.run else ""
    return tag(f"circle.{kind}", tag("title", f"{text} ({attempt.state}{run})"), cx=x, cy=y, r=4)


def _thinned(points: Sequence[_Point], most: int) -> list[_Point]:
    """Few enough to draw: evenly spaced from the largest, with the kills last."""
    kept = []
    for are_kills in (False, True):
        alike = [each for each in points if (each[1].state == "oom") == are_kills]
        kept += sorted(alike, key=lambda each: each[0], reverse=True)[:: len(alike) // most + 1]
    return kept
