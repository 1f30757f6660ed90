"""A job in a cluster: creates and deletes it, tells why it waits, and reads its logs.

The launcher, the command line and the TorchX scheduler all go through this.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from kfp_resources.errors import ApiError, Forbidden, NotFound, NotInstalled, ResourceError
from kfp_resources.jobs.backends import (
    JOB_LABEL,
    KUEUE,
    KUEUE_QUEUE,
    RECORD_ANNOTATION,
    RECORD_VERSION,
    ROLE_LABEL,
    Backend,
    conditions,
    explain,
)
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.kube.api import EVENTS, LOGS, PODS, Api, Data, Resource

Answer = TypeVar("Answer")

_WATCH_SECONDS = 300
_LARGEST_POD = 2**22

LOCAL_QUEUES = Resource(f"{KUEUE}/v1beta2", "LocalQueue", "localqueues", "Kueue")
WORKLOADS = Resource(f"{KUEUE}/v1beta2", "Workload", "workloads", "Kueue")
POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", "Volcano")
_VOLCANO_QUEUES = Resource(POD_GROUPS.api_version, "Queue", "queues", "Volcano", False)

LONGEST_LINE = 2**16
_IDLE_SECONDS = 300
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)[.\d]*(Z|[-+]\d\d:\d\d) ?")


@dataclass(frozen=True)
class JobHandle:
    """One job, which need not exist yet."""

    api: Api
    backend: Backend
    name: str

    def prepare(self, job: Blueprint, manifest: Data) -> None:
        """Fits a new job to the cluster. Refuses a queue in which it would wait for ever."""
        try:
            if job.queue and self.backend.uses_kueue:
                _from_kueue(LOCAL_QUEUES, lambda kind: self.api.call("get", kind, job.queue))
            elif job.queue:
                # No Role can grant this. Without it, Volcano's webhook is what names the queue.
                with suppress(Forbidden, NotInstalled):
                    self.api.call("get", _VOLCANO_QUEUES, job.queue)
        except NotFound:
            missing = f"LocalQueue '{job.queue}' in the namespace {self.api.namespace}"
            if not self.backend.uses_kueue:
                missing = f"Volcano queue '{job.queue}'"
            remedy = "Create it or name another"
            raise ResourceError(f"there is no {missing}", remedy, field="queue") from None
        self.backend.fit_to_cluster(self.api, job, manifest)

    def create(self, manifests: list[Data], *, is_new: bool = True) -> None:
        """Creates what `Backend.render` gave. It leaves what exists, so it can be repeated.

        Args:
            is_new: Whether no earlier launcher made the job. If a companion of a new job is
                refused, the job is deleted, since it would hang.
        """
        job, *companions = manifests
        try:
            job = self._create_job(job) if is_new else self.manifest()
            self._create_companions(job, companions, is_new)
        except ApiError as error:
            if error.is_transient:  # Its workers may have started meanwhile, so it is not deleted.
                error.problem += f"; the job {self.name} may have been created all the same"
                error.remedy = f"Once the cluster answers, `kfp-resources job cancel {self.name}`"
            raise

    def manifest(self) -> Data:
        return self.api.call("get", self.backend.resource, self.name)

    def listed(self) -> Data | None:
        """The job's manifest, if it is there. A 404 may be false, and a list is not."""
        found = self.api.items(self.backend.resource, fieldSelector=f"metadata.name={self.name}")
        return found[0] if found else None

    def delete(self, if_still: Data | None = None) -> bool:
        """Deletes the job with its pods and companions, and tells whether it did.

        Args:
            if_still: The job's manifest. If it has changed since, the job is kept.
        """
        options: Data = {"propagationPolicy": "Background"}
        if if_still:
            options["preconditions"] = {"resourceVersion": if_still["metadata"]["resourceVersion"]}
        try:
            self.api.call("delete", self.backend.resource, self.name, options)
        except ApiError as error:
            if error.status not in (404, 409) or (error.status == 404 and self.listed()):
                raise
            return False
        return True

    def status(self) -> Status:
        manifest: Data | None
        try:
            manifest = self.manifest()
        except NotFound:
            manifest = self.listed()
        if not manifest or "deletionTimestamp" in manifest["metadata"]:
            return Status("Deleted", "it was deleted before its end was seen")
        roles = read_record(manifest)["roles"]
        pods = self._labelled(PODS, JOB_LABEL, self.name)
        # A cancelled job of the same name may have left pods, with roles of its own.
        pods = [pod for pod in pods if pod["metadata"]["labels"].get(ROLE_LABEL) in roles]
        pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
        workers = sorted(map(self._worker, pods), key=lambda w: (roles.index(w.role), w.index))
        status = self.backend.status(manifest)
        try:
            status = self._explained(status, manifest, workers)
        except (Forbidden, NotInstalled) as error:
            status = Status(status.state if status else "Pending", f"cannot tell why, as {error}")
        return replace(status, workers=tuple(workers), manifest=manifest)

    def watch_workers(self) -> Iterator[Worker]:
        """Each worker as it is now, and again at each change, until the connection ends."""
        pieces = self.api.stream(
            "watch",
            PODS,
            timeout=_WATCH_SECONDS + 10,
            watch=1,
            timeoutSeconds=_WATCH_SECONDS,
            labelSelector=f"{JOB_LABEL}={self.name},{ROLE_LABEL}",
        )
        for line in split_lines(pieces, _LARGEST_POD):
            event = json.loads(line)
            if event["type"] != "ERROR":
                yield self._worker(event["object"])

    def _create_job(self, job: Data) -> Data:
        resource, options = self.backend.resource, self.backend.create_options
        if read_record(job)["elastic"] and self.backend.uses_kueue and not _is_queued(job):
            # Kueue puts a job with no queue into the LocalQueue named default, if there is one.
            trial = self.api.call("create", resource, body=job, dryRun="All")
            if _is_queued(trial):
                self.backend.allow_resizing_in_queue(job)
        try:
            return self.api.call("create", resource, body=job, **options)
        except ApiError as error:
            try:  # Not only on a conflict: a full quota refuses even what exists.
                return self.manifest()
            except ApiError:
                raise error from None

    def _create_companions(self, job: Data, companions: list[Data], is_new: bool) -> None:
        owner = {key: job[key] for key in ("apiVersion", "kind")}
        owner |= {"name": self.name, "uid": job["metadata"]["uid"]}
        for resource, companion in zip(self.backend.companions, companions, strict=True):
            owned = companion | {"metadata": companion["metadata"] | {"ownerReferences": [owner]}}
            try:
                self.api.call("create", resource, body=owned)
            except ApiError as error:
                if error.status == 409:
                    continue
                if is_new and not error.is_transient:
                    self.delete()
                raise

    def _explained(self, status: Status | None, manifest: Data, workers: list[Worker]) -> Status:
        if status is None:
            started = {w.label for w in workers if w.phase in ("Running", "Succeeded", "Failed")}
            counted = self.backend.progress(manifest).started
            # Kueue may have admitted fewer workers than the job was submitted with.
            needed = min(read_record(manifest)["workers"], self.backend.replicas(manifest))
            if max(len(started), counted) >= needed:
                return Status("Running")
            return self._pending_status(manifest, workers)
        if status.state == "Queued" and _is_queued(manifest):
            return self._kueue_status(manifest)
        return status

    def _kueue_status(self, manifest: Data) -> Status:
        """What Kueue says of a suspended job."""
        labels = manifest["metadata"]["labels"]
        place = f"in the queue '{labels[KUEUE_QUEUE]}'"
        label, uid = f"{KUEUE}/job-uid", manifest["metadata"]["uid"]
        for workload in _from_kueue(WORKLOADS, lambda kind: self._labelled(kind, label, uid)):
            held, lacking = conditions(workload), conditions(workload, "False")
            if "Finished" in held:
                continue  # Replaced by another, as when an elastic job grows.
            if workload["spec"].get("active") is False:
                why = explain(held.get("Evicted", {}))
                return Status("Failed", f"Kueue has deactivated it. {why}".strip(". "))
            reasons = [f"evicted ({explain(held['Evicted'])})"] if "Evicted" in held else []
            if "QuotaReserved" in lacking:
                reasons.append(lacking["QuotaReserved"]["message"])
            return Status("Queued", "; ".join([place, *reasons]))
        if priority := labels.get(f"{KUEUE}/priority-class"):
            place += f", with the WorkloadPriorityClass '{priority}'"
        return Status(
            "Queued",
            f"{place}; Kueue has made no Workload for it yet. If it makes none, add"
            f" {self.backend.kueue_integration} to integrations.frameworks in Kueue's"
            " configuration",
        )

    def _pending_status(self, manifest: Data, workers: Sequence[Worker]) -> Status:
        """What the pods, Volcano or the events say of a job that lacks workers."""
        pending = [worker for worker in workers if worker.phase == "Pending"]
        for worker in pending:
            if why := worker.why_pending():
                return Status("Pending", f"{worker.label}: {why}")
        name, uid = manifest["metadata"]["name"], manifest["metadata"]["uid"]
        if not workers and not self.backend.uses_kueue:
            with suppress(NotFound):
                group = self.api.call("get", POD_GROUPS, f"{name}-{uid}")
                if group.get("status", {}).get("phase", "Pending") == "Pending":
                    place = f"in the queue '{manifest['spec']['queue']}'"
                    why = self._latest_event([f"{name}-{uid}"], "reason=Unschedulable")
                    return Status("Queued", "; ".join(filter(None, [place, why])))
        subjects = [pending[0].name] if pending else [name, *self.backend.children(manifest)]
        why = self._latest_event(subjects, "type=Warning")
        return Status("Pending", why or "its workers are starting")

    def _latest_event(self, subjects: Sequence[str], selector: str) -> str:
        """About the objects of these names: quotas, mounts and the like."""
        events = [event for name in subjects for event in self._events(name, selector)]
        return explain(max(events, key=lambda event: event.get("lastTimestamp") or "", default={}))

    def _events(self, subject: str, selector: str) -> list[Data]:
        return self.api.items(EVENTS, fieldSelector=f"involvedObject.name={subject},{selector}")

    def _labelled(self, resource: Resource, key: str, value: str) -> list[Data]:
        return self.api.items(resource, labelSelector=f"{key}={value}")

    def _worker(self, pod: Data) -> Worker:
        metadata = pod["metadata"]
        phase = "Terminating" if "deletionTimestamp" in metadata else pod["status"]["phase"]
        return Worker(
            metadata["name"], metadata["labels"][ROLE_LABEL], self.backend.index(pod), phase, pod
        )


