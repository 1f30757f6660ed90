"""A job in a cluster, for the launcher and the command line alike."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from kfp_resources.errors import ApiError, Forbidden, NotFound, NotInstalled, ResourceError
from kfp_resources.jobs import waiting
from kfp_resources.jobs.backends.base import (
    JOB_LABEL,
    KUEUE_QUEUE,
    RECORD_ANNOTATION,
    RECORD_VERSION,
    ROLE_LABEL,
    Backend,
)
from kfp_resources.jobs.logs import split_lines
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.kube.api import PODS, Api, Data

_WATCH_SECONDS = 300
_LARGEST_POD = 2**22


@dataclass(frozen=True)
class JobHandle:
    """One job, which need not exist yet."""

    api: Api
    backend: Backend
    name: str

    def create(self, manifests: list[Data], *, is_new: bool = True) -> None:
        """Creates what `Backend.render` gave. It leaves what exists, so it can be repeated.

        Args:
            is_new: Whether no earlier launcher made the job. If a companion of a new job is
                refused, the job is deleted, since it would hang.
        """
        job, *companions = manifests
        try:
            job = self._create_job(job) if is_new else self.manifest()
            try:
                self._create_companions(job, companions)
            except ApiError as error:
                if is_new and not error.is_transient:
                    self.delete()
                raise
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
        pods = self.api.items(PODS, labelSelector=f"{JOB_LABEL}={self.name}")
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
            labelSelector=f"{JOB_LABEL}={self.name}",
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

    def _create_companions(self, job: Data, companions: list[Data]) -> None:
        owner = {key: job[key] for key in ("apiVersion", "kind")}
        owner |= {"name": self.name, "uid": job["metadata"]["uid"]}
        for resource, companion in zip(self.backend.companions, companions, strict=True):
            owned = companion | {"metadata": companion["metadata"] | {"ownerReferences": [owner]}}
            try:
                self.api.call("create", resource, body=owned)
            except ApiError as error:
                if error.status != 409:
                    raise

    def _explained(self, status: Status | None, manifest: Data, workers: list[Worker]) -> Status:
        if status is None:
            started = {w.label for w in workers if w.phase in ("Running", "Succeeded", "Failed")}
            counted = self.backend.progress(manifest).started
            # Kueue may have admitted fewer workers than the job was submitted with.
            needed = min(read_record(manifest)["workers"], self.backend.replicas(manifest))
            if max(len(started), counted) >= needed:
                return Status("Running")
            return waiting.pending_status(self.api, self.backend, manifest, workers)
        if status.state == "Queued" and _is_queued(manifest):
            return waiting.kueue_status(self.api, self.backend, manifest)
        return status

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
