"""Runs a container task of KFP 2 as a local process."""

from __future__ import annotations

import json
import re

from kfp_resources.errors import blame
from kfp_resources.package.ir_graph import INPUT_PREFIX, MARK_VARIABLE, Node
from kfp_resources.package.ir_repairs import INTERFACE_VARIABLE
from kfp_resources.package.ir_step import variables
from kfp_resources.plan.ir_pods import command_line, fill
from kfp_resources.plan.ir_values import STRING, Inputs, typed_text
from kfp_resources.plan.local import LocalRunner, artifacts, command_of
from kfp_resources.plan.values import is_unknown

_ONLY_KFP = re.compile(r"'(kfp==|--no-deps|typing-extensions)[^']*'")


def run(runner: LocalRunner, node: Node, inputs: Inputs) -> dict[str, str]:
    """Each parameter's text and each artifact's path; nothing if an input is unknown."""
    words = _without_kfp_install(command_of(node.container))
    given = {port: value for port, value in inputs.items() if not value.is_unset}
    if any(is_unknown(v.read(needed=True)) for v in given.values() if v.kind != "status"):
        return {}
    values, files = {}, {}
    for port, value in given.items():
        if (declared := node.declared("Artifact").get(port)) is not None:
            paths = [value.read()] if value.type == STRING else value.data()
            files[port] = artifacts(port, declared.get("artifactType", {}), paths)
        elif (declared := node.declared().get(port)) and not port.startswith(INPUT_PREFIX):
            text = fill(value.read(), inputs)  # An argument may be an f-string.
            values[port] = text if declared["parameterType"] == STRING else json.loads(text)
    env = variables(node.container)
    parameters, made = node.declared("Parameter", "output"), node.declared("Artifact", "output")
    outputs = runner.launch(
        node.name,
        command_line(words, inputs),
        {name: env[name] for name in env if name not in (MARK_VARIABLE, INTERFACE_VARIABLE)},
        {"parameterValues": values, "artifacts": files},
        parameters,
        {port: each.get("artifactType", {}) for port, each in made.items()},
    )
    for port, each in parameters.items():
        with blame(field=f"output {port}"):
            outputs[port] = typed_text(outputs[port], each["parameterType"])
    return outputs


def _without_kfp_install(words: list[str]) -> list[str]:
    """A Python component starts with a shell that installs kfp, which is here already."""
    for i, word in enumerate(words):
        installs = re.findall(r"pip install (.*?) &&", word) if word.endswith('"$0" "$@"\n') else []
        if i >= 2 and len(installs) == 1 and "'" not in _ONLY_KFP.sub("", installs[0]):
            return [*words[: i - 2], *words[i + 1 :]]
    return words
