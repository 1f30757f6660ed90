"""Replays traces of real workflows through the rule that `learn` uses.

Run it as ``python -m benchmarks.traces FOLDER``. docs/learning.md has the method and the source.
"""

from __future__ import annotations

import csv
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tabulate import tabulate

from kfp_resources.usage.history import Attempt
from kfp_resources.usage.learning import LEAST_SAMPLES, learn

WORKFLOWS = ("mag", "rangeland", "rnaseq")
SPLITS = 10
SHARE_LEARNT_FROM = 0.3

Sizer = Callable[[Attempt], float]
Rule = Callable[[Sequence[Attempt]], Sizer]


def as_requested(seen: Sequence[Attempt]) -> Sizer:
    return lambda task: task.memory_request or 0


def largest_plus_15(seen: Sequence[Attempt]) -> Sizer:
    size = 1.15 * max(task.memory_peak or 0 for task in seen)
    return lambda task: size


def learnt(seen: Sequence[Attempt]) -> Sizer:
    [lesson] = learn(seen)
    size = lesson.size
    return (lambda task: size.memory.at(task.input or 0)) if size else as_requested(seen)


def read_steps(folder: Path, run: int) -> list[list[Attempt]]:
    """Each step's completed tasks."""
    steps = defaultdict(list)
    for workflow in WORKFLOWS:
        path = folder / "results" / "8nodes" / workflow / "cws-ceph" / str(run) / "trace.csv"
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            if row["status"] == "COMPLETED" and row["peak_rss"].isdigit():
                steps[row["process"]].append(
                    Attempt(
                        row["process"],
                        int(row["peak_rss"]),
                        input=float(row["input_size"]),
                        memory_request=int(row["memory"]),
                        seconds=int(row["realtime"]) / 1000,
                    )
                )
    return list(steps.values())


def replay(steps: Sequence[list[Attempt]], rule: Rule) -> tuple[float, float]:
    """The GB-hours reserved and the kills, as the mean of the splits."""
    byte_seconds = kills = 0.0
    for seed in range(SPLITS):
        chance = random.Random(seed)
        for tasks in steps:
            shuffled, count = (
                chance.sample(tasks, len(tasks)),
                round(len(tasks) * SHARE_LEARNT_FROM),
            )
            size_of = (rule if count >= LEAST_SAMPLES else as_requested)(shuffled[:count])
            for task in shuffled[count:]:
                request = task.memory_request or 0
                sizes = [min(size_of(task), request)]
                while sizes[-1] < min(task.memory_peak or 0, request):
                    sizes.append(min(2 * sizes[-1], request))
                byte_seconds += sum(sizes) * (task.seconds or 0)
                kills += len(sizes) - 1
    return byte_seconds / 3600e9 / SPLITS, kills / SPLITS


def main(folder: Path) -> None:
    rules = {"As requested": as_requested, "Largest + 15%": largest_plus_15, "learn": learnt}
    runs = [read_steps(folder, run) for run in (1, 2)]
    rows = [[name, *(x for run in runs for x in replay(run, rule))] for name, rule in rules.items()]
    header = ["Rule", "GB-hours", "Kills", "GB-hours, second run", "Kills, second run"]
    print(tabulate(rows, header, "github", floatfmt=("", ",.0f", ".1f", ",.0f", ".1f")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
