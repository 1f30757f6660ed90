"""Replays traces of real workflows through the pods that we compile, beside Ponder's rule.

Run it as ``python -m benchmarks.traces FOLDER``. docs/usage.md has the method. FOLDER holds
checkouts of the repositories in `SOURCES`; one that is missing is passed over.
"""

from __future__ import annotations

import csv
import math
import random
import statistics
import sys
import warnings
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from kfp_resources.package.learnt import size_step
from kfp_resources.package.model import Container
from kfp_resources.sizes.learnt import MEMORY_LIMIT
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.learning import Learning, learn

SPLITS = 40  # Steps of a few dear tasks make ten splits differ by several percent.
PAD = 128 * 2**20


class Task(NamedTuple):
    """A task that completed. `request` is what its author asked for, and none gets more."""

    input: int
    peak: int
    request: int
    seconds: float


Steps = list[list[Task]]
Sizer = Callable[[Task], list[float]]  # The memory of each attempt that a task may get.


# The traces.


def nextflow_steps(path: Path, columns: Sequence[str]) -> Steps:
    """`columns` name the step, the input, the peak, the request and the milliseconds."""
    steps = defaultdict(list)
    for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
        step, *figures = (row[name] for name in columns)
        if row.get("status", "COMPLETED") == "COMPLETED" and all(map(str.isdigit, figures)):
            size, peak, request, milliseconds = map(int, figures)
            steps[step].append(Task(size, max(peak, 1), request, milliseconds / 1000))
    return list(steps.values())


def ponder_trace(name: str, folder: Path, size: str = "input_size") -> Steps:
    checkout = folder if (folder / "results").is_dir() else folder / "MemorySizingExperiments"
    path = checkout / "results/8nodes" / name / "1/trace.csv"
    return nextflow_steps(path, ("process", size, "peak_rss", "memory", "realtime"))


def lotaru_trace(name: str, folder: Path) -> Steps:
    path = folder / f"Lotaru-traces/traces/a1/results_{name}/execution_report_asok01.csv"
    return nextflow_steps(path, ("Task", "TaskInputSize", "peak_rss", "memory", "Realtime"))


def segments_trace(name: str, folder: Path) -> Steps:
    """These have a folder for each step, with a series of megabytes for each task."""

    def rows(path: Path) -> list[dict[str, str]]:
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        return list(csv.DictReader(line for line in lines if line.startswith(",")))

    def task(path: Path) -> Iterator[Task]:
        facts = {row["_field"]: row["_value"] for row in rows(path)}
        series = rows(path.with_name(path.name.replace("_metadata", "_memory")))
        with suppress(KeyError, ValueError, IndexError):  # Some tasks were not measured.
            peak = max(float(row["_value"]) for row in series) * 1e6
            start, end = (datetime.fromisoformat(series[i]["_time"][:19]) for i in (0, -1))
            size, request = int(facts["files_input_total_size"]), int(facts["max_mem"])
            yield Task(size, max(int(peak), 1), request, (end - start).total_seconds())

    return [
        [each for path in sorted(step.glob("*_metadata.csv")) for each in task(path)]
        for step in sorted((folder / "k-Segments-traces" / name).iterdir())
    ]


SOURCES = {
    "The three that the rule was tuned on": [
        partial(ponder_trace, f"{name}/cws-ceph") for name in ("mag", "rangeland", "rnaseq")
    ],
    "Further traces, untuned": [
        partial(ponder_trace, "sarek/orig-ceph", size="rchar"),  # It has only the bytes read.
        *(partial(lotaru_trace, x) for x in ("atacseq", "bacass", "chipseq", "eager", "methylseq")),
        *(partial(segments_trace, name) for name in ("eager", "sarek")),
    ],
}


# The rules. Each is made once for a step, and is then called with the tasks seen so far.


def as_requested(seen: Sequence[Task]) -> Sizer:
    return lambda task: [task.request]


def doubling(size: float, task: Task) -> list[float]:
    sizes = [min(size, task.request)]
    while sizes[-1] < task.request:
        sizes.append(min(2 * sizes[-1], task.request))
    return sizes


def largest_plus_15(seen: Sequence[Task]) -> Sizer:
    return partial(doubling, 1.15 * max(task.peak for task in seen))


def ponder(seen: Sequence[Task]) -> Sizer:
    """The rule of Lehmann and others, arXiv:2408.00047."""
    inputs, peaks, _, _ = zip(*sorted(seen), strict=True)
    low, top, largest = min(peaks), max(peaks), inputs[-1]
    if len(seen) < 5:
        return lambda task: doubling(top + PAD if task.input < largest else task.request, task)
    if low == top or inputs[0] == largest or statistics.correlation(inputs, peaks) <= 0.3:
        return partial(doubling, top + PAD)
    base, slope = lopsided_line(inputs, peaks)
    deviation = nearby_deviation(inputs, [y - base - slope * x for x, y, _, _ in sorted(seen)])

    def size(task: Task) -> list[float]:
        line = max(base + slope * task.input, low)
        line = max(line, top) if task.input > largest else min(line, top)
        return doubling(line + max(2 * deviation(task.input), PAD), task)

    return size


