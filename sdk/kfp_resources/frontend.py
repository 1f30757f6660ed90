"""Finds the subpackage that extends the installed KFP."""

from __future__ import annotations

import importlib
from types import ModuleType


def frontend() -> ModuleType:
    return importlib.import_module("kfp_resources.kfp1")
