"""Refuses a run-time value where KFP 2 has room for a literal alone, and names the way round.

KFP either raises on such a value or keeps it. `explain` reads the first kind from the traceback,
so it needs no wrapper around KFP's functions, however they were imported. The checks find the
second kind in the tasks and groups, and last of all in the package.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import FrameType
from typing import Any

from google.protobuf import json_format
from kfp import dsl

from kfp_resources.errors import ResourceError, blame
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp2 import private, remedies

Keys = tuple[str, ...]


def explain(error: BaseException) -> None:
    """Raises our error in place of one from a pipeline function, if we know its cause."""
    if isinstance(error, AttributeError) and isinstance(error.obj, private.PipelineTask):
        _refuse_kfp1_setter(error.obj.name, error.name or "")
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("kfp."):
            _explain_call(frame, error)


def check_task(task: Any) -> None:
    """Checks what a task's setters and kfp-kubernetes have kept."""
    spec, container = private.task_spec(task), task.container_spec
    kept = {
        "set_display_name": spec.display_name,
        "set_caching_options": [spec.enable_caching, getattr(spec, "cache_key", None)],
        "set_retry": spec.retry_policy,
        "set_env_variable": container and container.env,
        "command": container and [container.command, container.args],
        **task.platform_config.get("kubernetes", {}),
    }
    if importer := task.importer_spec:
        kept |= vars(importer) | {"artifact_uri": _unless_whole(importer.artifact_uri)}
    check_literal(kept)


def check_arguments(step: str, arguments: Mapping[str, object]) -> None:
    """Refuses a formula that is only a part of an argument, or that an importer is given."""
    for keys, found in _run_time_values(arguments):
        if isinstance(found, Formula):
            problem = f"the formula {found!s} can only be a whole argument of a component"
            remedy = "Give it an int, float or str input of its own"
            raise ResourceError(problem, remedy, step=step, field=".".join(keys))


def check_groups(pipeline: Any) -> None:
    """Checks the names, conditions and literal items of a pipeline's groups."""
    for group in private.all_groups(pipeline.groups[0])[1:]:
        conditions = getattr(group, "conditions", ())
        sides = [side for each in conditions for side in (each.left_operand, each.right_operand)]
        kept = {"display_name": group.display_name, "condition": [*map(_unless_whole, sides)]}
        if isinstance(group, dsl.ParallelFor) and not group.items_is_pipeline_channel:
            kept["items"] = group.loop_argument.items_or_pipeline_channel
        for name, value in kept.items():
            check_literal(value, name, f"dsl.{type(group).__name__}")


def check_package(spec: Any, platform: Any) -> None:
    """Refuses an f-string that is left anywhere, as in a pipeline loaded from YAML."""
    check_literal([json_format.MessageToDict(spec), json_format.MessageToDict(platform)])


def check_literal(value: object, *names: str, remedy: str = "") -> None:
    """Refuses a run-time value, an f-string or a formula, also inside a list or a dict.

    Args:
        names: An argument and its function. With none, the keys that lead to the value name it.
    """
    for keys, found in _run_time_values(value):
        if isinstance(found, Formula):
            problem = f"KFP 2 cannot take the formula {found!s} here"
        else:
            problem = f"{Text.of(found)} is a run-time value, and KFP 2 has no place for one here"
        field = " of ".join(names) or ".".join(keys)
        raise ResourceError(problem, remedy or remedies.way_round(*names, *keys), field=field)


def _explain_call(frame: FrameType, error: BaseException) -> None:
    """Looks at the arguments of one of KFP's functions that the error came through."""
    name, local = frame.f_code.co_name, frame.f_locals
    owner = local.get("self")
    task = owner if isinstance(owner, private.PipelineTask) else local.get("task")
    if task and isinstance(error, TypeError) and "method" in local:  # A setter's decorator.
        _refuse_kfp1_setter(task.name, local["method"].__name__)
    function: Any = getattr(type(owner), name, None) or frame.f_globals.get(name)
    if isinstance(owner, dsl.ParallelFor):
        name = "dsl.ParallelFor"
    elif name.startswith("_") or not task or not inspect.isfunction(function):
        return
    for argument, declared in inspect.signature(function).parameters.items():
        value = local.get(argument)
        if argument == "secret_names":
            value = [*map(_unless_whole, value)] if isinstance(value, list) else value
        elif "Channel" in str(declared.annotation):  # Some of KFP's annotations are only strings.
            value = _unless_whole(value)
        with blame(step=task and task.name):
            check_literal(value, argument, name)


def _unless_whole(value: object) -> object:
    """What is left to check in a place that takes one whole run-time value."""
    return None if isinstance(value, private.Channel) else value


def _refuse_kfp1_setter(step: str, name: str) -> None:
    if remedy := remedies.FOR_KFP1_SETTERS.get(name):
        problem = "this form belongs to KFP 1.8, and KFP 2's tasks do not have it"
        raise ResourceError(problem, remedy, step=step, field=name)


def _run_time_values(value: object, keys: Keys = ()) -> Iterator[tuple[Keys, object]]:
    """Each run-time value, f-string and formula in some data, with the keys that lead to it."""
    is_f_string = isinstance(value, str) and Text.of(value).refs
    if is_f_string or isinstance(value, private.Channel | Formula):
        yield keys, value
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _run_time_values(key, keys)
            yield from _run_time_values(each, (*keys, str(key)))
    elif isinstance(value, list | tuple | set):
        for each in value:
            yield from _run_time_values(each, keys)
    elif is_dataclass(value):
        yield from _run_time_values(vars(value), keys)
