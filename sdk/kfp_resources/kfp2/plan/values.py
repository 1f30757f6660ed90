"""The IR's typed values, and how the driver finds a task's inputs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from google.protobuf import json_format

from kfp_resources.kfp2.private import pb
from kfp_resources.kfp2.sizer import as_text
from kfp_resources.plan.model import CompilerFault, is_unknown
from kfp_resources.plan.scope import Value
from kfp_resources.sizing.errors import ResourceError, quote

TYPES = pb.ParameterType

_FIELD_SELECTOR = re.compile(r'parseJson\(string_value\)\["(.*)"\]')
_EXPECTED = {
    TYPES.NUMBER_INTEGER: ("a whole number", (int,)),
    TYPES.NUMBER_DOUBLE: ("a number", (int, float)),
    TYPES.BOOLEAN: ("true or false", (bool,)),
    TYPES.LIST: ("a JSON list", (list,)),
    TYPES.STRUCT: ("a JSON object", (dict,)),
}


class Stopped(Exception):
    """A step needs a value whose producer would fail, which has been reported."""


@dataclass
class Typed(Value):
    """A value of any type, which is kept as JSON unless it is a string.

    Attributes:
        is_text: Whether it is a string. That is known before the value is.
        is_unset: Whether it is an optional parameter with no value.
        is_dropped: Whether it was passed unset into a DAG, where the driver then misses it.
        has_failed: Whether what makes it would fail.
        derivation: Where a computed size came from.
    """

    is_text: bool = True
    is_unset: bool = False
    is_dropped: bool = False
    has_failed: bool = False
    derivation: str = ""

    @classmethod
    def of(cls, kind: str, name: str, data: object, note: str = "") -> Typed:
        return cls(kind, name, as_text(data), note, is_text=isinstance(data, str))

    @property
    def origin(self) -> str:
        return self.derivation or super().origin

    def data(self, needed: bool = False) -> Any:
        """The value in its own type, or the text that says it is not yet known."""
        text = self.read(needed)
        return text if self.is_text or is_unknown(text) else json.loads(text)


Inputs = Mapping[str, Typed]


@dataclass
class Scope:
    """What the tasks of one DAG can read. `outputs` is by task, then by output."""

    inputs: Inputs
    outputs: dict[str, Inputs] = field(default_factory=dict)

    def find(self, source: Any, port: str) -> Typed:
        """The value that an ``InputParameterSpec`` stands for."""
        kind = source.WhichOneof("kind")
        if kind == "component_input_parameter":
            value = self.input(source.component_input_parameter)
        elif kind == "task_output_parameter":
            output = source.task_output_parameter
            value = self.output(output.producer_task, output.output_parameter_key)
        elif kind == "runtime_value":
            value = Typed.of("argument", port, plain(source.runtime_value.constant))
        else:
            value = Typed("status", port, is_text=False)
        selector = source.parameter_expression_selector
        return _select(value, selector) if selector else value

    def input(self, name: str) -> Typed:
        if name not in self.inputs:
            raise dangling(name)
        if self.inputs[name].is_dropped:
            raise ResourceError(
                f"the driver cannot pass the {self.inputs[name].origin} into an inner pipeline",
                "Give it a value or a default, or leave the argument out",
            )
        return self.inputs[name]

    def output(self, task: str, name: str) -> Typed:
        if name not in self.outputs.get(task, {}):
            raise dangling(f"{task}.{name}")
        return self.outputs[task][name]


def dangling(name: str) -> ResourceError:
    return CompilerFault(
        f"the driver would fail on a dangling input: nothing supplies {name}",
        "Pass the value to the task as an argument too",
    )


def plain(value: Any) -> Any:
    """A ``google.protobuf.Value`` as Python data, with whole numbers as ints and sorted keys."""
    text = json.dumps(json_format.MessageToDict(value), sort_keys=True)
    return json.loads(text, parse_float=lambda n: int(x) if (x := float(n)).is_integer() else x)


def inputs_of(task: Any, component: Any, scope: Scope) -> dict[str, Typed]:
    """A task's parameters and artifacts, with its component's defaults."""
    declared = component.input_definitions.parameters
    inputs = {port: default_of(port, each) for port, each in declared.items() if each.is_optional}
    for port, source in task.inputs.parameters.items():
        value, wanted = scope.find(source, port), declared.get(port)
        if not value.is_unset:
            inputs[port] = as_declared(value, wanted)
        elif wanted is None or not wanted.is_optional:
            raise ResourceError(
                f"the driver would fail on the optional {value.origin}, which is not set",
                "Give it a value or a default",
            )
        elif component.HasField("dag"):
            inputs[port] = replace(value, is_dropped=True)
        elif inputs[port].is_unset:
            inputs[port] = value
    for port, source in task.inputs.artifacts.items():
        output = source.task_output_artifact
        if output.producer_task:
            inputs[port] = scope.output(output.producer_task, output.output_artifact_key)
        else:
            inputs[port] = scope.input(source.component_input_artifact)
    return inputs


def default_of(name: str, declared: Any) -> Typed:
    if declared.HasField("default_value"):
        return Typed.of("parameter", name, plain(declared.default_value), "default")
    is_text = declared.parameter_type == TYPES.STRING
    if declared.is_optional:
        return Typed("parameter", name, "", "not set", is_text=is_text, is_unset=True)
    return Typed("parameter", name, is_text=is_text)


def as_declared(value: Typed, declared: Any) -> Typed:
    """The driver turns any value into text for an input that is declared as a string."""
    if value.is_text or declared is None or declared.parameter_type != TYPES.STRING:
        return value
    return derive(value, value.name, lambda text: text, is_text=True)


def typed_text(text: str, parameter_type: int) -> str:
    """The JSON for what a user has typed for a parameter or an output."""
    if parameter_type not in _EXPECTED:
        return text
    noun, types = _EXPECTED[parameter_type]
    try:
        data = json.loads(text.lower() if bool in types else text)
    except (ValueError, RecursionError):
        data = None
    data = int(data) if isinstance(data, float) and data.is_integer() else data
    if type(data) not in types:
        raise ResourceError(f"{quote(text)} is not of the declared type", f"Write {noun}")
    return as_text(data)


def derive(value: Typed, name: str, convert: Callable[[str], str], *, is_text: bool) -> Typed:
    """A value that is worked out from another, once that is known."""

    def produce() -> str | None:
        return None if is_unknown(text := value.read(needed=True)) else convert(text)

    text = None if value.text is None else convert(value.text)
    return replace(value, name=name, text=text, produce=produce, is_text=is_text)


def _select(value: Typed, selector: str) -> Typed:
    match = _FIELD_SELECTOR.fullmatch(selector)
    if not match:
        return Typed("expression", quote(selector))
    key = match[1]

    def pick(text: str) -> Any:
        item = json.loads(text) if text.startswith("{") else text
        if not isinstance(item, dict) or key not in item:
            problem = f"the loop item {quote(item)} has no field {key!r}"
            raise ResourceError(problem, "Add it to every item")
        return item[key]

    name = f"{value.name}.{key}"
    if value.text is None:
        return derive(value, name, lambda text: as_text(pick(text)), is_text=True)
    return Typed.of(value.kind, name, pick(value.text))
