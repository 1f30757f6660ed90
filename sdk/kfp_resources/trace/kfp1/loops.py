"""``dsl.ParallelFor`` with an item that has only the item's fields."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

from kfp import dsl

from kfp_resources.errors import ResourceError, quote
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.values import ValueSource, plain
from kfp_resources.trace.patches import Swap

# KFP and the Kubernetes models look for these to tell what an object is.
_PROBES = frozenset(["attribute_map", "to_dict", "dependent_names"])


@dataclass
class Loop:
    """What a ``ParallelFor`` runs over.

    Attributes:
        over: A literal list, or the run-time value that holds one.
        fields: The item (as None) and each of its fields that the pipeline has asked for.
    """

    over: list[Any] | ValueSource
    item: ValueSource
    fields: dict[ValueSource, str | None] = field(default_factory=dict)


def loop_of(group: Any) -> Loop | None:
    loop: Loop | None = vars(group).get("loop")
    return loop


class LoopItem(dsl.PipelineParam):  # type: ignore[misc]
    """A loop's item, or one field of it.

    It skips KFP's constructor, so that ``item.name`` and ``item.value`` are fields like any other.
    """

    param_type = None

    def __init__(self, loop: Loop, key: str | None = None) -> None:
        step, name = loop.item
        self.__loop, self.__key = loop, key
        self.__source = ValueSource.of(
            ValueSource(step, f"{name}-subvar-{key}" if key else name).placeholder
        )
        if loop.fields.setdefault(self.__source, key) != key:
            other = loop.fields[self.__source]
            raise ResourceError(f"the item's fields {key!r} and {other!r} look alike", "Rename one")

    def __getattr__(self, key: str) -> LoopItem:
        if key in _PROBES or key.startswith(("__", "_LoopItem")):
            raise AttributeError(key)
        return self[key]

    def __getitem__(self, key: str) -> LoopItem:
        if self.__key is not None:
            raise ResourceError(
                f"item.{self.__key}.{key} is a field of a field, which Argo cannot look up",
                "Flatten the items",
            )
        if not isinstance(key, str) or not re.fullmatch("[-_A-Za-z0-9]+", key):
            raise ResourceError(
                f"Argo cannot look up {quote(key)} in a loop item",
                "Use dicts whose keys have only ASCII letters, digits, _ and -",
            )
        return LoopItem(self.__loop, key)

    @property
    def full_name(self) -> LoopItem:
        return self["full_name"]

    def __iter__(self) -> NoReturn:
        raise ResourceError("a loop item cannot be unpacked", "Use dicts, and name their fields")

    def __str__(self) -> str:
        return self.__source.placeholder

    def __hash__(self) -> int:
        return hash((self.__source.step or None, self.__source.name))


def swaps() -> list[Swap]:
    return [(dsl.ParallelFor, "__init__", _create), (dsl.ParallelFor, "__enter__", _enter)]


def _create(group: Any, loop_args: Any, parallelism: int | None = None) -> None:
    if not isinstance(parallelism, int | None) or (parallelism or 0) < 0:
        raise ResourceError(
            f"{quote(parallelism)} is not a usable parallelism for ParallelFor",
            "Argo takes only a literal whole number there",
        )
    private.OpsGroup.__init__(group, dsl.ParallelFor.TYPE_NAME, parallelism=parallelism or 0)
    if isinstance(loop_args, dsl.PipelineParam):
        over = ValueSource.of(loop_args)
        group.loop = Loop(over, ValueSource(over.step, f"{over.name}-loop-item"))
    elif isinstance(loop_args, list | tuple | range):
        number = private.Pipeline.get_default_pipeline().get_next_group_id()
        group.loop = Loop(plain(list(loop_args)), ValueSource("", f"loop-item-param-{number}"))
    else:
        raise ResourceError(
            f"ParallelFor cannot run over {quote(loop_args)}",
            "Give it a list, or a parameter or output that holds one",
        )


def _enter(group: Any) -> LoopItem:
    loop = group.loop
    pipeline = private.Pipeline.get_default_pipeline()
    # KFP names an item after its list, so nested loops over one list would share an item.
    taken = {outer.item for outer in map(loop_of, pipeline.groups) if outer}
    if producer := pipeline.ops.get(loop.item.step):
        taken |= {ValueSource.of(output) for output in producer.outputs.values()}
    while loop.item in taken:
        loop.item = ValueSource(loop.item.step, f"{loop.item.name}-{len(pipeline.groups)}")
    private.OpsGroup.__enter__(group)
    group.loop_args = item = LoopItem(loop)
    return item
