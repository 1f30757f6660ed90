"""What Kubernetes makes of the resources that a pod asks for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing import names
from kfp_resources.sizing.grammar import BINARY, DECIMAL, format_bytes, format_millis

_FRACTIONS = {suffix: Fraction(1, 1000**i) for i, suffix in enumerate(["", "m", "u", "n"])}
_SUFFIXES: dict[str, int | Fraction] = {**_FRACTIONS, **BINARY, **DECIMAL}
_QUANTITY = re.compile(
    r"([-+]?)([0-9]{0,40})(?:[.]([0-9]{0,40}))?(?:[eE]([-+]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)
_LARGEST_BINARY = 2**63 - 1


def parse_quantity(value: object) -> Fraction | None:
    """Reads a quantity as the API server does; None if it would refuse the spelling.

    The server is laxer than our grammar in places: it reads ``Gi`` and ``.`` as zero.

    >>> parse_quantity("1.5k"), parse_quantity("1K")
    (Fraction(1500, 1), None)
    """
    return Fraction(0) if value is None else _parse_quantity(str(value).strip(" "))


@lru_cache(maxsize=4096)
def _parse_quantity(text: str) -> Fraction | None:
    match = _QUANTITY.fullmatch(text)
    if not text or not match:
        return None
    sign, whole, fraction, exponent, suffix = match.groups()
    if not whole and not fraction and (suffix in ("Pi", "Ei") or int(exponent or 0) < -9):
        return None  # These leave the server's fast path, and its other parser wants digits.
    amount = Fraction(f"0{whole}.{fraction or 0}")
    amount *= Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix]
    if suffix in BINARY:
        amount = min(amount, Fraction(_LARGEST_BINARY))
    amount = Fraction(math.ceil(amount * 1000), 1000)  # Pods are stored to the thousandth.
    return -amount if sign == "-" else amount


def format_quantity(resource: str, amount: Fraction) -> str:
    """Spells an amount of a resource for people and for Kubernetes."""
    if amount.denominator == 1 and re.search("memory|storage|hugepages", resource):
        return format_bytes(int(amount))
    return format_millis(math.ceil(amount * 1000))


def pod_totals(spec: Mapping[str, Any], section: str = "requests") -> dict[str, Fraction]:
    """What a pod counts for with the scheduler and with a quota.

    That is the pod's own ``resources`` where it has them, else the most that its containers take
    at one time, plus its ``overhead``. A limit with no request counts as the request. Values that
    are not quantities are left out.
    """
    own = spec.get("resources") or {}
    totals = _amounts(own.get("limits")) | _most_of_containers(spec, section)
    totals |= _amounts(own.get(section))
    for resource, amount in _amounts(spec.get("overhead")).items():
        if section == "requests" or totals.get(resource):  # What has no limit gains none.
            totals[resource] = totals.get(resource, 0) + amount
    return totals


def _most_of_containers(spec: Mapping[str, Any], section: str) -> dict[str, Fraction]:
    """Init containers run in turn, but one that restarts is a sidecar and stays to the end."""
    most: dict[str, Fraction] = {}
    staying: dict[str, Fraction] = {}
    for kind in ("initContainers", "containers"):
        for container in spec.get(kind) or []:
            sizes = container.get("resources") or {}
            given = {**(sizes.get("limits") or {}), **(sizes.get(section) or {})}
            for resource, amount in _amounts(given).items():
                at_once = staying.get(resource, 0) + amount
                most[resource] = max(most.get(resource, at_once), at_once)
                if kind == "containers" or container.get("restartPolicy") == "Always":
                    staying[resource] = at_once
    return most


def _amounts(sizes: Mapping[str, object] | None) -> dict[str, Fraction]:
    parsed = {resource: parse_quantity(value) for resource, value in (sizes or {}).items()}
    return {resource: amount for resource, amount in parsed.items() if amount is not None}


def resource_errors(
    resources: Mapping[str, Any], container: str = "main"
) -> Iterator[ResourceError]:
    """Every reason why the API server would refuse a container's ``resources``."""
    of = "" if container == "main" else f" of {container}"
    requests, limits = resources.get("requests") or {}, resources.get("limits") or {}
    for noun, section in (("request", requests), ("limit", limits)):
        for resource, value in section.items():
            if error := _value_error(resource, value):
                error.field = f"{resource} {noun}{of}"
                yield error
    for resource, request in requests.items():
        if error := pair_error(resource, request, limits.get(resource)):
            error.field = f"{resource} request{of}"
            yield error
    asked = {*requests, *limits}
    if not asked & {"cpu", "memory"} and any(name.startswith("hugepages-") for name in asked):
        yield ResourceError(
            "huge pages need a CPU or memory size beside them", "Add one", field=f"hugepages{of}"
        )


def pair_error(resource: str, request: object, limit: object) -> ResourceError | None:
    """Why a request does not go with its limit (None for no limit), if it does not."""
    must_be_equal = names.is_extended_resource(resource) or resource.startswith("hugepages-")
    if limit is None:
        problem = f"the request {request} has no limit, which this resource needs"
        return ResourceError(problem, "Set the limit to the same") if must_be_equal else None
    low, high = parse_quantity(request), parse_quantity(limit)
    if low is None or high is None:
        return None
    if must_be_equal and low != high:
        problem = f"the request {request} differs from the limit {limit}"
        return ResourceError(problem, "Make them equal: this resource cannot be overcommitted")
    if low > high:
        problem = f"the request {request} is above the limit {limit}"
        return ResourceError(problem, "Lower the request or raise the limit")
    return None


def _value_error(resource: str, value: object) -> ResourceError | None:
    if problem := names.resource_name_problem(resource):
        return ResourceError(problem, names.RESOURCE_NAME_REMEDY)
    amount = parse_quantity(value)
    if amount is None:
        return ResourceError(
            f"{quote(value)} is not a Kubernetes quantity", "Write one such as 2, 250m or 4Gi"
        )
    if amount < 0:
        return ResourceError(f"{quote(value)} is negative", "Use a positive size")
    if names.is_extended_resource(resource) and amount.denominator != 1:
        return ResourceError(f"{quote(value)} is not whole", "Devices come in whole numbers")
    if resource.startswith("hugepages-"):
        page = resource.removeprefix("hugepages-")
        page_size = parse_quantity(page)
        if not page_size or math.ceil(amount) % page_size:
            return ResourceError(
                f"{quote(value)} is not a whole number of pages", f"Use a multiple of {page}"
            )
    return None
