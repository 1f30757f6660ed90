"""The rule for memory: of a few shapes above every sample, the one of least expected cost.

A shape's margin comes from how far samples miss it when they are left out. It grows until one more
percent would cost more than the kills that it prevents, so cheap steps get wide margins.
"""

from __future__ import annotations

import math
import statistics
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import NamedTuple

from kfp_resources.sizes.grammar import MEBIBYTE
from kfp_resources.sizes.learnt import LearntMemory

Point = tuple[float, float, float]
"""An input, the bytes that it needed, and the hours that it ran."""

# These were chosen on the three traces that benchmarks/traces.py names.
_PRICE = 6  # What a kill is worth beyond its retry, in GB-hours.
_MOST_RUNS_WORTH = 200  # But no kill is worth more runs than this, however cheap the step.
_PAD = 128 * MEBIBYTE  # Added to each need while fitting, so that tiny steps do not look noisy.
_TAIL = 8  # How heavy the tail above the samples is. Smaller is heavier.
_DOUBT = 0.5  # Divided by the number of samples, this is added to their misses.
_WIDEST = 2  # The most that a margin multiplies a shape by, unless many samples miss by more.
_RAMP_GAIN = 0.98  # A ramp stops rising, so it has to reserve clearly less than a line.
_MOST_REFITS = 4
_EXACT_BELOW = 2**50  # A run works in doubles, so a line with larger terms would be off.


class _Shape(NamedTuple):
    base: float
    slope: float
    least: float
    most: float = math.inf

    def at(self, x: float) -> float:
        size = self.base + self.slope * x  # min and max would take three times as long.
        return self.least if size < self.least else self.most if size > self.most else size


_Fit = Callable[[Sequence[Point]], _Shape]


def fit(samples: Sequence[Point], room: float = 0) -> LearntMemory:
    """A size that covers each of one or more samples, with a margin of at least the share `room`.

    >>> fit([(rows, rows * 2**30, 1) for rows in range(1, 21)]).describe("rows")
    '1.02Gi * rows + 43Mi, at least 1.06Gi'
    """
    cloud = _Cloud(samples, room)
    cost, shape = cloud.priced(_level, _level(cloud.outline))
    if (handicap := _handicap(samples)) < 1:
        _, shape = min((cost * (1 - handicap), shape), *cloud.priced_slopes())
    if not 0 < shape.slope < _EXACT_BELOW or abs(shape.base) > _EXACT_BELOW:
        return LearntMemory(_whole(shape.at(cloud.points[-1][0]) - _PAD))
    least = _whole(shape.least - _PAD)
    most = None if shape.most == math.inf else _whole(shape.most - _PAD)
    # The slope is rounded about the point where the line starts to rise.
    slope, start = _four_digits(shape.slope), (shape.least - shape.base) / shape.slope
    return LearntMemory(_whole(shape.least - _PAD - slope * start), slope, least, most)


def least_fit(samples: Sequence[tuple[float, float]]) -> Callable[[float], float]:
    """What no `fit` to these inputs and needs is below. It takes far less work than one."""
    corners = _hull(sorted([(x, need, 0) for x, need in samples]))
    inputs, top = [x for x, _ in corners], max(need for _, need in corners)

    def at(x: float) -> float:
        place = bisect(inputs, x)
        if place in (0, len(corners)):
            return top if place else corners[0][1]
        (x0, y0), (x1, y1) = corners[place - 1], corners[place]
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    return at


def _handicap(samples: Sequence[Point]) -> float:
    """The share by which a line has to beat a level. A few scattered points mislead it."""
    count = len(samples)
    try:
        correlation = statistics.correlation([x for x, _, _ in samples], [y for _, y, _ in samples])
    except statistics.StatisticsError:  # One of the two never changes.
        return 1
    scatter = 1 - correlation**2
    if count < 3 or (count == 3 and scatter > 0.002):
        return 1
    return min(1, 40 * scatter) / count


