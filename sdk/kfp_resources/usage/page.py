"""A report as one HTML page with SVG plots, which runs no script and fetches nothing.

The page is built as a tree of elements, so that a step's name can only ever be text.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import DECIMAL
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.report import (
    UNKNOWN,
    Hours,
    Report,
    Usage,
    cells,
    count,
    headline,
    number,
    peak,
    percent,
    size,
    span,
)

_METHOD = (
    "Memory is the peak that a container needed, with /dev/shm and without the page cache. Waste is"
    " the request less that peak, or less the cores that were busy, for as long as the attempt ran."
    " An attempt that ran out of memory is wasted whole, and a plus marks a lower bound."
)

_MOST_POINTS = 300
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 420, 190, 56, 24, 14  # Of a scatter plot, in pixels.


def as_html(report: Report) -> str:
    """The page."""
    names = ", ".join(filter(None, report.pipelines))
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
        tag("p.muted", headline(report), _period(report.total)),
        tag("div.tiles", *_tiles(report.total)),
        _against_request(report),
        _against_input(report),
        _section("All figures", tag("div.scroll", _table(report))),
        _gaps(report),
        tag("footer.muted", _METHOD),
    )
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', 'html')}\n"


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


def _period(total: Usage) -> str:
    days = sorted(each.started[:10] for each in total.attempts if each.started)
    if not days:
        return ""
    first, last = days[0], days[-1]
    return f" They ran on {first}." if first == last else f" They ran from {first} to {last}."


def _tiles(total: Usage) -> Iterator[Element]:
    def tile(label: str, figure: str, detail: str, kind: str = "") -> Element:
        return tag(f"div.tile{kind}", tag("span", label), tag("b", figure), tag("span", detail))

    def idle(label: str, hours: Hours, unit: str) -> Element:
        detail = f"{number(hours.wasted)} of {number(hours.reserved)} {unit}"
        return tile(label, percent(hours.wasted / hours.reserved), detail)

    if total.memory and total.memory.reserved:
        yield idle("Memory wasted", total.memory, "GB-hours")
    if total.cpu and total.cpu.reserved:
        yield idle("CPU wasted", total.cpu, "core-hours")
    if total.wasted_cost is not None:
        yield tile("Cost of the waste", number(total.wasted_cost), "at the policy's prices")
    of_all = f"in {count(len(total.attempts), 'attempt')}"
    yield tile("Out-of-memory kills", f"{total.kills:,}", of_all, ".bad" * bool(total.kills))


def _against_request(report: Report) -> Element:
    rows = [tag("span.name"), tag("h3", "Peak memory"), tag("h3", "Average cores")]
    for usage in report.steps:
        memory = _of(peak(usage), span(usage.values("memory_request"), size))
        busy = number(usage.cores and round(usage.cores, 2))
        cores = _of(busy, span(usage.values("cpu_request"), number))
        rows.append(tag("span.name", report.title(usage)))
        rows += [_share_bar(usage.attempts, _memory_share), memory]
        rows += [_share_bar(usage.attempts, _cpu_share), cores]
    return _section("Use against request", tag("div.shares", *rows), key=_key("bar"))


def _of(used: str, requested: str) -> Element:
    return tag("span.muted", tag("b", used), "" if requested == UNKNOWN else f" of {requested}")


def _memory_share(attempt: Attempt) -> float | None:
    if attempt.memory_peak is None or not attempt.memory_request:
        return None
    return attempt.memory_peak / attempt.memory_request


def _cpu_share(attempt: Attempt) -> float | None:
    if attempt.cpu_seconds is None or not attempt.seconds or not attempt.cpu_request:
        return None
    return attempt.cpu_seconds / attempt.seconds / attempt.cpu_request


def _against_input(report: Report) -> Element:
    figures = []
    for usage in report.steps:
        if known := [a for a in usage.attempts if a.input is not None and a.memory_peak]:
            caption = tag("figcaption.name", report.title(usage))
            figures.append(tag("figure", caption, _scatter(known)))
    title = "Memory against input size"
    if not figures:
        hint = "No step has an input. Give one with set_resources(task, scales_with=...)."
        return _section(title, tag("p.muted", hint))
    return _section(title, tag("div.figures", *figures), key=_key("dash"))


def _table(report: Report) -> Element:
    headings, rows = cells(report)
    head = tag("tr", *(tag("th", top, tag("br"), bottom) for top, bottom in headings))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", *body))


def _gaps(report: Report) -> Element | None:
    items = [tag("li", line) for line in report.gap_lines()]
    return _section("Not read", tag("ul", *items)) if items else None


def _section(title: str, content: Element, key: Element | None = None) -> Element:
    return tag("section", tag("header", tag("h2", title), key), content)


def _key(request_mark: str) -> Element:
    marks = {
        request_mark: "Request",
        "fine": "Succeeded",
        "killed": "Out of memory",
        "other": "Failed or stopped",
    }
    return tag("div.key.muted", *(tag("span", tag(f"i.{k}"), text) for k, text in marks.items()))


def _share_bar(attempts: Sequence[Attempt], share: Callable[[Attempt], float | None]) -> Element:
    """A bar for the request, with a dot for the share of it that each attempt used."""
    known = [each for each in attempts if share(each) is not None]
    if not known:
        return tag("span.muted", "Not known")
    points = [(share(each) or 0, each) for each in _thinned(known, lambda a: share(a) or 0)]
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


def _scatter(attempts: Sequence[Attempt]) -> Element:
    """Each attempt's peak memory and request, over its `scales_with` value."""
    points = _thinned(attempts, lambda each: each.memory_peak or 0)
    inputs = [each.input or 0 for each in points]
    heights = [max(each.memory_peak or 0, each.memory_request or 0) for each in points]
    x = _Axis.over(max(inputs), _LEFT, _WIDTH - _MARGIN)
    y = _Axis.over(max(heights), _HEIGHT - _BOTTOM, _MARGIN, in_bytes=True)
    marks = []
    for each, value in zip(points, inputs, strict=True):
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


def _thinned(attempts: Sequence[Attempt], key: Callable[[Attempt], float]) -> list[Attempt]:
    """Few enough to draw: evenly spaced by `key`, from its largest, with the kills last."""
    kept = []
    for are_kills in (False, True):
        alike = [each for each in attempts if (each.state == "oom") == are_kills]
        stride = len(alike) // _MOST_POINTS + 1
        kept += sorted(alike, key=key, reverse=True)[::stride]
    return kept
