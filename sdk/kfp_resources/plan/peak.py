"""The most that a run can request at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction

from kfp_resources.plan.amounts import Amount, UnknownAmount
from kfp_resources.plan.schedule import Copies, Gap, OnePod, Part, Scale, Weight, parts_in
from kfp_resources.plan.values import Json, containers, dig, is_unknown
from kfp_resources.sizes.kubernetes import format_quantity, pod_totals

_FIRST = ("cpu", "memory")


class Peak(dict[str, Amount]):
    """The most of each resource that a run can request at once.

    Where that has no bound yet, the value is text such as ``<at least 8, the rest not yet known>``.

    Attributes:
        at_least: Each resource's peak, or its known part, in cores, bytes or pieces.
        unbounded: The resources whose peak has no bound yet.
        unknowns: What is not yet known, and could raise the peak.
    """

    def __init__(self, run: Part) -> None:
        parts = list(parts_in(run))
        totals = {part: pod_totals(part.spec) for part in parts if isinstance(part, OnePod)}
        pending = {pod: set(_unknown_requests(pod.spec)) for pod in totals}
        reasons = [reason for part in parts for reason in _reasons(part, pending)]
        self.at_least: dict[str, Fraction] = {}
        self.unbounded: set[str] = set()
        for resource in _in_order(
            {name for pod in totals for name in (*totals[pod], *pending[pod])}
        ):
            known = {pod: each.get(resource, 0) for pod, each in totals.items()}
            most = Scale(known.__getitem__).most(run)
            if reasons:
                bounds = known | {p: math.inf for p in pending if _may_ask(pending[p], resource)}
                bound = Scale(bounds.__getitem__, is_upper_bound=True).most(run)
                if bound == math.inf:
                    self.unbounded.add(resource)
                else:  # A parallelism bounds even a loop over an unknown list.
                    most = bound
            self.at_least[resource] = Fraction(most)
            text = format_quantity(resource, Fraction(most))
            self[resource] = at_least(text) if resource in self.unbounded else Amount(text)
        has_gap = any(isinstance(part, Gap) for part in parts)
        self.unknowns = list(dict.fromkeys(reasons)) if self.unbounded or has_gap else []


def at_least(amount: str) -> UnknownAmount:
    """What stands in a plan for a total of which only a part is known."""
    return UnknownAmount(f"<at least {amount}, the rest not yet known>")


def most_at_once(run: Part, weigh: Callable[[Json], Mapping[str, Fraction]]) -> dict[str, Fraction]:
    """See `Plan.most_at_once`."""
    weights = {part: weigh(part.spec) for part in parts_in(run) if isinstance(part, OnePod)}
    most = {}
    for key in dict.fromkeys(key for each in weights.values() for key in each):
        known: dict[OnePod, Weight] = {pod: each.get(key, 0) for pod, each in weights.items()}
        bound = Scale(known.__getitem__, is_upper_bound=True).most(run)
        most[key] = Fraction(Scale(known.__getitem__).most(run) if bound == math.inf else bound)
    return most


def _unknown_requests(spec: Json) -> Iterator[str]:
    """The resources whose size or name is not yet known. A limit stands in for no request."""
    for container in containers(spec):
        limits, requests = (dig(container, "resources", k) or {} for k in ("limits", "requests"))
        yield from (name for name, size in (limits | requests).items() if is_unknown((name, size)))


def _may_ask(pending: set[str], resource: str) -> bool:
    """A device whose vendor is not yet known may turn out to be any device."""
    return resource in pending or (resource not in _FIRST and any(map(is_unknown, pending)))


def _reasons(part: Part, pending: Mapping[OnePod, set[str]]) -> Iterator[str]:
    if isinstance(part, Gap):
        yield part.reason
    elif isinstance(part, Copies) and isinstance(part.count, str):
        yield part.count
    elif isinstance(part, OnePod):
        for name in _in_order(pending[part]):
            yield f"the {'kind of device' if is_unknown(name) else name} of {part.step}"


def _in_order(resources: set[str]) -> list[str]:
    return sorted(resources, key=lambda name: (name not in _FIRST, name))
