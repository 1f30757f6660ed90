"""Takes over a pipeline while its function runs, and has the last word on its IR.

That pipeline and its tasks become instances of our subclasses. A takeover can come in the middle
of the function, so KFP has to be followed from there with nothing but those objects.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from kfp_resources import arithmetic
from kfp_resources.kfp2 import building, claims, item_fields, private, refusals
from kfp_resources.kfp2.task import Task as Task
from kfp_resources.swaps import swapped

# KFP keeps the pipeline that is being built in a global, and our swaps are process-wide too.
LOCK = threading.RLock()


@dataclass
class Trace:
    """What we saw of one run of a pipeline's function, and of the pipelines that it calls.

    Attributes:
        guard: The compiler's option that the IR was built with.
        is_built: Whether we built the IR.
        is_whole: Whether we saw the function from its first line.
        warned: The file and line of each decision that has had its warning.
    """

    guard: bool = True
    is_built: bool = False
    is_whole: bool = False
    warned: set[tuple[str, int]] = field(default_factory=set)


_TRACE = "kfp_resources_trace"  # The attribute of KFP's component spec that holds a `Trace`.
_next_trace: ContextVar[Trace | None] = ContextVar("next_trace", default=None)
# A stock pipeline keeps only the IR of an inner one, so such a one is known by its root.
_misread_roots: set[bytes] = set()
_stock_enter = private.Pipeline.__enter__


def take_over(is_at_start: bool = False) -> bool:
    """Takes over the pipeline whose function is running. Returns whether there is one."""
    pipeline = private.Pipeline.get_default_pipeline()
    if pipeline is not None and not isinstance(pipeline, _Pipeline):
        pipeline.__class__ = _Pipeline
        pipeline.begin(_next_trace.get() or Trace(), is_at_start)
    return pipeline is not None


def take_over_all() -> None:
    """Takes over every pipeline from its start, from now on."""
    private.Pipeline.__enter__ = _enter


@contextmanager
def taking_over_all(trace: Trace | None = None) -> Iterator[None]:
    """Takes over every pipeline from its start, until the block ends.

    A pipeline that is being built waits meanwhile.
    """
    token = _next_trace.set(trace)
    swaps = [(private.Pipeline, "__enter__", _enter), (*private.CURRENT_PIPELINE, None)]
    try:
        with LOCK, swapped(swaps):
            yield
    finally:
        _next_trace.reset(token)


def trace_of(component_spec: Any) -> Trace:
    return getattr(component_spec, _TRACE, None) or Trace()


def may_have_lost_a_size(spec: Any) -> bool:
    """Whether a pipeline, or one inside it, could misread a loop item before its takeover."""
    dags = (each for each in (spec.root, *spec.components.values()) if each.HasField("dag"))
    return any(dag.SerializeToString(deterministic=True) in _misread_roots for dag in dags)


def _enter(pipeline: Any) -> Any:
    _stock_enter(pipeline)
    take_over(is_at_start=True)
    return pipeline


class _Pipeline(private.Pipeline):  # type: ignore[misc]
    def begin(self, trace: Trace, is_at_start: bool) -> None:
        self._trace, self._is_at_start = trace, is_at_start
        self._may_be_misread = item_fields.may_have_been_misread(self)
        for task in self.tasks.values():
            task.__class__ = Task
        self._swaps = ExitStack()
        swaps = [
            *item_fields.swaps(),
            *claims.swaps(),
            *arithmetic.swaps(private.Channel, trace.warned),
        ]
        self._swaps.enter_context(swapped(swaps))

    def add_task(self, task: Any, add_to_group: bool) -> Any:
        task.__class__ = Task
        return super().add_task(task, add_to_group)

    @property
    def _old_register_task_handler(self) -> Any:
        """Our ``__exit__``. ``with`` has already looked up KFP's, which reads this last."""
        handler = vars(self)["_old_register_task_handler"]
        private.PipelineTask._register_task_handler = handler
        self._swaps.close()
        _, error, traceback = sys.exc_info()
        # An error that is being handled further out has not come through this `with`.
        if error and traceback and traceback.tb_frame is sys._getframe(2):
            refusals.explain(error)
        else:
            self.groups[0].__class__ = _RootGroup
            self.groups[0].on_rename = self._swap_in_builder
        return handler

    def _swap_in_builder(self) -> None:
        swap = private.in_place_of(private.create_pipeline_spec, self._build)
        self._swaps.enter_context(swapped([swap]))

    def _build(self, pipeline: Any, component_spec: Any, **arguments: Any) -> tuple[Any, Any]:
        self._swaps.close()
        trace = self._trace
        spec, platform = building.build(pipeline, component_spec, trace.guard, **arguments)
        inner = [task for task in self.tasks.values() if task.pipeline_spec]
        traces = [trace_of(task.component_spec) for task in inner]
        trace.is_built = all(each.is_built for each in traces)
        trace.is_whole = self._is_at_start and all(each.is_whole for each in traces)
        setattr(component_spec, _TRACE, trace)
        if self._may_be_misread or any(may_have_lost_a_size(t.pipeline_spec) for t in inner):
            _misread_roots.add(spec.root.SerializeToString(deterministic=True))
        return spec, platform


class _RootGroup(private.TasksGroup):  # type: ignore[misc]
    """KFP renames this group right before it calls its builder, when nothing more can raise."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "name":
            self.on_rename()
