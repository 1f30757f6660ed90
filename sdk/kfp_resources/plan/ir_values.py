"""The IR's typed values, and how the driver finds a task's inputs among them."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.package.ir_graph import (
    OUR_SELECTOR,
    SELECTOR,
    Node,
    output_selected,
    selected_field,
)
from kfp_resources.package.ir_repairs import is_type_for, type_mismatch
from kfp_resources.plan.model import CompilerFault
from kfp_resources.plan.tasks import Refused
from kfp_resources.plan.values import (
    Json,
    Scope,
    Value,
    is_unknown,
    missing_field,
    output_variable,
)
from kfp_resources.pod.sizing_step import as_text

STRING = "STRING"

_TYPE_OF_JSON = {"[": "LIST", "{": "STRUCT", "t": "BOOLEAN", "f": "BOOLEAN", "n": ""}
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
        was_made_text: Whether it is a string only because an input on its way is declared as one.
        is_unset: Whether it is an optional parameter with no value.
        is_dropped: Whether it was passed unset into a DAG, where the driver then misses it.
        refusal: Why a task that takes it would not start.
        warning: What to tell of a task that takes it.
        label_origins: For a computed node selector, where single labels came from.
    """

    type: str = STRING
    was_made_text: bool = False
    is_unset: bool = False
    is_dropped: bool = False
    refusal: Refused | None = None
    warning: str | None = None
    label_origins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: str, name: str, data: object) -> TypedValue:
        return cls(kind, name, as_text(data), type=STRING if isinstance(data, str) else "")

    @classmethod
    def default(cls, name: str, declared: Json) -> TypedValue:
        """What a parameter holds if nothing is passed for it."""
        value = cls("parameter", name, type=declared.get("parameterType", ""))
        if "defaultValue" in declared:
            return replace(value, text=as_text(plain(declared["defaultValue"])), note="default")
        if declared.get("isOptional"):
            return replace(value, text="", note="not set", is_unset=True)
        return value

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
        return replace(
            self, name=name, text=text, produce=produce, type=STRING, was_made_text=False
        )

    def as_declared(self, declared: Json) -> TypedValue:
        """The driver turns any value into text for an input that is declared as a string."""
        wanted = declared.get("parameterType")
        if wanted == STRING and (self.type != STRING or self._is_unknown_item):
            return replace(self.converted(self.name, str), was_made_text=True)
        return self

    def check_type(self, wanted: str) -> None:
        """Refuses a value that the driver would not take for an input of some type."""
        given = self.type
        if not given and self.text:
            given = _TYPE_OF_JSON.get(self.text[0], "NUMBER_DOUBLE")
        is_sure = self.was_made_text or not (self._is_unknown_item or self.kind == "expression")
        if not (given and is_sure) or is_type_for(given, wanted):
            return
        problem = type_mismatch(self.origin, given, wanted)
        if self.was_made_text:
            remedy = "Declare the type of the list's items, as in List[int]"
            raise CompilerFault(f"{problem}, as a group declares it as text", remedy)
        raise ResourceError(problem, "Give both the same type")

    @property
    def _is_unknown_item(self) -> bool:
        """Whether it is a loop's item, or a field of one, that may turn out to be of any type."""
        return self.kind == "loop" and self.text is None


Inputs = dict[str, TypedValue]


def typed(scope: Scope) -> Inputs:
    """A scope from the walker, which hands back only the values that it had from us."""
    return cast(Inputs, scope)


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


def plain(data: object) -> object:
    """A constant with whole numbers as ints, and sorted keys. The IR has only doubles."""
    if isinstance(data, str | int):
        return data
    text = json.dumps(data, sort_keys=True)
    return json.loads(text, parse_float=lambda n: int(x) if (x := float(n)).is_integer() else x)


def inputs_of(
    node: Node, scope: Scope, evaluate: Callable[[TypedValue, str], TypedValue]
) -> Inputs:
    """A task's parameters and artifacts, with its component's defaults.

    Args:
        evaluate: Gives what a selector of ours makes of a value, by the name of its output.
    """
    declared = node.declared()
    inputs = {k: TypedValue.default(k, v) for k, v in declared.items() if v.get("isOptional")}
    unset = []
    for port, source in sorted(node.inputs().items()):
        value, wanted = find(scope, source, port), declared.get(port, {})
        if output := output_selected(source):
            value = evaluate(value, output)
        if not value.is_unset:
            inputs[port] = value.as_declared(wanted)
            if wanted.get("parameterType", STRING) != STRING and not node.graph.is_for_vertex:
                with blame(field=f"argument {port}"):
                    value.check_type(wanted["parameterType"])
        elif node.graph.is_for_vertex:
            inputs[port] = value
        elif not wanted.get("isOptional"):
            unset.append(value.origin)
        elif node.is_dag:
            inputs[port] = replace(value, is_dropped=True)
        elif inputs[port].is_unset:
            inputs[port] = value
    if unset:
        problem = f"the driver would fail on the optional {', '.join(dict.fromkeys(unset))}"
        raise ResourceError(problem, "Give each a value or a default")
    return inputs | {port: find(scope, each) for port, each in node.inputs("Artifact").items()}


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
    if SELECTOR not in source or source[SELECTOR].startswith(OUR_SELECTOR):
        return value
    if field := selected_field(source):
        return selected_by_field(value, field)
    return TypedValue("expression", quote(source[SELECTOR]))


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


def selected_by_field(value: TypedValue, key: str) -> TypedValue:
    """What KFP's selector makes of a loop's item."""

    def pick(text: str) -> object:
        try:
            return json.loads(text)[key]
        except (ValueError, LookupError, TypeError):
            raise missing_field(text, key) from None

    name = f"{value.name}.{key}"
    if value.text is None:
        return value.converted(name, lambda text: as_text(pick(text)))
    return TypedValue.of(value.kind, name, pick(value.text))
