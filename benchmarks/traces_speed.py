"""Times ``kfp-resources learn`` on made-up histories. Run as ``python -m benchmarks.traces_speed``.

Each further argument is the sdk folder of another checkout, to time beside this one.
"""

from __future__ import annotations

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

SHAPES = [(25_000, 20), (100_000, 20), (400_000, 20), (100_000, 2000)]  # Rows and steps.
ROUNDS = 3
HEADER = "step,run,attempt,started,input,memory_peak,seconds,cpu_seconds,memory_request,cpu_request"


def write_history(path: Path, rows: int, steps: int) -> None:
    chance = random.Random(0)
    with path.open("w") as file:
        print(HEADER, file=file)
        for i in range(rows):
            size, started = chance.randrange(10**5), f"2026-12-{1 + i * 28 // rows:02}T00:00:00Z"
            peak = int(1e9 + size * chance.uniform(2.4e4, 3e4))
            print(f"s{i % steps},r{i // steps},a{i},{started},{size},{peak},60,30,8e9,2", file=file)


def measure(sdk: str, history: Path) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of one command."""
    command = [sys.executable, "-m", "kfp_resources", "learn", str(history)]
    # After the first round each checkout has its bytecode, as an installed package would.
    cache = {"PYTHONPYCACHEPREFIX": str(history.with_name("cache")), "PYTHONDONTWRITEBYTECODE": ""}
    variables = os.environ | cache | {"PYTHONPATH": sdk}
    child = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(others: list[str]) -> None:
    folders, table = [str(Path(__file__).parents[1] / "sdk"), *others], []
    with tempfile.TemporaryDirectory() as folder:
        for rows, steps in SHAPES:
            write_history(history := Path(folder, "history.csv"), rows, steps)
            best = (min(measure(sdk, history) for _ in range(ROUNDS)) for sdk in folders)
            table.append([rows, steps, *(f"{cpu:.2f} s, {peak:.0f} MiB" for cpu, peak in best)])
    print(tabulate(table, ["Rows", "Steps", "learn", *others], "github", intfmt=","))


if __name__ == "__main__":
    main(sys.argv[1:])
