"""A file that KFP or Argo accepts is planned, or is named for what it is."""

import json

import pytest

from kfp_resources import ResourceError, preview

WORK = {"name": "work", "container": {"image": "alpine", "resources": {"limits": {"cpu": "2"}}}}


def spec(*others, **task):
    top = {"name": "top", "dag": {"tasks": [{"name": "t", "template": "work", **task}]}}
    return {"entrypoint": "top", "templates": [top, WORK, *others]}


def workflow(spec, kind="Workflow"):
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "spec": spec}


@pytest.fixture
def plan(tmp_path):
    def read(document):
        (tmp_path / "p.yaml").write_text(json.dumps(document))
        return preview(tmp_path / "p.yaml")

    return read


@pytest.mark.parametrize(
    "document",
    [workflow(spec(), "WorkflowTemplate"), workflow({"workflowSpec": spec()}, "CronWorkflow")],
)
def test_a_workflow_inside_another_kind(document, plan):
    assert plan(document).step("work").limits == {"cpu": 2}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (workflow(spec({"name": "system-dag-driver"})), "KFP 2's backend makes .* Give the IR"),
        (workflow({"workflowTemplateRef": {"name": "w"}}), "Workflow with workflowTemplateRef"),
        (workflow(spec(templateRef={"name": "w"})), "Workflow with templateRef"),
        (workflow({"templates": [WORK]}, "WorkflowTemplate"), "with no entrypoint"),
        ({"apiVersion": "tekton.dev/v1", "kind": "PipelineRun"}, "is a PipelineRun of tekton"),
        (workflow(spec(arguments={"artifacts": [{"name": "a", "s3": {}}]})), "KFP did not write"),
        ({"name": "work", "implementation": {}}, "is a component"),
        ({"pipelineSpec": {"sdkVersion": "kfp-2.9.0"}}, "is a job for Vertex AI, with a pipeline"),
    ],
)
def test_another_kind_of_file_is_named(document, expected, plan):
    with pytest.raises(ResourceError, match=expected):
        plan(document)


def test_a_loop_that_is_not_followed_leaves_the_peak_open(plan):
    found = plan(workflow(spec(withSequence={"count": "5"})))

    assert "withSequence" in found.problems[0].message
    assert (found.failed, found.peak.unbounded) == (False, {"cpu"})


def test_a_whole_patch_that_is_not_yet_known(plan):
    document = workflow(spec() | {"podSpecPatch": "{{workflow.parameters.patch}}"})
    document["spec"]["arguments"] = {"parameters": [{"name": "patch"}]}

    found = plan(document)

    assert (found.problems, found.peak.unknowns) == ([], ["the sizes of work"])
    assert "Give patch with -p or --params-file." in str(found)
