"""The pipeline step that runs a job."""

from __future__ import annotations

from typing import Any

from kfp import dsl

from kfp_resources.jobs.model import Job
from kfp_resources.jobs.step import launcher_step
from kfp_resources.kfp2 import programs
from kfp_resources.kfp2.job_inputs import input_names
from kfp_resources.kfp2.tracing import take_over
from kfp_resources.sizing.errors import ResourceError

_UI_METADATA = "mlpipeline_ui_metadata"  # KFP's UI draws the artifact of this name.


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
    if not take_over():
        raise ResourceError(
            "job_op is called outside a pipeline",
            "Call it in a @dsl.pipeline function, or use `kfp-resources job submit`",
            step=step.name,
        )
    outputs = {"name": "String", "state": "String"}
    paths = {name: programs.output_file(name) for name in outputs}
    if "ui-metadata" in step.outputs:
        outputs[_UI_METADATA] = "Artifact"
        paths["ui-metadata"] = programs.artifact_path("outputs", _UI_METADATA)
    names = input_names(step)
    values = {ref: programs.parameter(name) for ref, name in names.items()}
    args = step.args(values, paths, programs.parameter("run"))
    # kfp.local would put its own interpreter for this word, also in the workers' commands.
    args = [each.replace("python3", r"python\u0033") for each in args]

    # The driver fills in the run's ID only where it is an argument. `wire_job` sets the others.
    arguments = {"run": dsl.PIPELINE_JOB_ID_PLACEHOLDER, **dict.fromkeys(names.values(), "")}
    inputs = dict.fromkeys(arguments, "String")
    component = programs.component(
        step.name, step.image, step.command, args, inputs=inputs, outputs=outputs
    )
    task = component(**arguments).set_caching_options(False)
    task.launcher_step = step
    return task
