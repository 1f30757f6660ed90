"""Which pods of a run can exist together, and the most that they add up to."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from kfp_resources.plan.values import Json

Weight = Fraction | float  # A float is zero, a count or infinity.


@dataclass(eq=False)
class OnePod:
    step: str
    spec: Json


@dataclass(eq=False)
class Gap:
    """A part of the run that the plan cannot show, and why."""

    reason: str


@dataclass(eq=False)
class Copies:
    """The same part several times at once. `count` is a reason while it is not known."""

    part: Part
    count: int | str


@dataclass(eq=False)
class Together:
    parts: Sequence[Part] = ()


@dataclass(eq=False)
class OneOf:
    """Parts that never overlap, such as a step's attempts."""

    parts: Sequence[Part]


@dataclass(eq=False)
class Graph:
    """The tasks of a DAG, each with the names of those that must end first."""

    parts: Mapping[str, Part]
    waits: Mapping[str, Sequence[str]]


@dataclass(eq=False)
class Step:
    """One call of a step. `left_running` goes on after it, for all that the plan knows."""

    part: Part
    left_running: Part


@dataclass(eq=False)
class Capped:
    """A part in which at most `limit` of the `members` run at once."""

    part: Part
    members: Part
    limit: int


Part = OnePod | Gap | Copies | Together | OneOf | Graph | Step | Capped


def capped(part: Part, members: Part, limit: int) -> Part:
    """A part under a parallelism, where 0 means none."""
    return Capped(part, members, limit) if limit > 0 else part


def whole_run(roots: Sequence[Part], parallelism: int) -> Part:
    """A run whose roots follow one another, with at most `parallelism` steps at once."""
    run = OneOf(roots)
    left_running = _of_each_step(run, lambda step: step.left_running)
    steps = _of_each_step(run, lambda step: step) if parallelism else Together()
    return Together([capped(run, steps, parallelism), left_running])


def parts_in(whole: Part) -> Iterator[Part]:
    """A part and everything inside it."""
    waiting = [whole]
    while waiting:
        yield (part := waiting.pop())
        waiting += reversed(_children(part))


def _children(part: Part) -> Sequence[Part]:
    match part:
        case Together() | OneOf():
            return part.parts
        case Graph():
            return list(part.parts.values())
        case Copies() | Step() | Capped():
            return [part.part]
    return []


def _of_each_step(part: Part, pick: Callable[[Step], Part]) -> Part:
    if isinstance(part, Step):
        return pick(part)
    inside = Together([_of_each_step(child, pick) for child in _children(part)])
    return Copies(inside, part.count) if isinstance(part, Copies) else inside


class Scale:
    """Finds the most of one resource that a part can hold at once.

    Args:
        weigh: What one pod holds.
        is_upper_bound: Whether what is not known counts as infinite. Otherwise a gap counts as
            nothing, and an unknown count as one.
    """

    def __init__(self, weigh: Callable[[OnePod], Weight], is_upper_bound: bool = False) -> None:
        self._weigh = weigh
        self._is_upper_bound = is_upper_bound
        self._known: dict[Part, Weight] = {}

    def most(self, part: Part) -> Weight:
        if part not in self._known:
            self._known[part] = self._most(part)
        return self._known[part]

    def _most(self, part: Part) -> Weight:
        match part:
            case OnePod():
                return self._weigh(part)
            case Gap():
                return math.inf if self._is_upper_bound else 0
            case Copies():
                return _times(self.most(part.part), self._count(part))
            case Together():
                return sum(map(self.most, part.parts))
            case OneOf():
                return max(map(self.most, part.parts), default=0)
            case Graph():
                weights = {name: self.most(each) for name, each in part.parts.items()}
                return heaviest_antichain(weights, part.waits)
            case Step():
                return self.most(part.part)
        total: Weight = 0
        places: Weight = part.limit
        for weight, count in sorted(self._members(part.members), reverse=True):
            total += _times(weight, min(count, places))
            places -= min(count, places)
        return min(total, self.most(part.part))

    def _members(self, part: Part, count: Weight = 1) -> Iterator[tuple[Weight, Weight]]:
        """The weight of each member, and how many there are of it."""
        if isinstance(part, Together):
            for each in part.parts:
                yield from self._members(each, count)
        elif isinstance(part, Copies):
            yield from self._members(part.part, _times(count, self._count(part)))
        else:
            yield self.most(part), count

    def _count(self, copies: Copies) -> Weight:
        if isinstance(copies.count, int):
            return copies.count
        return math.inf if self._is_upper_bound else 1


def _times(left: Weight, right: Weight) -> Weight:
    return left * right if left and right else 0  # Infinitely many times nothing is nothing.


def heaviest_antichain(weights: Mapping[str, Weight], waits: Mapping[str, Sequence[str]]) -> Weight:
    """The largest total of tasks among which none waits for another, however indirectly.

    Each task takes over what it can from tasks that have ended before it starts, and the rest
    is new. With the best hand-overs, which are a maximum flow, the new amounts add up to the
    answer (Dilworth's theorem).

    >>> heaviest_antichain({"a": 1, "b": 5, "c": 2}, {"a": [], "b": ["a"], "c": []})
    7
    """
    if math.inf in weights.values():
        return math.inf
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
