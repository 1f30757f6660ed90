"""Run-time sizes on KFP 2. The only importer of that kfp.

KFP 2 builds a pipeline's IR as soon as the function is decorated, so the work is done there and
not in the compiler. `tracing` takes over the pipeline that is being built, `sizes` turns each
task's resources into formulas, `routes` decides how each gets to the driver, and `ir` adds what
KFP cannot write, such as a sizing step.
"""

from kfp_resources.api import install, job_op, quantity, set_resources, size_of
from kfp_resources.kfp2.adapter import Compiler, collect_pipelines, compiler_for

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
