"""What the plan says of KFP 2's own features, when it cannot tell a size or finds a fault."""

from typing import Optional

import pytest
from kfp import dsl

from kfp_resources import ResourceError, preview, quantity, set_resources, size_of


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
