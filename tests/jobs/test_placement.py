"""Where a job's workers go, what they may do there, and the warnings about torchrun."""

from __future__ import annotations

import json
from contextlib import nullcontext

import pytest
from kubernetes import client as k8s

from kfp_resources import Elastic, Job, ResourceError, quantity
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.step import launcher_step
from kfp_resources.jobs.torchrun import warnings_for
from kfp_resources.package.jobs import JobStep
from kfp_resources.sizes.formula import dict_field
from tests.jobs.support import env, invocation, job, launched, pod_specs, role, run_time

SPOT = {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
ZONE = {"key": "zone", "operator": "In", "values": ["a"]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
AFFINITY = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [ZONE]}]}}}


def pod(definition, backend="job", **values):
    return pod_specs(launched(definition, backend, **values)[0], backend)[0]


@pytest.mark.parametrize("backend", NAMES)
def test_whole_settings_come_with_the_run_and_add_to_the_jobs(backend):
    worker = role(
        node_selector=run_time("s"),
        tolerations=dict_field(run_time("config"), "tolerations"),
        affinity=run_time("a"),
        security_context={"capabilities": {"add": ["IPC_LOCK"]}, "fs_group": run_time("group")},
    )
    shared = {"node_selector": {"pool": "a", "os": "linux"}, "tolerations": [{"key": "gpu"}]}
    values = {
        "config": json.dumps({"tolerations": [SPOT]}),
        "a": json.dumps(AFFINITY),
        "group": "7",
    }

    spec = pod(Job("j", [worker], **shared), backend, s='{"pool": "b", "gpu": true}', **values)

    assert spec["nodeSelector"] == {"pool": "b", "os": "linux", "gpu": "true"}
    assert (spec["tolerations"], spec["affinity"]) == ([{"key": "gpu"}, SPOT], AFFINITY)
    assert spec["securityContext"] == {"fsGroup": 7}
    assert spec["containers"][0]["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}


@pytest.mark.parametrize("nothing", ["", " ", "null", "[]", "{}"])
def test_empty_value_sets_nothing(nothing):
    spec = pod(job(node_selector=run_time("x"), tolerations=[run_time("x")]), x=nothing)

    assert not spec.keys() & {"nodeSelector", "tolerations"}


def test_kubernetes_objects_are_read():
    term = k8s.V1NodeSelectorTerm(match_expressions=[k8s.V1NodeSelectorRequirement(**ZONE)])
    nodes = k8s.V1NodeAffinity(
        required_during_scheduling_ignored_during_execution=k8s.V1NodeSelector([term])
    )

    assert pod(job(affinity=k8s.V1Affinity(node_affinity=nodes)))["affinity"] == AFFINITY


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("tolerations", "gpu", "'gpu' is not JSON"),
        ("tolerations", '[{"key": "a", "efect": "NoExecute"}]', "You probably meant effect"),
        ("tolerations", '[{"key": "a", "operator": "In"}]', "'In' is not an operator"),
        ("node_selector", '["a"]', "is not a mapping"),
        ("node_selector", '{"a": {"hostNetwork": true}}', "is not a single value"),
        ("node_selector", '{"a": "b c"}', "'b c' is not a label value"),
        ("security_context", '{"capabilities": {"ad": []}}', "You probably meant add"),
        ("security_context", '{"privileged": "yes"}', "'yes' is not true or false"),
    ],
)
def test_bad_whole_value_names_the_role_and_field(field, value, words):
    with pytest.raises(ResourceError, match=f"^role 'worker', {field}.*{words}"):
        pod(job(**{field: run_time("x")}), x=value)


def test_misspelt_literal_key_is_refused():
    with pytest.raises(ResourceError, match=r"affinity: .* You probably meant nodeAffinity"):
        job(affinity={"nodeAfinity": {}})


def test_kfps_workspace_is_refused():
    with pytest.raises(ResourceError, match=r"role 'worker', command: .*workspace.*CreatePVC"):
        job(command=["ls", "{{$.workspace_path}}/data"])


HALF = quantity(run_time("n")) / 2
ONE = "would start one process on a worker with 4 GPUs"