def _is_queued(manifest: Data) -> bool:
    return KUEUE_QUEUE in manifest["metadata"]["labels"]


def read_record(manifest: Data, key: str = RECORD_ANNOTATION) -> Data:
    """Reads an annotation in which we keep JSON."""
    metadata = manifest["metadata"]
    with suppress(KeyError, ValueError, TypeError):
        record: Data = json.loads(metadata["annotations"][key])
        if record["version"] == RECORD_VERSION:
            return record
    raise ResourceError(
        f"the job {metadata['name']} has no {key} annotation of format {RECORD_VERSION}",
        "Use the version of kfp-resources that submitted it",
    )


def _from_kueue(resource: Resource, ask: Callable[[Resource], Answer]) -> Answer:
    try:
        return ask(resource)
    except NotInstalled:  # Before 0.15.
        return ask(resource._replace(api_version=f"{KUEUE}/v1beta1"))


def split_lines(pieces: Iterable[bytes], longest: int = LONGEST_LINE) -> Iterator[str]:
    """Whole lines, each cut to `longest` bytes.

    >>> list(split_lines([b"one\\ntw", b"o\\nthree"], longest=4))
    ['one', 'two', 'thre']
    """
    rest = b""
    for piece in pieces:
        *lines, rest = (line[:longest] for line in (rest + piece).split(b"\n"))
        for line in lines:
            yield line.decode(errors="replace")
    if rest:
        yield rest.decode(errors="replace")


class LogCursor:
    """A place in one pod's log.

    The API resumes only at a whole second, so a place is a second and a count of its lines.
    """

    def __init__(self, since: str = "") -> None:
        self._second = since
        self._count = 0

    def read(self, api: Api, worker: Worker, *, follow: bool = False) -> Iterator[str]:
        """The lines since the last call; with `follow`, until the container ends."""
        query = {"container": worker.container, "timestamps": "true", "follow": str(follow).lower()}
        if self._second:
            query["sinceTime"] = self._second
        start, seen = self._second, self._count
        timeout = _IDLE_SECONDS if follow else 20
        for line in split_lines(api.stream("get", LOGS, worker.name, None, timeout, **query)):
            if not (stamp := _STAMP.match(line)):
                continue  # The kubelet's own words, such as that the container is gone.
            second = stamp[1] + stamp[2]
            if second == start and seen:
                seen -= 1
                continue
            if second > self._second:
                self._second, self._count = second, 0
            self._count += second == self._second
            yield line[stamp.end() :].rstrip("\r")
