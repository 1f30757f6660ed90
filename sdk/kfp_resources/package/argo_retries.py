"""The retry strategies that we add to a workflow, and how to take them off again."""

from __future__ import annotations

import copy
import hashlib
import re
from collections.abc import Collection, Mapping

from kfp_resources.package.argo_graph import (
    INPUT,
    annotations_of,
    ports,
    set_parameters,
    tag,
    tasks_of,
)
from kfp_resources.package.model import Json
from kfp_resources.pod import recorder

LONGEST_NAME = 128  # Argo's limit for a template or a task.

# KFP 2.17 has Argo retry every template after an error, so a refused size would run its whole DAG
# again. With this policy the DAG also keeps its own message, in place of "No more retries left".
_NO_RETRY = {"limit": 0, "retryPolicy": "OnTransientError"}
# Names the step that a DAG is only there to retry.
_RETRIES_ANNOTATION = "kfp-resources/retries"


def additions(own: Json, reason: str) -> Json:
    """What the DAG around a step that grows adds to the step's own retry strategy.

    With no strategy the DAG takes the site's default, as the step would have. That also repeats a
    refusal, which makes no pod. An expression alone would retry without end where there is none.

    Args:
        reason: An expression for why the step is refused, if it can be. It is then not tried again.
    """
    if not own:
        return {}
    added = {"retryPolicy": "Always"}  # Argo would retry failures, and KFP 2.17 errors.
    if reason:
        added["expression"] = tag(f"={reason} == ''")
    return {key: value for key, value in added.items() if key not in own}


def stop_dag_retries(spec: Json) -> None:
    for template in spec["templates"]:
        if "dag" in template:
            template.setdefault("retryStrategy", dict(_NO_RETRY))


def nest(spec: Json, strategies: Mapping[str, Json]) -> None:
    """Puts each step that grows, an exit task too, in a DAG with its other retries.

    `engines.growth` says why.
    """
    if not strategies:
        return
    templates = {template["name"]: template for template in spec["templates"]}
    read = set(re.findall(r"\.outputs\.artifacts\.([-\w]+)", str(spec["templates"])))
    names: dict[str, str] = {}
    taken = set(templates)
    for step in strategies:
        names[step] = beside(step, "retries", taken)
        taken.add(names[step])
    _call_instead(spec, names)
    for step, strategy in strategies.items():
        call: Json = {"name": step, "template": step}
        outer: Json = {"name": names[step], "dag": {"tasks": [call]}}
        if strategy:
            outer["retryStrategy"] = strategy
        outer["metadata"] = {"annotations": {_RETRIES_ANNOTATION: step}}
        _hand_on_inputs(outer, call, templates[step])
        if outputs := _handed_back(templates[step], read):
            outer["outputs"] = outputs
        spec["templates"].append(outer)


def unnest(spec: Json) -> dict[str, Json]:
    """The reverse of `nest` and `stop_dag_retries`. Returns the DAG that was around each step."""
    templates = {template["name"]: template for template in spec["templates"]}
    around = {}
    for template in templates.values():
        if template.get("retryStrategy") == _NO_RETRY and "dag" in template:
            del template["retryStrategy"]
        if step := annotations_of(template).get(_RETRIES_ANNOTATION):
            around[step] = template
            set_parameters(templates[step], "inputs", ports(template, "inputs"))
    if around:
        steps = {dag["name"]: step for step, dag in around.items()}
        spec["templates"] = [each for name, each in templates.items() if name not in steps]
        _call_instead(spec, steps)
    return around


def shortened(name: str, longest: int = LONGEST_NAME) -> str:
    """A name that Argo accepts for its length, and that still differs from any other."""
    if len(name) <= longest:
        return name
    return f"{name[: longest - 9].rstrip('-')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def beside(step: str, role: str, taken: Collection[str]) -> str:
    """A name for a template that serves a step."""
    name = shortened(f"{step}-{role}")
    return beside(name, "2", taken) if name in taken else name


def _call_instead(spec: Json, names: Mapping[str, str]) -> None:
    for template in spec["templates"]:
        for task in tasks_of(template):
            if task.get("template") in names:
                task["template"] = names[task["template"]]
    for root in ("entrypoint", "onExit"):
        if spec.get(root) in names:
            spec[root] = names[spec[root]]


def _hand_on_inputs(dag: Json, call: Json, step: Json) -> None:
    """Gives a DAG the inputs of the one step in it, with their defaults."""
    inputs, arguments = {}, {}
    if parameters := ports(step, "inputs"):
        names = [each["name"] for each in parameters]
        inputs["parameters"] = copy.deepcopy(parameters)
        arguments["parameters"] = [{"name": name, "value": tag(INPUT + name)} for name in names]
        step["inputs"]["parameters"] = [{"name": name} for name in names]
    if names := [each["name"] for each in ports(step, "inputs", "artifacts") if "raw" not in each]:
        inputs["artifacts"] = [{"name": name} for name in names]
        arguments["artifacts"] = [{"name": n, "from": tag(f"inputs.artifacts.{n}")} for n in names]
    if inputs:
        dag["inputs"], call["arguments"] = inputs, arguments


def _handed_back(step: Json, read: Collection[str]) -> Json:
    """A step's outputs, less its record and unread files, which KFP would count twice."""
    outputs: Json = {}
    for kind in ("parameters", "artifacts"):
        for output in ports(step, "outputs", kind):
            name = output["name"]
            if name not in read and (kind == "artifacts" or name == recorder.MARKER):
                continue
            inner = tag(f"tasks.{step['name']}.outputs.{kind}.{name}")
            source = {"from": inner} if kind == "artifacts" else {"valueFrom": {"parameter": inner}}
            optional = {"optional": True} if output.get("optional") else {}
            outputs.setdefault(kind, []).append({"name": name, **source, **optional})
    return outputs
