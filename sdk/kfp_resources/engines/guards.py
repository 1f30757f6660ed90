"""Guards: expressions that turn run-time values into a setting, or into the reason to refuse it.

A guard never fails, so it can be evaluated far from its step, and for a step that is then skipped.
`hoisting` decides where.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from kfp_resources.engines import argo
from kfp_resources.engines.argo import Chain, Variable, string
from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.formula import VALUE, Formula
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.mark import CEILING, Grow
from kfp_resources.sizes.size import ExactNumber, Size, TextFormula
from kfp_resources.sizes.terms import Lookup, Term, TextTerm, nodes
from kfp_resources.sizes.text import Ref, Text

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


class TextRule(NamedTuple):
    """What a piece of run-time text must look like."""

    pattern: str
    example: str

    def check(self, text: str) -> None:
        if not re.fullmatch(self.pattern, text):
            raise ResourceError(f"{quote(text)} does not fit here", f"Write {self.example}")


LABEL_KEY = TextRule(kubernetes.LABEL_KEY, "a label name such as example.com/pool")
LABEL_VALUE = TextRule(
    kubernetes.LABEL_VALUE, "up to 63 letters, digits, dots, dashes or underscores"
)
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
        values = [argo.variable(operand) for operand in self.operands]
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
        good = argo.spelled(size.field, argo.lowered(size.field, place))
        allowed = argo.in_range(size.field, place) if size.is_whole else f"{place} >= 0"
        return self._guard(amount.then(f"{allowed} ? {good} : {refusal.around(reason)}"))

    def ladder(self, size: Size, grow: Grow, up_to: Size | None) -> Guard:
        """A JSON list with the memory size of each attempt. A refusal is its only item."""
        self._note_size(size)
        if up_to and up_to.refs:
            self._note["up_to"] = self._data(up_to.formula)
        top = self._amount_or_reason(up_to) if up_to else f"[{argo.number(CEILING.most)}, '']"
        rungs = (
            f"sprig.minf(#[1][0], sprig.ceil(sprig.mulf(#[0][0], {multiplier})))"
            for multiplier in grow.multipliers()
        )
        sizes = f"map([{', '.join(rungs)}], {{{argo.spelled(size.field)}}})"
        reasons = "#[0][1] + #[1][1]"
        body = f"toJson({reasons} == '' ? {sizes} : [{IN_JSON_STRING.around(reasons)}])"
        return self._guard(Chain(f"[{self._amount_or_reason(size)}, {top}]").then(body))

    def number(self, number: ExactNumber) -> Guard:
        self._note_formula(number.formula)
        reason = self._reason(number.label, number.term, _plain_reason(number.label, _BAD_FORMULA))
        value = argo.fraction(number.term, self._variable).then("#[0] / #[1] + 0.0")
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
        allowed, good = (
            argo.in_range(size.field, place),
            argo.lowered(size.field, place),
        )
        return str(amount.then(f"[{good}, {allowed} ? '' : {reason}]"))

    def _reason(self, label: str, term: Term | TextTerm, otherwise: str) -> str:
        """Blames a key that is not in its table, if there is one."""
        rows = []
        for node in nodes(term):
            if isinstance(node, Lookup) and node.default is None:
                key = argo.trimmed(node.key, self._variable)
                reason = _quoting_reason(label, key, f"use one of {', '.join(node.table)}")
                rows.append(f"!({key} in {argo.strings(node.table)}) ? {reason}")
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
        return Guard(argo.compact(str(chain)), tuple(self._operands), self._note)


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


# Where a step's literal sizes came from, if not from its author: an origin for each label.
NOTES_ANNOTATION = "kfp-resources/notes"
GROWTH_CEILING = "on_oom"  # The note with the bytes at which a policy stops growth.


@dataclass(frozen=True)
class Tag:
    """Text for Argo to replace.

    Attributes:
        bare: Whether the result is a number, and so goes without quotes.
    """

    text: str
    bare: bool = False

    def as_json(self) -> str:
        return self.text if self.bare else f'"{self.text}"'


@dataclass(frozen=True)
class More:
    """The last item of a list, or key of a dict, which stands for any number of further ones."""

    tag: Tag


class TagWriter:
    """Writes the tags of one template.

    Args:
        input_name: Gives the template's input for a run-time value.
        guard: Whether values without arithmetic are checked too.

    Attributes:
        guards: What the template takes from a guard, by the input's name.
        read_directly: The other inputs that its tags read.
    """

    def __init__(self, input_name: Callable[[Ref], str], guard: bool) -> None:
        self._input_name = input_name
        self._guard = guard
        self._names: dict[Guard, str] = {}
        self._checked: dict[str, None] = {}
        self._sizes: dict[Hashable, Tag] = {}
        self.read_directly: set[str] = set()

    @property
    def guards(self) -> dict[str, Guard]:
        return {name: guard for guard, name in self._names.items()}

    def size(
        self, size: Size, *, bare: bool = False, in_yaml: bool = False, subject: Hashable = None
    ) -> Tag:
        """A quantity or, with `bare`, an integer.

        Args:
            in_yaml: Whether it goes into a manifest, and not into a patch.
            subject: What is sized. Equal formulas for one subject share the guard of the first, so
                write a limit, which is the stricter, before its request.
        """
        is_bounded = size.field.ceiling is not None or size.field.refusal != Field.refusal
        if self._goes_unchecked(size.formula) and not is_bounded:
            return self._plain(size.formula.text, bare)
        refusal = IN_YAML if in_yaml else IN_JSON if bare else IN_JSON_STRING
        return self._once(size, subject, lambda: self._size(size, refusal, bare))

    def growing(self, size: Size, grow: Grow, up_to: Size | None, subject: Hashable) -> Tag:
        """A memory size that rises with each retry."""
        pick = f"[sprig.min(asInt(retries), {grow.retries})]"
        if not size.refs and not (up_to and up_to.refs):
            ladder = grow.ladder(size.amount(), up_to.amount() if up_to else CEILING.most)
            return _expression(f"{[size.field.format(rung) for rung in ladder]}{pick}")

        def write() -> Tag:
            sizes = argo.parameter(self._take(self._builder().ladder(size, grow, up_to)))
            # Before Argo 3.5.15 no expression can read both an input and `retries`. So this one
            # reads the input, and its result is a second expression, which picks by `retries`.
            return _expression(f"'{{' + '{{=' + {sizes} + '{pick}}}' + '}}'")

        return self._once(size, subject, write)

    def text(self, text: TextFormula, rule: TextRule) -> Tag:
        if self._goes_unchecked(text.formula):
            return self._plain(text.formula.text)
        guard = self._builder().text(text, argo.matches(rule.pattern), f"write {rule.example}")
        return _input(self._take(guard))

    def device(self, vendor: TextFormula) -> Tag:
        """A resource name. It always has a guard, since ``amd`` must become ``amd.com/gpu``."""
        is_vendor = f"sprig.lower(#) in {argo.strings(kubernetes.GPU_VENDORS)}"
        is_valid = f"{is_vendor} || {argo.matches(kubernetes.EXTENDED_RESOURCE)}"
        name = f"({is_vendor} ? sprig.lower(#) + '.com/gpu' : #)"
        remedy = "write nvidia, amd or a full resource name"
        return _input(self._take(self._builder().text(vendor, is_valid, remedy, name)))

    def require_one_of(self, text: TextFormula, choices: Iterable[str]) -> None:
        """Refuses the step unless the text is empty or one of the choices."""
        is_known, remedy = f"# in {argo.strings(['', *choices])}", ", ".join(choices)
        self._take(self._builder(label=text.label).text(text, is_known, f"use one of {remedy}"))

    def more(self, text: TextFormula, additions: Mapping[str, Any], after_others: bool) -> More:
        """The items of the list or dict that `additions` has for the text, if it has one."""
        is_dict = any(isinstance(items, dict) for items in additions.values())
        comma = "," if after_others else ""
        rows = [
            f"# == {argo.string(key)} ? {argo.string(comma + to_json(items)[1:-1])}"
            for key, items in additions.items()
            if items
        ]
        guard = self._builder(more="entries" if is_dict else "items").from_text(
            text, " : ".join([*rows, "''"])
        )
        return More(_input(self._take(guard, checked=False), bare=True))

    def label_unless_empty(self, key: str, text: TextFormula, after_others: bool) -> More:
        """A node selector's entry, which is left out if the text is empty."""
        is_valid, example = argo.matches(LABEL_VALUE.pattern), LABEL_VALUE.example
        self._take(self._builder(label=text.label).text(text, is_valid, f"write {example}"))
        start = argo.string(f"{',' if after_others else ''}{json.dumps(key)}: ")
        body = f"# != '' && {is_valid} ? {start} + toJson(#) : ''"
        guard = self._builder(more="entries").from_text(text, body)
        return More(_input(self._take(guard, checked=False), bare=True))

    def argument(self, value: Size | ExactNumber | TextFormula, kind: str) -> str:
        """The name of an input with what a formula comes to, for a component's input of a kind."""
        if isinstance(value, Size):
            builder = self._builder(label=value.field.label, kind=kind)
            return self._take(builder.size(value, AS_TEXT))
        builder = self._builder(label=value.label, kind=kind)
        if isinstance(value, ExactNumber):
            return self._take(builder.number(value))
        # Any text may look like a reason, so the check has a guard of its own.
        has_value = f"!({argo.has_no_value('#')})"
        self._take(self._builder(kind=kind).text(value, has_value, "check its values", "''"))
        return self._take(builder.from_text(value), checked=False)

    def data(self, text: Text) -> Tag:
        """Any text, escaped so that it stays one string in JSON or YAML."""
        pieces = []
        for part in text.parts:
            if isinstance(part, str):
                pieces.append(json.dumps(part, ensure_ascii=False)[1:-1])
            else:
                self.read_directly.add(name := self._input_name(part))
                quoted = f"toJson({argo.parameter(name)})"
                pieces.append(_expression(f"sprig.regexReplaceAll('^.|.$', {quoted}, '')").text)
        # A brace just before a tag would be taken for the tag's start.
        return Tag("".join(pieces).replace("{{{=", "\\u007b{{="))

    def reason(self) -> str:
        """An expression for the first reason among the guards so far; empty if there are none."""
        results = "+".join(f"inputs.parameters.{name}" for name in self._checked)
        return results and f"sprig.regexFind('{REASON}',{results})"

    def _goes_unchecked(self, formula: Formula) -> bool:
        is_as_given = formula.operator == VALUE and not formula.unit
        return is_as_given and not self._guard and not argo.may_have_no_value(formula.text)

    def _size(self, size: Size, refusal: Refusal, bare: bool) -> Tag:
        return _input(self._take(self._builder().size(size, refusal)), bare)

    def _once(self, size: Size, subject: Hashable, write: Callable[[], Tag]) -> Tag:
        if subject is None:
            return write()
        key = subject, str(size.formula.to_data(lambda ref: ref.name))
        if key not in self._sizes:
            self._sizes[key] = write()
        return self._sizes[key]

    def _builder(self, **note: object) -> Builder:
        return Builder(lambda ref: f"inputs.parameters.{self._input_name(ref)}", note)

    def _take(self, guard: Guard, checked: bool = True) -> str:
        name = self._names.setdefault(guard, input_name(len(self._names)))
        if checked:
            self._checked[name] = None
        return name

    def _plain(self, text: Text, bare: bool = False) -> Tag:
        tags = {ref.name: _input(self._input_name(ref)).text for ref in text.refs}
        return Tag(text.fill(tags), bare=bare)


def to_json(value: object) -> str:
    """JSON with tags left exactly as they are; json.dumps would double their backslashes."""
    if isinstance(value, Tag):
        return value.as_json()
    if not isinstance(value, dict | list):
        return json.dumps(value)
    known = [each for each in value if not isinstance(each, More)]
    # The spaces keep a dict's braces from being taken for the tag's.
    more = "".join(f" {each.tag.text} " for each in value if isinstance(each, More))
    if isinstance(value, list):
        return f"[{', '.join(map(to_json, known))}{more}]"
    return "{" + ", ".join(f"{to_json(key)}: {to_json(value[key])}" for key in known) + more + "}"


def _input(name: str, bare: bool = False) -> Tag:
    return Tag(f"{{{{inputs.parameters.{name}}}}}", bare)


def _expression(expression: str) -> Tag:
    return Tag(f"{{{{={expression}}}}}")
