"""What a sizing step would output. It goes through the code that the step runs."""

from __future__ import annotations

from dataclasses import replace

from kfp_resources.errors import ResourceError
from kfp_resources.plan.ir.values import Inputs, TypedValue, parameters
from kfp_resources.plan.model import Problem
from kfp_resources.plan.settings import Json
from kfp_resources.plan.values import Value, describe
from kfp_resources.programs.sizing_step import FORMULAS_INPUT, TaskFormulas
from kfp_resources.sizing.formula import VALUE, Formula

# How the compiler's first release exposed sizes: each output's resource and divisor.
_BARE_NUMBERS = {"cores": ("cpu", "1"), "millicores": ("cpu", "1m"), "bytes": ("memory", "1")}


def is_sizing_step(name: str, component: Json) -> bool:
    return name.startswith("sizes-for-") and FORMULAS_INPUT in parameters(component)


def work_out(inputs: Inputs, outputs: dict[str, Value]) -> list[Problem]:
    """Fills in the outputs as far as the inputs are known, and says why the step would fail."""
    task = TaskFormulas.parse(inputs[FORMULAS_INPUT].read())
    numbers = {name: _BARE_NUMBERS[name] for name in outputs if name in _BARE_NUMBERS}
    for name, (resource, divisor) in numbers.items():
        key = f"{resource}_limit" if f"{resource}_limit" in task.formulas else f"{resource}_request"
        task = replace(task, variables={**task.variables, name: (key, divisor)})
    texts = {k: None if v.is_unset else v.read(needed=True) for k, v in inputs.items()}
    sizes, errors = {}, []
    for key in dict.fromkeys([*task.formulas, *outputs]):
        own, formulas = task.formulas.get(key), [task.formulas[part] for part in task.parts(key)]
        if own is not None and not any(inputs[ref.name].is_unset for ref in own.refs()):
            formulas = [own]  # Only an unset request falls back on its limit.
        used = [inputs[ref.name] for formula in formulas for ref in formula.refs()]
        missing = [value.name for value in used if value.text is None]
        size = sizes[key] = TypedValue("output", missing[0] if missing else key)
        size.derivation = "" if own is None else _derivation(own, inputs)
        try:
            if not missing:
                is_bare = key in numbers
                size.text = (
                    str(task.number(key, texts) or "") if is_bare else task.resolve(key, texts)
                )
        except ResourceError as error:
            errors.append(error)
    errors += task.errors({key: size.text for key, size in sizes.items() if size.text is not None})
    for key, size in sizes.items():
        size.has_failed = bool(errors) or any(value.has_failed for value in inputs.values())
        outputs[key] = size
    return [Problem.of(task.step, error) for error in errors]


def _derivation(formula: Formula, inputs: Inputs) -> str:
    """Such as ``parameter memory``, or ``n * 2Gi, with n=3``."""
    operands = {ref.name: inputs[ref.name] for ref in formula.refs()}
    if formula.operator == VALUE and not formula.unit and len(formula.text.parts) == 1:
        return next((value.origin for value in operands.values()), "literal")
    return describe(formula, operands)
