"""Quantities in CEL: reading them, and exact arithmetic on them.

It computes in doubles, which hold every whole number below 2**53. CEL's integers would reach
further, but fail on overflow where a double only rounds, as on Argo. A formula's literals are
folded into one fraction here, so ``x / 3 * 3`` leaves nothing to do.
"""

from __future__ import annotations

import math
import operator
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from kfp_resources.engines import cel_text
from kfp_resources.engines.cel_text import (
    BLANK,
    INPUT,
    SPACE,
    Cannot,
    Scope,
    fail,
    first_of,
    let,
    literal,
    matches,
)
from kfp_resources.sizes.formula import CLAMP, RATIO, ROUND_UP, Formula
from kfp_resources.sizes.grammar import (
    BINARY,
    DECIMAL,
    GAP,
    NUMBER,
    SIGNED_NUMBER,
    TOO_LARGE,
    Grammar,
    is_byte_unit,
    unit_factor,
)
from kfp_resources.sizes.text import WHITE_SPACE, Ref, Text

Chooser = Callable[[list[str]], str]
"""Writes a choice, given CEL for each of its branches."""

ENDS_IN_NUMBER = f"[0-9.]{BLANK}$"
_ENDS_OF_UNITS = ("b", "i", "ib")  # In f"{size}B", the value may hold the start of the unit.

# A double `x` as its digits over a power of ten. One with too many digits is scaled past 2**53
# instead, which marks it as inexact.
_POWERS_OF_TEN = literal([1.0, 1e1, 1e2, 1e3, 1e6, 1e9, 1e12])
_HUGE = literal(2.0**60)
_DIGITS = "double(int(x * d + 0.5))"
_AS_DECIMAL = (
    f"({_POWERS_OF_TEN}.map(d, x * d < 9e15 && {_DIGITS} / d == x, [{_DIGITS}, d])"
    f" + [[x * {_HUGE}, {_HUGE}]])[0]"
)


# Reading a quantity.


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


def read_quantity(value: Formula, grammar: Grammar, scope: Scope) -> Reading:
    """The number and unit of a run-time value, or of an f-string over some."""
    refusal = fail(f"is not {grammar.example}")
    match _value_and_unit(value.text, grammar):
        case (ref, suffix) if scope.kinds(ref) in ("integer", "number"):
            number = cel_text.field_of(ref, "double") if ref.path else f"double({INPUT})"
            unit = suffix or value.unit
            return Reading(number, unit_factor(unit), unit, scope.kinds(ref) == "integer")
        case (ref, ""):
            text = scope.bind(cel_text.as_text(ref, scope, is_quantity=True))
        case (ref, unit) if unit.lower() not in _ENDS_OF_UNITS:
            text = scope.bind(cel_text.as_text(ref, scope, is_quantity=True))
            is_number = matches(text, f"^{SPACE}{NUMBER}{SPACE}$")
            return Reading(f"{is_number} ? {_number_in(text)} : {refusal}", unit_factor(unit), unit)
        case _:
            text = scope.bind(cel_text.exact_text(value.text, scope))
    is_quantity = matches(text, f"^{SPACE}{NUMBER}{GAP}({grammar.units}){SPACE}$")
    number = f"{is_quantity} ? {_number_in(text)} : {refusal}"
    if not grammar.units:
        return Reading(number, 1.0, "", text=text)
    return Reading(number, _factor_in(text, grammar, value.unit), None, text=text)


def number_if_any(text: str, needs_trimming: bool) -> str:
    """A list with the number that a text is, as a double, or else an empty one."""
    number = _number_in(text) if needs_trimming else f"double({text})"
    return f"{matches(text, f'^{SPACE}{SIGNED_NUMBER}{SPACE}$')} ? [{number}] : []"


def _value_and_unit(text: Text, grammar: Grammar) -> tuple[Ref, str] | None:
    """The parts of a text that is one value, with or without a unit after it."""
    first, *rest = text.parts
    if not isinstance(first, Ref) or len(text.refs) > 1:
        return None
    suffix = "".join(map(str, rest)).strip(WHITE_SPACE)
    is_unit = all(map(str.isalpha, suffix)) and grammar.accepts("1" + suffix)
    return (first, suffix) if is_unit else None


def _number_in(quantity: str) -> str:
    """The number that a valid quantity starts with, as a double."""
    # An E with no digit after it is the unit exa, so a letter needs one. A plus sign is left out.
    ending = "(c > '9' ? '].*[0-9]' : ']')"
    return f"double({cel_text.first_word(quantity, string.digits + '.-eE', ending)})"


