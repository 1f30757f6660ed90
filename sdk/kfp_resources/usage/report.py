"""The report on some attempts. A `Report` holds the figures; `as_table` and `as_json` print it."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.advice import Advice, advise
from kfp_resources.usage.costs import Usage
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.reading import Gap
from kfp_resources.usage.wording import UNKNOWN, count, number, percent, size, some_runs, span


class Report:
    """What attempts requested, used and wasted.

    Attributes:
        steps: Each step's usage, with the dearest waste first.
        pipelines: Each pipeline's subtotal, likewise.
        total: The sum of all.
        advice: What to change, with the largest saving first.
        gaps: What could not be read.
    """

    def __init__(
        self, attempts: Sequence[Attempt], policy: Policy, gaps: Sequence[Gap] = ()
    ) -> None:
        grouped: dict[str, dict[str, list[Attempt]]] = defaultdict(lambda: defaultdict(list))
        for each in attempts:
            grouped[each.pipeline][each.step].append(each)
        self.steps: list[Usage] = []
        self.pipelines: list[Usage] = []
        for pipeline, by_step in sorted(grouped.items()):
            steps = [Usage.of(by_step[step], policy, pipeline, step) for step in sorted(by_step)]
            self.steps += steps
            self.pipelines.append(Usage.sum(steps, pipeline))
        self.steps.sort(key=Usage.by_waste)
        self.pipelines.sort(key=Usage.by_waste)
        self.total = Usage.sum(self.pipelines)
        self.advice = advise(self.steps, policy, {gap.step for gap in gaps})
        self.gaps = list(dict.fromkeys(gaps))

    @cached_property
    def runs(self) -> int:
        return _runs(self.total)

    def title(self, about: Usage | Advice) -> str:
        """A pipeline's name, or a step's, with its pipeline's if there are several."""
        if about.step and len(self.pipelines) == 1:
            return about.step
        return ": ".join(filter(None, [about.pipeline, about.step]))

    def gap_lines(self) -> list[str]:
        """One sentence for each gap, or for all the runs that share one."""
        runs = defaultdict(list)
        for gap in self.gaps:
            runs[gap.step, gap.reason].append(gap.run)
        lines = []
        for (step, reason), ids in runs.items():
            where = f"step '{step}' of {some_runs(ids)}" if step else some_runs(ids)
            lines.append(f"{where}: {reason}" if any(ids) else reason)
        return lines


def _runs(usage: Usage) -> int:
    return len({each.run for each in usage.attempts if each.run})


def peak(usage: Usage) -> str:
    """The largest peak. A plus marks that of an attempt which was cut short: a lower bound."""
    largest = max(usage.attempts, key=lambda each: each.memory_peak or 0)
    if largest.memory_peak and largest.state != "succeeded":
        return f"{size(largest.memory_peak)}+"
    return size(largest.memory_peak)


def cores(usage: Usage) -> str:
    return number(usage.cores and round(usage.cores, 2))


def gpus(usage: Usage) -> str:
    """How many, and of which types."""
    types = sorted({each.gpu_type for each in usage.attempts if each.gpu_request} - {""})
    return f"{span(usage.values('gpu_request'), number)} {', '.join(types)}".rstrip()


Heading = tuple[str, str]  # In two lines.
_Columns = Mapping[Heading, Callable[[Usage], str]]


class Table(NamedTuple):
    """Cells of text. The first column has names, and the last row the total."""

    title: str
    headings: list[Heading]
    rows: list[list[str]]


