"""`usage` through either KFP's client, against a small server that answers as KFP's API does."""

import base64
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.usage.history import read_history

GI = 2**30


def log_of(step="train", memory=GI, status=0, kills=0, worker="", id=7, labels=""):
    start = f"[{worker}] " * bool(worker) + f"kfp-resources-usage id={id}"
    told = "worker " * bool(worker) + f"step={step} image=app:1 memory_request={4 * GI}{labels}"
    figures = f"memory={memory} limit={4 * GI} kills={kills} cpu_ms=900000 ms=1800000"
    ending = [] if status is None else [f"{start} exit={status} {told}"]
    return "\n".join([f"{start} {told}", "epoch 1", f"{start} {figures}", *ending, ""])


class Server(ThreadingHTTPServer):
    """Lists one run to a page, newest first."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"http://127.0.0.1:{self.server_port}"
        self.workflows, self.logs, self.requests = {}, {}, []
        self.token = None

    def add(self, run, *pods, pipeline="Tune", phase="Succeeded"):
        """Each pod is its log, or its log and what its node has besides."""
        nodes = {}
        for number, pod in enumerate(pods):
            log, more = pod if isinstance(pod, tuple) else (pod, {})
            name = f"{run}-{1000 + number}"
            archive = {"name": "main-logs", "s3": {"key": f"logs/{name}/main.log"}}
            nodes[name] = {"id": name, "name": f"{run}.step-{number}", "type": "Pod"}
            nodes[name] |= {"templateName": f"step-{number}", "phase": "Succeeded"}
            nodes[name] |= {"outputs": {"artifacts": [archive]}, **more}
            self.logs[name] = log
        spec = {"pipelines.kubeflow.org/pipeline_spec": json.dumps({"name": pipeline})}
        metadata = {"name": run, "labels": {"pipeline/runid": run}, "annotations": spec}
        self.workflows[run] = {"metadata": metadata, "status": {"phase": phase, "nodes": nodes}}
        return self.workflows[run]

    def answer(self, path, query):
        match path.split("/")[3:]:
            case ["healthz"]:
                return {}
            case ["runs"]:
                runs, page = list(self.workflows)[::-1], int(query.get("page_token", 0))
                rows = [{"id": r, "status": self.workflows[r]["status"]["phase"]} for r in runs]
                more = str(page + 1) if runs[page + 1 :] else ""
                return {"runs": rows[page : page + 1], "next_page_token": more}
            case ["runs", run] if run in self.workflows:
                return {"pipeline_runtime": {"workflow_manifest": json.dumps(self.workflows[run])}}
            case ["runs", _, "nodes", node, "artifacts", _] if self.logs[node] is not None:
                return {"data": base64.b64encode(self.logs[node].encode()).decode()}
            case ["runs", _, "nodes", pod, "log"]:
                return self.logs.get(pod)
        return "<html>Log in</html>" if path.startswith("/login") else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        server.requests.append((dict(parse_qsl(url.query)), self.headers))
        answer = server.answer(url.path, server.requests[-1][0])
        status, answer = (404, {"message": "not found"}) if answer is None else (200, answer)
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            status, answer = 401, {"message": "who are you"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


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
    assert (row.memory_peak, row.memory_request, row.seconds) == (GI, 4 * GI, 1800)
    assert (row.cpu_seconds, row.cpu_request, row.input) == (900, 2, 4096)


def test_the_last_finished_runs_of_a_pipeline_come_from_every_page(server, tmp_path):
    for run in ("r1", "r2", "r3"):
        server.add(run, log_of())
        server.add(f"other-{run}", log_of(), pipeline="other")
    server.add("r4", log_of(), phase="Running")

    rows = attempts(server, tmp_path, "--pipeline", "Tune", "--last", 2, "-n", "team")

    assert [row.run for row in rows] == ["r3", "r2"]
    assert {query.get("resource_reference_key.id") for query, _ in server.requests} == {
        None,
        "team",
    }


@pytest.mark.parametrize(
    ("figures", "message", "state"),
    [
        ({"status": 3}, "Error (exit code 3)", "failed"),
        ({"status": 1, "kills": 1}, "Error (exit code 1)", "oom"),
        ({"status": None}, "OOMKilled (exit code 137)", "oom"),
        ({"status": None}, "Error (exit code 137)", "stopped"),
        ({"status": 0}, "Step exceeded its deadline", "stopped"),
        ({"status": 0}, "Error (exit code 1)", "failed"),
    ],
)
def test_how_an_attempt_ended(server, tmp_path, figures, message, state):
    server.add("r1", (log_of(**figures), {"phase": "Failed", "message": message}))

    assert [row.state for row in attempts(server, tmp_path)] == [state]


def test_each_attempt_of_each_worker_counts(server, tmp_path):
    log = log_of("fit/w", worker="w-0", status=None) + log_of("fit/w", worker="w-1")
    log += "w-0 (pod fit-0-abc) failed: OOMKilled (exit code 137)\n"
    server.add("r1", log + log_of("fit/w", worker="w-0", id=8))

    rows = [(row.step, row.worker, row.state) for row in attempts(server, tmp_path)]

    assert rows == [
        ("fit/w", "w-0", "oom"),
        ("fit/w", "w-1", "succeeded"),
        ("fit/w", "w-0", "succeeded"),
    ]


def test_a_step_from_the_cache_is_not_counted_again(server, tmp_path):
    earlier = {"artifacts": [{"name": "main-logs", "s3": {"key": "logs/r0-77/main.log"}}]}
    server.add("r1", log_of("ran"), (log_of("cached"), {"outputs": earlier}))

    assert [row.step for row in attempts(server, tmp_path)] == ["ran"]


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


def test_compressed_nodes_and_a_log_that_is_not_archived(server, tmp_path):
    status = server.add("r1", (log_of(), {"outputs": {}}))["status"]
    packed = gzip.compress(json.dumps(status.pop("nodes")).encode())
    status["compressedNodes"] = base64.b64encode(packed).decode()

    assert [row.step for row in attempts(server, tmp_path)] == ["train"]


def test_what_cannot_be_read_is_named_and_the_rest_reported(server):
    server.add("r1", log_of(labels=" input=many"), None, "no record here")
    server.add("r2", log_of(), phase="Running")

    result = usage(server, "r1", "r2", "r3", "--format=json")

    report = json.loads(result.stdout)
    assert (result.exit_code, report["total"]["attempts"]) == (1, 1)
    for words in [
        "run r2: it has not ended",
        "run r3: KFP answered 404: not found",
        "step 'step-0' of run r1: scales_with is left out: 'many' is not a quantity",
        "step 'step-1' of run r1: cannot read the log",
        "step 'step-2' of run r1: its log has no record",
    ]:
        assert words in result.stderr
    assert len(report["not_read"]) == 5


def test_each_way_to_log_in_reaches_the_server(server, tmp_path):
    server.add("r1", log_of())
    server.token = "secret"
    (tmp_path / "token").write_text("secret")

    results = [
        usage(server, env={"KFP_RESOURCES_EXISTING_TOKEN": "secret"}),
        usage(server, "--token-file", tmp_path / "token"),
        usage(server, "--existing-token", "secret", "--cookies", "session=1"),
    ]

    assert [each.exit_code for each in results] == [0, 0, 0]
    assert server.requests[-1][1]["Cookie"] == "session=1"


def test_a_bad_token_and_a_login_page_get_one_line_each(server):
    page = CliRunner().invoke(main, ["usage", "--host", f"{server.host}/login"])
    server.token = "secret"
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
