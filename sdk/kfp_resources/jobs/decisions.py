"""Where a job's sizes and placement come from, for the plan."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import NamedTuple

from kfp_resources.jobs import slots
from kfp_resources.kube.api import Data
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.kubernetes import under_ceiling
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Unknown


class Decision(NamedTuple):
    """The value of one field.

    Attributes:
        kind: As in a slot, such as ``limits cpu``.
        inputs: The names of the run-time values that it uses.
        notes: The branches taken, and what the policy did.
    """

    kind: str
    label: str
    value: str
    inputs: list[str]
    notes: list[str]


def decisions(
    outline: Data, known: slots.Values, unknown: Callable[[list[str]], str]
) -> list[Decision]:
    """Each run-time field that is not free text, and each literal that its author did not write.

    See `slots.fill` for `known` and `unknown`.
    """
    found: list[Decision] = []

    def decide(kind: str, label: str, formula: Formula) -> str:
        inputs = list(dict.fromkeys(ref.name for ref in formula.refs()))
        notes: list[str] = []
        if missing := [name for name in inputs if name not in known]:
            value = unknown(missing)
        else:
            with slots.within(label):
                value, notes = _explained(kind, formula, known, outline.get("ceiling", {}))
        if kind not in ("argument", "text"):
            found.append(Decision(kind, label, value, inputs, notes))
        return Unknown(value)

    slots.replace_slots(outline, decide)
    for kind, label, value, note in outline.get("notes", []):
        if same := [each for each in found if each.label == label]:
            same[0].notes.append(note)
        else:
            found.append(Decision(kind, label, value, [], [note]))
    return found


def _explained(
    kind: str, formula: Formula, values: slots.Values, ceiling: Data
) -> tuple[str, list[str]]:
    if field := slots.size_field(kind):
        resource = kind.partition(" ")[2]
        size = Size(formula, under_ceiling(field, resource, ceiling.get(resource)))
        return size.resolve(values), size.branches(values)
    value = slots.read(kind, formula, values)
    return value if isinstance(value, str) else json.dumps(value), slots.pick(formula, values)[1]
