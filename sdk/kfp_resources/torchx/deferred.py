"""Carries a job's run-time values past a backend, for steps that have no launcher.

A launcher fills in an outline's slots and then renders it. Here the order is the reverse: each
slot goes through the backend as an `Unknown`, and KFP's value is put back in its place after.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.jobs import slots
from kfp_resources.jobs.blueprint import Blueprint, Count
from kfp_resources.jobs.model import Job
from kfp_resources.jobs.outline import Outline
from kfp_resources.sizes.formula import ROUND_UP, VALUE, Formula, quantity
from kfp_resources.sizes.text import Unknown
from kfp_resources.trace.kfp1.manifests import CountAsText
from kfp_resources.trace.kfp1.values import is_run_time


class Deferred:
    """A job whose run-time values are set aside.

    Attributes:
        step: What to call the job's step.
        blueprint: The job, with an `Unknown` for each of them.
        is_sized: Whether any of them is a size or a count.
    """

    def __init__(self, job: Job) -> None:
        if is_run_time(job.name):
            raise ResourceError("it also names the step", "Use a literal", field="name")
        outline = Outline(job)
        self._placeholders = {name: ref.name for ref, name in outline.inputs.items()}
        self._fields: dict[str, tuple[str, str, Formula]] = {}  # By the text of its Unknown.
        self.step = outline.step
        self.blueprint = Blueprint.of(slots.replace_slots(outline.data, self._set_aside), {})
        self.is_sized = any(slots.size_field(kind) for kind, _, _ in self._fields.values())

    def restore(self, data: Any, key: str = "") -> Any:
        """Something made from `blueprint`, with KFP's placeholders and formulas back in it."""
        if isinstance(data, list):
            return [self.restore(item, key) for item in data]
        if isinstance(data, dict):
            return {name: self.restore(item, name) for name, item in data.items()}
        if not isinstance(data, Unknown):
            return data
        first, *addends = _terms(data)
        kind, label, formula = self._fields[str(first)]
        if not slots.size_field(kind):
            return _as_text(formula, label)
        for addend in addends:  # Each count is rounded up by itself, as it is in its own field.
            term = quantity(addend) if isinstance(addend, int) else self._fields[addend][-1]
            formula = _whole(formula) + _whole(term)
        return CountAsText(formula, label) if key == "value" else formula

    def _set_aside(self, kind: str, label: str, formula: Formula) -> Unknown:
        if kind in ("port", "seconds"):
            raise ResourceError(
                "this step takes no run-time value here",
                "Use a literal, or job_op(job_from_app(app))",
                field=label,
            )
        named = formula.with_refs(lambda ref: replace(ref, name=self._placeholders[ref.name]))
        unknown = Unknown(f"<value {len(self._fields)}>")
        self._fields[unknown] = kind, label, named
        return unknown


def _terms(count: Count) -> list[Count]:
    if isinstance(count, slots.UnknownSum):
        return [term for each in count.terms for term in _terms(each)]
    return [count]


def _whole(count: Formula) -> Formula:
    return count if count.operator == VALUE else count.round_up(1)


def _as_text(formula: Formula, label: str) -> str | CountAsText:
    if formula.operator == VALUE and not formula.unit:
        return formula.text.fill({ref.name: ref.name for ref in formula.refs()})
    if formula.operator == ROUND_UP and re.fullmatch("[0-9]+", str(formula.arguments[1])):
        return CountAsText(formula, label)
    raise ResourceError(
        f"Argo cannot write the formula {formula!s} as text",
        "End a count with .round_up(1), or use job_op(job_from_app(app))",
        field=label,
    )
