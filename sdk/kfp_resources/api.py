"""What a pipeline function calls. Each function reads its arguments and hands them to KFP."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from kfp_resources.errors import ResourceError, blame
from kfp_resources.files.policy import PolicySource, read_policy
from kfp_resources.files.sizes import SizesSource, read_sizes
from kfp_resources.jobs.backends import BackendName
from kfp_resources.jobs.model import Job
from kfp_resources.jobs.spec import Duration
from kfp_resources.jobs.step import launcher_step
from kfp_resources.sizes import formula, terms
from kfp_resources.sizes.formula import ConditionValue, Formula, SizeValue
from kfp_resources.sizes.mark import Grow, Mark, SizeOrPair, TextOrChoice
from kfp_resources.sizes.text import RunTimeValue, Text
from kfp_resources.trace.installed import adapter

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
    gpu_vendor: TextOrChoice | None = None,
    gpu_type: TextOrChoice | None = None,
    node_selector: Mapping[str, TextOrChoice] | None = None,
    ephemeral_storage: SizeOrPair | None = None,
    shm: SizeValue | None = None,
    requests: Mapping[str, SizeValue] | None = None,
    limits: Mapping[str, SizeValue] | None = None,
    on_oom: Grow | None = None,
    expose: bool = False,
    scales_with: SizeValue | None = None,
    record: bool | None = None,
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
        gpu_type: A name in the policy's ``gpu_types`` or, with no such table, a value of the node
            label ``nvidia.com/gpu.product``. Empty text asks for no type.
        node_selector: Labels that the step's node must have, beside any that it already asks for.
        ephemeral_storage: Bytes of local disk. KFP 2 has no place for it.
        shm: The size of /dev/shm, whose contents count as memory. KFP 2 takes only a literal.
        requests: Requests for other resources, by name. KFP 2 has room for one kind of device.
        limits: Limits for other resources, by name.
        on_oom: How to retry with more memory after an out-of-memory kill.
        expose: Whether to tell the step its size in environment variables, and to set
            ``OMP_NUM_THREADS`` and its like to match.
        scales_with: The run-time number, such as the input's size, that a learnt size may follow.
        record: False leaves the step out of ``Compiler(record=True)``. True says that its image has
            ``sh``, where nothing else shows it.

    Raises:
        ResourceError: For a size that is wrong, or that this KFP has no place for.

    Example::

        set_resources(train(), cpu=("500m", 2), memory=quantity(measure().output) * 3)
    """
    with blame(step=adapter().step_name(task)):
        if Text.of(expose).refs:
            problem = f"{Text.of(expose)} is a run-time value, which would always count as true"
            raise ResourceError(problem, "Write True or False", field="expose")
        resources = Mark.of(
            cpu=cpu,
            memory=memory,
            gpu=gpu,
            gpu_vendor=gpu_vendor,
            ephemeral_storage=ephemeral_storage,
            shm=shm,
            requests=requests,
            limits=limits,
            on_oom=on_oom,
            expose=bool(expose),
            gpu_type=gpu_type,
            node_selector=node_selector,
            scales_with=scales_with,
            record=record,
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


def when(condition: ConditionValue, then: SizeValue, otherwise: SizeValue) -> Formula:
    """Chooses between two sizes or texts in the run. The branch not taken cannot fail the step.

    Args:
        condition: A comparison of formulas or run-time values, or a ``bool`` parameter. ``&``,
            ``|`` and ``~`` join them.
        then: A size, a formula or text, for when the condition holds.
        otherwise: The same, for when it does not.

    Example::

        gpus = when((billions > 30) | (model == "mixture"), 8, 1)
    """
    return terms.when(*(adapter().operand(x, "when") for x in (condition, then, otherwise)))


def lookup(
    key: SizeValue | SingleOutputTask,
    table: Mapping[Any, SizeValue],
    default: SizeValue | None = None,
) -> Formula:
    """Picks a size or a text from a table in the run.

    Args:
        key: A pipeline parameter, an output or a loop item.
        table: Sizes, formulas or text, by key. Text matches as text. If any key is a number, a
            number matches however it is written.
        default: What any other key gives. Without it, such a key stops the step.

    Example::

        set_resources(train(), gpu=1, gpu_type=lookup(model, {"8b": "l4", "70b": "h100"}))
    """
    return terms.lookup(adapter().operand(key, "lookup"), table, default)


def length_of(items: RunTimeValue | SingleOutputTask | Formula | Sequence[object]) -> Formula:
    """The number of items that a list has in the run, as a formula.

    Args:
        items: A parameter, an output, a dict's field or a ``dsl.Collected``. Only a list of
            artifacts takes a step to count it.

    Example::

        set_resources(merge(files), memory=length_of(files) * "512Mi" + "1Gi")
    """
    return adapter().length_of(adapter().operand(items, "length_of"))


def size_of(artifact: object, *, image: str | None = None) -> Any:
    """Adds a step whose one output, ``bytes``, is the size of an upstream file or folder.

    Args:
        artifact: Another step's output or, on KFP 2, a list of artifacts such as a
            ``dsl.Collected``, which gives their total.
        image: Any image with ``python3``. By default the policy's ``helper_image``, or else
            ``python:3.12-slim``.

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


def install(
    *, policy: PolicySource = None, sizes: SizesSource = None, record: bool | None = None
) -> None:
    """Puts our compiler behind ``kfp.compiler.Compiler`` and KFP's client.

    Args:
        policy: That compiler's default, so that a site needs no change to each build script.
        sizes: Likewise.
        record: Likewise.

    Raises:
        ResourceError: If the policy or the sizes cannot be read.

    Example::

        kfp_resources.install(policy="/etc/site.yaml", record=True)
    """
    # Read now, so that a later change of folder cannot lose a file.
    site = None if policy is None else read_policy(policy)
    learnt = None if sizes is None else read_sizes(sizes)
    adapter().install(adapter().Compiler.with_defaults(policy=site, sizes=learnt, record=record))
