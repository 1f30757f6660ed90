"""Learnt sizes as values. `usage.learning` makes them, and `package.learnt` gives them to steps."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from kfp_resources.errors import LearntSizeWarning, ResourceError
from kfp_resources.sizes.evaluation import Values
from kfp_resources.sizes.formula import Formula, SizeValue, quantity
from kfp_resources.sizes.grammar import BINARY, CORES, MEBIBYTE, format_bytes
from kfp_resources.sizes.mark import Mark, Place
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import natural_grammar

NOTE = "learnt from"
REACH = 2  # A size holds for inputs up to this many times the largest that was sampled.
MEMORY_LIMIT = Place("limits", "memory")
SAMPLED_AT = ("memory_request", "memory_limit", "cpu_request", "gpu_request")


class ShortfallWarning(LearntSizeWarning):
    """A step has needed more memory than it can get."""


@dataclass(frozen=True)
class LearntMemory:
    """``base + per_input * input`` bytes, kept between `least` and `most`.

    A line is rounded up to a multiple of `step`, which by default is up to 3% of its least size.

    >>> LearntMemory(base=300 * 2**20, per_input=3231).describe("rows")
    '3.16Ki * rows + 300Mi'
    """

    base: float
    per_input: float = 0
    least: float | None = None
    most: float | None = None
    step: float | None = None

    def at(self, size_of_input: float) -> float:
        size = max(self.base + self.per_input * size_of_input, self.least or 0)
        return size if self.most is None else min(size, self.most)

    def formula(self, size_of_input: Formula | None) -> Formula:
        """The same for a run-time input, which may be a count or a size in bytes."""
        if size_of_input is None or not self.per_input:
            return in_bytes(self.at(0))
        is_count = natural_grammar(size_of_input) is CORES
        scaled = size_of_input * (f"{self.per_input}B" if is_count else self.per_input)
        line = scaled + in_bytes(self.base) if self.base >= 0 else scaled - in_bytes(-self.base)
        # The result is in KFP 2's cache key. In coarse steps, it outlasts small edits.
        step = min(max(MEBIBYTE, 2 ** int(math.log2(self.at(0))) // 32), 32 * MEBIBYTE)
        size = line.round_up(in_bytes(self.step or step))
        bounds = [None if each is None else in_bytes(each) for each in (self.least, self.most)]
        return size if self.least is None and self.most is None else size.clamp(*bounds)

    def describe(self, name: str | None) -> str:
        """One short line for people. `name` is that of the input, if it has one."""
        if not self.per_input:
            return roughly(self.at(0))
        sign = "-" if self.base < 0 else "+"
        line = f"{roughly(self.per_input)} * {name or 'input'} {sign} {roughly(abs(self.base))}"
        if self.most is not None:
            return f"{line}, from {roughly(self.at(0))} to {roughly(self.most)}"
        return f"{line}, at least {roughly(self.at(0))}" if self.at(0) > self.base else line


@dataclass(frozen=True)
class LearntStep:
    """One step's sizes, and what tells whether a run is like their samples.

    Attributes:
        largest_input: The largest input among the samples.
        image: The image that they ran on, without its tag.
        killed_at: The largest memory limit that it was lately killed at.
        pipeline: Empty if the history named none. Then it is for this step of any pipeline.
        input: The step's int or float input that memory follows; None for its ``scales_with``.
        scales_with: The digest of the ``scales_with`` that memory follows, if it is known.
        peak: The most that a sample needed, in whole mebibytes.
        sampled_at: The largest sizes that the samples ran with, by the history's columns.
        other_image: Another image that the step has run on, whose attempts were left out.
        edited: The parts that a person has set, as `files.sizes` names them.
    """

    samples: int
    memory: LearntMemory | None
    millicores: int | None = None
    largest_input: float | None = None
    image: str | None = None
    killed_at: int | None = None
    pipeline: str = ""
    input: str | None = None
    scales_with: str | None = None
    peak: int | None = None
    sampled_at: Mapping[str, float] = field(default_factory=dict)
    other_image: str | None = None
    edited: frozenset[str] = frozenset()

    def memory_beside(self, request: float | None) -> LearntMemory | None:
        """A margin alone does not lift a level above the author's request, which has fitted."""
        memory = self.memory
        if not (memory and request and self.peak) or memory.per_input or self.edited:
            return memory
        most = max(request, math.ceil(self.peak * 1.05 / MEBIBYTE) * MEBIBYTE)
        return LearntMemory(min(memory.at(0), most))


