"""Learns sizes from a history, on top of earlier ones, and says what they would have saved."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.files.documents import decode, read_bytes
from kfp_resources.files.packages import collector_paused, write_whole
from kfp_resources.files.sizes import SizesSource, read_sizes, sizes_as_data, sizes_as_yaml
from kfp_resources.sizes.grammar import MEBIBYTE, format_millis
from kfp_resources.sizes.learnt import (
    LearntMemory,
    LearntSizes,
    LearntStep,
    key_of,
    plain_name,
    roughly,
)
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.history import Attempt, distinct, read_history
from kfp_resources.usage.lessons import Lesson
from kfp_resources.usage.wording import UNKNOWN, number

FilePath = str | os.PathLike[str]

_NO_SIZES = LearntSizes({})
_WORTH_A_RISE = 1.15  # Any need above a size moves it at once. This is for a wider margin.
_WORTH_A_FALL = 1.1
_WORTH_MORE_CPU = 1.1  # A little more use than the request slows a step only on a busy node.
_TRIFLE = 32 * MEBIBYTE
_FURTHER = 1.25  # How much the largest input or sampled size has to change for its entry to.
_UNITS = ("gb_hours", "core_hours")
_HEADER = ("STEP", "SAMPLES", "RESOURCE", "PEAK", "REQUEST", "LEARNT", "WOULD HAVE SAVED")


def learn(
    history: FilePath | Iterable[FilePath | Attempt],
    *,
    limits: bool | None = None,
    earlier: SizesSource = None,
) -> Learning:
    """Works out each step's size from what it used in past runs.

    Args:
        history: The path of a history, several paths, or attempts.
        limits: Whether memory limits go down too, where a killed step can grow back to its own.
            Unless `earlier` says otherwise, they stay.
        earlier: Sizes that were learnt before. Edits to them stay, as do their steps that the
            history lacks, and each size that would hardly move.

    Returns:
        A value for ``sizes=``, which prints as a table and has a `Learning.save`.

    >>> sizes = learn([Attempt("train", memory_peak=4 * 2**30)] * 10)
    >>> sizes.steps["train"].memory.describe("input")
    '4.19Gi'
    """
    sources = [history] if isinstance(history, str | os.PathLike) else list(history)
    attempts: list[Attempt] = []
    by_owner: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    with collector_paused():
        for each in sources:
            attempts += [each] if isinstance(each, Attempt) else read_history(Path(each))
        for attempt in distinct(attempts) if len(sources) > 1 else attempts:
            by_owner[plain_name(attempt.pipeline), attempt.step].append(attempt)
        lessons = [Lesson(*owner, own) for owner, own in by_owner.items()]
    return _on_top_of(earlier, lessons, limits)


def _on_top_of(source: SizesSource, lessons: Sequence[Lesson], limits: bool | None) -> Learning:
    earlier = _NO_SIZES if source is None else read_sizes(source)
    keys, steps = earlier.keys_by_owner(), dict(earlier.steps)
    # An entry that names no pipeline passes to those that the history now names.
    unnamed = {each.step for each in lessons if not each.pipeline}
    for each in lessons:
        if each.size and each.step not in unnamed and ("", each.step) in keys:
            steps.pop(keys["", each.step], None)
    by_key: dict[str, Lesson] = {}
    for each in sorted(lessons, key=lambda lesson: bool(lesson.pipeline)):
        is_taken = each.step in steps or each.step in by_key
        own = keys.get((each.pipeline, each.step))
        key = own or key_of(each.step, each.pipeline, is_taken)
        by_key[key] = each
        if each.size:
            old = earlier.steps.get(own or keys.get(("", each.step), ""))
            steps[key] = _relearnt(old, each.size, each) if old else each.size
    return Learning(
        steps=dict(sorted(steps.items())),
        limits=earlier.limits if limits is None else limits,
        lessons=by_key,
        earlier=earlier,
        asked_limits=limits,
    )


@dataclass(frozen=True, repr=False)
class Learning(LearntSizes):
    """Learnt sizes, with the lessons behind them and the sizes that they follow on from."""

    lessons: Mapping[str, Lesson] = field(default_factory=dict)
    earlier: LearntSizes = _NO_SIZES
    asked_limits: bool | None = None

    @property
    def changed(self) -> list[str]:
        """The steps whose entries are not as they were."""
        return [key for key, step in self.steps.items() if step != self.earlier.steps.get(key)]

    def save(self, path: FilePath) -> Learning:
        """Writes a sizes file, on top of the one that is there, and returns what it now holds."""
        before = decode(read_bytes(Path(path)), os.fspath(path)) if Path(path).is_file() else ""
        sizes = self
        if before.strip():
            sizes = _on_top_of(path, list(self.lessons.values()), self.asked_limits)
        if not before.strip() or sizes.changed or sizes.limits != sizes.earlier.limits:
            write_whole(sizes_as_yaml(sizes, before).encode(), path)
        return sizes

    def as_data(self) -> dict[str, Any]:
        """The sizes in bytes and cores, with each step's savings and advice under ``report``."""
        return sizes_as_data(self) | {"report": self._report()}

    def table(self, policy: Policy | None = None) -> str:
        """What the sizes would change and save, for the person who commits them."""
        rows, notes, summary, report = [], [], [], self._report()
        for key, step in report.items():
            rows += [list(map(printable, row)) for row in self._rows(key, **step["saved"])]
            said = [f"{what} was set by {each}." for what, each in step["decided_by"].items()]
            notes += [printable(f"step '{key}': {note}") for note in (*said, *step["advice"])]
        memory, cpu = (sum(x["saved"][unit] or 0 for x in report.values()) for unit in _UNITS)
        if memory or cpu:
            hours = f"{_hours(memory, 'GB')} and {_hours(cpu, 'core')}"
            cost = (policy or Policy()).hourly_cost({"memory": memory * 1e9, "cpu": cpu})
            worth = "" if cost is None else f", worth {number(cost)} at the policy's prices"
            summary.append(f"These sizes would have saved {hours} in the runs recorded{worth}.")
        if self.earlier.steps:
            summary.append(printable(f"Changed: {', '.join(self.changed) or 'nothing'}."))
        table = tabulate([_HEADER, *rows], tablefmt="plain", disable_numparse=True)
        parts = [
            table if rows else "No step has a sample yet.",
            " ".join(summary),
            "\n".join(notes),
        ]
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        return self.table()

    def _report(self) -> dict[str, dict[str, Any]]:
        report, changed = {}, set(self.changed)
        for key, lesson in sorted(self.lessons.items()):
            size, advice = lesson.size, list(lesson.advice)
            if size and size.memory and self.steps[key].edited:
                memory = size.memory.describe(size.input)
                cpu = f" and {format_millis(size.millicores)} of CPU" if size.millicores else ""
                advice.append(f"your edits stay. Its history alone gives {memory}{cpu}.")
            report[key] = {
                "samples": size.samples if size else 0,
                "changed": key in changed,
                "saved": dict(zip(_UNITS, self._saved(key), strict=True)),
                "decided_by": lesson.decided_by,
                "advice": advice,
            }
        return report

    def _saved(self, key: str) -> tuple[float | None, float | None]:
        """What the samples would have reserved less; None if they have no request or no time."""
        if key not in self.steps:
            return None, None
        size, millicores = self._memory(key), self.steps[key].millicores
        memory, cpu = [], []
        for x, (attempt, _, _) in self.lessons[key].needs:
            if attempt.seconds is not None:
                hours = attempt.seconds / 3600
                if attempt.memory_request and size:
                    learnt = min(size.at(x), attempt.memory_limit or math.inf)
                    memory.append((attempt.memory_request - learnt) / 1e9 * hours)
                if attempt.cpu_request and millicores:
                    cpu.append((attempt.cpu_request - millicores / 1000) * hours)
        return sum(memory) if memory else None, sum(cpu) if cpu else None

    def _memory(self, key: str) -> LearntMemory | None:
        """A step's size before its limit. The largest request that was sampled is the author's."""
        size = self.steps[key]
        request, limit = map(size.sampled_at.get, ("memory_request", "memory_limit"))
        lowers = self.limits and limit and (size.peak or 0) <= limit
        return size.memory if lowers else size.memory_beside(request or limit)

    def _memory_cell(self, key: str) -> str:
        size, memory = self.steps[key], self._memory(key)
        if not memory:
            return UNKNOWN
        text, limit = memory.describe(size.input), size.sampled_at.get("memory_limit")
        if not limit or memory.at(size.largest_input or 0) <= limit:
            return text
        if memory.at(0) < limit:
            return f"{text}, up to its limit of {roughly(limit)}"
        grown = f"; with on_oom {text}" if (size.peak or 0) > limit else ""
        return f"{roughly(limit)}, its limit{grown}"

    def _rows(self, key: str, gb_hours: float, core_hours: float) -> Iterator[tuple[str, ...]]:
        lesson = self.lessons[key]
        if not lesson.size:
            return
        attempts = [need.attempt for _, need in lesson.needs]
        peak = _bytes(max(each.memory_peak or 0 for each in attempts))
        request = _bytes(max(each.memory_request or 0 for each in attempts))
        memory = self._memory_cell(key)
        yield key, str(lesson.size.samples), "memory", peak, request, memory, _hours(gb_hours, "GB")
        if lesson.size.millicores and (millicores := self.steps[key].millicores):
            request = _cores(max(each.cpu_request or 0 for each in attempts))
            cpu = format_millis(millicores)
            yield "", "", "cpu", _cores(lesson.cores), request, cpu, _hours(core_hours, "core")


