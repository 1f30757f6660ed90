"""The typed tree of a formula: checked, folded, and exact to evaluate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes import grammar
from kfp_resources.sizes.formula import (
    COMPARISONS,
    CONDITIONS,
    FLAG,
    LOOKUP,
    SAME_TEXT,
    VALUE,
    WHEN,
    Formula,
    condition,
    is_plain,
    is_text,
    map_outcomes,
    operand,
    quantity,
    same_text,
)
from kfp_resources.sizes.grammar import Grammar, is_byte_unit
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.text import WHITE_SPACE, Ref, Text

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


def operands(term: Term | TextTerm) -> Iterator[Operand]:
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


class Dimension(Enum):
    BYTES = "bytes"
    CORES = "cores"
    NUMBER = "a plain number"
    OPEN = "open"  # Whatever its place needs.


BYTES, CORES, NUMBER, OPEN = Dimension
_NO_BOUND = (-grammar.TOO_LARGE, grammar.TOO_LARGE)


def type_formula(formula: Formula, field: Field) -> Term:
    """Checks that a formula means something in a field, and folds its literal parts."""
    typer = _Typer()
    found = typer.dimension(formula)
    if field.grammar is grammar.ANY:
        return typer.term(formula, grammar.ANY)
    needed = {grammar.BYTES: BYTES, grammar.CORES: CORES}.get(field.grammar, NUMBER)
    if field.grammar is grammar.COUNT and found is BYTES:
        needed = BYTES
    if found not in (OPEN, needed) and (found, needed) != (NUMBER, CORES):
        remedy = "Multiply by a size" if needed is BYTES else "Divide by a size"
        raise ResourceError(
            f"{formula!s} gives {found.value}, but this field takes {needed.value}",
            f"{remedy} of the right kind, as in quantity(x) / '1Gi' * '500m'",
        )
    return typer.term(formula, grammar.BYTES if needed is BYTES else grammar.CORES)


def type_condition(formula: Formula) -> Condition:
    """Checks that a condition compares like with like."""
    if formula.operator in ("==", "!=") and any(map(is_text, formula.given)):
        same = type_condition(same_text(*formula.given))
        return same if formula.operator == "==" else Logic("~", (same,))
    if formula.operator in COMPARISONS:
        comparison = _Typer().comparison(formula)
        return comparison if any(formula.refs()) else Flag(Text.of(comparison.holds({})))
    if formula.operator == SAME_TEXT:
        return SameText(*(side.text for side in formula.given))
    if formula.operator == FLAG:
        return Flag(formula.given[0].text)
    return Logic(formula.operator, tuple(map(type_condition, formula.given)))


def type_choice(
    formula: Formula, typed: Callable[[Formula], Branch]
) -> Choice[Branch] | Lookup[Branch]:
    """A `when` or a `lookup`, with each branch as `typed` gives it."""
    first, *branches = formula.given
    if formula.operator == WHEN:
        return Choice(type_condition(first), typed(branches[0]), typed(branches[1]), str(first))
    default = formula.arguments[1]
    table = {key: typed(value) for key, value in formula.table.items()}
    return Lookup(first.text, table, None if default is None else typed(default))


def natural_grammar(formula: Formula) -> grammar.Grammar:
    """The grammar for a formula that goes where no field says what it must be."""
    typer = _Typer()
    if typer.has_open_value([formula]):
        return grammar.ANY
    return grammar.BYTES if typer.dimension(formula) is BYTES else grammar.CORES


def refuse_bare_numbers(formula: Formula, field: Field) -> None:
    """Refuses ``size + 2`` and its like, where the author cannot have meant two bytes."""
    if field.grammar is not grammar.COUNT:  # There "1k" + 2 is a count.
        _Typer().refuse_bare_numbers(formula, field.grammar is grammar.BYTES)


def unit_dimension(unit: str) -> Dimension:
    if not unit:
        return OPEN
    if unit != grammar.MILLI and not grammar.is_byte_unit(unit):
        raise ResourceError(f"{quote(unit)} is not a unit", "Use one such as Gi, MB, B or m")
    return CORES if unit == grammar.MILLI else BYTES


class _Typer:
    def __init__(self) -> None:
        self._dimensions: dict[int, Dimension] = {}

    def dimension(self, formula: Formula) -> Dimension:
        if id(formula) not in self._dimensions:
            self._dimensions[id(formula)] = self._infer(formula)
        return self._dimensions[id(formula)]

    def term(self, formula: Formula, reading: grammar.Grammar) -> Term:
        """The typed tree, where `reading` is the grammar for a value in the formula's place."""
        if self.dimension(formula) is not OPEN:
            reading = grammar.BYTES if self.dimension(formula) is BYTES else grammar.CORES
        if formula.branches:
            return type_choice(formula, lambda branch: self.term(branch, reading))
        if formula.operator == VALUE:
            operand = Operand(formula.text, reading, formula.unit)
            return operand if formula.text.refs else Literal(operand.evaluate({}))
        operator, readings = self._readings(formula, reading)
        arguments = []
        for i, (argument, its_reading) in enumerate(zip(formula.arguments, readings, strict=True)):
            if argument is None:
                arguments.append(_literal(_NO_BOUND[i - 1]))
            else:
                arguments.append(self.term(argument, its_reading))
        return _fold(Operation(operator, tuple(arguments)), formula)

    def comparison(self, formula: Formula) -> Comparison:
        sides = formula.given
        dimension = self._shared(formula, sides)
        self._refuse_beside(formula, sides, dimension is BYTES)
        reading = grammar.BYTES if dimension is BYTES else grammar.CORES
        # With no unit on either side, only a small literal shows that these are plain numbers.
        literals = (self.term(side, reading) for side in sides if not any(side.refs()))
        if dimension is OPEN and all(x.evaluate({}).value >= grammar.MEBIBYTE for x in literals):
            reading = grammar.ANY
        return Comparison(formula.operator, *(self.term(side, reading) for side in sides))

    def refuse_bare_numbers(self, formula: Formula, is_bytes: bool) -> None:
        """`is_bytes` says whether the formula's place is sure to make it a size in bytes."""
        if self.dimension(formula) is not OPEN:
            is_bytes = self.dimension(formula) is BYTES
        if formula.operator == "*":  # Either side may be the plain number.
            for side in formula.given:
                self.refuse_bare_numbers(side, False)
        elif formula.operator == "/":
            top, bottom = formula.given
            self.refuse_bare_numbers(top, is_bytes or self.dimension(bottom) is BYTES)
            self.refuse_bare_numbers(bottom, False)
        else:
            self._refuse_beside(formula, _results(formula), is_bytes)

    def _refuse_beside(self, formula: Formula, parts: list[Formula], is_bytes: bool) -> None:
        for part in parts:
            if is_bytes and self.dimension(part) is OPEN and not any(part.refs()):
                _refuse_if_small(self.term(part, grammar.BYTES), formula)
            self.refuse_bare_numbers(part, is_bytes)

    def _infer(self, formula: Formula) -> Dimension:
        if formula.operator == VALUE:
            return _value_dimension(formula)
        if formula.operator in CONDITIONS:
            problem = f"{formula!s} is a condition, and has no size"
            raise ResourceError(problem, "Choose one with when(condition, a, b)")
        given = _results(formula)
        found = [self.dimension(argument) for argument in given]
        sizes = [dimension for dimension in found if dimension in (BYTES, CORES)]
        if formula.operator == "*":
            if len(sizes) == 2:
                raise _meaningless(formula, f"multiplies {sizes[0].value} by {sizes[1].value}")
            return (
                sizes[0] if sizes else OPEN if self.has_open_value(given) else _most_definite(found)
            )
        if formula.operator == "/":
            return self._infer_quotient(formula, given, *found)
        return self._shared(formula, given)

    def _shared(self, formula: Formula, parts: list[Formula]) -> Dimension:
        """The dimension of parts that are added, compared or chosen from."""
        found = [self.dimension(part) for part in parts]
        known = set(found) - {OPEN}
        if BYTES in known and len(known) > 1:
            raise _meaningless(formula, f"mixes bytes with {(known - {BYTES}).pop().value}")
        return _most_definite(found)

    def _infer_quotient(
        self, formula: Formula, sides: list[Formula], top: Dimension, bottom: Dimension
    ) -> Dimension:
        if bottom in (BYTES, CORES):
            if top not in (bottom, OPEN) and (top, bottom) != (NUMBER, CORES):
                raise _meaningless(formula, f"divides {top.value} by {bottom.value}")
            return NUMBER
        # A run-time divisor may turn out to be a size, which would cancel the unit.
        return OPEN if top is BYTES and self.has_open_value(sides[1:]) else top

    def _readings(
        self, formula: Formula, reading: grammar.Grammar
    ) -> tuple[str, list[grammar.Grammar]]:
        if formula.operator not in ("*", "/"):
            return formula.operator, [reading] * len(formula.arguments)
        sides = formula.given
        left, right = map(self.dimension, sides)
        if formula.operator == "*":
            if BYTES in (left, right):
                return "*", [grammar.CORES] * 2  # The side with the unit keeps its own grammar.
            return "*", [reading] * 2
        if reading is grammar.BYTES:
            return "/", [reading, grammar.CORES]
        if right is BYTES or left is BYTES:
            return "/", [grammar.BYTES] * 2
        if left is OPEN and self.has_open_value(sides[1:]):
            return "ratio", [grammar.ANY] * 2
        return "/", [reading, grammar.CORES]

    def has_open_value(self, formulas: list[Formula]) -> bool:
        return any(self.dimension(each) is OPEN and _has_value(each) for each in formulas)


