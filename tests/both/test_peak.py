"""The peak of a run, against every set of pods that could exist together."""

import itertools
from random import Random
from typing import NamedTuple

import kfp
import pytest
from kfp import components, dsl

from kfp_resources import Elastic, Grow, Job, Role, job_op, preview, set_resources

IS_KFP1 = kfp.__version__.startswith("1.")
only_kfp1 = pytest.mark.skipif(not IS_KFP1, reason="KFP 2 has no such thing")
GPU = "nvidia.com/gpu"


def step(name="work", **sizes):
    text = f"""
name: {name}
outputs: [{{name: out, type: String}}]
implementation: {{container: {{image: alpine, command: [{name}, {{outputPath: out}}]}}}}
"""
    task = components.load_component_from_text(text)()
    return set_resources(task, **sizes) if sizes else task


def peak_of(function, *arguments, **options):
    plan = preview(dsl.pipeline(name="peak")(function), *arguments, **options)
    assert not plan.failed, plan
    return plan.peak


class Node(NamedTuple):
    """A step if it has no `body`, and otherwise a loop or a condition."""

    cpu: int
    after: list
    body: list
    rounds: int
    limit: int
    side: str


def random_nodes(random, depth=0):
    nodes = []
    for _ in range(random.randint(4, 6) if depth == 0 else random.randint(1, 2)):
        steps = [i for i, node in enumerate(nodes) if not node.body]
        after = random.sample(steps, min(len(steps), random.randint(0, 2)))
        kind = random.choice(["step"] * 4 + ["loop", "condition"] * (depth < 2))
        body = [] if kind == "step" else random_nodes(random, depth + 1)
        rounds = random.randint(2, 3) if kind == "loop" else 0
        side = random.choice(["heads", "tails"]) if kind == "condition" else ""
        after = after if kind == "step" else []
        nodes.append(Node(random.randint(1, 9), after, body, rounds, random.randint(0, 2), side))
    return nodes


def build(nodes, coin, numbers):
    tasks = []
    for node in nodes:
        tasks.append(None if node.body else step(f"step{next(numbers)}", cpu=node.cpu))
        if not node.body:
            tasks[-1].after(*(tasks[i] for i in node.after))
        elif node.rounds:
            with dsl.ParallelFor(
                [f"{next(numbers)}" for _ in range(node.rounds)], parallelism=node.limit
            ):
                build(node.body, coin, numbers)
        else:
            with (dsl.Condition if IS_KFP1 else dsl.If)(coin == node.side):
                build(node.body, coin, numbers)


def totals(nodes, side):
    """Every total that the running pods pass through, in any order of starts and ends."""
    own = []
    for node in nodes:
        inside = totals(node.body, side) if node.body and node.side in ("", side) else {0}
        at_once = min(node.limit or node.rounds, node.rounds) or 1
        rounds = set(map(sum, itertools.product(inside, repeat=at_once)))
        own.append(rounds if node.body else {node.cpu})
    found = set()
    for states in itertools.product(["waiting", "running", "ended"], repeat=len(nodes)):
        started = [node for node, state in zip(nodes, states, strict=True) if state != "waiting"]
        if all(states[i] == "ended" for node in started for i in node.after):
            running = [sums for sums, state in zip(own, states, strict=True) if state == "running"]
            found.add(sum(map(max, running)))
    return found


def sides_in(nodes):
    return {side for node in nodes for side in (node.side, *sides_in(node.body))} - {""}


@pytest.mark.parametrize("seed", range(12))
def test_a_random_pipeline_against_every_schedule(seed):
    nodes = random_nodes(Random(seed))
    most = {side: max(totals(nodes, side)) for side in ("heads", "tails")}

    def pipeline():
        build(nodes, step("flip").outputs["out"], itertools.count())

    assert peak_of(pipeline, {}, {"flip.out": "heads"})["cpu"] == most["heads"]
    undecided = peak_of(pipeline)["cpu"]
    assert undecided >= max(most.values())
    assert undecided == max(most.values()) or len(sides_in(nodes)) == 2


def test_steps_overlap_across_the_stages_of_a_dag():
    def pipeline():
        first = step("a", cpu=1, memory="8Gi")
        step("b", cpu=5).after(first)
        step("c", cpu=1, memory="4Gi").after(first, step("d", cpu=7))

    assert peak_of(pipeline) == {"cpu": 12, "memory": "8Gi"}


@pytest.mark.parametrize(("limit", "gpus"), [(0, 160), (3, 24), (50, 160)])
def test_a_sweep(limit, gpus):
    def pipeline():
        with dsl.ParallelFor(list(range(20)), parallelism=limit):
            step(gpu=8)

    assert peak_of(pipeline)[GPU] == gpus


