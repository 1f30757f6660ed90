"""The report on some attempts: its figures, its tables and its JSON."""

from __future__ import annotations

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from kfp_resources.errors import printable
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.advice import Advice, advise
from kfp_resources.usage.costs import Usage, total
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.reading import Gap
from kfp_resources.usage.wording import UNKNOWN, count, number, percent, size, span, worth

Table = list[list[str]]
"""The headings, a row for each step or pipeline, and the total."""

# Each column's heading and cell. These are of one step, and have no total.
STEP_CELLS: dict[str, Callable[[Usage], str]] = {
    "Memory request": lambda usage: span(usage.values("memory_request"), size),
    "Memory peak": lambda usage: _peak(max(usage.attempts, key=lambda x: x.memory_peak or 0)),
    "Cores request": lambda usage: span(usage.values("cpu_request"), number),
    "Cores used": lambda usage: number(usage.cores and round(usage.cores, 2)),
    "GPUs": lambda usage: (
        f"{span(usage.values('gpu_request'), number)} {', '.join(usage.gpu_types)}".rstrip()
    ),
    "GPU memory": lambda usage: size(max(usage.values("gpu_memory_peak"), default=None)),
}
CELLS = STEP_CELLS | {
    "Runs": lambda usage: f"{usage.runs:,}",
    "Attempts": lambda usage: f"{len(usage.attempts):,}",
    "Kills": lambda usage: f"{usage.kills:,}",
    "Hours run": lambda usage: number(usage.seconds and usage.seconds / 3600),
    "Memory used": lambda usage: percent(usage.memory.share_used if usage.is_recorded else None),
    "Wasted GB-hours": lambda usage: number(usage.memory.wasted),
    "Wasted core-hours": lambda usage: number(usage.cpu.wasted),
    "GPU busy": lambda usage: percent(usage.gpu.share_used),
    "GPU-hours": lambda usage: number(usage.gpu.requested),
    "Idle GPU-hours": lambda usage: number(usage.gpu.wasted),
    "GPU cost": lambda usage: number(usage.gpu.cost),
    "Idle cost": lambda usage: number(usage.gpu.wasted_cost),
    "Cost": lambda usage: number(usage.cost),
    "Wasted cost": lambda usage: number(usage.wasted_cost),
}
_LARGEST = ("memory_request", "memory_limit", "memory_peak", "cpu_request", "gpu_request")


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
            steps = [Usage.of(by_step[step], policy) for step in sorted(by_step)]
            self.steps += steps
            self.pipelines.append(Usage.sum(steps, pipeline))
        self.steps.sort(key=Usage.by_waste)
        self.pipelines.sort(key=Usage.by_waste)
        self.total = Usage.sum(self.pipelines)
        self.runs = self.total.runs
        self.advice = advise(self.steps, policy, {gap.step for gap in gaps})
        self.gaps = list(dict.fromkeys(gaps))

    def title(self, about: Usage | Advice) -> str:
        """A pipeline's name, or a step's, with its pipeline's if there are several."""
        if about.step and len(self.pipelines) == 1:
            return about.step
        return ": ".join(filter(None, [about.pipeline, about.step]))

    def tables(self) -> dict[str, Table]:
        """By title: the steps that have GPUs, all steps, and the pipelines if there are several."""
        whole, found = self.total, {}
        costs = ["Cost", "Wasted cost"] if whole.cost is not None else []
        gpu_hours = ["GPU-hours", "Idle GPU-hours"] if whole.gpu.requested is not None else []
        waste = ["Wasted GB-hours", "Wasted core-hours"]
        steps = [
            x for x in self.steps if any(x.values("gpu_request") + x.values("gpu_memory_peak"))
        ]
        if steps:
            steps.sort(key=lambda each: (-(each.gpu.wasted_cost or 0), -(each.gpu.wasted or 0)))
            columns = ["GPUs", "GPU memory", "GPU busy", *gpu_hours]
            columns += ["GPU cost", "Idle cost"] if whole.gpu.cost is not None else []
            found["GPUs"] = self._table("Step", steps, columns)
        # Where all is recorded, the waste says more than the hours.
        columns = ["Attempts", "Kills", "Hours run"] if whole.unrecorded else ["Attempts", "Kills"]
        columns += ["Memory request", "Memory peak", "Memory used", "Cores request", "Cores used"]
        if self.steps:
            found["Steps"] = self._table("Step", self.steps, [*columns, *waste, *costs])
        if len(self.pipelines) > 1:
            columns = ["Runs", "Attempts", "Kills", "Memory used", *waste, *gpu_hours, *costs]
            found["Pipelines"] = self._table("Pipeline", self.pipelines, columns)
        return found

    def _table(self, first: str, usages: Sequence[Usage], columns: Sequence[str]) -> Table:
        rows = [[self.title(x) or UNKNOWN, *(CELLS[each](x) for each in columns)] for x in usages]
        sums = ["" if each in STEP_CELLS else CELLS[each](self.total) for each in columns]
        return [[first, *columns], *rows, ["Total", *sums]]

    def headline(self) -> Iterator[str]:
        """What the report covers and what it comes to, in a few sentences."""
        whole, memory, gpu = self.total, self.total.memory, self.total.gpu
        covered = f"{count(len(whole.attempts), 'attempt')} at {count(len(self.steps), 'step')}"
        if self.runs:
            covered += f" in {count(self.runs, 'run')}"
        if whole.is_recorded and memory.known:
            hours = "requested" if memory.known == memory.requested else "measured"
            hours = f"{number(memory.known)} GB-hours {hours}"
            covered += f" used {percent(memory.share_used)} of the {hours}"
        yield f"{covered}." if self.steps else "No step ran. One from the cache is not counted."
        if gpu.known:
            idle = f"{number(gpu.wasted)} of {number(gpu.known)} GPU-hours"
            yield f"{idle} were idle{worth(gpu.wasted_cost)}."
        if gpu.requested and gpu.requested != gpu.known:
            hours = number(gpu.requested - (gpu.known or 0))
            yield f"{hours}{' more' * bool(gpu.known)} GPU-hours were not measured."
        if whole.unrecorded:
            yield f"The use of {count(len(whole.unrecorded), 'attempt')} is unknown."

    def to_text(self) -> str:
        """What ``usage`` prints."""
        parts = []
        for headings, *rows in self.tables().values():
            top, _, bottom = zip(*(each.upper().rpartition(" ") for each in headings), strict=True)
            cells = [top, bottom, *(list(map(printable, row)) for row in rows)]
            align = ["left", *["right"] * (len(headings) - 1)]
            parts.append(tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=align))
        advice = (": ".join(filter(None, [self.title(each), each.text])) for each in self.advice)
        parts += ["\n".join(self.headline()), "\n".join(map(printable, advice))]
        return "\n\n".join(filter(None, parts))

    def to_json(self) -> str:
        """What ``usage --format json`` prints, in bytes, cores and seconds. Unknown is null."""
        document = {
            "runs": self.runs,
            "steps": [_step_entry(each) for each in self.steps],
            "pipelines": [
                {"pipeline": x.pipeline, "runs": x.runs} | _sums(x) for x in self.pipelines
            ],
            "total": _sums(self.total),
            "advice": [each._asdict() for each in self.advice],
            "not_read": [gap._asdict() for gap in self.gaps],
        }
        return json.dumps(document, indent=2)


def _peak(attempt: Attempt) -> str:
    """A plus marks that of an attempt which was cut short: a lower bound."""
    return size(attempt.memory_peak) + "+" * bool(
        attempt.memory_peak and attempt.state != "succeeded"
    )


def _step_entry(usage: Usage) -> dict[str, object]:
    peaks = usage.values("memory_peak")
    return {
        "pipeline": usage.pipeline,
        "step": usage.step,
        **{key: max(usage.values(key), default=None) for key in (*_LARGEST, "gpu_memory_peak")},
        "gpu_types": usage.gpu_types,
        "memory_peak_median": statistics.median(peaks) if peaks else None,
        "cpu_used": usage.cores,
        "cpu_throttled_seconds": total(usage.values("cpu_throttled_seconds")),
        **_sums(usage),
    }


def _sums(usage: Usage) -> dict[str, object]:
    return {
        "attempts": len(usage.attempts),
        "unrecorded_attempts": len(usage.unrecorded),
        "kills": usage.kills,
        "states": Counter(each.state for each in usage.attempts),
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
