"""Reading runs through either KFP's client, from a stand-in for KFP's server."""

import json

import pytest

from kfp_resources.errors import ApiError
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.reading import Reading, read_runs
from kfp_resources.usage.server import KfpServer
from tests.kfp_stand_in import GI, at, compress, log_of, running

BOTH_SERVERS = pytest.mark.parametrize("versions", [["v1beta1"], ["v1beta1", "v2beta1"]])
BUSY = 503, "upstream connect error"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    monkeypatch.setattr("kfp_resources.usage.server._PAUSES", (0, 0))
    with running() as stand_in:
        yield stand_in


def read(server, *ids, progress=None, **wanted):
    whole = Reading()
    for each in read_runs(KfpServer(host=server.host), Wanted(ids, **wanted), Policy(), progress):
        whole.add(each)
    return whole


def runs_in(reading):
    return [each.run for each in reading.attempts]


@BOTH_SERVERS
def test_the_last_runs_of_a_pipeline_take_requests_in_proportion(server, versions):
    server.versions = versions
    for number in range(1000):
        server.add(f"r{number}", log_of(), pipeline="other" if number % 400 else "tune")
    server.add("going", log_of(), phase="Running")
    told = []

    reading = read(server, pipeline="Tune", last=10, progress=lambda *both: told.append(both))

    assert runs_in(reading) == ["r800", "r400", "r0"]
    assert told == [(1, 3), (2, 3), (3, 3)]
    assert len(server.requests) < 25
    lists = {path for path, _, _ in server.requests if path.endswith("/runs")}
    assert lists == {f"/apis/{versions[-1]}/runs"}


@BOTH_SERVERS
def test_catching_up_finds_runs_that_were_going_and_runs_that_were_retried(server, versions):
    server.versions = versions
    server.add("before", log_of(), minutes=(0, 1))
    slow = server.add("slow", log_of(), minutes=(5, 90), phase="Running")
    retried = server.add("retried", log_of(), minutes=(10, 11))
    server.add("stored", log_of(), minutes=(20, 21))
    stored = read(server, last=2).attempts
    slow["status"]["phase"] = "Succeeded"
    retried["status"]["finishedAt"] = slow["status"]["finishedAt"]
    for number in range(12):
        server.add(f"new{number}", log_of(), minutes=(100 + number, 101 + number))

    new = read(server, stored=stored)

    assert runs_in(new) == ["slow", "retried", *(f"new{number}" for number in range(12))]


def test_since_is_the_servers_filter_and_a_503_in_paging_is_tried_again(server):
    for number in range(150):
        server.add(f"r{number}", log_of())
    server.routes["/apis/v2beta1/runs"] = [None, BUSY]

    assert runs_in(read(server, since=at(60))) == [f"r{number}" for number in range(30, 150)]
    assert "created_at" in server.requests[1][1]["filter"]


def test_a_listing_starts_again_when_it_is_told_to(server):
    for number in range(101):
        server.add(f"r{number}", log_of())
    restart = 400, {"message": "again", "details": [{"reason": "PAGINATION_RESTART_REQUIRED"}]}
    server.routes["/apis/v2beta1/runs"] = [None, restart]

    assert len(runs_in(read(server))) == 101


def test_an_outage_leaves_no_hole_in_a_history(server):
    for run in ("r0", "r1", "r2"):
        server.add(run, log_of())
    server.routes["/apis/v2beta1/runs/r1/nodes/r1-1000/artifacts/main-logs:read"] = [BUSY] * 3

    first = read(server)

    assert runs_in(first) == ["r0"]
    assert "left for the next time" in first.gaps[0].reason
    assert runs_in(read(server, stored=first.attempts)) == ["r1", "r2"]


