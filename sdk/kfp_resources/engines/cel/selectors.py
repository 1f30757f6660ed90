"""Whole selectors: a formula's result, checked for its field and spelled for the driver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kfp_resources.engines.cel import text as texts
from kfp_resources.engines.cel.reading import (
    INPUT,
    SUBJECT,
    Kinds,
    Scope,
    exact_text,
    fail,
    needs_trimming,
    read_operand,
    untrimmed,
)
from kfp_resources.engines.cel.syntax import Cannot, first_of, let, literal, matches
from kfp_resources.engines.cel.terms import outcome_of, ratio_of
from kfp_resources.errors import ResourceError, shortened
from kfp_resources.sizes.grammar import BINARY, BYTES, CORES, DECIMAL, MEBIBYTE
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.size import ExactNumber, Size, TextFormula
from kfp_resources.sizes.terms import Choice, Literal, Lookup, Operand, Term
from kfp_resources.sizes.text import Ref, Text

Meaning = Size | ExactNumber | TextFormula

_UNITS = [[(BINARY | DECIMAL)[unit], unit] for unit in ("Ti", "Gi", "Mi", "G", "M", "Ki", "k")]
_AS_KUBERNETES_WRITES = {BYTES: "^[0-9.]+([KMGTPE]i|[kMGTPE])?$", CORES: "^[0-9.]+m?$"}
_LONGEST_FORMULA = 60  # In a refusal.


def text_of(meaning: Meaning, kinds: Kinds, step: str) -> str:
    """CEL for the text that ``meaning.resolve`` gives, though a size may have another unit.

    Args:
        meaning: A formula in its place. All its values are the selector's input, or fields of it.
        kinds: Gives the type of each value.
        step: The step's name, for refusals.

    Raises:
        Cannot: If it takes a sizing step.
    """
    if isinstance(meaning, TextFormula):
        return _write(meaning, kinds, step, lambda s: outcome_of(meaning.term, s, exact_text))
    if isinstance(meaning, ExactNumber):
        return _write(meaning, kinds, step, lambda scope: _exact_number(meaning.term, scope))
    return _write(meaning, kinds, step, lambda scope: _size(meaning, scope, is_spelled=True))


def amount_of(size: Size, kinds: Kinds, step: str) -> str:
    """CEL for the integer that ``size.amount`` gives. Otherwise as `text_of`."""
    return _write(size, kinds, step, lambda scope: _size(size, scope, is_spelled=False))


def name_of(formula: TextFormula, kinds: Kinds, step: str) -> str:
    """As `text_of`, for a label's value or a resource's name, which may be run-time text.

    Text that is no such name keeps the white space around it, so the caller must check the result.
    """

    def name(text: Text, scope: Scope) -> str:
        if needs_trimming(text, scope):
            return texts.trimmed_name(untrimmed(text, scope))
        return exact_text(text, scope)

    return _write(formula, kinds, step, lambda scope: outcome_of(formula.term, scope, name))


def _write(meaning: Meaning, kinds: Kinds, step: str, write: Callable[[Scope], str]) -> str:
    if len({ref.name for ref in meaning.refs}) > 1:
        raise Cannot("a selector sees only one value")
    scope = Scope(kinds)
    body = scope.close(write(scope))
    if f"{{}}[{SUBJECT}" not in body:
        return f"({body})"
    return let(SUBJECT, _subject(meaning, step), body)


def _subject(meaning: Meaning, step: str) -> str:
    """Such as ``step 'train', memory limit: n * 2Gi with n='3'``."""
    formula = shortened(str(meaning.formula), _LONGEST_FORMULA)
    name = "".join(str(Ref(ref.name)) for ref in meaning.refs[:1])
    label = meaning.field.label if isinstance(meaning, Size) else meaning.label
    start = "'" if formula == name else f"{formula} with {name}='"
    return f"{literal(str(ResourceError(start, step=step, field=label)))} + {INPUT} + '\\''"


def _exact_number(term: Term, scope: Scope) -> str:
    is_whole = "q * q < 8e37 && q == double(int(q))"
    return let("q", ratio_of(term, scope).nearest(), f"{is_whole} ? string(int(q)) : string(q)")


def _size(size: Size, scope: Scope, *, is_spelled: bool) -> str:
    field = size.field
    if size.is_whole and isinstance(size.term, Operand):
        return _whole_value(size.term, field, scope, is_spelled=is_spelled)
    if _picks_literals(size.term):
        return outcome_of(size.term, scope, lambda x, _: _literal_size(x, field, is_spelled))
    ratio = ratio_of(size.term, scope)
    steps = replace(ratio, scale=ratio.scale * field.steps_per_unit).for_rounding_up()
    cases = [("x < 0.0", fail("is negative"))] if ratio.is_signed else []
    if not field.least and field.least_computed > 1:
        least = field.format(field.least_computed)
        cases.append((f"x > 0.0 && x <= {field.least_computed - 1}.0", fail(f"is below {least}")))
    least_steps = field.least and max(field.least, field.least_computed)
    amount = let("x", steps, _amount(field, cases, least_steps, field.most_computed))
    return let("n", amount, _spelling(field)) if is_spelled else amount


def _picks_literals(term: Term) -> bool:
    if isinstance(term, Choice | Lookup):
        return all(map(_picks_literals, term.branches))
    return isinstance(term, Literal)


def _literal_size(term: Literal, field: Field, is_spelled: bool) -> str:
    try:
        amount = field.round_up(term.amount.value, "is refused, as it")
    except ResourceError as error:
        return fail(error.problem)
    amount = amount if field.ceiling is None else min(amount, field.ceiling)
    return literal(field.format(amount) if is_spelled else amount)


def _whole_value(operand: Operand, field: Field, scope: Scope, *, is_spelled: bool) -> str:
    """What `Field.read` makes of a value."""
    reading = read_operand(operand, scope)
    if isinstance(reading.factor, str):
        steps = "" if field.steps_per_unit == 1 else f" * {field.steps_per_unit}.0"
        factor = scope.bind(f"({reading.factor}){steps}")
    else:
        factor = literal(reading.factor * field.steps_per_unit)
    cases = [] if reading.text else [("x < 0.0", fail("is negative"))]
    if field.grammar is BYTES and not operand.unit and not reading.unit:
        is_bare = [matches(reading.text, texts.ENDS_IN_NUMBER)] if reading.text else []
        is_small = " && ".join([f"x > 0.0 && x < {MEBIBYTE}.0", *is_bare])
        cases.append((is_small, fail("has no unit, so it means bytes")))
    amount = _amount(field, cases, field.least, field.most, factor, must_be_whole=field.whole)
    if not is_spelled:
        return let("x", reading.number, amount)
    spelled = _spelling(field)
    usual = _AS_KUBERNETES_WRITES.get(field.grammar)
    if reading.text and usual and not field.in_digits and not operand.unit:
        is_kept = f"double(n) / {factor} == x && {matches(reading.text, usual)}"
        kept = let("n", amount, f"{is_kept} ? {reading.text} : {spelled}")
        return let("x", reading.number, kept)
    return let("n", let("x", reading.number, amount), spelled)


def _amount(
    field: Field,
    faults: list[tuple[str, str]],
    least: int,
    most: int,
    factor: str = "1.0",
    *,
    must_be_whole: bool = False,
) -> str:
    """`x * factor` rounded up to an integer, and held to a field's bounds.

    The product may be a hair off, as 1.1 * 1e9 is. Dividing a whole number by the factor is not.
    """
    times, over = ("", "") if factor == "1.0" else (f" * {factor}", f" / {factor}")
    cases = [*faults, (f"x > {literal(float(most))}{over}", fail(field.refusal))]
    if least:
        reason = "is zero" if least == 1 else f"is below {field.format(least)}"
        cases.append((f"x <= {least - 1}.0{over * (least > 1)}", fail(reason)))
    if must_be_whole:
        cases.append((f"double(int(x{times} + 0.5)){over} != x", fail("is not whole")))
    if field.ceiling is not None:
        cases.append((f"x > {literal(float(field.ceiling))}{over}", str(field.ceiling)))
    return first_of(cases, f"int(x{times}) + (double(int(x{times})){over} < x ? 1 : 0)")


def _spelling(field: Field) -> str:
    """The integer `n` as a Kubernetes quantity."""
    if field.in_digits or field.grammar not in (BYTES, CORES):
        return "string(n)"
    if field.grammar is CORES:
        return "n % 1000 == 0 ? string(n / 1000) : string(n) + 'm'"
    exact = f"{literal(_UNITS)}.map(u, n > 0 && n % u[0] == 0, string(n / u[0]) + u[1])"
    return f"({exact} + [string(n)])[0]"
