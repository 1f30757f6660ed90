"""What a pipeline function calls."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from kfp_resources import measuring
from kfp_resources.kfp2 import private, programs, tracing
from kfp_resources.kfp2.channels import as_operand
from kfp_resources.kfp2.sizer import is_resource, with_unit
from kfp_resources.kfp2.sizes import Vendor
from kfp_resources.kfp2.task import second_device
from kfp_resources.sizing import formula
from kfp_resources.sizing.arguments import requests_and_limits
from kfp_resources.sizing.errors import ResourceError, blame, quote
from kfp_resources.sizing.fields import resource_field, volume_field
from kfp_resources.sizing.growth import Grow
from kfp_resources.sizing.names import gpu_resource
from kfp_resources.sizing.rules import pair_error
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Text

Task = TypeVar("Task")

_SHM_PATH = "/dev/shm"
_NVIDIA = "nvidia.com/gpu"
_GPU = "gpu"  # Stands for the resource until the vendor is looked at.


def set_resources(
    task: Task,
    *,
    cpu: object = None,
    memory: object = None,
    gpu: object = None,
    gpu_vendor: object = None,
    ephemeral_storage: object = None,
    shm: object = None,
    requests: Mapping[Any, object] | None = None,
    limits: Mapping[Any, object] | None = None,
    on_oom: Grow | None = None,
    expose: bool = False,
) -> Task:
    """Sizes a step, and returns it.

    Each size is a literal, a run-time value or a formula. One value sets both the request and
    the limit; a pair is ``(request, limit)``, and either half may be None.

    Args:
        task: A component's task.
        cpu: Cores, such as ``2`` or ``"500m"``.
        memory: Bytes, such as ``"4Gi"``.
        gpu: A whole number of GPUs.
        gpu_vendor: ``"nvidia"`` (the default), ``"amd"`` or a full resource name.
        ephemeral_storage: Refused: KFP 2 has no place for it.
        shm: The size of /dev/shm, as a literal. What is kept there counts as memory.
        requests: Requests by resource name. KFP 2 has room for one kind of device in all.
        limits: Limits by resource name.
        on_oom: Refused: KFP 2 retries a step at the same size.
        expose: Whether to tell the step its size in environment variables, and to set
            ``OMP_NUM_THREADS`` and its like to match.

    Example::

        set_resources(train(), cpu=("500m", 2), memory=quantity(measure().output) * 3)
    """
    step = _container_task(task)
    with blame(step=step.name):
        if on_oom is not None:
            raise ResourceError(
                "KFP 2 sizes a pod once and retries it at that size, so memory cannot grow",
                "Start with enough memory, or size a job_op from a step that measures the input",
                field="on_oom",
            )
        if gpu_vendor is not None and gpu is None:
            raise ResourceError(
                f"{quote(gpu_vendor)} comes with no count", "Add gpu=", field="gpu_vendor"
            )
        named = {"cpu": cpu, "memory": memory, "ephemeral-storage": ephemeral_storage}
        sections = requests_and_limits(named, requests, limits)
        for resource in dict.fromkeys([*sections["requests"], *sections["limits"]]):
            _set_size(step, resource, *(each.get(resource) for each in sections.values()))
        if gpu is not None:
            vendor = Text.of(as_operand("nvidia" if gpu_vendor is None else gpu_vendor))
            if not vendor.refs:  # Refuses the same GPU in `requests` or `limits`.
                requests_and_limits({gpu_resource(str(vendor)): gpu}, requests, limits)
            halves = requests_and_limits({_GPU: gpu}).values()
            _set_gpus(step, gpu_vendor, *(each.get(_GPU) for each in halves))
        if shm is not None:
            _set_shm(step, shm)
        step.expose |= bool(expose)
    return task


def quantity(value: object, unit: str | None = None) -> formula.Formula:
    """Starts a formula: ``+ - * /``, ``.clamp(low, high)`` and ``.round_up(step)``.

    Args:
        value: A literal, a pipeline parameter, an output, a task with one output, a loop item or
            an f-string over them. A bare number means bytes, cores or devices.
        unit: The unit of a value that comes without one.

    Example::

        (quantity(size_of(data).output) * 3 + "1Gi").clamp("2Gi", "64Gi")
    """
    tracing.take_over()
    task: Any = value
    operand = task.output if isinstance(value, private.PipelineTask) else value
    return formula.quantity(as_operand(operand), unit)


def size_of(artifact: object, *, image: str = measuring.IMAGE) -> Any:
    """A step whose one output, ``bytes``, is the size of an upstream file or folder.

    Args:
        artifact: Another step's output artifact.
        image: Any image with ``python3``.
    """
    tracing.take_over()
    if not isinstance(artifact, private.ArtifactChannel) or artifact.is_artifact_list:
        raise ResourceError(
            f"{Text.of(as_operand(artifact))} is not a single artifact",
            "Pass an output such as a Dataset or a Model",
            field="size_of",
        )
    return _size_of_component(image)(artifact=artifact)


@cache
def _size_of_component(image: str) -> Any:
    args = [programs.artifact_path("inputs", "artifact"), programs.output_file("bytes")]
    ports = {"inputs": {"artifact": "Artifact"}, "outputs": {"bytes": "Integer"}}
    return programs.component("Size of", image, measuring.COMMAND, args, **ports)


def _container_task(task: Any) -> tracing.Task:
    if not isinstance(task, private.PipelineTask):
        raise ResourceError(
            f"set_resources takes a task with a container, not a {type(task).__name__}",
            "Call the component, and pass what that returns",
        )
    if not tracing.take_over() or not isinstance(task, tracing.Task):
        raise ResourceError(
            "set_resources is called outside the task's pipeline",
            "Call it in the @dsl.pipeline function",
            step=task.name,
        )
    if task.container_spec is None:
        raise ResourceError(
            "set_resources takes a task with a container, not a pipeline or an importer",
            "Pass the size to the inner pipeline as an argument, and set it there",
            step=task.name,
        )
    return task


def _set_size(task: tracing.Task, resource: Any, request: object, limit: object) -> None:
    name = Text.of(as_operand(resource))
    if name.refs:
        _set_gpus(task, resource, request, limit)
    elif resource in ("cpu", "memory"):
        for side, value in (("request", request), ("limit", limit)):
            if value is not None:
                setattr(task.resources, f"{resource}_{side}", value)
    elif resource not in ("ephemeral-storage", "storage"):
        resource_field(resource, "limits")  # Checks the name.
        _set_device(task, resource, resource, request, limit)
    else:
        raise ResourceError(
            f"KFP 2 has no place for {_shown(request if limit is None else limit)} of {resource}",
            "Run the step with job_op, whose Role takes ephemeral_storage, or mount a volume",
            field=resource.replace("-", "_"),
        )


def _set_gpus(task: tracing.Task, vendor: object, request: object, limit: object) -> None:
    if request is None and limit is None:
        return
    if vendor is None and task.device is None:  # The type is KFP's own setter's, or NVIDIA's.
        task.resources.accelerator_count = _device_count(_NVIDIA, request, limit)
        return
    text = Text.of(as_operand("nvidia" if vendor is None else vendor))
    name = str(text) if text.refs else gpu_resource(str(text))
    _set_device(task, name, Vendor(text) if text.refs else name, request, limit)


def _set_device(task: tracing.Task, name: str, kind: Any, request: object, limit: object) -> None:
    resources = task.resources
    if resources.accelerator_count is not None:
        typed = resources.accelerator_type
        earlier = task.device or (_NVIDIA if typed is None else _shown(typed))
        if earlier != name:
            raise second_device(task.name, earlier, name)
    resources.accelerator_count = _device_count(name, request, limit)
    resources.accelerator_type, task.device = kind, name


def _device_count(name: str, request: object, limit: object) -> object:
    """The one number that KFP 2 keeps for a device."""
    if request is not None and (limit is None or _shown(request) != _shown(limit)):
        resource = name if is_resource(name) else _NVIDIA
        field = resource_field(resource, "requests")
        sizes = [Size(as_operand(each), field) for each in (request, limit) if each is not None]
        if limit is not None and any(size.refs for size in sizes):
            problem = f"the request {_shown(request)} may differ from the limit {_shown(limit)}"
            raise ResourceError(problem, "Give one value for both", field=field.label)
        low = _shown(request) if limit is None else sizes[0].resolve()
        if error := pair_error(resource, low, None if limit is None else sizes[1].resolve()):
            error.field = field.label
            raise error
    return limit


def _set_shm(task: tracing.Task, value: object) -> None:
    size = Size(as_operand(value), volume_field("shm"))
    if size.refs:
        raise ResourceError(
            f"KFP 2 takes only a literal for the size of {_SHM_PATH}, not {_shown(value)}",
            "Give the largest size that you need, since only what is used counts as memory,"
            " or run the step with job_op",
            field="shm",
        )
    settings = task.platform_config.get("kubernetes", {})
    mounts = settings.get("emptyDirMounts", [])
    mounts[:] = [each for each in mounts if each["mountPath"].rstrip("/") != _SHM_PATH]
    for each in (m for mounts in settings.values() if isinstance(mounts, list) for m in mounts):
        if each.get("mountPath", "").rstrip("/") == _SHM_PATH:
            raise ResourceError(f"{_SHM_PATH} is already mounted", "Remove that", field="shm")
    name = "shm"
    while any(each["volumeName"] == name for each in mounts):
        name += "-2"
    limit = with_unit(size.field.format(size.amount()), size.field)
    private.kubernetes.empty_dir_mount(task, name, _SHM_PATH, medium="Memory", size_limit=limit)


def _shown(value: object) -> str:
    return str(formula.quantity(as_operand(value)))
