"""ResourceQuotas: pods that can never fit, and pods that do not fit right now."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from kfp_resources.plan.cluster.findings import Finding
from kfp_resources.plan.cluster.limits import sizes
from kfp_resources.plan.cluster.nodes import requirement_holds
from kfp_resources.plan.settings import Json, containers
from kfp_resources.sizing.rules import format_quantity, parse_quantity

# A quota on one of these refuses every container that does not state it.
_MUST_BE_STATED = {"requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}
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


def check_quotas(demands: Sequence[Demand], quotas: Sequence[Json]) -> Iterator[Finding]:
    """The quotas that pods which run together would break."""
    for quota in quotas:
        name = quota["metadata"]["name"]
        covered = [each for each in demands if each.replicas and _covers(quota["spec"], each.spec)]
        count = sum(demand.replicas for demand in covered)
        for key, hard in quota["spec"].get("hard", {}).items():
            size = key if key.startswith(("requests.", "limits.")) else f"requests.{key}"
            known = [demand for demand in covered if size not in demand.unknown]
            if size in _MUST_BE_STATED:
                yield from _unstated(name, size, [each for each in known if each.has_defaults])
            if counts_pods := key in ("pods", "count/pods"):
                needed = Fraction(count)
            else:
                needed = Fraction(sum(sizes(d.spec).get(size, 0) * d.replicas for d in known))
            used = quota.get("status", {}).get("used", {}).get(key, "0")
            subject = f"its {count} pods need" if count > 1 and not counts_pods else "it needs"
            yield from _compare(subject, needed, name, key, used, hard)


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
