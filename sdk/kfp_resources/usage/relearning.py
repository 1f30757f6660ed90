"""Learning again. A person's edits stay, and a size moves only when it has to.

A size that follows a run-time value is in KFP 2's cache key, so each move costs its step a rerun.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kfp_resources.sizes.grammar import MEBIBYTE
from kfp_resources.sizes.learnt import LearntMemory, LearntStep
from kfp_resources.usage.lessons import Lesson

_WORTH_A_RISE = 1.15  # Any need above a size moves it at once. This is for a wider margin.
_WORTH_A_FALL = 1.1
_TRIFLE = 32 * MEBIBYTE
_FURTHER = 1.25  # How much the largest input has to change for its entry to.


def relearnt(old: LearntStep, new: LearntStep, lesson: Lesson) -> LearntStep:
    """A step's next entry. It is `old` itself, unless something that matters has changed."""
    kept: dict[str, Any] = {"edited": old.edited, "pipeline": old.pipeline or new.pipeline}
    same_input = old.input == new.input and old.scales_with in (None, new.scales_with)
    is_alike = same_input and old.image in (None, new.image)
    memory = _within_bounds(new, old)
    if "memory" in old.edited or (is_alike and _still_fits(old.memory, memory, lesson)):
        memory = old.memory
        if not same_input:  # An edited line means something only over its own input.
            kept |= {key: getattr(old, key) for key in ("input", "scales_with", "largest_input")}
    was, now = old.largest_input or 0, new.largest_input or 0
    if is_alike and was / _FURTHER < now < was * _FURTHER:
        kept["largest_input"] = was
    if is_alike and memory and memory.at(old.largest_input or 0) >= (old.peak or 0):
        # The earlier samples are still covered, even if the history no longer has them.
        sizes = {**old.sampled_at, **new.sampled_at}.items()
        kept["sampled_at"] = {key: max(each, old.sampled_at.get(key, 0)) for key, each in sizes}
    if old.millicores and new.millicores:
        used = max(cores for cores, _ in lesson.cores) * 1000
        if used <= old.millicores <= max(new.millicores * 1.25, new.millicores + 50):
            kept["millicores"] = old.millicores
    kept |= {part: getattr(old, part) for part in old.edited - {"memory", "least", "most"}}
    step = replace(new, memory=memory, **kept)
    return old if replace(step, samples=old.samples, peak=old.peak) == old else step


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
        if was < min(need.memory, now) or was * _WORTH_A_RISE + _TRIFLE < now:
            return False
        before, after = before + was, after + now
    return before <= after * _WORTH_A_FALL + _TRIFLE * len(lesson.needs)
