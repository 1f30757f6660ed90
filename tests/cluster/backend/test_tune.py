"""`tune` behind KFP's backend, on a package from KFP's own compiler."""

import json

import pytest
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources.cli import main
from kfp_resources.usage.history import read_history
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.versions import Uploaded
from tests.cluster.backend.steps import MI, compiler_for
from tests.cluster.harness import images
from tests.cluster.harness.kfp_runs import IS_KFP2, Run
from tests.cluster.harness.kfp_servers import IS_BACKEND2
from tests.cluster.harness.planned import limits, sizes
from tests.cluster.harness.programs import controller
from tests.cluster.harness.sandbox import flags
from tests.cluster.harness.waiting import wait_until

if IS_KFP2:
    from kfp_resources.trace.kfp2.private import StockCompiler
else:
    from kfp_resources.trace.kfp1.private import StockCompiler

pytestmark = pytest.mark.node

WORK = 'import sys, time; held = b"x" * (int(sys.argv[1]) << 20); time.sleep(2)'
INDEX = {
    "name": "index",
    "inputs": [{"name": "mebibytes", "type": "Integer"}],
    "implementation": {
        "container": {
            "image": images.PYTHON,
            "command": ["python3", "-ISc", WORK, {"inputValue": "mebibytes"}],
        }
    },
}


