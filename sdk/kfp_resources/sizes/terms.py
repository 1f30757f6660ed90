"""What a formula means in its place: whether it gives bytes, cores or a number, and is sound.

A *term* is a `Formula` that `type_formula` has checked. It is the same tree, in which each run-time
value knows its `grammar`, each literal part is folded into an `amount`, and each choice has a
`label`. `evaluation` works a term out, and the engines write their expressions from it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes import grammar
from kfp_resources.sizes.evaluation import OPERATORS, evaluate, holds, pick
from kfp_resources.sizes.formula import (
    BY_VALUE,
    COMPARISONS,
    CONDITIONS,
    FLAG,
    LOOKUP,
    NO_AMOUNT,
    OTHER_SPELLING,
    RATIO,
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
from kfp_resources.sizes.grammar import Amount, Dimension, Grammar
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.text import WHITE_SPACE, Ref, Text

BYTES, CORES, NUMBER, OPEN = Dimension


# Choices, which are decided at once if all that they read is literal.


def when(test: object, then: object, otherwise: object) -> Formula:
    """One of two values.

    >>> when(quantity("70") > 30, 8, 1) * "32Gi"
    8 * 32Gi
    """
    checked, first, second = condition(test), _branch(then), _branch(otherwise)
    typed = _type_condition(checked)
    if checked.has_refs:
        return Formula(WHEN, (checked, first, second))
    return first if holds(typed, {}) else second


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
    is_by_value = not all(isinstance(each, str) for each in table) or _is_float(keys)
    spell = grammar.plain_number if is_by_value else str
    rows = {spell(_key_text(each)): _branch(value) for each, value in table.items()}
    if len(rows) < len(table):
        raise ResourceError(f"two keys of {quote(list(table))} are the same as text", "Keep one")
    rows |= {b: rows[a] for a, b in OTHER_SPELLING.items() if a in rows and b not in rows}
    cells = [cell for text, value in rows.items() for cell in (quantity(text), value)]
    fallback = None if default is None else _branch(default)

    def row_for(one_key: Formula) -> Formula:
        read = Formula(BY_VALUE, (one_key,)) if is_by_value else one_key
        formula = Formula(LOOKUP, (read, fallback, *cells))
        return formula if one_key.has_refs else pick(formula, {})

    return map_outcomes(keys, row_for)


def _key_text(key: object) -> str:
    if type(key) is bool or not isinstance(key, str | int | float) or Text.of(key).refs:
        problem = f"{quote(str(Text.of(key)))} cannot be a key in the table of lookup()"
        raise ResourceError(problem, "Use literal text or numbers, or only True and False")
    return str(key).strip(WHITE_SPACE)


def _is_float(key: Formula) -> bool:
    """Whether it is declared as a float, which each KFP writes in its own way."""
    declared = (vars(ref.origin) for ref in key.refs() if ref.origin is not None)
    types = (each.get("param_type") or each.get("channel_type") for each in declared)
    return any(str(each).lower() == "float" for each in types)


def _branch(value: object) -> Formula:
    if value is None or type(value) in (list, tuple, dict, set):
        remedy = "Give a size, a formula or text; for a pair, choose each half by itself"
        raise ResourceError(f"{quote(value)} is nothing that when() or lookup() can give", remedy)
    return operand(value)


# Dimensions: whether a formula gives bytes, cores or a plain number, wherever it stands.


def natural_grammar(formula: Formula) -> Grammar:
    """The grammar for a formula that goes where no field says what it must be."""
    return grammar.ANY if _is_open_value(formula) else _grammar_for(_dimension(formula))


def _grammar_for(dimension: Dimension) -> Grammar:
    return grammar.BYTES if dimension is BYTES else grammar.CORES


def _dimension(formula: Formula) -> Dimension:
    if formula.dimension is None:
        formula.dimension = _infer(formula)
    return formula.dimension


def _infer(formula: Formula) -> Dimension:
    if formula.operator == VALUE:
        return _value_dimension(formula)
    if formula.operator in CONDITIONS:
        problem = f"{formula!s} is a condition, and has no size"
        raise ResourceError(problem, "Choose one with when(condition, a, b)")
    if formula.operator not in ("*", "/"):
        return _shared_dimension(formula)
    first, second = formula.given
    left, right = _dimension(first), _dimension(second)
    if formula.operator == "*":
        sizes = [side for side in (left, right) if side in (BYTES, CORES)]
        if len(sizes) == 2:
            raise _meaningless(formula, f"multiplies {left.value} by {right.value}")
        if sizes:
            return sizes[0]
        is_open = _is_open_value(first) or _is_open_value(second)
        return OPEN if is_open else _shared_dimension(formula)
    if right in (BYTES, CORES):
        if left not in (right, OPEN) and (left, right) != (NUMBER, CORES):
            raise _meaningless(formula, f"divides {left.value} by {right.value}")
        return NUMBER
    # A run-time divisor may turn out to be a size, which would cancel the unit.
    return OPEN if left is BYTES and _is_open_value(second) else left


def _shared_dimension(formula: Formula) -> Dimension:
    """The most definite dimension of the parts that a formula adds, compares or chooses from."""
    found = set(map(_dimension, _results(formula)))
    most_definite, *others = [dimension for dimension in Dimension if dimension in found]
    if most_definite is BYTES and others and others[0] is not OPEN:
        raise _meaningless(formula, f"mixes bytes with {others[0].value}")
    return most_definite


def _value_dimension(value: Formula) -> Dimension:
    declared = grammar.unit_dimension(value.unit)
    if not value.has_refs:
        return grammar.unit_dimension(grammar.ANY.read(value.text.fill({}), value.unit)[1])
    suffix = value.text.parts[-1]
    if isinstance(suffix, str) and suffix.strip().isalpha():  # As in f"{n}Gi".
        return grammar.unit_dimension(suffix.strip())
    is_length = isinstance(suffix, Ref) and suffix.is_length
    return NUMBER if is_length and declared is OPEN else declared


def _results(formula: Formula) -> list[Formula]:
    """The arguments that go into a formula's result, which a condition and a key do not."""
    return formula.branches or formula.given


