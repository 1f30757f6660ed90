"""The compile and plan commands, as a user meets them."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from kfp import dsl

from kfp_resources import quantity, size_of
from tests.cases import CASES
from tests.support import (
    HAS_STOCK_V2,
    ROOT,
    STOCK_COMPILER,
    both_modes,
    cli,
    compile_text,
    component,
    producer,
    train,
)

FIRST = ROOT / "samples" / "runtime_resource_request.py"


@pytest.fixture
def package(tmp_path):
    def write(pipeline, mode="v1", **options):
        (tmp_path / "p.yaml").write_text(compile_text(pipeline, mode, **options), encoding="utf-8")
        return tmp_path / "p.yaml"

    return write


def limits_of(result, step="train"):
    assert result.exit_code == 0, result.output
    pods = [pod for pod in json.loads(result.stdout)["pods"] if pod["step"] == step]
    return [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods]


def plan_json(*arguments):
    return cli("plan", *arguments, "--format", "json")


def test_the_table_of_the_first_sample():
    result = cli("plan", FIRST, "--run")

    assert result.stdout.splitlines() == [
        "STEP     RESOURCE      REQUEST  LIMIT  FROM",
        "measure  no sizes set",
        "train    cpu           -        500m   output measure.cpu (run locally)",
        "         memory        -        512Mi  output measure.memory (run locally)",
        "",
        "Peak requests: cpu 500m, memory 512Mi.",
    ]


@both_modes
@pytest.mark.parametrize("suffix", ["yaml", "zip", "tar.gz"])
def test_compile_then_plan(mode, suffix, tmp_path):
    output = tmp_path / f"p.{suffix}"
    assert cli("compile", f"{FIRST}:pipeline", "-o", output, "--mode", mode).exit_code == 0

    given = ["--set-output", "measure.cpu=0.5", "--set-output", "measure-memory=3 GB"]

    assert limits_of(plan_json(output, *given)) == [{"cpu": "500m", "memory": "3G"}]


def test_nothing_runs_without_run():
    result = cli("plan", FIRST)

    assert (result.exit_code, "Running" in result.stderr) == (0, False)
    assert re.search("memory +- +not yet known +output measure.memory", result.stdout)


@both_modes
def test_run_runs_only_what_sizes_depend_on(mode, tmp_path):
    (tmp_path / "p.yaml").write_text("rows: 5\n")

    result = plan_json(
        FIRST, "--mode", mode, "--run", "--params-file", tmp_path / "p.yaml", "-p", "rows=2097152"
    )

    assert limits_of(result) == [{"cpu": "2", "memory": "4352Mi"}]
    assert re.findall(r"Running (\S+):", result.stderr) == ["measure"]


@both_modes
def test_size_of_a_folder(mode, package):
    script = 'mkdir -p "$0/sub"; printf 123 > "$0/a"; printf 1234 > "$0/sub/b"'
    fill = component("fill", ["sh", "-c", script, {"outputPath": "d"}], outputs=[{"name": "d"}])

    def pipeline():
        train().set_memory_limit(quantity(size_of(fill().output)) * "1Mi")

    assert limits_of(plan_json(package(pipeline, mode), "--run")) == [{"memory": "7Mi"}]


@pytest.mark.parametrize(
    "name", ["recursion", "inner_loop_over_an_outer_list", "bare_container_op"]
)
def test_run_finds_what_set_output_gives(name, package):
    case = CASES[name]
    call = [package(case.pipeline), *(f"-p{k}={v}" for k, v in case.parameters.items())]
    given = [f"--set-output={k}={v}" for k, v in case.outputs.items()]
    [step] = case.pods

    assert limits_of(plan_json(*call, "--run"), step) == limits_of(plan_json(*call, *given), step)


@pytest.mark.skipif(not HAS_STOCK_V2, reason="kfp 1.8.24 has no kfp.v2")
def test_run_a_component_from_kfp_v2(package):
    path = package(CASES["v2_components"].pipeline, "v2-compatible")

    assert limits_of(plan_json(path, "--run", "-p", "rows=300"), "fit") == [{"memory": "300Mi"}]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["sh", "-c", "echo no luck; exit 3"], "exited with status 3 here: no luck"),
        (["true"], "wrote no output measure-cpu"),
        (["no-such-program"], "cannot run here"),
    ],
)
def test_a_local_failure_is_a_problem(command, expected, package):
    outputs = [{"name": "cpu", "type": "String"}]
    measure = component("measure", [*command, {"outputPath": "cpu"}], outputs=outputs)

    result = cli("plan", package(lambda: train().set_cpu_limit(measure().output)), "--run")

    assert result.exit_code == 1
    assert re.search(f"error: step 'measure', .*{expected}", result.stdout)


def test_a_timeout_ends_the_step_and_its_children(package, tmp_path):
    script = f"sleep 60 & echo $! > {tmp_path}/pid; wait"
    measure = component(
        "measure", ["sh", "-c", script, {"outputPath": "cpu"}], outputs=[{"name": "cpu"}]
    )

    result = cli(
        "plan", package(lambda: train().set_cpu_limit(measure().output)), "--run", "--timeout", 1
    )

    assert (result.exit_code, "timed out after 1 s" in result.stdout) == (1, True)
    time.sleep(0.2)
    state = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def two_sizes(low: str = "1", high: str = "2", memory: str = "1Gi"):
    train().set_cpu_request(low).set_cpu_limit(high).set_memory_limit(memory)


@pytest.mark.parametrize(
    ("parameter", "options", "expected"),
    [
        ("low=3", {}, "cpu request: the request 3 is above the limit 2"),
        ("memory=512m", {}, r"memory limit: '512m' .*from parameter memory.* meant 512Mi"),
        ("memory=\x1b[2J[b]", {}, r"memory limit: '\\x1b\[2J\[b\]' is not a quantity"),
        ("memory=Gi", {"guard": False}, "reads 'Gi' as zero, which means no limit"),
        ("memory=4GB", {"compiler": STOCK_COMPILER}, "'4GB' is not a Kubernetes quantity"),
        ('memory=1"', {"compiler": STOCK_COMPILER}, "the pod patch, .* is not JSON"),
    ],
)
def test_a_bad_pod_exits_1(parameter, options, expected, package):
    result = cli("plan", package(two_sizes, **options), "-p", parameter)

    assert result.exit_code == 1
    assert re.search(f"error: step 'train', .*{expected}", result.stdout), result.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("device_counts", "nvidia limit: Argo would refuse the whole workflow"),
        ("sidecar", "Argo would refuse the whole workflow"),
    ],
)
def test_faults_in_a_stock_package_are_found(name, expected, package):
    result = cli("plan", package(CASES[name].pipeline, compiler=STOCK_COMPILER))

    assert (result.exit_code, expected in result.stdout) == (1, True)


def test_a_foreign_expression_is_unknown(package):
    path = package(two_sizes, guard=False)
    foreign = "{{=sprig.upper(inputs.parameters.memory)}}"
    path.write_text(path.read_text().replace('"{{inputs.parameters.memory}}"', f'"{foreign}"'))

    result = cli("plan", path)

    assert result.exit_code == 0
    assert "warning: step 'train', memory limit: unknown" in result.stdout


def test_recursion_ends(package):
    path = package(CASES["recursion"].pipeline)

    undecided = json.loads(plan_json(path).stdout)
    endless = json.loads(plan_json(path, "--set-output", "measure.stage=first").stdout)

    assert (undecided["problems"], len(undecided["pods"])) == ([], 4)
    assert "calls itself again" in endless["problems"][0]["message"]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("['1Gi']", "is not a JSON list"),
        ('[{"cpu": 1}]', "has no field 'memory'"),
        (json.dumps([{"memory": "1Gi"}] * 400), "more than the limit of 100,000 tasks"),
    ],
    ids=["quotes", "field", "size"],
)
def test_a_bad_list(items, expected, package):
    def pipeline(items: list):
        with dsl.ParallelFor(items), dsl.ParallelFor(items) as item:
            train().set_memory_limit(item.memory)

    result = cli("plan", package(pipeline), "-p", f"items={items}")

    assert (result.exit_code, expected in result.output) == (1, True)


@pytest.mark.parametrize(
    ("source", "status", "expected"),
    [
        ("import nothing_here", 1, "line 1: ModuleNotFoundError: No module named 'nothing_here'"),
        ("\ndef (", 1, "line 2: SyntaxError"),
        ("import sys; sys.exit(3)", 1, "SystemExit"),
        ("x = 1", 2, "has no pipeline"),
        ("from kfp.dsl import pipeline as p\na = p()(lambda: 0)\nb = p()(lambda: 0)", 2, "a, b"),
    ],
)
def test_a_bad_file_gets_one_line(source, status, expected, tmp_path):
    (tmp_path / "p.py").write_text(source)

    result = cli("plan", tmp_path / "p.py")

    assert (result.exit_code, result.stderr.count("\n")) == (status, 1)
    assert expected in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["plan", "missing.py"], 2, "there is no file missing.py"),
        (["plan", "missing.yaml"], 2, "there is no file missing.yaml"),
        (["plan", f"{FIRST}:other"], 2, "no function 'other'. Its pipelines: pipeline"),
        (["plan", FIRST, "-p", "row=1"], 2, "no parameter 'row'. You probably meant rows"),
        (["plan", FIRST, "-p", "rows"], 2, "is not NAME=VALUE"),
        (["plan", FIRST, "--set-output", "measure.gpu=1"], 2, "no output 'measure.gpu'"),
        (["plan", FIRST, "--params-file", "missing.json"], 2, "cannot read missing.json"),
        (["plan", FIRST, "--namespace", "a"], 2, "need --cluster"),
        (["plan", ROOT / "OWNERS"], 1, "is not a compiled pipeline"),
        (["plan", ROOT / "test_data/v1/gpus.yaml", "--mode", "v2-compatible"], 2, "in v1 mode"),
        (["compile", FIRST, "-o", "a.txt"], 2, "not a name for a package"),
        (["compile", FIRST, "-o", "missing/a.yaml"], 2, "no folder missing"),
    ],
)
def test_a_wrong_call(arguments, status, expected):
    result = cli(*arguments)

    assert (result.exit_code, expected in result.stderr) == (status, True), result.stderr


def test_a_package_for_kfp_2_needs_no_kfp_2():
    assert json.loads(plan_json(ROOT / "test_data/kfp2/gpus.yaml").stdout)["pods"]


def test_an_ambiguous_output_is_refused(package):
    def pipeline():
        producer({"b-c": "2"}, "a")()
        producer({"c": "3"}, "a-b")()

    assert "Write a.b-c or a-b.c" in cli("plan", package(pipeline), "--set-output=a-b-c=1").stderr


@pytest.mark.parametrize(
    "arguments",
    [["--help"], *(["plan", ROOT / f"test_data/{each}/gpus.yaml"] for each in ("v1", "kfp2"))],
)
def test_kfp_is_imported_only_to_compile(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kfp_resources", *arguments]

    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert re.findall(r"\| +(kfp|kubernetes|click)$", imports, re.MULTILINE) == ["click"]
