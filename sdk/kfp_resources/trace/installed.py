"""Finds the adapter for the installed KFP."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, Protocol, cast

from packaging.requirements import Requirement

from kfp_resources.errors import ResourceError

if TYPE_CHECKING:
    from kfp_resources.jobs.step import LauncherStep
    from kfp_resources.sizes.formula import Formula
    from kfp_resources.sizes.mark import Mark
    from kfp_resources.trace import compiler


class Adapter(Protocol):
    """The module ``adapter`` of `kfp1` and of `kfp2`. A task is one of KFP's own objects."""

    Compiler: type[compiler.Compiler]

    def install(self, compiler_class: type[compiler.Compiler]) -> None:
        """Puts a compiler in the place of KFP's."""

    def step_name(self, task: object) -> str | None:
        """What to call a task in an error. Refuses anything that cannot be sized."""

    def set_resources(self, task: Any, resources: Mark) -> None: ...

    def operand(self, value: object, caller: str) -> object:
        """A value for a formula, which the function `caller` starts. A task gives its output."""

    def size_of(self, artifact: object, image: str | None) -> Any: ...

    def length_of(self, items: object) -> Formula: ...

    def job_op(self, step: LauncherStep) -> Any: ...

    def collect_pipelines(self) -> AbstractContextManager[Sequence[Any]]:
        """Gathers the pipelines that are defined until the block ends."""

    def compiler_for(
        self, mode: str | None, guard: bool, launcher_image: str | None, **options: Any
    ) -> compiler.Compiler:
        """A compiler for the command line, where a mode is a word."""


@dataclass(frozen=True)
class _Edition:
    """One of the two distributions that are built from this source."""

    distribution: str
    package: str
    pin: str

    def fits(self, version: str) -> bool:
        return Requirement(self.pin).specifier.contains(version, prereleases=True)

    @property
    def is_installed(self) -> bool:
        # A checkout's .egg-info, which any build leaves behind, has no RECORD.
        found = metadata.distributions(name=self.distribution)
        return any(each.read_text("RECORD") for each in found)


_KFP1 = _Edition("kfp-resources", "kfp_resources.trace.kfp1", "kfp>=1.8.22,<2")
_KFP2 = _Edition("kfp2-resources", "kfp_resources.trace.kfp2", "kfp>=2.13,<3")


def adapter() -> Adapter:
    """The adapter for the installed KFP. This is what first imports kfp."""
    return cast(Adapter, importlib.import_module(f"{_edition().package}.adapter"))


def hook_kfp2() -> None:
    """Hooks the pipeline decorator, if this is KFP 2. A wrong install is named later, on use."""
    with suppress(metadata.PackageNotFoundError, ResourceError):
        if "kfp" in sys.modules or _KFP2.fits(metadata.version("kfp")):
            adapter()


def is_kfp2() -> bool:
    return _edition() is _KFP2


def required_kfp() -> str:
    return f"'{_edition().pin}'" + (" and kfp-kubernetes" if is_kfp2() else "")


@cache
def _edition() -> _Edition:
    installed = [each for each in (_KFP1, _KFP2) if each.is_installed]
    if len(installed) > 1:
        raise ResourceError(
            "both kfp-resources and kfp2-resources are installed, and they share their files",
            "Uninstall both, then install kfp-resources for KFP 1.8 or kfp2-resources for KFP 2",
        )
    pins = " or ".join(f"'{each.pin}'" for each in installed or (_KFP1, _KFP2))
    try:
        version = str(importlib.import_module("kfp").__version__)
    except (ImportError, AttributeError) as error:  # kfp-pipeline-spec alone makes an empty kfp.
        raise ResourceError(f"kfp is not installed ({error})", f"Install {pins}") from None
    fitting = [each for each in (_KFP1, _KFP2) if each.fits(version)]
    if fitting and installed in ([], fitting):
        return fitting[0]
    name = installed[0].distribution if installed else "this package"
    other = f", or replace {name} with {fitting[0].distribution}" if fitting else ""
    raise ResourceError(f"{name} does not work with kfp {version}", f"Install {pins}{other}")