_COUNTS: _Columns = {
    ("", "Attempts"): lambda usage: f"{len(usage.attempts):,}",
    ("", "Kills"): lambda usage: f"{usage.kills:,}",
}
_MEMORY_USED: _Columns = {
    ("Memory", "used"): lambda usage: percent(
        usage.memory.share_used if usage.is_recorded else None
    )
}
_WASTE: _Columns = {
    ("Wasted", "GB-hours"): lambda usage: number(usage.memory.wasted),
    ("Wasted", "core-hours"): lambda usage: number(usage.cpu.wasted),
}
_GPU_HOURS: _Columns = {
    ("", "GPU-hours"): lambda usage: number(usage.gpu.requested),
    ("Idle", "GPU-hours"): lambda usage: number(usage.gpu.wasted),
}
_COSTS: _Columns = {
    ("", "Cost"): lambda usage: number(usage.cost),
    ("Wasted", "cost"): lambda usage: number(usage.wasted_cost),
}
_GPU_COSTS: _Columns = {
    ("GPU", "cost"): lambda usage: number(usage.gpu.cost),
    ("Idle", "cost"): lambda usage: number(usage.gpu.wasted_cost),
}
_DURATION = ("Hours", "run")

_STEP_COLUMNS: _Columns = {
    **_COUNTS,
    _DURATION: lambda usage: number(usage.seconds and usage.seconds / 3600),
    ("Memory", "request"): lambda usage: span(usage.values("memory_request"), size),
    ("Memory", "peak"): peak,
    **_MEMORY_USED,
    ("Cores", "request"): lambda usage: span(usage.values("cpu_request"), number),
    ("Cores", "used"): cores,
    **_WASTE,
    **_COSTS,
}
_GPU_COLUMNS: _Columns = {
    ("", "GPUs"): gpus,
    ("GPU", "memory"): lambda usage: size(max(usage.values("gpu_memory_peak"), default=None)),
    ("GPU", "busy"): lambda usage: percent(usage.gpu.share_used),
    **_GPU_HOURS,
    **_GPU_COSTS,
}
_PIPELINE_COLUMNS: _Columns = {
    ("", "Runs"): lambda usage: f"{_runs(usage):,}",
    **_COUNTS,
    **_MEMORY_USED,
    **_WASTE,
    **_GPU_HOURS,
    **_COSTS,
}
_NO_TOTAL = {("Memory", "request"), ("Memory", "peak"), ("Cores", "request"), ("Cores", "used")}
_NO_TOTAL |= {("", "GPUs"), ("GPU", "memory")}


def tables(report: Report) -> Iterator[Table]:
    """The steps that have GPUs, all steps, and the pipelines if there are several."""
    total = report.total
    left_out = {
        *(_COSTS if total.cost is None else ()),
        *(_GPU_COSTS if total.gpu.cost is None else ()),
        *(_GPU_HOURS if total.gpu.requested is None else ()),
        *(() if total.unrecorded else [_DURATION]),  # Elsewhere the waste shows what matters.
    }
    with_gpus = [
        x for x in report.steps if any(x.values("gpu_request") + x.values("gpu_memory_peak"))
    ]
    if with_gpus:
        with_gpus.sort(key=lambda each: (-(each.gpu.wasted_cost or 0), -(each.gpu.wasted or 0)))
        yield Table("GPUs", *_cells(report, with_gpus, _GPU_COLUMNS, left_out))
    yield Table("Steps", *_cells(report, report.steps, _STEP_COLUMNS, left_out))
    if len(report.pipelines) > 1:
        yield Table("Pipelines", *_cells(report, report.pipelines, _PIPELINE_COLUMNS, left_out))


def _cells(
    report: Report, usages: Sequence[Usage], columns: _Columns, left_out: Collection[Heading]
) -> tuple[list[Heading], list[list[str]]]:
    headings = [each for each in columns if each not in left_out]
    rows = []
    for usage in usages:
        rows.append([report.title(usage) or UNKNOWN, *(columns[each](usage) for each in headings)])
    totals = ["" if each in _NO_TOTAL else columns[each](report.total) for each in headings]
    return [("", "Step" if usages[0].step else "Pipeline"), *headings], [*rows, ["Total", *totals]]


