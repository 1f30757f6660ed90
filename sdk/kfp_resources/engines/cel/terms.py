"""The typed tree of a formula as CEL: arithmetic, conditions and choices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kfp_resources.engines.cel import fractions
from kfp_resources.engines.cel import text as texts
from kfp_resources.engines.cel.fractions import Ratio
from kfp_resources.engines.cel.reading import Scope, exact_text, fail, needs_trimming, untrimmed
from kfp_resources.engines.cel.syntax import Cannot, first_of, let, literal, matches
from kfp_resources.sizes.terms import (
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
)
from kfp_resources.sizes.text import Text


def ratio_of(term: Term, scope: Scope) -> Ratio:
    """What a term comes to, exactly."""
    if isinstance(term, Literal):
        value, has_unit = term.amount
        return Ratio(value, has_unit=has_unit, is_signed=value < 0)
    if isinstance(term, Operand):
        return fractions.read(term, scope)
    if isinstance(term, Operation):
        arguments = [ratio_of(each, scope) for each in term.arguments]
        return fractions.OPERATORS[term.operator](scope, *arguments)
    choose = _chooser(term, scope)
    scopes = [(branch, scope.branch()) for branch in term.branches]
    return fractions.one_of([(ratio_of(each, own), own) for each, own in scopes], choose, scope)


def outcome_of(term: Any, scope: Scope, write: Callable[[Any, Scope], str]) -> str:
    """Follows a term's choices to one end, for which `write` gives the CEL."""
    if not isinstance(term, Choice | Lookup):
        return write(term, scope)
    choose = _chooser(term, scope)
    scopes = [(branch, scope.branch()) for branch in term.branches]
    return choose([own.close(outcome_of(each, own, write)) for each, own in scopes])


def _chooser(term: Choice[Any] | Lookup[Any], scope: Scope) -> Callable[[list[str]], str]:
    """Reads what decides. The function that it returns picks from the CEL of the branches."""
    if isinstance(term, Choice):
        condition = _condition(term.condition, scope)
        return lambda results: f"({condition} ? ({results[0]}) : {results[1]})"
    keys, text = literal(list(map(texts.quotable, term.table))), untrimmed(term.key, scope)
    found = texts.is_same(text, "k") if needs_trimming(term.key, scope) else f"k == {text}"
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


def _condition(condition: Condition, scope: Scope) -> str:
    if isinstance(condition, Comparison):
        left, right = (
            ratio_of(side, scope).nearest() for side in (condition.left, condition.right)
        )
        return f"{left} {condition.operator} {right}"
    if isinstance(condition, SameText):
        return _same_text(condition.left, condition.right, scope)
    if isinstance(condition, Flag):
        return _flag(condition.text, scope)
    first, *others = condition.conditions
    result = _condition(first, scope)
    for other in others:  # CEL's own && and || would hide an error on their left.
        own = scope.branch()
        second = own.close(_condition(other, own))
        then, otherwise = (second, "false") if condition.operator == "&" else ("true", second)
        result = f"({result} ? {then} : {otherwise})"
    return result if others else f"!({result})"


def _same_text(left: Text, right: Text, scope: Scope) -> str:
    if needs_trimming(right, scope):
        left, right = right, left
    if not needs_trimming(left, scope):
        return f"{exact_text(left, scope)} == {exact_text(right, scope)}"
    if right.refs:
        raise Cannot(f"CEL cannot trim {left}")
    return texts.is_same(untrimmed(left, scope), literal(texts.quotable(right.trimmed({}))))


def _flag(flag: Text, scope: Scope) -> str:
    if not flag.refs:
        return literal(Flag(flag).holds({}))
    text = untrimmed(flag, scope)
    if len(flag.parts) == 1 and scope.kinds(flag.refs[0]) == "bool":
        return f"{text} == 'true'"
    is_flag = matches(text, f"(?i)^{texts.SPACE}(true|false){texts.SPACE}$")
    return f"({is_flag} ? {matches(text, '[tT]')} : {fail('is neither true nor false')})"
