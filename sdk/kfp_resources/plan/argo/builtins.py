"""The operators and functions that our expressions call, as Go computes them."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Context, Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.grammar import GAP, GAP_IN_PYTHON
from kfp_resources.sizes.text import WHITE_SPACE

_LONGEST_TEXT = 2**22
_MOST_PIECES = 2**17
_EXACT = Context(prec=40)  # Two doubles have 34 digits between them.


@lru_cache(maxsize=256)
def _regex(go_pattern: str) -> re.Pattern[str]:
    # Python's "$" would also match before a final newline.
    return re.compile(re.sub(r"\$$", r"\\Z", go_pattern).replace(GAP, GAP_IN_PYTHON))


def _regex_find(pattern: str, text: str) -> str:
    match = _regex(pattern).search(text)
    return match[0] if match else ""


def _regex_remove(pattern: str, text: str, replacement: str) -> str:
    if replacement:
        raise ValueError
    return _regex(pattern).sub("", text)


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, list) or (isinstance(a, str) and len(a) + len(b) > _LONGEST_TEXT):
        raise OverflowError
    return a + b


def _divide(a: float, b: float) -> float:
    if b != 0:
        return a / b
    return math.nan if a == 0 or math.isnan(a) else math.copysign(math.inf, a) * math.copysign(1, b)


def _multiply_decimals(a: str | float, b: str | float) -> float:
    return float(_EXACT.multiply(Decimal(repr(float(a))), Decimal(repr(float(b)))))


def _from_json(text: str) -> object:
    try:
        return json.loads(text, parse_int=float, parse_constant=int)
    except ValueError:
        return None


def _to_json(value: Any) -> str:
    pieces = list(islice(_json_pieces(value), _MOST_PIECES))
    if len(pieces) == _MOST_PIECES or sum(map(len, pieces)) > _LONGEST_TEXT:
        raise OverflowError
    return re.sub("[<>&\u2028\u2029]", lambda m: f"\\u{ord(m[0]):04x}", "".join(pieces))


def _json_pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        brackets = "{}" if isinstance(value, dict) else "[]"
        yield brackets[0]
        for i, item in enumerate(sorted(value) if isinstance(value, dict) else value):
            yield "," if i else ""
            yield from _json_pieces(item)
            if isinstance(value, dict):
                yield ":"
                yield from _json_pieces(value[item])
        yield brackets[1]
    elif not isinstance(value, float):
        yield json.dumps(value, ensure_ascii=False)
    elif value == 0 or 1e-6 <= abs(value) < 1e21:
        yield f"{Decimal(repr(value)).normalize(_EXACT):f}"
    else:
        yield repr(value).replace("e-0", "e-")


OPERATORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": _add,
    "-": operator.sub,
    "*": lambda a, b: float(a) * float(b),
    "/": _divide,
    "%": lambda a, b: int(a) % int(b),
    "**": math.pow,
    **COMPARISONS,
    "[]": operator.getitem,
    "in": lambda item, items: item in items,
    "matches": lambda text, pattern: bool(_regex(pattern).search(text)),
    "contains": operator.contains,
    "endsWith": str.endswith,
}

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "asFloat": float,
    "asInt": int,
    "len": len,
    "toJson": _to_json,
    "sprig.ceil": lambda x: float(math.ceil(x)) if math.isfinite(x) else x,
    "sprig.fromJson": _from_json,
    "sprig.kindIs": lambda kind, value: isinstance(value, {"map": dict, "string": str}[kind]),
    "sprig.lower": str.lower,
    "sprig.min": min,
    "sprig.minf": lambda a, b: math.nan if math.isnan(a + b) else min(a, b),
    "sprig.mulf": _multiply_decimals,
    "sprig.regexFind": _regex_find,
    "sprig.regexMatch": lambda pattern, text: bool(_regex(pattern).search(text)),
    "sprig.regexReplaceAll": _regex_remove,
    "sprig.toString": lambda whole: str(operator.index(whole)),
    "sprig.trim": lambda text: text.strip(WHITE_SPACE),
    "sprig.trunc": lambda length, text: text[:length],
    "sprig.trimSuffix": lambda suffix, text: text.removesuffix(suffix),
}
