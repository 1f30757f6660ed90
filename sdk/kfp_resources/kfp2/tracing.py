"""Takes over a pipeline while its function runs, and has the last word on its IR.

That pipeline and its tasks become instances of the subclasses here.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from kfp_resources import arithmetic
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.kfp2 import item_fields, loops, private
from kfp_resources.kfp2.channels import Channels, as_operand
from kfp_resources.kfp2.inner import sized_arguments
from kfp_resources.kfp2.ir import Editor
from kfp_resources.kfp2.job_inputs import wire_job
from kfp_resources.kfp2.sizes import TaskSizes, formulas_in
from kfp_resources.sizing.errors import ResourceError, blame
from kfp_resources.sizing.text import Text
from kfp_resources.swaps import swapped

# KFP keeps the pipeline that is being built in a global, and our swaps are process-wide too.
LOCK = threading.RLock()

_GUARD = ContextVar("guard", default=True)
_MARK = "was_taken_over_by_kfp_resources"
_late: set[str] = set()  # By name, since that is all that a stock pipeline keeps of an inner one.
_swaps = ExitStack()
_stock_enter = private.Pipeline.__enter__


class Task(private.PipelineTask):  # type: ignore[misc]
    """A task whose setters keep whatever they are given. `sizes` checks it, by one grammar.

    Attributes:
        device: The kind of device that `set_resources` was given by name.
    """

    expose = False
    device: str | None = None
    launcher_step: LauncherStep | None = None

    @property
    def resources(self) -> Any:
        private.require_container(self)
        self.container_spec.resources = self.container_spec.resources or private.ResourceSpec()
        return self.container_spec.resources

    # A setter that was looked up before the takeover still finds these two.
    def _validate_cpu_request_limit(self, cpu: object) -> object:
        return cpu

    def _validate_memory_request_limit(self, memory: object) -> object:
        return memory

    def set_accelerator_limit(self, limit: object) -> Task:
        self.resources.accelerator_count = limit
        return self

    def set_accelerator_type(self, accelerator: object) -> Task:
        if self.device not in (None, name := str(Text.of(as_operand(accelerator)))):
            raise second_device(self.name, self.device, name)
        if self.resources.accelerator_count is None:
            self.resources.accelerator_count = 1
        self.resources.accelerator_type = accelerator
        return self


class _Pipeline(private.Pipeline):  # type: ignore[misc]
    is_late: bool

    def add_task(self, task: Any, add_to_group: bool) -> Any:
        task.__class__ = Task
        return super().add_task(task, add_to_group)


def second_device(step: str, first: object, second: object) -> ResourceError:
    return ResourceError(
        f"KFP 2 gives a task one kind of device, and this one asks for {first} and {second}",
        "Run it with job_op, whose pods can have any resources",
        step=step,
        field="devices",
    )


def take_over() -> bool:
    """Takes over the pipeline whose function is running. Returns whether there is one."""
    pipeline = private.Pipeline.get_default_pipeline()
    if pipeline is not None and not isinstance(pipeline, _Pipeline):
        pipeline.__class__ = _Pipeline
        pipeline.is_late = item_fields.may_have_been_misread(pipeline)
        for task in pipeline.tasks.values():
            task.__class__ = Task
        _swap_in()
    return pipeline is not None


def was_taken_over(component_spec: Any) -> bool:
    """Whether a pipeline was, and all the pipelines inside it."""
    return bool(getattr(component_spec, _MARK, False))


def was_too_late(spec: Any) -> bool:
    """Whether a pipeline, or one inside it, may have lost a size before it was taken over."""
    names = [spec.pipeline_info.name, *(name.removeprefix("comp-") for name in spec.components)]
    return any(name.startswith(tuple(_late)) for name in names)


def take_over_all() -> None:
    """Takes over every pipeline from its start, from now on."""
    private.Pipeline.__enter__ = _enter


@contextmanager
def taking_over_all(guard: bool = True) -> Iterator[None]:
    """Does so for a while."""
    token = _GUARD.set(guard)
    try:
        with LOCK, swapped([(private.Pipeline, "__enter__", _enter)]):
            yield
    finally:
        _GUARD.reset(token)
        _swap_out()


@contextmanager
def outer_pipeline_paused() -> Iterator[None]:
    """Lets another pipeline be built in the middle of one that we have taken over."""
    with swapped([(*private.CURRENT_PIPELINE, None)]):
        yield
    _swap_in()


def _enter(pipeline: Any) -> Any:
    _stock_enter(pipeline)
    take_over()
    return pipeline


def _swap_in() -> None:
    # Nothing tells us when the function ends, so our builder takes these out again.
    _swaps.close()
    builder = *private.SPEC_BUILDER, _create_pipeline_spec
    _swaps.enter_context(
        swapped([builder, *item_fields.swaps(), *arithmetic.swaps(private.Channel)])
    )


def _swap_out() -> None:
    if not isinstance(private.Pipeline.get_default_pipeline(), _Pipeline):
        _swaps.close()


def _create_pipeline_spec(pipeline: Any, component_spec: Any, **rest: Any) -> Any:
    _swap_out()
    if not isinstance(pipeline, _Pipeline):  # The function that we took over has raised.
        return private.create_pipeline_spec(pipeline, component_spec, **rest)

    channels = Channels(pipeline, component_spec.inputs or {})
    tasks = pipeline.tasks.values()
    sized = [sizes for task in tasks if (sizes := _prepare(task, channels))]
    repairs_loops = bool(sized) or any(task.launcher_step for task in tasks)
    if repairs_loops:
        loops.before_building(pipeline)
    spec, platform = private.create_pipeline_spec(pipeline, component_spec, **rest)
    if repairs_loops:
        loops.after_building(pipeline.groups[0], spec.root, spec)
    for sizes in sized:
        Editor(spec, platform, channels).write(sizes)
    inner = [task.component_spec for task in tasks if task.pipeline_spec]
    setattr(component_spec, _MARK, all(map(was_taken_over, inner)))
    if pipeline.is_late:
        _late.add(spec.pipeline_info.name)
    return spec, platform


def _prepare(task: Task, channels: Channels) -> TaskSizes | None:
    """Checks a task and wires its values. Returns its sizes if some are left to be written."""
    with blame(step=task.name):
        if task.launcher_step:
            wire_job(task, task.launcher_step, channels)
        if task.pipeline_spec:
            formulas = sized_arguments(task, channels)
        else:
            formulas = formulas_in(task.container_spec and task.container_spec.resources)
        sizes = TaskSizes(task, formulas, channels, _GUARD.get())
        sizes.prepare()
    return sizes if sizes.direct or sizes.computed else None
