"""A formula as a selector: the CEL that KFP 2's driver evaluates on one input of a task.

This module walks the term, holds the result to its field, and spells it for the driver. Where CEL
cannot give what a sizing step would, it raises `Cannot`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from kfp_resources.engines import cel_numbers, cel_text
from kfp_resources.engines.cel_numbers import Chooser, Ratio
from kfp_resources.engines.cel_text import (
    INPUT,
    SPACE,
    SUBJECT,
    Cannot,
    Kind,
    Kinds,
    Scope,
    check,
    exact_text,
    fail,
    first_of,
    let,
    literal,
    matches,
    needs_trimming,
    refuse,
    untrimmed,
)
from kfp_resources.errors import ResourceError, shortened
from kfp_resources.sizes import evaluation
from kfp_resources.sizes.formula import (
    COMPARISONS,
    FLAG,
    NO_AMOUNT,
    SAME_TEXT,
    WHEN,
    Formula,
    outcomes,
)
from kfp_resources.sizes.grammar import (
    BINARY,
    BYTES,
    CORES,
    DECIMAL,
    MEBIBYTE,
    NUMBER,
    SIGNED_NUMBER,
)
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.size import Meaning, Size, TextFormula
from kfp_resources.sizes.text import Ref, Text

__all__ = ["Cannot", "Kind", "amount_of", "check", "let", "literal", "name_of", "refuse", "text_of"]

_UNITS = literal([[(BINARY | DECIMAL)[x], x] for x in ("Ti", "Gi", "Mi", "G", "M", "Ki", "k")])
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

    def text(end: Formula, scope: Scope) -> str:
        return exact_text(end.text, scope)

    if isinstance(meaning, Size):
        return _write(meaning, kinds, step, lambda scope: _size(meaning, scope, is_spelled=True))
    if isinstance(meaning, TextFormula):
        return _write(meaning, kinds, step, lambda scope: _outcome(meaning.term, scope, text))
    return _write(meaning, kinds, step, lambda scope: _exact_number(meaning.term, scope))


def amount_of(size: Size, kinds: Kinds, step: str) -> str:
    """CEL for the integer that ``size.amount`` gives. Otherwise as `text_of`."""
    return _write(size, kinds, step, lambda scope: _size(size, scope, is_spelled=False))


def name_of(formula: TextFormula, kinds: Kinds, step: str) -> str:
    """As `text_of`, for a label's value or a resource's name, which may be run-time text.

    Text that is no such name keeps the white space around it, so the caller must check the result.
    """

    def name(end: Formula, scope: Scope) -> str:
        if needs_trimming(end.text, scope):
            return cel_text.trimmed_name(untrimmed(end.text, scope))
        return exact_text(end.text, scope)

    return _write(formula, kinds, step, lambda scope: _outcome(formula.term, scope, name))


def _write(meaning: Meaning, kinds: Kinds, step: str, write: Callable[[Scope], str]) -> str:
    if len({ref.name for ref in meaning.refs}) > 1:
        raise Cannot("a selector sees only one value")
    scope = Scope(lambda ref: "integer" if ref.is_length else kinds(ref))
    body = scope.close(write(scope))
    if f"{{}}[{SUBJECT}" not in body:  # Nothing in it can refuse.
        return f"({body})"
    return let(SUBJECT, _subject(meaning, step), body)


def _subject(meaning: Meaning, step: str) -> str:
    """Such as ``step 'train', memory limit: n * 2Gi with n='3'``."""
    formula = shortened(str(meaning.formula), _LONGEST_FORMULA)
    name = "".join(str(Ref(ref.name)) for ref in meaning.refs[:1])
    start = "'" if formula == name else f"{formula} with {name}='"
    message = str(ResourceError(start, step=step, field=meaning.label))
    return " + ".join([literal(message), INPUT, literal("'")])


def _exact_number(term: Formula, scope: Scope) -> str:
    is_whole = "q * q < 8e37 && q == double(int(q))"
    return let("q", _ratio(term, scope).nearest(), f"{is_whole} ? string(int(q)) : string(q)")


# Sizes, held to the rules of their field.


def _size(size: Size, scope: Scope, *, is_spelled: bool) -> str:
    field = size.field
    if size.is_whole:
        return _whole_value(size.term, field, scope, is_spelled=is_spelled)
    if all(end.amount is not None for end in outcomes(size.term)):
        return _outcome(size.term, scope, lambda x, _: _literal_size(x, field, is_spelled))
    ratio = _ratio(size.term, scope)
    steps = replace(ratio, scale=ratio.scale * field.steps_per_unit).for_rounding_up()
    cases = [("x < 0.0", fail("is negative"))] if ratio.is_signed else []
    if not field.least and field.least_computed > 1:  # Zero is allowed, but a few bytes are not.
        least = field.format(field.least_computed)
        cases.append((f"x > 0.0 && x <= {field.least_computed - 1}.0", fail(f"is below {least}")))
    least_steps = field.least and max(field.least, field.least_computed)
    amount = let("x", steps, _amount(field, cases, least_steps, field.most_computed))
    return let("n", amount, _spelling(field)) if is_spelled else amount


def _literal_size(term: Formula, field: Field, is_spelled: bool) -> str:
    try:
        amount = field.round_up(evaluation.evaluate(term, {}).value, lambda: "is refused, as it")
    except ResourceError as error:
        return fail(error.problem)
    amount = amount if field.ceiling is None else min(amount, field.ceiling)
    return literal(field.format(amount) if is_spelled else amount)


def _whole_value(value: Formula, field: Field, scope: Scope, *, is_spelled: bool) -> str:
    """What `Field.read` makes of a value."""
    reading = cel_numbers.read_quantity(value, field.grammar, scope)
    if isinstance(reading.factor, str):
        steps = "" if field.steps_per_unit == 1 else f" * {field.steps_per_unit}.0"
        factor = scope.bind(f"({reading.factor}){steps}")
    else:
        factor = literal(reading.factor * field.steps_per_unit)
    cases = [] if reading.text else [("x < 0.0", fail("is negative"))]
    if field.grammar is BYTES and not value.unit and not reading.unit:
        is_bare = [matches(reading.text, cel_numbers.ENDS_IN_NUMBER)] if reading.text else []
        is_small = " && ".join([f"x > 0.0 && x < {MEBIBYTE}.0", *is_bare])
        cases.append((is_small, fail("has no unit, so it means bytes")))
    amount = _amount(field, cases, field.least, field.most, factor, must_be_whole=field.whole)
    if not is_spelled:
        return let("x", reading.number, amount)
    spelled = _spelling(field)
    usual = _AS_KUBERNETES_WRITES.get(field.grammar)
    if reading.text and usual and not field.in_digits and not value.unit:
        # As `Size.resolve` does, keep text that Kubernetes reads as the same amount.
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
    exact = f"{_UNITS}.map(u, n > 0 && n % u[0] == 0, string(n / u[0]) + u[1])"
    return f"({exact} + [string(n)])[0]"


# Terms.


def _ratio(term: Formula, scope: Scope) -> Ratio:
    """What a term comes to, exactly."""
    if term.amount is not None:
        value, has_unit = term.amount
        return Ratio(value, has_unit=has_unit, is_signed=value < 0)
    if term.grammar is not None:
        return cel_numbers.read_ratio(term, term.grammar, scope)
    if term.branches:
        choose, branches = _choice(term, scope)
        ratios = [(_ratio(branch, own), own) for branch, own in branches]
        return cel_numbers.one_of(ratios, choose, scope)
    arguments = [_ratio(each, scope) for each in term.given]
    return cel_numbers.OPERATORS[term.operator](scope, *arguments)


def _outcome(term: Formula, scope: Scope, write: Callable[[Formula, Scope], str]) -> str:
    """Follows a term's choices to each end, for which `write` gives the CEL."""
    if not term.branches:
        return write(term, scope)
    choose, branches = _choice(term, scope)
    return choose([own.close(_outcome(branch, own, write)) for branch, own in branches])


