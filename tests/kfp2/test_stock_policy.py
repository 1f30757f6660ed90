"""KFP's own compiler and kfp.local take no options, and still follow the site's policy."""

import json

import pytest
from kfp import dsl, local

from kfp_resources import ResourceError, install, set_resources
from tests.kfp2.support import STOCK_COMPILER, compile_text, limits, planned, train

TOLERATION = {"key": "big", "operator": "Exists"}
POLICY = {
    "ceiling": {"nvidia.com/gpu": 8, "memory": "64Gi"},
    "gpu_types": {"h100": {"node_selector": {"card": "h100"}, "tolerations": [TOLERATION]}},
}


@pytest.fixture
def set_policy(tmp_path, monkeypatch):
    def write(policy):
        (tmp_path / "site.json").write_text(json.dumps(policy))
        monkeypatch.setenv("KFP_RESOURCES_POLICY", str(tmp_path / "site.json"))

    return write


def on_h100(gpus: int = 8, memory: str = "128Gi"):
    set_resources(train(), gpu=gpus, gpu_type="h100", memory=memory)


def too_many():
    set_resources(train(), gpu=16)


def test_the_policy_is_that_of_the_compile_and_reaches_inner_pipelines(set_policy):
    inner = dsl.pipeline(on_h100)
    assert limits(planned(inner, compiler=STOCK_COMPILER()), "memory") == ["128Gi"]

    @dsl.pipeline
    def outer():
        inner()

    set_policy(POLICY)

    for pipeline in (inner, outer):
        plan = planned(pipeline, compiler=STOCK_COMPILER())
        [spec] = [pod.spec for pod in plan.pods if pod.step == "train"]
        assert (spec["nodeSelector"], spec["tolerations"]) == ({"card": "h100"}, [TOLERATION])
        assert limits(plan, "memory") == ["64Gi"]
    assert planned(inner, {"gpus": 16}, compiler=STOCK_COMPILER()).failed


def test_too_many_gpus_are_refused(set_policy):
    set_policy(POLICY)
    pipeline = dsl.pipeline(too_many)

    with pytest.raises(ResourceError, match="ceiling"):
        compile_text(pipeline, STOCK_COMPILER())
    with pytest.raises(ResourceError, match="ceiling"):
        pipeline()


def test_kfp_local_follows_the_policy_of_install(installed):
    install(policy=POLICY)

    with pytest.raises(ResourceError, match="ceiling"):
        dsl.pipeline(too_many)()


@pytest.mark.filterwarnings("ignore:.*no effect in the current local runner")
def test_kfp_local_runs_under_a_policy_that_records_and_grows(set_policy, tmp_path, monkeypatch):
    set_policy({**POLICY, "record": True, "on_oom": {"factor": 2, "retries": 1}})
    monkeypatch.setattr(local.config.LocalExecutionConfig, "instance", None)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "root"))

    @dsl.pipeline
    def pipeline() -> str:
        return set_resources(train(note="ran"), memory="1Gi").output

    assert pipeline().output == "ran"
