"""What the tests of the KFP 1.8 compiler and of the plan share."""

import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import kfp
import pytest
import yaml
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources import Compiler
from kfp_resources.cli import main
from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.walker import Walker
from kfp_resources.sizes.kubernetes import parse_quantity

ROOT = Path(__file__).parent.parent
SAMPLES = sorted(path.stem for path in (ROOT / "samples").glob("*.py"))
MODES = {
    "v1": dsl.PipelineExecutionMode.V1_LEGACY,
    "v2-compatible": dsl.PipelineExecutionMode.V2_COMPATIBLE,
}
HAS_STOCK_V2 = kfp.__version__ != "1.8.24"
STOCK_COMPILER = kfp.compiler.Compiler

both_modes = pytest.mark.parametrize("mode", MODES)


def component(name, command, inputs=(), outputs=(), image="busybox:1.36"):
    container = {"image": image, "command": list(command)}
    spec = {"name": name, "inputs": list(inputs), "outputs": list(outputs)}
    text = json.dumps({**spec, "implementation": {"container": container}}, ensure_ascii=False)
    return components.load_component_from_text(text)


def worker(name):
    """A component that prints its one optional argument."""
    note = {"name": "note", "type": "String", "default": "none"}
    return component(name, ["echo", {"inputValue": "note"}], [note])


def producer(outputs, name="measure", type="String"):
    """A component that writes the given text to each output."""
    script = 'while [ "$1" ]; do mkdir -p "${1%/*}"; printf %s "$2" > "$1"; shift 2; done'
    pairs = [word for key, text in outputs.items() for word in ({"outputPath": key}, text)]
    ports = [{"name": key, **({"type": type} if type else {})} for key in outputs]
    return component(name, ["sh", "-c", script, "sh", *pairs], outputs=ports)


train = worker("train")
report = worker("report")


def load_sample(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "samples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.pipeline


def compile_text(pipeline, mode="v1", compiler=Compiler, **options):
    if not hasattr(pipeline, "_component_human_name"):
        pipeline = dsl.pipeline(name="test")(pipeline)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler(mode=MODES[mode], **options).compile(pipeline, str(path))
        return path.read_text(encoding="utf-8")


# Every workflow that `compiled` returns; conftest.py has Argo lint them at the end of a module.
TO_LINT = []


def compiled(pipeline, mode="v1", **options):
    """The workflow, as any YAML reader gets it from the package."""
    text = compile_text(pipeline, mode, **options)
    if "compiler" not in options:
        TO_LINT.append((os.environ.get("PYTEST_CURRENT_TEST", ""), text))
    return yaml.load(text, yaml.CSafeLoader)


def planned(pipeline, mode="v1", parameters=None, outputs=None, **options):
    return plan_workflow(compiled(pipeline, mode, **options), parameters or {}, outputs or {})


def template(workflow, name):
    [found] = [each for each in workflow["spec"]["templates"] if each["name"] == name]
    return found


def sizes(spec, container="main"):
    """A container's resources as numbers, such as ``{"limits.cpu": Fraction(1, 2)}``."""
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    [found] = [each for each in containers if each["name"] == container]
    return amounts(
        {
            f"{section}.{resource}": value
            for section, values in found.get("resources", {}).items()
            for resource, value in values.items()
        }
    )


def amounts(quantities):
    parsed = {key: parse_quantity(value) for key, value in quantities.items()}
    assert None not in parsed.values(), quantities
    return parsed


def limits(plan, resource, step="train"):
    """One limit of each of a step's pods, as text."""
    assert not plan.failed, plan.problems
    pods = [pod for pod in plan.pods if pod.step == step]
    return [pod.spec["containers"][0]["resources"]["limits"][resource] for pod in pods]


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def argo_cli():
    found = shutil.which("argo", path=f"{ROOT}/.tools/control/bin:{os.environ['PATH']}")
    if not found:
        reason = "the Argo CLI is missing; `make tools` installs it from conda-forge"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found


def _submitted(text):
    """The workflow with a value for each parameter that has no default, as a run would have."""
    head, mark, arguments = text.rpartition("\n  arguments:\n")
    return (
        head
        + mark
        + re.sub(r"(?m)^(    - name: .*\n)(?!      value:)", r"\1      value: x\n", arguments)
    )


def lint(texts):
    """What `argo lint` says against some workflows, by their names; nothing if it is content."""
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, text) in enumerate(texts):
            stem = "".join(c if c.isascii() and c.isalnum() else "-" for c in name)[-100:]
            Path(folder, f"{number}-{stem}.yaml").write_text(_submitted(text), encoding="utf-8")
        command = [argo_cli(), "lint", "--offline", "--kinds=workflows", "--output=simple", folder]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return (result.stdout + result.stderr) if result.returncode else ""


def with_parameters(names, body):
    """A pipeline with a parameter for each name, whose body gets them as a dict."""

    def pipeline(*values):
        body(dict(zip(names, values, strict=True)))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, annotation=str) for name in names]
    pipeline.__signature__ = inspect.Signature(parameters)
    return pipeline


def plan_workflow(workflow, parameters, outputs, runner=None):
    """The plan of a workflow that is in memory."""
    return Walker(Workflow(workflow), outputs, runner).walk(parameters)