def _factor_in(quantity: str, grammar: Grammar, default_unit: str) -> str:
    """How many bytes, cores or pieces the unit of a valid quantity is, as a double."""
    cases = []
    if default_unit:
        cases.append((matches(quantity, ENDS_IN_NUMBER), literal(unit_factor(default_unit))))
    if grammar.milli:
        cases.append((matches(quantity, f"m{BLANK}$"), "0.001"))
    if not grammar.byte_units:
        return first_of(cases, "1.0")
    prefixes = "".join(DECIMAL).lower()
    tails = literal([prefixes[i:] for i in range(len(prefixes))])  # G is in three of them.
    power = f"size({tails}.filter(u, {quantity}.matches('(?i)[' + u + '][^0-9]*$')))"
    binary, decimal = (literal([1.0, *map(float, each.values())]) for each in (BINARY, DECIMAL))
    return first_of(cases, f"({matches(quantity, '[iI]')} ? {binary} : {decimal})[{power}]")


def _in_range(number: str, factor: str, result: str) -> str:
    """`result`, unless the grammar would refuse an amount for its sign or its size."""
    amount = number if factor == "1.0" else f"{number} * {factor}"
    is_outside = f"{number} < 0.0 || {amount} >= {literal(float(TOO_LARGE))}"
    return first_of([(is_outside, fail("has a value that is negative or too large"))], result)


# Fractions.


@dataclass(frozen=True)
class Ratio:
    """``scale * top / bottom``, where `top` and `bottom` are products of CEL doubles.

    Attributes:
        top: Each factor is written out once, so it may be long.
        bottom: Each factor is short, and above zero.
        has_unit: Whether a byte unit went into it; None if only the run tells.
        is_signed: Whether it may be negative.
    """

    scale: Fraction
    top: tuple[str, ...] = ()
    bottom: tuple[str, ...] = ()
    has_unit: bool | None = False
    is_signed: bool = False

    @property
    def is_literal(self) -> bool:
        return not self.top and not self.bottom

    @property
    def numerator(self) -> str:
        return _product(self.scale.numerator, self.top)

    @property
    def denominator(self) -> str:
        return _product(self.scale.denominator, self.bottom)

    def nearest(self) -> str:
        """The double that is nearest to it."""
        if self.is_literal:
            return literal(float(self.scale))
        return self.numerator + ("" if self.denominator == "1.0" else f" / ({self.denominator})")

    def for_rounding_up(self) -> str:
        """Likewise. Past 2**53 it carries rounding error, which must not add a step."""
        if self.denominator == "1.0":
            return self.numerator
        quotient = f"t / ({self.denominator})"
        slack = f"t < 9e15 || {quotient} > 1e14 ? 1.0 : 0.999999999999998"
        return let("t", self.numerator, f"{quotient} * ({slack})")


def read_ratio(value: Formula, grammar: Grammar, scope: Scope) -> Ratio:
    """A run-time value as the decimal that was typed, so 0.1 is one tenth."""
    reading = read_quantity(value, grammar, scope)
    if reading.unit is None:
        has_unit = None if grammar.byte_units else False
    else:
        has_unit = is_byte_unit(reading.unit)
    factor = reading.factor
    if isinstance(factor, str):  # The only factor below 1 is that of milli.
        scaled = "f < 1.0 ? [p[0], p[1] * 1e3] : [p[0] * f, p[1]]"
        pair = let("p", let("x", reading.number, _AS_DECIMAL), scaled)
        checked = let("p", let("f", factor, pair), _in_range("p[0] / p[1]", "1.0", "p"))
        name = scope.bind(checked)
        return Ratio(Fraction(1), (f"{name}[0]",), (f"{name}[1]",), has_unit)
    result = "x" if reading.is_integer else _AS_DECIMAL
    name = scope.bind(let("x", reading.number, _in_range("x", literal(factor), result)))
    scale = Fraction(repr(factor)) if factor < 1 else Fraction(factor)
    if reading.is_integer:
        return Ratio(scale, (name,), has_unit=has_unit)
    return Ratio(scale, (f"{name}[0]",), (f"{name}[1]",), has_unit)


def one_of(branches: Sequence[tuple[Ratio, Scope]], choose: Chooser, scope: Scope) -> Ratio:
    """The branch that `choose` picks, given CEL for each."""
    ratios = [ratio for ratio, _ in branches]
    units = {ratio.has_unit for ratio in ratios}
    result, tops = _aligned(ratios)
    result = replace(result, has_unit=units.pop() if len(units) == 1 else None)
    # A common denominator will do, unless it needs a variable that only one branch has.
    if not any(ratio.bottom and own.has_variables for ratio, own in branches):
        closed = [own.close(top) for top, (_, own) in zip(tops, branches, strict=True)]
        return replace(result, top=(choose(closed),))
    pairs = [own.close(f"[{ratio.numerator}, {ratio.denominator}]") for ratio, own in branches]
    name = scope.bind(choose(pairs))
    return replace(result, scale=Fraction(1), top=(f"{name}[0]",), bottom=(f"{name}[1]",))


def _aligned(ratios: Sequence[Ratio]) -> tuple[Ratio, list[str]]:
    """What some ratios have in common, and CEL for how many of that each one is."""
    scales = [ratio.scale for ratio in ratios]
    scale = Fraction(
        math.gcd(*(each.numerator for each in scales)) or 1,
        math.lcm(*(each.denominator for each in scales)),
    )
    bottom = reduce(operator.or_, (Counter(ratio.bottom) for ratio in ratios))
    tops = [
        _product(int(each.scale / scale), (*each.top, *(bottom - Counter(each.bottom)).elements()))
        for each in ratios
    ]
    has_unit = _either(*(ratio.has_unit for ratio in ratios))
    is_signed = any(ratio.is_signed for ratio in ratios)
    return Ratio(scale, (), tuple(bottom.elements()), has_unit, is_signed), tops