@pytest.mark.parametrize(
    ("command", "settings", "warns"),
    [
        (["torchrun", "t.py"], {}, False),
        (["torchrun", "t.py", "--nproc-per-node", "1"], {}, False),
        (
            ["sh", "-c", "cd /a && python -m torch.distributed.run --nproc_per_node=1 t.py"],
            {},
            True,
        ),
        (["torchrun", "t.py"], {"elastic": Elastic(1, 2, nproc_per_node=1)}, True),
        (["torchrun", "t.py"], {"env": {"PET_NPROC_PER_NODE": 1}}, True),
        (["torchrun", "--nproc-per-node", HALF.round_up(1), "t.py"], {}, False),
        (["python", "not_torchrun.py"], {"env": {"PET_NPROC_PER_NODE": 1}}, False),
    ],
)
def test_one_process_on_several_gpus_is_the_authors_own_choice(command, settings, warns):
    call = invocation(Job("j", [role(command=command, gpu=HALF)], **settings), n="7")

    found = warnings_for(Blueprint.of(call.outline, call.inputs))

    assert [ONE in each for each in found] == [True] * warns


@pytest.mark.parametrize("backend", ["job", "jobset", "volcano", "pytorchjob"])
@pytest.mark.parametrize(
    ("sizes", "processes"),
    [
        ({"gpu": HALF}, "4"),
        ({"gpu": 8, "gpu_vendor": "amd"}, "8"),
        ({"gpu": 2, "limits": {"nvidia.com/gpumem": 3000}}, "2"),
        ({"gpu": 8, "env": {"PET_NPROC_PER_NODE": 2}}, "2"),
        ({"gpu": 0}, None),
    ],
)
def test_torchrun_starts_a_process_for_each_gpu(backend, sizes, processes):
    manifest = launched(job(command=["./train.sh"], **sizes), backend, n="7")[0]

    assert env(pod_specs(manifest, backend)[0]).get("PET_NPROC_PER_NODE") == processes
    assert backend != "pytorchjob" or manifest["spec"]["nprocPerNode"] == (processes or "1")


@pytest.mark.parametrize(
    ("command", "nodes"),
    [
        (["torchrun", "--nnodes", 2, "t.py"], 2),
        (["python", "-m", "torch.distributed.run", "--standalone", "t.py"], 1),
        (["torchrun", "--nnodes=1:4", "t.py"], None),
        (["torchrun", "t.py", "--standalone", "--nnodes", "2", "--fast"], None),
    ],
)
def test_torchrun_that_is_told_another_number_of_nodes(command, nodes):
    call = invocation(job(command=command, replicas=run_time("n")), n="4")

    found = warnings_for(Blueprint.of(call.outline, call.inputs))

    assert [f"would join {nodes} of 4 workers" in each for each in found] == [True] * bool(nodes)
    refusal = pytest.raises(ResourceError, match=f"fixes the size of an elastic job at {nodes}")
    with refusal if nodes else nullcontext():
        Job("j", [role(command=command)], elastic=Elastic(1, 4))


def test_an_elastic_job_starts_a_process_for_each_gpu():
    (spec,) = pod_specs(launched(Job("j", [role(gpu=8)], elastic=Elastic(1, 2)))[0])

    assert env(spec)["PET_NPROC_PER_NODE"] == "8"


def test_a_pytorchjobs_two_roles_share_one_count():
    def spec(master_gpus):
        roles = [role("m", gpu=master_gpus), role("w", ["torchrun", "t.py"], gpu=8)]
        return launched(Job("j", roles), "pytorchjob")[0]["spec"]

    assert spec(4)["nprocPerNode"] == "gpu"
    with pytest.raises(ResourceError, match=r"role 'w', command: .*--nproc-per-node gpu"):
        spec(0)


@pytest.mark.parametrize(
    "settings",
    [
        {"command": ["torchrun", "--nproc-per-node", HALF, "t.py"]},
        {"command": ["torchrun", "--nproc-per-node=$(N)", "t.py"], "env": {"N": HALF}},
    ],
)
def test_a_fraction_of_a_process_is_refused(settings):
    step = launcher_step(job(**settings))
    launcher = {"args": step.args(dict.fromkeys(step.inputs, "<n>"), {}, "run")}

    with pytest.raises(ResourceError, match=r"'train', role 'worker': torchrun gets .* 3\.5"):
        JobStep.of(step.name, launcher).check({"<n>": ["7"]}.get)
