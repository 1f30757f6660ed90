"""The tags that put run-time values into a template, each behind a guard.

A guard turns a bad value into a message that begins with `INVALID`. No field that we fill takes
such text, so the step stops before it has a pod, and Argo's error repeats the message.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from kfp_resources.argo import expressions as expr
from kfp_resources.sizing import names
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.growth import CEILING, Grow
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Text

INVALID = "invalid "
# How each size was written, so that a preview can show it and explain a refusal.
FORMULAS_ANNOTATION = "kfp-resources/formulas"
# Argo would read some fields only after the pod has run. Their guards are repeated in this field
# of the pod, which stays empty unless one of them fails.
EARLY_CHECK_FIELD = "subdomain"
RETRY_ON_KILL = "lastRetry.exitCode == '137'"

_MAX_EXPRESSION_NODES = 10_000  # What expr 1.17 (Argo 3.6 and later) compiles at most.
_NODE = re.compile(r"'[^']*'|[\w#]+(?:[.][0-9]+)?|[-+*/%<>=!&|]+|[?{\[]|[.(](?=\w)")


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
        expression: The guard inside it, if it has one.
        bare: Whether the result is a number, and so goes without quotes.
    """

    text: str
    expression: str = ""
    bare: bool = False

    def as_json(self) -> str:
        return self.text if self.bare else f'"{self.text}"'


class Tags:
    """Writes the tags of one template.

    Args:
        input_name: Gives the template's input for a run-time value.
        guard: Whether values without arithmetic are checked too.
    """

    def __init__(self, input_name: expr.InputName, guard: bool) -> None:
        self._input_name = input_name
        self._guard = guard
        self.formulas: dict[str, Any] = {}

    def size(self, size: Size, *, bare: bool = False) -> Tag:
        """A quantity or, with `bare`, an integer."""
        if size.is_whole and not size.formula.unit and not self._guard:
            return self._plain(size.formula.text, bare)
        self._record(size)
        refusal = self._size_refusal(size)
        refusal = f"toJson({refusal})" if bare else refusal
        amount = expr.amount(size, self._input_name)
        return _tag(expr.let(amount, f"# < 0.0 ? {refusal} : {expr.spelled(size.field)}"), bare)

    def growing(self, size: Size, grow: Grow, ceiling: Size | None) -> Tag:
        """A memory size that rises with each retry."""
        pick = f"[sprig.min(asInt(retries), {grow.retries})]"
        if not size.refs and not (ceiling and ceiling.refs):
            ladder = grow.ladder(size.amount(), ceiling.amount() if ceiling else CEILING.most)
            return _tag(f"{[size.field.format(rung) for rung in ladder]}{pick}")
        self._record(size)
        top = repr(float(CEILING.most))
        if ceiling:
            self._record(ceiling)
            top = expr.amount(ceiling, self._input_name)
        rungs = (f"sprig.minf(#[1], sprig.ceil(sprig.mulf(#[0], {m})))" for m in grow.multipliers())
        amounts = expr.let(
            f"[{expr.amount(size, self._input_name)}, {top}]", f"[{', '.join(rungs)}]"
        )
        refusal = self._size_refusal(size)
        if ceiling and ceiling.refs:
            refusal += " + ', and check on_oom up_to'"
        texts = f"map({amounts}, {{# < 0.0 ? {refusal} : {expr.spelled(size.field)}}})"
        # Before Argo 3.5.15 no expression sees both an input and `retries`. So this one, in the
        # pass over inputs, writes a second for the pass over retries.
        return _tag(f"'{{' + '{{=' + toJson({texts}) + '{pick}}}' + '}}'")

    def text(self, text: Text, label: str, rule: TextRule) -> Tag:
        if not self._guard:
            return self._plain(text)
        refusal = _refusal(label, "#", f"write {rule.example}")
        value = expr.trimmed(text, self._input_name)
        return _tag(expr.let(value, f"{expr.matches(rule.pattern)} ? # : {refusal}"))

    def device(self, text: Text) -> Tag:
        """A resource name. Always an expression, since ``amd`` must become ``amd.com/gpu``."""
        refusal = _refusal("gpu vendor", "#", "write nvidia, amd or a full resource name")
        full_name = f"{expr.matches(names.EXTENDED_RESOURCE)} ? # : {refusal}"
        is_vendor = f"sprig.lower(#) in {list(names.GPU_VENDORS)}"
        body = f"{is_vendor} ? sprig.lower(#) + '.com/gpu' : ({full_name})"
        return _tag(expr.let(expr.trimmed(text, self._input_name), body))

    def data(self, text: Text) -> Tag:
        """Any text, escaped so that it stays one string in JSON or YAML."""
        pieces = []
        for part in text.parts:
            if isinstance(part, str):
                pieces.append(json.dumps(part, ensure_ascii=False)[1:-1])
            else:
                quoted = f"toJson({expr.parameter(self._input_name(part))})"
                pieces.append(_tag(f"sprig.regexReplaceAll('^.|.$', {quoted}, '')").text)
        # A brace just before a tag would be taken for the tag's start.
        return Tag("".join(pieces).replace("{{{=", "\\u007b{{="))

    def _plain(self, text: Text, bare: bool = False) -> Tag:
        tags = {ref.name: f"{{{{inputs.parameters.{self._input_name(ref)}}}}}" for ref in text.refs}
        return Tag(text.fill(tags), bare=bare)

    def _size_refusal(self, size: Size) -> str:
        if size.is_whole:
            value = expr.trimmed(size.formula.text, self._input_name)
            return _refusal(size.field.label, value, f"write {size.field.grammar.example}")
        reason = "its formula has a bad operand, divides by zero, or is negative or out of range"
        return f"'{refusal_prefix(size.field.label)}: {reason}'"

    def _record(self, size: Size) -> None:
        evident = size.is_whole and not size.formula.unit and len(size.formula.text.parts) == 1
        if not evident or size.field is CEILING:
            self.formulas[size.field.label] = size.formula.to_data(self._input_name)


def early_check(tags: list[Tag]) -> Tag | None:
    """A value for `EARLY_CHECK_FIELD`: the messages of those guards that fail."""
    found = [f"sprig.regexFind('{INVALID}[ #-z]*', {t.expression})" for t in tags if t.expression]
    return Tag("".join(_tag(each).text for each in found)) if found else None


def refusal_prefix(label: str) -> str:
    return INVALID + re.sub("[^-./\\w ]", "", label, flags=re.ASCII)


def to_json(value: Any) -> str:
    """JSON with tags left exactly as they are; json.dumps would double their backslashes."""
    if isinstance(value, Tag):
        return value.as_json()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_json(k)}: {to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return json.dumps(value)


def _refusal(label: str, value: str, remedy: str) -> str:
    # The value is shown up to its first quote, backslash or brace, so it cannot end the string.
    shown = f"sprig.regexFind('[ #-Z_a-z]{{0,40}}', {value})"
    return f"'{refusal_prefix(label)} (' + {shown} + '): {remedy}'"


def _tag(expression: str, bare: bool = False) -> Tag:
    limit = _MAX_EXPRESSION_NODES
    if len(expression) > limit and len(_NODE.findall(expression)) > limit:
        raise ResourceError(
            "the formula is too large for Argo to evaluate", "Work it out in a step of its own"
        )
    return Tag(f"{{{{={expression}}}}}", expression, bare)
