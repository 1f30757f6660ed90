"""Elastic jobs on the node. Those on Indexed Jobs with no queue need no controller program."""

from __future__ import annotations

import json
import re
import subprocess
import sys

import pytest

from kfp_resources.jobs import Elastic, Job
from kfp_resources.kube.api import Api
from kfp_resources.kube.transports import Kubeconfig
from samples.elastic_training import training_job
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import LauncherPod, cli, shell, until_released
from tests.jobs import support

pytestmark = pytest.mark.node

# Its latency is the same at any size, so every added worker pays.
STEADY = "trap 'exit 1' TERM; while true; do echo took 0.5s; sleep 0.1; done"
QUICK = {"pattern": "took ([0-9.]+)s", "window": 5, "pending_grace": 10, "retry_after": 8}


@pytest.fixture(params=["job", "volcano", "pytorchjob"])
def backend(request):
    if controller := {"volcano": "volcano", "pytorchjob": "training_operator"}.get(request.param):
        request.getfixturevalue(controller)
    return request.param


@pytest.fixture
def namespace(node):
    name = node.namespace()
    yield name
    node.delete("Namespace", name)


def scaling(node, namespace, name):
    return json.loads(cli(node, "status", name, "-n", namespace, "--format", "json").stdout)[
        "scaling"
    ]


def test_sample_grows_rolls_back_and_keeps_its_progress(backend, node, namespace):
    volume = node.add_volume()
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    node.create(manifest("v1", "PersistentVolumeClaim", "kept", spec=claim), namespace)
    job = training_job(max_workers=3, steps=10**6, claim="kept", run="run")

    first = LauncherPod.start(node, job, backend, namespace, killable=True)
    first.says("Resizing from 1 to 2")
    first.kill()
    second = LauncherPod.start(node, job, backend, namespace, attempt=1)
    second.says("Resizing from 3 to 2", timeout=400)
    second.says("[worker-0] from step", times=4)
    state = scaling(node, namespace, "elastic-training")
    (volume / "run" / "stop").touch()
    log = second.ends("Succeeded")

    assert (state["current_replicas"], state["last_replicas"]) == (2, 3)
    assert (state["condition"], list(state["throughputs"])) == ("Settled", ["1", "2", "3"])
    assert "Throughput at size 1" not in log  # The second launcher did not start over.
    assert re.search(r"\| 1 \|.*\n\| 2 \|.*\n\| 3 \|", log)
    starts = re.findall(r"\[worker-0\] from step (\d+) with (\d+) workers", log)
    assert [size for _, size in starts][-3:] == ["2", "3", "2"]
    assert [step for step, _ in starts].count("0") == 1
    steps = [int(step) for step in re.findall(r"Epoch: \[0\]\[(\d+)/", log)]
    assert steps == sorted(set(steps))  # No step was taken twice.
    assert re.search(rf"done at step {steps[-1]}, error 0\.0", log)


def test_pending_workers_are_given_back_and_asked_for_again(node, namespace):
    device = f"example.com/{namespace}"
    node.advertise({device: "2"})
    job = Job("hungry", [shell(STEADY, limits={device: 1})], elastic=Elastic(1, 3, **QUICK))

    launcher = LauncherPod.start(node, job, namespace=namespace)
    launcher.says("only 2 of 3 workers ran")
    node.advertise({device: "3"})

    launcher.says("3 workers are the most allowed")
    assert "Resizing from 3 to 2" in launcher.log


def test_growth_under_kueue_stops_at_the_quota(kueue, node, namespace):
    queue = kueue.queue(namespace, {"cpu": "3"})
    job = Job("rationed", [shell(STEADY, cpu=1)], queue=queue, elastic=Elastic(1, 4, **QUICK))

    launcher = LauncherPod.start(node, job, namespace=namespace)
    launcher.says("Throughput at size 3")
    assert "Throughput at size 4" not in launcher.log
    kueue.set_quota(queue, {"cpu": "4"})

    launcher.says("4 workers are the most allowed")


def test_scale_command_sets_a_size_and_runs_the_loop(node, namespace):
    role, gate = until_released(node)
    api = Api(Kubeconfig(str(node.kubeconfig)), namespace)
    name = support.submit(api, Job("mute", [role], elastic=Elastic(1, 3))).name

    assert cli(node, "scale", name, "--replicas", 2, "-n", namespace).exit_code == 0
    assert scaling(node, namespace, name)["condition"] == "Manual"
    wait_until(lambda: len(node.list("Pod", namespace)) == 2, "a second worker")
    command = [sys.executable, "-m", "kfp_resources", "job", "scale", name, "-n", namespace]
    loop = subprocess.Popen(
        command, env={"KUBECONFIG": str(node.kubeconfig)}, stdout=subprocess.PIPE, text=True
    )
    try:
        wait_until(
            lambda: scaling(node, namespace, name)["condition"] == "NoMetrics", "it to say so"
        )
        gate.touch()
        printed = loop.communicate(timeout=180)[0]
    finally:
        loop.kill()

    assert loop.returncode == 0, printed
    assert "matches the latency pattern; holding at 2" in printed
    assert scaling(node, namespace, name)["current_replicas"] == 2
