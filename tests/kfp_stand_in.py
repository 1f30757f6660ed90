"""A loopback server that answers as the source of KFP 1.8.5 or 2.17 says that its own does."""

import base64
import gzip
import json
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import yaml

GI = 2**30
MISSING = 404, {"message": "not found"}


def at(minutes):
    return datetime(2027, 1, 1, tzinfo=timezone.utc) + timedelta(minutes=minutes)


def stamp(minutes):
    return at(minutes).strftime("%Y-%m-%dT%H:%M:%SZ")


def log_of(step="train", memory=GI, status=0, kills=0, worker="", id=7, labels="", ms=50_000):
    start = f"[{worker}] " * bool(worker) + f"kfp-resources-usage id={id}"
    told = "worker " * bool(worker) + f"step={step} image=app:1 memory_request={4 * GI}{labels}"
    figures = f"memory={memory} limit={4 * GI} kills={kills} cpu_ms={ms // 2} ms={ms}"
    ending = [] if status is None else [f"{start} exit={status} {told}"]
    return "\n".join([f"{start} {told}", "epoch 1", f"{start} {figures}", *ending, ""])


def owned_by(kind, identifier):
    return {"resource_references": [{"key": {"type": kind, "id": identifier}}]}


def compress(workflow):
    packed = gzip.compress(json.dumps(workflow["status"].pop("nodes")).encode())
    workflow["status"]["compressedNodes"] = base64.b64encode(packed).decode()


