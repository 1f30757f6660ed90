"""The peak of a run: which of its pods can exist together, and the most that they add up to.

The walker describes a run as a tree of parts. Each kind of part has its own rule for the most of
one resource that it holds at once: parts that run together add up, branches do not, and so on.
"""

from __future__ import annotations

import math
import operator
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.values import Json, containers, is_unknown
from kfp_resources.sizes.grammar import BYTES
from kfp_resources.sizes.kubernetes import (
    format_quantity,
    is_extended_resource,
    parse_quantity,
    pod_totals,
)
from kfp_resources.sizes.learnt import roughly
from kfp_resources.sizes.mark import counted_as
from kfp_resources.sizes.text import Unknown

Weight = Fraction | float  # A float is a whole number or infinity.
# What each pod holds of one resource. For an upper bound, each `Part.unknown` has infinity.
Weights = dict["Part | str", Weight]


class Part:
    """Some of a run's pods, and how they overlap in time.

    Attributes:
        unknown: What the plan cannot tell of this part, if anything.
    """

    parts: Sequence[Part] = ()
    unknown: str = ""

    def most(self, weights: Weights) -> Weight:
        """The most that it holds at once."""
        return weights.get(self.unknown or self, 0)

    def members(self, weights: Weights) -> list[tuple[Weight, Weight]]:
        """What takes a place under a parallelism: each weight, and how many there are of it."""
        return [(self.most(weights), 1)]

    def walk(self) -> Iterator[Part]:
        """This part and everything inside it."""
        waiting = [self]
        while waiting:
            part = waiting.pop()
            yield part
            waiting += reversed(part.parts)


@dataclass(eq=False)
class OnePod(Part):
    step: str
    spec: Json


@dataclass(eq=False)
class Gap(Part):
    """A part of the run that the plan cannot show."""

    unknown: str


@dataclass(eq=False)
class Together(Part):
    """Parts that run side by side, such as a loop's rounds, in `count` or `unknown` copies."""

    parts: Sequence[Part] = ()
    count: int = 1
    unknown: str = ""

    def most(self, weights: Weights) -> Weight:
        count = weights.get(self.unknown, self.count)
        return _times(sum(part.most(weights) for part in self.parts), count)

    def members(self, weights: Weights) -> list[tuple[Weight, Weight]]:
        count = weights.get(self.unknown, self.count)
        return [(x, _times(n, count)) for part in self.parts for x, n in part.members(weights)]


@dataclass(eq=False)
class OneOf(Part):
    """Parts that never overlap, such as the branches of an ``If``."""

    parts: Sequence[Part]

    def most(self, weights: Weights) -> Weight:
        return max([part.most(weights) for part in self.parts], default=0)


@dataclass(eq=False)
class Graph(Part):
    """The tasks of a DAG. `waits` has each one's name, and those that must end first."""

    waits: Mapping[str, Sequence[str]]
    parts: Sequence[Part]

    def most(self, weights: Weights) -> Weight:
        own = [part.most(weights) for part in self.parts]
        if math.inf in own or len(own) - own.count(0) <= 1:
            return max(own, default=0)
        return _heaviest_antichain(dict(zip(self.waits, own, strict=True)), self.waits)


class Capped(Part):
    """A part in which at most `limit` of the members of `queue` run at once."""

    def __init__(self, part: Part, queue: Part, limit: int) -> None:
        self.parts, self.queue, self.limit = [part], queue, limit

    def most(self, weights: Weights) -> Weight:
        # This weighs its contents twice, so nested limits would otherwise take exponential time.
        if self not in weights:
            total: Weight = 0
            places: Weight = self.limit
            for weight, count in sorted(self.queue.members(weights), reverse=True):
                total += _times(weight, min(count, places))
                places -= min(count, places)
            weights[self] = min(total, self.parts[0].most(weights))
        return weights[self]


def _times(left: Weight, right: Weight) -> Weight:
    return left * right if left and right else 0  # Infinitely many times nothing is nothing.


