"""What the walker asks of a package of either format, and what follows for the tasks of a DAG.

Each format subclasses `Pipeline` and `Task`. The order of a DAG's tasks, and which of them exclude
one another, are worked out here for both.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, Protocol

from kfp_resources.errors import ResourceError
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Object, Pod, Problem
from kfp_resources.plan.values import Scope, Value
from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.text import Unknown

Round = tuple[object, Scope]  # A loop's item, and the variables that it adds to the scope.
Made = Pod | Object | ResourceError


class Refused(Exception):
    """A task cannot start. Its arguments are the errors, or none if another task reports them."""


class Comparison(NamedTuple):
    """A run-time value against a literal. Within a DAG, the same `subject` is the same value."""

    subject: str
    sign: str
    literal: Any
    is_negated: bool = False

    def holds(self, value: object) -> bool:
        return COMPARISONS[self.sign](value, self.literal) != self.is_negated

    def excludes(self, other: Comparison) -> bool:
        """Whether no value can make both hold.

        >>> Comparison("n", ">", 30).excludes(Comparison("n", "<=", 30))
        True
        """
        a, b = self.literal, other.literal
        if self.subject != other.subject or isinstance(a, str) != isinstance(b, str):
            return False
        # Each literal, and a value from each gap between and around them.
        gaps = (
            ("", a + "\0", b + "\0") if isinstance(a, str) else (-math.inf, (a + b) / 2, math.inf)
        )
        return not any(self.holds(value) and other.holds(value) for value in (a, b, *gaps))


class Call(NamedTuple):
    """One call of a step.

    Attributes:
        scope: The scope of the DAG around it.
        items: The item of each loop around it, outermost first.
        outputs: Unknown, unless the step can work them out without being run.
    """

    inputs: Scope
    scope: Scope
    items: tuple[object, ...]
    outputs: dict[str, Value]


class Task(Protocol):
    """A task in a DAG, which calls a step or another DAG.

    Where a method takes `needed`, a size depends on its answer, so producers may be run for it.

    Attributes:
        name: Its name in its DAG.
        step: Its name in the plan.
        callee: The name of the template or component that it calls.
        waits_for: The tasks of its DAG that must end first.
        comparisons: Those that hold whenever it runs.
        has_run_time_size: Whether it is a step with a size that only the run decides.
        takes_given_outputs: Whether the user may say what it will output.
        parallelism: The most tasks and loop rounds that its DAG runs at once; 0 for no limit.
        loop_parallelism: The most rounds of its own loop that run at once; 0 for no limit.
    """

    name: str
    step: str
    callee: str
    waits_for: Sequence[str]
    comparisons: Sequence[Comparison]
    has_run_time_size: bool
    takes_given_outputs: bool
    parallelism: int = 0
    loop_parallelism: int = 0

    def subtasks(self) -> Sequence[Task] | None:
        """The tasks of the DAG that it calls; None if it calls a step."""

    def rounds(self, scope: Scope, needed: bool) -> list[Round] | None:
        """The rounds of its loop, or None. A loop over an unknown list has one unknown round."""

    def condition(self, scope: Scope, needed: bool) -> bool | Unknown:
        """Whether it runs, or its condition as text if only the run will tell."""

    def faults_if_skipped(self) -> Iterable[Problem]:
        """Warnings of what would go wrong if its condition held."""
        return ()

    def inputs(self, scope: Scope) -> Scope:
        """What its callee can read."""

    def unknown_outputs(self) -> dict[str, Value]:
        """A new unknown value for each output that its callee declares."""

    def dag_outputs(self, scope: Scope, skipped: set[str]) -> Scope:
        """What its DAG hands on from the tasks inside."""

    def loop_outputs(self, rounds: list[Scope]) -> Scope:
        """What its loop hands on, given the outputs of each round."""
        return {}

    def create(self, call: Call) -> Iterable[Made]:
        """What its step would create, and what only this engine would find wrong."""

    def run(self, runner: LocalRunner, inputs: Scope) -> Mapping[str, str]:
        """Runs its step here and gives the outputs; none if it cannot be run yet."""


class Pipeline(Protocol):
    """A compiled pipeline.

    Attributes:
        parameters: Each with its default, if it has one.
        roots: The tasks that a run starts by itself, in order.
        faults: What is wrong whatever the run's values are.
        parallelism: The most steps that a run has at once; 0 for no limit.
    """

    parameters: Scope
    roots: Sequence[Task]
    faults: list[Problem]
    parallelism: int = 0

    def scope(self) -> Scope:
        """What the roots can read, once the parameters have been given."""


def in_order(tasks: Sequence[Task]) -> list[Task]:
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


def exclusive_branches(tasks: Sequence[Task], candidates: Iterable[Task]) -> list[list[Task]]:
    """Sets of candidates of which at most one runs, as with ``dsl.If`` and ``dsl.Else``.

    Those of one set also have the same `tasks` before and after them, so they can count as one.
    """
    followers = defaultdict(set)
    for task in tasks:
        for name in task.waits_for:
            followers[name].add(task.name)
    by_place: dict[object, list[list[Task]]] = defaultdict(list)
    for task in candidates:
        sets = by_place[frozenset(task.waits_for), frozenset(followers[task.name])]
        for members in sets:
            if all(_exclude(task, other) for other in members):
                members.append(task)
                break
        else:
            sets.append([task])
    return [members for sets in by_place.values() for members in sets if len(members) > 1]


def _exclude(task: Task, other: Task) -> bool:
    # An Elif's own comparison is its last, after the negations of all before it.
    return any(a.excludes(b) for a in reversed(other.comparisons) for b in task.comparisons)
