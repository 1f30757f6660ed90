"""A module for each system that can run a job, and here what they all do alike."""

from __future__ import annotations

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Literal, get_args

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup, slug
from kfp_resources.jobs.status import Progress, Status
from kfp_resources.jobs.torchrun import check_counts, variables
from kfp_resources.kube.api import Api, Data, Resource

JOB_LABEL = "kfp-resources/job"  # Its name in the cluster.
NAME_LABEL = "kfp-resources/name"  # The name that the user gave it, without the suffix.
ROLE_LABEL = "kfp-resources/role"
# The roles, worker count and elastic settings, for commands that are given only a name.
RECORD_ANNOTATION = "kfp-resources/record"
RECORD_VERSION = 1

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
KUEUE = "kueue.x-k8s.io"
KUEUE_QUEUE = f"{KUEUE}/queue-name"

BackendName = Literal["job", "jobset", "volcano", "pytorchjob", "trainjob"]
NAMES: tuple[BackendName, ...] = get_args(BackendName)


class Backend(ABC):
    """Renders a job for one system, and reads that system's status.

    Attributes:
        name: What users call it.
        resource: The kind of object that it makes.
        index_keys: The labels or annotations of a pod whose sum is its index within its role.
        success_condition: The type of the condition that a job has once it has succeeded.
        companions: The other kinds that it makes, which the job then owns.
        reads: The kinds that `fit_to_cluster` gets from the job's namespace.
        uses_kueue: Whether a queue is Kueue's.
        kueue_integration: What Kueue's configuration calls its kind.
        create_options: The query of the request that creates the job.
        takes_roles: Whether a job may have several.
        takes_runtime: Whether a job may name a runtime.
        takes_init_containers: Whether a role's pods may have any.
        size_paths: JSON pointers to the fields that hold an elastic job's number of workers.
            With none, it cannot resize.
    """

    name: str
    resource: Resource
    index_keys: Sequence[str]
    success_condition = "Complete"
    companions: tuple[Resource, ...] = ()
    reads: tuple[Resource, ...] = ()
    uses_kueue = True
    kueue_integration = ""
    create_options: Mapping[str, str] = {}
    takes_roles = True
    takes_runtime = False
    takes_init_containers = True
    size_paths: Sequence[str] = ()

    def render(self, job: Blueprint, name: str) -> list[Data]:
        """The job's manifest, followed by those of its companions.

        Raises:
            ResourceError: If the job asks for something that this backend cannot do.
        """
        if job.runtime and not self.takes_runtime:
            raise self.refuse("runtime", "has no runtimes", "Use backend='trainjob'")
        if len(job.groups) > 1 and not self.takes_roles:
            problem = f"has one pod template, so it cannot run {len(job.groups)} roles"
            raise self.refuse("roles", problem, "Use backend='jobset' or 'volcano'")
        if job.elastic and not self.size_paths:
            remedy = "Use backend='job', 'volcano' or 'pytorchjob'"
            raise self.refuse("elastic", "cannot resize a running job", remedy)
        check_counts(job)
        record = {
            "version": RECORD_VERSION,
            "roles": [group.name for group in job.groups],
            "workers": job.elastic["min_replicas"] if job.elastic else job.workers,
            "elastic": job.elastic,
            **({"attempt": job.attempt} if job.on_oom else {}),
        }
        labels = job.labels | {JOB_LABEL: name, NAME_LABEL: slug(job.name)}
        if job.queue and self.uses_kueue:
            labels[KUEUE_QUEUE] = job.queue
            if job.priority_class:
                labels[f"{KUEUE}/priority-class"] = job.priority_class
        annotations = job.annotations | {RECORD_ANNOTATION: json.dumps(record)}
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        manifests = self.complete(job, name, self.resource.manifest(metadata))
        if job.elastic and KUEUE_QUEUE in labels:
            self.allow_resizing_in_queue(manifests[0])
        if job.namespace:
            for manifest in manifests:
                manifest["metadata"]["namespace"] = job.namespace
        return manifests

    @abstractmethod
    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        """Gives the manifest its spec, and returns it with its companions."""

    @abstractmethod
    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        """Each role's number of workers and pod template."""

    @abstractmethod
    def progress(self, manifest: Data) -> Progress:
        """What the job's own status says of its workers."""

    def status(self, manifest: Data) -> Status | None:
        """The job's state if it has ended or is held back; None if its pods tell."""
        held, spec = conditions(manifest), manifest["spec"]
        if "Failed" in held:
            return Status("Failed", explain(held["Failed"]))
        if self.success_condition in held:
            return Status("Succeeded")
        is_suspended = spec.get("runPolicy", spec).get("suspend")
        return Status("Queued", "it is suspended") if is_suspended else None

    def fit_to_cluster(self, api: Api, job: Blueprint, manifest: Data) -> None:  # noqa: B027
        """Changes what in a manifest depends on the cluster, just before it is created."""

    def allow_resizing_in_queue(self, manifest: Data) -> None:
        """Makes an elastic job fit for Kueue."""
        raise self.refuse(
            "elastic",
            "cannot resize under Kueue, which would stop and requeue the job",
            "Use backend='job', or no queue in a namespace with no LocalQueue named default",
        )

    def children(self, manifest: Data) -> list[str]:
        """The name of a Job that makes each role's pods, if the job does not make them itself."""
        return []

    def replicas(self, manifest: Data) -> int:
        """How many workers the job is to have now."""
        return sum(int(count) for count, _ in self.templates(manifest))

    def index(self, pod: Data) -> int:
        """A worker's index within its role."""
        marks = pod["metadata"]["labels"] | pod["metadata"].get("annotations", {})
        return sum(int(marks.get(key, 0)) for key in self.index_keys)

    def worker_template(
        self,
        job: Blueprint,
        group: WorkerGroup,
        name: str,
        host: str,
        index: Data,
        rank: Data | Count | None,
    ) -> Data:
        """A role's pod template, ready to run.

        Args:
            name: The job's name in the cluster.
            host: The first worker's address.
            index: The source of the worker's index within its role.
            rank: The value or source of its rank; None if the backend sets that later.
        """
        template = copy.deepcopy(group.template)
        metadata, spec = template["metadata"], template["spec"]
        metadata["labels"] |= {JOB_LABEL: name, ROLE_LABEL: group.name}
        # Istio's sidecar never exits, so the job would never end.
        metadata["annotations"].setdefault("sidecar.istio.io/inject", "false")
        spec["restartPolicy"] = "Never"
        # Under Kueue the priority class is the workload's, which a pod would not find.
        if job.priority_class and not (job.queue and self.uses_kueue):
            spec["priorityClassName"] = job.priority_class
        container = spec["containers"][0]
        # The last lines then outlive the pod, which some controllers delete as soon as it fails.
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        container["env"] = variables(job, group, name, host, index, rank)
        return template

    def run_policy(self, job: Blueprint) -> Data:
        """Two fields that the backends spell alike. Kueue lifts the suspension on admission."""
        fields: Data = {"suspend": True} if job.queue and self.uses_kueue else {}
        return fields | ({"ttlSecondsAfterFinished": job.ttl} if job.ttl else {})

    def refuse(self, field: str, problem: str, remedy: str) -> ResourceError:
        return ResourceError(f"the backend '{self.name}' {problem}", remedy, field=field)


def conditions(manifest: Data, value: str = "True") -> dict[str, Data]:
    """The conditions that have a given value, by type."""
    listed = manifest.get("status", {}).get("conditions") or []
    return {each["type"]: each for each in listed if each.get("status") == value}


def count(counters: Data, *keys: str) -> int:
    """The sum of some counters of a status, which leaves out those that are zero."""
    return sum(counters.get(key) or 0 for key in keys)


def explain(condition: Data) -> str:
    return ": ".join(filter(None, [condition.get("reason"), condition.get("message")]))


def backend_named(name: str) -> Backend:
    """Imports a backend only when it is asked for, since a step carries the code of just one."""
    if not isinstance(name, str) or name not in NAMES:
        raise ResourceError(
            f"{quote(name)} is not a backend", f"Use one of {', '.join(NAMES)}", field="backend"
        )
    backend: Backend = import_module(f"{__name__}.{name}").BACKEND
    return backend
