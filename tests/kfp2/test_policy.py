"""A site's policy on every container, and where a step may run."""

from typing import Optional

import pytest
from kfp import components, dsl, kubernetes

from kfp_resources import (
    Compiler,
    ResourceError,
    lookup,
    preview,
    quantity,
    set_resources,
    size_of,
    when,
)
from tests.kfp2.support import (
    STOCK_COMPILER,
    compile_text,
    compiled,
    limits,
    make_data,
    messages,
    planned,
    resources,
    sizing_steps,
    train,
)

GPU = "nvidia.com/gpu"
PRODUCT = "nvidia.com/gpu.product"
TOLERATION = {"key": "big", "operator": "Exists"}
OWN_TOLERATION = {"key": "spot", "operator": "Exists"}
DEFAULTS = {"cpu": "250m", "memory": "300Mi"}
POLICY = {
    "defaults": DEFAULTS,
    "ceiling": {"memory": "64Gi", GPU: 8},
    "helper_image": "registry.example.com/python:3.12",
    "gpu_types": {
        "l4": {"node_selector": {"card": "l4"}},
        "h100": {"node_selector": {"card": "h100"}, "tolerations": [TOLERATION]},
    },
}


@pytest.fixture(params=[False, True], ids=["selectors", "steps"])
def site(request):
    return Compiler(policy=POLICY, sizing_steps=request.param)


def placement(plan):
    assert not plan.failed, plan.problems
    [pod] = [pod for pod in plan.pods if pod.step == "train"]
    return pod.spec.get("nodeSelector", {}), pod.spec.get("tolerations", [])


def containers(package):
    return {k: v["container"] for k, v in package["deploymentSpec"]["executors"].items()}


def test_every_container_gets_the_defaults_and_helpers_get_the_image():
    @dsl.pipeline
    def inner():
        train()

    @dsl.pipeline
    def pipeline(n: int = 2):
        inner()
        measured = size_of(make_data().output)
        size_of(make_data().output, image="mine")
        set_resources(train(), cpu=quantity(measured) / n)

    found = containers(compiled(pipeline, Compiler(policy=POLICY)))

    assert {each["resources"]["resourceMemoryLimit"] for each in found.values()} == {"300Mi"}
    assert {k for k, each in found.items() if each["image"] == POLICY["helper_image"]} == {
        "exec-size-of",
        "exec-sizes-for-train",
    }


def test_a_pipeline_with_no_call_of_ours_a_component_and_a_loaded_package_get_the_policy():
    @dsl.pipeline
    def plain():
        train().set_memory_limit("9000Gi")

    loaded = components.load_component_from_text(compile_text(plain, STOCK_COMPILER()))

    @dsl.pipeline
    def outer():
        loaded()

    site, cpu = Compiler(policy=POLICY), {"cpu": "250m"}
    for each in (plain, loaded, outer):
        expected = {"requests": cpu, "limits": cpu | {"memory": "64Gi"}}
        assert resources(planned(each, compiler=site)) == [expected]
    assert resources(planned(train, compiler=site)) == [{"requests": DEFAULTS, "limits": DEFAULTS}]
    assert limits(planned(plain), "memory") == ["9000Gi"]


def test_a_ceiling_holds_for_a_loaded_run_time_size():
    @dsl.pipeline
    def sized(memory: str = "1Gi"):
        set_resources(train(), memory=memory)

    loaded = components.load_component_from_text(compile_text(sized))
    site = Compiler(policy={"ceiling": {"memory": "2Gi"}})

    assert limits(planned(loaded, {"memory": "9Gi"}, compiler=site), "memory") == ["2Gi"]


@pytest.mark.skipif(not hasattr(kubernetes, "add_init_container"), reason="an old kfp-kubernetes")
def test_an_init_container_gets_the_policy():
    @dsl.pipeline
    def pipeline():
        kubernetes.add_init_container(train(), name="first", image="busybox")

    assert compile_text(pipeline, Compiler(policy=POLICY)).count("memory: 300Mi") == 2


@pytest.mark.parametrize("guard", [True, False])
@pytest.mark.parametrize("steps", [False, True])
def test_the_ceiling_holds_in_the_run(guard, steps):
    @dsl.pipeline
    def pipeline(n: int = 1, memory: str = "1Gi", vendor: str = "nvidia"):
        set_resources(train(), memory=quantity(n) * "16Gi", gpu=n, gpu_vendor=vendor)
        set_resources(train(), memory=memory)

    site = Compiler(policy=POLICY, guard=guard, sizing_steps=steps)
    plan = planned(pipeline, {"n": "8", "memory": "9000Ti"}, compiler=site)

    assert limits(plan, "memory") + limits(plan, "memory", "train-2") == ["64Gi", "64Gi"]
    [message] = messages(planned(pipeline, {"n": "9"}, compiler=site))
    assert "above the policy's ceiling" in message


def test_the_ceiling_of_a_device_holds_however_kfps_setter_names_it(installed, site):
    @dsl.pipeline
    def pipeline(n: int = 0):
        train().set_accelerator_type("nvidia").set_accelerator_limit(n)
        train().set_accelerator_type(when(n > 0, "nvidia", "")).set_accelerator_limit(n)

    assert resources(planned(pipeline, compiler=site), "train-2")[0]["limits"] == DEFAULTS
    refusals = messages(planned(pipeline, {"n": "9"}, compiler=site))
    assert ["above the policy's ceiling" in each for each in refusals] == [True, True]


