"""TorchX apps on the real Kueue, JobSet, Volcano and Argo controllers."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from kfp import dsl
from torchx import specs
from torchx.components import utils

from kfp_resources.torchx import container_from_app, job_from_app, resource_from_app
from samples.torchx_ddp import ALL_REDUCE
from tests.cluster.harness import images
from tests.cluster.harness.argo import SERVICE_ACCOUNT
from tests.cluster.harness.cluster import rule
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import LauncherPod
from tests.support import both_modes, compiled, load_sample
from tests.torchx.support import HOSTILE, app_of, role, torchx_cli, torchx_ddp

pytestmark = pytest.mark.node

VOLCANO_JOB = "Job.batch.volcano.sh"
TWO_ROLES = """
from torchx import specs

def app(image: str) -> specs.AppDef:
    '''Two roles.

    Args:
        image: Theirs.
    '''
    script = "echo ${replica_id} sees $${${rank0_env}}"
    size = specs.Resource(1, 0, 64)
    return specs.AppDef("two", [
        specs.Role(name, image, entrypoint="sh", args=["-c", script], num_replicas=n, resource=size)
        for name, n in (("my_server", 1), ("client", 2))
    ])
"""


class Queue:
    """A Kueue queue in a namespace of its own, used through the torchx program."""

    def __init__(self, kueue, cpus):
        self.node, self.namespace = kueue.node, kueue.node.namespace()
        self.name = kueue.queue(self.namespace, {"cpu": str(cpus), "memory": "64Gi"})

    def torchx(self, *arguments, **options):
        return torchx_cli(*arguments, kubeconfig=self.node.kubeconfig, **options)

    def run(self, *arguments, **options):
        settings = f"namespace={self.namespace},local_queue={self.name}"
        return self.torchx(
            "run", "--scheduler", "kueue_job", "-cfg", settings, *arguments, **options
        )

    def start(self, *arguments):
        return self.run(*arguments).stdout.strip()

    def until(self, handle, *texts):
        def shown():
            result = self.torchx("status", handle)
            return result.stdout + result.stderr

        wait_until(lambda: all(map(shown().__contains__, texts)), texts, timeout=300, explain=shown)


@pytest.fixture
def all_reduce(node, tmp_path_factory):
    """The arguments of dist.ddp, up to the number of nodes, for a script on a mount."""
    folder = node.sandbox.folder / tmp_path_factory.mktemp("script").name
    folder.mkdir()
    (folder / "all_reduce.py").write_text(ALL_REDUCE)
    mount = f"type=bind,src={folder},dst=/app,readonly"
    where = ["--image", images.TORCH, "--mounts", mount, "--script", "/app/all_reduce.py"]
    return ["dist.ddp", *where, "--cpu", 1, "-j"]


@pytest.fixture
def namespace(argo, volcano):
    """A namespace whose workflows may create Volcano jobs."""
    name = argo.namespace()
    argo.node.service_account(
        SERVICE_ACCOUNT, name, [rule("batch.volcano.sh", "jobs", "create get")]
    )
    return name


def printed(argo, run, step):
    """A step's log without the lines of Argo's executor."""
    lines = argo.logs(run, step).splitlines()
    return "\n".join(line for line in lines if not line.startswith("time="))


def worker_logs(node, namespace):
    pods = node.list("Pod", namespace, labels="volcano.sh/job-name")
    return sorted(node.logs(pod["metadata"]["name"], namespace) for pod in pods)


def test_two_node_ddp_waits_over_quota_and_then_completes(kueue, all_reduce):
    queue = Queue(kueue, cpus=1)

    handle = queue.start(*all_reduce, "2x1", "--", "sum")
    queue.until(handle, "PENDING", "Suspended", "insufficient quota for cpu")
    assert not queue.node.list("Pod", queue.namespace)
    with ThreadPoolExecutor() as pool:
        tail = pool.submit(queue.torchx, "log", "--tail", handle)
        kueue.set_quota(queue.name, {"cpu": "2", "memory": "64Gi"})
        queue.until(handle, "Resumed")
        queue.until(handle, "State: SUCCEEDED", "all_reduce[1]:SUCCEEDED")

    assert all(f"sum: rank {rank} of 2 has 3" in tail.result().stdout for rank in (0, 1))
    second = queue.torchx("log", "--regex", "rank . of", f"{handle}/all_reduce/1").stdout
    assert second.count("\n") == second.count("all_reduce/1") == 1


def test_ddp_with_a_range_starts_with_what_the_quota_allows(kueue, all_reduce):
    queue = Queue(kueue, cpus=2)

    result = queue.run("--wait", "--log", *all_reduce, "1:3x1", "--", "sum")

    assert "sum: rank 1 of 2 has 3" in result.stdout + result.stderr


def test_evicted_app_is_suspended_and_cancelled_app_is_gone(kueue):
    queue = Queue(kueue, cpus=1)
    handle = queue.start("utils.sh", "--image", images.BUSYBOX, "sleep", 600)
    queue.until(handle, "State: RUNNING", "Resumed")

    queue.node.patch("ClusterQueue", queue.name, {"spec": {"stopPolicy": "HoldAndDrain"}})
    queue.until(handle, "State: PENDING", "Suspended", "evicted")
    queue.torchx("cancel", handle)

    kinds = ("Pod", "Service", "Workload")
    wait_until(lambda: not any(queue.node.list(k, queue.namespace) for k in kinds), "all to go")


def test_failed_app_fails_the_command_and_names_the_worker(kueue):
    result = Queue(kueue, cpus=1).run(
        "--wait", "utils.sh", "--image", images.BUSYBOX, "exit", 7, check=False
    )

    assert result.returncode == 1
    assert "exit code 7" in " ".join(result.stderr.split())


def test_app_of_two_roles_runs_as_a_jobset(jobset, kueue, tmp_path):
    (tmp_path / "two.py").write_text(TWO_ROLES)
    queue = Queue(kueue, cpus=3)

    handle = queue.start(f"{tmp_path}/two.py:app", "--image", images.BUSYBOX)
    queue.until(handle, "State: SUCCEEDED", "my_server[0]:SUCCEEDED", "client[1]:SUCCEEDED")

    name = handle.rpartition(":")[2]
    assert f"1 sees {name}-my-server-0-0.{name}" in queue.torchx("log", f"{handle}/client").stdout


@pytest.mark.parametrize(
    ("backend", "controller", "options"),
    [
        ("job", "node", {"j": "2x1", "rdzv_backend": "static"}),
        ("job", "node", {"j": "2:3x1"}),
        ("jobset", "jobset", {"j": "2x1"}),
        ("volcano", "volcano", {"j": "2x1"}),
        ("pytorchjob", "training_operator", {"j": "2x1"}),
    ],
)
def test_ddp_runs_as_a_job(backend, controller, options, request):
    request.getfixturevalue(controller)
    program = ("python", "-c", ALL_REDUCE, "sum")
    app = torchx_ddp(*program, script="--no-python", image=images.TORCH, **options)

    launcher = LauncherPod.start(request.getfixturevalue("node"), job_from_app(app), backend)

    assert "sum: rank 1 of " in launcher.ends("Succeeded")


@both_modes
def test_sample_runs_through_argo_and_volcano(argo, namespace, launcher_image, mode):
    workflow = compiled(load_sample("torchx_ddp"), mode, launcher_image=launcher_image)

    run = argo.run(workflow, {"title": HOSTILE}, namespace=namespace)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    (job,) = argo.node.list(VOLCANO_JOB, namespace)
    assert job["metadata"]["ownerReferences"][0]["uid"] == run["metadata"]["uid"]
    logs = "".join(worker_logs(argo.node, namespace))
    assert logs.count(HOSTILE.splitlines()[0]) == logs.count("of 2 has 3") == 2
    pod, _ = argo.node.list("Pod", namespace, labels="volcano.sh/job-name")
    assert pod["spec"]["containers"][0]["resources"]["requests"]["memory"] == "1152Mi"
    assert printed(argo, run, "echo-echo") == f"{job['metadata']['name']} has finished"


def test_each_loop_item_gets_its_own_job_and_macros(argo, namespace):
    def pipeline():
        with dsl.ParallelFor([1, 2]) as count:
            message = "${app_id} ${replica_id} $$HOME $$$$"
            resource_from_app(utils.echo(message, images.BUSYBOX, count), "default")

    run = argo.run(compiled(pipeline), namespace=namespace)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    assert worker_logs(argo.node, namespace) == sorted(
        f"{job['metadata']['name']} {index} $HOME $$\n"
        for job in argo.node.list(VOLCANO_JOB, namespace)
        for index in range(job["spec"]["tasks"][0]["replicas"])
    )
    assert len(worker_logs(argo.node, namespace)) == 3


@pytest.mark.parametrize(
    ("policy", "retries", "failures", "phase"),
    [
        ("APPLICATION", 0, 1, "Failed"),
        ("APPLICATION", 1, 1, "Succeeded"),
        ("REPLICA", 1, 1, "Succeeded"),
        ("REPLICA", 1, 2, "Failed"),
    ],
)
def test_retries_on_volcano(argo, namespace, policy, retries, failures, phase):
    folder = argo.node.sandbox.folder / namespace
    folder.mkdir()
    app = app_of(
        entrypoint="sh",
        args=["-c", f"echo >> /count/runs; sleep 2; [ `wc -l < /count/runs` -gt {failures} ]"],
        mounts=[specs.BindMount(str(folder), "/count")],
        max_retries=retries,
        retry_policy=specs.RetryPolicy(policy),
    )

    run = argo.run(compiled(lambda: resource_from_app(app, "default")), namespace=namespace)

    assert run["status"]["phase"] == phase, argo.describe(run)
    assert (folder / "runs").read_text() == "\n" * (retries + 1)


def test_ddp_runs_with_its_min_replicas_when_no_more_fit(argo, volcano, namespace):
    queue = volcano.queue({"cpu": "2"})
    program = ("python", "-c", ALL_REDUCE, "sum")
    app = torchx_ddp(*program, script="--no-python", image=images.TORCH, j="2:3x1", cpu=1)

    run = argo.run(compiled(lambda: resource_from_app(app, queue)), namespace=namespace)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    ended = argo.node.list(
        "Pod", namespace, labels="volcano.sh/job-name", fields="status.phase=Succeeded"
    )
    logs = [argo.node.logs(pod["metadata"]["name"], namespace) for pod in ended]
    assert ["of 2 has 3" in log for log in logs] == [True, True]


def test_ranks_run_across_roles_of_run_time_size(argo, namespace):
    def pipeline(servers: int = 1, clients: int = 1):
        say = {"entrypoint": "sh", "args": ["-c", "echo $$RANK of $$WORLD_SIZE"]}
        roles = [role("my-server", num_replicas=servers, **say), role(num_replicas=clients, **say)]
        resource_from_app(app_of(*roles), "default")

    run = argo.run(compiled(pipeline), {"servers": 2, "clients": 2}, namespace=namespace)
    refused = argo.run(compiled(pipeline), {"servers": 0}, namespace=namespace)

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    assert worker_logs(argo.node, namespace) == [f"{rank} of 4\n" for rank in range(4)]
    assert "invalid role my-server, replicas (0)" in argo.describe(refused)
    assert len(argo.node.list(VOLCANO_JOB, namespace)) == 1


@both_modes
def test_container_runs_with_its_size_and_ui_metadata(argo, launcher_image, mode):
    literal = "a\\nb\n'c' \"d\" $$e$$ $(ARGO_NODE_ID) é"

    def pipeline(note: str = "", megabytes: int = 64):
        app = utils.sh("printf", "%s|", f"{note}", "${app_id}", image=images.BUSYBOX)
        app.roles[0].resource.memMB = megabytes
        container_from_app(app, ui_metadata={"outputs": [{"source": literal}, {"source": note}]})

    workflow = compiled(pipeline, mode, launcher_image=launcher_image)
    run = argo.run(workflow, {"note": HOSTILE, "megabytes": 100})

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    (pod,), (step,) = argo.pods(run), argo.steps(run)
    main = next(each for each in pod["spec"]["containers"] if each["name"] == "main")
    assert main["resources"]["limits"]["memory"] == "100Mi"
    assert printed(argo, run, "sh-sh") == f"{HOSTILE}|{pod['metadata']['name']}|"
    (artifact,) = step["outputs"]["artifacts"]
    assert artifact["name"] == "mlpipeline-ui-metadata"
    assert stored_json(argo, artifact) == {"outputs": [{"source": literal}, {"source": HOSTILE}]}


def stored_json(argo, artifact):
    """Fetches an artifact from the store, through a workflow of its own."""
    source = {"name": "it", "path": "/in", "s3": artifact["s3"]}
    container = {"image": images.BUSYBOX, "command": ["cat", "/in"]}
    step = {"name": "show", "inputs": {"artifacts": [source]}, "container": container}
    spec = {"entrypoint": "show", "templates": [step], "serviceAccountName": SERVICE_ACCOUNT}
    reader = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "spec": spec}
    run = argo.run(reader | {"metadata": {"generateName": "show-"}})
    return json.loads(printed(argo, run, "show"))
