"""A module for each system that can run a job."""

from __future__ import annotations

from importlib import import_module
from typing import Literal, get_args

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.backends.base import Backend

BackendName = Literal["job", "jobset", "volcano", "pytorchjob", "trainjob"]
NAMES: tuple[BackendName, ...] = get_args(BackendName)


def backend_named(name: str) -> Backend:
    """Imports a backend only when it is asked for, since a step carries the code of just one."""
    if not isinstance(name, str) or name not in NAMES:
        raise ResourceError(
            f"{quote(name)} is not a backend", f"Use one of {', '.join(NAMES)}", field="backend"
        )
    backend: Backend = import_module(f"{__name__}.{name}").BACKEND
    return backend
