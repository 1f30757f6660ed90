"""Sums up attempts: what each step asked for, what it used, and what the difference cost.

A `Report` holds the figures, and `as_table` and `as_json` print it.
"""

from __future__ import annotations

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import BINARY
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.records import Gap

_GB = 10**9
UNKNOWN = "-"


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
        busy_seconds = seconds = 0.0
        for each in self.attempts:
            if each.cpu_seconds is not None and each.seconds:
                busy_seconds += each.cpu_seconds
                seconds += each.seconds
        return busy_seconds / seconds if seconds else None

    @cached_property
    def memory(self) -> Hours | None:
        """GB-hours, in which an attempt counts as using its peak throughout."""
        parts = []
        for each in self.attempts:
            is_measured = each.memory_peak or each.state == "oom"
            if is_measured and each.memory_request and each.seconds is not None:
                gb_seconds = (each.memory_peak or 0) / _GB * each.seconds
                parts.append(_hours(each, each.memory_request / _GB, gb_seconds))
        return _total(parts)

    @cached_property
    def cpu(self) -> Hours | None:
        """Core-hours."""
        parts = []
        for each in self.attempts:
            if each.cpu_request and each.seconds is not None and each.cpu_seconds is not None:
                parts.append(_hours(each, each.cpu_request, each.cpu_seconds))
        return _total(parts)

    @property
    def wasted_cost(self) -> float | None:
        """What the idle memory and cores cost at the policy's prices."""
        memory, cpu = (hours.wasted if hours else 0 for hours in (self.memory, self.cpu))
        is_priced = {"memory", "cpu"} & self.policy.prices.keys()
        if not is_priced or not (self.memory or self.cpu):
            return None
        return self.policy.hourly_cost({"memory": memory * _GB, "cpu": cpu})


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
        lines = []
        for (step, reason), ids in runs.items():
            where = f"step '{step}' of {_runs(ids)}" if step else _runs(ids)
            lines.append(f"{where}: {reason}")
        return lines


def _runs(ids: list[str]) -> str:
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    return f"run{'s' * (len(ids) > 1)} {', '.join(ids[:3])}{more}"


def _hours(attempt: Attempt, request: float, used_seconds: float) -> Hours:
    """An attempt that ran out of memory has to be done again, so all of it was wasted."""
    reserved = request * (attempt.seconds or 0)
    idle = reserved if attempt.state == "oom" else max(reserved - used_seconds, 0)
    return Hours(reserved / 3600, idle / 3600)


def _total(parts: Sequence[Hours]) -> Hours | None:
    if not parts:
        return None
    return Hours(sum(each.reserved for each in parts), sum(each.wasted for each in parts))


# Each column's heading, in two lines, and its cell.
_COLUMNS: dict[tuple[str, str], Callable[[Usage], str]] = {
    ("", "Attempts"): lambda usage: f"{len(usage.attempts):,}",
    ("", "Kills"): lambda usage: f"{usage.kills:,}",
    ("Memory", "request"): lambda usage: span(usage.values("memory_request"), size),
    ("Memory", "peak"): lambda usage: peak(usage),
    ("Memory", "used"): lambda usage: percent(usage.memory and usage.memory.share_used),
    ("Cores", "request"): lambda usage: span(usage.values("cpu_request"), number),
    ("Cores", "used"): lambda usage: number(usage.cores and round(usage.cores, 2)),
    ("GPU", "memory"): lambda usage: size(max(usage.values("gpu_memory_peak"), default=None)),
    ("Wasted", "GB-hours"): lambda usage: number(usage.memory and usage.memory.wasted),
    ("Wasted", "core-hours"): lambda usage: number(usage.cpu and usage.cpu.wasted),
    ("Wasted", "cost"): lambda usage: number(usage.wasted_cost),
}
_ONLY_IF_KNOWN = {("GPU", "memory"), ("Wasted", "cost")}
_NO_TOTAL = {("Memory", "request"), ("Memory", "peak"), ("Cores", "request"), ("Cores", "used")}


