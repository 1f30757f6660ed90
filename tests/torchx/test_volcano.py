"""Apps as Volcano resource steps, and each fault that TorchX 0.7's adapter had there."""

import re

import pytest
import yaml
from kfp import dsl
from torchx import specs
from torchx.components import utils

from kfp_resources import ResourceError, job_op, preview, quantity
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.torchx import ddp, job_from_app, resource_from_app
from tests.support import (
    STOCK_COMPILER,
    amounts,
    both_modes,
    compile_text,
    compiled,
    planned,
    producer,
    sizes,
    template,
)
from tests.torchx.support import (
    HOSTILE,
    app_of,
    as_started,
    option,
    role,
    torchrun_arguments,
    torchx_ddp,
)

RETRY = specs.RetryPolicy


def job_of(pipeline, mode="v1", parameters=None, outputs=None, **options):
    if isinstance(app := pipeline, specs.AppDef):
        return job_of(lambda: resource_from_app(app, "q"), mode)
    plan = planned(pipeline, mode, parameters, outputs, **options)
    assert not plan.failed, plan.problems
    return plan.objects[0].manifest


def container_of(job, task=0):
    return job["spec"]["tasks"][task]["template"]["spec"]["containers"][0]


def actions(holder):
    return {policy["action"] for policy in holder.get("policies", [])}


def test_result_is_a_resource_op_with_its_queue_and_account():
    op = resource_from_app(utils.echo(num_replicas=3), "research", "trainer")

    (task,) = op.k8s_resource["spec"]["tasks"]
    assert isinstance(op, dsl.ResourceOp)
    assert (op.k8s_resource["spec"]["queue"], task["replicas"]) == ("research", 3)
    assert task["template"]["spec"]["serviceAccountName"] == "trainer"


@both_modes
@pytest.mark.parametrize("guard", [True, False])
def test_sizes_and_replicas_may_be_run_time_values(mode, guard, tmp_path):
    def pipeline(gpus: int = 0):
        size = producer({"nodes": "1", "cpu": "1", "mb": "1"})().outputs
        app = torchx_ddp(j="1x2")
        app.roles[0].num_replicas = size["nodes"]
        app.roles[0].resource = specs.Resource(size["cpu"], gpus, size["mb"])
        resource_from_app(app, "q")

    outputs = {"measure.nodes": "3\n", "measure.cpu": "4", "measure.mb": "2048"}
    job = job_of(pipeline, mode, {"gpus": "2"}, outputs, guard=guard)

    (task,) = job["spec"]["tasks"]
    assert job["spec"]["minAvailable"] == task["minAvailable"] == task["replicas"] == 3
    size = {"cpu": 4, "memory": "2Gi", "nvidia.com/gpu": 2}
    expected = {f"{s}.{k}": v for s in ("requests", "limits") for k, v in size.items()}
    assert sizes(task["template"]["spec"]) == amounts(expected)
    arguments = torchrun_arguments(container_of(job), tmp_path, field="it")
    assert option(arguments, "--nnodes") == "3"
    assert option(arguments, "--rdzv_endpoint") == "it-train-0.it:29500"


@pytest.mark.parametrize(
    "step", [resource_from_app, lambda app, q: job_op(job_from_app(app), "volcano")]
)
def test_run_time_values_inside_j_and_arguments(step, tmp_path):
    def pipeline(low: int = 1, high: int = 1, each: int = 1, note: str = ""):
        memory = quantity(each) * 1024
        step(ddp(note, script="a.py", j=f"{low}:{high}x{each}", memMB=memory), "q")

    job = job_of(pipeline, parameters={"low": "2", "high": "5", "each": "4", "note": HOSTILE})

    arguments = torchrun_arguments(container_of(job), tmp_path)
    assert [option(arguments, o) for o in ("--nnodes", "--nproc_per_node")] == ["2:5", "4"]
    assert arguments[-1] == HOSTILE
    assert (job["spec"]["minAvailable"], job["spec"]["tasks"][0]["replicas"]) == (2, 5)
    assert sizes(job["spec"]["tasks"][0]["template"]["spec"])["limits.memory"] == 4 * 2**30


