"""Compiled pipelines as real Workflows: each pod must be what the plan said."""

import bisect

import pytest
from kfp import dsl

from kfp_resources import Grow, ResourceError, quantity, set_resources
from kfp_resources.plan.local import LocalRunner
from kfp_resources.sizes.kubernetes import parse_quantity
from tests import random_formulas
from tests.cases import CASES, HOSTILE, contains
from tests.cluster.harness.waiting import wait_until
from tests.kfp1.choices import GIVEN, POLICY, STEPS, assert_has, everywhere
from tests.spellings import EVERY_SPELLING
from tests.support import (
    both_modes,
    compiled,
    component,
    load_sample,
    plan_workflow,
    producer,
    sizes,
    train,
    with_parameters,
)

pytestmark = pytest.mark.node

STEP_SAMPLES = ["runtime_resource_request", "gpus", "shards", "sidecar_shm", "formula"]
BATCH = 8  # Workflows at a time.


@pytest.fixture
def build(launcher_image):
    return lambda pipeline, mode="v1": compiled(pipeline, mode, launcher_image=launcher_image)


def as_stored(spec, container):
    """A container's sizes, with the requests that Kubernetes copies from limits."""
    given = sizes(spec, container)
    copied = {key.replace("limits.", "requests."): value for key, value in given.items()}
    return copied | given


def assert_as_planned(argo, run, plan):
    assert not plan.failed, plan.problems
    resource_steps = {each.step for each in plan.objects}
    assert {node["templateName"] for node in argo.steps(run)} == resource_steps | {
        pod.step for pod in plan.pods
    }
    for step in {pod.step for pod in plan.pods}:
        expected = [pod.spec for pod in plan.pods if pod.step == step]
        real = [pod["spec"] for pod in argo.pods(run, step)]
        names = [
            c["name"] for c in expected[0]["containers"] + expected[0].get("initContainers", [])
        ]

        def all_sizes(specs, names=names):
            return sorted([sorted(as_stored(spec, n).items()) for n in names] for spec in specs)

        assert all_sizes(real) == all_sizes(expected), step
        for key in ("nodeSelector", "tolerations", "affinity", "activeDeadlineSeconds"):
            assert key not in expected[0] or contains(real[0][key], expected[0][key]), (step, key)
        empty_dirs = [volume for volume in expected[0].get("volumes", []) if "emptyDir" in volume]
        assert contains(real[0]["volumes"], empty_dirs), step


def batches(names):
    return [names[start : start + BATCH] for start in range(0, len(names), BATCH)]


@both_modes
@pytest.mark.parametrize("names", batches(list(CASES)), ids=lambda names: names[0])
def test_cases(argo, build, names, mode):
    # Components from kfp.v2 download kfp when they start, and the node has no network.
    cases = {n: CASES[n] for n in names if mode in CASES[n].modes and n != "v2_components"}
    if "volume_step" in cases:
        argo.node.add_volume()
    workflows = {name: build(case.pipeline, mode) for name, case in cases.items()}
    runs = {name: argo.submit(workflows[name], case.parameters) for name, case in cases.items()}

    for name, case in cases.items():
        run = argo.wait(runs[name], timeout=300)
        assert run["status"]["phase"] == "Succeeded", f"{name}: {argo.describe(run)}"
        assert_as_planned(argo, run, plan_workflow(workflows[name], case.parameters, case.outputs))
        if name == "resource_step":
            job = argo.node.get("Job", "work", run["metadata"]["namespace"])
            assert contains(job, case.manifests["job"])
            assert job["spec"]["template"]["spec"]["containers"][0]["command"][1] == HOSTILE


@both_modes
def test_samples(argo, build, mode, tmp_path):
    workflows = {name: build(load_sample(name), mode) for name in STEP_SAMPLES}
    runs = {name: argo.submit(workflow) for name, workflow in workflows.items()}

    runner = LocalRunner(tmp_path, 120, print)
    for name, workflow in workflows.items():
        run = argo.wait(runs[name], timeout=300)
        assert run["status"]["phase"] == "Succeeded", f"{name}: {argo.describe(run)}"
        assert_as_planned(argo, run, plan_workflow(workflow, {}, {}, runner))
    assert f"1 threads, {192 * 2**20} bytes" in argo.logs(runs["formula"], "index")
    assert f"holds {256 * 2**20} bytes" in argo.logs(runs["sidecar_shm"], "train")


def verdicts(argo, workflow, parameters, count):
    """For each step, its pod's sizes or, if Argo made no pod, its error."""
    found = pods_or_errors(argo, workflow, parameters, count)
    return [each if isinstance(each, str) else sizes(each) for each in found]


