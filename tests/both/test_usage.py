"""`usage` and `usage_of` through either KFP's client, against a stand-in for KFP's API."""

import json
import warnings

import kfp
import pytest
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.errors import ResourceError
from kfp_resources.files.policy import read_policy
from kfp_resources.usage.collect import History, collect, usage_of
from kfp_resources.usage.history import read_history
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.server import KfpServer
from tests.kfp_stand_in import GI, log_of, running, stamp


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    with running() as stand_in:
        yield stand_in


def require_token(server, token):
    """Makes the server refuse any other, and returns a list of each request's headers."""
    headers = []

    class Guarded(server.RequestHandlerClass):
        def do_GET(self):
            headers.append(self.headers)
            if self.headers["Authorization"] == f"Bearer {token}":
                return super().do_GET()
            self.send_response(401)
            self.end_headers()
            return self.wfile.write(b'{"message": "who are you"}')

    server.RequestHandlerClass = Guarded
    return headers


def usage(server, *arguments, **options):
    return CliRunner().invoke(
        main, ["usage", "--host", server.host, *map(str, arguments)], **options
    )


def attempts(server, tmp_path, *arguments):
    result = usage(server, *arguments, "--history", tmp_path / "history.csv")
    assert result.exit_code == 0, result.output
    return read_history(tmp_path / "history.csv")


def test_an_attempt_is_added_to_the_history_once(server, tmp_path):
    server.add("r1", log_of(labels=" cpu_request=2000 input=4Ki\n"))

    attempts(server, tmp_path, "r1", "r1")
    [row] = attempts(server, tmp_path)

    assert (row.pipeline, row.run, row.step, row.image) == ("tune", "r1", "train", "app:1")
    assert (row.memory_peak, row.memory_request, row.seconds) == (GI, 4 * GI, 50)
    assert (row.cpu_seconds, row.cpu_request, row.input) == (25, 2, 4096)


def test_the_last_finished_runs_of_a_pipeline_come_from_every_page(server, tmp_path):
    for run in ("r1", "r2", "r3"):
        server.add(run, log_of())
        server.add(f"other-{run}", log_of(), pipeline="other")
    server.add("r4", log_of(), phase="Running")

    rows = attempts(server, tmp_path, "--pipeline", "Tune", "--last", 2, "-n", "team")

    assert [row.run for row in rows] == ["r3", "r2"]
    assert {query.get("namespace") for _, query, _ in server.requests} == {None, "team"}


def test_a_history_gains_every_run_since_its_last_and_is_reported_whole(server, tmp_path):
    def nightly(*arguments):
        result = usage(server, "--history", tmp_path / "history.csv", "--format=json", *arguments)
        assert result.exit_code == 0, result.output
        return result.stderr.split()[1], json.loads(result.stdout)["runs"]

    def add(numbers):
        for number in numbers:
            server.add(f"r{number}", log_of())

    add(range(12))
    assert (nightly(), nightly()) == (("12", 12), ("0", 12))
    add(range(12, 25))
    assert nightly("--since", stamp(2 * 22)) == ("13", 3)
    assert json.loads(usage(server, "--format=json").stdout)["runs"] == 10
    assert json.loads(usage(server, "--format=json", "--since", stamp(2)).stdout)["runs"] == 24


def test_reading_one_pipeline_leaves_no_hole_for_the_others(server, tmp_path):
    server.add("a1", log_of(), pipeline="a")
    server.add("b1", log_of(), pipeline="b")
    attempts(server, tmp_path)
    for run in ("b2", "c1", "a2", "a3"):
        server.add(run, log_of(), pipeline=run[0])
    attempts(server, tmp_path, "--pipeline", "a")

    runs = [row.run for row in attempts(server, tmp_path)]

    assert runs == ["a1", "b1", "a2", "a3", "b2", "c1"]


@pytest.mark.parametrize("picked", [["r5"], ["r3", "r5"], ["--last", 2], ["r1", "r5"]])
@pytest.mark.parametrize("first", [["r2"], ["--since", stamp(2 * 2)]])
def test_runs_that_are_picked_leave_no_hole(server, tmp_path, first, picked):
    for number in range(3):
        server.add(f"r{number}", log_of())
    attempts(server, tmp_path, *first)
    for number in range(3, 6):
        server.add(f"r{number}", log_of())
    attempts(server, tmp_path, *picked)

    runs = {row.run for row in attempts(server, tmp_path)}

    assert runs == {"r2", "r3", "r4", "r5"} | ({"r1"} & {*picked})


def test_a_run_that_is_all_from_the_cache_is_no_error(server, tmp_path):
    server.add("r1", "This step output is taken from cache.")

    result = usage(server, "r1", "--html", tmp_path / "page.html")

    assert result.exit_code == 0, result.output
    assert result.output == "No step ran. One from the cache is not counted.\n"
    assert json.loads(usage(server, "--format=json").stdout)["total"]["attempts"] == 0