def _bytes(amount: float) -> str:
    return roughly(amount) if amount else UNKNOWN


def _cores(amount: float) -> str:
    return format_millis(round(amount * 1000)) if amount else UNKNOWN


def _hours(amount: float | None, unit: str) -> str:
    return UNKNOWN if amount is None else f"{number(amount)} {unit}-hours"


# Learning again. A person's edits stay, and a size moves only when it has to: one that follows a
# run-time value is in KFP 2's cache key, so each move costs its step a rerun.


def _relearnt(old: LearntStep, new: LearntStep, lesson: Lesson) -> LearntStep:
    """A step's next entry. It is `old` itself, unless something that matters has changed."""
    kept: dict[str, Any] = {"edited": old.edited, "pipeline": old.pipeline or new.pipeline}
    memory = _within_bounds(new, old)
    is_line = any(each and each.per_input for each in (old.memory, memory))
    same_input = old.input == new.input and old.scales_with in (None, new.scales_with)
    # A level means the same whichever input bounds it.
    is_alike = same_input or not (is_line or old.scales_with or new.scales_with)
    is_alike = is_alike and old.image in (None, new.image)
    if "memory" in old.edited:
        memory = old.memory
        if not same_input:  # An edited line means something only over its own input.
            kept |= {key: getattr(old, key) for key in ("input", "scales_with", "largest_input")}
    elif is_alike and _still_fits(old.memory, memory, lesson):
        memory = old.memory
        if old.input and new.largest_input is None:  # To drop the bound would cost a rerun too.
            new = _bounded(new, old.input, lesson)
    was, now = old.largest_input or 0, new.largest_input or 0
    if is_alike and old.input == new.input and was / _FURTHER < now < was * _FURTHER:
        kept["largest_input"] = was
    # The old peak may be that of a larger input, which was too close for the entry to take.
    if is_alike and memory and memory.at(min(max(was, now), was * _FURTHER)) >= (old.peak or 0):
        # The earlier samples are still covered, even if the history no longer has them.
        sizes = {**old.sampled_at, **new.sampled_at}.items()
        kept["sampled_at"] = {
            key: _largest_sampled(key, old.sampled_at.get(key, 0), each, lesson)
            for key, each in sizes
        }
    if old.millicores and new.millicores:
        most = max(new.millicores * 1.25, new.millicores + 50)
        if lesson.cores * 1000 / _WORTH_MORE_CPU <= old.millicores <= most:
            kept["millicores"] = old.millicores
    kept |= {part: getattr(old, part) for part in old.edited - {"memory", "least", "most"}}
    step = replace(new, memory=memory, **kept)
    return old if replace(step, samples=old.samples, peak=old.peak) == old else step


