"""Formulas as users write them. `terms` gives them a meaning once their field is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from kfp_resources.errors import ResourceError
from kfp_resources.sizing.text import Ref, Text, TextValue

MAX_DEPTH = 200
MAX_PARTS = 1000

VALUE = "value"
CLAMP = "clamp"
ROUND_UP = "round_up"
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


class Formula:
    """Arithmetic over literals and run-time values. Start one with `quantity`."""

    __slots__ = ("_depth", "_parts", "arguments", "operator", "text", "unit")

    def __init__(
        self,
        operator: str,
        arguments: tuple[Formula | None, ...] = (),
        text: Text | None = None,
        unit: str = "",
    ) -> None:
        self.operator = operator
        self.arguments = arguments  # None stands for a bound that clamp() was not given.
        self.text = text or Text(())
        self.unit = unit
        given = [argument for argument in arguments if argument is not None]
        self._depth: int = 1 + max((argument._depth for argument in given), default=0)
        self._parts: int = 1 + sum(argument._parts for argument in given)
        if self._depth > MAX_DEPTH or self._parts > MAX_PARTS:
            raise ResourceError(
                f"the formula is too large: the limits are a depth of {MAX_DEPTH}"
                f" and {MAX_PARTS} parts",
                "Work the size out in a step of its own",
            )

    def clamp(self, low: SizeValue | None = None, high: SizeValue | None = None) -> Formula:
        """Keeps the result between two bounds. Either may be left out."""
        bounds = [None if bound is None else _argument(bound) for bound in (low, high)]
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

    def _refuse_decision(self, other: object = None) -> NoReturn:
        raise ResourceError(
            f"the formula {self!s} has no value until the run, so an `if`, a comparison or a"
            " Condition cannot use it",
            "Bound it with .clamp(low, high), or branch on a step's output",
        )

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_decision
    __int__ = __float__ = __index__ = _refuse_decision
    __hash__ = object.__hash__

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
            "Give it a unit by multiplying, as in formula * '1Gi'",
        )

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, show: Callable[[Text], str] = str) -> str:
        """The formula as it would be written, with each value as `show` gives it."""
        if self.operator == VALUE:
            return f"quantity({show(self.text)}, {self.unit!r})" if self.unit else show(self.text)
        precedence = _PRECEDENCE.get(self.operator, 3)
        shown = []
        for i, argument in enumerate(self.arguments):
            text = "None" if argument is None else argument.describe(show)
            inner = 3 if argument is None else _PRECEDENCE.get(argument.operator, 3)
            binds_looser = inner < precedence if i == 0 else inner <= precedence < 3
            shown.append(f"({text})" if binds_looser else text)
        if self.operator in _PRECEDENCE:
            return f" {self.operator} ".join(shown)
        return f"{shown[0]}.{self.operator}({', '.join(shown[1:])})"

    def refs(self) -> Iterator[Ref]:
        """Every run-time value in it, repeats included."""
        yield from self.text.refs
        for argument in self.arguments:
            if argument is not None:
                yield from argument.refs()

    def to_data(self, name_of: Callable[[Ref], str]) -> list[Any]:
        """Nested lists for JSON: ``["value", text, unit]`` or ``[operator, *arguments]``."""
        if self.operator == VALUE:
            return [VALUE, self.text.to_data(name_of), self.unit]
        arguments = (None if each is None else each.to_data(name_of) for each in self.arguments)
        return [self.operator, *arguments]

    @classmethod
    def from_data(cls, data: list[Any]) -> Formula:
        """The reverse of `to_data`."""
        operator, *rest = data
        if operator == VALUE:
            return cls(VALUE, text=Text.from_data(rest[0]), unit=rest[1])
        return cls(operator, tuple(each and cls.from_data(each) for each in rest))


SizeValue = float | TextValue | Formula
"""Whatever can be a size: a literal, a run-time value, an f-string over them or a formula."""


def quantity(value: object, unit: str | None = None) -> Formula:
    """Makes a formula of any value. `kfp_resources.quantity` is the one for pipelines.

    >>> (quantity("2Gi") * 3 + "1Gi").clamp(high="64Gi")
    (2Gi * 3 + 1Gi).clamp(None, 64Gi)
    """
    if not isinstance(value, Formula):
        return Formula(VALUE, text=Text.of(value), unit="" if unit is None else str(unit))
    if unit is not None:
        raise ResourceError(
            f"unit={unit!r} applies to a single value, not to the formula {value!s}",
            f"Multiply it by '1{unit}' instead",
        )
    return value


def _apply(operator: str, left: object, right: object) -> Formula:
    return Formula(operator, (_argument(left), _argument(right)))


def _argument(value: object) -> Formula:
    """No quantity is negative, but a number in a formula may be."""
    if isinstance(value, int | float) and value < 0:
        return _apply("-", 0, -value)
    return quantity(value)