def _product(number: int, factors: Sequence[str]) -> str:
    return " * ".join(factors if factors and number == 1 else [literal(float(number)), *factors])


def _either(*units: bool | None) -> bool | None:
    """Whether any has a unit; None if only the run tells."""
    if True in units:
        return True
    return None if None in units else False


def _add(scope: Scope, a: Ratio, b: Ratio) -> Ratio:
    result, tops = _aligned([a, b])
    return replace(result, top=(f"({' + '.join(tops)})",))


def _subtract(scope: Scope, a: Ratio, b: Ratio) -> Ratio:
    result, tops = _aligned([a, b])
    return replace(result, top=(f"({' - '.join(tops)})",), is_signed=True)


def _multiply(scope: Scope, a: Ratio, b: Ratio) -> Ratio:
    if False not in (a.has_unit, b.has_unit):
        raise Cannot("it may multiply bytes by bytes")
    top, bottom = Counter(a.top + b.top), Counter(a.bottom + b.bottom)
    return Ratio(
        a.scale * b.scale,
        tuple((top - bottom).elements()),
        tuple((bottom - top).elements()),
        _either(a.has_unit, b.has_unit),
        a.is_signed or b.is_signed,
    )


def _divide(scope: Scope, a: Ratio, b: Ratio) -> Ratio:
    quotient = _multiply(scope, a, _inverse(scope, b, "t == 0.0", "divides by zero"))
    if b.has_unit or a.has_unit is False:
        return replace(quotient, has_unit=False)
    return replace(quotient, has_unit=None if b.has_unit is None else a.has_unit)


def _inverse(scope: Scope, ratio: Ratio, fault: str, reason: str) -> Ratio:
    """One over a ratio, or a refusal if `fault` holds for its numerator `t`."""
    if ratio.is_literal and ratio.scale > 0:
        return Ratio(1 / ratio.scale)
    scale = abs(ratio.scale) or Fraction(1)
    top = _product(int(ratio.scale / scale), ratio.top)
    name = scope.bind(let("t", top, f"{fault} ? {fail(reason)} : t"))
    if not ratio.is_signed:
        return Ratio(1 / scale, ratio.bottom, (name,))
    # A denominator must be above zero, so the sign moves up.
    sign, size = f"({name} < 0.0 ? -1.0 : 1.0)", f"({name} < 0.0 ? -{name} : {name})"
    return Ratio(1 / scale, (*ratio.bottom, sign), (size,), is_signed=True)


def _ratio(scope: Scope, a: Ratio, b: Ratio) -> Ratio:
    quotient = _divide(scope, a, b)
    if quotient.has_unit is not False:
        raise Cannot("it may give bytes where a plain number is needed")
    return quotient


def _clamp(scope: Scope, x: Ratio, low: Ratio, high: Ratio) -> Ratio:
    has_unit = _either(x.has_unit, low.has_unit, high.has_unit)
    # A bound that was left out is 2**63, which the other numbers have nothing in common with.
    given = {"<": low, ">": high}
    bounds = {k: b for k, b in given.items() if not b.is_literal or abs(b.scale) != TOO_LARGE}
    result, (top, *ends) = _aligned([x, *bounds.values()])
    cases = []
    if not all(bound.is_literal for bound in bounds.values()):
        ends = list(map(scope.bind, ends))
    if len(ends) == 2 and not (low.is_literal and high.is_literal and low.scale <= high.scale):
        cases.append((" > ".join(ends), fail("has its low bound above its high one")))
    cases += [(f"t {sign} {end}", end) for sign, end in zip(bounds, ends, strict=True)]
    is_signed = (x.is_signed and low.is_signed) or high.is_signed
    clamped = let("t", top, first_of(cases, "t"))
    return replace(result, top=(clamped,), has_unit=has_unit, is_signed=is_signed)


def _round_up(scope: Scope, x: Ratio, step: Ratio) -> Ratio:
    if step.top:  # It is needed twice.
        step = replace(step, top=(scope.bind(_product(1, step.top)),))
    inverse = _inverse(scope, step, "t <= 0.0", "rounds to a step that is not above zero")
    whole = "q * q > 8e37 ? q : double(int(q)) + (double(int(q)) < q ? 1.0 : 0.0)"
    count = let("q", _multiply(scope, x, inverse).for_rounding_up(), whole)
    has_unit = _either(x.has_unit, step.has_unit)
    return replace(step, top=(count, *step.top), has_unit=has_unit, is_signed=x.is_signed)


OPERATORS: Mapping[str, Callable[..., Ratio]] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    RATIO: _ratio,
    CLAMP: _clamp,
    ROUND_UP: _round_up,
}
