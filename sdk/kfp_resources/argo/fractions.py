"""Exact arithmetic in a language that has only doubles.

A value is ``[numerator, denominator, has_unit]``, which is exact while both numbers stay below
2**53. `NO_VALUE` stands for what `sizing.terms` would raise an error for, and it spreads.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kfp_resources.argo.syntax import Chain, number
from kfp_resources.sizing.fields import EXACT_BELOW
from kfp_resources.sizing.terms import Amount

NO_VALUE = "[0.0, 0.0, false]"


class _Parts(NamedTuple):
    """How a body reads one of its arguments."""

    top: str
    bottom: str
    has_unit: str

    @classmethod
    def at(cls, place: str) -> _Parts:
        return cls(f"{place}[0]", f"{place}[1]", f"{place}[2]")

    @classmethod
    def of(cls, amount: Amount) -> _Parts:
        value = amount.value
        small = max(abs(value.numerator), value.denominator) < EXACT_BELOW
        top, bottom = (value.numerator, value.denominator) if small else (float(value), 1)
        return cls(number(top), number(bottom), str(amount.has_unit).lower())

    @property
    def value(self) -> str:
        return self.top if self.bottom == "1.0" else f"{self.top} / {self.bottom}"


def apply(operator: str, arguments: Sequence[Chain | Amount]) -> Chain:
    """An operation on run-time values and literals. The literals are written into its body."""
    chains = [argument for argument in arguments if isinstance(argument, Chain)]
    places = iter(["#"] if len(chains) == 1 else [f"#[{i}]" for i in range(len(chains))])
    parts = [_Parts.at(next(places)) if isinstance(a, Chain) else _Parts.of(a) for a in arguments]
    start = chains[0] if len(chains) == 1 else Chain(f"[{', '.join(map(str, chains))}]")
    return start.then(_BODIES[operator](*parts))


def literal(amount: Amount) -> str:
    return f"[{', '.join(_Parts.of(amount))}]"


def ceiling(top: str, bottom: str) -> Chain:
    """Rounds a fraction up. Past 2**53 it carries rounding error, which must not add a step."""
    slack = f"#[0] < {number(EXACT_BELOW)} ? 0.0 : sprig.minf(#[0] / #[1] * 2e-15, 0.4)"
    return Chain(f"[{top}, {bottom}]").then(f"sprig.ceil(#[0] / #[1] - ({slack}))")


def times(a: str, b: str) -> str:
    return a if b == "1.0" else b if a == "1.0" else f"{a} * {b}"


def _either(*parts: _Parts) -> str:
    units = [part.has_unit for part in parts if part.has_unit != "false"]
    return "true" if "true" in units else " || ".join(units) or "false"


def _unless(fault: str, result: str) -> str:
    return f"{fault} ? {NO_VALUE} : {result}"


def _sum(sign: str) -> Callable[[_Parts, _Parts], str]:
    def body(a: _Parts, b: _Parts) -> str:
        top = f"{times(a.top, b.bottom)} {sign} {times(b.top, a.bottom)}"
        return f"[{top}, {times(a.bottom, b.bottom)}, {_either(a, b)}]"

    return body


def _multiply(a: _Parts, b: _Parts) -> str:
    product = f"[{times(a.top, b.top)}, {times(a.bottom, b.bottom)}, {_either(a, b)}]"
    if "false" in (a.has_unit, b.has_unit):
        return product
    return _unless(f"{a.has_unit} && {b.has_unit}", product)


def _divide(a: _Parts, b: _Parts) -> str:
    has_unit = f"{a.has_unit} && !{b.has_unit}"
    quotient = f"[{times(a.top, b.bottom)}, {times(a.bottom, b.top)}, {has_unit}]"
    return _unless(f"{b.top} == 0.0", quotient) if "#" in b.top else quotient


def _ratio(a: _Parts, b: _Parts) -> str:
    return _unless(f"{a.has_unit} && !{b.has_unit}", f"({_divide(a, b)})")


def _clamp(x: _Parts, low: _Parts, high: _Parts) -> str:
    below, above, within = (
        f"[{p.top}, {p.bottom}, {_either(x, low, high)}]" for p in (low, high, x)
    )
    chosen = f"{x.value} < {low.value} ? {below} : ({x.value} > {high.value} ? {above} : {within})"
    if "#" not in low.top + high.top:
        return chosen
    return _unless(f"!({low.value} <= {high.value})", f"({chosen})")


def _round_up(x: _Parts, step: _Parts) -> str:
    steps = ceiling(times(x.top, step.bottom), times(x.bottom, step.top))
    rounded = f"[{times(str(steps), step.top)}, {step.bottom}, {_either(x, step)}]"
    return _unless(f"!({step.value} > 0.0)", rounded) if "#" in step.top else rounded


_BODIES: Mapping[str, Callable[..., str]] = {
    "+": _sum("+"),
    "-": _sum("-"),
    "*": _multiply,
    "/": _divide,
    "ratio": _ratio,
    "clamp": _clamp,
    "round_up": _round_up,
    # This one gives a plain number, whose sign is the answer. It is NaN if a side has no value.
    "compare": lambda a, b: f"{a.value} - {b.value}",
}
