"""Guards: expressions that turn run-time values into a setting, or into the reason to refuse it.

A guard never fails, so it can be evaluated far from its step, and for a step that is then skipped.
`package.argo_lowering` decides where. A refused size becomes ``-1`` followed by its reason, and a
step's message has only the first reason.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from kfp_resources.engines import argo, growth
from kfp_resources.engines.argo import Chain, Variable, string
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.evaluation import nodes
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.mark import CEILING, Grow
from kfp_resources.sizes.size import ExactNumber, Size, TextFormula
from kfp_resources.sizes.text import Ref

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
        return argo.concatenation(before, reason, after)


# Argo reads a patch before it looks for a reason, so a refused size must leave a readable one.
IN_JSON_STRING = Refusal('-1","', '":"-1')
IN_JSON = Refusal('-1,"', '":-1')
IN_YAML = Refusal("-1 # ")
AS_TEXT = Refusal()


@dataclass(frozen=True)
class Guard:
    """An expression with ``$0``, ``$1``... in place of the values that it reads.

    Attributes:
        operands: What each of those stands for: a variable of Argo's, or a string literal.
    """

    expression: str
    operands: tuple[str, ...]

    def over(self, rename: Callable[[str], str]) -> Guard:
        return replace(self, operands=tuple(map(rename, self.operands)))

    def tag(self) -> str:
        values = [argo.variable(operand) for operand in self.operands]
        return "{{=" + re.sub(r"\$([0-9]+)", lambda m: values[int(m[1])], self.expression) + "}}"


class Builder:
    """Writes one guard.

    Args:
        operand_of: Gives a step's variable for a run-time value.
    """

    def __init__(self, operand_of: Variable) -> None:
        self._operand_of = operand_of
        self._operands: dict[str, int] = {}

    def size(self, size: Size, refusal: Refusal) -> Guard:
        """A quantity or a whole number."""
        amount, place, reason = self._amount(size)
        good = argo.spelled(size.field, argo.lowered(size.field, place))
        allowed = argo.in_range(size.field, place) if size.is_whole else f"{place} >= 0"
        return self._guard(amount.then(f"{allowed} ? {good} : {refusal.around(reason)}"))

    def ladder(self, size: Size, grow: Grow, up_to: Size | None) -> Guard:
        """A JSON list with the memory size of each attempt. A refusal is its only item."""
        top = self._amount_or_reason(up_to) if up_to else f"[{argo.number(CEILING.most)}, '']"
        sizes = growth.sizes(size.field, grow, "#[0][0]", "#[1][0]")
        reasons = "#[0][1] + #[1][1]"
        body = f"toJson({reasons} == '' ? {sizes} : [{IN_JSON_STRING.around(reasons)}])"
        return self._guard(Chain(f"[{self._amount_or_reason(size)}, {top}]").then(body))

    def number(self, number: ExactNumber) -> Guard:
        reason = self._reason(number.label, number.term, _plain_reason(number.label, _BAD_FORMULA))
        value = argo.fraction(number.term, self._variable).then("#[0] / #[1] + 0.0")
        return self._guard(value.then(f"# - # == 0.0 ? toJson(#) : {reason}"))  # Not so for NaN.

    def text(self, text: TextFormula, is_valid: str, remedy: str, result: str = "#") -> Guard:
        """`result` if the text, ``#``, `is_valid`; and otherwise the reason."""
        reason = self._reason(text.label, text.term, _quoting_reason(text.label, "#", remedy))
        return self.from_text(text, f"{is_valid} ? {result} : {reason}")

    def from_text(self, text: TextFormula, body: str = "#") -> Guard:
        """What a body makes of the text, unchecked."""
        return self._guard(argo.text(text.term, self._variable).then(body))

    def _amount(self, size: Size) -> tuple[Chain, str, str]:
        """A size's chain; where the next body finds the amount; and its reason for a bad one."""
        field = size.field
        if not size.is_whole:
            reason = _plain_reason(field.label, _BAD_FORMULA + _bound(field))
            amount = argo.computed_amount(size, self._variable)
            return amount, "#", self._reason(field.label, size.term, reason)
        typed = Chain(argo.trimmed(size.formula.text, self._variable))
        read = typed.then(f"[#, {argo.whole_amount(field, size.formula.unit)}]")
        remedy = f"write {field.grammar.example}{_bound(field)}"
        return read, "#[1]", _quoting_reason(field.label, "#[0]", remedy)

    def _amount_or_reason(self, size: Size) -> str:
        if not size.refs:
            return f"[{argo.number(size.amount())}, '']"
        amount, place, reason = self._amount(size)
        allowed, good = argo.in_range(size.field, place), argo.lowered(size.field, place)
        return str(amount.then(f"[{good}, {allowed} ? '' : {reason}]"))

    def _reason(self, label: str, term: Formula, otherwise: str) -> str:
        """Blames a key that is not in its table, if there is one."""
        rows = []
        for node in nodes(term):
            if node.table and node.default is None:
                key = argo.trimmed(node.key, self._variable)
                reason = _quoting_reason(label, key, f"use one of {', '.join(node.table)}")
                is_known = f"{argo.key_of(node, self._variable)} in {argo.strings(node.table)}"
                rows.append(f"!({is_known}) ? {reason}")
        return f"({' : '.join([*dict.fromkeys(rows), otherwise])})" if rows else otherwise

    def _variable(self, ref: Ref) -> str:
        return f"${self._operands.setdefault(self._operand_of(ref), len(self._operands))}"

    def _guard(self, chain: Chain) -> Guard:
        return Guard(argo.compact(str(chain)), tuple(self._operands))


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


