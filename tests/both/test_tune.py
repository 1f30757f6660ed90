"""`tune` against a stand-in for each KFP's server. tests/cluster/backend has it on a real one."""

import json
import re
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources import Compiler, preview, set_resources
from kfp_resources.cli import main
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.usage.history import read_history
from tests.kfp_stand_in import GI, WithUploads, log_of, owned_by, running

TRAIN = "{name: train, implementation: {container: {image: 'app:1', command: [sh, -c, train]}}}"
APIS = ["v2beta1"] if version("kfp").startswith("2.") else ["v1beta1", "v2beta1"]


@pytest.fixture(params=APIS)
def server(request, monkeypatch):
    monkeypatch.setattr("kfp_resources.tuning._PAUSE", 0)
    with running(WithUploads) as server:
        server.versions = sorted({"v1beta1", request.param})
        yield server


@pytest.fixture
def package(tmp_path):
    def compiled(memory="4Gi", gpu_type=None, **options):
        @dsl.pipeline(name="nightly")
        def pipeline():
            task = components.load_component_from_text(TRAIN)()
            set_resources(task, memory=memory, gpu_type=gpu_type)

        Compiler(**options).compile(pipeline, str(tmp_path / "p.yaml"))
        return (tmp_path / "p.yaml").read_text()

    return compiled


@pytest.fixture
def latest(server, tmp_path):
    def pod(pipeline="nightly"):
        (tmp_path / "latest.yaml").write_text(server.uploads[pipeline][-1]["text"])
        return preview(tmp_path / "latest.yaml").step("train")

    return pod


def tune(server, *words, status=0):
    words = words if {"--all", "--pipeline"} & {*words} else [*words, "--pipeline", "nightly"]
    result = CliRunner().invoke(main, ["tune", "--host", server.host, *map(str, words)])
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def add_runs(server, *peaks):
    for peak in peaks:
        log = log_of(memory=int(peak * GI), ms=3_600_000)
        server.add(f"run-{len(server.workflows)}", log, pipeline="nightly")


@pytest.mark.parametrize("has_history", [False, True])
def test_it_records_then_sizes_and_then_leaves_alone(
    server, package, latest, has_history, tmp_path
):
    server.upload("nightly", "first", package())
    versions = server.uploads["nightly"]
    words = ["--apply", *["--history", tmp_path / "history.csv"] * has_history]
    assert "--apply would upload" in tune(server)
    assert len(versions) == 1

    tune(server, *words)
    assert "kfp-resources-usage" in json.dumps(latest().spec)
    assert "nothing to upload" in tune(server, *words)

    add_runs(server, *[1] * 8)
    assert "would have saved" in tune(server, *words)
    assert "1Gi" < latest().requests["memory"] < "1.5Gi"
    assert latest().limits["memory"] == "4Gi"
    assert "from version 'first' (nightly-v1)" in versions[-1]["description"]
    assert "train memory request from 4Gi to " in versions[-1]["description"]
    assert re.search(r"Newly learnt: train, memory 1\.\d+Gi\.", versions[-1]["description"])

    add_runs(server, 0.99, 1.001)
    assert "nothing to upload" in tune(server, *words)
    add_runs(server, 2)
    tune(server, *words)
    assert (len(versions), latest().requests["memory"] > "2Gi") == (4, True)


def test_runs_at_the_learnt_size_bring_no_upload_until_it_moves(server, package, latest, tmp_path):
    def add_run(request):
        log = log_of(ms=3_600_000).replace(f" memory_request={4 * GI}", request)
        server.add(f"run-{len(server.workflows)}", log, pipeline="nightly")

    server.upload("nightly", "first", package(memory=None))
    for _ in range(20):
        add_run("")
    tune(server, "--apply")
    add_run(f" memory_request={int(parse_quantity(latest().requests['memory']))}")
    earlier = len(server.requests)

    said = tune(server, "--apply")

    assert "nothing to upload" in said
    assert "Changed: nothing" in said
    fetched = [path for path, _, _ in server.requests[earlier:] if "nightly-v" in path]
    assert len(fetched) == len(set(fetched)) == 2
    (policy := tmp_path / "site.yaml").write_text("defaults: {cpu: 1}")
    assert "Uploaded" in tune(server, "--apply", "--policy", policy)


