"""Learns each step's size from what its attempts used, and says what that would have saved.

docs/learning.md explains the rule.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import MEBIBYTE, format_millis
from kfp_resources.sizes.learnt import LearntMemory, LearntStep
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage import report
from kfp_resources.usage.history import Attempt

LEAST_SAMPLES = 5

_FIXED_MARGIN = 128 * MEBIBYTE  # For the runtime around the step, which varies too.
_MARGIN_FOR_ONE_SAMPLE = 0.75  # Divided by the number of samples: 15% at five.
_PAST_A_KILL = 1.5  # How far above a limit to go, if no attempt has shown what is enough.

Point = tuple[float, float]  # An input, and the memory that it took.

_HEADER = ("STEP", "SAMPLES", "RESOURCE", "PEAK", "REQUEST", "LEARNT", "WOULD HAVE SAVED")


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
    with_image = [each for each in reversed(every) if each.image]  # The last row wins a tie.
    image = max(with_image, key=lambda each: each.started).image if with_image else ""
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
    enough = 0  # The most that an attempt which succeeded had to hand.
    for each in samples:
        if each.state == "succeeded":
            enough = max(enough, _needed(each), each.memory_limit or 0)

    def height(attempt: Attempt) -> float:
        if attempt.state == "oom" and _needed(attempt) >= enough:
            return _needed(attempt) * _PAST_A_KILL
        return _needed(attempt)

    def points(among: Sequence[Attempt]) -> list[Point]:
        return [(each.input, height(each)) for each in among if each.input is not None]

    base = least = max(map(height, attempts))
    slope = 0.0
    if _follows_input(points(samples)) and (line := _line_above(points(attempts))):
        base, slope = line
        # Below the smallest input the size stays level. It also covers attempts with no input.
        smallest_input, _ = min(points(samples))
        without_input = [height(each) for each in attempts if each.input is None]
        least = max([base + slope * smallest_input, *without_input])

    factor = 1 + _MARGIN_FOR_ONE_SAMPLE / len(samples)
    return LearntMemory(
        base=_whole_mebibytes(base * factor + _FIXED_MARGIN),
        per_input=_four_digits(slope * factor),
        least=_whole_mebibytes(least * factor + _FIXED_MARGIN),
    )


def _follows_input(points: Sequence[Point]) -> bool:
    """Whether memory rises with the input more clearly than chance would have it."""
    if len(points) < LEAST_SAMPLES:
        return False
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
    cores = []
    for each in samples:
        if each.state == "succeeded" and each.seconds and each.cpu_seconds is not None:
            cores.append(each.cpu_seconds / each.seconds)
    if len(cores) < LEAST_SAMPLES:
        return None
    wanted = max(cores) * (1 + _MARGIN_FOR_ONE_SAMPLE / len(cores))
    return 50 * max(1, math.ceil(wanted * 20))  # Rounded up to 50m.


def _whole_mebibytes(size: float) -> int:
    return math.ceil(size / MEBIBYTE) * MEBIBYTE


def _four_digits(number: float) -> float:
    """Rounds up to four significant digits."""
    exponent = math.floor(math.log10(number or 1)) - 3
    return float(f"{math.ceil(number / 10.0**exponent)}e{exponent}")


def as_table(lessons: Sequence[Lesson], policy: Policy) -> str:
    """What the sizes would change and save, for the person who commits them."""
    rows, notes = [], []
    gb_hours = core_hours = 0.0
    for lesson in lessons:
        saved = _saving(lesson)
        gb_hours += saved.gb_hours or 0
        core_hours += saved.core_hours or 0
        rows += [list(map(printable, row)) for row in _rows(lesson, saved)]
        notes += [printable(f"step '{lesson.step}': {note}") for note in _advice(lesson)]

    table = tabulate([_HEADER, *rows], tablefmt="plain", disable_numparse=True)
    parts = [table if rows else "No step has enough samples yet."]
    if gb_hours or core_hours:
        hours = f"{_hours(gb_hours, 'GB')} and {_hours(core_hours, 'core')}"
        cost = policy.hourly_cost({"memory": gb_hours * 1e9, "cpu": core_hours})
        worth = "" if cost is None else f", worth {report.number(cost)} at the policy's prices"
        parts.append(f"These sizes would have saved {hours} in the runs recorded{worth}.")
    if notes:
        parts.append("\n".join(notes))
    return "\n\n".join(parts)


def as_data(lessons: Iterable[Lesson]) -> dict[str, object]:
    """Each step's savings and advice, for JSON."""
    return {
        lesson.step: {
            "samples": len(lesson.samples),
            "saved": _saving(lesson)._asdict(),
            "advice": list(_advice(lesson)),
        }
        for lesson in lessons
    }


class _Saving(NamedTuple):
    """What the samples would have reserved less. None where the history has no request or time."""

    gb_hours: float | None
    core_hours: float | None


def _saving(lesson: Lesson) -> _Saving:
    memory: list[float] = []
    cpu: list[float] = []
    for each in lesson.samples:
        if lesson.size and each.seconds is not None:
            hours = each.seconds / 3600
            if each.memory_request:
                size = lesson.size.memory.at(each.input or 0)
                size = min(size, each.memory_limit or size)
                memory.append((each.memory_request - size) / 1e9 * hours)
            if each.cpu_request and lesson.size.millicores:
                cpu.append((each.cpu_request - lesson.size.millicores / 1000) * hours)
    return _Saving(sum(memory) if memory else None, sum(cpu) if cpu else None)


def _advice(lesson: Lesson) -> Iterator[str]:
    """What the table's figures do not show."""
    if lesson.killed_at:
        limit = _size(lesson.killed_at)
        yield f"it was killed for memory at {limit}. Raise its own limit above that."
    if lesson.older:
        yield f"{lesson.older} of its attempts ran on an earlier image, and were left out."
    if len(pipelines := {each.pipeline for each in lesson.samples} - {""}) > 1:
        names = ", ".join(sorted(pipelines))
        yield f"its samples come from several pipelines ({names}), and the size covers them all."
    if not lesson.size:
        yield f"it has {len(lesson.samples)} of the {LEAST_SAMPLES} samples that a size needs."


def _rows(lesson: Lesson, saved: _Saving) -> Iterator[tuple[str, ...]]:
    size, samples = lesson.size, lesson.samples
    if not size:
        return
    peak = _size(max(each.memory_peak or 0 for each in samples))
    request = _size(max(each.memory_request or 0 for each in samples))
    hours = _hours(saved.gb_hours, "GB")
    yield lesson.step, str(size.samples), "memory", peak, request, _formula(size.memory), hours
    if size.millicores:
        busy = [(each.cpu_seconds or 0) / each.seconds for each in samples if each.seconds]
        request = _cores(max(each.cpu_request or 0 for each in samples))
        hours = _hours(saved.core_hours, "core")
        yield "", "", "cpu", _cores(max(busy)), request, format_millis(size.millicores), hours


def _formula(memory: LearntMemory) -> str:
    if not memory.per_input:
        return _size(memory.at(0))
    slope = _size(memory.per_input) if memory.per_input >= MEBIBYTE else f"{memory.per_input:g}"
    sign = "-" if memory.base < 0 else "+"
    return f"{slope} * input {sign} {_size(abs(memory.base))}"


def _size(amount: float) -> str:
    return report.size(amount or None)


def _cores(amount: float) -> str:
    return format_millis(round(amount * 1000)) if amount else report.UNKNOWN


def _hours(amount: float | None, unit: str) -> str:
    return report.UNKNOWN if amount is None else f"{report.number(amount)} {unit}-hours"