def cells(report: Report) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """The headings, and a row for each step and then for the total."""
    unknown = {each for each in _ONLY_IF_KNOWN if _COLUMNS[each](report.total) == UNKNOWN}
    headings = [each for each in _COLUMNS if each not in unknown]
    rows = []
    for usage in report.steps:
        rows.append([report.title(usage), *(_COLUMNS[each](usage) for each in headings)])
    totals = ["" if each in _NO_TOTAL else _COLUMNS[each](report.total) for each in headings]
    return [("", "Step"), *headings], [*rows, ["Total", *totals]]


def as_table(report: Report) -> str:
    """The report for a terminal."""
    headings, rows = cells(report)
    lines = [[part.upper() for part in line] for line in zip(*headings, strict=True)]
    table = tabulate(
        [*lines, *([printable(cell) for cell in row] for row in rows)],
        tablefmt="plain",
        disable_numparse=True,
        colalign=["left", *["right"] * (len(headings) - 1)],
    )
    return f"{table}\n\n{printable(headline(report))}"


def as_json(report: Report) -> str:
    """The report for programs, in bytes, cores and seconds."""
    document = {
        "runs": report.runs,
        "steps": [_step_entry(each) for each in report.steps],
        "total": _sums(report.total),
        "not_read": [gap._asdict() for gap in report.gaps],
    }
    return json.dumps(document, indent=2)


def _step_entry(usage: Usage) -> dict[str, object]:
    largest = ("memory_request", "memory_limit", "memory_peak", "cpu_request", "gpu_memory_peak")
    return {
        "pipeline": usage.pipeline,
        "step": usage.step,
        **{column: max(usage.values(column), default=None) for column in largest},
        "memory_peak_median": usage.median_peak,
        "cpu_used": usage.cores,
        **_sums(usage),
    }


def _sums(usage: Usage) -> dict[str, object]:
    return {
        "attempts": len(usage.attempts),
        "kills": usage.kills,
        "states": usage.states,
        "seconds": sum(usage.values("seconds")),
        "requested_gb_hours": usage.memory and usage.memory.reserved,
        "wasted_gb_hours": usage.memory and usage.memory.wasted,
        "requested_core_hours": usage.cpu and usage.cpu.reserved,
        "wasted_core_hours": usage.cpu and usage.cpu.wasted,
        "wasted_cost": usage.wasted_cost,
    }


def headline(report: Report) -> str:
    """What the report covers and what it comes to, in a sentence or two."""
    total = report.total
    covered = count(len(total.attempts), "attempt") + " at " + count(len(report.steps), "step")
    if report.runs:
        covered += f" in {count(report.runs, 'run')}"
    if not (total.memory and total.memory.reserved):
        return f"{covered}."
    used, reserved = percent(total.memory.share_used), number(total.memory.reserved)
    return f"{covered} used {used} of the {reserved} GB-hours requested."


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def number(value: float | None) -> str:
    """Three significant digits, and no exponent.

    >>> [number(each) for each in (12345.6, 2.0, 0.012345, 0.00001, 0)]
    ['12,346', '2', '0.0123', '<0.0001', '0']
    """
    if value is None:
        return UNKNOWN
    if 0 < value < 0.0001:
        return "<0.0001"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size(amount: float | None, units: Mapping[str, int] = BINARY) -> str:
    """An amount, by default of bytes, in the largest unit that fits into it.

    >>> size(1536 * 2**20), size(130_000_000), size(2.5e9, {"G": 10**9})
    ('1.5Gi', '124Mi', '2.5G')
    """
    if amount is None:
        return UNKNOWN
    fitting = [(factor, unit) for unit, factor in units.items() if factor <= amount]
    factor, unit = max(fitting, default=(1, ""))
    return number(amount / factor).replace(",", "") + unit


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def span(values: Sequence[float], spell: Callable[[float], str]) -> str:
    """One value, or the smallest and the largest."""
    if not values:
        return UNKNOWN
    return " to ".join(dict.fromkeys([spell(min(values)), spell(max(values))]))


def peak(usage: Usage) -> str:
    """The largest peak. A plus marks one that is only a lower bound."""
    peaks = usage.values("memory_peak")
    if not peaks:
        return UNKNOWN
    return size(max(peaks)) + ("+" if usage.is_peak_a_bound else "")
