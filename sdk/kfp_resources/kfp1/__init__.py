"""Run-time sizes on KFP 1.8, in v1 and v2-compatible mode. The only importer of that kfp."""

from kfp_resources.api import install, job_op, quantity, set_resources, size_of
from kfp_resources.kfp1.adapter import Compiler, collect_pipelines, compiler_for

__all__ = [
    "Compiler",
    "collect_pipelines",
    "compiler_for",
    "install",
    "job_op",
    "quantity",
    "set_resources",
    "size_of",
]
