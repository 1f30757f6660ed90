"""Counts that may be literals or come with the run."""

from __future__ import annotations

from functools import reduce

from kfp_resources.sizes.formula import SizeValue, quantity
from kfp_resources.sizes.kubernetes import whole_field
from kfp_resources.sizes.size import Size


def literal(count: SizeValue, label: str) -> int | None:
    """The count, if it is known before the run."""
    size = Size(count, whole_field(label))
    return None if size.refs else size.amount()


def greatest(counts: list[SizeValue], label: str) -> SizeValue:
    """The largest of some counts, as a formula if need be."""
    known = [literal(count, label) for count in counts]
    floor = max((each for each in known if each is not None), default=0)
    later = [count for count, each in zip(counts, known, strict=True) if each is None]
    if not later:
        return floor
    return reduce(lambda a, b: quantity(a).clamp(b), [*later, floor] if floor else later)
