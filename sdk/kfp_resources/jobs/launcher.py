"""The program of a job step: it submits the job, stays with it, and cleans up if it is stopped."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kfp_resources.errors import ApiError, Forbidden, NotFound, ResourceError, Stopped
from kfp_resources.jobs.backends import JOB_LABEL, KUEUE_QUEUE, Backend, backend_named
from kfp_resources.jobs.blueprint import Blueprint, digest
from kfp_resources.jobs.handle import JobHandle, read_record
from kfp_resources.jobs.status import Status
from kfp_resources.jobs.supervisor import Supervisor
from kfp_resources.jobs.torchrun import warnings_for
from kfp_resources.kube import find_cluster
from kfp_resources.kube.api import PODS, Api, Data

JOB_OPTION = "--job-outline"
INPUT_OPTION = "--input-"
OUTPUT_OPTION = "--output-"
STEP = "kfp-resources/step"  # A label that every job of one step of one run shares.

_PATIENCE = 1800
_PATIENCE_WHEN_LEAVING = 20  # A pod has 30 seconds to stop.
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_SPEAKING = threading.Lock()


@dataclass(frozen=True)
class Invocation:
    """What one run of the launcher is to do: its arguments, which `step` writes.

    Attributes:
        inputs: The run-time values, by their names in the outline.
        outputs: The file for each output.
        run: What tells this run from others.
        pod: The name of the launcher's pod, if the engine can tell it.
    """

    backend: Backend
    outline: Data
    inputs: dict[str, str]
    outputs: dict[str, str]
    run: str
    pod: str

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Invocation:
        """Reads options and values strictly in turn, so that any text can be a value."""
        options = dict(zip(arguments[::2], arguments[1::2], strict=True))

        def starting(prefix: str) -> dict[str, str]:
            return {k.removeprefix(prefix): v for k, v in options.items() if k.startswith(prefix)}

        outline = json.loads(options[JOB_OPTION])
        if "sizes" not in outline["roles"][0]:
            # On demand, since a launcher that travels in its step never meets an older job.
            from kfp_resources.jobs.released import with_marks

            outline = with_marks(outline)
        return cls(
            backend_named(options["--backend"]),
            outline,
            starting(INPUT_OPTION),
            starting(OUTPUT_OPTION),
            options["--run"],
            options.get("--pod", ""),
        )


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
        backend = self._call.backend
        attempts = Blueprint.of(self._call.outline, self._call.inputs).attempts()
        backend.render(attempts[0], attempts[0].name)  # Refuses a bad job before connecting.
        for warning in warnings_for(attempts[0]):
            say(f"Warning: {warning}")
        home = replace(find_cluster(prefer_pod=True), patience=_PATIENCE, on_retry=say)
        step = _Step(self._call, home, attempts[0])
        attempt, earlier = step.earlier_work()
        job, *later = attempts[min(attempt, len(attempts) - 1) :]
        handle = self._submit(step, job, earlier)
        if earlier and (job.elastic or _was_interrupted(earlier)):  # It may have run unobserved.
            job = replace(job, queue_timeout=None)
        supervisor = Supervisor(say)
        try:
            return supervisor.run(handle, [job, *later], partial(self._submit, step))
        finally:
            if supervisor.scaler:
                self.write("ui-metadata", supervisor.scaler.ui_metadata())

    def write(self, output: str, text: str) -> None:
        if output in self._call.outputs:
            path = Path(self._call.outputs[output])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def stop(self) -> bool:
        """Deletes the job, and tells whether it is gone."""
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if not self.handle:  # An earlier launcher's job may be there, not found yet.
            return False
        api = replace(self.handle.api, patience=_PATIENCE_WHEN_LEAVING, patience_when_busy=0)
        try:
            replace(self.handle, api=api).delete()
        except ApiError as error:
            say(f"The job {self.handle.name} could not be deleted: {error}")
            return False
        say(f"No job {self.handle.name} is left behind")
        return True

    def _submit(self, step: _Step, job: Blueprint, earlier: Status | None = None) -> JobHandle:
        """Creates the job, or takes over the one that an earlier launcher made."""
        api, backend = step.api, self._call.backend
        name = earlier.manifest["metadata"]["name"] if earlier else step.job_name(job)
        handle, manifests = JobHandle(api, backend, name), backend.render(job, name)
        if not earlier:
            handle.prepare(job, manifests[0])
            api.call("list", PODS, limit=1)  # Without this permission it could not be followed.
        step.claim(manifests[0]["metadata"])
        self.handle = handle
        self.write("name", name)
        self.handle.create(manifests, is_new=not earlier)
        verb = "Resumed" if earlier else "Submitted"
        what = f"{verb} {backend.resource.full_name}/{name} in the namespace {api.namespace}"
        say(f"{what}, as attempt {job.attempt}" if job.on_oom else what)
        return self.handle


class _Step:
    """One step of one run, which may have had other launchers before this one."""

    def __init__(self, call: Invocation, home: Api, job: Blueprint) -> None:
        self.api = home.in_namespace(job.namespace)
        self._backend = call.backend
        self._job = job
        self._is_home = self.api.namespace == home.namespace
        self._pod = pod = _own_pod(home, call.pod)
        # Argo names a node after its step and loop items, and ends it with "(retry)". KFP 2 has
        # two levels of retries for one step, as in "train(1).executor(0)".
        node = pod.get("annotations", {}).get("workflows.argoproj.io/node-name", pod["name"])
        step = re.sub(r"(\(\d+\)\.executor)?\(\d+\)$", "", node)
        self._label = digest(f"{call.run} {job.name} {step}")

    def job_name(self, job: Blueprint) -> str:
        seed = f"{self._label} {self._pod['name']} {self._pod.get('uid')}"
        return job.unique_name(f"{seed} {job.attempt}" if job.attempt else seed)

    def claim(self, metadata: Data) -> None:
        """Marks a job as this step's, and has it deleted with the run."""
        metadata["labels"][STEP] = self._label
        if self._is_home:  # An owner must be in the job's namespace.
            metadata["ownerReferences"] = [
                {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
                for owner in self._pod.get("ownerReferences", [])
            ]

    def earlier_work(self) -> tuple[int, Status | None]:
        """Which of `Blueprint.attempts` is due, and the job to take over, if there is one."""
        selector = f"{STEP}={self._label},{JOB_LABEL}"
        jobs = self.api.items(self._backend.resource, labelSelector=selector)
        latest = max(map(_attempt_of, jobs), default=0)
        was_killed, taken = False, None
        for job in jobs:
            handle = JobHandle(self.api, self._backend, job["metadata"]["name"])
            status = handle.status()
            if _attempt_of(job) < latest:
                if not status.is_final:  # Its launcher was killed while replacing it.
                    handle.delete()
            elif status.state in ("Failed", "Deleted"):
                was_killed |= any(map(self._job.needs_memory, status.failures))
            else:
                taken = status
        return (latest + 1, None) if was_killed and not taken else (latest, taken)


def _attempt_of(job: Data) -> int:
    return int(read_record(job).get("attempt", 0))


def _own_pod(home: Api, given_name: str) -> Data:
    """Its metadata, which has the Workflow's real UID; KFP gives the step the run's ID."""
    # The variable comes first: with default retries, Argo 3.4.17 to 3.6.7 give a wrong name.
    name = os.environ.get("KFP_POD_NAME") or given_name or socket.gethostname()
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
    except Stopped as error:
        status = Status("Deleted" if launcher.stop() else "Failed", str(error))
    except ResourceError as error:
        status = Status("Failed", str(error))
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