def _results(formula: Formula) -> list[Formula]:
    """The arguments that go into a formula's result, which a condition and a key do not."""
    return formula.branches or formula.given


def _has_value(formula: Formula) -> bool:
    return bool(formula.text.refs) or any(map(_has_value, _results(formula)))


def _most_definite(dimensions: list[Dimension]) -> Dimension:
    return next(dimension for dimension in Dimension if dimension in dimensions)


def _value_dimension(value: Formula) -> Dimension:
    declared = unit_dimension(value.unit)
    if not value.text.refs:
        return unit_dimension(grammar.ANY.read(value.text.fill({}), value.unit)[1])
    suffix = value.text.parts[-1]
    if isinstance(suffix, str) and suffix.strip().isalpha():
        return unit_dimension(suffix.strip())
    return declared


def _literal(value: int) -> Term:
    return Literal(Amount(Fraction(value)))


def _fold(operation: Operation, formula: Formula) -> Term:
    """Evaluates an operation on literals, and refuses one that no run-time value could save."""
    literals = [each.amount for each in operation.arguments[1:] if isinstance(each, Literal)]
    if len(literals) < len(operation.arguments) - 1:
        return operation
    first = operation.arguments[0]
    stand_in = first.amount if isinstance(first, Literal) else Amount(Fraction(1))
    try:
        result = OPERATORS[operation.operator](stand_in, *literals)
    except ResourceError as error:
        raise ResourceError(f"in {formula!s}, {error.problem}", error.remedy) from None
    if not isinstance(first, Literal):
        return operation
    if abs(result.value) >= grammar.TOO_LARGE:
        raise ResourceError(f"{formula!s} is too large", "Check its units")
    return Literal(result)


