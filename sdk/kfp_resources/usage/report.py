"""Sums up attempts: what each step asked for, what it used, and what the difference cost."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.attempts import Gap
from kfp_resources.usage.history import Attempt

GB = 10**9


class Hours(NamedTuple):
    """GB-hours or core-hours: those that were requested, and the part of them that was idle."""

    reserved: float
    wasted: float

    @property
    def share_used(self) -> float | None:
        return 1 - self.wasted / self.reserved if self.reserved else None


@dataclass(frozen=True)
class Usage:
    """The attempts of one step, or of all. A figure is None if no attempt has what it needs."""

    attempts: Sequence[Attempt]
    policy: Policy
    pipeline: str = ""
    step: str = ""

    @cached_property
    def states(self) -> Counter[str]:
        return Counter(each.state for each in self.attempts)

    @property
    def kills(self) -> int:
        """How many attempts ran out of memory."""
        return self.states["oom"]

    def values(self, column: str) -> list[float]:
        """A column of the history, without its empty cells."""
        return [value for each in self.attempts if (value := getattr(each, column)) is not None]

    @property
    def median_peak(self) -> float | None:
        return statistics.median(peaks) if (peaks := self.values("memory_peak")) else None

    @property
    def is_peak_a_bound(self) -> bool:
        """Whether the largest peak is of an attempt that was cut short, and might have grown."""
        return max(self.attempts, key=lambda each: each.memory_peak or 0).state != "succeeded"

    @cached_property
    def cores(self) -> float | None:
        """The cores that were busy, on average."""
        timed = [(a.cpu_seconds, a.seconds) for a in self.attempts]
        known = [(cpu, seconds) for cpu, seconds in timed if cpu is not None and seconds]
        return sum(cpu for cpu, _ in known) / sum(s for _, s in known) if known else None

    @cached_property
    def memory(self) -> Hours | None:
        return _total(
            _hours(a, a.memory_request / GB, (a.memory_peak or 0) / GB * a.seconds)
            for a in self.attempts
            if a.memory_request and a.seconds is not None and (a.memory_peak or a.state == "oom")
        )

    @cached_property
    def cpu(self) -> Hours | None:
        return _total(
            _hours(a, a.cpu_request, a.cpu_seconds)
            for a in self.attempts
            if a.cpu_request and a.seconds is not None and a.cpu_seconds is not None
        )

    @property
    def wasted_cost(self) -> float | None:
        """What the idle memory and cores cost at the policy's prices."""
        memory, cpu = (hours.wasted if hours else 0 for hours in (self.memory, self.cpu))
        is_priced = {"memory", "cpu"} & self.policy.prices.keys()
        if not is_priced or not (self.memory or self.cpu):
            return None
        return self.policy.hourly_cost({"memory": memory * GB, "cpu": cpu})


@dataclass(frozen=True)
class Report:
    """Each step's usage, with the most wasteful first, and what could not be read."""

    steps: list[Usage]
    total: Usage
    gaps: Sequence[Gap]

    @classmethod
    def of(cls, attempts: Sequence[Attempt], policy: Policy, gaps: Sequence[Gap] = ()) -> Report:
        by_step = defaultdict(list)
        for each in attempts:
            by_step[each.pipeline, each.step].append(each)
        steps = [Usage(own, policy, *key) for key, own in sorted(by_step.items())]
        steps.sort(key=lambda u: (-(u.wasted_cost or 0), -(u.memory.wasted if u.memory else 0)))
        return cls(steps, Usage(attempts, policy), list(dict.fromkeys(gaps)))

    @cached_property
    def pipelines(self) -> list[str]:
        return sorted({each.pipeline for each in self.steps})

    @cached_property
    def runs(self) -> int:
        return len({each.run for each in self.total.attempts if each.run})

    def title(self, usage: Usage) -> str:
        """A step's name, with its pipeline's if there are several."""
        is_plain = len(self.pipelines) == 1 or not usage.pipeline
        return usage.step if is_plain else f"{usage.pipeline}: {usage.step}"

    def gap_lines(self) -> list[str]:
        """One sentence for each gap, or for all the runs that share one."""
        runs = defaultdict(list)
        for gap in self.gaps:
            runs[gap.step, gap.reason].append(gap.run)
        return [
            f"step '{step}' of {_runs(ids)}: {reason}" if step else f"{_runs(ids)}: {reason}"
            for (step, reason), ids in runs.items()
        ]


def _runs(ids: list[str]) -> str:
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    return f"run{'s' * (len(ids) > 1)} {', '.join(ids[:3])}{more}"


def _hours(attempt: Attempt, request: float, used_seconds: float) -> Hours:
    """An attempt that ran out of memory has to be done again, so all of it was wasted."""
    reserved = request * (attempt.seconds or 0)
    idle = reserved if attempt.state == "oom" else max(reserved - used_seconds, 0)
    return Hours(reserved / 3600, idle / 3600)


def _total(parts: Iterable[Hours]) -> Hours | None:
    columns = list(zip(*parts, strict=True))
    return Hours(*map(sum, columns)) if columns else None
