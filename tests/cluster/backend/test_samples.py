"""Every sample, compiled by the command line and submitted as it is."""

from pathlib import Path

import pytest

from tests.cluster.backend.steps import MI
from tests.cluster.harness import images
from tests.cluster.harness.argo import SERVICE_ACCOUNT
from tests.cluster.harness.cluster import manifest, rule
from tests.cluster.harness.job_systems import Volcano
from tests.cluster.harness.kfp_runs import IS_KFP2
from tests.cluster.harness.planned import assert_as_planned, sizes
from tests.cluster.harness.programs import controller

pytestmark = pytest.mark.node

FOLDER = Path(__file__).parents[3] / ("samples/kfp2" if IS_KFP2 else "samples")
WITH_JOBS = ("distributed_job", "elastic_training", "torchx_ddp")
APART = (*WITH_JOBS, "fine_tune")  # That one needs a policy, and a node with its labels.

only_kfp1 = pytest.mark.skipif(IS_KFP2, reason="the sample is for KFP 1.8")


def submit(kfp, name, parameters=None):
    return kfp.submit(kfp.compile(FOLDER / f"{name}.py"), parameters)


def assert_workers_as_planned(run, workers, count):
    (job,) = [o["manifest"] for o in run.plan("--run")["objects"] if o["manifest"]["kind"] == "Job"]
    spec = job["spec"].get("tasks", [job["spec"]])[0]["template"]["spec"]
    name = spec["containers"][0]["name"]
    assert [sizes(pod["spec"], name) for pod in workers] == [sizes(spec, name)] * count


def test_samples_of_steps(kfp):
    names = [file.stem for file in FOLDER.glob("*.py") if file.stem not in APART]
    runs = {name: submit(kfp, name) for name in sorted(names)}

    for run in runs.values():
        assert_as_planned(run)
        assert not [name for name, _ in run.steps_and_pods() if name.startswith("sizes-for-")]
    assert f"1 threads, {192 * MI} bytes" in runs["formula"].logs("index")


def test_distributed_job(kfp):
    trainer = images.torch_image().with_files({"/train.py": "print('trained')"})
    kfp.node.add_image(trainer, "example.com/trainer:1")

    run = submit(kfp, "distributed_job")

    assert_as_planned(run)
    assert_workers_as_planned(run, run.workers(), count=1 if IS_KFP2 else 2)
    assert "ended as Succeeded" in run.logs("report")


@only_kfp1
def test_elastic_training(kfp):
    kfp.node.add_volume()
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    kfp.node.create(
        manifest("v1", "PersistentVolumeClaim", "checkpoints", spec=claim), kfp.namespace
    )

    run = submit(kfp, "elastic_training", {"steps": 10})

    assert_as_planned(run)
    assert_workers_as_planned(run, run.workers(), count=1)
    assert "done at step 10" in run.logs("elastic-training")


@only_kfp1
def test_torchx_ddp(kfp):
    for name in Volcano.PROGRAMS:
        controller(name)
    Volcano(kfp.node).start()
    kfp.node.service_account(
        SERVICE_ACCOUNT, kfp.namespace, [rule("batch.volcano.sh", "jobs", "*")]
    )

    run = submit(kfp, "torchx_ddp")

    assert_as_planned(run)
    workers = kfp.node.list("Pod", kfp.namespace, labels="volcano.sh/job-name")
    assert_workers_as_planned(run, workers, count=2)
