"""Jobs behind KFP's backend: growth after a real kill, choices, the policy and the recorder."""

import pytest
from kfp import dsl

from kfp_resources import Compiler, Grow, Job, Role, job_op, lookup, quantity, when
from tests.cluster.harness import images

pytestmark = pytest.mark.node

SPOT = {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
POLICY = {
    "defaults": {"cpu": "500m"},
    "ceiling": {"memory": "250Mi"},
    "gpu_types": {"any": {"node_selector": {"kubernetes.io/os": "linux"}}},
}
# A child holds the memory, and its parent exits with 1 if it is killed, as torchrun does.
HOLD_120MI = ["sh", "-c", "dd if=/dev/zero of=/dev/null bs=120M count=1 && echo done || exit 1"]


def test_killed_job_grows_to_the_ceiling(kfp):
    @dsl.pipeline(name="growing-job")
    def pipeline(
        model: str = "small",
        config: dict = {"memory": "1Gi", "workers": 1},  # noqa: B006
        tolerations: list = [],  # noqa: B006
    ):
        # On KFP 2, config[...] works only after a first call of ours.
        gpu_type = lookup(model, {"small": "any"})
        worker = Role(
            "worker",
            images.BUSYBOX,
            HOLD_120MI,
            replicas=when(quantity(config["workers"]) > 1, 2, 1),
            memory=config["memory"],
            gpu=1,
            gpu_type=gpu_type,
            tolerations=tolerations,
        )
        job_op(Job("hungry", [worker], on_oom=Grow(factor=10)))

    parameters = {"config": {"memory": "48Mi", "workers": 5}, "tolerations": [SPOT]}
    run = kfp.submit(pipeline, parameters, compiler=Compiler(policy=POLICY, record=True)).wait()

    log = run.logs("hungry")
    assert run.state == "SUCCEEDED", run.describe()
    first, second = log.split("Attempt 1 gets 250Mi for worker")
    assert "OOMKilled" in first
    for worker in ("[worker-0] ", "[worker-1] "):
        lines = [line for line in second.splitlines() if line.startswith(worker)]
        assert f"{worker}done" in lines and "kfp-resources-usage" in lines[-1], log
    specs = [pod["spec"] for pod in run.workers() if pod["status"]["phase"] == "Succeeded"]
    limits = {"cpu": "500m", "memory": "250Mi", "nvidia.com/gpu": "1"}
    assert [spec["containers"][0]["resources"]["limits"] for spec in specs] == [limits] * 2
    assert SPOT in specs[0]["tolerations"]
    assert specs[0]["nodeSelector"] == {"kubernetes.io/os": "linux"}