def test_a_loops_parallelism_limits_its_rounds_and_not_the_steps_within_one():
    def pipeline():
        with dsl.ParallelFor([1, 2, 3, 4], parallelism=1):
            step(cpu=2)
            step(cpu=3)

    assert peak_of(pipeline)["cpu"] == 5


@only_kfp1
def test_the_parallelism_of_a_whole_workflow():
    def pipeline():
        dsl.get_pipeline_conf().set_parallelism(3)
        step(cpu=10)
        with dsl.ParallelFor(step("list").outputs["out"]):
            step(cpu=2)

    assert peak_of(pipeline)["cpu"] == 14


def test_an_unknown_list_has_a_bound_only_under_a_parallelism():
    def pipeline(limited: list, unlimited: list):
        with dsl.ParallelFor(limited, parallelism=4):
            step(gpu=2)
        with dsl.ParallelFor(unlimited):
            step(cpu=3)

    peak = peak_of(pipeline)

    assert peak == {"cpu": "<at least 3, the rest not yet known>", GPU: 8}
    assert any("the number of items" in each for each in peak.unknowns)


def test_an_unknown_size_leaves_its_resource_open():
    def pipeline():
        step("train", cpu=2, memory=step("measure", memory="1Gi").outputs["out"])

    peak = peak_of(pipeline)

    assert (peak["cpu"], peak.unbounded, peak.unknowns) == (2, {"memory"}, ["the memory of train"])
    with pytest.raises(ValueError, match="not yet known> cannot be compared"):
        assert peak["memory"] <= "1Ti"


@pytest.mark.parametrize(("second", "gpus"), [(30, 8), (31, 9)])
def test_branches_add_up_only_if_both_can_be_taken(second, gpus):
    branch = dsl.Condition if IS_KFP1 else dsl.If

    def pipeline(billions: int):
        with branch(billions > 30):
            step(gpu=8)
        with branch(billions <= second):
            step(gpu=1)

    assert peak_of(pipeline)[GPU] == gpus


@pytest.mark.skipif(IS_KFP1, reason="KFP 1.8 has no dsl.Else")
def test_if_elif_and_else():
    def pipeline(model: str):
        with dsl.If(model == "a"):
            step(gpu=2)
        with dsl.Elif(model == "b"):
            step(gpu=8)
        with dsl.Else():
            step(gpu=4)

    assert peak_of(pipeline)[GPU] == 8


def test_an_exit_handler_comes_after_the_rest():
    def pipeline():
        with dsl.ExitHandler(step("tidy", cpu=3)):
            step(cpu=2)

    assert peak_of(pipeline)["cpu"] == 3


@only_kfp1
def test_growth_counts_its_last_attempt():
    assert peak_of(lambda: step(memory="1Gi", on_oom=Grow(2, 3)))["memory"] == "8Gi"


def test_jobs_count_at_their_largest():
    def role(**sizes):
        return Role("w", "image", ["torchrun", "x.py"], replicas=2, **sizes)

    def pipeline():
        first = job_op(Job("grows", [role(memory="1Gi", gpu=1)], on_oom=Grow(2, 2)))
        job_op(Job("elastic", [role(gpu=1)], elastic=Elastic(2, 5))).after(first)

    peak = peak_of(pipeline)

    assert (peak[GPU], "8Gi" <= peak["memory"] < "9Gi") == (5, True)


@only_kfp1
@pytest.mark.parametrize(("condition", "cpu"), [("status.succeeded > 0", 6), (None, 11)])
def test_a_job_that_its_step_does_not_wait_for_goes_on(condition, cpu):
    container = {"name": "main", "image": "alpine", "resources": {"limits": {"cpu": "3"}}}
    spec = {"parallelism": 2, "template": {"spec": {"containers": [container]}}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}

    def pipeline():
        step(cpu=5).after(dsl.ResourceOp(name="j", k8s_resource=job, success_condition=condition))

    assert peak_of(pipeline)["cpu"] == cpu


def test_the_cost_of_an_hour():
    @dsl.pipeline(name="cost")
    def pipeline():
        with dsl.ParallelFor([1, 2]):
            step(cpu=4, memory="10Gi", gpu=1)

    plan = preview(pipeline, policy={"prices": {"cpu": 0.03, "memory": 0.004, GPU: 2.5}})

    assert plan.hourly_cost == 5.32
    assert "An hour at the peak costs 5.32." in str(plan)
