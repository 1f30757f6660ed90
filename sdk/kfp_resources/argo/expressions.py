"""Sizes in the part of the expr language that every Argo from 3.2 to 4.0 reads alike.

Three habits run through this module:

* Old releases have no ``let``, so ``map([x], {...})[0]`` names x as ``#``. Each part of a formula
  is then written once, and the text grows in proportion to the formula.
* An expression that fails is left in place as text by most releases, so these never fail. A bad
  value becomes -1 and, in the end, a message that Kubernetes refuses.
* There are only doubles, so a formula is carried as ``[numerator, denominator, has_unit]``. That
  is exact while both stay below 2**53. ``[0, 0, false]`` is "no value", and it spreads.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from kfp_resources.sizing import grammar
from kfp_resources.sizing.fields import EXACT_BELOW, Field
from kfp_resources.sizing.grammar import MEBIBYTE, Grammar
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.terms import Literal, Operand, Term
from kfp_resources.sizing.text import Ref, Text

InputName = Callable[[Ref], str]

_NO_VALUE = "[0.0, 0.0, false]"
_LETTERS = "sprig.regexFind('[A-Za-z]*$', #)"


def string(text: str) -> str:
    """A string literal. It has no double quote, so that a patch stays JSON around it."""
    escaped = re.sub(r"""["'{}]""", lambda m: f"\\u{ord(m[0]):04x}", text.replace("\\", "\\\\"))
    return "'" + re.sub("[\0-\x1f]", lambda m: f"\\u{ord(m[0]):04x}", escaped) + "'"


def matches(pattern: str) -> str:
    """Whether all of ``#`` matches a pattern of ours."""
    return "# matches '^({})$'".format(pattern.replace("\\", "\\\\"))


def let(value: str, *bodies: str) -> str:
    """Passes a value through each body in turn, as ``#``."""
    text = f"[{value}]"
    for body in bodies:
        text = f"map({text}, {{{body}}})"
    return f"{text}[0]"


def parameter(name: str) -> str:
    return f"inputs.parameters['{name}']"


def trimmed(text: Text, input_name: InputName) -> str:
    """The text, without the white space around each value and around the whole."""
    parts = [
        string(part) if isinstance(part, str) else f"sprig.trim({parameter(input_name(part))})"
        for part in text.parts
    ]
    return parts[0] if len(parts) == 1 else f"sprig.trim({' + '.join(parts)})"


def amount(size: Size, input_name: InputName) -> str:
    """The size in bytes, millicores or pieces, or -1 where `Size.amount` would raise."""
    field = size.field
    if not size.refs:
        return _number(size.amount())
    if isinstance(size.term, Operand):
        return _whole_amount(size.term, field, input_name)
    numerator = "#[0]" if field.steps_per_unit == 1 else f"#[0] * {_number(field.steps_per_unit)}"
    least = max(field.least, field.least_computed)
    in_range = f"# >= {_number(least)} && # <= {_number(field.most_computed)}"
    return let(
        _fraction(size.term, input_name),
        f"#[0] / #[1] >= 0.0 ? {_ceiling(numerator, '#[1]')} : -1.0",
        f"{in_range}{'' if field.least else ' || # == 0.0'} ? # : -1.0",
    )


def spelled(field: Field) -> str:
    """The amount ``#`` as a Kubernetes quantity."""
    digits = "sprig.toString(asInt(#))"
    if field.grammar is grammar.BYTES:
        mebibytes = f"sprig.toString(asInt(# / {_number(MEBIBYTE)})) + 'Mi'"
        return f"(asInt(#) % {MEBIBYTE} == 0 ? {mebibytes} : {digits})"
    return f"{digits} + 'm'" if field.grammar is grammar.CORES else digits


def _whole_amount(operand: Operand, field: Field, input_name: InputName) -> str:
    valid = _is_quantity(field.grammar)
    if field.grammar is grammar.BYTES and not operand.unit:
        enough = (
            f"asFloat(#) >= {_number(MEBIBYTE)}{'' if field.least else ' || asFloat(#) == 0.0'}"
        )
        valid += f" && (# matches '[A-Za-z]$' || {enough})"
    value = _value(operand)
    if field.steps_per_unit != 1:
        value = f"sprig.mulf({value}, {field.steps_per_unit})"
    in_range = f"sprig.ceil(#) >= {_number(field.least)} && # <= {_number(field.most)}"
    if field.whole:
        in_range += " && sprig.ceil(#) == #"
    return let(
        trimmed(operand.text, input_name),
        f"{valid} ? {value} : -1.0",
        f"{in_range} ? sprig.ceil(#) : -1.0",
    )


def _is_quantity(spellings: Grammar) -> str:
    unit = f"{grammar.GAP}({spellings.units})" if spellings.units else ""
    return matches(grammar.NUMBER + unit)


