"""Random pipelines give the pods that their generator expects, in soundly wired packages.

KFP_RESOURCES_TEST_PIPELINES=500 checks that many instead of a few.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.random_pipelines.structure import faults_in

ROOT = Path(__file__).parents[2]
COUNT = os.environ.get("KFP_RESOURCES_TEST_PIPELINES", "20")


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_random_pipelines_give_their_pods(hash_seed):
    """Some faults follow the order of a map, which differs between processes."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.random_pipelines.check", "0", COUNT],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert result.stdout == f"0 of {COUNT} pipelines failed\n", result.stdout + result.stderr


@pytest.mark.parametrize(
    ("package", "old", "new", "fault"),
    [
        ("kfp2", '"producerTask": "list-shards"', '"producerTask": "x"', "its DAG does not make"),
        ("kfp2", '"componentInputParameter": "', '"componentInputParameter": "x', "does not take"),
        ("kfp2", "parameters['resources--", "parameters['x", "it is not given x"),
        ("kfp2", '"executorLabel": "exec-process"', '"executorLabel": "exec-list-shards"', "share"),
        ("v2-compatible", "{{inputs.parameters.", "{{inputs.parameters.x", "which it lacks"),
        ("v2-compatible", "inputs.parameters['", "inputs.parameters['x", "which it lacks"),
        ("v2-compatible", '"dependencies"', '"x"', "does not wait for it"),
        (
            "v2-compatible",
            "list-shards.outputs.parameters.",
            "list-shards.outputs.parameters.x",
            "make",
        ),
    ],
)
def test_the_check_of_wiring_sees_a_broken_package(package, old, new, fault):
    path = ROOT / "test_data" / "released" / package / "shards.yaml"
    sound = next(yaml.load_all(path.read_text(), yaml.CSafeLoader))
    broken = json.loads(json.dumps(sound).replace(old, new))

    assert faults_in(sound) == []
    assert fault in "\n".join(faults_in(broken))