def _heaviest_antichain(
    weights: Mapping[str, Weight], waits: Mapping[str, Sequence[str]]
) -> Weight:
    """The largest total of tasks among which none waits for another, however indirectly.

    Each task takes over what it can from tasks that have ended before it starts, and the rest
    is new. With the best hand-overs, which are a maximum flow, the new amounts add up to the
    answer (Dilworth's theorem).

    >>> _heaviest_antichain({"a": 1, "b": 5, "c": 2}, {"a": [], "b": ["a"], "c": []})
    7
    """
    room: dict[Hashable, dict[Hashable, Weight]] = defaultdict(dict)
    for name, weight in weights.items():
        room["end", name] = {"freed": weight, ("start", name): math.inf}
        room["start", name] = {("end", other): math.inf for other in waits[name]}
    total: Weight = 0
    for name, need in weights.items():
        while need and (path := _path(room, ("start", name), "freed")):
            amount = min(need, *(room[here][there] for here, there in path))
            need -= amount
            for here, there in path:
                room[here][there] -= amount
                room[there][here] = room[there].get(here, 0) + amount
        total += need
    return total


def _path(
    room: Mapping[Hashable, Mapping[Hashable, Weight]], start: Hashable, goal: Hashable
) -> list[tuple[Hashable, Hashable]]:
    """The edges of a shortest path that has room all along; empty if there is none."""
    came_from, waiting = {start: start}, deque([start])
    while waiting and goal not in came_from:
        here = waiting.popleft()
        for there, free in room[here].items():
            if free and there not in came_from:
                came_from[there] = here
                waiting.append(there)
    path = [goal] if goal in came_from else [start]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return list(pairwise(reversed(path)))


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


def rounded(*sizes: str) -> list[str]:
    """Sizes for people: long ones in bytes are rounded, unless that hides how they differ.

    >>> rounded("215400Mi", "8Gi"), rounded("215400Mi", "215401Mi")
    (['about 210Gi', '8Gi'], ['215400Mi', '215401Mi'])
    """
    long = {x: parse_quantity(x) for x in sizes if re.fullmatch("[0-9]{7,}|[0-9]{5,}[KMG]i", x)}
    short = [f"about {roughly(float(long[x] or 0))}" if x in long else x for x in sizes]
    is_clear = len({x.removeprefix("about ") for x in short}) == len(set(sizes))
    return short if is_clear else list(sizes)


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
        known = _weights(parts, requests_of)
        pending = {x: _unknown_requests(x.spec) for x in parts if isinstance(x, OnePod)}
        pending = {pod: names for pod, names in pending.items() if names}
        gaps = [part.unknown for part in parts if part.unknown]
        self.at_least: dict[str, Fraction] = {}
        self.unbounded: set[str] = set()
        for resource in _in_order(set(known).union(*pending.values())):
            unsized = [pod for pod, names in pending.items() if _may_ask(names, resource)]
            # A bound can exist despite what is unknown: a parallelism bounds a loop over any list.
            most = run.most(known[resource] | dict.fromkeys([*gaps, *unsized], math.inf))
            if most == math.inf:
                self.unbounded.add(resource)
                most = run.most(known[resource])
            self.at_least[resource] = Fraction(most)
            self[resource] = text = Amount(format_quantity(resource, Fraction(most)))
            if resource in self.unbounded:
                self[resource] = UnknownAmount(f"<at least {text}, the rest not yet known>")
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
    return {key: Fraction(run.most(each)) for key, each in _weights(run.walk(), weigh).items()}


def _weights(
    parts: Iterable[Part], weigh: Callable[[Json], Mapping[str, Fraction]]
) -> dict[str, Weights]:
    """For each resource, what each pod holds of it."""
    weights: dict[str, Weights] = defaultdict(dict)
    for part in parts:
        for resource, amount in weigh(part.spec).items() if isinstance(part, OnePod) else ():
            # Most sizes are whole, and an int adds up far faster than a Fraction.
            weights[resource][part] = amount.numerator if amount.denominator == 1 else amount
    return weights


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
        if part.unknown:
            yield part.unknown
        elif isinstance(part, OnePod) and part in pending:
            for name in _in_order(pending[part]):
                yield f"the {'kind of device' if is_unknown(name) else name} of {part.step}"


def _in_order(resources: set[str]) -> list[str]:
    return sorted(resources, key=lambda name: (name not in ("cpu", "memory"), name))
