"""The compiler for KFP 1.8."""

from __future__ import annotations

import datetime
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import kfp
import kfp.compiler
from kfp import dsl

from kfp_resources.argo.storage import warn_if_large
from kfp_resources.collector import without_garbage_collection
from kfp_resources.documents import encode_yaml
from kfp_resources.kfp1 import literals, naming, private, scope, speedups, v2_compatible, vertex
from kfp_resources.kfp1.data_passing import KEEP_INPUTS
from kfp_resources.kfp1.job_step import check_job
from kfp_resources.kfp1.steps import Step
from kfp_resources.kfp1.tree import Tree
from kfp_resources.kfp1.values import PLACEHOLDER, Source, fill
from kfp_resources.kfp1.wiring import Wiring, pass_exit_parameters
from kfp_resources.packages import check_suffix, write_package
from kfp_resources.sizing.errors import ResourceError, blame, quote

_V1 = dsl.PipelineExecutionMode.V1_LEGACY
_V2_COMPATIBLE = dsl.PipelineExecutionMode.V2_COMPATIBLE
_V2_MARK = "pipelines.kubeflow.org/v2_pipeline"
_COMPILED_AT = "pipelines.kubeflow.org/pipeline_compilation_time"
# KFP 2.17 has Argo retry every template after an error, so a refused size would run its whole DAG
# again. With this policy the DAG also keeps its own message, in place of "No more retries left".
_NO_RETRY = {"limit": 0, "retryPolicy": "OnTransientError"}


