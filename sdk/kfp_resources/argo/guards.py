"""Guards: expressions that turn run-time values into a setting, or into the reason to refuse it.

A guard never fails, so it can be evaluated far from its step, and for a step that is then skipped.
`hoisting` decides where.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from kfp_resources.argo import expressions, syntax, texts
from kfp_resources.argo.syntax import Chain, Variable, string
from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing import names
from kfp_resources.sizing.arguments import ExactNumber, TextFormula
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.growth import CEILING, Grow
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.terms import Lookup, Term, TextTerm, nodes
from kfp_resources.sizing.text import Ref

INVALID = "invalid "
# Finds the reason in a guard's result. No size, label or resource name has a space.
REASON = INVALID + '[^"]*[.] '

_BAD_FORMULA = "its formula has a bad operand, divides by zero or is out of range"


class Refusal(NamedTuple):
    """What goes around a reason, so that the text that takes the guard's result still parses."""

    before: str = ""
    after: str = ""

    def around(self, reason: str) -> str:
        before, after = (text and string(text) for text in self)
        return syntax.concatenation(before, reason, after)


# Argo reads a patch before it looks for a reason, so a refused size must leave a readable one.
IN_JSON_STRING = Refusal('-1","', '":"-1')
IN_JSON = Refusal('-1,"', '":-1')
IN_YAML = Refusal("-1 # ")
AS_TEXT = Refusal()


class TextRule(NamedTuple):
    """What a piece of run-time text must look like."""

    pattern: str
    example: str

    def check(self, text: str) -> None:
        if not re.fullmatch(self.pattern, text):
            raise ResourceError(f"{quote(text)} does not fit here", f"Write {self.example}")


LABEL_KEY = TextRule(names.LABEL_KEY, "a label name such as example.com/pool")
LABEL_VALUE = TextRule(names.LABEL_VALUE, "up to 63 letters, digits, dots, dashes or underscores")
DURATION = TextRule(
    "[0-9]{1,9}|([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+", "a duration such as 30s or 2m"
)


@dataclass(frozen=True)
class Guard:
    """An expression with ``$0``, ``$1``... in place of the values that it reads.

    Attributes:
        operands: What each of those stands for: a variable of Argo's, or a string literal.
        note: What a plan needs to explain it. Its formulas call the operands 0, 1...
    """

    expression: str
    operands: tuple[str, ...]
    note: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def over(self, rename: Callable[[str], str]) -> Guard:
        return replace(self, operands=tuple(map(rename, self.operands)))

    def tag(self) -> str:
        values = [syntax.variable(operand) for operand in self.operands]
        return "{{=" + re.sub(r"\$([0-9]+)", lambda m: values[int(m[1])], self.expression) + "}}"


