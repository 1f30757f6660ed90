"""A job as the user describes it, checked as it is made."""

from __future__ import annotations

from dataclasses import dataclass

from kfp_resources.jobs.backends import BackendName
from kfp_resources.jobs.outline import Outline
from kfp_resources.jobs.spec import Duration, Elastic, JobSpec, Mount, Role

__all__ = ["BackendName", "Duration", "Elastic", "Job", "Mount", "Role"]


@dataclass(frozen=True, eq=False)
class Job(JobSpec):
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
        on_oom: Has the job submitted again when a worker is killed for lack of memory, with more
            for each role that has a memory limit.
        runtime: For ``trainjob``, a ClusterTrainingRuntime's name or ``TrainingRuntime/NAME``.
            By default, ``torch-distributed``.

    Raises:
        ResourceError: If a literal in it is wrong.

    >>> Job("train", [Role("worker", "busybox", ["true"], memory="4 gigs")])
    Traceback (most recent call last):
    kfp_resources.errors.ResourceError: step 'train', role 'worker', memory request: ...
    """

    def __post_init__(self) -> None:
        Outline(self).blueprint()
