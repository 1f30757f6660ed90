"""`tune` behind KFP's backend, on a package from KFP's own compiler."""

import json

import pytest
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources.cli import main
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.versions import Uploaded
from tests.cluster.backend.steps import MI
from tests.cluster.harness import images
from tests.cluster.harness.kfp_runs import IS_KFP2, Run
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

    def __init__(self, kfp, name, folder):
        @dsl.pipeline(name=name)
        def pipeline(mebibytes: int = 50):
            task = components.load_component_from_text(json.dumps(INDEX))(mebibytes=mebibytes)
            task.set_memory_request("1Gi").set_memory_limit("1Gi")

        self.kfp, self.package, self.policy = kfp, folder / "stock.yaml", folder / "site.yaml"
        StockCompiler().compile(pipeline, str(self.package))
        self.policy.write_text("on_oom: {factor: 2, retries: 1}")
        kfp.client.upload_pipeline(str(self.package), f"Nightly {name}")
        self.server = KfpServer(kfp.client)
        self.pipeline = Uploaded.named(self.server, f"Nightly {name}")
        self.experiment = self.post("experiments", {"display_name": name})["experiment_id"]

    def post(self, path, body):
        return self.server._json("POST", path, "", {}, body=body)

    def tune(self, *words):
        login = ["--existing-token", self.kfp.token, "--ssl-ca-cert", self.kfp.certificate]
        words = [*words, "--pipeline", self.pipeline.name, "--policy", self.policy]
        result = CliRunner().invoke(
            main, ["tune", "--host", self.kfp.host, *login, *map(str, words)]
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    def of_latest(self, name):
        return {
            "display_name": name,
            "experiment_id": self.experiment,
            "pipeline_version_reference": {"pipeline_id": self.pipeline.id},
        }

    def run(self, mebibytes):
        source = {"pipeline_id": self.pipeline.id, "version_id": self.pipeline.versions()[0].id}
        parameters = {"mebibytes": mebibytes}
        made = self.kfp.client.run_pipeline(self.experiment, "run", params=parameters, **source)
        run = made.run_id if IS_KFP2 else made.id
        labels = f"pipeline/runid={run}"
        [workflow] = self.kfp.node.list("Workflow", self.kfp.namespace, labels=labels)
        return Run(self.kfp, run, workflow, self.package, {})


def test_tune_run_tune_run(kfp, tmp_path):
    site = Site(kfp, "tuned", tmp_path)
    assert "--apply would upload" in site.tune()
    assert len(site.pipeline.versions()) == 1

    assert "nothing to learn from" in site.tune("--apply")
    assert "nothing to upload" in site.tune("--apply")
    first = site.run(40)
    assert first.wait().state == "SUCCEEDED", first.describe()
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


@pytest.mark.skipif(not IS_KFP2, reason="one KFP's package is enough for the schedule controller")
def test_a_recurring_run_follows_as_tune_says(kfp, tmp_path):
    site = Site(kfp, "scheduled", tmp_path)
    node, [authors] = kfp.node, site.pipeline.versions()
    often = {"max_concurrency": 1, "mode": "ENABLE", "no_catchup": True}
    often["trigger"] = {"periodic_schedule": {"interval_second": 3}}
    following, pinned = (site.of_latest(name) | often for name in ("following", "pinned"))
    pinned["pipeline_version_reference"]["pipeline_version_id"] = authors.id
    ids = [site.post("recurringruns", x)["recurring_run_id"] for x in (following, pinned)]

    said = site.tune("--apply")
    options = flags(kubeconfig=node.inner_kubeconfig, namespace=kfp.namespace)
    node.sandbox.start(
        controller("scheduledworkflow"),
        *options,
        *flags(mlPipelineAPIServerName="127.0.0.1", metricsPort=0),
        KUBECONFIG=node.inner_kubeconfig,
    )

    def is_recorded():
        found = {}
        for workflow in node.list("Workflow", kfp.namespace):
            for owner in workflow["metadata"].get("ownerReferences", ()):
                found[owner["uid"]] = "kfp-resources-usage" in json.dumps(workflow["spec"])
        return found.keys() >= set(ids) and [found[each] for each in ids]

    try:
        assert wait_until(is_recorded, "a run of each schedule") == [True, False]
    finally:
        for each in ids:
            site.post(f"recurringruns/{each}:disable", {})
    assert "'following' follows the latest version" in said
    assert "'pinned' is pinned to version 'Nightly scheduled'" in said
