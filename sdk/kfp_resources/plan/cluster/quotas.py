"""ResourceQuotas: pods that can never fit, pods that do not fit right now, and a run's peak."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from kfp_resources.plan.cluster.findings import Finding
from kfp_resources.plan.cluster.limits import sizes
from kfp_resources.plan.cluster.nodes import requirement_holds
from kfp_resources.plan.model import Plan
from kfp_resources.plan.values import Json, containers, dig
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity, pod_totals

# A quota on one of these refuses every container that does not state it.
_MUST_BE_STATED = {"requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}
_POD_COUNTS = ("pods", "count/pods")
_EXCEEDED = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")


class Demand(NamedTuple):
    """Identical pods that run at once.

    Attributes:
        unknown: The sizes that are not to be counted.
        has_defaults: False if the namespace may fill in sizes that `spec` lacks.
    """

    spec: Json
    replicas: int
    unknown: Collection[str]
    has_defaults: bool = True


def requests_of(demand: Demand) -> dict[str, Fraction]:
    """What all of the pods are known to request, and their number as ``pods``."""
    each = {"pods": Fraction(1), **pod_totals(demand.spec)}
    return {
        resource: amount * demand.replicas
        for resource, amount in each.items()
        if amount and f"requests.{resource}" not in demand.unknown
    }


def check_quotas(demands: Sequence[Demand], quotas: Sequence[Json]) -> Iterator[Finding]:
    """The quotas that pods which run together would break."""
    for quota in quotas:
        name = quota["metadata"]["name"]
        covered = [each for each in demands if each.replicas and _covers(quota["spec"], each.spec)]
        count = sum(demand.replicas for demand in covered)
        needed = _usage(demands, quota)
        for key, hard in quota["spec"].get("hard", {}).items():
            if _size(key) in _MUST_BE_STATED:
                yield from _unstated(name, _size(key), covered)
            subject = (
                f"its {count} pods need" if count > 1 and key not in _POD_COUNTS else "it needs"
            )
            yield from _compare(subject, needed[key], name, key, _used(quota, key), hard)


def check_peak(
    plan: Plan,
    demand_of: Callable[[Json], Demand | None],
    steps: Sequence[Sequence[Demand]],
    quota: Json,
) -> Iterator[Finding]:
    """Warns if steps that can run side by side would have to wait for a quota.

    Args:
        demand_of: What one pod of a PodSpec of the plan counts for; None in another namespace.
        steps: What each step needs alone. A peak that is no higher has been checked already.
    """

    def weigh(spec: Json) -> dict[str, Fraction]:
        return _usage([demand], quota) if (demand := demand_of(spec)) else {}

    name, alone = quota["metadata"]["name"], [_usage(step, quota) for step in steps]
    peak = plan.most_at_once(weigh)
    for key, amount in peak.items():
        if amount > max((step[key] for step in alone), default=0):
            used, hard = _used(quota, key), quota["spec"]["hard"][key]
            for found in _compare("at its peak the run needs", amount, name, key, used, hard):
                yield Finding("warning", f"{found.message}. Some of its pods would have to wait")
    if any(peak.values()) and plan.peak.unknowns:
        yield Finding(
            "warning", f"only the known part of the peak was held against ResourceQuota {name!r}"
        )


def _usage(demands: Sequence[Demand], quota: Json) -> dict[str, Fraction]:
    """What pods are known to count for under each key of a quota."""
    usage = dict.fromkeys(quota["spec"].get("hard", {}), Fraction(0))
    for demand in demands:
        if _covers(quota["spec"], demand.spec):
            amounts = sizes(demand.spec)
            for key in usage:
                if _size(key) not in demand.unknown:
                    each = 1 if key in _POD_COUNTS else amounts.get(_size(key), 0)
                    usage[key] += each * demand.replicas
    return usage


def _size(key: str) -> str:
    return key if key.startswith(("requests.", "limits.")) else f"requests.{key}"


def _used(quota: Json, key: str) -> str:
    return str(dig(quota, "status", "used", key) or "0")


def read_refusal(message: str) -> list[Finding]:
    """What the server's own "exceeded quota" says, which works without the right to list them."""
    if not (match := _EXCEEDED.search(message)):
        return []
    needed, used, hard = (
        dict(pair.split("=") for pair in match[group].split(",")) for group in (2, 3, 4)
    )
    return [
        finding
        for key, amount in needed.items()
        for finding in _compare("it needs", _amount(amount), match[1], key, used[key], hard[key])
    ]


def _amount(quantity: str) -> Fraction:
    return parse_quantity(quantity) or Fraction(0)


def _compare(
    subject: str, needed: Fraction, quota: str, key: str, used: str, hard: str
) -> Iterator[Finding]:
    amount = format_quantity(key, needed)
    what = f"{amount} pods" if key == "pods" else f"{key} of {amount}"
    need = f"{subject} {what}, but ResourceQuota {quota!r}"
    if needed > _amount(hard):
        yield Finding("error", f"{need} allows {hard} in all", "quota")
    elif needed and needed + _amount(used) > _amount(hard):
        yield Finding("warning", f"{need} has {used} of its {hard} in use right now", "quota")


def _unstated(quota: str, size: str, demands: Sequence[Demand]) -> Iterator[Finding]:
    section, resource = size.split(".")
    lacking = {
        str(container.get("name")): None
        for demand in demands
        # A pod with sizes of its own need not give any for its containers.
        if demand.has_defaults and size not in demand.unknown and not demand.spec.get("resources")
        for container in containers(demand.spec)
        if resource not in (container.get("resources", {}).get(section) or {})
    }
    if lacking:
        wanted = f"a {resource} {section.removesuffix('s')}"
        message = f"ResourceQuota {quota!r} requires {wanted}, and there is none on "
        yield Finding("error", message + f"container {', '.join(lacking)}", "quota")


def _covers(quota: Json, spec: Json) -> bool:
    expressions = [
        *({"scopeName": scope, "operator": "Exists"} for scope in quota.get("scopes", [])),
        *quota.get("scopeSelector", {}).get("matchExpressions", []),
    ]
    ends = spec.get("activeDeadlineSeconds") is not None
    sized = any(sizes(spec).get(size) for size in _MUST_BE_STATED)
    facts = {
        "Terminating": "" if ends else None,
        "NotTerminating": None if ends else "",
        "BestEffort": None if sized else "",
        "NotBestEffort": "" if sized else None,
        "PriorityClass": spec.get("priorityClassName") or None,
    }
    return all(requirement_holds(each, facts.get(each["scopeName"])) for each in expressions)
