"""The tags that put run-time values into a template, each from a guard.

A step takes each guard's result as an input. If one is a refusal, the template's ``timeout``, which
is otherwise empty, holds the reason. Argo then makes no pod and quotes the reason. It reads that
field before each retry too, so the step is refused once, whatever its retry strategy.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kfp_resources.argo import guards, syntax, texts
from kfp_resources.argo.guards import Builder, Guard, Refusal, TextRule
from kfp_resources.sizing import names
from kfp_resources.sizing.arguments import ExactNumber, TextFormula
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.growth import CEILING, Grow
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text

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
        refusal = guards.IN_YAML if in_yaml else guards.IN_JSON if bare else guards.IN_JSON_STRING
        return self._once(size, subject, lambda: self._size(size, refusal, bare))

    def growing(self, size: Size, grow: Grow, up_to: Size | None, subject: Hashable) -> Tag:
        """A memory size that rises with each retry."""
        pick = f"[sprig.min(asInt(retries), {grow.retries})]"
        if not size.refs and not (up_to and up_to.refs):
            ladder = grow.ladder(size.amount(), up_to.amount() if up_to else CEILING.most)
            return _expression(f"{[size.field.format(rung) for rung in ladder]}{pick}")

        def write() -> Tag:
            sizes = syntax.parameter(self._take(self._builder().ladder(size, grow, up_to)))
            # Before Argo 3.5.15 no expression can read both an input and `retries`. So this one
            # reads the input, and its result is a second expression, which picks by `retries`.
            return _expression(f"'{{' + '{{=' + {sizes} + '{pick}}}' + '}}'")

        return self._once(size, subject, write)

    def text(self, text: TextFormula, rule: TextRule) -> Tag:
        if self._goes_unchecked(text.formula):
            return self._plain(text.formula.text)
        guard = self._builder().text(text, syntax.matches(rule.pattern), f"write {rule.example}")
        return _input(self._take(guard))

    def device(self, vendor: TextFormula) -> Tag:
        """A resource name. It always has a guard, since ``amd`` must become ``amd.com/gpu``."""
        is_vendor = f"sprig.lower(#) in {syntax.strings(names.GPU_VENDORS)}"
        is_valid = f"{is_vendor} || {syntax.matches(names.EXTENDED_RESOURCE)}"
        name = f"({is_vendor} ? sprig.lower(#) + '.com/gpu' : #)"
        remedy = "write nvidia, amd or a full resource name"
        return _input(self._take(self._builder().text(vendor, is_valid, remedy, name)))

    def require_one_of(self, text: TextFormula, choices: Iterable[str]) -> None:
        """Refuses the step unless the text is empty or one of the choices."""
        is_known, remedy = f"# in {syntax.strings(['', *choices])}", ", ".join(choices)
        self._take(self._builder(label=text.label).text(text, is_known, f"use one of {remedy}"))

    def more(self, text: TextFormula, additions: Mapping[str, Any], after_others: bool) -> More:
        """The items of the list or dict that `additions` has for the text, if it has one."""
        is_dict = any(isinstance(items, dict) for items in additions.values())
        comma = "," if after_others else ""
        rows = [
            f"# == {syntax.string(key)} ? {syntax.string(comma + to_json(items)[1:-1])}"
            for key, items in additions.items()
            if items
        ]
        guard = self._builder(more="entries" if is_dict else "items").from_text(
            text, " : ".join([*rows, "''"])
        )
        return More(_input(self._take(guard, checked=False), bare=True))

    def label_unless_empty(self, key: str, text: TextFormula, after_others: bool) -> More:
        """A node selector's entry, which is left out if the text is empty."""
        is_valid, example = syntax.matches(guards.LABEL_VALUE.pattern), guards.LABEL_VALUE.example
        self._take(self._builder(label=text.label).text(text, is_valid, f"write {example}"))
        start = syntax.string(f"{',' if after_others else ''}{json.dumps(key)}: ")
        body = f"# != '' && {is_valid} ? {start} + toJson(#) : ''"
        guard = self._builder(more="entries").from_text(text, body)
        return More(_input(self._take(guard, checked=False), bare=True))

    def argument(self, value: Size | ExactNumber | TextFormula, kind: str) -> str:
        """The name of an input with what a formula comes to, for a component's input of a kind."""
        if isinstance(value, Size):
            builder = self._builder(label=value.field.label, kind=kind)
            return self._take(builder.size(value, guards.AS_TEXT))
        builder = self._builder(label=value.label, kind=kind)
        if isinstance(value, ExactNumber):
            return self._take(builder.number(value))
        # Any text may look like a reason, so the check has a guard of its own.
        has_value = f"!({texts.has_no_value('#')})"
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
                quoted = f"toJson({syntax.parameter(name)})"
                pieces.append(_expression(f"sprig.regexReplaceAll('^.|.$', {quoted}, '')").text)
        # A brace just before a tag would be taken for the tag's start.
        return Tag("".join(pieces).replace("{{{=", "\\u007b{{="))

    def reason(self) -> str:
        """An expression for the first reason among the guards so far; empty if there are none."""
        results = "+".join(f"inputs.parameters.{name}" for name in self._checked)
        return results and f"sprig.regexFind('{guards.REASON}',{results})"

    def _goes_unchecked(self, formula: Formula) -> bool:
        is_as_given = formula.operator == VALUE and not formula.unit
        return is_as_given and not self._guard and not texts.may_have_no_value(formula.text)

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
        name = self._names.setdefault(guard, guards.input_name(len(self._names)))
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
