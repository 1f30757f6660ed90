"""Different components never share an executor, a name or a container."""

import os
import subprocess
import sys

import pytest
import yaml
from kfp import components, dsl, kubernetes

from kfp_resources import ResourceError, set_resources
from tests.kfp2.support import ROOT, STEPS, STOCK_COMPILER, compile_text, compiled, planned, train

TAGS = ["1", "2", "3", "4"]


@dsl.container_component
def work(tag: str):
    return dsl.ContainerSpec("busybox", ["echo", tag])


def nested_pipeline():
    """Has only KFP's own calls. Each step's tag is also its CPU limit and its node."""

    def step(tag):
        kubernetes.add_node_selector(work(tag=tag).set_cpu_limit(tag), "node", tag)

    @dsl.pipeline
    def inner(n: int):
        with dsl.If(n > 0), dsl.If(n > 1):
            for tag in TAGS:
                step(tag)

    @dsl.pipeline
    def outer(n: int = 2):
        work(tag="bare")
        inner(n=n)
        with dsl.If(n > 0), dsl.If(n > 1):
            step("9")
            inner(n=n)

    return outer


def containers(ir):
    return [each["container"] for each in ir["deploymentSpec"]["executors"].values()]


@pytest.mark.parametrize("is_installed", [False, True])
def test_each_step_of_an_inner_pipeline_keeps_its_size_and_settings(is_installed, request):
    if is_installed:
        request.getfixturevalue("installed")
    plan = planned(nested_pipeline())

    found = [
        (
            container["command"][-1],
            container.get("resources", {}).get("limits", {}).get("cpu"),
            pod.spec.get("nodeSelector", {}).get("node"),
        )
        for pod in plan.pods
        for container in pod.spec["containers"]
    ]
    assert sorted(found) == [*((t, t, t) for t in sorted([*TAGS * 2, "9"])), ("bare", None, None)]


def test_every_process_writes_the_same_package():
    program = f"from {__name__} import *; print(compile_text(nested_pipeline()), end='')"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    other = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)

    assert other.decode() == compile_text(nested_pipeline())


def test_inner_pipelines_that_stock_kfp_merges_well_stay_as_they_are():
    @dsl.pipeline
    def inner():
        work(tag="inner")

    @dsl.pipeline
    def outer():
        work(tag="outer")
        inner()
        inner()

    assert compile_text(outer) == compile_text(outer, STOCK_COMPILER())


def test_sizing_steps_share_a_container_only_if_they_share_an_interface():
    @dsl.pipeline
    def pipeline(n: int = 1):
        set_resources(train(), gpu=n)
        set_resources(train(), gpu=n)
        set_resources(train(), memory=f"{n}Gi")

    executors = compiled(pipeline, STEPS)["deploymentSpec"]["executors"]
    first, second, third = (executors[f"exec-sizes-for-train{n}"] for n in ("", "-2", "-3"))

    assert first == second != third


def test_a_users_components_with_one_container_are_told_apart():
    @dsl.container_component
    def by_name(name: str):
        return dsl.ContainerSpec("busybox", ["run", "{{$}}"])

    @dsl.container_component
    def by_number(number: int):
        return dsl.ContainerSpec("busybox", ["run", "{{$}}"])

    @dsl.pipeline
    def pipeline():
        by_name(name="a")
        by_number(number=1)

    stock, text = compiled(pipeline, STOCK_COMPILER()), compile_text(pipeline)
    first, second = containers(ours := yaml.safe_load(text))

    assert first != second
    assert [each | {"env": first["env"]} for each in containers(stock)] == [first, first]
    assert containers(compiled(components.load_component_from_text(text))) == containers(ours)


def test_a_loaded_pipeline_that_has_lost_an_executor_is_refused():
    @dsl.pipeline
    def pipeline():
        work(tag="a").set_cpu_limit("1")
        work(tag="b").set_cpu_limit("2")

    ir = compiled(pipeline)
    ir["components"]["comp-work"]["executorLabel"] = "exec-work-2"

    with pytest.raises(ResourceError, match=r"container of another component.*from its source"):
        compile_text(components.load_component_from_text(yaml.dump(ir)))
