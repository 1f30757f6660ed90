"""job_op, from the pipeline to what the plan says that the launcher would create."""

import json

import pytest
from kfp import dsl

from kfp_resources import Elastic, Job, ResourceError, Role, job_op, quantity, set_resources
from kfp_resources.files.packages import dump_yaml
from tests.support import (
    STOCK_COMPILER,
    both_modes,
    cli,
    compile_text,
    compiled,
    limits,
    planned,
    producer,
    report,
    template,
)

BACKENDS = ["job", "jobset", "volcano", "pytorchjob"]
measure = producer({"workers": "3", "memory": "2Gi"})


def role(**settings):
    return Role("worker", "app:1", ["train"], **settings)


def sized_pipeline(backend):
    def pipeline(gpus: int = 2, queue: str = "research"):
        sizes = measure().outputs
        worker = role(replicas=sizes["workers"], memory=quantity(sizes["memory"]) * 2, gpu=gpus)
        step = job_op(Job("train", [worker], queue=queue), backend)
        report(step.outputs["state"])

    return pipeline


@both_modes
@pytest.mark.parametrize("backend", BACKENDS)
def test_upstream_step_sizes_the_job(mode, backend):
    outputs = {"measure.workers": "3\n", "measure.memory": "2Gi"}

    plan = planned(sized_pipeline(backend), mode, outputs=outputs)

    (workers,) = plan.objects[0].pods
    assert (plan.problems, workers.replicas) == ([], 3)
    assert workers.spec["containers"][0]["resources"]["limits"] == {
        "memory": "4Gi",
        "nvidia.com/gpu": "2",
    }
    assert '"research"' in json.dumps(plan.objects[0].manifest)


@pytest.mark.parametrize("backend", BACKENDS)
def test_plan_shows_a_job_whose_sizes_are_not_yet_known(backend):
    plan = planned(sized_pipeline(backend))

    assert plan.problems == []
    assert plan.objects[0].pods[0].replicas == "<measure.workers not yet known>"


def test_plan_reports_what_the_launcher_would_refuse():
    (problem,) = planned(sized_pipeline("job"), outputs={"measure.workers": "many"}).problems

    assert (problem.step, problem.severity) == ("train", "error")
    assert problem.message.startswith("role 'worker', replicas: 'many'")


def test_plan_runs_the_sizing_step_but_not_the_job_and_adds_up(request):
    sample = request.config.rootpath / "samples" / "distributed_job.py"

    result = cli("plan", sample, "--run", "-p", "shards=12", "--format", "json")

    assert json.loads(result.stdout)["objects"][0]["totals"] == {"cpu": "1500m", "memory": "3972Mi"}


@both_modes
def test_each_loop_item_gets_a_job_of_its_own(mode):
    def pipeline():
        with dsl.ParallelFor([{"n": 1, "rate": "0.1"}, {"n": 4, "rate": "0.2"}]) as item:
            job_op(Job("train", [role(replicas=item.n, args=[f"--rate={item.rate}"])]), "volcano")

    jobs = planned(pipeline, mode).objects

    assert [(j.pods[0].replicas, j.pods[0].spec["containers"][0]["args"]) for j in jobs] == [
        (1, ["--rate=0.1"]),
        (4, ["--rate=0.2"]),
    ]
    assert jobs[0].manifest["metadata"]["name"] != jobs[1].manifest["metadata"]["name"]


@both_modes
def test_values_reach_the_job_as_data(mode):
    def pipeline(note: str = ""):
        job_op(
            Job("train", [role(args=[note, "{{inputs.parameters.note}}", dsl.RUN_ID_PLACEHOLDER])])
        )

    note = '", "privileged": true\n- a: b'
    plan = planned(pipeline, mode, {"note": note})

    given, literal, run = plan.objects[0].pods[0].spec["containers"][0]["args"]
    assert (given, literal) == (note, "{{inputs.parameters.note}}")
    assert run.startswith("00000000-")


@both_modes
@pytest.mark.parametrize("backend", ["job", "volcano", "pytorchjob"])
def test_step_is_small_and_never_cached(mode, backend):
    def pipeline(most: int = 4):
        job_op(Job("train", [role(gpu=1)], elastic=Elastic(1, most)), backend)

    step = template(compiled(pipeline, mode), "train")

    assert len(dump_yaml(step)) < 60_000  # One argument holds 131,071 bytes.
    assert step["metadata"]["annotations"]["pipelines.kubeflow.org/max_cache_staleness"] == "P0D"
    assert step["metadata"]["labels"]["pipelines.kubeflow.org/enable_caching"] == "false"
    assert "mlpipeline-ui-metadata" in [each["name"] for each in step["outputs"]["artifacts"]]


def test_prebuilt_image_needs_no_code_and_the_step_is_a_task_like_any_other():
    def pipeline():
        step = job_op(Job("train", [role()]), image="ours:1", embed_code=False)
        set_resources(step, memory="128Mi")

    plan = planned(pipeline)

    launcher = plan.pods[0].spec["containers"][0]
    assert (launcher["image"], launcher["command"][-1]) == ("ours:1", "kfp_resources.jobs.launcher")
    assert (limits(plan, "memory"), plan.objects[0].manifest["kind"]) == (["128Mi"], "Job")


def test_stock_compiler_takes_a_job_step_in_v1_mode():
    def pipeline(n: int = 2):
        job_op(Job("train", [role(replicas=n)]))

    assert "{{inputs.parameters.n}}" in compile_text(pipeline, compiler=STOCK_COMPILER)


@both_modes
@pytest.mark.parametrize(
    ("default", "build", "words"),
    [
        ("4 gigs", lambda x: Job("j", [role(memory=x)]), "role 'worker', memory request: '4 gigs'"),
        ("0", lambda x: Job("j", [role(replicas=x)]), "role 'worker', replicas: .* 0 workers"),
        ("My Queue", lambda x: Job("j", [role()], queue=x), "queue: 'My Queue'.*from x"),
        ("9", lambda x: Job("j", [role()], elastic=Elastic(x, 4)), "elastic: min_replicas 9"),
        ("", lambda x: Job("j", [role(args=[measure()])]), ".*one of a step's outputs"),
    ],
)
def test_mistake_is_refused_at_compile_time(mode, default, build, words):
    def pipeline(x: str = default):
        job_op(build(x))

    with pytest.raises(ResourceError, match=f"(?s)^step 'j', {words}"):
        compile_text(pipeline, mode)


def test_bad_item_of_a_literal_loop_is_refused():
    def pipeline():
        with dsl.ParallelFor(["1Gi", "lots"]) as memory:
            job_op(Job("j", [role(memory=memory)]))

    with pytest.raises(ResourceError, match="'lots'"):
        compile_text(pipeline)
