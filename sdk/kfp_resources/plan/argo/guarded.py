"""The results of guards, which a DAG works out and hands down to its steps as inputs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from kfp_resources.engines import argo
from kfp_resources.errors import ResourceError
from kfp_resources.package.hoisting import GUARDS_ANNOTATION
from kfp_resources.plan.argo import expressions
from kfp_resources.plan.values import Json, Scope, Value, dig
from kfp_resources.sizes.formula import Formula

_FORMULAS = ("formula", "up_to")


@dataclass
class Guarded(Value):
    """What a guard makes of other values.

    Attributes:
        variables: The values that `expression` reads, in its order.
        operands: The same and any constants, by the names that the formulas in `noted` use.
        noted: What the compiler has noted of the guard.
    """

    expression: str = ""
    variables: tuple[Value, ...] = ()
    operands: Scope = field(default_factory=dict)
    noted: Json = field(default_factory=dict)

    def read(self, needed: bool = False) -> str:
        texts = tuple(value.read(needed) for value in self.variables)
        try:
            return expressions.evaluate(self.expression, texts)
        except expressions.UnsupportedExpression:
            raise ResourceError(
                "a guard cannot be read", "Compile the pipeline again with this kfp-resources"
            ) from None

    @property
    def origin(self) -> str:
        return ", ".join(dict.fromkeys(value.origin for value in self.operands.values()))


def guard_at(template: Json, place: str, text: object, scope: Scope) -> Guarded | None:
    """The guard in an input's default or a task's argument, if the template is marked for any."""
    notes = dig(template, "metadata", "annotations", GUARDS_ANNOTATION)
    if notes is None or not str(text).startswith("{{="):
        return None
    noted = _parsed(notes).get(place, {})
    expression, names = expressions.split_variables(str(text)[3:-2])
    if not all(name in scope for name in names):  # For the caller to report.
        return None
    operands: dict[str, Value] = {}
    for name in noted.get("operands", names):
        value = _constant(name) if argo.is_string(name) else scope[name]
        shown = value.name
        while shown in operands:  # Such as the items of two loops.
            shown += "'"
        operands[shown] = value
    for key in noted.keys() & _FORMULAS:  # These number their operands, which now have names.
        named = Formula.from_data(noted[key]).to_data(lambda ref: list(operands)[int(ref.name)])
        noted = {**noted, key: named}
    variables = tuple(scope[name] for name in names)
    return Guarded("expression", place, None, "", None, expression, variables, operands, noted)


@lru_cache(maxsize=64)
def _parsed(notes: str) -> Mapping[str, Any]:
    return dict(json.loads(notes))


def _constant(literal: str) -> Value:
    text = expressions.evaluate(literal, ())
    return Value("constant", text, text)
