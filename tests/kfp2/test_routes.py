"""Which sizes the driver works out itself, and where a sizing step goes for the rest."""

import contextlib
from typing import Optional

import pytest
from kfp import dsl, kubernetes

from kfp_resources import Compiler, lookup, quantity, set_resources
from kfp_resources.pod.sizing_step import REFUSED
from tests.kfp2.sizing_step import run_sizing_step
from tests.kfp2.support import (
    STEPS,
    STOCK_COMPILER,
    compile_text,
    compiled,
    limits,
    measure,
    messages,
    planned,
    resources,
    shards,
    sizing_steps,
    train,
)

GPU = "nvidia.com/gpu"
OUTPUTS = {"measure.gpus": "2", "shards.Output": '[{"gib": 1, "n": 2}, {"gib": 2.5, "n": 4}]'}

both_ways = pytest.mark.parametrize("compiler", [Compiler(), STEPS], ids=["selectors", "steps"])


def step_pods(plan):
    return [pod for pod in plan.pods if pod.step.startswith("sizes-for-")]


def test_fields_that_each_follow_one_value_need_no_step():
    @dsl.pipeline
    def inner(n: int):
        set_resources(train(), gpu=quantity(n) * 2)

    @dsl.pipeline
    def pipeline(n: int = 3, cores: float = 0.5, vendor: str = "AMD"):
        measured = measure().outputs["gpus"]
        with dsl.ExitHandler(set_resources(train(), memory=f"{n}Gi")):
            kubernetes.CreatePVC(size=quantity(n) * "1Gi", access_modes=["ReadWriteOnce"])
            with dsl.If(n > 0), dsl.ParallelFor([{"gib": 1, "n": 2}]) as item:
                memory = quantity(item.gib, unit="Gi") * item.n
                task = set_resources(train(), cpu=quantity(cores) * 3, memory=memory, expose=True)
                set_resources(task, gpu=measured, gpu_vendor=vendor)
                inner(n=quantity(item.n) + 1)

    plan = planned(pipeline, outputs={"measure.gpus": "2"})

    assert not sizing_steps(plan)
    assert "comp-around" not in compile_text(pipeline)
    expected = {"cpu": "1500m", "memory": "2Gi", "amd.com/gpu": "2"}
    assert resources(plan, "train-2")[0]["limits"] == expected
    assert [each["limits"] for each in resources(plan)] == [{GPU: "6"}, {"memory": "3Gi"}]
    [command] = [p.spec["containers"][0]["command"] for p in plan.pods if p.step == "train-2"]
    assert {"OMP_NUM_THREADS=2", "KFP_RESOURCES_MILLICPU=1500", "KFP_RESOURCES_GPUS=2"} < {*command}


def test_a_whole_string_is_checked_unless_unguarded():
    @dsl.pipeline
    def pipeline(memory: str = "1Gi"):
        set_resources(train(), limits={"memory": memory})

    plan = planned(pipeline, {"memory": "512m"})

    assert not plan.pods
    assert all(word in messages(plan)[0] for word in ("train", "memory limit", "512m"))
    assert "parameterExpressionSelector" not in compile_text(pipeline, Compiler(guard=False))


def test_one_run_of_the_function_serves_every_compiler():
    calls = []

    @dsl.pipeline
    def inner(n: int):
        calls.append(set_resources(train(), gpu=n))

    @dsl.pipeline
    def pipeline(n: int = 2):
        calls.append(inner(n=quantity(n) * 2))

    texts = [compile_text(pipeline, each) for each in (Compiler(), STEPS, STOCK_COMPILER())]

    assert len(calls) == 2
    assert ["parameterExpressionSelector" in each for each in texts] == [True, False, False]
    assert ["sizes-for-train" in each for each in texts] == [False, True, True]
    assert compile_text(pipeline) == texts[0]


