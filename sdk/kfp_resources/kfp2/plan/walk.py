"""Follows the IR's DAGs, handing values on as the driver would."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from kfp_resources.kfp2.plan import conditions, faults, running
from kfp_resources.kfp2.plan.outputs import collected, dag_outputs, unknown_outputs
from kfp_resources.kfp2.plan.own_steps import Sizing, job_objects
from kfp_resources.kfp2.plan.package import Package, is_job
from kfp_resources.kfp2.plan.pods import claim_of, driver_words, passes_sizes_on, pod_of
from kfp_resources.kfp2.plan.values import (
    Inputs,
    Scope,
    Stopped,
    Typed,
    as_declared,
    default_of,
    inputs_of,
    typed_text,
)
from kfp_resources.kfp2.programs import is_sizing_step
from kfp_resources.plan.checks import check_labels, check_pod
from kfp_resources.plan.given import match_outputs, match_parameters
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan, Problem, is_unknown
from kfp_resources.plan.walk import MAX_DEPTH, MAX_TASKS, TooLarge, at_items, in_order
from kfp_resources.sizing.errors import ResourceError, blame, quote


@dataclass(frozen=True)
class _Context:
    """Where a task is. `rounds` is how many times the loops around it run it."""

    items: tuple[Any, ...] = ()
    conditions: tuple[str, ...] = ()
    depth: int = 0
    rounds: int = 1


def plan_ir(
    documents: list[Any],
    path: Path,
    parameters: Mapping[str, str],
    outputs: Mapping[str, str],
    runner: LocalRunner | None = None,
) -> Plan:
    """What the pipeline in a package's documents would create."""
    try:
        walker = _Walker(Package(documents), outputs, runner)
        walker.walk(parameters)
    except TooLarge:
        raise ResourceError(
            f"the run has more than the limit of {MAX_TASKS:,} tasks for a plan",
            "Plan it with shorter lists",
        ) from None
    except ResourceError:
        raise
    except (json_format.Error, AttributeError, LookupError, TypeError, ValueError) as error:
        # The schema says nothing about what is inside the IR's strings and free-form parts.
        raise ResourceError(
            f"{path} is not well-formed IR ({type(error).__name__}: {error})", "Compile it again"
        ) from error
    walker.plan.problems = list(dict.fromkeys(walker.plan.problems))
    return walker.plan


