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


def test_a_file_of_several_objects_is_named(tmp_path):
    documents = [workflow(spec(), "WorkflowTemplate"), workflow(spec())]
    (tmp_path / "p.yaml").write_text("\n---\n".join(map(json.dumps, documents)))

    with pytest.raises(ResourceError, match="a WorkflowTemplate, then a Workflow"):
        preview(tmp_path / "p.yaml")


def test_a_size_from_a_config_map_is_not_yet_known(plan):
    port = {"name": "cpu", "valueFrom": {"configMapKeyRef": {"name": "sizes", "key": "cpu"}}}
    main = {"name": "main", "resources": {"limits": {"cpu": "{{inputs.parameters.cpu}}"}}}
    sized = WORK | {"name": "sized", "inputs": {"parameters": [port]}}
    sized["podSpecPatch"] = json.dumps({"containers": [main]})

    found = plan(workflow(spec(sized, template="sized")))

    assert (found.problems, found.step("sized").limits["cpu"]) == ([], "<cpu not yet known>")


def test_a_json_patch_is_no_faulty_manifest(plan):
    resource = {"action": "patch", "mergeStrategy": "json", "manifest": "[{op: remove, path: /a}]"}

    found = plan(workflow(spec({"name": "patch", "resource": resource}, template="patch")))

    assert [each.severity for each in found.problems] == ["warning"]


def test_all_outputs_of_a_task_are_not_yet_known(plan):
    document = workflow(spec())
    later = {"name": "u", "template": "work", "withParam": "{{tasks.t.outputs.parameters}}"}
    document["spec"]["templates"][0]["dag"]["tasks"].append(later | {"dependencies": ["t"]})

    found = plan(document)

    assert (found.failed, found.peak.unbounded) == (False, {"cpu"})
