"""The tags that put run-time values into a template, each behind a guard.

A guard turns a bad size into -1, which no pod can have. To tell the user why, each guard also has
a check in the template's ``timeout``, which is empty unless it holds the reason for a refusal. Argo
then makes no pod and quotes the reason. It reads that field before each retry too, so the step is
refused once and keeps its message, whatever its retry strategy.
"""

from __future__ import annotations

import json
import re
from collections.abc import Hashable
from dataclasses import dataclass

from kfp_resources.argo import expressions, syntax
from kfp_resources.argo.syntax import Chain
from kfp_resources.errors import ResourceError
from kfp_resources.sizing import names
from kfp_resources.sizing.growth import CEILING, Grow
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Text

INVALID = "invalid "
# How each size was written, so that a preview can show it and explain a refusal.
FORMULAS_ANNOTATION = "kfp-resources/formulas"
RETRY_ON_KILL = "lastRetry.exitCode == '137'"

_MAX_EXPRESSION_NODES = 10_000  # What expr 1.17 (Argo 3.6 and later) compiles at most.
_NODE = re.compile(r"'[^']*'|[0-9][-+.e0-9]*|\w+|[-+*/%<>=!&|]+|[#.?:({\[]")


@dataclass(frozen=True)
class TextRule:
    """What a piece of run-time text must look like."""

    pattern: str
    example: str


LABEL_KEY = TextRule(names.LABEL_KEY, "a label name such as example.com/pool")
LABEL_VALUE = TextRule(names.LABEL_VALUE, "up to 63 letters, digits, dots, dashes or underscores")
DURATION = TextRule(
    "[0-9]{1,9}|([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+", "a duration such as 30s or 2m"
)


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


