"""What the tests on KFP 2 share."""

import importlib.util
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import kfp.compiler
import yaml
from click.testing import CliRunner
from kfp import dsl

from kfp_resources import Compiler, preview
from kfp_resources.cli import main

ROOT = Path(__file__).parents[2]
SAMPLE_FOLDER = ROOT / "samples" / "kfp2"
SAMPLES = sorted(path.stem for path in SAMPLE_FOLDER.glob("*.py"))
IS_OLDEST_KFP = kfp.__version__.startswith("2.13.")
STOCK_COMPILER = kfp.compiler.Compiler
STEPS = Compiler(sizing_steps=True)

component = dsl.component(base_image="python:3.12-slim", install_kfp_package=False)


@component
def train(note: str = "none") -> str:
    return note


@component
def measure() -> NamedTuple("Sizes", [("cpu", str), ("memory", str), ("gpus", int)]):
    return "500m", "2Gi", 2


@component
def shards() -> list:
    return [{"id": "a", "gib": 1}, {"id": "b", "gib": 2.5}]


@component
def make_data(data: dsl.Output[dsl.Dataset]):
    with open(data.path, "w") as file:  # noqa: PTH123
        file.write("x" * 1000)


def load_sample(name):
    spec = importlib.util.spec_from_file_location(name, SAMPLE_FOLDER / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.pipeline


def compile_text(pipeline, compiler=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        (compiler or Compiler()).compile(pipeline, str(path), **options)
        return path.read_text()


def compiled(pipeline, compiler=None, **options):
    return next(yaml.load_all(compile_text(pipeline, compiler, **options), yaml.CSafeLoader))


def planned(pipeline, parameters=None, outputs=None, compiler=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        path.write_text(compile_text(pipeline, compiler))
        return preview(path, parameters, outputs)


def resources(plan, step="train"):
    """The resources of each of a step's pods."""
    assert not plan.failed, plan.problems
    return [pod.spec["containers"][0]["resources"] for pod in plan.pods if pod.step == step]


def limits(plan, resource, step="train"):
    return [each["limits"][resource] for each in resources(plan, step)]


def sizing_steps(plan):
    return sorted({pod.step for pod in plan.pods if pod.step.startswith("sizes-for-")})


def messages(plan, severity="error"):
    return [f"{p.step}: {p.message}" for p in plan.problems if p.severity == severity]


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def cli_plan(*arguments):
    result = cli("plan", *arguments, "--format", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
