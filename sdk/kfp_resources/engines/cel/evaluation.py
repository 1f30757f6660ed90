"""Evaluates a selector as the driver would, with Google's CEL library."""

from __future__ import annotations

import json
from decimal import Decimal
from functools import cache, lru_cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from packaging.version import Version

from kfp_resources.engines.cel.reading import INPUT
from kfp_resources.engines.cel.syntax import Cannot
from kfp_resources.errors import ResourceError

_MISSING_KEY = 'NOT_FOUND: Key not found in map : "'


@cache
def has_library() -> bool:
    """It comes only with the distribution for KFP 2, and aborts Python with an older protobuf."""
    return bool(find_spec("cel_expr_python")) and Version(version("protobuf")) >= Version("4.22")


def check(selector: str) -> str:
    """Returns a selector that `select` can evaluate. The library nests less deep than the driver.

    Raises:
        Cannot: If it is nested too deep.
    """
    try:
        _compile(selector)
    except RuntimeError as error:
        if "recursion" not in str(error):
            raise
        raise Cannot("its CEL is nested too deep") from None
    return selector


def select(selector: str, value: object) -> Any:
    """What a selector makes of a value.

    Raises:
        ResourceError: With the reason that the driver would fail for.
    """
    try:
        result = _compile(selector).eval(data={INPUT: _string_value(value)})
    except RuntimeError as error:
        raise ResourceError(f"its selector is not valid: {error}", "Compile it again") from None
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
