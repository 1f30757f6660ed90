"""KFP's pass that decides what travels as a parameter and what as a file."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kfp_resources.engines.guards import Guard
from kfp_resources.package.hoisting import Hoisting
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.values import JsonObject

# KFP drops a value that only an expression names. So a template or a task has a plain tag for each
# such value under this key, which is removed after KFP's pass.
KEEP_INPUTS = "kfp-resources/keep"
# Under this key a step has its guards, which that pass must not see.
GUARDS = "kfp-resources/guards"

_TASK_OUTPUT = re.compile(r"\{\{tasks\.([^.]+)\.outputs\.(parameters|artifacts)\.([^.]+)\}\}")


def prune_data_passing(workflow: JsonObject) -> JsonObject:
    """Runs the pass, and adds the guards. A value then goes no further than its last guard."""
    templates = workflow["spec"]["templates"]
    guards: Mapping[str, Mapping[str, Guard]] = {t["name"]: t.pop(GUARDS, {}) for t in templates}
    hoisting = Hoisting(templates, guards)
    for task, tag in hoisting.reads():
        task.setdefault(KEEP_INPUTS, []).append(tag)
    declared = {t["name"]: t["outputs"].get("parameters", []) for t in templates if "outputs" in t}
    pruned: JsonObject = private.prune_data_passing(workflow)
    by_name = {template["name"]: template for template in pruned["spec"]["templates"]}

    for template in by_name.values():
        if "resource" in template and guards[template["name"]]:
            _drop_unused_inputs(template)
        template.pop(KEEP_INPUTS, None)
        if "dag" in template:
            for task in template["dag"]["tasks"]:
                task.pop(KEEP_INPUTS, None)
            # The pass wrongly prunes the outputs that a group hands on.
            outputs = template.get("outputs", {})
            for output in [*outputs.get("parameters", []), *outputs.get("artifacts", [])]:
                _restore(output.get("from") or output["valueFrom"]["parameter"], by_name, declared)
    hoisting.write(pruned["spec"]["templates"])
    return pruned


def _drop_unused_inputs(template: JsonObject) -> None:
    """The pass prunes a resource step's arguments, but not its inputs."""
    text, inputs = str(template), template["inputs"]
    tag = "{{{{inputs.parameters.{name}}}}}"
    inputs["parameters"] = [each for each in inputs["parameters"] if tag.format(**each) in text]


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
