"""A job as the user describes it, in Python or in a file. It is checked as it is made.

A job file is YAML or JSON whose keys are the arguments of `Job`, `Role` and the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import read_document
from kfp_resources.jobs.backends import NAMES, BackendName
from kfp_resources.jobs.outline import Outline
from kfp_resources.jobs.shapes import as_list, as_mapping, one_of
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.spec import Duration, Elastic, JobSpec, Mount, Role
from kfp_resources.jobs.writer import construct, without_empty
from kfp_resources.kube.api import Data
from kfp_resources.sizes.mark import Grow

__all__ = ["BackendName", "Duration", "Elastic", "Job", "Mount", "Role", "in_file", "read_job"]

_DECIMAL = "[0-9]{1,9}([.][0-9]+)?"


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
        on_oom: Has the job submitted again when a worker is killed for lack of memory, or ends
            with one of its ``exit_codes``, with more for each role that has a memory limit.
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


def read_job(path: Path, namespace: str | None = None) -> tuple[Job, str | None]:
    """Returns the job and the backend that the file names under ``backend``, if it names one.

    Args:
        namespace: Replaces the file's.
    """
    document = read_document(path, as_typed=True)
    with in_file(path):
        return _job({**as_mapping(document, ""), **without_empty(namespace=namespace)})


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Names the file in any error raised inside."""
    try:
        with within(str(path)):
            yield
    except ResourceError as error:
        error.step = None  # A file has no steps.
        raise


def _job(fields: Data) -> tuple[Job, str | None]:
    if "apiVersion" in fields:
        raise ResourceError(
            "this is a Kubernetes manifest, not a job file", "Give the job's name and roles"
        )
    backend = fields.pop("backend", None)
    if backend is not None:
        one_of(backend, NAMES, "backend")
    if fields.get("roles") is not None:
        fields["roles"] = [
            construct(Role, role, f"role {i}")
            for i, role in enumerate(as_list(fields["roles"], "roles"), 1)
        ]
    if fields.get("elastic") is not None:
        fields["elastic"] = construct(Elastic, fields["elastic"], "elastic")
    if fields.get("on_oom") is not None:
        fields["on_oom"] = _growth(fields["on_oom"])
    job = construct(Job, fields, "")
    Outline(job).require_literals()  # Refuses a placeholder, such as {{workflow.uid}}.
    return job, backend


def _growth(given: object) -> Grow:
    """Its factor, count and codes must be numbers, and a document keeps each as it was typed."""

    def number(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(number, value))
        if isinstance(value, str) and re.fullmatch(_DECIMAL, value):
            return int(value) if value.isdecimal() else float(value)
        return value

    grow = construct(Grow, given, "on_oom")
    names = ("factor", "retries", "exit_codes")
    return replace(grow, **{name: number(getattr(grow, name)) for name in names})
