"""Sums up attempts: the hours that they requested, the part that was wasted, and what both cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from kfp_resources.sizes.kubernetes import DEFAULT_GPU
from kfp_resources.sizes.policy import Card, Policy
from kfp_resources.usage.history import Attempt

GB = 10**9
_GB_HOURS_FOR_A_GPU_HOUR = 250  # About what clouds charge. It only orders steps that have no price.


class Hours(NamedTuple):
    """GB-hours, core-hours or GPU-hours. A figure is None where nothing is known of it.

    Attributes:
        known: The part of `requested` whose waste is known. What was not measured is not waste.
    """

    requested: float | None = None
    known: float | None = None
    wasted: float | None = None
    cost: float | None = None
    wasted_cost: float | None = None

    @classmethod
    def sum(cls, parts: Iterable[Hours]) -> Hours:
        return cls(*map(total, zip(*parts, strict=True)))

    @property
    def share_used(self) -> float | None:
        return 1 - (self.wasted or 0) / self.known if self.known else None


@dataclass(frozen=True)
class Usage:
    """The attempts of one step, of one pipeline or of all, and their bill.

    Attributes:
        memory: An attempt counts as using its peak throughout.
        gpu: Its waste is the time in which a device was idle.
        gpu_spent: The same hours, with the waste of kills too, as `memory` and `cpu` have it.
    """

    attempts: Sequence[Attempt]
    memory: Hours
    cpu: Hours
    gpu: Hours
    gpu_spent: Hours
    pipeline: str = ""
    step: str = ""

    @classmethod
    def of(
        cls, attempts: Sequence[Attempt], policy: Policy, pipeline: str = "", step: str = ""
    ) -> Usage:
        """Prices attempts by the policy."""
        gb_price = policy.hourly_cost({"memory": GB}) if "memory" in policy.prices else None
        memory = _hours(_memory_use(attempts), gb_price)
        cpu = _hours(
            ((x, x.cpu_request, x.cpu_seconds) for x in attempts), policy.prices.get("cpu")
        )
        gpu, gpu_spent = [], []
        for gpu_type in sorted({each.gpu_type for each in attempts if each.gpu_request}):
            use = [(x, x.gpu_request, x.gpu_seconds) for x in attempts if x.gpu_type == gpu_type]
            price = card_of(gpu_type, policy).price
            gpu.append(_hours(use, price, counts_kills=False))
            gpu_spent.append(_hours(use, price))
        return cls(attempts, memory, cpu, Hours.sum(gpu), Hours.sum(gpu_spent), pipeline, step)

    @classmethod
    def sum(cls, parts: Sequence[Usage], pipeline: str = "") -> Usage:
        return cls(
            [attempt for part in parts for attempt in part.attempts],
            Hours.sum(part.memory for part in parts),
            Hours.sum(part.cpu for part in parts),
            Hours.sum(part.gpu for part in parts),
            Hours.sum(part.gpu_spent for part in parts),
            pipeline,
        )

    @property
    def cost(self) -> float | None:
        """What the requests cost, used or not."""
        return total([self.memory.cost, self.cpu.cost, self.gpu.cost])

    @property
    def wasted_cost(self) -> float | None:
        return total([self.memory.wasted_cost, self.cpu.wasted_cost, self.gpu_spent.wasted_cost])

    def by_waste(self) -> tuple[float, ...]:
        """A key that sorts the dearest waste first, and then the dearest requests."""
        waste = _weight(self.memory.wasted, self.gpu_spent.wasted)
        return -(self.wasted_cost or 0), -waste, -(self.cpu.wasted or 0), *self.by_cost()

    def by_cost(self) -> tuple[float, ...]:
        """A key that sorts the dearest requests first."""
        requested = _weight(self.memory.requested, self.gpu.requested)
        return -(self.cost or 0), -requested, -(self.cpu.requested or 0), -(self.seconds or 0)

    def values(self, column: str) -> list[float]:
        """A column of the history, without its empty cells."""
        return [value for value in map(attrgetter(column), self.attempts) if value is not None]

    @cached_property
    def states(self) -> Counter[str]:
        return Counter(each.state for each in self.attempts)

    @property
    def kills(self) -> int:
        """How many attempts ran out of memory."""
        return self.states["oom"]

    @cached_property
    def unrecorded(self) -> list[Attempt]:
        """The attempts whose use is unknown."""
        return [each for each in self.attempts if each.memory_peak is None]

    @property
    def is_recorded(self) -> bool:
        """Whether any attempt was."""
        return len(self.unrecorded) < len(self.attempts)

    @cached_property
    def seconds(self) -> float | None:
        return total(self.values("seconds"))

    @cached_property
    def cores(self) -> float | None:
        """The cores that were busy, on average."""
        busy_seconds = seconds = 0.0
        for each in self.attempts:
            if each.cpu_seconds is not None and each.seconds:
                busy_seconds += each.cpu_seconds
                seconds += each.seconds
        return busy_seconds / seconds if seconds else None


def card_of(gpu_type: str, policy: Policy) -> Card:
    """What the policy says of a type, which a history names as the policy or as its nodes do.

    A type with no price of its own has that of any GPU.
    """
    names = [n for n, nodes in policy.gpu_types.items() if gpu_type in nodes.node_selector.values()]
    if gpu_type not in policy.cards and len(names) == 1:
        [gpu_type] = names
    card = policy.cards.get(gpu_type, Card())
    if card.price is not None:
        return card
    gpus = [resource for resource in policy.prices if "gpu" in resource]
    resource = gpus[0] if len(gpus) == 1 else gpu_type if gpu_type in gpus else DEFAULT_GPU
    return card._replace(price=policy.prices.get(resource))


# An attempt, its request, and its use in the request's unit times seconds.
_Use = tuple[Attempt, float | None, float | None]


def _memory_use(attempts: Iterable[Attempt]) -> Iterator[_Use]:
    for each in attempts:
        used = each.memory_peak / GB * (each.seconds or 0) if each.memory_peak else None
        yield each, (each.memory_request or 0) / GB, used


def _hours(uses: Iterable[_Use], price: float | None, counts_kills: bool = True) -> Hours:
    """An attempt that ran out of memory has to be done again, so all of it was wasted."""
    requested, known, wasted = [], [], []
    for attempt, request, used_seconds in uses:
        if not request or attempt.seconds is None:
            continue
        hours = request * attempt.seconds / 3600
        requested.append(hours)
        used = 0 if counts_kills and attempt.state == "oom" else used_seconds
        if used is not None:
            known.append(hours)
            wasted.append(max(hours - used / 3600, 0))

    hours_in_all, waste = total(requested), total(wasted)
    if price is None:
        return Hours(hours_in_all, total(known), waste)
    cost, wasted_cost = hours_in_all and hours_in_all * price, waste and waste * price
    return Hours(hours_in_all, total(known), waste, cost, wasted_cost)


def total(values: Iterable[float | None]) -> float | None:
    """The sum of those that are known, if any is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _weight(gb_hours: float | None, gpu_hours: float | None) -> float:
    return (gb_hours or 0) + (gpu_hours or 0) * _GB_HOURS_FOR_A_GPU_HOUR
