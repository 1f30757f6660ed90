"""`usage` and `why` behind the real backend, set up as real sites have it. Runs go side by side."""

import json
import os
import re
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from kfp import components, dsl

import kfp_resources
from kfp_resources import Compiler, Grow, Job, Role, job_op, quantity, set_resources
from kfp_resources.cli.usage import why_command
from kfp_resources.errors import NotFound
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage import sites
from kfp_resources.usage.history import read_history
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.reading import Reading, read_runs
from kfp_resources.usage.server import V1, KfpServer
from tests.cluster.backend.steps import MI, compiler_for, step
from tests.cluster.harness import images, kfp_servers
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.kfp_runs import IS_KFP2, Run
from tests.cluster.harness.kfp_servers import IS_BACKEND2
from tests.cluster.harness.sandbox import ProgramFailed
from tests.cluster.harness.waiting import wait_until

pytestmark = pytest.mark.node

SAMPLES = Path(__file__).parents[3] / "samples"
ITEMS = list(range(4 if IS_KFP2 else 6 if IS_BACKEND2 else 24))
# Argo's status repeats it for each item until it passes 1 MiB. Argo 3.3 starts no larger step.
PADDING = "x" * (50_000 if IS_BACKEND2 else 25_000)
CUDA = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB."

UPLOAD = """
import sys
from kfp_resources.usage.server import KfpServer
host, token, namespace, package, name = sys.argv[1:]
server = KfpServer(host=host, token_file=token)
server.upload("pipelines/upload", open(package).read(), name=name, namespace=namespace)
"""


@dsl.pipeline(name="large")
def large(padding: str = PADDING):
    inputs = [{"name": "n", "type": "Integer"}, {"name": "text", "type": "String"}]
    command = ["true", {"inputValue": "n"}, {"inputValue": "text"}]
    container = {"image": images.BUSYBOX, "command": command}
    spec = {"name": "item", "inputs": inputs, "implementation": {"container": container}}
    with dsl.ParallelFor(ITEMS) as n:
        task = components.load_component_from_text(json.dumps(spec))(n=n, text=padding)
        set_resources(task, memory="256Mi")


@dsl.pipeline(name="one-step")
def small():
    set_resources(step("one"), memory="256Mi")


@dsl.pipeline(name="growing")
def growing():
    set_resources(step("one"), memory="256Mi", on_oom=Grow())


@dsl.pipeline(name="failing")
def failing(gb: int = 0):
    set_resources(step("refused"), memory=quantity(gb) * "1Gi")
    set_resources(step("killed", "sleep 8; kill -9 0"), memory="1Gi")  # Its whole process group.
    set_resources(step("cuda", f"echo '{CUDA}'; exit 1"), memory="256Mi")


@dsl.pipeline(name="failing-helpers")
def failing_helpers(gb: int = 0, copies: int = 2):
    set_resources(step("refused"), memory=quantity(gb) * copies * "1Gi")  # KFP 2: a sizing step.
    job_op(Job("greedy", [Role("w", images.BUSYBOX, ["tail", "/dev/zero"], memory="32Mi")]))


@dsl.pipeline(name="stuck")
def stuck():
    set_resources(step("huge"), memory="9Ti")
    set_resources(step("rationed"), gpu=1, gpu_vendor="rationed.example.com/gpu")


@dsl.pipeline(name="unrecorded")
def unrecorded(n: int = 2):
    grown = step("greedy", '[ "$KFP_RESOURCES_MEMORY" -gt 300000000 ] || kill -9 0')
    set_resources(grown, memory=quantity(n) * "128Mi", cpu="250m", on_oom=Grow(), expose=True)
    set_resources(step("fit", "sleep 3"), gpu=n, gpu_vendor="counted.example.com/gpu")
    job_op(Job("job", [Role("w", images.BUSYBOX, ["true"], replicas=n, memory="64Mi")]))


@pytest.fixture(autouse=True)
def no_kubeconfig(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))


@pytest.fixture(scope="module")
def tenants(kfp):
    return kfp_servers.MultiUserServer(kfp.node)


