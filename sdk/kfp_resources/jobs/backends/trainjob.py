"""Kubeflow Trainer's TrainJob: one role, laid over a runtime that the cluster has.

The runtime is a JobSet template. ``spec.trainer`` gives its workers their command and sizes, and a
patch gives them the rest.
"""

from __future__ import annotations

from kfp_resources.jobs.backends.base import Backend, count
from kfp_resources.jobs.backends.workers import (
    PORT,
    annotation,
    gpu_count,
    variables,
    worker_template,
)
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup
from kfp_resources.jobs.status import Progress
from kfp_resources.kube.api import Data, Resource
from kfp_resources.sizes.text import Unknown

DEFAULT_RUNTIME = "torch-distributed"

_INDEX = "batch.kubernetes.io/job-completion-index"
_NODE = "node"  # What a runtime calls the workers' replicated Job, and their container.
_MANAGER = "kfp-resources.kubeflow.org/job"
_PROCESSES = "PET_NPROC_PER_NODE"
# Trainer sets these, from values that a job cannot change.
_RESERVED = ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")
_RESERVED_ADDRESS = ("MASTER_ADDR", "MASTER_PORT")
_TRAINER_KEYS = ("image", "command", "args", "env")
_PATCH_KEYS = ("volumeMounts", "securityContext")
_OTHER_BACKEND = "Leave it out, or use backend='job'"
_LONGEST_LIST = 128


class TrainJob(Backend):
    name = "trainjob"
    resource = Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", "Trainer 2")
    index_keys = (_INDEX,)
    kueue_integration = "trainer.kubeflow.org/trainjob"
    create_options = {"fieldValidation": "Strict"}  # noqa: RUF012 (2.1 would drop the patch)
    takes_runtime = True
    counts_gpus = True

    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        self._check(job)
        (group,) = job.groups
        index = annotation(_INDEX)
        pod = worker_template(self, job, group, name, f"{name}-{_NODE}-0-0.{name}", index, index)
        (container,) = pod["spec"]["containers"]
        container["env"] = [
            e for e in container["env"] if e["name"] not in (*_RESERVED, _PROCESSES)
        ]
        trainer = _only(container, _TRAINER_KEYS)
        for key in ("command", "args", "env"):
            if len(trainer.get(key, [])) > _LONGEST_LIST:
                raise self.refuse(key, f"takes up to {_LONGEST_LIST} items here", "Use fewer")
        trainer |= {"numNodes": group.replicas, "resourcesPerNode": container["resources"]}
        del pod["spec"]["restartPolicy"]
        pod["spec"]["containers"] = [{"name": _NODE, **_only(container, _PATCH_KEYS)}]
        workers = {"name": _NODE, "template": {"spec": {"template": pod}}}
        patch = {"template": {"spec": {"replicatedJobs": [workers]}}}
        kind, _, runtime = (job.runtime or DEFAULT_RUNTIME).rpartition("/")
        manifest["spec"] = {
            "runtimeRef": {"kind": kind or "ClusterTrainingRuntime", "name": runtime},
            **self.run_policy(job),
            "trainer": trainer | self._processes(group),
            "runtimePatches": [{"manager": _MANAGER, "trainingRuntimeSpec": patch}],
        }
        return [manifest]

    def _check(self, job: Blueprint) -> None:
        if len(job.groups) > 1:
            problem = f"has one kind of worker, so it cannot run {len(job.groups)} roles"
            raise self.refuse("roles", problem, "Use backend='jobset' or 'volcano'")
        if job.elastic:
            raise self.refuse("elastic", "cannot resize a running job", _OTHER_BACKEND)
        template = job.groups[0].template
        container = template["spec"]["containers"][0]
        of_the_runtime = {
            "retries": job.retries,
            "ttl": job.ttl,
            "priority_class": not job.queue and job.priority_class,
            "ports": any(port["containerPort"] != PORT for port in container.get("ports", [])),
            "working_dir": container.get("workingDir"),
            "image_pull_policy": container.get("imagePullPolicy"),
        }
        for field, value in of_the_runtime.items():
            if value:
                remedy = "Set it in a runtime and name that with runtime=, or use backend='job'"
                raise self.refuse(field, "leaves this to its runtime", remedy)
        for name in variables(template):
            if name in (*_RESERVED, *_RESERVED_ADDRESS):
                raise self.refuse(f"env {name}", "sets this itself", _OTHER_BACKEND)

    def _processes(self, group: WorkerGroup) -> Data:
        """Trainer starts one for each GPU. With none, it would start one for each core."""
        given = variables(group.template).get(_PROCESSES)
        if given is None:
            return {"numProcPerNode": 1} if gpu_count(group.template) == 0 else {}
        if isinstance(given, Unknown):
            return {"numProcPerNode": given}
        if given.isdecimal():
            return {"numProcPerNode": int(given)}
        if given in ("auto", "gpu"):
            return {}
        raise self.refuse(f"env {_PROCESSES}", f"cannot take {given!r}", "Give a count, or auto")

    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        trainer, patches = manifest["spec"]["trainer"], manifest["spec"]["runtimePatches"]
        (ours,) = (each["trainingRuntimeSpec"] for each in patches if each["manager"] == _MANAGER)
        pod = ours["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        container = pod["spec"]["containers"][0] | _only(trainer, _TRAINER_KEYS)
        container["resources"] = trainer.get("resourcesPerNode", {})
        return [(trainer["numNodes"], pod | {"spec": pod["spec"] | {"containers": [container]}})]

    def children(self, manifest: Data) -> list[str]:
        return [f"{manifest['metadata']['name']}-{_NODE}-0"]

    def progress(self, manifest: Data) -> Progress:
        # These count Jobs. A runtime's other Jobs fetch the data or the model beforehand.
        jobs = manifest.get("status", {}).get("jobsStatus") or []
        whole = sum(count(each, "ready", "succeeded") for each in jobs if each["name"] == _NODE)
        others = [each for each in jobs if each["name"] != _NODE]
        has_history = any(count(each, "failed") for each in jobs) or any(
            count(each, "ready", "succeeded") for each in others
        )
        return Progress(whole * self.replicas(manifest), has_history)


def _only(data: Data, keys: tuple[str, ...]) -> Data:
    return {key: data[key] for key in keys if key in data}


BACKEND = TrainJob()
