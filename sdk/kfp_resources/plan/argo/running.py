"""Runs a container template as a local process, doing for it what Argo's executor does."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from kfp_resources.package import argo_launcher
from kfp_resources.plan.argo.tags import substitute
from kfp_resources.plan.local import LocalRunner, command_of, read_output
from kfp_resources.plan.values import Json, Scope, dig, is_unknown
from kfp_resources.pod import recorder

_VALUE_KEYS = {"INT": "intValue", "DOUBLE": "doubleValue", "STRING": "stringValue"}
_PLACEHOLDER = re.compile(r"\{\{\$(?:\.(in|out)puts\.(parameters|artifacts)\['(.*?)'\][.\w]*)?\}\}")


class _LocalPath(str):
    """Where a step that ran here has left an artifact. Any other artifact is its own content."""

    __slots__ = ()


def run(runner: LocalRunner, template: Json, scope: Scope) -> dict[str, str]:
    """Each parameter's text and each artifact's path; nothing if an input is unknown."""
    container = dict(template["container"])
    argo_launcher.remove_shells(container)
    words = [*command_of(container), *map(str, container.get("args") or [])]
    variables = {v["name"]: v["value"] for v in container.get("env") or [] if "value" in v}
    words, variables = substitute([words, variables], scope, needed=True)
    files = {
        each["path"]: scope[f"inputs.artifacts.{each['name']}"].read(needed=True)
        for each in dig(template, "inputs", "artifacts") or []
    }
    if is_unknown([words, variables, files]):
        return {}

    root, outputs = runner.new_folder(), template.get("outputs") or {}
    parameters = {each["name"]: each["valueFrom"]["path"] for each in outputs.get("parameters", [])}
    parameters.pop(recorder.MARKER, None)  # The recorder's own, which a pod may leave unwritten.
    artifacts = {each["name"]: each["path"] for each in outputs.get("artifacts", [])}
    local = {p: _inside(root, p) for p in (*files, *parameters.values(), *artifacts.values())}
    for path, content in files.items():
        _place(content, local[path])
    launch = (
        _Launch(words, variables, local, root) if argo_launcher.is_launched(container) else None
    )
    command = launch.command if launch else [_relocate(word, local) for word in words]
    variables = {name: _relocate(value, local) for name, value in variables.items()}
    runner.execute(template["name"], command, variables, root)
    if launch:
        launch.collect()
    return {
        f"parameters.{name}": read_output(name, local[path]).removesuffix("\n")
        for name, path in parameters.items()
    } | {f"artifacts.{name}": _LocalPath(local[path]) for name, path in artifacts.items()}


def _inside(root: Path, path: str) -> Path:
    local = root / os.path.normpath(f"/{path}").lstrip("/")
    local.parent.mkdir(parents=True, exist_ok=True)
    return local


def _place(content: str, target: Path) -> None:
    if not isinstance(content, _LocalPath):
        target.write_text(content, encoding="utf-8")
    elif Path(content).is_dir():
        shutil.copytree(content, target, symlinks=True)
    elif Path(content).exists():
        shutil.copy(content, target)


def _relocate(word: str, local: Mapping[str, Path]) -> str:
    """Points the container's paths into the temporary folder, also inside a script."""
    paths = "|".join(map(re.escape, sorted(local, key=len, reverse=True)))
    pattern = rf"(?<![\w./-])({paths})(?![\w.-])"
    return re.sub(pattern, lambda match: str(local[match[1]]), word) if local else word


class _Launch:
    """Does what KFP's launcher does in a v2-compatible pod, less the metadata.

    Args:
        words: The container's command and arguments.
        local: Where each of the container's paths is on this machine.
    """

    def __init__(
        self, words: list[str], variables: Mapping[str, str], local: Mapping[str, Path], root: Path
    ) -> None:
        end = words.index("--", words.index("--") + 1)
        self._values = argo_launcher.input_values(words)
        self._info = json.loads(variables[argo_launcher.RUNTIME_INFO])
        self._local = local
        self._result = root / "executor_output.json"
        self.command = [_PLACEHOLDER.sub(self._fill, word) for word in words[end + 1 :]]

    def collect(self) -> None:
        """Leaves each output parameter in its own file, and refuses one of the wrong type."""
        if self._result.exists():  # Components from kfp.v2 return all their values in this one.
            returned = json.loads(self._result.read_bytes()).get("parameters") or {}
            for name, value in returned.items():
                text = str(next(iter(value.values())))
                Path(self._path("outputParameters", name)).write_text(text, encoding="utf-8")
        for name, port in self._info["outputParameters"].items():
            text = read_output(name, self._local[port["path"]])
            argo_launcher.check_value(text.strip(), port["type"], f"output {name}")

    def _fill(self, match: re.Match[str]) -> str:
        side, kind, name = match.groups()
        if side is None:
            return json.dumps(self._executor_input())
        if (side, kind) == ("in", "parameters"):
            return self._values[name]
        return self._path(f"{side}put{kind.title()}", name)

    def _path(self, section: str, name: str) -> str:
        port = self._info[section][name]
        return str(self._local[port.get("path") or port["metadataPath"]])

    def _executor_input(self) -> dict[str, object]:
        def artifacts(section: str) -> dict[str, object]:
            return {
                name: {"artifacts": [{"uri": self._path(section, name), "type": port}]}
                for name, port in self._info[section].items()
            }

        parameters = {
            name: {_VALUE_KEYS[port["type"]]: self._values[name]}
            for name, port in self._info["inputParameters"].items()
        }
        files = {
            name: {"outputFile": self._path("outputParameters", name)}
            for name in self._info["outputParameters"]
        }
        return {
            "inputs": {"parameters": parameters, "artifacts": artifacts("inputArtifacts")},
            "outputs": {
                "parameters": files,
                "artifacts": artifacts("outputArtifacts"),
                "outputFile": str(self._result),
            },
        }
