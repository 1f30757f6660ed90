"""The compiler's arguments, which are the same on either KFP."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from kfp_resources.files.policy import PolicySource, read_policy
from kfp_resources.files.sizes import SizesSource, read_sizes
from kfp_resources.sizes.options import Options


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
