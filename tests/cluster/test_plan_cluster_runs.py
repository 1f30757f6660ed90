"""`plan --cluster` on whole packages: the peak, the pods' metadata, and a server that fails."""

from __future__ import annotations

import json

import pytest
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.kube import api as kube_api
from tests.cluster import proxies
from tests.cluster.harness.cluster import manifest
from tests.cluster.test_kube_outages import PAGE, Clock, busy
from tests.cluster.test_plan_cluster import GPU, Namespace, job, spec

INJECT = "sidecar.istio.io/inject"


def sweep(count, step=None, **fields):
    """A workflow that runs a step with 8 GPUs for each of `count` items."""
    (container,) = spec(limits={GPU: "8"})["containers"]
    step = step or {"container": container | {"command": ["train"]}}
    task = {"name": "train", "template": "train", "withItems": list(range(count))}
    templates = [{"name": "sweep", "dag": {"tasks": [task]}}, {"name": "train", **step}]
    fields |= {"entrypoint": "sweep", "templates": templates}
    return manifest("argoproj.io/v1alpha1", "Workflow", "sweep", spec=fields)


@pytest.fixture
def namespace(api, monkeypatch):
    node = manifest("v1", "Node", "roomy", status={"allocatable": {"cpu": "64", GPU: "64"}})
    api.create(node)
    yield Namespace(api, monkeypatch)
    api.delete("Node", "roomy")


@pytest.fixture
def plan(namespace, tmp_path):
    def plan(workflow, *options):
        (tmp_path / "sweep.json").write_text(json.dumps(workflow))
        command = ["plan", str(tmp_path / "sweep.json"), "--format", "json", *options]
        result = CliRunner().invoke(
            main, [*command, "--cluster", "--namespace", namespace.name], catch_exceptions=False
        )
        problems = json.loads(result.stdout)["problems"]
        return result.exit_code, [f"{each['severity']}: {each['message']}" for each in problems]

    return plan


class TestPeak:
    WAITS = ". Some of its pods would have to wait"

    def test_a_sweep_that_is_wider_than_the_quota(self, namespace, plan):
        namespace.quota({f"requests.{GPU}": "8"})
        warning = (
            f"warning: at its peak the run needs requests.{GPU} of 160, "
            f"but ResourceQuota 'team' allows 8 in all{self.WAITS}"
        )

        assert plan(sweep(20)) == (0, [warning])
        assert plan(sweep(20), "--strict")[0] == 1
        assert plan(sweep(20, parallelism=1), "--strict") == (0, [])

    def test_defaults_and_what_is_in_use_count(self, namespace, plan):
        namespace.limit_range({"type": "Container", "default": {"cpu": "2"}})
        namespace.quota({"limits.cpu": "13"})
        namespace.occupy(spec())

        assert plan(sweep(2)) == (0, [])
        assert plan(sweep(3))[1] == [  # Argo's wait container gets the default too.
            "warning: at its peak the run needs limits.cpu of 12, "
            f"but ResourceQuota 'team' has 2 of its 13 in use right now{self.WAITS}"
        ]

    def test_only_pods_in_the_quotas_scope_count(self, namespace, plan):
        namespace.quota({"pods": "1"}, scopes=["NotBestEffort"])

        assert plan(sweep(3)) == (0, [])

    @pytest.mark.parametrize("is_elsewhere", [False, True])
    def test_jobs_count_in_their_own_namespace(self, namespace, plan, is_elsewhere):
        namespace.quota({f"requests.{GPU}": "8"})
        where = "default" if is_elsewhere else namespace.name
        made = job(spec(limits={GPU: "4"}), 2, namespace=where).manifest

        _, lines = plan(sweep(3, {"resource": {"action": "create", "manifest": json.dumps(made)}}))

        assert [f"{GPU} of 24" in line for line in lines] == ([] if is_elsewhere else [True])

    def test_a_peak_that_is_not_yet_known_is_no_pass(self, namespace, plan):
        namespace.quota({f"requests.{GPU}": "8"})
        workflow = sweep(1)
        dag, step = workflow["spec"]["templates"]
        del dag["dag"]["tasks"][0]["withItems"]
        dag["dag"]["tasks"][0] |= {"withParam": "{{tasks.list.outputs.result}}", "depends": "list"}
        dag["dag"]["tasks"].append({"name": "list", "template": step["name"]})

        assert plan(workflow)[1][-1].startswith("warning: only the known part of the peak")


@pytest.fixture
def gateway(namespace, monkeypatch):
    """Stands before the API server. Set its `interfere`."""
    api = namespace.api
    with proxies.gateway(api) as gateway:
        config = api.write_kubeconfig(server=f"https://127.0.0.1:{gateway.port}", token=api.token)
        monkeypatch.setenv("KUBECONFIG", str(config))
        monkeypatch.setattr(kube_api, "time", Clock())
        yield gateway


def test_dry_run_pods_carry_their_labels_and_annotations(gateway, plan):
    marks = {"labels": {"team": "a"}, "annotations": {INJECT: "true"}}
    made = job(spec(), 1).manifest
    made["spec"]["template"]["metadata"] = marks
    own, bare = sweep(1), sweep(1, podMetadata={"labels": {"run": "b"}})
    own["spec"]["templates"][1]["metadata"] = marks

    plan(own)
    plan(bare)
    plan(sweep(1, {"resource": {"action": "create", "manifest": json.dumps(made)}}))

    sent = [json.loads(each.body)["metadata"] for each in gateway.seen if "/pods?" in each.path]
    defaults = {"labels": {"run": "b"}, "annotations": {INJECT: "false"}}
    assert sent == [{"generateName": "plan-", **each} for each in (marks, defaults, marks)]


def test_a_busy_server_hides_no_error(namespace, gateway, plan):
    namespace.limit_range({"type": "Container", "max": {GPU: "4"}})

    def refuse_once(request):
        return busy(20) if [each.path for each in gateway.seen].count(request.path) == 1 else None

    gateway.interfere = refuse_once
    status, (line,) = plan(sweep(1))

    assert (status, line.endswith("above the maximum of 4 in LimitRange 'bounds'")) == (1, True)


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/pods?", busy(20)),
        ("/pods?", (403, *PAGE)),
        ("/limitranges?", (200, *PAGE)),
        ("/resourcequotas?", (200, {}, b'{"error": "sign in"}')),
        ("/nodes?", busy(status=503)),
    ],
)
def test_a_check_that_could_not_be_made_fails_under_strict(gateway, plan, path, answer):
    gateway.interfere = lambda request: answer if path in request.path else None

    status, (line, *_) = plan(sweep(1), "--strict")

    assert (status, line.startswith("warning: the"), "was not made" in line) == (1, True, True)


def test_a_failing_server_is_waited_for_only_once(namespace, gateway):
    gateway.interfere = lambda request: busy(20) if "/pods?" in request.path else None

    namespace.check(*(spec({"cpu": str(cores)}) for cores in range(1, 6)))

    assert kube_api.time.sleeps == [20, 20, 20]