def pods_or_errors(argo, workflow, parameters, count):
    """No node fits the pods, so nothing is run."""
    workflow["spec"]["nodeSelector"] = {"no-such": "node"}
    run = argo.submit(workflow, parameters)

    def settled():
        nodes = argo.refresh(run).get("status", {}).get("nodes", {}).values()
        failed = [node for node in nodes if node["phase"] == "Error" and node["type"] != "DAG"]
        errors = {step_of(node["name"]): node["message"] for node in failed if node.get("message")}
        pods = {
            step_of(pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"]): pod["spec"]
            for pod in argo.node.list("Pod", run["metadata"]["namespace"])
        }
        assert not errors.keys() & pods.keys()
        return len(errors) + len(pods) == count and (errors, pods)

    errors, pods = wait_until(
        settled, "every step", timeout=120, explain=lambda: argo.describe(run)
    )
    argo.node.delete("Workflow", run["metadata"]["name"], run["metadata"]["namespace"])
    return [pods.get(step) or errors[step] for step in step_names(count)]


def step_of(node_name):
    return node_name.partition(".")[2].partition("(")[0]


def step_names(count):
    return ["train", *(f"train-{number}" for number in range(2, count + 1))]


@both_modes
def test_spellings(argo, build, mode):
    typed = {f"p{i}": text for i, (_, text, _) in enumerate(EVERY_SPELLING)}

    def body(given):
        for value, (resource, _, _) in zip(given.values(), EVERY_SPELLING, strict=True):
            train().add_resource_limit(resource, value)

    results = verdicts(argo, build(with_parameters(list(typed), body), mode), typed, len(typed))

    for result, (resource, text, means) in zip(results, EVERY_SPELLING, strict=True):
        if means is None:
            assert f"invalid {resource} limit" in result, text
        else:
            assert result[f"limits.{resource}"] == parse_quantity(means), text


@pytest.mark.parametrize("choices", [False, True])
def test_random_formulas(argo, build, choices):
    drawn = [random_formulas.draw(seed, choices=choices) for seed in range(60)]

    def body(given):
        for resource, formula, _ in drawn:
            train().add_resource_limit(resource, formula(given))

    parameters = random_formulas.PARAMETERS
    workflow = build(with_parameters(list(parameters), body))
    planned = {pod.step: sizes(pod.spec) for pod in plan_workflow(workflow, parameters, {}).pods}
    results = verdicts(argo, workflow, parameters, len(drawn))

    for step, result, (resource, _, limit) in zip(step_names(60), results, drawn, strict=True):
        if limit is None:
            assert f"invalid {resource} limit" in result and step not in planned, step
        else:
            assert result[f"limits.{resource}"] == planned[step][f"limits.{resource}"] == limit, (
                step
            )


@both_modes
def test_choices_gpu_types_arguments_and_the_policy(argo, launcher_image, mode):
    pipeline = with_parameters(list(GIVEN), lambda given: [build(given) for build, _ in STEPS])
    workflow = compiled(pipeline, mode, launcher_image=launcher_image, policy=POLICY)
    planned = {pod.step: pod.spec for pod in plan_workflow(workflow, GIVEN, {}).pods}

    results = pods_or_errors(argo, workflow, GIVEN, len(STEPS))

    for step, result, (_, expected) in zip(step_names(len(STEPS)), results, STEPS, strict=True):
        if isinstance(expected, str):
            assert expected in result and step not in planned, step
        else:
            assert_has(result, expected)
            assert as_stored(result, "main") == as_stored(planned[step], "main"), step


def test_guards_at_each_level_and_a_skipped_step_with_a_bad_value(argo, build):
    workflow, given = build(everywhere), {"bad": "512m"}

    run = argo.run(workflow, given)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    assert_as_planned(argo, run, plan_workflow(workflow, given, {"measure.size": "30Mi"}))


def test_the_largest_formula_that_compiles_is_one_that_argo_evaluates(argo, build):
    def workflow_of(depth):
        def pipeline(n: str):
            memory = quantity(n)
            for _ in range(depth):
                memory = (memory + n).clamp("1Mi", "1Ti")
            train().set_memory_limit(memory)

        return build(pipeline)

    def is_refused(depth):
        try:
            workflow_of(depth)
        except ResourceError as error:
            return "too large for Argo" in str(error)
        return False

    depth = bisect.bisect_left(range(90), True, lo=1, key=is_refused) - 1

    assert 30 < depth < 89
    [limits] = verdicts(argo, workflow_of(depth), {"n": "1Gi"}, 1)
    assert limits["limits.memory"] == (depth + 1) * 2**30


def test_other_bad_values_stop_the_step_before_its_pod(argo, build):
    def body(given):
        train().set_gpu_limit(1, given["word"])
        train().set_timeout(given["word"])
        train().set_retry(given["word"])
        train().set_retry(1, backoff_duration=given["word"])
        train().add_node_selector_constraint("pool", given["text"])
        set_resources(train(), shm=given["word"])
        train().set_memory_limit(quantity(given["size"]) * given["size"])
        train().set_cpu_limit(quantity(given["size"]) / given["two"])
        train().set_memory_limit(quantity(given["size"]) * "1e9")
        dsl.VolumeOp(name="train", resource_name="disk", size=given["word"])

    given = {"word": "many", "text": 'a", "b": "c', "size": "20Gi", "two": "2"}
    workflow = build(with_parameters(list(given), body))
    fields = [
        *("gpu vendor", "timeout", "retry count", "backoff duration", "node selector pool"),
        *("size limit of volume shm", "memory limit", "cpu limit", "memory limit"),
        "spec.resources.requests.storage",
    ]
    plan = plan_workflow(workflow, given, {})

    results = verdicts(argo, workflow, given, len(fields))

    assert not plan.pods and not plan.objects
    for field, result in zip(fields, results, strict=True):
        assert f"invalid {field}" in result


@both_modes
def test_a_killed_step_grows_until_it_fits(argo, build, mode):
    workflow = build(load_sample("grow_on_oom"), mode)

    run = argo.run(workflow)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    pods = argo.pods(run, "load")
    planned = plan_workflow(workflow, {}, {}).pods[:3]
    assert [sizes(pod["spec"]) for pod in pods] == [sizes(pod.spec) for pod in planned]
    ends = [
        s["state"]["terminated"]
        for p in pods
        for s in p["status"]["containerStatuses"]
        if s["name"] == "main"
    ]
    assert [(end["reason"], end["exitCode"]) for end in ends] == [
        *[("OOMKilled", 137)] * 2,
        ("Completed", 0),
    ]


def test_growth_follows_only_exit_code_137(argo, build):
    def exits(code):
        return component(f"exit {code}", ["sh", "-c", f"exit {code}"])()

    def pipeline(n: int = 3, most: str = "200Mi"):
        set_resources(exits(1), memory="64Mi", on_oom=Grow())
        set_resources(exits(137), memory=("32Mi", "64Mi"), on_oom=Grow(1.5, 2, "128Mi"))
        set_resources(exits(137), memory=quantity(n) * "25Mi", on_oom=Grow(2, 2, most))

    workflow = build(pipeline)
    plan = plan_workflow(workflow, {}, {})

    run = argo.run(workflow)

    assert len(argo.pods(run, "exit-1")) == 1
    for step, mebibytes in {"exit-137": [64, 96, 128], "exit-137-2": [75, 150, 200]}.items():
        real = [sizes(pod["spec"]) for pod in argo.pods(run, step)]
        assert real == [sizes(pod.spec) for pod in plan.pods if pod.step == step]
        assert [each["limits.memory"] / 2**20 for each in real] == mebibytes


def test_beside_set_retry_only_a_kill_brings_more_memory(argo, build):
    # Before 3.5, Argo tells a kill from a failure only by the exit code.
    code = 1 if argo.version >= (3, 5) else 137
    # It holds 200 MB in a child process, and then hands on a file and a value. With much less,
    # Argo's executor is the largest process in the container and is killed in its place.
    script = (
        'a=$(head -c 200000000 /dev/zero | tr "\\0" a | tail -n 1 | wc -c);'
        f' [ "$a" = 200000000 ] || exit {code};'
        ' mkdir -p "${0%/*}" "${1%/*}" && cat "$2" > "$0" && echo 70Mi > "$1"'
    )
    paths = [{"outputPath": "data"}, {"outputPath": "size"}, {"inputPath": "word"}]
    outputs = [{"name": "data"}, {"name": "size"}]
    hungry = component("hungry", ["sh", "-c", script, *paths], [{"name": "word"}], outputs)
    show = component("show", ["cat", {"inputPath": "data"}], [{"name": "data"}])

    def pipeline(memory: str = "150Mi", tries: int = 1):
        fails = component("fail", ["false"])().set_retry(tries)
        set_resources(fails, memory=memory, on_oom=Grow())
        made = hungry(producer({"word": "fed"})().output).set_retry(tries)
        set_resources(made, memory=memory, on_oom=Grow(factor=4))
        show(made.outputs["data"]).set_memory_limit(made.outputs["size"])

    run = argo.run(build(pipeline))

    def mebibytes(step):
        return [sizes(pod["spec"])["limits.memory"] / 2**20 for pod in argo.pods(run, step)]

    assert list(map(mebibytes, ("fail", "hungry", "show"))) == [[150, 150], [150, 600], [70]], (
        argo.describe(run)
    )
    assert "OOMKilled" in str(argo.pods(run, "hungry")[0]["status"])
    assert "fed" in argo.logs(run, "show")


def test_a_run_time_retry_count_is_honoured(argo, build):
    def pipeline(tries: str = "0", wait: str = "9m"):
        component("fail", ["false"])().set_retry(tries, backoff_duration=wait)

    run = argo.run(build(pipeline), {"tries": " 2.0", "wait": "1s\n"})

    assert len(argo.pods(run, "fail")) == 3
