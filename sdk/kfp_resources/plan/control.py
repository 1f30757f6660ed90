"""Conditions and loops, as Argo reads them."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.documents import Number, to_json
from kfp_resources.plan.model import is_unknown
from kfp_resources.plan.scope import Scope, Value, substitute
from kfp_resources.sizing.errors import ResourceError, quote

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_AS_KFP_WRITES = re.compile(r'"(.*)" (==|!=) "(.*)"|([^<>]*?) ([<>]=?) ([^<>]*)', re.DOTALL)
_NUMBER = re.compile(r"\s*-?([0-9]+[.]?[0-9]*|[.][0-9]+)\s*")


def decide(when: str, scope: Scope, needed: bool) -> bool | str:
    """Whether a task runs; or the condition as text, if that cannot be told yet."""
    match = _AS_KFP_WRITES.fullmatch(when)
    if not match:
        return str(substitute(when, scope))
    parts = [part for part in match.groups() if part is not None]
    left, comparison, right = substitute(parts, scope, needed)
    shown = f"{left} {comparison} {right}"
    if is_unknown(shown):
        return shown
    if match[2]:
        if re.search("[\"']", left + right):
            raise ResourceError(
                f"Argo cannot read the condition {quote(shown)}", "Keep quotes out of its values"
            )
        return bool(_COMPARISONS[comparison](left, right))
    if not (_NUMBER.fullmatch(left) and _NUMBER.fullmatch(right)):
        raise ResourceError(
            f"the condition {quote(shown)} does not compare two numbers",
            "Use plain decimals, or compare text with == or !=",
        )
    return bool(_COMPARISONS[comparison](float(left), float(right)))


def loop_items(task: Mapping[str, Any], scope: Scope, needed: bool) -> list[Any] | str | None:
    """A loop's items; the marker, if they are not yet known; None if the task is no loop."""
    if task.get("withItems"):
        return list(substitute(task["withItems"], scope, needed))
    if not task.get("withParam"):
        return None
    text: str = substitute(task["withParam"], scope, needed)
    if is_unknown(text):
        return text
    try:
        items = json.loads(text, parse_float=Number, parse_constant=int)
    except (ValueError, RecursionError):
        items = None
    if not isinstance(items, list):
        raise ResourceError(
            f"the loop runs over {quote(text)}, which is not a JSON list",
            'Write one such as ["1Gi", "2Gi"], with double quotes',
        )
    return items


def item_scope(item: Any) -> dict[str, Value]:
    """The variables for one round of a loop."""
    scope = {"item": Value("loop", "item", item if isinstance(item, str) else to_json(item))}
    for key, value in item.items() if isinstance(item, dict) else ():
        text = to_json(value)
        # Argo strips a field's quotes but leaves its escapes.
        scope[f"item.{key}"] = Value("loop", f"item.{key}", text[1:-1] if text[0] == '"' else text)
    return scope


def unknown_item_scope(task: Mapping[str, Any], marker: str) -> dict[str, Value]:
    return {name: Value("loop", name, marker) for name in _item_variables(task)}


def _item_variables(task: Mapping[str, Any]) -> Iterator[str]:
    yield from re.findall(r"\{\{\s*(item(?:\.[^{}\s]+)?)\s*\}\}", str(task))
