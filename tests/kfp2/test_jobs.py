"""`job_op` on KFP 2."""

from typing import Optional

import pytest
from kfp import dsl

from kfp_resources import Compiler, Job, ResourceError, Role, job_op, quantity
from tests.kfp2.support import compiled, load_sample, measure, messages, planned, sizing_steps


def job(**role):
    queue = role.pop("queue", None)
    return Job("fit", [Role("worker", "busybox", ["python3", "fit.py"], **role)], queue=queue)


@pytest.mark.parametrize("backend", ["job", "jobset", "volcano", "pytorchjob"])
def test_values_of_any_type_reach_the_job_through_groups(backend):
    @dsl.pipeline
    def pipeline(gib: float = 1.5):
        size = measure()
        with dsl.If(gib > 0), dsl.ParallelFor([{"n": 2}, {"n": 3}]) as item:
            memory = quantity(f"{gib}Gi") * item.n
            job_op(job(replicas=item.n, gpu=size.outputs["gpus"], memory=memory), backend)

    plan = planned(pipeline, outputs={"measure.gpus": "4"})
    jobs = [each.pods for each in plan.objects if each.pods]
    workers = [pods[-1].spec["containers"][0] for pods in jobs]

    assert not plan.failed and not sizing_steps(plan)
    assert [sum(each.replicas for each in pods) for pods in jobs] == [2, 3]
    assert [each["resources"]["limits"] for each in workers] == [
        {"memory": memory, "nvidia.com/gpu": "4"} for memory in ("3Gi", "4608Mi")
    ]
    assert workers[0]["command"] == ["python3", "fit.py"]


def test_the_step_is_never_cached_and_gets_the_runs_id():
    ir = compiled(load_sample("distributed_job"))
    task = ir["root"]["dag"]["tasks"]["train"]
    outputs = ir["components"]["comp-train"]["outputDefinitions"]

    assert not task["cachingOptions"]
    assert task["inputs"]["parameters"]["run"]["runtimeValue"] == {
        "constant": dsl.PIPELINE_JOB_ID_PLACEHOLDER
    }
    assert sorted(outputs["parameters"]) == ["name", "state"]
    assert list(outputs["artifacts"]) == ["mlpipeline_ui_metadata"]


def test_an_unset_optional_queue_means_none():
    @dsl.pipeline
    def pipeline(queue: Optional[str] = None):  # noqa: UP045
        job_op(job(queue=queue))

    def labels(**parameters):
        return planned(pipeline, parameters).objects[0].manifest["metadata"]["labels"]

    assert "kueue.x-k8s.io/queue-name" not in labels()
    assert labels(queue="research")["kueue.x-k8s.io/queue-name"] == "research"


def test_bad_values_are_refused_as_early_as_they_are_known():
    def bad(n: int = -1):
        job_op(job(replicas=n))

    @dsl.pipeline
    def good(n: int = 1):
        job_op(job(replicas=n))

    with pytest.raises(ResourceError, match=r"step 'fit'.*replicas.*negative"):
        compiled(dsl.pipeline(bad))
    assert "negative" in messages(planned(good, {"n": "-1"}))[0]


def test_outside_a_pipeline():
    with pytest.raises(ResourceError, match="outside a pipeline"):
        job_op(job())


def test_a_job_and_its_launcher_get_the_policy():
    @dsl.pipeline
    def pipeline(memory: str = "9000Gi"):
        job_op(Job("fit", [Role("worker", "busybox", ["true"], memory=memory)]))

    policy = {"defaults": {"cpu": "250m"}, "ceiling": {"memory": "8Gi"}, "helper_image": "mine"}
    plan = planned(pipeline, compiler=Compiler(policy=policy))

    launcher = plan.pods[0].spec["containers"][0]
    [worker] = plan.objects[0].manifest["spec"]["template"]["spec"]["containers"]
    assert (launcher["image"], launcher["resources"]["limits"]) == ("mine", {"cpu": "250m"})
    assert worker["resources"]["limits"] == {"cpu": "250m", "memory": "8Gi"}
