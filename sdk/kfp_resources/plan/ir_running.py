"""Runs a container task as a local process, doing for it what KFP's launcher does in a pod."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from kfp_resources.errors import blame
from kfp_resources.package.ir_graph import Node
from kfp_resources.package.ir_step import variables
from kfp_resources.plan.ir_pods import command_line, fill
from kfp_resources.plan.ir_values import STRING, Inputs, typed_text
from kfp_resources.plan.local import LocalRunner, command_of, read_output
from kfp_resources.plan.tasks import NotRunnable
from kfp_resources.plan.values import Json, is_unknown
from kfp_resources.pod.sizing_step import as_text

_PLACEHOLDER = re.compile(r"\{\{\$\.[^{}]*\}\}")
_ONLY_KFP = re.compile(r"'(kfp==|--no-deps|typing-extensions)[^']*'")


def run(runner: LocalRunner, node: Node, inputs: Inputs) -> dict[str, str]:
    """Each parameter's text and each artifact's path; nothing if an input is unknown."""
    container = node.container
    words = [*_without_kfp_install(command_of(container)), *container.get("args", [])]
    given = {port: value for port, value in inputs.items() if not value.is_unset}
    if any(is_unknown(v.read(needed=True)) for v in given.values() if v.kind != "status"):
        return {}
    root = runner.new_folder()
    call = _executor_input(node, given, root)
    command = command_line(words, inputs)
    for placeholder, text in _placeholders(call):
        command = [word.replace(placeholder, text) for word in command]
    command = [word.replace("{{$.workspace_path}}", str(runner.workspace())) for word in command]
    if left := _PLACEHOLDER.search(" ".join(command)):
        problem = f"only a real run fills in {left[0]}, so it was not run"
        raise NotRunnable(problem, "Give its outputs with --set-output")
    runner.execute(node.name, command, variables(container), root)
    return _outputs(node, call["outputs"])


def _without_kfp_install(words: list[str]) -> list[str]:
    """A Python component starts by installing kfp, which is here already."""
    installs = re.findall(r"pip install (.*?) &&", words[2]) if words[2:] else []
    is_only_kfp = len(installs) == 1 and "'" not in _ONLY_KFP.sub("", installs[0])
    return words[3:] if is_only_kfp and words[2].endswith('"$0" "$@"\n') else words


def _executor_input(node: Node, inputs: Inputs, root: Path) -> Json:
    def artifact(name: str, declared: Json, paths: list[str]) -> Json:
        kind = declared.get("artifactType", {})
        return {"artifacts": [{"name": name, "type": kind, "uri": path} for path in paths]}

    values, files = {}, {}
    for port, value in inputs.items():
        if port in node.declared("Artifact"):
            paths = [value.read()] if value.type == STRING else value.data()
            files[port] = artifact(port, node.declared("Artifact")[port], paths)
        elif declared := node.declared().get(port):
            text = fill(value.read(), inputs)  # An argument may be an f-string.
            values[port] = text if declared["parameterType"] == STRING else json.loads(text)
    folder = root / "outputs"
    folder.mkdir()
    return {
        "inputs": {"parameterValues": values, "artifacts": files},
        "outputs": {
            "parameters": {
                port: {"outputFile": str(folder / f"parameter-{i}")}
                for i, port in enumerate(node.declared("Parameter", "output"))
            },
            "artifacts": {
                port: artifact(port, each, [str(folder / f"artifact-{i}")])
                for i, (port, each) in enumerate(node.declared("Artifact", "output").items())
            },
            "outputFile": str(folder / "executor-output.json"),
        },
    }


def _placeholders(call: Json) -> Iterator[tuple[str, str]]:
    yield "{{$.outputs.output_file}}", call["outputs"]["outputFile"]
    for port, output in call["outputs"]["parameters"].items():
        yield f"{{{{$.outputs.parameters['{port}'].output_file}}}}", output["outputFile"]
    for side in ("inputs", "outputs"):
        for port, listed in call[side]["artifacts"].items():
            for key in ("path", "uri") if listed["artifacts"] else ():
                yield f"{{{{$.{side}.artifacts['{port}'].{key}}}}}", listed["artifacts"][0]["uri"]
    yield "{{$}}", json.dumps(call)


def _outputs(node: Node, places: Json) -> dict[str, str]:
    report = Path(places["outputFile"])
    written = json.loads(report.read_bytes()) if report.is_file() else {}
    outputs = {port: as_text(value) for port, value in written.get("parameterValues", {}).items()}
    for port, declared in node.declared("Parameter", "output").items():
        if port not in outputs:
            outputs[port] = read_output(port, Path(places["parameters"][port]["outputFile"]))
        with blame(field=f"output {port}"):
            outputs[port] = typed_text(outputs[port], declared["parameterType"])
    for port, listed in (places["artifacts"] | written.get("artifacts", {})).items():
        outputs[port] = listed["artifacts"][0]["uri"]
    return outputs
