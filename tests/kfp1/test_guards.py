"""Each value is guarded once, as far out as it is known."""

import pytest
from kfp import dsl

from benchmarks import guards as benchmark
from kfp_resources import quantity
from kfp_resources.errors import LargeWorkflowWarning
from kfp_resources.package.formats import stored_size
from tests.kfp1.choices import everywhere, sized
from tests.support import both_modes, compiled, component, limits, planned, train


def guards_by_template(workflow):
    counts = {each["name"]: str(each).count("{{=map(") for each in workflow["spec"]["templates"]}
    return {name: count for name, count in counts.items() if count}


@pytest.mark.parametrize(
    ("pipeline", "most"), [(benchmark.same_parameters, 1.15), (benchmark.own_producers, 1.5)]
)
def test_guards_add_little_to_a_workflow(pipeline, most):
    plain, guarded = (stored_size(compiled(pipeline, guard=each)) for each in (False, True))

    assert plain < guarded <= plain * most


def test_steps_in_any_group_share_the_guard_of_a_parameter():
    def pipeline(memory: str, flag: str):
        sized(memory=memory)
        with dsl.Condition(flag == "yes"), dsl.ParallelFor([1, 2]):
            sized(memory=memory), sized(memory=memory)

    assert guards_by_template(compiled(pipeline)) == {"test": 1}


@both_modes
def test_a_guard_goes_no_further_out_than_its_values(mode):
    plan = planned(everywhere, mode, {"bad": "512m"}, {"measure.size": "30Mi"})

    assert guards_by_template(compiled(everywhere, mode)) == {"test": 3, "for-loop-2": 1}
    assert limits(plan, "memory") == ["50Mi", "70Mi"]
    assert limits(plan, "memory", "train-2") == ["60Mi"]


def test_a_fixed_value_and_an_exit_task_are_guarded():
    def pipeline(n: int = 2):
        with dsl.ExitHandler(sized(memory=quantity(n) * dsl.PipelineParam("each", value="1Gi"))):
            train()

    assert limits(planned(pipeline), "memory") == ["2Gi"]


def test_a_step_too_long_for_older_argo_is_warned_of():
    with pytest.warns(LargeWorkflowWarning, match="step 'long' takes 1.. KiB"):
        compiled(lambda: component("long", ["echo", "x" * 70_000])())
