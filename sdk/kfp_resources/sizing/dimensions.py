"""Works out which parts of a formula are bytes and which are plain numbers.

A run-time value has no dimension of its own: in ``quantity(n) * "8Gi"`` it must be a number, and
in ``quantity(n) + "8Gi"`` it must be bytes. So what is known flows up from the units, and what
is needed flows down from the field.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from fractions import Fraction

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing import grammar
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.formula import (
    COMPARISONS,
    CONDITIONS,
    FLAG,
    SAME_TEXT,
    VALUE,
    WHEN,
    Formula,
)
from kfp_resources.sizing.outcomes import is_text, same_text
from kfp_resources.sizing.terms import (
    OPERATORS,
    Amount,
    Branch,
    Choice,
    Comparison,
    Condition,
    Flag,
    Literal,
    Logic,
    Lookup,
    Operand,
    Operation,
    SameText,
    Term,
)
from kfp_resources.sizing.text import Text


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
