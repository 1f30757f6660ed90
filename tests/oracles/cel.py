"""Evaluates a selector as KFP's driver would, with Google's CEL library for C++.

The library aborts Python under the protobuf of KFP 1.8, so it is imported on first use. It parses
only 32 levels deep, where the driver's parses 250.
"""

from __future__ import annotations

import json
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from kfp_resources.errors import ResourceError

INPUT = "string_value"
_MISSING_KEY = 'NOT_FOUND: Key not found in map : "'


def select(selector: str, value: object) -> Any:
    """What a selector makes of a value.

    Raises:
        ResourceError: With the reason that the driver would fail for.
    """
    result = _compile(selector).eval(data={INPUT: _string_value(value)})
    if result.type().name() != "ERROR":
        return result.plain_value()
    reason: str = result.value()
    is_refusal = reason.startswith(_MISSING_KEY)
    raise ResourceError(reason[len(_MISSING_KEY) : -1] if is_refusal else reason)


def _string_value(value: object) -> str:
    """The driver writes a number with no exponent."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return format(Decimal(repr(float(value))), "f").removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


@lru_cache(maxsize=256)
def _compile(selector: str) -> Any:
    return _environment().compile(selector)


@cache
def _environment() -> Any:
    from cel_expr_python import cel

    def parse_json(text: str) -> object:
        return json.loads(text, parse_int=float)

    overload = cel.Overload("parse_json", cel.Type.DYN, [cel.Type.STRING], impl=parse_json)
    return cel.NewEnv(
        variables={INPUT: cel.Type.STRING}, functions=[cel.FunctionDecl("parseJson", [overload])]
    )
