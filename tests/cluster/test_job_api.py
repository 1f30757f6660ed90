"""Jobs against a real API server with no node: schemas, permissions and the commands."""

from __future__ import annotations

import json
from dataclasses import replace

import pytest

from kfp_resources.errors import NotInstalled
from kfp_resources.jobs import Elastic, Job, Mount, Role, client
from kfp_resources.jobs.backends import NAMES, backend_named
from kfp_resources.jobs.elastic.scaler import STATE
from kfp_resources.kube.api import Api, Resource
from kfp_resources.kube.transports import Kubeconfig
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.waiting import wait_until
from tests.cluster.job_support import Proxy, cli, launch, printed_rules, shell
from tests.jobs import support

FULL_ROLE = Role(
    "Parameter_Server" * 3,
    "app:1",
    ["train"],
    args=[1, "$(RANK)"],
    env={"A": 1, "TOKEN": {"secretKeyRef": {"name": "hub", "key": "token", "optional": True}}},
    cpu=("500m", 2),
    memory="4GB",
    gpu=1,
    ephemeral_storage="1Gi",
    shm="1Gi",
    limits={"hugepages-2Mi": "4Mi"},
    ports={"metrics": 9090},
    mounts=[
        Mount("/a", claim="a", read_only=True),
        Mount("/b", host_path="/b"),
        Mount("/dev/c", device="/dev/c"),
        Mount("/d", secret="d"),
        Mount("/e", config_map="e", sub_path="e"),
    ],
    node_selector={"pool": "big"},
    tolerations=[
        {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    ],
    affinity={
        "podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": "5", "podAffinityTerm": {"topologyKey": "zone", "labelSelector": {}}}
            ]
        }
    },
    security_context={"capabilities": {"add": ["IPC_LOCK"]}, "runAsUser": "7", "fsGroup": 7},
    annotations={"note": "a: b"},
    image_pull_secrets=["registry"],
    image_pull_policy="Always",
    working_dir="/work",
)
PLAIN = Job("plain", [shell("true")])
JOBS = {
    "plain": (PLAIN, NAMES),
    "full": (
        Job("9 Long_" * 20, [FULL_ROLE], 2, queue="q", priority_class="p", ttl="1h"),
        NAMES[:4],
    ),
    "full TrainJob": (
        Job(
            "9 Long_" * 20,
            [replace(FULL_ROLE, ports=None, image_pull_policy=None, working_dir=None)],
            queue="q",
            priority_class="p",
            runtime="TrainingRuntime/ours",
        ),
        ["trainjob"],
    ),
    "widest": (Job("x" * 80, [shell("true", replicas=100_000)]), NAMES),
    "roles": (Job("roles", [FULL_ROLE, shell("true", replicas=3)]), NAMES[1:4]),
    "elastic": (replace(PLAIN, elastic=Elastic(2, 5)), ["job", "volcano", "pytorchjob"]),
    "queued elastic": (replace(PLAIN, elastic=Elastic(2, 5), queue="q"), ["job", "volcano"]),
}


@pytest.mark.parametrize(
    ("case", "backend"), [(case, name) for case, (_, names) in JOBS.items() for name in names]
)
def test_strict_dry_run(api, case, backend):
    if backend != "job":
        api.load_crds()
    namespace = api.namespace()
    manifests = support.render(JOBS[case][0], backend)
    # Neither a Job nor a CRD's schema checks all that a pod must pass.
    pods = [
        manifest("v1", "Pod", "probe", spec=template["spec"])
        for _, template in backend_named(backend).templates(manifests[0])
        if "priorityClassName" not in template["spec"]
    ]

    assert [api.dry_run(each, namespace).message for each in manifests + pods] == [""] * len(
        manifests + pods
    )


@pytest.mark.parametrize(
    ("resource", "verb"),
    [("jobs", "list"), ("jobs", "create"), ("services", "create"), ("pods", "list")],
)
def test_missing_permission_is_named_and_nothing_is_left(api, resource, verb):
    namespace, rules = api.namespace(), printed_rules(PLAIN, "job")
    next(rule for rule in rules if rule["resources"] == [resource])["verbs"].remove(verb)
    kubeconfig = api.kubeconfig_for(namespace, [rule for rule in rules if rule["verbs"]])

    launcher = launch(kubeconfig, PLAIN)

    assert f"the permission to {verb} {resource}" in launcher.communicate(timeout=120)[0]
    assert (launcher.returncode, api.list("Job", namespace)) == (1, [])


def test_missing_local_queue_is_named(api):
    api.load_crds("kueue")
    job = replace(PLAIN, queue="nowhere")

    launcher = launch(api.kubeconfig_for(api.namespace(), printed_rules(job, "job")), job)

    assert "there is no LocalQueue 'nowhere'" in launcher.communicate(timeout=120)[0]


def test_missing_crd_is_named(api):
    absent = Resource("example.com/v1", "Widget", "widgets", "the widget operator")

    with pytest.raises(NotInstalled, match=r"no CRD widgets\.example\.com.*Install the widget"):
        Api(Kubeconfig(str(api.kubeconfig)), "default").items(absent)


