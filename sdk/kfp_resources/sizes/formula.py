"""The formula tree: how users build it, how it is shown, and how it is stored.

`terms` checks a formula once its place is known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import eq, ge, gt, le, lt, ne
from typing import Any, NoReturn

from kfp_resources.errors import ResourceError, TypeMismatch
from kfp_resources.sizes.grammar import ANY, Amount, Dimension, Grammar
from kfp_resources.sizes.text import LENGTH, Ref, RunTimeValue, Text, TextValue, comparison_parts

MAX_DEPTH = 200
MAX_PARTS = 1000

VALUE = "value"
CLAMP = "clamp"
ROUND_UP = "round_up"
RATIO = "ratio"  # In a term, a division whose two sides may both turn out to be sizes.
WHEN = "when"  # Its arguments are the condition and the two branches.
LOOKUP = "lookup"  # Its arguments are the key, the default, and then each key and value in turn.
BY_VALUE = "number"  # Around a lookup's key, if a number is to match however it is written.
SAME_TEXT = "is"
FLAG = "flag"  # A value that is true or false by itself.
NO_AMOUNT = "negative"  # A value that is below zero, or is no plain number.
COMPARISONS: dict[str, Callable[[Any, Any], bool]]
COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "==": eq, "!=": ne}
CONDITIONS = (*COMPARISONS, SAME_TEXT, FLAG, NO_AMOUNT, "&", "|", "~")
# KFP 1.8 writes a bool as Python does, and KFP 2 as JSON does.
OTHER_SPELLING = {"true": "True", "false": "False", "True": "true", "False": "false"}

_NO_TEXT = Text(())
_PRECEDENCE = {**dict.fromkeys((*COMPARISONS, SAME_TEXT), -2), "|": -1, "&": 0}
_PRECEDENCE |= {"+": 1, "-": 1, "*": 2, "/": 2}


class Formula:
    """Arithmetic and choices over literals and run-time values.

    Start one with `quantity`, `when` or `lookup`. Comparing two gives a condition for `when`, and
    ``&``, ``|`` and ``~`` join conditions.
    """

    # What `terms` finds out. The first is a cache, and the rest are set only in a term.
    dimension: Dimension | None = None
    grammar: Grammar | None = None  # How a run-time value is read as an amount.
    amount: Amount | None = None  # What a literal part comes to.
    label: str = ""  # The condition or the key of a choice, as it was written.

    def __init__(
        self,
        operator: str,
        arguments: tuple[Formula | None, ...] = (),
        text: Text = _NO_TEXT,
        unit: str = "",
    ) -> None:
        self._link(operator, arguments, text, unit)
        if self._depth > MAX_DEPTH or self._parts > MAX_PARTS:
            raise ResourceError(
                f"the formula is too large: the limits are a depth of {MAX_DEPTH}"
                f" and {MAX_PARTS} parts",
                "Work the size out in a step of its own",
            )

    def _link(
        self, operator: str, arguments: tuple[Formula | None, ...], text: Text, unit: str
    ) -> None:
        """A formula never changes, so all that is asked of it often is worked out here."""
        self.operator, self.text, self.unit = operator, text, unit
        self.arguments = arguments  # None stands for a bound or a default that was not given.
        self.given: list[Formula] = [each for each in arguments if each is not None]
        self._refs: tuple[Ref, ...] = text.refs
        self._depth: int = 1
        self._parts: int = 1
        for argument in self.given:
            self._refs += argument._refs
            self._depth = max(self._depth, argument._depth + 1)
            self._parts += argument._parts
        self.branches: list[Formula] = []  # What a `when` or a `lookup` chooses from.
        self.table: dict[str, Formula] = {}
        self.default: Formula | None = None
        if operator == WHEN:
            self.branches = self.given[1:]
        elif operator == LOOKUP:
            self.branches = [each for each in arguments[1::2] if each is not None]
            self.default = arguments[1]
            cells = [cell for cell in arguments[2:] if cell is not None]
            for key, value in zip(cells[::2], cells[1::2], strict=True):
                self.table[str(key.text)] = value

    @staticmethod
    def term(
        operator: str,
        arguments: tuple[Formula | None, ...] = (),
        *,
        amount: Amount | None = None,
        label: str = "",
    ) -> Formula:
        """A typed part. It has no limit on size, since typing may add parts to what was written."""
        term = Formula.__new__(Formula)
        term._link(operator, arguments, _NO_TEXT, "")
        term.amount, term.label = amount, label
        return term

    def read_by(self, grammar: Grammar) -> Formula:
        """This single value as a term."""
        term = Formula(VALUE, text=self.text, unit=self.unit)
        term.grammar = grammar
        return term

    def clamp(self, low: SizeValue | None = None, high: SizeValue | None = None) -> Formula:
        """Keeps the result between two bounds. Either may be left out."""
        bounds = [None if bound is None else operand(bound) for bound in (low, high)]
        return Formula(CLAMP, (self, *bounds))

    def round_up(self, step: SizeValue) -> Formula:
        """Raises the result to the next multiple of `step`."""
        return _apply(ROUND_UP, self, step)

    def __add__(self, other: SizeValue) -> Formula:
        return _apply("+", self, other)

    def __radd__(self, other: SizeValue) -> Formula:
        return _apply("+", other, self)

    def __sub__(self, other: SizeValue) -> Formula:
        return _apply("-", self, other)

    def __rsub__(self, other: SizeValue) -> Formula:
        return _apply("-", other, self)

    def __mul__(self, other: SizeValue) -> Formula:
        return _apply("*", self, other)

    def __rmul__(self, other: SizeValue) -> Formula:
        return _apply("*", other, self)

    def __truediv__(self, other: SizeValue) -> Formula:
        return _apply("/", self, other)

    def __rtruediv__(self, other: SizeValue) -> Formula:
        return _apply("/", other, self)

    def __neg__(self) -> Formula:
        return _apply("-", 0, self)

    def __lt__(self, other: SizeValue) -> Formula:
        return _apply("<", self, other)

    def __le__(self, other: SizeValue) -> Formula:
        return _apply("<=", self, other)

    def __gt__(self, other: SizeValue) -> Formula:
        return _apply(">", self, other)

    def __ge__(self, other: SizeValue) -> Formula:
        return _apply(">=", self, other)

    def __eq__(self, other: object) -> Formula:  # type: ignore[override]
        return _apply("==", self, other)

    def __ne__(self, other: object) -> Formula:  # type: ignore[override]
        return _apply("!=", self, other)

    __hash__ = object.__hash__

    def __and__(self, other: ConditionValue) -> Formula:
        return Formula("&", (condition(self), condition(other)))

    def __rand__(self, other: ConditionValue) -> Formula:
        return condition(other) & self

    def __or__(self, other: ConditionValue) -> Formula:
        return Formula("|", (condition(self), condition(other)))

    def __ror__(self, other: ConditionValue) -> Formula:
        return condition(other) | self

    def __invert__(self) -> Formula:
        return Formula("~", (condition(self),))

    def _refuse_decision(self, other: object = None) -> NoReturn:
        raise ResourceError(
            f"the formula {self!s} has no value until the run, so an `if`, `and`, `or`, max() or"
            " a Condition cannot use it",
            "Choose with when(condition, a, b), join conditions with & and |, bound a size with"
            " .clamp(low, high), or branch on a step's output",
        )

    __bool__ = __int__ = __float__ = __index__ = _refuse_decision
    # What dsl.Condition and dsl.If use of a condition.
    operand1 = left_operand = negate = property(_refuse_decision, _refuse_decision)

    def _refuse_operator(self, other: object = None) -> NoReturn:
        raise ResourceError(
            f"the formula {self!s} is used with an operator that formulas do not have",
            "Use + - * /, .clamp(low, high) and .round_up(step)",
        )

    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = _refuse_operator
    __round__ = __ceil__ = __floor__ = __trunc__ = __abs__ = _refuse_operator

    def __format__(self, spec: str) -> str:
        # Its own messages call str(); an f-string would pass this text off as a value.
        raise ResourceError(
            f"the formula {self!s} cannot go into an f-string",
            "Give it a unit by multiplying, as in formula * '1Gi', or pass it as an argument",
        )

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, show: Callable[[Text], str] = str) -> str:
        """The formula as it would be written, with each value as `show` gives it."""
        if self.operator == VALUE:
            return f"quantity({show(self.text)}, {self.unit!r})" if self.unit else show(self.text)
        if self.operator == WHEN:
            return f"when({', '.join(each.describe(show) for each in self.given)})"
        if self.operator == LOOKUP:
            rows = ", ".join(f"{key}: {each.describe(show)}" for key, each in self.table.items())
            rest = "" if self.default is None else f", default={self.default.describe(show)}"
            return f"lookup({self.given[0].describe(show)}, {{{rows}}}{rest})"
        precedence = _PRECEDENCE.get(self.operator, 3)
        shown = []
        for i, argument in enumerate(self.arguments):
            text = "None" if argument is None else argument.describe(show)
            inner = 3 if argument is None else _PRECEDENCE.get(argument.operator, 3)
            binds_looser = inner < precedence if i == 0 else inner <= precedence < 3
            shown.append(f"({text})" if binds_looser else text)
        if self.operator in _PRECEDENCE:
            return f" {self.operator.replace(SAME_TEXT, '==')} ".join(shown)
        if self.operator in (FLAG, BY_VALUE):
            return shown[0]
        if self.operator == NO_AMOUNT:
            return f"not {shown[0]} >= 0"
        if self.operator == "~":
            return "~" + shown[0]
        return f"{shown[0]}.{self.operator}({', '.join(shown[1:])})"

    @property
    def key(self) -> Text:
        """The text that a lookup or a flag reads."""
        return self.given[0].key if self.is_by_value else self.given[0].text

    @property
    def is_by_value(self) -> bool:
        """Whether it is a lookup in which ``2.0`` finds the key 2."""
        return self.given[0].operator == BY_VALUE

    @property
    def has_refs(self) -> bool:
        """Whether anything in it is known only at run time."""
        return bool(self._refs)

    def refs(self) -> Iterator[Ref]:
        """Every run-time value in it, repeats included."""
        return iter(self._refs)

    def with_refs(self, change: Callable[[Ref], Ref]) -> Formula:
        """The same formula over other run-time values."""
        parts = tuple(part if isinstance(part, str) else change(part) for part in self.text.parts)
        arguments = (None if each is None else each.with_refs(change) for each in self.arguments)
        return Formula(self.operator, tuple(arguments), Text(parts), self.unit)

    def to_data(self, name_of: Callable[[Ref], str]) -> list[Any]:
        """Nested lists for JSON: ``["value", text, unit]`` or ``[operator, *arguments]``."""
        if self.operator == VALUE:
            return [VALUE, self.text.to_data(name_of), self.unit]
        arguments = (None if each is None else each.to_data(name_of) for each in self.arguments)
        return [self.operator, *arguments]

    @property
    def fingerprint(self) -> str:
        """Text that only the same formula has, since ``==`` makes a condition."""
        return repr(self.to_data(lambda ref: ref.name))

    @classmethod
    def from_data(cls, data: list[Any]) -> Formula:
        """The reverse of `to_data`."""
        operator, *rest = data
        if operator == VALUE:
            return cls(VALUE, text=Text.from_data(rest[0]), unit=rest[1])
        return cls(operator, tuple(each and cls.from_data(each) for each in rest))


class DictField(Formula):
    """A field of a run-time dict, as in ``config["gpus"]``. It compares as a parameter does."""

    def __getitem__(self, key: str) -> DictField:
        return dict_field(self.text, key)

    def __eq__(self, other: object) -> Formula:  # type: ignore[override]
        return _compare("==", self, other)

    def __ne__(self, other: object) -> Formula:  # type: ignore[override]
        return _compare("!=", self, other)

    __hash__ = object.__hash__


SizeValue = float | TextValue | Formula
"""Whatever can be a size: a literal, a run-time value, an f-string over them or a formula."""
ConditionValue = Formula | RunTimeValue | bool
"""A comparison, or a value that is true or false. mypy takes KFP's ``param > 3`` for a bool."""


