"""Patches attributes of KFP until a block ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# An owner, the name of one of its attributes, and what stands there during a compile.
Swap = tuple[Any, str, Any]

_ABSENT = object()


@contextmanager
def swapped(swaps: Iterable[Swap]) -> Iterator[None]:
    """Puts each replacement in place, and always puts back what was there."""
    originals = []
    try:
        for owner, name, replacement in swaps:
            originals.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, replacement)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
