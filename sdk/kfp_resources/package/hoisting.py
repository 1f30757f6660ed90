"""Puts each guard as far out as its values are known, and hands its result down as an input.

Argo parses an expression many times over, whether or not its step runs. Steps that are sized alike
therefore share one guard, which for pipeline parameters is an input of the outermost DAG.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.engines import argo
from kfp_resources.engines.guards import Guard, input_name

Json = dict[str, Any]

# Marks a template whose inputs' defaults and tasks' arguments may be guards. It holds the notes
# of those that have one, by ``INPUT`` or ``TASK.ARGUMENT``.
GUARDS_ANNOTATION = "kfp-resources/guards"

_INPUT = "inputs.parameters."


class Hoisting:
    """Places the guards of a workflow in which each step takes their operands as inputs.

    Args:
        guards: For each step, its guards by the names of the inputs that take them.
    """

    def __init__(self, templates: list[Json], guards: Mapping[str, Mapping[str, Guard]]) -> None:
        self._templates = {template["name"]: template for template in templates}
        self._callers: dict[str, list[tuple[str, Json]]] = defaultdict(list)
        for template in templates:
            for task in template.get("dag", {}).get("tasks", []):
                self._callers[task["template"]].append((template["name"], task))
        self._inputs: dict[str, dict[Guard, str]] = defaultdict(dict)
        # By template, task and name. An input's default has no task, and text is a plain tag.
        self._values: dict[tuple[str, str, str], Guard | str] = {}
        for step, own in guards.items():
            for name, guard in own.items():
                self._supply(step, name, guard)

    def reads(self) -> Iterator[tuple[Json, str]]:
        """Each task whose arguments get a guard, with a plain tag for each value that it reads."""
        tasks = {(dag, task["name"]): task for each in self._callers.values() for dag, task in each}
        for (dag, task, _), value in self._values.items():
            if task and isinstance(value, Guard):
                variables = (each for each in value.operands if not argo.is_string(each))
                yield from ((tasks[dag, task], f"{{{{{each}}}}}") for each in variables)

    def write(self, templates: list[Json]) -> None:
        """Adds the inputs and the arguments to the same templates, or to a copy of them."""
        for template in templates:
            name, notes = template["name"], {}
            ports = [("", template, "inputs", each) for each in self._inputs[name].values()]
            for task in template.get("dag", {}).get("tasks", []):
                taken = self._inputs[task["template"]].values()
                ports += [(task["name"], task, "arguments", each) for each in taken]
            for task_name, owner, side, port in ports:
                value = self._values.get((name, task_name, port))
                if isinstance(value, Guard):
                    notes[f"{task_name}.{port}".lstrip(".")] = _note(value)
                    value = value.tag()
                parameter = {"name": port} if value is None else {"name": port, "value": value}
                owner.setdefault(side, {}).setdefault("parameters", []).append(parameter)
            if notes:
                text = json.dumps({k: v for k, v in notes.items() if v}, separators=(",", ":"))
                annotations = template.setdefault("metadata", {}).setdefault("annotations", {})
                annotations[GUARDS_ANNOTATION] = text

    def _supply(self, template: str, name: str, guard: Guard) -> None:
        """Gives a template an input with the result of a guard over its other inputs."""
        self._inputs[template][guard] = name
        if not self._callers[template]:
            self._values[template, "", name] = self._as_called(guard, template, None)
        for dag, task in self._callers[template]:
            outer = self._as_called(guard, template, task)
            if self._is_known_outside(outer, dag):
                if outer not in self._inputs[dag]:
                    self._supply(dag, input_name(len(self._inputs[dag])), outer)
                self._values[dag, task["name"], name] = (
                    f"{{{{{_INPUT}{self._inputs[dag][outer]}}}}}"
                )
            else:
                self._values[dag, task["name"], name] = outer

    def _as_called(self, guard: Guard, template: str, task: Json | None) -> Guard:
        """A guard over what a task passes for a template's inputs, or else the workflow does."""
        passed = _values(task or {}, "arguments")

        def outside(operand: str) -> str:
            name = operand.removeprefix(_INPUT)
            if argo.is_string(operand):
                return operand
            if name in passed:
                return str(passed[name]).strip("{}")
            fixed = _values(self._templates[template], "inputs").get(name)
            return f"workflow.parameters.{name}" if fixed is None else argo.string(str(fixed))

        return guard.over(outside)

    def _is_known_outside(self, guard: Guard, dag: str) -> bool:
        """A loop's item does not count: releases differ in how an expression reads one."""
        if not all(each.startswith(_INPUT) or argo.is_string(each) for each in guard.operands):
            return False
        outer = (self._as_called(guard, dag, task) for _, task in self._callers[dag])
        return not any(name.partition(".")[0] == "item" for x in outer for name in x.operands)


def _values(owner: Json, side: str) -> Json:
    return {each["name"]: each.get("value") for each in owner.get(side, {}).get("parameters", [])}


def _note(guard: Guard) -> Json:
    """The operands are listed wherever the expression alone may not tell them and their order."""
    is_one_variable = len(guard.operands) == 1 and not argo.is_string(guard.operands[0])
    return {**guard.note} if is_one_variable else {**guard.note, "operands": guard.operands}