def quantity(value: object, unit: str | None = None) -> Formula:
    """Makes a formula of any value. `kfp_resources.quantity` is the one for pipelines.

    >>> (quantity("2Gi") * 3 + "1Gi").clamp(high="64Gi")
    (2Gi * 3 + 1Gi).clamp(None, 64Gi)
    """
    if isinstance(value, DictField):
        value = value.text
    elif comparison_parts(value):
        value = condition(value)
    if not isinstance(value, Formula):
        return Formula(VALUE, text=Text.of(value), unit="" if unit is None else str(unit))
    if unit is not None:
        raise ResourceError(
            f"unit={unit!r} applies to a single value, not to the formula {value!s}",
            f"Multiply it by '1{unit}' instead",
        )
    return value


def dict_field(value: object, key: object) -> DictField:
    """The field `key` of a run-time dict."""
    [ref] = Text.of(value).refs
    if not isinstance(key, str):
        problem = f"{ref} has no items until the run, so Python cannot index or go over it"
        remedy = "Name a field of a dict, or give a list to ParallelFor or length_of()"
        raise TypeMismatch(problem, remedy)
    return DictField(VALUE, text=Text((replace(ref, path=(*ref.path, key)),)))


def length_of(items: object) -> Formula:
    """The number of items in a list, which may be a run-time one."""
    if isinstance(items, list | tuple):
        return quantity(len(items))
    text = quantity(items).text
    if not text.refs or len(text.parts) > 1 or text.refs[0].is_length:
        remedy = "Pass a parameter, an output or a dict's field that holds one"
        raise ResourceError(f"{quantity(items)!s} is not a list", remedy, field="length_of")
    return dict_field(text, LENGTH)


