"""What a refused size does to a run, under the retries that KFP 2.17 gives every template."""

import pytest
from kfp import dsl

from kfp_resources import Grow, set_resources
from tests.cluster.harness.nodeless import KFP_DEFAULTS
from tests.cluster.harness.waiting import wait_until
from tests.kfp1.test_literals import ephemeral
from tests.support import compiled, component, producer, train

pytestmark = pytest.mark.node

REFUSALS = {
    "invalid memory limit (512m)": lambda t, bad: set_resources(t, memory=bad, on_oom=Grow()),
    "invalid memory request (512m)": lambda t, bad: set_resources(
        t.set_retry(3, "Always"), memory=(bad, "1Gi"), on_oom=Grow()
    ),
    "invalid gpu vendor (512m)": lambda t, bad: t.set_gpu_limit(1, bad),
    "invalid node selector a (512m!)": lambda t, bad: t.add_node_selector_constraint(
        "a", f"{bad}!"
    ),
    "invalid timeout (512m)": lambda t, bad: t.set_timeout(bad).set_retry(3, "Always"),
    "invalid claim size of volume scratch (512m)": lambda t, bad: t.add_volume(ephemeral(bad)),
}


def test_a_refusal_makes_no_pod_and_runs_no_other_step_again(argo):
    def pipeline():
        bad = producer({"size": "512m"})().output
        with dsl.SubGraph(9):
            for size in REFUSALS.values():
                size(train(), bad)

    workflow = compiled(pipeline)
    workflow["spec"]["templateDefaults"] = KFP_DEFAULTS
    run = argo.wait(argo.submit(workflow), timeout=120)

    nodes = run["status"]["nodes"].values()
    assert len(argo.node.list("Pod", run["metadata"]["namespace"])) == 1, argo.describe(run)
    for number, reason in enumerate(REFUSALS, 1):
        step = "train" if number == 1 else f"train-{number}"
        own = [node for node in nodes if node["templateName"] == step]
        tries = 3 if number == 1 else 1  # It grows, and has the site's retries around it.
        assert sorted(node["type"] for node in own) == ["Pod"] * tries + ["Retry"] * tries
        assert all(reason in node["message"] for node in own), argo.describe(run)


def test_an_exit_task_gets_parameters_that_have_no_default(argo):
    show = component("show", ["cat", {"inputPath": "note"}], [{"name": "note"}])

    def pipeline(memory: str, word: str):
        with dsl.ExitHandler(show(word).set_memory_limit(memory)):
            train()

    run = argo.wait(argo.submit(compiled(pipeline), {"memory": "96Mi", "word": "bye"}), timeout=120)

    [pod] = argo.pods(run, "show")
    assert pod["spec"]["containers"][-1]["resources"]["limits"] == {"memory": "96Mi"}
    assert "bye" in argo.logs(run, "show")


def test_an_ephemeral_volume_claims_the_run_time_size(argo):
    def pipeline(size: str):
        train().add_pvolumes({"/scratch": ephemeral(size)})

    run = argo.submit(compiled(pipeline), {"size": "3 gib"})
    [pod] = wait_until(lambda: argo.node.list("Pod", run["metadata"]["namespace"]), "the pod")
    argo.node.delete("Workflow", run["metadata"]["name"], run["metadata"]["namespace"])

    [scratch] = [volume for volume in pod["spec"]["volumes"] if volume["name"] == "scratch"]
    claim = scratch["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert claim["resources"] == {"requests": {"storage": "3Gi"}}
