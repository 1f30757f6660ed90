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

KUEUE = ("job", "jobset", "pytorchjob", "trainjob")
RESIZABLE = ("job", "volcano", "pytorchjob")


@pytest.mark.parametrize("backend", NAMES)
def test_workers_learn_their_place_before_their_own_variables(backend):
    manifest = launched(job(replicas=3, env={"ID": "$(JOB_NAME)-$(REPLICA_INDEX)"}), backend)[0]
    variables = env(pod_specs(manifest, backend)[0])

    assert variables["JOB_NAME"] == manifest["metadata"]["name"]
    assert (variables["WORLD_SIZE"], variables["RANK"]) == ("3", variables["REPLICA_INDEX"])
    if backend != "trainjob":  # Trainer sets torchrun's variables itself.
        assert (variables["PET_NNODES"], variables["PET_NODE_RANK"]) == ("3", variables["RANK"])
        assert variables["PET_MASTER_ADDR"] == variables["MASTER_ADDR"]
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


@pytest.mark.parametrize(
    ("runtime", "reference"),
    [
        ("", {"kind": "ClusterTrainingRuntime", "name": "torch-distributed"}),
        ("TrainingRuntime/ours", {"kind": "TrainingRuntime", "name": "ours"}),
    ],
)
def test_trainjob_names_its_runtime_and_takes_run_time_sizes(runtime, reference):
    worker = role(replicas=run_time("n"), memory=run_time("m"))
    definition = Job("j", [worker], runtime=run_time("r"))

    spec = launched(definition, "trainjob", n="3", m="2Gi", r=runtime)[0]["spec"]

    assert (spec["runtimeRef"], spec["trainer"]["numNodes"]) == (reference, 3)
    assert spec["trainer"]["resourcesPerNode"]["limits"] == {
        "memory": "2Gi",
        "nvidia.com/gpu": "0",  # Or it would get the runtime's.
        "amd.com/gpu": "0",
    }


@pytest.mark.parametrize(
    ("settings", "processes"),
    [({"cpu": 8}, 1), ({"gpu": 8}, None), ({"gpu": 8, "env": {"PET_NPROC_PER_NODE": 2}}, 2)],
)
def test_trainer_counts_gpus_but_not_cores(settings, processes):
    trainer = launched(job(**settings), "trainjob")[0]["spec"]["trainer"]

    assert trainer.get("numProcPerNode") == processes
    assert not [each for each in trainer["env"] if each["name"].startswith("PET_")]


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
        ("job", {"runtime": "torch-distributed"}, "runtime: .* has no runtimes"),
        ("trainjob", {"roles": [role("a"), role("b")]}, "cannot run 2 roles"),
        ("trainjob", {"elastic": Elastic(1, 2)}, "cannot resize"),
        ("trainjob", {"retries": run_time("n")}, "retries: .* to its runtime"),
        ("trainjob", {"ttl": "1h"}, "ttl: .* to its runtime"),
        ("trainjob", {"priority_class": "high"}, "priority_class: .* to its runtime"),
        ("trainjob", {"image_pull_policy": "Never"}, "image_pull_policy: .* to its runtime"),
        ("trainjob", {"roles": [role(ports=[9090])]}, "ports: .* to its runtime"),
        ("trainjob", {"roles": [role(working_dir="/w")]}, "working_dir: .* to its runtime"),
        ("trainjob", {"env": {"MASTER_PORT": 1}}, "env MASTER_PORT: .* sets this itself"),
        ("trainjob", {"roles": [role(args=["x"] * 129)]}, "args: .* up to 128"),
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
