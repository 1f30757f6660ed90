"""An AppDef as a Job. These need no KFP."""

import copy
import re

import pytest
from torchx import specs
from torchx.components import utils

from kfp_resources import Elastic, ResourceError
from kfp_resources.jobs.backends import NAMES, backend_named
from kfp_resources.torchx import ddp, job_from_app
from tests.jobs.support import render
from tests.torchx.support import app_of, as_started, option, role, torchrun_arguments, torchx_ddp

IS_NIGHTLY = hasattr(specs.RetryPolicy, "ROLE")


def template_of(app, backend="job", **settings):
    manifest = render(job_from_app(app, **settings), backend, "it")[0]
    return backend_named(backend).templates(manifest)[0][1]


def container_of(app, backend="job", **settings):
    return template_of(app, backend, **settings)["spec"]["containers"][0]


@pytest.mark.parametrize("backend", NAMES)
def test_ddp_finds_its_first_worker_on_every_backend(backend, tmp_path):
    container = container_of(torchx_ddp("--lr", "0.1", j="3x2"), backend)

    arguments, (_, env) = torchrun_arguments(container, tmp_path), as_started(container)

    assert option(arguments, "--rdzv_endpoint") == f"{env['MASTER_ADDR']}:29500"
    assert [option(arguments, o) for o in ("--rdzv_id", "--nnodes")] == ["it", "3"]
    assert arguments[-3:] == ["train.py", "--lr", "0.1"]


def test_static_rendezvous_gets_each_workers_own_rank(tmp_path):
    container = container_of(torchx_ddp(j="2x1", rdzv_backend="static"))

    assert option(torchrun_arguments(container, tmp_path, field="1"), "--node_rank") == "1"


@pytest.mark.parametrize(
    ("j", "replicas", "nodes"), [("1x2", 3, "3"), ("4x2", 2, "2"), ("2:3x2", 8, "2:8")]
)
def test_torchrun_follows_a_changed_number_of_replicas(j, replicas, nodes, tmp_path):
    app = torchx_ddp(j=j, rdzv_port=1234)
    app.roles[0].num_replicas = replicas

    arguments = torchrun_arguments(container_of(app), tmp_path)

    assert option(arguments, "--nnodes") == nodes
    assert option(arguments, "--rdzv_endpoint") == "it-0.it:1234"


def test_a_torchrun_command_of_ones_own_is_left_alone():
    args = ["-c", "torchrun --nnodes 1 train.py"]

    assert container_of(app_of(entrypoint="sh", args=args, num_replicas=4))["command"][1:] == args


@pytest.mark.skipif(not IS_NIGHTLY, reason="dist.ddp has no rdzv_conf in TorchX 0.7")
def test_rendezvous_settings_are_kept(tmp_path):
    container = container_of(torchx_ddp(j="2x1", rdzv_conf="join_timeout=60"))

    given = option(torchrun_arguments(container, tmp_path), "--rdzv_conf")

    assert given == "is_host=1,join_timeout=60"


def test_a_range_of_nodes_is_elastic_and_starts_at_its_largest():
    job = job_from_app(torchx_ddp(j="2:4x1"))

    assert (job.elastic.min_replicas, job.elastic.max_replicas, job.roles[0].replicas) == (2, 4, 4)
    assert job_from_app(torchx_ddp(j="4x1")).elastic is None


@pytest.mark.parametrize(
    ("j", "elastic", "backend", "nodes"),
    [("2:4x1", None, "jobset", "2:4"), ("1x1", Elastic(2, 8), "job", "2:8")],
)
def test_elastic_can_be_given_or_turned_off(j, elastic, backend, nodes, tmp_path):
    container = container_of(torchx_ddp(j=j), backend, elastic=elastic)

    assert option(torchrun_arguments(container, tmp_path), "--nnodes") == nodes