def lopsided_line(inputs: Sequence[int], peaks: Sequence[int]) -> tuple[float, float]:
    """Least squares, in which a point under the line counts a fiftieth."""
    weights = [1.0] * len(inputs)
    for _ in range(30):
        points, total = list(zip(weights, inputs, peaks, strict=True)), sum(weights)
        x0, y0 = sum(w * x for w, x, _ in points) / total, sum(w * y for w, _, y in points) / total
        slope = sum(w * (x - x0) * (y - y0) for w, x, y in points)
        slope /= sum(w * (x - x0) ** 2 for w, x, _ in points)
        before, weights = weights, [1 if y > y0 + slope * (x - x0) else 0.02 for _, x, y in points]
        if weights == before:
            break
    return y0 - slope * x0, slope


def nearby_deviation(inputs: Sequence[int], errors: Sequence[float]) -> Callable[[int], float]:
    """The deviation of errors, each weighted by the smaller of two inputs over the larger."""
    points = [(max(x, 1), error) for x, error in zip(inputs, errors, strict=True)]
    terms = [(1, 0), (1, 1), (1, 2), (2, 0)]  # The powers of the weight and the error in each sum.
    below = [[0, *accumulate(x**a * e**b for x, e in points)] for a, b in terms]
    above = [[0, *accumulate(e**b / x**a for x, e in reversed(points))] for a, b in terms]

    def deviation(at: int) -> float:
        i, at = bisect(inputs, at), max(at, 1)
        weight, first, second, squares = (
            low[i] / at**a + high[len(points) - i] * at**a
            for (a, _), low, high in zip(terms, below, above, strict=True)
        )
        freedom = weight - squares / weight
        return math.sqrt(max(0, second - first**2 / weight) / freedom) if freedom > 0 else 0

    return deviation


class Compiled:
    """`learn --limits` on top of the step's last sizes, the compiler's pass, and its growth."""

    def __init__(self) -> None:
        self._sizes: Learning | None = None

    def __call__(self, seen: Sequence[Task]) -> Sizer:
        history = [
            Attempt("step", peak, run="1", input=x, seconds=seconds, memory_limit=request)
            for x, peak, request, seconds in seen
        ]
        self._sizes = learn(history, earlier=self._sizes)
        learnt, compiled = self._sizes.steps["step"], {}

        def size(task: Task) -> list[float]:
            if task.request not in compiled:
                own = Mark.of(memory=f"{task.request}B", scales_with=Text((Ref("input"),)))
                container = Container("step", {}, own, own, can_grow=True)
                size_step(container, learnt, limits=True, policy=Policy())
                given = container.given
                compiled[task.request] = given.sizes()[MEMORY_LIMIT], given.on_oom
            limit, growth = compiled[task.request]
            first = limit.amount({"input": str(task.input)})
            if not growth or first >= task.peak:
                return [first]
            return list(growth.ladder(first, task.request))

        return size


RULES: dict[str, Callable[[], Callable[[Sequence[Task]], Sizer]]] = {
    "As requested": lambda: as_requested,
    "Largest + 15%": lambda: largest_plus_15,
    "Ponder": lambda: ponder,
    "`learn --limits`, as compiled": Compiled,
}

# For a step of some number of tasks: how many have been seen each time that a rule learns.
REPLAYS: dict[str, Callable[[int], list[int]]] = {
    "After three samples": lambda count: [3],
    "Online, from nothing": lambda count: [0, 1, 3, 10, 30, 100, 300, 1000],
    "From 30% of the tasks": lambda count: [round(count * 0.3)],
}


def replay(steps: Steps, rule: str, name: str) -> tuple[float, float, float]:
    """The GB-hours reserved, those wasted, and the kills, as the mean of the splits."""
    reserved = used = kills = 0.0
    for seed in range(SPLITS):
        chance = random.Random(seed)
        for tasks in steps:
            shuffled, learner = chance.sample(tasks, len(tasks)), RULES[rule]()
            counts = [count for count in REPLAYS[name](len(tasks)) if count < len(tasks)]
            for start, end in pairwise([*counts, len(tasks)]):
                sizes_of = (learner if start else as_requested)(shuffled[:start])
                for task in shuffled[start:end]:
                    sizes, need = sizes_of(task), min(task.peak, task.request)
                    killed = next(i for i, size in enumerate(sizes) if size >= need)
                    reserved += sum(sizes[: killed + 1]) * task.seconds  # A kill costs a whole run.
                    used += need * task.seconds
                    kills += killed
    return reserved / 3600e9 / SPLITS, (reserved - used) / 3600e9 / SPLITS, kills / SPLITS


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")  # A few tasks used more than their authors asked for.
    for title, readers in SOURCES.items():
        traces = []
        for read in readers:
            with suppress(FileNotFoundError):
                traces.append(read(folder))
        steps = [step for trace in traces for step in trace]
        print(f"{title}: {len(traces)} of {len(readers)} found, {sum(map(len, steps)):,} tasks\n")
        rows = []
        for name in REPLAYS if steps else ():
            results = {rule: replay(steps, rule, name) for rule in RULES}
            rows += [[name, k, *x, x[1] / results["Ponder"][1]] for k, x in results.items()]
        header = ["Replay", "Rule", "GB-hours", "Wasted", "Kills", "Of Ponder's waste"]
        print(tabulate(rows, header, "github", floatfmt=("", "", ",.0f", ",.0f", ".1f", ".0%")))
        print(flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
