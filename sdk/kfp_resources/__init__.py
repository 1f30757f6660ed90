"""Decide each Kubeflow Pipelines step's CPU, memory, GPUs and worker count at run time.

Importing this package changes nothing in KFP, and does not import it until a name needs it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kfp_resources.errors import ResourceError
from kfp_resources.jobs import Elastic, Job, Mount, Role
from kfp_resources.sizing.formula import Formula
from kfp_resources.sizing.growth import Grow

if TYPE_CHECKING:
    from kfp_resources.kfp1 import Compiler, install, job_op, quantity, set_resources, size_of

__version__ = "0.1.0"
__all__ = [
    "Compiler",
    "Elastic",
    "Formula",
    "Grow",
    "Job",
    "Mount",
    "ResourceError",
    "Role",
    "install",
    "job_op",
    "quantity",
    "set_resources",
    "size_of",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kfp_resources.adapters.installed import frontend

    return getattr(frontend(), name)
