"""How the plan shows a learnt size."""

import pytest
from kfp import components, dsl

from kfp_resources import learn, preview, quantity, set_resources
from kfp_resources.usage.history import Attempt

GI = 2**30
TRAIN = """
name: train
inputs: [{name: rows, type: Integer}]
implementation: {container: {image: i, command: [train, {inputValue: rows}]}}
"""


@pytest.fixture(params=["a literal", "another value"])
def planned(request):
    @dsl.pipeline(name="a")
    def pipeline(rows: int = 1000, most: int = 16):
        memory = "16Gi" if request.param == "a literal" else quantity(most) * "1Gi"
        set_resources(components.load_component_from_text(TRAIN)(rows=rows), memory=memory)

    ran_with = {"pipeline": "a", "memory_request": 16 * GI, "memory_limit": 16 * GI}
    sizes = learn(
        Attempt("train", i * GI // 2, numbers={"rows": 100 * i}, seconds=3600, **ran_with)
        for i in range(1, 21)
    )
    return lambda rows, **options: preview(pipeline, {"rows": rows}, sizes=sizes, **options)


def test_it_is_one_line(planned):
    plan = planned(1000)
    [origin] = [x.origin for x in plan.step("train").sources if x.field == "memory request"]

    assert "5Gi" < plan.step("train").requests["memory"] < "7Gi"
    assert (origin.startswith("learnt from 20 samples: "), "when(" in origin) == (True, False)
    assert plan.problems == []


def test_a_need_above_the_limit_is_a_warning(planned):
    [problem] = planned(3900).problems

    assert (problem.step, problem.severity) == ("train", "warning")
    assert "it can get only 16Gi" in problem.message