def test_job_that_someone_deletes_ends_the_step(api):
    namespace = api.namespace()
    launcher = launch(api.kubeconfig_for(namespace, printed_rules(PLAIN, "job")), PLAIN)
    (service,) = wait_until(lambda: api.list("Service", namespace), "the job's Service")

    api.delete("Job", service["metadata"]["name"], namespace)

    assert "Deleted" in launcher.communicate(timeout=120)[0]
    assert launcher.returncode == 1


def test_stopped_elastic_step_leaves_the_sizes_tried_for_the_ui(api, tmp_path):
    namespace, job = api.namespace(), JOBS["elastic"][0]
    kubeconfig = api.kubeconfig_for(namespace, printed_rules(job, "job"))
    launcher = launch(kubeconfig, job, {"ui-metadata": tmp_path / "ui"})

    def state():
        jobs = api.list("Job", namespace)
        return jobs and json.loads(jobs[0]["metadata"]["annotations"].get(STATE, "null"))

    kept = wait_until(state, "the state") | {"throughputs": {"2": 12.5}, "pending_since": 1}
    name = api.list("Job", namespace)[0]["metadata"]["name"]
    api.patch("Job", name, {"metadata": {"annotations": {STATE: json.dumps(kept)}}}, namespace)
    wait_until(lambda: state()["pending_since"] is None, "the launcher to read it")
    launcher.terminate()
    launcher.communicate(timeout=120)

    (view,) = json.loads((tmp_path / "ui").read_text())["outputs"]
    assert (view["type"], view["storage"]) == ("markdown", "inline")
    assert "| 2 | 12.5 |" in view["source"]
    assert api.list("Job", namespace) == []


def test_submit_list_status_scale_and_cancel(api, tmp_path):
    where = ["--namespace", api.namespace()]
    file = tmp_path / "job.json"
    role = {"name": "worker", "image": "app:1", "command": ["train"]}
    elastic = {"min_replicas": 1, "max_replicas": 3}
    file.write_text(json.dumps({"name": "train", "roles": [role], "elastic": elastic}))

    name = cli(api, "submit", file, *where).stdout.splitlines()[0]
    assert cli(api, "scale", name, "--replicas", 3, *where).exit_code == 0
    assert "Use 1 to 3" in cli(api, "scale", name, "--replicas", 4, *where).output
    assert "exists already" in cli(api, "submit", file, "--name", name, *where).output

    (listed,) = json.loads(cli(api, "list", "--format", "json", *where).stdout)
    assert (listed["name"], listed["state"], listed["replicas"]) == (name, "Pending", 3)
    assert "3 (last 1; 1 to 3)" in cli(api, "status", "train", *where).stdout

    other = cli(api, "submit", file, *where).stdout.splitlines()[0]
    assert "could be any of" in cli(api, "cancel", "train", *where).output
    assert cli(api, "cancel", name, *where).exit_code == 0
    assert "there is no job" in cli(api, "status", name, *where).output
    assert other in cli(api, "list", *where).stdout


def test_state_of_another_format_is_refused(api):
    namespace = api.namespace()
    handle = support.submit(Api(Kubeconfig(str(api.kubeconfig)), namespace), JOBS["elastic"][0])
    annotations = {STATE: '{"version": 2}'}
    api.patch("Job", handle.name, {"metadata": {"annotations": annotations}}, namespace)

    assert "of format 1" in cli(api, "scale", handle.name, "-n", namespace).output


def test_a_listing_tells_each_status_with_one_request_for_each_kind(api):
    proxy = Proxy(api)
    through = Api(proxy, api.namespace())
    api.quota("team", through.namespace, hard={"pods": "3"})
    handles = [support.submit(through, PLAIN) for _ in range(5)]

    def alone():
        statuses = {handle.name: handle.status() for handle in handles}
        refused = [each for each in statuses.values() if "exceeded quota" in each.reason]
        return (
            len(refused) == 2 and sum(len(s.workers) for s in statuses.values()) == 3 and statuses
        )

    def gist(status):
        return status.state, [w.name for w in status.workers], "exceeded quota" in status.reason

    expected = {name: gist(status) for name, status in wait_until(alone, "the pods").items()}
    proxy.paths.clear()

    listed = {job.name: gist(job.status()) for job in client.list_jobs(through, ["job"])}

    assert listed == expected
    assert len(proxy.paths) == 3  # Jobs, pods and events.


def test_pods_that_a_cancelled_job_of_the_same_name_left_are_not_workers(api):
    namespace = api.namespace()
    left = manifest("v1", "Pod", "left", spec={"containers": [{"name": "main", "image": "a:1"}]})
    left["metadata"]["labels"] = {"kfp-resources/job": "train", "kfp-resources/role": "old"}
    api.create(left, namespace)
    support.submit(Api(Kubeconfig(str(api.kubeconfig)), namespace), PLAIN, name="train")

    result = cli(api, "status", "train", "-n", namespace)

    assert (result.exit_code, "old-0" in result.stdout) == (0, False)
