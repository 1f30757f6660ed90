"""What a pipeline function calls."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from kfp import components
from kubernetes import client as k8s

from kfp_resources import measuring
from kfp_resources.documents import dump_yaml
from kfp_resources.kfp1 import private
from kfp_resources.kfp1.options import options_of
from kfp_resources.kfp1.scope import keep_from_stock_compiler, require_our_compiler
from kfp_resources.kfp1.setters import gpu_key
from kfp_resources.kfp1.values import PLACEHOLDER, Source, plain
from kfp_resources.sizing import formula
from kfp_resources.sizing.arguments import requests_and_limits
from kfp_resources.sizing.errors import ResourceError, blame, quote
from kfp_resources.sizing.growth import Grow
from kfp_resources.sizing.text import Text

Task = TypeVar("Task")

_SHM_PATH = "/dev/shm"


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
        task: A component's task, or one of its sidecars or init containers.
        cpu: Cores, such as ``2`` or ``"500m"``.
        memory: Bytes, such as ``"4Gi"``.
        gpu: A whole number of GPUs.
        gpu_vendor: ``"nvidia"`` (the default), ``"amd"`` or a full resource name.
        ephemeral_storage: Bytes of local disk.
        shm: The size of /dev/shm. What is kept there counts towards the memory limit.
        requests: Requests for any other resource, by name.
        limits: Limits for any other resource, by name.
        on_oom: How to retry with more memory after an out-of-memory kill.
        expose: Whether to tell the step its size in environment variables, and to set
            ``OMP_NUM_THREADS`` and its like to match.

    Example::

        set_resources(train(), cpu=("500m", 2), memory=quantity(measure().output) * 3)
    """
    step: Any = task
    is_step = isinstance(step, private.ContainerOp)
    name = vars(step).get("name") if isinstance(step, private.BaseOp) else None
    if is_step:
        keep_from_stock_compiler(step, "set_resources")
    else:
        require_our_compiler("set_resources", name)
    with blame(step=name):
        if not is_step and not isinstance(step, private.Container):
            raise ResourceError(
                f"set_resources takes a task with a container, not a {type(step).__name__}",
                "For a resource step, put the size into its manifest",
            )
        if gpu_vendor is not None and gpu is None:
            raise ResourceError(
                f"{quote(gpu_vendor)} comes with no count", "Add gpu=", field="gpu_vendor"
            )
        gpus = gpu_key("nvidia" if gpu_vendor is None else gpu_vendor)
        named = {"cpu": cpu, "memory": memory, "ephemeral-storage": ephemeral_storage, gpus: gpu}
        _set_sizes(
            step.container if is_step else step, requests_and_limits(named, requests, limits)
        )
        if not is_step and (shm is not None or on_oom is not None or expose):
            raise ResourceError("shm, on_oom and expose belong to a step", "Pass the task itself")
        if shm is not None:
            _set_shm(step, shm)
        if on_oom is not None:
            if not isinstance(on_oom, Grow):
                raise ResourceError(f"{quote(on_oom)} is no policy", "Use Grow()", field="on_oom")
            on_oom.multipliers()
            options_of(step).on_oom = on_oom
        if expose:
            options_of(step).expose = True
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
    require_our_compiler("quantity")
    if isinstance(value, private.BaseOp):
        value = value.output
    return formula.quantity(value, unit)


def size_of(artifact: object, *, image: str = measuring.IMAGE) -> Any:
    """A step whose one output, ``bytes``, is the size of an upstream file or folder.

    Args:
        artifact: Another step's output.
        image: Any image with ``python3``.
    """
    if isinstance(artifact, private.BaseOp):
        artifact = artifact.output
    if not _is_file(artifact):
        raise ResourceError(
            f"{quote(str(Text.of(artifact)))} is a value, not a file, so only its text has a size",
            "Pass the output of a step that writes the data, or have a step output its size",
            field="size_of",
        )
    return _size_of_component(image)(artifact)


def _is_file(value: object) -> bool:
    """Whether this is the output of a step with a container."""
    if not PLACEHOLDER.fullmatch(str(value)):
        return False
    source, pipeline = Source.of(value), private.Pipeline.get_default_pipeline()
    producer = pipeline and pipeline.ops.get(source.step)
    is_container = isinstance(producer, private.ContainerOp)
    return is_container and source in map(Source.of, producer.outputs.values())


@cache
def _size_of_component(image: str) -> Any:
    command = [*measuring.COMMAND, {"inputPath": "artifact"}, {"outputPath": "bytes"}]
    component = {
        "name": "Size of",
        "inputs": [{"name": "artifact"}],
        "outputs": [{"name": "bytes", "type": "Integer"}],
        "implementation": {"container": {"image": image, "command": command}},
    }
    return components.load_component_from_text(dump_yaml(component))


def _set_sizes(container: Any, sections: dict[str, dict[Any, object]]) -> None:
    for resource, value in sections["requests"].items():
        container.add_resource_request(resource, value)
    for resource, value in sections["limits"].items():
        container.add_resource_limit(resource, value)


def _set_shm(op: Any, size: object) -> None:
    volumes = {volume["name"]: volume for volume in plain(op.volumes)}
    mounts = plain(op.container.volume_mounts or [])
    name = next((m["name"] for m in mounts if str(m["mountPath"]).rstrip("/") == _SHM_PATH), None)
    if name is None:
        name = "shm"
        while name in volumes:
            name += "-2"
        op.container.add_volume_mount(k8s.V1VolumeMount(name=name, mount_path=_SHM_PATH))
    elif "emptyDir" not in volumes.get(name, {}):
        raise ResourceError(
            f"{_SHM_PATH} is already mounted from the volume {name}", "Remove that", field="shm"
        )
    op.volumes = [volume for volume in op.volumes if plain(volume)["name"] != name]
    memory = k8s.V1EmptyDirVolumeSource(medium="Memory", size_limit=size)
    op.add_volume(k8s.V1Volume(name=name, empty_dir=memory))
