"""What runs a pipeline needs of its namespace: room for containers of its own, and rights.

A plan's pods hold only the author's containers. Argo adds ``init`` and ``wait`` to each, and KFP 2
adds its launcher and starts a driver's pod before each step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import yaml

from kfp_resources.kube.api import Data, Resource
from kfp_resources.plan.cluster.quotas import Finding
from kfp_resources.plan.cluster.server import Server, Unreadable
from kfp_resources.plan.model import Pod
from kfp_resources.plan.values import Json, containers, dig
from kfp_resources.pod.growth import NEED_VARIABLE, REQUIRED

KFP_ACCOUNT = "pipeline-runner"
ASSUMED = (
    "This counts Argo's init and wait containers with no sizes, as KFP installs them, since"
    " Argo's workflow-controller-configmap could not be read"
)

_CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_WORKFLOWS = Resource("argoproj.io/v1alpha1", "Workflow", "workflows")
_ARGO_HOMES = ("kubeflow", "argo")
# KFP 2.17 has these sizes in its source.
_LAUNCHER = {"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "256Mi"}}
_DRIVER = {
    "requests": {"cpu": "100m", "memory": "64Mi"},
    "limits": {"cpu": "500m", "memory": "512Mi"},
}
DRIVER_POD = {"containers": [{"name": "driver", "resources": _DRIVER}]}


def with_launcher(spec: Json) -> Data:
    return _with_container(spec, "initContainers", "kfp-launcher", _LAUNCHER)


def with_executor(spec: Json, sizes: Json) -> Data:
    spec = _with_container(spec, "initContainers", "init", sizes)
    return _with_container(spec, "containers", "wait", sizes)


def _with_container(spec: Json, kind: str, name: str, sizes: Json) -> Data:
    if any(each.get("name") == name for each in containers(spec)):  # A pod patch has sized it.
        return dict(spec)
    return {**spec, kind: [*(spec.get(kind) or []), {"name": name, "resources": sizes}]}


def executor_sizes(server: Server, namespace: str) -> Json | None:
    """The ``resources`` that Argo gives its own containers; None if they cannot be read."""
    for home in (namespace, *_ARGO_HOMES):
        with suppress(Unreadable, yaml.YAMLError):
            if found := server.get(_CONFIG_MAPS, "workflow-controller-configmap", home):
                data = found.get("data") or {}
                executor = yaml.safe_load(data.get("executor", ""))
                config = yaml.safe_load(data.get("config", "")) or {"executor": executor}
                return dig(config, "executor", "resources") or {}
    return None


def check_right_to_grow(server: Server, namespace: str, pods: Sequence[Pod]) -> Iterator[Finding]:
    """On KFP 2, a run whose steps grow edits its own Workflow."""
    env = (each for pod in pods for each in dig(pod.spec, "containers", 0, "env") or [])
    needs = {each.get("value") for each in env if each.get("name") == NEED_VARIABLE}
    if not needs:
        return
    with server.attempting("the check of the run's right to patch its Workflow"):
        account = _run_account(server, namespace)
        lacking = [v for v in ("get", "patch") if not server.may(account, v, _WORKFLOWS, namespace)]
        if not lacking:
            return
        problem = (
            f"service account {account!r} may not {' or '.join(lacking)} {_WORKFLOWS.full_name}"
            f" in namespace {namespace!r}"
        )
        remedy = "Grant it that in a Role"
        if REQUIRED in needs:
            yield Finding("error", f"{problem}, which on_oom needs. {remedy}")
        else:
            yield Finding("warning", f"{problem}, so no step would grow after a kill. {remedy}")


def _run_account(server: Server, namespace: str) -> str:
    """A package does not name it. These are Kubeflow's, KFP's own and OpenShift AI's."""
    names = sorted(each["metadata"]["name"] for each in server.list(_ACCOUNTS, namespace))
    for name in names:
        if name in ("default-editor", KFP_ACCOUNT) or name.startswith(f"{KFP_ACCOUNT}-"):
            return str(name)
    raise Unreadable(f"namespace {namespace!r} has neither default-editor nor {KFP_ACCOUNT}")
