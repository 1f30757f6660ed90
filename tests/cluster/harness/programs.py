"""Where the cluster's programs and definitions are, and what becomes of a test without them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

import pytest

TOOLS = Path(__file__).resolve().parents[3] / ".tools"
CONTROLLERS_VARIABLE = "KFP_RESOURCES_TEST_BIN"
CRDS_VARIABLE = "KFP_RESOURCES_TEST_CRDS"

_TARGETS = {"control": "tools", "mysql": "backend-tools", "metadata": "backend-tools"}


def unavailable(reason: str) -> NoReturn:
    """Skips the test, except in CI, where a skip would pass for success."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def installed(group: str) -> Path:
    """Returns the folder of one of tools.mk's groups of packages."""
    if not (TOOLS / f"{group}.stamp").exists():
        target = _TARGETS.get(group, "node-tools")
        unavailable(f"{TOOLS / group} is not installed: run `make {target}`")
    return TOOLS / group


def tool(group: str, name: str) -> Path:
    """Returns a program that tools.mk installs."""
    return installed(group) / "bin" / name


def folder_in(variable: str) -> Path | None:
    """Returns the folder that an environment variable names, if there is one."""
    value = os.environ.get(variable)
    return Path(value).resolve() if value and Path(value).is_dir() else None


def controller(name: str) -> Path:
    """Returns a program that no package registry has. Its absence is a skip, in CI too."""
    folder = folder_in(CONTROLLERS_VARIABLE)
    if folder is None or not (folder / name).is_file():
        pytest.skip(f"needs the program {name} in the folder named by {CONTROLLERS_VARIABLE}")
    return folder / name


def crd_files(prefix: str) -> list[Path]:
    """Returns the CustomResourceDefinition files whose names start with `prefix`."""
    folder = folder_in(CRDS_VARIABLE)
    files = sorted(folder.glob(f"{prefix}*.yaml")) if folder else []
    if not files:
        pytest.skip(f"needs {prefix}*.yaml in the folder named by {CRDS_VARIABLE}")
    return files
