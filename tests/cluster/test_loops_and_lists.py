"""A loop's parallelism, a list's length, a number as a key and an empty folder, on real Argo."""

import pytest
from kfp import dsl

from kfp_resources import length_of, lookup, quantity, set_resources, size_of
from tests.support import compiled, component, producer, sizes, train

pytestmark = pytest.mark.node

MI = 2**20


def test_rounds_lengths_keys_and_empty_folders(argo, launcher_image):
    nap = component("nap", ["sleep", "1"])
    folder = {"name": "data", "type": "Dataset"}
    empty = component("empty", ["mkdir", "-p", {"outputPath": "data"}], outputs=[folder])

    def loop(files: list = ["a", "b", "c", "d"], scale: float = 2.0):  # noqa: B006
        with dsl.ParallelFor(files, parallelism=2):
            memory = lookup(scale, {0.5: "60Mi", 2: "70Mi"})
            set_resources(nap(), memory=memory, cpu=length_of(files) * "10m")

    def measured():
        names = producer({"names": "[]"}, type="JsonArray")()
        count = length_of(names) + quantity(size_of(empty()))
        set_resources(train(), memory=(count + 1) * "100Mi")

    looped = argo.submit(compiled(loop))
    sized = argo.submit(compiled(measured, "v2-compatible", launcher_image=launcher_image))

    for run in (looped, sized):
        assert argo.wait(run)["status"]["phase"] == "Succeeded", argo.describe(run)
    naps = [sizes(pod["spec"]) for pod in argo.pods(looped, "nap")]
    assert [(each["limits.memory"], each["limits.cpu"] * 1000) for each in naps] == [
        (70 * MI, 40)
    ] * 4
    spans = [(node["startedAt"], node["finishedAt"]) for node in argo.steps(looped, "nap")]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) == 2
    assert sizes(argo.pods(sized, "train")[0]["spec"])["limits.memory"] == 100 * MI
