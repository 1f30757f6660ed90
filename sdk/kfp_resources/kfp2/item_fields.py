"""Makes ``item.name`` and ``item.value`` a loop item's fields, like any other.

KFP keeps data of its own under such names, so it and we still get that.
"""

from __future__ import annotations

import sys
from typing import Any

from kfp import dsl

from kfp_resources.kfp2 import private
from kfp_resources.swaps import Swap

_SHADOWED = frozenset(["name", "value", "task", "pipeline", "pattern", "full_name"])
_INSIDERS = ("kfp", "kfp_resources")


def swaps() -> list[Swap]:
    return [(private.LoopItem, "__getattribute__", _get), (private.LoopItem, "__setattr__", _set)]


def may_have_been_misread(pipeline: Any) -> bool:
    """Whether a pipeline already has an item that gives KFP's data for these with no error."""
    groups = private.all_groups(pipeline.groups[0])
    return any(isinstance(g, dsl.ParallelFor) and g.items_is_pipeline_channel for g in groups)


def _get(item: Any, key: str) -> Any:
    if key in _SHADOWED:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.partition(".")[0] not in _INSIDERS:
            return private.LoopField(item, key)
    return object.__getattribute__(item, key)


def _set(item: Any, key: str, value: object) -> None:
    """KFP would write a literal item's fields over its own data."""
    if not (key in _SHADOWED and isinstance(value, private.LoopField)):
        object.__setattr__(item, key, value)