class Site:
    """One uploaded pipeline that takes 1Gi, whatever it needs."""

    def __init__(self, kfp, name, folder, compiler=None):
        @dsl.pipeline(name=name)
        def pipeline(mebibytes: int = 50):
            task = components.load_component_from_text(json.dumps(INDEX))(mebibytes=mebibytes)
            task.set_memory_request("1Gi").set_memory_limit("1Gi")

        self.kfp, self.package, self.policy = kfp, folder / "stock.yaml", folder / "site.yaml"
        (compiler or StockCompiler()).compile(pipeline, str(self.package))
        self.policy.write_text("on_oom: {factor: 2, retries: 1}")
        kfp.client.upload_pipeline(str(self.package), f"Nightly {name}")
        self.server = KfpServer(kfp.client)
        self.pipeline = Uploaded.named(self.server, f"Nightly {name}")
        made = kfp.client.create_experiment(name)
        self.experiment = made.experiment_id if IS_KFP2 else made.id

    def post(self, path, body):
        return self.server._json("POST", path, "", {}, body=body)

    def tune(self, *words, name=None):
        login = ["--existing-token", self.kfp.token, "--ssl-ca-cert", self.kfp.certificate]
        words = [*words, "--pipeline", name or self.pipeline.name, "--policy", self.policy]
        result = CliRunner().invoke(
            main, ["tune", "--host", self.kfp.host, *login, *map(str, words)]
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    def schedule(self, name, version=None):
        """Starts a recurring run, and returns its id."""
        often = {"max_concurrency": 1, "no_catchup": True}
        if not IS_BACKEND2:
            source = {"version_id": version} if version else {"pipeline_id": self.pipeline.id}
            make = self.kfp.client.create_recurring_run
            return make(self.experiment, name, interval_second=3, **source, **often).id
        source = {"pipeline_id": self.pipeline.id, "pipeline_version_id": version}
        body = {"display_name": name, "experiment_id": self.experiment, "mode": "ENABLE", **often}
        body["trigger"] = {"periodic_schedule": {"interval_second": 3}}
        body["pipeline_version_reference"] = {key: value for key, value in source.items() if value}
        return self.post("recurringruns", body)["recurring_run_id"]

    def run(self, mebibytes):
        source = {"pipeline_id": self.pipeline.id, "version_id": self.pipeline.versions()[0].id}
        parameters = {"mebibytes": mebibytes}
        made = self.kfp.client.run_pipeline(self.experiment, "run", params=parameters, **source)
        run = made.run_id if IS_KFP2 else made.id
        labels = f"pipeline/runid={run}"
        [workflow] = self.kfp.node.list("Workflow", self.kfp.namespace, labels=labels)
        return Run(self.kfp, run, workflow, self.package, {})


@pytest.mark.parametrize("mode", ["stock"] if IS_KFP2 else ["stock", "v2-compatible"])
def test_tune_run_tune_run(kfp, tmp_path, mode):
    if mode != "stock" and IS_BACKEND2:
        pytest.skip("KFP 2's server takes no upload of a v2-compatible package")
    site = Site(kfp, f"tuned-{mode}", tmp_path, None if mode == "stock" else compiler_for(mode))
    assert "--apply would upload" in site.tune()
    assert len(site.pipeline.versions()) == 1

    assert "nothing to learn from" in site.tune("--apply")
    assert "nothing to upload" in site.tune("--apply")
    first = site.run(40)
    assert first.wait().state == "SUCCEEDED", first.describe()
    history = ["--history", tmp_path / "history.csv"]
    assert "would have saved" in site.tune(*history)
    kfp.client.upload_pipeline(str(site.package), f"tuned-{mode}")  # The package's own name.
    assert "nothing to learn from" in site.tune(*history, name=f"tuned-{mode}")
    assert "would have saved" in site.tune("--apply")
    assert "nothing to upload" in site.tune("--apply")
    second, larger = site.run(35), site.run(1200)

    assert second.wait().state == "SUCCEEDED", second.describe()
    [pod] = second.pods("index")
    assert sizes(pod["spec"])["requests.memory"] < 1024 * MI / 3
    assert larger.wait().state == "SUCCEEDED", larger.describe()
    assert sorted(limits(larger, "index")) == [1024 * MI, 2048 * MI]
    sized, recorded, authors = site.pipeline.versions()
    assert all(authors.id in each.description for each in (sized, recorded))
    assert "index memory request from 1Gi to" in sized.description


def test_a_recurring_run_follows_as_tune_says(kfp, tmp_path):
    site = Site(kfp, "scheduled", tmp_path)
    node, [authors] = kfp.node, site.pipeline.versions()
    ids = [site.schedule("unversioned"), site.schedule("pinned", authors.id)]

    said = site.tune("--apply")
    program, options = controller("scheduledworkflow"), {"namespace": kfp.namespace}
    if IS_BACKEND2:
        options |= {"mlPipelineAPIServerName": "127.0.0.1", "metricsPort": 0}
    kubeconfig = node.inner_kubeconfig
    node.sandbox.start(program, *flags(kubeconfig=kubeconfig, **options), KUBECONFIG=kubeconfig)

    def is_recorded():
        found = {}
        for workflow in node.list("Workflow", kfp.namespace):
            for owner in workflow["metadata"].get("ownerReferences", ()):
                found[owner["uid"]] = "kfp-resources-usage" in json.dumps(workflow["spec"])
        return found.keys() >= set(ids) and [found[each] for each in ids]

    def is_read():
        """Whether a run of each schedule is known as the pipeline's, despite its package's name."""
        site.tune("--history", tmp_path / "history.csv")
        rows = read_history(tmp_path / "history.csv") if (tmp_path / "history.csv").exists() else []
        runs = {each.run for each in rows if each.uploaded_as == "Nightly scheduled"}
        own = [x["metadata"] for x in node.list("Workflow", kfp.namespace)]
        own = [x for x in own if x["labels"].get("pipeline/runid") in runs]
        return {owner["uid"] for each in own for owner in each["ownerReferences"]} == set(ids)

    try:
        assert wait_until(is_recorded, "a run of each schedule") == [IS_BACKEND2, False]
        wait_until(is_read, "a finished run of each schedule")
    finally:
        for each in ids:
            site.post(
                f"recurringruns/{each}:disable" if IS_BACKEND2 else f"jobs/{each}/disable", {}
            )
    pinned = "is pinned to version 'Nightly scheduled'"
    assert f"'unversioned' {'follows the latest version' if IS_BACKEND2 else pinned}" in said
    assert f"'pinned' {pinned}" in said
