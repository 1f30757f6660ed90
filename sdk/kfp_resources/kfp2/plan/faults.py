"""Faults that the stock compiler leaves in the IR, and that following one run would not show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kfp_resources.kfp2.plan.package import Package
from kfp_resources.kfp2.plan.values import RECOMPILE, dangling
from kfp_resources.kfp2.programs import PARAMETER
from kfp_resources.kfp2.sizes import FIELDS
from kfp_resources.plan.model import Problem
from kfp_resources.sizing.errors import ResourceError


def dangling_inputs(package: Package, skipped: Any) -> Iterator[Problem]:
    """Warns of the inputs that nothing supplies, in a branch that this run does not take."""
    waiting, seen = [skipped], set()
    while waiting:
        dag = waiting.pop()
        for step, task in sorted(dag.dag.tasks.items()):
            for source in task.inputs.parameters.values():
                name = source.component_input_parameter
                if name and name not in dag.input_definitions.parameters:
                    error = dangling(name)
                    error.problem = f"if its condition held, {error.problem}"
                    yield Problem.of(step, error, "warning")
            if task.component_ref.name not in seen:
                seen.add(task.component_ref.name)
                waiting.append(package.component(task))


def overwritten_arguments(step: str, task: Any, component: Any) -> Iterator[Problem]:
    """The stock compiler passes a run-time size as an argument named after its field."""
    for name in FIELDS:
        if name in component.input_definitions.parameters and name in task.inputs.parameters:
            argument = task.inputs.parameters[name].runtime_value.constant.string_value
            if PARAMETER.fullmatch(argument):
                problem = f"its size has taken the place of its own argument {name}"
                yield Problem.of(step, ResourceError(problem, RECOMPILE), "warning")
