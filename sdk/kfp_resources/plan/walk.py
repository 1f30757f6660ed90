"""Follows a workflow's DAGs, handing values on as Argo would."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from kfp_resources.documents import plain_numbers
from kfp_resources.plan import control, faults
from kfp_resources.plan.checks import check_claim, check_labels, check_pod
from kfp_resources.plan.formulas import Refused
from kfp_resources.plan.given import match_outputs, match_parameters
from kfp_resources.plan.jobs import is_job_step, job_objects
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import CompilerFault, Object, Plan, Pod, Problem, is_unknown
from kfp_resources.plan.objects import object_of
from kfp_resources.plan.pods import has_run_time_size, pods_of
from kfp_resources.plan.scope import FOREIGN_EXPRESSION, Scope, Value, argument, substitute
from kfp_resources.sizing.errors import ResourceError

MAX_TASKS = 100_000
MAX_DEPTH = 100  # Argo's own limit, from 3.5.
_KINDS = ("parameters", "artifacts")

Outputs = dict[str, Value]  # By "parameters.NAME" and "artifacts.NAME".


class TooLarge(Exception):
    """The run has more tasks than a plan can hold."""


@dataclass(frozen=True)
class _Context:
    """Where a template is called from.

    Attributes:
        calls: The DAGs around it, with their inputs.
        rounds: How many times the loops around it run it.
    """

    items: tuple[Any, ...] = ()
    conditions: tuple[str, ...] = ()
    calls: tuple[tuple[str, Scope], ...] = ()
    rounds: int = 1


def plan_workflow(
    workflow: Mapping[str, Any],
    parameters: Mapping[str, str],
    outputs: Mapping[str, str],
    runner: LocalRunner | None = None,
) -> Plan:
    """What a compiled workflow would create, given some parameters and outputs."""
    walker = _Walker(workflow, parameters, outputs, runner)
    try:
        walker.walk()
    except TooLarge:
        raise ResourceError(
            f"the run has more than the limit of {MAX_TASKS:,} tasks for a plan",
            "Plan it with shorter lists",
        ) from None
    walker.plan.problems = list(dict.fromkeys(walker.plan.problems))
    return walker.plan


class _Walker:
    def __init__(
        self,
        workflow: Mapping[str, Any],
        parameters: Mapping[str, str],
        outputs: Mapping[str, str],
        runner: LocalRunner | None,
    ) -> None:
        self.plan = Plan()
        self._spec = workflow["spec"]
        self._templates = {template["name"]: template for template in self._spec["templates"]}
        self._globals = _globals(workflow, parameters)
        self._given = match_outputs(
            outputs,
            (
                (step, name.removeprefix(f"{step}-"))
                for step, template in self._templates.items()
                if "dag" not in template
                for _, name in _ports(template, "outputs")
            ),
        )
        self._runner = runner
        self._sized = self._sized_templates() if runner else set()
        self._tasks = 0
        self._unreadable: set[str] = set()

    def walk(self) -> None:
        self.plan.problems += faults.workflow_faults(self._spec)
        self._unreadable = {problem.step for problem in self.plan.problems}
        self.plan.problems += faults.exit_handler_faults(self._spec)
        arguments = self._spec.get("arguments") or {}
        for name in filter(None, (self._spec["entrypoint"], self._spec.get("onExit"))):
            with self._reporting(name):
                inputs = self._arguments({"artifacts": arguments.get("artifacts")}, self._globals)
                for variable, value in self._globals.items():
                    inputs[variable.replace("workflow.", "inputs.", 1)] = value
                self._call(name, inputs, _Context())

    def _call(self, name: str, arguments: Scope, context: _Context) -> Outputs:
        self._tasks += 1
        if self._tasks > MAX_TASKS:
            raise TooLarge
        template = self._templates[name]
        inputs = _inputs(template, arguments)
        scope = {**self._globals, **inputs}
        if "dag" in template:
            if self._repeats(name, inputs, context):
                return {}
            calls = (*context.calls, (name, inputs))
            return self._dag(template, scope, replace(context, calls=calls))
        with self._reporting(name, context):
            self._step(template, scope, context)
        return self._step_outputs(template, scope)

    def _repeats(self, name: str, inputs: Scope, context: _Context) -> bool:
        """Whether a recursive call could show nothing new."""
        if len(context.calls) >= MAX_DEPTH:
            raise ResourceError(f"the recursion goes past Argo's limit of {MAX_DEPTH} templates")

        def texts(scope: Scope) -> list[str]:
            return [value.read(name in self._sized) for value in scope.values()]

        if not any(name == other and texts(old) == texts(inputs) for other, old in context.calls):
            return False
        if not context.conditions:
            message = "it calls itself again with the same values; later rounds are not shown"
            self.plan.problems.append(Problem(name, "warning", message))
        return True

    def _dag(self, template: Mapping[str, Any], scope: dict[str, Value], at: _Context) -> Outputs:
        tasks = {task["name"]: task for task in template["dag"]["tasks"]}
        for name in in_order(tasks):
            task, outputs = tasks[name], {}
            with self._reporting(task["template"], at):
                outputs = self._task(task, scope, at)
            for kind, port in _ports(self._templates[task["template"]], "outputs"):
                value = outputs.get(f"{kind}.{port}") or Value("output", port)
                scope[f"tasks.{name}.outputs.{kind}.{port}"] = value
        return {
            f"{kind}.{port['name']}": argument(
                port.get("from") or port["valueFrom"]["parameter"], scope
            )
            for kind in _KINDS
            for port in (template.get("outputs") or {}).get(kind) or []
        }

    def _task(self, task: Mapping[str, Any], scope: Scope, context: _Context) -> Outputs:
        needed = task["template"] in self._sized
        items = control.loop_items(task, scope, needed)
        if items is None:
            return self._round(task, scope, context)
        if isinstance(items, str):
            rounds = [(items, control.unknown_item_scope(task, items))]
        else:
            context = replace(context, rounds=context.rounds * len(items))
            if context.rounds > MAX_TASKS:
                raise TooLarge
            rounds = [(plain_numbers(item), control.item_scope(item)) for item in items]
        for item, variables in rounds:
            inside = replace(context, items=(*context.items, item))
            with self._reporting(task["template"], inside):
                self._round(task, ChainMap(variables, scope), inside)  # type: ignore[arg-type]
        return {}

    def _round(self, task: Mapping[str, Any], scope: Scope, context: _Context) -> Outputs:
        name = task["template"]
        runs = control.decide(task["when"], scope, name in self._sized) if "when" in task else True
        if runs is False:
            return {}
        if isinstance(runs, str) and runs not in context.conditions:
            context = replace(context, conditions=(*context.conditions, runs))
        return self._call(name, self._arguments(task.get("arguments") or {}, scope), context)

    def _arguments(self, arguments: Mapping[str, Any], scope: Scope) -> dict[str, Value]:
        values = {}
        for parameter in arguments.get("parameters") or []:
            values[f"inputs.parameters.{parameter['name']}"] = argument(parameter["value"], scope)
        for artifact in arguments.get("artifacts") or []:
            value = argument(artifact.get("from") or artifact["raw"]["data"], scope)
            values[f"inputs.artifacts.{artifact['name']}"] = value
        return values

    def _step(self, template: Mapping[str, Any], scope: Scope, context: _Context) -> None:
        if template["name"] in self._unreadable:
            return
        labels = substitute((template.get("metadata") or {}).get("labels") or {}, scope)
        problems = check_labels(template["name"], labels)
        self.plan.problems += (at_items(problem, context.items) for problem in problems)
        made: list[Pod | Object] = []
        if "resource" in template:
            made.append(object_of(template, scope))
        elif "container" in template or "script" in template:
            made += pods_of(template, self._spec, scope)
            made += job_objects(template, scope, context.items)
        elif "suspend" not in template:
            message = "its kind of template is not one that KFP writes, so it is not shown"
            self.plan.problems.append(Problem(template["name"], "warning", message))
        for each in made:
            each.items = list(context.items)
            if isinstance(each, Pod):
                each.conditions = list(context.conditions)
                self.plan.pods.append(each)
                specs = [each.spec]
            else:
                self.plan.objects.append(each)
                specs = [workers.spec for workers in each.pods if each.action != "patch"]
                if each.manifest.get("kind") == "PersistentVolumeClaim" and each.action == "create":
                    resources = (each.manifest.get("spec") or {}).get("resources") or {}
                    size = (resources.get("requests") or {}).get("storage")
                    errors = check_claim(size, "storage request")
                    self.plan.problems += (
                        at_items(Problem.of(each.step, e), context.items) for e in errors
                    )
            for spec in specs:
                self.plan.problems += (
                    at_items(p, context.items) for p in check_pod(each.step, spec)
                )
            for source in each.sources:
                if FOREIGN_EXPRESSION in source.value:
                    message = f"{source.field}: unknown, as its expression is not one of ours"
                    self.plan.problems.append(Problem(each.step, "warning", message))

    def _step_outputs(self, template: Mapping[str, Any], scope: Scope) -> Outputs:
        step, outputs = template["name"], {}
        run = cache(partial(self._run, template, scope)) if self._runner else None
        for kind, port in _ports(template, "outputs"):
            name = port.removeprefix(f"{step}-")
            value = outputs[f"{kind}.{port}"] = Value("output", f"{step}.{name}")
            value.text = self._given.get((step, name))
            if run and value.text is None:
                value.produce = partial(lambda key: run().get(key), f"{kind}.{port}")
                value.kind = "file" if kind == "artifacts" else value.kind
        return outputs

    def _run(self, template: Mapping[str, Any], scope: Scope) -> Mapping[str, str]:
        with self._reporting(template["name"]):
            # A job step would create its job for real.
            if self._runner and "container" in template and not is_job_step(template):
                return self._runner.run(template, scope)
        return {}

    def _sized_templates(self) -> set[str]:
        """The steps with a run-time size, and the DAGs that lead to one."""
        sized = {n for n, t in self._templates.items() if has_run_time_size(t) or is_job_step(t)}
        dags = {name: t["dag"]["tasks"] for name, t in self._templates.items() if "dag" in t}
        while more := {
            name
            for name, tasks in dags.items()
            if name not in sized and any(task["template"] in sized for task in tasks)
        }:
            sized |= more
        return sized

    @contextmanager
    def _reporting(self, step: str, context: _Context | None = None) -> Iterator[None]:
        """Turns what stops one step into problems, so that the plan goes on to the others."""
        items = context.items if context else ()
        try:
            yield
        except (Refused, ResourceError) as stop:
            for error in stop.errors if isinstance(stop, Refused) else [stop]:
                self.plan.problems.append(at_items(Problem.of(step, error), items))


def _globals(workflow: Mapping[str, Any], given: Mapping[str, str]) -> dict[str, Value]:
    metadata = workflow.get("metadata") or {}
    name = metadata.get("name") or f"{metadata.get('generateName', '')[:58]}xxxxx"
    scope = {
        "workflow.name": Value("workflow", "name", name),
        "workflow.uid": Value("workflow", "uid", "00000000-0000-0000-0000-000000000000"),
        "pod.name": Value("pod", "name", f"{name}-pod"),
    }
    declared = (workflow["spec"].get("arguments") or {}).get("parameters") or []
    defaults = {parameter["name"]: parameter.get("value") for parameter in declared}
    matched = match_parameters(given, defaults)
    values = {}
    for key, default in defaults.items():
        text = matched.get(key, None if default is None else str(default))
        note = "" if key in matched or text is None else "default"
        values[f"workflow.parameters.{key}"] = Value("parameter", key, text, note)
    # Argo also replaces the workflow's variables inside a parameter's value.
    for value in values.values():
        if value.text and "{{workflow." in value.text:
            value.text = substitute(value.text, scope | values)
    return scope | values


def _inputs(template: Mapping[str, Any], arguments: Scope) -> dict[str, Value]:
    inputs = {}
    for kind in _KINDS:
        for port in (template.get("inputs") or {}).get(kind) or []:
            name = f"inputs.{kind}.{port['name']}"
            default = port.get("value", port.get("default", (port.get("raw") or {}).get("data")))
            if name in arguments:
                inputs[name] = arguments[name]
            elif default is not None:
                inputs[name] = Value("constant", port["name"], str(default))
            elif kind == "parameters":
                raise CompilerFault(
                    f"Argo would refuse the workflow: nothing supplies {name}",
                    "Pass the value as an argument; an exit handler can take only parameters",
                )
    return inputs


def _ports(template: Mapping[str, Any], side: str) -> Iterator[tuple[str, str]]:
    for kind in _KINDS:
        for port in (template.get(side) or {}).get(kind) or []:
            yield kind, port["name"]


def in_order(tasks: Mapping[str, Any]) -> list[str]:
    """Each task right after those that it waits for, and otherwise as listed."""
    order: dict[str, None] = {}
    opened: set[str] = set()
    stack = list(tasks)[::-1]
    while stack:
        waits = [name for name in tasks[stack[-1]].get("dependencies") or [] if name not in order]
        if not waits:
            order[stack.pop()] = None
        elif stack[-1] in opened:
            raise ResourceError(f"the task {stack[-1]} waits for itself, through other tasks")
        else:
            opened.add(stack[-1])
            stack += reversed(waits)
    return list(order)


def at_items(problem: Problem, loop_items: Sequence[Any]) -> Problem:
    """Says in a problem which rounds of the loops it is about."""
    items = [str(item) for item in loop_items if not is_unknown(item)]
    where = f" [for {', '.join(items):.120}]" if items else ""
    return replace(problem, message=problem.message + where)