@pytest.fixture(scope="module")
def runs(kfp, tenants):
    def start(pipeline, record=True):
        return kfp.submit(pipeline, compiler=Compiler(record=record), enable_caching=False)

    def start_as_tenant(pipeline):
        package = kfp.node.sandbox.folder / "tenant.yaml"
        compiler = compiler_for("kfp2" if IS_KFP2 else "v2-compatible", record=True)
        compiler.compile(pipeline, str(package))
        made = kfp.client.run_pipeline(tenants.experiment, "a", str(package), enable_caching=False)
        run_id = made.run_id if IS_KFP2 else made.id
        [workflow] = kfp.node.list("Workflow", kfp.namespace, labels=f"pipeline/runid={run_id}")
        return Run(kfp, run_id, workflow, package, {})

    def has_its_store(run):
        return "artifactRepositoryRef" in kfp.argo.refresh(run.workflow).get("status", {})

    kfp.node.quota("ration", kfp.namespace, hard={"requests.rationed.example.com/gpu": "0"})
    kfp.node.advertise({"counted.example.com/gpu": "2"})
    with kfp_servers.without_log_archive(kfp.node):
        started = {"unarchived": start(small), "growing": start(growing)}
        wait_until(lambda: all(map(has_its_store, started.values())), "Argo to take them")
    started |= {
        "large": start(large),
        "tenant": start_as_tenant(small),
        "failing": start(failing),
        "helpers": start(failing_helpers),
        "stuck": start(stuck, record=False),
        "unrecorded": start(unrecorded, record=False),
    }
    yield started
    started["stuck"].terminate()
    kfp.node.delete("ResourceQuota", "ration", kfp.namespace)


def server(kfp):
    return KfpServer(kfp.client)


def read(kfp, *runs, **wanted):
    whole = Reading()
    ids = [run.wait().id for run in runs]
    for each in read_runs(server(kfp), Wanted(ids, **wanted), Policy()):
        whole.add(each)
    return whole


def why(kfp, run):
    login = ["--existing-token", kfp.token, "--ssl-ca-cert", kfp.certificate]
    result = CliRunner().invoke(why_command, [run.id, "--host", kfp.host, *login])
    assert result.exit_code == 0, result.output
    return result.stdout


def delete_pods(kfp, run):
    name = run.workflow["metadata"]["name"]
    kfp.node.delete("Workflow", name, kfp.namespace)
    labels = f"workflows.argoproj.io/workflow={name}"
    wait_until(lambda: not kfp.node.list("Pod", kfp.namespace, labels=labels), "its pods to go")


def measured(reading):
    assert reading.gaps == []
    return [(each.step, each.memory_request) for each in reading.attempts if each.memory_peak]


def test_why_names_a_refusal_a_kill_and_cudas_memory(kfp, runs):
    text = why(kfp, runs["failing"].wait())

    assert re.search("Step 'refused' was refused its size: (invalid )?memory limit", text)
    assert "Step 'killed' was killed for lack of memory at its limit of 1Gi" in text
    assert 'Try memory="2Gi"' in text
    assert "Step 'cuda' ran out of GPU memory: CUDA out of memory. Tried to allocate 20" in text
    assert len(text.splitlines()) == 7, text


def test_why_names_a_sizing_steps_refusal_and_a_killed_worker(kfp, runs):
    text = why(kfp, runs["helpers"].wait())

    assert re.search("Step 'refused' was refused its size: (invalid )?memory limit", text)
    assert "'greedy' has a worker that was killed for lack of memory at its limit of 32Mi" in text
    assert len(text.splitlines()) == 5, text


def test_why_names_a_pod_that_no_node_or_quota_admits(kfp, runs):
    def both():
        text = why(kfp, runs["stuck"])
        return "quota" in text and "no node" in text and text

    text = wait_until(both, "both to wait", timeout=90, explain=lambda: why(kfp, runs["stuck"]))

    assert "Step 'huge' has a pod for memory 9Ti that fits no node: 0/1 nodes" in text
    assert "that is not admitted by the quota: exceeded quota: ration" in text