def condition(value: object) -> Formula:
    """Makes a condition of a comparison, ours or KFP's, or of a value that is true or false."""
    if parts := comparison_parts(value):
        return _compare(*parts)
    formula = quantity(value)
    if formula.operator in CONDITIONS:
        return formula
    if not isinstance(value, bool) and not formula.text.refs:
        raise ResourceError(
            f"{formula!s} is not a condition",
            "Compare two values, as in quantity(n) > 30 or model == '70b', and put each"
            " comparison in brackets beside & and |",
        )
    return Formula(FLAG, (formula,))


def is_no_amount(value: Formula) -> Formula:
    """The condition that a run-time value is negative or no number. A comparison refuses those."""
    return Formula(NO_AMOUNT, (value,))


def operand(value: object) -> Formula:
    """No quantity is negative, but a number in a formula may be."""
    if isinstance(value, int | float) and value < 0:
        return _apply("-", 0, -value)
    return quantity(value)


def _compare(operator: str, left: object, right: object) -> Formula:
    """A bare run-time value equals text as text: ``model == "8b"`` is not about eight bytes."""
    sides = quantity(left), quantity(right)
    if operator not in ("==", "!=") or any(type(x) in (int, float, Formula) for x in (left, right)):
        return _apply(operator, left, right)
    if isinstance(right, bool):
        return condition(left) if right == (operator == "==") else ~condition(left)
    same = Formula(SAME_TEXT, sides)
    if other := OTHER_SPELLING.get(str(sides[1])) if not sides[1].has_refs else None:
        same |= Formula(SAME_TEXT, (sides[0], quantity(other)))
    return same if operator == "==" else ~same