def _is_open_value(formula: Formula) -> bool:
    """Whether only the run will tell if it has a unit."""
    return _dimension(formula) is OPEN and _has_value(formula)


def _has_value(formula: Formula) -> bool:
    return bool(formula.text.refs) or any(map(_has_value, _results(formula)))


def _meaningless(formula: Formula, reason: str) -> ResourceError:
    return ResourceError(
        f"{formula!s} {reason}",
        "Multiply a size by a plain number; get one by dividing first, as in quantity(x) / '1Gi'",
    )


# Typing: from a formula and its place to a term.


def type_formula(formula: Formula, field: Field) -> Formula:
    """Checks that a formula means something in a field, and folds its literal parts."""
    found = _dimension(formula)
    if field.grammar is grammar.ANY:
        return _type_amount(formula, grammar.ANY)
    needed = {grammar.BYTES: BYTES, grammar.CORES: CORES}.get(field.grammar, NUMBER)
    if field.grammar is grammar.COUNT and found is BYTES:  # A count may be written 1k.
        needed = BYTES
    if found not in (OPEN, needed) and (found, needed) != (NUMBER, CORES):
        remedy = "Multiply by a size" if needed is BYTES else "Divide by a size"
        raise ResourceError(
            f"{formula!s} gives {found.value}, but this field takes {needed.value}",
            f"{remedy} of the right kind, as in quantity(x) / '1Gi' * '500m'",
        )
    return _type_amount(formula, _grammar_for(needed))


def type_choice(formula: Formula, typed: Callable[[Formula], Formula]) -> Formula:
    """A `when` or a `lookup`, with each branch as `typed` gives it."""
    first, *branches = formula.given
    if formula.operator == WHEN:
        arguments = _type_condition(first), typed(branches[0]), typed(branches[1])
        return Formula.term(WHEN, arguments, label=str(first))
    cells: list[Formula] = []
    for key, value in formula.table.items():
        cells += [Formula(VALUE, text=Text((key,))), typed(value)]
    default = None if formula.default is None else typed(formula.default)
    return Formula.term(LOOKUP, (first, default, *cells), label=str(formula.key))


def _type_amount(formula: Formula, reading: Grammar) -> Formula:
    """`reading` is the grammar for a value in the formula's place."""
    if _dimension(formula) is not OPEN:
        reading = _grammar_for(_dimension(formula))
    if formula.branches:
        return type_choice(formula, lambda branch: _type_amount(branch, reading))
    if formula.operator == VALUE:
        value = formula.read_by(reading)
        return value if value.has_refs else _literal(evaluate(value, {}))
    operator, readings = _readings(formula, reading)
    arguments: list[Formula] = []
    for argument, its_reading in zip(formula.arguments, readings, strict=True):
        if argument is None:  # A bound of clamp() that was left out: the low one, or the high.
            bound = -grammar.TOO_LARGE if len(arguments) == 1 else grammar.TOO_LARGE
            arguments.append(_literal(Amount(Fraction(bound))))
        else:
            arguments.append(_type_amount(argument, its_reading))
    return _fold(Formula.term(operator, tuple(arguments)), formula)


