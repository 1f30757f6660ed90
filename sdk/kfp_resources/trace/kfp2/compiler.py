"""The compiler for KFP 2."""

from __future__ import annotations

import inspect
import json
import os
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import kfp.compiler

from kfp_resources.errors import ResourceError
from kfp_resources.files.packages import JSON, check_suffix, write_package
from kfp_resources.sizes.options import Options
from kfp_resources.trace import compiler
from kfp_resources.trace.kfp2 import hints, identity, ir, private, soundness, tracing
from kfp_resources.trace.kfp2.branches import may_branch
from kfp_resources.trace.kfp2.loaded import with_options
from kfp_resources.trace.patches import swapped

hints.advise_on_uncaught_errors()


class Compiler(compiler.Compiler, private.StockCompiler):  # type: ignore[misc]
    __doc__ = compiler.Compiler.__doc__

    def _set_up(self) -> None:
        for name in ("mode", "launcher_image"):
            if getattr(self.options, name) is not None:
                raise ResourceError(f"{name} belongs to KFP 1.8, and this is KFP 2", "Leave it out")
        if self.options.sizes and self.options.sizes.limits:
            raise ResourceError(
                f"{self.options.sizes.name} lowers limits, and KFP 2 cannot retry a step at a"
                " larger size",
                "Learn again without --limits",
            )
        if others := sorted(self.options.policy.defaults.keys() - {"cpu", "memory"}):
            message = f"KFP 2 has no place for the policy's default {', '.join(others)} in a step."
            warnings.warn(f"{message} Only the roles of jobs get it.", stacklevel=3)

    def forget_warnings(self, pipeline: Any) -> None:
        """Has the next compile warn of a pipeline's early decisions, also if it has done so."""
        if isinstance(pipeline, private.GraphComponent):
            tracing.trace_of(pipeline.component_spec).forget_warnings()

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
        defaults = call.arguments.get("pipeline_parameters") or {}
        pipeline = _rebuilt_if_needed(pipeline_func, self.options, defaults)
        if hasattr(pipeline, "pipeline_spec") and soundness.needs_repair(pipeline):
            warnings.warn(
                f"{pipeline.name} holds sizes from a loaded package, which can be neither checked"
                " nor repaired. Look at them with `kfp-resources plan`.",
                stacklevel=2,
            )
        swaps = [
            private.in_place_of(private.write_file, partial(_write, pipeline, self.options)),
            private.in_place_of(private.header_comment, _header_comment),
        ]
        with tracing.LOCK, swapped(swaps), tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, f"pipeline{suffix}")
            super().compile(pipeline, str(draft), *args, **kwargs)
            write_package(draft.read_bytes(), package_path, JSON)
        if self.options.sizes:
            self.options.sizes.report_unused()


def install() -> None:
    """Puts our compiler in the place of KFP's, and takes over every pipeline from now on."""
    kfp.compiler.Compiler = private.compiler_module.Compiler = Compiler
    private.Pipeline.__enter__ = tracing.enter_and_take_over


def _rebuilt_if_needed(pipeline: Any, options: Options, defaults: Mapping[str, object]) -> Any:
    """The pipeline, built again from its function if its IR alone cannot be put right."""
    if not isinstance(pipeline, private.GraphComponent):
        return pipeline
    trace, spec = tracing.trace_of(pipeline.component_spec), pipeline.pipeline_spec
    # The other options reach every task, whether or not it has a size.
    has_options = trace.options == replace(options, sizing_steps=False, guard=trace.options.guard)
    has_final_sizes = trace.is_built and trace.options.guard == options.guard and not defaults
    if (
        not has_options
        or tracing.may_have_lost_a_size(spec)
        or soundness.needs_repair(pipeline)
        or (not has_final_sizes and soundness.is_sized(pipeline))
        or (not trace.is_built and identity.has_name_clashes(spec))
    ):
        return tracing.rebuild(pipeline, options, defaults)
    if not trace.is_seen_from_start and may_branch(pipeline.pipeline_func):
        tracing.rebuild(pipeline, options, defaults)  # Only to warn of early decisions.
    return pipeline


def _write(
    pipeline: Any, options: Options, pipeline_spec: Any, platform_spec: Any, **rest: Any
) -> None:
    """Writes a package. KFP has put the compile's name and defaults into `pipeline_spec`."""
    draft = tracing.trace_of(pipeline.component_spec).draft
    if draft is None:
        pipeline_spec, platform = with_options(pipeline_spec, platform_spec, options)
        ir.repair(pipeline_spec, platform)
    elif draft.routes:
        use_selectors = not options.sizing_steps
        spec, platform = draft.finish(options.policy, use_selectors=use_selectors, leave_loops=True)
        pipeline_spec.root.dag.CopyFrom(spec.root.dag)
        pipeline_spec.deployment_spec.CopyFrom(spec.deployment_spec)
        pipeline_spec.components.clear()
        pipeline_spec.components.MergeFrom(spec.components)
    else:
        platform = platform_spec
    private.write_file(pipeline_spec=pipeline_spec, platform_spec=platform, **rest)


def _header_comment(spec: dict[str, Any], *rest: Any) -> Any:
    """KFP shows a dict default's keys in protobuf's order, which differs between processes."""
    return private.header_comment(json.loads(json.dumps(spec, sort_keys=True)), *rest)
