"""Turns the user's values into an outline's: literals are read now, and the rest become slots."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from numbers import Number
from os import PathLike
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import Boolean
from kfp_resources.jobs import slots
from kfp_resources.jobs.shapes import SHAPES, as_list, conform
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import VALUE, Formula, is_plain, map_outcomes, outcomes, quantity
from kfp_resources.sizes.mark import Mark, Place, RunTimeDevice
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import ExactNumber, Size
from kfp_resources.sizes.text import Ref, Text

# What KFP and Argo fill in with the run's identity; dsl.RUN_ID_PLACEHOLDER is one of these.
_RUN_PLACEHOLDER = re.compile(
    r"(\{\{(?:workflow\.(?:uid|name|namespace)|pod\.name|\$\.pipeline_\w+)\}\})"
)
_WORKSPACE = "{{$.workspace_path}}"  # KFP 2's dsl.WORKSPACE_PATH_PLACEHOLDER.


class Writer:
    """Writes one job's values, and remembers which run-time values they use.

    Attributes:
        inputs: The name that each run-time value has in the outline.
    """

    def __init__(self) -> None:
        self.inputs: dict[Ref, str] = {}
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
        stored = formula.to_data(self._name)
        return {slots.SLOT: [kind, place, stored]}

    def optional(self, kind: str, label: str, value: object) -> Any:
        return None if value is None else self.value(kind, label, value)

    def each(self, kind: str, label: str, values: object) -> list[Any]:
        return [self.value(kind, label, value) for value in as_list(values, label)]

    def setting(self, name: str, given: object) -> Any:
        """One of `SHAPES`: written out with any run-time values in it, or all one value."""
        if is_one_value(given):
            return self.value(name, name, given)
        return conform(SHAPES[name], given, name, self.value, pairs)

    def mark(self, role: str, asked: Mark) -> dict[str, Any]:
        """A role's sizes, each of them checked."""
        fields: list[tuple[str, str, object]] = []
        for section, sizes in (("requests", asked.requests), ("limits", asked.limits)):
            for name, size in sizes.items():
                if isinstance(name, RunTimeDevice):
                    fields.append(("vendor", "", name.formula))
                fields.append((*slots.kind_and_label(Place(section, name)), size))
        if asked.shm is not None:
            fields.append(("limits memory", "shm", asked.shm))
        for kind, label, value in fields:
            with slots.within(label):
                _check_type(kind, _formula(value))
        Policy().apply(asked)  # Checks the GPU type.
        return {slots.MARK: marks.dump(asked, name_of=self._name), "role": role}

    def _name(self, ref: Ref) -> str:
        """Its own where possible, so that messages can show it. A dict's fields share one."""
        whole = replace(ref, path=())
        is_free = (
            re.fullmatch(r"[A-Za-z][-.\w]*", str(whole)) and str(whole) not in self.inputs.values()
        )
        return self.inputs.setdefault(whole, str(whole if is_free else len(self.inputs)))


def is_one_value(given: object) -> bool:
    """Whether it is a formula or a run-time value, rather than a list or a mapping of them."""
    if isinstance(given, Mapping | list | tuple) or hasattr(type(given), "to_dict"):
        return False
    return isinstance(given, Formula) or bool(Text.of(given).refs)


def pairs(items: list[list[Any]]) -> dict[str, Any]:
    """A mapping whose keys may be slots."""
    if all(isinstance(key, str) for key, _ in items):
        return slots.mapping(items)
    return {slots.PAIRS: items}


def without_empty(**fields: Any) -> dict[str, Any]:
    """The fields that are set and not empty."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def as_flag(value: object, field: str) -> bool:
    if isinstance(value, bool | Boolean):
        return str(value).lower() == "true"
    raise ResourceError(f"{quote(value)} is not true or false", "Write one of them", field=field)


def _formula(value: object) -> Formula:
    if isinstance(value, timedelta):
        return quantity(value.total_seconds())
    if isinstance(value, Formula):
        return map_outcomes(value, _with_run_identity)
    text = Text.of(value)
    is_run_time = len(text.parts) == len(text.refs) == 1
    if not is_run_time and not isinstance(value, str | Number | PathLike | Text):
        raise ResourceError(
            f"{quote(value)} is not a single value",
            "Write text or a number, or pass one of a step's outputs",
        )
    return _with_run_identity(quantity(text))


def _with_run_identity(formula: Formula) -> Formula:
    """Makes a run-time value of each placeholder that the engine would fill in."""
    if formula.operator != VALUE:
        return formula
    parts: list[str | Ref] = []
    for part in formula.text.parts:
        if isinstance(part, Ref):
            parts.append(part)
        elif _WORKSPACE in part:
            raise ResourceError(
                "KFP mounts its workspace only in the pipeline's own steps, not in a job's workers",
                "Make a claim with kubernetes.CreatePVC, and give it to Mount(path, claim=...)",
            )
        else:
            pieces = enumerate(_RUN_PLACEHOLDER.split(part))
            parts += [Ref(piece) if i % 2 else piece for i, piece in pieces if piece]
    return Formula(VALUE, text=Text(tuple(parts)), unit=formula.unit)


def _check_type(kind: str, formula: Formula) -> None:
    """Refuses a formula that no run-time value could give a meaning, and any bad branch."""
    if field := slots.size_field(kind):
        Size(formula, field)
        return
    slots.numbered(formula)  # Checks the conditions.
    for outcome in outcomes(formula):
        if not any(outcome.refs()):
            slots.read(kind, outcome, {})
        elif not is_plain(outcome):
            ExactNumber(outcome, "")
