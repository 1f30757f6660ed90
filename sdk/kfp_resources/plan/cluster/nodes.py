"""Selectors, affinity and taints, and whether any node could hold a pod, were it empty."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

from kfp_resources.plan.values import Json, dig
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity, pod_totals

# Kubernetes' own taints tell of a passing state, such as a cordon or disk pressure.
_PASSING_TAINTS = "node.kubernetes.io/"


def requirement_holds(requirement: Json, value: str | None) -> bool:
    """Whether a label's value, None if it is absent, meets one expression of a selector."""
    values = requirement.get("values") or []
    match requirement.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as comparison:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if comparison == "Gt" else difference < 0
    return False


def selector_matches(selector: Json, labels: Mapping[str, str]) -> bool:
    """Whether labels meet a label selector."""
    return (selector.get("matchLabels") or {}).items() <= labels.items() and all(
        requirement_holds(each, labels.get(each["key"]))
        for each in selector.get("matchExpressions") or []
    )


def may_use_flavor(spec: Json, flavor: Json) -> bool:
    """Whether a pod may use a Kueue flavor, which tells only some of its nodes' labels."""
    labels = flavor.get("nodeLabels") or {}

    def allows(term: Json) -> bool:
        told = [each for each in term.get("matchExpressions") or [] if each.get("key") in labels]
        return selector_matches({"matchExpressions": told}, labels)

    selector = spec.get("nodeSelector") or {}
    if any(labels.get(key, value) != value for key, value in selector.items()):
        return False
    if not any(map(allows, _required_terms(spec) or [{}])):
        return False
    tolerations = [*(spec.get("tolerations") or []), *(flavor.get("tolerations") or [])]
    return not _untolerated(tolerations, flavor.get("nodeTaints") or [])


def why_none_fits(
    spec: Json, nodes: Sequence[Json], unknown: Collection[str], added: Sequence[Json]
) -> str | None:
    """Narrows the nodes down rule by rule, and names the rule that leaves none.

    Args:
        added: Tolerations that the pod will be given.
    """
    selector = spec.get("nodeSelector") or {}
    nodes = [node for node in nodes if selector.items() <= _labels(node).items()]
    if not nodes:
        return f"none has the labels {', '.join(f'{k}={v}' for k, v in selector.items())}"
    terms = _required_terms(spec)
    nodes = [node for node in nodes if not terms or any(_meets(node, term) for term in terms)]
    if not nodes:
        return "none meets its required node affinity"
    requests = {
        resource: amount
        for resource, amount in pod_totals(spec).items()
        if f"requests.{resource}" not in unknown
    }
    tolerations, barriers = [*(spec.get("tolerations") or []), *added], set[str]()
    for node in nodes:
        if all(_allocatable(node, resource) >= need for resource, need in requests.items()):
            if not (taints := _untolerated(tolerations, dig(node, "spec", "taints") or [])):
                return None
            barriers.update(taints)
    if not barriers:
        return _shortage(requests, nodes)
    return f"those that fit have taints that it does not tolerate ({', '.join(sorted(barriers))})"


def _labels(node: Json) -> Mapping[str, str]:
    return node["metadata"].get("labels") or {}


def _allocatable(node: Json, resource: str) -> Fraction:
    amount = node.get("status", {}).get("allocatable", {}).get(resource)
    return parse_quantity(amount) or Fraction(0)


def _shortage(requests: Mapping[str, Fraction], nodes: Sequence[Json]) -> str:
    asked = {r: f"{r} of {format_quantity(r, amount)}" for r, amount in requests.items()}
    reasons = [
        f"it requests {asked[r]}, and the most on a node it may use is {format_quantity(r, most)}"
        for r, amount in requests.items()
        if amount > (most := max(_allocatable(node, r) for node in nodes))
    ]
    return "; ".join(reasons) or f"none it may use has {' and '.join(asked.values())} together"


def _required_terms(spec: Json) -> Sequence[Json]:
    affinity = dig(spec, "affinity", "nodeAffinity")
    required = dig(affinity, "requiredDuringSchedulingIgnoredDuringExecution")
    return dig(required, "nodeSelectorTerms") or []


def _meets(node: Json, term: Json) -> bool:
    subjects = {
        "matchExpressions": _labels(node),
        "matchFields": {"metadata.name": node["metadata"]["name"]},
    }
    verdicts = [
        requirement_holds(requirement, values.get(requirement.get("key")))
        for part, values in subjects.items()
        for requirement in term.get(part) or []
    ]
    return bool(verdicts) and all(verdicts)


def _untolerated(tolerations: Sequence[Json], taints: Sequence[Json]) -> list[str]:
    return [
        f"{taint['key']}={taint.get('value', '')}".rstrip("=") + f":{taint['effect']}"
        for taint in taints
        if taint["effect"] != "PreferNoSchedule"
        and not taint["key"].startswith(_PASSING_TAINTS)
        and not any(_tolerates(toleration, taint) for toleration in tolerations)
    ]


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(part) and toleration[part] != taint[part] for part in ("key", "effect")):
        return False
    same_value = (toleration.get("value") or "") == taint.get("value", "")
    return toleration.get("operator") == "Exists" or same_value
