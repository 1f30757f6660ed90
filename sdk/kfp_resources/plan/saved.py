"""A plan as JSON."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from kfp_resources.plan.helpers import short_spec, without_recorder
from kfp_resources.plan.model import Object, Plan, Pod
from kfp_resources.plan.values import is_unknown
from kfp_resources.sizes.kubernetes import format_quantity, pod_totals


def as_data(plan: Plan) -> dict[str, Any]:
    """The plan as plain data."""
    problems = [
        {"step": p.step, "severity": p.severity, "message": p.message} for p in plan.problems
    ]
    data = {
        "pods": [_entry(pod) for pod in plan.pods],
        "objects": [_entry(each) for each in plan.objects],
        "problems": problems,
        "peak": dict(plan.peak),
        "peak_unknowns": plan.peak.unknowns,
    }
    return data if plan.hourly_cost is None else data | {"hourly_cost": plan.hourly_cost}


def as_json(data: Mapping[str, object]) -> str:
    """JSON with one entry a line: readable, and several times as fast as indenting throughout."""

    def spelled(value: object) -> str:
        if not value or not isinstance(value, list):
            return json.dumps(value)
        return "[" + ",".join(f"\n    {json.dumps(entry)}" for entry in value) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {spelled(v)}' for key, v in data.items()) + "\n}"


def totals(each: Object, section: str = "requests") -> dict[str, str]:
    """What all the pods of an object ask for together, where that is known."""
    total: dict[str, Fraction] = defaultdict(Fraction)
    for workers in each.pods:
        sizes = [container.get("resources") for container in workers.spec.get("containers", [])]
        if not isinstance(workers.replicas, int) or is_unknown(sizes):
            return {}
        for resource, amount in pod_totals(workers.spec, section).items():
            total[resource] += amount * workers.replicas
    return {name: format_quantity(name, amount) for name, amount in total.items()}


def _entry(each: Pod | Object) -> dict[str, object]:
    entry: dict[str, object] = {"step": each.step, "items": each.items, "attempt": each.attempt}
    if isinstance(each, Pod):
        entry |= {"spec": short_spec(each), "conditions": each.conditions}
        if each.retry_strategy:
            entry["retryStrategy"] = each.retry_strategy
    else:
        entry |= {"action": each.action, "manifest": without_recorder(each.manifest)}
        if each.pods:
            entry["totals"] = totals(each)
    sources = [{"field": s.field, "value": s.value, "origin": s.origin} for s in each.sources]
    return entry | {"sources": sources}
