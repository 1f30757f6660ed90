"""mypy on a user's file accepts right calls and refuses wrong ones, with this KFP's types."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
IS_KFP1 = version("kfp").startswith("1.")
TASK = "dsl.ContainerOp" if IS_KFP1 else "dsl.PipelineTask"
HEADER = f"""\
from kfp import dsl

import kfp_resources
from kfp_resources import Compiler, Grow, Job, Role, job_op, quantity, set_resources, size_of

def pipeline(task: {TASK}, other: {TASK}, gpus: int, memory: str, job: Job) -> None:
"""
RIGHT = [
    'set_resources(task, cpu=("500m", 2), memory=memory, gpu=gpus, gpu_vendor="amd").after(other)',
    'set_resources(task, cpu=other.outputs["cpu"], memory=(None, other.output), shm=f"{gpus}Gi")',
    'set_resources(task, memory=(quantity(size_of(other.output).output) * 3).clamp("1Gi", "8Gi"))',
    'set_resources(task, memory=gpus * quantity("8Gi"), on_oom=Grow(2, 3, up_to=memory))',
    'job_op(Job("a", [Role("b", "image", replicas=other.output)]), backend="volcano").after(task)',
    'Compiler(guard=False).compile(pipeline, "pipeline.yaml")',
]
WRONG = {
    "set_resources(task, cpu=print)": "arg-type",
    'job_op(job, backend="volcanoo")': "arg-type",
    'set_resources(task, memroy="1Gi")': "call-arg",
    "kfp_resources.set_resource(task)": "attr-defined",
    "from kfp_resources import quantitty": "attr-defined",
    'quantity(memory).clmap("1Gi")': "attr-defined",
    "Compiler(gaurd=False)": "call-arg",
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """The codes of mypy's errors for each line, from one run."""
    path = tmp_path_factory.mktemp("typing") / "user.py"
    lines = [*HEADER.splitlines(), *(f"    {line}" for line in [*RIGHT, *WRONG])]
    path.write_text("\n".join(lines))
    cache = ROOT / ".mypy_cache" / f"user-of-kfp-{version('kfp')}"
    options = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options, f"--cache-dir={cache}", path.name],
        cwd=path.parent,
        env=os.environ | {"MYPYPATH": str(ROOT / "sdk"), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert "(checked 1 source file)" in result.stdout, result.stdout + result.stderr
    found = {}
    for number, code in re.findall(r"(?m)^user\.py:(\d+): error: .*\[(.+)\]$", result.stdout):
        found.setdefault(lines[int(number) - 1].strip(), set()).add(code)
    return found


def test_right_calls_pass(verdicts):
    assert verdicts.keys() <= WRONG.keys()


@pytest.mark.parametrize("line", WRONG)
def test_a_wrong_call_is_refused(verdicts, line):
    assert verdicts.get(line) == {WRONG[line]}