def _largest_sampled(key: str, was: float, now: float, lesson: Lesson) -> float:
    """An author's size that creeps up with each run is followed in steps, or once it stops."""
    earlier = (getattr(need.attempt, key) or 0 for _, need in lesson.needs if need.age)
    is_creeping = was <= max(earlier, default=0) < now < was * _FURTHER
    return was if is_creeping else max(was, now)


def _bounded(level: LearntStep, name: str, lesson: Lesson) -> LearntStep:
    """A level that holds only near an input's sampled values, if the step still has that input."""
    done = [need.attempt.numbers for _, need in lesson.needs if need.attempt.state == "succeeded"]
    if not done or done[0].get(name, -1) < 0:
        return level
    return replace(level, input=name, largest_input=max(each.get(name, 0) for each in done))


def _within_bounds(new: LearntStep, old: LearntStep) -> LearntMemory | None:
    """The new size, with the floor and the cap that a person has set."""
    if not (memory := new.memory) or not old.memory:
        return memory
    if "least" in old.edited:
        top = memory.at(new.largest_input or 0)
        if top <= memory.at(0) * 1.01:  # A level lies in its own floor, which is about to go.
            memory = LearntMemory(top)
        least = old.memory.least or (memory.least if memory.base < MEBIBYTE else None)
        memory = replace(memory, least=least, most=memory.most and max(memory.most, least or 0))
    if "most" in old.edited:
        most = old.memory.most
        least = memory.least and min(memory.least, most or memory.least)
        memory = replace(memory, least=least, most=most)
    return memory


def _still_fits(old: LearntMemory | None, new: LearntMemory | None, lesson: Lesson) -> bool:
    """Whether a size covers what the new one does, and reserves about as much."""
    if not old or not new:
        return False
    before = after = 0.0
    for x, need in lesson.needs:
        was, now = old.at(x), new.at(x)
        soon = need.memory * (1 + lesson.room / 3)  # A rising need is met before it gets there.
        if was < min(soon, now) or was * _WORTH_A_RISE + _TRIFLE < now:
            return False
        before, after = before + was, after + now
    return before <= after * _WORTH_A_FALL + _TRIFLE * len(lesson.needs)