def test_a_pipeline_is_found_by_its_uploaded_name_and_by_its_own(server):
    for run in ("a", "b"):
        server.add(run, log_of())
        version = {"pipeline_id": f"p{run}", "pipeline_version_id": "v"}
        server.rows[run] = {"pipeline_version_reference": version}
        spec = {"pipeline_spec": {"pipeline_spec": {"pipelineInfo": {"name": f"own-{run}"}}}}
        server.routes[f"/apis/v2beta1/pipelines/p{run}/versions/v"] = 200, spec
    uploads = [{"pipeline_id": "pa", "display_name": "Nightly (prod)"}]
    server.routes["/apis/v2beta1/pipelines"] = 200, {"pipelines": uploads}

    assert runs_in(read(server, pipeline="Nightly (prod)")) == ["a"]
    assert runs_in(read(server, pipeline="own-b")) == ["b"]


def test_a_recurring_run_of_kfp_1_8_is_known_by_its_entrypoint(server):
    server.versions = ["v1beta1"]
    workflow = server.add("r1", log_of())
    workflow |= {"metadata": {"name": "nightlyx7k2p-1-99"}, "spec": {"entrypoint": "index"}}
    listed = workflow | {"metadata": {"generateName": "nightlyx7k2p-1-99"}}
    server.rows["r1"] = {
        "pipeline_spec": {"workflow_manifest": json.dumps(listed)},
        "resource_references": [{"key": {"type": "JOB", "id": "j"}}],
    }

    assert [each.pipeline for each in read(server, pipeline="Index").attempts] == ["index"]


def test_a_search_through_a_list_that_names_no_pipeline_is_bounded(server):
    for number in range(200):
        server.add(f"r{number}", log_of())
        server.rows[f"r{number}"] = {}

    [gap] = read(server, pipeline="new").gaps

    assert "Older runs were not searched" in gap.reason
    assert len(server.requests) < 40


@pytest.mark.parametrize(
    ("figures", "message", "state"),
    [
        ({"status": 3}, "Error (exit code 3)", "failed"),
        ({"status": 1, "kills": 1}, "Error (exit code 1)", "oom"),
        ({"status": None}, "OOMKilled (exit code 137)", "oom"),
        ({"status": None}, "main: Error (exit code 137)", "oom"),
        ({"status": 137}, "Error (exit code 137)", "stopped"),
        ({"status": None}, "workflow shutdown with strategy:  Terminate", "stopped"),
        ({"status": 0}, "Step exceeded its deadline", "stopped"),
        ({"status": 1}, "Error (exit code 1): the query was terminated", "failed"),
    ],
)
def test_how_an_attempt_ended(server, figures, message, state):
    server.add("r1", (log_of(**figures), {"phase": "Failed", "message": message}))

    assert [each.state for each in read(server).attempts] == [state]


def test_a_step_that_is_killed_whole_ran_to_its_end_and_up_to_its_limit(server):
    node = {"phase": "Failed", "message": "Error (exit code 137)"}
    server.add("r1", (log_of(status=None, ms=1000), node))

    [row] = read(server).attempts

    assert (row.state, row.seconds, row.memory_peak, row.cpu_seconds) == ("oom", 60, 4 * GI, None)


def test_each_attempt_of_each_worker_counts(server):
    log = log_of("fit/w", worker="w-0", status=None) + log_of("fit/w", worker="w-1")
    log += "w-0 (pod fit-0-abc) failed: OOMKilled (exit code 137)\n"
    log += log_of("fit/w", worker="w-0", id=8) + log_of("fit/w", worker="w-2", status=None)
    server.add("r1", log)

    rows = [(row.worker, row.state) for row in read(server).attempts]

    assert rows == [("w-0", "oom"), ("w-1", "succeeded"), ("w-0", "succeeded"), ("w-2", "stopped")]


