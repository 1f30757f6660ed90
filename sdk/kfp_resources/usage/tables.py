"""A report as a table or as JSON, and its figures as people read them."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.sizes.grammar import BINARY
from kfp_resources.usage.report import Report, Usage

UNKNOWN = "-"

# Each column's heading, in two lines, and its cell.
_COLUMNS: dict[tuple[str, str], Callable[[Usage], str]] = {
    ("", "Attempts"): lambda u: f"{len(u.attempts):,}",
    ("", "Kills"): lambda u: f"{u.kills:,}",
    ("Memory", "request"): lambda u: span(u.values("memory_request"), size) if u.step else "",
    ("Memory", "peak"): lambda u: peak(u) if u.step else "",
    ("Memory", "used"): lambda u: percent(u.memory and u.memory.share_used),
    ("Cores", "request"): lambda u: span(u.values("cpu_request"), number) if u.step else "",
    ("Cores", "used"): lambda u: number(u.cores and round(u.cores, 2)) if u.step else "",
    ("GPU", "memory"): lambda u: size(max(u.values("gpu_memory_peak"), default=None)),
    ("Wasted", "GB-hours"): lambda u: number(u.memory and u.memory.wasted),
    ("Wasted", "core-hours"): lambda u: number(u.cpu and u.cpu.wasted),
    ("Wasted", "cost"): lambda u: number(u.wasted_cost),
}
_ONLY_IF_KNOWN = (("GPU", "memory"), ("Wasted", "cost"))


def cells(report: Report) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """The headings, and a row for each step and then for the total."""
    columns = {
        heading: cell
        for heading, cell in _COLUMNS.items()
        if heading not in _ONLY_IF_KNOWN or cell(report.total) != UNKNOWN
    }
    titled = [*((report.title(each), each) for each in report.steps), ("Total", report.total)]
    rows = [[title, *(cell(usage) for cell in columns.values())] for title, usage in titled]
    return [("", "Step"), *columns], rows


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


def size(amount: float | None) -> str:
    """Bytes in the unit that suits them.

    >>> size(1536 * 2**20), size(130_000_000)
    ('1.5Gi', '124Mi')
    """
    if amount is None:
        return UNKNOWN
    units = [(factor, unit) for unit, factor in BINARY.items() if factor <= amount]
    factor, unit = max(units, default=(1, ""))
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
    return size(max(peaks)) + "+" * usage.is_peak_a_bound if peaks else UNKNOWN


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
