"""Really runs pipelines under kfp.local. It applies no sizes, but it does follow the wiring."""

import json
import re
import subprocess
import sys
from functools import partial

import pytest
from kfp import dsl, local

from kfp_resources import set_resources
from tests.kfp2.support import (
    IS_OLDEST_KFP,
    STEPS,
    compiled,
    component,
    load_sample,
    measure,
    train,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*no effect in the current local runner")
has_groups = pytest.mark.skipif(IS_OLDEST_KFP, reason="this kfp.local runs no loops or conditions")


@pytest.fixture
def sized(tmp_path, monkeypatch):
    """Starts kfp.local, and gives a function that returns what the sizing steps have written."""
    monkeypatch.chdir(tmp_path)
    # The samples' components would each start pip, to install the kfp that is here already.
    monkeypatch.setattr(dsl, "component", partial(dsl.component, install_kfp_package=False))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-cluster"))
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "root"))

    def written():
        files = sorted(tmp_path.glob("root/**/sizes-for-*/executor_output.json"))
        return [json.loads(path.read_text())["parameterValues"] for path in files]

    yield written
    local.config.LocalExecutionConfig.instance = None


def test_runtime_resource_request(sized, capsys):
    load_sample("runtime_resource_request")(rows=5)

    assert "training on 5 rows" in capsys.readouterr().out
    assert [each["memory_limit"] for each in sized()] == ["256Mi"]


@has_groups
def test_gpus(sized, capsys):
    load_sample("gpus")(gpus=3, vendor="amd")

    assert capsys.readouterr().out.count("archiving a run that ended as") == 1
    assert sized() == [
        {"memory_request": "1.5Gi", "memory_limit": "1.5Gi"},
        {
            "memory_request": "48Gi",
            "memory_limit": "48Gi",
            "accelerator_count": "3",
            "gpu_vendor": "amd.com/gpu",
        },
    ]


def test_formula(sized, capsys):
    load_sample("formula")(mebibytes=150)

    assert f"2 threads, {576 * 2**20} bytes" in capsys.readouterr().out
    assert sized()[0]["cpu_limit"] == "1500m"


def test_fine_tune(sized, capsys):
    load_sample("fine_tune")(model="70b")

    assert "tuning the 70b model in 8 processes" in capsys.readouterr().out
    assert sized()[0]["node_selector"] == {"nvidia.com/gpu.product": "h100"}


@has_groups
def test_shards(sized):
    load_sample("shards")()

    assert sorted((each["cpu_limit"], each["memory_limit"]) for each in sized()) == [
        ("1", "1024Mi"),
        ("250m", "128Mi"),
    ]


def test_distributed_job_gets_as_far_as_looking_for_a_cluster(sized, capsys):
    with pytest.raises(RuntimeError, match="train"):
        load_sample("distributed_job")()

    assert "there is no kubeconfig at" in capsys.readouterr().out


@has_groups
def test_groups_and_an_inner_pipeline(sized):
    @dsl.pipeline
    def inner(n: int):
        size = measure()
        with dsl.If(n > 0), dsl.ParallelFor([{"id": "a", "gib": 2}]) as item:
            task = set_resources(train(note=item.id), memory=f"{item.gib}Gi")
            task.set_accelerator_limit(size.outputs["gpus"])

    @dsl.pipeline
    def outer():
        inner(n=1)

    outer()

    assert sized() == [{"memory_request": "2Gi", "memory_limit": "2Gi", "accelerator_count": "2"}]


@pytest.mark.parametrize(
    "given, status, said",
    [
        ({"n": 2.0}, 0, '"cpu_limit": "2"'),
        ({"n": -1}, 1, "step 'train', cpu limit: '-1' is negative"),
    ],
)
def test_the_sizing_step_needs_only_the_standard_library(given, status, said, tmp_path):
    @dsl.pipeline
    def pipeline(n: int = 1):
        set_resources(train(), cpu=(None, n))

    ir = compiled(pipeline, STEPS)
    step = ir["root"]["dag"]["tasks"]["sizes-for-train"]["inputs"]["parameters"]
    _, *command = ir["deploymentSpec"]["executors"]["exec-sizes-for-train"]["container"]["command"]
    call = {
        "inputs": {"parameterValues": {"mark": step["mark"]["runtimeValue"]["constant"], **given}},
        "outputs": {"parameters": {"cpu_limit": {}}, "outputFile": str(tmp_path / "a" / "b")},
    }

    bare_python = [sys.executable, "-I", "-S"]
    result = subprocess.run(
        [*bare_python, *command, json.dumps(call)], capture_output=True, text=True
    )

    assert result.returncode == status
    assert said in result.stdout + result.stderr


@has_groups
def test_repaired_inputs(sized, installed, capsys):
    @component
    def show(text: str, names: list):
        print(f"showing {text} of {len(names)}")

    @dsl.pipeline
    def pipeline(names: list = ["a", "b"], n: int = 1):  # noqa: B006
        with dsl.ParallelFor(names) as name:
            show(text=name, names=names)
        with dsl.ParallelFor([{"id": "c"}]) as item, dsl.If(n > 0):
            show(text=item.id, names=[])

    pipeline()

    shown = re.findall(r"showing \w of \d", capsys.readouterr().out)
    assert sorted(shown) == ["showing a of 2", "showing b of 2", "showing c of 0"]
