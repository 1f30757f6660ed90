"""The program of a job step: it submits the job, stays with it, and cleans up if it is stopped."""

from __future__ import annotations

import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kfp_resources.errors import ApiError, Forbidden, NotFound, ResourceError, Stopped
from kfp_resources.jobs.backends.base import JOB_LABEL, KUEUE_QUEUE
from kfp_resources.jobs.blueprint import Blueprint, digest
from kfp_resources.jobs.handle import JobHandle
from kfp_resources.jobs.invocation import Invocation
from kfp_resources.jobs.monitor import Monitor
from kfp_resources.jobs.status import Status
from kfp_resources.jobs.waiting import check_queue
from kfp_resources.kube.api import PODS, Api, Data
from kfp_resources.kube.connection import find_cluster

STEP = "kfp-resources/step"  # A label that every attempt of one step of one run shares.

_PATIENCE = 1800
_PATIENCE_WHEN_LEAVING = 20  # A pod has 30 seconds to stop.
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_SPEAKING = threading.Lock()


def say(line: str) -> None:
    with _SPEAKING:  # Unbuffered: Python aborts on exit if a thread holds stdout's buffer.
        os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))


class Launcher:
    """Runs one job step. `handle` is set as soon as there may be a job to delete."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self.handle: JobHandle | None = None

    def run(self) -> Status:
        self.write("name", "")  # Argo would report a missing output rather than the error.
        self.write("ui-metadata", '{"outputs": []}')
        job = Blueprint.of(self._call.outline, self._call.inputs)
        self._call.backend.render(job, job.name)  # Refuses a bad job before connecting.
        home = replace(find_cluster(prefer_pod=True), patience=_PATIENCE, on_retry=say)
        handle, may_have_run = self._submit(home, job)
        queue_timeout = None if may_have_run else job.queue_timeout
        monitor = Monitor(handle, say)
        if not job.elastic:
            return monitor.wait(queue_timeout)

        from kfp_resources.jobs.elastic.scaler import Scaler  # Only elastic steps carry it.

        scaler = Scaler(handle, job.elastic, say)
        try:
            return monitor.wait(queue_timeout, scaler.step)
        finally:
            say(scaler.summary())
            self.write("ui-metadata", scaler.ui_metadata())

    def write(self, output: str, text: str) -> None:
        if output in self._call.outputs:
            path = Path(self._call.outputs[output])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def abandon(self) -> None:
        """Deletes the job, since nobody would be left to look after it."""
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if self.handle:
            api = replace(self.handle.api, patience=_PATIENCE_WHEN_LEAVING)
            try:
                replace(self.handle, api=api).delete()
                say(f"No job {self.handle.name} is left behind")
            except ApiError as error:
                say(f"The job {self.handle.name} could not be deleted: {error}")

    def _submit(self, home: Api, job: Blueprint) -> tuple[JobHandle, bool]:
        """Creates the job or resumes an earlier attempt's, which may have run unobserved."""
        api, backend = home.in_namespace(job.namespace), self._call.backend
        pod = self._own_pod(home)
        # Argo names each attempt's node after its step and loop items, and ends with "(attempt)".
        node = pod.get("annotations", {}).get("workflows.argoproj.io/node-name", pod["name"])
        step = digest(" ".join([self._call.run, job.name, re.sub(r"\(\d+\)$", "", node)]))
        name = job.unique_name(f"{step} {pod['name']} {pod.get('uid')}")
        earlier = [
            each["metadata"]["name"]
            for each in api.items(backend.resource, labelSelector=f"{STEP}={step},{JOB_LABEL}")
        ]
        may_have_run = False
        for other in earlier:
            status = JobHandle(api, backend, other).status()
            if status.state not in ("Failed", "Deleted"):
                name, may_have_run = other, bool(job.elastic) or _was_interrupted(status)
        if name not in earlier:
            check_queue(api, backend, job)
        manifests = backend.render(job, name)
        manifests[0]["metadata"]["labels"][STEP] = step
        if api.namespace == home.namespace:  # An owner must be in the job's namespace.
            manifests[0]["metadata"]["ownerReferences"] = [
                {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
                for owner in pod.get("ownerReferences", [])
            ]
        self.handle = JobHandle(api, backend, name)
        self.write("name", name)
        self.handle.create(manifests)
        verb = "Resumed" if name in earlier else "Submitted"
        say(f"{verb} {backend.resource.full_name}/{name} in the namespace {api.namespace}")
        return self.handle, may_have_run

    def _own_pod(self, home: Api) -> Data:
        """Its metadata, which has the Workflow's real UID; KFP gives the step the run's ID."""
        name = self._call.pod or os.environ.get("KFP_POD_NAME") or socket.gethostname()
        metadata = {"name": name}
        try:
            metadata = home.call("get", PODS, name)["metadata"]
        except Forbidden as error:
            say(f"A retry of this step would not find its job: {error}")
        except NotFound:
            pass  # It is not running in a pod.
        return metadata


def _was_interrupted(status: Status) -> bool:
    """Whether a job was suspended after it was let run. That leaves no pod and no count behind."""
    metadata = status.manifest["metadata"]
    is_admitted = KUEUE_QUEUE in metadata["labels"] and status.state != "Queued"
    # Creation is the first generation of its spec, and admission by Kueue the second.
    return bool(metadata["generation"] > (2 if is_admitted else 1))


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the step's exit status."""
    launcher = Launcher(Invocation.parse(sys.argv[1:] if arguments is None else arguments))
    for number in _SIGNALS:
        signal.signal(number, _stop)
    try:
        status = launcher.run()
    except (ResourceError, Stopped) as error:
        launcher.abandon()
        status = Status("Deleted" if isinstance(error, Stopped) else "Failed", str(error))
    launcher.write("state", status.state)
    report = f"Job {launcher.handle.name}: {status}" if launcher.handle else str(status)
    say(report)
    if status.state == "Succeeded":
        return 0
    with suppress(OSError), Path("/dev/termination-log").open("r+b") as file:
        # Argo shows this as the step's message. Of a longer one the kubelet keeps only the end.
        file.write(report.encode(errors="replace")[:4000])
    return 1


def _stop(number: int, frame: object) -> None:
    raise Stopped("the step was stopped")


if __name__ == "__main__":
    sys.exit(main())