class _Cloud:
    """A step's samples in the order of their inputs, with sums that make each fit quick.

    Attributes:
        outline: All that a fit needs: the extremes, and each point that at most one overshadows.
    """

    def __init__(self, samples: Sequence[Point], room: float) -> None:
        self._least_margin = math.log1p(room)
        self.points = sorted([(x, need + _PAD, hours) for x, need, hours in samples])
        self._inputs = [x for x, _, _ in self.points]
        self._hours = [0.0, *accumulate([hours for _, _, hours in self.points])]
        self._moments = [0.0, *accumulate([x * hours for x, _, hours in self.points])]
        lowest, ends = min(self.points, key=itemgetter(1)), self.points[-2:]
        self.outline, first, second = [], 0.0, 0.0
        for point in self.points:
            if point[1] > second or point is lowest or point is ends[0] or point is ends[-1]:
                self.outline.append(point)
                first, second = max(first, point[1]), max(second, min(first, point[1]))

    def line(self, points: Sequence[Point]) -> _Shape:
        low, high = points[0][0], points[-1][0]
        # One that is steeper than this says more of noise between near inputs than of the step.
        edges = [(a, b) for a, b in _rising_edges(points) if b * high <= 3 * (a + b * high)]
        lines = [_Shape(a, b, a + b * low) for a, b in edges]
        return min(lines, key=self._reserved) if lines else _level(points)

    def ramp(self, points: Sequence[Point]) -> _Shape:
        """A line that stops at the largest need."""
        low, top = points[0][0], max(need for _, need, _ in points)
        ramps = [_Shape(a, b, a + b * low, top) for a, b in _rising_edges(points)]
        return min(ramps, key=self._reserved) if ramps else _level(points)

    def priced_slopes(self) -> Iterator[tuple[float, _Shape]]:
        """A line and, if the needs level off, a ramp."""
        line, ramp = self.line(self.outline), self.ramp(self.outline)
        yield self.priced(self.line, line)
        if self._reserved(ramp) < self._reserved(line) * _RAMP_GAIN:
            yield self.priced(self.ramp, ramp)

    def priced(self, kind: _Fit, shape: _Shape) -> tuple[float, _Shape]:
        """The expected GB-hours of one run, kills included, and the shape with its best margin."""
        count = len(self.points)
        top = min(count - 1, max(2, round(math.sqrt(count))))
        *worst, start = self._misses(kind, shape, top + 1)
        # Above `start`, the chance of a kill falls off as a power of the margin.
        share = (top + 1) / (count + 1)
        spread = (sum(worst) - top * start + _DOUBT / count) / (top + 4)
        cost = self._reserved(shape)
        price = min(_PRICE, _MOST_RUNS_WORTH * cost)
        odds = max(1, share * (2 + price / cost) / spread)
        margin = start + _TAIL * spread * (odds ** (1 / (_TAIL + 1)) - 1)
        margin = min(margin, math.log(_WIDEST))
        margin = max(margin, start, self._least_margin)
        chance = share * (1 + (margin - start) / (_TAIL * spread)) ** -_TAIL
        factor = math.exp(margin)
        # The runtime around a step varies too, by an amount that many samples have shown.
        narrowest = _PAD * min(1, max(0.25, math.sqrt(5 / count)))
        extra = max(0, narrowest - shape.least * (factor - 1))
        base, slope, least, most = (each * factor for each in shape)
        cost = cost * factor + extra * self._hours[-1] / count / 1e9
        padded = _Shape(base + extra, slope, least + extra, most + extra)
        return cost + chance * (2 * cost + price), padded

    def _misses(self, kind: _Fit, shape: _Shape, count: int) -> list[float]:
        """The largest log ratios to a shape. It is fitted again without a point it rests on."""
        ratios = sorted([y / shape.at(x) for x, y, _ in self.points], reverse=True)
        resting = [each for each in self.outline if each[1] > shape.at(each[0]) * (1 - 1e-9)]
        for i, point in enumerate(resting[:_MOST_REFITS] if len(self.outline) > 1 else ()):
            others = [each for each in self.outline if each is not point]
            ratios[i] = point[1] / kind(others).at(point[0])
        return [math.log(each) for each in sorted(ratios, reverse=True)[:count]]

    def _reserved(self, shape: _Shape) -> float:
        """The mean GB-hours that a shape reserves for the samples."""
        base, slope, least, most = shape
        hours, moments, count = self._hours, self._moments, len(self.points)
        low = high = count
        if slope:
            low = bisect(self._inputs, (least - base) / slope)
            high = bisect(self._inputs, (most - base) / slope)
        total = least * hours[low] + base * (hours[high] - hours[low])
        total += slope * (moments[high] - moments[low])
        if high < count:
            total += most * (hours[count] - hours[high])
        return total / count / 1e9


def _level(points: Sequence[Point]) -> _Shape:
    """The largest need. Past the largest input it rises, by as much as needs have varied."""
    needs = [need for _, need, _ in points]
    low, high, top = points[0][0], points[-1][0], max(needs)
    if not high:
        return _Shape(top, 0, top)
    inputs_vary = math.log(high / max(low, high / 100))
    growth = min(1, (math.log(top / min(needs)) + 0.06) / (inputs_vary + 0.3))
    growth = growth if growth > 0.1 else 0
    return _Shape(top * (1 - growth), top * growth / high, top)


def _hull(points: Sequence[Point]) -> list[tuple[float, float]]:
    """The corners of the upper convex hull of sorted points."""
    hull: list[tuple[float, float]] = []
    for x, y in {x: y for x, y, _ in points}.items():  # The highest for each input.
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2], hull[-1]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    return hull


def _rising_edges(points: Sequence[Point]) -> Iterator[tuple[float, float]]:
    """The base and slope of each rising edge of the hull."""
    for (x0, y0), (x1, y1) in pairwise(_hull(points)):
        if y1 > y0:
            slope = (y1 - y0) / (x1 - x0)
            yield y0 - slope * x0, slope


def _whole(size: float) -> int:
    return math.ceil(size / MEBIBYTE) * MEBIBYTE


def _four_digits(number: float) -> float:
    """Rounds up to four significant digits."""
    exponent = math.floor(math.log10(number)) - 3
    return float(f"{math.ceil(number / 10.0**exponent)}e{exponent}")
