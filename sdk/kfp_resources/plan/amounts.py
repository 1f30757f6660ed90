"""Sizes that compare by what they mean, for tests of a plan."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.values import is_unknown
from kfp_resources.sizes.grammar import BYTES
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.text import Unknown


def _ordering(holds: Callable[[Fraction, Fraction], bool]) -> Callable[[str, object], bool]:
    def compare(left: str, right: object) -> bool:
        sides = _meaning(left), _meaning(right)
        if sides[0] is None or sides[1] is None:
            raise ResourceError(f"{left} cannot be compared with {quote(right)}")
        return holds(sides[0], sides[1])

    return compare


class Amount(str):
    """A size as Kubernetes spells it, which equals any other spelling of the same size.

    One that is not yet known equals no size, and cannot be ordered.

    >>> Amount("8Gi") == "8192Mi", Amount("500m") == 0.5, Amount("10Gi") > "9 GiB"
    (True, True, True)
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        meaning = _meaning(self)
        return str.__eq__(self, other) if meaning is None else meaning == _meaning(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)


class UnknownAmount(Amount, Unknown):
    """A size that only the run will tell."""


def amounts(sizes: Mapping[str, Any] | None) -> dict[str, Amount]:
    """A container's requests or limits."""
    return {k: (UnknownAmount if is_unknown(v) else Amount)(v) for k, v in (sizes or {}).items()}


def _meaning(size: object) -> Fraction | None:
    if isinstance(size, Fraction):
        return size
    if isinstance(size, bool) or not isinstance(size, str | int | float) or is_unknown(size):
        return None
    if (amount := parse_quantity(size)) is None:
        with suppress(ResourceError):  # Our own grammar also has spellings such as "8 GB".
            amount = Fraction(BYTES.read(str(size))[0])
    return amount