def test_torchxs_own_ddp_takes_run_time_sizes():
    def pipeline(cpu: int = 3, gpu: int = 1, megabytes: int = 512):
        resource_from_app(torchx_ddp(cpu=cpu, gpu=gpu, memMB=megabytes), "q")

    limits = container_of(job_of(pipeline))["resources"]["limits"]

    assert amounts(limits) == amounts({"cpu": 3, "nvidia.com/gpu": 1, "memory": "512Mi"})


def test_counts_add_up_across_roles():
    def pipeline(n: int = 5):
        half = quantity(n) / 2
        roles = [role("a", num_replicas=half), role("b"), role("c", num_replicas=half)]
        resource_from_app(app_of(*roles), "q")

    job = job_of(pipeline)

    assert [task["replicas"] for task in job["spec"]["tasks"]] == [3, 1, 3]
    env = as_started(container_of(job, 2))[1]
    assert (job["spec"]["minAvailable"], env["WORLD_SIZE"], env["RANK_OFFSET"]) == (7, "7", "4")


def test_a_rank_of_ones_own_is_kept():
    second = role(num_replicas=2, env={"RANK": specs.macros.replica_id})

    command, env = as_started(container_of(job_of(app_of(role("a"), second)), 1), "1")

    assert (command, env["RANK"]) == (["echo"], "1")


def test_min_replicas_is_the_gangs_size():
    spec = job_of(torchx_ddp(j="2:4x1"))["spec"]

    (task,) = spec["tasks"]
    assert (spec["minAvailable"], spec["minSuccess"]) == (task["minAvailable"], 2) == (2, 2)
    assert (task["replicas"], actions(spec), actions(task)) == (4, set(), set())


def test_other_apps_run_every_replica_to_its_end():
    spec = job_of(app_of(min_replicas=1, num_replicas=4))["spec"]

    assert (spec["minAvailable"], spec.get("minSuccess")) == (1, None)


def test_queue_and_variables_stay_data():
    def pipeline(text: str = ""):
        resource_from_app(app_of(args=[text], env={"TEXT": f"<{text}>"}), text)

    job = job_of(pipeline, parameters={"text": HOSTILE})

    command, env = as_started(container_of(job))
    assert (job["spec"]["queue"], command[1], env["TEXT"]) == (HOSTILE, HOSTILE, f"<{HOSTILE}>")


def test_double_dollars_outlast_argos_own_pod():
    def pipeline():
        resource_from_app(app_of(args=["$$$$ $$${app_id} é"]), "q")

    assert "$$" not in template(compiled(pipeline), "app")["resource"]["manifest"]
    assert as_started(container_of(job_of(pipeline)), "it")[0] == ["echo", "$$ $it é"]


