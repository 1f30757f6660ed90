"""What the driver's CEL makes of one input of a task."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from functools import lru_cache

from kfp_resources.engines import cel
from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.plan.ir.origins import worked_out
from kfp_resources.plan.ir.values import STRING, TypedValue, plain
from kfp_resources.plan.values import is_unknown, missing_field
from kfp_resources.pod.sizing_step import REFUSED, TaskFormulas, as_text

_FIELD = re.compile(r'parseJson\(string_value\)\["(.*)"\]')
_made_from = lru_cache(maxsize=256)(TaskFormulas.of_selector)  # A loop asks for each item.


def select(value: TypedValue, selector: str) -> TypedValue:
    """Applies KFP's selector for a field of a loop's item, or one of ours."""
    if match := _FIELD.fullmatch(selector):
        return _field(value, match[1])
    if made_from := _made_from(selector):
        return _evaluate(value, *made_from)
    if cel.literal(REFUSED) in selector:  # It only reports what the value's `refusal` says.
        return value
    return TypedValue("expression", quote(selector))


def _field(value: TypedValue, key: str) -> TypedValue:
    def pick(text: str) -> object:
        item = json.loads(text) if text.startswith("{") else text
        if not isinstance(item, dict) or key not in item:
            raise missing_field(item, key)
        return item[key]

    name = f"{value.name}.{key}"
    if value.text is None:
        return value.converted(name, lambda text: as_text(pick(text)))
    return TypedValue.of(value.kind, name, pick(value.text))


def _evaluate(value: TypedValue, task: TaskFormulas, output: str) -> TypedValue:
    if value.is_unset:
        problem = f"the driver cannot work out a size from the optional {value.origin}"
        raise ResourceError(problem, "Give it a value or a default")
    data = value.data(needed=True)
    inputs = {ref.name: value for formula in task.formulas.values() for ref in formula.refs()}
    result = replace(worked_out(task, output, inputs), refusal=value.refusal)
    if is_unknown(data):
        return result
    texts = dict.fromkeys(inputs, value.read())
    try:
        with blame(step=task.step):
            selected = task.value(output, texts)
    except ResourceError as error:
        return replace(result, refusal=error)
    result.text = as_text(plain(selected))
    result.type = STRING if isinstance(selected, str) else ""
    return result
