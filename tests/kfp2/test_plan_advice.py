"""What the plan says of KFP 2's own features, when it cannot tell a size or finds a fault."""

import subprocess
from typing import Optional
from unittest.mock import patch

import pytest
from kfp import dsl

from kfp_resources import ResourceError, preview, quantity, set_resources, size_of, when


@dsl.component(base_image="python:3.12")
def work():
    pass


def test_an_imported_artifact_cannot_be_measured_here():
    @dsl.pipeline
    def pipeline():
        data = dsl.importer("s3://bucket/data", dsl.Dataset)
        set_resources(work(), memory=quantity(size_of(data.output).output) * 3)

    plan = preview(pipeline, run=True)

    assert (plan.failed, "imported artifact" in plan.problems[0].message) == (False, True)
    assert "--run" not in str(plan)
    assert "--run" in str(preview(pipeline))


def test_an_optional_artifact_that_is_not_passed():
    @dsl.component(base_image="python:3.12")
    def read(data: Optional[dsl.Input[dsl.Dataset]] = None):  # noqa: UP045
        pass

    @dsl.pipeline
    def inner(data: Optional[dsl.Input[dsl.Dataset]] = None):  # noqa: UP045
        read(data=data)

    @dsl.pipeline
    def pipeline():
        inner()

    [problem] = preview(pipeline).problems

    assert "was not passed the artifact data" in problem.message
    assert "ompile" not in problem.message


def test_every_unset_parameter_is_named_in_order():
    @dsl.component(base_image="python:3.12")
    def take(c: str, a: str, b: str):
        pass

    @dsl.pipeline
    def pipeline(c: Optional[str] = None, a: Optional[str] = None, b: Optional[str] = None):  # noqa: UP045
        take(c=c, a=a, b=b)

    [problem] = preview(pipeline).problems

    places = [problem.message.index(f"parameter {name}") for name in "abc"]
    assert places == sorted(places)


def test_an_accelerator_of_vertex_ai_is_no_problem_and_counts_as_a_gpu():
    @dsl.pipeline
    def pipeline():
        work().set_accelerator_type("NVIDIA_TESLA_T4").set_accelerator_limit(4).set_retry(2)

    plan = preview(pipeline, policy={"prices": {"nvidia.com/gpu": 2}})

    assert (plan.problems, plan.peak, plan.hourly_cost) == ([], {"nvidia.com/gpu": 4}, 8)
    assert "This plan is for Vertex AI" in str(plan)
    assert preview(pipeline, policy={"budget": {"nvidia.com/gpu": 3}}).failed
    with pytest.raises(ResourceError, match="above the policy's ceiling"):
        preview(pipeline, policy={"ceiling": {"nvidia.com/gpu": 3}})


def test_it_gets_a_warning_beside_a_setting_for_kubernetes():
    @dsl.pipeline
    def pipeline():
        task = work().set_accelerator_type("NVIDIA_TESLA_T4").set_accelerator_limit(1)
        set_resources(task, node_selector={"zone": "a"})

    [problem] = preview(pipeline).problems

    assert (problem.severity, "only on Vertex AI" in problem.message) == ("warning", True)


@pytest.mark.skipif(not hasattr(dsl, "WorkspaceConfig"), reason="this kfp has no workspaces")
def test_a_local_step_gets_a_folder_for_its_workspace():
    @dsl.component(base_image="python:3.12")
    def measure(folder: str) -> str:
        from pathlib import Path

        return "3Gi" if Path(folder).is_dir() else "1Gi"

    @dsl.pipeline(pipeline_config=dsl.PipelineConfig(workspace=dsl.WorkspaceConfig(size="5Gi")))
    def pipeline():
        set_resources(work(), memory=measure(folder=dsl.WORKSPACE_PATH_PLACEHOLDER).output)

    assert preview(pipeline, run=True).step("work").limits["memory"] == "3Gi"


@dsl.component(base_image="python:3.12")
def count() -> int:
    return 3


@pytest.mark.parametrize("record", [False, True])
def test_a_local_step_does_not_install_kfp_whatever_wraps_its_command(record):
    @dsl.pipeline
    def pipeline(cores: int = 1):
        set_resources(work(), gpu=set_resources(count(), cpu=cores, expose=record).output)

    with patch("subprocess.Popen", wraps=subprocess.Popen) as started:
        plan = preview(pipeline, run=True, record=record)

    assert plan.step("work").limits["nvidia.com/gpu"] == 3
    assert ["pip install" in str(call.args) for call in started.call_args_list] == [False]


def test_a_refused_parameter_is_not_taken_for_an_output():
    @dsl.pipeline
    def pipeline(n: int = 1):
        set_resources(work(), gpu=n)

    table = str(preview(pipeline, {"n": "many"}))

    assert ("Give n with -p" in table, "--set-output" in table) == (True, False)


def test_an_item_that_is_no_dict_is_named():
    @dsl.pipeline
    def pipeline(items: list):
        with dsl.ParallelFor(items) as item:
            set_resources(work(), memory=item.memory)

    problems = preview(pipeline, {"items": ["{x", {"cpu": 1}, 3]}).problems

    assert ["has no field 'memory'" in each.message for each in problems] == [True] * 3


def test_the_items_of_nested_loops_are_told_apart():
    @dsl.pipeline
    def pipeline(rows: list, columns: list):
        with dsl.ParallelFor(rows) as a, dsl.ParallelFor(columns) as b:
            set_resources(work(), cpu=when(quantity(a) > quantity(b), 2, 1))

    source = preview(pipeline, {"rows": [5], "columns": [3]}).step("work").sources[0]

    assert source.origin.endswith("with item=5, item=3; item > item is true")


@dsl.component(base_image="python:3.12")
def zones() -> list:
    return ["a", "b"]


def test_a_step_is_run_for_a_list_that_only_places_another():
    @dsl.pipeline
    def pipeline():
        with dsl.ParallelFor(zones().output) as zone:
            set_resources(work(), node_selector={"zone": zone})

    pods = [pod for pod in preview(pipeline, run=True).pods if pod.step == "work"]

    assert [pod.spec.get("nodeSelector") for pod in pods] == [{"zone": "a"}, {"zone": "b"}]


def test_a_pipelines_set_retry_warns_of_its_own_steps_only():
    @dsl.pipeline
    def inner(size: str, copies: int):
        set_resources(work(), memory=quantity(size) * quantity(copies))

    @dsl.pipeline
    def pipeline():
        inner(size="1Gi", copies=2).set_retry(1)

    assert [each.step for each in preview(pipeline).problems] == ["work"]