def test_the_server_names_each_job_and_compiles_agree(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")

    def pipeline():
        resource_from_app(torchx_ddp(j="2x1"), "q")

    assert compile_text(pipeline) == compile_text(pipeline)
    assert job_of(pipeline)["metadata"].keys() & {"name", "generateName"} == {"generateName"}


def test_every_bad_end_fails_the_step_and_the_job_is_cleaned_up():
    step = template(compiled(lambda: resource_from_app(app_of(), "q")), "app")["resource"]

    assert step["failureCondition"] == "status.state.phase in (Failed,Terminated,Aborted)"
    assert step["setOwnerReference"] is True
    assert yaml.safe_load(step["manifest"])["spec"]["ttlSecondsAfterFinished"] == 86400


def test_requests_equal_limits_for_devices_too():
    resource = specs.Resource(2, 1, 1024, devices={"example.com/fpga": 2})

    resources = container_of(job_of(app_of(resource=resource)))["resources"]

    expected = {"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "1", "example.com/fpga": "2"}
    assert resources == {"requests": expected, "limits": expected}


def test_zero_replicas_are_refused():
    def pipeline(n: int = 1):
        resource_from_app(app_of(num_replicas=n), "q")

    with pytest.raises(ResourceError, match="would have 0 workers"):
        resource_from_app(app_of(num_replicas=0), "q")
    assert planned(pipeline, parameters={"n": "0"}).failed


def test_hyphen_in_the_first_roles_name(tmp_path):
    container = container_of(job_of(torchx_ddp(script="my-train.py", j="2x1")))

    arguments = torchrun_arguments(container, tmp_path, field="it")

    assert option(arguments, "--rdzv_endpoint") == "it-my-train-0.it:29500"


def test_long_names_leave_room_for_any_index():
    job = job_of(app_of(role("R_" * 40), name="9 lives " * 20))

    pod = f"{job['metadata']['generateName']}abcde-{job['spec']['tasks'][0]['name']}-99999"
    assert len(pod) <= 63
    assert re.fullmatch("[a-z][-a-z0-9]*", pod)


def test_similar_role_names_stay_apart():
    tasks = job_of(app_of(role("a_b"), role("ab")))["spec"]["tasks"]

    assert [task["name"] for task in tasks] == ["a-b", "ab"]


@pytest.mark.skipif(not hasattr(RETRY, "HOT_SPARE"), reason="the nightly has no HOT_SPARE")
def test_hot_spare_with_retries_is_refused():
    with pytest.raises(ResourceError, match="retry_policy: Kubernetes keeps no hot spares"):
        resource_from_app(app_of(retry_policy=RETRY.HOT_SPARE, max_retries=1), "q")


def test_each_role_has_its_own_retry_policy():
    roles = [role("a"), role("b", max_retries=2, retry_policy=RETRY.REPLICA), role(max_retries=1)]

    spec = job_of(app_of(*roles))["spec"]

    assert list(map(actions, spec["tasks"])) == [{"TerminateJob"}, {"RestartPod"}, {"RestartJob"}]
    assert not actions(spec)


@pytest.mark.parametrize("retries", [lambda n: 2, lambda n: n])
def test_max_retry_counts_attempts(retries):
    def pipeline(n: int = 2):
        resource_from_app(app_of(role(max_retries=retries(n)), role("b", max_retries=1)), "q")

    spec = job_of(pipeline)["spec"]

    assert (spec["maxRetry"], actions(spec)) == (3, {"RestartJob"})


def test_run_time_port_is_refused():
    with pytest.raises(ResourceError, match="port ui: this step takes no run-time value here"):
        resource_from_app(app_of(port_map={"ui": dsl.PipelineParam("port")}), "q")


def test_stock_compiler_takes_only_literals():
    def with_queue(queue: str = "q"):
        resource_from_app(torchx_ddp(j="2x1"), queue)

    def with_count(n: int = 1):
        resource_from_app(app_of(num_replicas=n), "q")

    def literal():
        resource_from_app(torchx_ddp(j="2x1"), "q")

    assert job_of(literal, compiler=STOCK_COMPILER)["spec"]["queue"] == "q"
    with pytest.raises(ResourceError, match="run-time text in a manifest"):
        compiled(with_queue, compiler=STOCK_COMPILER)
    with pytest.raises(ResourceError, match="does not work under the stock KFP compiler"):
        compiled(with_count, compiler=STOCK_COMPILER)


@pytest.mark.parametrize(("gpus", "processes"), [(8, "8"), (0, "1")])
def test_torchrun_gets_a_process_for_each_gpu_of_the_run(gpus, processes):
    def pipeline(gpus: int = gpus):
        app = app_of()
        app.roles[0].resource = specs.Resource(1, gpus, 1024)
        resource_from_app(app, "q")

    (task,) = job_of(pipeline)["spec"]["tasks"]

    env = task["template"]["spec"]["containers"][0]["env"]
    assert {"name": "PET_NPROC_PER_NODE", "value": processes} in env


def test_policy_holds_for_the_workers():
    policy = {"defaults": {"ephemeral-storage": "1Gi"}, "ceiling": {"memory": "2Gi"}}

    def pipeline(megabytes: int = 9000):
        resource_from_app(app_of(resource=specs.Resource(1, 0, megabytes)), "q")

    (job,) = preview(dsl.pipeline(name="capped")(pipeline), policy=policy).objects

    limits = container_of(job.manifest)["resources"]["limits"]
    assert parse_quantity(limits["memory"]) == 2**31
    assert limits["ephemeral-storage"] == "1Gi"
