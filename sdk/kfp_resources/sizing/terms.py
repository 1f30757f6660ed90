"""The typed tree of a formula: checked, folded, and exact to evaluate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.sizing.grammar import Grammar, is_byte_unit
from kfp_resources.sizing.text import Text


class Amount(NamedTuple):
    """An exact number, and whether a byte unit went into it."""

    value: Fraction
    has_unit: bool = False


@dataclass(frozen=True)
class Literal:
    amount: Amount

    def evaluate(self, values: Mapping[str, str]) -> Amount:
        return self.amount


@dataclass(frozen=True)
class Operand:
    """A run-time value, with the grammar that its place in the formula gives it."""

    text: Text
    grammar: Grammar
    unit: str = ""

    def evaluate(self, values: Mapping[str, str]) -> Amount:
        value, unit = self.grammar.read(self.text.fill(values, trim=True), self.unit)
        return Amount(value, is_byte_unit(unit))


@dataclass(frozen=True)
class Operation:
    """One of `OPERATORS`. Beside ``/`` there is ``ratio``, whose two sides may both be sizes."""

    operator: str
    arguments: tuple[Term, ...]

    def evaluate(self, values: Mapping[str, str]) -> Amount:
        return OPERATORS[self.operator](*[each.evaluate(values) for each in self.arguments])


Term = Literal | Operand | Operation


def operands(term: Term) -> Iterator[Operand]:
    if isinstance(term, Operand):
        yield term
    elif isinstance(term, Operation):
        for argument in term.arguments:
            yield from operands(argument)


def _add(a: Amount, b: Amount) -> Amount:
    return Amount(a.value + b.value, a.has_unit or b.has_unit)


def _subtract(a: Amount, b: Amount) -> Amount:
    return Amount(a.value - b.value, a.has_unit or b.has_unit)


def _multiply(a: Amount, b: Amount) -> Amount:
    if a.has_unit and b.has_unit:
        raise ResourceError("it multiplies bytes by bytes", "Make one side a plain number")
    return Amount(a.value * b.value, a.has_unit or b.has_unit)


def _divide(a: Amount, b: Amount) -> Amount:
    if b.value == 0:
        raise ResourceError("it is a division by zero", "Give the divisor a floor with .clamp()")
    return Amount(a.value / b.value, a.has_unit and not b.has_unit)


def _ratio(a: Amount, b: Amount) -> Amount:
    quotient = _divide(a, b)
    if quotient.has_unit:
        raise ResourceError(
            "it gives bytes where a plain number is needed",
            "Give the divisor a unit, or declare one with quantity(value, unit='B')",
        )
    return quotient


def _clamp(x: Amount, low: Amount, high: Amount) -> Amount:
    if low.value > high.value:
        raise ResourceError("the low bound of clamp() is above the high one", "Swap or widen them")
    has_unit = x.has_unit or low.has_unit or high.has_unit
    return Amount(max(low.value, min(x.value, high.value)), has_unit)


def _round_up(x: Amount, step: Amount) -> Amount:
    if step.value <= 0:
        raise ResourceError("the step of round_up() is not above zero", "Use a positive step")
    return Amount(math.ceil(x.value / step.value) * step.value, x.has_unit or step.has_unit)


OPERATORS: Mapping[str, Callable[..., Amount]] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    "ratio": _ratio,
    "clamp": _clamp,
    "round_up": _round_up,
}