class StandIn(ThreadingHTTPServer):
    """Attributes:
    versions: The APIs that it has.
    rows: What the list has of each run, beside its id, state and times.
    routes: Fixed answers by path. A list gives its items in turn, and then the usual answer.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"http://127.0.0.1:{self.server_port}"
        self.versions = ["v1beta1", "v2beta1"]
        self.workflows, self.logs, self.rows, self.routes, self.packages = {}, {}, {}, {}, {}
        self.requests = []

    def add(self, run, *pods, pipeline="tune", phase="Succeeded", minutes=None):
        """Each pod is its log, or its log and what its node has besides."""
        began, ended = minutes or (2 * len(self.workflows), 2 * len(self.workflows) + 1)
        times = {"startedAt": stamp(began), "finishedAt": stamp(ended)}
        nodes = {}
        for number, pod in enumerate(pods):
            log, more = pod if isinstance(pod, tuple) else (pod, {})
            name = f"{run}-{1000 + number}"
            archive = {"name": "main-logs", "s3": {"key": f"logs/{name}/main.log"}}
            nodes[name] = {"id": name, "name": f"{run}.step-{number}", "type": "Pod", **times}
            nodes[name] |= {"templateName": f"step-{number}", "phase": "Succeeded"}
            nodes[name] |= {"outputs": {"artifacts": [archive]}, **more}
            self.logs[name] = log
        metadata = {"name": f"{run}-w", "generateName": f"{pipeline}-", "namespace": "team"}
        status = {"phase": phase, "nodes": nodes, **times}
        self.workflows[run] = {"metadata": metadata, "status": status}
        self.rows[run] = {
            "pipeline_spec": {"workflow_manifest": json.dumps({"metadata": metadata})}
        }
        return self.workflows[run]

    def answer(self, path, query):
        fixed = self.routes.get(path)
        if fixed := (fixed and fixed.pop(0)) if isinstance(fixed, list) else fixed:
            return fixed
        _, _, version, *rest = [*path.split("/"), ""]
        match rest[:-1] if version in self.versions else []:
            case ["healthz"] | ["pipelines"]:
                return 200, {}
            case ["runs"]:
                return self._list(version, query)
            case ["runs", run] if run in self.workflows and version == "v1beta1":
                row = {"resource_references": self.rows[run].get("resource_references")}
                row["pipeline_spec"] = {"pipeline_manifest": self.packages.get(run, "")}
                runtime = {"workflow_manifest": json.dumps(self.workflows[run])}
                return 200, {"run": row, "pipeline_runtime": runtime}
            case ["runs", run, "nodes", node, "artifacts", _] if self.logs.get(node) is not None:
                if "nodes" in self.workflows[run]["status"]:
                    return 200, {"data": base64.b64encode(self.logs[node].encode()).decode()}
        if version == "v1alpha1":
            return 200, {"error_message": "Failed to read logs"}
        return MISSING

    def _list(self, version, query):
        is_v2 = version == "v2beta1"
        first, text = json.loads(query.get("page_token") or json.dumps([0, query.get("filter")]))
        rows = []
        for run, workflow in self.workflows.items():
            status = workflow["status"]
            own = {"run_id": run, "state": status["phase"].upper()}
            row = own if is_v2 else {"id": run, "status": status["phase"]}
            row |= {"created_at": status["startedAt"], "finished_at": status["finishedAt"]}
            rows.append(row | self.rows[run])
        for each in json.loads(text or "{}").get("predicates", ()):
            if each["key"] == "finished_at" and not is_v2:
                return 400, {"message": "no support for filtering on unrecognized field"}
            assert each["operation" if is_v2 else "op"] == "GREATER_THAN_EQUALS"
            rows = [row for row in rows if row[each["key"]] >= each["timestamp_value"]]
        rows.sort(key=lambda row: row["created_at"], reverse=True)
        last = first + int(query["page_size"])
        more = json.dumps([last, text]) if rows[last:] else ""
        return 200, {"runs": rows[first:last], "next_page_token": more}


class WithUploads(StandIn):
    """It also keeps uploaded versions, the latest last, by pipeline."""

    def __init__(self):
        super().__init__()
        self.uploads, self.schedules, self.on_request = {}, [], lambda path: None

    def upload(self, pipeline, name, package, description=""):
        own = self.uploads.setdefault(pipeline, [])
        identifier = f"{pipeline}-v{len(own) + 1}"
        own.append({"id": identifier, "name": name, "description": description, "text": package})
        own[-1]["created_at"] = stamp(sum(map(len, self.uploads.values())))
        return own[-1]

    def answer(self, path, query):
        self.on_request(path)
        _, _, api, *rest = path.split("/")
        by_id = {each["id"]: each for own in self.uploads.values() for each in own}
        key = "pipeline_version_id" if api == "v2beta1" else "id"

        def rows(pipeline):
            return [each | {key: each["id"]} for each in reversed(self.uploads[pipeline])]

        match rest if api in self.versions else []:
            case ["pipelines"]:
                key = "pipeline_id" if api == "v2beta1" else "id"
                return 200, {"pipelines": [{key: name, "name": name} for name in self.uploads]}
            case ["pipelines", pipeline, "versions"]:
                return 200, {"pipeline_versions": rows(pipeline)}
            case ["pipeline_versions"]:
                return 200, {"versions": rows(query["resource_key.id"])}
            case ["pipelines", _, "versions", identifier]:
                spec, *platform = yaml.load_all(by_id[identifier]["text"], yaml.CSafeLoader)
                both = {"pipeline_spec": spec, "platform_spec": platform and platform[0]}
                return 200, {"pipeline_spec": both if platform else spec}
            case ["pipeline_versions", identifier] if identifier in by_id:
                return 200, owned_by("PIPELINE", identifier.rpartition("-v")[0])
            case ["pipeline_versions", identifier, "templates"]:
                return 200, {"template": by_id[identifier]["text"]}
            case ["pipelines", "upload_version"]:
                text = self.requests[-1][2].decode().split("\r\n\r\n", 1)[1].rsplit("\r\n--", 1)[0]
                return 200, self.upload(
                    query["pipelineid"], query["name"], text, query["description"]
                )
            case ["recurringruns"] | ["jobs"]:
                return 200, {"recurringRuns": self.schedules, "jobs": self.schedules}
        return super().answer(path, query)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((url.path, query, body))
        status, answer = self.server.answer(unquote(url.path), query)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def running(kind=StandIn):
    with kind() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
