"""Tells each worker its place in the job, in the variables that torchrun reads."""

from __future__ import annotations

import copy

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.backends.base import JOB_LABEL, ROLE_LABEL, Backend
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup
from kfp_resources.jobs.torchrun import PROCESSES, processes
from kfp_resources.kube.api import Data

PORT = 29500
RENDEZVOUS_PORT = 29400
# Until DNS lists it, the first worker cannot tell that the endpoint is itself. So every worker
# serves a store; all of them still connect to the endpoint's, and the others lie idle.
SERVE_A_STORE = "is_host"


def annotation(key: str) -> Data:
    """The source of a variable that holds one of the pod's annotations."""
    return {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}


def worker_template(
    backend: Backend,
    job: Blueprint,
    group: WorkerGroup,
    name: str,
    host: str,
    index: Data,
    rank: Data | Count | None,
) -> Data:
    """A role's pod template, ready to run.

    Args:
        name: The job's name in the cluster.
        host: The first worker's address.
        index: The source of the worker's index within its role.
        rank: The value or source of its rank; None if the backend sets that later.
    """
    template = copy.deepcopy(group.template)
    metadata, spec = template["metadata"], template["spec"]
    metadata["labels"] |= {JOB_LABEL: name, ROLE_LABEL: group.name}
    # Istio's sidecar never exits, so the job would never end.
    metadata["annotations"].setdefault("sidecar.istio.io/inject", "false")
    spec["restartPolicy"] = "Never"
    # Under Kueue the priority class is the workload's, which a pod would not find.
    if job.priority_class and not (job.queue and backend.uses_kueue):
        spec["priorityClassName"] = job.priority_class

    container = spec["containers"][0]
    # The last lines then outlive the pod, which some controllers delete as soon as it fails.
    container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    own = {each["name"]: each for each in container.get("env", [])}
    ours = {
        "JOB_NAME": name,
        "ROLE_NAME": group.name,
        "REPLICA_INDEX": index,
        "RANK": rank,
        "WORLD_SIZE": job.workers,
        "MASTER_ADDR": host,
        "MASTER_PORT": PORT,
        "PYTHONUNBUFFERED": 1,
    }
    count = None if PROCESSES in own else processes(job, group)
    if job.elastic:
        ours |= _elastic_settings(job.elastic, name, host, count)
    else:
        ours |= {
            "PET_NNODES": job.workers,
            PROCESSES: count,
            "PET_NODE_RANK": rank,
            "PET_MASTER_ADDR": "$(MASTER_ADDR)" if "MASTER_ADDR" in own else host,
            "PET_MASTER_PORT": "$(MASTER_PORT)" if "MASTER_PORT" in own else PORT,
        }
    # Ours come first, so that the user's can refer to them. One that the user sets is theirs.
    first = [own.pop(k, None) or _variable(k, v) for k, v in ours.items() if v is not None]
    container["env"] = [*first, *own.values()]
    return template


def rendezvous(elastic: Data, host: str) -> tuple[str, Data]:
    """The endpoint and its settings."""
    if elastic["rdzv_endpoint"]:
        return elastic["rdzv_endpoint"], elastic["rdzv_conf"]
    if elastic["rdzv_backend"] in ("etcd", "etcd-v2"):
        raise ResourceError(
            "etcd does not run in the workers", "Give rdzv_endpoint", field="elastic, rdzv_backend"
        )
    return f"{host}:{RENDEZVOUS_PORT}", {SERVE_A_STORE: "1"} | elastic["rdzv_conf"]


def _elastic_settings(elastic: Data, name: str, host: str, count: str | None) -> Data:
    endpoint, settings = rendezvous(elastic, host)
    return {
        "PET_NNODES": f"{elastic['min_replicas']}:{elastic['max_replicas']}",
        PROCESSES: count,
        "PET_RDZV_BACKEND": elastic["rdzv_backend"],
        "PET_RDZV_ENDPOINT": endpoint,
        "PET_RDZV_ID": name,
        "PET_RDZV_CONF": ",".join(f"{key}={value}" for key, value in settings.items()) or None,
        "PET_MAX_RESTARTS": elastic["max_restarts"],
        # With the store that newer torchruns share, a worker that joins late never gets in.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1,
        "LOGLEVEL": "INFO",  # Makes torchrun say how many workers each rendezvous gathered.
    }


def _variable(name: str, value: object) -> Data:
    if isinstance(value, dict):
        return {"name": name, "valueFrom": value}
    return {"name": name, "value": str(value)}
