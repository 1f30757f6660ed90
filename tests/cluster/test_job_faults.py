"""Jobs on a real API server, behind a connection that gives some false answers."""

from __future__ import annotations

from dataclasses import replace

import pytest

from kfp_resources.errors import ApiError
from kfp_resources.jobs import Job, launcher
from kfp_resources.jobs.step import launcher_step
from kfp_resources.kube.api import Api
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import Proxy, shell
from tests.jobs import support

PLAIN = Job("plain", [shell("true")])


@pytest.fixture
def through(api):
    return Api(Proxy(api), api.namespace(), patience=0)


def test_false_404_is_not_a_deletion(api, through):
    handle = support.submit(through, PLAIN)
    through.transport.fault = lambda method, path: f"/jobs/{handle.name}" in path and 404

    assert handle.status().state == "Pending"
    with pytest.raises(ApiError):
        handle.delete()

    api.delete("Job", handle.name, through.namespace)
    wait_until(lambda: handle.status().state == "Deleted", "the job to go")


def test_outage_before_the_service_names_the_job(api, through):
    through.transport.fault = lambda method, path: "/services" in path and 503

    with pytest.raises(ApiError, match="job cancel mine"):
        support.submit(through, PLAIN, name="mine")

    assert api.find("Job", "mine", through.namespace)


def test_launcher_that_gives_up_leaves_its_job(api, through, monkeypatch, capfd):
    def fault(method, path):
        is_submitted = any("/services" in each for each in through.transport.paths)
        return is_submitted and method == "GET" and 503

    through.transport.fault = fault
    monkeypatch.setattr(launcher, "find_cluster", lambda prefer_pod: through)
    monkeypatch.setattr(launcher, "_PATIENCE", 0)
    monkeypatch.setattr(launcher, "_SIGNALS", ())

    assert launcher.main(launcher_step(PLAIN).args({}, {}, "run", "pod")) == 1

    (job,) = api.list("Job", through.namespace)
    assert f"The job {job['metadata']['name']} is left as it is" in capfd.readouterr().out


def test_only_the_jobs_own_events_are_read(api, through):
    api.quota("none", through.namespace, hard={"pods": "0"})
    handle = support.submit(through, PLAIN)

    wait_until(lambda: "quota" in handle.status().reason, "the reason")

    listed = [path for path in through.transport.paths if "/events" in path]
    assert listed and all(f"involvedObject.name%3D{handle.name}" in path for path in listed)


def test_job_that_kueue_does_not_manage_says_why(api, through):
    api.load_crds("kueue", "kubeflow")
    queue = manifest("kueue.x-k8s.io/v1beta2", "LocalQueue", "q", spec={"clusterQueue": "q"})
    api.create(queue, through.namespace)

    handle = support.submit(through, replace(PLAIN, queue="q"), "pytorchjob")

    assert "add kubeflow.org/pytorchjob to integrations.frameworks" in handle.status().reason
