"""The plan evaluates marks, and Argo evaluates guards. Both must give the same pods."""

import json
import runpy
from collections import Counter

import pytest

from kfp_resources import Grow, quantity
from kfp_resources.package.manifests import leaves
from kfp_resources.plan.argo import running
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.values import Value
from kfp_resources.sizes.kubernetes import parse_quantity
from tests import random_formulas, random_pipelines
from tests.cases import every_case
from tests.kfp1.choices import GIVEN, POLICY, STEPS, sized
from tests.oracles.argo_run import Run, ports
from tests.support import both_modes, compiled, plan_workflow, train, with_parameters

PLACEMENT = ("nodeSelector", "tolerations", "affinity", "activeDeadlineSeconds")


def comparable(step, data):
    """Each value with its path. Kubernetes respells a size, so that counts as its amount."""
    found = []
    for path, value in leaves(data):
        is_size = "resources" in path or "sizeLimit" in path
        found.append((path, str(parse_quantity(value) or value) if is_size else json.dumps(value)))
    return step, frozenset(found)


def pod(step, spec):
    parts = {key: spec.get(key) for key in PLACEMENT if spec.get(key)}
    for each in (*spec["containers"], *spec.get("initContainers", [])):
        parts[each["name"]] = {key: each.get(key) or {} for key in ("resources", "args", "env")}
        parts[each["name"]]["command"] = each.get("command")
    parts["volumes"] = {
        x["name"]: x["emptyDir"] for x in spec.get("volumes", []) if "emptyDir" in x
    }
    return comparable(step, parts)


def assert_agree(workflow, parameters, outputs=(), runner=None):
    plan = plan_workflow(workflow, parameters, dict(outputs), runner)

    def outputs_of(template, variables):
        if runner and "outputs" in template:
            scope = {name: Value("constant", name, text) for name, text in variables.items()}
            return running.run(runner, template, scope)
        found = {key: "" for key, _ in ports(template, "outputs")}
        for name, text in dict(outputs).items():
            if name.startswith(f"{template['name']}.") or "." not in name:
                found[f"parameters.{name.replace('.', '-')}"] = text
        return found

    run = Run(workflow, parameters, outputs_of)

    assert run.pods or run.manifests
    assert set(run.refused) == {each.step for each in plan.problems if each.severity == "error"}
    assert Counter(pod(*x) for x in run.pods) == Counter(pod(x.step, x.spec) for x in plan.pods)
    assert {comparable(*x) for x in run.manifests} == {
        comparable(x.step, x.manifest) for x in plan.objects
    }


@pytest.mark.parametrize(("case", "mode"), every_case())
@pytest.mark.parametrize("policy", [None, {"ceiling": {"memory": "1536Mi", "cpu": "1"}}])
def test_the_cases(case, mode, policy):
    workflow = compiled(case.pipeline, mode, policy=policy)
    # The plan makes up a name for the workflow.
    workflow = json.loads(json.dumps(workflow).replace("{{workflow.name}}", "run"))

    assert_agree(workflow, case.parameters, case.outputs)


@both_modes
@pytest.mark.parametrize("guard", [True, False])
def test_choices_types_arguments_and_growth(mode, guard):
    def body(given):
        for build, _ in STEPS:
            build(given)
        sized(memory=("1Gi", "3Gi"), on_oom=Grow(1.5, 3))
        sized(memory=quantity(given["n"]) * "7Gi", on_oom=Grow(up_to=given["huge"])).set_retry(2)

    pipeline = with_parameters(list(GIVEN), body)

    assert_agree(compiled(pipeline, mode, policy=POLICY, guard=guard), GIVEN)


@pytest.mark.parametrize("choices", [False, True])
def test_random_formulas(choices):
    def body(given):
        for seed in range(100):
            resource, formula, _ = random_formulas.draw(seed, choices=choices)
            train().add_resource_limit(resource, formula(given))

    parameters = random_formulas.PARAMETERS

    assert_agree(compiled(with_parameters(list(parameters), body)), parameters)


@pytest.mark.parametrize("seed", range(12))
def test_random_pipelines(seed, tmp_path):
    case = random_pipelines.generate(seed, 1)
    (tmp_path / "random_pipeline.py").write_text(case.source)
    pipeline = runpy.run_path(str(tmp_path / "random_pipeline.py"))["pipeline"]
    parameters = {k: v if isinstance(v, str) else json.dumps(v) for k, v in case.parameters.items()}
    workflow = compiled(pipeline, ["v1", "v2-compatible"][seed % 2])

    assert_agree(workflow, parameters, runner=LocalRunner(tmp_path, 60, lambda line: None))
