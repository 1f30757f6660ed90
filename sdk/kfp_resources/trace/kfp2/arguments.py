"""Formulas as the arguments of a component, an inner pipeline or a claim."""

from __future__ import annotations

from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.size import InputKind
from kfp_resources.trace.kfp2 import claims, private, refusals
from kfp_resources.trace.patches import Swap

_TYPES = private.pb.ParameterType
_KINDS: dict[int, InputKind] = {
    _TYPES.NUMBER_INTEGER: "integer",
    _TYPES.NUMBER_DOUBLE: "decimal",
    _TYPES.STRING: "string",
}
_STAND_INS = {"integer": 0, "decimal": 0.0, "string": ""}
_stock_init = private.PipelineTask.__init__


def swaps() -> list[Swap]:
    """Gets formulas, and a claim's size of any type, past KFP's type check."""
    return [(private.PipelineTask, "__init__", _init)]


def kind_of(component_spec: Any, name: str, formula: object) -> InputKind:
    """What a component's input makes of a formula."""
    declared = component_spec.inputs[name].type
    if private.is_parameter_type(declared) and private.parameter_type(declared) in _KINDS:
        return _KINDS[private.parameter_type(declared)]
    raise ResourceError(
        f"the formula {formula!s} gives a number or text, and the input takes a {declared}",
        "Declare it as an int, a float or a str",
        step=component_spec.name,
        field=name,
    )


def _init(task: Any, component_spec: Any, args: Any, *rest: Any, **options: Any) -> None:
    container = component_spec.implementation.container
    is_claim = container is not None and container.image == claims.CREATE_IMAGE
    kept = {
        name: value
        for name, value in (args or {}).items()
        if name in (component_spec.inputs or {})
        and not component_spec.implementation.importer
        and (isinstance(value, Formula) or (is_claim and name == claims.SIZE_INPUT))
    }
    stand_ins = {k: _STAND_INS[kind_of(component_spec, k, value)] for k, value in kept.items()}
    args = {**(args or {}), **stand_ins}
    refusals.check_arguments(component_spec.name, args)
    _stock_init(task, component_spec, args, *rest, **options)
    task.inputs.update(kept)
