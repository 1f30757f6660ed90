"""Learnt sizes, and how a compile gives them to steps."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from kfp_resources.errors import LearntSizeWarning, blame
from kfp_resources.sizes.formula import Formula, SizeValue, quantity
from kfp_resources.sizes.grammar import BYTES, CORES, format_bytes, format_millis
from kfp_resources.sizes.mark import MAX_FACTOR, Grow, Mark, Place
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import natural_grammar, when
from kfp_resources.sizes.text import Text

_NOTE = "learnt from"
_MEMORY_LIMIT = Place("limits", "memory")


@dataclass(frozen=True)
class LearntMemory:
    """``base + per_input * input`` bytes, kept between `least` and `most`."""

    base: float
    per_input: float = 0
    least: float | None = None
    most: float | None = None

    def at(self, size_of_input: float) -> float:
        size = max(self.base + self.per_input * size_of_input, self.least or 0)
        return size if self.most is None else min(size, self.most)

    def formula(self, size_of_input: SizeValue) -> Formula:
        """The same for a run-time input, which may be a count or a size in bytes."""
        is_count = natural_grammar(quantity(size_of_input)) is CORES
        scaled = quantity(size_of_input) * (f"{self.per_input}B" if is_count else self.per_input)
        base = _bytes(abs(self.base))
        size = (scaled + base if self.base >= 0 else scaled - base).round_up("1Mi")
        return size.clamp(*(None if x is None else _bytes(x) for x in (self.least, self.most)))


@dataclass(frozen=True)
class LearntStep:
    """One step's sizes.

    Attributes:
        largest_input: The largest ``scales_with`` that the samples had.
        image: The image that they ran on.
        killed_at: The largest memory limit that it was killed at.
        sampled_at: The largest sizes that the samples ran with, by the history's columns.
    """

    samples: int
    memory: LearntMemory
    millicores: int | None = None
    largest_input: float | None = None
    image: str | None = None
    killed_at: int | None = None
    sampled_at: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class LearntSizes:
    """A sizes file. `files.sizes` reads and writes one.

    Attributes:
        limits: Whether memory limits go down too, with a retry at the author's own.
        name: What to call the file in a message.
    """

    steps: Mapping[str, LearntStep]
    limits: bool = False
    name: str = "the learnt sizes"

    def apply(
        self, resources: Mark, step: str, image: object = None, can_grow: bool = True
    ) -> Mark:
        """A step's resources with what was learnt of it. No size passes the author's limit.

        Args:
            step: Its identity.
            can_grow: Whether it can be retried with more memory.
        """
        if (learnt := self.steps.get(step)) is None:
            return resources
        now = Text.of(image or "")
        if learnt.image and now.parts and not now.refs and str(now) != learnt.image:
            _warn(step, f"was measured on {learnt.image} and now runs {now}, so it keeps its sizes")
            return resources
        note = f"{_NOTE} {learnt.samples} samples"
        if learnt.millicores:
            cpu = _at_most(quantity(format_millis(learnt.millicores)), resources, "cpu")
            resources = resources.with_size(Place("requests", "cpu"), cpu, note)
        limit = resources.limits.get("memory")
        if (memory := _memory(step, learnt, resources)) is None:
            return resources
        if self.limits and can_grow and limit is not None and not resources.on_oom:
            # One retry must reach the author's limit, and a retry multiplies by this at most.
            memory = _folded(memory.clamp(low=quantity(limit) / MAX_FACTOR), "memory")
            resources = resources.with_size(_MEMORY_LIMIT, memory, note)
            resources = replace(resources, on_oom=Grow(MAX_FACTOR, retries=1, up_to=limit))
        return resources.with_size(Place("requests", "memory"), memory, note)

    def warn_of_unused(self, used: Collection[str]) -> None:
        """Warns of each size that is for none of a pipeline's steps."""
        for step in sorted(self.steps.keys() - set(used)):
            message = f"{self.name} has a size for '{step}', and the pipeline has no such step."
            warnings.warn(f"{message} Learn again, or remove it.", LearntSizeWarning, stacklevel=2)


def has_learnt_size(mark: Mark) -> bool:
    return any(note.startswith(_NOTE) for note in mark.notes.values())


def _memory(step: str, learnt: LearntStep, resources: Mark) -> Formula | None:
    size_of_input, largest = resources.scales_with, learnt.largest_input
    limit = resources.limits.get("memory")
    if learnt.killed_at and limit is not None and not any(quantity(limit).refs()):
        own = Size(limit, _MEMORY_LIMIT.field())
        if own.amount() <= learnt.killed_at:
            _warn(step, f"was killed at its own memory limit of {own.resolve()}", "Raise that")
    if size_of_input is None:
        if learnt.memory.per_input:
            _warn(step, "was sized by its input and has no scales_with, so it keeps its memory")
            return None
        return _at_most(quantity(_bytes(learnt.memory.at(0))), resources, "memory")

    with blame(field="scales_with"):
        is_flat = not learnt.memory.per_input
        memory = quantity(_bytes(learnt.memory.at(0)))
        memory = memory if is_flat else learnt.memory.formula(size_of_input)
        # Past the inputs that were measured, the author's word counts for more than a line.
        fallback = resources.requests.get("memory", limit)
        if largest is not None and fallback is not None:
            is_size = natural_grammar(quantity(size_of_input)) is BYTES
            is_beyond = quantity(size_of_input) > (_bytes(largest) if is_size else _plain(largest))
            memory = when(is_beyond, memory.clamp(low=fallback), memory)
        return _at_most(memory, resources, "memory")


def _at_most(size: Formula, resources: Mark, resource: str) -> Formula:
    limit = resources.limits.get(resource)
    return _folded(size if limit is None else size.clamp(high=limit), resource)


def _folded(size: Formula, resource: str) -> Formula:
    """A formula with no run-time value as the literal that it comes to."""
    if any(size.refs()):
        return size
    return quantity(Size(size, Place("requests", resource).field()).resolve())


def _bytes(size: float) -> str:
    text = format_bytes(round(size))
    return text + "B" if text.isdigit() else text


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _warn(step: str, what: str, remedy: str = "Record it and learn again") -> None:
    warnings.warn(f"step '{step}' {what}. {remedy}.", LearntSizeWarning, stacklevel=3)
