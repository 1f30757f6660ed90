"""What a term comes to with a run's values, exactly, and why it chooses as it does.

The plan and our own steps use this, and the engines' expressions are tested against it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes.formula import (
    CLAMP,
    COMPARISONS,
    LOOKUP,
    NO_AMOUNT,
    RATIO,
    ROUND_UP,
    SAME_TEXT,
    WHEN,
    Formula,
)
from kfp_resources.sizes.grammar import NUMBER, Amount, is_byte_unit, plain_number

Values = Mapping[str, str]


def evaluate(term: Formula, values: Values) -> Amount:
    """What a term comes to, exactly. A branch that is not taken is not read."""
    if term.amount is not None:
        return term.amount
    if term.grammar is not None:
        value, unit = term.grammar.read(term.text.fill(values, trim=True), term.unit)
        return Amount(value, is_byte_unit(unit))
    if term.branches:
        return evaluate(pick(term, values), values)
    return OPERATORS[term.operator](*[evaluate(each, values) for each in term.given])


def holds(test: Formula, values: Values) -> bool:
    """Whether a typed condition is true. A side that cannot change the answer is not read."""
    first, last = test.given[0], test.given[-1]
    if test.operator in COMPARISONS:
        sides = evaluate(first, values).value, evaluate(last, values).value
        return COMPARISONS[test.operator](*sides)
    if test.operator == SAME_TEXT:
        return first.text.trimmed(values) == last.text.trimmed(values)
    if test.operator == NO_AMOUNT:
        return not re.fullmatch(NUMBER, first.text.trimmed(values))
    if test.operator == "&":
        return holds(first, values) and holds(last, values)
    if test.operator == "|":
        return holds(first, values) or holds(last, values)
    if test.operator == "~":
        return not holds(first, values)
    flag = first.text.trimmed(values)
    if flag.lower() not in ("true", "false"):
        problem = f"{first.text} is {quote(flag)}, which is neither true nor false"
        raise ResourceError(problem, "Give it one of the two, or compare it with something")
    return flag.lower() == "true"


def pick(choice: Formula, values: Values) -> Formula:
    """The branch that a typed `when` or `lookup` takes."""
    if choice.operator == WHEN:
        test, then, otherwise = choice.given
        return then if holds(test, values) else otherwise
    key = _key_in(choice, values)
    if (branch := choice.table.get(key, choice.default)) is None:
        raise ResourceError(
            f"the table has no key {quote(key)}",
            f"Use one of {', '.join(choice.table)}, or give lookup() a default",
        )
    return branch


def explain(choice: Formula, values: Values) -> tuple[Formula, str]:
    """The branch that `pick` gives, and why, such as ``n > 30 is true``."""
    if choice.operator == WHEN:
        test, then, otherwise = choice.given
        if holds(test, values):
            return then, f"{choice.label} is true"
        return otherwise, f"{choice.label} is false"
    key = _key_in(choice, values)
    reason = f"{choice.label} is {quote(key)}"
    return pick(choice, values), reason if key in choice.table else f"{reason}, so the default"


def _key_in(choice: Formula, values: Values) -> str:
    key = choice.key.trimmed(values)
    return plain_number(key) if choice.is_by_value else key


def reasons(term: Formula, values: Values) -> Iterator[str]:
    """Explains each choice on the way to a result."""
    if term.branches:
        branch, reason = explain(term, values)
        yield reason
        yield from reasons(branch, values)
    else:
        for argument in term.given:
            yield from reasons(argument, values)


def nodes(term: Formula, *, only_certain: bool = False) -> Iterator[Formula]:
    """A term and all below it; with `only_certain`, just what every run reads."""
    yield term
    children = term.given
    if only_certain and term.operator in (WHEN, LOOKUP, "&", "|"):
        children = children[:1]
    elif term.default is not None:  # It is stored before the rows, but read after them.
        children = [children[0], *children[2:], term.default]
    for child in children:
        yield from nodes(child, only_certain=only_certain)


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
    RATIO: _ratio,
    CLAMP: _clamp,
    ROUND_UP: _round_up,
}
