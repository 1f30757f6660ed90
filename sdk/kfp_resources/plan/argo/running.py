"""Runs a container template as a local process, doing for it what Argo's executor does."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp_resources.package import argo_launcher
from kfp_resources.package.argo_graph import ports
from kfp_resources.package.ir_graph import PARAMETER
from kfp_resources.plan.argo.tags import substitute
from kfp_resources.plan.local import LocalPath, LocalRunner, artifacts, command_of, read_output
from kfp_resources.plan.values import Json, Scope, is_unknown
from kfp_resources.pod import recorder

_VALUE_KEYS = {"INT": "intValue", "DOUBLE": "doubleValue", "STRING": "stringValue"}


def run(runner: LocalRunner, template: dict[str, Any], scope: Scope) -> dict[str, str]:
    """Each parameter's text and each artifact's path; nothing if an input is unknown."""
    step, container = template["name"], dict(template["container"])
    argo_launcher.remove_shells(container)
    variables = {v["name"]: v["value"] for v in container.get("env") or [] if "value" in v}
    words, variables = substitute([command_of(container), variables], scope, needed=True)
    files = {
        each["path"]: scope[f"inputs.artifacts.{each['name']}"].read(needed=True)
        for each in ports(template, "inputs", "artifacts")
    }
    if is_unknown([words, variables, files]):
        return {}

    outputs = {f"artifacts.{x['name']}": x["path"] for x in ports(template, "outputs", "artifacts")}
    for each in ports(template, "outputs"):
        if each["name"] != recorder.MARKER:  # A pod may leave the recorder's own unwritten.
            outputs[f"parameters.{each['name']}"] = each["valueFrom"]["path"]
    words, is_launched = recorder.unwrapped(words), argo_launcher.is_launched(container)
    root = runner.folder_for(files, None if is_launched else [step, words, variables])
    local = {path: _inside(root, path) for path in (*files, *outputs.values())}
    for path, content in files.items():
        _place(content, local[path])
    if is_launched:
        found = _launch(runner, step, words, variables, local)
        return {port: found[path] for port, path in outputs.items() if path in found}
    variables = {name: _relocate(value, local) for name, value in variables.items()}
    runner.execute(step, [_relocate(word, local) for word in words], variables, root)
    return {port: _output(port, local[path]) for port, path in outputs.items()}


def _inside(root: Path, path: str) -> Path:
    local = root / os.path.normpath(f"/{path}").lstrip("/")
    local.parent.mkdir(parents=True, exist_ok=True)
    return local


def _place(content: str, target: Path) -> None:
    """An artifact that no step has made here is its own content."""
    if not isinstance(content, LocalPath):
        target.write_text(content, encoding="utf-8")
    elif Path(content).is_file():
        shutil.copy(content, target)
    elif Path(content).is_dir() and not target.exists():
        shutil.copytree(content, target, symlinks=True)


def _relocate(word: str, local: Mapping[str, Path]) -> str:
    """Points the container's paths into the temporary folder, also inside a script."""
    paths = "|".join(map(re.escape, sorted(local, key=len, reverse=True)))
    pattern = rf"(?<![\w./-])({paths})(?![\w.-])"
    return re.sub(pattern, lambda match: str(local[match[1]]), word) if local else word


def _output(port: str, path: Path) -> str:
    kind, _, name = port.partition(".")
    return LocalPath(path) if kind == "artifacts" else read_output(name, path).removesuffix("\n")


def _launch(
    runner: LocalRunner, step: str, words: list[str], variables: Json, local: Mapping[str, Path]
) -> dict[str, str]:
    """Runs a step in v2-compatible mode. Gives each output by its path in the container."""
    info = json.loads(variables[argo_launcher.RUNTIME_INFO])
    values = argo_launcher.input_values(words)
    inputs: Json = {"parameters": {}, "artifacts": {}}
    for name, port in info["inputParameters"].items():
        inputs["parameters"][name] = {_VALUE_KEYS[port["type"]]: values[name]}
    for name, port in info["inputArtifacts"].items():
        inputs["artifacts"][name] = artifacts(name, port, [local[port["metadataPath"]]])
    own = words[words.index("--", words.index("--") + 1) + 1 :]
    command = [PARAMETER.sub(lambda match: values[match[1]], word) for word in own]
    parameters, files = info["outputParameters"], info["outputArtifacts"]
    outputs = runner.launch(step, command, variables, inputs, parameters, files)
    found = {port["metadataPath"]: outputs[name] for name, port in files.items()}
    for name, port in parameters.items():
        argo_launcher.check_value(outputs[name].strip(), port["type"], f"output {name}")
        found[port["path"]] = outputs[name].removesuffix("\n")
    return found