def _refuse_if_small(literal: Term, formula: Formula) -> None:
    amount = abs(literal.evaluate({}).value)
    if 0 < amount < grammar.MEBIBYTE:
        number = f"{float(amount):.10g}"
        raise ResourceError(
            f"in {formula!s}, {number} has no unit, so it means {number} bytes",
            f"You probably meant '{number}Gi' or '{number}Mi'; for bytes, write '{number}B'",
        )


def _meaningless(formula: Formula, reason: str) -> ResourceError:
    return ResourceError(
        f"{formula!s} {reason}",
        "Multiply a size by a plain number; get one by dividing first, as in quantity(x) / '1Gi'",
    )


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


Known = Callable[[Ref], list[str]]
"""Gives the values that a reference is known to take: a default, or a literal loop's items."""


def check_known(
    term: Term | TextTerm, known: Known, read_whole: Callable[[Values], object] | None = None
) -> None:
    """Reads each value that every run reads. One in a branch may never be needed.

    Args:
        read_whole: How to read the term, if it is a single value.
    """
    for node in nodes(term, only_certain=True):
        if isinstance(node, Operand):
            _try(node.text, read_whole or node.evaluate, known)
        elif isinstance(node, Lookup):
            _try(node.key, node.pick, known)
        elif isinstance(node, Flag):
            _try(node.text, node.holds, known)


def _try(text: Text, read: Callable[[Values], object], known: Known) -> None:
    for row in zip(*map(known, text.refs), strict=False):
        try:
            read({ref.name: value for ref, value in zip(text.refs, row, strict=True)})
        except ResourceError as error:
            problem = f"{error.problem} (from {', '.join(map(str, text.refs))})"
            raise ResourceError(problem, error.remedy) from None
