"""Says where a value came from that a selector or a sizing step works out."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from kfp_resources.errors import ResourceError
from kfp_resources.plan.ir.values import STRING, Inputs, TypedValue
from kfp_resources.plan.values import describe
from kfp_resources.pod.sizing_step import (
    LABEL,
    NODE_SELECTOR,
    QUANTITIES,
    TOLERATIONS,
    TaskFormulas,
)
from kfp_resources.sizes.formula import VALUE, Formula
from kfp_resources.sizes.text import Ref


def worked_out(task: TaskFormulas, output: str, inputs: Inputs) -> TypedValue:
    """An output with its type and origin but no text, named after a value that it waits for."""
    operands: Inputs = {}
    keys = [key for key in task.sources(output) if key in task.formulas]
    named = {key: _in_own_names(task.formulas[key], inputs, operands) for key in keys}
    task = replace(task, formulas={**task.formulas, **named})
    origins = {key: _origin(task, key, operands) for key in keys}
    labels = {k.removeprefix(LABEL): origins.pop(k) for k in keys if k.startswith(LABEL)}
    is_text = task.kinds.get(output, "string") == "string"
    return TypedValue(
        "output",
        next((name for name, value in operands.items() if value.text is None), output),
        type=STRING if is_text and output not in (NODE_SELECTOR, TOLERATIONS) else "",
        has_failed=any(value.has_failed for value in inputs.values()),
        is_checked=output in QUANTITIES,
        derivation="; ".join(origins.values() or labels.values()),
        label_origins=labels,
    )


def _origin(task: TaskFormulas, key: str, operands: Inputs) -> str:
    """Such as ``parameter memory``, or ``when(n > 3, 8, 1), with n=5; n > 3 is true``."""
    formula = task.formulas[key]
    used = {ref.name: operands[ref.name] for ref in formula.refs()}
    if formula.operator == VALUE and not formula.unit and len(formula.text.parts) <= 1:
        phrases = [next((value.origin for value in used.values()), "literal")]
    else:
        phrases = [describe(formula, used)]
    values = {name: value.text for name, value in used.items() if value.text is not None}
    with suppress(ResourceError):  # A value is unknown, or is refused where it is used.
        phrases += task.meaning(key).branches(values)
    return "; ".join(phrases)


def _in_own_names(formula: Formula, inputs: Inputs, operands: Inputs) -> Formula:
    """A formula over values as the user names them, each of which is added to `operands`."""

    def renamed(ref: Ref) -> Ref:
        value = inputs[ref.name]
        if ref.path:
            text = None
            with suppress(ResourceError):
                text = None if value.text is None else ref.read({ref.name: value.text})
            value = replace(value, name=".".join([value.name, *ref.path]), text=text)
        operands[value.name] = value
        return Ref(value.name)

    return formula.with_refs(renamed)
