"""A namespace's rules on sizes: its LimitRanges and its ResourceQuotas.

A dry run enforces both, but only for one pod. Reading them lets us name the rule, count a job's
workers together, and hold the run's peak against a quota.
"""

from __future__ import annotations

import copy
import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from kfp_resources.plan.cluster.nodes import requirement_holds
from kfp_resources.plan.model import Plan, Severity
from kfp_resources.plan.peak import most_at_once
from kfp_resources.plan.values import Json, containers, dig
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity, pod_totals

Sizes = dict[str, Fraction]
Topic = Literal["limits", "quota", "nodes", "queue", "other"]

# A quota on one of these refuses every container that does not state it.
_MUST_BE_STATED = {"requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}
_POD_COUNTS = ("pods", "count/pods")
_EXCEEDED = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")


class Finding(NamedTuple):
    """A reason why something would not start.

    Attributes:
        topic: The rule behind it. The server and we can both find the same fault.
    """

    severity: Severity
    message: str
    topic: Topic = "other"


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

    def requests(self) -> Sizes:
        """What all of the pods are known to request, and their number as ``pods``."""
        each = {"pods": Fraction(1), **pod_totals(self.spec)}
        return {
            resource: amount * self.replicas
            for resource, amount in each.items()
            if amount and f"requests.{resource}" not in self.unknown
        }


def sizes(spec: Json, unknown: Collection[str] = ()) -> Sizes:
    """What a pod counts for, under the names that a quota uses: ``requests.cpu``."""
    amounts = {}
    for section in ("requests", "limits"):
        for resource, amount in pod_totals(spec, section).items():
            if (name := f"{section}.{resource}") not in unknown:
                amounts[name] = amount
    return amounts


def with_defaults(spec: Json, limit_ranges: Sequence[Json]) -> dict[str, Any]:
    """A copy of a PodSpec with the sizes that the API server would fill in."""
    filled = copy.deepcopy(dict(spec))
    for container in containers(filled):
        given = container.get("resources") or {}
        limits = given.get("limits") or {}
        requests = {**limits, **(given.get("requests") or {})}
        for _, rule in _rules(limit_ranges, "Container"):
            limits = {**rule.get("default", {}), **limits}
            requests = {**rule.get("defaultRequest", {}), **requests}
        container["resources"] = {**given, "requests": requests, "limits": limits}
    return filled


def check_limits(
    spec: Json, limit_ranges: Sequence[Json], unknown: Collection[str]
) -> Iterator[Finding]:
    """The bounds that a PodSpec breaks, leaving aside the sizes in `unknown`."""
    filled = with_defaults(spec, limit_ranges)
    for given, container in zip(containers(spec), containers(filled), strict=True):
        of = "" if container.get("name") == "main" else f" of container {container.get('name')}"
        amounts = sizes({"containers": [container]}, unknown)
        for name, rule in _rules(limit_ranges, "Container"):
            faults = [*_bounds(amounts, rule), *_default_too_low(given, amounts, rule)]
            for size, fault in faults:
                yield Finding("error", f"the {size}{of} {fault} in LimitRange {name!r}", "limits")
    totals = sizes({**filled, "overhead": None}, unknown)  # A LimitRange leaves the overhead out.
    for name, rule in _rules(limit_ranges, "Pod"):
        for size, fault in _bounds(totals, rule):
            message = f"the pod's total {size} {fault} in LimitRange {name!r}"
            yield Finding("error", message, "limits")


def _rules(limit_ranges: Sequence[Json], kind: str) -> Iterator[tuple[str, Json]]:
    for limit_range in limit_ranges:
        for rule in limit_range["spec"].get("limits") or []:
            if rule["type"] == kind:
                yield limit_range["metadata"]["name"], rule


def _bounds(amounts: Sizes, rule: Json) -> Iterator[tuple[str, str]]:
    """Each size that breaks a rule, and how. A request says no more than its limit has said."""
    for key, nouns, breaks, words in (
        ("max", ("limit", "request"), operator.gt, "above the maximum"),
        ("min", ("request", "limit"), operator.lt, "below the minimum"),
    ):
        for resource, bound in rule.get(key, {}).items():
            for noun in nouns:
                amount = amounts.get(f"{noun}s.{resource}")
                if amount is not None and breaks(amount, _amount(bound)):
                    shown = format_quantity(resource, amount)
                    yield f"{resource} {noun}", f"is {shown}, {words} of {bound}"
                    break
    for resource, bound in rule.get("maxLimitRequestRatio", {}).items():
        request, limit = amounts.get(f"requests.{resource}"), amounts.get(f"limits.{resource}")
        if request and limit and limit / request > (ratio := parse_quantity(bound) or 1):
            times = f"{float(limit / request):.4g} times its request"
            yield f"{resource} limit", f"is {times}, above the maximum ratio of {float(ratio):g}"


def _default_too_low(given: Json, amounts: Sizes, rule: Json) -> Iterator[tuple[str, str]]:
    own_limits = dig(given, "resources", "limits") or {}
    for resource, default in rule.get("default", {}).items():
        request, limit = amounts.get(f"requests.{resource}"), amounts.get(f"limits.{resource}")
        if resource not in own_limits and request and limit is not None and request > limit:
            shown = format_quantity(resource, request)
            fault = f"is {shown} with no limit, above the default limit of {default}"
            yield f"{resource} request", fault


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
            is_sum = count > 1 and key not in _POD_COUNTS
            subject = f"its {count} pods need" if is_sum else "it needs"
            yield from _compare(subject, needed[key], name, key, _used(quota, key), hard)


def check_peak(
    plan: Plan, demands: Mapping[int, Demand], steps: Sequence[Sequence[Demand]], quota: Json
) -> Iterator[Finding]:
    """Warns if steps that can run side by side would have to wait for a quota.

    Args:
        demands: What one pod counts for, by the id of its PodSpec, if it is in this namespace.
        steps: What each step needs alone. A peak that is no higher has been checked already.
    """

    def weigh(spec: Json) -> dict[str, Fraction]:
        return _usage([demand], quota) if (demand := demands.get(id(spec))) else {}

    name, alone = quota["metadata"]["name"], [_usage(step, quota) for step in steps]
    peak = most_at_once(plan.schedule, weigh)
    for key, amount in peak.items():
        if amount > max((step[key] for step in alone), default=0):
            used, hard = _used(quota, key), quota["spec"]["hard"][key]
            for found in _compare("at its peak the run needs", amount, name, key, used, hard):
                yield Finding("warning", f"{found.message}. Some of its pods would have to wait")
    if any(peak.values()) and plan.peak.unknowns:
        message = f"only the known part of the peak was held against ResourceQuota {name!r}"
        yield Finding("warning", message)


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
    """The size that a key of a quota counts: ``cpu`` is short for ``requests.cpu``."""
    return key if key.startswith(("requests.", "limits.")) else f"requests.{key}"


def _used(quota: Json, key: str) -> str:
    return str(dig(quota, "status", "used", key) or "0")


def read_exceeded(message: str) -> Iterator[Finding]:
    """What the server's own "exceeded quota" says, which works without the right to list them."""
    if match := _EXCEEDED.search(message):
        quota, *lists = match.groups()  # Each list is such as "cpu=2,memory=1Gi".
        needed, used, hard = (dict(pair.split("=") for pair in each.split(",")) for each in lists)
        for key, amount in needed.items():
            yield from _compare("it needs", _amount(amount), quota, key, used[key], hard[key])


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
    """Whether a pod is in a quota's scopes, which work like a selector on facts about it."""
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
