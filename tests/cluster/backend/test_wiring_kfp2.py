"""Shapes of the IR that KFP 2's driver is particular about."""

import pytest
from kfp import dsl, kubernetes

from kfp_resources import Compiler, quantity, set_resources
from tests.cluster.backend.steps import MI, step
from tests.cluster.harness import images
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.planned import assert_as_planned, limits

pytestmark = pytest.mark.node


@dsl.container_component
def show(item: str, among: list):
    return dsl.ContainerSpec(images.BUSYBOX, ["echo", "shown", item, among])


def test_sizing_steps_with_different_inputs_and_outputs(kfp):
    @dsl.pipeline(name="several")
    def pipeline(gpus: int = 1, mebibytes: int = 200):
        set_resources(step("work"), gpu=gpus)
        set_resources(step("work"), memory=f"{mebibytes}Mi")
        set_resources(step("work"), memory=f"{gpus}Gi")

    run = kfp.submit(pipeline, compiler=Compiler(sizing_steps=True))

    assert_as_planned(run)
    assert limits(run, "work", "nvidia.com/gpu") == [1]
    assert limits(run, "work-2") + limits(run, "work-3") == [200 * MI, 1024 * MI]


def test_a_loop_whose_step_also_takes_the_whole_list(kfp):
    @dsl.pipeline(name="item-and-list")
    def pipeline(amounts: list[str]):
        with dsl.ParallelFor(amounts) as amount:
            set_resources(show(item=amount, among=amounts), memory=amount)

    run = kfp.submit(pipeline, {"amounts": ["200Mi"]})

    assert_as_planned(run)
    assert 'shown 200Mi ["200Mi"]' in run.logs("show")


def test_an_items_field_names_a_config_map(kfp):
    kfp.node.create(manifest("v1", "ConfigMap", "words", data={"word": "found"}), kfp.namespace)

    @dsl.pipeline(name="field-in-a-setting")
    def pipeline():
        with dsl.ParallelFor([{"source": "words", "memory": "200Mi"}]) as item:
            task = set_resources(step("read", "echo it was $WORD"), memory=item.memory)
            kubernetes.use_config_map_as_env(task, item.source, {"word": "WORD"})

    run = kfp.submit(pipeline)

    assert_as_planned(run)
    assert "it was found" in run.logs("read")


def test_a_loop_over_an_items_field(kfp):
    @dsl.pipeline(name="loop-over-a-field")
    def pipeline():
        with (
            dsl.ParallelFor([{"amounts": ["200Mi"]}]) as item,
            dsl.ParallelFor(item.amounts) as amount,
        ):
            set_resources(step("work"), memory=amount)

    run = kfp.submit(pipeline)

    assert_as_planned(run)
    assert limits(run, "work") == [200 * MI]


def test_an_exit_task_behind_a_sizing_step_runs_again_with_the_cache_off(kfp):
    @dsl.pipeline(name="exit-by-step")
    def pipeline(mebibytes: int = 160):
        with dsl.ExitHandler(set_resources(step("tidy"), memory=quantity(mebibytes) * "2Mi")):
            step("work")

    compiler = Compiler(sizing_steps=True)
    for enable_caching in (True, False):
        run = kfp.submit(pipeline, compiler=compiler, enable_caching=enable_caching)

        assert run.wait().state == "SUCCEEDED", run.describe()  # KFP caches `work` all the same.
        assert limits(run, "tidy") == [320 * MI]
