"""The typed tree of a formula: checked, folded, and exact to evaluate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing.formula import COMPARISONS
from kfp_resources.sizing.grammar import Grammar, is_byte_unit
from kfp_resources.sizing.text import Text

Values = Mapping[str, str]
Branch = TypeVar("Branch")  # A `Term`, or in a formula that gives text, a `TextTerm`.


class Amount(NamedTuple):
    """An exact number, and whether a byte unit went into it."""

    value: Fraction
    has_unit: bool = False


@dataclass(frozen=True)
class Literal:
    amount: Amount

    def evaluate(self, values: Values) -> Amount:
        return self.amount


@dataclass(frozen=True)
class Operand:
    """A run-time value, with the grammar that its place in the formula gives it."""

    text: Text
    grammar: Grammar
    unit: str = ""

    def evaluate(self, values: Values) -> Amount:
        value, unit = self.grammar.read(self.text.fill(values, trim=True), self.unit)
        return Amount(value, is_byte_unit(unit))


@dataclass(frozen=True)
class Operation:
    """One of `OPERATORS`. Beside ``/`` there is ``ratio``, whose two sides may both be sizes."""

    operator: str
    arguments: tuple[Term, ...]

    def evaluate(self, values: Values) -> Amount:
        return OPERATORS[self.operator](*[each.evaluate(values) for each in self.arguments])


@dataclass(frozen=True)
class Comparison:
    """Compares two amounts exactly, by one of `COMPARISONS`."""

    operator: str
    left: Term
    right: Term

    def holds(self, values: Values) -> bool:
        sides = self.left.evaluate(values).value, self.right.evaluate(values).value
        return COMPARISONS[self.operator](*sides)


@dataclass(frozen=True)
class SameText:
    left: Text
    right: Text

    def holds(self, values: Values) -> bool:
        return self.left.trimmed(values) == self.right.trimmed(values)


@dataclass(frozen=True)
class Flag:
    """Text that says true or false, in any case."""

    text: Text

    def holds(self, values: Values) -> bool:
        typed = self.text.trimmed(values)
        if typed.lower() not in ("true", "false"):
            problem = f"{self.text} is {quote(typed)}, which is neither true nor false"
            raise ResourceError(problem, "Give it one of the two, or compare it with something")
        return typed.lower() == "true"


@dataclass(frozen=True)
class Logic:
    """``&``, ``|`` or ``~``. A side that cannot change the answer is not read."""

    operator: str
    conditions: tuple[Condition, ...]

    def holds(self, values: Values) -> bool:
        answers = (each.holds(values) for each in self.conditions)
        if self.operator == "~":
            return not next(answers)
        return all(answers) if self.operator == "&" else any(answers)


@dataclass(frozen=True)
class Choice(Generic[Branch]):
    """A `when`. `label` is its condition as it was written."""

    condition: Condition
    then: Branch
    otherwise: Branch
    label: str = ""

    @property
    def branches(self) -> list[Branch]:
        return [self.then, self.otherwise]

    def pick(self, values: Values) -> Branch:
        return self.then if self.condition.holds(values) else self.otherwise

    def explain(self, values: Values) -> str:
        return f"{self.label} is {str(self.condition.holds(values)).lower()}"

    def evaluate(self: Choice[Term], values: Values) -> Amount:
        return self.pick(values).evaluate(values)


@dataclass(frozen=True)
class Lookup(Generic[Branch]):
    key: Text
    table: Mapping[str, Branch]
    default: Branch | None = None

    @property
    def branches(self) -> list[Branch]:
        return [*self.table.values(), *([] if self.default is None else [self.default])]

    def pick(self, values: Values) -> Branch:
        key = self.key.trimmed(values)
        if (branch := self.table.get(key, self.default)) is None:
            raise ResourceError(
                f"the table has no key {quote(key)}",
                f"Use one of {', '.join(self.table)}, or give lookup() a default",
            )
        return branch

    def explain(self, values: Values) -> str:
        key = self.key.trimmed(values)
        return f"{self.key} is {quote(key)}" + ("" if key in self.table else ", so the default")

    def evaluate(self: Lookup[Term], values: Values) -> Amount:
        return self.pick(values).evaluate(values)


Condition = Comparison | SameText | Flag | Logic
Term: TypeAlias = "Literal | Operand | Operation | Choice[Term] | Lookup[Term]"
TextTerm: TypeAlias = "Text | Choice[TextTerm] | Lookup[TextTerm]"


def nodes(node: Any, *, only_certain: bool = False) -> Iterator[object]:
    """A term or a condition, and all below it; with `only_certain`, what every run reads."""
    yield node
    children: list[object] = list(node.arguments) if isinstance(node, Operation) else []
    if isinstance(node, Comparison):
        children = [node.left, node.right]
    elif isinstance(node, Logic):
        children = list(node.conditions[:1] if only_certain else node.conditions)
    elif isinstance(node, Choice):
        children = [node.condition]
    if isinstance(node, Choice | Lookup) and not only_certain:
        children += node.branches
    for child in children:
        yield from nodes(child, only_certain=only_certain)


def operands(term: Term) -> Iterator[Operand]:
    return (node for node in nodes(term) if isinstance(node, Operand))


def branches_taken(term: Term | TextTerm, values: Values) -> list[str]:
    """Why each choice on the way to a result goes as it does, such as ``n > 30 is true``."""
    if isinstance(term, Choice | Lookup):
        branch: Term | TextTerm = term.pick(values)
        reasons = [term.explain(values), *branches_taken(branch, values)]
    else:
        arguments = term.arguments if isinstance(term, Operation) else ()
        reasons = [reason for each in arguments for reason in branches_taken(each, values)]
    return list(dict.fromkeys(reasons))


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
