"""The code that travels in a step, with the launcher as the example."""

from __future__ import annotations

import ast
import base64
import bz2
import importlib
import inspect
import subprocess
import sys

import pytest

from kfp_resources.jobs import Elastic, Job
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.step import launcher_step
from kfp_resources.pod.packing import LONGEST_ARGUMENT, python_command
from tests.jobs.support import role, run_time

KINDS = [
    (name, elastic)
    for name in NAMES
    for elastic in (False, True)
    if not (elastic and name in ("jobset", "trainjob"))
]


def packed(backend: str, elastic: bool) -> str:
    job = Job("j", [role()], elastic=Elastic(1, 2) if elastic else None)
    return launcher_step(job, backend).command[-1]


def unpack(backend: str, elastic: bool) -> dict[str, str]:
    parts = bz2.decompress(base64.b64decode(packed(backend, elastic))).decode().split("\0")
    return dict(zip(parts[::2], parts[1::2], strict=False))


def meaning(source: str) -> set[str]:
    """The syntax tree of each function, less what packing may remove from it."""
    tree = ast.parse(source, feature_version=(3, 10))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Constant(0)
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.returns = None
            node.body = [each for each in node.body if not does_nothing(each)]
    return {ast.dump(node) for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}


def does_nothing(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Pass)


def test_packing_changes_no_function():
    modules = {k: v for k, v in unpack("pytorchjob", True).items() if v.strip()}

    assert len(modules) > 20
    for name, source in modules.items():
        assert meaning(source) <= meaning(inspect.getsource(importlib.import_module(name))), name


@pytest.mark.parametrize(("backend", "elastic"), KINDS)
def test_no_name_that_the_code_uses_is_left_out(backend, elastic):
    modules = {k: v for k, v in unpack(backend, elastic).items() if v.strip()}
    trees = [ast.parse(source) for source in modules.values()]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    used = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}

    for name, source in modules.items():
        whole = inspect.getsource(importlib.import_module(name))
        assert not (defined(whole) - defined(source)) & used, name
    assert "def with_edits" not in "".join(modules.values())


def defined(source: str) -> set[str]:
    kinds = ast.FunctionDef | ast.ClassDef
    return {node.name for node in ast.parse(source).body if isinstance(node, kinds)}


def test_f_strings_stay_as_they_were_written():
    """What a later Python makes of one may not run on the image's."""
    assert """f"step '{self.step}'\"""" in unpack("job", False)["kfp_resources.errors"]


def test_a_step_carries_only_what_its_job_needs():
    names = {name.removeprefix("kfp_resources.jobs.") for name in unpack("volcano", False)}

    assert names & {f"backends.{name}" for name in NAMES} == {"backends.volcano"}
    assert not names & {"elastic.scaler", "shapes", "released", "model", "client"}
    assert len(packed("volcano", True)) < LONGEST_ARGUMENT // 2


@pytest.mark.parametrize(("backend", "elastic"), KINDS)
def test_it_runs_on_the_standard_library_alone(backend, elastic, tmp_path):
    definition = Job("j", [role(memory=run_time("x"))], elastic=Elastic(1, 2) if elastic else None)
    step = launcher_step(definition, backend)

    def run(memory: str) -> str:
        arguments = step.args(dict.fromkeys(step.inputs, memory), {"state": tmp_path / "s"}, "run")
        command = [sys.executable, "-I", "-S", *step.command[1:], *arguments]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        assert (done.returncode, done.stderr, (tmp_path / "s").read_text()) == (1, "", "Failed")
        return done.stdout

    assert "role 'worker', memory request: '--help' is negative" in run("--help")
    assert "no kubeconfig" in run("1Gi")


def test_it_reads_a_setting_that_is_one_value():
    step = launcher_step(Job("j", [role(tolerations=run_time("x"))]))
    arguments = step.args(dict.fromkeys(step.inputs, '[{"efect": "NoSchedule"}]'), {}, "run")

    command = [sys.executable, "-I", "-S", *step.command[1:], *arguments]
    done = subprocess.run(command, env={}, capture_output=True, text=True)

    assert "You probably meant effect" in done.stdout


def test_another_process_packs_the_same_bytes():
    module = "kfp_resources.jobs.launcher"
    code = f"from kfp_resources.pod import packing as p; print(p.python_command({module!r})[-1])"

    printed = subprocess.check_output([sys.executable, "-c", code], text=True)

    assert printed.strip() == python_command(module)[-1]
