"""KFP's own setters, made to keep whatever they are given.

Sizes are checked later, in `pod_patch`, where the step's name is known.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kfp import dsl

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.mark import gpu_name
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.values import ValueSource, plain, sources
from kfp_resources.trace.patches import Swap

# Attributes of an op in which KFP does not look for run-time values.
_UNSEARCHED = ("affinity", "timeout", "backoff_duration", "backoff_factor", "backoff_max_duration")
_stock_volume_op = dsl.VolumeOp.__init__


def swaps() -> list[Swap]:
    container = private.Container
    request, limit = container.add_resource_request, container.add_resource_limit
    disk = "ephemeral-storage"
    return [
        (container, "set_cpu_request", lambda self, cpu: request(self, "cpu", cpu)),
        (container, "set_cpu_limit", lambda self, cpu: limit(self, "cpu", cpu)),
        (container, "set_memory_request", lambda self, memory: request(self, "memory", memory)),
        (container, "set_memory_limit", lambda self, memory: limit(self, "memory", memory)),
        (container, "set_ephemeral_storage_request", lambda self, size: request(self, disk, size)),
        (container, "set_ephemeral_storage_limit", lambda self, size: limit(self, disk, size)),
        (container, "set_gpu_limit", _set_gpu_limit),
        # KFP wraps each method that dir() finds on a container, again for every op, and its
        # wrappers return the op in place of a run-time value. One __getattr__ replaces them.
        (container, "__dir__", lambda self: ()),
        (private.ContainerOp, "__getattr__", _container_method),
        (private.BaseOp, "inputs", private.BaseOp.inputs.getter(_inputs)),
        (dsl.VolumeOp, "__init__", _create_volume_op),
    ]


def _set_gpu_limit(container: Any, gpu: object, vendor: object = "nvidia") -> Any:
    try:
        return container.add_resource_limit(gpu_name(vendor), gpu)
    except ResourceError as error:
        ops = getattr(private.Pipeline.get_default_pipeline(), "ops", {}).values()
        owners = (op.name for op in ops if getattr(op, "container", None) is container)
        error.step = next(owners, None)
        raise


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
        found = {ValueSource.of(value): value for value in inputs}
        fields = [getattr(op, name) for name in (*op.attrs_with_pipelineparams, *_UNSEARCHED)]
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