def test_a_step_that_is_killed_whole_has_its_time_and_size(kfp, runs):
    rows = {each.step: each for each in read(kfp, runs["failing"]).attempts}

    killed = rows.pop("killed")
    assert (killed.state, killed.memory_peak) == ("oom", 1024 * MI)
    assert 7 <= killed.seconds < 25
    assert {name: each.state for name, each in rows.items()} == {"cuda": "failed"}


def test_steps_that_were_not_recorded_have_their_sizes_and_kills(kfp, runs):
    reading = read(kfp, runs["unrecorded"])

    rows = [(a.step, a.state, a.memory_request, a.gpu_request) for a in reading.attempts]
    assert sorted(rows, key=str) == [
        ("fit", "succeeded", None, 2),
        ("greedy", "oom", 256 * MI, None),
        ("greedy", "succeeded", 512 * MI, None),
        *[("job/w", "succeeded", 64 * MI, None)] * 2,
    ]
    assert {(a.pipeline, a.memory_peak) for a in reading.attempts} == {("unrecorded", None)}
    assert reading.gaps == []


def test_a_run_whose_status_is_compressed(kfp, runs):
    reading = read(kfp, runs["large"])

    assert "compressedNodes" in kfp.argo.refresh(runs["large"].workflow)["status"]
    assert measured(reading) == [("item", 256 * MI)] * len(ITEMS)


def test_a_run_whose_status_is_offloaded_is_read_from_its_pods(kfp, runs, monkeypatch):
    """KFP's answer is changed to what it is when Argo has a database. The pods are real."""
    whole, from_kfp = read(kfp, runs["failing"]), sites._from_kfp

    def offloaded(*arguments):
        run = from_kfp(*arguments)
        run.status.update(nodes=None, offloadNodeStatusVersion="fnv:1")
        return run

    monkeypatch.setattr(sites, "_from_kfp", offloaded)

    def told(reading):
        return sorted((a.step, a.attempt, a.state, a.memory_limit) for a in reading.attempts)

    assert told(read(kfp, runs["failing"])) == told(whole)


def test_a_site_that_archives_no_logs(kfp, runs):
    assert measured(read(kfp, runs["unarchived"])) == [("one", 256 * MI)]

    pods = sites.fetch_run(server(kfp), runs["unarchived"].id).pods
    assert not any(pod.archived_log for pod in pods)

    delete_pods(kfp, runs["unarchived"])
    later = read(kfp, runs["unarchived"])

    if IS_KFP2:  # Only KFP's UI serves the launcher's copy, and the test backend has none.
        assert "Argo has not archived it, and its pod is gone" in later.gaps[0].reason
    else:
        assert measured(later) == [("one", 256 * MI)]


def test_a_step_that_can_grow_keeps_its_record_in_the_workflow(kfp, runs):
    delete_pods(kfp, runs["growing"].wait())

    assert measured(read(kfp, runs["growing"])) == [("one", 256 * MI)]


def test_the_server_filters_and_pages(kfp, runs, monkeypatch):
    monkeypatch.setattr("kfp_resources.usage.server._PAGE", 1)
    first, second = (read(kfp, runs[name]).attempts for name in ("unarchived", "tenant"))
    now = datetime.now(timezone.utc)

    found = read(kfp, pipeline="one-step", since=now - timedelta(hours=1), stored=first)

    assert found.attempts == second
    assert read(kfp, pipeline="one-step", stored=first + second).attempts == []
    assert read(kfp, since=now + timedelta(minutes=1)) == Reading()


def test_several_users(kfp, runs, tenants):
    run = runs["tenant"].wait()
    delete_pods(kfp, run)
    command = [sys.executable, "-m", "kfp_resources", "usage", "--last=1", "--format=json"]
    login = ["--host", tenants.host, "--token-file", tenants.token, "-n", kfp.namespace]
    env = {name: os.environ.get(name, "") for name in ("PYTHONPATH", "KUBECONFIG")}

    printed = kfp.node.sandbox.run(*command, "--pipeline=one-step", *login, **env)

    report, _ = json.JSONDecoder().raw_decode(printed[printed.index("{") :])
    assert (report["total"]["attempts"], report["not_read"]) == (1, [])


