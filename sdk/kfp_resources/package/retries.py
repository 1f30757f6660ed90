"""Retries with more memory, alone and beside a step's own retries."""

from __future__ import annotations

import copy
from typing import Any

from kfp_resources.package.hoisting import GUARDS_ANNOTATION
from kfp_resources.sizes.mark import Grow

Json = dict[str, Any]

# If only a child process is killed, the exit code is its parent's. Argo tells the reason from 3.5,
# in a field that an older one would fail to find by name.
RETRY_ON_KILL = "lastRetry.exitCode == '137' || toJson(lastRetry) contains 'OOMKilled'"
# Names the step that a DAG is only there to retry.
RETRIES_ANNOTATION = "kfp-resources/retries"


def on_kill(grow: Grow) -> Json:
    # The policy is written out because KFP 2.17's Argo would default it to OnError.
    return {"limit": grow.retries, "retryPolicy": "OnFailure", "expression": RETRY_ON_KILL}


def nest(spec: Json, step: str, name: str, strategy: Json) -> None:
    """Puts a step in a DAG of its own, called `name`, which has further retries.

    A template has one count of retries. With two templates, only a kill makes the memory grow.
    """
    [inner] = [template for template in spec["templates"] if template["name"] == step]
    for template in spec["templates"]:
        for task in template.get("dag", {}).get("tasks", []):
            if task["template"] == step:
                task["template"] = name
    if spec.get("onExit") == step:
        spec["onExit"] = name

    call: Json = {"name": step, "template": step}
    annotations = {RETRIES_ANNOTATION: step}
    outer: Json = {"name": name, "metadata": {"annotations": annotations}, "dag": {"tasks": [call]}}
    outer["retryStrategy"] = {"retryPolicy": "OnFailure", **strategy}
    if inputs := _handed_on(inner):
        outer["inputs"], call["arguments"] = inputs
    if outputs := _handed_back(inner, str(spec["templates"])):
        outer["outputs"] = outputs
    if notes := inner["metadata"].get("annotations", {}).pop(GUARDS_ANNOTATION, None):
        annotations[GUARDS_ANNOTATION] = notes
    spec["templates"].append(outer)


def _handed_on(step: Json) -> tuple[Json, Json] | None:
    """The inputs of a DAG around a step, and the arguments that pass them to it."""
    inputs, arguments = {}, {}
    if parameters := step.get("inputs", {}).get("parameters"):
        inputs["parameters"] = copy.deepcopy(parameters)
        names = [each["name"] for each in parameters]
        arguments["parameters"] = [
            {"name": n, "value": _tag("inputs.parameters", n)} for n in names
        ]
        step["inputs"]["parameters"] = [{"name": name} for name in names]
    if names := [x["name"] for x in step.get("inputs", {}).get("artifacts", []) if "raw" not in x]:
        inputs["artifacts"] = [{"name": name} for name in names]
        arguments["artifacts"] = [{"name": n, "from": _tag("inputs.artifacts", n)} for n in names]
    return (inputs, arguments) if inputs else None


def _handed_back(step: Json, templates: str) -> Json:
    """A step's outputs, less the files that no task reads: KFP would report metrics twice."""
    outputs: Json = {}
    for kind, ports in step.get("outputs", {}).items():
        for port in ports:
            tag = _tag(f"tasks.{step['name']}.outputs.{kind}", port["name"])
            source = {"from": tag} if kind == "artifacts" else {"valueFrom": {"parameter": tag}}
            if kind == "parameters" or tag in templates:
                outputs.setdefault(kind, []).append({"name": port["name"], **source})
    return outputs


def _tag(prefix: str, name: str) -> str:
    return f"{{{{{prefix}.{name}}}}}"
