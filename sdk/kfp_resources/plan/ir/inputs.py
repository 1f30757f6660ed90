"""How the driver finds a task's inputs."""

from __future__ import annotations

from dataclasses import replace

from kfp_resources.errors import ResourceError
from kfp_resources.plan.ir.selectors import select
from kfp_resources.plan.ir.values import Inputs, TypedValue, artifacts, parameters, plain, typed
from kfp_resources.plan.model import CompilerFault
from kfp_resources.plan.values import Json, Scope, output_variable


def inputs_of(task: Json, component: Json, scope: Scope) -> Inputs:
    """A task's parameters and artifacts, with its component's defaults."""
    declared = parameters(component)
    inputs = {k: TypedValue.default(k, v) for k, v in declared.items() if v.get("isOptional")}
    unset = []
    for port, source in sorted(parameters(task, "inputs").items()):
        value, wanted = find(scope, source, port), declared.get(port, {})
        if not value.is_unset:
            inputs[port] = value.as_declared(wanted)
        elif not wanted.get("isOptional"):
            unset.append(value.origin)
        elif "dag" in component:
            inputs[port] = replace(value, is_dropped=True)
        elif inputs[port].is_unset:
            inputs[port] = value
    if unset:
        problem = f"the driver would fail on the optional {', '.join(dict.fromkeys(unset))}"
        raise ResourceError(problem, "Give each a value or a default")
    return inputs | {port: find(scope, each) for port, each in artifacts(task, "inputs").items()}


def find(scope: Scope, source: Json, port: str = "") -> TypedValue:
    """The value that a task's input, or a setting of kfp-kubernetes, stands for."""
    match source:
        case {"componentInputArtifact": name} if name not in scope:
            problem = f"the driver would fail, as its pipeline was not passed the artifact {name}"
            raise ResourceError(problem, "Pass one, even if the input is optional")
        case {"componentInputParameter": name} | {"componentInputArtifact": name}:
            value = find_input(scope, name)
        case {"taskOutputParameter": {"producerTask": task, "outputParameterKey": key}} | {
            "taskOutputArtifact": {"producerTask": task, "outputArtifactKey": key}
        }:
            value = find_output(scope, task, key)
        case {"runtimeValue": constant}:
            value = TypedValue.of("argument", port, plain(constant.get("constant")))
        case _:
            value = TypedValue("status", port, type="")
    selector = source.get("parameterExpressionSelector")
    return select(value, selector) if selector else value


def find_input(scope: Scope, name: str) -> TypedValue:
    if name not in scope:
        raise dangling(name)
    if (value := typed(scope)[name]).is_dropped:
        raise ResourceError(
            f"the driver cannot pass the {value.origin} into an inner pipeline",
            "Give it a value or a default, or leave the argument out",
        )
    return value


def find_output(scope: Scope, task: str, port: str) -> TypedValue:
    if output_variable(task, port) not in scope:
        raise dangling(f"{task}.{port}")
    return typed(scope)[output_variable(task, port)]


def dangling(name: str) -> ResourceError:
    problem = f"the driver would fail on a dangling input: nothing supplies {name}"
    return CompilerFault(problem, "Pass the value to the task as an argument too")
