"""Formulas in the expr language, as every Argo from 3.2 to 4.0 reads it.

An expression must not fail, since it could then give no reason of ours. So each kind of
result has a value that says "none", which a guard turns into a message:

- An amount is a number of bytes, millicores or pieces, or -1.
- A fraction is ``[top, bottom, has_unit]``, or ``[0.0, 0.0, false]``.
- A condition is 1 or 0, or -1.
- Text is a string, or one with U+FFFF in it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.sizes import grammar
from kfp_resources.sizes.formula import (
    CLAMP,
    COMPARISONS,
    FLAG,
    NO_AMOUNT,
    RATIO,
    ROUND_UP,
    SAME_TEXT,
    WHEN,
    Formula,
)
from kfp_resources.sizes.grammar import MEBIBYTE, NUMBER, Amount, Grammar
from kfp_resources.sizes.kubernetes import EXACT_BELOW, Field
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import LENGTH, Ref, Text

Variable = Callable[[Ref], str]
"""Gives the expression that reads a run-time value."""

_MAX_NODES = 10_000  # What expr 1.17 (Argo 3.6 and later) compiles at most.
_NODE = re.compile(r"'[^']*'|\$[0-9]|[0-9][-+.e0-9]*|\w+|[-+*/%<>=!&|]+|[#.?:({\[]")
_NODES_OF_A_VARIABLE = 9
_SPACE = re.compile(r"('[^']*'| (?:matches|in|contains|endsWith) )| ")


# Syntax.


class Chain(NamedTuple):
    """A value that is passed through some bodies in turn, as ``#``.

    Old releases have no ``let``, so ``map([x], {...})[0]`` is how a value gets a name. Each part
    of a formula is then written once, and the text grows in proportion to the formula.
    """

    start: str
    bodies: tuple[str, ...] = ()

    def then(self, *bodies: str) -> Chain:
        return Chain(self.start, self.bodies + bodies)

    def __str__(self) -> str:
        if not self.bodies:
            return self.start
        calls = "".join(f", {{{body}}})" for body in self.bodies)
        return f"{'map(' * len(self.bodies)}[{self.start}]{calls}[0]"


@lru_cache(maxsize=1024)
def string(text: str) -> str:
    """A string literal, with nothing in it that could be taken for a tag or for an operand."""
    special = "['{}$\0-\x1f\uffff]"
    return "'" + re.sub(special, lambda m: f"\\u{ord(m[0]):04x}", text.replace("\\", "\\\\")) + "'"


def strings(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(string, texts))}]"


def is_string(expression: str) -> bool:
    return expression.startswith("'")


def concatenation(*pieces: str) -> str:
    """Expressions added up, with literals that meet as one."""
    whole = ""
    for piece in filter(None, pieces):
        meets = whole.endswith("'") and is_string(piece)
        whole = whole[:-1] + piece[1:] if meets else " + ".join(filter(None, (whole, piece)))
    return whole


def matches(pattern: str) -> str:
    """Whether all of ``#`` matches a pattern of ours.

    The ``matches`` operator would compile the pattern each time that the expression is parsed.
    """
    return "sprig.regexMatch('^({})$', #)".format(pattern.replace("\\", "\\\\"))


def parameter(name: str) -> str:
    return f"inputs.parameters['{name}']"


def variable(name: str) -> str:
    """What reads a variable such as ``tasks.a-b.outputs.parameters.c``. A literal is kept."""
    if is_string(name):
        return name
    words = name.split(".")
    return words[0] + "".join(
        f".{word}" if word in ("outputs", "parameters") else f"['{word}']" for word in words[1:]
    )


@lru_cache(maxsize=256)
def compact(expression: str) -> str:
    """An expression with no needless spaces, if it is one that Argo can compile."""
    if len(expression) > _MAX_NODES:
        found = _NODE.findall(expression)
        if sum(_NODES_OF_A_VARIABLE if node[0] == "$" else 1 for node in found) > _MAX_NODES:
            problem = "the formula is too large for Argo to evaluate"
            raise ResourceError(problem, "Work it out in a step of its own")
    return _SPACE.sub(lambda match: match[1] or "", expression)


def number(value: float) -> str:
    """A float literal: old releases divide integers as integers."""
    short = f"{value:.0e}".replace("e+0", "e").replace("e+", "e")
    return short if abs(value) >= 1000 and float(short) == value else repr(float(value))


# Text.

_NO_TEXT = "\uffff"  # A character that no text has.


def trimmed(text: Text, variable: Variable) -> str:
    """The text, without the white space around each value and around the whole."""
    if not text.refs:
        return string(text.trimmed({}))
    parts = [
        string(part) if isinstance(part, str) else f"sprig.trim({_text_of(part, variable)})"
        for part in text.parts
    ]
    return parts[0] if len(parts) == 1 else f"sprig.trim({' + '.join(parts)})"


def no_text(why: str = "") -> str:
    return string(why + _NO_TEXT)


def has_no_value(expression: str) -> str:
    return f"{expression} contains {no_text()}"


def may_have_no_value(*texts: Text) -> bool:
    return any(ref.path for text in texts for ref in text.refs)


def _text_of(ref: Ref, variable: Variable) -> str:
    if not ref.path:
        return variable(ref)
    missing = no_text("no JSON list" if ref.is_length else f"no field {'.'.join(ref.path)}")
    found = Chain(f"sprig.fromJson({variable(ref)})")
    for name in ref.path:
        if name == LENGTH:  # Argo 3.4.7 to 3.4.16 cannot find len() inside a call of sprig's.
            found = found.then(f"sprig.kindIs('slice', #) ? count(#, {{true}}) : {missing}")
        else:
            key = string(name)
            found = found.then(f"sprig.kindIs('map', #) && {key} in # ? #[{key}] : {missing}")
    return str(found.then("sprig.kindIs('string', #) ? # : toJson(#)"))


# Sizes, held to the rules of their field.


@lru_cache(maxsize=256)
def whole_amount(field: Field, default_unit: str) -> str:
    """What the text ``#`` means in bytes, millicores or pieces, or -1. See `in_range` too."""
    valid = _is_quantity(field.grammar)
    if field.grammar is grammar.BYTES and not default_unit:
        enough = f"asFloat(#) >= {MEBIBYTE}{'' if field.least else ' || asFloat(#) == 0'}"
        valid += f" && ({_HAS_UNIT} || {enough})"
    value = _value(field.grammar, default_unit)
    if field.steps_per_unit != 1:
        value = f"sprig.mulf({value}, {field.steps_per_unit})"
    if field.whole:
        return f"{valid} && sprig.ceil({value}) == {value} ? {value} : -1"
    return f"{valid} ? sprig.ceil({value}) : -1"


