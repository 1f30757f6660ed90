"""Sizes, arguments and placement that KFP 2's driver works out itself."""

import re
from pathlib import Path

import pytest
from kfp import dsl, kubernetes

from kfp_resources import Compiler, lookup, quantity, set_resources, when
from kfp_resources.files.policy import read_policy
from kfp_resources.trace.kfp2.private import StockCompiler
from tests.cluster.backend.steps import MI, step
from tests.cluster.harness import images
from tests.cluster.harness.node import NODE_NAME
from tests.cluster.harness.planned import assert_as_planned, limits

pytestmark = pytest.mark.node

SAMPLES = Path(__file__).parents[3] / "samples"
HERE = {"kubernetes.io/os": "linux"}
TOLERATION = {"key": "big", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
POLICY = {
    "ceiling": {"memory": "1Gi", "nvidia.com/gpu": 4},
    "helper_image": "python:3.11-slim",
    "gpu_types": {
        "here": {"node_selector": HERE, "tolerations": [TOLERATION]},
        "away": {"node_selector": {"card": "away"}},
    },
}


@dsl.container_component
def told(count: int, share: float, size: str):
    script = 'echo "told $0 $1 $2, gpus $KFP_RESOURCES_GPUS"'
    return dsl.ContainerSpec(images.BUSYBOX, ["sh", "-c", script], [count, share, size])


def sizing_pods(run):
    return [pod for name, pod in run.steps_and_pods() if name.startswith("sizes-for-")]


def driver_reasons(run):
    """What each failed driver said after the selector, which it prints too."""
    for pod in run.kfp.argo.pods(run.workflow):
        if pod["status"]["phase"] == "Failed":
            log = run.kfp.node.logs(pod["metadata"]["name"], run.kfp.namespace, "main")
            yield from re.findall("no such key: (.*)", log)


def test_the_fine_tune(kfp):
    policy = SAMPLES / "policy.yaml"
    labels, tolerations = read_policy(policy).gpu_types["h100"]
    kfp.node.patch("Node", NODE_NAME, {"metadata": {"labels": dict(labels)}})

    run = kfp.submit(
        kfp.compile(SAMPLES / "kfp2/fine_tune.py", "--policy", policy), {"model": "70b"}
    )

    assert_as_planned(run)
    [pod] = run.pods("fine-tune")
    assert pod["spec"]["nodeSelector"] == labels
    assert all(each in pod["spec"]["tolerations"] for each in tolerations)
    assert limits(run, "fine-tune", "nvidia.com/gpu") == [8]
    assert limits(run, "fine-tune") == [256 * 1024 * MI]
    assert "70b model in 8 processes" in run.logs("fine-tune")
    assert "publishing 70b-tuned" in run.logs("publish")
    assert len(sizing_pods(run)) == 1  # It keeps the step where a run can turn its caching off.


def test_arguments_the_ceiling_and_placement_by_selector_and_by_step(kfp):
    @dsl.pipeline(name="selectors")
    def pipeline(n: int = 5, each: str = "900Mi", kind: str = "", device: str = "AMD"):
        last = step("last").set_accelerator_type(device)
        set_resources(last, memory=each, gpu_type=kind)
        with dsl.ExitHandler(last), dsl.ParallelFor([{"model": "big"}]) as item:
            half = quantity(n) / 2
            task = told(count=half, share=half, size=half * "1Gi")
            set_resources(task, gpu=half, memory=half * "1Gi", expose=True)
            set_resources(task, gpu_type=lookup(item.model, {"big": "here", "small": "away"}))
            kubernetes.add_toleration(task, key="own", operator="Exists")
            two = when((quantity(n) > 3) & (quantity(each) > "1Mi"), "here", "away")
            set_resources(step("rest"), memory=quantity(each) * n, gpu_type=two)

    run = kfp.submit(pipeline, {"each": "2Gi"}, compiler=Compiler(policy=POLICY))

    assert_as_planned(run)
    assert "told 3 2.5 1Gi, gpus 3" in run.logs("told")  # What the ceiling leaves it.
    assert [limits(run, name) for name in ("told", "rest", "last")] == [[1024 * MI]] * 3
    assert limits(run, "last", "amd.com/gpu") == [1]
    for name in ("told", "rest"):
        assert run.pods(name)[0]["spec"]["nodeSelector"] == HERE
        assert TOLERATION in run.pods(name)[0]["spec"]["tolerations"]
    assert {"key": "own", "operator": "Exists"} in run.pods("told")[0]["spec"]["tolerations"]
    assert not run.pods("last")[0]["spec"].get("nodeSelector")
    # One for the step with two values, and one that keeps `last` where a run can turn caching off.
    images_run = [[each["image"] for each in pod["spec"]["containers"]] for pod in sizing_pods(run)]
    assert ["python:3.11-slim" in each for each in images_run] == [True, True]


def test_no_stale_step_no_step_without_a_limit_and_no_unchecked_string(kfp, tmp_path):
    @dsl.pipeline(name="nightly")
    def nightly(system: str = "linux", memory: str = None):  # noqa: RUF013
        set_resources(step("placed"), node_selector={"kubernetes.io/os": system})
        set_resources(step("unset"), memory=memory)

    @dsl.pipeline(name="typo")
    def typo(memory: str = "1Gi"):
        set_resources(step("typo"), memory=(memory, None))

    first = kfp.submit(nightly, compiler=Compiler(policy=POLICY), enable_caching=False)
    StockCompiler().compile(typo, str(tmp_path / "stock.yaml"))
    refused = kfp.submit(tmp_path / "stock.yaml", {"memory": "512m"})
    assert_as_planned(first)
    second = kfp.submit(first.package, enable_caching=False)

    assert limits(first, "unset") == [1024 * MI]
    assert (refused.wait().state, refused.pods("typo")) == ("FAILED", [])
    assert len(second.wait().pods("placed")) == 1


def test_a_bad_value_fails_only_a_step_that_runs(kfp):
    @dsl.pipeline(name="refusals")
    def pipeline(items: list, n: int = 1, b: int = 1, memory: str = "128Mi", kind: str = "here"):
        with dsl.ParallelFor(items):
            set_resources(step("shared"), cpu=quantity(n) / b)
            set_resources(step("whole"), memory=memory)
            set_resources(step("many"), gpu=n)
            set_resources(step("placed"), gpu_type=kind)
            step("untyped").set_accelerator_type(lookup(n, {9: ""}, default="amd"))

    bad = {"n": 9, "b": 0, "memory": "512m", "kind": "a100"}
    skipped, refused = (
        kfp.submit(pipeline, bad | {"items": items}, compiler=Compiler(policy=POLICY))
        for items in ([], [1])
    )

    assert skipped.wait().state == "SUCCEEDED", skipped.describe()
    assert refused.wait().state == "FAILED"
    assert [name for name, _ in refused.steps_and_pods()] == ["sizes-for-shared"]
    reasons = "\n".join(driver_reasons(refused))
    for reason in (
        "step 'shared', cpu request: in 9 / 0, it is a division by zero",
        "'512m'",
        "above the policy's ceiling",
        "'a100' is not one of the policy's GPU types. Use one of here, away",
        "step 'untyped', accelerator type: it is empty",
    ):
        assert reason in reasons
