"""Formulas as expressions, by the rules of `sizing`.

An expression that fails is left in place as text by most releases of Argo, so these never fail.
A bad size becomes -1. A condition is 1, 0, or -1 if it has no answer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from kfp_resources.argo import fractions, texts
from kfp_resources.argo.syntax import Chain, Variable, matches, number, string
from kfp_resources.argo.texts import trimmed
from kfp_resources.sizing import grammar
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.grammar import MEBIBYTE, Grammar
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.terms import (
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
from kfp_resources.sizing.text import Text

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
    steps = fractions.ceiling(fractions.times("#[0]", number(field.steps_per_unit)), "#[1]")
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
        return Chain(fractions.literal(term.amount))
    if isinstance(term, Operation):
        return _apply(term.operator, term.arguments, variable)
    return _chosen(term, lambda each: str(fraction(each, variable)), fractions.NO_VALUE, variable)


def text(term: TextTerm, variable: Variable) -> Chain:
    """The text that a formula gives. `texts.has_no_value` tells where it gives none."""
    if isinstance(term, Text):
        return Chain(trimmed(term, variable))
    return _chosen(term, lambda each: str(text(each, variable)), texts.no_text(), variable)


def _apply(operator: str, arguments: tuple[Term, ...], variable: Variable) -> Chain:
    given = [x.amount if isinstance(x, Literal) else fraction(x, variable) for x in arguments]
    return fractions.apply(operator, given)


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
    if texts.may_have_no_value(term.key):
        rows.append(f"{texts.has_no_value('#')} ? {no_value}")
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
        if texts.may_have_no_value(*sides):
            body = f"{texts.has_no_value('(#[0] + #[1])')} ? -1 : {body}"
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
        f"{usable} ? [sprig.mulf(#[0], #[1]), #[1], {has_unit}] : {fractions.NO_VALUE}",
    )