@dataclass(frozen=True)
class LearntSizes:
    """A sizes file. `files.sizes` reads and writes one.

    Attributes:
        steps: By `key_of`.
        limits: Whether memory limits go down too, where a step can grow back to its own.
        name: What to call the file in a message.
    """

    steps: Mapping[str, LearntStep]
    limits: bool = False
    name: str = "the learnt sizes"

    def keys_by_owner(self) -> dict[tuple[str, str], str]:
        """Each key of `steps`, by its pipeline's plain name and its step's identity."""
        return {
            (plain_name(x.pipeline), key.rsplit("@", 1)[0]): key for key, x in self.steps.items()
        }


def key_of(step: str, pipeline: str, is_taken: bool = False) -> str:
    """A step's identity, or ``STEP@PIPELINE``. What follows a key's last @ is always a pipeline.

    >>> key_of("fit", "p"), key_of("fit", "p", is_taken=True), key_of("fit@p", "")
    ('fit', 'fit@p', 'fit@p@')
    """
    return f"{step}@{pipeline}" if is_taken or "@" in step else step


def has_learnt_size(mark: Mark) -> bool:
    return any(note.startswith(NOTE) for note in mark.notes.values())


def shortfall(mark: Mark, values: Values) -> str | None:
    """A warning if the learnt need is above a bound on the step that these values settle."""

    def amount(size: SizeValue | None) -> float:
        with suppress(ResourceError):  # A value is not yet known, or the line does not hold for it.
            return math.inf if size is None else Size(size, MEMORY_LIMIT.field()).amount(values)
        return math.inf

    if (need := amount(mark.need)) == math.inf:
        return None
    most, bound = amount(mark.limits.get("memory")), "its own memory limit"
    remedy = "Raise its limit, or let it grow with on_oom"
    if grow := mark.on_oom:
        most = min(most * grow.multipliers()[-1], amount(grow.up_to))
        remedy = "Raise its up_to or its retries" if mark.full_limit is None else remedy
    if (ceiling := mark.ceiling.get("memory", math.inf)) <= most:
        most, bound, remedy = ceiling, "the policy's ceiling", "Have the policy's ceiling raised"
    if need <= most:
        return None
    kills = [amount(each.get("killed_at")) for each in mark.lesson.get("steps", {}).values()]
    if any(abs(each - most) < MEBIBYTE for each in kills):
        return f"it was killed at {bound} of {roughly(most)}. {remedy}"
    problem = f"it needs {roughly(need)} of memory, and it can get only {roughly(most)}"
    return f"past runs suggest that {problem}. {remedy}"


@cache
def plain_name(name: str) -> str:
    """A pipeline's name as both KFPs put it into a workflow's.

    >>> plain_name("Index the Docs!")
    'index-the-docs'
    """
    return re.sub("[^0-9a-z]+", "-", name.lower()).strip("-")


def untagged(image: str) -> str:
    """An image's name without its tag, its digest, and what Docker Hub's names may leave out.

    >>> untagged("example.com:5000/app:v2@sha256:0f"), untagged("docker.io/library/python:3")
    ('example.com:5000/app', 'python')
    """
    return re.sub(r"^(docker\.io/)?(library/)?|(:[^/@]*)?(@.*)?$", "", image)


def in_bytes(size: float) -> Formula:
    text = format_bytes(round(size))
    return quantity(text + "B" if text.isdigit() else text)


def roughly(size: float) -> str:
    """Bytes to about three digits."""
    fitting = [(factor, unit) for unit, factor in BINARY.items() if factor <= size]
    factor, unit = max(fitting, default=(1, ""))
    return f"{size / factor:.{3 if size / factor < 999 else 4}g}{unit}"
