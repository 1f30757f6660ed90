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
from kfp_resources.plan.peak import (
    Capped,
    Copies,
    Gap,
    Graph,
    OneOf,
    OnePod,
    Part,
    Step,
    Together,
    whole_run,
)
from kfp_resources.plan.tasks import (
    Call,
    NotRunnable,
    Pipeline,
    Round,
    Stopped,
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
    match_outputs,
    match_parameters,
    output_variable,
)

_CLAIM = Setting("device claim", is_limit=True)
MAX_TASKS = 100_000
MAX_DEPTH = 100  # Argo's own limit, from 3.5.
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
    """

    items: tuple[object, ...] = ()
    conditions: tuple[str, ...] = ()
    callers: tuple[tuple[str, Scope], ...] = ()
    repeats: int = 1


class _Result(NamedTuple):
    """The outputs that a task is found to have (None if it is skipped), and its pods in time."""

    outputs: Scope | None
    part: Part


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
        self._plan = Plan(was_run=runner is not None)
        self._calls = 0
        self._dags: dict[str, list[Task]] = {}  # The tasks of each callee so far, in order.
        tasks, self._sized = _survey(pipeline.roots)
        names = []
        for task in tasks:
            if outputs and task.takes_given_outputs:
                names += [value.name for value in task.unknown_outputs().values()]
        self._given = match_outputs(outputs, dict.fromkeys(names))

    @collector_paused()
    def walk(self, parameters: Mapping[str, str]) -> Plan:
        """What the run would create, given some of its parameters as text."""
        plan, top, declared = self._plan, _Position(), self._pipeline.parameters
        given = match_parameters(parameters, declared)
        required = {name for name, value in declared.items() if value.text is None}
        plan.missing_parameters = sorted(required - given.keys())
        for name, text in given.items():
            with self._reporting("", top), blame(field=f"parameter {name}"):
                declared[name].give(text)
        self._report(self._pipeline.faults(), top)
        scope = self._pipeline.scope()
        try:
            roots = [self._task(root, scope, top).part for root in self._pipeline.roots]
        except _TooLarge:
            problem = f"the run has more than the limit of {MAX_TASKS:,} tasks for a plan"
            raise ResourceError(problem, "Plan it with shorter lists") from None
        plan.problems = list(dict.fromkeys(plan.problems))
        plan.schedule = whole_run(roots, self._pipeline.parallelism)
        return plan

    def _task(self, task: Task, scope: Scope, at: _Position) -> _Result:
        with self._reporting(task.step, at):
            rounds = task.rounds(scope, task.callee in self._sized)
            if rounds is None:
                return self._call(task, scope, at)
            return self._loop(task, rounds, scope, at)
        return _Result({}, _left_out(task))

    def _loop(self, task: Task, rounds: list[Round], scope: Scope, at: _Position) -> _Result:
        if (repeats := at.repeats * len(rounds)) > MAX_TASKS:
            raise _TooLarge
        results = []
        for item, variables in rounds:
            inside = _Position((*at.items, item), at.conditions, at.callers, repeats)
            result = None
            with self._reporting(task.step, inside):
                result = self._call(task, ChainMap(variables, scope), inside)  # type: ignore[arg-type]
            results.append(result or _Result({}, _left_out(task)))
        part: Part = Together([result.part for result in results])
        outputs: Scope = {}
        if not any(is_unknown(each.item) for each in rounds):
            outputs = task.loop_outputs([result.outputs or {} for result in results])
        elif len(rounds) == 1:  # The one round stands for a list that is not yet known.
            part = Copies(part.parts, f"the number of items in {task.step}")
        if task.loop_parallelism > 0:
            part = Capped(part, part, task.loop_parallelism)
        return _Result(outputs, part)

    def _call(self, task: Task, scope: Scope, at: _Position) -> _Result:
        """One round of a task: its condition, and then its step or its DAG."""
        runs = task.condition(scope, task.callee in self._sized)
        if runs is False:
            self._report(task.faults_if_skipped(), _Position())
            return _Result(None, Together())
        if runs is not True and runs not in at.conditions:
            at = at._replace(conditions=(*at.conditions, runs))
        self._calls += 1
        if self._calls > MAX_TASKS:
            raise _TooLarge
        inputs = task.inputs(scope)
        if task.callee not in self._dags:
            if (subtasks := task.subtasks()) is None:
                return self._step(task, Call(inputs, scope, at.items, task.unknown_outputs()), at)
            self._dags[task.callee] = in_order(subtasks)
        if self._recursion_repeats(task, inputs, at):  # It is followed until its values repeat.
            return _Result({}, Gap(f"how often {task.step} calls itself"))
        callers = (*at.callers, (task.callee, inputs))
        return self._dag(task, dict(inputs), at._replace(callers=callers))

    def _dag(self, caller: Task, scope: dict[str, Value], at: _Position) -> _Result:
        """Walks the tasks of a DAG, and adds the outputs of each to the scope of the next."""
        tasks, skipped, parts = self._dags[caller.callee], set(), {}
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
        part = _dag_part(tasks, parts)
        if caller.parallelism > 0:
            part = Capped(part, Together(list(parts.values())), caller.parallelism)
        return _Result(caller.dag_outputs(scope, skipped), part)

    def _step(self, task: Task, call: Call, at: _Position) -> _Result:
        """Checks what a step creates, and adds it to the plan."""
        if self._runner:
            self._run_on_demand(self._runner, task, call, at)
        pods, objects, is_whole = [], [], False
        with self._reporting(task.step, at):
            has_problems = False
            for made in task.create(call):
                if isinstance(made, Problem):
                    has_problems = True
                    self._report([made], at)
                    continue
                made.items = list(at.items)
                if isinstance(made, Pod):
                    made.conditions = list(at.conditions)
                    made.sources += _claims(made)
                    pods.append(made)
                else:
                    objects.append(made)
                self._report(check(made), at)
            is_whole = bool(pods or objects or not has_problems)
        self._plan.pods += pods
        self._plan.objects += objects
        part = _step_part(pods, objects)
        return _Result(call.outputs, part if is_whole else Together([part, _left_out(task)]))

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


def _claims(pod: Pod) -> list[Source]:
    """A row for each claim. Which devices it stands for is known only to the cluster."""
    claims = pod.spec.get("resourceClaims") or ()
    names = (x.get("resourceClaimTemplateName") or x.get("resourceClaimName") for x in claims)
    return [Source(_CLAIM, name) for name in names]


def _left_out(task: Task) -> Gap:
    return Gap(f"the pods of {task.step or 'the pipeline'}, which are not shown")


def _step_part(pods: Sequence[Pod], objects: Sequence[Object]) -> Part:
    """One call of a step: one attempt of its pod, beside one attempt of the job that it awaits."""
    attempts: list[Part] = []
    for pod in pods:
        attempts.append(OnePod(pod.step, pod.spec))
        if any(source.setting is WHOLE_PATCH for source in pod.sources):
            attempts[-1] = Together([attempts[-1], Gap(f"the sizes of {pod.step}")])
    awaited: dict[int, list[Part]] = defaultdict(list)
    left_running: list[Part] = []
    for each in objects:
        if each.action not in ("create", "apply", "replace"):
            continue
        if each.is_awaited and str(each.manifest.get("kind")).endswith(_KINDS_THAT_END):
            awaited[each.attempt] += _workers(each)
        else:
            left_running += _workers(each)
    if awaited:
        jobs = [Together(workers) for workers in awaited.values()]
        attempts = [Together([OneOf(attempts), OneOf(jobs)])]
    return Step(attempts, left_running)


def _workers(made: Object) -> Iterator[Part]:
    for workers in made.pods:
        name = f"role {workers.role} of {made.step}"
        count = workers.replicas if workers.most is None else workers.most
        if not isinstance(count, int):
            count = f"the number of pods in {name}"
        yield Copies([OnePod(name, workers.spec)], count)


def _dag_part(tasks: Sequence[Task], parts: Mapping[str, Part]) -> Part:
    """A DAG, in which branches that exclude one another count as one task."""
    merged = dict(parts)
    # A loop is left aside, since its condition may be about its own item.
    branches = [task for task in tasks if not isinstance(parts[task.name], Together)]
    if len(branches) > 1:
        for first, *others in exclusive_branches(tasks, branches):
            merged[first.name] = OneOf([parts[task.name] for task in (first, *others)])
            merged |= {task.name: Together() for task in others}
    return Graph({task.name: task.waits_for for task in tasks}, list(merged.values()))
