"""What v2-compatible mode must get right in spite of KFP's launcher."""

import json

import pytest
from kfp import dsl

from kfp_resources import Grow, quantity, set_resources, size_of
from tests.cluster.harness import images
from tests.support import compiled, component, sizes

pytestmark = pytest.mark.node

COUNT, DATA = {"name": "count", "type": "Integer"}, {"name": "data", "type": "Dataset"}
_MAKE = 'if [ $0 = 0 ]; then mkdir "$1"; else yes | head -c $(expr $0 \\* 1048576) > "$1"; fi'
_HOLD = "data = b'x' * 150 * 2**20"
_ASK = '[ "$KFP_RESOURCES_MEMORY" -gt 150000000 ] || exit 247'

make = component(
    "make", ["sh", "-c", _MAKE, {"inputValue": "count"}, {"outputPath": "data"}], [COUNT], [DATA]
)
use = component("use", ["echo", {"inputValue": "count"}], [COUNT])
bench = component("bench", ["sh", "-c", "echo $OMP_NUM_THREADS threads"])


def loop():
    with dsl.ParallelFor([0, 1, 3]) as count:
        memory = quantity(size_of(make(count).output).output) * 4 + "64Mi"
        set_resources(use(count), memory=memory)


def scaling(cores: int = 1):
    first = set_resources(bench(), cpu=cores, memory="64Mi", expose=True)
    for cpu in (2, cores):
        set_resources(bench().after(first), cpu=cpu, memory="64Mi", expose=True)


def growing(memory: str = "100Mi"):
    # Nothing shows that this image has a shell, so it is brought one.
    killed = component("killed", ["python3", "-c", _HOLD], image=images.TORCH)()
    asks, fails = component("asks", ["sh", "-c", _ASK])(), component("fails", ["false"])()
    set_resources(killed, memory=memory, on_oom=Grow())
    for task in (asks, fails):
        set_resources(task, memory=memory, on_oom=Grow(exit_codes=[247]), expose=True)


@pytest.fixture(scope="module")
def runs(argo, launcher_image):
    started = {
        pipeline: argo.submit(compiled(pipeline, "v2-compatible", launcher_image=launcher_image))
        for pipeline in (loop, scaling, growing)
    }
    return {pipeline: argo.wait(run) for pipeline, run in started.items()}


def mebibytes(pod):
    return sizes(pod["spec"])["limits.memory"] / 2**20


def test_each_item_of_a_loop_has_its_own_artifact_even_an_empty_one(argo, runs):
    run = runs[loop]

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    by_count = {pod["spec"]["containers"][-1]["command"][-2]: pod for pod in argo.pods(run, "use")}
    assert {count: mebibytes(pod) for count, pod in by_count.items()} == {
        "count=0": 64,
        "count=1": 68,
        "count=3": 76,
    }


def test_a_step_that_is_told_its_size_is_cached_only_at_that_size(argo, runs):
    logs = [argo.logs(runs[scaling], step) for step in ("bench", "bench-2", "bench-3")]

    assert "1 threads" in logs[0]
    assert "2 threads" in logs[1]
    assert "Cached" in logs[2]


def test_a_kill_or_an_exit_code_brings_more_memory_and_a_failure_does_not(argo, runs):
    run = runs[growing]

    attempts = {
        step: [(mebibytes(pod), pod["status"]["phase"]) for pod in argo.pods(run, step)]
        for step in ("killed", "asks", "fails")
    }

    grown = [(100, "Failed"), (200, "Succeeded")]
    assert attempts == {"killed": grown, "asks": grown, "fails": grown[:1]}, argo.describe(run)
    assert '"memory=200Mi"' in json.dumps(argo.pods(run, "asks")[1]["spec"]["containers"][-1])