def test_a_size_outlasts_the_runs_that_had_the_authors(server, package, latest, monkeypatch):
    monkeypatch.setattr("kfp_resources.tuning.LAST_RUNS", 8)
    server.upload("nightly", "first", package())
    requests = []
    for night in range(16):
        tune(server, "--apply")
        requests.append(latest().requests)
        memory = int(parse_quantity(requests[-1]["memory"]))
        log = log_of(memory=GI + night % 3 * 2**20, ms=3_600_000)
        log = log.replace(f"memory_request={4 * GI}", f"memory_request={memory}")
        server.add(f"run-{night}", log, pipeline="nightly")

    assert all(each["memory"] < "2Gi" for each in requests[1:])
    assert requests[8:] == [requests[8]] * 8
    assert len(server.uploads["nightly"]) == 1 + len(set(map(str, requests)))


def test_it_starts_from_the_authors_new_version(server, package, latest):
    server.upload("nightly", "first", package())
    tune(server, "--apply")
    server.upload("nightly", "second", package("6Gi"))

    assert "from version 'second'" in tune(server, "--apply")
    assert latest().limits["memory"] == "6Gi"


@pytest.mark.parametrize("moment", ["runs", "upload_version"])
def test_a_version_that_arrives_meanwhile_is_not_buried(server, package, latest, moment):
    server.upload("nightly", "first", package())
    waiting = [package("6Gi")]
    server.on_request = lambda path: (
        path.endswith(moment) and waiting and server.upload("nightly", "second", waiting.pop())
    )

    tune(server, "--apply")

    assert (waiting, latest().limits["memory"]) == ([], "6Gi")
    assert "from version 'second'" in server.uploads["nightly"][-1]["description"]


def test_a_version_that_arrives_meanwhile_and_cannot_be_tuned_stays_the_latest(server, package):
    server.upload("nightly", "first", package())
    policy = {"gpu_types": {"l4": {"node_selector": {"card": "l4"}}}}
    second = package(gpu_type="l4", policy=policy)
    waiting = [second]
    server.on_request = lambda path: (
        "upload" in path and waiting and server.upload("nightly", "second", waiting.pop())
    )

    assert "compiled under a policy" in tune(server, "--apply", status=1)

    latest = server.uploads["nightly"][-1]
    assert list(yaml.safe_load_all(latest["text"])) == list(yaml.safe_load_all(second))
    assert latest["description"].startswith("A copy of version 'second'")


def test_one_failure_does_not_stop_the_rest(server, package):
    policy = {"gpu_types": {"l4": {"node_selector": {"card": "l4"}}}}
    server.upload("broken", "first", "kind: Pod\napiVersion: v1")
    server.upload("policed", "first", package(gpu_type="l4", policy=policy))
    server.upload("nightly", "first", package())

    said = tune(server, "--all", "--apply", status=1)

    assert [len(each) for each in server.uploads.values()] == [1, 1, 2]
    assert "Error: pipeline 'broken': version 'first' is " in said
    assert "'policed': version 'first' was compiled under a policy. Give that with --policy" in said
    assert "KFP has no pipeline 'other'" in tune(server, "--pipeline", "other", status=1)


def test_only_the_first_of_several_uploads_waits(server, package, monkeypatch):
    for name in "abc":
        server.upload(name, "first", package())
    pauses = []
    monkeypatch.setattr("kfp_resources.tuning.time", SimpleNamespace(sleep=pauses.append))

    assert tune(server, "--all", "--apply").count("Uploaded") == 3
    assert len(pauses) == 1


