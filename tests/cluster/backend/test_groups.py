"""Each source of a size, inside each kind of group."""

import json

import pytest
from kfp import dsl
from kubernetes.utils import parse_quantity

from kfp_resources import quantity, set_resources, size_of
from tests.cluster.backend.steps import compiler_for, every_mode, producer, step
from tests.cluster.harness.kfp_runs import IS_KFP2
from tests.cluster.harness.planned import assert_as_planned, limits, sizes

pytestmark = pytest.mark.node

PARAMETERS = {"text": "300Mi", "count": 2, "share": 0.25}
ITEMS = [{"cores": "200m", "mebibytes": 200}, {"cores": "1", "mebibytes": 250}]

# What `whole` and `computed` get from PARAMETERS and `measured`.
WHOLE = {
    **dict.fromkeys(["requests.memory", "limits.memory"], "300Mi"),
    **dict.fromkeys(["requests.cpu", "limits.cpu"], "700m"),
}
COMPUTED = {
    "requests.cpu": "250m",
    "limits.cpu": "3",
    "requests.memory": "150Mi",
    "limits.memory": "2Gi",
    **dict.fromkeys(["requests.nvidia.com/gpu", "limits.nvidia.com/gpu"], "2"),
}


def measured():
    """Returns a string output, an integer output, a list output and the size of a file."""
    outputs = producer(
        "measure",
        cores=("String", "700m"),
        number=("Integer", "3"),
        shards=("JsonArray", json.dumps(ITEMS)),
        data=("Dataset", "12345"),
    ).outputs
    return outputs["cores"], outputs["number"], outputs["shards"], size_of(outputs["data"]).output


def whole(name, text, cores):
    """Adds a step whose sizes are whole strings, which KFP 2's driver takes as they are."""
    return set_resources(step(f"{name}-whole"), memory=text, cpu=cores)


def computed(name, count, share, number, length):
    """Adds a step with a float, two integers, a formula and an f-string for its sizes."""
    memory = (quantity(length) * "30Mi", f"{count}Gi")
    return set_resources(step(f"{name}-computed"), cpu=(share, number), memory=memory, gpu=count)


def assert_sizes(run, name, expected, times=1):
    amounts = {key: parse_quantity(value) for key, value in expected.items()}
    assert [sizes(pod["spec"]) for pod in run.pods(name)] == [amounts] * times, name


@every_mode
def test_in_conditions_and_exit_handlers(kfp, mode):
    @dsl.pipeline(name="conditions")
    def pipeline(text: str, count: int, share: float):
        tidy = set_resources(step("tidy"), memory=text, cpu=quantity(count) * "100m")
        with dsl.ExitHandler(tidy):
            cores, number, _, length = measured()
            whole("handled", text, cores)
            computed("handled", count, share, number, length)
            with dsl.Condition(number > 1):
                whole("taken", text, cores)
                computed("taken", count, share, number, length)
            with dsl.Condition(count > 5):
                computed("skipped", count, share, number, length)

    run = kfp.submit(pipeline, PARAMETERS, compiler=compiler_for(mode), enable_caching=False)

    assert_as_planned(run)
    for name in ("handled", "taken"):
        assert_sizes(run, f"{name}-whole", WHOLE)
        assert_sizes(run, f"{name}-computed", COMPUTED)
    assert limits(run, "tidy") == [parse_quantity("300Mi")]
    assert limits(run, "tidy", "cpu") == [parse_quantity("200m")]
    assert not run.pods("skipped-computed")


@every_mode
def test_in_loops(kfp, mode):
    @dsl.pipeline(name="loops")
    def pipeline(text: str, count: int, share: float):
        cores, number, shards, length = measured()
        with dsl.ParallelFor(["200Mi"]) as memory:
            whole("looped", text, cores)
            computed("looped", count, share, number, length)
            set_resources(step("literal-item"), memory=memory)
            with dsl.ParallelFor(shards) as shard, dsl.Condition(count > 1):
                by_fields = {"cpu": shard.cores, "memory": (memory, f"{shard.mebibytes}Mi")}
                set_resources(step("output-item"), **by_fields)

    run = kfp.submit(pipeline, PARAMETERS, compiler=compiler_for(mode), enable_caching=False)

    assert_as_planned(run)
    assert_sizes(run, "looped-whole", WHOLE)
    assert_sizes(run, "looped-computed", COMPUTED)
    assert limits(run, "literal-item") == [parse_quantity("200Mi")]
    assert limits(run, "output-item") == [parse_quantity("200Mi"), parse_quantity("250Mi")]
    assert limits(run, "output-item", "cpu") == [parse_quantity("200m"), 1]


@every_mode
def test_in_inner_pipelines_or_graph_components(kfp, mode):
    def inner(text: str, count: int, share: float, cores: str, number: int, length: int):
        whole("inner", text, cores)
        computed("inner", count, share, number, length)

    inner = dsl.pipeline(inner) if IS_KFP2 else dsl.graph_component(inner)

    @dsl.pipeline(name="nested")
    def pipeline(text: str, count: int, share: float):
        cores, number, _, length = measured()
        inner(text=text, count=count, share=share, cores=cores, number=number, length=length)

    run = kfp.submit(pipeline, PARAMETERS, compiler=compiler_for(mode), enable_caching=False)

    assert_as_planned(run)
    assert_sizes(run, "inner-whole", WHOLE)
    assert_sizes(run, "inner-computed", COMPUTED)
