"""What a sizing step would output. It goes through the code that the step runs."""

from __future__ import annotations

from dataclasses import replace

from kfp_resources.errors import ResourceError
from kfp_resources.plan.ir.origins import worked_out
from kfp_resources.plan.ir.values import Inputs, TypedValue, parameters
from kfp_resources.plan.model import Problem
from kfp_resources.plan.values import Json, Value
from kfp_resources.pod.sizing_step import FORMULAS_INPUT, TaskFormulas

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
        size = sizes[key] = worked_out(task, key, inputs)
        try:
            if missing := _missing(task, key, inputs):
                size.name = missing[0]
            elif key in numbers:
                size.text = str(task.number(key, texts) or "")
            else:
                size.text = task.resolve(key, texts)
        except ResourceError as error:
            errors.append(error)
    errors += task.errors({key: size.text for key, size in sizes.items() if size.text is not None})
    for size in sizes.values():
        if errors and task.deferred:  # The task may be skipped, and then nothing fails.
            size.refusal = errors[0]
        else:
            size.has_failed |= bool(errors)
    outputs |= sizes
    return [] if task.deferred else [Problem.of(task.step, error) for error in errors]


def _missing(task: TaskFormulas, output: str, inputs: Inputs) -> list[str]:
    """The names of the unknown values that an output needs."""

    def used(keys: list[str]) -> list[TypedValue]:
        return [inputs[ref.name] for key in keys for ref in task.formulas[key].refs()]

    values = used(task.parts(output))
    if output in task.formulas and not any(value.is_unset for value in used([output])):
        values = used([output])  # Only an unset request falls back on its limit.
    return [value.name for value in values if value.text is None]
