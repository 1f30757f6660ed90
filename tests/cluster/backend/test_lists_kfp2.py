"""A merge that is sized by the number and the total of its inputs."""

import pytest
from kfp import dsl

from kfp_resources import length_of, lookup, quantity, set_resources, size_of
from tests.cluster.backend.steps import MI, producer, step
from tests.cluster.harness.planned import assert_as_planned, limits

pytestmark = pytest.mark.node


def test_a_merge_is_sized_by_its_inputs(kfp):
    @dsl.pipeline(name="lists")
    def pipeline(files: list, none: list, scale: str):
        cpu = lookup(scale, {0.5: "100m", 2: "1"})
        memory = (length_of(none) * "1Mi" + "90Mi", length_of(files) * "100Mi")
        set_resources(step("given"), memory=memory, cpu=cpu)
        with dsl.ParallelFor(files):
            made = producer("shard", word=("String", "a"), data=("Dataset", "12345")).outputs
        names, data = dsl.Collected(made["word"]), dsl.Collected(made["data"])
        total = quantity(size_of(data)) * "30Mi"
        set_resources(step("merge"), memory=total, cpu=length_of(names), gpu=length_of(data))

    run = kfp.submit(pipeline, {"files": ["a", "b"], "none": [], "scale": "2.0"})

    assert_as_planned(run)
    assert limits(run, "given") + limits(run, "given", "cpu") == [200 * MI, 1]
    merged = [limits(run, "merge", each) for each in ("memory", "cpu", "nvidia.com/gpu")]
    assert merged == [[300 * MI], [2], [2]]
