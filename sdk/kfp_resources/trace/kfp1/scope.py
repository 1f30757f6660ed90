"""Patches KFP until a compile ends, and keeps our features from KFP's own compiler."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import kfp
from kfp import dsl
from kubernetes import client as k8s

from kfp_resources.errors import ResourceError, blame
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.mark import Argument, gpu_name
from kfp_resources.sizes.size import InputKind, argument
from kfp_resources.trace import patches
from kfp_resources.trace.decisions import Decisions
from kfp_resources.trace.kfp1 import groups, literals, private, v2_compatible
from kfp_resources.trace.kfp1.v2_compatible import type_name
from kfp_resources.trace.kfp1.values import ValueSource, leaves, misplaced_formula, plain, sources
from kfp_resources.trace.kfp1.wiring import prune_data_passing
from kfp_resources.trace.patches import Swap, swapped

VERTEX_REMEDY = "For Vertex AI or KFP 2, install kfp 2 and kfp2-resources"
_stock_delete = dsl.ResourceOp.delete
_KINDS: Mapping[str, InputKind] = {
    "int": "integer",
    "integer": "integer",
    "float": "decimal",
    "double": "decimal",
}
# Attributes of an op in which KFP does not look for run-time values.
_UNSEARCHED = ("affinity", "timeout", "backoff_duration", "backoff_factor", "backoff_max_duration")
_stock_volume_op = dsl.VolumeOp.__init__


@contextmanager
def compiling(v2: bool, function: Callable[..., object]) -> Iterator[None]:
    """Swaps in all that a subclass cannot override. Hold `LOCK` around it."""
    decisions = Decisions(groups.is_flag, function)
    swaps = [
        (kfp, "COMPILING_FOR_V2", v2),
        (dsl, "Pipeline", groups.Pipeline),
        # KFP sets this flag while it makes a task, and does not clear it after an error.
        (*private.BARE_OP_WARNING, getattr(*private.BARE_OP_WARNING)),
        (*private.TASK_CONSTRUCTOR, _create_task),
        (*private.V2_SPECS, _name_component),
        (*private.DATA_PASSING, prune_data_passing),
        (private.Container, "set_env_variable", _set_env_variable),
        (dsl.ResourceOp, "delete", _delete_resource),
        (*private.GRAPH_ARGUMENT_TYPE, (dsl.PipelineParam, Formula)),
        *patches.swaps(dsl.PipelineParam),
        (Formula, "__str__", literals.formula_as_text),
        *decisions.swaps(dsl.PipelineParam, groups.LoopItem),
        *_setter_swaps(),
        *groups.loop_swaps(),
        *_speedups(),
    ]
    with swapped(swaps), decisions.explaining(), literals.explaining_kfp_errors():
        yield
    if error := decisions.error():
        raise error


def require_our_compiler(feature: str, step: str | None = None) -> None:
    """Refuses a feature that the stock compiler would drop or choke on."""
    pipeline = private.Pipeline.get_default_pipeline()
    if pipeline is not None and not isinstance(pipeline, groups.Pipeline):
        raise _stock_compiler_error(feature, step)


def keep_from_stock_compiler(op: Any, feature: str) -> None:
    """Like `require_our_compiler`, but also for an op transformer, which runs later."""
    require_our_compiler(feature, op.name)
    if dsl.Pipeline is not groups.Pipeline:
        op.tripwire = _Tripwire(_stock_compiler_error(feature, op.name))
        op.attrs_with_pipelineparams = [*op.attrs_with_pipelineparams, "tripwire"]


@dataclass
class _Tripwire:
    """Raises when the stock compiler looks it over for run-time values."""

    error: ResourceError

    @property
    def attribute_map(self) -> NoReturn:
        raise self.error


def _stock_compiler_error(feature: str, step: str | None) -> ResourceError:
    remedy = "Compile with kfp_resources.Compiler, or call kfp_resources.install() first"
    if kfp.COMPILING_FOR_V2:
        remedy += f". {VERTEX_REMEDY}"
    return ResourceError(f"{feature} does not work under the stock KFP compiler", remedy, step=step)


def _create_task(component_spec: Any, arguments: Mapping[str, Any], **rest: Any) -> Any:
    with blame(step=component_spec.name):
        arguments, formulas = without_formulas(component_spec, arguments)
    op = private.create_task(component_spec, arguments, **rest)
    op.formula_arguments = formulas
    if kfp.COMPILING_FOR_V2:
        with blame(step=op.name):
            v2_compatible.adopt(op, component_spec, arguments)
    return op


def _delete_resource(op: Any, flags: list[str] | None = None) -> Any:
    """KFP makes this step from a bare ContainerOp, which it then forbids in v2-compatible mode."""
    with swapped([(*private.BARE_OP_WARNING, True)]):
        return _stock_delete(op, flags)


def _name_component(task: Any, component_spec: Any, arguments: Any) -> None:
    """Skips the KFP 2 spec that 1.8.22 builds for each task. Only this name reaches a workflow."""
    component_spec.name = component_spec.name or "Component"


def _set_env_variable(container: Any, name: str, value: str) -> Any:
    """KFP's version writes only to that KFP 2 spec, so the pod would not get the variable."""
    container.env = [variable for variable in container.env or [] if variable.name != name]
    return container.add_env_variable(k8s.V1EnvVar(name, value))


class FormulaArgument(NamedTuple):
    """A formula, and the input of a component that it is for."""

    name: str
    argument: Argument


Formulas = dict[ValueSource, FormulaArgument]


def without_formulas(component: Any, given: Mapping[str, Any]) -> tuple[dict[str, Any], Formulas]:
    """A component's arguments as KFP takes them, and the formulas that some now stand for."""
    arguments, formulas = dict(given), Formulas()
    for port in (port for port in component.inputs or [] if port.name in given):
        value, label = given[port.name], f"input {port.name}"
        if isinstance(value, Formula):
            kind = _KINDS.get(type_name(port.type), "string")
            if (meant := argument(value, kind, label)).refs:
                stand_in = dsl.PipelineParam(
                    f"formula-{len(formulas)}", "kfp-resources", None, port.type
                )
                formulas[ValueSource.of(stand_in)] = FormulaArgument(
                    port.name, Argument(value, kind)
                )
            arguments[port.name] = stand_in if meant.refs else meant.resolve()
        elif inner := [leaf for leaf in leaves(plain(value)) if isinstance(leaf, Formula)]:
            with blame(field=label):
                raise misplaced_formula(inner[0])
    return arguments, formulas


def formulas_of(op: Any) -> Formulas:
    formulas: Formulas = vars(op).get("formula_arguments", {})
    return formulas


def _speedups() -> Iterator[Swap]:
    """Spares KFP repeated work. Each saves 14% to 20% of a compile of 300 steps."""
    # Each Kubernetes model makes a Configuration, which sets up logging again. These two models
    # are the ones that every step has.
    configuration = cache(k8s.Configuration)
    for model in (k8s.V1Container, k8s.V1ResourceRequirements):
        yield inspect.getmodule(model), "Configuration", configuration
    # Each of KFP's own models looks up the types of its class again.
    yield private.modelbase, "get_type_hints", cache(private.modelbase.get_type_hints)
    # KFP copies the workflow before it edits it, but nothing else holds ours.
    yield *private.DATA_PASSING_COPY, SimpleNamespace(deepcopy=lambda workflow: workflow)


def _setter_swaps() -> list[Swap]:
    """KFP's setters, made to keep whatever they are given. Sizes are checked in the package."""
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
