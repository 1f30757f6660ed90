"""Each job system's real controller runs a job on the test node."""

from __future__ import annotations

import pytest

from tests.cluster.harness import images
from tests.cluster.harness.cluster import has_condition, manifest
from tests.cluster.harness.job_systems import JOBSET, PYTORCH_JOB, VOLCANO_JOB, Kueue, Volcano
from tests.cluster.harness.node import Node
from tests.cluster.harness.waiting import wait_until

pytestmark = pytest.mark.node


def template(script="true", name="main"):
    container = {
        "name": name,
        "image": images.BUSYBOX,
        "command": ["sh", "-c", script],
        "resources": {"requests": {"cpu": "1"}},
    }
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    return {"spec": spec}


def wait_for(node: Node, namespace, kind, holds):
    return wait_until(
        lambda: next(filter(holds, node.list(kind, namespace)), None),
        f"the {kind}",
        explain=lambda: f"{node.list(kind, namespace)}\n{node.events(namespace)}",
    )


def test_jobset_gets_its_defaults_and_completes(jobset, node: Node):
    namespace = node.namespace()
    workers = {"name": "workers", "template": {"spec": {"template": template()}}}

    node.create(manifest(JOBSET, "JobSet", "set", spec={"replicatedJobs": [workers]}), namespace)

    done = wait_for(node, namespace, "JobSet", lambda job: has_condition(job, "Completed"))
    assert done["spec"]["network"]["enableDNSHostnames"]


def test_pytorchjob_tells_its_worker_the_master(training_operator, node: Node):
    namespace = node.namespace()
    replicas = {
        "Master": {"replicas": 1, "template": template("sleep 600", "pytorch")},
        "Worker": {"replicas": 1, "template": template("echo $MASTER_ADDR", "pytorch")},
    }

    job = manifest(PYTORCH_JOB, "PyTorchJob", "torch", spec={"pytorchReplicaSpecs": replicas})
    node.create(job, namespace)

    worker = wait_for(node, namespace, "Pod", lambda pod: pod["status"]["phase"] == "Succeeded")
    assert node.logs(worker["metadata"]["name"], namespace) == "torch-master-0\n"
    node.delete("Namespace", namespace)


def test_kueue_holds_an_elastic_job_to_its_quota(kueue: Kueue, node: Node):
    namespace = node.namespace()
    queue = kueue.queue(namespace, {"cpu": "1"})
    size = {"parallelism": 1, "completions": 1, "completionMode": "Indexed"}
    job = manifest("batch/v1", "Job", "elastic", spec={**size, "template": template("sleep 600")})
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": queue}
    job["metadata"]["annotations"] = {"kueue.x-k8s.io/elastic-job": "true"}

    assert node.create(job, namespace)["spec"]["suspend"]
    wait_for(node, namespace, "Job", lambda job: job["status"].get("ready") == 1)

    node.patch("Job", "elastic", {"spec": {"parallelism": 2, "completions": 2}}, namespace)
    wait_for(node, namespace, "Pod", lambda pod: pod["spec"].get("schedulingGates"))

    kueue.set_quota(queue, {"cpu": "2"})
    wait_for(node, namespace, "Job", lambda job: job["status"].get("ready") == 2)
    node.delete("Namespace", namespace)


def test_kueue_suspends_jobsets_and_pytorchjobs(kueue: Kueue, node: Node):
    jobs = [{"name": "workers", "template": {"spec": {"template": template()}}}]
    replicas = {"Worker": {"replicas": 1, "template": template(name="pytorch")}}
    job_set = manifest(JOBSET, "JobSet", "set", spec={"replicatedJobs": jobs})
    torch = manifest(PYTORCH_JOB, "PyTorchJob", "torch", spec={"pytorchReplicaSpecs": replicas})
    for job in (job_set, torch):
        job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "any"}

    assert node.dry_run(job_set).object["spec"]["suspend"]
    assert node.dry_run(torch).object["spec"]["runPolicy"]["suspend"]


def test_volcano_holds_a_gang_until_its_queue_has_room(volcano: Volcano, node: Node):
    namespace = node.namespace()
    queue = volcano.queue({"cpu": "1"})
    spec = {"queue": queue, "tasks": [{"name": "worker", "replicas": 2, "template": template()}]}

    node.create(manifest(VOLCANO_JOB, "Job", "gang", spec=spec), namespace)

    wait_for(node, namespace, "Event", lambda event: event["reason"] == "Unschedulable")
    assert node.list("Pod", namespace) == []

    volcano.set_quota(queue, {"cpu": "2"})
    wait_for(
        node,
        namespace,
        "Job.batch.volcano.sh",
        lambda job: job["status"]["state"]["phase"] == "Completed",
    )
    assert [pod["status"]["phase"] for pod in node.list("Pod", namespace)] == ["Succeeded"] * 2