class TagWriter:
    """Writes the tags of one template.

    Args:
        input_name: Gives the template's input for a run-time value.
        guard: Whether values without arithmetic are checked too.
    """

    def __init__(self, input_name: syntax.InputName, guard: bool) -> None:
        self._input_name = input_name
        self._guard = guard
        self._checks: dict[Hashable, str] = {}
        self.formulas: dict[str, object] = {}

    def size(self, size: Size, *, bare: bool = False, subject: Hashable = None) -> Tag:
        """A quantity or, with `bare`, an integer.

        Args:
            subject: What is sized. Equal formulas for one subject share the check of the first, so
                write a limit, which is the stricter, before its request.
        """
        if size.is_whole and not size.formula.unit and not self._guard:
            return self._plain(size.formula.text, bare)
        return _tag(str(self._amount(size, subject).then(expressions.spelled(size.field))), bare)

    def growing(self, size: Size, grow: Grow, ceiling: Size | None, subject: Hashable) -> Tag:
        """A memory size that rises with each retry."""
        pick = f"[sprig.min(asInt(retries), {grow.retries})]"
        if not size.refs and not (ceiling and ceiling.refs):
            ladder = grow.ladder(size.amount(), ceiling.amount() if ceiling else CEILING.most)
            return _tag(f"{[size.field.format(rung) for rung in ladder]}{pick}")
        top = self._amount(ceiling) if ceiling else syntax.number(CEILING.most)
        rungs = (f"sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], {m})))" for m in grow.multipliers())
        amounts = Chain(f"[{self._amount(size, subject)}, {top}]").then(f"[{', '.join(rungs)}]")
        texts = f"map({amounts}, {{{expressions.spelled(size.field)}}})"
        # Before Argo 3.5.15 no expression can read both an input and `retries`. So this one reads
        # the inputs, and its result is a second expression, which picks a size by `retries`.
        return _tag(f"'{{' + '{{=' + toJson({texts}) + '{pick}}}' + '}}'")

    def text(self, text: Text, label: str, rule: TextRule) -> Tag:
        if not self._guard:
            return self._plain(text)
        value = Chain(syntax.trimmed(text, self._input_name))
        valid, refusal = syntax.matches(rule.pattern), _refusal(label, "#", rule.example)
        self._add_check(value.then(f"{valid} ? '' : {refusal}"))
        return _tag(str(value.then(f"{valid} ? # : {refusal}")))

    def device(self, text: Text) -> Tag:
        """A resource name. Always an expression, since ``amd`` must become ``amd.com/gpu``."""
        refusal = _refusal("gpu vendor", "#", "nvidia, amd or a full resource name")
        value = Chain(syntax.trimmed(text, self._input_name))
        is_name = syntax.matches(names.EXTENDED_RESOURCE)
        is_vendor = f"sprig.lower(#) in {list(names.GPU_VENDORS)}"
        self._add_check(value.then(f"{is_vendor} || {is_name} ? '' : {refusal}"))
        body = f"{is_vendor} ? sprig.lower(#) + '.com/gpu' : ({is_name} ? # : {refusal})"
        return _tag(str(value.then(body)))

    def checks(self) -> str:
        """The template's ``timeout``, once every tag is written."""
        return "".join(self._checks.values())

    def data(self, text: Text) -> Tag:
        """Any text, escaped so that it stays one string in JSON or YAML."""
        pieces = []
        for part in text.parts:
            if isinstance(part, str):
                pieces.append(json.dumps(part, ensure_ascii=False)[1:-1])
            else:
                quoted = f"toJson({syntax.parameter(self._input_name(part))})"
                pieces.append(_tag(f"sprig.regexReplaceAll('^.|.$', {quoted}, '')").text)
        # A brace just before a tag would be taken for the tag's start.
        return Tag("".join(pieces).replace("{{{=", "\\u007b{{="))

    def _add_check(self, check: Chain) -> None:
        self._checks[str(check)] = _tag(str(check)).text

    def _plain(self, text: Text, bare: bool = False) -> Tag:
        tags = {ref.name: f"{{{{inputs.parameters.{self._input_name(ref)}}}}}" for ref in text.refs}
        return Tag(text.fill(tags), bare=bare)

    def _amount(self, size: Size, subject: Hashable = None) -> Chain:
        """The size as a number. Notes how it was written, and adds its check."""
        amount = expressions.amount(size, self._input_name)
        if not size.refs:
            return amount
        formula, field = size.formula, size.field
        written = formula.to_data(self._input_name)
        if not size.is_whole or formula.unit or len(formula.text.parts) > 1 or field is CEILING:
            self.formulas[field.label] = written
        if size.is_whole:
            value = syntax.trimmed(formula.text, self._input_name)
            refusal = _refusal(field.label, value, field.grammar.example)
        else:
            reason = "its formula has a bad operand, divides by zero or is out of range"
            refusal = f"'{_invalid(field.label)}: {reason}. '"
        key = subject or field.label, str(written)
        if key not in self._checks:
            self._checks[key] = _tag(str(amount.then(f"# < 0.0 ? {refusal} : ''"))).text
        return amount


def _invalid(label: str) -> str:
    return INVALID + re.sub("[^-./\\w ]", "", label, flags=re.ASCII)


def to_json(value: object) -> str:
    """JSON with tags left exactly as they are; json.dumps would double their backslashes."""
    if isinstance(value, Tag):
        return value.as_json()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_json(k)}: {to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return json.dumps(value)


def _refusal(label: str, value: str, example: str) -> str:
    # The value is shown up to its first quote, backslash or brace, so it cannot end the string.
    shown = f"sprig.regexFind('[ !#-Z_a-z]{{0,40}}', {value})"
    return f"'{_invalid(label)} (' + {shown} + '): write {example}. '"


def _tag(expression: str, bare: bool = False) -> Tag:
    limit = _MAX_EXPRESSION_NODES
    if len(expression) > limit and len(_NODE.findall(expression)) > limit:
        raise ResourceError(
            "the formula is too large for Argo to evaluate", "Work it out in a step of its own"
        )
    return Tag(f"{{{{={expression}}}}}", bare)
