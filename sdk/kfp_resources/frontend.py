"""Finds the subpackage that extends the installed KFP."""

from __future__ import annotations

import importlib
import re
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from types import ModuleType

from kfp_resources.sizing.errors import ResourceError


@dataclass(frozen=True)
class _Edition:
    """One of the two distributions that are built from this source."""

    distribution: str
    package: str
    oldest_kfp: tuple[int, ...]

    @property
    def pin(self) -> str:
        return f"kfp>={'.'.join(map(str, self.oldest_kfp))},<{self.oldest_kfp[0] + 1}"

    @property
    def is_installed(self) -> bool:
        # A checkout's .egg-info, which any build leaves behind, has no RECORD.
        found = metadata.distributions(name=self.distribution)
        return any(each.read_text("RECORD") for each in found)


_KFP1 = _Edition("kfp-resources", "kfp_resources.kfp1", (1, 8, 22))
_KFP2 = _Edition("kfp2-resources", "kfp_resources.kfp2", (2, 13))


def frontend() -> ModuleType:
    """`kfp1` or `kfp2`, which export the same names."""
    return importlib.import_module(_edition().package)


def is_kfp2() -> bool:
    return _edition() is _KFP2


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
    release = tuple(map(int, re.findall("[0-9]+", version)[:3]))
    fitting = [e for e in (_KFP1, _KFP2) if e.oldest_kfp <= release < (e.oldest_kfp[0] + 1,)]
    if fitting and installed in ([], fitting):
        return fitting[0]
    name = installed[0].distribution if installed else "this package"
    other = f", or replace {name} with {fitting[0].distribution}" if fitting else ""
    raise ResourceError(f"{name} does not work with kfp {version}", f"Install {pins}{other}")
