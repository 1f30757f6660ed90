"""A report as one HTML page, which runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from kfp_resources.usage import plots
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.markup import tag
from kfp_resources.usage.report import Hours, Report, Usage
from kfp_resources.usage.tables import (
    UNKNOWN,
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
        rows += [
            tag("span.name", report.title(usage)),
            *(plots.share_bar(usage.attempts, _memory_share), memory),
            *(plots.share_bar(usage.attempts, _cpu_share), cores),
        ]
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
            figures.append(tag("figure", caption, plots.against_input(known)))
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
