"""Every case gives the pods that its author expects."""

import re

import pytest

from tests.cases import contains, every_case
from tests.spellings import EVERY_SPELLING
from tests.support import (
    amounts,
    both_modes,
    compiled,
    plan_workflow,
    planned,
    sizes,
    train,
    with_parameters,
)


@pytest.mark.parametrize(("case", "mode"), every_case())
def test_pods_are_as_expected(case, mode):
    plan = planned(case.pipeline, mode, case.parameters, case.outputs)

    assert plan.problems == []
    for step, expected in case.pods.items():
        pods = [pod for pod in plan.pods if pod.step == step]
        assert [sizes(pod.spec, case.container) for pod in pods] == list(map(amounts, expected))
    for pod in (pod for pod in plan.pods if pod.step == "train"):
        assert contains(pod.spec, case.spec)
        assert pod.retry_strategy == case.retry
    manifests = {each.step: each.manifest for each in plan.objects}
    assert contains(manifests, case.manifests), manifests


@pytest.mark.parametrize(("case", "mode"), [p for p in every_case() if p.values[0].outputs])
def test_a_size_waits_for_its_producer(case, mode):
    workflow = compiled(case.pipeline, mode)
    tasks = [
        task for t in workflow["spec"]["templates"] for task in t.get("dag", {}).get("tasks", [])
    ]
    uses = [(task, other["name"]) for task in tasks for other in tasks]
    uses = [
        (task, name) for task, name in uses if re.search(rf"tasks\W+{name}\W+outputs", str(task))
    ]

    assert uses
    assert all(name in task["dependencies"] for task, name in uses)


@both_modes
def test_a_spelling_means_the_same_as_a_parameter_and_in_an_f_string(mode):
    names = [f"p{i}" for i in range(len(EVERY_SPELLING))]

    def body(given):
        for name, (resource, _, _) in zip(names, EVERY_SPELLING, strict=True):
            train().add_resource_limit(resource, given[name])
            train().add_resource_limit(resource, f" {given[name]}")

    typed = {name: spelling[1] for name, spelling in zip(names, EVERY_SPELLING, strict=True)}
    plan = plan_workflow(compiled(with_parameters(names, body), mode), typed, {})

    pods = {pod.step: sizes(pod.spec) for pod in plan.pods}
    errors = {problem.step: problem.message for problem in plan.problems}
    for i, (resource, text, means) in enumerate(EVERY_SPELLING):
        for step in (f"train-{2 * i + 1}" if i else "train", f"train-{2 * i + 2}"):
            if means is None:
                assert step not in pods, text
                assert errors[step].startswith(f"{resource} limit: "), text
            else:
                assert pods[step] == amounts({f"limits.{resource}": means}), text
