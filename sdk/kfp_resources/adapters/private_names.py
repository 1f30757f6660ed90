"""Finds KFP's private names, so that a release without one fails at once and says why."""

from __future__ import annotations

import importlib
from typing import Any

from kfp_resources.adapters.installed import required_kfp
from kfp_resources.errors import ResourceError


def find(module: str, *attributes: str) -> Any:
    """The first attribute of a module of KFP, or the module, after checking the others on it."""
    try:
        found = importlib.import_module(f"kfp.{module}")
        found = getattr(found, attributes[0]) if attributes else found
        for attribute in attributes[1:]:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        problem = f"the installed kfp is not one that this package can extend ({error})"
        raise ResourceError(problem, f"Install {required_kfp()}") from error
    return found
