"""Kubernetes' own Indexed Job, with a headless Service for the workers' host names."""

from __future__ import annotations

from kfp_resources.jobs.backends import COMPLETION_INDEX, JOB_LABEL, KUEUE, Backend, count
from kfp_resources.jobs.blueprint import Blueprint, Count
from kfp_resources.jobs.status import Progress
from kfp_resources.jobs.torchrun import annotation
from kfp_resources.kube.api import Data, Resource

_SERVICES = Resource("v1", "Service", "services")


class IndexedJob(Backend):
    name = "job"
    resource = Resource("batch/v1", "Job", "jobs")
    index_keys = (COMPLETION_INDEX,)
    companions = (_SERVICES,)
    kueue_integration = "batch/job"
    takes_roles = False
    size_paths = ("/spec/parallelism", "/spec/completions")

    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        (group,) = job.groups
        index = annotation(COMPLETION_INDEX)
        template = self.worker_template(job, group, name, f"{name}-0.{name}", index, index)
        template["spec"]["subdomain"] = name
        manifest["spec"] = {
            "completionMode": "Indexed",
            "completions": group.replicas,
            "parallelism": group.replicas,
            "backoffLimit": job.retries,
            **self.run_policy(job),
            "template": template,
        }
        if job.elastic:
            # A worker that arrives as training ends would wait for the others in vain.
            manifest["spec"]["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
            lost = {"type": "DisruptionTarget", "status": "True"}  # Such a worker is replaced.
            rule = {"action": "Ignore", "onPodConditions": [lost]}
            manifest["spec"]["podFailurePolicy"] = {"rules": [rule]}
        service = _SERVICES.manifest({"name": name, "labels": {JOB_LABEL: name}})
        service["spec"] = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {JOB_LABEL: name},
        }
        return [manifest, service]

    def allow_resizing_in_queue(self, manifest: Data) -> None:
        # Not for every elastic job: Kueue would hold back the pods of one that it does not manage.
        manifest["metadata"]["annotations"][f"{KUEUE}/elastic-job"] = "true"

    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        return [(manifest["spec"]["parallelism"], manifest["spec"]["template"])]

    def progress(self, manifest: Data) -> Progress:
        status = manifest.get("status", {})
        has_history = status.get("failed") or status.get("uncountedTerminatedPods")
        return Progress(count(status, "ready", "succeeded"), bool(has_history))


BACKEND = IndexedJob()
