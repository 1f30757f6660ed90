"""Patches KFP until a compile ends, and keeps our features from KFP's own compiler."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import kfp
from kfp import dsl
from kubernetes.client import V1EnvVar

from kfp_resources.errors import ResourceError, blame
from kfp_resources.sizes.formula import Formula
from kfp_resources.trace import patches
from kfp_resources.trace.kfp1 import (
    literals,
    loops,
    naming,
    private,
    setters,
    speedups,
    v2_compatible,
    vertex,
)
from kfp_resources.trace.kfp1.arguments import without_formulas
from kfp_resources.trace.kfp1.data_passing import prune_data_passing
from kfp_resources.trace.patches import swapped

# KFP keeps the pipeline that is being built in globals, and our swaps are process-wide too.
LOCK = threading.RLock()
_stock_delete = dsl.ResourceOp.delete


@contextmanager
def compiling(v2: bool) -> Iterator[None]:
    """Swaps in all that a subclass cannot override. Hold `LOCK` around it."""
    swaps = [
        (kfp, "COMPILING_FOR_V2", v2),
        (dsl, "Pipeline", naming.Pipeline),
        # KFP sets this flag while it makes a task, and does not clear it after an error.
        (*private.BARE_OP_WARNING, getattr(*private.BARE_OP_WARNING)),
        (*private.TASK_CONSTRUCTOR, _create_task),
        (*private.V2_SPECS, _name_component),
        (*private.DATA_PASSING, prune_data_passing),
        (private.Container, "set_env_variable", _set_env_variable),
        (dsl.ResourceOp, "delete", _delete_resource),
        (Formula, "__str__", literals.formula_as_text),
        (*private.GRAPH_ARGUMENT_TYPE, (dsl.PipelineParam, Formula)),
        *patches.swaps(dsl.PipelineParam),
        *setters.swaps(),
        *loops.swaps(),
        *speedups.swaps(),
    ]
    with swapped(swaps), literals.explaining_kfp_errors():
        yield


def require_our_compiler(feature: str, step: str | None = None) -> None:
    """Refuses a feature that the stock compiler would drop or choke on."""
    pipeline = private.Pipeline.get_default_pipeline()
    if pipeline is not None and not isinstance(pipeline, naming.Pipeline):
        raise _stock_compiler_error(feature, step)


def keep_from_stock_compiler(op: Any, feature: str) -> None:
    """Like `require_our_compiler`, but also for an op transformer, which runs later."""
    require_our_compiler(feature, op.name)
    if dsl.Pipeline is not naming.Pipeline:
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
        remedy += f". {vertex.REMEDY}"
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
    return container.add_env_variable(V1EnvVar(name, value))
