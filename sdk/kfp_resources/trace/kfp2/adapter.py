"""What the public functions and the commands do on KFP 2. `installed.Adapter` describes each."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import kfp
from kfp import components, dsl
from kfp.compiler import compiler_utils

from kfp_resources.errors import ResourceError, WrongCall
from kfp_resources.files.packages import JSON, check_suffix
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.package.formats import PackageFile
from kfp_resources.package.ir_graph import parameter
from kfp_resources.package.ir_sizing import runnable_locally
from kfp_resources.pod.packing import DEFAULT_IMAGE
from kfp_resources.pod.size_of import COMMAND as SIZE_OF_COMMAND
from kfp_resources.sizes import formula
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.text import Text
from kfp_resources.trace import compiler
from kfp_resources.trace.kfp2 import channels, hooks, private, setters
from kfp_resources.trace.kfp2.marking import job_inputs
from kfp_resources.trace.patches import LOCK, swapped

_UI_METADATA = "mlpipeline_ui_metadata"  # KFP's UI draws the artifact of this name.

hooks.hook()


class Compiler(compiler.Compiler, private.StockCompiler):  # type: ignore[misc]
    __doc__ = compiler.Compiler.__doc__

    def _set_up(self) -> None:
        for name in ("mode", "launcher_image"):
            if getattr(self.options, name) is not None:
                raise ResourceError(f"{name} belongs to KFP 1.8, and this is KFP 2", "Leave it out")

    def _compile_pipeline(
        self, pipeline: Any, package_path: str | os.PathLike[str], *args: Any, **kwargs: Any
    ) -> None:
        check_suffix(package_path, JSON)
        documents: list[Any] = []

        def keep(*positional: Any, **named: Any) -> None:
            documents.extend(named.get("documents") or positional[0])

        # KFP writes its header, and we get the documents before its slow writer of YAML does.
        swaps = [
            (private.builder, "yaml", SimpleNamespace(dump_all=keep)),
            private.in_place_of(private.header_comment, _header_comment),
        ]
        with LOCK, swapped(swaps), tempfile.TemporaryDirectory() as folder:
            header = Path(folder, "pipeline.yaml")
            pipeline = hooks.as_traced(pipeline)
            private.StockCompiler.compile(self, pipeline, str(header), *args, **kwargs)
            comments = header.read_text()
        package = PackageFile("the compiled pipeline", documents, comments, has_source=True)
        package.transform(self.options)
        package.write(package_path)


def install(compiler_class: type[compiler.Compiler]) -> None:
    kfp.compiler.Compiler = private.compiler_module.Compiler = compiler_class
    hooks.state.site = compiler_class.site


def step_name(task: Any) -> str:
    if not isinstance(task, private.PipelineTask):
        raise ResourceError(
            f"set_resources takes a task with a container, not a {type(task).__name__}",
            "Call the component, and pass what that returns",
        )
    return str(task.name)


def set_resources(task: Any, mark: Mark) -> None:
    if private.Pipeline.get_default_pipeline() is None:
        raise ResourceError(
            "set_resources is called outside the task's pipeline",
            "Call it in the @dsl.pipeline function",
        )
    if task.container_spec is None:
        raise ResourceError(
            "set_resources takes a task with a container, not a pipeline or an importer",
            "Pass the size to the inner pipeline as an argument, and set it there",
        )
    setters.set_resources(task, mark)


def operand(value: Any, caller: str) -> object:
    return value.output if isinstance(value, private.PipelineTask) else value


def size_of(artifact: Any, image: str | None) -> Any:
    if not channels.is_artifact(artifact := operand(artifact, "size_of")):
        raise ResourceError(
            f"{Text.of(artifact)} is not an artifact",
            "Pass an output such as a Dataset, or dsl.Collected of one. length_of() counts a list",
            field="size_of",
        )
    measure = _measure("bytes", artifact.is_artifact_list, image or DEFAULT_IMAGE)
    return measure(artifact=channels.for_one_task(artifact))


def length_of(items: Any) -> Formula:
    if channels.is_artifact(items) and items.is_artifact_list:  # No expression can see these.
        count = _measure("length", True, DEFAULT_IMAGE)
        return quantity(count(artifact=channels.for_one_task(items)).output)
    return formula.length_of(items)


def job_op(step: LauncherStep) -> Any:
    if private.Pipeline.get_default_pipeline() is None:
        raise ResourceError(
            "job_op is called outside a pipeline",
            "Call it in a @dsl.pipeline function, or use `kfp-resources job submit`",
            step=step.name,
        )
    outputs = {"name": "String", "state": "String"}
    paths = {name: _output_file(name) for name in outputs}
    if "ui-metadata" in step.outputs:
        outputs[_UI_METADATA] = "Artifact"
        paths["ui-metadata"] = f"{{{{$.outputs.artifacts['{_UI_METADATA}'].path}}}}"
    names = job_inputs(step)
    args = step.args({ref: parameter(name) for ref, name in names.items()}, paths, parameter("run"))

    # The driver fills in the run's ID only where it is an argument. `marking` sets the others.
    arguments = {"run": dsl.PIPELINE_JOB_ID_PLACEHOLDER, **dict.fromkeys(names.values(), "")}
    inputs = dict.fromkeys(arguments, "String")
    component = _component(step.name, step.image, step.command, args, inputs, outputs)
    task = component(**arguments).set_caching_options(False)
    setters.extras_of(task).job = step
    return task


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
    with swapped([(graph, "__init__", init), (graph, "__call__", call)]):
        yield pipelines


def compiler_for(
    mode: str | None, guard: bool, launcher_image: str | None, **options: Any
) -> Compiler:
    if mode is not None:
        raise WrongCall("--mode belongs to KFP 1.8, and this is KFP 2", "Leave it out")
    return Compiler(launcher_image=launcher_image, guard=guard, **options)


@contextmanager
def compile_arguments(
    *,
    pipeline_parameters: dict[str, object] | None = None,
    disable_execution_caching_by_default: bool = False,
    kubernetes_manifest_format: bool = False,
    **manifest: object,
) -> Iterator[dict[str, Any]]:
    """Gives the arguments for ``compile``. Load the pipeline inside the block too."""
    arguments: dict[str, Any] = {"pipeline_parameters": pipeline_parameters}
    if kubernetes_manifest_format:
        if not hasattr(compiler_utils, "KubernetesManifestOptions"):
            raise WrongCall(f"kfp {kfp.__version__} writes no Kubernetes manifests", "Upgrade kfp")
        arguments["kubernetes_manifest_format"] = True
        options = compiler_utils.KubernetesManifestOptions(**manifest)
        arguments["kubernetes_manifest_options"] = options
    else:
        for name, value in manifest.items():
            if name not in ("pipeline_name", "pipeline_display_name"):
                raise WrongCall(f"--{name.replace('_', '-')} needs --kubernetes-manifest-format")
            arguments[name] = value
    no_caching = (private.Pipeline, "get_execution_caching_default", staticmethod(lambda: False))
    with swapped([no_caching] if disable_execution_caching_by_default else []):
        yield arguments


def _header_comment(spec: dict[str, Any], *rest: Any) -> Any:
    """KFP shows a dict default's keys in protobuf's order, which differs between processes."""
    root = json.loads(json.dumps(spec["root"], sort_keys=True))
    return private.header_comment({**spec, "root": root}, *rest)


@cache
def _measure(output: str, is_list: bool, image: str) -> Any:
    """The component that gives the ``bytes`` or the ``length`` of artifacts."""
    args = ["{{$.inputs.artifacts['artifact'].path}}", _output_file(output)]
    if is_list:
        args = ["{{$}}", _output_file(output), output]
    name = "Size of" if output == "bytes" else "Length of"
    inputs, outputs = {"artifact": "Artifact"}, {output: "Integer"}
    component = _component(name, image, SIZE_OF_COMMAND, args, inputs, outputs)
    component.component_spec.inputs["artifact"].is_artifact_list = is_list
    return component


def _output_file(name: str) -> str:
    return f"{{{{$.outputs.parameters['{name}'].output_file}}}}"


def _component(
    name: str,
    image: str,
    command: Sequence[str],
    args: Sequence[str],
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
) -> Any:
    """A component that runs a Python command. `inputs` and `outputs` give each one's type."""
    container = {"image": image, "command": runnable_locally(command), "args": list(args)}
    spec = {
        "name": name,
        "inputs": [{"name": port, "type": kind} for port, kind in inputs.items()],
        "outputs": [{"name": port, "type": kind} for port, kind in outputs.items()],
        "implementation": {"container": container},
    }
    return components.load_component_from_text(json.dumps(spec))
