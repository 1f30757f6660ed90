"""A compiled package takes the options with no source, through each interface and on each KFP."""

import json
import re
import subprocess
import sys
from pathlib import Path

import kfp
import pytest
import yaml
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources import Compiler, ResourceError, preview, quantity, set_resources
from kfp_resources.cli import main

ROOT = Path(__file__).parents[2]
POLICY = {"defaults": {"cpu": "250m"}, "ceiling": {"memory": "4Gi"}}
SIZES = {"steps": {"train": {"samples": 5, "memory": {"base": "1Gi"}}}}
OPTIONS = {"policy": POLICY, "sizes": SIZES, "record": True}
STOCK_COMPILER = kfp.compiler.Compiler


def step(name):
    container = {"image": "busybox", "command": ["echo", name]}
    spec = {"name": name, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))()


@dsl.pipeline(name="flow", description="Trains.")
def pipeline(memory: str = "2Gi"):
    step("train").set_memory_limit("8Gi")
    step("serve").set_memory_limit(memory)


def cli(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def recorded(package):
    return sorted(re.findall(r"step=(\w+)", package.read_text()))


@pytest.fixture(params=[STOCK_COMPILER, Compiler], ids=["stock", "ours"])
def package(request, tmp_path):
    request.param().compile(pipeline, str(tmp_path / "flow.yaml"))
    return tmp_path / "flow.yaml"


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps(POLICY))
    (tmp_path / "sizes.json").write_text(json.dumps(SIZES))
    return ["--record", "--policy", tmp_path / "policy.json", "--sizes", tmp_path / "sizes.json"]


def assert_sized(plan):
    assert [each for each in plan.problems if "lowered from 8Gi" not in each.message] == []
    assert plan.step("train").requests == {"cpu": "250m", "memory": "1Gi"}
    assert plan.step("train").limits == {"cpu": "250m", "memory": "4Gi"}
    assert plan.step("serve").limits["memory"] == "4Gi"


def test_each_interface_gives_a_package_the_options(package, flags, tmp_path):
    by_command, by_library = tmp_path / "command.yaml", tmp_path / "library.yaml"

    assert cli("compile", package, "-o", by_command, *flags).exit_code == 0
    Compiler(**OPTIONS).compile(package, by_library)
    planned = cli("plan", package, "-p", "memory=9Gi", *flags)

    assert by_command.read_text() == by_library.read_text()
    assert recorded(by_command) == ["serve", "train"]
    assert_sized(preview(by_command, {"memory": "9Gi"}))
    assert_sized(preview(package, {"memory": "9Gi"}, **OPTIONS))
    assert planned.stdout.startswith(cli("plan", by_command, "-p", "memory=9Gi").stdout)


def test_twice_is_once_and_what_is_left_out_is_taken_off(package, tmp_path):
    plain, once, twice, off = (tmp_path / f"{name}.yaml" for name in range(4))

    Compiler().compile(package, plain)
    Compiler(**OPTIONS).compile(package, once)
    Compiler(**OPTIONS).compile(once, twice)
    Compiler().compile(twice, off)

    assert twice.read_text() == once.read_text() != plain.read_text()
    assert off.read_text() == plain.read_text()
    assert "Trains." in off.read_text()


def test_so_with_growth_and_a_size_that_follows_a_computed_argument(tmp_path):
    container = {"image": "busybox", "command": ["echo", {"inputValue": "rows"}]}
    spec = {"name": "fit", "inputs": [{"name": "rows", "type": "Integer"}]}
    fit = components.load_component_from_text(
        json.dumps(spec | {"implementation": {"container": container}})
    )

    @dsl.pipeline(name="rows")
    def rows(n: int = 512):
        set_resources(fit(rows=quantity(n) * 2), memory="8Gi")

    line = {"memory": {"base": "1Gi", "per_input": 2**20}, "input": "rows", "largest_input": 2000}
    sizes = {"version": 2, "steps": {"fit": {"samples": 5, **line}}}
    compiler = Compiler(policy={"on_oom": {"retries": 1}}, sizes=sizes, record=True)
    plain, once, twice, off = (tmp_path / f"{name}.yaml" for name in range(4))
    Compiler().compile(rows, str(plain))
    compiler.compile(plain, once)
    compiler.compile(once, twice)
    Compiler().compile(twice, off)

    assert (twice.read_text(), off.read_text()) == (once.read_text(), plain.read_text())
    pods = [preview(once).step("fit", attempt=n) for n in (0, 1)]
    assert [(x.requests["memory"], x.limits["memory"]) for x in pods] == [
        ("2Gi", "8Gi"),
        ("4Gi", "16Gi"),
    ]


def test_a_package_can_be_written_over_itself_and_in_another_format(package, flags, tmp_path):
    assert cli("compile", package, "-o", package, *flags).exit_code == 0
    assert cli("compile", package, "-o", tmp_path / "flow.tar.gz", *flags).exit_code == 0

    assert_sized(preview(tmp_path / "flow.tar.gz", {"memory": "9Gi"}))


