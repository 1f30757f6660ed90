"""PodPatch as expressions, by the rules of `sizing`.

An expression that fails is left in place as text by most releases of Argo, so these never fail:
a bad value becomes -1.
"""

from __future__ import annotations

from functools import lru_cache

from kfp_resources.argo import fractions
from kfp_resources.argo.syntax import Chain, InputName, matches, number, trimmed
from kfp_resources.sizing import grammar
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.grammar import MEBIBYTE, Grammar
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.terms import Literal, Operand, Term

_LETTERS = "sprig.regexFind('[A-Za-z]*$', #)"


def amount(size: Size, input_name: InputName) -> Chain:
    """The size in bytes, millicores or pieces, or -1 where `Size.amount` would raise."""
    field = size.field
    if not size.refs:
        return Chain(number(size.amount()))
    if isinstance(size.term, Operand):
        return Chain(trimmed(size.term.text, input_name), _whole_amount(field, size.term.unit))
    steps = fractions.ceiling(fractions.times("#[0]", number(field.steps_per_unit)), "#[1]")
    least = max(field.least, field.least_computed)
    in_range = f"# >= {number(least)} && # <= {number(field.most_computed)}"
    return _fraction(size.term, input_name).then(
        f"#[0] / #[1] >= 0.0 ? {steps} : -1.0",
        f"{in_range}{'' if field.least else ' || # == 0.0'} ? # : -1.0",
    )


def spelled(field: Field) -> str:
    """The amount ``#`` as a Kubernetes quantity. -1 comes out negative."""
    digits = "sprig.toString(asInt(#))"
    if field.grammar is grammar.BYTES:
        mebibytes = f"sprig.toString(asInt(# / {number(MEBIBYTE)})) + 'Mi'"
        return f"(asInt(#) % {MEBIBYTE} == 0 ? {mebibytes} : {digits})"
    return f"{digits} + 'm'" if field.grammar is grammar.CORES else digits


@lru_cache(maxsize=256)
def _whole_amount(field: Field, default_unit: str) -> tuple[str, ...]:
    valid = _is_quantity(field.grammar)
    if field.grammar is grammar.BYTES and not default_unit:
        enough = f"asFloat(#) >= {number(MEBIBYTE)}{'' if field.least else ' || asFloat(#) == 0.0'}"
        valid += f" && (# matches '[A-Za-z]$' || {enough})"
    value = _value(field.grammar, default_unit)
    if field.steps_per_unit != 1:
        value = f"sprig.mulf({value}, {field.steps_per_unit})"
    in_range = f"sprig.ceil(#) >= {number(field.least)} && # <= {number(field.most)}"
    if field.whole:
        in_range += " && sprig.ceil(#) == #"
    return f"{valid} ? {value} : -1.0", f"{in_range} ? sprig.ceil(#) : -1.0"


def _is_quantity(spellings: Grammar) -> str:
    unit = f"{grammar.GAP}({spellings.units})" if spellings.units else ""
    return matches(grammar.NUMBER + unit)


def _value(spellings: Grammar, default_unit: str) -> str:
    """What the quantity ``#`` means. sprig.mulf works in decimal, so 1.1k is exactly 1100."""
    if not spellings.units:
        return "asFloat(#)"
    factor = number(grammar.unit_factor(default_unit))
    if spellings.byte_units:
        table = ", ".join(f"'{unit}': {number(f)}" for unit, f in grammar.BYTE_FACTORS.items())
        looked_up = f"{{{table}}}[sprig.trimSuffix('b', sprig.lower({_LETTERS}))]"
        factor = f"# matches '[A-Za-z]$' ? {looked_up} : {factor}" if default_unit else looked_up
    if spellings.milli:
        factor = f"# endsWith 'm' ? 0.001 : {f'({factor})' if spellings.byte_units else factor}"
    return f"sprig.mulf(sprig.regexFind('.*[0-9]', #), {factor})"


def _fraction(term: Term, input_name: InputName) -> Chain:
    if isinstance(term, Operand):
        return _operand_fraction(term, input_name)
    if isinstance(term, Literal):
        raise TypeError("a literal is written into the operation that takes it")
    return fractions.apply(
        term.operator,
        [a.amount if isinstance(a, Literal) else _fraction(a, input_name) for a in term.arguments],
    )


def _operand_fraction(operand: Operand, input_name: InputName) -> Chain:
    text = trimmed(operand.text, input_name)
    if not operand.grammar.byte_units:
        has_unit = "false"
    elif grammar.is_byte_unit(operand.unit):
        has_unit = "true"
    else:
        has_unit = f"{text} matches '[A-Za-ln-z]$'"
    decimals = "len(sprig.regexReplaceAll('^[^.]*[.]?', toJson(#), ''))"
    usable = f"#[0] >= 0.0 && #[0] < {number(grammar.TOO_LARGE)}"
    return Chain(text).then(
        f"{_is_quantity(operand.grammar)} ? {_value(operand.grammar, operand.unit)} : -1.0",
        f"[#, 10.0 ** {decimals}]",
        f"{usable} ? [sprig.mulf(#[0], #[1]), #[1], {has_unit}] : {fractions.NO_VALUE}",
    )
