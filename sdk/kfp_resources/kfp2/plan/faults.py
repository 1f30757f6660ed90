"""Faults that the stock compiler leaves in the IR, and that following one run would not show."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format

from kfp_resources.kfp2.plan.package import Package
from kfp_resources.kfp2.plan.values import dangling
from kfp_resources.kfp2.programs import FIELDS, PARAMETER
from kfp_resources.plan.checks import leaves
from kfp_resources.plan.model import CompilerFault, Problem
from kfp_resources.sizing.errors import ResourceError, quote

_CHANNEL = re.compile(r"\{\{channel:[^{}]*\}\}")
# The launcher fills in ``{{$...}}`` in a command, and nothing does in a pod's metadata.
_ANY_PLACEHOLDER = re.compile(r"\{\{(channel:|\$)[^{}]*\}\}")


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
                yield Problem.of(step, CompilerFault(problem, "Rename the argument"), "warning")


def shared_containers(package: Package) -> Iterator[Problem]:
    """The backend stores an interface under the hash of its container, and keeps the first."""
    first: dict[bytes, tuple[str, Any]] = {}
    for step, task, own in package.container_tasks():
        key = package.container(own).SerializeToString(deterministic=True)
        other, stored = first.setdefault(key, (step, own))
        wanted, declared = stored.input_definitions.parameters, own.input_definitions.parameters
        breaks = stored.output_definitions != own.output_definitions or any(
            port in declared and declared[port].parameter_type != each.parameter_type
            if port in task.inputs.parameters
            else not each.is_optional
            for port, each in wanted.items()
        )
        left_out = (port for port in declared if port not in task.inputs.parameters)
        if breaks or any(wanted.get(port) != declared[port] for port in left_out):
            problem = (
                f"it has the same container as {other} but other inputs or outputs, and KFP's"
                f" backend would give it those of {other}"
            )
            error = CompilerFault(problem, "Make the two differ in an argument or a variable")
            yield Problem.of(step, error, "error" if breaks else "warning")


def unfilled_placeholders(step: str, container: Any, settings: Any) -> list[Problem]:
    """Run-time values that KFP has written as text where the backend fills in nothing."""
    problems = []
    for path, text in leaves(json_format.MessageToDict(container) | settings):
        pattern = _ANY_PLACEHOLDER if path[0] == "podMetadata" else _CHANNEL
        if match := pattern.search(text):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            error = ResourceError(problem, "Write a literal here", field=".".join(path))
            problems.append(Problem.of(step, error))
    return problems


def omitted_arguments(step: str, task: Any, component: Any, words: list[str]) -> Iterator[Problem]:
    """The driver of KFP 2.17 fills in a command before the launcher adds the defaults."""
    for word in words:
        for port in PARAMETER.findall(word) if "$.outputs" not in word else ():
            if (
                port in component.input_definitions.parameters
                and port not in task.inputs.parameters
            ):
                problem = f"the driver of KFP 2.17 fails on a default in a command, as for {port}"
                yield Problem.of(step, CompilerFault(problem, "Pass the argument"), "warning")
