"""The compiler for KFP 2."""

from __future__ import annotations

import copy
import inspect
import json
import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kfp.compiler

from kfp_resources.kfp2 import building, hints, identity, private, soundness, tracing
from kfp_resources.kfp2.branches import may_branch
from kfp_resources.packages import JSON, check_suffix, write_package
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.swaps import swapped

hints.advise_on_uncaught_errors()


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
        self, pipeline_func: Any, package_path: str | os.PathLike[str], *args: Any, **kwargs: Any
    ) -> None:
        """Writes a pipeline as a package. If that fails, a package already there is untouched.

        A pipeline that KFP has built without us may have its function run again.

        Args:
            pipeline_func: A pipeline or a component.
            package_path: Ends in .yaml, .yml, .json, .zip, .tar.gz or .tgz.
            *args: As for KFP's compiler, whose releases differ in their order.
            **kwargs: As for KFP's compiler, such as ``pipeline_name`` and ``pipeline_parameters``.

        Raises:
            ResourceError: For a size that is wrong, or a value that cannot reach its step.
        """
        check_suffix(package_path, JSON)
        suffix = JSON if os.fspath(package_path).endswith(JSON) else ".yaml"
        call = inspect.signature(super().compile).bind(pipeline_func, package_path, *args, **kwargs)
        pipeline = self._seen_by_us(pipeline_func, call.arguments.get("pipeline_parameters") or {})
        if hasattr(pipeline, "pipeline_spec") and soundness.needs_repair(pipeline):
            warnings.warn(
                f"{pipeline.name} holds sizes from a loaded package, which can be neither checked"
                " nor repaired. Look at them with `kfp-resources plan`.",
                stacklevel=2,
            )
        swaps = [
            private.in_place_of(private.write_file, _write_repaired),
            private.in_place_of(private.header_comment, _header_comment),
        ]
        with tracing.LOCK, swapped(swaps), tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, f"pipeline{suffix}")
            super().compile(pipeline, str(draft), *args, **kwargs)
            write_package(draft.read_bytes(), package_path, JSON)

    def _seen_by_us(self, pipeline: Any, defaults: Mapping[str, object]) -> Any:
        """The pipeline, built again from its function if its IR alone cannot be put right."""
        if not isinstance(pipeline, private.GraphComponent):
            return pipeline
        trace, spec = tracing.trace_of(pipeline.component_spec), pipeline.pipeline_spec
        is_final = trace.is_built and trace.guard == self._guard and not defaults
        if (
            tracing.may_have_lost_a_size(spec)
            or soundness.needs_repair(pipeline)
            or (not is_final and soundness.is_sized(pipeline))
            or (not trace.is_built and identity.has_name_clashes(spec))
        ):
            return _Rebuilder(self._guard).rebuild(pipeline, defaults)
        if not trace.is_whole and may_branch(pipeline.pipeline_func):
            _Rebuilder(self._guard).rebuild(pipeline, defaults)  # Only for its warnings.
        return pipeline


class _Rebuilder:
    """Runs a pipeline's function again, and those of the pipelines that it calls."""

    def __init__(self, guard: bool) -> None:
        self._guard = guard
        self._rebuilt: dict[object, Any] = {}
        self._call = private.GraphComponent.__call__

    def rebuild(self, pipeline: Any, defaults: Mapping[str, object]) -> Any:
        described = copy.copy(pipeline.component_spec)
        described.implementation = copy.copy(described.implementation)
        described.inputs = copy.deepcopy(described.inputs)
        for name in defaults.keys() & (described.inputs or {}).keys():
            described.inputs[name].default = defaults[name]
        display_name = pipeline.pipeline_spec.pipeline_info.display_name or None

        def call(inner: Any, *args: Any, **kwargs: Any) -> Any:
            if inner not in self._rebuilt:
                self._rebuilt[inner] = self.rebuild(inner, {})
            return self._call(self._rebuilt[inner], *args, **kwargs)

        trace = tracing.Trace(self._guard, warned=tracing.trace_of(described).warned)
        with tracing.taking_over_all(trace), swapped([(private.GraphComponent, "__call__", call)]):
            return private.GraphComponent(
                described, pipeline.pipeline_func, display_name, pipeline.pipeline_config
            )


def install() -> None:
    """Makes KFP's compiler and client use ours, and its setters take any size from now on.

    Call it before a pipeline is defined: KFP 2 runs the function when it is decorated.
    """
    kfp.compiler.Compiler = private.compiler_module.Compiler = Compiler
    tracing.take_over_all()


def _write_repaired(pipeline_spec: Any, platform_spec: Any, **arguments: Any) -> None:
    platform_spec = copy.deepcopy(platform_spec)  # KFP has copied only the other.
    building.repair(pipeline_spec, platform_spec)
    private.write_file(pipeline_spec=pipeline_spec, platform_spec=platform_spec, **arguments)


def _header_comment(spec: dict[str, Any], *rest: Any) -> Any:
    """KFP shows a dict default's keys in protobuf's order, which differs between processes."""
    return private.header_comment(json.loads(json.dumps(spec, sort_keys=True)), *rest)
