"""Follows a pipeline's DAGs and hands values on, as a run would.

On the way it gathers each step's pods, objects and problems, and a schedule of how they overlap.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from kfp_resources.errors import ResourceError, blame
from kfp_resources.files.packages import collector_paused
from kfp_resources.plan.checks import check
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Object, Plan, Pod, Problem, Source
from kfp_resources.plan.peak import Capped, Gap, Graph, OneOf, OnePod, Part, Together
from kfp_resources.plan.tasks import (
    Call,
    Pipeline,
    Refused,
    Round,
    Task,
    exclusive_branches,
    in_order,
)
from kfp_resources.plan.values import (
    WHOLE_PATCH,
    Scope,
    Setting,
    Value,
    is_unknown,
    match_name,
    output_variable,
)

MAX_TASKS = 100_000
MAX_DEPTH = 100  # Argo's own limit, from 3.5.
_ACTIONS_THAT_START = ("create", "apply", "replace")
# Their pods end with them. A Deployment's go on, even if its step waits for it to be ready.
_KINDS_THAT_END = ("Job", "JobSet", "Pod", "SparkApplication", "Workflow")


class _TooLarge(Exception):
    """Ends the whole walk, where a `ResourceError` ends one task."""


class _Position(NamedTuple):
    """Where in the run a task is.

    Attributes:
        conditions: Those around it that cannot be decided yet.
        callers: The DAGs around it, with their inputs.
        repeats: How many times the loops around it run it.
        open_loop: Why that number may be larger, if a loop's list is not yet known.
    """

    items: tuple[object, ...] = ()
    conditions: tuple[str, ...] = ()
    callers: tuple[tuple[str, Scope], ...] = ()
    repeats: int = 1
    open_loop: str = ""


# The outputs that a task is found to have (None if it is skipped), and its pods in time.
_Result = tuple[Scope | None, Part]


class Walker:
    """Makes the plan of one run.

    Args:
        outputs: Steps' outputs, by ``STEP.OUTPUT`` or Argo's name for them.
        runner: Runs the steps whose outputs are needed and not given.
    """

    def __init__(
        self, pipeline: Pipeline, outputs: Mapping[str, str], runner: LocalRunner | None = None
    ) -> None:
        self._pipeline, self._runner = pipeline, runner
        self._plan = Plan(was_run=runner is not None)
        self._calls = 0
        self._ordered: dict[str, list[Task]] = {}  # The DAGs that have been entered.
        self._steps: list[Part] = []
        self._left_running: list[Part] = []  # What goes on after its step, for all that is known.
        tasks, self._dags, self._sized = _survey(pipeline.roots)
        givable = (task.unknown_outputs() for task in tasks if outputs and task.takes_given_outputs)
        names = dict.fromkeys(value.name for each in givable for value in each.values())
        # Argo drops one newline from the end of an output's file.
        self._given = {
            match_name("output", name, names): text.removesuffix("\n")
            for name, text in outputs.items()
        }

    @collector_paused()
    def walk(self, parameters: Mapping[str, str]) -> Plan:
        """What the run would create, given some of its parameters as text."""
        plan, pipeline, top = self._plan, self._pipeline, _Position()
        declared = pipeline.parameters
        given = {match_name("parameter", name, declared): x for name, x in parameters.items()}
        for name, text in given.items():
            with self._reporting("", top), blame(field=f"parameter {name}"):
                declared[name].give(text)
        plan.missing_parameters = sorted(k for k, value in declared.items() if value.text is None)
        plan.problems += pipeline.faults
        scope = pipeline.scope()
        try:
            run: Part = OneOf([self._task(root, scope, top)[1] for root in pipeline.roots])
        except _TooLarge:
            problem = f"the run has more than the limit of {MAX_TASKS:,} tasks for a plan"
            raise ResourceError(problem, "Plan it with shorter lists") from None
        if pipeline.parallelism > 0:
            run = Capped(run, Together(self._steps), pipeline.parallelism)
        plan.schedule = Together([run, *self._left_running])
        plan.problems = list(dict.fromkeys(plan.problems))
        return plan

    def _task(self, task: Task, scope: Scope, at: _Position) -> _Result:
        with self._reporting(task.step, at):
            rounds = task.rounds(scope, task.callee in self._sized)
            if rounds is None:
                return self._call(task, scope, at)
            return self._loop(task, rounds, scope, at)
        return {}, _left_out(task)

    def _loop(self, task: Task, rounds: list[Round], scope: Scope, at: _Position) -> _Result:
        if (repeats := at.repeats * len(rounds)) > MAX_TASKS:
            raise _TooLarge
        has_unknown_item = any(is_unknown(item) for item, _ in rounds)
        # One unknown round stands for a whole list.
        count = f"the number of items in {task.step}" if has_unknown_item and not rounds[1:] else ""
        found: list[Scope] = []
        parts: list[Part] = []
        for item, variables in rounds:
            items = (*at.items, item)
            inside = _Position(items, at.conditions, at.callers, repeats, count or at.open_loop)
            outputs, part = None, None
            with self._reporting(task.step, inside):
                outputs, part = self._call(task, ChainMap(variables, scope), inside)  # type: ignore[arg-type]
            found.append(outputs or {})
            parts.append(part or _left_out(task))
        part = Together(parts, unknown=count)
        if task.loop_parallelism > 0:
            part = Capped(part, part, task.loop_parallelism)
        return {} if has_unknown_item else task.loop_outputs(found), part

    def _call(self, task: Task, scope: Scope, at: _Position) -> _Result:
        """One round of a task: its condition, and then its step or its DAG."""
        runs = task.condition(scope, task.callee in self._sized)
        if runs is False:
            self._plan.problems += task.faults_if_skipped()
            return None, Together()
        if runs is not True and runs not in at.conditions:
            at = at._replace(conditions=(*at.conditions, runs))
        self._calls += 1
        if self._calls > MAX_TASKS:
            raise _TooLarge
        inputs = task.inputs(scope)
        if (subtasks := self._dags[task.callee]) is None:
            call = Call(inputs, scope, at.items, task.unknown_outputs())
            return call.outputs, self._step(task, call, at)
        if task.callee not in self._ordered:
            self._ordered[task.callee] = in_order(subtasks)
        if self._recursion_repeats(task, inputs, at):  # It is followed until its values repeat.
            return {}, Gap(f"how often {task.step} calls itself")
        callers = (*at.callers, (task.callee, inputs))
        return self._dag(task, dict(inputs), at._replace(callers=callers))

    def _dag(self, caller: Task, scope: dict[str, Value], at: _Position) -> _Result:
        """Walks the tasks of a DAG, and adds the outputs of each to the scope of the next."""
        tasks, skipped, parts = self._ordered[caller.callee], set(), {}
        for task in tasks:
            found, parts[task.name] = self._task(task, scope, at)
            if found is None:
                skipped.add(task.name)
            for port, value in task.unknown_outputs().items():
                if task.takes_given_outputs and value.name in self._given:
                    with self._reporting(task.step, at), blame(field=f"output {port}"):
                        value.give(self._given[value.name])
                elif found and port in found:
                    value = found[port]
                scope[output_variable(task.name, port)] = value
        queue = Together(list(parts.values()))
        branches = [task for task in tasks if task.comparisons and task.name not in skipped]
        for first, *others in exclusive_branches(tasks, branches) if branches[1:] else ():
            parts[first.name] = OneOf([parts[task.name] for task in (first, *others)])
            parts |= {task.name: Together() for task in others}
        part: Part = Graph({task.name: task.waits_for for task in tasks}, list(parts.values()))
        if caller.parallelism > 0:
            part = Capped(part, queue, caller.parallelism)
        return caller.dag_outputs(scope, skipped), part

    def _step(self, task: Task, call: Call, at: _Position) -> Part:
        """Checks what a step creates, and adds it to the plan."""
        if self._runner:
            self._run_on_demand(self._runner, task, call, at)
        pods, objects, is_whole = [], [], False
        with self._reporting(task.step, at):
            has_problems = False
            for made in task.create(call):
                if isinstance(made, ResourceError):
                    has_problems = True
                    self._report(task.step, [made], at)
                    continue
                made.items = list(at.items)
                if isinstance(made, Pod):
                    made.conditions = list(at.conditions)
                    made.sources += _claims(made)
                    pods.append(made)
                else:
                    objects.append(made)
                if not made.attempt:  # A later one only has more memory.
                    self._report(task.step, check(made), at)
            is_whole = bool(pods or objects or not has_problems)
        self._plan.pods += pods
        self._plan.objects += objects
        part = self._schedule(pods, objects, at)
        self._steps.append(Together([part], unknown=at.open_loop))
        return part if is_whole else Together([part, _left_out(task)])

    def _schedule(self, pods: Sequence[Pod], objects: Sequence[Object], at: _Position) -> Part:
        """The last and largest attempt of a step's pod, beside that of the job that it awaits."""
        parts: list[Part] = []
        for pod in pods[-1:]:
            parts.append(OnePod(pod.step, pod.spec))
            if any(source.setting is WHOLE_PATCH for source in pod.sources):
                parts.append(Gap(f"the sizes of {pod.step}"))
        for job in [x for x in objects if x.pods and x.action in _ACTIONS_THAT_START][-1:]:
            if job.is_awaited and str(job.manifest.get("kind")).endswith(_KINDS_THAT_END):
                parts += _workers(job)
            else:
                self._left_running.append(Together(list(_workers(job)), unknown=at.open_loop))
        return OneOf([Together(parts)])  # Under a parallelism, it takes one place.

    def _run_on_demand(self, runner: LocalRunner, task: Task, call: Call, at: _Position) -> None:
        """Has a step run, once, when a size first needs one of its outputs."""

        @cache
        def outputs() -> Mapping[str, str]:
            with self._reporting(task.step, at):
                return task.run(runner, call.inputs)
            return {}

        for port, value in call.outputs.items():
            value.produce = partial(lambda name: outputs().get(name), port)

    def _recursion_repeats(self, task: Task, inputs: Scope, at: _Position) -> bool:
        """Whether a DAG is inside a call of itself with the same inputs, so shows nothing new."""
        earlier = [old for callee, old in at.callers if callee == task.callee]
        if len(at.callers) >= MAX_DEPTH:
            cause = "recursion" if earlier else "nesting"
            raise ResourceError(f"the {cause} goes past Argo's limit of {MAX_DEPTH} templates")

        def texts(scope: Scope) -> list[str]:
            return [value.read(task.callee in self._sized) for value in scope.values()]

        repeats = any(texts(old) == texts(inputs) for old in earlier)
        if repeats and not at.conditions:
            message = "it calls itself again with the same values; later rounds are not shown"
            self._plan.problems.append(Problem(task.step, "warning", message))
        return repeats

    @contextmanager
    def _reporting(self, step: str, at: _Position) -> Iterator[None]:
        """Turns what stops one task into problems, so that the plan goes on to the others."""
        try:
            yield
        except Refused as refusal:
            self._report(step, refusal.args, at)
        except ResourceError as error:
            self._report(step, [error], at)

    def _report(self, step: str, errors: Iterable[ResourceError], at: _Position) -> None:
        for error in errors:
            problem = Problem.of(error.step or step, error)
            if items := ", ".join(str(item) for item in at.items if not is_unknown(item)):
                problem = replace(problem, message=f"{problem.message} [for {items:.120}]")
            self._plan.problems.append(problem)


