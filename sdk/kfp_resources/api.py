"""What a pipeline function calls. Each function reads its arguments and hands them to KFP."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from kfp_resources.adapters.installed import adapter
from kfp_resources.errors import blame
from kfp_resources.jobs.model import BackendName, Duration, Job
from kfp_resources.jobs.step import launcher_step
from kfp_resources.programs.packing import DEFAULT_IMAGE
from kfp_resources.sizing import formula
from kfp_resources.sizing.formula import Formula, SizeValue
from kfp_resources.sizing.growth import Grow
from kfp_resources.sizing.resources import Resources, SizeOrPair
from kfp_resources.sizing.text import RunTimeValue, TextValue

Task = TypeVar("Task")


class SingleOutputTask(Protocol):
    """A task of either KFP that has one output."""

    @property
    def output(self) -> RunTimeValue: ...


def set_resources(
    task: Task,
    *,
    cpu: SizeOrPair | None = None,
    memory: SizeOrPair | None = None,
    gpu: SizeOrPair | None = None,
    gpu_vendor: TextValue | None = None,
    ephemeral_storage: SizeOrPair | None = None,
    shm: SizeValue | None = None,
    requests: Mapping[str, SizeValue] | None = None,
    limits: Mapping[str, SizeValue] | None = None,
    on_oom: Grow | None = None,
    expose: bool = False,
) -> Task:
    """Sizes a step, and returns it.

    Each size is a literal, a run-time value or a formula. One value sets both the request and
    the limit; a pair is ``(request, limit)``, and either half may be None.

    Args:
        task: A component's task or, on KFP 1.8, one of its sidecars or init containers.
        cpu: Cores, such as ``2`` or ``"500m"``.
        memory: Bytes, such as ``"4Gi"``.
        gpu: A whole number of GPUs.
        gpu_vendor: ``"nvidia"`` (the default), ``"amd"`` or a full resource name.
        ephemeral_storage: Bytes of local disk. KFP 2 has no place for it.
        shm: The size of /dev/shm, whose contents count as memory. KFP 2 takes only a literal.
        requests: Requests for other resources, by name. KFP 2 has room for one kind of device.
        limits: Limits for other resources, by name.
        on_oom: How to retry with more memory after an out-of-memory kill. Not on KFP 2.
        expose: Whether to tell the step its size in environment variables, and to set
            ``OMP_NUM_THREADS`` and its like to match.

    Raises:
        ResourceError: For a size that is wrong, or that this KFP has no place for.

    Example::

        set_resources(train(), cpu=("500m", 2), memory=quantity(measure().output) * 3)
    """
    with blame(step=adapter().step_name(task)):
        resources = Resources.of(
            cpu=cpu,
            memory=memory,
            gpu=gpu,
            gpu_vendor=gpu_vendor,
            ephemeral_storage=ephemeral_storage,
            shm=shm,
            requests=requests,
            limits=limits,
            on_oom=on_oom,
            expose=expose,
        )
        adapter().set_resources(task, resources)
    return task


def quantity(value: SizeValue | SingleOutputTask, unit: str | None = None) -> Formula:
    """Starts a formula: ``+ - * /``, ``.clamp(low, high)`` and ``.round_up(step)``.

    Args:
        value: A literal, a pipeline parameter, an output, a task with one output, a loop item or
            an f-string over them. A bare number means bytes, cores or devices.
        unit: The unit of a value that comes without one.

    Example::

        (quantity(size_of(data).output) * 3 + "1Gi").clamp("2Gi", "64Gi")
    """
    return formula.quantity(adapter().operand(value, "quantity"), unit)


def size_of(artifact: object, *, image: str = DEFAULT_IMAGE) -> Any:
    """Adds a step whose one output, ``bytes``, is the size of an upstream file or folder.

    Args:
        artifact: Another step's output.
        image: Any image with ``python3``.

    Returns:
        KFP's task.
    """
    return adapter().size_of(artifact, image)


def job_op(
    job: Job,
    backend: BackendName = "job",
    *,
    queue_timeout: Duration | None = None,
    image: str | None = None,
    embed_code: bool = True,
) -> Any:
    """Adds a step that submits a job, shows its logs, and ends as the job ends.

    Args:
        job: The workers to run.
        backend: The kind of object that the job becomes in the cluster.
        queue_timeout: Replaces the job's own.
        image: The launcher's image. Any with ``python3``, 3.10 or later, will do.
        embed_code: Whether the launcher's code travels in the step. If not, `image` must have
            this package installed.

    Returns:
        KFP's task. Its outputs are the job's ``name`` in the cluster and its final ``state``.

    Example::

        worker = Role("worker", IMAGE, ["torchrun", "train.py"], replicas=count.output, gpu=1)
        job_op(Job("train", [worker], queue="research"), backend="volcano")
    """
    step = launcher_step(
        job, backend, image=image, embed_code=embed_code, queue_timeout=queue_timeout
    )
    return adapter().job_op(step)


def install() -> None:
    """Puts our compiler behind ``kfp.compiler.Compiler`` and KFP's client.

    On KFP 2, call it before a pipeline is defined. KFP 2 runs the function when it is decorated,
    and its own setters take any size only from this call on.
    """
    adapter().install()
