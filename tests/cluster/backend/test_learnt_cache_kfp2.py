"""Learning again leaves a step its place in KFP 2's real cache."""

import pytest
from kfp import dsl

from kfp_resources import Compiler, learn, set_resources
from kfp_resources.usage.history import Attempt
from tests.cluster.backend.steps import MI, step
from tests.cluster.harness import images
from tests.cluster.harness.planned import sizes

pytestmark = pytest.mark.node


@dsl.container_component
def follows(rows: int):
    return dsl.ContainerSpec(images.BUSYBOX, ["echo", rows])


@dsl.pipeline(name="learnt-again")
def pipeline(rows: int = 500):
    set_resources(step("flat"), memory="4Gi")
    set_resources(follows(rows=rows), memory="4Gi")


def line(inputs, bytes_per_row):
    return [Attempt("follows", x * bytes_per_row, numbers={"rows": x}) for x in inputs]


def test_a_step_is_cached_after_learning_again(kfp):
    history = [Attempt("flat", 200 * MI), *line(range(100, 1001, 100), MI)]
    first = learn(history)
    history += [Attempt("flat", 900 * MI), *line([250, 750, 1500], MI + 9999)]
    again = learn(history, earlier=first)
    assert again.changed == ["flat", "follows"]  # A higher level, and a line that holds further.
    assert again.steps["follows"].memory != learn(history).steps["follows"].memory

    ran = kfp.submit(pipeline, compiler=Compiler(sizes=first))
    assert ran.wait().state == "SUCCEEDED", ran.describe()
    cached = kfp.submit(pipeline, compiler=Compiler(sizes=again))

    assert cached.wait().state == "SUCCEEDED", cached.describe()
    requests = {name: sizes(pod["spec"])["requests.memory"] for name, pod in ran.steps_and_pods()}
    assert 200 * MI < requests["flat"] < 900 * MI
    assert 500 * MI < requests["follows"] < 700 * MI
    assert cached.pods() == []
