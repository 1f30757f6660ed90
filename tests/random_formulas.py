"""Seeded random formulas, each with its result worked out apart from the product's code."""

import math
import operator
import random
from dataclasses import dataclass
from fractions import Fraction

from kfp_resources import quantity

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


def draw(seed, depth=4):
    """A resource, a formula for it, and the limit that it must give; None for a refusal."""
    chance = random.Random(seed)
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
    if depth == 0:
        name = chance.choice(sorted(SIZES if is_size else NUMBERS))
        return Drawn(lambda given: quantity(given[name]), (SIZES | NUMBERS)[name][1])
    left = _draw(chance, is_size, depth - 1)

    def side(size):
        if chance.random() < 0.5:
            return _draw(chance, size, chance.randrange(depth))
        typed, value = chance.choice(_LITERALS[size])
        return Drawn(lambda given: typed, Fraction(value))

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


def _combine(function, left, right):
    undefined = None in (left.value, right.value) or (
        function is operator.truediv and not right.value
    )
    value = None if undefined else function(left.value, right.value)
    return Drawn(lambda given: function(left.build(given), right.build(given)), value)
