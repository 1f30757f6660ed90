"""The sizes that a plan hands to its caller, which compare by what they mean, and their peak."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.schedule import Copies, Gap, OnePod, Part, Scale, Weight
from kfp_resources.plan.values import Json, containers, is_unknown
from kfp_resources.sizes.grammar import BYTES
from kfp_resources.sizes.kubernetes import (
    format_quantity,
    is_extended_resource,
    parse_quantity,
    pod_totals,
)
from kfp_resources.sizes.mark import counted_as
from kfp_resources.sizes.text import Unknown

_CPU_AND_MEMORY = ("cpu", "memory")


def _ordering(holds: Callable[[Fraction, Fraction], bool]) -> Callable[[str, object], bool]:
    def compare(left: str, right: object) -> bool:
        sides = _meaning(left), _meaning(right)
        if sides[0] is None or sides[1] is None:
            raise ResourceError(f"{left} cannot be compared with {quote(right)}")
        return holds(sides[0], sides[1])

    return compare


class Amount(str):
    """A size as Kubernetes spells it, which equals any other spelling of the same size.

    One that is not yet known equals no size, and cannot be ordered.

    >>> Amount("8Gi") == "8192Mi", Amount("500m") == 0.5, Amount("10Gi") > "9 GiB"
    (True, True, True)
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        meaning = _meaning(self)
        return str.__eq__(self, other) if meaning is None else meaning == _meaning(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)


class UnknownAmount(Amount, Unknown):
    """A size that only the run will tell."""


def amounts(sizes: Mapping[str, Any] | None) -> dict[str, Amount]:
    """A container's requests or limits."""
    return {k: (UnknownAmount if is_unknown(v) else Amount)(v) for k, v in (sizes or {}).items()}


def _meaning(size: object) -> Fraction | None:
    if isinstance(size, Fraction):
        return size
    if isinstance(size, bool) or not isinstance(size, str | int | float) or is_unknown(size):
        return None
    if (amount := parse_quantity(size)) is None:
        with suppress(ResourceError):  # Our own grammar also has spellings such as "8 GB".
            amount = Fraction(BYTES.read(str(size))[0])
    return amount


class Peak(dict[str, Amount]):
    """The most of each resource that a run can request at once.

    Where that has no bound yet, the value is text such as ``<at least 8, the rest not yet known>``.

    Attributes:
        at_least: Each resource's peak, or its known part, in cores, bytes or pieces.
        unbounded: The resources whose peak has no bound yet.
        unknowns: What is not yet known, and could raise the peak.
    """

    def __init__(self, run: Part) -> None:
        parts = list(run.walk())
        pods = [part for part in parts if isinstance(part, OnePod)]
        weights = _weights(pods, requests_of)
        pending = {pod: names for pod in pods if (names := _unknown_requests(pod.spec))}
        self.at_least: dict[str, Fraction] = {}
        self.unbounded: set[str] = set()
        for resource in _in_order(set(weights).union(*pending.values())):
            unsized = [pod for pod, names in pending.items() if _may_ask(names, resource)]
            self.at_least[resource], is_bounded = _most(run, weights.get(resource, {}), unsized)
            text = format_quantity(resource, self.at_least[resource])
            if is_bounded:
                self[resource] = Amount(text)
            else:
                self[resource] = UnknownAmount(f"<at least {text}, the rest not yet known>")
                self.unbounded.add(resource)
        self.unknowns: list[str] = []
        if self.unbounded or any(isinstance(part, Gap) for part in parts):
            self.unknowns += dict.fromkeys(_unknowns(parts, pending))

    def may_rise(self, resource: str) -> bool:
        """Whether a resource has no bound yet, be it one that no pod is known to ask for."""
        if resource in self:
            return resource in self.unbounded
        return is_extended_resource(resource) and any(map(is_unknown, self))


def requests_of(spec: Json) -> dict[str, Fraction]:
    """What a pod counts for in a peak and a cost."""
    return {counted_as(name): amount for name, amount in pod_totals(spec).items()}


def most_at_once(run: Part, weigh: Callable[[Json], Mapping[str, Fraction]]) -> dict[str, Fraction]:
    """The peak of whatever `weigh` finds in a PodSpec, as far as the run is known."""
    pods = [part for part in run.walk() if isinstance(part, OnePod)]
    return {key: _most(run, weights, [])[0] for key, weights in _weights(pods, weigh).items()}


def _weights(
    pods: Iterable[OnePod], weigh: Callable[[Json], Mapping[str, Fraction]]
) -> dict[str, dict[OnePod, Weight]]:
    """For each resource, what each pod holds of it."""
    weights: dict[str, dict[OnePod, Weight]] = {}
    for pod in pods:
        for resource, amount in weigh(pod.spec).items():
            # Most sizes are whole, and an int adds up far faster than a Fraction.
            weight = amount.numerator if amount.denominator == 1 else amount
            weights.setdefault(resource, {})[pod] = weight
    return weights


def _most(run: Part, known: dict[OnePod, Weight], unsized: list[OnePod]) -> tuple[Fraction, bool]:
    """One resource's peak and True; or, if that has no bound yet, its known part and False."""
    # A bound can exist despite what is unknown: a parallelism bounds a loop over any list.
    bound = run.most(Scale(known | dict.fromkeys(unsized, math.inf), is_upper_bound=True))
    if bound < math.inf:
        return Fraction(bound), True
    return Fraction(run.most(Scale(known, is_upper_bound=False))), False


def _unknown_requests(spec: Json) -> set[str]:
    """The resources whose size or name is not yet known. A limit stands in for no request."""
    names = set()
    for container in containers(spec):
        sizes = container.get("resources") or {}
        for name, size in ((sizes.get("limits") or {}) | (sizes.get("requests") or {})).items():
            if is_unknown(name) or is_unknown(size):
                names.add(counted_as(name))
    return names


def _may_ask(pending: set[str], resource: str) -> bool:
    """A device whose vendor is not yet known may turn out to be any device."""
    is_device = is_extended_resource(resource) or is_unknown(resource)
    return resource in pending or (is_device and any(map(is_unknown, pending)))


def _unknowns(parts: Iterable[Part], pending: Mapping[OnePod, set[str]]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Gap):
            yield part.reason
        elif isinstance(part, Copies) and isinstance(part.count, str):
            yield part.count
        elif isinstance(part, OnePod) and part in pending:
            for name in _in_order(pending[part]):
                yield f"the {'kind of device' if is_unknown(name) else name} of {part.step}"


def _in_order(resources: set[str]) -> list[str]:
    return sorted(resources, key=lambda name: (name not in _CPU_AND_MEMORY, name))
