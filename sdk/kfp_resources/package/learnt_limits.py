"""What a learnt size does to a memory limit: it lowers one, raises one, or finds one too low."""

from __future__ import annotations

import math
from dataclasses import replace

from kfp_resources.package.model import Container
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.grammar import MEBIBYTE
from kfp_resources.sizes.learnt import MEMORY_LIMIT, LearntMemory, LearntStep, in_bytes, roughly
from kfp_resources.sizes.mark import MAX_FACTOR, MAX_RETRIES, Grow, Mark
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import when

_RETRIES = 3  # A lowered limit is back at the author's after this many kills.


def limit_of(mark: Mark, resource: str = "memory") -> Formula | None:
    size = mark.limits.get(resource)
    return None if size is None else quantity(size)


def request_of(mark: Mark, resource: str = "memory") -> Formula | None:
    """As in Kubernetes, a limit stands in for a request that is left out."""
    size = mark.requests.get(resource)
    return limit_of(mark, resource) if size is None else quantity(size)


def is_same(one: Formula | None, other: Formula | None) -> bool:
    return one is not None and other is not None and one.to_data(repr) == other.to_data(repr)


def at_most(size: Formula, most: Formula | None) -> Formula:
    """A choice is better than arithmetic, since a selector can make one on text such as 4Gi."""
    if most is None:
        return size
    return size.clamp(high=most) if size.has_refs else when(most < size, most, size)


def at_least(size: Formula, least: Formula) -> Formula:
    return size.clamp(low=least) if size.has_refs else when(least > size, least, size)


def amount(size: Formula) -> int:
    """The bytes that a formula with no run-time value comes to."""
    return Size(size, MEMORY_LIMIT.field()).amount()


def outgrown(mark: Mark, learnt: LearntStep) -> Formula | None:
    """The condition that the samples needed more than a step's limit; None if they did not."""
    limit, worst = limit_of(mark), _worst(learnt)
    if limit is None:
        return None
    if not limit.has_refs:
        return limit < in_bytes(worst) if amount(limit) < worst else None
    if not learnt.killed_at:
        return None
    # A run with a far smaller limit is of another kind than the one that was killed.
    return (limit < in_bytes(worst)) & (limit > in_bytes(learnt.killed_at / 4))


def too_low(mark: Mark, learnt: LearntStep) -> str | None:
    """What to say of a step whose samples needed more than it can get, even by growing."""
    most = mark.on_oom.up_to if mark.on_oom else limit_of(mark)
    if most is None or quantity(most).has_refs:
        return None
    limit = amount(quantity(most))
    if limit >= _worst(learnt):
        return None
    was_killed = limit < (learnt.killed_at or 0) + MEBIBYTE
    what = "was killed at" if was_killed else f"has needed {roughly(_worst(learnt))}, above"
    remedy = "Raise its up_to" if mark.on_oom else "Raise that, or let it grow with on_oom"
    return f"{what} its own memory limit of {roughly(limit)}. {remedy}"


def need(mark: Mark, learnt: LearntStep, value: Formula | None) -> Formula | None:
    """For `plan` to hold against the limit, where only a run's values tell. It has no margin."""
    memory, expected = learnt.memory, None
    if value is not None and memory and memory.per_input:
        top = memory.at(learnt.largest_input or 0)
        share = min(1, (learnt.peak or top) / top)
        per_input = float(f"{memory.per_input * share:.4g}")
        most = memory.most and max(MEBIBYTE, memory.most * share)
        expected = LearntMemory(memory.base * share, per_input, MEBIBYTE, most).formula(value)
    condition = outgrown(mark, learnt)
    if condition is None or not condition.has_refs:
        return expected
    otherwise = in_bytes(MEBIBYTE) if expected is None else expected
    return when(condition, in_bytes(_worst(learnt)), otherwise)


def lowered(container: Container, learnt: LearntStep, own: Mark, least: float) -> Mark:
    """A container's mark with its learnt request as the limit, if it is sure to grow back.

    Args:
        own: Its mark without learnt sizes.
        least: The least that the learnt size comes to.
    """
    given, request, limit = container.given, request_of(own), limit_of(own)
    size = quantity(given.requests["memory"])
    may_grow = container.can_grow and not container.asked.on_oom and not container.has_shm
    if request is None or limit is None or not may_grow:
        return given
    if not request.has_refs and not limit.has_refs:
        highest = amount(limit)
        least = min(least, amount(request)) if size.has_refs else amount(size)
    elif is_same(request, limit) and "memory_limit" in learnt.sampled_at:
        highest = int(learnt.sampled_at["memory_limit"]) + MEBIBYTE  # Above it, the author's wins.
    else:
        return given
    if least >= highest:
        return given
    note = next(note for place, note in given.notes.items() if place == ("requests", "memory"))
    growth = _growth(highest / least, limit, own.on_oom)
    return replace(given.with_size(MEMORY_LIMIT, size, note), on_oom=growth, full_limit=limit)


def _growth(span: float, limit: Formula, policy: Grow | None) -> Grow:
    """Retries that end at the limit, or at what the policy's growth would have made of that."""
    up_to = limit
    if policy:
        times = policy.multipliers()[-1]
        span *= times
        up_to = limit * times if limit.has_refs else in_bytes(amount(limit * times))
        up_to = at_most(up_to, None if policy.up_to is None else quantity(policy.up_to))
    factor = min(max(2, math.ceil(span ** (1 / _RETRIES))), MAX_FACTOR)
    retries = next(count for count in range(1, MAX_RETRIES) if factor**count >= span)
    return Grow(factor, retries, up_to, policy.exit_codes if policy else ())


def _worst(learnt: LearntStep) -> int:
    """The most that a sample needed. A cgroup's limit is the step's, rounded down to pages."""
    return max(learnt.peak or 0, learnt.killed_at + MEBIBYTE if learnt.killed_at else 0)
