"""Each backend's side of its system's contract. tests/cluster runs them for real."""

from __future__ import annotations

import re
import subprocess

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.jobs import Elastic, Job
from kfp_resources.jobs.backends import NAMES, backend_named
from kfp_resources.jobs.step import launcher_step
from tests.jobs.support import env, expand, job, launched, pod_specs, role, run_time

KUEUE = ("job", "jobset", "pytorchjob")
RESIZABLE = ("job", "volcano", "pytorchjob")


@pytest.mark.parametrize("backend", NAMES)
def test_workers_learn_their_place_before_their_own_variables(backend):
    manifest = launched(job(replicas=3, env={"ID": "$(JOB_NAME)-$(REPLICA_INDEX)"}), backend)[0]
    variables = env(pod_specs(manifest, backend)[0])

    assert variables["JOB_NAME"] == manifest["metadata"]["name"]
    assert variables["WORLD_SIZE"] == variables["PET_NNODES"] == "3"
    assert variables["RANK"] == variables["PET_NODE_RANK"] == variables["REPLICA_INDEX"]
    assert variables["MASTER_ADDR"] == variables["PET_MASTER_ADDR"]
    assert variables["MASTER_ADDR"].startswith(variables["JOB_NAME"])
    assert list(variables)[-1] == "ID"


def test_own_master_port_reaches_torchrun():
    variables = env(pod_specs(launched(job(env={"MASTER_PORT": 1234}))[0])[0])

    assert expand(variables["PET_MASTER_PORT"], variables) == "1234"


def test_volcano_adds_up_ranks_across_roles():
    roles = [role("a", replicas=2), role("b"), role("c", ["printenv", "PET_NODE_RANK"], replicas=2)]
    _, single, last = pod_specs(launched(Job("j", roles), "volcano")[0], "volcano")
    variables = {
        "RANK_OFFSET": env(last)["RANK_OFFSET"],
        "REPLICA_INDEX": "1",
        "PATH": "/usr/bin:/bin",
    }

    command = [expand(word, variables) for word in last["containers"][0]["command"]]

    assert env(single)["RANK"] == "2"
    assert subprocess.check_output(command, env=variables, text=True) == "4\n"


@pytest.mark.parametrize("backend", NAMES)
@pytest.mark.parametrize("name", ["x" * 200, "3D U_Net", "訓練", "a" * 14 + "-b"])
def test_names_fit_at_any_replica_count(backend, name):
    definition = Job(name, [role("Parameter_Server" * 5, replicas=100_000)])

    manifest = launched(definition, backend)[0]

    role_name = env(pod_specs(manifest, backend)[0])["ROLE_NAME"]
    longest = f"{manifest['metadata']['name']}-{role_name}-0-99999-abcde"
    assert re.fullmatch("[a-z][-a-z0-9]{1,62}", longest)


def test_role_with_no_workers_is_left_out():
    definition = Job("j", [role("server", replicas=run_time("n")), role("worker", replicas=2)])

    (task,) = launched(definition, "volcano", n="0")[0]["spec"]["tasks"]

    assert "-worker-0." in env(task["template"]["spec"])["MASTER_ADDR"]


@pytest.mark.parametrize("backend", KUEUE)
def test_queue_is_kueues(backend):
    manifest = launched(Job("j", [role()], queue="q", priority_class="high"), backend)[0]

    labels = manifest["metadata"]["labels"]
    assert (labels["kueue.x-k8s.io/queue-name"], labels["kueue.x-k8s.io/priority-class"]) == (
        "q",
        "high",
    )
    assert manifest["spec"].get("runPolicy", manifest["spec"])["suspend"]
    assert "priorityClassName" not in pod_specs(manifest, backend)[0]


def test_volcano_is_a_gang_in_its_own_queue():
    roles = [role("a"), role("b", replicas=3)]

    manifest = launched(Job("j", roles, 2, queue="q", priority_class="high"), "volcano")[0]

    spec = manifest["spec"]
    assert (spec["queue"], spec["priorityClassName"]) == ("q", "high")
    assert (spec["minAvailable"], spec["maxRetry"]) == (4, 3)
    assert "kueue" not in str(manifest)


@pytest.mark.parametrize("backend", RESIZABLE)
def test_elastic_sets_up_torchrun_and_starts_at_the_minimum(backend):
    elastic = Elastic(run_time("low"), run_time("high"), nproc_per_node=4, max_restarts=7)

    manifest = launched(Job("j", [role()], elastic=elastic), backend, low="2", high="5")[0]

    ((replicas, template),) = backend_named(backend).templates(manifest)
    variables = env(template["spec"])
    assert (replicas, variables["PET_NNODES"]) == (2, "2:5")
    assert (variables["PET_NPROC_PER_NODE"], variables["PET_MAX_RESTARTS"]) == ("4", "7")
    assert variables["PET_RDZV_ENDPOINT"] == variables["MASTER_ADDR"] + ":29400"


def test_own_rendezvous_reaches_the_training_operator():
    elastic = Elastic(1, 2, rdzv_backend="etcd-v2", rdzv_endpoint="etcd.store")

    policy = launched(Job("j", [role()], elastic=elastic), "pytorchjob")[0]["spec"]["elasticPolicy"]

    assert (policy["rdzvHost"], policy["rdzvPort"]) == ("etcd.store", 2379)
    assert "rdzvConf" not in policy


@pytest.mark.parametrize(
    ("backend", "settings", "words"),
    [
        ("slurm", {}, "'slurm' is not a backend"),
        ("job", {"roles": [role("a"), role("b")]}, "cannot run 2 roles"),
        ("jobset", {"elastic": Elastic(1, 2)}, "cannot resize"),
        ("pytorchjob", {"elastic": Elastic(1, 2), "queue": run_time("q")}, "under Kueue"),
        ("pytorchjob", {"roles": [role("a", replicas=2), role("b")]}, "a first role of one"),
        ("volcano", {"elastic": Elastic(1, 2), "retries": 1}, "cannot retry an elastic job"),
        ("volcano", {"roles": [role("a"), role("b", None, replicas=2)]}, "needs a command"),
        ("job", {"elastic": Elastic(1, 2, rdzv_backend="etcd")}, "Give rdzv_endpoint"),
    ],
)
def test_what_a_backend_cannot_do_is_refused_before_the_run(backend, settings, words):
    with pytest.raises(ResourceError, match=f"^step 'j'.*{words}"):
        launcher_step(Job("j", **{"roles": [role()], **settings}), backend)


@pytest.mark.parametrize(
    ("phase", "state"),
    [
        *[("Completed", "Succeeded"), ("Failed", "Failed")],
        *[("Terminated", "Failed"), ("Aborted", "Failed")],
        *[(phase, None) for phase in ("Pending", "Restarting", "Completing", "Aborting")],
    ],
)
def test_volcanos_phases(phase, state):
    status = backend_named("volcano").status({"status": {"state": {"phase": phase}}})

    assert (status and status.state) == state
