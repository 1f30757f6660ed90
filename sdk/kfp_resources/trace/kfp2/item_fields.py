"""Makes ``item.name`` and ``item.value`` a loop item's fields, like any other.

KFP keeps data of its own under these names, so its code and ours still read that data.
"""

from __future__ import annotations

import sys
from typing import Any

from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.patches import Swap

_KFP_ATTRIBUTES = frozenset(["name", "value", "task", "pipeline", "pattern", "full_name"])
_OWN_PACKAGES = ("kfp", "kfp_resources")


def swaps() -> list[Swap]:
    return [(private.LoopItem, "__getattribute__", _get), (private.LoopItem, "__setattr__", _set)]


def _get(item: Any, key: str) -> Any:
    if key in _KFP_ATTRIBUTES:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.partition(".")[0] not in _OWN_PACKAGES:
            return private.LoopField(item, key)
    return object.__getattribute__(item, key)


def _set(item: Any, key: str, value: object) -> None:
    """KFP would write a literal item's fields over its own data."""
    if not (key in _KFP_ATTRIBUTES and isinstance(value, private.LoopField)):
        object.__setattr__(item, key, value)
