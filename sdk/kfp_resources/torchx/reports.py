"""A job's status in TorchX's terms."""

from __future__ import annotations

import math
from dataclasses import fields

from torchx import specs
from torchx.schedulers.api import DescribeAppResponse, ListAppResponse

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.backends.base import KUEUE_QUEUE, ROLE_LABEL, Backend
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.kube.api import Data
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.torchx.apps import APP_NAME, ROLE_NAME, label_value

# For the states of a job and the phases of a pod. TorchX has no state for a suspended job.
_STATES = {
    "Queued": specs.AppState.PENDING,
    "Pending": specs.AppState.PENDING,
    "Running": specs.AppState.RUNNING,
    "Succeeded": specs.AppState.SUCCEEDED,
    "Failed": specs.AppState.FAILED,
    "Terminating": specs.AppState.CANCELLED,
}


def describe(app_id: str, backend: Backend, status: Status) -> DescribeAppResponse:
    """What ``torchx status`` and ``torchx describe`` show."""
    roles = backend.templates(status.manifest)
    counters = status.manifest.get("status", {})
    retries = min(counters.get("failed", 0), status.manifest["spec"].get("backoffLimit", 0))
    return DescribeAppResponse(
        app_id=app_id,
        state=_STATES[status.state],
        num_restarts=counters.get("restarts", retries),
        msg=_message(status),
        roles=[_role(int(count), template) for count, template in roles],
        roles_statuses=[_role_status(status, int(count), template) for count, template in roles],
    )


def list_entry(app_id: str, status: Status) -> ListAppResponse:
    """A line of ``torchx list``."""
    entry = ListAppResponse(app_id=app_id, state=_STATES[status.state])
    if "name" in (field.name for field in fields(entry)):  # TorchX 0.7 lists no names.
        entry.name = status.manifest["metadata"]["labels"][APP_NAME]
    return entry


def cluster_role(backend: Backend, manifest: Data, role: str, index: int) -> str:
    """What the cluster calls a role, after checking that the role has such a replica."""
    roles = [
        (int(n), template["metadata"]["labels"]) for n, template in backend.templates(manifest)
    ]
    for count, labels in roles:
        if label_value(role) in (labels[ROLE_NAME], labels[ROLE_LABEL]) and 0 <= index < count:
            return str(labels[ROLE_LABEL])
    choices = ", ".join(f"{labels[ROLE_NAME]} (0 to {count - 1})" for count, labels in roles)
    raise ResourceError(f"the app has no replica {index} of {quote(role)}", f"Use {choices}")


def _message(status: Status) -> str:
    if status.state == "Queued":
        return f"Suspended: {status.reason}"
    if status.state == "Failed":
        failures = sorted(filter(None, map(Worker.failure, status.workers)), key=lambda f: f.time)
        return "; ".join([status.reason, *map(str, failures[:1])])
    if status.is_final:
        return status.state
    queue = status.manifest["metadata"]["labels"][KUEUE_QUEUE]
    return "; ".join(filter(None, [f"Resumed: admitted from the queue '{queue}'", status.reason]))


def _role(count: int, template: Data) -> specs.Role:
    container = template["spec"]["containers"][0]
    limits = container.get("resources", {}).get("limits", {})
    cpu, gpu, memory = (
        parse_quantity(limits.get(name, "0")) or 0 for name in ("cpu", "nvidia.com/gpu", "memory")
    )
    entrypoint, *args = container.get("command") or [specs.api.MISSING]
    return specs.Role(
        name=template["metadata"]["labels"][ROLE_NAME],
        image=container["image"],
        entrypoint=entrypoint,
        args=[*args, *container.get("args", [])],
        num_replicas=count,
        resource=specs.Resource(math.ceil(cpu), int(gpu), math.ceil(memory / 2**20)),
    )


def _role_status(status: Status, count: int, template: Data) -> specs.RoleStatus:
    labels = template["metadata"]["labels"]
    replicas = []
    for index in range(count):
        if pods := [w for w in status.workers if (w.role, w.index) == (labels[ROLE_LABEL], index)]:
            state = _STATES.get(pods[-1].phase, specs.AppState.UNKNOWN)
            spec = pods[-1].pod["spec"]
            host = ".".join(filter(None, [spec.get("hostname"), spec.get("subdomain")]))
            replicas.append(specs.ReplicaStatus(index, state, labels[ROLE_NAME], host))
        elif not status.is_final:
            replicas.append(specs.ReplicaStatus(index, _STATES["Pending"], labels[ROLE_NAME], ""))
    return specs.RoleStatus(labels[ROLE_NAME], replicas)
