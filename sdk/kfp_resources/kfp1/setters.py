"""KFP's own setters, made to keep whatever they are given.

Values are checked later, in `sizes`, where the step's name is known and one grammar serves all.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kfp import dsl

from kfp_resources.kfp1 import private
from kfp_resources.kfp1.values import Source, plain, sources
from kfp_resources.sizing.names import GPU_VENDORS, gpu_resource
from kfp_resources.sizing.text import Text

_SIZE_FIELDS = ("affinity", "timeout", "backoff_duration", "backoff_factor", "backoff_max_duration")
_stock_volume_op = dsl.VolumeOp.__init__


@dataclass(frozen=True)
class Vendor:
    """Stands in a container's resources for a GPU whose resource name is still to be worked out."""

    text: Text

    def __str__(self) -> str:
        return self.text.fill({ref.name: ref.name for ref in self.text.refs})


def gpu_key(vendor: object) -> str | Vendor:
    """The key for a vendor's GPUs in a container's resources."""
    text = Text.of(vendor)
    name = str(text)
    if not text.refs and (name.lower() in GPU_VENDORS or name.endswith(".com/gpu")):
        return name if "/" in name else gpu_resource(name)
    return Vendor(text)


def swaps() -> list[private.Swap]:
    container = private.Container
    return [
        (container, "set_cpu_request", lambda self, cpu: self.add_resource_request("cpu", cpu)),
        (container, "set_cpu_limit", lambda self, cpu: self.add_resource_limit("cpu", cpu)),
        (container, "set_memory_request", _set_memory_request),
        (container, "set_memory_limit", _set_memory_limit),
        (container, "set_ephemeral_storage_request", _set_ephemeral_storage_request),
        (container, "set_ephemeral_storage_limit", _set_ephemeral_storage_limit),
        (container, "set_gpu_limit", _set_gpu_limit),
        # KFP gives each op a proxy for every name that dir() finds on its container. One
        # __getattr__ does the same at no cost, and returns a run-time value where KFP's
        # `result == container` would mistake it for the container.
        (container, "__dir__", lambda self: ()),
        (private.ContainerOp, "__getattr__", _container_method),
        (private.BaseOp, "inputs", private.BaseOp.inputs.getter(_inputs)),
        (dsl.VolumeOp, "__init__", _create_volume_op),
    ]


def _set_memory_request(container: Any, memory: object) -> Any:
    return container.add_resource_request("memory", memory)


def _set_memory_limit(container: Any, memory: object) -> Any:
    return container.add_resource_limit("memory", memory)


def _set_ephemeral_storage_request(container: Any, size: object) -> Any:
    return container.add_resource_request("ephemeral-storage", size)


def _set_ephemeral_storage_limit(container: Any, size: object) -> Any:
    return container.add_resource_limit("ephemeral-storage", size)


def _set_gpu_limit(container: Any, gpu: object, vendor: object = "nvidia") -> Any:
    return container.add_resource_limit(gpu_key(vendor), gpu)


def _container_method(op: Any, name: str) -> Callable[..., Any]:
    container = vars(op).get(private.CONTAINER)
    hidden = name.startswith("_") or name in ("to_dict", "to_str")
    if hidden or not callable(getattr(container, name, None)):
        raise AttributeError(f"{type(op).__name__!r} object has no attribute {name!r}")

    def method(*args: Any, **kwargs: Any) -> Any:
        result = getattr(container, name)(*args, **kwargs)
        return op if result is container else result

    return method


def _inputs(op: Any) -> list[Any]:
    """The run-time values that an op uses now. KFP would keep its first answer for good."""
    inputs = private.declared_inputs(op)
    if op.attrs_with_pipelineparams:
        found = {Source.of(value): value for value in inputs}
        fields = [getattr(op, name) for name in (*op.attrs_with_pipelineparams, *_SIZE_FIELDS)]
        for source in sources(plain(fields)):
            if source not in found:
                found[source] = dsl.PipelineParam(source.name, source.step)
        inputs[:] = found.values()
    return inputs


def _create_volume_op(
    op: Any, resource_name: Any = None, size: Any = None, *a: Any, **k: Any
) -> None:
    # KFP checks the size by a grammar of its own, so it is shown one that passes.
    _stock_volume_op(op, resource_name, None if size is None else "1Gi", *a, **k)
    if size is not None:
        op.k8s_resource.spec.resources.requests["storage"] = size
