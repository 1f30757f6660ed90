"""Growth, learnt needs and the budget in the plan, from a source and from its package alike."""

import json

import kfp
import pytest
from kfp import components, dsl

from kfp_resources import (
    Compiler,
    Elastic,
    Grow,
    Job,
    Role,
    job_op,
    learn,
    preview,
    quantity,
    set_resources,
    when,
)
from kfp_resources.usage.history import Attempt

IS_KFP1 = kfp.__version__.startswith("1.")
GI = 2**30
GPU = "nvidia.com/gpu"
If = dsl.Condition if IS_KFP1 else dsl.If


def step(name="train", rows=1, **sizes):
    command = [name, {"inputValue": "rows"}, {"outputPath": "out"}]
    component = {
        "name": name,
        "inputs": [{"name": "rows", "type": "Integer"}],
        "outputs": [{"name": "out", "type": "String"}],
        "implementation": {"container": {"image": "alpine", "command": command}},
    }
    return set_resources(
        components.load_component_from_text(json.dumps(component))(rows=rows), **sizes
    )


@pytest.fixture(params=["source", "package", "package with the options"])
def plan_of(request, tmp_path):
    def plan(function, parameters=None, outputs=None, **options):
        pipeline, path = dsl.pipeline(name="p")(function), tmp_path / "p.yaml"
        if request.param == "source":
            return preview(pipeline, parameters, outputs, **options)
        if request.param == "package":
            Compiler().compile(pipeline, str(path))
            return preview(path, parameters, outputs, **options)
        Compiler(**options).compile(pipeline, str(path))
        return preview(path, parameters, outputs, policy=options.get("policy"))

    return plan


def attempts(plan, name="train"):
    return [pod.limits["memory"] for pod in plan.pods if pod.step == name]


def test_each_attempt_of_each_item(plan_of):
    def pipeline(most: str = "5Gi", on: str = "yes"):
        with dsl.ParallelFor([1, 3]) as gib, If(on == "yes"):
            step(memory=quantity(gib) * "1Gi", on_oom=Grow(2, 2, up_to=most))

    plan = plan_of(pipeline)

    assert (plan.problems, plan.peak["memory"]) == ([], "9Gi")
    assert attempts(plan) == ["1Gi", "2Gi", "4Gi", "3Gi", "5Gi", "5Gi"]
    assert "train[3], attempt 2" in str(plan)


def test_the_policy_grows_each_step_that_has_a_limit(plan_of):
    def pipeline():
        step(memory=("1Gi", "2Gi"))
        step("free", memory=("1Gi", None))

    plan = plan_of(pipeline, policy={"on_oom": {"retries": 2}, "ceiling": {"memory": "6Gi"}})

    assert (plan.problems, attempts(plan)) == ([], ["2Gi", "4Gi", "6Gi"])
    assert [pod.step for pod in plan.pods].count("free") == 1
    assert (
        "after kill 2, up to the policy's ceiling"
        in plan.step("train", attempt=2).sources[1].origin
    )


def test_attempts_wait_for_an_unknown_size(plan_of):
    def pipeline():
        step(memory=step("measure").outputs["out"], on_oom=Grow(2, 1))

    assert attempts(plan_of(pipeline)) == ["<measure.out not yet known>"] * 2
    assert attempts(plan_of(pipeline, {}, {"measure.out": "3Gi"})) == ["3Gi", "6Gi"]


@pytest.mark.parametrize(("on_oom", "warns"), [(None, True), (Grow(), False)])
def test_set_retry_warns_unless_the_step_grows(plan_of, on_oom, warns):
    def pipeline():
        step(memory="1Gi", on_oom=on_oom).set_retry(2)

    problems = plan_of(pipeline).problems

    assert ["set_retry" in each.message for each in problems] == [True] * (warns and not IS_KFP1)


@pytest.mark.filterwarnings("ignore:.*memory")
@pytest.mark.parametrize(
    ("on_oom", "warns"), [(None, True), (Grow(up_to="5Gi"), True), (Grow(2, 2), False)]
)
def test_a_learnt_need_above_what_a_step_can_get_is_one_warning(plan_of, on_oom, warns):
    def pipeline():
        step(memory="4Gi", on_oom=on_oom)

    ran_with = {"pipeline": "p", "memory_request": 16 * GI, "memory_limit": 16 * GI}
    sizes = learn(Attempt("train", 6 * GI, seconds=600, **ran_with) for _ in range(5))

    problems = plan_of(pipeline, sizes=sizes).problems

    assert [(each.step, each.severity) for each in problems] == [("train", "warning")] * warns


def in_a_loop(n):
    with dsl.ParallelFor([1, 2, 3]):
        step(gpu=n)


def in_branches(n):
    coin = step("flip").outputs["out"]
    with If(coin == "heads"):
        step(gpu=quantity(n) * 3)
    with If(coin == "tails"):
        step(gpu=5)


def in_a_job(n):
    job_op(Job("fit", [Role("w", "alpine", ["fit"], replicas=n, gpu=3)]))


def in_an_elastic_job(n):
    role = Role("w", "alpine", ["torchrun", "fit.py"], gpu=3)
    job_op(Job("fit", [role], elastic=Elastic(1, n)))


def by_a_choice(n):
    step(gpu=when(quantity(n) > 2, 9, 6))


@pytest.mark.parametrize("body", [in_a_loop, in_branches, in_a_job, in_an_elastic_job, by_a_choice])
def test_the_budget_counts_gpus(plan_of, body):
    def pipeline(n: int):
        body(n)

    def verdict(**parameters):
        plan = plan_of(pipeline, parameters, policy={"budget": {GPU: 6}})
        return [(each.severity, each.message.split(",")[0]) for each in plan.problems]

    assert verdict(n=2) == []
    assert verdict(n=3) == [("error", f"budget: the peak of {GPU} is 9")]
    assert [severity for severity, _ in verdict()] == ["warning"]


@pytest.mark.parametrize(("retries", "fails"), [(1, False), (2, True)])
def test_the_budget_counts_the_growth_that_the_policy_gives(plan_of, retries, fails):
    def pipeline():
        step(memory="2Gi")

    policy = {"on_oom": {"retries": retries}, "budget": {"memory": "5Gi"}}

    assert plan_of(pipeline, policy=policy).failed == fails


@pytest.mark.parametrize("budget", [{GPU: 8}, {"hourly_cost": 10}])
def test_workers_that_are_not_yet_known_do_not_pass_the_budget_unseen(plan_of, budget):
    def pipeline():
        gpus = step("measure").outputs["out"]
        job_op(Job("fit", [Role("w", "alpine", ["fit"], replicas=2, gpu=gpus)]))

    [problem] = plan_of(pipeline, policy={"budget": budget, "prices": {GPU: 1}}).problems

    assert (problem.severity, "may pass" in problem.message) == ("warning", True)
