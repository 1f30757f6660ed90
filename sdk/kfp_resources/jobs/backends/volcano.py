"""Volcano Job: gang-scheduled, with one task for each role."""

from __future__ import annotations

from kfp_resources.jobs.backends import Backend, count, explain
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup, total
from kfp_resources.jobs.status import Progress, Status
from kfp_resources.jobs.torchrun import annotation
from kfp_resources.kube.api import Data, Resource

_INDEX = "volcano.sh/task-index"
_ADD_OFFSET = 'export RANK=$((RANK_OFFSET + REPLICA_INDEX)); PET_NODE_RANK=$RANK exec "$@"'


class VolcanoJob(Backend):
    name = "volcano"
    resource = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs", "Volcano")
    index_keys = (_INDEX,)
    uses_kueue = False
    size_paths = ("/spec/tasks/0/replicas",)

    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        spec = manifest["spec"] = {
            "schedulerName": "volcano",
            "queue": job.queue or "default",
            "minAvailable": job.elastic["min_replicas"] if job.elastic else job.workers,
            "maxRetry": total([job.retries, 1]),  # It counts attempts.
            "plugins": {"env": [], "svc": ["--publish-not-ready-addresses"]},
            **self.run_policy(job),
        }
        if job.priority_class:
            spec["priorityClassName"] = job.priority_class
        if not job.elastic:
            action = "RestartJob" if job.retries else "TerminateJob"
            spec["policies"] = [{"event": e, "action": action} for e in ("PodFailed", "PodEvicted")]
        elif job.retries:
            raise self.refuse(
                "retries",
                "takes a worker that is given back for a failed one, so it cannot retry an"
                " elastic job",
                "Leave retries out; Elastic's max_restarts restarts the training processes",
            )
        else:
            spec["minSuccess"] = 1
        spec["tasks"] = [self._task(job, group, name) for group in job.groups]
        return [manifest]

    def _task(self, job: Blueprint, group: WorkerGroup, name: str) -> Data:
        host = f"{name}-{job.groups[0].name}-0.{name}"
        earlier = job.groups[: job.groups.index(group)]
        index, offset = annotation(_INDEX), total(each.replicas for each in earlier)
        rank: Data | Count | None = None
        if offset == 0:
            rank = index
        elif group.replicas == 1:
            rank = offset
        template = self.worker_template(job, group, name, host, index, rank)
        container = template["spec"]["containers"][0]
        if all(each["name"] != "RANK" for each in container["env"]):  # No one has set it yet.
            self._add_rank(container, offset, group.name)
        return {
            "name": group.name,
            "replicas": group.replicas,
            "minAvailable": job.elastic["min_replicas"] if job.elastic else group.replicas,
            "maxRetry": total([job.retries, 1]),
            "template": template,
        }

    def _add_rank(self, container: Data, offset: Count, role: str) -> None:
        """Volcano numbers pods within a task only, and Kubernetes cannot add, so a shell does."""
        if "command" not in container or "$(RANK)" in str(container):
            raise self.refuse(
                f"role '{role}', command",
                "has a shell work out the rank in any role but the first, so that role needs a"
                " command and cannot use $(RANK)",
                "Give a command that reads RANK from its environment, or use backend='jobset'",
            )
        container["env"].insert(0, {"name": "RANK_OFFSET", "value": str(offset)})
        script = _ADD_OFFSET.replace("$(", "$$(")  # Or the kubelet would expand it.
        container["command"] = ["sh", "-c", script, "sh", *container["command"]]

    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        return [(task["replicas"], task["template"]) for task in manifest["spec"]["tasks"]]

    def status(self, manifest: Data) -> Status | None:
        state = manifest.get("status", {}).get("state", {})
        phase = state.get("phase")
        if phase == "Completed":
            return Status("Succeeded")
        if phase in ("Failed", "Terminated", "Aborted"):
            return Status("Failed", f"its phase is {phase}. {explain(state)}".strip(". "))
        return None

    def progress(self, manifest: Data) -> Progress:
        status = manifest.get("status", {})
        past = {each["status"] for each in status.get("conditions") or []}
        has_history = "Running" in past or count(status, "failed", "retryCount") > 0
        return Progress(count(status, "running", "succeeded"), has_history)


BACKEND = VolcanoJob()
