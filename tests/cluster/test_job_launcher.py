"""The launcher in a pod, on Indexed Jobs. These tests need the node, but no controller program."""

from __future__ import annotations

import json

import pytest

from kfp_resources.jobs import Job, Role
from samples.distributed_job import ALL_REDUCE
from tests.cluster.harness import images
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import LINGER, LauncherPod, cli, shell, until_released

pytestmark = pytest.mark.node


def test_two_workers_all_reduce_under_plain_torchrun(node):
    command = ["torchrun", "--no-python", "python", "-c", ALL_REDUCE]
    job = Job("reduce", [Role("worker", images.TORCH, command, replicas=2, shm="64Mi")])

    log = LauncherPod.start(node, job).ends("Succeeded")

    assert log.count("[worker-0] rank 0 of 2: the sum is 3") == 1
    assert log.count("[worker-1] rank 1 of 2: the sum is 3") == 1


def test_failure_names_the_worker_and_a_retry_gets_a_new_job(node):
    script = f'if [ "$RANK" = 1 ]; then echo the disk is full; exit 7; fi; {LINGER}'
    job = Job("doomed", [shell(script, replicas=2)])

    first = LauncherPod.start(node, job)
    report = first.ends("Failed").partition(": Failed: ")[2]
    LauncherPod.start(node, job, namespace=first.namespace, attempt=1).ends("Failed")

    assert "worker-1" in report
    assert "exit code 7" in report
    assert "the disk is full" in report
    assert len(node.list("Job", first.namespace)) == 2
    assert "the disk is full" in first.message


def test_refusal_is_the_pods_message(node):
    launcher = LauncherPod.start(node, Job("lost", [shell("true")], namespace="elsewhere"))

    launcher.ends("Failed")

    assert "the permission to list jobs.batch is missing" in launcher.message


def test_worker_that_runs_out_of_memory_is_reported_so(node):
    command = ["python3", "-c", "b'x' * 2**29"]
    job = Job("greedy", [Role("worker", images.PYTHON, command, memory="64Mi")])

    assert "OOMKilled (exit code 137)" in LauncherPod.start(node, job).ends("Failed")


def test_stopping_the_launcher_deletes_the_job(node):
    launcher = LauncherPod.start(node, Job("endless", [shell(LINGER, replicas=2)]))
    launcher.says("] started", times=2)

    node.delete("Pod", launcher.name, launcher.namespace)

    wait_until(
        lambda: not any(node.list(kind, launcher.namespace) for kind in ("Job", "Service", "Pod")),
        "the job, its Service and its pods to go",
    )


def test_restarted_launcher_resumes_the_same_job(node):
    role, gate = until_released(node, "echo finished")
    job = Job("patient", [role])
    first = LauncherPod.start(node, job, killable=True)
    first.says("] started")
    first.kill()

    second = LauncherPod.start(node, job, namespace=first.namespace, attempt=1)
    second.says("Resumed")
    gate.touch()

    assert "[worker-0] finished" in second.ends("Succeeded")
    assert len(node.list("Job", first.namespace)) == 1


def test_unschedulable_job_says_why_and_is_deleted_at_the_timeout(node):
    job = Job("huge", [shell("true", cpu=1000)], queue_timeout=10)

    launcher = LauncherPod.start(node, job)
    log = launcher.ends("Failed")

    assert "Insufficient cpu" in log
    assert "did not start within 10s" in log
    assert node.list("Job", launcher.namespace) == []


def test_job_over_a_resource_quota_waits_and_then_runs(node):
    namespace = node.namespace()
    node.quota("room", namespace, hard={"pods": "1"})

    launcher = LauncherPod.start(node, Job("second", [shell("true")]), namespace=namespace)
    launcher.says("exceeded quota: room")
    node.delete("ResourceQuota", "room", namespace)

    launcher.ends("Succeeded")


def test_terminal_commands_on_the_sample_file(node, request):
    where = ["--namespace", node.namespace()]
    file = request.config.rootpath / "samples" / "job.yaml"

    submitted = cli(node, "submit", file, "--wait", *where)
    name = submitted.stdout.splitlines()[0]

    assert submitted.exit_code == 0, submitted.output
    assert "[worker-1] hello from rank 1 of 2" in submitted.stdout
    assert (
        cli(node, "logs", name, "--index", 0, *where).stdout
        == "[worker-0] hello from rank 0 of 2\n"
    )
    assert cli(node, "logs", name, "--follow", *where).stdout.count("hello") == 2
    view = json.loads(cli(node, "status", name, "--format", "json", *where).stdout)
    assert (view["state"], [w["phase"] for w in view["workers"]]) == (
        "Succeeded",
        ["Succeeded"] * 2,
    )
