"""Takes over a pipeline while its function runs, so that `building` can write its IR.

The pipeline and its tasks become instances of our subclasses. That can happen in the middle of the
function, at the first call of ours, when it is too late to wrap the function or its ``with``.
"""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from kfp_resources.sizes.options import Options
from kfp_resources.trace import patches
from kfp_resources.trace.kfp2 import arguments, building, item_fields, private, refusals
from kfp_resources.trace.kfp2.channels import loops_in
from kfp_resources.trace.kfp2.ir import Draft
from kfp_resources.trace.kfp2.task import Task
from kfp_resources.trace.patches import swapped

# KFP keeps the pipeline that is being built in a global, and our swaps are process-wide too.
LOCK = threading.RLock()


@dataclass
class Trace:
    """What we saw of one run of a pipeline's function, and of the pipelines that it calls.

    Attributes:
        options: The compiler's options that the IR was built with.
        draft: The IR before its run-time sizes were written.
        is_built: Whether we built the IR, that of each inner pipeline too.
        is_seen_from_start: Whether we saw the function from its first line.
        warned: The file and line of each decision that has had its warning.
        inner: The traces of the pipelines that it calls.
    """

    options: Options = field(default_factory=Options)
    draft: Draft | None = None
    is_built: bool = False
    is_seen_from_start: bool = False
    warned: set[tuple[str, int]] = field(default_factory=set)
    inner: list[Trace] = field(default_factory=list)

    def forget_warnings(self) -> None:
        self.warned.clear()
        self.is_seen_from_start = False
        for each in self.inner:
            each.forget_warnings()


_TRACE = "kfp_resources_trace"  # The attribute of KFP's component spec that holds a `Trace`.
_next_trace: ContextVar[Trace | None] = ContextVar("next_trace", default=None)
# The root DAGs of the pipelines that may have misread a loop item. A pipeline that KFP builds
# without us keeps nothing of an inner pipeline but its IR, so a mark on the object would be lost.
_misread_roots: set[bytes] = set()
_stock_enter = private.Pipeline.__enter__


def take_over(is_at_start: bool = False) -> bool:
    """Takes over the pipeline whose function is running. Returns whether there is one."""
    pipeline = private.Pipeline.get_default_pipeline()
    if pipeline is not None and not isinstance(pipeline, _Pipeline):
        pipeline.__class__ = _Pipeline
        pipeline.begin(replace(_next_trace.get() or Trace(), is_seen_from_start=is_at_start))
    return pipeline is not None


def enter_and_take_over(pipeline: Any) -> Any:
    """Stands in for the ``__enter__`` of KFP's pipelines, to see each function from its start."""
    _stock_enter(pipeline)
    take_over(is_at_start=True)
    return pipeline


@contextmanager
def taking_over_all(trace: Trace | None = None) -> Iterator[None]:
    """Takes over every pipeline from its start, until the block ends.

    A pipeline that is already being built is set aside, since KFP builds one at a time.
    """
    token = _next_trace.set(trace)
    swaps = [
        (private.Pipeline, "__enter__", enter_and_take_over),
        (*private.CURRENT_PIPELINE, None),
    ]
    try:
        with LOCK, swapped(swaps):
            yield
    finally:
        _next_trace.reset(token)


def rebuild(pipeline: Any, options: Options, defaults: Mapping[str, object]) -> Any:
    """Runs a pipeline's function again under our control, and those of its inner pipelines."""
    stock_call = private.GraphComponent.__call__

    def run_again(old: Any, new_defaults: Mapping[str, object]) -> Any:
        described = copy.copy(old.component_spec)
        described.implementation = copy.copy(described.implementation)
        described.inputs = copy.deepcopy(described.inputs)
        for name in new_defaults.keys() & (described.inputs or {}).keys():
            described.inputs[name].default = new_defaults[name]
        display_name = old.pipeline_spec.pipeline_info.display_name or None
        with taking_over_all(Trace(options, warned=trace_of(described).warned)):
            return private.GraphComponent(
                described, old.pipeline_func, display_name, old.pipeline_config
            )

    rebuilt_inner = cache(lambda inner: run_again(inner, {}))

    def call(inner: Any, *args: Any, **kwargs: Any) -> Any:
        return stock_call(rebuilt_inner(inner), *args, **kwargs)

    with LOCK, swapped([(private.GraphComponent, "__call__", call)]):
        return run_again(pipeline, defaults)


