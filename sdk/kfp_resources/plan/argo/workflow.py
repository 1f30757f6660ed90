"""A workflow and its tasks, as the walker asks about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from kfp_resources.package.retries import RETRIES_ANNOTATION
from kfp_resources.plan.argo import control, faults, running
from kfp_resources.plan.argo.guarded import guard_at
from kfp_resources.plan.argo.guards import Refused
from kfp_resources.plan.argo.objects import object_of
from kfp_resources.plan.argo.pods import pods_of
from kfp_resources.plan.argo.tags import ForeignResult, argument, substitute
from kfp_resources.plan.jobs import is_job_step, job_objects
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import CompilerFault, Object, Pod, Problem
from kfp_resources.plan.tasks import Call, Comparison, Pipeline, Round, Task
from kfp_resources.plan.values import Json, Scope, Value, dig
from kfp_resources.sizes.text import Unknown

_SIZED_FIELDS = (
    *("podSpecPatch", "retryStrategy", "nodeSelector", "tolerations", "affinity", "resource"),
    "timeout",
)


class Workflow(Pipeline):
    """A `Pipeline` from KFP 1.8.

    Attributes:
        unreadable: The first tag that Argo could not read, for each template that has one.
    """

    def __init__(self, document: Json) -> None:
        self.spec: Json = document["spec"]
        self.templates = {template["name"]: template for template in self.spec["templates"]}
        is_v2 = dig(document, "metadata", "annotations", "pipelines.kubeflow.org/v2_pipeline")
        self.mode = "v2-compatible" if is_v2 else "v1"
        self.parallelism = int(self.spec.get("parallelism") or 0)
        self.parameters: dict[str, Value] = {}
        for each in dig(self.spec, "arguments", "parameters") or []:
            default = () if each.get("value") is None else (str(each["value"]), "default")
            self.parameters[each["name"]] = Value("parameter", each["name"], *default)
        metadata = document.get("metadata") or {}
        name = metadata.get("name") or f"{metadata.get('generateName', '')[:58]}xxxxx"
        uid = "00000000-0000-0000-0000-000000000000"
        texts = {"workflow.name": name, "workflow.uid": uid, "pod.name": f"{name}-pod"}
        self.variables = {key: Value("constant", key, text) for key, text in texts.items()}
        self.variables |= {f"workflow.parameters.{k}": v for k, v in self.parameters.items()}

        passed = [{"name": k, "value": f"{{{{workflow.parameters.{k}}}}}"} for k in self.parameters]
        arguments = {"parameters": passed, "artifacts": dig(self.spec, "arguments", "artifacts")}
        self.roots = [
            _Task({"name": root, "template": root, "arguments": arguments}, {}, self)
            for root in filter(None, (self.spec["entrypoint"], self.spec.get("onExit")))
        ]
        parts = {"": {**self.spec, "templates": []}, **self.templates}
        found = {step: next(faults.unreadable_tags(part), None) for step, part in parts.items()}
        self.unreadable = {step: error for step, error in found.items() if error}

    def faults(self) -> Iterator[Problem]:
        yield from (Problem.of(step, error) for step, error in self.unreadable.items())
        if handler := self.spec.get("onExit"):
            errors = faults.unsupplied_inputs(self.templates[handler], self.spec)
            yield from (Problem.of(handler, error) for error in errors)

    def scope(self) -> Scope:
        # Argo also replaces the workflow's variables inside a parameter's value.
        for value in self.parameters.values():
            if value.text and "{{workflow." in value.text:
                value.text = substitute(value.text, self.variables)
        return self.variables


class _Task(Task):
    def __init__(self, task: Json, caller: Json, workflow: Workflow) -> None:
        self._task, self._caller, self._workflow = task, caller, workflow
        self.name: str = task["name"]
        self.step = self.callee = task["template"]
        self.waits_for = task.get("dependencies") or []
        self._template: Json = workflow.templates[self.callee]
        self.parallelism = int(self._template.get("parallelism") or 0)
        self._is_job = is_job_step(self._template.get("container") or {})
        self.takes_given_outputs = "dag" not in self._template
        self.has_run_time_size = self._is_job or any(
            "inputs.parameters" in str(self._template.get(field)) for field in _SIZED_FIELDS
        )

    def subtasks(self) -> list[_Task] | None:
        if (dag := self._template.get("dag")) is None:
            return None
        return [_Task(task, self._template, self._workflow) for task in dag["tasks"]]

    def rounds(self, scope: Scope, needed: bool) -> list[Round] | None:
        return control.rounds(self._task, scope, needed)

    def condition(self, scope: Scope, needed: bool) -> bool | Unknown:
        return "when" not in self._task or control.decide(self._task["when"], scope, needed)

    def comparisons(self) -> list[Comparison]:
        return control.comparisons(self._task.get("when", ""))

    def inputs(self, scope: Scope) -> Scope:
        passed = {}
        for name, port in _ports(self._task, "arguments"):
            text = port["value"] if "value" in port else port.get("from") or port["raw"]["data"]
            guard = guard_at(self._caller, f"{self.name}.{port['name']}", text, scope)
            passed[name] = guard or argument(text, scope)
        inputs = dict(self._workflow.variables)
        for name, port in _ports(self._template, "inputs"):
            default = port.get("value", port.get("default", dig(port, "raw", "data")))
            if name in passed:
                inputs[f"inputs.{name}"] = passed[name]
            elif default is not None:
                guard = guard_at(self._template, port["name"], default, self._workflow.variables)
                inputs[f"inputs.{name}"] = guard or Value("constant", port["name"], str(default))
            elif "valueFrom" in port:  # Such as a ConfigMap.
                inputs[f"inputs.{name}"] = Value("argument", port["name"])
            elif name.startswith("parameters."):
                raise CompilerFault(
                    f"Argo would refuse the workflow: nothing supplies inputs.{name}",
                    "Pass the value as an argument; an exit handler can take only parameters",
                )
        return inputs

    def unknown_outputs(self) -> dict[str, Value]:
        outputs = {}
        for name, port in _ports(self._template, "outputs"):
            own_name = f"{self.step}.{port['name'].removeprefix(f'{self.step}-')}"
            outputs[name] = Value("output", port["name"] if "dag" in self._template else own_name)
        return outputs

    def dag_outputs(self, scope: Scope, skipped: set[str]) -> Scope:
        return {
            name: argument(port.get("from") or port["valueFrom"]["parameter"], scope)
            for name, port in _ports(self._template, "outputs")
        }

    def create(self, call: Call) -> Iterator[Pod | Object | Problem]:
        if self.step in self._workflow.unreadable:
            return
        made: list[Pod | Object] = []
        try:
            if dig(self._template, "resource", "mergeStrategy") == "json":
                yield Problem(self.step, "warning", "it applies a JSON patch, which is not shown")
            elif "resource" in self._template:
                made.append(object_of(self._template, call.inputs))
            elif "container" in self._template or "script" in self._template:
                made += pods_of(self._template, self._workflow.spec, call.inputs, self._reruns())
            elif "suspend" not in self._template:
                message = "its kind of template is not one that KFP writes, so it is not shown"
                yield Problem(self.step, "warning", message)
        except Refused as refusal:
            yield from (Problem.of(self.step, error) for error in refusal.args)
            return
        if self._is_job:
            value_of = partial(argument, scope=call.inputs)
            made += job_objects(self.step, self._template["container"], value_of, call.items)
        for each in made:
            yield each
            for source in (s for s in each.sources if isinstance(s.value, ForeignResult)):
                message = f"{source.field}: unknown, as the plan cannot evaluate its expression"
                yield Problem(self.step, "warning", message)

    def _reruns(self) -> Json:
        """The retry strategy of a DAG that is only there to retry this step, with its inputs."""
        is_around = dig(self._caller, "metadata", "annotations", RETRIES_ANNOTATION) == self.step
        return self._caller["retryStrategy"] if is_around else {}

    def run(self, runner: LocalRunner, inputs: Scope) -> Mapping[str, str]:
        # A job step would create its job for real.
        may_run = "container" in self._template and not self._is_job
        return running.run(runner, self._template, inputs) if may_run else {}


def _ports(owner: Json, side: str) -> Iterator[tuple[str, Json]]:
    """The inputs, outputs or arguments, each with a name such as ``parameters.cpu``."""
    for kind in ("parameters", "artifacts"):
        for port in dig(owner, side, kind) or []:
            yield f"{kind}.{port['name']}", port
