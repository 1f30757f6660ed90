"""Prints a Markdown table. Imports are not timed; peak memory is the whole process's."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.pipelines import SHAPES

TOOLS = {"stock": "Stock KFP", "hera": "Hera", "ours": "kfp-resources", "plan": "plan"}
PEERS = ("stock", "hera")


def measure(shape: str, steps: int, folder: Path, options: argparse.Namespace) -> list[str]:
    """A cell for each tool. They take turns, so that a busy spell slows them all alike."""
    runs: dict[str, list[list[float]]] = {tool: [] for tool in TOOLS}
    paths = {tool: folder / f"{'ours' if tool == 'plan' else tool}.yaml" for tool in TOOLS}
    for _ in range(options.rounds):
        for tool in list(runs):
            python = options.hera_python if tool == "hera" else sys.executable
            command = [python, "-m", "benchmarks.once", tool, shape, str(steps), str(paths[tool])]
            timeout = options.timeout if tool in PEERS else None
            try:
                runs[tool].append(json.loads(subprocess.check_output(command, timeout=timeout)))
            except subprocess.TimeoutExpired:
                del runs[tool]

    def cell(tool: str) -> str:
        seconds, peak = map(statistics.median, zip(*runs[tool], strict=True))
        size = "" if tool == "plan" else f", {paths[tool].stat().st_size / 1024:,.0f} KiB"
        return f"{seconds:.3g} s, {peak / 2**20:.0f} MiB{size}"

    return [cell(tool) if tool in runs else f"over {options.timeout:g} s" for tool in TOOLS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hera-python", required=True, help="Hera and kfp 1.8 cannot share one")
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 100, 1000, 10_000])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--timeout", type=float, default=30, help="seconds for each run of a peer")
    options = parser.parse_args()

    print(f"| Shape | Steps | {' | '.join(TOOLS.values())} |\n|{'---|' * (len(TOOLS) + 2)}")
    for shape in options.shapes:
        for steps in options.steps:
            with tempfile.TemporaryDirectory() as folder:
                cells = measure(shape, steps, Path(folder), options)
            print(f"| {shape} | {steps:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
