"""Exact arithmetic on CEL's doubles, which hold every whole number below 2**53.

CEL's integers would reach further, but fail on overflow where a double only rounds, as on Argo.
A formula's literals are folded into one fraction here, so ``x / 3 * 3`` leaves nothing to do.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from kfp_resources.engines.cel.reading import Scope, fail, has_byte_unit, in_range, read_operand
from kfp_resources.engines.cel.syntax import Cannot, first_of, let, literal
from kfp_resources.sizes.grammar import TOO_LARGE
from kfp_resources.sizes.terms import Operand

_POWERS_OF_TEN = literal([1.0, 1e1, 1e2, 1e3, 1e6, 1e9, 1e12])
_HUGE = literal(2.0**60)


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


def read(operand: Operand, scope: Scope) -> Ratio:
    """A run-time value as the decimal that was typed, so 0.1 is one tenth."""
    reading = read_operand(operand, scope)
    has_unit, factor = has_byte_unit(reading, operand), reading.factor
    if isinstance(factor, str):
        scaled = "f < 1.0 ? [p[0], p[1] * 1e3] : [p[0] * f, p[1]]"
        pair = let("p", let("x", reading.number, _AS_DECIMAL), scaled)
        checked = let("p", let("f", factor, pair), in_range("p[0] / p[1]", "1.0", "p"))
        name = scope.bind(checked)
        return Ratio(Fraction(1), (f"{name}[0]",), (f"{name}[1]",), has_unit)
    result = "x" if reading.is_integer else _AS_DECIMAL
    name = scope.bind(let("x", reading.number, in_range("x", literal(factor), result)))
    scale = Fraction(repr(factor)) if factor < 1 else Fraction(factor)
    if reading.is_integer:
        return Ratio(scale, (name,), has_unit=has_unit)
    return Ratio(scale, (f"{name}[0]",), (f"{name}[1]",), has_unit)


def one_of(
    branches: Sequence[tuple[Ratio, Scope]], choose: Callable[[list[str]], str], scope: Scope
) -> Ratio:
    """The branch that `choose` picks, given CEL for each."""
    ratios = [ratio for ratio, _ in branches]
    units = {ratio.has_unit for ratio in ratios}
    result, tops = _aligned(ratios)
    result = replace(result, has_unit=units.pop() if len(units) == 1 else None)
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
    return True if True in units else None if None in units else False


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
    if ratio.is_literal and ratio.scale > 0:
        return Ratio(1 / ratio.scale)
    scale = abs(ratio.scale) or Fraction(1)
    top = _product(int(ratio.scale / scale), ratio.top)
    name = scope.bind(let("t", top, f"{fault} ? {fail(reason)} : t"))
    if not ratio.is_signed:
        return Ratio(1 / scale, ratio.bottom, (name,))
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


# A double `x` as its digits over a power of ten. One with too many digits is scaled past 2**53
# instead, which marks it as inexact.
_DIGITS = "double(int(x * d + 0.5))"
_AS_DECIMAL = (
    f"({_POWERS_OF_TEN}.map(d, x * d < 9e15 && {_DIGITS} / d == x, [{_DIGITS}, d])"
    f" + [[x * {_HUGE}, {_HUGE}]])[0]"
)

OPERATORS: Mapping[str, Callable[..., Ratio]] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    "ratio": _ratio,
    "clamp": _clamp,
    "round_up": _round_up,
}
