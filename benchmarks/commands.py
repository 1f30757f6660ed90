"""What whole commands cost with the installed KFP: planning a long loop, and compiling on KFP 2.

Each figure is the CPU time of a process, imports included, against that of a baseline command.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

Command = Sequence[str | Path]

KFP = version("kfp")
IS_KFP2 = KFP.startswith("2.")
OURS, STOCK = (Path(sys.executable).with_name(name) for name in ("kfp-resources", "kfp"))

SOURCE = """\
from typing import List

from kfp import components, dsl
{imports}

@{decorator}
def train(rows: int):
    print(rows)

@dsl.pipeline(name="bench")
def pipeline({parameters}):
{body}
"""
LOOP = """\
    with dsl.ParallelFor(items) as rows:
        set_resources(train(rows=rows), cpu=1, memory=quantity(rows) * "1Mi")
"""
# One setter a step: each call of KFP's own is slow, so more of them would flatter us.
STEPS = """\
    for number in range(1, {count} + 1):
        train(rows=rows).set_memory_limit({size})
"""
BRANCHES = """\
    for number in range(1, {count} + 1):
        with dsl.If(rows == number):
            train(rows=rows).set_memory_limit({size})
"""
LITERAL = 'f"{number}Mi"'
FORMULA = f"quantity(rows) * {LITERAL}"


def write_pipeline(path: Path, parameters: str, body: str) -> Path:
    is_ours = "quantity" in body  # The baseline must not pay for importing us.
    source = SOURCE.format(
        imports="from kfp_resources import quantity, set_resources" if is_ours else "",
        decorator="dsl.component" if IS_KFP2 else "components.create_component_from_func",
        parameters=parameters,
        body=body,
    )
    path.write_text(source, encoding="utf-8")
    return path


def cpu_seconds(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ratio(command: Command, baseline: Command, rounds: int) -> str:
    """The two take turns, so that a busy spell slows both alike."""
    times = [(cpu_seconds(command), cpu_seconds(baseline)) for _ in range(rounds)]
    own, base = map(statistics.median, zip(*times, strict=True))
    return f"{own / base:.2f} times ({own:.2f} s against {base:.2f} s)"


def planning(folder: Path, items: int, rounds: int) -> Iterator[str]:
    source = write_pipeline(folder / "loop.py", "items: List[int]", LOOP)
    package, many, one = folder / "loop.yaml", folder / "many.json", folder / "one.json"
    cpu_seconds([OURS, "compile", source, "-o", package])
    many.write_text(json.dumps({"items": list(range(100, 100 + items))}))
    one.write_text(json.dumps({"items": [100]}))

    yield f"| KFP {KFP}: a loop of {items:,} sizes against a loop of one | Table | JSON |"
    yield "|---|---|---|"
    for label, target in (("FILE.py", source), ("PACKAGE", package)):
        cells = []
        for layout in ("table", "json"):
            plan = [OURS, "plan", target, "--format", layout, "--params-file"]
            cells.append(ratio([*plan, many], [*plan, one], rounds))
        yield f"| `plan {label}` | {' | '.join(cells)} |"


def compiling(folder: Path, steps: int, branches: int, rounds: int) -> Iterator[str]:
    yield f"| KFP {KFP} | `compile --record` against `kfp dsl compile` with literals |"
    yield "|---|---|"
    output = folder / "pipeline.yaml"
    for noun, body, count in (("steps", STEPS, steps), ("branches", BRANCHES, branches)):
        sized, literal = (
            write_pipeline(folder / name, "rows: int", body.format(count=count, size=size))
            for name, size in (("sized.py", FORMULA), ("literal.py", LITERAL))
        )
        ours = [OURS, "compile", sized, "--record", "-o", output]
        stock = [STOCK, "dsl", "compile", "--py", literal, "--output", output]
        yield f"| {count:,} sized {noun} | {ratio(ours, stock, rounds)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["plan", "compile"])
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--branches", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.only == "compile" and not IS_KFP2:
        parser.error("the compile is measured on KFP 2; for KFP 1.8, run `python -m benchmarks`")

    with tempfile.TemporaryDirectory() as name:
        folder, tables = Path(name), []
        if options.only != "compile":
            tables.append(planning(folder, options.items, options.rounds))
        if options.only != "plan" and IS_KFP2:
            tables.append(compiling(folder, options.steps, options.branches, options.rounds))
        for table in tables:
            for line in table:
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main()
