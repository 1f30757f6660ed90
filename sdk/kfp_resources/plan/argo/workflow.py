"""A workflow and its tasks, as the walker asks about them.

The plan follows the lifted workflow, in which each step takes its operands and no guard is left.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import Number, plain_numbers, to_json
from kfp_resources.package import argo_launcher
from kfp_resources.package.argo import lift
from kfp_resources.package.argo_graph import PARAMETER, tag
from kfp_resources.package.argo_step import Step
from kfp_resources.package.manifests import copied, dig, leaves
from kfp_resources.plan.argo import running
from kfp_resources.plan.argo.pods import PodStep
from kfp_resources.plan.argo.steps import ResourceStep
from kfp_resources.plan.argo.tags import ForeignResult, argument, substitute
from kfp_resources.plan.jobs import is_job_step, job_objects
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Caution, CompilerFault, Problem
from kfp_resources.plan.tasks import Call, Comparison, Made, Pipeline, Round, Task
from kfp_resources.plan.values import Json, Scope, Value, is_unknown, loop_items, settings_in
from kfp_resources.pod import recorder
from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.text import Unknown

_ITEM_TAG = re.compile(r"\{\{\s*(item(?:\.[^{}\s]+)?)\s*\}\}")
_AS_KFP_WRITES = re.compile(r'"(.*)" (==|!=) "(.*)"|([^<>]*?) ([<>]=?) ([^<>]*)', re.DOTALL)
_NUMBER = re.compile(r"\s*-?([0-9]+[.]?[0-9]*|[.][0-9]+)\s*")
_KFP_PLACEHOLDER = re.compile(r"\{\{pipelineparam:[^{}]*\}\}")
# Fields that Argo decodes as a quantity, an integer or a boolean before it replaces any tag.
_TYPED_KEYS = frozenset(
    [
        *("sizeLimit", "divisor", "parallelism", "priority", "tolerationSeconds", "weight"),
        *("containerPort", "hostPort", "runAsUser", "runAsGroup", "fsGroup", "defaultMode"),
        *("initialDelaySeconds", "periodSeconds", "timeoutSeconds", "failureThreshold"),
        *("successThreshold", "secondsAfterCompletion", "privileged", "readOnly", "runAsNonRoot"),
    ]
)
# Maps whose keys are the user's own, and loop items, which may hold anything.
_FREE_FORM = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "dag"}


class Workflow(Pipeline):
    """A `Pipeline` from KFP 1.8.

    Attributes:
        steps: Each step that the plan can show, by its template's name.
        unreadable: The first fault of each template that has one whatever its inputs are.
    """

    def __init__(self, document: Json) -> None:
        spec = copied(document["spec"])
        parts = {"": {**spec, "templates": []}} | {each["name"]: each for each in spec["templates"]}
        found = {step: next(_unreadable_tags(part), None) for step, part in parts.items()}
        self.unreadable = {step: error for step, error in found.items() if error}
        handler = spec.get("onExit")
        unsupplied = list(_unsupplied_inputs(parts[handler], spec)) if handler else []
        graph, steps = lift(spec)
        self.templates = graph.templates
        self.steps: dict[str, PodStep | ResourceStep] = {}
        for name in (each for each in steps if each not in self.unreadable):
            self._prepare(steps[name], spec)
        self.faults = [Problem.of(step, error) for step, error in self.unreadable.items()]
        self.faults += [Problem.of(handler, error) for error in unsupplied]
        self.parallelism = int(spec.get("parallelism") or 0)

        self.parameters: dict[str, Value] = {}
        for name, value in graph.parameters.items():
            default = () if value is None else (str(value), "default")
            self.parameters[name] = Value("parameter", name, *default)
        metadata = document.get("metadata") or {}
        name = metadata.get("name") or f"{metadata.get('generateName', '')[:58]}xxxxx"
        uid = "00000000-0000-0000-0000-000000000000"
        texts = {"workflow.name": name, "workflow.uid": uid, "pod.name": f"{name}-pod"}
        self.variables = {key: Value("constant", key, text) for key, text in texts.items()}
        self.variables |= {PARAMETER + name: value for name, value in self.parameters.items()}
        passed = [{"name": name, "value": tag(PARAMETER + name)} for name in self.parameters]
        arguments = {"parameters": passed, "artifacts": dig(spec, "arguments", "artifacts")}
        self.roots = [
            _Task({"name": root, "template": root, "arguments": arguments}, self)
            for root in graph.roots
        ]

    def _prepare(self, step: Step, spec: Json) -> None:
        resource = step.template.get("resource")
        try:
            if resource is not None and resource.get("mergeStrategy") != "json":
                self.steps[step.name] = ResourceStep(step)
            elif step.main:
                self.steps[step.name] = PodStep(step, spec)
        except ResourceError as error:
            self.unreadable[step.name] = error

    def scope(self) -> Scope:
        # Argo also replaces the workflow's variables inside a parameter's value.
        for value in self.parameters.values():
            if value.text and "{{workflow." in value.text:
                value.text = substitute(value.text, self.variables)
        return self.variables


@dataclass
class _Output(Value):
    """A step's output, with its type if KFP's launcher checks that."""

    type_name: str = ""

    def give(self, text: str) -> None:
        argo_launcher.check_value(text.strip(), self.type_name)
        super().give(text)


class _Task(Task):
    def __init__(self, task: Json, workflow: Workflow) -> None:
        self._task, self._workflow = task, workflow
        self.name: str = task["name"]
        self.step = self.callee = task["template"]
        self.waits_for = task.get("dependencies") or []
        is_loop = task.get("withItems") or task.get("withParam")  # It may compare its own item.
        self.comparisons = [] if is_loop else _comparisons(task.get("when", ""))
        self._template = workflow.templates[self.callee]
        self.parallelism = int(self._template.get("parallelism") or 0)
        self._is_job = is_job_step(self._template.get("container") or {})
        self.takes_given_outputs = "dag" not in self._template
        self._planned = workflow.steps.get(self.callee)
        is_sized = self._planned is not None and self._planned.has_run_time_size
        self.has_run_time_size = self._is_job or is_sized
        self._arguments = {
            name: port["value"] if "value" in port else port.get("from") or port["raw"]["data"]
            for name, port in _ports(task, "arguments")
        }
        self._inputs = list(_ports(self._template, "inputs"))
        self._outputs = list(self._declared_outputs())

    def _declared_outputs(self) -> Iterator[tuple[str, str, str]]:
        """Each output's port, the user's name for it, and its type in v2-compatible mode."""
        launched = argo_launcher.runtime_info(self._template.get("container") or {})
        types = {x["path"]: x["type"] for x in launched.get("outputParameters", {}).values()}
        for name, port in _ports(self._template, "outputs"):
            own_name = f"{self.step}.{port['name'].removeprefix(f'{self.step}-')}"
            shown = port["name"] if "dag" in self._template else own_name
            if port["name"] != recorder.MARKER:
                yield name, shown, types.get(dig(port, "valueFrom", "path"), "")

    def subtasks(self) -> list[_Task] | None:
        dag = self._template.get("dag")
        return None if dag is None else [_Task(task, self._workflow) for task in dag["tasks"]]

    def rounds(self, scope: Scope, needed: bool) -> list[Round] | None:
        if items := self._task.get("withItems"):
            return list(map(_round, substitute(items, scope, needed)))
        if not (text := self._task.get("withParam")):
            return None
        if is_unknown(text := substitute(text, scope, needed)):
            names = _ITEM_TAG.findall(str(self._task))
            return [(text, {name: Value("loop", name, text) for name in names})]
        return list(map(_round, loop_items(text, Number)))

    def condition(self, scope: Scope, needed: bool) -> bool | Unknown:
        return "when" not in self._task or _decide(self._task["when"], scope, needed)

    def inputs(self, scope: Scope) -> Scope:
        passed = {name: argument(text, scope) for name, text in self._arguments.items()}
        inputs = dict(self._workflow.variables)
        for name, port in self._inputs:
            if name in passed:
                inputs[f"inputs.{name}"] = passed[name]
                continue
            default = port.get("value", port.get("default", dig(port, "raw", "data")))
            if default is not None:
                inputs[f"inputs.{name}"] = Value("constant", port["name"], str(default))
            elif "valueFrom" in port:  # Such as a ConfigMap.
                inputs[f"inputs.{name}"] = Value("argument", port["name"])
            elif name.startswith("parameters."):
                raise CompilerFault(
                    f"Argo would refuse the workflow: nothing supplies inputs.{name}",
                    "Pass the value as an argument; an exit handler can take only parameters",
                )
        return inputs

    def unknown_outputs(self) -> dict[str, Value]:
        return {port: _Output("output", name, type_name=kind) for port, name, kind in self._outputs}

    def dag_outputs(self, scope: Scope, skipped: set[str]) -> Scope:
        return {
            name: argument(port.get("from") or port["valueFrom"]["parameter"], scope)
            for name, port in _ports(self._template, "outputs")
        }

    def create(self, call: Call) -> Iterator[Made]:
        if self.step in self._workflow.unreadable:
            return
        if not self._planned:
            if "resource" in self._template:
                yield Caution("it applies a JSON patch, which is not shown")
            elif "suspend" not in self._template:
                yield Caution("its kind of template is not one that KFP writes, so it is not shown")
            return
        made: list[Made] = [*self._planned.create(call.inputs)]
        if self._is_job:
            value_of = partial(argument, scope=call.inputs)
            made += job_objects(self.step, self._template["container"], value_of, call.items)
        for each in made:
            yield each
            for source in () if isinstance(each, ResourceError) else each.sources:
                if isinstance(source.value, ForeignResult):
                    problem = "unknown, as the plan cannot evaluate its expression"
                    yield Caution(problem, field=source.field)

    def run(self, runner: LocalRunner, inputs: Scope) -> Mapping[str, str]:
        # A job step would create its job for real.
        if not self._planned or "container" not in self._template or self._is_job:
            return {}
        return running.run(runner, self._template, self._planned.scope(inputs))


def _ports(owner: Json, side: str) -> Iterator[tuple[str, Json]]:
    """The inputs, outputs or arguments, each with a name such as ``parameters.cpu``."""
    for kind in ("parameters", "artifacts"):
        for port in dig(owner, side, kind) or []:
            yield f"{kind}.{port['name']}", port


# Conditions and loops, as Argo reads them.


def _decide(when: str, scope: Scope, needed: bool) -> bool | Unknown:
    """Whether a task runs; or the condition as text, if that cannot be told yet."""
    match = _AS_KFP_WRITES.fullmatch(when)
    if not match:
        return Unknown(substitute(when, scope))
    parts = [part for part in match.groups() if part is not None]
    left, comparison, right = substitute(parts, scope, needed)
    shown = f"{left} {comparison} {right}"
    if is_unknown([left, right]):
        return Unknown(shown)
    if match[2]:
        if re.search("[\"']", left + right):
            raise ResourceError(
                f"Argo cannot read the condition {quote(shown)}", "Keep quotes out of its values"
            )
        return COMPARISONS[comparison](left, right)
    if not (_NUMBER.fullmatch(left) and _NUMBER.fullmatch(right)):
        raise ResourceError(
            f"the condition {quote(shown)} does not compare two numbers",
            "Use plain decimals, or compare text with == or !=",
        )
    return COMPARISONS[comparison](float(left), float(right))


def _comparisons(when: str) -> list[Comparison]:
    """A condition that compares a value with a literal; nothing for any other."""
    if not (match := _AS_KFP_WRITES.fullmatch(when)):
        return []
    left, sign, right = (part for part in match.groups() if part is not None)
    if "{{" in right or not (match[2] or _NUMBER.fullmatch(right)):
        return []
    return [Comparison(left, sign, right if match[2] else float(right))]


def _round(item: object) -> Round:
    texts = {"item": item if isinstance(item, str) else _json(item)}
    for key, value in item.items() if isinstance(item, dict) else ():
        text = _json(value)
        # Argo strips a field's quotes but leaves its escapes.
        texts[f"item.{key}"] = type(text)(text[1:-1]) if text[0] == '"' else text
    variables = {name: Value("loop", name, text) for name, text in texts.items()}
    return item if is_unknown(item) else plain_numbers(item), variables


def _json(data: object) -> str:
    return Unknown(to_json(data)) if is_unknown(data) else to_json(data)


# Faults that do not depend on a run's values.


def _unreadable_tags(part: Json) -> Iterator[ResourceError]:
    """The tags that nothing would replace in a template, or in a spec without its templates."""
    pod = {**part, "containers": [part.get("container") or {}, *(part.get("sidecars") or [])]}
    if "entrypoint" not in part:
        pod.pop("activeDeadlineSeconds", None)  # In a template it may be text.
    for setting, path, text in settings_in(pod):
        if path[0] != "nodeSelector" and "{{" in str(text):
            yield _typed_field_error(setting.label, text)
    for path, text in leaves(part):
        if "{{" not in f"{path[-1]}{text}":
            continue
        label = ".".join(key for key in path if isinstance(key, str))
        is_quantity = path[-3:-1] in (("resources", "limits"), ("resources", "requests"))
        if (is_quantity or path[-1] in _TYPED_KEYS) and _FREE_FORM.isdisjoint(path):
            if "{{" in str(text):
                yield _typed_field_error(label, text)
        elif match := _KFP_PLACEHOLDER.search(f"{path[-1]}{text}"):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            yield CompilerFault(problem, "Write a literal here", field=label)


def _unsupplied_inputs(exit_handler: Json, spec: Json) -> Iterator[ResourceError]:
    """Argo validates an exit handler's inputs against the parameters' defaults alone."""
    parameters = dig(spec, "arguments", "parameters") or []
    without_default = {each["name"] for each in parameters if each.get("value") is None}
    for port in dig(exit_handler, "inputs", "parameters") or []:
        if port["name"] in without_default and not {"value", "default"} & port.keys():
            yield CompilerFault(
                f"KFP would refuse the package: the exit handler's input {port['name']} is not"
                " supplied, as the parameter has no default",
                "Give it a default",
            )


def _typed_field_error(label: str, text: object) -> ResourceError:
    problem = f"Argo would refuse the whole workflow for the tag {quote(text)} here"
    return CompilerFault(problem, "Write a literal", field=label)
