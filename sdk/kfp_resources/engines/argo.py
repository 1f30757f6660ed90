"""The part of the expr language that every Argo from 3.2 to 4.0 reads alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.sizes import grammar
from kfp_resources.sizes.grammar import MEBIBYTE, Grammar
from kfp_resources.sizes.kubernetes import EXACT_BELOW, Field
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import (
    Amount,
    Branch,
    Choice,
    Comparison,
    Condition,
    Flag,
    Literal,
    Lookup,
    Operand,
    Operation,
    SameText,
    Term,
    TextTerm,
)
from kfp_resources.sizes.text import Ref, Text

Variable = Callable[[Ref], str]
"""Gives the expression that reads a run-time value."""

_MAX_NODES = 10_000  # What expr 1.17 (Argo 3.6 and later) compiles at most.
_NODE = re.compile(r"'[^']*'|\$[0-9]|[0-9][-+.e0-9]*|\w+|[-+*/%<>=!&|]+|[#.?:({\[]")
_NODES_OF_A_VARIABLE = 9
_SPACE = re.compile(r"('[^']*'| (?:matches|in|contains|endsWith) )| ")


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


# An expression must not fail, so text that has no value holds this character, which no text has.
_NO_TEXT = "\uffff"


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
    missing = no_text(f"no field {'.'.join(ref.path)}")
    keys = map(string, ref.path)
    fields = (f"sprig.kindIs('map', #) && {key} in # ? #[{key}] : {missing}" for key in keys)
    found = Chain(f"sprig.fromJson({variable(ref)})").then(*fields)
    return str(found.then("sprig.kindIs('string', #) ? # : toJson(#)"))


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


_HAS_UNIT = "# matches '[A-z]$'"
# A unit's factor is 1000 or 1024 to the power of its first letter's place among the prefixes.
# Argo 3.4.7 to 3.4.16 cannot find len() inside a call of sprig's, so the places are written out.
_PLACE = "sprig.regexFind('(?i).[_' + sprig.regexFind('[A-z]*$', #) + ']', '1k2m3g4t5p6e0_')"
_BYTE_FACTOR = f"(# matches '[iI]' ? 1024 : 1e3) ** asInt(sprig.trunc(1, {_PLACE}))"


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
    steps = ceiling(times("#[0]", number(field.steps_per_unit)), "#[1]")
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


def fraction(term: Term, variable: Variable) -> Chain:
    """A formula's exact result, as `fractions` holds one."""
    if isinstance(term, Operand):
        return _operand_fraction(term, variable)
    if isinstance(term, Literal):
        return Chain(literal(term.amount))
    if isinstance(term, Operation):
        return _apply(term.operator, term.arguments, variable)
    return _chosen(term, lambda each: str(fraction(each, variable)), NO_VALUE, variable)


def text(term: TextTerm, variable: Variable) -> Chain:
    """The text that a formula gives. `texts.has_no_value` tells where it gives none."""
    if isinstance(term, Text):
        return Chain(trimmed(term, variable))
    return _chosen(term, lambda each: str(text(each, variable)), no_text(), variable)


def _apply(operator: str, arguments: tuple[Term, ...], variable: Variable) -> Chain:
    given = [x.amount if isinstance(x, Literal) else fraction(x, variable) for x in arguments]
    return apply(operator, given)


def _chosen(
    term: Choice[Branch] | Lookup[Branch],
    write: Callable[[Branch], str],
    no_value: str,
    variable: Variable,
) -> Chain:
    if isinstance(term, Choice):
        then, otherwise = map(write, term.branches)
        body = f"# > 0 ? {then} : # == 0 ? {otherwise} : {no_value}"
        return _answer(term.condition, variable).then(body)
    rows = [f"# == {string(key)} ? {write(branch)}" for key, branch in term.table.items()]
    if may_have_no_value(term.key):
        rows.append(f"{has_no_value('#')} ? {no_value}")
    rows.append(no_value if term.default is None else write(term.default))
    return Chain(trimmed(term.key, variable)).then(" : ".join(rows))


def _answer(condition: Condition, variable: Variable) -> Chain:
    if isinstance(condition, Comparison):
        gap = _apply("compare", (condition.left, condition.right), variable)
        return gap.then(f"# != # ? -1 : # {condition.operator} 0.0 ? 1 : 0")  # NaN is not itself.
    if isinstance(condition, Flag):
        typed = Chain(f"sprig.lower({trimmed(condition.text, variable)})")
        return typed.then("# == 'true' ? 1 : # == 'false' ? 0 : -1")
    if isinstance(condition, SameText):
        sides, body = (condition.left, condition.right), "#[0] == #[1] ? 1 : 0"
        if may_have_no_value(*sides):
            body = f"{has_no_value('(#[0] + #[1])')} ? -1 : {body}"
        return Chain(f"[{', '.join(trimmed(side, variable) for side in sides)}]").then(body)
    first, *others = (_answer(each, variable) for each in condition.conditions)
    if condition.operator == "~":
        return first.then("# < 0 ? -1 : 1 - #")
    undecided = int(condition.operator == "&")
    return first.then(*(f"# == {undecided} ? {other} : #" for other in others))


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


def _operand_fraction(operand: Operand, variable: Variable) -> Chain:
    typed = trimmed(operand.text, variable)
    if not operand.grammar.byte_units:
        has_unit = "false"
    elif grammar.is_byte_unit(operand.unit):
        has_unit = "true"
    else:
        has_unit = f"{typed} matches '[A-Za-ln-z]$'"
    decimals = "len(sprig.regexReplaceAll('^[^.]*[.]?', toJson(#), ''))"
    usable = f"#[0] >= 0.0 && #[0] < {number(grammar.TOO_LARGE)}"
    return Chain(typed).then(
        f"{_is_quantity(operand.grammar)} ? {_value(operand.grammar, operand.unit)} : -1.0",
        f"[#, 10.0 ** {decimals}]",
        f"{usable} ? [sprig.mulf(#[0], #[1]), #[1], {has_unit}] : {NO_VALUE}",
    )
