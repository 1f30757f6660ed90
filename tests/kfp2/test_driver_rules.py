"""What KFP's driver would refuse, or serve stale, and what it has no say in."""

from typing import Optional

import pytest
import yaml
from kfp import dsl, kubernetes

from kfp_resources import Compiler, ResourceError, preview, quantity, set_resources
from kfp_resources.trace.kfp2.private import StockCompiler


@dsl.container_component
def count(rows: int):
    return dsl.ContainerSpec("busybox:1.36", ["echo", rows])


@dsl.container_component
def custom_job(worker_pool_specs: list, region: str = "eu"):
    image = "gcr.io/ml-pipeline/google-cloud-pipeline-components:2.22.0"
    return dsl.ContainerSpec(image, ["launch", worker_pool_specs, region])


def bare_list():
    @dsl.pipeline
    def pipeline(shards: list = [20, 100]):  # noqa: B006
        with dsl.ParallelFor(shards) as rows:
            count(rows=rows)
            with dsl.If(rows > 50):
                count(rows=rows)

    return pipeline


def test_an_item_of_a_bare_list_keeps_its_type():
    plan = preview(bare_list())

    assert plan.problems == []
    assert [pod.spec["containers"][0]["command"][1] for pod in plan.pods] == ["20", "100", "100"]


@pytest.mark.parametrize("parameters", [{}, {"shards": [1]}])
def test_the_plan_reports_it_in_a_package_from_kfps_compiler(parameters, tmp_path):
    StockCompiler().compile(bare_list(), str(tmp_path / "p.yaml"))

    problems = preview(tmp_path / "p.yaml", parameters).problems

    assert "argument rows: loop item is text, and KFP's driver takes only a" in problems[0].message
    assert "List[int]" in problems[0].message


def test_an_item_of_another_type_is_an_error():
    [problem] = preview(bare_list(), {"shards": [True]}).problems[:1]

    assert "is a bool, and KFP's driver takes only a number" in problem.message


def test_text_for_a_number_is_refused(tmp_path):
    @dsl.pipeline
    def pipeline(rows: int = 5):
        count(rows=rows)

    pipeline.pipeline_spec.root.input_definitions.parameters["rows"].parameter_type = "STRING"

    with pytest.raises(ResourceError, match="step 'count', argument rows: rows is text"):
        Compiler().compile(pipeline, str(tmp_path / "p.yaml"))


def test_an_unset_limit_is_the_ceiling_and_requests_nothing():
    @dsl.pipeline
    def pipeline(memory: Optional[str] = None):  # noqa: UP045
        set_resources(count(rows=1), memory=memory)

    pod = preview(pipeline, policy={"ceiling": {"memory": "64Gi"}}).step("count")

    assert (pod.requests, pod.limits) == ({"memory": "0"}, {"memory": "64Gi"})


@pytest.mark.parametrize("compiler", [StockCompiler, lambda: Compiler(sizing_steps=True)])
def test_a_whole_string_is_checked_without_selectors_too(compiler, tmp_path):
    @dsl.pipeline
    def pipeline(memory: str = "1Gi"):
        set_resources(count(rows=1), memory=memory)

    compiler().compile(pipeline, str(tmp_path / "p.yaml"))
    plan = preview(tmp_path / "p.yaml", {"memory": "512m"})

    assert [pod.step for pod in plan.pods] == ["sizes-for-count"]
    assert "'512m' means" in plan.problems[0].message


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_cached_task_stays_where_a_run_can_turn_its_caching_off(is_cached, tmp_path):
    @dsl.pipeline
    def pipeline(zone: str = "a"):
        set_resources(count(rows=1), node_selector={"zone": zone}).set_caching_options(is_cached)

    Compiler().compile(pipeline, str(tmp_path / "p.yaml"))
    spec = next(yaml.safe_load_all((tmp_path / "p.yaml").read_text()))
    component = spec["components"][spec["root"]["dag"]["tasks"]["count"]["componentRef"]["name"]]

    assert ("executorLabel" in component) == is_cached
    assert preview(tmp_path / "p.yaml").step("count").spec["nodeSelector"] == {"zone": "a"}


def test_an_option_leaves_a_steps_inputs_alone_and_so_its_place_in_the_cache(tmp_path):
    @dsl.pipeline
    def pipeline(n: int = 2):
        set_resources(count(rows=n), memory="8Gi", cpu=quantity(n) * 2)

    def inputs(**options):
        Compiler(**options).compile(pipeline, str(tmp_path / "p.yaml"))
        spec = next(yaml.safe_load_all((tmp_path / "p.yaml").read_text()))
        return spec["root"]["dag"]["tasks"]["count"]["inputs"]

    sizes = {"steps": {"count": {"samples": 5, "memory": {"base": "1Gi"}}}}
    assert inputs(sizes=sizes) == inputs()


def test_a_job_on_vertex_ai_shows_its_gpus_and_no_fault_of_the_driver():
    machine = {"accelerator_type": "NVIDIA_TESLA_T4", "accelerator_count": 4}

    @dsl.pipeline
    def pipeline():
        custom_job(worker_pool_specs=[{"machine_spec": machine, "replica_count": 2}, {}])

    plan = preview(pipeline)

    assert (plan.problems, plan.peak) == ([], {"nvidia.com/gpu": 8})
    assert "NVIDIA_TESLA_T4" in str(plan)


@pytest.mark.skipif(not hasattr(kubernetes, "add_resource_claim"), reason="it has no DRA claims")
def test_a_claimed_device_is_shown():
    @dsl.pipeline
    def pipeline():
        kubernetes.add_resource_claim(count(rows=1), "one-h100")

    table = str(preview(pipeline))

    assert "one-h100" in table
    assert "The peak leaves out the devices that are claimed by count." in table


def test_worker_pools_that_are_not_yet_known_do_not_pass_the_budget_unseen():
    @dsl.pipeline
    def pipeline(pools: list):
        custom_job(worker_pool_specs=pools)

    [problem] = preview(pipeline, policy={"budget": {"nvidia.com/gpu": 4}}).problems

    assert (problem.severity, "may pass the policy's 4" in problem.message) == ("warning", True)