def headline(report: Report) -> list[str]:
    """What the report covers and what it comes to, in a few sentences."""
    total = report.total
    covered = count(len(total.attempts), "attempt") + " at " + count(len(report.steps), "step")
    if report.runs:
        covered += f" in {count(report.runs, 'run')}"
    if total.is_recorded and total.memory.known:
        which = "requested" if total.memory.known == total.memory.requested else "measured"
        covered += f" used {percent(total.memory.share_used)}"
        covered += f" of the {number(total.memory.known)} GB-hours {which}"
    sentences = [f"{covered}."]
    gpu = total.gpu
    if gpu.known:
        worth = "" if gpu.wasted_cost is None else f", worth {number(gpu.wasted_cost)}"
        sentences.append(f"{number(gpu.wasted)} of {number(gpu.known)} GPU-hours were idle{worth}.")
    if gpu.requested and gpu.requested != gpu.known:
        hours = number(gpu.requested - (gpu.known or 0))
        sentences.append(f"{hours}{' more' * bool(gpu.known)} GPU-hours were not measured.")
    if total.unrecorded:
        sentences.append(f"The use of {count(len(total.unrecorded), 'attempt')} is unknown.")
    return sentences


def as_table(report: Report) -> str:
    """The report for a terminal."""
    parts = []
    for _, headings, rows in tables(report):
        lines = [[part.upper() for part in line] for line in zip(*headings, strict=True)]
        cells = [*lines, *([printable(cell) for cell in row] for row in rows)]
        alignment = ["left", *["right"] * (len(headings) - 1)]
        parts.append(tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=alignment))
    parts.append("\n".join(headline(report)))
    if report.advice:
        advice = (": ".join(filter(None, [report.title(x), x.text])) for x in report.advice)
        parts.append("\n".join(map(printable, advice)))
    return "\n\n".join(parts)


def as_json(report: Report) -> str:
    """The report for programs, in bytes, cores and seconds. What is not known is null."""
    pipelines = [{"pipeline": x.pipeline, "runs": _runs(x), **_sums(x)} for x in report.pipelines]
    document = {
        "runs": report.runs,
        "steps": [_step_entry(each) for each in report.steps],
        "pipelines": pipelines,
        "total": _sums(report.total),
        "advice": [each._asdict() for each in report.advice],
        "not_read": [gap._asdict() for gap in report.gaps],
    }
    return json.dumps(document, indent=2)


_LARGEST = (
    *("memory_request", "memory_limit", "memory_peak"),
    *("cpu_request", "gpu_request", "gpu_memory_peak"),
)


def _step_entry(usage: Usage) -> dict[str, object]:
    peaks, throttled = usage.values("memory_peak"), usage.values("cpu_throttled_seconds")
    return {
        "pipeline": usage.pipeline,
        "step": usage.step,
        **{column: max(usage.values(column), default=None) for column in _LARGEST},
        "gpu_types": sorted({each.gpu_type for each in usage.attempts} - {""}),
        "memory_peak_median": statistics.median(peaks) if peaks else None,
        "cpu_used": usage.cores,
        "cpu_throttled_seconds": sum(throttled) if throttled else None,
        **_sums(usage),
    }


def _sums(usage: Usage) -> dict[str, object]:
    return {
        "attempts": len(usage.attempts),
        "unrecorded_attempts": len(usage.unrecorded),
        "kills": usage.kills,
        "states": usage.states,
        "seconds": usage.seconds or 0,
        "requested_gb_hours": usage.memory.requested,
        "measured_gb_hours": usage.memory.known,
        "wasted_gb_hours": usage.memory.wasted,
        "requested_core_hours": usage.cpu.requested,
        "measured_core_hours": usage.cpu.known,
        "wasted_core_hours": usage.cpu.wasted,
        "gpu_hours": usage.gpu.requested,
        "measured_gpu_hours": usage.gpu.known,
        "idle_gpu_hours": usage.gpu.wasted,
        "gpu_cost": usage.gpu.cost,
        "idle_gpu_cost": usage.gpu.wasted_cost,
        "cost": usage.cost,
        "wasted_cost": usage.wasted_cost,
    }
