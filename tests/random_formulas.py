"""Seeded random formulas, each with its result worked out apart from the product's code."""

import math
import operator
import random
from dataclasses import dataclass
from fractions import Fraction

from kfp_resources import lookup, quantity, when

# Parameters: what is typed, and what that is in bytes or as a number.
SIZES = {
    "a": ("1.5Gi", Fraction(3 * 2**29)),
    "b": ("734003201", Fraction(734003201)),
    "c": ("0.7 GB", Fraction(7 * 10**8)),
    "d": ("1.1Mi", Fraction(11 * 2**20, 10)),
}
NUMBERS = {
    "x": ("0.1", Fraction(1, 10)),
    "y": ("3", Fraction(3)),
    "z": ("2.75", Fraction(11, 4)),
    "zero": ("0", Fraction(0)),
}
PARAMETERS = {name: typed for name, (typed, _) in (SIZES | NUMBERS).items()}
_LITERALS = {
    True: [("1Gi", 2**30), ("100M", 10**8), ("64Mi", 2**26), ("2.5Gi", 5 * 2**29)],
    False: [(2, 2), (3, 3), (0.1, Fraction(1, 10)), (1.25, Fraction(5, 4)), (7, 7)],
}


@dataclass
class Drawn:
    build: object  # From the pipeline's parameters, by name, to a formula.
    value: Fraction | None  # None once it has divided by zero.


class _Chance(random.Random):
    """Also holds what may be drawn."""

    has_choices = False
    only = None


def draw(seed, depth=4, choices=False, only=None):
    """A resource, a formula for it, and the limit that it must give; None for a refusal.

    Args:
        choices: Whether the formula may hold `when` and `lookup`.
        only: One of `NUMBERS`, if that is to be the formula's only parameter.
    """
    chance = _Chance(seed)
    chance.has_choices, chance.only = choices, only
    is_size = chance.random() < 0.6
    formula = _draw(chance, is_size, chance.randint(1, depth))
    if formula.value is None or formula.value <= 0:
        limit = None
    elif is_size:
        limit = math.ceil(formula.value) if 2**20 - 1 < formula.value < 2**53 else None
    else:
        limit = Fraction(math.ceil(formula.value * 1000), 1000)
    return ("memory" if is_size else "cpu"), formula.build, limit


def _draw(chance, is_size, depth):
    """The left side always holds a parameter, so that nothing is refused at compile time."""
    if depth == 0 and chance.only:
        number = Drawn(lambda given: quantity(given[chance.only]), NUMBERS[chance.only][1])
        return _combine(operator.mul, number, _literal(chance, True)) if is_size else number
    if depth == 0:
        name = chance.choice(sorted(SIZES if is_size else NUMBERS))
        return Drawn(lambda given: quantity(given[name]), (SIZES | NUMBERS)[name][1])
    left = _draw(chance, is_size, depth - 1)

    def side(size):
        if chance.random() < 0.5:
            return _draw(chance, size, chance.randrange(depth))
        return _literal(chance, size)

    if chance.has_choices and chance.random() < 0.4:
        choose = chance.choice([_when, _when, _lookup])
        return choose(chance, depth - 1, left, side(is_size))
    kind = chance.choice(["+", "+", "-", "*", "*", "/", "/", "clamp", "round_up", "ratio"])
    if kind == "clamp":
        (low, least), (high, most) = sorted(
            chance.sample(_LITERALS[is_size], 2), key=lambda p: p[1]
        )
        value = None if left.value is None else Fraction(min(max(left.value, least), most))
        return Drawn(lambda given: left.build(given).clamp(low, high), value)
    if kind == "round_up":
        typed, step = chance.choice(_LITERALS[is_size])
        value = None if left.value is None else Fraction(math.ceil(left.value / step) * step)
        return Drawn(lambda given: left.build(given).round_up(typed), value)
    if kind == "ratio":
        typed, size = chance.choice(_LITERALS[True])
        divisor = Drawn(lambda given: typed, Fraction(size))
        ratio = _combine(operator.truediv, _draw(chance, True, depth - 1), divisor)
        return _combine(operator.mul, left, ratio)
    function = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}[
        kind
    ]
    return _combine(function, left, side(is_size and kind in "+-"))


def _literal(chance, is_size):
    typed, value = chance.choice(_LITERALS[is_size])
    return Drawn(lambda given: typed, Fraction(value))


def _when(chance, depth, *branches):
    then, otherwise = chance.sample(branches, 2)
    test = _condition(chance, depth)
    value = None if test.value is None else (then if test.value else otherwise).value
    return Drawn(lambda given: when(*(x.build(given) for x in (test, then, otherwise))), value)


def _lookup(chance, depth, first, second):
    """Keys are whole numbers, which every engine spells alike. A miss may have no default."""
    whole = [name for name in ("y", "zero") if chance.only in (None, name)]
    if not whole:
        return _when(chance, depth, first, second)
    name = chance.choice(whole)
    rows = dict(zip(chance.sample([0, 3, 5], 2), (first, second), strict=True))
    default = chance.choice([first, second, None])
    found = rows.get(NUMBERS[name][1], default)

    def build(given):
        table = {key: row.build(given) for key, row in rows.items()}
        return lookup(given[name], table, default and default.build(given))

    return Drawn(build, found and found.value)


def _condition(chance, depth):
    """Its value is True, False, or None if working it out divides by zero."""
    kind = chance.choice("&|~") if depth and chance.random() < 0.4 else "comparison"
    if kind == "comparison":
        is_size = chance.random() < 0.3
        compare = getattr(operator, chance.choice(["lt", "le", "gt", "ge", "eq", "ne"]))
        return _combine(compare, _draw(chance, is_size, min(depth, 1)), _literal(chance, is_size))
    left, right = _condition(chance, depth - 1), _condition(chance, depth - 1)
    if kind == "~":
        return Drawn(
            lambda given: ~left.build(given), None if left.value is None else not left.value
        )
    join, decisive = (operator.and_, False) if kind == "&" else (operator.or_, True)
    value = left.value if left.value in (None, decisive) else right.value
    return Drawn(lambda given: join(left.build(given), right.build(given)), value)


def _combine(function, left, right):
    undefined = None in (left.value, right.value) or (
        function is operator.truediv and not right.value
    )
    value = None if undefined else function(left.value, right.value)
    return Drawn(lambda given: function(left.build(given), right.build(given)), value)