def _readings(formula: Formula, reading: Grammar) -> tuple[str, list[Grammar]]:
    """An operation's operator once it is typed, and the grammar for each argument's place."""
    if formula.operator not in ("*", "/"):
        return formula.operator, [reading] * len(formula.arguments)
    left, right = map(_dimension, formula.given)
    if formula.operator == "*":
        if BYTES in (left, right):
            return "*", [grammar.CORES] * 2  # The side with the unit keeps its own grammar.
        return "*", [reading] * 2
    if reading is grammar.BYTES:
        return "/", [reading, grammar.CORES]
    if BYTES in (left, right):
        return "/", [grammar.BYTES] * 2
    if left is OPEN and _is_open_value(formula.given[1]):
        return RATIO, [grammar.ANY] * 2
    return "/", [reading, grammar.CORES]


def _literal(amount: Amount) -> Formula:
    return Formula.term(VALUE, amount=amount)


def _fold(operation: Formula, written: Formula) -> Formula:
    """Evaluates an operation on literals, and refuses one that no run-time value could save."""
    first, *others = [argument.amount for argument in operation.given]
    if None in others:
        return operation
    try:
        result = OPERATORS[operation.operator](first or Amount(Fraction(1)), *others)
    except ResourceError as error:
        raise ResourceError(f"in {written!s}, {error.problem}", error.remedy) from None
    if first is None:
        return operation
    if abs(result.value) >= grammar.TOO_LARGE:
        raise ResourceError(f"{written!s} is too large", "Check its units")
    return _literal(result)


def _type_condition(formula: Formula) -> Formula:
    """Checks that a condition compares like with like."""
    if formula.operator in (SAME_TEXT, FLAG, NO_AMOUNT):
        return formula
    if formula.operator not in COMPARISONS:
        return Formula.term(formula.operator, tuple(map(_type_condition, formula.given)))
    if formula.operator in ("==", "!=") and any(map(is_text, formula.given)):
        same = _type_condition(same_text(*formula.given))
        return same if formula.operator == "==" else Formula.term("~", (same,))
    comparison = _type_comparison(formula)
    return comparison if formula.has_refs else condition(holds(comparison, {}))


def _type_comparison(formula: Formula) -> Formula:
    dimension = _shared_dimension(formula)
    _refuse_bare_parts(formula, dimension is BYTES)
    reading = _grammar_for(dimension)
    # With no unit on either side, only a small literal shows that these are plain numbers.
    literals = (_type_amount(side, reading) for side in formula.given if not side.has_refs)
    if dimension is OPEN and all(evaluate(x, {}).value >= grammar.MEBIBYTE for x in literals):
        reading = grammar.ANY
    return Formula.term(formula.operator, tuple(_type_amount(x, reading) for x in formula.given))


def refuse_bare_numbers(formula: Formula, field: Field) -> None:
    """Refuses ``size + 2`` and its like, where the author cannot have meant two bytes."""
    if field.grammar is not grammar.COUNT:  # There "1k" + 2 is a count.
        _refuse_bare(formula, field.grammar is grammar.BYTES)


def _refuse_bare(formula: Formula, is_bytes: bool) -> None:
    """`is_bytes` says whether the formula's place is sure to make it a size in bytes."""
    if _dimension(formula) is not OPEN:
        is_bytes = _dimension(formula) is BYTES
    if formula.operator == "*":  # Either side may be the plain number.
        for side in formula.given:
            _refuse_bare(side, False)
    elif formula.operator == "/":
        top, bottom = formula.given
        _refuse_bare(top, is_bytes or _dimension(bottom) is BYTES)
        _refuse_bare(bottom, False)
    else:
        _refuse_bare_parts(formula, is_bytes)


def _refuse_bare_parts(formula: Formula, is_bytes: bool) -> None:
    for part in _results(formula):
        if is_bytes and _dimension(part) is OPEN and not part.has_refs:
            amount = abs(evaluate(_type_amount(part, grammar.BYTES), {}).value)
            if 0 < amount < grammar.MEBIBYTE:
                number = f"{float(amount):.10g}"
                raise ResourceError(
                    f"in {formula!s}, {number} has no unit, so it means {number} bytes",
                    f"You probably meant '{number}Gi' or '{number}Mi';"
                    f" for bytes, write '{number}B'",
                )
        _refuse_bare(part, is_bytes)
