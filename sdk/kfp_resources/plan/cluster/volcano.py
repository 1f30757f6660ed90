"""Whether Volcano could ever start a job, were its queue empty."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction

from kfp_resources.plan.cluster.findings import Finding
from kfp_resources.plan.cluster.quotas import Demand, requests_of
from kfp_resources.plan.cluster.server import Server
from kfp_resources.plan.values import Json, dig
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity


def check_volcano(server: Server, job: Json, roles: Sequence[Demand]) -> Iterator[Finding]:
    """What would keep a Volcano job in its queue."""
    if not str(job.get("apiVersion")).startswith("batch.volcano.sh/") or job.get("kind") != "Job":
        return
    name = str(dig(job, "spec", "queue") or "default")
    with server.attempting("the check of Volcano's queues"):
        if not (queues := server.kind("Queue", ["scheduling.volcano.sh/v1beta1"])):
            return  # The job's dry run says that Volcano is missing.
        if not (queue := server.get(queues, name, "")):
            yield Finding("error", f"there is no Volcano queue {name!r}", "queue")
            return
        if (state := dig(queue, "status", "state") or "Open") != "Open":
            yield Finding("error", f"Volcano queue {name!r} is {state}, not Open", "queue")
        gang = dig(job, "spec", "minAvailable")
        if not (gang and isinstance(gang, int)):
            gang = sum(role.replicas for role in roles)
        for resource, text in (dig(queue, "spec", "capability") or {}).items():
            most, least = parse_quantity(text) or 0, _least(roles, gang, resource)
            if least > most and (most or resource not in ("cpu", "memory")):  # Those take 0 as any.
                need = f"{resource} of {format_quantity(resource, least)}"
                problem = f"it needs {need} at once, and the capability is {text}"
                message = f"Volcano queue {name!r} could never start it: {problem}"
                yield Finding("error", message, "queue")


def _least(roles: Sequence[Demand], gang: int, resource: str) -> Fraction:
    """What the smallest pods need, of which so many must start together."""
    total = Fraction(0)
    sizes = [(requests_of(r._replace(replicas=1)).get(resource, 0), r.replicas) for r in roles]
    for size, replicas in sorted(sizes):
        taken = min(gang, replicas)
        total, gang = total + size * taken, gang - taken
    return total
