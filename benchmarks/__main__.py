"""Prints a Markdown table. Imports are not timed; peak memory is the whole process's."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.pipelines import SHAPES

TOOLS = {"stock": "Stock KFP", "hera": "Hera", "ours": "kfp-resources", "plan": "plan"}
REPEAT_UNDER_SECONDS = 15


def measure(python: str, tool: str, shape: str, steps: int, folder: Path, timeout: float) -> str:
    """The best of three runs, or of one if it is long."""
    path = folder / f"{'ours' if tool == 'plan' else tool}.yaml"
    command = [python, "-m", "benchmarks.once", tool, shape, str(steps), str(path)]
    runs: list[list[float]] = []
    while len(runs) < 3 and (not runs or runs[0][0] < REPEAT_UNDER_SECONDS):
        try:
            runs.append(json.loads(subprocess.check_output(command, timeout=timeout)))
        except subprocess.TimeoutExpired:
            return f"over {timeout:g} s"
    seconds, peak = min(runs)
    size = "" if tool == "plan" else f", {path.stat().st_size / 1024:,.0f} KiB"
    return f"{seconds:.3g} s, {peak / 2**20:.0f} MiB{size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hera-python", required=True, help="Hera and kfp 1.8 cannot share one")
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 100, 1000, 10_000])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument("--timeout", type=float, default=30, help="seconds for each run")
    options = parser.parse_args()

    print(f"| Shape | Steps | {' | '.join(TOOLS.values())} |\n|{'---|' * (len(TOOLS) + 2)}")
    for shape in options.shapes:
        for steps in options.steps:
            with tempfile.TemporaryDirectory() as folder:
                cells = [
                    measure(python, tool, shape, steps, Path(folder), options.timeout)
                    for tool in TOOLS
                    for python in [options.hera_python if tool == "hera" else sys.executable]
                ]
            print(f"| {shape} | {steps:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
