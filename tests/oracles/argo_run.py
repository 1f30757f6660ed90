"""Follows a compiled workflow as Argo does, guards and all, with no knowledge of marks."""

import json
import re
from graphlib import TopologicalSorter

import yaml

from kfp_resources.package.manifests import map_leaves, merged
from kfp_resources.sizes.formula import COMPARISONS
from tests.oracles.argo import evaluate, split_variables

TAG = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


def substituted(text, variables):
    """One pass of Argo's. A tag that names anything else stays."""

    def result(match):
        if not match[1].startswith("="):
            return variables.get(match[1], match[0])
        expression, names = split_variables(match[1][1:])
        if not variables.keys() >= set(names):
            return match[0]
        return evaluate(expression, tuple(variables[name] for name in names))

    return TAG.sub(result, text) if "{{" in text else text


def ports(owner, side):
    for kind in ("parameters", "artifacts"):
        yield from ((f"{kind}.{x['name']}", x) for x in owner.get(side, {}).get(kind, []))


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


class Run:
    """A run of a workflow.

    Args:
        outputs_of: Gives a step's outputs, by names such as ``parameters.a-b``.

    Attributes:
        pods: Each step's name with the spec of one attempt.
        manifests: Likewise for resource steps.
        refused: The steps that a guard stops.
    """

    def __init__(self, workflow, parameters, outputs_of):
        spec = workflow["spec"]
        self._templates = {each["name"]: each for each in spec["templates"]}
        self._outputs_of = outputs_of
        self.pods, self.manifests, self.refused = [], [], []
        given = {x["name"]: x.get("value") for x in spec["arguments"]["parameters"]} | parameters
        self._globals = {f"workflow.parameters.{k}": as_text(v) for k, v in given.items()}
        arguments = {f"parameters.{k}": as_text(v) for k, v in given.items()}
        arguments |= self._passed({"arguments": {**spec["arguments"], "parameters": []}}, {})
        for root in filter(None, (spec["entrypoint"], spec.get("onExit"))):
            self._call(root, arguments)

    def _passed(self, task, variables):
        passed = {}
        for name, port in ports(task, "arguments"):
            text = port.get("value") or port.get("from") or port["raw"]["data"]
            whole = variables.get(text[2:-2])  # A file keeps its type.
            passed[name] = whole or substituted(text, variables | self._globals)
        return passed

    def _call(self, name, arguments):
        template, variables = self._templates[name], dict(self._globals)
        for key, port in ports(template, "inputs"):
            if key in arguments:
                variables[f"inputs.{key}"] = arguments[key]
            else:
                default = port["value"] if "value" in port else port["raw"]["data"]
                variables[f"inputs.{key}"] = substituted(str(default), self._globals)
        if "dag" not in template:
            return self._step(template, variables)
        tasks = {task["name"]: task for task in template["dag"]["tasks"]}
        waits = {name: task.get("dependencies", []) for name, task in tasks.items()}
        for task in map(tasks.get, TopologicalSorter(waits).static_order()):
            for inner in self._rounds(task, variables):
                outputs = self._call(task["template"], self._passed(task, inner))
                variables |= {f"tasks.{task['name']}.outputs.{k}": v for k, v in outputs.items()}
        sources = {
            key: port.get("from") or port["valueFrom"]["parameter"]
            for key, port in ports(template, "outputs")
        }
        return {key: variables[tag[2:-2]] for key, tag in sources.items() if tag[2:-2] in variables}

    def _rounds(self, task, variables):
        if when := task.get("when"):
            left, sign, right = re.split(" ([<>]=?|[=!]=) ", substituted(when, variables))
            read = str if sign in ("==", "!=") else float
            if not COMPARISONS[sign](read(left), read(right)):
                return
        if "withParam" in task:
            items = json.loads(substituted(task["withParam"], variables))
        elif "withItems" in task:
            items = filled(task["withItems"], variables)
        else:
            yield variables
            return
        for item in items:
            fields = item.items() if isinstance(item, dict) else ()
            named = {"item": as_text(item), **{f"item.{k}": as_text(v) for k, v in fields}}
            yield variables | named

    def _step(self, template, variables):
        name = template["name"]
        if substituted(template.get("timeout", ""), variables):
            self.refused.append(name)
        elif "resource" in template:
            text = substituted(template["resource"]["manifest"], variables)
            self.manifests.append((name, yaml.safe_load(text)))
        else:
            patch = substituted(template.get("podSpecPatch", "{}"), variables)
            attempts = template["retryStrategy"]["limit"] + 1 if "(retries)" in patch else 1
            base = filled(_pod_of(template), variables)
            for retries in range(attempts):
                patched = json.loads(substituted(patch, {"retries": str(retries)}))
                self.pods.append((name, merged(base, patched)))
        return self._outputs_of(template, variables)


def filled(data, variables):
    return map_leaves(lambda x: substituted(x, variables) if isinstance(x, str) else x, data)


def _pod_of(template):
    fields = ("initContainers", "volumes", "nodeSelector", "tolerations", "affinity")
    containers = [{"name": "main", **template["container"]}, *template.get("sidecars", [])]
    pod = {key: template[key] for key in (*fields, "activeDeadlineSeconds") if key in template}
    return {"containers": containers, **pod}
