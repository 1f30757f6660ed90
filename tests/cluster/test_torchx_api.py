"""TorchX's manifests and the scheduler, against a real API server with no job controllers."""

from __future__ import annotations

import pytest
from torchx import specs
from torchx.components import utils
from torchx.runner import get_runner
from torchx.schedulers.api import Stream

from kfp_resources import ResourceError
from kfp_resources.jobs.backends import NAMES
from kfp_resources.torchx import container_from_app, job_from_app, resource_from_app
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.job_systems import KUEUE
from tests.cluster.harness.waiting import wait_until
from tests.jobs.support import render
from tests.support import both_modes, load_sample, planned
from tests.torchx.support import app_of, role, torchx_cli, torchx_ddp

EVERYTHING = role(
    "My_Trainer (β)",
    args=["${app_id}", "$$HOME", "yes"],
    env={"NODE": "[FIELD_PATH]spec.nodeName", "ON": "on"},
    resource=specs.Resource(1.001, 1, 64, {"node.kubernetes.io/instance-type": "a"}, {"a.io/b": 1}),
    port_map={"ui": 80},
    max_retries=2,
    retry_policy=specs.RetryPolicy.REPLICA,
    mounts=[specs.BindMount("/a", "/a", True), specs.VolumeMount("claim", "/b")],
)
APPS = {
    "echo": utils.echo(num_replicas=2),
    "ddp": torchx_ddp(j="2x2"),
    "everything": app_of(EVERYTHING, name="9 lives! " * 10),
    "two roles": app_of(role("first"), role(num_replicas=2, max_retries=1)),
}


@pytest.fixture(scope="module")
def cluster(api):
    api.load_crds("jobset", "kubeflow-pytorchjob", "kueue", "volcano", "trainer-trainjob")
    return api


@pytest.fixture
def namespace(cluster, monkeypatch):
    """A namespace with the LocalQueue `q`."""
    name = cluster.namespace()
    cluster.create(manifest(KUEUE, "LocalQueue", "q", spec={"clusterQueue": "all"}), name)
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    return name


def accepts(cluster, *manifests):
    for each in manifests:
        verdict = cluster.dry_run(each, "default")
        assert verdict.object, verdict


@pytest.mark.parametrize("name", APPS)
def test_job_passes_a_strict_dry_run_on_each_backend(cluster, name):
    # Only an Indexed Job and a TrainJob have one role, and a TrainJob takes no retries.
    refusing = {"everything": {"trainjob"}, "two roles": {"job", "trainjob"}}.get(name, set())
    for backend in set(NAMES) - refusing:
        accepts(cluster, *render(job_from_app(APPS[name], queue="q"), backend))


@pytest.mark.parametrize("app", [*APPS.values(), torchx_ddp(j="1:2x1")], ids=[*APPS, "range"])
def test_resource_step_and_scheduler_pass_a_strict_dry_run(cluster, app):
    (job,) = planned(lambda: resource_from_app(app, "q", "account")).objects
    pods = [{"spec": task["template"]["spec"]} for task in job.manifest["spec"]["tasks"]]
    request = get_runner().dryrun(app, "kueue_job", {"local_queue": "q"}).request

    cluster.service_account("account", "default")
    accepts(cluster, job.manifest, *request.manifests)
    accepts(cluster, *(manifest("v1", "Pod", "worker") | pod for pod in pods))


@both_modes
def test_sample_and_container_pass_a_strict_dry_run(cluster, mode):
    outputs = {"measure.nodes": "2", "measure.megabytes": "2048"}
    (job,) = planned(load_sample("torchx_ddp"), mode, outputs=outputs).objects
    (pod,) = planned(lambda: container_from_app(APPS["everything"]), mode).pods

    cluster.service_account("pipeline-runner", "default")
    accepts(cluster, job.manifest, manifest("v1", "Pod", "step", spec=pod.spec))


def test_run_status_list_and_cancel(cluster, namespace, tmp_path):
    (tmp_path / ".torchxconfig").write_text(f"[kueue_job]\nnamespace={namespace}\nlocal_queue=q\n")

    def torchx(*arguments):
        result = torchx_cli(*arguments, kubeconfig=cluster.kubeconfig, folder=tmp_path)
        return result.stdout + result.stderr

    started = torchx("run", "-s", "kueue_job", "dist.ddp", "-j", "2x1", "--script", "my_train.py")
    (job,) = cluster.list("Job.batch", namespace)
    handle = f"kueue_job://torchx/{namespace}:{job['metadata']['name']}"
    assert all(text in started for text in (handle, "Suspended", "my_train[1]:PENDING")), started
    assert handle in torchx("list", "-s", "kueue_job")

    cluster.patch("Job.batch", job["metadata"]["name"], {"spec": {"suspend": False}}, namespace)
    assert "Resumed: admitted from the queue 'q'" in torchx("status", handle)

    torchx("cancel", handle)
    assert get_runner().status(handle) is None
    wait_until(lambda: not cluster.list("Job.batch", namespace), "the job to go")


def test_changes_to_a_dry_run_are_submitted_and_described(cluster, namespace):
    runner = get_runner()
    preview = runner.dryrun(APPS["ddp"], "kueue_job", {"local_queue": "q", "namespace": namespace})
    preview.request.resource["spec"]["activeDeadlineSeconds"] = 99

    handle = runner.schedule(preview)

    assert cluster.list("Job.batch", namespace)[0]["spec"]["activeDeadlineSeconds"] == 99
    (seen,) = get_runner().describe(handle).roles
    assert (seen.name, seen.num_replicas, seen.resource) == ("train", 2, specs.Resource(2, 0, 1024))
    assert list(runner.log_lines(handle, "train", 1)) == []
    with pytest.raises(ResourceError, match=r"no replica 2 of 'train'. Use train \(0 to 1\)"):
        runner.log_lines(handle, "train", 2)
    with pytest.raises(ResourceError, match="stdout and stderr as one log"):
        runner.log_lines(handle, "train", 0, streams=Stream.STDOUT)


def test_missing_queue_is_named(cluster, namespace):
    with pytest.raises(ResourceError, match="there is no LocalQueue 'other'"):
        get_runner().run(
            utils.echo(), "kueue_job", {"local_queue": "other", "namespace": namespace}
        )

    assert not cluster.list("Job.batch", namespace)
