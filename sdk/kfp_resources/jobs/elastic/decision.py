"""Chooses the next number of workers. Nothing here touches a cluster or a clock.

The search doubles while that pays, then bisects on either side of the best size for as long as a
size there could beat it by the margin.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Condition = Literal["Measuring", "Settled", "ShortOfCapacity", "NoMetrics", "Manual"]


@dataclass(frozen=True)
class Policy:
    """See `Elastic`."""

    min_replicas: int
    max_replicas: int
    margin: float
    pending_grace: float
    retry_after: float


@dataclass(frozen=True)
class Scaling:
    """All that the search remembers. Times are in seconds since the epoch.

    Attributes:
        throughputs: For each size measured, in the order tried.
        pending_since: When some of the current workers were first seen not to be running.
        out_of_reach: The smallest size that there was no room for, until `retry_at`.
    """

    current_replicas: int
    last_replicas: int | None = None
    condition: Condition = "Measuring"
    reason: str = "the starting size"
    throughputs: Mapping[int, float] = field(default_factory=dict)
    pending_since: float | None = None
    out_of_reach: int | None = None
    retry_at: float = 0

    def resized(self, size: int, condition: Condition, reason: str) -> Scaling:
        last = self.last_replicas if size == self.current_replicas else self.current_replicas
        return replace(
            self,
            current_replicas=size,
            last_replicas=last,
            condition=condition,
            reason=reason,
            pending_since=None,
        )


@dataclass(frozen=True)
class Observation:
    """What is seen of the job at one moment.

    Attributes:
        running: How many workers run.
        throughput: That of the current size, once it has been measured.
    """

    now: float
    running: int
    throughput: float | None = None


def decide(policy: Policy, state: Scaling, seen: Observation) -> Scaling:
    """The next state. If its ``current_replicas`` differs, the job is to be resized.

    >>> policy = Policy(1, 3, margin=0.05, pending_grace=60, retry_after=300)
    >>> decide(policy, Scaling(2), Observation(0, running=2, throughput=8.0)).current_replicas
    3
    """
    size = state.current_replicas
    if state.condition == "Manual":
        return state
    if size != (bounded := max(policy.min_replicas, min(size, policy.max_replicas))):
        return state.resized(bounded, "Measuring", f"{size} workers are out of bounds")
    if seen.running < size:
        return _wait_for_workers(policy, state, seen)
    state = replace(state, pending_since=None)
    if state.out_of_reach and seen.now >= state.retry_at:
        state = replace(state, out_of_reach=None)
    if size not in state.throughputs:
        if seen.throughput is None:
            return state
        state = replace(state, throughputs={**state.throughputs, size: seen.throughput})
    return _search(policy, state)


def _wait_for_workers(policy: Policy, state: Scaling, seen: Observation) -> Scaling:
    if seen.running < policy.min_replicas:
        return replace(state, pending_since=None)  # The whole job waits; fewer would not help.
    if state.pending_since is None:
        return replace(state, pending_since=seen.now)
    if seen.now - state.pending_since < policy.pending_grace:
        return state
    size = state.current_replicas
    # A queue admits all of the new workers or none, so then some of them might still fit.
    out_of_reach = size if seen.running == state.last_replicas else seen.running + 1
    reason = f"only {seen.running} of {size} workers ran within {policy.pending_grace:g}s"
    state = replace(state, out_of_reach=out_of_reach, retry_at=seen.now + policy.retry_after)
    return state.resized(seen.running, "ShortOfCapacity", reason)


def _search(policy: Policy, state: Scaling) -> Scaling:
    limit = state.out_of_reach or policy.max_replicas + 1
    reachable = {n: t for n, t in state.throughputs.items() if n < limit} or state.throughputs
    best, size = _next_size(policy, reachable, state.out_of_reach)
    if size:
        return state.resized(
            size, "Measuring", f"trying {size} workers; {best} are the best so far"
        )
    # It is short of capacity only if it would go on, given room.
    unhindered = _next_size(policy, state.throughputs, None)
    if state.out_of_reach and unhindered != (best, None):
        return state.resized(best, "ShortOfCapacity", f"there is no room for {limit} workers yet")
    reason = f"more than {best} workers would not gain {policy.margin:.0%}"
    if best == policy.max_replicas:
        reason = f"{best} workers are the most allowed"
    return state.resized(best, "Settled", reason)


def _next_size(
    policy: Policy, measured: Mapping[int, float], out_of_reach: int | None
) -> tuple[int, int | None]:
    """The best size so far, and the one to try next, if any."""
    top, gain = max(measured.values()), 1 + policy.margin
    best = min(n for n, value in measured.items() if value * gain > top or value == top)
    above = min((n for n in measured if n > best), default=None)
    below = max((n for n in measured if n < best), default=None)
    if above is None and best < policy.max_replicas:
        size = min(2 * best, policy.max_replicas)
        if not out_of_reach or size < out_of_reach:
            return best, size
        above = out_of_reach
    if below is None and best > policy.min_replicas:
        return best, max(best // 2, policy.min_replicas)
    for low, high in ((best, above), (below, best)):
        # Throughput grows at most in proportion, which bounds what a size between can bring.
        if low and high and high - low > 1:
            hope = measured[low] * ((low + 3 * high) // 4) / low
            if hope > measured[best] * gain:
                return best, (low + high) // 2
    return best, None
