"""What the public functions and the commands do on KFP 1.8. `installed.Adapter` describes each."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import kfp
import kfp.compiler
from kfp import components, dsl
from kubernetes import client as k8s

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.packages import dump_yaml
from kfp_resources.files.policy import POLICY_VARIABLE, read_policy
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.pod.packing import DEFAULT_IMAGE
from kfp_resources.pod.size_of import COMMAND as SIZE_OF_COMMAND
from kfp_resources.sizes.formula import length_of as length_of
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.compiler import Compiler as Compiler
from kfp_resources.trace.kfp1.scope import (
    VERTEX_REMEDY,
    keep_from_stock_compiler,
    require_our_compiler,
)
from kfp_resources.trace.kfp1.steps import leave_mark
from kfp_resources.trace.kfp1.values import PLACEHOLDER, ValueSource, plain, sources
from kfp_resources.trace.patches import LOCK, swapped

_MODES = {
    "v1": dsl.PipelineExecutionMode.V1_LEGACY,
    "v2-compatible": dsl.PipelineExecutionMode.V2_COMPATIBLE,
}
_OF_A_STEP = ("shm", "on_oom", "expose", "gpu_type", "node_selector", "scales_with", "record")
_UI_METADATA = "mlpipeline-ui-metadata"
_DROPPED_FOR_VERTEX = (
    *("node_selector", "tolerations", "affinity", "volumes", "sidecars", "init_containers"),
    *("timeout", "num_retries", "backoff_duration", "backoff_factor", "backoff_max_duration"),
)


def install(compiler_class: type) -> None:
    kfp.compiler.Compiler = private.compiler_module.Compiler = compiler_class
    _install_for_vertex()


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
        leave_mark(task, resources)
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
    if not image and dsl.Pipeline is private.Pipeline:  # KFP's compiler reads no policy.
        image = read_policy().helper_image
    return _size_of_component(image or DEFAULT_IMAGE)(artifact)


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


def job_op(step: LauncherStep) -> Any:
    """The op for a job's launcher."""
    if kfp.COMPILING_FOR_V2:
        require_our_compiler("job_op in v2-compatible mode", step.name)
    if os.environ.get(POLICY_VARIABLE):
        require_our_compiler(f"job_op with {POLICY_VARIABLE} set", step.name)
    paths = {name: f"/tmp/outputs/{name}/data" for name in step.outputs}
    inputs = {ref: ref.name if ref.origin is None else ref.origin for ref in step.inputs}
    # A component would have its long command repeated in an annotation. In v2-compatible mode it
    # would also run under KFP's launcher, which does not pass on the signal to stop.
    with LOCK, swapped([(*private.BARE_OP_WARNING, True)]):
        op = dsl.ContainerOp(
            name=step.name,
            image=step.image,
            command=step.command,
            arguments=step.args(inputs, paths, dsl.RUN_ID_PLACEHOLDER, "{{pod.name}}"),
            file_outputs={name: paths[name] for name in ("name", "state")},
        )
    for output in op.outputs.values():
        output.param_type = "String"
    if "ui-metadata" in paths:
        op.output_artifact_paths[_UI_METADATA] = paths["ui-metadata"]
    # Argo 3.4.17 to 3.6.7 give a wrong {{pod.name}} under default retries.
    own_name = k8s.V1EnvVarSource(field_ref=k8s.V1ObjectFieldSelector(field_path="metadata.name"))
    op.container.add_env_variable(k8s.V1EnvVar("KFP_POD_NAME", value_from=own_name))
    op.set_caching_options(False)
    op.execution_options.caching_strategy.max_cache_staleness = "P0D"
    op.launches_job = True
    return op


def _install_for_vertex() -> None:
    """Makes ``kfp.v2.compiler`` refuse the run-time sizes that it would drop. 1.8.24 lacks it."""
    if not find_spec("kfp.v2"):
        return
    from kfp.v2 import compiler

    class VertexCompiler(compiler.Compiler):  # type: ignore[misc]
        def _sanitize_and_inject_artifact(self, pipeline: Any) -> None:
            for op in pipeline.ops.values():
                _refuse_run_time_sizes(op)
            super()._sanitize_and_inject_artifact(pipeline)

    if compiler.Compiler.__module__ != __name__:
        compiler.Compiler = compiler.compiler.Compiler = VertexCompiler


def _refuse_run_time_sizes(op: Any) -> None:
    fields = {name: getattr(op, name, None) for name in _DROPPED_FOR_VERTEX}
    fields["resources"] = getattr(getattr(op, "container", None), "resources", None)
    for name, value in fields.items():
        for source in sources(plain(value)):
            problem = f"kfp.v2.compiler would drop the run-time value {source}"
            raise ResourceError(problem, VERTEX_REMEDY, step=op.name, field=name.replace("_", " "))
