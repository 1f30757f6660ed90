"""The hook on KFP 2's pipeline decorator, which runs a pipeline's function and builds its IR.

It stays in place from the first use of one of our names. It sees every pipeline that is defined
after that, also those of libraries, so it raises nothing: what it finds waits
in a `Trace` until that pipeline is compiled, run or called from another.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from google.protobuf import json_format

from kfp_resources.errors import ResourceError
from kfp_resources.package import passes
from kfp_resources.package.ir import IrPackage
from kfp_resources.trace import patches
from kfp_resources.trace.compiler import name_the_file, naming_the_file, read_options
from kfp_resources.trace.decisions import Decisions
from kfp_resources.trace.kfp2 import channels, private, refusals, setters
from kfp_resources.trace.kfp2.marking import Build

_TRACE = "kfp_resources_trace"  # The attribute of KFP's pipeline and component spec that holds it.
_stock_define = private.GraphComponent.__init__
_late_patches = ExitStack()
_stock_call = private.GraphComponent.__call__
_stock_spec = private.GraphComponent.pipeline_spec
_stock_platform = private.GraphComponent.platform_spec


@dataclass
class Trace:
    """What we saw while a pipeline was defined, and the pipelines that it calls.

    Attributes:
        refusal: What stopped its function, so that it has no IR.
        complaint: Why our compiler refuses it, although KFP's takes it.
        needs_passes: Whether its IR has marks, which KFP's compiler and kfp.local cannot read.
        lowered_for: The options with which the passes last ran over that IR, as text.
    """

    refusal: ResourceError | None = None
    complaint: ResourceError | None = None
    needs_passes: bool = False
    lowered_for: str = ""

    def report(self) -> None:
        if error := self.refusal or self.complaint:
            raise error


@dataclass
class _State:
    """What the hook keeps between calls.

    Attributes:
        site: The options that `install` was given. After it, kfp.local too gets our repairs of a
            pipeline with no mark.
        decisions: Those of the pipeline that is being defined.
    """

    site: Mapping[str, Any] | None = None
    decisions: Decisions = field(default_factory=lambda: Decisions(channels.is_flag))


state = _State()


@cache
def hook() -> None:
    graph = private.GraphComponent
    graph.__init__, graph.__call__ = _define, _call
    graph.pipeline_spec, graph.platform_spec = property(_spec), property(_platform)
    setattr(*private.in_place_of(private.create_pipeline_spec, _build))
    if private.Pipeline.get_default_pipeline():  # Our first name is used inside its function.
        _late_patches.enter_context(_patches())


def as_traced(pipeline: Any) -> Any:
    """A pipeline for our compiler: its marks are not lowered first, and what we saw is reported."""
    if not isinstance(pipeline, private.GraphComponent):
        return pipeline
    _trace_of(pipeline.component_spec).report()
    plain = copy.copy(pipeline)
    plain.component_spec = copy.copy(pipeline.component_spec)
    setattr(plain.component_spec, _TRACE, Trace())
    return plain


def _trace_of(owner: Any) -> Trace:
    trace: Trace = vars(owner).get(_TRACE) or Trace()
    return trace


def _patches(function: Any = None) -> AbstractContextManager[None]:
    """Gives KFP's tasks and values our methods until the block ends."""
    state.decisions = Decisions(channels.is_flag, function)
    return patches.swapped(
        [
            *setters.swaps(),
            *channels.swaps(),
            *patches.swaps(private.Channel),
            *state.decisions.swaps(private.Channel),
            *_speedups(),
        ]
    )


def _speedups() -> list[patches.Swap]:
    """For each task, KFP respells the name of every other, and searches a list for a free one."""

    def unique_name(name: str, collection: Iterable[str], delimiter: str) -> Any:
        return private.unique_name(name, set(collection), delimiter)

    return [
        (private.naming, private.unique_name.__name__, unique_name),
        (private.naming, private.kubernetes_name.__name__, cache(private.kubernetes_name)),
    ]


def _define(
    pipeline: Any, component_spec: Any, pipeline_func: Any, *args: Any, **more: Any
) -> None:
    if not private.Pipeline.get_default_pipeline():
        _late_patches.close()  # That function has raised, if they are still open.
    try:
        with (
            patches.LOCK,
            _patches(pipeline_func),
            naming_the_file(pipeline_func),
            state.decisions.explaining(),
            refusals.explaining(),
        ):
            _stock_define(pipeline, component_spec, pipeline_func, *args, **more)
    except ResourceError as error:
        setattr(component_spec, _TRACE, Trace(refusal=error))
    if complaint := _trace_of(component_spec).complaint:
        name_the_file(complaint, pipeline_func)


def _call(pipeline: Any, *args: Any, **kwargs: Any) -> Any:
    is_inner = private.Pipeline.get_default_pipeline() is not None
    if not is_inner or _trace_of(pipeline.component_spec).refusal:
        _lower(pipeline)
    return _stock_call(pipeline, *args, **kwargs)


def _build(pipeline: Any, component_spec: Any, **arguments: Any) -> tuple[Any, Any]:
    _late_patches.close()
    build = Build(pipeline, component_spec)
    specs = build.run(**arguments)
    trace = Trace(
        complaint=state.decisions.error() or build.complaint,
        needs_passes=build.needs_passes or state.site is not None,
    )
    for task in pipeline.tasks.values():
        inner = _trace_of(task.component_spec)
        trace.needs_passes |= inner.needs_passes
        trace.complaint = trace.complaint or inner.complaint
    setattr(component_spec, _TRACE, trace)
    return specs


def _spec(pipeline: Any) -> Any:
    _lower(pipeline)
    return _stock_spec.fget(pipeline)


def _platform(pipeline: Any) -> Any:
    _lower(pipeline)
    return _stock_platform.fget(pipeline)


def _lower(pipeline: Any) -> None:
    """Lowers a pipeline's marks in place, for KFP's own compiler, kfp.local or anyone who looks.

    These take no options, so the site's policy is that of `install` or of the environment.
    """
    component_spec = pipeline.component_spec
    trace = _trace_of(component_spec)
    if not trace.needs_passes and not trace.refusal:
        return
    trace.report()
    options = read_options(sizing_steps=True, **(state.site or {}))
    if trace.lowered_for == repr(options):
        return
    specs = component_spec.implementation.graph, component_spec.platform_spec
    documents = [json_format.MessageToDict(spec) for spec in specs]
    with naming_the_file(pipeline.pipeline_func):
        package = IrPackage(documents, has_source=True, is_for_kfp_local=True)
        passes.transform(package, options)
    documents.append({})  # For a platform spec that has become empty.
    for spec, document in zip(specs, documents, strict=False):
        spec.Clear()
        json_format.ParseDict(document, spec)
    trace.lowered_for = repr(options)
