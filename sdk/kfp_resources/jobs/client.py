"""Jobs outside a pipeline: submits, finds, follows and resizes them.

It also gives the Role that a pipeline's launcher needs to do the same.
"""

from __future__ import annotations

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kfp_resources.errors import ApiError, Forbidden, NotFound, NotInstalled, ResourceError, quote
from kfp_resources.files.packages import dump_yaml
from kfp_resources.jobs.backends import JOB_LABEL, NAME_LABEL, Backend, backend_named
from kfp_resources.jobs.blueprint import Blueprint, slug
from kfp_resources.jobs.elastic.scaler import load_state, save_state
from kfp_resources.jobs.handle import (
    LOCAL_QUEUES,
    POD_GROUPS,
    WORKLOADS,
    JobHandle,
    LogCursor,
    read_record,
)
from kfp_resources.jobs.status import Worker
from kfp_resources.kube.api import EVENTS, LOGS, PODS, Api, Data, Resource

_ROLE_NAME = "kfp-resources-launcher"
_ROLES = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
_BINDINGS = Resource(_ROLES.api_version, "RoleBinding", "rolebindings")


@dataclass(frozen=True)
class Submission:
    """A job that has no run-time values, ready to be created. It prints as its YAML.

    Attributes:
        manifests: The job's own, and then its companions'. Changes to them are submitted.
    """

    blueprint: Blueprint
    backend: str
    manifests: list[Data]

    @classmethod
    def of(cls, job: Blueprint, backend: str, name: str | None = None) -> Submission:
        """Renders a job under `name`, which by default is its own with a random suffix."""
        longest = len(replace(job, name="x" * 63).unique_name(""))
        if name is not None and name != slug(name, longest):
            raise ResourceError(
                f"{quote(name)} cannot be this job's name",
                f"Use up to {longest} lower-case letters, digits and '-', starting with a letter",
            )
        name = name or job.unique_name(uuid.uuid4().hex)
        return cls(job, backend, backend_named(backend).render(job, name))

    @property
    def resource(self) -> Data:
        """The job's own manifest."""
        return self.manifests[0]

    def create(self, api: Api) -> JobHandle:
        """Creates the job, in its own namespace if it names one."""
        api, backend = api.in_namespace(self.blueprint.namespace), backend_named(self.backend)
        handle = JobHandle(api, backend, self.resource["metadata"]["name"])
        if handle.listed():
            raise ResourceError(
                f"the job {handle.name} exists already", "Cancel it or use another name"
            )
        handle.prepare(self.blueprint, self.resource)
        handle.create(self.manifests)
        return handle

    def __str__(self) -> str:
        return "---\n".join(map(dump_yaml, self.manifests))


@dataclass(frozen=True)
class _Listed(JobHandle):
    """A job as a listing found it. Its pods, Workloads and events are read once for all jobs."""

    found: Data
    lists: dict[str, dict[str, list[Data]]]

    def manifest(self) -> Data:
        return self.found

    def _labelled(self, resource: Resource, key: str, value: str) -> list[Data]:
        grouped = self._list(resource, lambda x: x["metadata"]["labels"][key], labelSelector=key)
        return grouped[value]

    def _events(self, subject: str, selector: str) -> list[Data]:
        grouped = self._list(
            EVENTS, lambda x: x["involvedObject"].get("name"), fieldSelector=selector
        )
        return grouped[subject]

    def _list(
        self, resource: Resource, group_of: Callable[[Data], str], **selectors: str
    ) -> dict[str, list[Data]]:
        if (request := f"{resource.plural} {selectors}") not in self.lists:
            grouped = defaultdict(list)
            for each in self.api.items(resource, **selectors):
                grouped[group_of(each)].append(each)
            self.lists[request] = grouped
        return self.lists[request]


def list_jobs(api: Api, backends: Sequence[str], selector: str = JOB_LABEL) -> list[JobHandle]:
    """Our jobs in the namespace, oldest first, on those backends that are there and may be read.

    Each tells its status as of the listing. `find_job` gives one to follow.
    """
    found, refusals = [], []
    lists: dict[str, dict[str, list[Data]]] = {}
    for backend in map(backend_named, backends):
        try:
            for job in api.items(backend.resource, labelSelector=selector):
                if (name := job["metadata"]["name"]) == job["metadata"]["labels"].get(JOB_LABEL):
                    found.append(_Listed(api, backend, name, job, lists))
        except (NotInstalled, Forbidden) as error:
            refusals.append(error)
    if len(refusals) == len(backends):
        raise refusals[0]
    return sorted(found, key=lambda job: job.manifest()["metadata"]["creationTimestamp"])


