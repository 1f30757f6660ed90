"""The launcher against the real JobSet, Volcano, Training Operator and Kueue controllers."""

from __future__ import annotations

import pytest

from kfp_resources.jobs import Elastic, Job, Role
from samples.distributed_job import ALL_REDUCE
from tests.cluster.harness import images
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.job_systems import KUEUE
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import LINGER, LauncherPod, shell, until_released

pytestmark = pytest.mark.node

CONTROLLERS = {"jobset": "jobset", "volcano": "volcano", "pytorchjob": "training_operator"}


@pytest.fixture(params=list(CONTROLLERS))
def backend(request):
    if request.param in CONTROLLERS:
        request.getfixturevalue(CONTROLLERS[request.param])
    return request.param


@pytest.mark.parametrize("sizes", [[2], [1, 2]], ids=["one role", "two roles"])
def test_plain_torchrun_all_reduces(backend, node, sizes):
    command = ["torchrun", "--no-python", "python", "-c", ALL_REDUCE]
    roles = [Role(f"my_role-{i}", images.TORCH, command, n) for i, n in enumerate(sizes)]

    log = LauncherPod.start(node, Job("x" * 80, roles), backend).ends("Succeeded")

    world = sum(sizes)
    assert f"[my-role-0-0] rank 0 of {world}: the sum is {world * (world + 1) // 2}" in log


def test_failure_has_the_workers_reason_and_last_lines(backend, node):
    script = f'if [ "$RANK" = 1 ]; then echo the disk is full; exit 7; fi; {LINGER}'

    launcher = LauncherPod.start(node, Job("doomed", [shell(script, replicas=2)]), backend)
    report = launcher.ends("Failed").partition(": Failed: ")[2]

    assert all(text in report for text in ("worker-1", "exit code 7", "the disk is full")), report
    wait_until(
        lambda: not node.list("Pod", launcher.namespace, fields="status.phase=Running"),
        "the other worker to be stopped",
    )


@pytest.mark.parametrize("backend", ["job", *CONTROLLERS], indirect=True)
@pytest.mark.parametrize(("failures", "phase"), [(1, "Succeeded"), (9, "Failed")])
def test_one_retry_survives_one_failure(backend, node, failures, phase):
    count = f"echo >> /gate/runs; sleep 2; echo attempt; [ `wc -l < /gate/runs` -gt {failures} ]"
    role, gate = until_released(node, count)
    gate.touch()

    log = LauncherPod.start(node, Job("again", [role], retries=1), backend).ends(phase)

    assert log.count("[worker-0] attempt") >= 2
    assert ("Its last lines" in log) == (phase == "Failed")


def test_stopping_the_launcher_deletes_the_job(backend, node):
    launcher = LauncherPod.start(node, Job("endless", [shell(LINGER)]), backend)
    launcher.says("] started")

    node.delete("Pod", launcher.name, launcher.namespace)

    wait_until(lambda: not node.list("Pod", launcher.namespace), "the pods to go")


@pytest.mark.parametrize("backend", ["job", "jobset", "pytorchjob"], indirect=True)
def test_job_over_kueues_quota_waits_and_then_runs(backend, kueue, node):
    namespace = node.namespace()
    queue = kueue.queue(namespace, {"cpu": "1"})
    job = Job("queued", [shell("echo ran", replicas=2, cpu=1)], queue=queue)

    launcher = LauncherPod.start(node, job, backend, namespace)
    launcher.says("insufficient quota for cpu")
    kueue.set_quota(queue, {"cpu": "2"})

    assert launcher.ends("Succeeded").count("] ran") == 2


def test_job_over_volcanos_quota_waits_and_then_runs(volcano, node):
    queue = volcano.queue({"cpu": "1"})
    job = Job("gang", [shell("echo ran", replicas=2, cpu=1)], queue=queue)

    launcher = LauncherPod.start(node, job, "volcano")
    launcher.says(f"Queued: in the queue '{queue}'; Unschedulable")
    volcano.set_quota(queue, {"cpu": "2"})

    assert launcher.ends("Succeeded").count("] ran") == 2


def test_missing_volcano_queue_is_named(volcano, node):
    job = Job("lost", [shell("true")], queue="nowhere")

    assert "nowhere" in LauncherPod.start(node, job, "volcano").ends("Failed")


@pytest.mark.parametrize("backend", ["job", "jobset", "pytorchjob"], indirect=True)
def test_eviction_is_waiting(backend, kueue, node):
    namespace = node.namespace()
    queue = kueue.queue(namespace, {"cpu": "1"})
    role, gate = until_released(node, cpu=1)
    launcher = LauncherPod.start(node, Job("evicted", [role], queue=queue), backend, namespace)
    launcher.says("] started")

    node.patch("ClusterQueue", queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    launcher.says("evicted (ClusterQueueStopped")
    workers = "kfp-resources/job"
    wait_until(lambda: not node.list("Pod", namespace, labels=workers), "the worker to go")
    gate.touch()
    node.patch("ClusterQueue", queue, {"spec": {"stopPolicy": "None"}})

    assert " failed" not in launcher.ends("Succeeded")


@pytest.mark.parametrize("has_default_queue", [True, False])
def test_elastic_job_with_no_queue_is_made_fit_for_kueues_default(kueue, node, has_default_queue):
    namespace = node.namespace()
    if has_default_queue:
        spec = {"clusterQueue": kueue.queue(namespace, {"cpu": "1"})}
        node.create(manifest(KUEUE, "LocalQueue", "default", spec=spec), namespace)
    job = Job("caught", [shell("echo ran", cpu=1)], elastic=Elastic(1, 2))

    LauncherPod.start(node, job, namespace=namespace).ends("Succeeded")

    (made,) = node.list("Job", namespace)
    assert ("kueue.x-k8s.io/elastic-job" in made["metadata"]["annotations"]) == has_default_queue


def test_deactivated_workload_ends_the_step(kueue, node):
    namespace = node.namespace()
    queue = kueue.queue(namespace, {"cpu": "1"})
    node.create(manifest(KUEUE, "WorkloadPriorityClass", namespace, value=7))
    job = Job("off", [shell(LINGER, cpu=1)], queue=queue, priority_class=namespace)
    launcher = LauncherPod.start(node, job, namespace=namespace)
    launcher.says("] started")

    (workload,) = node.list("Workload", namespace)
    node.patch("Workload", workload["metadata"]["name"], {"spec": {"active": False}}, namespace)

    assert workload["spec"]["priority"] == 7
    assert "Kueue has deactivated it" in launcher.ends("Failed")
