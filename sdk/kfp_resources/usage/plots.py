"""The report's plots, as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from kfp_resources.sizes.grammar import DECIMAL
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.markup import tag
from kfp_resources.usage.tables import number, percent, size

_MOST_POINTS = 300
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 420, 190, 56, 24, 14


def share_bar(attempts: Sequence[Attempt], share: Callable[[Attempt], float | None]) -> Element:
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


def against_input(attempts: Sequence[Attempt]) -> Element:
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
        yield tag("text", _short(tick), x=x(tick), y=y.start + 17, text_anchor="middle")


def _short(value: float) -> str:
    """An input may count anything, so it gets the decimal prefixes.

    >>> _short(2.5e9), _short(40)
    ('2.5G', '40')
    """
    units = [(factor, unit) for unit, factor in DECIMAL.items() if factor <= value]
    factor, unit = max(units, default=(1, ""))
    return number(value / factor) + unit


def _dot(attempt: Attempt, x: float | str, y: float | str, text: str) -> Element:
    kind = {"succeeded": "fine", "oom": "killed"}.get(attempt.state, "other")
    run = f", run {attempt.run}" if attempt.run else ""
    return tag(f"circle.{kind}", tag("title", f"{text} ({attempt.state}{run})"), cx=x, cy=y, r=4)


def _thinned(attempts: Sequence[Attempt], key: Callable[[Attempt], float]) -> list[Attempt]:
    """Few enough to draw: evenly spaced by `key`, from its largest, with the kills last."""
    kept = []
    for are_kills in (False, True):
        alike = [each for each in attempts if (each.state == "oom") == are_kills]
        kept += sorted(alike, key=key, reverse=True)[:: len(alike) // _MOST_POINTS + 1]
    return kept
