"""Growth on KFP 2, as far as the package and its plan show it."""

import sys
from typing import Optional

import pytest
from kfp import dsl, local

from kfp_resources import Compiler, Grow, ResourceError, quantity, set_resources
from kfp_resources.errors import PackageWarning
from kfp_resources.package import growth_step
from kfp_resources.pod.growth import NEED_VARIABLE, OFF, STEP_NAME
from kfp_resources.sizes.learnt import LearntMemory, LearntSizes, LearntStep
from kfp_resources.sizes.policy import Policy
from tests.kfp2.support import (
    IS_OLDEST_KFP,
    STEPS,
    STOCK_COMPILER,
    compile_text,
    compiled,
    limits,
    measure,
    messages,
    planned,
    resources,
    train,
)

GI = 2**30
BY_POLICY = Compiler(policy=Policy(on_oom=Grow(2, 2)))
LEARNT = LearntSizes({"train": LearntStep(5, LearntMemory(GI))}, limits=True)


def one_step(**sizes):
    @dsl.pipeline(name="one")
    def pipeline():
        set_resources(train(), **sizes)

    return pipeline


def helper(spec):
    return spec["deploymentSpec"]["executors"][f"exec-{STEP_NAME}"]["container"]


def need(spec):
    return {each["name"]: each["value"] for each in helper(spec)["env"]}[NEED_VARIABLE]


@dsl.pipeline(name="stock")
def stock():
    train().set_memory_limit("4Gi")
    measure()


def test_the_request_and_the_limit_grow_up_to_the_bound():
    plan = planned(one_step(memory=("1Gi", "2Gi"), on_oom=Grow(1.5, 3, up_to="5Gi")))

    assert [each["requests"]["memory"] for each in resources(plan)] == [
        *("1Gi", "1536Mi", "2304Mi", "3456Mi")
    ]
    assert limits(plan, "memory") == ["2Gi", "3Gi", "4608Mi", "5Gi"]
    assert plan.step("train", attempt=2).sources[-1].origin == "grown by on_oom after kill 2"
    assert plan.step("train").retry_strategy["limit"] == 3


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"most": "5 GiB"}, ["2Gi", "4Gi", "5Gi"]),
        ({"most": "1Gi"}, ["1Gi", "1Gi", "1Gi"]),
        ({"n": 3}, ["3Gi", "6Gi", "12Gi"]),
    ],
)
def test_the_run_may_decide_the_size_and_the_bound(given, expected):
    @dsl.pipeline(name="run-time")
    def pipeline(n: int = 2, most: Optional[str] = None):  # noqa: UP045
        set_resources(train(), memory=quantity(n) * "1Gi", on_oom=Grow(2, 2, up_to=most))

    assert limits(planned(pipeline, given), "memory") == expected


def test_a_bound_from_a_step_is_unknown_until_it_is_given_and_a_bad_one_is_refused():
    @dsl.pipeline(name="measured")
    def pipeline():
        set_resources(train(), memory="1Gi", on_oom=Grow(4, 1, measure().outputs["memory"]))

    assert "measure.memory" in limits(planned(pipeline), "memory")[1]
    assert limits(planned(pipeline, outputs={"measure.memory": "3Gi"}), "memory") == ["1Gi", "3Gi"]
    [message] = messages(planned(pipeline, outputs={"measure.memory": "lots"}))
    assert message.startswith("train: on_oom up_to: 'lots'")


def test_no_attempt_passes_the_ceiling_and_each_is_told_its_own_memory():
    capped = Compiler(policy=Policy(ceiling={"memory": 3 * GI}))
    plan = planned(one_step(memory="1Gi", on_oom=Grow(2, 2), expose=True), compiler=capped)

    last = plan.step("train", attempt=2)
    assert limits(plan, "memory") == ["1Gi", "2Gi", "3Gi"]
    assert last.sources[-1].origin.endswith("up to the policy's ceiling")
    assert {"name": "KFP_RESOURCES_MEMORY", "value": str(3 * GI)} in last.spec["containers"][0][
        "env"
    ]


def test_one_step_comes_before_all_others_and_an_exit_task_waits_only_for_its_handler():
    @dsl.pipeline(name="shapes")
    def pipeline():
        source = dsl.importer("gs://bucket/data", dsl.Dataset)
        measure().after(source)
        with dsl.ExitHandler(set_resources(train(), memory="1Gi", on_oom=Grow())):
            set_resources(train(), memory="1Gi", on_oom=Grow(3))

    tasks = compiled(pipeline)["root"]["dag"]["tasks"]

    assert {name: task.get("dependentTasks") for name, task in tasks.items()} == {
        STEP_NAME: None,
        "importer": None,
        "measure": ["importer", STEP_NAME],  # The backend would start an importer at once.
        "exit-handler-1": [STEP_NAME],
        "train": ["exit-handler-1"],
    }


def test_an_inner_pipeline_that_was_compiled_before_brings_no_second_step():
    inner = one_step(memory="1Gi", on_oom=Grow(2, 1))
    assert STEP_NAME in inner.pipeline_spec.root.dag.tasks

    @dsl.pipeline(name="outer")
    def outer():
        inner()

    assert [pod.step for pod in planned(outer).pods] == [STEP_NAME, "train", "train"]


def test_the_policy_gives_growth_to_a_stock_package_and_it_comes_off_again(tmp_path):
    plain, grown = tmp_path / "plain.yaml", tmp_path / "grown.yaml"
    STOCK_COMPILER().compile(stock, str(plain))
    BY_POLICY.compile(plain, grown)

    plan = planned(grown, compiler=BY_POLICY)
    assert limits(plan, "memory") == ["4Gi", "8Gi", "16Gi"]
    assert resources(plan, "measure") == [{}]
    assert compile_text(grown, BY_POLICY) == grown.read_text()
    assert compiled(grown) == compiled(plain)
    assert STEP_NAME not in compile_text(one_step(cpu=1), BY_POLICY)


