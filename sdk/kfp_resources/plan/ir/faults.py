"""Faults that a compiler can leave in the IR, whatever a run's values are."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.ir.inputs import dangling
from kfp_resources.plan.ir.pods import chosen_words
from kfp_resources.plan.ir.values import PARAMETER, Inputs, parameters
from kfp_resources.plan.model import CompilerFault, Problem
from kfp_resources.plan.values import Json, dig, leaves
from kfp_resources.pod.sizing_step import COUNT, CPU_AND_MEMORY, TYPE

_CHANNEL = re.compile(r"\{\{channel:[^{}]*\}\}")
# The launcher fills in ``{{$...}}`` in a command, and nothing does in a pod's metadata.
_ANY_PLACEHOLDER = re.compile(r"\{\{(channel:|\$)[^{}]*\}\}")


class IrTask(Protocol):
    """A task, with the parts of the IR that it names."""

    step: str
    callee: str
    spec: Json
    component: Json
    container: Json
    settings: Json

    def subtasks(self) -> Sequence[IrTask] | None: ...


def dangling_inputs(skipped: IrTask) -> Iterator[Problem]:
    """Warns of the inputs that nothing supplies, in a branch that this run does not take."""
    for dag, task in _tasks_inside(skipped):
        for source in parameters(task.spec, "inputs").values():
            name = source.get("componentInputParameter")
            if name and name not in parameters(dag.component):
                error = dangling(name)
                error.problem = f"if its condition held, {error.problem}"
                yield Problem.of(task.step, error, "warning")


def shared_containers(root: IrTask) -> Iterator[Problem]:
    """The backend stores an interface under the hash of its container, and keeps the first."""
    first: dict[str, IrTask] = {}
    for task in (task for _, task in _tasks_inside(root) if task.container):
        other = first.setdefault(json.dumps(task.container, sort_keys=True), task)
        stored, own = parameters(other.component), parameters(task.component)
        passed = parameters(task.spec, "inputs").keys()
        breaks = (
            other.component.get("outputDefinitions") != task.component.get("outputDefinitions")
            or any(not stored[port].get("isOptional") for port in stored.keys() - passed)
            or any(
                stored[port].get("parameterType") != own[port].get("parameterType")
                for port in passed & stored.keys() & own.keys()
            )
        )
        differs = breaks or any(stored.get(port) != own[port] for port in own.keys() - passed)
        if differs and other.callee != task.callee:
            problem = (
                f"it has the same container as {other.step} but other inputs or outputs, and KFP's"
                f" backend would give it those of {other.step}"
            )
            error = CompilerFault(problem, "Make the two differ in an argument or a variable")
            yield Problem.of(task.step, error, "error" if breaks else "warning")


def unfilled_placeholders(task: IrTask) -> Iterator[Problem]:
    """Run-time values that KFP has written as text where the backend fills in nothing."""
    for path, value in leaves({**task.container, **task.settings}):
        pattern = _ANY_PLACEHOLDER if path[0] == "podMetadata" else _CHANNEL
        if match := pattern.search(f"{path[-1]}{value}"):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            label = ".".join(key for key in path if isinstance(key, str))
            yield Problem.of(task.step, ResourceError(problem, "Write a literal here", field=label))


def argument_faults(task: IrTask, inputs: Inputs) -> Iterator[Problem]:
    """Warns of the arguments that a step would not get."""
    declared, passed = parameters(task.component), parameters(task.spec, "inputs")
    # The stock compiler passes a run-time size as an argument named after its field.
    for port in (port for port in (*CPU_AND_MEMORY, COUNT, TYPE) if port in declared):
        if PARAMETER.fullmatch(str(dig(passed, port, "runtimeValue", "constant"))):
            problem = f"its size has taken the place of its own argument {port}"
            yield Problem.of(task.step, CompilerFault(problem, "Rename the argument"), "warning")
    # The driver fills in a command before the launcher adds the defaults. It leaves to the
    # launcher any word that names an output.
    words = [*task.container.get("command", []), *task.container.get("args", [])]
    for word in chosen_words(words, {port: inputs[port] for port in passed}):
        for port in PARAMETER.findall(word) if "$.outputs" not in word else ():
            if port in declared and port not in passed:
                problem = f"the driver of KFP 2.17 fails on a default in a command, as for {port}"
                yield Problem.of(task.step, CompilerFault(problem, "Pass the argument"), "warning")


def _tasks_inside(outer: IrTask) -> Iterator[tuple[IrTask, IrTask]]:
    """Each task under a DAG, after the DAG that holds it, in the order that the backend reads."""
    waiting, opened = [(outer, task) for task in reversed(outer.subtasks() or [])], set()
    while waiting:
        dag, task = waiting.pop()
        yield dag, task
        if task.callee not in opened:
            opened.add(task.callee)
            waiting += ((task, each) for each in reversed(task.subtasks() or []))
