"""The IR's typed values, and how the driver finds a task's inputs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.model import CompilerFault
from kfp_resources.plan.settings import Json, dig
from kfp_resources.plan.values import Kind, Scope, Value, is_unknown, missing_field, output_variable
from kfp_resources.programs.sizing_step import as_text

PARAMETER = re.compile(r"\{\{\$\.inputs\.parameters\['(.+?)'\]\}\}")
STRING = "STRING"

_FIELD_SELECTOR = re.compile(r'parseJson\(string_value\)\["(.*)"\]')
_EXPECTED: dict[str, tuple[str, tuple[type, ...]]] = {
    "NUMBER_INTEGER": ("a whole number", (int,)),
    "NUMBER_DOUBLE": ("a number", (int, float)),
    "BOOLEAN": ("true or false", (bool,)),
    "LIST": ("a JSON list", (list,)),
    "STRUCT": ("a JSON object", (dict,)),
}


@dataclass
class TypedValue(Value):
    """A value of any type, which is kept as JSON unless it is a string.

    Attributes:
        type: The IR's name for its type, such as ``LIST``; empty for some type other than a string.
        is_unset: Whether it is an optional parameter with no value.
        is_dropped: Whether it was passed unset into a DAG, where the driver then misses it.
        has_failed: Whether the step that makes it would fail.
        derivation: Where a computed size came from.
    """

    type: str = STRING
    is_unset: bool = False
    is_dropped: bool = False
    has_failed: bool = False
    derivation: str = ""

    @classmethod
    def of(cls, kind: Kind, name: str, data: object) -> TypedValue:
        return cls(kind, name, as_text(data), type=STRING if isinstance(data, str) else "")

    @classmethod
    def default(cls, name: str, declared: Json) -> TypedValue:
        """What a parameter holds if nothing is passed for it."""
        value = cls("parameter", name, type=declared.get("parameterType", ""))
        if "defaultValue" in declared:
            return replace(value, text=as_text(_plain(declared["defaultValue"])), note="default")
        if declared.get("isOptional"):
            return replace(value, text="", note="not set", is_unset=True)
        return value

    @property
    def origin(self) -> str:
        return self.derivation or super().origin

    def give(self, text: str) -> None:
        self.text, self.note, self.is_unset = None, "", False  # Unknown, if the text is refused.
        super().give(typed_text(text, self.type))

    def data(self, needed: bool = False) -> Any:
        """The value in its own type, unless it is unknown."""
        text = self.read(needed)
        return text if self.type == STRING or is_unknown(text) else json.loads(text)

    def converted(self, name: str, convert: Callable[[str], str]) -> TypedValue:
        """A string that is worked out from this value, once that is known."""

        def produce() -> str | None:
            return None if is_unknown(text := self.read(needed=True)) else convert(text)

        text = None if self.text is None else convert(self.text)
        return replace(self, name=name, text=text, produce=produce, type=STRING)

    def as_declared(self, declared: Json) -> TypedValue:
        """The driver turns any value into text for an input that is declared as a string."""
        is_converted = self.type != STRING and declared.get("parameterType") == STRING
        return self.converted(self.name, str) if is_converted else self


Inputs = dict[str, TypedValue]


def typed(scope: Scope) -> Inputs:
    """A scope from the walker, which hands back only the values that it had from us."""
    return cast(Inputs, scope)


def parameters(owner: Json, side: str = "inputDefinitions") -> Json:
    """The parameters that a component declares, or that a task passes."""
    return dig(owner, side, "parameters") or {}


def artifacts(owner: Json, side: str = "inputDefinitions") -> Json:
    """The artifacts that a component declares, or that a task passes."""
    return dig(owner, side, "artifacts") or {}


def inputs_of(task: Json, component: Json, scope: Scope) -> Inputs:
    """A task's parameters and artifacts, with its component's defaults."""
    declared = parameters(component)
    inputs = {k: TypedValue.default(k, v) for k, v in declared.items() if v.get("isOptional")}
    for port, source in parameters(task, "inputs").items():
        value, wanted = find(scope, source, port), declared.get(port, {})
        if not value.is_unset:
            inputs[port] = value.as_declared(wanted)
        elif not wanted.get("isOptional"):
            raise ResourceError(
                f"the driver would fail on the optional {value.origin}, which is not set",
                "Give it a value or a default",
            )
        elif "dag" in component:
            inputs[port] = replace(value, is_dropped=True)
        elif inputs[port].is_unset:
            inputs[port] = value
    return inputs | {port: find(scope, each) for port, each in artifacts(task, "inputs").items()}


def find(scope: Scope, source: Json, port: str = "") -> TypedValue:
    """The value that a task's input, or a setting of kfp-kubernetes, stands for."""
    match source:
        case {"componentInputParameter": name} | {"componentInputArtifact": name}:
            value = find_input(scope, name)
        case {"taskOutputParameter": {"producerTask": task, "outputParameterKey": key}} | {
            "taskOutputArtifact": {"producerTask": task, "outputArtifactKey": key}
        }:
            value = find_output(scope, task, key)
        case {"runtimeValue": constant}:
            value = TypedValue.of("argument", port, _plain(constant.get("constant")))
        case _:
            value = TypedValue("status", port, type="")
    selector = source.get("parameterExpressionSelector")
    return _select(value, selector) if selector else value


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


def typed_text(text: str, parameter_type: str) -> str:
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


def _plain(data: object) -> object:
    """A constant with whole numbers as ints, and sorted keys. The IR has only doubles."""
    text = json.dumps(data, sort_keys=True)
    return json.loads(text, parse_float=lambda n: int(x) if (x := float(n)).is_integer() else x)


def _select(value: TypedValue, selector: str) -> TypedValue:
    """Applies a CEL selector. The one that KFP writes takes a field of a loop's item."""
    if not (match := _FIELD_SELECTOR.fullmatch(selector)):
        return TypedValue("expression", quote(selector))
    key, name = match[1], f"{value.name}.{match[1]}"

    def pick(text: str) -> object:
        item = json.loads(text) if text.startswith("{") else text
        if not isinstance(item, dict) or key not in item:
            raise missing_field(item, key)
        return item[key]

    if value.text is None:
        return value.converted(name, lambda text: as_text(pick(text)))
    return TypedValue.of(value.kind, name, pick(value.text))
