"""The compiler's arguments, which are the same on either KFP."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any


@dataclass(frozen=True)
class Options:
    """What a compile is to do beyond what KFP does. `Compiler` documents each."""

    mode: object = None
    launcher_image: str | None = None
    guard: bool = True


class Compiler:
    """Stands in for ``kfp.compiler.Compiler``, and compiles run-time sizes.

    ``kfp_resources.Compiler`` is a subclass of this and of the installed KFP's compiler.

    Args:
        mode: ``V1_LEGACY`` (the default) or ``V2_COMPATIBLE``, from KFP 1.8's
            ``dsl.PipelineExecutionMode``. KFP 2 has one mode, and refuses this.
        launcher_image: The image with KFP's launcher, for v2-compatible mode.
        guard: Whether the run checks and normalises each run-time value. Without guards, a whole
            value reaches Kubernetes as it is.
    """

    def __init__(
        self, mode: object = None, launcher_image: str | None = None, guard: bool = True
    ) -> None:
        self.options = Options(mode, launcher_image, guard)
        self._set_up()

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
