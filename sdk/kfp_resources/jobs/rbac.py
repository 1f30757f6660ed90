"""The permissions that a launcher needs."""

from __future__ import annotations

from collections.abc import Iterable

from kfp_resources.jobs.backends.base import Backend
from kfp_resources.jobs.waiting import LOCAL_QUEUES, POD_GROUPS, WORKLOADS
from kfp_resources.kube.api import EVENTS, LOGS, PODS, Data, Resource

NAME = "kfp-resources-launcher"
_GROUP = "rbac.authorization.k8s.io"


def launcher_role(backends: Iterable[Backend], *, queue: bool = True, elastic: bool = True) -> Data:
    """The smallest Role for jobs on these backends, with or without a queue and resizing."""
    needs: dict[Resource, list[str]] = {}
    for backend in backends:
        needs[backend.resource] = ["create", "get", "list", "delete", *["patch"] * elastic]
        needs |= {companion: ["create"] for companion in backend.companions}
        if not backend.uses_kueue:
            needs[POD_GROUPS] = ["get"]
        elif queue:
            needs |= {LOCAL_QUEUES: ["get"], WORKLOADS: ["list"]}
    needs |= {PODS: ["get", "list", "watch"], LOGS: ["get"], EVENTS: ["list"]}
    rules = [
        {"apiGroups": [resource.group], "resources": [resource.plural], "verbs": verbs}
        for resource, verbs in needs.items()
    ]
    return Resource(f"{_GROUP}/v1", "Role", "roles").manifest({"name": NAME}) | {"rules": rules}


def role_binding(account: str, namespace: str | None = None) -> Data:
    """Grants that Role to a service account, by default one of the binding's own namespace."""
    subject = {"kind": "ServiceAccount", "name": account}
    return Resource(f"{_GROUP}/v1", "RoleBinding", "rolebindings").manifest({"name": NAME}) | {
        "roleRef": {"apiGroup": _GROUP, "kind": "Role", "name": NAME},
        "subjects": [subject | ({"namespace": namespace} if namespace else {})],
    }
