"""KFP's pass that decides what travels as a parameter and what as a file."""

from __future__ import annotations

import re

from kfp_resources.kfp1 import private
from kfp_resources.kfp1.values import JsonObject

# KFP drops an input that only an expression names. So each template has a plain tag for each such
# input under this key, which is removed after KFP's pass.
KEEP_INPUTS = "kfp-resources/keep"

_TASK_OUTPUT = re.compile(r"\{\{tasks\.([^.]+)\.outputs\.(parameters|artifacts)\.([^.]+)\}\}")


def prune_data_passing(workflow: JsonObject) -> JsonObject:
    """Runs the pass, then puts back what it wrongly prunes: outputs that a group hands on."""
    templates = workflow["spec"]["templates"]
    declared = {t["name"]: t["outputs"].get("parameters", []) for t in templates if "outputs" in t}
    pruned: JsonObject = private.prune_data_passing(workflow)
    by_name = {template["name"]: template for template in pruned["spec"]["templates"]}

    for template in by_name.values():
        template.pop(KEEP_INPUTS, None)
        if "dag" in template:
            outputs = template.get("outputs", {})
            for output in [*outputs.get("parameters", []), *outputs.get("artifacts", [])]:
                _restore(output.get("from") or output["valueFrom"]["parameter"], by_name, declared)
    return pruned


def _restore(tag: str, templates: JsonObject, declared: JsonObject) -> None:
    """Makes sure that the output which a tag names exists, down to the step that makes it."""
    [(name, kind, output_name)] = _TASK_OUTPUT.findall(tag)
    outputs = templates[name].setdefault("outputs", {}).setdefault(kind, [])
    if any(output["name"] == output_name for output in outputs):
        return
    output = next(each for each in declared[name] if each["name"] == output_name)
    inner = output["valueFrom"].get("parameter", "").replace(".parameters.", f".{kind}.")
    outputs.append(output if kind == "parameters" else {"name": output_name, "from": inner})
    outputs.sort(key=lambda each: each["name"])
    if inner:
        _restore(inner, templates, declared)
