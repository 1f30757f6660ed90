"""The parts of a job, as the user describes them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, Protocol

from kfp_resources.sizes.formula import SizeValue
from kfp_resources.sizes.mark import SizeOrPair, TextOrChoice

Value = SizeValue | PathLike[str]
"""A literal, a run-time value, an f-string over them or a formula."""
PathValue = TextOrChoice | PathLike[str]
Duration = SizeValue | timedelta
"""A number of seconds, text such as ``30m``, or a ``timedelta``."""


class KubernetesObject(Protocol):
    """One of the `kubernetes` package's models, such as ``V1Toleration``."""

    def to_dict(self) -> Mapping[str, object]: ...


AsInKubernetes = Mapping[str, object] | KubernetesObject | TextOrChoice
"""A mapping as Kubernetes writes it, one of its models, or a run-time value that holds JSON."""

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

    path: PathValue
    _: KW_ONLY
    claim: TextOrChoice | None = None
    host_path: PathValue | None = None
    device: PathValue | None = None
    secret: TextOrChoice | None = None
    config_map: TextOrChoice | None = None
    sub_path: PathValue | None = None
    read_only: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class PodSettings:
    """What a `Job` may set for all of its pods, and a `Role` add to or override for its own.

    Attributes:
        env: Variables. A value may also be a ``valueFrom`` source, such as
            ``{"secretKeyRef": {"name": "hub", "key": "token"}}``.
        mounts: `Mount` objects, or a mapping from path to claim.
        node_selector: Labels, whose keys may be run-time values too. This and the next three may
            also be one run-time value, a dict or a list.
        tolerations: As Kubernetes writes them, or ``V1Toleration`` objects.
        affinity: Likewise.
        security_context: Likewise, with a container's keys and a pod's ``fsGroup``,
            ``fsGroupChangePolicy``, ``supplementalGroups`` and ``sysctls``.
        labels: A job's go on the job itself as well as on its pods.
        annotations: Likewise.
    """

    env: Mapping[str, Value | Mapping[str, object]] | None = None
    mounts: Sequence[Mount | Mapping[str, object]] | Mapping[str, TextOrChoice] | None = None
    node_selector: Mapping[Any, Value] | TextOrChoice | None = None
    tolerations: Sequence[AsInKubernetes] | TextOrChoice | None = None
    affinity: AsInKubernetes | None = None
    security_context: AsInKubernetes | None = None
    labels: Mapping[str, Value] | None = None
    annotations: Mapping[str, Value] | None = None
    service_account: TextOrChoice | None = None
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: Sequence[TextOrChoice] | None = None


@dataclass(frozen=True, eq=False)
class Role(PodSettings):
    """A set of like workers. It is checked when it goes into a `Job`.

    Sizes are as in `set_resources`: one value sets both request and limit, and a pair is
    ``(request, limit)``. See `PodSettings` for ``env``, ``mounts`` and the rest.

    Attributes:
        command: A list. No shell reads it. None runs the image's entry point.
        replicas: How many workers, up to 100,000 in all. 0 leaves the role out.
        args: More arguments, after the command.
        gpu_type: A name in the policy's ``gpu_types`` or, with no such table, a value of the label
            ``nvidia.com/gpu.product``.
        shm: The size of ``/dev/shm``, or True for as much as the memory limit allows.
        requests: Other resources by name, such as ``{"hugepages-2Mi": "1Gi"}``.
        limits: Likewise. Devices need only be named here.
        ports: A mapping from name to number, or a list of numbers.
        record: False keeps the recorder out of this role. True says that its image has ``sh``.

    >>> Role("worker", "pytorch/pytorch", ["torchrun", "train.py"], replicas=4, gpu=1).replicas
    4
    """

    name: str
    image: TextOrChoice
    command: Sequence[Value] | None = None
    replicas: SizeValue = 1
    _: KW_ONLY
    args: Sequence[Value] | None = None
    cpu: SizeOrPair | None = None
    memory: SizeOrPair | None = None
    gpu: SizeOrPair | None = None
    gpu_vendor: TextOrChoice | None = None
    gpu_type: TextOrChoice | None = None
    ephemeral_storage: SizeOrPair | None = None
    shm: SizeValue | bool | None = None
    requests: Mapping[str, SizeValue] | None = None
    limits: Mapping[str, SizeValue] | None = None
    ports: Mapping[str, SizeValue] | Sequence[SizeValue] | None = None
    working_dir: PathValue | None = None
    record: bool | None = None


@dataclass(frozen=True, eq=False)
class Elastic:
    """Lets a ``torchrun`` job find its own number of workers.

    Each setting but `fixed_global_batch` may be a run-time value.

    Attributes:
        nproc_per_node: A count, or ``auto``, ``cpu`` or ``gpu``. By default, one for each GPU.
        rdzv_backend: ``c10d``, ``etcd`` or ``etcd-v2``.
        rdzv_endpoint: ``host`` or ``host:port``. By default, the first worker; etcd needs one.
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

    min_replicas: SizeValue
    max_replicas: SizeValue
    _: KW_ONLY
    nproc_per_node: SizeValue | None = None
    rdzv_backend: TextOrChoice = "c10d"
    rdzv_endpoint: TextOrChoice | None = None
    rdzv_conf: Mapping[str, Value] | None = None
    max_restarts: SizeValue = 20
    pattern: TextOrChoice | re.Pattern[str] | None = None
    warmup: SizeValue = 3
    window: SizeValue = 20
    margin: SizeValue = 0.05
    pending_grace: Duration = 60
    retry_after: Duration = 300
    fixed_global_batch: bool = False
