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

from kfp_resources.kfp2 import private, remedies
from kfp_resources.kfp2.channels import as_operand
from kfp_resources.sizing.errors import ResourceError, blame
from kfp_resources.sizing.formula import Formula
from kfp_resources.sizing.text import Text


def explain(error: BaseException) -> None:
    """Raises our error in place of one from a pipeline function, if we know its cause."""
    if isinstance(error, AttributeError) and isinstance(error.obj, private.PipelineTask):
        _refuse_kfp1_setter(error.obj, error.name or "", error)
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
    }
    for name, value in kept.items():
        check_literal(value, name)
    for name, value in vars(task.importer_spec).items() if task.importer_spec else ():
        if not (name == "artifact_uri" and isinstance(value, private.Channel)):
            check_literal(value, f"importer's {name}", remedies.way_round(name))
    for setting, value in task.platform_config.get("kubernetes", {}).items():
        check_literal(value, remedies.in_words(setting))


def check_groups(pipeline: Any) -> None:
    """Checks the names, conditions and literal items of a pipeline's groups."""
    for group in private.all_groups(pipeline.groups[0])[1:]:
        kind = f"dsl.{type(group).__name__}"
        check_literal(group.display_name, f"name of {kind}")
        for condition in getattr(group, "conditions", ()):
            for side in (condition.left_operand, condition.right_operand):
                if not isinstance(side, private.Channel):
                    check_literal(side, f"condition of {kind}")
        if not getattr(group, "items_is_pipeline_channel", True):
            check_literal(group.loop_argument.items_or_pipeline_channel, f"items of {kind}")


def check_package(spec: Any, platform: Any) -> None:
    """Refuses a placeholder that is left anywhere, as in a pipeline loaded from YAML."""
    for place, text in placeholders(spec, platform):
        raise _refusal(text, place, remedies.way_round(place))


def placeholders(spec: Any, platform: Any) -> Iterator[tuple[str, str]]:
    """The path and the text of each f-string in a package, where nothing will fill it."""
    for message in (spec, platform):
        yield from _run_time_values(json_format.MessageToDict(message))


def check_literal(value: object, field: str, remedy: str = "") -> None:
    """Refuses a run-time value, an f-string or a formula, also inside a list or a dict."""
    for path, found in _run_time_values(value):
        raise _refusal(found, field, remedy or remedies.way_round(field, path))


def _explain_call(frame: FrameType, error: BaseException) -> None:
    """Looks at the arguments of one of KFP's functions that the error came through."""
    name, local = frame.f_code.co_name, frame.f_locals
    owner = local.get("self")
    task = next(
        (x for x in (local.get("task"), owner) if isinstance(x, private.PipelineTask)), None
    )
    if task and isinstance(error, TypeError) and "method" in local:  # A setter's decorator.
        _refuse_kfp1_setter(task, local["method"].__name__, error)
    if name == "__call__" and owner is not None:
        _refuse_formula_arguments(owner.name, local.get("kwargs", {}), error)
    function: Any = getattr(type(owner), name, None) or frame.f_globals.get(name)
    if isinstance(owner, dsl.ParallelFor):
        name = "ParallelFor"
    elif name.startswith("_") or not task or not inspect.isfunction(function):
        return
    for argument, declared in inspect.signature(function).parameters.items():
        field, value = f"{argument} of {name}", local.get(argument)
        if "Channel" in str(declared.annotation):
            value = _less_whole_values(value, in_a_list=argument == "secret_names")
        for _, found in _run_time_values(value):
            with blame(step=task and task.name):
                raise _refusal(found, field, remedies.way_round(field)) from error


def _less_whole_values(value: object, in_a_list: bool = False) -> object:
    """An argument that takes run-time values, without those that are where they belong."""
    if in_a_list:
        return [*map(_less_whole_values, value)] if isinstance(value, list) else value
    return None if isinstance(value, private.Channel) else value


def _refuse_kfp1_setter(task: Any, name: str, error: BaseException) -> None:
    if remedy := remedies.FOR_KFP1_SETTERS.get(name):
        problem = "this form belongs to KFP 1.8, and KFP 2's tasks do not have it"
        raise ResourceError(problem, remedy, step=task.name, field=name) from error


def _refuse_formula_arguments(step: str, arguments: Any, error: BaseException) -> None:
    for name, found in _run_time_values(arguments):
        if isinstance(found, Formula):
            raise ResourceError(
                f"the formula {found!s} is a size, and cannot be a component's argument",
                "Pass the values that it is made of, or tell the step its size with expose=True",
                step=step,
                field=name,
            ) from error


def _run_time_values(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each run-time value, f-string and formula in some data, with the keys that lead to it."""
    if isinstance(value, private.Channel | Formula):
        yield path, value
    elif isinstance(value, str):
        if Text.of(value).refs:
            yield path, value
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _run_time_values(key, path)
            yield from _run_time_values(each, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list | tuple | set):
        for each in value:
            yield from _run_time_values(each, path)
    elif is_dataclass(value):
        yield from _run_time_values(vars(value), path)


def _refusal(value: object, field: str, remedy: str) -> ResourceError:
    if isinstance(value, Formula):
        problem = f"KFP 2 cannot take the formula {value!s} here"
    else:
        problem = (
            f"{Text.of(as_operand(value))} is a run-time value, and KFP 2 has no place for one here"
        )
    return ResourceError(problem, remedy, field=field)
