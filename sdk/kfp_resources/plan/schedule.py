"""Which pods of a run can exist together, and the most that they add up to.

The walker describes a run as a tree of parts. Each kind of part has its own rule for the most of
one resource that it holds at once: parts that run together add up, attempts do not, and so on.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

from kfp_resources.plan.values import Json

Weight = Fraction | float  # A float is a whole number or infinity.


@dataclass
class Scale:
    """How to weigh a run for one resource.

    Attributes:
        weights: What each pod holds. One that is left out holds nothing.
        is_upper_bound: Whether what is not known counts as infinite. Otherwise a gap counts as
            nothing, and an unknown number of copies as one.
        capped: The results so far for `Capped` parts.
    """

    weights: Mapping[OnePod, Weight]
    is_upper_bound: bool
    capped: dict[Part, Weight] = field(default_factory=dict)


class Part:
    """Some of a run's pods, and how they overlap in time."""

    parts: Sequence[Part] = ()

    def most(self, scale: Scale) -> Weight:
        """The most that it holds at once."""
        raise NotImplementedError

    def members(self, scale: Scale) -> list[tuple[Weight, Weight]]:
        """What takes a place under a parallelism: each weight, and how many there are of it."""
        return [(self.most(scale), 1)]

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

    def most(self, scale: Scale) -> Weight:
        return scale.weights.get(self, 0)


@dataclass(eq=False)
class Gap(Part):
    """A part of the run that the plan cannot show, and why."""

    reason: str

    def most(self, scale: Scale) -> Weight:
        return math.inf if scale.is_upper_bound else 0


@dataclass(eq=False)
class Together(Part):
    """Parts that run side by side, such as a loop's rounds."""

    parts: Sequence[Part] = ()

    def most(self, scale: Scale) -> Weight:
        return sum(part.most(scale) for part in self.parts)

    def members(self, scale: Scale) -> list[tuple[Weight, Weight]]:
        return [member for part in self.parts for member in part.members(scale)]


@dataclass(eq=False)
class Copies(Together):
    """The same parts several times at once. `count` is a reason while it is not known."""

    count: int | str = 1

    def most(self, scale: Scale) -> Weight:
        return _times(super().most(scale), self._count(scale))

    def members(self, scale: Scale) -> list[tuple[Weight, Weight]]:
        return [(weight, _times(n, self._count(scale))) for weight, n in super().members(scale)]

    def _count(self, scale: Scale) -> Weight:
        if isinstance(self.count, int):
            return self.count
        return math.inf if scale.is_upper_bound else 1


@dataclass(eq=False)
class OneOf(Part):
    """Parts that never overlap, such as the branches of an ``If``."""

    parts: Sequence[Part]

    def most(self, scale: Scale) -> Weight:
        return max([part.most(scale) for part in self.parts], default=0)


@dataclass(eq=False)
class Step(OneOf):
    """The attempts of one call of a step. For all that the plan knows, `left_running` goes on."""

    left_running: Sequence[Part] = ()


@dataclass(eq=False)
class Graph(Part):
    """The tasks of a DAG. `waits` has each one's name, and those that must end first."""

    waits: Mapping[str, Sequence[str]]
    parts: Sequence[Part]

    def most(self, scale: Scale) -> Weight:
        weights = [part.most(scale) for part in self.parts]
        if math.inf in weights or len(weights) - weights.count(0) <= 1:
            return max(weights, default=0)
        return _heaviest_antichain(dict(zip(self.waits, weights, strict=True)), self.waits)


class Capped(Part):
    """A part in which at most `limit` of the members of `queue` run at once."""

    def __init__(self, part: Part, queue: Part, limit: int) -> None:
        self.parts, self._queue, self._limit = [part], queue, limit

    def most(self, scale: Scale) -> Weight:
        # This weighs its contents twice, so nested limits would otherwise take exponential time.
        if self not in scale.capped:
            total: Weight = 0
            places: Weight = self._limit
            for weight, count in sorted(self._queue.members(scale), reverse=True):
                total += _times(weight, min(count, places))
                places -= min(count, places)
            scale.capped[self] = min(total, self.parts[0].most(scale))
        return scale.capped[self]


def whole_run(roots: Sequence[Part], parallelism: int) -> Part:
    """A run whose roots follow one another, with at most `parallelism` steps at once."""
    run: Part = OneOf(roots)
    left_running = _from_each_step(run, lambda step: step.left_running)
    if parallelism > 0:
        run = Capped(run, Together(_from_each_step(run, lambda step: [step])), parallelism)
    return Together([run, *left_running])


def _from_each_step(part: Part, pick: Callable[[Step], Sequence[Part]]) -> Sequence[Part]:
    """What `pick` takes from each step inside a part, as often as that step is repeated."""
    if isinstance(part, Step):
        return pick(part)
    picked = [each for inner in part.parts for each in _from_each_step(inner, pick)]
    return [Copies(picked, part.count)] if isinstance(part, Copies) else picked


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