@pytest.mark.parametrize("j", ["2", "1x2", "3x2", "2:3x4"])
def test_our_ddp_gives_the_same_app_as_torchxs(j):
    options = {"script": "train.py", "image": "busybox:1.36", "j": j, "cpu": 3, "memMB": 512}

    assert ddp("a b", **options) == torchx_ddp("a b", **options)


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ("${app_id}/$replica_id", "it/<field>"),
        ("${img_root}/bin", "/bin"),
        ("$${app_id} $$$$ $unknown ${unknown} 5$", "${app_id} $$ $unknown ${unknown} 5$"),
        ("$$${app_id}", "$it"),
    ],
)
def test_macros_reach_arguments_and_variables(given, seen):
    command, env = as_started(container_of(app_of(args=[given], env={"X": given})))

    assert command[1] == env["X"] == seen


def test_rank0_env_names_a_variable_with_the_first_workers_address():
    command, env = as_started(container_of(app_of(args=[specs.macros.rank0_env])))

    assert env[command[1]] == "it-0.it"


def test_a_variable_may_have_the_name_that_its_macro_is_read_from():
    _, env = as_started(container_of(app_of(env={"JOB_NAME": specs.macros.app_id})))

    assert env["JOB_NAME"] == "it"


def test_field_path_becomes_a_reference():
    env = container_of(app_of(env={"NODE": "[FIELD_PATH]spec.nodeName"}))["env"]

    assert env[-1] == {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}


def test_the_apps_own_shm_is_kept():
    spec = template_of(app_of(mounts=[specs.BindMount("/dev/shm", "/dev/shm")]))["spec"]

    assert [volume["hostPath"] for volume in spec["volumes"]] == [{"path": "/dev/shm"}]


def test_settings_go_to_the_job_and_the_app_is_unchanged():
    app = torchx_ddp(j="2x1", max_retries=2)
    before = copy.deepcopy(app)

    job = job_from_app(app, queue="q", labels={"team": "a"}, name="other")

    assert (job.name, job.queue, job.retries, job.labels["team"]) == ("other", "q", 2, "a")
    assert app == before


@pytest.mark.parametrize(
    ("app", "message"),
    [
        (utils.echo, "is not an AppDef"),
        (specs.AppDef("empty"), "step 'empty', roles: [] is not a list of roles"),
        (app_of(args="a b"), "role 'trainer', args: 'a b' is not a list"),
        (app_of(num_replicas=-1), "replicas: '-1'"),
        (app_of(min_replicas=3, num_replicas=2), "min_replicas: 3 is above num_replicas 2"),
        (app_of(role(min_replicas=1, num_replicas=2), role("b")), "Pass elastic=None"),
        (app_of(role("a_b"), role("a-b")), "would both be called a-b"),
        (app_of(resource=specs.Resource("many", 0, 64)), "cpu request: 'many'"),
        (app_of(resource=specs.Resource(1, 0, 64, {"fast": True})), "'fast' means nothing"),
        (app_of(retry_policy="SOMETIMES"), "retry_policy: 'SOMETIMES' is not known"),
        (app_of(mounts=["/data"]), "'/data' is not a mount"),
        (app_of(metadata={"kubernetes": {"spec": {}}}), "a pod overlay cannot be applied"),
        (app_of(args=["${app_id}"], env={"JOB_NAME": "mine"}), "env JOB_NAME: the macro app_id"),
    ],
)
def test_refusals_say_what_is_wrong(app, message):
    with pytest.raises(ResourceError, match=re.escape(message)):
        job_from_app(app)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(ResourceError, match="You probably meant queue"):
        job_from_app(utils.echo(), qeue="q")


@pytest.mark.skipif(not IS_NIGHTLY, reason="a role has no workspace in TorchX 0.7")
def test_a_workspace_is_refused():
    with pytest.raises(ResourceError, match="workspace: no image is built"):
        job_from_app(app_of(workspace=specs.Workspace({".": ""})))
