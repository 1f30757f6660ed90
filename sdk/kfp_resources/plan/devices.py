"""Devices that no container's resources show: DRA claims, and the workers of a job on Vertex AI."""

from __future__ import annotations

from collections.abc import Iterator

from kfp_resources.package.ir_graph import Node
from kfp_resources.plan.ir_values import Inputs, find
from kfp_resources.plan.model import Object, Pod, Source, Workers
from kfp_resources.plan.values import Json, Scope, Setting, is_unknown
from kfp_resources.pod.sizing_step import as_text
from kfp_resources.sizes.kubernetes import DEFAULT_GPU

CLAIM = Setting("device claim", is_limit=True)

_POOLS = "worker_pool_specs"  # The input of Google's components that start a custom job.
_TEMPLATE = "resourceClaimTemplateName"


def claims_of_task(node: Node, scope: Scope) -> list[Json]:
    """The ``resourceClaims`` that kfp-kubernetes gives a task's pod."""
    names = []
    for claim in node.settings.get("podResourceClaims", ()):
        if "resourceClaimJson" in claim:
            claim = find(scope, claim["resourceClaimJson"]).data(needed=True)
        for each in claim if isinstance(claim, list) else [claim]:
            names.append(each if is_unknown(each) else each and each[_TEMPLATE])
    return [{"name": f"claim-{i}", _TEMPLATE: name} for i, name in enumerate(names) if name]


def claim_sources(pod: Pod) -> list[Source]:
    """A row for each claim. Which devices it stands for is known only to the cluster."""
    claims = pod.spec.get("resourceClaims") or ()
    return [Source(CLAIM, each.get(_TEMPLATE) or each.get("resourceClaimName")) for each in claims]


def vertex_job(node: Node, inputs: Inputs) -> Iterator[Object]:
    """The custom job that a step starts on Vertex AI, if it is such a step."""
    if not node.graph.is_for_vertex or _POOLS not in inputs or inputs[_POOLS].is_unset:
        return
    job = Object(node.name, {"kind": "CustomJob"}, is_awaited=True)
    pools, origin = inputs[_POOLS].data(needed=True), inputs[_POOLS].origin
    if is_unknown(pools):
        job.sources.append(Source(Setting("worker pools"), str(pools), origin))
        job.pods.append(Workers("pools", str(pools), {"containers": [_container({}, {})]}))
    for number, pool in enumerate(pools if isinstance(pools, list) else ()):
        if not pool:  # Vertex AI tells a pool's role by its place, so one may be left empty.
            continue
        role, machine = f"pool-{number}", pool.get("machine_spec", {})
        for key, value in machine.items():
            setting = Setting(f"{role}, {key.replace('_', ' ')}", is_limit=True)
            job.sources.append(Source(setting, as_text(value), origin))
        count = as_text(pool.get("replica_count", 1))
        spec = {"containers": [_container(pool, machine)]}
        job.pods.append(Workers(role, int(count) if count.isdigit() else count, spec))
    yield job


def _container(pool: Json, machine: Json) -> Json:
    """A worker as a pod would have it. Its CPU and memory are hidden in its machine type."""
    count, kind = as_text(machine.get("accelerator_count", 0)), machine.get("accelerator_type", "")
    device = "google.com/tpu" if kind.startswith("TPU") else DEFAULT_GPU
    limits = {device: count} if count.isdigit() and int(count) else {}
    image = pool.get("container_spec", {}).get("image_uri") or "vertex-ai"
    return {"name": "main", "image": image, "resources": {"limits": limits}}
