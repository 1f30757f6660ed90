#!/opt/python/bin/python3 -IS
"""Stands in for KFP's v2-compatible launcher 1.8.7, faults and all, without its metadata service.

    launcher --copy DESTINATION
    launch [FLAG VALUE]... -- [NAME=VALUE]... -- COMMAND...

Like the real one, it

- stores artifacts under ``PIPELINE/RUN/TASK_NAME/OUTPUT``, file by file, and so no empty folder;
- stays between Argo and the command, exits 1 on any failure and dies at once on SIGTERM;
- refuses an Integer or a Float that is none;
- keys its cache on the inputs, the outputs, the command and the image, and respells cached floats;
- fails behind KFP 2 unless caching is off.

It finds its store (launcher_store.py) in a file beside itself.
"""

import hashlib
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

PLACEHOLDER = re.compile(r"\{\{\$[^{}]*\}\}")
SETTINGS = "launcher.json"
LOCAL_ROOT = Path("/minio")


class Failure(Exception):
    """Ends the launcher with exit code 1."""


class Store:
    """Files by key, for artifacts and for the cache."""

    def __init__(self, address: str) -> None:
        self._address = address

    def put(self, key: str, content: object, size: int) -> None:
        self._request("PUT", f"/{quote(key, safe='')}", content, {"Content-Length": size}).read()

    def get(self, key: str) -> http.client.HTTPResponse:
        return self._request("GET", f"/{quote(key, safe='')}")

    def keys(self, prefix: str) -> list[str]:
        return [key for key in json.load(self.get("")) if key.startswith(prefix)]

    def _request(self, method, path, body=None, headers=None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(self._address)
        connection.request(method, path, body, headers or {})
        return connection.getresponse()


def parsed(text: str, kind: str) -> str:
    """Returns a parameter's value as Go reads it and writes it again."""
    if kind == "INT" and not re.fullmatch("[-+]?[0-9]+", text):
        raise Failure(f'strconv.ParseInt: parsing "{text}": invalid syntax')
    if kind == "DOUBLE" and not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        raise Failure(f'strconv.ParseFloat: parsing "{text}": invalid syntax')
    return text if kind == "STRING" else f"{Decimal(text).normalize():f}"


class Launch:
    """One step's way through the launcher."""

    def __init__(self, arguments: list[str], settings: dict) -> None:
        first = arguments.index("--")
        second = arguments.index("--", first + 1)
        self.flags = dict(zip(arguments[:first:2], arguments[1:first:2], strict=True))
        self.command = arguments[second + 1 :]
        self.info = json.loads(self.flags["--runtime_info_json"])
        self.store, self.has_task_api = Store(settings["store"]), settings["has_task_api"]
        self.parameters = {}
        for name, value in (pair.split("=", 1) for pair in arguments[first + 1 : second]):
            if name not in self.info["inputParameters"]:
                raise Failure(f'unexpected input parameter "{name}"')
            self.parameters[name] = parsed(value, self.info["inputParameters"][name]["type"])
        self.inputs = {
            name: json.loads(Path(port["metadataPath"]).read_text())
            for name, port in self.info["inputArtifacts"].items()
        }
        run = self.flags["--run_id"] or self.flags["--run_resource"]  # Only KFP gives it an id.
        folder = "/".join([self.flags["--pipeline_name"], run, self.flags["--task_name"]])
        self.outputs = {
            name: {"key": f"{folder}/{name}", "id": os.urandom(8).hex()}
            for name in self.info["outputArtifacts"]
        }

    def run(self) -> None:
        is_caching = self.flags["--enable_caching"] == "true"
        if is_caching and not self.has_task_api:
            raise Failure("failure while getting executionCache: unknown method ListTasks")
        key = self._cache_key()
        if is_caching and self.store.keys(key):
            for path, text in json.load(self.store.get(key)).items():
                _with_folder(path).write_text(text)
            print("I0101 00:00:00.000000 1 launcher.go:1] Cached", file=sys.stderr)
            return
        self._download()
        self._execute()
        entry = json.dumps(self._publish()).encode()
        if is_caching:
            self.store.put(key, entry, len(entry))

    def _cache_key(self) -> str:
        flags = [self.flags[f"--{x}"] for x in ("namespace", "pipeline_name", "container_image")]
        ports = [self.info["outputParameters"], self.info["outputArtifacts"]]
        text = json.dumps([flags, self.parameters, self.inputs, ports, self.command])
        return f"cache/{hashlib.sha256(text.encode()).hexdigest()}"

    def _download(self) -> None:
        for artifact in self.inputs.values():
            for key in self.store.keys(artifact["key"]):
                with _with_folder(LOCAL_ROOT / key).open("wb") as file:
                    shutil.copyfileobj(self.store.get(key), file)

    def _execute(self) -> None:
        values = {f"inputs.parameters['{name}']": x for name, x in self.parameters.items()}
        for name, port in self.info["outputParameters"].items():
            values[f"outputs.parameters['{name}'].output_file"] = _with_folder(port["path"])
        for side, artifacts in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, artifact in artifacts.items():
                key = artifact["key"]
                values[f"{side}.artifacts['{name}'].path"] = _with_folder(LOCAL_ROOT / key)
                values[f"{side}.artifacts['{name}'].uri"] = f"minio://{key}"

        def fill(match: re.Match[str]) -> str:
            if match[0][4:-2] not in values:
                raise Failure(f"the stand-in launcher has no value for {match[0]}")
            return str(values[match[0][4:-2]])

        code = subprocess.call([PLACEHOLDER.sub(fill, word) for word in self.command])
        if code:
            raise Failure(f"exit status {code}" if code > 0 else f"signal: {-code}")

    def _publish(self) -> dict[str, str]:
        """Uploads the artifacts. Returns what a cached step would write, by path."""
        files = {}
        for name, artifact in self.outputs.items():
            top = LOCAL_ROOT / artifact["key"]
            for path in filter(Path.is_file, [top, *top.rglob("*")]):
                with path.open("rb") as file:
                    self.store.put(str(path.relative_to(LOCAL_ROOT)), file, path.stat().st_size)
            metadata = self.info["outputArtifacts"][name]["metadataPath"]
            files[metadata] = json.dumps(artifact)
            _with_folder(metadata).write_text(files[metadata])
        for port in self.info["outputParameters"].values():
            text, kind = Path(port["path"]).read_text(), port["type"]
            files[port["path"]] = parsed(text if kind == "STRING" else text.strip(), kind)
        return files


def _with_folder(path: str | Path) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


if __name__ == "__main__":
    settings_file = Path(__file__).with_name(SETTINGS)
    if sys.argv[1] == "--copy":
        shutil.copy(__file__, sys.argv[2])
        shutil.copy(settings_file, Path(sys.argv[2]).parent)
        sys.exit()
    try:
        Launch(sys.argv[1:], json.loads(settings_file.read_text())).run()
    except (Failure, OSError) as error:
        sys.exit(f"F0101 00:00:00.000000 1 main.go:1] Failed to execute component: {error}")
