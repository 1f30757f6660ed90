"""Choices, GPU types, formulas as arguments and the policy, as the plan shows them."""

import pytest
from kfp import dsl

from kfp_resources import Grow, ResourceError, lookup, quantity, set_resources, size_of, when
from tests.kfp1.choices import GIVEN, POLICY, STEPS, assert_has, sized, told, tolerating
from tests.support import (
    ROOT,
    both_modes,
    compiled,
    component,
    limits,
    load_sample,
    planned,
    producer,
    sizes,
    template,
    with_parameters,
)


def origins(pod):
    return {source.field: source.origin for source in pod.sources}


@both_modes
@pytest.mark.parametrize("guard", [True, False])
def test_each_step_gets_its_pod_or_is_refused(mode, guard):
    pipeline = with_parameters(list(GIVEN), lambda given: [build(given) for build, _ in STEPS])

    plan = planned(pipeline, mode, GIVEN, policy=POLICY, guard=guard)

    pods = {pod.step: pod.spec for pod in plan.pods}
    errors = {each.step: each.message for each in plan.problems if each.severity == "error"}
    for number, (_, expected) in enumerate(STEPS, 1):
        step = f"train-{number}".removesuffix("-1")
        if isinstance(expected, str):
            assert step not in pods
            assert expected.split()[1].strip(":") in errors[step]
        else:
            assert step not in errors, errors[step]
            assert_has(pods[step], expected)


@both_modes
def test_the_sample_follows_the_model(mode):
    policy = ROOT / "samples" / "policy.yaml"

    small, large = (
        planned(load_sample("fine_tune"), mode, {"model": model}, policy=policy).pods[0]
        for model in ("8b", "70b")
    )

    assert_has(
        large.spec,
        {
            "limits": {"nvidia.com/gpu": "8", "memory": "256Gi", "cpu": "250m"},
            "nodeSelector": {"example.com/card": "h100"},
            "words": ["8"],
            "gpus": "8",
        },
    )
    assert small.spec["nodeSelector"] == {"example.com/card": "l4"}
    assert origins(large)["nvidia.com/gpu limit"].endswith("; model == 70b is true")
    assert origins(large)["cpu limit"] == "policy default"
    assert origins(large)["node selector example.com/card"] == "gpu type"


def test_the_plan_names_the_branch_and_needs_no_value_from_the_other():
    def pipeline(model: str = "8b"):
        sized(memory=lookup(model, {"8b": "1Gi"}, default=producer({"size": "1"})().output))

    plan = planned(pipeline)

    assert limits(plan, "memory") == ["1Gi"]
    assert origins(plan.pods[-1])["memory limit"].endswith("; model is '8b'")


def test_the_ceiling_holds_for_every_container_and_attempt():
    def pipeline(memory: str = "40Gi", huge: str = "1Ti"):
        task = sized(memory=memory, on_oom=Grow(retries=2))
        task.add_sidecar(dsl.Sidecar("cache", "redis").set_memory_limit(huge))
        task.add_init_container(dsl.UserContainer("load", "busybox").set_memory_limit("9000Ti"))

    plan = planned(pipeline, policy=POLICY)

    first, second, _ = plan.pods
    assert limits(plan, "memory") == ["40Gi", "64Gi", "64Gi"]
    for name in ("cache", "load"):
        assert sizes(first.spec, name)["limits.memory"] == 64 * 2**30
        assert origins(first)[f"cpu request of {name}"] == "policy default"
    assert origins(first)["memory limit of load"] == "lowered from 9000Ti by the policy's ceiling"
    assert origins(first)["memory limit of cache"] == (
        "parameter huge (default); lowered from 1Ti by the policy's ceiling"
    )
    assert origins(second)["memory limit"].endswith("after kill 1, up to the policy's ceiling")


def test_size_of_takes_the_helper_image_unless_it_is_given_one():
    def pipeline():
        data = producer({"data": "x"}, type="Dataset")().output
        size_of(data, image=None), size_of(data, image="own")

    workflow = compiled(pipeline, policy={"helper_image": "site", "defaults": {"cpu": 1}})

    first, second = (template(workflow, name)["container"] for name in ("size-of", "size-of-2"))
    assert (first["image"], second["image"]) == ("site", "own")
    assert first["resources"]["limits"] == {"cpu": "1"}


