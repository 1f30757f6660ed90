"""``kfp.v2.compiler`` of kfp 1.8.22, which compiles for Vertex AI and drops run-time sizes."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.trace.kfp1.values import plain, sources

REMEDY = "For Vertex AI or KFP 2, install kfp 2 and kfp2-resources"
_DROPPED = (
    *("node_selector", "tolerations", "affinity", "volumes", "sidecars", "init_containers"),
    *("timeout", "num_retries", "backoff_duration", "backoff_factor", "backoff_max_duration"),
)


def install() -> None:
    """Makes that compiler refuse what it would drop. kfp 1.8.24 no longer has it."""
    if not find_spec("kfp.v2"):
        return
    from kfp.v2 import compiler

    class Compiler(compiler.Compiler):  # type: ignore[misc]
        def _sanitize_and_inject_artifact(self, pipeline: Any) -> None:
            for op in pipeline.ops.values():
                _refuse_run_time_sizes(op)
            super()._sanitize_and_inject_artifact(pipeline)

    if compiler.Compiler.__module__ != __name__:
        compiler.Compiler = compiler.compiler.Compiler = Compiler


def _refuse_run_time_sizes(op: Any) -> None:
    fields = {name: getattr(op, name, None) for name in _DROPPED}
    fields["resources"] = getattr(getattr(op, "container", None), "resources", None)
    for name, value in fields.items():
        for source in sources(plain(value)):
            problem = f"kfp.v2.compiler would drop the run-time value {source}"
            raise ResourceError(problem, REMEDY, step=op.name, field=name.replace("_", " "))
