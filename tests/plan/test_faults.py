"""What Argo or KFP would refuse, found in packages from the stock compiler."""

import json

import pytest
from kfp import dsl
from kubernetes import client as k8s

from tests.support import (
    STOCK_COMPILER,
    cli,
    compiled,
    plan_workflow,
    planned,
    report,
    template,
    train,
)


def errors(pipeline, **parameters):
    plan = planned(pipeline, parameters=parameters, compiler=STOCK_COMPILER)
    return [f"{problem.step}: {problem.message}" for problem in plan.problems]


def with_scratch(size):
    resources = k8s.V1ResourceRequirements(requests={"storage": size})
    claim = k8s.V1PersistentVolumeClaimTemplate(
        spec=k8s.V1PersistentVolumeClaimSpec(access_modes=["ReadWriteOnce"], resources=resources)
    )
    volume = k8s.V1Volume(name="scratch", ephemeral=k8s.V1EphemeralVolumeSource(claim))
    train().add_pvolumes({"/scratch": volume})


def test_claims_are_shown_with_their_sizes():
    def pipeline():
        dsl.VolumeOp(name="disk", resource_name="disk", size="2Gi")
        with_scratch("5Gi")

    plan = planned(pipeline, compiler=STOCK_COMPILER)

    assert [(s.field, s.value) for each in (*plan.objects, *plan.pods) for s in each.sources] == [
        ("storage request", "2Gi"),
        ("claim size of volume scratch", "5Gi"),
    ]


def test_claims_are_checked():
    def pipeline(size: str = "10GB"):
        dsl.VolumeOp(name="disk", resource_name="disk", size=size)
        with_scratch("5GB")

    assert [message.partition(" is not a size")[0] for message in errors(pipeline)] == [
        "disk: storage request: '10GB'",
        "train: claim size of volume scratch: '5GB'",
    ]


@pytest.mark.parametrize(
    ("setting", "field"),
    [
        (with_scratch, "claim size of volume scratch"),
        (
            lambda n: train().add_toleration(k8s.V1Toleration(key="a", toleration_seconds=n)),
            "tolerations.tolerationSeconds",
        ),
        (
            lambda n: train().container.set_security_context(k8s.V1SecurityContext(run_as_user=n)),
            "container.securityContext.runAsUser",
        ),
    ],
)
def test_a_tag_in_a_typed_field_is_an_error_even_in_a_skipped_step(setting, field):
    def pipeline(n: str = "5"):
        with dsl.Condition(n == "other"):
            setting(n)

    [found] = errors(pipeline)

    assert found.startswith(f"train: {field}: Argo would refuse the whole workflow")


@pytest.mark.parametrize("kind", ["labels", "annotations"])
def test_a_placeholder_left_in_metadata(kind):
    workflow = compiled(lambda: train(), compiler=STOCK_COMPILER)
    template(workflow, "train")["metadata"][kind]["queue"] = str(dsl.PipelineParam("queue"))

    [problem] = plan_workflow(workflow, {}, {}).problems

    assert problem.message.startswith(f"metadata.{kind}.queue: nothing would fill in")


def test_a_label_is_checked_with_its_value():
    def pipeline(team: str = "ml"):
        train().add_pod_label("team", team)

    assert errors(pipeline) == []
    assert "label team: 'a b' is not a label value" in errors(pipeline, team="a b")[0]


def test_an_exit_handlers_input_needs_a_default():
    def without(note: str):
        with dsl.ExitHandler(report(note)):
            train()

    def with_default(note: str = ""):
        without(note)

    assert "report: KFP would refuse the package" in errors(without, note="given")[0]
    assert errors(with_default) == []


def test_the_json_of_the_v2_compiler_is_named_for_what_it_is(tmp_path):
    job = {"pipelineSpec": {"pipelineInfo": {"name": "p"}}, "runtimeConfig": {}}
    (tmp_path / "p.json").write_text(json.dumps(job))

    result = cli("plan", tmp_path / "p.json")

    assert result.exit_code == 1
    assert "from the kfp.v2 compiler" in result.stderr
    assert "kfp2-resources" in result.stderr
