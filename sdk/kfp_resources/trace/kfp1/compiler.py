"""The compiler for KFP 1.8: KFP compiles the marked pipeline, and the passes do the rest."""

from __future__ import annotations

import datetime
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import kfp
from kfp import dsl

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.files.packages import check_suffix, write_package
from kfp_resources.package import passes
from kfp_resources.package.argo import V2_MARK, ArgoPackage
from kfp_resources.package.formats import PackageFile
from kfp_resources.pod import recorder
from kfp_resources.sizes.mark import Mark
from kfp_resources.trace import compiler
from kfp_resources.trace.kfp1 import groups, literals, private, scope, v2_compatible
from kfp_resources.trace.kfp1.steps import ComponentAnnotations, StepWriter, leave_mark, mark_of
from kfp_resources.trace.kfp1.values import PLACEHOLDER, JsonObject, ValueSource, fill
from kfp_resources.trace.kfp1.wiring import Tree, Wiring
from kfp_resources.trace.patches import LOCK, swapped

_V1 = dsl.PipelineExecutionMode.V1_LEGACY
_V2_COMPATIBLE = dsl.PipelineExecutionMode.V2_COMPATIBLE
_COMPILED_AT = "pipelines.kubeflow.org/pipeline_compilation_time"


class Compiler(compiler.Compiler, private.StockCompiler):  # type: ignore[misc]
    __doc__ = compiler.Compiler.__doc__

    def _set_up(self) -> None:
        mode = _V1 if self.options.mode is None else self.options.mode
        if mode not in (_V1, _V2_COMPATIBLE):
            raise ResourceError(
                f"{quote(mode)} is not a mode that compiles to Argo",
                "Use dsl.PipelineExecutionMode.V1_LEGACY or V2_COMPATIBLE",
            )
        # KFP's compiler stays in v1 mode, and `v2_compatible` adds what the other mode needs.
        private.StockCompiler.__init__(self, _V1, self.options.launcher_image)
        self._v2 = mode == _V2_COMPATIBLE
        self._defaults: Mapping[str, str | None] = {}

    def _compile_pipeline(
        self,
        pipeline: Callable[..., object],
        package_path: str | os.PathLike[str],
        type_check: bool = True,
        pipeline_conf: Any = None,
    ) -> None:
        if package_path is not None:
            check_suffix(package_path)
        with LOCK, swapped([(kfp, "TYPE_CHECK", type_check)]):
            self._create_and_write_workflow(
                pipeline, pipeline_conf=pipeline_conf, package_path=package_path
            )

    def _create_and_write_workflow(
        self,
        pipeline_func: Callable[..., object],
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
        workflow: JsonObject, package_path: str | os.PathLike[str] | None = None
    ) -> str | None:
        text = PackageFile("the compiled pipeline", [workflow]).as_yaml()
        if left := PLACEHOLDER.search(text):
            steps = (t["name"] for t in workflow["spec"]["templates"] if left[0] in str(t))
            raise ResourceError(
                f"{ValueSource.of(left[0])} is used where KFP takes no run-time value",
                "Use a literal there",
                step=next(steps, None),
            )
        if package_path is None:
            return text
        write_package(text.encode(), package_path)
        return None

    def _create_workflow(
        self,
        pipeline_func: Callable[..., object],
        pipeline_name: str | None = None,
        pipeline_description: str | None = None,
        params_list: Sequence[Any] | None = None,
        pipeline_conf: Any = None,
    ) -> JsonObject:
        groups.check_parameter_names(inspect.signature(pipeline_func).parameters)
        parameters = [*(params_list or []), *self._own_parameters(pipeline_func, pipeline_name)]
        with LOCK, scope.compiling(self._v2, pipeline_func):
            workflow: JsonObject = super()._create_workflow(
                pipeline_func, pipeline_name, pipeline_description, parameters, pipeline_conf
            )
        metadata = workflow["metadata"]
        if self._v2:
            metadata["annotations"][V2_MARK] = metadata["labels"][V2_MARK] = "true"
        if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
            metadata["annotations"][_COMPILED_AT] = _time_of(epoch)
        passes.transform(ArgoPackage(workflow), self.options)
        return workflow

    def _own_parameters(self, function: Callable[..., object], name: str | None) -> list[Any]:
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
            groups.check_port_names(op)
        super()._sanitize_and_inject_artifact(pipeline, pipeline_conf)

    def _create_pipeline_workflow(
        self,
        parameter_defaults: Mapping[str, str | None],
        pipeline: Any,
        op_transformers: Any = None,
        pipeline_conf: Any = None,
    ) -> JsonObject:
        self._defaults = parameter_defaults
        literals.check_pipeline_conf(pipeline_conf)
        workflow: JsonObject = super()._create_pipeline_workflow(
            parameter_defaults, pipeline, op_transformers, pipeline_conf
        )
        spec = workflow["spec"]
        if "nodeSelector" in spec:
            spec["nodeSelector"] = fill(spec["nodeSelector"], self._workflow_tag)
        return workflow

    def _workflow_tag(self, source: ValueSource) -> str:
        if source.step or source.name not in self._defaults:
            raise ResourceError(
                f"the default node selector cannot use {source}", "Use a pipeline parameter"
            )
        return source.workflow_tag

    def _create_dag_templates(
        self, pipeline: Any, op_transformers: Any = None, op_to_templates_handler: Any = None
    ) -> list[JsonObject]:
        ops = list(pipeline.ops.values())
        for op in ops:
            with blame(step=op.name):
                for transformer in op_transformers or []:
                    transformer(op)
        tree = Tree(pipeline, self._v2)
        wiring = Wiring(tree)
        components = ComponentAnnotations()
        templates = []
        for op in ops:
            with blame(step=op.name):
                if "importer_spec" in vars(op):
                    raise ResourceError("dsl.importer cannot run on Argo", "Use KFP 2")
                if "launcher_ports" in vars(op):
                    self._put_behind_launcher(op)
                templates.append(StepWriter(op, tree, wiring).template(components))
        return wiring.dag_templates() + templates

    def _put_behind_launcher(self, op: Any) -> None:
        # The package will not tell a step that has no command from one that has no arguments.
        is_wanted = self.options.record and mark_of(op).record is not False
        command = op.container.command
        if is_wanted and not command and not recorder.can_record(op.name, command):
            leave_mark(op, Mark(record=False))
        v2_compatible.wrap(op, self.options.launcher_image)


def _time_of(epoch: str) -> str:
    try:
        moment = datetime.datetime.fromtimestamp(int(epoch), datetime.timezone.utc)
    except (ValueError, OverflowError, OSError):
        raise ResourceError(
            f"SOURCE_DATE_EPOCH is {quote(epoch)}", "Set it to a number of seconds since 1970"
        ) from None
    return moment.replace(tzinfo=None).isoformat()
