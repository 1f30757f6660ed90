"""Decide each Kubeflow Pipelines step's CPU, memory, GPUs and worker count at run time.

Importing this package changes nothing in KFP, and does not import it. KFP 2 runs a pipeline's
function as it is decorated, so the first use of a name that pipelines need hooks that decorator.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"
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
    "UsageReport",
    "install",
    "job_op",
    "learn",
    "length_of",
    "lookup",
    "preview",
    "quantity",
    "set_resources",
    "size_of",
    "usage_of",
    "when",
]

if TYPE_CHECKING:
    from kfp_resources.api import (
        install,
        job_op,
        length_of,
        lookup,
        quantity,
        set_resources,
        size_of,
        when,
    )
    from kfp_resources.errors import ResourceError
    from kfp_resources.jobs import Elastic, Job, Mount, Role
    from kfp_resources.plan.model import Plan
    from kfp_resources.planning import preview
    from kfp_resources.sizes.formula import Formula
    from kfp_resources.sizes.mark import Grow
    from kfp_resources.trace.compiler import Compiler
    from kfp_resources.usage.collect import UsageReport, usage_of
    from kfp_resources.usage.learning import learn
else:
    _MODULES = {
        **dict.fromkeys(["Elastic", "Job", "Mount", "Role"], "jobs"),
        **dict.fromkeys(["UsageReport", "usage_of"], "usage.collect"),
        "Formula": "sizes.formula",
        "Grow": "sizes.mark",
        "Plan": "plan.model",
        "ResourceError": "errors",
        "learn": "usage.learning",
        "preview": "planning",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kfp_resources.trace import installed

        if name == "Compiler":  # A subclass of the installed KFP's, so it needs that imported.
            return installed.adapter().Compiler
        module = _MODULES.get(name, "api")
        if module in ("api", "planning"):
            installed.hook_kfp2()
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
