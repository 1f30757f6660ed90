"""How `plan` and `compile` find a pipeline, and how they behave as programs."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import kfp
import pytest
import yaml
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.plan.peak import Amount

IS_KFP1 = kfp.__version__.startswith("1.")
PACKAGE = Path(__file__).parents[2] / "test_data/released/v2-compatible/shards.yaml"
COMMAND = [sys.executable, "-m", "kfp_resources"]
FLOW = """\
from kfp import components, dsl
from kfp_resources import set_resources
%s

train = components.load_component_from_text(
    "{name: train, implementation: {container: {image: busybox, command: [sleep, '1']}}}"
)

@dsl.pipeline(name="flow")
def pipeline(cpu: str = "1", gpus: int = 1):
    set_resources(train(), memory=MEMORY, cpu=cpu, gpu=gpus)
"""


def cli(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def limits(*words):
    result = cli("plan", *words, "--format", "json")
    assert result.exit_code == 0, result.output
    [pod] = [pod for pod in json.loads(result.stdout)["pods"] if pod["step"] == "train"]
    return pod["spec"]["containers"][0]["resources"]["limits"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    def write(imports="MEMORY = '3Gi'", has_init=True):
        (tmp_path / "team/flows").mkdir(parents=True)
        for folder in ("team", "team/flows") if has_init else ():
            (tmp_path / folder / "__init__.py").touch()
        for name in ("team/common.py", "team/flows/near.py"):
            (tmp_path / name).write_text("MEMORY = '3Gi'")
        (tmp_path / "team/flows/flow.py").write_text(FLOW % imports)
        return "team/flows/flow.py"

    monkeypatch.chdir(tmp_path)
    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in ("team", "flows")]:
        del sys.modules[name]


@pytest.mark.parametrize("target", ["team/flows/flow.py", "team.flows.flow:pipeline"])
@pytest.mark.parametrize(
    ("module", "has_init"),
    [
        (".near", True),
        ("..common", True),
        ("team.common", True),
        (".near", False),
        ("..common", False),
    ],
)
def test_a_pipeline_inside_a_package(target, module, has_init, project):
    project(f"from {module} import MEMORY", has_init)

    assert limits(target)["memory"] == "3Gi"


@pytest.mark.parametrize(
    ("target", "status", "expected"),
    [
        ("team.flow:pipeline", 2, "there is no module team.flow"),
        ("team.common:pipeline", 2, "team.common has no function 'pipeline'"),
        ("team.flows.flow:pipeline", 1, "team.flows.flow, line 3: ModuleNotFoundError"),
    ],
)
def test_a_module_that_does_not_load(target, status, expected, project):
    project("import nothing_here")

    result = cli("plan", target)

    assert (result.exit_code, expected in result.stderr) == (status, True), result.stderr


def test_parameter_files_add_up_and_the_last_wins(project):
    Path("a.yaml").write_text("{cpu: 2, gpus: 2}")
    Path("b.yaml").write_text("gpus: 4")

    found = limits(project(), "--params-file", "a.yaml", "--params-file", "b.yaml")

    assert (found["cpu"], found["nvidia.com/gpu"]) == ("2", "4")


def test_compile_takes_a_policy_and_the_recorder(project):
    Path("site.yaml").write_text("ceiling: {memory: 2Gi}")

    result = cli("compile", project(), "-o", "p.yaml", "--policy", "site.yaml", "--record")

    assert (result.exit_code, limits("p.yaml")["memory"]) == (0, "2Gi")
    assert "kfp-resources-usage" in Path("p.yaml").read_text()


@pytest.mark.parametrize("command", ["compile", "plan"])
def test_learnt_sizes_reach_the_pod(command, project):
    Path("history.csv").write_text("step,memory_peak\n" + "train,500000000\n" * 40)
    assert cli("learn", "history.csv", "-o", "sizes.yaml").exit_code == 0
    call = [project(), "--sizes", "sizes.yaml"]
    if command == "compile":
        assert cli("compile", *call, "-o", "p.yaml").exit_code == 0

    result = cli("plan", *(call if command == "plan" else ["p.yaml"]), "--format", "json")

    assert "500M" < Amount(json.loads(result.stdout)["peak"]["memory"]) < "1Gi"


@pytest.mark.skipif(IS_KFP1, reason="these flags are KFP 2's")
def test_the_flags_of_kfp_2(project):
    flags = ["--pipeline-parameters", '{"gpus": 3}', "--disable-execution-caching-by-default"]

    result = cli("compile", project(), "-o", "p.yaml", "--pipeline-name", "other", *flags)

    spec = next(yaml.safe_load_all(Path("p.yaml").read_text()))
    assert (result.exit_code, spec["pipelineInfo"]["name"]) == (0, "other")
    assert spec["root"]["dag"]["tasks"]["train"]["cachingOptions"] == {}
    assert limits("p.yaml")["nvidia.com/gpu"] == "3"


@pytest.mark.skipif(kfp.__version__.startswith(("1.", "2.13")), reason="it writes no manifests")
def test_kubernetes_manifests(project):
    flags = ["--kubernetes-manifest-format", "--include-pipeline-manifest", "--namespace", "ml"]

    cli("compile", project(), "-o", "p.yaml", "--pipeline-version-name", "v7", *flags)

    manifests = yaml.safe_load_all(Path("p.yaml").read_text())
    assert [(each["kind"], each["metadata"]) for each in manifests] == [
        ("Pipeline", {"name": "flow", "namespace": "ml"}),
        ("PipelineVersion", {"name": "v7", "namespace": "ml"}),
    ]
    assert limits("p.yaml")["memory"] == "3Gi"


def test_a_flag_that_would_do_nothing_is_refused(project):
    result = cli("compile", project(), "-o", "p.yaml", "--namespace", "ml")

    reason = "belongs to KFP 2" if IS_KFP1 else "needs --kubernetes-manifest-format"
    assert (result.exit_code, f"--namespace {reason}" in result.stderr) == (2, True)


def options_without_help(command):
    for each in command.params:
        if isinstance(each, click.Option) and not each.help:
            yield f"{command.name} {each.opts[-1]}"
    for inner in getattr(command, "commands", {}).values():
        yield from options_without_help(inner)


def test_every_option_has_help():
    assert list(options_without_help(main)) == []


@pytest.mark.skipif(not IS_KFP1, reason="KFP 2 takes many seconds to build it")
def test_conditions_nested_600_deep(project):
    nest = """
