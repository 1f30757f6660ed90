"""What guards cost in every run, against plain tags, and how many steps fit in a workflow."""

import argparse
import json
import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from kfp import compiler, components

from benchmarks import pipelines
from benchmarks.commands import cpu_seconds
from kfp_resources import Compiler, set_resources

STORABLE_BYTES = 2**20  # What is left of etcd's 1.5 MiB beside a running workflow's status.
NAMES = ("cpu", "memory", "gpus")


def component(name: str, outputs: tuple[str, ...] = ()) -> Any:
    """As small as a component can be, so that the guards' share is as large as it can be."""
    command = ["sh", "-c", "true", *({"outputPath": each} for each in outputs)]
    container = {"image": "busybox", "command": command}
    ports = [{"name": each, "type": "String"} for each in outputs]
    spec = {"name": name, "outputs": ports, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))


def same_parameters(cpu: str = "1", memory: str = "1Gi", gpus: str = "1") -> None:
    train = component("train")
    for _ in range(150):
        set_resources(train(), cpu=cpu, memory=memory, gpu=gpus)


def own_producers() -> None:
    measure, train = component("measure", NAMES), component("train")
    for _ in range(75):
        cpu, memory, gpus = map(measure().outputs.get, NAMES)
        set_resources(train(), cpu=cpu, memory=memory, gpu=gpus)


ROWS = {
    "150 steps sized by the same parameters": same_parameters,
    "75 steps, each sized by its own producer": own_producers,
}


def workflow_bytes(path: Path) -> int:
    workflow = yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader)
    return len(json.dumps(workflow, separators=(",", ":")))


def lint_seconds(argo: str, path: Path) -> float:
    """The CPU time of Argo's validation, which KFP's API server and the controller both run."""
    return cpu_seconds([argo, "lint", "--offline", path])


def costs(pipeline: Callable[..., None], folder: Path, options: argparse.Namespace) -> list[str]:
    paths = {guard: folder / f"{guard}.yaml" for guard in (False, True)}
    for guard, path in paths.items():
        Compiler(guard=guard).compile(pipeline, path)
    rounds = [
        [lint_seconds(options.argo, path) for path in paths.values()] for _ in range(options.rounds)
    ]
    plain, guarded = map(statistics.median, zip(*rounds, strict=True))
    small, large = (workflow_bytes(path) / 1024 for path in paths.values())
    return [
        f"{guarded / plain:.2f} times ({guarded:.2f} s against {plain:.2f} s)",
        f"{large / small:.2f} times ({large:.0f} KiB against {small:.0f} KiB)",
    ]


def steps_that_fit(compiler_class: Any, shape: str, folder: Path) -> int:
    """How many steps Kubernetes can store, in proportion to a workflow of about that size."""
    steps, path = 300, folder / "fit.yaml"
    pipelines.with_kfp(compiler_class, shape, steps, path)()
    return steps * STORABLE_BYTES // workflow_bytes(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--argo", default="argo", help="Argo's command line")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shapes", choices=pipelines.SHAPES, nargs="*", default=["wide"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(
            "| Guards against plain tags | Argo's CPU time | The workflow's JSON |\n|---|---|---|"
        )
        for label, pipeline in ROWS.items():
            print(f"| {label} | {' | '.join(costs(pipeline, folder, options))} |", flush=True)
        print("\n| Steps that fit in a workflow | Stock KFP | kfp-resources |\n|---|---|---|")
        for shape in options.shapes:
            stock, ours = (steps_that_fit(x, shape, folder) for x in (compiler.Compiler, Compiler))
            print(f"| {shape} | {stock} | {ours} |", flush=True)


if __name__ == "__main__":
    main()