def test_a_step_from_a_cache_is_no_attempt_and_no_error(server):
    earlier = {"artifacts": [{"name": "main-logs", "s3": {"key": "logs/r0-77/main.log"}}]}
    replayed = {"parameters": [{"name": "kfp-resources-usage", "value": log_of(ms=10**7)}]}
    launcher = "I0102 13:00:00.000000      1 launcher.go:250] Cached\n"
    server.add("r1", (log_of(), {"outputs": earlier}), launcher, (None, {"outputs": replayed}))

    assert read(server) == Reading(runs=1)


def test_a_record_in_the_workflows_status_needs_no_log(server):
    kept = {"parameters": [{"name": "kfp-resources-usage", "value": log_of()}]}
    compress(server.add("r1", (None, {"outputs": kept})))

    reading = read(server)

    assert ([row.memory_peak for row in reading.attempts], reading.gaps) == ([GI], [])


def test_kfps_ui_gives_the_logs_of_a_compressed_run(server):
    workflow = server.add("r1", *[log_of()] * 100)
    store = {"s3": {"bucket": "mlpipeline", "endpoint": "seaweedfs.kubeflow:9000"}}
    workflow["status"]["artifactRepositoryRef"] = {"artifactRepository": store}
    compress(workflow)
    server.routes["/artifacts/get"] = 200, log_of()

    assert [row.memory_peak for row in read(server).attempts] == [GI] * 100
    where = {"source": "minio", "bucket": "mlpipeline", "namespace": "team"}
    assert where | {"key": "logs/r1-1099/main.log"} in [query for _, query, _ in server.requests]


def test_what_cannot_be_read_has_its_true_cause(server):
    compress(server.add("large", log_of()))
    server.add("unarchived", (log_of(), {"outputs": {}}))
    server.add("tenant", log_of())
    route = "/apis/v2beta1/runs/tenant/nodes/tenant-1000/artifacts/main-logs:read"
    server.routes[route] = 403, {"error_message": "Failed to authorize the request"}
    server.add("offloaded")["status"]["offloadNodeStatusVersion"] = "fnv:1"
    server.add("going", phase="Running")

    reading = read(server, *server.workflows, "unknown")

    causes = {gap.run: gap.reason for gap in reading.gaps}
    assert "once Argo has compressed" in causes["large"]
    assert "Argo has not archived it, and Kubernetes" in causes["unarchived"]
    assert "multi-user mode" in causes["tenant"]
    assert "in its own database" in causes["offloaded"]
    assert "has not ended" in causes["going"]
    assert "404" in causes["unknown"]
    assert [(row.memory_peak, row.seconds) for row in reading.attempts] == [(None, 60)] * 3


def test_an_upload_is_sent_once(server):
    server.routes["/apis/v2beta1/a"] = [(200, {"id": "1"}), BUSY]
    kfp = KfpServer(host=server.host)

    assert kfp.upload("a", "a: 1", name="n 1") == {"id": "1"}
    assert server.requests[-1][1] == {"name": "n 1"}
    assert b'name="uploadfile"; filename="pipeline.yaml"' in server.requests[-1][2]
    with pytest.raises(ApiError, match="503"):
        kfp.upload("a", "a: 1")


@pytest.mark.parametrize(("asked", "peak"), [(2, GI), (1, None), (0, None)])
def test_figures_of_more_gpus_than_a_pod_asked_for_are_not_its_own(server, asked, peak):
    workflow = server.add("r1", log_of() + "kfp-resources-usage id=7 gpu_seen=3 gpu_mi=1024\n")
    container = {"image": "app:1", "resources": {"limits": {"nvidia.com/gpu": asked}}}
    workflow["spec"] = {"templates": [{"name": "step-0", "container": container}]}

    assert [row.gpu_memory_peak for row in read(server).attempts] == [peak]


def test_a_workflow_that_is_out_of_shape_stops_no_other_run(server):
    server.add("odd", (log_of(), {"inputs": {"parameters": ["text"]}}))
    server.add("sound", log_of())

    reading = read(server)

    assert (runs_in(reading), [gap.run for gap in reading.gaps]) == (["sound"], ["odd"])
