"""What the public functions and the commands do on KFP 1.8. `installed.Adapter` describes each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import kfp.compiler
from kfp import components, dsl

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.packages import dump_yaml
from kfp_resources.pod.packing import DEFAULT_IMAGE
from kfp_resources.pod.size_of import COMMAND as SIZE_OF_COMMAND
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp1 import private, vertex
from kfp_resources.trace.kfp1.compiler import Compiler as Compiler
from kfp_resources.trace.kfp1.job_step import job_op as job_op
from kfp_resources.trace.kfp1.resources import keep_on_op
from kfp_resources.trace.kfp1.scope import keep_from_stock_compiler, require_our_compiler
from kfp_resources.trace.kfp1.values import PLACEHOLDER, ValueSource
from kfp_resources.trace.patches import swapped

_MODES = {
    "v1": dsl.PipelineExecutionMode.V1_LEGACY,
    "v2-compatible": dsl.PipelineExecutionMode.V2_COMPATIBLE,
}
_OF_A_STEP = ("shm", "on_oom", "expose", "gpu_type", "node_selector", "scales_with", "record")


def install() -> None:
    kfp.compiler.Compiler = private.compiler_module.Compiler = Compiler
    vertex.install()


def step_name(task: object) -> str | None:
    name: str | None = task.name if isinstance(task, private.BaseOp) else None
    if not isinstance(task, private.ContainerOp | private.Container):
        raise ResourceError(
            f"set_resources takes a task with a container, not a {type(task).__name__}",
            "For a resource step, put the size into its manifest",
            step=name,
        )
    return name


def set_resources(task: Any, resources: Mark) -> None:
    if isinstance(task, private.ContainerOp):
        keep_from_stock_compiler(task, "set_resources")
        keep_on_op(task, resources)
    else:
        require_our_compiler("set_resources")
        if given := next((x for x in _OF_A_STEP if _is_given(getattr(resources, x))), None):
            raise ResourceError(f"{given} belongs to a step", "Pass the task itself")
    # Sizes go where KFP's setters put them, so the later call wins and KFP's getters see both.
    container = getattr(task, "container", task)
    for name, size in resources.requests.items():
        container.add_resource_request(name, size)
    for name, size in resources.limits.items():
        container.add_resource_limit(name, size)


def operand(value: object, caller: str) -> object:
    require_our_compiler(caller)
    return value.output if isinstance(value, private.BaseOp) else value


def size_of(artifact: object, image: str | None) -> Any:
    if isinstance(artifact, private.BaseOp):
        artifact = artifact.output
    if not _is_file(artifact):
        raise ResourceError(
            f"{quote(str(Text.of(artifact)))} is a value, not a file, so only its text has a size",
            "Pass the output of a step that writes the data, or have a step output its size",
            field="size_of",
        )
    op = _size_of_component(image or DEFAULT_IMAGE)(artifact)
    op.takes_helper_image = image is None
    return op


@contextmanager
def collect_pipelines() -> Iterator[list[Any]]:
    pipelines: list[Callable[..., object]] = []
    with swapped([(*private.PIPELINE_DECORATOR, pipelines.append)]):
        yield pipelines


def compiler_for(
    mode: str | None, guard: bool, launcher_image: str | None, **options: Any
) -> Compiler:
    return Compiler(_MODES[mode or "v1"], launcher_image, guard, **options)


def _is_given(value: object) -> bool:
    return bool(value) if isinstance(value, bool | dict) else value is not None


def _is_file(value: object) -> bool:
    """Whether this is the output of a step with a container."""
    if not PLACEHOLDER.fullmatch(str(value)):
        return False
    source, pipeline = ValueSource.of(value), private.Pipeline.get_default_pipeline()
    producer = pipeline and pipeline.ops.get(source.step)
    is_container = isinstance(producer, private.ContainerOp)
    return is_container and source in map(ValueSource.of, producer.outputs.values())


@cache
def _size_of_component(image: str) -> Any:
    command = [*SIZE_OF_COMMAND, {"inputPath": "artifact"}, {"outputPath": "bytes"}]
    component = {
        "name": "Size of",
        "inputs": [{"name": "artifact"}],
        "outputs": [{"name": "bytes", "type": "Integer"}],
        "implementation": {"container": {"image": image, "command": command}},
    }
    return components.load_component_from_text(dump_yaml(component))
