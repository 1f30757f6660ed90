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
from kfp_resources.sizing.errors import ResourceError, quote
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
        amount = parse_quantity(value) if self.slot.tags[-1].is_guard else None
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
        refused = [(p, tag) for p in places for tag in p.slot.tags if _is_refusal(tag)]
        errors: dict[tuple[str, str], ResourceError] = {}
        for place, tag in reversed(refused):
            error = self._explain(place, tag)
            errors[error.problem, str(error.field).replace(" request", " limit")] = error
        if errors:
            raise Refused(list(errors.values())[::-1])

    def _explain(self, place: Place, refusal: Filled) -> ResourceError:
        """The reason behind a refusal, from reading the value by the same rules."""
        values = _inputs([refusal])
        origins = ", ".join(value.origin for value in values.values())
        texts = {name: value.read() for name, value in values.items()}
        try:
            ceiling = self._written(CEILING.label)
            if ceiling is not None and all(ref.name in texts for ref in ceiling.refs()):
                Size(ceiling, CEILING).amount(texts)
            if place.field is not None and texts:
                whole = Formula(VALUE, text=Text((Ref(next(iter(texts))),)))
                formula = self._written(place.label)
                Size(whole if formula is None else formula, place.field).amount(texts)
        except ResourceError as error:
            error.problem += f" (from {origins})"
            return error
        if not refusal.text.startswith(INVALID):
            problem = f"{', '.join(map(quote, texts.values()))} (from {origins}) does not fit here"
            return ResourceError(problem, "Write a whole number such as 2", field=place.label)
        what, _, remedy = refusal.text.rstrip(". ").rpartition(": ")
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


def _is_refusal(tag: Filled) -> bool:
    return tag.is_guard and tag.text.startswith((INVALID, "-"))


def _inputs(tags: list[Filled]) -> dict[str, Value]:
    return {
        name.removeprefix(_INPUTS): value
        for tag in tags
        for name, value in tag.values.items()
        if name != "retries"
    }
