"""The scheduler as far as it goes without a cluster, and what installing it does to TorchX."""

import subprocess
import sys

import pytest
import yaml
from torchx import schedulers
from torchx.runner import get_runner

from kfp_resources import ResourceError
from kfp_resources.jobs.backends import KUEUE
from tests.torchx.support import app_of, role, torchx_cli, torchx_ddp


def dry_run(app, **cfg):
    return get_runner().dryrun(app, "kueue_job", {"local_queue": "q"} | cfg).request


def python_without(package, code):
    """Runs code in a process that finds no such package."""
    script = f"import sys; sys.modules['{package}'] = None\n{code}"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )


def test_torchx_keeps_its_schedulers_and_its_default():
    factories, own = schedulers.get_scheduler_factories(), schedulers.DEFAULT_SCHEDULER_MODULES

    assert factories.keys() >= {"kueue_job", *own}
    assert schedulers.get_default_scheduler_name() == next(iter(own))
    for name in ("local_docker", "local_cwd", "slurm", "kubernetes"):
        assert type(factories[name]("test")).__module__ == own[name]


def test_scheduler_and_job_from_app_need_no_kfp():
    code = (
        "import kfp_resources.torchx.scheduler\n"
        "from torchx.components.utils import echo\n"
        "print(kfp_resources.torchx.job_from_app(echo()).name)"
    )

    assert python_without("kfp", code).stdout == "echo\n"


def test_missing_torchx_is_named():
    result = python_without("torchx", "import kfp_resources; import kfp_resources.torchx")

    assert "Install 'torchx>=0.7.0'" in result.stderr.splitlines()[-1]


def test_dry_run_needs_no_cluster_and_shows_every_option():
    options = (
        "namespace=n,local_queue=q,priority_class=p,service_account=s,annotations=a:1;b.io/c:d"
    )

    result = torchx_cli(
        *("run", "--dryrun", "-s", "kueue_job", "-cfg", options),
        *("dist.ddp", "-j", "3x2", "--script", "train.py"),
    )

    shown = (result.stdout + result.stderr).partition("=== SCHEDULER REQUEST ===\n")[2]
    job = next(yaml.safe_load_all(shown))
    metadata, spec = job["metadata"], job["spec"]
    labels = {f"{KUEUE}/queue-name": "q", f"{KUEUE}/priority-class": "p"}
    assert (metadata["namespace"], metadata["labels"] | labels) == ("n", metadata["labels"])
    assert metadata["annotations"].items() >= {"a": "1", "b.io/c": "d"}.items()
    assert (spec["suspend"], spec["parallelism"], spec["backoffLimit"]) == (True, 3, 0)
    assert spec["template"]["spec"]["serviceAccountName"] == "s"


def test_every_replica_of_every_role_is_kept():
    jobs = dry_run(app_of(role("a", num_replicas=2), role("b", num_replicas=3))).resource["spec"]

    assert [(job["name"], job["replicas"]) for job in jobs["replicatedJobs"]] == [
        ("a", 2),
        ("b", 3),
    ]


def test_range_of_nodes_allows_partial_admission():
    job = dry_run(torchx_ddp(j="2:4x1")).resource

    assert job["metadata"]["annotations"][f"{KUEUE}/job-min-parallelism"] == "2"
    assert job["spec"]["parallelism"] == 4


@pytest.mark.parametrize(
    ("app", "cfg", "message"),
    [
        (app_of(), {"local_queue": " "}, "local_queue: it is empty"),
        (app_of(), {"namespace": "No!"}, "'No!' is not a namespace"),
        (app_of(role(min_replicas=1, num_replicas=2), role("b")), {}, "only as a whole"),
    ],
)
def test_refusals(app, cfg, message):
    with pytest.raises(ResourceError, match=message):
        dry_run(app, **cfg)


def test_selector_and_tolerations_from_the_command_line():
    options = schedulers.get_scheduler_factories()["kueue_job"]("test").run_opts()
    cfg = options.cfg_from_str(
        "node_selector=pool:a;os:linux,tolerations=a;b:NoSchedule;c:d:NoExecute"
    )

    spec = dry_run(app_of(role()), **cfg).resource["spec"]["template"]["spec"]

    assert spec["nodeSelector"] == {"pool": "a", "os": "linux"}
    assert spec["tolerations"] == [
        {"key": "a", "operator": "Exists"},
        {"key": "b", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "c", "operator": "Equal", "value": "d", "effect": "NoExecute"},
    ]


def test_named_instance_type_leaves_the_node_its_share():
    spec = dry_run(torchx_ddp(j="2x1", h="aws_g4dn.xlarge")).resource["spec"]["template"]["spec"]

    sizes = spec["containers"][0]["resources"]
    assert (sizes["requests"]["cpu"], sizes["limits"]["cpu"]) == ("3900m", "4")
    megabytes = int(sizes["limits"]["memory"].removesuffix("Mi"))
    assert sizes["requests"]["memory"] == f"{megabytes - 1024}M"