def test_an_uploaded_name_finds_the_stored_rows_of_its_pipeline(server, tmp_path):
    server.add("r1", log_of())
    server.rows["r1"]["pipeline_spec"]["pipeline_id"] = "p"
    server.add("r2", log_of(), pipeline="other")
    uploads = [{"pipeline_id": "p", "display_name": "Nightly"}]
    server.routes["/apis/v2beta1/pipelines"] = 200, {"pipelines": uploads}
    attempts(server, tmp_path)

    result = usage(server, "--pipeline=Nightly", "--history", tmp_path / "history.csv")

    assert "1 attempt at 1 step in 1 run" in result.stdout


def test_what_was_read_before_ctrl_c_is_stored(server, tmp_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    for number in range(5):
        server.add(f"r{number}", log_of())
    history = tmp_path / "history.csv"

    with pytest.raises(KeyboardInterrupt), History(history) as file:
        collect(KfpServer(host=server.host), Wanted(), file, read_policy({}), interrupt)

    assert [row.run for row in read_history(history)] == ["r0", "r1"]


def test_a_long_reading_shows_its_progress_in_a_log(server):
    for number in range(101):
        server.add(f"r{number}", log_of())

    assert "Read 100 of 101 runs." in usage(server, "--last=200").stderr


def test_usage_of_reads_through_the_users_client(server, tmp_path):
    server.add("r1", log_of())
    server.add("r2", log_of(), pipeline="other")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        client = kfp.Client(host=server.host, existing_token="any")

    assert f"{usage_of('r1', client=client)}\n" == usage(server, "r1").stdout
    assert usage_of(client=client, history=tmp_path / "history.csv").runs == 2
    assert usage_of(history=tmp_path / "history.csv", pipeline="other").runs == 1
    assert "Not read: run r3: KFP answered 404" in str(usage_of(["r1", "r3"], client=client))
    with pytest.raises(ResourceError, match="run r3: KFP answered 404"):
        usage_of(["r3"], client=client)


def test_kfp_2s_own_pods_are_passed_over_and_its_driver_gives_the_requests(server, tmp_path):
    def executor(task, log):
        asked = {"requests": {"cpu": "500m"}, "limits": {"memory": "2Gi", "cpu": "1"}}
        main = {"image": "app:2", "command": ["--pipeline_name", "ir"], "resources": asked}
        patch = {"name": "pod-spec-patch", "value": json.dumps({"containers": [main]})}
        return log, {"name": f"r1.root.{task}.executor(0)", "inputs": {"parameters": [patch]}}

    log = log_of().replace(f" image=app:1 memory_request={4 * GI}", "")
    driver = ("", {"templateName": "system-container-driver"})
    server.add("r1", driver, executor("sizes-for-train", ""), executor("system-check", log))

    [row] = attempts(server, tmp_path)

    assert (row.pipeline, row.image) == ("ir", "app:2")
    assert (row.memory_request, row.cpu_request) == (2 * GI, 0.5)
    assert "Not read" not in usage(server).stderr


def test_what_cannot_be_read_is_named_and_the_rest_reported(server):
    server.add("r1", log_of(labels=" input=many"), None, "no record here")
    server.add("r2", log_of(), phase="Running")

    result = usage(server, "r1", "r2", "r3", "--format=json")

    report = json.loads(result.stdout)
    assert (result.exit_code, report["total"]["attempts"]) == (1, 3)
    for words in [
        "run r2: it has not ended",
        "run r3: KFP answered 404: not found",
        "step 'step-0' of run r1: scales_with is left out",
        "step 'step-1' of run r1: cannot read the log",
    ]:
        assert words in result.stderr
    assert len(report["not_read"]) == 4
    assert report["total"]["unrecorded_attempts"] == 2
    assert "step-1" not in [each["step"] for each in report["advice"]]


def test_each_way_to_log_in_reaches_the_server(server, tmp_path):
    server.add("r1", log_of())
    headers = require_token(server, "secret")
    (tmp_path / "token").write_text("secret")

    results = [
        usage(server, env={"KFP_RESOURCES_EXISTING_TOKEN": "secret"}),
        usage(server, "--token-file", tmp_path / "token"),
        usage(server, "--existing-token", "secret", "--cookies", "session=1"),
    ]

    assert [each.exit_code for each in results] == [0, 0, 0]
    assert headers[-1]["Cookie"] == "session=1"


def test_a_bad_token_and_a_login_page_get_one_line_each(server):
    server.answer = lambda path, query: (200, "<html>Log in</html>")
    page = CliRunner().invoke(main, ["usage", "--host", f"{server.host}/login"])
    require_token(server, "secret")
    refused = usage(server, "--existing-token", "wrong")

    assert (page.exit_code, refused.exit_code) == (1, 1)
    assert "does not answer as KFP's API does" in page.stderr
    assert refused.stderr.startswith("Error: KFP answered 401: who are you. Check the token")


@pytest.mark.parametrize(
    "arguments", [["r1", "--last", "2"], ["r1", "--pipeline", "p"], ["--workflow", "w"]]
)
def test_options_that_would_go_unused_are_refused(server, arguments):
    result = usage(server, *arguments, env={"KUBECONFIG": "/nonexistent"})

    assert (result.exit_code, server.requests) == (2, [])
    assert "does not go with" in result.stderr
