"""The state of a job and of its workers, in the same words for every backend."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kfp_resources.kube.api import Data

State = Literal["Queued", "Pending", "Running", "Succeeded", "Failed", "Deleted"]


@dataclass(frozen=True)
class Worker:
    """One pod of a job.

    Attributes:
        index: Its index within its role.
        phase: The pod's, or ``Terminating``.
        pod: The pod itself.
    """

    name: str
    role: str
    index: int
    phase: str
    pod: Data

    @property
    def label(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def container(self) -> str:
        """The name of its own container; a webhook may have added others."""
        names = [each["name"] for each in self.pod["spec"]["containers"]]
        return next((name for name in ("pytorch", "main") if name in names), "node")

    @property
    def container_status(self) -> Data:
        listed = self.pod.get("status", {}).get("containerStatuses", [])
        return next((each for each in listed if each["name"] == self.container), {})

    def why_pending(self) -> str:
        """What holds it up; empty if it is just starting."""
        if gates := self.pod["spec"].get("schedulingGates"):
            return f"held by {gates[0]['name']}"
        for condition in self.pod.get("status", {}).get("conditions", []):
            if condition["type"] == "PodScheduled" and condition["status"] == "False":
                return f"unschedulable: {condition.get('message', '')}"
        waiting = self.container_status.get("state", {}).get("waiting", {})
        return f"{waiting.get('reason')}: {waiting['message']}" if "message" in waiting else ""

    def failure(self) -> Failure | None:
        """How it last failed, unless that came of its being deleted."""
        status, own = self.pod.get("status", {}), self.container_status
        states = (own.get(key, {}).get("terminated") for key in ("state", "lastState"))
        end: Data = next(filter(None, states), {})
        if self.phase == "Terminating" or not (end.get("exitCode") or self.phase == "Failed"):
            return None
        reason = f"{end.get('reason', 'Error')} (exit code {end.get('exitCode')})"
        if status.get("reason"):  # The kubelet evicted the pod, or would not admit it.
            reason = f"{status['reason']}: {status.get('message', '')}"
        when = end.get("finishedAt") or self.pod["metadata"]["creationTimestamp"]
        was_killed = end.get("reason") == "OOMKilled"
        lines = end.get("message", "")
        return Failure(when, self.label, self.name, reason, lines, was_killed, end.get("exitCode"))


@dataclass(frozen=True)
class Failure:
    """The end of one worker. `last_lines` are those that the kubelet kept."""

    time: str
    label: str
    pod: str
    reason: str
    last_lines: str
    is_out_of_memory: bool = False
    exit_code: int | None = None

    def __str__(self) -> str:
        return f"{self.label} (pod {self.pod}) failed: {self.reason}"


class Progress(NamedTuple):
    """What a job's own status says of its workers. Unlike their pods, it is never collected.

    Attributes:
        started: How many are running or have succeeded.
        has_history: Whether others ran before them, and failed or were restarted.
    """

    started: int
    has_history: bool


@dataclass(frozen=True)
class Status:
    """Where a job stands.

    Attributes:
        state: Queued is held back by a queue, as after an eviction. Pending is waiting for pods.
        reason: Why it waits, or why it failed.
        workers: By role and index; of the pods that one worker has had, the oldest first.
        manifest: The job as the API server has it. Empty once it is deleted.
    """

    state: State
    reason: str = ""
    workers: tuple[Worker, ...] = ()
    manifest: Data = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        return self.state in ("Succeeded", "Failed", "Deleted")

    @property
    def failures(self) -> list[Failure]:
        """Those of the pods that are still there, the earliest first."""
        return sorted(filter(None, map(Worker.failure, self.workers)), key=lambda each: each.time)

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state
