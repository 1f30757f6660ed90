"""`queue_timeout` against a real API server. With no node, the tests write what a kubelet would.

The Job controller is real. For the other backends the tests write the status too.
"""

from __future__ import annotations

import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import cache

import pytest

from kfp_resources import ResourceError
from kfp_resources.jobs import Job
from kfp_resources.jobs.backends import NAMES, backend_named
from kfp_resources.jobs.supervisor import Monitor
from kfp_resources.kube import connect
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import launch, printed_rules, shell
from tests.jobs import support

PAIR = Job("pair", [shell("true", replicas=2)])
AT_ONCE = 1e-9
IDLE = {"name": "worker", "ready": 0, "succeeded": 0, "failed": 0, "active": 1, "suspended": 0}
# What each controller keeps of workers whose pods are gone.
STARTED = [
    ("jobset", {"replicatedJobsStatus": [IDLE | {"ready": 1}]}),
    ("jobset", {"replicatedJobsStatus": [IDLE], "restarts": 1}),
    ("volcano", {"succeeded": 1}),
    ("volcano", {"retryCount": 1}),
    ("volcano", {"conditions": [{"status": "Running"}, {"status": "Pending"}]}),
    ("pytorchjob", {"replicaStatuses": {"Worker": {"succeeded": 1}}}),
    ("pytorchjob", {"conditions": [{"type": "Running", "status": "False"}]}),
    ("trainjob", {"jobsStatus": [IDLE | {"name": "node", "ready": 1}]}),
    ("trainjob", {"jobsStatus": [IDLE | {"name": "model-initializer", "succeeded": 1}]}),
]


class Survived(Exception):
    """The monitor has passed the timeout without deleting the job."""


@cache
def load_crds(api, backend):
    api.load_crds({"pytorchjob": "kubeflow", "trainjob": "trainer"}.get(backend, backend))


@pytest.fixture
def submit(api, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))

    def submit(backend="job"):
        if backend != "job":
            load_crds(api, backend)
        return support.submit(connect(namespace=api.namespace()), PAIR, backend)

    return submit


def assert_survives(handle):
    """A new monitor, as after a restart, knows only what the cluster tells it."""

    def stop(status):
        raise Survived

    with pytest.raises(Survived):
        Monitor(handle, print).wait(AT_ONCE, stop)
    assert handle.status().state != "Deleted"


def pods_of(api, handle):
    wait_until(lambda: len(handle.status().workers) == 2, "the pods")
    wait_until(lambda: handle.manifest()["status"].get("active") == 2, "their count")
    return [worker.name for worker in handle.status().workers]


def set_phase(api, handle, pod, phase):
    ready = [{"type": "Ready", "status": str(phase == "Running")}]
    status = {"status": {"phase": phase, "conditions": ready}}
    api.patch("Pod", f"{pod}/status", status, handle.api.namespace)


@pytest.mark.parametrize("backend", NAMES)
def test_job_that_never_started_is_deleted(submit, backend):
    handle = submit(backend)

    with pytest.raises(ResourceError, match="did not start within"):
        Monitor(handle, print).wait(AT_ONCE)

    assert handle.status().state == "Deleted"


@pytest.mark.parametrize(("other", "state"), [("Running", "Running"), ("Pending", "Pending")])
def test_finished_worker_counts_after_its_pod_is_collected(api, submit, other, state):
    handle = submit()
    first, second = pods_of(api, handle)
    set_phase(api, handle, second, other)
    set_phase(api, handle, first, "Succeeded")
    wait_until(lambda: handle.manifest()["status"].get("succeeded"), "the worker to be counted")
    api.delete("Pod", first, handle.api.namespace)

    wait_until(lambda: handle.status().state == state, f"the job to be {state}", timeout=10)
    assert [worker.name for worker in handle.status().workers] == [second]
    assert_survives(handle)


def test_one_running_worker_is_a_start(api, submit):
    handle = submit()
    set_phase(api, handle, pods_of(api, handle)[0], "Running")

    assert_survives(handle)


@pytest.mark.parametrize(("backend", "status"), STARTED)
def test_the_jobs_own_status_shows_a_start(api, submit, backend, status):
    handle = submit(backend)
    resource = backend_named(backend).resource
    kind = f"{resource.kind}.{resource.group}"
    api.patch(kind, f"{handle.name}/status", {"status": status}, handle.api.namespace)

    assert_survives(handle)


def test_job_that_changed_since_the_poll_is_not_deleted(api, submit):
    handle = submit()
    polled = handle.manifest()
    api.patch("Job", handle.name, {"metadata": {"labels": {"a": "b"}}}, handle.api.namespace)

    assert not handle.delete(if_still=polled)
    assert handle.status().state == "Pending"


@pytest.mark.parametrize("was_suspended", [True, False])
def test_restarted_launcher_spares_a_job_that_may_have_run(api, was_suspended):
    namespace = api.namespace()
    kubeconfig = api.kubeconfig_for(namespace, printed_rules(PAIR, "job"))
    with launch(kubeconfig, PAIR) as first:
        (service,) = wait_until(lambda: api.list("Service", namespace), "the job")
        first.kill()
    name = service["metadata"]["name"]
    if was_suspended:
        api.patch("Job", name, {"spec": {"suspend": True}}, namespace)

    with launch(kubeconfig, replace(PAIR, queue_timeout=0.001)) as second:
        assert "Resumed" in second.stdout.readline()
        assert f"Job {name} is " in second.stdout.readline()
        with suppress(subprocess.TimeoutExpired):
            second.wait(2 if was_suspended else 60)
        is_kept = bool(api.find("Job", name, namespace))
        second.kill()

    assert is_kept == was_suspended


def test_a_long_wait_for_the_first_worker_is_told_once(api, submit, monkeypatch):
    monkeypatch.setattr("kfp_resources.jobs.supervisor._LONG_WAIT", 0.5)
    handle, lines, polls = submit(), [], []

    def start_then_stop(status):
        polls.append(status)
        if len(polls) == 2:
            set_phase(api, handle, pods_of(api, handle)[0], "Running")
        elif len(polls) == 4:
            raise Survived

    with pytest.raises(Survived):
        Monitor(handle, lines.append).wait(each_poll=start_then_stop)

    assert sum(line.startswith(f"Job {handle.name} has waited ") for line in lines) == 1
