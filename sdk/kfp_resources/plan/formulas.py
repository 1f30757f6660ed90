"""Says how a template's sizes were written, and why a guard refuses one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kfp_resources.argo.tags import FORMULAS_ANNOTATION, INVALID
from kfp_resources.plan.model import is_unknown
from kfp_resources.plan.rendering import Slot
from kfp_resources.plan.scope import Filled, Scope, Value
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.growth import CEILING
from kfp_resources.sizing.rules import parse_quantity
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text

_INPUTS = "inputs.parameters."


@dataclass(eq=False)
class Place:
    """A slot under its name for users. `field` is None where it holds no size."""

    label: str
    field: Field | None
    slot: Slot

    def as_stored(self, value: Any) -> Any:
        """A guard's ``3072Mi`` as the ``3Gi`` that the API server keeps."""
        amount = parse_quantity(value) if self.slot.tags[-1].is_expression else None
        if amount is None or self.field is None or self.field.whole:
            return value
        return self.field.format(int(amount * self.field.steps_per_unit))


class Refused(Exception):
    """The step would end before it has a pod."""

    def __init__(self, errors: list[ResourceError]) -> None:
        self.errors = errors


class Formulas:
    def __init__(self, template: Mapping[str, Any], scope: Scope) -> None:
        annotations = (template.get("metadata") or {}).get("annotations") or {}
        self._stored = json.loads(annotations.get(FORMULAS_ANNOTATION, "{}"))
        self._scope = scope

    def origin(self, place: Place) -> str:
        """Such as ``parameter memory``, or ``n * 2Gi, with n=3``."""
        values = _inputs(place.slot.tags)
        formula = self._written(place.label)
        if formula is None:
            return ", ".join(value.origin for value in values.values()) or "literal"
        shown = formula.describe(lambda text: str(self._renamed(text)))
        known = [f"{v.name}={v.text}" for v in values.values() if not is_unknown(v.read())]
        return f"{shown}, with {', '.join(known)}" if known else shown

    def check(self, places: list[Place]) -> None:
        """Raises `Refused` if any guard has turned its value down."""
        errors = [
            self._explain(place.field, tag)
            for place in places
            for tag in place.slot.tags
            if tag.is_expression and tag.text.lstrip('"').startswith(INVALID)
        ]
        if errors:
            raise Refused(errors)

    def _explain(self, field: Field | None, refusal: Filled) -> ResourceError:
        """The reason behind a guard's short message, from reading the value by the same rules."""
        values = _inputs([refusal])
        origins = ", ".join(value.origin for value in values.values())
        texts = {name: value.read() for name, value in values.items()}
        try:
            if "on_oom" in refusal.text and (ceiling := self._written(CEILING.label)) is not None:
                Size(ceiling, CEILING).amount(texts)
            if field is not None and texts:
                whole = Formula(VALUE, text=Text((Ref(next(iter(texts))),)))
                formula = self._written(field.label)
                Size(whole if formula is None else formula, field).amount(texts)
        except ResourceError as error:
            error.problem += f" (from {origins})"
            return error
        what, _, remedy = refusal.text.strip('"').rpartition(": ")
        return ResourceError(f"{what}, from {origins}", remedy[:1].upper() + remedy[1:])

    def _written(self, label: str) -> Formula | None:
        return Formula.from_data(self._stored[label]) if label in self._stored else None

    def _renamed(self, text: Text) -> Text:
        return Text(
            tuple(
                part if isinstance(part, str) else Ref(self._scope[_INPUTS + part.name].name)
                for part in text.parts
            )
        )


def _inputs(tags: list[Filled]) -> dict[str, Value]:
    return {
        name.removeprefix(_INPUTS): value
        for tag in tags
        for name, value in tag.values.items()
        if name != "retries"
    }