def in_range(field: Field, amount: str) -> str:
    """Whether the field takes an amount from `whole_amount` or `computed_amount`."""
    above = f"{amount} > 0" if field.least == 1 else f"{amount} >= {field.least}"
    below = "< 2 ** 63" if field.most == Field.most else f"<= {field.most}"
    return f"{above} && {amount} {below}"


def computed_amount(size: Size, variable: Variable) -> Chain:
    """A formula's result in bytes, millicores or pieces, or -1 where `Size.amount` would raise."""
    field = size.field
    steps = _ceiling(_times("#[0]", number(field.steps_per_unit)), "#[1]")
    least = max(field.least, field.least_computed)
    allowed = f"# >= {number(least)} && # <= {number(field.most_computed)}"
    return fraction(size.term, variable).then(
        f"#[0] / #[1] >= 0.0 ? {steps} : -1.0",
        f"{allowed}{'' if field.least else ' || # == 0.0'} ? # : -1.0",
    )


def lowered(field: Field, amount: str) -> str:
    return amount if field.ceiling is None else f"sprig.minf({amount}, {number(field.ceiling)})"


def spelled(field: Field, amount: str = "#") -> str:
    """An amount as a Kubernetes quantity."""
    digits = f"toJson(asInt({amount}))"
    if field.in_digits:
        return digits
    if field.grammar is grammar.BYTES:
        mebibytes = f"toJson({amount} / {MEBIBYTE}) + 'Mi'"
        return f"(asInt({amount}) % {MEBIBYTE} == 0 ? {mebibytes} : {digits})"
    return f"{digits} + 'm'" if field.grammar is grammar.CORES else digits


# Terms.


def fraction(term: Formula, variable: Variable) -> Chain:
    """A term's exact result."""
    if term.amount is not None:
        return Chain(f"[{', '.join(_Parts.of(term.amount))}]")
    if term.grammar is not None:
        return _read_fraction(trimmed(term.text, variable), term.grammar, term.unit)
    if term.branches:
        return _chosen(term, fraction, _NO_FRACTION, variable)
    return _apply(_BODIES[term.operator], term.given, variable)


