"""The compiler's arguments, which are the same on either KFP."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kfp_resources.files.policy import PolicySource, read_policy
from kfp_resources.sizing.policy import Policy
from kfp_resources.sizing.resources import Resources
from kfp_resources.usage.sizes import LearntSizes
from kfp_resources.usage.sizes_file import SizesSource, read_sizes


@dataclass(frozen=True)
class Options:
    """What a compile is to do beyond what KFP does. `Compiler` documents each."""

    mode: object = None
    launcher_image: str | None = None
    guard: bool = True
    policy: Policy = field(default_factory=Policy)
    sizes: LearntSizes | None = None
    record: bool = False
    sizing_steps: bool = False

    def prepare(
        self, resources: Resources, step: str = "", image: object = None, can_grow: bool = True
    ) -> Resources:
        """What a container gets of what it asks for: first learnt sizes, then the policy.

        Args:
            step: The identity of the step or role, if this is its main container.
            can_grow: Whether it can be retried with more memory.
        """
        if self.sizes and step:
            resources = self.sizes.apply(resources, step, image, can_grow)
        return self.policy.apply(resources)

    def report_unused_sizes(self) -> None:
        """Warns, at the end of a compile, of learnt sizes for steps that are gone."""
        if self.sizes:
            self.sizes.report_unused()


class Compiler:
    """Stands in for ``kfp.compiler.Compiler``, and compiles run-time sizes.

    ``kfp_resources.Compiler`` is a subclass of this and of the installed KFP's compiler.

    Args:
        mode: ``V1_LEGACY`` (the default) or ``V2_COMPATIBLE``, from KFP 1.8's
            ``dsl.PipelineExecutionMode``. KFP 2 has one mode, and refuses this.
        launcher_image: The image with KFP's launcher, for v2-compatible mode.
        guard: Whether the run checks and normalises each run-time value. Without guards, a whole
            value reaches Kubernetes as it is.
        policy: A policy file's path, or the same as a dict. By default, the file that
            ``KFP_RESOURCES_POLICY`` names, if any.
        sizes: The path of a file that ``kfp-resources learn`` wrote, or the same as a dict.
        record: Whether each step prints what it used, for ``kfp-resources usage``.
        sizing_steps: Whether KFP 2 works out sizes in steps of their own, for a backend such as
            Vertex AI's, where expressions in CEL are untried.
    """

    def __init__(
        self,
        mode: object = None,
        launcher_image: str | None = None,
        guard: bool = True,
        *,
        policy: PolicySource = None,
        sizes: SizesSource = None,
        record: bool = False,
        sizing_steps: bool = False,
    ) -> None:
        learnt = None if sizes is None else read_sizes(sizes)
        self.options = Options(
            mode, launcher_image, guard, read_policy(policy), learnt, record, sizing_steps
        )
        self._set_up()

    def forget_warnings(self, pipeline: Any) -> None:
        """Lets the next compile repeat the warnings that a pipeline gave when it was defined."""

    def _set_up(self) -> None:
        """Refuses the options that this KFP has no use for, and initialises KFP's compiler."""

    if TYPE_CHECKING:  # Each adapter has it, with its own KFP's further arguments.

        def compile(
            self,
            pipeline_func: Any,
            package_path: str | os.PathLike[str],
            *args: Any,
            **kwargs: Any,
        ) -> None: ...