def upload(kfp, tenants, package, name, namespace):
    env = {name: os.environ.get(name, "") for name in ("PYTHONPATH", "KUBECONFIG")}
    words = tenants.host, tenants.token, namespace, package, name
    kfp.node.sandbox.run(sys.executable, "-c", UPLOAD, *words, **env)


@pytest.mark.skipif(IS_BACKEND2, reason="KFP 2 takes a token for an upload")
def test_an_upload_that_needs_a_login_says_so(kfp, runs, tenants):
    with pytest.raises(ProgramFailed, match="Log in at Kubeflow's gateway"):
        upload(kfp, tenants, runs["unarchived"].package, "private", kfp.namespace)


def test_the_nightly_sample_tunes_in_a_pod_with_the_rights_of_its_role(kfp, runs, tenants):
    """Only the server's port differs, and that the image has our code through a mount."""
    node = kfp.node
    text = (SAMPLES / "tune_nightly.yaml").read_text().replace(":8888", f":{tenants.port}")
    policy = {"policy.yaml": (SAMPLES / "policy.yaml").read_text()}
    node.create(manifest("v1", "ConfigMap", "kfp-resources", data=policy), kfp.namespace)
    volume = node.add_volume()
    *others, cron = yaml.safe_load_all(text)
    for each in others:
        node.create(each, kfp.namespace)
    job = node.create(cron, kfp.namespace, dryRun="All")["spec"]["jobTemplate"]
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    for name, module in {"ours": kfp_resources, "others": yaml}.items():
        folder = str(Path(module.__file__).parents[1])
        pod["volumes"].append({"name": name, "hostPath": {"path": folder}})
        container["volumeMounts"].append({"name": name, "mountPath": f"/{name}", "readOnly": True})
    program = '#!/bin/sh\nPYTHONPATH=/ours:/others exec python -m kfp_resources "$@"\n'
    image = images.python_image().with_files({"/usr/local/bin/kfp-resources": program})
    node.add_image(image, container["image"])
    package = runs["unarchived"].package  # KFP 2 takes no upload of a v2-compatible one.
    if IS_BACKEND2:
        upload(kfp, tenants, package, "one-step", kfp.namespace)
    else:  # As the sample says to.
        upload(kfp, tenants, package, "one-step", namespace="")
        container["command"][container["command"].index("--all")] = "--pipeline=one-step"
    runs["tenant"].wait()

    def night():
        ended = node.run_pod(pod, kfp.namespace)
        log = node.logs(ended["metadata"]["name"], kfp.namespace, container["name"])
        assert ended["status"]["phase"] == "Succeeded", log
        return log

    first, second = night(), night()

    assert "one-step" in {each.pipeline for each in read_history(volume / "history.csv")}
    assert "would have saved" in first
    assert "Uploaded version 'one-step-tuned-" in first
    assert "nothing to upload" in second
    assert "Not read" not in first


@pytest.mark.skipif(not IS_BACKEND2, reason="KFP 1.8 has no other API")
def test_a_server_without_v1beta1(kfp, runs, monkeypatch):
    """The client is kept from that API. Then only Kubernetes has the workflow, for a while."""
    whole, get = read(kfp, runs["failing"]), KfpServer.get

    def without_v1(self, path, version="", **query):
        if version == V1:
            raise NotFound("KFP answered 404")
        return get(self, path, version, **query)

    monkeypatch.setattr(KfpServer, "get", without_v1)
    assert read(kfp, runs["failing"]) == whole

    delete_pods(kfp, runs["failing"])
    later = read(kfp, runs["failing"])

    assert sorted(a.step for a in later.attempts) == ["cuda", "killed"]
    assert ["gives no workflow" in gap.reason for gap in later.gaps] == [True]
