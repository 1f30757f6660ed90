"""Runs a container task as a local process, doing for it what KFP's launcher does in a pod."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from kfp_resources.kfp2 import programs
from kfp_resources.kfp2.plan.pods import command_line, fill
from kfp_resources.kfp2.plan.values import TYPES, Inputs, typed_text
from kfp_resources.kfp2.sizer import as_text
from kfp_resources.plan.local import LocalRunner, expand
from kfp_resources.plan.model import is_unknown
from kfp_resources.sizing.errors import ResourceError, blame

_GIVE_IT = "Give its outputs with --set-output"
_ONLY_KFP = re.compile(r"'(kfp==|--no-deps|typing-extensions)[^']*'")


def run(
    runner: LocalRunner, step: str, component: Any, container: Any, inputs: Inputs
) -> dict[str, str]:
    """Each parameter's text and each artifact's path; nothing if an input is unknown."""
    if not container.command:
        raise ResourceError("it has no command but its image's, so it cannot run", _GIVE_IT)
    given = {port: value for port, value in inputs.items() if not value.is_unset}
    if any(is_unknown(v.read(needed=True)) for v in given.values() if v.kind != "status"):
        return {}
    root = runner.new_folder()
    call = _executor_input(component, given, root)
    paths = _placeholders(call)
    variables = {each.name: each.value for each in container.env}
    command = []
    for word in command_line([*_without_kfp_install(container.command), *container.args], inputs):
        for placeholder, text in paths.items():
            word = word.replace(placeholder, text)
        command.append(expand(word, variables))
    runner.execute(step, command, variables, root)
    return _outputs(component, call["outputs"])


def _without_kfp_install(command: Any) -> list[str]:
    """A Python component starts by installing kfp, which is here already."""
    words = list(command)
    installs = re.findall(r"pip install (.*?) &&", words[2]) if words[2:] else []
    is_only_kfp = len(installs) == 1 and "'" not in _ONLY_KFP.sub("", installs[0])
    return words[3:] if is_only_kfp and words[2].endswith('"$0" "$@"\n') else words


def _executor_input(component: Any, inputs: Inputs, root: Path) -> dict[str, Any]:
    taken, made = component.input_definitions, component.output_definitions

    def artifact(name: str, declared: Any, paths: list[str]) -> dict[str, Any]:
        kind = json_format.MessageToDict(declared.artifact_type)
        return {"artifacts": [{"name": name, "type": kind, "uri": path} for path in paths]}

    parameters, artifacts = {}, {}
    for port, value in inputs.items():
        if port in taken.artifacts:
            paths = [value.read()] if value.is_text else value.data()
            artifacts[port] = artifact(port, taken.artifacts[port], paths)
        elif port in taken.parameters:
            is_text = taken.parameters[port].parameter_type == TYPES.STRING
            text = fill(value.read(), inputs)  # An argument may be an f-string.
            parameters[port] = text if is_text else json.loads(text)
    folder = root / "outputs"
    folder.mkdir()
    return {
        "inputs": {"parameterValues": parameters, "artifacts": artifacts},
        "outputs": {
            "parameters": {
                port: {"outputFile": str(folder / f"parameter-{number}")}
                for number, port in enumerate(made.parameters)
            },
            "artifacts": {
                port: artifact(port, declared, [str(folder / f"artifact-{number}")])
                for number, (port, declared) in enumerate(made.artifacts.items())
            },
            "outputFile": str(folder / "executor-output.json"),
        },
    }


def _placeholders(call: dict[str, Any]) -> dict[str, str]:
    found = {"{{$.outputs.output_file}}": call["outputs"]["outputFile"]}
    for port, output in call["outputs"]["parameters"].items():
        found[programs.output_file(port)] = output["outputFile"]
    for side in ("inputs", "outputs"):
        for port, listed in call[side]["artifacts"].items():
            path = programs.artifact_path(side, port)
            for each in listed["artifacts"][:1]:
                found[path] = found[path.replace("].path}}", "].uri}}")] = each["uri"]
    return found | {"{{$}}": json.dumps(call)}


def _outputs(component: Any, places: dict[str, Any]) -> dict[str, str]:
    report = Path(places["outputFile"])
    written = json.loads(report.read_bytes()) if report.is_file() else {}
    outputs = {port: as_text(value) for port, value in written.get("parameterValues", {}).items()}
    for port, declared in component.output_definitions.parameters.items():
        if port not in outputs:
            path = Path(places["parameters"][port]["outputFile"])
            if not path.is_file():
                raise ResourceError(f"it ran here but wrote no output {port}", _GIVE_IT)
            outputs[port] = path.read_bytes().decode(errors="replace")
        with blame(field=f"output {port}"):
            outputs[port] = typed_text(outputs[port], declared.parameter_type)
    for port, listed in (places["artifacts"] | written.get("artifacts", {})).items():
        outputs[port] = listed["artifacts"][0]["uri"]
    return outputs