@pytest.mark.filterwarnings("default")
def test_a_warning_names_each_pipeline_that_it_is_about(server, package, tmp_path):
    for name in "ab":
        server.upload(name, "first", package(memory="4Gi"))
    server.upload("c", "first", package(memory="1Gi"))
    (policy := tmp_path / "site.yaml").write_text("ceiling: {memory: 2Gi}")

    said = tune(server, "--all", "--policy", policy)

    assert re.findall("Warning: pipeline '(.)': step 'train'", said) == ["a", "b"]


def test_growth_is_shown_as_the_memory_of_later_attempts(server, package, tmp_path):
    server.upload("nightly", "first", package(memory="4Gi"))
    (policy := tmp_path / "site.yaml").write_text("{on_oom: {retries: 1}, defaults: {cpu: 1}}")

    rows = re.findall("train, attempt 1 +(.*)", tune(server, "--policy", policy))

    assert sorted(row.split() for row in rows) == [
        ["memory", "limit", "-", "8Gi"],
        ["memory", "request", "-", "8Gi"],
    ]


def test_names_with_no_latin_letter_stay_apart(server, package):
    for name in ("数据", "模型"):
        server.upload(name, "first", package())

    tune(server, "--apply", "--pipeline", "模型")

    assert [len(each) for each in server.uploads.values()] == [1, 2]


def test_all_pipelines_share_one_history(server, package, tmp_path):
    for name in ("nightly", "weekly"):
        server.upload(name, "first", package().replace("nightly", name))
        server.add(name, log_of(), pipeline=name)

    said = tune(server, "--all", "--history", tmp_path / "history.csv")

    assert said.count("would have saved") == 2
    assert [row.run for row in read_history(tmp_path / "history.csv")] == ["nightly", "weekly"]


@pytest.mark.parametrize("has_history", [False, True])
def test_uploads_whose_packages_share_a_name_stay_apart(server, package, has_history, tmp_path):
    for name in ("staging", "nightly", "unused"):
        server.upload(name, "first", package())
    for run, (name, peak) in enumerate([("nightly", 3 * GI), *[("staging", GI)] * 31]):
        server.add(f"run-{run}", log_of(memory=peak), pipeline="nightly")
        server.rows[f"run-{run}"] |= owned_by("PIPELINE_VERSION", f"{name}-v1")

    said = tune(server, "--all", *["--history", tmp_path / "history.csv"] * has_history)
    again = tune(server, "--all", *["--history", tmp_path / "history.csv"] * has_history)

    assert re.findall(r"^train +(\d+) +memory +(\S+)", said, re.MULTILINE) == [
        ("31" if has_history else "30", "1Gi"),
        ("1", "3Gi"),
    ]
    assert "nothing to learn from" in said.partition("'unused'")[2]
    assert again == said


def test_a_run_that_names_only_its_schedule_is_of_that_pipeline(server, package):
    server.upload("Index the docs", "first", package())
    server.add("run", log_of(), pipeline="nightly")
    server.rows["run"] |= owned_by("JOB", "j")
    server.routes["/apis/v1beta1/jobs/j"] = 200, owned_by("PIPELINE_VERSION", "Index the docs-v1")

    assert "would have saved" in tune(server, "--pipeline", "Index the docs")


def test_it_says_which_recurring_runs_follow(server, package):
    server.upload("nightly", "first", package())
    schedules = [("a", "nightly", ""), ("b", "nightly", "-v1"), ("c", "x", "")]
    for name, pipeline, pinned in [*schedules, ("d", "nightly", "-deleted")]:
        source = {"pipeline_id": pipeline, "pipeline_version_id": pinned and pipeline + pinned}
        server.schedules.append(
            {"name": name, "status": "ENABLED", "enabled": True}
            | {"pipeline_version_reference": source}
            | {"resource_references": [{"key": {"id": pipeline + pinned}}]}
        )

    lines = [line for line in tune(server).splitlines() if line.startswith("Recurring run")]

    assert len(lines) == 3
    assert ("'a' follows the latest" in lines[0]) == ("v2beta1" in server.versions)
    assert "'b' is pinned to version 'first'" in lines[1]
    assert "'d' is pinned to the version that it was made with" in lines[2]
