"""The job commands that need no cluster."""

from __future__ import annotations

import json
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from kfp_resources.cli import main

FILE = """\
name: train
roles:
  - name: worker
    image: app:1
    command: [train, --rate, 1.10, true]
    replicas: 2
    memory: 1e9
    env: {DEBUG: false, COUNTRY: no}
    mounts:
      - {path: /data, claim: data, read_only: true}
"""


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, text=FILE, encoding="utf-8"):
        path = tmp_path / "job.yaml"
        path.write_bytes(text.encode(encoding))
        words = [str(path) if word == "FILE" else word for word in arguments]
        environment = {"KUBECONFIG": str(tmp_path / "none")}
        return CliRunner().invoke(main, ["job", *words], env=environment, catch_exceptions=False)

    return invoke


def test_render_keeps_values_as_they_were_typed(run):
    job, service = yaml.safe_load_all(run("render", "FILE", "-n", "team").stdout)

    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["train", "--rate", "1.10", "true"]
    assert [each["value"] for each in container["env"][-2:]] == ["false", "no"]
    assert container["volumeMounts"][0]["readOnly"] is True
    assert job["metadata"]["namespace"] == service["metadata"]["namespace"] == "team"


def test_option_beats_the_files_backend(run):
    text = FILE + "backend: volcano\n"

    own = json.loads(run("render", "FILE", "--format", "json", text=text).stdout)
    chosen = yaml.safe_load(run("render", "FILE", "--backend", "jobset", text=text).stdout)

    assert (own["apiVersion"], chosen["kind"]) == ("batch.volcano.sh/v1alpha1", "JobSet")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_reads_the_same(run, encoding):
    saved = run("render", "FILE", text=FILE.replace("\n", "\r\n"), encoding=encoding)

    assert saved.stdout == run("render", "FILE").stdout != ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            FILE.replace("replicas", "replica"),
            "role 1: 'replica' is not known. You probably meant replicas",
        ),
        (FILE + "on_oom: {factor: 1}\n", "is not a usable factor"),
        (FILE + "colour: red\n", "'colour' is not known"),
        (FILE + "elastic: {min_replicas: 1}\n", "elastic: 'max_replicas' is missing"),
        (FILE.replace("read_only", "readOnly"), "You probably meant read_only"),
        (FILE.replace("    image: app:1\n", ""), "'image' is missing"),
        (FILE.replace("1e9", "lots"), "role 'worker', memory request: 'lots'"),
        (FILE.replace("train,", "'{{workflow.uid}}',"), "has a value only in a pipeline"),
        ("apiVersion: batch/v1\nkind: Job\n", "a Kubernetes manifest, not a job file"),
        ("- a\n", "is not a mapping"),
        ("", "'name' is missing"),
    ],
)
@pytest.mark.parametrize("command", ["render", "submit"])
def test_mistake_in_the_file(run, command, text, words):
    result = run(command, "FILE", text=text)

    assert result.exit_code == 1
    assert "job.yaml" in result.output
    assert words in result.output


@pytest.mark.parametrize(
    "arguments", [["render", "absent.yaml"], ["render", "FILE", "--backend", "slurm"], ["status"]]
)
def test_wrong_call(run, arguments):
    assert run(*arguments).exit_code == 2


@pytest.mark.parametrize("setting", ["on_oom: {exit_codes: [247]}", "queue_timeout: 1h"])
def test_submit_refuses_what_holds_only_while_it_waits(run, setting):
    result = run("submit", "FILE", text=f"{FILE}{setting}\n")

    assert result.exit_code == 1
    assert f"job.yaml, {setting.partition(':')[0]}: " in result.output
    assert "Add --wait" in result.output


def test_no_cluster(run):
    result = run("list")

    assert (result.exit_code, "there is no kubeconfig" in result.output) == (1, True)


def test_rbac_for_a_file_leaves_out_what_its_job_does_not_use(run):
    def granted(*arguments):
        rules = yaml.safe_load(run("rbac", *arguments).stdout)["rules"]
        return {(rule["resources"][0], verb) for rule in rules for verb in rule["verbs"]}

    extra = {("jobs", "patch"), ("localqueues", "get"), ("workloads", "list")}
    assert granted() - granted("FILE") == extra


def test_rbac_binds_a_service_account_of_another_namespace(run):
    printed = run("rbac", "-n", "jobs", "--service-account", "kubeflow:runner").stdout

    role, binding = yaml.safe_load_all(printed)

    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": "runner", "namespace": "kubeflow"}
    ]


def test_render_imports_neither_kfp_nor_kubernetes(request):
    code = (
        "import sys; from kfp_resources.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "sys.exit(bool({'kfp', 'kubernetes'} & set(sys.modules)))"
    )
    file = request.config.rootpath / "samples" / "job.yaml"

    printed = subprocess.check_output(
        [sys.executable, "-c", code, "job", "render", file], text=True
    )

    assert "kind: Job" in printed


NEW_KEYS = """\
name: train
backend: trainjob
on_oom: {factor: 1.5, retries: '2', up_to: 1Ti}
security_context: {runAsNonRoot: True, runAsUser: 1000}
roles:
  - name: worker
    image: app:1
    command: [torchrun, t.py, --amp, True, --ema, FALSE]
    memory: 9Ti
    gpu: 2
    gpu_type: h100
    shm: True
"""


def test_render_under_a_policy(run, tmp_path):
    policy = tmp_path / "site.yaml"
    policy.write_text("{ceiling: {memory: 8Gi}, gpu_types: {h100: {node_selector: {card: h100}}}}")

    result = run("render", "FILE", "--backend", "job", "--policy", str(policy), text=NEW_KEYS)

    spec = next(yaml.safe_load_all(result.stdout))["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    assert (container["resources"]["limits"]["memory"], spec["nodeSelector"]) == (
        "8Gi",
        {"card": "h100"},
    )
    assert container["securityContext"] == {"runAsNonRoot": True, "runAsUser": 1000}
    assert container["command"][2:] == ["--amp", "True", "--ema", "FALSE"]
    assert spec["volumes"][0]["emptyDir"] == {"medium": "Memory"}
    assert "role 'worker', memory: it is lowered from 9Ti by the policy's" in result.stderr


@pytest.mark.parametrize("command", ["render", "submit"])
def test_too_many_devices_for_the_policy_name_the_file(run, tmp_path, command):
    policy = tmp_path / "site.yaml"
    policy.write_text("ceiling: {nvidia.com/gpu: 1}")

    result = run(command, "FILE", "--policy", str(policy), text=NEW_KEYS)

    assert result.exit_code == 1
    assert "job.yaml, role 'worker', nvidia.com/gpu limit: '2' is above the policy" in result.stderr