def text(term: Formula, variable: Variable) -> Chain:
    """The text that a term gives. `has_no_value` tells where it gives none."""
    if term.branches:
        return _chosen(term, text, no_text(), variable)
    return Chain(trimmed(term.text, variable))


def key_of(lookup: Formula, variable: Variable) -> Chain:
    """The text that a lookup searches its table for."""
    key = Chain(trimmed(lookup.key, variable))
    if not lookup.is_by_value:
        return key
    return key.then(f"{matches(grammar.SIGNED_NUMBER)} ? toJson(asFloat(#) + 0.0) : #")


def _chosen(
    choice: Formula, write: Callable[[Formula, Variable], Chain], no_value: str, variable: Variable
) -> Chain:
    if choice.operator == WHEN:
        then, otherwise = (write(branch, variable) for branch in choice.branches)
        body = f"# > 0 ? {then} : # == 0 ? {otherwise} : {no_value}"
        return _condition(choice.given[0], variable).then(body)
    rows = [f"# == {string(key)} ? {write(row, variable)}" for key, row in choice.table.items()]
    if may_have_no_value(choice.key):
        rows.append(f"{has_no_value('#')} ? {no_value}")
    rows.append(no_value if choice.default is None else str(write(choice.default, variable)))
    return key_of(choice, variable).then(" : ".join(rows))


def _condition(test: Formula, variable: Variable) -> Chain:
    if test.operator in COMPARISONS:
        # The gap is NaN, which is not equal to itself, if a side has no value.
        gap = _apply(lambda a, b: f"{a.value} - {b.value}", test.given, variable)
        return gap.then(f"# != # ? -1 : # {test.operator} 0.0 ? 1 : 0")
    if test.operator == FLAG:
        typed = Chain(f"sprig.lower({trimmed(test.key, variable)})")
        return typed.then("# == 'true' ? 1 : # == 'false' ? 0 : -1")
    if test.operator == NO_AMOUNT:
        return Chain(trimmed(test.key, variable)).then(f"{matches(NUMBER)} ? 0 : 1")
    if test.operator == SAME_TEXT:
        left, right = (side.text for side in test.given)
        body = "#[0] == #[1] ? 1 : 0"
        if may_have_no_value(left, right):
            body = f"{has_no_value('(#[0] + #[1])')} ? -1 : {body}"
        return Chain(f"[{trimmed(left, variable)}, {trimmed(right, variable)}]").then(body)
    first = _condition(test.given[0], variable)
    if test.operator == "~":
        return first.then("# < 0 ? -1 : 1 - #")
    undecided = 1 if test.operator == "&" else 0
    return first.then(f"# == {undecided} ? {_condition(test.given[1], variable)} : #")


def _apply(body: Callable[..., str], arguments: list[Formula], variable: Variable) -> Chain:
    """An operation. Its run-time arguments are passed to the body, and literals written into it."""
    chains = [fraction(each, variable) for each in arguments if each.amount is None]
    if len(chains) == 1:
        start, places = chains[0], ["#"]
    else:
        start = Chain(f"[{', '.join(map(str, chains))}]")
        places = [f"#[{i}]" for i in range(len(chains))]
    parts = [_Parts.of(x.amount) if x.amount else _Parts.at(places.pop(0)) for x in arguments]
    return start.then(body(*parts))


# Arithmetic on fractions.

_NO_FRACTION = "[0.0, 0.0, false]"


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


def _ceiling(top: str, bottom: str) -> Chain:
    """Rounds a fraction up. Past 2**53 it carries rounding error, which must not add a step."""
    slack = f"#[0] < {number(EXACT_BELOW)} ? 0.0 : sprig.minf(#[0] / #[1] * 2e-15, 0.4)"
    return Chain(f"[{top}, {bottom}]").then(f"sprig.ceil(#[0] / #[1] - ({slack}))")


def _times(a: str, b: str) -> str:
    return a if b == "1.0" else b if a == "1.0" else f"{a} * {b}"


def _either(*parts: _Parts) -> str:
    units = [part.has_unit for part in parts if part.has_unit != "false"]
    return "true" if "true" in units else " || ".join(units) or "false"


def _unless(fault: str, result: str) -> str:
    return f"{fault} ? {_NO_FRACTION} : {result}"


