"""Stand-ins for KFP's pipeline and its loops.

Steps and groups get names that are unique and that Argo accepts, and a loop's item has only the
item's own fields.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn

from kfp import dsl

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.argo_retries import LONGEST_NAME, shortened
from kfp_resources.trace.decisions import has_flags
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.values import ValueSource, plain
from kfp_resources.trace.patches import Swap

# KFP and the Kubernetes models look for these to tell what an object is.
_PROBES = frozenset(["attribute_map", "to_dict", "dependent_names"])


class Pipeline(private.Pipeline):  # type: ignore[misc]
    """Names steps as KFP does wherever Argo accepts the result, and in linear time."""

    def __init__(self, name: str) -> None:
        super().__init__(shortened(name, LONGEST_NAME - 4))
        self._uses: Counter[str] = Counter()
        self._group_names: set[str] = set()

    def add_op(self, op: Any, define_only: bool) -> str:
        base = _step_name(op.human_name)
        while True:
            self._uses[base] += 1
            name = shortened(base if self._uses[base] == 1 else f"{base}-{self._uses[base]}")
            if name not in self.ops and name not in self._group_names:
                break
        self.ops[name] = op
        if not define_only:
            self.groups[-1].ops.append(op)
        return name

    def push_ops_group(self, group: Any) -> None:
        if group.recursive_ref and group.type != "graph":
            # KFP takes a Condition inside one of the same name for a recursive call.
            group.recursive_ref = None
            private.number_group(group)
        if not group.recursive_ref:
            while group_name(group) in self.ops:
                group.name = f"{group.name.rpartition('-')[0]}-{self.get_next_group_id()}"
            self._group_names.add(group_name(group))
        super().push_ops_group(group)


def group_name(group: Any) -> str:
    """The name of a group's template. `group.name` stays, since KFP finds recursion by it."""
    return shortened(re.sub("[^-A-Za-z0-9]+", "-", group.name))


def check_port_names(op: Any) -> None:
    """Refuses inputs or outputs that KFP would merge into one."""
    if isinstance(op, dsl.ResourceOp):
        _check_distinct(op.name, "outputs", op.attribute_outputs)
        return
    for kind, paths in (("outputs", op.file_outputs), ("inputs", op.input_artifact_paths)):
        _check_distinct(op.name, kind, paths or {})
        if private.component_of(op):
            own = {name: x for name, x in (paths or {}).items() if x.startswith(f"/tmp/{kind}/")}
            _refuse_clash(op.name, kind, own, "would share the file {}")


def check_parameter_names(names: Collection[str]) -> None:
    _check_distinct(None, "pipeline parameters", names)
    for name in names:
        if not _port_name(name)[:1].isalpha():
            raise ResourceError(
                f"KFP cannot name a parameter {name!r}", "Start it with a letter from a to z"
            )


def _check_distinct(step: str | None, kind: str, names: Iterable[str]) -> None:
    _refuse_clash(step, kind, {x: repr(_port_name(x)) for x in names}, "both become {} in Argo")


def _refuse_clash(step: str | None, kind: str, results: Mapping[str, str], clash: str) -> None:
    seen: dict[str, str] = {}
    for name, result in results.items():
        if seen.setdefault(result, name) != name:
            problem = f"{seen[result]!r} and {name!r} {clash.format(result)}"
            raise ResourceError(problem, "Rename one", step=step, field=kind)


@lru_cache(maxsize=1024)
def _port_name(name: str) -> str:
    return str(private.sanitize_name(name, True))


@lru_cache(maxsize=1024)
def _step_name(human_name: str) -> str:
    name: str = private.sanitize_name(private.pythonic_name(human_name)) or "task"
    return f"n{name}" if name[0].isdigit() else name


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


def is_flag(value: Any, defaults: Mapping[str, object]) -> bool:
    """Whether a run-time value is a bool, by its type or by the values that it is known to take."""
    if not isinstance(value, LoopItem):
        is_declared = str(value.param_type).lower() in ("bool", "boolean")
        return is_declared or (not value.op_name and isinstance(defaults.get(value.name), bool))
    source = ValueSource.of(value)
    for loop in map(loop_of, private.Pipeline.get_default_pipeline().groups):
        if loop and source in loop.fields:
            items = loop.over if isinstance(loop.over, list) else defaults.get(str(loop.over))
            return has_flags(items, loop.fields[source])
    return False


def loop_swaps() -> list[Swap]:
    return [
        (dsl.ParallelFor, "__init__", _create_loop),
        (dsl.ParallelFor, "__enter__", _enter_loop),
    ]


def _create_loop(group: Any, loop_args: Any, parallelism: int | None = None) -> None:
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


def _enter_loop(group: Any) -> LoopItem:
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
