"""More memory after an out-of-memory kill."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing.fields import EXACT_BELOW, Field
from kfp_resources.sizing.formula import SizeValue
from kfp_resources.sizing.grammar import BYTES, MEBIBYTE

MAX_RETRIES = 30
MAX_FACTOR = 100
CEILING = Field("on_oom up_to", BYTES, most=EXACT_BELOW - 1, least_computed=MEBIBYTE)


@dataclass(frozen=True, eq=False)
class Grow:
    """Retries a step that was killed for lack of memory, with more memory each time.

    Attributes:
        factor: What each retry multiplies the memory request and limit by.
        retries: How many retries may follow the first attempt.
        up_to: The most that any attempt gets: a literal, a run-time value or a formula.

    >>> Grow(factor=1.5, retries=2).multipliers()
    [1.0, 1.5, 2.25]
    """

    factor: float = 2
    retries: int = 3
    up_to: SizeValue | None = None

    def multipliers(self) -> list[float]:
        """What the first attempt's memory is multiplied by in each attempt."""
        factor, retries = self.factor, self.retries
        if type(factor) not in (int, float) or not 1 < factor <= MAX_FACTOR:
            raise ResourceError(
                f"{quote(factor)} is not a usable factor",
                f"Write a literal number above 1 and up to {MAX_FACTOR}, such as 2",
                field="on_oom factor",
            )
        if type(retries) is not int or not 1 <= retries <= MAX_RETRIES:
            raise ResourceError(
                f"{quote(retries)} is not a usable number of retries",
                f"Write a literal whole number from 1 to {MAX_RETRIES}",
                field="on_oom retries",
            )
        return [float(Fraction(repr(factor)) ** attempt) for attempt in range(retries + 1)]

    def ladder(self, base: int, ceiling: int = CEILING.most) -> list[int]:
        """The bytes that each attempt gets."""
        return [min(ceiling, math.ceil(base * Fraction(repr(m)))) for m in self.multipliers()]


def check_growth(on_oom: object) -> None:
    if not isinstance(on_oom, Grow):
        raise ResourceError(f"{quote(on_oom)} is no policy", "Use Grow()", field="on_oom")
    on_oom.multipliers()  # Checks its factor and count.