def test_a_size_that_is_left_unset_gets_the_default():
    @dsl.pipeline
    def pipeline(memory: Optional[str] = None):  # noqa: UP045
        set_resources(train(), memory=memory)

    plan = planned(pipeline, compiler=Compiler(policy=POLICY))

    assert resources(plan) == [{"requests": DEFAULTS, "limits": DEFAULTS}]


def test_a_default_that_kfp_2_has_no_place_for_is_warned_of():
    pipeline = dsl.pipeline(lambda: train() and None, name="a")

    plan = preview(pipeline, policy={"defaults": {"cpu": 1}})
    with pytest.warns(UserWarning, match="no place for the policy's default ephemeral-storage"):
        other = preview(pipeline, policy={"defaults": {"cpu": 1, "ephemeral-storage": "1Gi"}})

    assert resources(other) == resources(plan)


@pytest.mark.parametrize("is_literal", [True, False])
def test_a_type_adds_to_the_steps_own_placement(site, is_literal):
    @dsl.pipeline
    def pipeline(kind: str = "h100"):
        task = set_resources(train(), gpu=1, gpu_type="h100" if is_literal else kind)
        set_resources(task, node_selector={"zone": "a"})
        kubernetes.add_node_selector(task, "disk", "ssd")
        kubernetes.add_toleration(task, **OWN_TOLERATION)

    assert placement(planned(pipeline, compiler=site)) == (
        {"card": "h100", "zone": "a", "disk": "ssd"},
        [OWN_TOLERATION, TOLERATION],
    )


def test_a_run_time_type_is_known_empty_or_refused(site):
    @dsl.pipeline
    def pipeline(kind: str = "l4"):
        with dsl.ParallelFor([1]):
            set_resources(train(), gpu=1, gpu_type=kind)

    assert placement(planned(pipeline, compiler=site)) == ({"card": "l4"}, [])
    assert placement(planned(pipeline, {"kind": ""}, compiler=site)) == ({}, [])
    [message] = messages(planned(pipeline, {"kind": "a100"}, compiler=site))
    assert all(word in message for word in ("train", "gpu_type", "a100", "l4, h100"))


def test_an_unknown_literal_or_default_type_is_refused_at_once(site):
    @dsl.pipeline
    def literal():
        set_resources(train(), gpu_type="a100")

    @dsl.pipeline
    def default(kind: str = "a100"):
        set_resources(train(), gpu_type=kind)

    for pipeline in (literal, default):
        with pytest.raises(ResourceError, match=r"'train', gpu_type: .*a100.*l4, h100"):
            compiled(pipeline, site)


@pytest.mark.parametrize("steps", [False, True])
def test_with_no_table_a_type_is_a_label(steps):
    @dsl.pipeline
    def pipeline(kind: str = "NVIDIA-L4"):
        set_resources(train(), gpu=1, gpu_type=kind)

    def plan(kind):
        return planned(pipeline, {"kind": kind}, compiler=Compiler(sizing_steps=steps))

    assert placement(plan(" NVIDIA-L4\n")) == ({PRODUCT: "NVIDIA-L4"}, [])
    assert placement(plan("")) == ({}, [])
    assert "cannot be a label's value" in messages(plan('a","b":"c'))[0]


def test_choices_place_a_step_by_the_fields_of_a_loop_item(site):
    @dsl.pipeline
    def pipeline():
        with dsl.ParallelFor([{"model": "70b", "hours": 30}]) as item:
            set_resources(
                train(),
                gpu_type=lookup(item.model, {"8b": "l4", "70b": "h100"}),
                node_selector={"pool": when(quantity(item.hours) > 24, "reserved", "spot")},
            )

    expected = {"card": "h100", "pool": "reserved"}
    assert placement(planned(pipeline, compiler=site)) == (expected, [TOLERATION])


def test_labels_are_added_to_a_run_time_dict(site):
    @dsl.pipeline
    def pipeline(labels: dict = {"disk": "ssd"}, zone: str = "a"):  # noqa: B006
        task = set_resources(train(), gpu_type="l4", node_selector={"zone": zone})
        kubernetes.add_node_selector_json(task, labels)

    plan = planned(pipeline, compiler=site)

    assert placement(plan) == ({"disk": "ssd", "zone": "a", "card": "l4"}, [])
    assert sizing_steps(plan) == ["sizes-for-train"]


def test_a_placed_step_still_takes_an_unset_argument_and_may_be_an_exit_task(site):
    @dsl.pipeline
    def pipeline(kind: str = "l4", note: Optional[str] = None):  # noqa: UP045
        with dsl.ExitHandler(set_resources(train(), gpu_type=kind)):
            train()
        set_resources(train(note=note), gpu_type=kind)

    plan = planned(pipeline, compiler=site)

    placed = {pod.step for pod in plan.pods if pod.spec.get("nodeSelector") == {"card": "l4"}}
    assert (placed, messages(plan)) == ({"train", "train-3"}, [])


def test_a_type_that_clashes_with_the_steps_own_label_is_refused(site):
    @dsl.pipeline
    def pipeline():
        kubernetes.add_node_selector(set_resources(train(), gpu_type="l4"), "card", "h100")

    with pytest.raises(ResourceError, match="l4 needs nodes with card=l4"):
        compiled(pipeline, site)