from contextlib import ExitStack

@dsl.pipeline(name="deep")
def deep(n: int = 1):
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(dsl.Condition(n > 0))
        train()
"""
    file = Path(project())
    file.write_text(file.read_text() + nest)

    result = cli("plan", f"{file}:deep")

    assert (result.exit_code, "nest" in result.output) == (1, True), result.output


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk():
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run([*COMMAND, "plan", PACKAGE], stdout=full, stderr=subprocess.PIPE)

    assert result.returncode == 1
    assert result.stderr == b"Error: cannot write the output: No space left on device\n"


def test_text_that_the_terminal_cannot_show():
    shards = json.dumps([{"id": "東京", "name": "a", "cpu": "1", "mebibytes": 128}])
    call = [*COMMAND, "plan", PACKAGE, f"--set-output=list-shards.Output={shards}"]

    result = subprocess.run(
        call, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp1252"}
    )

    assert (result.returncode, rb"\u6771\u4eac" in result.stdout) == (0, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_local_step_and_removes_its_folder(number, project, tmp_path):
    pid, scratch = tmp_path / "pid", tmp_path / "scratch"
    command = [
        "sh",
        "-c",
        f"cut -d' ' -f4 /proc/self/stat > {pid}; exec sleep 60",
        {"outputPath": "m"},
    ]
    container = {"image": "alpine", "command": command}
    slow = {
        "name": "slow",
        "outputs": [{"name": "m", "type": "String"}],
        "implementation": {"container": container},
    }
    file = Path(project(f"slow = components.load_component_from_text({json.dumps(slow)!r})"))
    file.write_text(file.read_text().replace("MEMORY", "slow().output"))
    assert cli("compile", file, "-o", "p.yaml").exit_code == 0
    scratch.mkdir()

    with subprocess.Popen(
        [*COMMAND, "plan", "p.yaml", "--run"],
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # The tests may be under nohup.
    ) as process:
        while process.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.05)
        process.send_signal(number)

    assert (process.returncode, list(scratch.iterdir())) == (128 + number, [])
    assert not Path("/proc", pid.read_text().strip()).exists()