def _choice(term: Formula, scope: Scope) -> tuple[Chooser, list[tuple[Formula, Scope]]]:
    """Reads what decides a choice, and gives each of its branches a scope."""
    if term.operator == WHEN:
        choose, branches = _when(term, scope), term.branches
    else:
        choose, branches = _lookup(term, scope), list(term.table.values())
        if term.default is not None:
            branches.append(term.default)
    return choose, [(branch, scope.branch()) for branch in branches]


def _when(term: Formula, scope: Scope) -> Chooser:
    condition = _condition(term.given[0], scope)
    return lambda results: f"({condition} ? ({results[0]}) : {results[1]})"


def _lookup(term: Formula, scope: Scope) -> Chooser:
    keys, text = literal(list(map(cel_text.quotable, term.table))), untrimmed(term.key, scope)
    found = cel_text.is_same(text, "k") if needs_trimming(term.key, scope) else f"k == {text}"
    numbers = [key for key in term.table if term.is_by_value and re.fullmatch(SIGNED_NUMBER, key)]
    if numbers and [scope.kinds(x) if isinstance(x, Ref) else x for x in term.key.parts] != [
        "integer"
    ]:
        number = scope.bind(cel_numbers.number_if_any(text, needs_trimming(term.key, scope)))
        found = f"k in {literal(numbers)} ? double(k) in {number} : {found}"
    unknown = fail(f"is not in the table. Use one of {', '.join(term.table)}")

    def choose(results: list[str]) -> str:
        rows = dict(zip(map(literal, term.table), results, strict=False))
        default = unknown if term.default is None else results[-1]
        # Every value of a map is evaluated, so one that might fail stays out of it.
        plain = {key: result for key, result in rows.items() if "[" not in result}
        cases = [(f"k[0] == {key}", f"({rows[key]})") for key in rows if key not in plain]
        if plain:
            last = "{" + ", ".join(f"{key}: {result}" for key, result in plain.items()) + "}[k[0]]"
        else:
            last = cases.pop()[1]
        body = first_of([("size(k) == 0", f"({default})"), *cases], last)
        return let("k", f"{keys}.filter(k, {found})", body)

    return choose


