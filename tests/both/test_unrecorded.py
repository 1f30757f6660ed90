"""A step that was not recorded has the identity that recording would have given it."""

import json
import re

import pytest
import yaml
from kfp import __version__, components, dsl

from kfp_resources import Compiler, Grow, Job, Role, job_op, set_resources
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.reading import read_runs
from kfp_resources.usage.report import Report
from kfp_resources.usage.server import KfpServer
from tests.kfp_stand_in import GI, running

IS_KFP2 = __version__.startswith("2.")
POLICY = {
    "gpu_types": {"l4": {"node_selector": {"example.com/card": "l4"}}},
    "on_oom": {"retries": 2},
}


def fit(depth):
    container = {"image": "app:1", "command": ["sh", "-c", "fit", {"inputValue": "depth"}]}
    inputs = [{"name": "depth", "type": "Integer"}]
    spec = {"name": "fit", "inputs": inputs, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))(depth=depth)


@dsl.pipeline(name="two-fits")
def pipeline():
    set_resources(fit(3), memory="1Gi")
    with dsl.ParallelFor([1, 2]) as depth:
        set_resources(fit(depth), memory="2Gi", cpu="500m", gpu=2, gpu_type="l4")


def node(path, resources):
    if not IS_KFP2:
        return {"name": f"r1.{path}", "templateName": path.rpartition(".")[2]}
    spec = {"containers": [{"name": "main", "args": ["sh"], "resources": {"limits": resources}}]}
    inputs = {"parameters": [{"name": "pod-spec-patch", "value": json.dumps(spec)}]}
    name = f"r1(0).root(0).{path}(0).executor(0)"
    return {"name": name, "templateName": "system-container-impl", "inputs": inputs}


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))

    def text(record, pipeline=pipeline):
        Compiler(record=record, policy=POLICY).compile(pipeline, str(tmp_path / "p.yaml"))
        return (tmp_path / "p.yaml").read_text()

    return text


def test_its_row_has_its_identity_sizes_and_time_and_takes_no_log(compiled):
    recorded = set(re.findall(r"step=(fit-\w+)", compiled(record=True)))
    gpus = {"memory": "2Gi", "cpu": "500m", "nvidia.com/gpu": "2"}
    # It has waited for its GPUs for 40 of its 60 seconds.
    second = node("for-loop-2(0:1).fit-2", gpus) | {"resourcesDuration": {"nvidia.com/gpu": 40}}
    with running() as server:
        workflow = server.add("r1", ("", node("fit", {"memory": "1Gi"})), ("", second))
        server.packages["r1"] = package = compiled(record=False)
        workflow["spec"] = {} if IS_KFP2 else yaml.safe_load(package)["spec"]

        [reading] = read_runs(KfpServer(host=server.host), Wanted(["r1"]), Policy())

    assert {each.step for each in reading.attempts} == recorded
    rows = [
        (a.memory_request, a.cpu_request, a.gpu_request, a.gpu_type, a.seconds, a.memory_peak)
        for a in reading.attempts
    ]
    assert rows == [(GI, None, None, "", 60, None), (2 * GI, 0.5, 2, "l4", 20, None)]
    # No template of this workflow has the edit with which KFP 2 grows a step.
    assert {each.growth for each in reading.attempts} == {"off" if IS_KFP2 else ""}
    assert (reading.gaps, len(server.requests)) == ([], 2)


def test_a_recorded_step_whose_log_is_gone_is_not_said_to_need_recording(compiled):
    first = node("fit", {"memory": "1Gi"})
    if IS_KFP2:
        [patch] = first["inputs"]["parameters"]
        patch["value"] = patch["value"].replace('"sh"', '"kfp-resources-usage"')
    with running() as server:
        workflow = server.add("r1", (None, first))
        server.packages["r1"] = package = compiled(record=True)
        workflow["spec"] = {} if IS_KFP2 else yaml.safe_load(package)["spec"]

        [reading] = read_runs(KfpServer(host=server.host), Wanted(["r1"]), Policy())

    report = Report(reading.attempts, Policy(), reading.gaps)
    assert [gap.step for gap in report.gaps] == [step.step for step in report.steps] != ["fit"]
    assert "record" not in [each.kind for each in report.advice]


def test_a_jobs_workers_have_their_kills_and_not_their_wait(compiled):
    @dsl.pipeline(name="job")
    def with_a_job():
        role = Role("w", "app:1", ["fit"], replicas=2, memory="1Gi", gpu=4, gpu_type="l4")
        job_op(Job("fit", [role], on_oom=Grow()))

    package = compiled(record=False, pipeline=with_a_job)
    log = """Job fit-a has waited 45 s for its first worker
w-1 (pod fit-a-1) failed: OOMKilled (exit code 137)
Job fit-a ran out of memory. Attempt 1 gets 2Gi for w
"""
    document, launcher = next(yaml.safe_load_all(package)), node("fit", {})
    if IS_KFP2:
        containers = [document["deploymentSpec"]["executors"]["exec-fit"]["container"]]
        patch = {"containers": [{"args": each["args"]} for each in containers]}
        launcher["inputs"]["parameters"][0]["value"] = json.dumps(patch)
    with running() as server:
        server.add("r1", (log, launcher))["spec"] = document.get("spec", {})
        server.packages["r1"] = package

        [reading] = read_runs(KfpServer(host=server.host), Wanted(["r1"]), Policy())

    assert [(a.worker, a.state, a.memory_limit, a.seconds) for a in reading.attempts] == [
        ("w-1", "oom", GI, None),
        ("w-0", "succeeded", 2 * GI, 15),
        ("w-1", "succeeded", 2 * GI, 15),
    ]
    assert {(a.step, a.gpu_request, a.gpu_type) for a in reading.attempts} == {("fit/w", 4, "l4")}
