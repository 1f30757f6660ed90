"""What to change, going by the figures. Advice is only ever printed, and never applied."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from kfp_resources.sizes.policy import Card, Policy
from kfp_resources.usage.costs import Usage, card_of
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.wording import count, number, size, some_runs

Kind = Literal[
    "unused_gpus", "idle_gpus", "cheaper_gpu", "throttled", "growth_off", "record", "no_price"
]
_Finding = tuple[Kind, str, float | None]  # With its text and its saving.

_HEADROOM = 1.1  # A peak must fit a cheaper GPU with this much to spare.
_THROTTLED_SHARE = 0.05  # Of a step's time. Any step with a CPU limit is throttled now and then.
_MOST_TO_RECORD = 5


class Advice(NamedTuple):
    """One thing to change. `step` is empty if it is about a pipeline, and both if about the site.

    Attributes:
        saving: What it would have saved in these runs, at the policy's prices.
    """

    kind: Kind
    pipeline: str
    step: str
    text: str
    saving: float | None = None


def advise(steps: Sequence[Usage], policy: Policy, unread: Collection[str]) -> list[Advice]:
    """The largest savings first, and then the rest.

    Args:
        unread: The steps whose records may exist, but could not be read.
    """
    on_gpus = [advice for step in steps for advice in _on_gpus(step, policy)]
    return [
        *sorted(on_gpus, key=lambda advice: -(advice.saving or 0)),
        *_on_growth(steps),
        *filter(None, map(_on_throttling, steps)),
        *_worth_recording([step for step in steps if step.step not in unread], policy),
        *_on_prices(steps, policy),
    ]


def _on_gpus(step: Usage, policy: Policy) -> Iterator[Advice]:
    """A formula may give a step other GPUs in each run, so each choice is judged by itself."""
    alike = defaultdict(list)
    for each in step.attempts:
        if each.gpu_request and each.seconds:
            alike[each.gpu_request, each.gpu_type].append(each)
    for (devices, gpu_type), attempts in alike.items():
        gpus = _Gpus(attempts, devices, gpu_type, card_of(gpu_type, policy))
        for kind, text, saving in gpus.advice(policy):
            yield Advice(kind, step.pipeline, step.step, text, saving)


class _Gpus(NamedTuple):
    """The attempts of a step that had the same number and type of GPUs."""

    attempts: Sequence[Attempt]
    devices: int
    gpu_type: str
    card: Card

    def advice(self, policy: Policy) -> Iterator[_Finding]:
        needed = self._needed()
        if needed < self.devices:
            yield self._fewer(needed)
        if needed and self._has_finished("gpu_memory_peak") and self._peak():
            yield from self._cheaper(needed, policy)

    def __str__(self) -> str:
        return count(self.devices, f"{self.gpu_type} GPU".lstrip())

    def _fewer(self, needed: int) -> _Finding:
        hours = self._hours("gpu_seconds") * (self.devices - needed)
        saving = None if self.card.price is None else hours * self.card.price
        worth = "" if saving is None else f", worth {number(saving)}"
        saved = f"Asking for {needed or 'none'} would have saved {number(hours)} GPU-hours{worth}."
        if needed:
            work = (
                f"it had work for {needed} of its {self}, which leaves {self.devices - needed} idle"
            )
            return "idle_gpus", f"{work}. {saved}", saving
        held = f", but for holding {size(self._peak())}" if self._peak() else ""
        return "unused_gpus", f"it never used its {self}{held}. {saved}", saving

    def _cheaper(self, needed: int, policy: Policy) -> Iterator[_Finding]:
        """The peak is that of all devices together, and is taken to be spread evenly."""
        peak = self._peak() / needed
        fitting = []
        for name in policy.cards:
            memory, price = card_of(name, policy)
            if memory and peak * _HEADROOM <= memory and price is not None:
                fitting.append((price, memory, name))
        if not fitting or self.card.price is None:
            return
        price, memory, name = min(fitting)
        saving = self._hours("gpu_memory_peak") * needed * (self.card.price - price)
        if saving > 0:
            each = " a device, if evenly spread," if needed > 1 else ""
            more = " more" if needed < self.devices else ""
            text = (
                f"on {self}, its peak of {size(peak)}{each} would fit {name} ({size(memory)}). "
                f"At the same speed that would have saved {number(saving)}{more}."
            )
            yield "cheaper_gpu", text, saving

    def _needed(self) -> int:
        """How many of the devices any attempt had work for."""
        if not self._has_finished("gpu_seconds"):
            return self.devices
        counted = average = 0
        for each in self.attempts:
            if each.gpus_used:
                counted = max(counted, each.gpus_used)
            elif each.gpu_seconds and each.seconds:
                average = max(average, math.ceil(each.gpu_seconds / each.seconds))
        if average > self.devices / 2:  # Every device pauses at times, so that proves nothing.
            return self.devices
        busy = max(counted, average)
        filled = math.ceil(self._peak() / self.card.memory) if self.card.memory and busy else 0
        return min(max(busy, filled), self.devices)

    def _has_finished(self, column: str) -> bool:
        """An attempt that failed may never have come to its work."""
        return any(x.state == "succeeded" and getattr(x, column) is not None for x in self.attempts)

    def _hours(self, column: str) -> float:
        """How long the attempts ran that have this figure."""
        return sum(x.seconds or 0 for x in self.attempts if getattr(x, column) is not None) / 3600

    def _peak(self) -> int:
        return max(each.gpu_memory_peak or 0 for each in self.attempts)


def _on_growth(steps: Sequence[Usage]) -> Iterator[Advice]:
    runs: dict[str, set[str]] = defaultdict(set)
    for step in steps:
        for each in step.attempts:
            if each.growth == "off":
                runs[step.pipeline].add(each.run)
    for pipeline, ids in runs.items():
        where = f" in {some_runs(sorted(ids))}" if all(ids) else ""
        text = (
            f"growth was off{where}, so a step that ran out of memory got no more. "
            "`kfp-resources plan --cluster` checks the right that the policy's on_oom needs."
        )
        yield Advice("growth_off", pipeline, "", text)


def _on_throttling(step: Usage) -> Advice | None:
    measured = [each for each in step.attempts if each.cpu_throttled_seconds is not None]
    throttled = sum(each.seconds_held_back for each in measured)
    seconds = sum(each.seconds or 0 for each in measured)
    if not seconds or throttled < seconds * _THROTTLED_SHARE:
        return None
    text = (
        f"its CPU was throttled for {number(throttled)} s in {number(seconds)} s of running, "
        "so it needs more cores than it could use. Raise its CPU limit."
    )
    return Advice("throttled", step.pipeline, step.step, text)


def _worth_recording(steps: Sequence[Usage], policy: Policy) -> Iterator[Advice]:
    """The dearest of the steps whose latest attempt was not recorded."""
    unknown = []
    for step in steps:
        if step.unrecorded and max(step.attempts, key=_newest_record).memory_peak is None:
            unknown.append(Usage.of(step.unrecorded, policy, step.pipeline, step.step))
    for usage in sorted(unknown, key=Usage.by_cost)[:_MOST_TO_RECORD]:
        units = {"GPU": usage.gpu, "GB": usage.memory, "core": usage.cpu}
        amounts = [
            f"{number(x.requested)} {unit}-hours" for unit, x in units.items() if x.requested
        ]
        what = f" of {', '.join(amounts)}" if amounts else ""
        worth = "" if usage.cost is None else f" (worth {number(usage.cost)})"
        text = f"it has no record, so its use{what}{worth} is unknown. It is worth recording."
        yield Advice("record", usage.pipeline, usage.step, text)


def _newest_record(attempt: Attempt) -> tuple[str, bool]:
    return attempt.started, attempt.memory_peak is not None


def _on_prices(steps: Sequence[Usage], policy: Policy) -> Iterator[Advice]:
    """Costs that leave out a GPU would look like the whole bill."""
    if any(step.cost is not None for step in steps):
        types = {each.gpu_type for step in steps for each in step.attempts if each.gpu_request}
        for gpu_type in sorted(types):
            if card_of(gpu_type, policy).price is None:
                gpus = f"{gpu_type} GPUs".lstrip()
                text = f"The costs leave out {gpus}, which have no price in the policy."
                yield Advice("no_price", "", "", text)
