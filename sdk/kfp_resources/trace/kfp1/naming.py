"""Names for steps and groups that are unique and that Argo accepts."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from kfp import dsl

from kfp_resources.errors import ResourceError
from kfp_resources.trace.kfp1 import private

_LONGEST_NAME = 128  # Argo's limit for a template or a task.


class Pipeline(private.Pipeline):  # type: ignore[misc]
    """Names steps as KFP does wherever Argo accepts the result, and in linear time."""

    def __init__(self, name: str) -> None:
        super().__init__(_shorten(name, _LONGEST_NAME - 4))
        self._uses: Counter[str] = Counter()
        self._group_names: set[str] = set()

    def add_op(self, op: Any, define_only: bool) -> str:
        base = _step_name(op.human_name)
        while True:
            self._uses[base] += 1
            name = _shorten(base if self._uses[base] == 1 else f"{base}-{self._uses[base]}")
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
    return _shorten(re.sub("[^-A-Za-z0-9]+", "-", group.name))


def beside(step: str, role: str, taken: Collection[str]) -> str:
    """A name for a template that serves a step."""
    name = _shorten(f"{step}-{role}")
    return beside(name, "2", taken) if name in taken else name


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


def _shorten(name: str, longest: int = _LONGEST_NAME) -> str:
    if len(name) <= longest:
        return name
    return f"{name[: longest - 9].rstrip('-')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
