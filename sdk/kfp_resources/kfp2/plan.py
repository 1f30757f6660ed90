"""The plan of a KFP 2 package that has been read. `kfp_resources.preview` takes a file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan
from kfp_resources.plan.package import plan_package

__all__ = ["plan_ir"]


def plan_ir(
    documents: list[Any],
    path: Path,
    parameters: Mapping[str, str],
    outputs: Mapping[str, str],
    runner: LocalRunner | None = None,
) -> Plan:
    """What the pipeline in a package's documents would create. `path` names it in errors."""
    return plan_package(path, parameters, outputs, runner, documents=documents)
