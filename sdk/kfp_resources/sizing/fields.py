"""The places where a size can go, and what each accepts."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing import names
from kfp_resources.sizing.grammar import (
    BYTES,
    CORES,
    COUNT,
    MEBIBYTE,
    TOO_LARGE,
    WHOLE,
    Grammar,
    format_bytes,
    format_millis,
)

EXACT_BELOW = 2**53  # Argo computes in doubles, which hold every whole number below this.
_LARGEST_INT32 = 2**31 - 1

_BYTE_RESOURCES = re.compile("memory|storage|ephemeral-storage|hugepages-.*")
_DEVICE_RESOURCES = re.compile(".*/(gpu|tpu|mig-.*)")


@dataclass(frozen=True)
class Field:
    """A place for a size. Amounts are whole *steps*: bytes, millicores or pieces.

    Attributes:
        label: Its name in messages, such as ``memory limit``.
        grammar: The spellings it takes.
        least: The smallest amount. Kubernetes reads a limit of 0 as no limit, so limits have 1.
        most: The largest amount.
        least_computed: The smallest amount above 0 that a formula may give.
        ceiling: What a policy lowers any larger amount to.
        refusal: What to say of an amount above `most`.
        in_digits: Whether it is spelled as a whole number with no unit, for an ``int`` input.
    """

    label: str
    grammar: Grammar
    least: int = 1
    most: int = TOO_LARGE - 1024  # The largest double below it.
    least_computed: int = 1
    ceiling: int | None = None
    refusal: str = "is too large"
    in_digits: bool = False

    @property
    def steps_per_unit(self) -> int:
        return 1000 if self.grammar is CORES and not self.in_digits else 1

    @property
    def whole(self) -> bool:
        """Whether a typed fraction is refused rather than rounded up."""
        return self.grammar in (WHOLE, COUNT) or (self.in_digits and self.grammar is not BYTES)

    @property
    def most_computed(self) -> int:
        return min(self.most, EXACT_BELOW - 1)

    def read(self, typed: str, default_unit: str = "") -> int:
        """The amount that a whole value means.

        >>> resource_field("cpu", "limits").read("0.25")
        250
        """
        amount, unit = self.grammar.read(typed, default_unit)
        if self.grammar is BYTES and not unit and 0 < amount < MEBIBYTE:
            number = typed.strip()
            raise ResourceError(
                f"{quote(typed)} has no unit, so it means {number} bytes",
                f"You probably meant {number}Gi or {number}Mi",
            )
        if self.whole and amount.denominator != 1:
            raise ResourceError(f"{quote(typed)} is not whole", f"Write {self.grammar.example}")
        steps = math.ceil(float(amount * self.steps_per_unit))
        return self._within(steps, self.most, quote(typed))

    def round_up(self, amount: Fraction, formula: str) -> int:
        """The amount that a formula's exact result means."""
        if amount < 0:
            raise ResourceError(f"{formula} is negative", "Give it a floor with .clamp(low, high)")
        steps = math.ceil(amount * self.steps_per_unit)
        if 0 < steps < self.least_computed:
            raise ResourceError(
                f"{formula} comes to only {steps} bytes",
                "Say what a bare number means, as in quantity(n, unit='Gi'), or clamp the result",
            )
        return self._within(steps, self.most_computed, formula)

    def format(self, steps: int) -> str:
        """Spells an amount as Kubernetes does."""
        if self.in_digits:
            return str(steps)
        if self.grammar is BYTES:
            return format_bytes(steps)
        return format_millis(steps) if self.grammar is CORES else str(steps)

    def _within(self, steps: int, most: int, shown: str) -> int:
        if steps > most:
            remedy = f"Keep it to {self.format(most)} or less"
            raise ResourceError(f"{shown} {self.refusal}", remedy)
        if steps == 0 and self.least and not self.whole:
            raise ResourceError(
                f"{shown} is zero, which Kubernetes reads as no limit",
                f"Write {self.grammar.example}, or leave the limit out",
            )
        if steps < self.least:
            raise ResourceError(f"{shown} is too small", f"Use {self.format(self.least)} or more")
        return steps


@lru_cache(maxsize=1024)
def resource_field(resource: str, section: str, container: str = "main") -> Field:
    """The field for ``resources.<section>.<resource>``; `section` is requests or limits."""
    label = f"{resource} {section.removesuffix('s')}"
    if container != "main":
        label += f" of {container}"
    least = int(section == "limits")
    if resource == "cpu":
        return Field(label, CORES, least)
    if resource == "memory":
        return Field(label, BYTES, least, least_computed=MEBIBYTE)
    if _BYTE_RESOURCES.fullmatch(resource):
        return Field(label, BYTES, 0 if resource.startswith("hugepages-") else least)
    if problem := names.resource_name_problem(resource):
        raise ResourceError(problem, names.RESOURCE_NAME_REMEDY, field=label)
    return Field(label, WHOLE if _DEVICE_RESOURCES.fullmatch(resource) else COUNT, 0)


def under_ceiling(field: Field, resource: str, ceiling: int | None) -> Field:
    """A resource's field under a policy: CPU, memory and storage are lowered, the rest refused."""
    if ceiling is None:
        return field
    if resource in ("cpu", "memory", "ephemeral-storage"):
        return replace(field, ceiling=ceiling)
    return replace(field, most=ceiling, refusal="is above the policy's ceiling")


def volume_field(volume: str) -> Field:
    """The field for an emptyDir's size."""
    return Field(f"size limit of volume {volume}", BYTES)


def whole_field(label: str, least: int = 0) -> Field:
    """A field for a count or a number of seconds."""
    return Field(label, WHOLE, least, _LARGEST_INT32)
