"""What learnt sizes would change and save, for the person who commits them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import MEBIBYTE, format_millis
from kfp_resources.sizes.learnt import LearntMemory
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage import tables
from kfp_resources.usage.learning import LEAST_SAMPLES, Lesson

_HEADER = ("STEP", "SAMPLES", "RESOURCE", "PEAK", "REQUEST", "LEARNT", "WOULD HAVE SAVED")


class Saving(NamedTuple):
    """What the samples would have reserved less. None where the history has no request or time."""

    gb_hours: float | None
    core_hours: float | None


def saving(lesson: Lesson) -> Saving:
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
    return Saving(sum(memory) if memory else None, sum(cpu) if cpu else None)


def advice(lesson: Lesson) -> Iterator[str]:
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


def as_data(lessons: Iterable[Lesson]) -> dict[str, object]:
    return {
        lesson.step: {
            "samples": len(lesson.samples),
            "saved": saving(lesson)._asdict(),
            "advice": list(advice(lesson)),
        }
        for lesson in lessons
    }


def as_table(lessons: Sequence[Lesson], policy: Policy) -> str:
    rows = [list(map(printable, row)) for lesson in lessons for row in _rows(lesson)]
    table = tabulate([_HEADER, *rows], tablefmt="plain", disable_numparse=True)
    parts = [table if rows else "No step has enough samples yet."]
    savings = [saving(lesson) for lesson in lessons]
    memory, cpu = sum(x.gb_hours or 0 for x in savings), sum(x.core_hours or 0 for x in savings)
    if memory or cpu:
        cost = policy.hourly_cost({"memory": memory * 1e9, "cpu": cpu})
        worth = "" if cost is None else f", worth {tables.number(cost)} at the policy's prices"
        saved = f"{tables.number(memory)} GB-hours and {tables.number(cpu)} core-hours"
        parts.append(f"These sizes would have saved {saved} in the runs recorded{worth}.")
    notes = [printable(f"step '{x.step}': {note}") for x in lessons for note in advice(x)]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def _rows(lesson: Lesson) -> Iterator[tuple[str, ...]]:
    if not (size := lesson.size):
        return
    samples, saved = lesson.samples, saving(lesson)
    peak = _size(max(each.memory_peak or 0 for each in samples))
    asked = _size(max(each.memory_request or 0 for each in samples))
    figures = peak, asked, _formula(size.memory), _hours(saved.gb_hours, "GB")
    yield lesson.step, str(size.samples), "memory", *figures
    if size.millicores:
        used = max((each.cpu_seconds or 0) / each.seconds for each in samples if each.seconds)
        cores = used, max(each.cpu_request or 0 for each in samples), size.millicores / 1000
        shown = (format_millis(round(each * 1000)) if each else "-" for each in cores)
        yield "", "", "cpu", *shown, _hours(saved.core_hours, "core")


def _formula(memory: LearntMemory) -> str:
    if not memory.per_input:
        return _size(memory.at(0))
    each = _size(memory.per_input) if memory.per_input >= MEBIBYTE else f"{memory.per_input:g}"
    return f"{each} * input {'-' if memory.base < 0 else '+'} {_size(abs(memory.base))}"


def _size(amount: float) -> str:
    return tables.size(amount or None)


def _hours(amount: float | None, unit: str) -> str:
    return "-" if amount is None else f"{tables.number(amount)} {unit}-hours"
