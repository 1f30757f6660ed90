"""`preview`, and the plan as a team uses it: in tests, in a terminal and in a pull request."""

import json
import re
import warnings

import kfp
import pytest
from click.testing import CliRunner
from kfp import components, dsl
from wcwidth import wcswidth

from kfp_resources import (
    Compiler,
    Grow,
    Job,
    ResourceError,
    Role,
    job_op,
    preview,
    quantity,
    set_resources,
)
from kfp_resources.cli import main

TRAIN = components.load_component_from_text(
    "{name: train model, implementation: {container: {image: busybox, command: [sleep, '1']}}}"
)
SHARDS = [{"name": f"s{i}", "memory": f"{i + 1}Gi"} for i in range(200)]


@dsl.pipeline(name="tune")
def tune(gibibytes: int = 8):
    set_resources(TRAIN(), cpu=("500m", 2), memory=quantity(gibibytes) * "1Gi")


@dsl.pipeline(name="shards")
def sharded(shards: list):
    with dsl.ParallelFor(shards) as shard:
        set_resources(TRAIN(), cpu=2, memory=shard.memory)


@dsl.pipeline(name="jobs")
def jobs(shards: list, gpus: int = 2, vendor: str = "amd"):
    with dsl.ParallelFor(shards):
        chief = Role("chief", "image", ["x"], cpu=1)
        workers = Role("w", "image", ["x"], replicas=3, memory="4Gi", gpu=gpus, gpu_vendor=vendor)
        job_op(Job("fit", [chief, workers], on_oom=Grow(2, 1)), backend="jobset")


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    for name, pipeline in {"tune": tune, "sharded": sharded, "jobs": jobs}.items():
        Compiler().compile(pipeline, folder / f"{name}.yaml")
    return folder


@pytest.fixture
def plan(packages):
    def run(name, *words, shards=None, columns=100):
        given = [] if shards is None else ["-p", f"shards={json.dumps(shards)}"]
        call = ["plan", *map(str, [packages / f"{name}.yaml", *words, *given])]
        return CliRunner(env={"COLUMNS": str(columns)}).invoke(main, call, catch_exceptions=False)

    return run


def cells(text):
    return [re.split("  +", line.strip()) for line in text.splitlines()]


@pytest.mark.parametrize("spelling", ["70Gi", "71680Mi", "70 GiB", 70 * 2**30, "75161927680"])
def test_a_size_equals_any_spelling(spelling, packages):
    memory = preview(packages / "tune.yaml", {"gibibytes": 70}).step("train_model").limits["memory"]

    assert memory == spelling
    assert (memory != spelling, memory == "70G", "9Gi" < memory <= spelling) == (False, False, True)


def test_a_pipeline_in_python():
    pod = preview(tune).step("train-model")

    assert (pod.requests["cpu"], pod.limits) == (0.5, {"cpu": "2000m", "memory": "8Gi"})


def test_a_step_in_a_loop_is_picked_by_its_item():
    found = preview(sharded, {"shards": SHARDS[:2]})

    assert found.step("train-model", item=SHARDS[1]).limits["memory"] == "2Gi"
    with pytest.raises(ResourceError, match="runs 2 times, with different sizes"):
        found.step("train-model")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda path: preview(path).step("train-modl"), "You probably meant train-model"),
        (lambda path: preview(path).step("train-model", attempt=1), "has no pod for that"),
        (lambda path: preview(path, {"gibibytes": -1}).step("train-model"), "negative"),
        (lambda path: preview(path, {"gibibytes": None}), "'gibibytes' is None"),
        (lambda path: preview(path, [8]), "Give a dict"),
        (lambda path: preview(path, mode="v3"), "'v3' is not a mode"),
        (lambda path: preview(7), "7 is not a pipeline"),
    ],
)
def test_a_wrong_call(call, expected, packages):
    with pytest.raises(ResourceError, match=expected):
        call(packages / "tune.yaml")


@pytest.mark.skipif(not kfp.__version__.startswith("1."), reason="KFP 2 has one mode")
def test_the_mode_may_be_kfps_own_constant():
    pod = preview(tune, mode=dsl.PipelineExecutionMode.V2_COMPATIBLE).step("train-model")

    assert pod.spec["initContainers"][0]["name"] == "kfp-launcher"


def test_a_warning_of_the_compile_is_a_problem_each_time():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")

        for _ in range(2):
            [problem] = preview(tune, policy={"ceiling": {"cpu": 1}}).problems
            assert (problem.severity, "lowered from 2" in problem.message) == ("warning", True)


def test_a_notebook_shows_an_escaped_table(packages):
    page = preview(
        packages / "sharded.yaml", {"shards": [{"n": "<b>", "memory": "1Gi"}]}
    )._repr_html_()

    assert "<table>" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


def test_like_items_share_their_rows(plan):
    table = cells(plan("sharded", shards=[{"name": i, "memory": "1Gi"} for i in range(200)]).stdout)

    assert table[1][:4] == ["train-model[200 items]", "cpu", "2", "2"]
    assert len(table) < 8


def test_many_sizes_show_as_a_range_unless_the_step_is_picked(plan):
    short, full = (
        plan("sharded", shards=SHARDS),
        plan("sharded", "--step=train_model", shards=SHARDS),
    )

    assert cells(short.stdout)[2][:3] == ["memory", "1Gi to 200Gi", "1Gi to 200Gi"]
    assert len(short.stdout.splitlines()) < 9
    assert len(re.findall(r"train-model\[", full.stdout)) == 200