def _sum(sign: str) -> Callable[[_Parts, _Parts], str]:
    def body(a: _Parts, b: _Parts) -> str:
        top = f"{_times(a.top, b.bottom)} {sign} {_times(b.top, a.bottom)}"
        return f"[{top}, {_times(a.bottom, b.bottom)}, {_either(a, b)}]"

    return body


def _multiply(a: _Parts, b: _Parts) -> str:
    product = f"[{_times(a.top, b.top)}, {_times(a.bottom, b.bottom)}, {_either(a, b)}]"
    if "false" in (a.has_unit, b.has_unit):
        return product
    return _unless(f"{a.has_unit} && {b.has_unit}", product)


def _divide(a: _Parts, b: _Parts) -> str:
    has_unit = f"{a.has_unit} && !{b.has_unit}"
    quotient = f"[{_times(a.top, b.bottom)}, {_times(a.bottom, b.top)}, {has_unit}]"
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
    steps = _ceiling(_times(x.top, step.bottom), _times(x.bottom, step.top))
    rounded = f"[{_times(str(steps), step.top)}, {step.bottom}, {_either(x, step)}]"
    return _unless(f"!({step.value} > 0.0)", rounded) if "#" in step.top else rounded


_BODIES: Mapping[str, Callable[..., str]] = {
    "+": _sum("+"),
    "-": _sum("-"),
    "*": _multiply,
    "/": _divide,
    RATIO: _ratio,
    CLAMP: _clamp,
    ROUND_UP: _round_up,
}


# Quantities as they are typed. In each of these, ``#`` is the text.

_HAS_UNIT = "# matches '[A-z]$'"
_UNIT = "sprig.regexFind('[A-z]*$', #)"

# A byte unit is 1000 or 1024 to a power, which its first letter tells. expr has no table that is
# cheap to parse, so this one is text, "1k2m3g4t5p6e0_", in which each power stands before its
# letter. For Gi the pattern is ".[_Gi]", which finds "3g": Gi gives 3. B or no unit finds "0_".
# Argo 3.4.7 to 3.4.16 cannot find len() inside a call of sprig's, or a position would do.
_POWERS = {prefix.lower(): power for power, prefix in enumerate(grammar.DECIMAL, 1)} | {"_": 0}
_POWER_TABLE = "".join(f"{power}{letter}" for letter, power in _POWERS.items())
_TABLE_ENTRY = f"sprig.regexFind('(?i).[_' + {_UNIT} + ']', '{_POWER_TABLE}')"
_BYTE_FACTOR = f"(# matches '[iI]' ? 1024 : 1e3) ** asInt(sprig.trunc(1, {_TABLE_ENTRY}))"


def _is_quantity(spellings: Grammar) -> str:
    unit = f"{grammar.GAP}({spellings.units})" if spellings.units else ""
    return matches(grammar.NUMBER + unit)


def _value(spellings: Grammar, default_unit: str) -> str:
    """What the quantity ``#`` means. sprig.mulf works in decimal, so 1.1k is exactly 1100."""
    if not spellings.units:
        return "asFloat(#)"
    factor = number(grammar.unit_factor(default_unit))
    if spellings.byte_units:
        factor = f"{_HAS_UNIT} ? {_BYTE_FACTOR} : {factor}" if default_unit else _BYTE_FACTOR
    if spellings.milli:
        factor = f"# endsWith 'm' ? 0.001 : {factor}"
    return f"sprig.mulf(sprig.regexFind('.*[0-9]', #), {factor})"


def _read_fraction(typed: str, spellings: Grammar, default_unit: str) -> Chain:
    """A quantity as its digits over a power of ten, so that 0.1 is one tenth."""
    if not spellings.byte_units:
        has_unit = "false"
    elif grammar.is_byte_unit(default_unit):
        has_unit = "true"
    else:
        has_unit = f"{typed} matches '[A-Za-ln-z]$'"  # Any letter but m, which is milli.
    decimals = "len(sprig.regexReplaceAll('^[^.]*[.]?', toJson(#), ''))"
    usable = f"#[0] >= 0.0 && #[0] < {number(grammar.TOO_LARGE)}"
    return Chain(typed).then(
        f"{_is_quantity(spellings)} ? {_value(spellings, default_unit)} : -1.0",
        f"[#, 10.0 ** {decimals}]",
        f"{usable} ? [sprig.mulf(#[0], #[1]), #[1], {has_unit}] : {_NO_FRACTION}",
    )
