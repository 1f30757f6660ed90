"""LimitRanges: the sizes they fill in, and the bounds they set."""

from __future__ import annotations

import copy
import operator
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any

from kfp_resources.plan.cluster.findings import Finding
from kfp_resources.plan.values import Json, containers, dig
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity, pod_totals

Sizes = dict[str, Fraction]


def sizes(spec: Json) -> Sizes:
    """What a pod counts for, under the names that a quota uses: ``requests.cpu``."""
    return {
        f"{section}.{resource}": amount
        for section in ("requests", "limits")
        for resource, amount in pod_totals(spec, section).items()
    }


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
        amounts = _known(sizes({"containers": [container]}), unknown)
        for name, rule in _rules(limit_ranges, "Container"):
            faults = [*_bounds(amounts, rule), *_default_too_low(given, amounts, rule)]
            for size, fault in faults:
                yield Finding("error", f"the {size}{of} {fault} in LimitRange {name!r}", "limits")
    totals = sizes({**filled, "overhead": None})  # A LimitRange leaves the overhead out.
    for name, rule in _rules(limit_ranges, "Pod"):
        for size, fault in _bounds(_known(totals, unknown), rule):
            message = f"the pod's total {size} {fault} in LimitRange {name!r}"
            yield Finding("error", message, "limits")


def _known(amounts: Sizes, unknown: Collection[str]) -> Sizes:
    return {name: amount for name, amount in amounts.items() if name not in unknown}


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
                if amount is not None and breaks(amount, parse_quantity(bound) or 0):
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
            yield (
                f"{resource} request",
                f"is {shown} with no limit, above the default limit of {default}",
            )
