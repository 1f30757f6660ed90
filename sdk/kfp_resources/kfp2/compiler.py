"""The compiler for KFP 2."""

from __future__ import annotations

import copy
import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import kfp.compiler
from google.protobuf import json_format

from kfp_resources.jobs.invocation import JOB_OPTION
from kfp_resources.kfp2 import private, tracing
from kfp_resources.kfp2.ir import KEYS
from kfp_resources.kfp2.programs import PARAMETER
from kfp_resources.kfp2.sizer import Order
from kfp_resources.kfp2.sizes import INPUT_PREFIX
from kfp_resources.packages import JSON, check_suffix, write_package
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.formula import quantity
from kfp_resources.sizing.names import GPU_VENDORS
from kfp_resources.swaps import swapped


class Compiler(private.StockCompiler):  # type: ignore[misc]
    """Stands in for ``kfp.compiler.Compiler``, and compiles run-time sizes.

    Args:
        mode: Refused: KFP 2 has one mode.
        launcher_image: Refused: KFP 2's backend chooses its launcher.
        guard: Whether a sizing step checks and normalises whole strings too, where the task has
            such a step or a default needs one. Otherwise they always go straight to the driver.
    """

    def __init__(
        self, mode: object = None, launcher_image: str | None = None, guard: bool = True
    ) -> None:
        for name, value in (("mode", mode), ("launcher_image", launcher_image)):
            if value is not None:
                raise ResourceError(f"{name} belongs to KFP 1.8, and this is KFP 2", "Leave it out")
        self._guard = guard

    def compile(
        self,
        pipeline_func: Any,
        package_path: str | os.PathLike[str],
        pipeline_name: str | None = None,
        pipeline_display_name: str | None = None,
        pipeline_parameters: Mapping[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Writes a pipeline as a package. If that fails, a package already there is untouched.

        A pipeline with sizes that we have not seen being set has its function run again.

        Args:
            pipeline_func: A pipeline or a component.
            package_path: Ends in .yaml, .yml, .json, .zip, .tar.gz or .tgz.
            pipeline_name: Replaces the pipeline's name.
            pipeline_display_name: Replaces its name in KFP's UI.
            pipeline_parameters: Replaces defaults.
            *args: As for KFP's compiler.
            **kwargs: As for KFP's compiler.

        Raises:
            ResourceError: For a size that is wrong, or that cannot reach its step.
        """
        check_suffix(package_path, JSON)
        suffix = JSON if os.fspath(package_path).endswith(JSON) else ".yaml"
        pipeline = self._repaired(pipeline_func, pipeline_parameters or {})
        overrides = pipeline_name, pipeline_display_name, pipeline_parameters
        header = swapped([(*private.HEADER_COMMENT, _header_comment)])
        with tracing.LOCK, header, tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, f"pipeline{suffix}")
            super().compile(pipeline, str(draft), *overrides, *args, **kwargs)
            write_package(draft.read_bytes(), package_path, JSON)

    def _repaired(self, pipeline: Any, defaults: Mapping[str, Any]) -> Any:
        if not isinstance(pipeline, private.GraphComponent):
            _warn_if_unrepaired(pipeline)
            return pipeline
        is_sized = INPUT_PREFIX in str(list(_resources(pipeline))) or _has_job(pipeline)
        is_final = self._guard and not defaults and tracing.was_taken_over(pipeline.component_spec)
        is_late = tracing.was_too_late(pipeline.pipeline_spec)
        if is_late or _needs_repair(pipeline) or (is_sized and not is_final):
            with tracing.taking_over_all(self._guard):
                pipeline = _Rebuilder().rebuild(pipeline, defaults)
            _warn_if_unrepaired(pipeline)
        return pipeline


class _Rebuilder:
    """Runs a pipeline's function again, and those of the pipelines that it calls."""

    def __init__(self) -> None:
        self._rebuilt: dict[Any, Any] = {}
        self._call = private.GraphComponent.__call__

    def rebuild(self, pipeline: Any, defaults: Mapping[str, Any]) -> Any:
        described = copy.copy(pipeline.component_spec)
        described.implementation = copy.copy(described.implementation)
        described.inputs = copy.deepcopy(described.inputs)
        for name in defaults.keys() & (described.inputs or {}).keys():
            described.inputs[name].default = defaults[name]
        display_name = pipeline.pipeline_spec.pipeline_info.display_name or None

        def call(inner: Any, *args: Any, **kwargs: Any) -> Any:
            return self._call(self._inner(inner), *args, **kwargs)

        with swapped([(private.GraphComponent, "__call__", call)]):
            return private.GraphComponent(
                described, pipeline.pipeline_func, display_name, pipeline.pipeline_config
            )

    def _inner(self, pipeline: Any) -> Any:
        if pipeline not in self._rebuilt:
            with tracing.outer_pipeline_paused():
                self._rebuilt[pipeline] = self.rebuild(pipeline, {})
        return self._rebuilt[pipeline]


def install() -> None:
    """Makes KFP's compiler and client use ours, and its setters take any size from now on.

    Call it before a pipeline is defined: KFP 2 runs the function when it is decorated.
    """
    kfp.compiler.Compiler = private.compiler_module.Compiler = Compiler
    tracing.take_over_all()


def _header_comment(spec: dict[str, Any], *rest: Any) -> Any:
    """KFP shows a dict default's keys in protobuf's order, which differs between processes."""
    return private.header_comment(json.loads(json.dumps(spec, sort_keys=True)), *rest)


def _containers(pipeline: Any) -> Iterator[Mapping[str, Any]]:
    executors = json_format.MessageToDict(pipeline.pipeline_spec.deployment_spec).get("executors")
    return (each.get("container", {}) for each in (executors or {}).values())


def _resources(pipeline: Any) -> Iterator[Mapping[str, Any]]:
    return (each["resources"] for each in _containers(pipeline) if "resources" in each)


def _has_job(pipeline: Any) -> bool:
    return any(JOB_OPTION in each.get("args", ()) for each in _containers(pipeline))


def _needs_repair(pipeline: Any) -> bool:
    return not all(map(_is_sound, _resources(pipeline)))


def _is_sound(resources: Mapping[str, Any]) -> bool:
    """Whether a task's resources are what we would have written."""
    device = resources.get("accelerator")
    if device is not None and device.get("resourceType", "").lower() in ("", *GPU_VENDORS):
        return False
    sizes = {field: resources[key] for field, (key, _) in KEYS.items() if key in resources}
    if inputs := PARAMETER.findall(" ".join([*sizes.values(), *map(str, (device or {}).values())])):
        return all(name.startswith(INPUT_PREFIX) for name in inputs)
    order = Order("", {field: quantity(text) for field, text in sizes.items()})
    try:
        return all(order.resolve(k, {}) == v for k, v in sizes.items()) and not any(
            order.errors(sizes)
        )
    except ResourceError:
        return False


def _warn_if_unrepaired(pipeline: Any) -> None:
    if hasattr(pipeline, "pipeline_spec") and _needs_repair(pipeline):
        warnings.warn(
            f"{pipeline.name} holds sizes from a loaded package, which can be neither checked nor"
            " repaired. Look at them with `kfp-resources plan`.",
            stacklevel=4,
        )
