"""The IR's typed values."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.values import Json, Kind, Scope, Value, dig, is_unknown
from kfp_resources.pod.sizing_step import as_text

PARAMETER = re.compile(r"\{\{\$\.inputs\.parameters\['(.+?)'\]\}\}")
STRING = "STRING"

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
        is_checked: Whether it is a size that a selector or a sizing step has checked.
        refusal: Why the driver of a task that takes it would fail.
        derivation: Where a computed value came from.
        label_origins: For a computed node selector, where single labels came from.
    """

    type: str = STRING
    is_unset: bool = False
    is_dropped: bool = False
    has_failed: bool = False
    is_checked: bool = False
    refusal: ResourceError | None = None
    derivation: str = ""
    label_origins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: Kind, name: str, data: object) -> TypedValue:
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
    text = json.dumps(data, sort_keys=True)
    return json.loads(text, parse_float=lambda n: int(x) if (x := float(n)).is_integer() else x)