class TagWriter:
    """Writes the tags of one template, whose inputs the formulas read by name.

    Args:
        arguments: How many formulas the step takes as arguments. They have the first inputs.

    Attributes:
        guards: What the template takes from a guard, by the input's name.
    """

    def __init__(self, arguments: int = 0) -> None:
        self.guards: dict[str, Guard] = {}
        self._arguments = arguments
        self._names: dict[Guard, str] = {}
        self._checked: dict[str, None] = {}

    def size(self, size: Size, refusal: Refusal) -> str:
        return self._take(_builder().size(size, refusal))

    def growing(self, size: Size, grow: Grow, up_to: Size | None) -> str:
        """A memory size that rises with each retry."""
        if not size.refs and not (up_to and up_to.refs):
            ladder = grow.ladder(size.amount(), up_to.amount() if up_to else CEILING.most)
            return growth.literal_tag([size.field.format(rung) for rung in ladder])
        sizes = argo.parameter(self._input_for(_builder().ladder(size, grow, up_to)))
        return "{{=" + growth.later_tag(sizes, grow) + "}}"

    def text(self, text: TextFormula, pattern: str, example: str) -> str:
        return self._take(_builder().text(text, argo.matches(pattern), f"write {example}"))

    def device(self, vendor: TextFormula) -> str:
        """A resource name, from a vendor's or a full one."""
        is_vendor = f"sprig.lower(#) in {argo.strings(kubernetes.GPU_VENDORS)}"
        is_valid = f"{is_vendor} || {argo.matches(kubernetes.EXTENDED_RESOURCE)}"
        name = f"({is_vendor} ? sprig.lower(#) + '.com/gpu' : #)"
        remedy = "write nvidia, amd or a full resource name"
        return self._take(_builder().text(vendor, is_valid, remedy, name))

    def one_of(self, text: TextFormula, choices: Collection[str]) -> str:
        """Text that is empty or one of the choices."""
        is_known = f"# in {argo.strings(['', *choices])}"
        return self._take(_builder().text(text, is_known, f"use one of {', '.join(choices)}"))

    def further(self, text: TextFormula, additions: Mapping[str, Any], after_others: bool) -> str:
        """The items of the list or dict that `additions` has for the text, if it has one."""
        comma = "," if after_others else ""
        rows = [
            f"# == {string(key)} ? {string(comma + compact_json(items)[1:-1])}"
            for key, items in additions.items()
            if items
        ]
        return self._take(_builder().from_text(text, " : ".join([*rows, "''"])), checked=False)

    def label_unless_empty(self, key: str, text: TextFormula, after_others: bool) -> str:
        """A node selector's entry, which is left out if the text is empty."""
        start = string(f"{',' if after_others else ''}{json.dumps(key)}:")
        body = f"# != '' && {argo.matches(kubernetes.LABEL_VALUE)} ? {start} + toJson(#) : ''"
        return self._take(_builder().from_text(text, body), checked=False)

    def argument(self, value: Size | ExactNumber | TextFormula, name: str) -> str:
        """Gives the input of this name what a formula comes to."""
        if isinstance(value, TextFormula):
            # Any text may look like a reason, so the check has a guard of its own.
            has_value = f"!({argo.has_no_value('#')})"
            self._take(_builder().text(value, has_value, "check its values", "''"))
            self.guards[name] = _builder().from_text(value)
            return _input(name)
        if isinstance(value, Size):
            self.guards[name] = _builder().size(value, AS_TEXT)
        else:
            self.guards[name] = _builder().number(value)
        self._checked[name] = None
        return _input(name)

    def reason(self) -> str:
        """An expression for the first reason among the guards so far; empty if there are none."""
        results = "+".join(f"inputs.parameters.{name}" for name in self._checked)
        return results and f"sprig.regexFind('{REASON}',{results})"

    def _take(self, guard: Guard, checked: bool = True) -> str:
        return _input(self._input_for(guard, checked))

    def _input_for(self, guard: Guard, checked: bool = True) -> str:
        name = self._names.setdefault(guard, input_name(self._arguments + len(self._names)))
        self.guards[name] = guard
        if checked:
            self._checked[name] = None
        return name


def compact_json(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)


INPUT_TAG = re.compile(r"\{\{inputs\.parameters\.([-\w]+)\}\}")
_ESCAPE = "{{=sprig.regexReplaceAll('^.|.$', toJson(inputs.parameters['NAME']), '')}}"
_ESCAPED_TAG = re.compile(re.escape(_ESCAPE).replace("NAME", r"([-\w]+)"))


def escaped(text: str) -> str:
    """JSON in which the value of each input's tag stays inside its string."""
    text = INPUT_TAG.sub(lambda match: _ESCAPE.replace("NAME", match[1]), text)
    return text.replace("{{{=", "\\u007b{{=")  # A brace before a tag would be taken for its start.


def unescaped(text: str) -> str:
    """The reverse of `escaped`."""
    return _ESCAPED_TAG.sub(lambda match: _input(match[1]), text)


def _builder() -> Builder:
    return Builder(lambda ref: f"inputs.parameters.{ref.name}")


def _input(name: str) -> str:
    return "{{inputs.parameters." + name + "}}"
