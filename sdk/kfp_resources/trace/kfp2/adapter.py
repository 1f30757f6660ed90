"""What the public functions and the commands do on KFP 2. `installed.Adapter` describes each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from kfp_resources.errors import ResourceError, WrongCall
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.pod.packing import DEFAULT_IMAGE
from kfp_resources.pod.size_of import COMMAND as SIZE_OF_COMMAND
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp2 import private, programs, tracing, volumes
from kfp_resources.trace.kfp2.compiler import Compiler as Compiler
from kfp_resources.trace.kfp2.compiler import install as install
from kfp_resources.trace.kfp2.job_step import add_job_step
from kfp_resources.trace.kfp2.task import Task
from kfp_resources.trace.patches import swapped


def step_name(task: Any) -> str:
    if not isinstance(task, private.PipelineTask):
        raise ResourceError(
            f"set_resources takes a task with a container, not a {type(task).__name__}",
            "Call the component, and pass what that returns",
        )
    return str(task.name)


def set_resources(task: Any, resources: Mark) -> None:
    if not tracing.take_over() or not isinstance(task, Task):
        raise ResourceError(
            "set_resources is called outside the task's pipeline",
            "Call it in the @dsl.pipeline function",
        )
    if task.container_spec is None:
        raise ResourceError(
            "set_resources takes a task with a container, not a pipeline or an importer",
            "Pass the size to the inner pipeline as an argument, and set it there",
        )
    task.add_resources(resources)
    if resources.shm is not None:
        volumes.mount_shm(task, resources.shm)


def operand(value: Any, caller: str) -> object:
    tracing.take_over()
    return value.output if isinstance(value, private.PipelineTask) else value


def size_of(artifact: Any, image: str | None) -> Any:
    tracing.take_over()
    if not isinstance(artifact, private.ArtifactChannel) or artifact.is_artifact_list:
        raise ResourceError(
            f"{Text.of(artifact)} is not a single artifact",
            "Pass an output such as a Dataset or a Model",
            field="size_of",
        )
    task = _size_of_component(image or DEFAULT_IMAGE)(artifact=artifact)
    task.has_default_image = image in (None, DEFAULT_IMAGE)
    return task


def job_op(step: LauncherStep) -> Any:
    if not tracing.take_over():
        raise ResourceError(
            "job_op is called outside a pipeline",
            "Call it in a @dsl.pipeline function, or use `kfp-resources job submit`",
            step=step.name,
        )
    return add_job_step(step)


@contextmanager
def collect_pipelines() -> Iterator[list[Any]]:
    """Gathers the pipelines that are defined meanwhile, less those that another one calls."""
    pipelines: list[Any] = []
    stock_init, stock_call = private.GraphComponent.__init__, private.GraphComponent.__call__

    def init(pipeline: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(pipeline, *args, **kwargs)
        pipeline.__module__ = pipeline.pipeline_func.__module__  # As a decorated function has.
        pipelines.append(pipeline)

    def call(pipeline: Any, *args: Any, **kwargs: Any) -> Any:
        if private.Pipeline.get_default_pipeline() and pipeline in pipelines:
            pipelines.remove(pipeline)
        return stock_call(pipeline, *args, **kwargs)

    graph = private.GraphComponent
    with tracing.taking_over_all(), swapped([(graph, "__init__", init), (graph, "__call__", call)]):
        yield pipelines


def compiler_for(
    mode: str | None, guard: bool, launcher_image: str | None, **options: Any
) -> Compiler:
    if mode is not None:
        raise WrongCall("--mode belongs to KFP 1.8, and this is KFP 2", "Leave it out")
    return Compiler(launcher_image=launcher_image, guard=guard, **options)


@cache
def _size_of_component(image: str) -> Any:
    args = [programs.artifact_path("inputs", "artifact"), programs.output_file("bytes")]
    ports = {"inputs": {"artifact": "Artifact"}, "outputs": {"bytes": "Integer"}}
    return programs.component("Size of", image, SIZE_OF_COMMAND, args, **ports)
