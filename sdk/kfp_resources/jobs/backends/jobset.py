"""JobSet: one replicated Job for each role."""

from __future__ import annotations

from kfp_resources.jobs.backends import COMPLETION_INDEX, JOB_LABEL, Backend, count
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup
from kfp_resources.jobs.status import Progress
from kfp_resources.jobs.torchrun import annotation
from kfp_resources.kube.api import Data, Resource

_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_GLOBAL_JOB_INDEX = "jobset.sigs.k8s.io/job-global-index"


class JobSet(Backend):
    name = "jobset"
    resource = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", "JobSet")
    index_keys = (_JOB_INDEX, COMPLETION_INDEX)
    success_condition = "Completed"
    kueue_integration = "jobset.x-k8s.io/jobset"

    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        manifest["spec"] = {
            "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
            "failurePolicy": {"maxRestarts": job.retries},
            **self.run_policy(job),
            "replicatedJobs": [self._replicated(job, group, name) for group in job.groups],
        }
        return [manifest]

    def _replicated(self, job: Blueprint, group: WorkerGroup, name: str) -> Data:
        # JobSet numbers Jobs across roles, but not pods. So for a rank that runs across roles,
        # each worker is a Job of its own.
        is_alone = len(job.groups) == 1
        jobs, pods = (1, group.replicas) if is_alone else (group.replicas, 1)
        index, rank = (
            (COMPLETION_INDEX, COMPLETION_INDEX) if is_alone else (_JOB_INDEX, _GLOBAL_JOB_INDEX)
        )
        host = f"{name}-{job.groups[0].name}-0-0.{name}"
        spec = {
            "completionMode": "Indexed",
            "completions": pods,
            "parallelism": pods,
            "backoffLimit": 0,  # Retries restart the whole set.
            "template": self.worker_template(
                job, group, name, host, annotation(index), annotation(rank)
            ),
        }
        template = {"metadata": {"labels": {JOB_LABEL: name}}, "spec": spec}
        return {"name": group.name, "replicas": jobs, "template": template}

    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        roles = [(r["replicas"], r["template"]["spec"]) for r in manifest["spec"]["replicatedJobs"]]
        return [(s["parallelism"] if jobs == 1 else jobs, s["template"]) for jobs, s in roles]

    def children(self, manifest: Data) -> list[str]:
        name = manifest["metadata"]["name"]
        return [f"{name}-{role['name']}-0" for role in manifest["spec"]["replicatedJobs"]]

    def progress(self, manifest: Data) -> Progress:
        status = manifest.get("status", {})
        roles = status.get("replicatedJobsStatus") or []
        # These count Jobs, each of which has the same number of pods.
        jobs = sum(count(role, "ready", "succeeded") for role in roles)
        pods = manifest["spec"]["replicatedJobs"][0]["template"]["spec"]["parallelism"]
        has_history = status.get("restarts") or any(role.get("failed") for role in roles)
        return Progress(jobs * pods, bool(has_history))


BACKEND = JobSet()
