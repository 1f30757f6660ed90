"""What to change, going by the figures. Advice is only ever printed, and never applied."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.costs import Usage, card_of
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.wording import count, number, size, some_runs, worth

_HEADROOM = 1.1  # A peak must fit a cheaper GPU with this much to spare.
_THROTTLED_SHARE = 0.05  # Of a step's time. Any step with a CPU limit is throttled now and then.
_MOST_TO_RECORD = 5


class Advice(NamedTuple):
    """One thing to change. `step` is empty if it is about a pipeline, and both if about the site.

    Attributes:
        saving: What it would have saved in these runs, at the policy's prices.
    """

    kind: str
    pipeline: str
    step: str
    text: str
    saving: float | None = None


def advise(steps: Sequence[Usage], policy: Policy, unread: Collection[str]) -> list[Advice]:
    """The largest savings first, and then the rest.

    Args:
        unread: The steps whose records may exist, but could not be read.
    """
    # A formula may give a step other GPUs in each run, so each choice is judged by itself.
    alike = defaultdict(list)
    for each in (attempt for step in steps if step.gpu.requested for attempt in step.attempts):
        if each.gpu_request and each.seconds:
            alike[each.pipeline, each.step, each.gpu_request, each.gpu_type].append(each)
    on_gpus = [advice for attempts in alike.values() for advice in _on_gpus(attempts, policy)]
    return [
        *sorted(on_gpus, key=lambda advice: -(advice.saving or 0)),
        *_on_growth(steps),
        *filter(None, map(_on_throttling, steps)),
        *_worth_recording([x for x in steps if x.step.partition("/")[0] not in unread], policy),
        *_on_prices(steps, policy),
    ]


def _on_gpus(attempts: Sequence[Attempt], policy: Policy) -> Iterator[Advice]:
    """For the attempts of a step that had the same number and type of GPUs."""
    first = attempts[0]
    devices, card = first.gpu_request or 0, card_of(first.gpu_type, policy)
    its_gpus = count(devices, f"{first.gpu_type} GPU".lstrip())
    peak = max(each.gpu_memory_peak or 0 for each in attempts)  # Of all devices together.

    needed = devices
    if hours := _hours_measured(attempts, "gpu_seconds"):
        needed = _needed(attempts, devices, math.ceil(peak / card.memory) if card.memory else 0)
    if needed < devices:
        held = f", but for holding {size(peak)}" if peak else ""
        kind, text = "unused_gpus", f"it never used its {its_gpus}{held}"
        if needed:
            kind = "idle_gpus"
            text = (
                f"it had work for {needed} of its {its_gpus}, which leaves {devices - needed} idle"
            )
        hours *= devices - needed
        saving = None if card.price is None else hours * card.price
        text += f". Asking for {needed or 'none'} would have saved {number(hours)} GPU-hours"
        yield Advice(kind, first.pipeline, first.step, f"{text}{worth(saving)}.", saving)

    hours = _hours_measured(attempts, "gpu_memory_peak")
    if not (needed and peak and hours and card.price):
        return
    cheaper = []
    for name in policy.cards:
        memory, price = card_of(name, policy)
        if peak / needed * _HEADROOM <= (memory or 0) and price is not None and price < card.price:
            cheaper.append((price, memory, name))
    if cheaper:
        price, memory, name = min(cheaper)
        saving = hours * needed * (card.price - price)
        share = size(peak / needed) + " a device, if evenly spread," * (needed > 1)
        text = (
            f"on {its_gpus}, its peak of {share} would fit {name} ({size(memory)}). At the same"
            f" speed that would have saved {number(saving)}{' more' * (needed < devices)}."
        )
        yield Advice("cheaper_gpu", first.pipeline, first.step, text, saving)


def _hours_measured(attempts: Sequence[Attempt], column: str) -> float:
    """How long the attempts with this figure ran. Failed ones alone may not have come to work."""
    measured = [each for each in attempts if getattr(each, column) is not None]
    has_finished = any(each.state == "succeeded" for each in measured)
    return sum(each.seconds or 0 for each in measured) / 3600 if has_finished else 0


def _needed(attempts: Sequence[Attempt], devices: int, filled: int) -> int:
    """How many of the devices any attempt had work for, and at least those that it `filled`."""
    counted = average = 0
    for each in attempts:
        if each.gpus_used:
            counted = max(counted, each.gpus_used)
        elif each.gpu_seconds and each.seconds:
            average = max(average, math.ceil(each.gpu_seconds / each.seconds))
    if average > devices / 2:  # Every device pauses at times, so that proves nothing.
        return devices
    return min(max(counted, average, filled), devices) if counted or average else 0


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
    for step in (each for each in steps if each.unrecorded):
        latest = max(step.attempts, key=lambda each: (each.started, each.memory_peak is not None))
        if latest.memory_peak is None:
            unknown.append(Usage.of(step.unrecorded, policy))
    for usage in sorted(unknown, key=Usage.by_cost)[:_MOST_TO_RECORD]:
        units = {
            "GPU": usage.gpu.requested,
            "GB": usage.memory.requested,
            "core": usage.cpu.requested,
        }
        amounts = [f"{number(hours)} {unit}-hours" for unit, hours in units.items() if hours]
        what = f" of {', '.join(amounts)}" if amounts else ""
        cost = "" if usage.cost is None else f" (worth {number(usage.cost)})"
        text = f"it has no record, so its use{what}{cost} is unknown. It is worth recording."
        yield Advice("record", usage.pipeline, usage.step, text)


def _on_prices(steps: Sequence[Usage], policy: Policy) -> Iterator[Advice]:
    """Costs that leave out a GPU would look like the whole bill."""
    if any(step.cost is not None for step in steps):
        types = {each.gpu_type for step in steps for each in step.attempts if each.gpu_request}
        for gpu_type in sorted(types):
            if card_of(gpu_type, policy).price is None:
                gpus = f"{gpu_type} GPUs".lstrip()
                text = f"The costs leave out {gpus}, which have no price in the policy."
                yield Advice("no_price", "", "", text)