def _value(operand: Operand) -> str:
    """What the quantity ``#`` means. sprig.mulf works in decimal, so 1.1k is exactly 1100."""
    spellings = operand.grammar
    if not spellings.units:
        return "asFloat(#)"
    factor = _number(grammar.unit_factor(operand.unit))
    if spellings.byte_units:
        table = ", ".join(f"'{unit}': {_number(f)}" for unit, f in grammar.BYTE_FACTORS.items())
        looked_up = f"{{{table}}}[sprig.trimSuffix('b', sprig.lower({_LETTERS}))]"
        factor = f"# matches '[A-Za-z]$' ? {looked_up} : {factor}" if operand.unit else looked_up
    if spellings.milli:
        factor = f"# endsWith 'm' ? 0.001 : ({factor})"
    return f"sprig.mulf(sprig.regexFind('.*[0-9]', #), {factor})"


def _fraction(term: Term, input_name: InputName) -> str:
    if isinstance(term, Literal):
        value, has_unit = term.amount
        small = max(abs(value.numerator), value.denominator) < EXACT_BELOW
        top, bottom = (value.numerator, value.denominator) if small else (float(value), 1)
        return f"[{_number(top)}, {_number(bottom)}, {str(has_unit).lower()}]"
    if isinstance(term, Operand):
        return _operand_fraction(term, input_name)
    arguments = ", ".join(_fraction(argument, input_name) for argument in term.arguments)
    return let(f"[{arguments}]", _OPERATORS[term.operator])


def _operand_fraction(operand: Operand, input_name: InputName) -> str:
    text = trimmed(operand.text, input_name)
    if not operand.grammar.byte_units:
        has_unit = "false"
    elif grammar.is_byte_unit(operand.unit):
        has_unit = "true"
    else:
        has_unit = f"{text} matches '[A-Za-ln-z]$'"
    decimals = "len(sprig.regexReplaceAll('^[^.]*[.]?', toJson(#), ''))"
    usable = f"#[0] >= 0.0 && #[0] < {_number(grammar.TOO_LARGE)}"
    return let(
        text,
        f"{_is_quantity(operand.grammar)} ? {_value(operand)} : -1.0",
        f"[#, 10.0 ** {decimals}]",
        f"{usable} ? [sprig.mulf(#[0], #[1]), #[1], {has_unit}] : {_NO_VALUE}",
    )


def _ceiling(numerator: str, denominator: str) -> str:
    """Rounds a fraction up. Past 2**53 it carries rounding error, which must not add a step."""
    quotient = "#[0] / #[1]"
    slack = f"#[0] < {_number(EXACT_BELOW)} ? 0.0 : sprig.minf({quotient} * 2e-15, 0.4)"
    return let(f"[{numerator}, {denominator}]", f"sprig.ceil({quotient} - ({slack}))")


def _number(value: float) -> str:
    """A float literal: old releases divide integers as integers."""
    short = f"{value:.0e}".replace("e+0", "e").replace("e+", "e")
    return short if abs(value) >= 1000 and float(short) == value else repr(float(value))


def _operators() -> dict[str, str]:
    (a, b, c), (a_, b_, c_), (a_unit, b_unit, c_unit) = (
        [f"#[{argument}][{part}]" for argument in range(3)] for part in range(3)
    )
    either_unit = f"{a_unit} || {b_unit}"
    quotient = f"{a} * {b_}, {a_} * {b}"
    unit_left = f"{a_unit} && !{b_unit}"
    x, low, high = f"{a} / {a_}", f"{b} / {b_}", f"{c} / {c_}"
    chosen = f"{x} < {low} ? #[1] : ({x} > {high} ? #[2] : #[0])"
    clamped = let(f"[{chosen}, {either_unit} || {c_unit}]", "[#[0][0], #[0][1], #[1]]")
    steps = _ceiling(f"{a} * {b_}", f"{a_} * {b}")
    return {
        "+": f"[{a} * {b_} + {b} * {a_}, {a_} * {b_}, {either_unit}]",
        "-": f"[{a} * {b_} - {b} * {a_}, {a_} * {b_}, {either_unit}]",
        "*": f"{a_unit} && {b_unit} ? {_NO_VALUE} : [{a} * {b}, {a_} * {b_}, {either_unit}]",
        "/": f"{b} == 0.0 ? {_NO_VALUE} : [{quotient}, {unit_left}]",
        "ratio": f"{b} == 0.0 || {unit_left} ? {_NO_VALUE} : [{quotient}, false]",
        "clamp": f"{low} <= {high} ? {clamped} : {_NO_VALUE}",
        "round_up": f"{low} > 0.0 ? [{steps} * {b}, {b_}, {either_unit}] : {_NO_VALUE}",
    }


_OPERATORS = _operators()
