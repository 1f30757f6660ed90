"""A job as the user describes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

Value = Any
"""A literal, a run-time value, an f-string over them or, where a number fits, a formula."""

# These classes have no __eq__, because comparing one of KFP's values is always truthy.


@dataclass(frozen=True, eq=False)
class Mount:
    """Something to put into each worker's file system. Give exactly one source.

    Attributes:
        path: Where the worker sees it.
        claim: The name of a PersistentVolumeClaim.
        host_path: A path on the node.
        device: A device on the node. The worker becomes privileged.
        secret: The name of a Secret.
        config_map: The name of a ConfigMap.
        sub_path: The part of the source to mount.

    >>> Mount("/data", claim="imagenet", read_only=True).claim
    'imagenet'
    """

    path: Value
    _: KW_ONLY
    claim: Value = None
    host_path: Value = None
    device: Value = None
    secret: Value = None
    config_map: Value = None
    sub_path: Value = None
    read_only: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class PodSettings:
    """What a `Job` may set for all of its pods, and a `Role` add to or override for its own.

    Attributes:
        env: Variables. A value may also be a ``valueFrom`` source, such as
            ``{"secretKeyRef": {"name": "hub", "key": "token"}}``.
        mounts: `Mount` objects, or a mapping from path to claim.
        tolerations: As Kubernetes writes them, or ``V1Toleration`` objects.
        labels: A job's go on the job itself as well as on its pods.
        annotations: Likewise.
    """

    env: Mapping[str, Value] | None = None
    mounts: Sequence[Mount | Mapping[str, Value]] | Mapping[str, Value] | None = None
    node_selector: Mapping[Value, Value] | None = None
    tolerations: Sequence[Any] | None = None
    labels: Mapping[str, Value] | None = None
    annotations: Mapping[str, Value] | None = None
    service_account: Value = None
    image_pull_policy: str | None = None
    image_pull_secrets: Sequence[Value] | None = None


@dataclass(frozen=True, eq=False)
class Role(PodSettings):
    """A set of like workers. It is checked when it goes into a `Job`.

    Sizes are as in `set_resources`: one value sets both request and limit, and a pair is
    ``(request, limit)``. See `PodSettings` for ``env``, ``mounts`` and the rest.

    Attributes:
        command: A list. No shell reads it. None runs the image's entry point.
        replicas: How many workers. A role may have 0, so long as the job has a worker.
        args: More arguments, after the command.
        shm: The size of ``/dev/shm``, or True for as much as the memory limit allows.
        requests: Other resources by name, such as ``{"hugepages-2Mi": "1Gi"}``.
        limits: Likewise. Devices need only be named here.
        ports: A mapping from name to number, or a list of numbers.

    >>> Role("worker", "pytorch/pytorch", ["torchrun", "train.py"], replicas=4, gpu=1).replicas
    4
    """

    name: str
    image: Value
    command: Sequence[Value] | None = None
    replicas: Value = 1
    _: KW_ONLY
    args: Sequence[Value] | None = None
    cpu: Value = None
    memory: Value = None
    gpu: Value = None
    gpu_vendor: Value = None
    ephemeral_storage: Value = None
    shm: Value = None
    requests: Mapping[str, Value] | None = None
    limits: Mapping[str, Value] | None = None
    ports: Mapping[str, Value] | Sequence[Value] | None = None
    working_dir: Value = None


@dataclass(frozen=True, eq=False)
class Elastic:
    """Lets a ``torchrun`` job find its own number of workers.

    Attributes:
        nproc_per_node: A count, or ``auto``, ``cpu`` or ``gpu``.
        rdzv_backend: ``c10d``, ``etcd`` or ``etcd-v2``.
        rdzv_endpoint: ``host`` or ``host:port``. By default, the first worker.
        rdzv_conf: More rendezvous settings, such as ``{"last_call_timeout": 5}``.
        max_restarts: How often torchrun may restart its processes. Shrinking uses one up.
        pattern: A regular expression for a batch's latency in the first worker's log: the group
            named ``latency``, or else the first. By default, PyTorch's ImageNet example's format.
        warmup: How many latencies to skip after each resize.
        window: How many latencies to take the median of.
        margin: The gain in throughput that more workers must bring; 0.05 is 5%.
        pending_grace: How long new workers may stay Pending before they are given back.
        retry_after: How long after that to ask for them again.
        fixed_global_batch: Whether the workers share one batch, rather than each having its own.

    >>> Elastic(1, 8, pattern=r"step took ([0-9.]+)s").max_replicas
    8
    """

    min_replicas: Value
    max_replicas: Value
    _: KW_ONLY
    nproc_per_node: Value = 1
    rdzv_backend: Value = "c10d"
    rdzv_endpoint: Value = None
    rdzv_conf: Mapping[str, Value] | None = None
    max_restarts: Value = 20
    pattern: Value = None
    warmup: Value = 3
    window: Value = 20
    margin: Value = 0.05
    pending_grace: Value = 60
    retry_after: Value = 300
    fixed_global_batch: bool = False


@dataclass(frozen=True, eq=False)
class Job(PodSettings):
    """Workers that run together. See `PodSettings` for ``env``, ``mounts`` and the rest.

    A length of time is a number of seconds, text such as ``30m``, or a ``timedelta``.

    Attributes:
        name: The stem of the job's name in the cluster; each run adds a suffix.
        roles: The first worker of the first role has rank 0.
        retries: How many failures the job survives.
        queue: Volcano's queue on ``volcano``, and Kueue's LocalQueue elsewhere. Empty for none.
        priority_class: A WorkloadPriorityClass under Kueue, and otherwise a PriorityClass.
        namespace: By default, that of whoever submits it.
        queue_timeout: How long the job may wait for its first worker to start. It is then deleted.
        ttl: How long a finished job is kept. By default, as long as its run.

    Raises:
        ResourceError: If a literal in it is wrong.

    >>> Job("train", [Role("worker", "busybox", ["true"], memory="4 gigs")])
    Traceback (most recent call last):
    kfp_resources.errors.ResourceError: step 'train', role 'worker', memory request: ...
    """

    name: Value
    roles: Sequence[Role]
    retries: Value = 0
    _: KW_ONLY
    queue: Value = None
    priority_class: Value = None
    elastic: Elastic | None = None
    namespace: Value = None
    queue_timeout: Value = None
    ttl: Value = None

    def __post_init__(self) -> None:
        from kfp_resources.jobs.outline import Outline  # It imports these classes.

        Outline(self).blueprint()
