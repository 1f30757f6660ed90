"""Conditions and loops, as Argo reads them."""

from __future__ import annotations

import json
import re

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import Number, plain_numbers, to_json
from kfp_resources.plan.argo.tags import substitute
from kfp_resources.plan.tasks import Comparison, Round
from kfp_resources.plan.values import Json, Scope, Value, is_unknown
from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.text import Unknown

_ITEM_TAG = re.compile(r"\{\{\s*(item(?:\.[^{}\s]+)?)\s*\}\}")
_AS_KFP_WRITES = re.compile(r'"(.*)" (==|!=) "(.*)"|([^<>]*?) ([<>]=?) ([^<>]*)', re.DOTALL)
_NUMBER = re.compile(r"\s*-?([0-9]+[.]?[0-9]*|[.][0-9]+)\s*")


def decide(when: str, scope: Scope, needed: bool) -> bool | Unknown:
    """Whether a task runs; or the condition as text, if that cannot be told yet."""
    match = _AS_KFP_WRITES.fullmatch(when)
    if not match:
        return Unknown(substitute(when, scope))
    parts = [part for part in match.groups() if part is not None]
    left, comparison, right = substitute(parts, scope, needed)
    shown = f"{left} {comparison} {right}"
    if is_unknown([left, right]):
        return Unknown(shown)
    if match[2]:
        if re.search("[\"']", left + right):
            raise ResourceError(
                f"Argo cannot read the condition {quote(shown)}", "Keep quotes out of its values"
            )
        return COMPARISONS[comparison](left, right)
    if not (_NUMBER.fullmatch(left) and _NUMBER.fullmatch(right)):
        raise ResourceError(
            f"the condition {quote(shown)} does not compare two numbers",
            "Use plain decimals, or compare text with == or !=",
        )
    return COMPARISONS[comparison](float(left), float(right))


def comparisons(when: str) -> list[Comparison]:
    """A condition that compares a value with a literal; nothing for any other."""
    if not (match := _AS_KFP_WRITES.fullmatch(when)):
        return []
    left, sign, right = (part for part in match.groups() if part is not None)
    if "{{" in right or not (match[2] or _NUMBER.fullmatch(right)):
        return []
    return [Comparison(left, sign, right if match[2] else float(right))]


def rounds(task: Json, scope: Scope, needed: bool) -> list[Round] | None:
    """The rounds of a task's loop; None if it has no loop."""
    if task.get("withItems"):
        return list(map(_round, substitute(task["withItems"], scope, needed)))
    if not task.get("withParam"):
        return None
    text = substitute(task["withParam"], scope, needed)
    if is_unknown(text):
        names = _ITEM_TAG.findall(str(task))
        return [Round(text, {name: Value("loop", name, text) for name in names})]
    try:
        items = json.loads(text, parse_float=Number, parse_constant=int)
    except (ValueError, RecursionError):
        items = None
    if not isinstance(items, list):
        raise ResourceError(
            f"the loop runs over {quote(text)}, which is not a JSON list",
            'Write one such as ["1Gi", "2Gi"], with double quotes',
        )
    return list(map(_round, items))


def _round(item: object) -> Round:
    texts = {"item": item if isinstance(item, str) else _json(item)}
    for key, value in item.items() if isinstance(item, dict) else ():
        text = _json(value)
        # Argo strips a field's quotes but leaves its escapes.
        texts[f"item.{key}"] = type(text)(text[1:-1]) if text[0] == '"' else text
    variables = {name: Value("loop", name, text) for name, text in texts.items()}
    return Round(item if is_unknown(item) else plain_numbers(item), variables)


def _json(data: object) -> str:
    return Unknown(to_json(data)) if is_unknown(data) else to_json(data)
