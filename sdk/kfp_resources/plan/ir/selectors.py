"""What the driver's CEL makes of one input of a task."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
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
        return _evaluate(value, selector, *made_from)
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


def _evaluate(value: TypedValue, selector: str, task: TaskFormulas, output: str) -> TypedValue:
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
            selected = _select(selector, data, lambda: task.value(output, texts))
    except ResourceError as error:
        return replace(result, refusal=error)
    result.text = as_text(plain(selected))
    result.type = STRING if isinstance(selected, str) else ""
    return result


def _select(selector: str, data: object, from_formulas: Callable[[], object]) -> object:
    """The value comes from the CEL. Under KFP 1.8 the formulas in its comment may stand in."""
    if not cel.has_library():
        return from_formulas()
    try:
        return cel.select(selector, data)
    except ResourceError:
        from_formulas()  # Their words for the same refusal have room to say more.
        raise
