"""What `set_retry` does for a job step behind KFP 2.17, which retries only on Argo's Error."""

import pytest
from kfp import dsl

from kfp_resources import Job, job_op
from kfp_resources.jobs.launcher import STEP
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import shell, until_released

pytestmark = pytest.mark.node


def start(kfp, name, role):
    @dsl.pipeline(name=f"retried-{name}")
    def pipeline():
        job_op(Job(name, [role])).set_retry(1)

    return kfp.submit(pipeline)


def launcher(run, attempt):
    """Argo's node for an attempt, once that shows its worker's log."""

    def started():
        nodes = run.nodes()
        return len(nodes) > attempt and "] started" in run.logs() and nodes[attempt]

    return wait_until(started, f"attempt {attempt}", timeout=120, explain=run.describe)


def jobs(kfp, name):
    return kfp.node.list("Job", kfp.namespace, labels=f"kfp-resources/name={name}")


def test_only_a_launcher_whose_pod_is_lost_is_retried(kfp):
    waiting, gate = until_released(kfp.node)
    lost, drained = start(kfp, "lost", waiting), start(kfp, "drained", waiting)
    failing = start(kfp, "failing", shell("exit 3"))

    steps = set()
    for attempt in range(3):  # The third is the site's own retry, one level up.
        node = launcher(lost, attempt)
        (job,) = jobs(kfp, "lost")
        steps.add(job["metadata"]["labels"][STEP])
        if attempt < 2:
            lost.lose(node)
        if attempt == 0:
            launcher(drained, 0)
            kfp.node.delete("Pod", drained.pods()[0]["metadata"]["name"], kfp.namespace)
    gate.touch()

    assert lost.wait().state == "SUCCEEDED", lost.describe()
    assert node["name"].endswith(".lost(1).executor(0)")
    assert len(steps) == 1  # So each launcher would have found a job that the last had left.
    assert (drained.wait().state, len(drained.nodes()), jobs(kfp, "drained")) == ("FAILED", 1, [])
    assert (failing.wait().state, len(failing.nodes())) == ("FAILED", 1)
    (warning,) = failing.plan()["problems"]
    assert "retry only a pod that is lost" in warning["message"]