def _survey(roots: Sequence[Task]) -> tuple[list[Task], dict[str, Sequence[Task] | None], set[str]]:
    """Every task, each callee's subtasks, and the callees that lead to a run-time size."""
    tasks, dags = list(roots), {}
    callers: dict[str, set[str]] = defaultdict(set)
    for task in tasks:  # The list grows as each DAG is opened.
        if task.callee not in dags:
            dags[task.callee] = task.subtasks()
            for subtask in dags[task.callee] or ():
                tasks.append(subtask)
                callers[subtask.callee].add(task.callee)
    sized = latest = {task.callee for task in tasks if task.has_run_time_size}
    while latest := {caller for callee in latest for caller in callers[callee]} - sized:
        sized = sized | latest
    return tasks, dags, sized


def _claims(pod: Pod) -> Iterator[Source]:
    """A row for each claim. Which devices it stands for is known only to the cluster."""
    for claim in pod.spec.get("resourceClaims") or ():
        name = claim.get("resourceClaimTemplateName") or claim.get("resourceClaimName")
        yield Source(Setting("device claim", is_limit=True), name)


def _left_out(task: Task) -> Gap:
    return Gap(f"the pods of {task.step or 'the pipeline'}, which are not shown")


def _workers(made: Object) -> Iterator[Part]:
    for workers in made.pods:
        name = f"role {workers.role} of {made.step}"
        pod = OnePod(name, workers.spec)
        count = workers.replicas if workers.most is None else workers.most
        if isinstance(count, int):
            yield Together([pod], count)
        else:
            yield Together([pod], unknown=f"the number of pods in {name}")
