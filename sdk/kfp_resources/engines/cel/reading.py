"""Reads a selector's one input, or fields of it, as text and as numbers.

All of it comes from ``string_value``, which the driver sets for a value of any type.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from kfp_resources.engines.cel import text as texts
from kfp_resources.engines.cel.syntax import Cannot, first_of, let, literal, refuse
from kfp_resources.sizes.grammar import TOO_LARGE, is_byte_unit, unit_factor
from kfp_resources.sizes.terms import Operand
from kfp_resources.sizes.text import WHITE_SPACE, Ref, Text

Kind = Literal["integer", "number", "text", "bool", "unknown"]
Kinds = Callable[[Ref], Kind]

INPUT = "string_value"
SUBJECT = "why"  # The variable that starts each refusal: the step, the field and the value.
_NUMERIC = ("integer", "number")
_ENDS_OF_UNITS = ("b", "i", "ib")  # In f"{size}B", the value may hold the start of the unit.


@dataclass
class Scope:
    """The variables of a part of a selector that is evaluated whole or not at all.

    A value is read in the scope that first needs it, so a branch that is not taken cannot fail.
    """

    kinds: Kinds
    _names: dict[str, str] = field(default_factory=dict)
    _own: list[tuple[str, str]] = field(default_factory=list)
    _count: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def has_variables(self) -> bool:
        return bool(self._own)

    def branch(self) -> Scope:
        """A scope inside this one."""
        return replace(self, _names=dict(self._names), _own=[])

    def bind(self, value: str) -> str:
        """A name for a value. The same value gets the same name."""
        if value not in self._names and not value.isidentifier():
            self._names[value] = f"v{next(self._count)}"
            self._own.append((self._names[value], value))
        return self._names.get(value, value)

    def close(self, body: str) -> str:
        """An expression, with the variables that it needs from this scope."""
        for name, value in reversed(self._own):
            body = let(name, value, body)
        return body


class Reading(NamedTuple):
    """An operand, before its sign and size are checked.

    Attributes:
        number: CEL for a double.
        factor: What its unit multiplies that by; CEL if only the run tells the unit.
        unit: That unit, or None.
        text: The variable that holds it as typed, if it came as text.
    """

    number: str
    factor: float | str
    unit: str | None
    is_integer: bool = False
    text: str = ""


def fail(reason: str) -> str:
    """A refusal. `reason` goes on from the value, as in "is too large"."""
    return refuse(SUBJECT, literal(" " + reason))


def read_operand(operand: Operand, scope: Scope) -> Reading:
    """The number and unit of a value, or of an f-string over values."""
    grammar = operand.grammar
    refusal = fail(f"is not {grammar.example}")
    match _value_and_unit(operand):
        case (ref, suffix) if scope.kinds(ref) in _NUMERIC:
            number = _field(ref, "double") if ref.path else f"double({INPUT})"
            unit = suffix or operand.unit
            return Reading(number, unit_factor(unit), unit, scope.kinds(ref) == "integer")
        case (ref, ""):
            text = scope.bind(_as_text(ref, scope, is_quantity=True))
        case (ref, unit) if unit.lower() not in _ENDS_OF_UNITS:
            text = scope.bind(_as_text(ref, scope, is_quantity=True))
            number = f"{texts.is_number(text)} ? {texts.number_in(text)} : {refusal}"
            return Reading(number, unit_factor(unit), unit)
        case _:
            text = scope.bind(exact_text(operand.text, scope))
    number = f"{texts.is_quantity(text, grammar)} ? {texts.number_in(text)} : {refusal}"
    if not grammar.units:
        return Reading(number, 1.0, "", text=text)
    return Reading(number, texts.factor_in(text, grammar, operand.unit), None, text=text)


def _value_and_unit(operand: Operand) -> tuple[Ref, str] | None:
    """The parts of an operand that is one value, with or without a unit after it."""
    first, *rest = operand.text.parts
    if not isinstance(first, Ref) or len(operand.text.refs) > 1:
        return None
    suffix = "".join(map(str, rest)).strip(WHITE_SPACE)
    is_unit = all(map(str.isalpha, suffix)) and operand.grammar.accepts("1" + suffix)
    return (first, suffix) if is_unit else None


def has_byte_unit(reading: Reading, operand: Operand) -> bool | None:
    """None if only the run tells."""
    if reading.unit is not None:
        return is_byte_unit(reading.unit)
    return None if operand.grammar.byte_units else False


def in_range(number: str, factor: str, result: str) -> str:
    """`result`, unless the grammar would refuse an amount for its sign or its size."""
    amount = number if factor == "1.0" else f"{number} * {factor}"
    is_outside = f"{number} < 0.0 || {amount} >= {literal(float(TOO_LARGE))}"
    return first_of([(is_outside, fail("has a value that is negative or too large"))], result)


def exact_text(text: Text, scope: Scope) -> str:
    """A trimmed text whose values, being numbers or booleans, have no white space to trim."""
    if needs_trimming(text, scope):
        raise Cannot(f"CEL cannot trim {text}")
    parts = list(text.parts) or [""]
    if isinstance(parts[0], str):
        parts[0] = parts[0].lstrip(WHITE_SPACE)
    if isinstance(parts[-1], str):
        parts[-1] = parts[-1].rstrip(WHITE_SPACE)
    return " + ".join(literal(p) if isinstance(p, str) else _as_text(p, scope) for p in parts)


def needs_trimming(text: Text, scope: Scope) -> bool:
    return any(scope.kinds(ref) in ("text", "unknown") for ref in text.refs)


def untrimmed(text: Text, scope: Scope) -> str:
    """A variable that holds a text, perhaps with white space around it."""
    if len(text.parts) == 1 and text.refs:
        return scope.bind(_as_text(text.refs[0], scope))
    return scope.bind(exact_text(text, scope))


def _as_text(ref: Ref, scope: Scope, *, is_quantity: bool = False) -> str:
    if not ref.path:
        return INPUT
    # CEL writes a million as 1e+06, which the grammar reads but a table's key does not match.
    if is_quantity or scope.kinds(ref) in ("text", "bool"):
        return _field(ref, "string")
    cases = [
        ("type(x) == null_type", "'null'"),
        ("type(x) == list || type(x) == map", "'[...]'"),
        ("type(x) == double && x * x < 8e37 && x == double(int(x))", "string(int(x))"),
    ]
    return let("x", _field(ref), first_of(cases, "string(x)"))


def _field(ref: Ref, conversion: str = "") -> str:
    """A field of the input. Of two errors `||` gives the first, so ours replaces CEL's own."""
    keys = "".join(f"[{literal(key)}]" for key in ref.path)
    value = f"dyn(parseJson({INPUT}){keys})"  # Without dyn(), the driver guesses its type.
    value = f"{conversion}({value})" if conversion else value
    missing = fail(f"has no value for {ref}")
    return f"({missing} || size([{value}]) > 0 ? {value} : {conversion or 'dyn'}(0))"
