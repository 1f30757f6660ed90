"""The passes on a compiled job step, be it today's or one that a release stored."""

from __future__ import annotations

import copy
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from kfp_resources import Job, ResourceError, quantity
from kfp_resources.cli import main
from kfp_resources.errors import JobWarning
from kfp_resources.files.packages import read_package
from kfp_resources.files.policy import read_policy
from kfp_resources.jobs.backends import backend_named
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.elastic.scaler import load_state
from kfp_resources.jobs.launcher import INPUT_OPTION, Invocation
from kfp_resources.jobs.step import INSTALLED_LAUNCHER, launcher_step
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Options
from kfp_resources.pod import recorder, shell
from kfp_resources.sizes.learnt import LearntMemory, LearntSizes, LearntStep
from tests.jobs.support import job, role, run_time, transformed, under

FIRST_RELEASE = Path(__file__).parents[2] / "test_data" / "released"
STORED = FIRST_RELEASE / "9284fcd" / "jobs"
DEFAULTS = {"n": "3", "vendor": "amd", "tag": "1"}
EVERY_OPTION = Options(
    policy=read_policy(STORED / "policy.yaml"),
    sizes=LearntSizes(
        {"train/worker": LearntStep(5, LearntMemory(2**30), sampled_at={"memory_limit": 2**34})}
    ),
    record=True,
)


def compiled(definition: Job) -> dict:
    step = launcher_step(definition, "jobset")
    args = step.args({ref: f"<{ref}>" for ref in step.inputs}, {}, "run")
    return {"image": step.image, "command": step.command, "args": args}


def stored(step: str, package: Path = STORED / "kfp1.zip") -> dict:
    templates = yaml.safe_load(read_package(package))["spec"]["templates"]
    return next(each["container"] for each in templates if each["name"] == step)


def pods(launcher: dict, values: dict = DEFAULTS) -> dict[str, dict]:
    """Each role's PodSpec, as the launcher works it out."""
    blueprint = Blueprint.of(Invocation.parse(launcher["args"]).outline, values)
    return {group.name: group.template["spec"] for group in blueprint.groups}


def test_another_container_is_no_job_step():
    assert JobStep.of("a", {"image": "b", "command": ["c"]}) is None
    assert JobStep.of("a", {"image": "b", "args": ["--backend", "job"]}) is None


def test_job_that_was_edited_out_of_shape_is_refused():
    launcher = compiled(job())
    launcher["args"][3] = '{"roles": []}'

    with pytest.raises(ResourceError, match="step 'train': its job cannot be read"):
        JobStep.of("train", launcher)


@pytest.mark.parametrize("image", ["app:1", f"app:{run_time('tag')}"])
def test_twice_is_once_and_an_option_left_out_is_taken_off(image):
    sized = role(image=image, memory=quantity(run_time("n")) * "4Gi", gpu_type="h100")
    plain = compiled(Job("train", [sized, role("other", memory="16Gi", env={"A": "b"})]))

    once = transformed("train", copy.deepcopy(plain), EVERY_OPTION)
    twice = transformed("train", copy.deepcopy(once), EVERY_OPTION)
    undone = transformed("train", copy.deepcopy(once), Options())

    worker = pods(once)["worker"]["containers"][0]
    assert worker["resources"] == {
        "requests": {"memory": "1Gi", "cpu": "250m"},
        "limits": {"memory": "8Gi", "cpu": "250m"},
    }
    assert "step=train/worker image=app:1 " in worker["command"][4]
    assert twice == once
    assert undone == transformed("train", plain, Options())


def test_check_reads_each_value_that_is_known():
    step = JobStep.of("train-2", compiled(job(memory=run_time("m"))))

    with pytest.raises(ResourceError, match=r"'train-2', role 'worker', memory.*'512m'.*from m"):
        step.check({"<m>": ["1Gi", "512m"]}.get)


def test_check_warns_of_torchrun_with_a_default():
    command = ["torchrun", "--nproc-per-node=1", "a.py"]
    step = JobStep.of("train", compiled(job(command=command, gpu=run_time("n"))))

    with pytest.warns(JobWarning, match="step 'train', role 'worker': .* with 8 GPUs"):
        step.check({"<n>": ["8"]}.get)


