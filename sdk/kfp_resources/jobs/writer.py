"""Turns the user's values into an outline's: literals are read now, and the rest become slots."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from numbers import Number
from os import PathLike
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs import slots
from kfp_resources.sizing.dimensions import type_formula
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.formula import VALUE, Formula, quantity
from kfp_resources.sizing.grammar import BYTES, CORES
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text

# What KFP and Argo fill in with the run's identity; dsl.RUN_ID_PLACEHOLDER is one of these.
_RUN_PLACEHOLDER = re.compile(
    r"(\{\{(?:workflow\.(?:uid|name|namespace)|pod\.name|\$\.pipeline_\w+)\}\})"
)


class Writer:
    """Writes one job's values, and remembers which run-time values they use.

    Attributes:
        inputs: The name that each run-time value has in the outline.
        run_time_fields: The kind, label and formula of each slot.
    """

    def __init__(self) -> None:
        self.inputs: dict[Ref, str] = {}
        self.run_time_fields: list[tuple[str, str, Formula]] = []
        self._places: list[str] = []

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Names a place, in errors raised inside and in those that its slots raise later."""
        self._places.append(place)
        try:
            with slots.within(place):
                yield
        finally:
            self._places.pop()

    def value(self, kind: str, label: str, value: object) -> Any:
        """A literal as the manifest needs it, or a slot."""
        with self.at(label):
            formula = _formula(value)
            if not any(formula.refs()):
                return slots.read(kind, formula, {})
            _check_type(kind, formula)
            place = ", ".join(filter(None, self._places))
        self.run_time_fields.append((kind, place, formula))
        stored = formula.to_data(lambda ref: self.inputs.setdefault(ref, str(len(self.inputs))))
        return {slots.SLOT: [kind, place, stored]}

    def optional(self, kind: str, label: str, value: object) -> Any:
        return None if value is None else self.value(kind, label, value)

    def each(self, kind: str, label: str, values: object) -> list[Any]:
        return [self.value(kind, label, value) for value in as_list(values, label)]


def pairs(items: list[list[Any]]) -> dict[str, Any]:
    """A mapping whose keys may be slots."""
    if all(isinstance(key, str) for key, _ in items):
        return slots.mapping(items)
    return {slots.PAIRS: items}


def without_empty(**fields: Any) -> dict[str, Any]:
    """The fields that are set and not empty."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def as_list(value: object, field: str) -> Sequence[Any]:
    if value is None or isinstance(value, list | tuple):
        return value or []
    remedy = "Write a list, whose items may be run-time values"
    if field in ("command", "args"):
        remedy = "Write ['python', 'train.py'] or, for a shell, ['sh', '-c', 'a && b']"
    raise ResourceError(f"{quote(value)} is not a list", remedy, field=field)


def as_mapping(value: object, field: str) -> Mapping[Any, Any]:
    if value is None or isinstance(value, Mapping):
        return value or {}
    raise ResourceError(
        f"{quote(value)} is not a mapping", "Write one as in {'name': 'value'}", field=field
    )


def as_flag(value: object, field: str) -> bool:
    if isinstance(value, bool):
        return value
    raise ResourceError(f"{quote(value)} is not true or false", "Write one of them", field=field)


def _formula(value: object) -> Formula:
    if isinstance(value, timedelta):
        return quantity(value.total_seconds())
    if isinstance(value, Formula):
        return value
    text = Text.of(value)
    is_run_time = len(text.parts) == len(text.refs) == 1
    if not is_run_time and not isinstance(value, str | Number | PathLike | Text):
        raise ResourceError(
            f"{quote(value)} is not a single value",
            "Write text or a number, or pass one of a step's outputs",
        )
    parts: list[str | Ref] = []
    for part in text.parts:
        if isinstance(part, Ref):
            parts.append(part)
        else:
            pieces = enumerate(_RUN_PLACEHOLDER.split(part))
            parts += [Ref(piece) if i % 2 else piece for i, piece in pieces if piece]
    return quantity(Text(tuple(parts)))


def _check_type(kind: str, formula: Formula) -> None:
    """Refuses a formula that no run-time value could give a meaning."""
    if field := slots.size_field(kind):
        Size(formula, field)
    elif formula.operator != VALUE:
        try:
            type_formula(formula, Field("", CORES))
        except ResourceError:
            type_formula(formula, Field("", BYTES))
