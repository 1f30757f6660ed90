"""Formulas as the arguments of a component."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kfp import dsl

from kfp_resources.errors import blame
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.size import InputKind, argument
from kfp_resources.trace.kfp1.v2_compatible import type_name
from kfp_resources.trace.kfp1.values import ValueSource, leaves, misplaced_formula, plain

_KINDS: Mapping[str, InputKind] = {
    "int": "integer",
    "integer": "integer",
    "float": "decimal",
    "double": "decimal",
}


class FormulaArgument(NamedTuple):
    formula: Formula
    kind: InputKind
    label: str


Formulas = dict[ValueSource, FormulaArgument]


def without_formulas(component: Any, given: Mapping[str, Any]) -> tuple[dict[str, Any], Formulas]:
    """A component's arguments as KFP takes them, and the formulas that some now stand for."""
    arguments, formulas = dict(given), Formulas()
    for port in (port for port in component.inputs or [] if port.name in given):
        value, label = given[port.name], f"input {port.name}"
        if isinstance(value, Formula):
            kind = _KINDS.get(type_name(port.type), "string")
            if (meant := argument(value, kind, label)).refs:
                stand_in = dsl.PipelineParam(
                    f"formula-{len(formulas)}", "kfp-resources", None, port.type
                )
                formulas[ValueSource.of(stand_in)] = FormulaArgument(value, kind, label)
            arguments[port.name] = stand_in if meant.refs else meant.resolve()
        elif inner := [leaf for leaf in leaves(plain(value)) if isinstance(leaf, Formula)]:
            with blame(field=label):
                raise misplaced_formula(inner[0])
    return arguments, formulas


def formulas_of(op: Any) -> Formulas:
    formulas: Formulas = vars(op).get("formula_arguments", {})
    return formulas
