"""Follows a pipeline's DAGs and hands values on, as a run would."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from kfp_resources.errors import ResourceError, blame
from kfp_resources.plan import overlap
from kfp_resources.plan.checks import check
from kfp_resources.plan.given import match_outputs, match_parameters
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Object, Plan, Pod, Problem
from kfp_resources.plan.schedule import Copies, Gap, Part, Together, capped, whole_run
from kfp_resources.plan.tasks import Call, NotRunnable, Pipeline, Round, Stopped, Task
from kfp_resources.plan.values import Scope, Value, is_unknown, output_variable

MAX_TASKS = 100_000
MAX_DEPTH = 100  # Argo's own limit, from 3.5.


class _TooLarge(Exception):
    """Ends the whole walk, where a `ResourceError` ends one task."""


@dataclass(frozen=True)
class _Position:
    """Where in the run a task is.

    Attributes:
        conditions: Those around it that cannot be decided yet.
        callers: The DAGs around it, with their inputs.
        repeats: How many times the loops around it run it.
    """

    items: tuple[object, ...] = ()
    conditions: tuple[str, ...] = ()
    callers: tuple[tuple[str, Scope], ...] = ()
    repeats: int = 1


class _Result(NamedTuple):
    """The outputs that a task is found to have (None if it is skipped), and its pods in time."""

    outputs: Scope | None
    part: Part


def _left_out(task: Task) -> _Result:
    return _Result({}, Gap(f"the pods of {task.step or 'the pipeline'}, which are not shown"))


class Walker:
    """Makes the plan of one run.

    Args:
        outputs: Steps' outputs, by ``STEP.OUTPUT`` or Argo's name for them.
        runner: Runs the steps whose outputs are needed and not given.
        compiler_advice: A sentence to add to each problem that is the compiler's fault.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        outputs: Mapping[str, str],
        runner: LocalRunner | None = None,
        compiler_advice: str = "",
    ) -> None:
        self._pipeline = pipeline
        self._runner = runner
        self._compiler_advice = compiler_advice
        self._plan = Plan()
        self._calls = 0
        tasks, self._sized = _survey(pipeline.roots)
        open_tasks = (task for task in tasks if outputs and task.takes_given_outputs)
        names = {each.name: None for task in open_tasks for each in task.unknown_outputs().values()}
        self._given = match_outputs(outputs, names)

    def walk(self, parameters: Mapping[str, str]) -> Plan:
        """What the run would create, given some of its parameters as text."""
        top = _Position()
        given = match_parameters(parameters, self._pipeline.parameters)
        missing = [
            k for k, v in self._pipeline.parameters.items() if v.text is None and k not in given
        ]
        for name, text in given.items():
            with self._reporting("", top), blame(field=f"parameter {name}"):
                self._pipeline.parameters[name].give(text)
        self._report(self._pipeline.faults(), top)
        scope = self._pipeline.scope()
        try:
            roots = [self._task(root, scope, top).part for root in self._pipeline.roots]
        except _TooLarge:
            problem = f"the run has more than the limit of {MAX_TASKS:,} tasks for a plan"
            raise ResourceError(problem, "Plan it with shorter lists") from None
        return replace(
            self._plan,
            problems=list(dict.fromkeys(self._plan.problems)),
            missing_parameters=sorted(missing),
            was_run=self._runner is not None,
            schedule=whole_run(roots, self._pipeline.parallelism),
        )

    def _task(self, task: Task, scope: Scope, at: _Position) -> _Result:
        with self._reporting(task.step, at):
            rounds = task.rounds(scope, task.callee in self._sized)
            return (
                self._call(task, scope, at)
                if rounds is None
                else self._loop(task, rounds, scope, at)
            )
        return _left_out(task)

    def _loop(self, task: Task, rounds: list[Round], scope: Scope, at: _Position) -> _Result:
        if (repeats := at.repeats * len(rounds)) > MAX_TASKS:
            raise _TooLarge
        results = []
        for item, variables in rounds:
            inside = replace(at, items=(*at.items, item), repeats=repeats)
            results.append(_left_out(task))
            with self._reporting(task.step, inside):
                inner_scope: Scope = ChainMap(dict(variables), scope)  # type: ignore[arg-type]
                results[-1] = self._call(task, inner_scope, inside)
        part: Part = Together([result.part for result in results])
        outputs: Scope = {}
        if not any(is_unknown(each.item) for each in rounds):
            outputs = task.loop_outputs([result.outputs or {} for result in results])
        elif len(rounds) == 1:
            part = Copies(part, f"the number of items in {task.step}")
        return _Result(outputs, capped(part, part, task.loop_parallelism))

    def _call(self, task: Task, scope: Scope, at: _Position) -> _Result:
        runs = task.condition(scope, task.callee in self._sized)
        if runs is False:
            self._report(task.faults_if_skipped(), _Position())
            return _Result(None, Together())
        if runs is not True and runs not in at.conditions:
            at = replace(at, conditions=(*at.conditions, runs))
        self._calls += 1
        if self._calls > MAX_TASKS:
            raise _TooLarge
        inputs, subtasks = task.inputs(scope), task.subtasks()
        if subtasks is None:
            return self._step(task, Call(inputs, scope, at.items, task.unknown_outputs()), at)
        if self._recursion_repeats(task, inputs, at):
            return _Result({}, Gap(f"how often {task.step} calls itself"))
        inside = replace(at, callers=(*at.callers, (task.callee, inputs)))
        return self._dag(task, subtasks, dict(inputs), inside)

    def _dag(
        self, caller: Task, tasks: Sequence[Task], scope: dict[str, Value], at: _Position
    ) -> _Result:
        skipped, parts = set(), {}
        for task in _in_order(tasks):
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
        part = overlap.of_dag(tasks, parts, caller.parallelism)
        return _Result(caller.dag_outputs(scope, skipped), part)

    def _step(self, task: Task, call: Call, at: _Position) -> _Result:
        @cache
        def run(runner: LocalRunner) -> Mapping[str, str]:
            with self._reporting(task.step, at):
                return task.run(runner, call.inputs)
            return {}

        for port, value in call.outputs.items() if self._runner else ():
            value.produce = partial(lambda name: run(self._runner).get(name), port)
        pods, objects, is_whole = [], [], False
        with self._reporting(task.step, at):
            problems = 0
            for made in task.create(call):
                if isinstance(made, Pod):
                    made.items, made.conditions = list(at.items), list(at.conditions)
                    pods.append(made)
                elif isinstance(made, Object):
                    made.items = list(at.items)
                    objects.append(made)
                else:
                    problems += 1
                self._report([made] if isinstance(made, Problem) else check(made), at)
            is_whole = bool(pods or objects or not problems)
        self._plan.pods += pods
        self._plan.objects += objects
        part = overlap.of_step(pods, objects)
        return _Result(call.outputs, part if is_whole else Together([part, _left_out(task).part]))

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
        """Turns what stops one task into a problem, so that the plan goes on to the others."""
        try:
            yield
        except Stopped:
            return
        except NotRunnable as error:
            self._report([Problem.of(step, error, "warning")], at)
        except ResourceError as error:
            self._report([Problem.of(step, error)], at)

    def _report(self, problems: Iterable[Problem], at: _Position) -> None:
        for problem in problems:
            items = [str(item) for item in at.items if not is_unknown(item)]
            advice = self._compiler_advice if problem.is_compiler_fault else ""
            where = f"[for {', '.join(items):.120}]" if items else ""
            message = " ".join(filter(None, [problem.message, advice, where]))
            self._plan.problems.append(replace(problem, message=message))