def find_job(api: Api, name: str, backends: Sequence[str]) -> JobHandle:
    """The job of this name in the cluster, or else the only one whose `Job` had this name."""
    found = []
    if re.fullmatch(r"\w[-\w. ]*", name):
        found = list_jobs(api, backends, f"{JOB_LABEL}={slug(name)}")
        found = found or list_jobs(api, backends, f"{NAME_LABEL}={slug(name)}")
    if not found:
        raise ResourceError(
            f"there is no job {quote(name)} in the namespace {api.namespace}",
            "See `kfp-resources job list`",
        )
    if len(found) > 1:
        names = ", ".join(f"{each.name} ({each.backend.name})" for each in found)
        raise ResourceError(f"{quote(name)} could be any of {names}", "Name one, or its backend")
    return JobHandle(api, found[0].backend, found[0].name)


def read_logs(
    handle: JobHandle, chosen: Callable[[Worker], bool], since: str = "", *, follow: bool = False
) -> Iterator[tuple[Worker, str]]:
    """What some workers have printed, one pod after another. `follow` waits until one succeeds."""
    cursors: dict[str, LogCursor] = {}
    while True:
        status = handle.status()
        workers = list(filter(chosen, status.workers))
        is_last = not follow or status.is_final or any(w.phase == "Succeeded" for w in workers)
        for worker in (each for each in workers if "containerID" in each.container_status):
            cursor = cursors.setdefault(worker.pod["metadata"]["uid"], LogCursor(since))
            try:
                for line in cursor.read(handle.api, worker, follow=not is_last):
                    yield worker, line
            except ApiError as error:
                if not isinstance(error, NotFound) and (is_last or not error.is_transient):
                    raise
        if is_last:
            return
        time.sleep(1)


def set_size(handle: JobHandle, replicas: int | None) -> None:
    """Holds an elastic job at a size or, with None, hands it back to the scaling loop."""
    while True:  # Until nothing else has changed the job in between.
        manifest = handle.manifest()
        if not (elastic := read_record(manifest)["elastic"]):
            raise ResourceError(
                f"the job {handle.name} is not elastic", "Submit it with elastic bounds"
            )
        state = load_state(handle, manifest)
        if replicas is None:
            if state.condition != "Manual":
                return
            state = state.resized(state.current_replicas, "Measuring", "scaling is resumed")
        else:
            _check_size(handle, manifest, elastic, replicas)
            state = state.resized(replicas, "Manual", f"set to {replicas} workers by hand")
        if save_state(handle, manifest, state):
            return


def _check_size(handle: JobHandle, manifest: Data, elastic: Data, replicas: int) -> None:
    low, high = elastic["min_replicas"], elastic["max_replicas"]
    if not low <= replicas <= high:
        raise ResourceError(
            f"{replicas} is outside the job's bounds", f"Use {low} to {high}", field="replicas"
        )
    if (status := handle.backend.status(manifest)) and status.is_final:
        raise ResourceError(f"the job {handle.name} has ended as {status.state}")


def launcher_role(backends: Iterable[Backend], *, queue: bool, elastic: bool) -> Data:
    """The smallest Role for jobs on these backends, with or without a queue and resizing."""
    needs: dict[Resource, list[str]] = {}
    for backend in backends:
        needs[backend.resource] = ["create", "get", "list", "delete", *["patch"] * elastic]
        needs |= {companion: ["create"] for companion in backend.companions}
        needs |= {resource: ["get"] for resource in backend.reads}
        if not backend.uses_kueue:
            needs[POD_GROUPS] = ["get"]
        elif queue:
            needs |= {LOCAL_QUEUES: ["get"], WORKLOADS: ["list"]}
    needs |= {PODS: ["get", "list", "watch"], LOGS: ["get"], EVENTS: ["list"]}
    rules = [
        {"apiGroups": [resource.group], "resources": [resource.plural], "verbs": verbs}
        for resource, verbs in needs.items()
    ]
    return _ROLES.manifest({"name": _ROLE_NAME}) | {"rules": rules}


def role_binding(account: str, namespace: str | None = None) -> Data:
    """Grants that Role to a service account, by default one of the binding's own namespace."""
    subject = {"kind": "ServiceAccount", "name": account}
    return _BINDINGS.manifest({"name": _ROLE_NAME}) | {
        "roleRef": {"apiGroup": _ROLES.group, "kind": "Role", "name": _ROLE_NAME},
        "subjects": [subject | ({"namespace": namespace} if namespace else {})],
    }