def test_stored_package_plans_the_same_jobs():
    name = f"kfp{version('kfp')[0]}"

    result = CliRunner().invoke(main, ["plan", str(STORED / f"{name}.zip"), "--format", "json"])

    text = (STORED / f"{name}.objects.json").read_text()
    # That release named a formula's inputs, where the plan now shows the formula.
    text = text.replace("parameter n (default), lowered", "n * 4Gi, with n=3; lowered")
    text = text.replace("parameter n (default), n > 2", "when(n > 2, h100, l4), with n=3; n > 2")
    then = json.loads(text)
    for new, old in zip(json.loads(result.stdout)["objects"], then, strict=True):
        assert (new["manifest"], new["sources"]) == (old["manifest"], old["sources"])


def test_stored_job_gives_up_its_policy_and_its_recorder():
    found = pods(transformed("train", stored("train"), Options()))

    trainer, server = (found[name]["containers"][0] for name in ("trainer", "server"))
    assert trainer["command"] == ["train"]
    assert "env" not in trainer
    assert trainer["resources"]["limits"] == {"memory": "12Gi", "amd.com/gpu": "1"}
    assert server["resources"]["requests"] == {"memory": "16Gi"}
    assert found["trainer"]["volumes"][0]["emptyDir"]["sizeLimit"] == "10Gi"
    assert found["server"]["nodeSelector"] == {"nvidia.com/gpu.product": "l4"}


def test_stored_job_is_the_same_under_its_own_options_but_for_shm():
    options = Options(policy=EVERY_OPTION.policy, record=True)
    before = pods(stored("train"))

    once = transformed("train", stored("train"), options)

    after = pods(once)
    assert after["server"] == before["server"]  # It stays unrecorded, too.
    for spec in (before["trainer"], after["trainer"]):
        [main] = spec["containers"]
        shell.take_back(spec, main)
        assert recorder.MARKER in main["command"]
        main["command"] = recorder.unwrapped(main["command"])
        del spec["volumes"]  # /dev/shm
    assert after["trainer"] == before["trainer"]
    assert transformed("train", copy.deepcopy(once), options) == once


@pytest.mark.parametrize(
    ("step", "package", "values"),
    [
        ("tune", STORED / "kfp1.zip", ["3"]),
        ("all-reduce", FIRST_RELEASE / "v1" / "distributed_job.tar.gz", ["2", "1Gi", "research"]),
    ],
)
@pytest.mark.parametrize("is_packed", [True, False])
def test_stored_job_reaches_a_launcher_that_reads_it(step, package, values, is_packed):
    launcher = stored(step, package)
    if is_packed:
        transformed(step, launcher, under(ceiling={"memory": "1Gi"}))
        command = [sys.executable, "-I", "-S", *launcher["command"][1:]]
    else:
        command = [sys.executable, *INSTALLED_LAUNCHER[1:]]
    options = dict(zip(launcher["args"][::2], launcher["args"][1::2], strict=True))
    options |= zip((key for key in options if key.startswith(INPUT_OPTION)), values, strict=True)
    args = [word for pair in options.items() if "--output-" not in pair[0] for word in pair]

    environment = {"PYTHONPATH": str(Path(__file__).parents[2] / "sdk")}
    done = subprocess.run([*command, *args], env=environment, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (1, "")
    assert "no kubeconfig" in done.stdout  # The job was rendered before it looked for a cluster.


def test_launcher_in_an_image_is_given_a_new_form_only_with_a_warning():
    package = FIRST_RELEASE / "v1" / "distributed_job.tar.gz"
    launcher = stored("all-reduce", package) | {"image": "ours:1", "command": INSTALLED_LAUNCHER}

    assert transformed("all-reduce", copy.deepcopy(launcher), Options()) == launcher
    with pytest.warns(JobWarning, match="now needs this version .* Rebuild ours:1"):
        changed = transformed("all-reduce", copy.deepcopy(launcher), Options(record=True))
    assert changed["command"] == INSTALLED_LAUNCHER
    assert changed["args"] != launcher["args"]


def test_stored_scaling_state_is_read():
    manifest = json.loads((STORED / "scaled-job.json").read_text())

    state = load_state(SimpleNamespace(backend=backend_named("job")), manifest)

    assert (state.current_replicas, state.last_replicas, state.throughputs) == (2, 1, {1: 2.5})