def test_many_problems_of_one_step_are_cut_short(plan):
    result = plan("sharded", shards=[{"memory": f"{i}x"} for i in range(50)])

    assert (result.exit_code, result.stdout.count("error:")) == (1, 9)
    assert "more, which --step train-model shows" in result.stdout


@pytest.mark.parametrize("columns", [72, 80, 120])
def test_the_table_fits_the_terminal(columns, plan):
    lines = plan("jobs", shards=["x" * 90], columns=columns).stdout.splitlines()

    assert max(map(len, lines)) <= columns


def test_wide_characters_keep_the_columns_straight(plan):
    shards = [{"name": "東京都", "memory": "1Gi"}, {"name": "a", "memory": "2Gi"}]

    lines = plan("sharded", shards=shards).stdout.splitlines()

    assert wcswidth(lines[1].partition("cpu")[0]) == lines[0].index("RESOURCE")


def test_a_job_shows_each_role_and_hides_its_launcher(plan):
    text = plan("jobs", shards=[1], columns=200).stdout
    rows = cells(text)

    assert ["role 'chief', cpu", "1", "1", "literal"] in rows
    assert ["role 'w', replicas", "3", "-", "literal"] in rows
    assert ["role 'w', memory", "8Gi", "8Gi", "grown by on_oom"] in rows
    assert [row[1:3] for row in rows if "amd.com" in row[0] and row[1:]] == [
        ["2", "2"],
        ["6", "6"],
    ] * 2
    assert "no sizes set" not in text


def test_a_role_in_python(packages):
    found = preview(packages / "jobs.yaml", {"shards": [1]})

    assert found.role("fit", "w").replicas == 3
    assert found.role("fit", "w", attempt=1).limits == {"memory": "8Gi", "amd.com/gpu": 2}


def test_the_json_does_not_repeat_the_launchers_code(plan):
    document = json.loads(plan("jobs", "--format=json", shards=[1, 2]).stdout)

    commands = [pod["spec"]["containers"][0]["command"] for pod in document["pods"]]
    assert [len(str(command)) < 1500 for command in commands] == [True, True]
    assert document["peak"]["amd.com/gpu"] == "12"


def test_strict(plan):
    assert (plan("tune", "--strict").exit_code, plan("sharded").exit_code) == (0, 0)

    result = plan("sharded", "--strict")

    assert result.exit_code == 1
    assert "error: parameter shards: it has no default" in result.stdout
    assert "error: step 'train-model', memory limit: it is not yet known" in result.stdout


def test_strict_fails_on_a_warning(plan):
    tiny = [{"memory": "2Mi"}]

    assert plan("sharded", shards=tiny).exit_code == 0
    assert plan("sharded", "--strict", shards=tiny).exit_code == 1


def test_a_package_is_held_against_a_policy(plan, tmp_path):
    policy = tmp_path / "site.yaml"
    policy.write_text("{ceiling: {memory: 6Gi, amd.com/gpu: 1}, defaults: {cpu: 1}}")

    step, job = plan("tune", "--policy", policy), plan("jobs", "--policy", policy, shards=[1])

    assert (step.exit_code, job.exit_code) == (1, 1)
    assert "'train-model', memory limit: 8Gi is above the policy's ceiling of 6Gi" in step.stdout
    assert "role 'w', amd.com/gpu limit: 2 is above" in job.stdout
    assert "warning: step 'fit', role 'w', cpu request: it is not set" in job.stdout


def test_a_pipeline_is_compiled_under_a_policy():
    found = preview(tune, policy={"ceiling": {"cpu": 1}})

    assert found.step("train-model").limits["cpu"] == 1
    assert ["lowered from 2" in each.message for each in found.problems] == [True]


def test_diff(plan, tmp_path):
    saved = tmp_path / "plan.json"
    saved.write_text(plan("tune", "--format=json").stdout.replace('"8Gi"', '"8192Mi"'))

    same, changed = plan("tune", "--diff", saved), plan("tune", "--diff", saved, "-pgibibytes=9")
    as_json = plan("tune", "--diff", saved, "-pgibibytes=9", "--format=json")

    assert (same.stdout, changed.exit_code) == ("Nothing has changed.\n", 0)
    assert cells(changed.stdout)[1:] == [
        ["train-model", "memory request", "8192Mi", "9Gi"],
        ["train-model", "memory limit", "8192Mi", "9Gi"],
        ["the run", "peak memory", "8192Mi", "9Gi"],
    ]
    assert [each["after"] for each in json.loads(as_json.stdout)["changes"]] == ["9Gi"] * 3


def test_diff_shows_items_that_come_and_go(plan, tmp_path):
    saved = tmp_path / "plan.json"
    saved.write_text(plan("sharded", "--format=json", shards=SHARDS[:2]).stdout)

    rows = cells(plan("sharded", "--diff", saved, shards=SHARDS[1:]).stdout)

    assert ["train-model[198 items]", "memory limit", "-", "3Gi to 200Gi"] in rows
    assert [row[2:] for row in rows if row[1] == "creates"] == [["-", "Pod"], ["Pod", "-"]]
    assert len(rows) < 15


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        (
            '{"pods": [], "objects": [{"step": "a", "items": [], "attempt": Infinity}]}',
            "but not a plan",
        ),
        ("STEP  RESOURCE", "is not JSON"),
        ('{"pods": [3]}', "but not a plan"),
    ],
)
def test_diff_with_a_file_that_is_no_plan(text, expected, plan, tmp_path):
    (tmp_path / "plan.json").write_text(text)

    result = plan("tune", "--diff", tmp_path / "plan.json")

    assert (result.exit_code, expected in result.stderr) == (2, True)