def test_an_edit_to_a_size_outlasts_the_next_compile(package):
    Compiler(policy={"ceiling": {"memory": "5Gi"}}).compile(package, package)
    package.write_text(re.sub(r"(?mi)(memory\w*: )5Gi$", r"\g<1>3Gi", package.read_text()))

    assert preview(package).step("train").limits["memory"] == "3Gi"
    Compiler().compile(package, package)
    assert preview(package).step("train").limits["memory"] == "3Gi"


def test_a_policy_alone_also_says_what_breaks_it_as_the_package_stands(package):
    plan = preview(package, policy=POLICY)

    assert plan.step("train").limits == {"cpu": "250m", "memory": "4Gi"}
    [error] = [each.message for each in plan.problems if each.severity == "error"]
    assert "8Gi is above the policy's ceiling of 4Gi" in error


def test_a_policy_alone_takes_no_learnt_size_off_the_plan(package):
    Compiler(**OPTIONS).compile(package, package)

    assert_sized(preview(package, {"memory": "9Gi"}, policy=POLICY))


@pytest.mark.parametrize("folder", ["v1", "v2-compatible", "kfp2"])
def test_a_package_of_either_kfp_needs_no_kfp(folder, flags, tmp_path):
    released = ROOT / "test_data" / "released" / folder
    package = released / ("gpus.yaml" if folder == "v1" else "shards.yaml")
    program = "import sys; sys.modules['kfp'] = None; from kfp_resources.cli import main; main()"
    words = ["compile", package, "-o", tmp_path / "out.yaml", *flags]

    subprocess.run([sys.executable, "-c", program, *map(str, words)], check=True)

    assert recorded(tmp_path / "out.yaml")


@pytest.mark.parametrize("folder", ["v1", "v2-compatible", "kfp2"])
def test_recording_alone_leaves_no_trace_in_a_package_with_a_job(folder, tmp_path):
    plain, off = tmp_path / "plain.yaml", tmp_path / "off.yaml"

    Compiler().compile(ROOT / "test_data" / folder / "distributed_job.yaml", plain)
    Compiler(record=True).compile(plain, off)
    Compiler().compile(off, off)

    assert off.read_text() == plain.read_text()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (
            "podSpecPatch",
            '{"containers":[{"name":"main","resources":{"limits":{"memory":"{{=1}}"}}}]}',
        ),
        ("retryStrategy", {}),
    ],
)
def test_the_policy_replaces_nothing_that_was_written_by_hand(key, value, tmp_path):
    template = {"name": "a", "container": {"image": "i", "command": ["c"]}, key: value}
    given, output = tmp_path / "given.yaml", tmp_path / "out.yaml"
    spec = {"entrypoint": "a", "templates": [template]}
    given.write_text(json.dumps({"kind": "Workflow", "spec": spec}))

    Compiler(policy={"defaults": {"memory": "1Gi"}, "on_oom": {}}).compile(given, output)

    [written] = yaml.safe_load(output.read_text())["spec"]["templates"]
    assert written[key] == value


def test_the_policy_can_ask_for_recording(package, tmp_path):
    output, site = tmp_path / "out.yaml", tmp_path / "site.yaml"
    site.write_text("record: true\n")

    Compiler(policy=site).compile(pipeline, str(output))
    assert recorded(output) == ["serve", "train"]
    cli("compile", package, "-o", output, "--policy", site, "--no-record")
    assert recorded(output) == []


def test_install_gives_kfps_compiler_its_defaults(tmp_path):
    program = f"""
import kfp.compiler, kfp_resources
kfp_resources.install(**{OPTIONS!r})
from tests.both.test_packages import pipeline
kfp.compiler.Compiler().compile(pipeline, {str(tmp_path / "site.yaml")!r})
kfp.compiler.Compiler(record=False).compile(pipeline, {str(tmp_path / "own.yaml")!r})
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)

    for name, steps in (("site.yaml", ["serve", "train"]), ("own.yaml", [])):
        assert recorded(tmp_path / name) == steps
        assert_sized(preview(tmp_path / name, {"memory": "9Gi"}))


@pytest.mark.parametrize(
    ("text", "words", "status", "said"),
    [
        (None, [], 2, "there is no file"),
        ("a: 1", [], 1, "is not a compiled pipeline"),
        ("pipelineInfo: {name: a}\nroot: 7", [], 1, "a part that cannot be read"),
        ("pipelineInfo: {name: a}\nroot: {}", ["--mode", "v1"], 2, "which has no modes"),
        (
            "pipelineInfo: {name: a}\nroot: {}",
            ["--pipeline-name", "b"],
            2,
            "needs a pipeline's source",
        ),
    ],
)
def test_a_wrong_package_is_named_and_nothing_is_lost(text, words, status, said, tmp_path):
    given, output = tmp_path / "given.yaml", tmp_path / "out.yaml"
    output.write_text("kept")
    if text:
        given.write_text(text)

    result = cli("compile", given, "-o", output, *words)

    assert (result.exit_code, output.read_text()) == (status, "kept")
    assert said in result.stderr


def test_a_package_takes_no_argument_of_kfps_compiler(package, tmp_path):
    with pytest.raises(ResourceError, match=r"compiled already.*pipeline_name"):
        Compiler().compile(package, tmp_path / "out.yaml", pipeline_name="other")