def _survey(roots: Sequence[Task]) -> tuple[list[Task], set[str]]:
    """Every task, and the callees that have a run-time size or lead to one."""
    tasks, opened = list(roots), set()
    callers: dict[str, set[str]] = defaultdict(set)
    for task in tasks:  # The list grows as each DAG is opened.
        if task.callee not in opened:
            opened.add(task.callee)
            for subtask in task.subtasks() or ():
                tasks.append(subtask)
                callers[subtask.callee].add(task.callee)
    sized = latest = {task.callee for task in tasks if task.has_run_time_size}
    while latest := {caller for callee in latest for caller in callers[callee]} - sized:
        sized = sized | latest
    return tasks, sized


def _in_order(tasks: Sequence[Task]) -> list[Task]:
    """Each task right after those that it waits for, and otherwise as listed."""
    waits = {task.name: task.waits_for for task in tasks}
    try:
        order = list(TopologicalSorter(waits).static_order())
    except CycleError as error:
        problem = f"the task {error.args[1][0]} waits for itself, through other tasks"
        raise ResourceError(problem) from None
    # A task is ranked just before the earliest of the tasks that wait for it.
    ranks: dict[str, tuple[int, ...]] = {name: (i,) for i, name in enumerate(waits)}
    for name in reversed(order):
        for i, other in enumerate(waits[name]):
            ranks[other] = min(ranks[other], (*ranks[name], i))
    return sorted(tasks, key=lambda task: (*ranks[task.name], math.inf))