def _apply(operator: str, left: object, right: object) -> Formula:
    return Formula(operator, (operand(left), operand(right)))


def outcomes(formula: Formula) -> list[Formula]:
    """The branches at the ends of nested choices. Any other formula is its own one outcome."""
    return [each for branch in formula.branches for each in outcomes(branch)] or [formula]


def map_outcomes(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """The same choices, with each outcome changed."""
    if not formula.branches:
        return change(formula)
    arguments = list(formula.arguments)
    for i in range(1, len(arguments), 2 if formula.operator == LOOKUP else 1):
        if (branch := arguments[i]) is not None:
            arguments[i] = map_outcomes(branch, change)
    return Formula(formula.operator, tuple(arguments))


def is_plain(formula: Formula) -> bool:
    """Whether it only picks values as they are, with no arithmetic and no ``unit=``."""
    return all(each.operator == VALUE and not each.unit for each in outcomes(formula))


def is_text(formula: Formula) -> bool:
    """Whether it may come to a literal that is no quantity, such as ``h100``."""
    literals = (x.text for x in outcomes(formula) if x.operator == VALUE and not x.text.refs)
    return not all(ANY.accepts(str(text)) for text in literals)


def require_text(formula: Formula) -> Formula:
    """Refuses arithmetic where text goes."""
    if not is_plain(formula):
        remedy = "Write text, pass a run-time value, or choose with when() or lookup()"
        raise ResourceError(f"the formula {formula!s} is not text", remedy)
    return formula


def same_text(left: Formula, right: Formula) -> Formula:
    """The condition that two formulas give the same text. A choice is scored 1 where it does."""
    if not require_text(left).branches and not require_text(right).branches:
        return Formula(SAME_TEXT, (left, right))
    choice, other = (left, right) if left.branches else (right, left)
    one, zero = quantity(1), quantity(0)
    return one == map_outcomes(choice, lambda x: Formula(WHEN, (same_text(x, other), one, zero)))
