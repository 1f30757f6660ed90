"""The launcher's packed code."""

from __future__ import annotations

import ast
import base64
import bz2
import importlib
import inspect
import subprocess
import sys

import pytest

from kfp_resources.jobs import Elastic, Job, bundle
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.step import launcher_step
from tests.jobs.support import role, run_time

KINDS = [
    (name, elastic)
    for name in NAMES
    for elastic in (False, True)
    if (name, elastic) != ("jobset", True)
]


def unpack(backend: str, elastic: bool) -> dict[str, str]:
    parts = bz2.decompress(base64.b64decode(bundle.pack(backend, elastic))).decode().split("\0")
    return dict(zip(parts[::2], parts[1::2], strict=False))


def functions(source: str) -> dict[tuple[str, str], str]:
    """Each function's statements, by owner and name, less what packing may remove."""
    tree = ast.parse(source, feature_version=(3, 10))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Constant(0)
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
    return {
        (getattr(owner, "name", ""), node.name): ast.dump(node)
        for owner in ast.walk(tree)
        if isinstance(owner, ast.Module | ast.ClassDef)
        for node in owner.body
        if isinstance(node, ast.FunctionDef)
    }


@pytest.mark.parametrize("backend", NAMES)
def test_packing_changes_no_function(backend):
    for name, packed in unpack(backend, True).items():
        source = inspect.getsource(importlib.import_module(name))
        assert functions(packed).items() <= functions(source).items(), name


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


def test_another_process_packs_the_same_bytes():
    code = "from kfp_resources.jobs.bundle import pack; print(pack('job', True))"

    printed = subprocess.check_output([sys.executable, "-c", code], text=True)

    assert printed.strip() == bundle.pack("job", True)
