"""Growth in a workflow: the policy's, the exit codes, and the retries around it."""

import pytest
from kfp import dsl

from kfp_resources import Grow, set_resources
from kfp_resources.files.packages import dump_yaml
from tests.kfp1.test_packages import transformed
from tests.oracles.argo_run import Run
from tests.support import (
    STOCK_COMPILER,
    TO_LINT,
    both_modes,
    compiled,
    limits,
    plan_workflow,
    producer,
    report,
    sizes,
    template,
    train,
)

GROWTH = {"on_oom": {"factor": 2, "retries": 2}, "ceiling": {"memory": "3Gi"}}
ATTEMPTS = {
    "report": ["256Mi", "512Mi", "1Gi"],
    "measure": ["1Gi", "2Gi", "3Gi"],
    "train": ["512Mi", "1Gi", "2Gi"],
    "train-2": ["1Gi", "2Gi", "3Gi"] * 2,
}


def with_limits():
    with dsl.ExitHandler(report().set_memory_limit("256Mi")):
        size = producer({"size": "512Mi"})().set_memory_limit("1Gi").output
        train().set_memory_limit(size).set_retry(4, "OnError")
        with dsl.ParallelFor([1, 2]):
            train(size).set_memory_limit("1Gi").set_retry(1)
        train().set_memory_request("1Gi")


@pytest.mark.parametrize(
    ("mode", "options"), [("v1", {"compiler": STOCK_COMPILER}), ("v1", {}), ("v2-compatible", {})]
)
def test_the_policy_gives_growth_to_each_step_with_a_limit_and_takes_it_away(mode, options):
    plain = compiled(with_limits, mode, **options)

    growing = transformed(plain, policy=GROWTH)

    TO_LINT.append((f"growth in {mode}", dump_yaml(growing)))
    plan = plan_workflow(growing, {}, {"measure.size": "512Mi"})
    assert {step: limits(plan, "memory", step) for step in ATTEMPTS} == ATTEMPTS
    assert "retryStrategy" not in template(growing, "train-3")
    run = Run(growing, {}, lambda *_: {"parameters.measure-size": "512Mi"})
    assert sorted((step, sizes(pod).get("limits.memory", 0)) for step, pod in run.pods) == sorted(
        (pod.step, sizes(pod.spec).get("limits.memory", 0)) for pod in plan.pods
    )
    assert transformed(growing, policy=GROWTH) == growing
    assert transformed(growing) == transformed(plain)


def test_a_step_keeps_its_own_retries_or_else_the_sites():
    growing = compiled(with_limits, policy=GROWTH)

    around = {step: template(growing, f"{step}-retries").get("retryStrategy") for step in ATTEMPTS}

    assert "invalid " in around["train"].pop("expression")
    assert around == {
        "report": None,
        "measure": None,
        "train": {"limit": 4, "retryPolicy": "OnError"},
        "train-2": {"limit": 1, "retryPolicy": "Always"},
    }
    assert growing["spec"]["onExit"] == "report-retries"


@both_modes
def test_exit_codes_count_as_kills_and_outlast_a_policy(mode):
    def pipeline():
        set_resources(train(), memory="1Gi", on_oom=Grow(retries=1, exit_codes=[247]), expose=True)

    workflow = compiled(pipeline, mode)
    policed = transformed(workflow, policy=GROWTH, record=True)

    rule = template(policed, "train")["retryStrategy"]
    assert rule["limit"] == 1
    assert "lastRetry.exitCode == '247'" in rule["expression"]
    assert transformed(policed) == workflow


def test_a_container_is_main_whatever_its_template_calls_it():
    workflow = compiled(with_limits)
    template(workflow, "measure")["container"]["name"] = "other"
    template(workflow, "report")["container"]["name"] = ""

    plan = plan_workflow(transformed(workflow, policy=GROWTH), {}, {"measure.size": "512Mi"})

    assert {step: limits(plan, "memory", step) for step in ATTEMPTS} == ATTEMPTS
    assert {each["name"] for pod in plan.pods for each in pod.spec["containers"]} == {"main"}
