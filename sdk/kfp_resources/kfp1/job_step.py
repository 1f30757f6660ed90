"""The pipeline step that runs a job."""

from __future__ import annotations

from typing import Any

import kfp
from kfp import dsl

from kfp_resources.jobs.model import Job
from kfp_resources.jobs.step import LauncherStep, launcher_step
from kfp_resources.kfp1 import private
from kfp_resources.kfp1.scope import LOCK, require_our_compiler
from kfp_resources.kfp1.tree import Tree
from kfp_resources.kfp1.values import Source
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.text import Ref

_UI_METADATA = "mlpipeline-ui-metadata"


def job_op(
    job: Job,
    backend: str = "job",
    *,
    queue_timeout: object = None,
    image: str | None = None,
    embed_code: bool = True,
) -> Any:
    """Adds a step that submits a job, shows its logs, and ends as the job ends.

    Args:
        backend: ``job``, ``jobset``, ``volcano`` or ``pytorchjob``.
        queue_timeout: Replaces the job's own.
        image: The launcher's image. Any with ``python3``, 3.10 or later, will do.
        embed_code: Whether the launcher's code travels in the step. If not, `image` must have
            this package installed.

    Returns:
        The task. Its outputs are the job's ``name`` in the cluster and its final ``state``.

    Example::

        worker = Role("worker", IMAGE, ["torchrun", "train.py"], replicas=count.output, gpu=1)
        job_op(Job("train", [worker], queue="research"), backend="volcano")
    """
    step = launcher_step(
        job, backend, image=image, embed_code=embed_code, queue_timeout=queue_timeout
    )
    if kfp.COMPILING_FOR_V2:
        require_our_compiler("job_op in v2-compatible mode", step.name)
    paths = {name: f"/tmp/outputs/{name}/data" for name in step.outputs}
    inputs = {ref: ref.name if ref.origin is None else ref.origin for ref in step.inputs}
    # Not a component, so KFP neither repeats the command in an annotation nor puts its own
    # launcher in front, which would keep the signal to stop from ours.
    with LOCK, private.swapped([(*private.BARE_OP_WARNING, True)]):
        op = dsl.ContainerOp(
            name=step.name,
            image=step.image,
            command=step.command,
            arguments=step.args(inputs, paths, dsl.RUN_ID_PLACEHOLDER, "{{pod.name}}"),
            file_outputs={name: paths[name] for name in ("name", "state")},
        )
    for output in op.outputs.values():
        output.param_type = "String"
    if "ui-metadata" in paths:
        op.output_artifact_paths[_UI_METADATA] = paths["ui-metadata"]
    op.set_caching_options(False)
    op.execution_options.caching_strategy.max_cache_staleness = "P0D"
    op.launcher_step = step
    return op


def check_job(op: Any, tree: Tree) -> None:
    """Checks a job step against what the compiler knows: defaults, loops' items and scopes."""
    step: LauncherStep | None = vars(op).get("launcher_step")

    def known(ref: Ref) -> list[str]:
        if not ref.name.startswith("{{pipelineparam:"):
            return []
        tree.check_size(op, Source.of(ref.name))
        return tree.known_values(op, Source.of(ref.name))

    try:
        if step:
            step.check_known(known)
    except ResourceError as error:
        error.step = op.name  # KFP numbers the steps of jobs that share a name.
        raise