class Compiler(private.StockCompiler):  # type: ignore[misc]
    """Stands in for ``kfp.compiler.Compiler``, and compiles run-time sizes.

    Args:
        mode: ``V1_LEGACY`` or ``V2_COMPATIBLE``, from ``dsl.PipelineExecutionMode``.
        launcher_image: The image with KFP's launcher, for v2-compatible mode.
        guard: Whether the workflow checks and normalises each run-time value. Without guards, a
            whole value or an f-string is a plain ``{{inputs.parameters.x}}`` tag.
    """

    def __init__(
        self, mode: Any = _V1, launcher_image: str | None = None, guard: bool = True
    ) -> None:
        if mode not in (_V1, _V2_COMPATIBLE):
            raise ResourceError(
                f"{quote(mode)} is not a mode that compiles to Argo",
                "Use dsl.PipelineExecutionMode.V1_LEGACY or V2_COMPATIBLE",
            )
        # KFP always believes it is in v1 mode; the other is ours to supply.
        super().__init__(_V1, launcher_image)
        self._v2 = mode == _V2_COMPATIBLE
        self._guard = guard
        self._defaults: Mapping[str, str | None] = {}
        self._has_run_time_size = False

    def compile(
        self,
        pipeline_func: Callable[..., Any],
        package_path: str | os.PathLike[str],
        type_check: bool = True,
        pipeline_conf: Any = None,
    ) -> None:
        """Writes a pipeline as a package. If that fails, a package already there is untouched.

        Args:
            pipeline_func: A function decorated with ``@dsl.pipeline``.
            package_path: Ends in .yaml, .yml, .zip, .tar.gz or .tgz.
            type_check: Whether to check the types of components' arguments.
            pipeline_conf: A ``dsl.PipelineConf`` that replaces the pipeline's own.

        Raises:
            ResourceError: For a size that is wrong, or that cannot reach its step.
        """
        if package_path is not None:
            check_suffix(package_path)
        type_checking = private.swapped([(kfp, "TYPE_CHECK", type_check)])
        with scope.LOCK, type_checking, without_garbage_collection():
            self._create_and_write_workflow(
                pipeline_func, pipeline_conf=pipeline_conf, package_path=package_path
            )

    def _create_and_write_workflow(
        self,
        pipeline_func: Callable[..., Any],
        pipeline_name: str | None = None,
        pipeline_description: str | None = None,
        params_list: Sequence[Any] | None = None,
        pipeline_conf: Any = None,
        package_path: str | os.PathLike[str] | None = None,
    ) -> None:
        workflow = self._create_workflow(
            pipeline_func, pipeline_name, pipeline_description, params_list, pipeline_conf
        )
        self._write_workflow(workflow, package_path)

    @staticmethod
    def _write_workflow(
        workflow: dict[str, Any], package_path: str | os.PathLike[str] | None = None
    ) -> str | None:
        content = encode_yaml(workflow)
        if b"{{pipelineparam:" in content and (left := PLACEHOLDER.search(content.decode())):
            steps = (t["name"] for t in workflow["spec"]["templates"] if left[0] in str(t))
            raise ResourceError(
                f"{Source.of(left[0])} is used where KFP takes no run-time value",
                "Use a literal there",
                step=next(steps, None),
            )
        warn_if_large(workflow, len(content))
        if package_path is None:
            return content.decode()
        write_package(content, package_path)
        return None

    def _create_workflow(
        self,
        pipeline_func: Callable[..., Any],
        pipeline_name: str | None = None,
        pipeline_description: str | None = None,
        params_list: Sequence[Any] | None = None,
        pipeline_conf: Any = None,
    ) -> dict[str, Any]:
        naming.check_parameter_names(inspect.signature(pipeline_func).parameters)
        parameters = [*(params_list or []), *self._own_parameters(pipeline_func, pipeline_name)]
        with scope.LOCK, scope.compiling(self._v2):
            workflow: dict[str, Any] = super()._create_workflow(
                pipeline_func, pipeline_name, pipeline_description, parameters, pipeline_conf
            )
        metadata = workflow["metadata"]
        if self._v2:
            metadata["annotations"][_V2_MARK] = metadata["labels"][_V2_MARK] = "true"
        if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
            metadata["annotations"][_COMPILED_AT] = _time_of(epoch)
        return workflow

    def _own_parameters(self, function: Callable[..., Any], name: str | None) -> list[Any]:
        values = {}
        root = getattr(function, "pipeline_root", None)
        if root is not None or self._v2:
            values[v2_compatible.PIPELINE_ROOT.name] = root or ""
        if self._v2:
            name = private.pipeline_name_of(function) or name
            if not name:
                raise ResourceError(
                    "v2-compatible mode needs the pipeline's name", "Add @dsl.pipeline(name=...)"
                )
            values[v2_compatible.PIPELINE_NAME.name] = f"pipeline/{name}"
        return [dsl.PipelineParam(name, value=value) for name, value in values.items()]

    def _sanitize_and_inject_artifact(self, pipeline: Any, pipeline_conf: Any = None) -> None:
        for op in pipeline.ops.values():
            naming.check_port_names(op)
        super()._sanitize_and_inject_artifact(pipeline, pipeline_conf)

    def _create_pipeline_workflow(
        self,
        parameter_defaults: Mapping[str, str | None],
        pipeline: Any,
        op_transformers: Any = None,
        pipeline_conf: Any = None,
    ) -> dict[str, Any]:
        self._defaults = parameter_defaults
        literals.check_pipeline_conf(pipeline_conf)
        workflow: dict[str, Any] = super()._create_pipeline_workflow(
            parameter_defaults, pipeline, op_transformers, pipeline_conf
        )
        spec = workflow["spec"]
        if "nodeSelector" in spec:
            spec["nodeSelector"] = fill(spec["nodeSelector"], self._workflow_tag)
        if "onExit" in spec:
            pass_exit_parameters(spec)
        if self._has_run_time_size:
            for template in spec["templates"]:
                if "dag" in template:
                    template["retryStrategy"] = dict(_NO_RETRY)
        return workflow

    def _workflow_tag(self, source: Source) -> str:
        if source.step or source.name not in self._defaults:
            raise ResourceError(
                f"the default node selector cannot use {source}", "Use a pipeline parameter"
            )
        return source.workflow_tag

    def _create_dag_templates(
        self, pipeline: Any, op_transformers: Any = None, op_to_templates_handler: Any = None
    ) -> list[dict[str, Any]]:
        ops = list(pipeline.ops.values())
        for op in ops:
            with blame(step=op.name):
                for transformer in op_transformers or []:
                    transformer(op)
        tree = Tree(pipeline, self._defaults, self._v2)
        wiring = Wiring(tree)
        with private.swapped(speedups.template_swaps()):
            templates = [self._step_template(op, tree, wiring) for op in ops]
        self._has_run_time_size = any(template[KEEP_INPUTS] for template in templates)
        return wiring.dag_templates() + templates

    def _step_template(self, op: Any, tree: Tree, wiring: Wiring) -> dict[str, Any]:
        with blame(step=op.name):
            if "importer_spec" in vars(op):
                raise ResourceError("dsl.importer cannot run on Argo", "Use KFP 2")
            check_job(op, tree)
            if self._v2:
                v2_compatible.wrap(op, self._launcher_image)
            return Step(op, tree, wiring, self._guard).template()


def install() -> None:
    """Makes ``kfp.compiler.Compiler`` and ``Client.create_run_from_pipeline_func`` use ours."""
    kfp.compiler.Compiler = private.compiler_module.Compiler = Compiler
    vertex.install()


def _time_of(epoch: str) -> str:
    try:
        moment = datetime.datetime.fromtimestamp(int(epoch), datetime.timezone.utc)
    except (ValueError, OverflowError, OSError):
        raise ResourceError(
            f"SOURCE_DATE_EPOCH is {quote(epoch)}", "Set it to a number of seconds since 1970"
        ) from None
    return moment.replace(tzinfo=None).isoformat()