class _Walker:
    def __init__(
        self, package: Package, outputs: Mapping[str, str], runner: LocalRunner | None
    ) -> None:
        self.plan = Plan()
        self._package = package
        self._runner = runner
        self._tasks = 0
        declared = (
            (step, port)
            for step, task in package.tasks()
            if not is_sizing_step(step, component := package.component(task))
            for port in unknown_outputs(step, component)
        )
        self._given = match_outputs(outputs, declared)

    def walk(self, parameters: Mapping[str, str]) -> None:
        declared = self._package.root.input_definitions
        inputs = {name: default_of(name, each) for name, each in declared.parameters.items()}
        inputs |= {name: Typed("artifact", name) for name in declared.artifacts}
        for name, text in match_parameters(parameters, declared.parameters).items():
            value = inputs[name] = Typed("parameter", name, is_text=inputs[name].is_text)
            with self._reporting("", _Context()), blame(field=f"parameter {name}"):
                value.text = typed_text(text, declared.parameters[name].parameter_type)
        self.plan.problems += faults.shared_containers(self._package)
        self._dag(self._package.root, inputs, _Context())

    def _dag(self, component: Any, inputs: Inputs, context: _Context) -> dict[str, Typed]:
        if context.depth > MAX_DEPTH:
            raise ResourceError(f"the nesting goes past Argo's limit of {MAX_DEPTH} templates")
        scope, ran, tasks = Scope(inputs), set(), component.dag.tasks
        for step in in_order(
            {name: {"dependencies": _waits(tasks[name])} for name in sorted(tasks)}
        ):
            called = self._package.component(tasks[step])
            outputs = scope.outputs[step] = unknown_outputs(step, called)
            for value in outputs.values():  # Until it is worked out.
                value.has_failed = is_sizing_step(step, called)
            ran.add(step)
            with self._reporting(step, context):
                made = self._task(step, tasks[step], scope, context)
                if made is None:
                    ran.remove(step)
                outputs |= made or {}
            self._put_given(step, called, outputs, context)
        return dag_outputs(component, scope, ran)

    def _task(self, step: str, task: Any, scope: Scope, context: _Context) -> Inputs | None:
        """The outputs that a task is known to have; None if it is skipped."""
        component, needed = self._package.component(task), self._package.is_sized(task)
        inputs = inputs_of(task, component, scope)
        if condition := task.trigger_policy.condition:
            runs = conditions.decide(condition, inputs, needed)
            if runs is False:
                self.plan.problems += faults.dangling_inputs(self._package, component)
                return None
            if isinstance(runs, str) and runs not in context.conditions:
                context = replace(context, conditions=(*context.conditions, runs))
        if task.WhichOneof("iterator"):
            return self._loop(step, task, inputs, context)
        self._count()
        if component.HasField("dag"):
            return self._dag(component, inputs, replace(context, depth=context.depth + 1))
        self.plan.problems += faults.overwritten_arguments(step, task, component)
        if (container := self._package.container(component)) is not None:
            words = driver_words(container, task, inputs)
            self.plan.problems += faults.omitted_arguments(step, task, component, words)
        return self._step(step, component, inputs, scope, context)

    def _loop(self, step: str, task: Any, inputs: Inputs, context: _Context) -> Inputs:
        component, loop = self._package.component(task), getattr(task, task.WhichOneof("iterator"))
        items = _items(task, inputs, self._package.is_sized(task))
        is_known = isinstance(items, list)
        count = len(items) if is_known else 1
        if context.rounds * count > MAX_TASKS:
            raise TooLarge
        # The driver takes a loop's list out of the inputs of each round.
        inputs = {
            k: v for k, v in inputs.items() if k != task.parameter_iterator.items.input_parameter
        }
        rounds: list[Inputs] = []
        for item in items if is_known else [items]:
            self._count()
            value = Typed.of("loop", "item", item) if is_known else Typed("loop", "item")
            value = as_declared(value, component.input_definitions.parameters.get(loop.item_input))
            inside = _Context(
                (*context.items, item),
                context.conditions,
                context.depth + 1,
                context.rounds * count,
            )
            rounds.append(self._dag(component, {**inputs, loop.item_input: value}, inside))
        ports = unknown_outputs(step, component) if is_known else {}
        return {port: collected(value.name, rounds, port) for port, value in ports.items()}

    def _step(
        self, step: str, component: Any, inputs: Inputs, scope: Scope, context: _Context
    ) -> Inputs:
        container = self._package.container(component)
        if self._package.creates_claim(component):
            self.plan.objects.append(replace(claim_of(step, inputs), items=list(context.items)))
        if container is None:
            return {}
        self._add_pod(step, component, inputs, scope, context)
        if is_sizing_step(step, component):
            sizing = Sizing(inputs, component.output_definitions.parameters)
            problems = (Problem.of(sizing.step, error) for error in sizing.errors)
            self.plan.problems += (at_items(problem, context.items) for problem in problems)
            return sizing.outputs
        if is_job(container):  # It is never run here, since it would create its job for real.
            for each in job_objects(step, container, inputs, context.items):
                each.items = list(context.items)
                self.plan.objects.append(each)
                for workers in each.pods:
                    self._check(step, workers.spec, context)
            return {}
        outputs = unknown_outputs(step, component)
        run = cache(partial(self._run, step, component, inputs, context))
        for port, value in outputs.items():
            value.produce = partial(lambda name: run().get(name), port)
        return outputs

    def _add_pod(
        self, step: str, component: Any, inputs: Inputs, scope: Scope, context: _Context
    ) -> None:
        container, settings = self._package.container(component), self._package.settings(component)
        if unfilled := faults.unfilled_placeholders(step, container, settings):
            self.plan.problems += unfilled
            raise Stopped
        self.plan.problems += check_labels(step, settings.get("podMetadata", {}).get("labels", {}))
        pod = pod_of(step, container, settings, inputs, scope)
        self._check(step, pod.spec, context)
        if passes_sizes_on(component):
            pod.spec["containers"][0]["resources"] = {}
            for source in pod.sources:
                source.origin += ", for its TaskConfig"
        pod.items, pod.conditions = list(context.items), list(context.conditions)
        self.plan.pods.append(pod)

    def _run(self, step: str, component: Any, inputs: Inputs, at: _Context) -> Mapping[str, str]:
        with self._reporting(step, at):
            if self._runner:
                container = self._package.container(component)
                return running.run(self._runner, step, component, container, inputs)
        return {}

    def _put_given(
        self, step: str, component: Any, outputs: dict[str, Typed], context: _Context
    ) -> None:
        for port, value in unknown_outputs(step, component).items():
            if (step, port) in self._given:
                outputs[port], text = value, self._given[step, port]
                declared = component.output_definitions.parameters.get(port)
                with self._reporting(step, context), blame(field=f"output {port}"):
                    value.text = typed_text(text, declared.parameter_type) if declared else text

    def _check(self, step: str, spec: Mapping[str, Any], context: _Context) -> None:
        self.plan.problems += (at_items(each, context.items) for each in check_pod(step, spec))

    def _count(self) -> None:
        self._tasks += 1
        if self._tasks > MAX_TASKS:
            raise TooLarge

    @contextmanager
    def _reporting(self, step: str, context: _Context) -> Iterator[None]:
        """Turns what stops one step into a problem, so that the plan goes on to the others."""
        try:
            yield
        except Stopped:
            return
        except ResourceError as error:
            self.plan.problems.append(at_items(Problem.of(step, error), context.items))


def _waits(task: Any) -> list[str]:
    producers = [
        each.task_output_parameter.producer_task for each in task.inputs.parameters.values()
    ]
    producers += [
        each.task_output_artifact.producer_task for each in task.inputs.artifacts.values()
    ]
    return sorted({*task.dependent_tasks, *producers} - {""})


def _items(task: Any, inputs: Inputs, needed: bool) -> Any:
    """A loop's items, or the text that says they are not yet known."""
    if task.HasField("artifact_iterator"):
        return Scope(inputs).input(task.artifact_iterator.items.input_artifact).data(needed)
    source = task.parameter_iterator.items
    text = source.raw or Scope(inputs).input(source.input_parameter).read(needed)
    if is_unknown(text):
        return text
    if not text.lstrip().startswith("["):
        raise ResourceError(f"{quote(text)} is not a list to loop over", "Give a JSON list")
    return json.loads(text)