def test_a_step_works_out_only_what_is_left_and_has_small_sizes():
    @dsl.pipeline
    def pipeline(n: int = 2, each: str = "4Gi"):
        set_resources(train(), gpu=n, limits={"memory": quantity(each) * n})

    outputs = compiled(pipeline)["components"]["comp-sizes-for-train"]["outputDefinitions"]
    plan = planned(pipeline)

    assert list(outputs["parameters"]) == ["memory_limit"]
    assert resources(plan) == [{"limits": {"memory": "8Gi", GPU: "2"}}]
    assert resources(plan, "sizes-for-train") == [
        {
            "requests": {"cpu": "50m", "memory": "128Mi"},
            "limits": {"cpu": "500m", "memory": "256Mi"},
        }
    ]


@both_ways
@pytest.mark.parametrize("in_condition", [False, True])
def test_a_step_runs_once_outside_each_loop_whose_item_it_does_not_read(compiler, in_condition):
    @dsl.pipeline
    def inner(a: int, b: int):
        set_resources(train(), cpu=quantity(a) + b)

    @dsl.pipeline
    def pipeline(n: int = 3):
        measured = measure().outputs["gpus"]
        with (
            dsl.ParallelFor([1, 2]) as outer,
            dsl.ParallelFor(shards().output),
            dsl.If(n > 0) if in_condition else contextlib.nullcontext(),
        ):
            inner(a=n, b=measured)
            set_resources(train(), cpu=quantity(n) * outer)

    plan = planned(pipeline, outputs=OUTPUTS, compiler=compiler)

    assert sorted(limits(plan, "cpu")) == ["3", "3", "5", "5", "5", "5", "6", "6"]
    assert sorted(len(pod.items) for pod in step_pods(plan)) == [0, 1, 1]


@both_ways
@pytest.mark.parametrize("skipping", [{"items": "[]"}, {"on": "0"}])
def test_a_step_for_a_task_that_is_skipped_does_not_fail_the_run(compiler, skipping):
    @dsl.pipeline
    def pipeline(items: list = [1], on: int = 1, a: int = 4, b: int = 2):  # noqa: B006
        with dsl.ParallelFor(items), dsl.If(on > 0):
            set_resources(train(), cpu=quantity(a) / b)

    assert not messages(planned(pipeline, {"b": "0", **skipping}, compiler=compiler))
    assert "division by zero" in messages(planned(pipeline, {"b": "0"}, compiler=compiler))[0]


def test_such_a_step_hands_its_reason_on_in_place_of_the_sizes(tmp_path):
    @dsl.pipeline
    def pipeline(items: list, a: int, b: int):
        with dsl.ParallelFor(items):
            set_resources(train(), limits={"cpu": quantity(a) / b})

    [text] = run_sizing_step(pipeline, "train", {"a": 4, "b": 0}, tmp_path).values()

    assert text.startswith(f"{REFUSED}step 'train', cpu limit: in 4 / 0, it is a division by zero")


def test_an_unset_parameter_of_two_steps_and_beside_a_loop_item():
    @dsl.pipeline
    def pipeline(memory: Optional[str] = None):  # noqa: UP045
        with dsl.ParallelFor([1, 2]) as cpu:
            set_resources(train(), cpu=cpu, limits={"memory": memory})
            set_resources(train(), limits={"memory": memory})

    plan = planned(pipeline)

    assert (limits(plan, "cpu"), limits(plan, "memory")) == (["1", "2"], ["0", "0"])
    assert limits(plan, "memory", "train-2") == ["0", "0"]


def test_an_exit_task_keeps_its_place_and_its_cache():
    @dsl.pipeline
    def pipeline(model: str = "a"):
        with dsl.ExitHandler(set_resources(train(), cpu=lookup(model, {"a": 1, "b": 2}))):
            shards()

    task = compiled(pipeline)["root"]["dag"]["tasks"]["train"]

    assert task["componentRef"]["name"] == "comp-train"
    assert task["cachingOptions"] == {"enableCache": True}
