"""job_op under the real Argo controller."""

from __future__ import annotations

from collections import Counter

import pytest
from kfp import dsl

from kfp_resources import Elastic, Job, job_op, quantity
from kfp_resources.jobs.launcher import STEP
from tests.cluster.harness.argo import SERVICE_ACCOUNT
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import LINGER, printed_rules, shell
from tests.support import both_modes, compiled, producer, report

pytestmark = pytest.mark.node


@pytest.fixture
def namespace(argo):
    name = argo.namespace()
    elastic = Job("any", [shell("true")], elastic=Elastic(1, 2))
    argo.node.service_account(SERVICE_ACCOUNT, name, printed_rules(elastic, "job"))
    return name


@both_modes
def test_output_sizes_the_job_and_its_outputs_go_on(argo, launcher_image, namespace, mode):
    def pipeline(note: str = ""):
        shards = producer({"shards": "7"})().output
        worker = shell('echo "$RANK: $NOTE"', replicas=quantity(shards) / 4, env={"NOTE": note})
        step = job_op(Job("train", [worker]))
        report(f"{step.outputs['name']} {step.outputs['state']}")

    workflow = compiled(pipeline, mode, launcher_image=launcher_image)
    run = argo.run(workflow, {"note": 'a "b" `c` $(RANK) \''}, namespace=namespace)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    assert '[worker-1] 1: a "b" `c` $(RANK) \'' in argo.logs(run, "train")
    (job,) = argo.node.list("Job", namespace)
    assert f"{job['metadata']['name']} Succeeded" in argo.logs(run, "report")
    argo.node.delete("Workflow", run["metadata"]["name"], namespace)
    wait_until(lambda: not argo.node.list("Job", namespace), "the job to go with its run")


@both_modes
@pytest.mark.parametrize("changes", [None, {"shutdown": "Terminate"}], ids=["as KFP", "as Argo"])
def test_stopping_the_run_deletes_the_job(argo, launcher_image, namespace, mode, changes):
    def pipeline():
        job_op(Job("train", [shell(LINGER)]))

    run = argo.submit(compiled(pipeline, mode, launcher_image=launcher_image), namespace=namespace)
    wait_until(lambda: argo.node.list("Service", namespace), "the job")

    argo.stop(run, changes)

    assert argo.wait(run)["status"]["phase"] == "Failed"
    wait_until(lambda: not argo.node.list("Job", namespace), "the job to go", timeout=90)


def test_each_item_and_retry_gets_a_job_and_the_step_says_why_it_failed(argo, namespace):
    def pipeline():
        with dsl.ParallelFor([3, 4]) as code:
            job_op(Job("train", [shell(f"echo bad luck; exit {code}")])).set_retry(1)

    run = argo.run(compiled(pipeline), namespace=namespace)

    steps = Counter(job["metadata"]["labels"][STEP] for job in argo.node.list("Job", namespace))
    assert list(steps.values()) == [2, 2], argo.describe(run)  # By this a retry finds its job.
    assert all("bad luck" in step["message"] for step in argo.steps(run, "train"))


def test_elastic_step_leaves_its_table_for_the_ui(argo, namespace):
    def pipeline(most: int = 2):
        worker = shell("for i in `seq 200`; do echo took 0.5; sleep 0.1; done")
        job_op(Job("train", [worker], elastic=Elastic(1, most, pattern="took (.*)", window=3)))

    run = argo.run(compiled(pipeline), namespace=namespace)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    (step,) = argo.steps(run, "train")
    (view,) = [a for a in step["outputs"]["artifacts"] if a["name"] == "mlpipeline-ui-metadata"]
    assert view["s3"]["key"]
    assert "| 1 | 2 |" in argo.logs(run, "train")
