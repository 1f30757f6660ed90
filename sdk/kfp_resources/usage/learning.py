"""Learns each step's size from what its attempts used. docs/learning.md explains the rule."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from kfp_resources.sizes.grammar import MEBIBYTE
from kfp_resources.sizes.learnt import LearntMemory, LearntStep
from kfp_resources.usage.history import Attempt

LEAST_SAMPLES = 5

_FIXED_MARGIN = 128 * MEBIBYTE  # For the runtime around the step, which varies too.
_MARGIN_FOR_ONE_SAMPLE = 0.75  # Divided by the number of samples: 15% at five.
_PAST_A_KILL = 1.5  # How far above a limit to go, if no attempt has shown what is enough.

Point = tuple[float, float]  # An input, and the memory that it took.


@dataclass(frozen=True)
class Lesson:
    """What one step's history teaches.

    Attributes:
        attempts: Those on the step's latest image.
        older: How many others were set aside, because another image may need other sizes.
        samples: The attempts that ran to their end or were killed for memory.
        killed_at: The largest limit that it was killed at, if any.
        size: None if there are too few samples.
    """

    step: str
    attempts: Sequence[Attempt]
    older: int
    samples: Sequence[Attempt]
    killed_at: int | None
    size: LearntStep | None


def learn(history: Iterable[Attempt]) -> list[Lesson]:
    """A lesson for each step, in the order of their names."""
    by_step: dict[str, list[Attempt]] = defaultdict(list)
    seen = set()
    for attempt in history:
        # Two files may hold one attempt. Rows that name none cannot be told apart.
        if not (attempt.run and attempt.attempt and attempt.key in seen):
            seen.add(attempt.key)
            by_step[attempt.step].append(attempt)
    return [_lesson(step, by_step[step]) for step in sorted(by_step)]


def _lesson(step: str, every: list[Attempt]) -> Lesson:
    named = [each for each in reversed(every) if each.image]
    image = max(named, key=lambda each: each.started).image if named else ""
    attempts = [each for each in every if each.image in (image, "")]
    samples = [each for each in attempts if each.state in ("succeeded", "oom") and _needed(each)]
    killed_at = max((_needed(each) for each in samples if each.state == "oom"), default=None)
    size = None
    if len(samples) >= LEAST_SAMPLES:
        inputs = [each.input for each in samples if each.input is not None]
        size = LearntStep(
            samples=len(samples),
            memory=_memory(attempts, samples),
            millicores=_millicores(samples),
            largest_input=max(inputs, default=None),
            image=image or None,
            killed_at=killed_at,
        )
    return Lesson(step, attempts, len(every) - len(attempts), samples, killed_at, size)


def _needed(attempt: Attempt) -> int:
    """The least that an attempt is known to have needed."""
    limit = attempt.memory_limit if attempt.state == "oom" else None
    return max(attempt.memory_peak or 0, limit or 0)


def _memory(attempts: Sequence[Attempt], samples: Sequence[Attempt]) -> LearntMemory:
    """A level or a line above every attempt, failed ones too, and a margin on top."""
    successes = (each for each in samples if each.state == "succeeded")
    enough = max((max(_needed(each), each.memory_limit or 0) for each in successes), default=0)

    def height(attempt: Attempt) -> float:
        is_unexplained = attempt.state == "oom" and _needed(attempt) >= enough
        return _needed(attempt) * (_PAST_A_KILL if is_unexplained else 1)

    base, slope = max(map(height, attempts)), 0.0
    least = base
    points = [(each.input, height(each)) for each in samples if each.input is not None]
    if len(points) >= LEAST_SAMPLES and _follows_input(points):
        placed = [(each.input, height(each)) for each in attempts if each.input is not None]
        if line := _line_above(placed):
            base, slope = line
            unplaced = (height(each) for each in attempts if each.input is None)
            least = max([base + slope * min(points)[0], *unplaced])

    factor = 1 + _MARGIN_FOR_ONE_SAMPLE / len(samples)
    return LearntMemory(
        base=_whole_mebibytes(base * factor + _FIXED_MARGIN),
        per_input=_four_digits(slope * factor),
        least=_whole_mebibytes(least * factor + _FIXED_MARGIN),
    )


def _follows_input(points: Sequence[Point]) -> bool:
    """Whether memory rises with the input more clearly than chance would have it."""
    if min(points)[0] > 0.95 * max(points)[0]:  # Such near inputs would give a wild slope.
        return False
    with suppress(statistics.StatisticsError):  # One of the two never changes.
        correlation = statistics.correlation([x for x, _ in points], [y for _, y in points])
        return correlation > max(0.2, 1.5 / math.sqrt(len(points)))
    return False


def _line_above(points: Sequence[Point]) -> tuple[float, float] | None:
    """The base and slope of the line above all points that is lowest at their mean input.

    That is an edge of their upper convex hull. None if it does not rise.
    """
    hull: list[Point] = []
    for point in dict(sorted(points)).items():  # The highest for each input.
        while len(hull) > 1 and _slope(hull[-2], hull[-1]) <= _slope(hull[-2], point):
            hull.pop()
        hull.append(point)
    mean = statistics.fmean(x for x, _ in points)
    for left, right in pairwise(hull):
        if right[0] >= mean:
            slope = _slope(left, right)
            return (left[1] - slope * left[0], slope) if slope > 0 else None
    return None


def _slope(left: Point, right: Point) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])


def _millicores(samples: Sequence[Attempt]) -> int | None:
    """The highest mean use of any attempt. Too little CPU only slows a step, so this is enough."""
    timed = [each for each in samples if each.state == "succeeded" and each.seconds]
    cores = [x.cpu_seconds / x.seconds for x in timed if x.cpu_seconds is not None and x.seconds]
    if len(cores) < LEAST_SAMPLES:
        return None
    wanted = max(cores) * (1 + _MARGIN_FOR_ONE_SAMPLE / len(cores))
    return 50 * max(1, math.ceil(wanted * 20))


def _whole_mebibytes(size: float) -> int:
    return math.ceil(size / MEBIBYTE) * MEBIBYTE


def _four_digits(number: float) -> float:
    """Rounds up to four significant digits."""
    exponent = math.floor(math.log10(number or 1)) - 3
    return float(f"{math.ceil(number / 10.0**exponent)}e{exponent}")