class Builder:
    """Writes one guard.

    Args:
        operand_of: Gives a step's variable for a run-time value.
        note: What a plan cannot tell from the place where the result goes.
    """

    def __init__(self, operand_of: Variable, note: Mapping[str, Any]) -> None:
        self._operand_of = operand_of
        self._operands: dict[str, int] = {}
        self._note = dict(note)

    def size(self, size: Size, refusal: Refusal) -> Guard:
        """A quantity or a whole number."""
        self._note_size(size)
        amount, place, reason = self._amount(size)
        good = expressions.spelled(size.field, expressions.lowered(size.field, place))
        allowed = expressions.in_range(size.field, place) if size.is_whole else f"{place} >= 0"
        return self._guard(amount.then(f"{allowed} ? {good} : {refusal.around(reason)}"))

    def ladder(self, size: Size, grow: Grow, up_to: Size | None) -> Guard:
        """A JSON list with the memory size of each attempt. A refusal is its only item."""
        self._note_size(size)
        if up_to and up_to.refs:
            self._note["up_to"] = self._data(up_to.formula)
        top = self._amount_or_reason(up_to) if up_to else f"[{syntax.number(CEILING.most)}, '']"
        rungs = (
            f"sprig.minf(#[1][0], sprig.ceil(sprig.mulf(#[0][0], {multiplier})))"
            for multiplier in grow.multipliers()
        )
        sizes = f"map([{', '.join(rungs)}], {{{expressions.spelled(size.field)}}})"
        reasons = "#[0][1] + #[1][1]"
        body = f"toJson({reasons} == '' ? {sizes} : [{IN_JSON_STRING.around(reasons)}])"
        return self._guard(Chain(f"[{self._amount_or_reason(size)}, {top}]").then(body))

    def number(self, number: ExactNumber) -> Guard:
        self._note_formula(number.formula)
        reason = self._reason(number.label, number.term, _plain_reason(number.label, _BAD_FORMULA))
        value = expressions.fraction(number.term, self._variable).then("#[0] / #[1] + 0.0")
        return self._guard(value.then(f"# - # == 0.0 ? toJson(#) : {reason}"))  # Not so for NaN.

    def text(self, text: TextFormula, is_valid: str, remedy: str, result: str = "#") -> Guard:
        """`result` if the text, ``#``, `is_valid`; and otherwise the reason."""
        reason = self._reason(text.label, text.term, _quoting_reason(text.label, "#", remedy))
        return self.from_text(text, f"{is_valid} ? {result} : {reason}")

    def from_text(self, text: TextFormula, body: str = "#") -> Guard:
        """What a body makes of the text, unchecked."""
        self._note_formula(text.formula)
        if "formula" in self._note:
            self._note.setdefault("kind", "string")
        return self._guard(expressions.text(text.term, self._variable).then(body))

    def _amount(self, size: Size) -> tuple[Chain, str, str]:
        """A size's chain; where the next body finds the amount; and its reason for a bad one."""
        field = size.field
        if not size.is_whole:
            reason = _plain_reason(field.label, _BAD_FORMULA + _bound(field))
            amount = expressions.computed_amount(size, self._variable)
            return amount, "#", self._reason(field.label, size.term, reason)
        typed = Chain(texts.trimmed(size.formula.text, self._variable))
        read = typed.then(f"[#, {expressions.whole_amount(field, size.formula.unit)}]")
        remedy = f"write {field.grammar.example}{_bound(field)}"
        return read, "#[1]", _quoting_reason(field.label, "#[0]", remedy)

    def _amount_or_reason(self, size: Size) -> str:
        if not size.refs:
            return f"[{syntax.number(size.amount())}, '']"
        amount, place, reason = self._amount(size)
        allowed, good = (
            expressions.in_range(size.field, place),
            expressions.lowered(size.field, place),
        )
        return str(amount.then(f"[{good}, {allowed} ? '' : {reason}]"))

    def _reason(self, label: str, term: Term | TextTerm, otherwise: str) -> str:
        """Blames a key that is not in its table, if there is one."""
        rows = []
        for node in nodes(term):
            if isinstance(node, Lookup) and node.default is None:
                key = texts.trimmed(node.key, self._variable)
                reason = _quoting_reason(label, key, f"use one of {', '.join(node.table)}")
                rows.append(f"!({key} in {syntax.strings(node.table)}) ? {reason}")
        return f"({' : '.join([*dict.fromkeys(rows), otherwise])})" if rows else otherwise

    def _note_size(self, size: Size) -> None:
        self._note_formula(size.formula)
        if size.field.ceiling is not None:
            self._note["ceiling"] = size.field.ceiling
        if size.field.refusal != Field.refusal:
            self._note["most"] = size.field.most

    def _note_formula(self, formula: Formula) -> None:
        data = self._data(formula)
        if data != [VALUE, [["0"]], ""]:  # One value as it is needs no note.
            self._note["formula"] = data

    def _data(self, formula: Formula) -> list[Any]:
        return formula.to_data(lambda ref: self._variable(ref).removeprefix("$"))

    def _variable(self, ref: Ref) -> str:
        return f"${self._operands.setdefault(self._operand_of(ref), len(self._operands))}"

    def _guard(self, chain: Chain) -> Guard:
        return Guard(syntax.compact(str(chain)), tuple(self._operands), self._note)


def input_name(index: int) -> str:
    """The name of an input that takes a guard's result. KFP's own names start with a letter."""
    return f"_{index + 1}"


def _bound(field: Field) -> str:
    has_ceiling = field.refusal != Field.refusal
    return f" (the ceiling of the policy is {field.format(field.most)})" if has_ceiling else ""


def _plain_reason(label: str, problem: str) -> str:
    return string(_harmless(f"{INVALID}{label}: {problem}. "))


@lru_cache(maxsize=256)
def _quoting_reason(label: str, value: str, remedy: str) -> str:
    # The value is shown up to its first quote, backslash or brace, so it cannot end a string.
    shown = f"sprig.regexFind('[ !#-Z_a-z]{{0,40}}', {value})"
    before, after = (string(_harmless(text)) for text in (f"{INVALID}{label} (", f"): {remedy}. "))
    return f"{before} + {shown} + {after}"


def _harmless(text: str) -> str:
    return re.sub("[^-+=.,:()/\\w ]", "", text, flags=re.ASCII)
