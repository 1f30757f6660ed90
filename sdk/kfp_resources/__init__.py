"""Decide each Kubeflow Pipelines step's CPU, memory, GPUs and worker count at run time.

Importing this package changes nothing in KFP, and does not import it until a name needs it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from kfp_resources.api import install, job_op, lookup, quantity, set_resources, size_of, when
from kfp_resources.errors import ResourceError
from kfp_resources.jobs import Elastic, Job, Mount, Role
from kfp_resources.plan.model import Plan
from kfp_resources.planning import preview
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.mark import Grow
from kfp_resources.trace.installed import adapter

__version__ = "0.1.0"
__all__ = [
    "Compiler",
    "Elastic",
    "Formula",
    "Grow",
    "Job",
    "Mount",
    "Plan",
    "ResourceError",
    "Role",
    "install",
    "job_op",
    "lookup",
    "preview",
    "quantity",
    "set_resources",
    "size_of",
    "when",
]

if TYPE_CHECKING:
    from kfp_resources.trace.compiler import Compiler
else:

    def __getattr__(name: str) -> object:
        if name != "Compiler":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return adapter().Compiler  # A subclass of the installed KFP's, so it needs that imported.
