"""What the walker does for either engine: the order of tasks, and values that are not yet known."""

import gc
import json

import pytest
from kfp import dsl

from kfp_resources import job_op, preview, quantity, set_resources
from kfp_resources.jobs import Elastic, Job, Role
from kfp_resources.package.manifests import leaves
from kfp_resources.plan.values import is_unknown
from tests.support import limits, producer, train


@pytest.fixture
def plan_of_dag(tmp_path):
    def plan(waits):
        tasks = [{"name": k, "template": k, "dependencies": list(v)} for k, v in waits.items()]
        steps = [{"name": name, "container": {"image": "busybox"}} for name in waits]
        templates = [{"name": "main", "dag": {"tasks": tasks}}, *steps]
        workflow = {"kind": "Workflow", "spec": {"entrypoint": "main", "templates": templates}}
        (tmp_path / "workflow.json").write_text(json.dumps(workflow))
        return preview(tmp_path / "workflow.json")

    return plan


@pytest.mark.parametrize(
    ("waits", "order"),
    [
        ({"a": "", "b": "a", "c": "", "d": "c"}, "abcd"),
        ({"a": "dc", "b": "", "c": "", "d": "e", "e": ""}, "edcab"),
        ({"a": "bc", "b": "c", "c": "", "d": "b"}, "cbad"),
    ],
)
def test_each_task_comes_right_after_those_that_it_waits_for(plan_of_dag, waits, order):
    assert "".join(pod.step for pod in plan_of_dag(waits).pods) == order


def test_a_circle_of_tasks_is_an_error(plan_of_dag):
    [problem] = plan_of_dag({"a": "b", "b": "a"}).problems

    assert "waits for itself" in problem.message


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(plan_of_dag, is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert "no sizes set" in str(plan_of_dag({"a": ""}))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_value_that_only_looks_unknown_is_known():
    def pipeline(text: str = "1Gi"):
        with dsl.Condition(text == "other"):
            set_resources(train(), memory="2Gi")

    assert limits(preview(pipeline, {"text": "<x not yet known>"}), "memory") == []


def untyped(data):
    """The paths to values that read as unknown but would pass for known."""
    return [
        path
        for path, value in leaves(data)
        if "not yet known" in str(value) and not is_unknown(value)
    ]


def test_an_unknown_value_stays_unknown_in_a_pod_and_a_manifest():
    def pipeline():
        n = producer({"n": "2"})().output
        task = set_resources(
            train(f"about {n}"), memory=quantity(n, unit="Gi"), gpu=n, shm=f"{n}Mi"
        )
        task.add_node_selector_constraint("pool", f"pool-{n}").set_timeout(n)
        dsl.VolumeOp(name="disk", resource_name=f"disk-{n}", size=f"{n}Gi")

    plan = preview(pipeline)
    [pod], [claim] = [each for each in plan.pods if each.step == "train"], plan.objects

    assert plan.problems == []
    assert {is_unknown(source.value) for source in (*pod.sources, *claim.sources)} == {True}
    assert untyped([pod.spec, claim.manifest]) == []


@pytest.mark.parametrize("backend", ["job", "jobset", "pytorchjob", "volcano"])
def test_an_unknown_value_stays_unknown_where_a_cluster_would_check_a_job(backend):
    def pipeline():
        n = producer({"n": "2"})().output
        role = Role("worker", f"image:{n}", ["train"], replicas=n, gpu=n, memory=f"{n}Gi")
        elastic = Elastic(1, n) if backend == "job" else None
        job = Job("fit", [role], queue=n, retries=n, labels={"n": n}, elastic=elastic)
        job_op(job, backend=backend)

    manifest = preview(pipeline).objects[0].manifest

    assert is_unknown(manifest)
    # Any text will do in a variable or an annotation.
    assert [path for path in untyped(manifest) if {"env", "annotations"}.isdisjoint(path)] == []
