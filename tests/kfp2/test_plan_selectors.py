"""What the plan says of the sizes that the driver works out, and of those from a sizing step."""

import pytest
import yaml
from kfp import dsl

from kfp_resources import Compiler, lookup, preview, quantity, set_resources, when
from tests.kfp2.support import (
    compiled,
    limits,
    measure,
    messages,
    planned,
    sizing_steps,
    train,
)

POLICY = {
    "defaults": {"cpu": "250m"},
    "ceiling": {"memory": "64Gi"},
    "gpu_types": {name: {"node_selector": {"card": name}} for name in ("l4", "h100")},
}


@pytest.fixture(params=[False, True], ids=["selectors", "steps"])
def plan_of(request):
    def plan(pipeline, parameters=None, outputs=None, policy=None):
        compiler = Compiler(policy=policy, sizing_steps=request.param)
        result = planned(pipeline, parameters, outputs, compiler)
        assert bool(sizing_steps(result)) == request.param
        return result

    return plan


def sources(plan):
    """The value and origin of each setting, for each of the step's pods."""
    pods = [pod for pod in plan.pods if pod.step == "train"]
    return [{each.field: (each.value, each.origin) for each in pod.sources} for pod in pods]


def test_origins_show_the_branch_the_ceiling_and_the_policy(plan_of):
    @dsl.pipeline
    def pipeline(billions: int = 70, model: str = "70b"):
        set_resources(
            train(),
            gpu=when(quantity(billions) > 30, 8, 1),
            memory=quantity(billions) * "2Gi",
            gpu_type=lookup(model, {"8b": "l4", "70b": "h100"}),
            node_selector={"zone": "a"},
        ).set_caching_options(False)

    [found] = sources(plan_of(pipeline, policy=POLICY))

    assert found["nvidia.com/gpu limit"] == (
        "8",
        "when(billions > 30, 8, 1), with billions=70; billions > 30 is true",
    )
    assert found["memory limit"] == (
        "64Gi",
        "billions * 2Gi, with billions=70; lowered from 140Gi by the policy's ceiling",
    )
    assert found["cpu limit"] == ("250m", "policy default")
    assert found["node selector zone"] == ("a", "literal")
    card, origin = found["node selector card"]
    assert (card, origin.partition("; ")[2]) == ("h100", "model is '70b'")


def test_a_field_is_shown_by_its_own_name(plan_of):
    @dsl.pipeline
    def pipeline(items: list = [{"gib": 1}, {"gib": "2.5"}]):  # noqa: B006
        with dsl.ParallelFor(items) as item:
            set_resources(train(), memory=quantity(item.gib) * "1Gi")

    assert [each["memory limit"] for each in sources(plan_of(pipeline))] == [
        ("1Gi", "item.gib * 1Gi, with item.gib=1"),
        ("2560Mi", "item.gib * 1Gi, with item.gib=2.5"),
    ]


def test_a_size_waits_for_its_output(plan_of):
    @dsl.pipeline
    def pipeline():
        set_resources(train(), cpu=quantity(measure().outputs["gpus"]) * 0.1)

    assert limits(plan_of(pipeline), "cpu") == ["<measure.gpus not yet known>"]
    assert limits(plan_of(pipeline, outputs={"measure.gpus": "3"}), "cpu") == ["300m"]


def test_each_refusal_is_reported_with_its_remedy(plan_of):
    @dsl.pipeline
    def pipeline(memory: str = "1Gi", gpus: float = 1):
        set_resources(train(), memory=(None, memory), gpu=gpus)

    plan = plan_of(pipeline, {"memory": "512m", "gpus": "1.5"})

    assert sources(plan) == []
    not_whole, milli = sorted(messages(plan), key=lambda text: "512m" in text)
    assert "'1.5' is not whole" in not_whole
    assert milli.endswith("'512m' means thousandths of a byte. You probably meant 512Mi or 512M.")


def test_a_bad_value_fails_only_a_step_that_runs(plan_of):
    @dsl.pipeline
    def pipeline(pairs: str = "1", items: list = [1]):  # noqa: B006
        with dsl.ParallelFor(items) as item, dsl.If(item > 0):
            set_resources(train(), memory=(None, quantity(pairs) * "2Gi"))

    assert messages(plan_of(pipeline, {"pairs": "lots", "items": "[0]"})) == []
    [message] = messages(plan_of(pipeline, {"pairs": "lots"}))
    assert message.startswith("train: memory limit: ")


def test_a_few_bytes_with_a_unit_are_no_mistake():
    @dsl.pipeline
    def pipeline(memory: str = "1Gi"):
        set_resources(train(), memory=(memory, None))

    assert messages(planned(pipeline, {"memory": "100B"})) == []


def test_a_selector_that_is_not_ours_is_unknown(tmp_path):
    @dsl.pipeline
    def pipeline(n: int = 2):
        set_resources(train(), cpu=(None, quantity(n) * 2))

    package = compiled(pipeline)
    source = package["root"]["dag"]["tasks"]["train"]["inputs"]["parameters"][
        "resources--cpu_limit"
    ]
    source["parameterExpressionSelector"] = "string_value + '00m'"
    path = tmp_path / "edited.yaml"
    path.write_text(yaml.safe_dump(package))

    [limit] = limits(preview(path), "cpu")
    assert "not yet known" in limit


def test_arithmetic_on_a_size_in_text_has_a_step_that_can_say_why_it_failed():
    @dsl.pipeline
    def pipeline(memory: str = "1Gi"):
        set_resources(train(), memory=quantity(memory) * 2)

    assert sizing_steps(planned(pipeline, None, None, Compiler())) == ["sizes-for-train"]
