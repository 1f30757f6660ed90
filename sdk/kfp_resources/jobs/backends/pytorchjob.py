"""Kubeflow's PyTorchJob. One role becomes its Worker, and two its Master and Worker."""

from __future__ import annotations

from kfp_resources.jobs.backends import Backend, count
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup, total
from kfp_resources.jobs.status import Progress
from kfp_resources.jobs.torchrun import (
    PORT,
    PROCESSES,
    RENDEZVOUS_PORT,
    processes,
    relies_on_variable,
    rendezvous,
)
from kfp_resources.kube.api import Data, Resource

_INDEX = "training.kubeflow.org/replica-index"
_ETCD_PORT = 2379


class PyTorchJob(Backend):
    name = "pytorchjob"
    resource = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", "the Training Operator")
    index_keys = (_INDEX,)
    success_condition = "Succeeded"
    kueue_integration = "kubeflow.org/pytorchjob"  # Kueue 0.19 ships with it off.
    size_paths = ("/spec/pytorchReplicaSpecs/Worker/replicas",)

    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        self._check(job)
        kinds = ["Master", "Worker"][-len(job.groups) :]
        host = f"{name}-{kinds[0].lower()}-0"
        policy = {"cleanPodPolicy": "Running", **self.run_policy(job)}
        if job.retries:  # The job fails as soon as this many restarts have begun.
            policy["backoffLimit"] = total([job.retries, 1])
        replicas = {
            kind: self._replicas(job, group, name, host)
            for kind, group in zip(kinds, job.groups, strict=True)
        }
        manifest["spec"] = {
            "nprocPerNode": self._processes(job),
            "runPolicy": policy,
            "pytorchReplicaSpecs": replicas,
        }
        if job.elastic:
            manifest["spec"]["elasticPolicy"] = _elastic_policy(job.elastic, name, host)
        return [manifest]

    def _check(self, job: Blueprint) -> None:
        first, *others = job.groups
        if len(others) > 1 or (others and isinstance(first.replicas, int) and first.replicas > 1):
            raise self.refuse(
                "roles",
                "runs one role, or a first role of one replica and a second",
                "Use backend='jobset' or 'volcano'",
            )
        if others and any("$(RANK)" in v for g in job.groups for v in g.variables.values()):
            raise self.refuse(
                "env", "sets RANK last when it has two roles", "Use $(RANK) in the command instead"
            )

    def _processes(self, job: Blueprint) -> str:
        """The operator overrides the variable in every pod, by default with the number of cores."""
        if len(job.groups) == 1:
            return processes(job, job.groups[0]) or "1"
        for group in reversed(job.groups):
            if PROCESSES in group.variables:
                return group.variables[PROCESSES]
        with_several = [group for group in job.groups if processes(job, group)]
        if with_several and all(group.gpus != "0" for group in job.groups):
            return "gpu"  # With a Master, the operator would multiply WORLD_SIZE by a number.
        for group in filter(relies_on_variable, with_several):
            raise self.refuse(
                f"role '{group.name}', command",
                "gives both roles one number of processes, and only one has GPUs",
                "Pass torchrun --nproc-per-node gpu",
            )
        return "1"

    def _replicas(self, job: Blueprint, group: WorkerGroup, name: str, host: str) -> Data:
        index = {"fieldRef": {"fieldPath": f"metadata.labels['{_INDEX}']"}}
        rank = index if len(job.groups) == 1 else None  # With a Master, the operator sets it.
        template = self.worker_template(job, group, name, host, index, rank)
        container = template["spec"]["containers"][0]
        container["name"] = "pytorch"
        given = group.variables.get("MASTER_PORT", "")
        port = int(given) if given.isdecimal() else PORT
        # The operator finds its port by name, and the schema takes each number only once.
        others = [each for each in container.get("ports", []) if each["containerPort"] != port]
        container["ports"] = [*others, {"name": "pytorchjob-port", "containerPort": port}]
        restart = template["spec"]["restartPolicy"] = "OnFailure" if job.retries else "Never"
        return {"replicas": group.replicas, "restartPolicy": restart, "template": template}

    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        specs = manifest["spec"]["pytorchReplicaSpecs"]
        return [(specs[kind]["replicas"], specs[kind]["template"]) for kind in sorted(specs)]

    def progress(self, manifest: Data) -> Progress:
        status = manifest.get("status", {})
        roles = (status.get("replicaStatuses") or {}).values()
        past = {each["type"] for each in status.get("conditions") or []}
        return Progress(
            sum(count(role, "active", "succeeded") for role in roles),
            bool(past & {"Running", "Restarting"}) or any(role.get("failed") for role in roles),
        )


def _elastic_policy(elastic: Data, name: str, first_host: str) -> Data:
    endpoint, settings = rendezvous(elastic, first_host)
    host, _, port = endpoint.rpartition(":")
    if not port.isdecimal():
        host = endpoint
        port = str(RENDEZVOUS_PORT if elastic["rdzv_backend"] == "c10d" else _ETCD_PORT)
    policy = {
        "minReplicas": elastic["min_replicas"],
        "maxReplicas": elastic["max_replicas"],
        "maxRestarts": elastic["max_restarts"],
        "rdzvBackend": elastic["rdzv_backend"],
        "rdzvHost": host,
        "rdzvPort": int(port),
        "rdzvId": name,
    }
    if settings:  # The operator crashes on an empty list.
        policy["rdzvConf"] = [{"key": key, "value": value} for key, value in settings.items()]
    return policy


BACKEND = PyTorchJob()
