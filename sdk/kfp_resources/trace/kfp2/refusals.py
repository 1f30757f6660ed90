"""Refuses a run-time value where KFP 2 has room for a literal alone, and names the way round.

KFP either raises on such a value or keeps it. `explaining` reads the first kind from the traceback,
so it needs no wrapper around KFP's functions, however they were imported. The checks find the
second kind in the tasks and groups.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from types import FrameType
from typing import Any

from kfp import dsl

from kfp_resources.errors import ResourceError, blame
from kfp_resources.package.ir_graph import CREATE_CLAIM, DELETE_CLAIM
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp2 import private

Keys = tuple[str, ...]

_JOB = "run the step with job_op"
_CLAIM = "Make a claim with kubernetes.CreatePVC, whose size may be a run-time value, and mount_pvc"
_AS_JSON = "Pass a parameter or an output that holds the whole dict to kubernetes.{}_json"
_BRANCH = "Use a literal. To choose at run time, put a copy of the step in each branch of a dsl.If"

# Each remedy, and KFP's names for the functions, arguments and settings that it is for.
_WAYS_ROUND = {
    "Pass a list in which each name is a literal or one whole parameter or output": (
        "secret_names imagePullSecret"
    ),
    "Pass one whole parameter or output, and put the text together in an earlier step": (
        "pvc_name constant secret_name secretName config_map_name configMapName artifact_uri"
    ),
    "Call set_resources(task, node_selector={key: value}), or pass a value that holds the whole"
    " dict to kubernetes.add_node_selector_json": (
        "add_node_selector node_selector_json nodeSelector"
    ),
    _AS_JSON.format("add_toleration"): "add_toleration toleration_json tolerations",
    _AS_JSON.format("add_node_affinity"): "add_node_affinity node_affinity_json nodeAffinity",
    _AS_JSON.format("add_resource_claim"): (
        "add_resource_claim resource_claim_json podResourceClaims"
    ),
    f"{_CLAIM}, or use a literal": "add_ephemeral_volume genericEphemeralVolume",
    f"Use a literal for the largest size you need, or {_JOB}": "empty_dir_mount emptyDirMounts",
    f"Use a literal, or {_JOB}, whose queue, labels and retries may be run-time values": (
        "add_pod_label add_pod_annotation podMetadata set_retry"
    ),
    "Use a literal, or pass the time as an argument and have the step stop itself": "set_timeout",
    "Pass the value to the component as an argument": "set_env_variable command",
    "Use a literal": "set_display_name display_name",
    "Use a literal, or loop over batches that an earlier step makes": "parallelism",
    "Loop over one parameter or output that holds the whole list": "items",
    "Compare with a literal, or with one whole parameter or output": "condition",
}
_REMEDY_FOR = {name: remedy for remedy, names in _WAYS_ROUND.items() for name in names.split()}

_IN_KUBERNETES = "Call kubernetes.{}(task, ...), from kfp-kubernetes"
_STORAGE = f"{_CLAIM}, or {_JOB}, whose Role takes ephemeral_storage"
_VOLUMES = _IN_KUBERNETES.format("mount_pvc") + ", or empty_dir_mount"
_SAME_NAME = (
    "add_init_container add_pod_annotation add_pod_label add_toleration set_image_pull_policy"
    " set_security_context set_timeout"
)

_FOR_KFP1_SETTERS = {
    "set_ephemeral_storage_request": _STORAGE,
    "set_ephemeral_storage_limit": _STORAGE,
    "set_gpu_limit": "Call set_resources(task, gpu=..., gpu_vendor=...)",
    "add_resource_request": "Call set_resources(task, requests={...})",
    "add_resource_limit": "Call set_resources(task, limits={...})",
    "container": "Call the setter on the task itself, or use set_resources",
    "add_env_variable": "Call set_env_variable(name, value)",
    "add_sidecar": f"Put it in a Role of its own, and {_JOB}",
    "add_node_selector_constraint": _IN_KUBERNETES.format("add_node_selector"),
    "add_affinity": _IN_KUBERNETES.format("add_node_affinity"),
    **dict.fromkeys(["add_volume", "add_volume_mount", "add_pvolumes"], _VOLUMES),
    **{name: _IN_KUBERNETES.format(name) for name in _SAME_NAME.split()},
}


@contextmanager
def explaining() -> Iterator[None]:
    """Raises our error in place of one from a pipeline's function, if we know its cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, AttributeError) and isinstance(error.obj, private.PipelineTask):
            _refuse_kfp1_setter(error.obj.name, error.name or "")
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith("kfp."):
                _explain_call(frame, error)
        raise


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
    if container and container.image in (CREATE_CLAIM, DELETE_CLAIM):
        for name, value in task.inputs.items():
            if not isinstance(value, private.Channel | Formula | str):
                check_literal(value, name, remedy="Pass one parameter or output that holds it all")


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
        raise ResourceError(problem, remedy or _way_round(*names, *keys), field=field)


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
    if remedy := _FOR_KFP1_SETTERS.get(name):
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


def _way_round(*names: str) -> str:
    """What to do in place of giving a run-time value, for the first of KFP's names that has one."""
    return next((_REMEDY_FOR[name] for name in names if name in _REMEDY_FOR), _BRANCH)
