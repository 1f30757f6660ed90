"""Run-time sizes on KFP 2. The only importer of that kfp.

KFP 2 builds a pipeline's IR as soon as the function is decorated, so the work is done there and
not in the compiler: `tracing` takes over the pipeline that is being built, `sizes` checks each
task and has KFP bring it its values, and `ir` adds what KFP cannot write, such as a step that
runs `sizer`.
"""

from kfp_resources.kfp2.api import quantity, set_resources, size_of
from kfp_resources.kfp2.compiler import Compiler, install
from kfp_resources.kfp2.files import collect_pipelines, compiler_for
from kfp_resources.kfp2.job_step import job_op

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