def test_growth_changes_nothing_that_a_steps_cache_key_is_made_of():
    def keyed(spec):
        container = spec["deploymentSpec"]["executors"]["exec-train"]["container"]
        inputs = spec["root"]["dag"]["tasks"]["train"].get("inputs")
        return inputs, container["image"], container["command"], container["args"]

    growing = one_step(memory="1Gi", on_oom=Grow(up_to="3Gi", exit_codes=[247]))

    assert keyed(compiled(growing)) == keyed(compiled(one_step(memory="1Gi")))


def test_only_an_author_makes_a_run_need_growth():
    assert need(compiled(one_step(memory="1Gi", on_oom=Grow()))) == "required"
    assert need(compiled(stock, BY_POLICY)) == "optional"
    assert need(compiled(stock, Compiler(sizes=LEARNT))) == "optional"


def test_the_step_takes_the_policys_image_and_defaults_and_is_not_recorded():
    policy = Policy({"memory": "300Mi"}, helper_image="example.com/python", on_oom=Grow())

    container = helper(compiled(stock, Compiler(policy=policy, record=True)))

    assert container["image"] == "example.com/python"
    assert container["resources"]["resourceMemoryLimit"] == "300Mi"
    assert container["command"][0] == "python3"


def test_a_learnt_limit_is_lowered_only_by_the_run(tmp_path):
    learning, path = Compiler(sizes=LEARNT), tmp_path / "learnt.yaml"
    learning.compile(stock, path)

    written = compiled(path, learning)["deploymentSpec"]["executors"]["exec-train"]["container"]
    first, *_, last = limits(planned(path, compiler=learning), "memory")
    assert written["resources"]["resourceMemoryLimit"] == "4Gi"
    assert written["resources"]["resourceMemoryRequest"] == "1Gi"
    assert (first, last) == ("1Gi", "4Gi")
    assert compiled(path) == compiled(stock)


def test_a_step_with_shared_memory_keeps_its_limit():
    plan = planned(one_step(memory="4Gi", shm="2Gi"), compiler=Compiler(sizes=LEARNT))

    assert limits(plan, "memory") == ["4Gi"]


@pytest.mark.parametrize(
    ("sizes", "compiler", "message"),
    [
        ({"cpu": 1, "on_oom": Grow()}, None, "on_oom: there is no memory size to grow"),
        ({"memory": "2Gi", "on_oom": Grow(up_to="1Gi")}, None, "1Gi is below the memory limit"),
        ({"memory": "2Gi", "on_oom": Grow()}, STEPS, "sizing steps are for Vertex AI"),
    ],
)
def test_growth_that_cannot_be_is_refused(sizes, compiler, message):
    with pytest.raises(ResourceError, match=f"step 'train'.*{message}"):
        compiled(one_step(**sizes), compiler)


def test_for_vertex_ai_the_site_adds_no_growth_and_lowers_no_limit():
    compiler = Compiler(policy=Policy(on_oom=Grow()), sizes=LEARNT, sizing_steps=True)

    with pytest.warns(PackageWarning, match="no step grows and no limit is lowered"):
        plan = planned(stock, compiler=compiler)

    assert resources(plan) == [{"requests": {"memory": "1Gi"}, "limits": {"memory": "4Gi"}}]
    assert STEP_NAME not in {pod.step for pod in plan.pods}


@pytest.mark.filterwarnings("ignore:.*no effect in the current local runner")
def test_kfp_local_runs_a_pipeline_that_grows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local.config.LocalExecutionConfig, "instance", None)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "root"))

    one_step(memory="1Gi", on_oom=Grow())()

    assert f"{OFF}a local run" in capsys.readouterr().out


def test_the_plan_warns_of_retries_that_the_backend_would_not_make():
    @dsl.pipeline(name="retries")
    def pipeline():
        train().set_retry(2)
        train().set_retry(0)
        set_resources(train().set_retry(2), memory="1Gi", on_oom=Grow())
        stock().set_retry(1)
        if not IS_OLDEST_KFP:
            measure().set_retry(2, policy="OnFailure")

    warnings = messages(planned(pipeline), "warning")

    unretried = [each.partition(":")[0] for each in warnings if "fails or is killed" in each]
    assert sorted(unretried) == ["measure", "train"]  # The inner pipeline's train says the same.
    assert IS_OLDEST_KFP or any("refuses a package that names a policy" in x for x in warnings)


@pytest.mark.parametrize(("need", "code"), [("required", 1), ("optional", 0)])
@pytest.mark.parametrize(
    ("workflow", "argo", "reason"),
    [
        ("{{workflow.name}}", "v4.0.5", "the run is not on Argo"),
        ("run", "v3.4.17", "Argo v3.4.17 does not tell"),
        ("run", "v3.5.14", "the pod has no service account token"),
    ],
)
def test_the_step_says_why_growth_is_off(
    need, code, workflow, argo, reason, tmp_path, monkeypatch, capsys
):
    executor = tmp_path / "argoexec"
    executor.write_text(f"#!/bin/sh\necho 'argoexec: {argo}'\n")
    executor.chmod(0o755)
    monkeypatch.setattr(growth_step, "_ARGO_EXECUTOR", str(executor))
    monkeypatch.setattr(sys, "argv", ["-c", "", workflow, "id"])
    monkeypatch.setenv(NEED_VARIABLE, need)
    monkeypatch.setenv("CLOUD_ML_JOB_ID", "1")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    assert growth_step.main() == code
    assert capsys.readouterr().out.startswith(OFF + reason)
