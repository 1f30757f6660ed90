"""The launcher against the real Kubeflow Trainer."""

from __future__ import annotations

import json

import pytest

from kfp_resources.jobs import Job, Role
from samples.distributed_job import ALL_REDUCE
from tests.cluster.harness import images, job_systems
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import LINGER, LauncherPod, cli, shell, until_released

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("trainer")]

NO_GPUS = {"nvidia.com/gpu": "0", "amd.com/gpu": "0"}


def test_plain_torchrun_all_reduces(node):
    command = ["torchrun", "--no-python", "python", "-c", ALL_REDUCE]
    role = Role("my_role", images.TORCH, command, 2, cpu=(2, None), memory="2Gi", shm=True)

    launcher = LauncherPod.start(node, Job("x" * 80, [role]), "trainjob")

    assert "[my-role-0] rank 0 of 2: the sum is 3" in launcher.ends("Succeeded")
    where = ["--namespace", launcher.namespace]
    (listed,) = json.loads(cli(node, "list", "--format", "json", *where).stdout)
    assert (listed["backend"], listed["state"], listed["replicas"]) == ("trainjob", "Succeeded", 2)
    assert "rank 1 of 2" in cli(node, "logs", listed["name"], "--index", 1, *where).stdout


def test_failure_in_a_namespaces_own_runtime(node):
    namespace = node.namespace()
    node.create(job_systems.torch_runtime("TrainingRuntime", "once", backoffLimit=0), namespace)
    script = f'if [ "$RANK" = 1 ]; then echo the disk is full; sleep 3; exit 7; fi; {LINGER}'
    job = Job("doomed", [shell(script, replicas=2)], runtime="TrainingRuntime/once")

    log = LauncherPod.start(node, job, "trainjob", namespace).ends("Failed")

    report = log.partition(": Failed: ")[2]
    assert all(text in report for text in ("worker-1", "exit code 7", "the disk is full")), log


def test_trainers_own_runtime_restarts_workers_before_it_fails(node):
    job = Job("doomed", [shell("echo no data; sleep 1; exit 7", replicas=6)])

    report = LauncherPod.start(node, job, "trainjob").ends("Failed").partition(": Failed: ")[2]

    assert "exit code 7" in report and "no data" in report, report


def test_an_mpi_runtime_has_its_launcher_patched_and_gives_no_gpus(node):
    """The launcher's Role lets it read a namespace's runtime, and not the cluster's."""
    namespace, sizes = node.namespace(), {"limits": {"nvidia.com/gpu": "2"}}
    node.create(job_systems.mpi_runtime("TrainingRuntime", "mpi", sizes), namespace)
    node.create(job_systems.mpi_runtime("ClusterTrainingRuntime", namespace, sizes))
    node.create(job_systems.torch_runtime("ClusterTrainingRuntime", f"{namespace}-torch"))
    role, gate = until_released(node, 'echo "rank ${RANK:-unset}"', replicas=2, memory="64Mi")
    runtimes = {"TrainingRuntime/mpi": "unset", namespace: "unset", f"{namespace}-torch": "0"}

    launchers = [
        LauncherPod.start(node, Job(f"j{i}", [role], runtime=runtime), "trainjob", namespace)
        for i, runtime in enumerate(runtimes)
    ]
    for launcher in launchers:
        launcher.says("[worker-0] started", timeout=45)
    pods = node.list("Pod", namespace, labels="kfp-resources/job")
    gate.touch()

    limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods]
    assert limits == [{"memory": "64Mi", **NO_GPUS}] * 6
    for launcher, rank in zip(launchers, runtimes.values(), strict=True):
        assert f"[worker-0] rank {rank}" in launcher.ends("Succeeded")


def test_missing_runtime_is_named(node):
    job = Job("lost", [shell("true")], runtime="nowhere")

    log = LauncherPod.start(node, job, "trainjob").ends("Failed")

    assert "'nowhere' not found" in log.replace('"', "'")  # Trainer's webhook, or Kueue's.


def test_pods_get_their_settings_and_a_stop_deletes_them(node):
    role = shell(
        f"grep CapEff /proc/self/status; {LINGER}",
        memory="64Mi",
        node_selector={"kubernetes.io/os": "linux"},
        tolerations=[{"key": "gpu", "operator": "Exists"}],
        security_context={"capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]}},
    )
    launcher = LauncherPod.start(node, Job("endless", [role]), "trainjob")
    launcher.says("] started")
    (pod,) = node.list("Pod", launcher.namespace, labels="kfp-resources/job")

    assert f"CapEff:\t{1 << 14:016x}" in launcher.log
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert {"key": "gpu", "operator": "Exists"} in pod["spec"]["tolerations"]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"memory": "64Mi", **NO_GPUS}

    node.delete("Pod", launcher.name, launcher.namespace)

    wait_until(lambda: not node.list("Pod", launcher.namespace), "the pods to go")
    assert node.list("TrainJob", launcher.namespace) == []


def test_job_over_kueues_quota_waits_and_then_runs(kueue, node):
    namespace = node.namespace()
    queue = kueue.queue(namespace, {"cpu": "1"})
    job = Job("queued", [shell("echo ran", replicas=2, cpu=1)], queue=queue)

    launcher = LauncherPod.start(node, job, "trainjob", namespace)
    launcher.says("insufficient quota for cpu")
    kueue.set_quota(queue, {"cpu": "2"})

    assert launcher.ends("Succeeded").count("] ran") == 2
