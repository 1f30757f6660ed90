"""Run-time sizes on KFP 1.8, in v1 and v2-compatible mode. The only importer of that kfp."""

from kfp_resources.kfp1.api import quantity, set_resources, size_of
from kfp_resources.kfp1.compiler import Compiler, install
from kfp_resources.kfp1.files import collect_pipelines, compiler_for
from kfp_resources.kfp1.job_step import job_op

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