def trace_of(component_spec: Any) -> Trace:
    return getattr(component_spec, _TRACE, None) or Trace()


def may_have_lost_a_size(spec: Any) -> bool:
    """Whether a pipeline, or one inside it, could misread a loop item before its takeover."""
    dags = (each for each in (spec.root, *spec.components.values()) if each.HasField("dag"))
    return any(dag.SerializeToString(deterministic=True) in _misread_roots for dag in dags)


class _Pipeline(private.Pipeline):  # type: ignore[misc]
    def begin(self, trace: Trace) -> None:
        self._trace = trace
        # `item.value` may already have given KFP's own data, with no error.
        self._may_be_misread = any(loop.items_is_pipeline_channel for loop in loops_in(self))
        for task in self.tasks.values():
            task.__class__ = Task
        self._swaps = ExitStack()
        decisions = patches.swaps(private.Channel, trace.warned)
        self._swaps.enter_context(swapped([*item_fields.swaps(), *arguments.swaps(), *decisions]))

    def add_task(self, task: Any, add_to_group: bool) -> Any:
        task.__class__ = Task
        return super().add_task(task, add_to_group)

    @property
    def _old_register_task_handler(self) -> Any:
        """Runs when the function ends, also by raising, because KFP's ``__exit__`` reads it.

        Overriding ``__exit__`` would not do: ``with`` has looked it up before the takeover.
        """
        handler = vars(self)["_old_register_task_handler"]
        private.PipelineTask._register_task_handler = handler
        self._swaps.close()
        _, error, traceback = sys.exc_info()
        # exc_info() may also hold an error that the caller of the decorator is handling.
        if error and traceback and traceback.tb_frame is sys._getframe(2):
            refusals.explain(error)
        else:
            self.groups[0].__class__ = _RootGroup
            builder = swapped([private.in_place_of(private.create_pipeline_spec, self._build)])
            self.groups[0].on_rename = lambda: self._swaps.enter_context(builder)
        return handler

    def _build(self, pipeline: Any, component_spec: Any, **rest: Any) -> tuple[Any, Any]:
        self._swaps.close()
        trace, options = self._trace, self._trace.options
        inner = {name: task for name, task in self.tasks.items() if task.pipeline_spec}
        traces = {name: trace_of(task.component_spec) for name, task in inner.items()}
        is_misread = any(may_have_lost_a_size(task.pipeline_spec) for task in inner.values())
        drafts = {name: each.draft for name, each in traces.items()}
        trace.draft = building.build(pipeline, component_spec, options, drafts, **rest)
        trace.inner = list(traces.values())
        trace.is_built = all(each.is_built for each in trace.inner)
        trace.is_seen_from_start &= all(each.is_seen_from_start for each in trace.inner)
        setattr(component_spec, _TRACE, trace)
        # This IR is for kfp.local and KFP's own compiler. Ours finishes the draft anew.
        spec, platform = trace.draft.finish(options.policy, use_selectors=False, leave_loops=False)
        if self._may_be_misread or is_misread:
            _misread_roots.add(spec.root.SerializeToString(deterministic=True))
        return spec, platform


class _RootGroup(private.TasksGroup):  # type: ignore[misc]
    """Tells when KFP is about to call its builder: it renames this group just before.

    A builder that was swapped in any earlier would stay in place if one of KFP's checks raised.
    """

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "name":
            self.on_rename()
