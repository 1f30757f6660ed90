"""Sums up attempts: the hours that they requested, the part that was wasted, and what both cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from kfp_resources.sizes.kubernetes import DEFAULT_GPU
from kfp_resources.sizes.policy import Card, Policy
from kfp_resources.usage.history import Attempt

GB = 10**9
_GB_HOURS_FOR_A_GPU_HOUR = 250  # About what clouds charge. It only orders steps that have no price.

Meter = Callable[[Attempt], tuple[float | None, float | None]]
"""Tells what an attempt requested and used on average. It counts as using its peak throughout."""

METERS: dict[str, Meter] = {
    "memory": lambda x: ((x.memory_request or 0) / GB, (x.memory_peak or 0) / GB or None),
    "cpu": lambda x: (x.cpu_request, _ratio(x.cpu_seconds, x.seconds)),
    "gpu": lambda x: (x.gpu_request, _ratio(x.gpu_seconds, x.seconds)),
}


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
    def of(
        cls, attempts: Iterable[Attempt], meter: Meter, price: float | None, kills: bool = True
    ) -> Hours:
        """With `kills`, an attempt that ran out of memory is wasted whole, as it is done again."""
        requested, known, wasted = [], [], []
        for attempt in attempts:
            request, used = meter(attempt)
            if request and attempt.seconds is not None:
                hours, used = (
                    attempt.seconds / 3600,
                    0 if kills and attempt.state == "oom" else used,
                )
                requested.append(request * hours)
                if used is not None:
                    known.append(request * hours)
                    wasted.append(max(request - used, 0) * hours)
        whole, waste = total(requested), total(wasted)
        costs = () if price is None else (whole and whole * price, waste and waste * price)
        return cls(whole, total(known), waste, *costs)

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
        gpu: Its waste is the time in which a device was idle.
        gpu_spent: The same hours, with the waste of kills too, as `memory` and `cpu` have it.
    """

    pipeline: str
    step: str
    attempts: Sequence[Attempt]
    memory: Hours
    cpu: Hours
    gpu: Hours
    gpu_spent: Hours

    @classmethod
    def of(cls, attempts: Sequence[Attempt], policy: Policy) -> Usage:
        """Prices one step's attempts by the policy."""
        gb_price = policy.hourly_cost({"memory": GB}) if "memory" in policy.prices else None
        memory = Hours.of(attempts, METERS["memory"], gb_price)
        cpu = Hours.of(attempts, METERS["cpu"], policy.prices.get("cpu"))
        idle, spent = [], []
        for gpu_type in sorted({each.gpu_type for each in attempts if each.gpu_request}):
            alike = [each for each in attempts if each.gpu_type == gpu_type]
            price = card_of(gpu_type, policy).price
            idle.append(Hours.of(alike, METERS["gpu"], price, kills=False))
            spent.append(Hours.of(alike, METERS["gpu"], price))
        pipeline, step = attempts[0].pipeline, attempts[0].step
        return cls(pipeline, step, attempts, memory, cpu, Hours.sum(idle), Hours.sum(spent))

    @classmethod
    def sum(cls, parts: Sequence[Usage], pipeline: str = "") -> Usage:
        attempts = [attempt for part in parts for attempt in part.attempts]
        kinds = ("memory", "cpu", "gpu", "gpu_spent")
        return cls(pipeline, "", attempts, *(Hours.sum(map(attrgetter(x), parts)) for x in kinds))

    @property
    def cost(self) -> float | None:
        """What the requests cost, used or not."""
        return total([self.memory.cost, self.cpu.cost, self.gpu.cost])

    @property
    def wasted_cost(self) -> float | None:
        return total([self.memory.wasted_cost, self.cpu.wasted_cost, self.gpu_spent.wasted_cost])

    def by_waste(self) -> tuple[float, ...]:
        """A key that sorts the dearest waste first, and then the dearest requests."""
        waste = (self.memory.wasted or 0) + (self.gpu_spent.wasted or 0) * _GB_HOURS_FOR_A_GPU_HOUR
        return -(self.wasted_cost or 0), -waste, -(self.cpu.wasted or 0), *self.by_cost()

    def by_cost(self) -> tuple[float, ...]:
        """A key that sorts the dearest requests first."""
        size = (self.memory.requested or 0) + (self.gpu.requested or 0) * _GB_HOURS_FOR_A_GPU_HOUR
        return -(self.cost or 0), -size, -(self.cpu.requested or 0), -(self.seconds or 0)

    def values(self, column: str) -> list[float]:
        """A column of the history, without its empty cells."""
        return [value for value in map(attrgetter(column), self.attempts) if value is not None]

    @property
    def runs(self) -> int:
        return len({each.run for each in self.attempts if each.run})

    @property
    def kills(self) -> int:
        """How many attempts ran out of memory."""
        return sum(each.state == "oom" for each in self.attempts)

    @property
    def gpu_types(self) -> list[str]:
        return sorted({each.gpu_type for each in self.attempts} - {""})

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

    @property
    def cores(self) -> float | None:
        """The cores that were busy, on average."""
        timed = [each for each in self.attempts if each.cpu_seconds is not None and each.seconds]
        return _ratio(total(x.cpu_seconds for x in timed), total(x.seconds for x in timed))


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


def total(values: Iterable[float | None]) -> float | None:
    """The sum of those that are known, if any is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None