def test_a_selector_adds_to_the_pipelines_default():
    def pipeline():
        dsl.get_pipeline_conf().set_default_pod_node_selector("pool", "main")
        sized(gpu_type="A100", node_selector={"rack": 7})

    [pod] = planned(pipeline).pods

    assert pod.spec["nodeSelector"] == {
        "pool": "main",
        "rack": "7",
        "nvidia.com/gpu.product": "A100",
    }


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(" A100\n", [{"nvidia.com/gpu.product": "A100"}]), ("", [{}]), ('a", "b": "c', [])],
)
def test_with_no_table_a_run_time_type_is_a_label_unless_it_is_empty(kind, expected):
    def pipeline(kind: str):
        sized(gpu_type=kind)

    plan = planned(pipeline, parameters={"kind": kind})

    assert [pod.spec.get("nodeSelector", {}) for pod in plan.pods] == expected
    assert plan.failed == (not expected)


def test_a_run_time_toleration_does_not_hide_the_policys():
    def pipeline(key: str = "own"):
        tolerating(sized(gpu_type="h100"), key=key, operator="Exists")

    [pod] = planned(pipeline, policy=POLICY).pods

    assert_has(pod.spec, {"tolerations": ["own", "gpu", "reserved"]})


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda kind: sized(gpu_type=kind), "gpu_type: 'tpu' is not one of .*l4, h100"),
        (lambda kind: sized(cpu=lookup(kind, {"a": 1})), "cpu limit: the table has no key 'tpu'"),
        (lambda kind: sized(node_selector={"a": when(kind == "a", "b c", "d")}), "'b c' does not"),
        (
            lambda kind: sized(gpu_type="l4").add_node_selector_constraint("card", "t4"),
            "node selector card: it is t4 by KFP's setter, but l4",
        ),
        (lambda kind: told(quantity(kind) * 2), "input whole: 'tpu' is not a quantity"),
        (lambda kind: set_resources(dsl.Sidecar("a", "b"), gpu_type="l4"), "belongs to a step"),
        (lambda kind: set_resources(dsl.Sidecar("a", "b"), record=True), "belongs to a step"),
    ],
)
def test_what_is_known_to_be_wrong_is_refused_at_compile_time(build, expected):
    def pipeline(kind: str = "tpu"):
        build(kind)

    with pytest.raises(ResourceError, match=expected):
        compiled(pipeline, policy=POLICY)


@both_modes
def test_a_formula_goes_into_a_graph_component_and_a_claim(mode):
    @dsl.graph_component
    def inner(count):
        set_resources(told(count), gpu=count)

    def pipeline(n: int = 5):
        inner(quantity(n) / 2)
        dsl.VolumeOp(name="disk", resource_name="disk", size=when(n > 1, "2Gi", "1Gi"))

    plan = planned(pipeline, mode)

    assert_has(plan.pods[0].spec, {"limits": {"nvidia.com/gpu": "3"}, "words": ["3"]})
    assert plan.objects[0].manifest["spec"]["resources"]["requests"] == {"storage": "2Gi"}


def test_a_formula_can_be_a_file():
    show = component("show", ["cat", {"inputPath": "n"}], [{"name": "n", "type": "Integer"}])

    def pipeline(n: int = 5):
        sized(gpu=producer({"n": "1"})().after(show(quantity(n) * 2)).output)

    [artifact] = template(compiled(pipeline), "show")["inputs"]["artifacts"]

    assert artifact["raw"] == {"data": "{{=inputs.parameters._1}}"}


@both_modes
def test_growth_has_a_count_of_its_own_beside_set_retry(mode):
    def pipeline(tries: int = 5):
        made = set_resources(producer({"n": "1"})(), memory="1Gi", on_oom=Grow(retries=1))
        sized(gpu=made.set_retry(tries, "Always").output)

    workflow = compiled(pipeline, mode)
    plan = planned(pipeline, mode, outputs={"measure.n": "2"})

    assert template(workflow, "measure")["retryStrategy"]["limit"] == 1
    assert template(workflow, "measure-retries")["retryStrategy"]["retryPolicy"] == "Always"
    assert limits(plan, "memory", "measure") == ["1Gi", "2Gi"]
    assert origins(plan.pods[0])["retry count"].endswith("start again from the first size")
    assert limits(plan, "nvidia.com/gpu") == ["2"]
    assert "retry count" in planned(pipeline, mode, {"tries": "x"}).problems[0].message
