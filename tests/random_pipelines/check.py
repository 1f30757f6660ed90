"""Compiles and plans random pipelines, and reports those that differ from what they should give.

``python -m tests.random_pipelines.check 7`` checks the seed 7, and ``... 0 500`` checks a range.
"""

import json
import os
import runpy
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import kfp
import yaml
from click.testing import CliRunner

from kfp_resources import Compiler
from kfp_resources.cli import main
from tests.oracles.selectors import checking_selectors
from tests.random_pipelines import generate, pods_in
from tests.random_pipelines.structure import faults_in

KFP = int(kfp.__version__[0])
WAYS = ["v1", "v2-compatible"] if KFP == 1 else ["command", "library"]


def compile_case(case, way, folder):
    """The path of a case's package."""
    source, package = folder / "random_pipeline.py", folder / "pipeline.yaml"
    source.write_text(case.source)
    if way == "library":
        Compiler().compile(runpy.run_path(str(source))["pipeline"], str(package))
        return package
    mode = ["--mode", way] if KFP == 1 else []
    result = _command("compile", f"{source}:pipeline", "-o", package, *mode)
    assert result.exit_code == 0, result.stderr
    return package


def faults_of(case, way, folder):
    package, parameters = compile_case(case, way, folder), folder / "parameters.json"
    yield from faults_in(next(yaml.load_all(package.read_text(), yaml.CSafeLoader)))
    parameters.write_text(json.dumps(case.parameters))
    with checking_selectors():
        result = _command("plan", package, "--params-file", parameters, "--run", "--format", "json")
    assert result.stdout, result.stderr
    plan = json.loads(result.stdout)
    yield from (f"plan: {each['step']}: {each['message']}" for each in plan["problems"])
    expected, planned = Counter(case.pods), Counter(pods_in(pod["spec"] for pod in plan["pods"]))
    yield from (f"missing pod: {pod}" for pod in expected - planned)
    yield from (f"wrong pod: {pod}" for pod in planned - expected)


def _command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def report(seed, way):
    """What is wrong with one pipeline, with its source; or nothing."""
    case, faults = generate(seed, KFP), []
    with tempfile.TemporaryDirectory() as folder:
        try:
            faults.extend(faults_of(case, way, Path(folder)))
        except Exception:
            faults.append(traceback.format_exc(limit=-3))
    body = case.source[case.source.index("from typing") :]
    heading = f"=== seed {seed}, {way}, with the parameters {case.parameters}"
    return "\n".join([heading, *faults, body]) if faults else ""


if __name__ == "__main__":
    first, *rest = map(int, sys.argv[1:])
    seeds = range(first, *rest or [first + 1])
    failures = 0
    for seed in seeds:
        # The hash seed shifts the ways, so that two processes give each pipeline both.
        way = WAYS[(seed + int(os.environ.get("PYTHONHASHSEED", 0))) % 2]
        if text := report(seed, way):
            failures += 1
            print(text, flush=True)
    print(f"{failures} of {len(seeds)} pipelines failed")
    sys.exit(bool(failures))