def _condition(test: Formula, scope: Scope) -> str:
    first, last = test.given[0], test.given[-1]
    if test.operator in COMPARISONS:
        return f"{_ratio(first, scope).nearest()} {test.operator} {_ratio(last, scope).nearest()}"
    if test.operator == SAME_TEXT:
        return _same_text(first.text, last.text, scope)
    if test.operator == NO_AMOUNT:
        return "!" + matches(untrimmed(test.key, scope), f"^{SPACE}{NUMBER}{SPACE}$")
    if test.operator == FLAG:
        return _flag(test, scope)
    left = _condition(first, scope)
    if test.operator == "~":
        return f"!({left})"
    own = scope.branch()
    right = own.close(_condition(last, own))
    # CEL's own && and || would hide an error on their left.
    return f"({left} ? {right} : false)" if test.operator == "&" else f"({left} ? true : {right})"


def _same_text(left: Text, right: Text, scope: Scope) -> str:
    if needs_trimming(right, scope):
        left, right = right, left
    if not needs_trimming(left, scope):
        return f"{exact_text(left, scope)} == {exact_text(right, scope)}"
    if right.refs:
        raise Cannot(f"CEL cannot trim {left}")
    return cel_text.is_same(untrimmed(left, scope), literal(cel_text.quotable(right.trimmed({}))))


def _flag(test: Formula, scope: Scope) -> str:
    flag = test.key
    if not flag.refs:
        return literal(evaluation.holds(test, {}))
    text = untrimmed(flag, scope)
    if len(flag.parts) == 1 and scope.kinds(flag.refs[0]) == "bool":
        return f"{text} == 'true'"
    is_flag = matches(text, f"(?i)^{SPACE}(true|false){SPACE}$")
    return f"({is_flag} ? {matches(text, '[tT]')} : {fail('is neither true nor false')})"
