"""Builds `when` and `lookup`. A choice that no run-time value decides is made at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing.dimensions import type_choice, type_condition
from kfp_resources.sizing.formula import LOOKUP, WHEN, Formula, condition, operand, quantity
from kfp_resources.sizing.outcomes import is_plain, map_outcomes
from kfp_resources.sizing.text import WHITE_SPACE, Text


def when(test: object, then: object, otherwise: object) -> Formula:
    """One of two values.

    >>> when(quantity("70") > 30, 8, 1) * "32Gi"
    8 * 32Gi
    """
    checked, first, second = condition(test), _branch(then), _branch(otherwise)
    typed = type_condition(checked)
    if any(checked.refs()):
        return Formula(WHEN, (checked, first, second))
    return first if typed.holds({}) else second


def lookup(key: object, table: Mapping[Any, object], default: object = None) -> Formula:
    """The value in a table's row.

    >>> lookup("70b", {"8b": "l4", "70b": "h100"})
    h100
    """
    if not isinstance(table, Mapping) or not table:
        remedy = "Write a dict with at least one row, such as {'8b': 1, '70b': 8}"
        raise ResourceError(f"{quote(table)} is no table for lookup()", remedy)
    if all(isinstance(each, bool) for each in table):  # Each KFP has its own spelling of these.
        return when(key, table.get(True, default), table.get(False, default))
    if not is_plain(keys := quantity(key)):
        remedy = "Look up a parameter, an output or a loop item, or compare the formula in when()"
        raise ResourceError(f"the formula {keys!s} cannot be a key for lookup()", remedy)
    rows = {_key_text(each): _branch(value) for each, value in table.items()}
    if len(rows) < len(table):
        raise ResourceError(f"two keys of {quote(list(table))} are the same as text", "Keep one")
    cells = [cell for text, value in rows.items() for cell in (quantity(text), value)]
    fallback = None if default is None else _branch(default)

    def row_for(one_key: Formula) -> Formula:
        formula = Formula(LOOKUP, (one_key, fallback, *cells))
        return formula if one_key.text.refs else type_choice(formula, quantity).pick({})

    return map_outcomes(keys, row_for)


def _key_text(key: object) -> str:
    if type(key) is bool or not isinstance(key, str | int | float) or Text.of(key).refs:
        problem = f"{quote(str(Text.of(key)))} cannot be a key in the table of lookup()"
        raise ResourceError(problem, "Use literal text or numbers, or only True and False")
    is_whole = isinstance(key, float) and key.is_integer()
    return str(int(key) if is_whole else key).strip(WHITE_SPACE)


def _branch(value: object) -> Formula:
    if value is None or type(value) in (list, tuple, dict, set):
        remedy = "Give a size, a formula or text; for a pair, choose each half by itself"
        raise ResourceError(f"{quote(value)} is nothing that when() or lookup() can give", remedy)
    return operand(value)
