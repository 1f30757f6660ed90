"""Argo's variables, and the substitution of tags."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kfp_resources.plan.expressions import ESCAPE, UnsupportedExpression, evaluate, split_variables
from kfp_resources.plan.model import CompilerFault, is_unknown, unknown
from kfp_resources.sizing.errors import ResourceError, quote

TAG = re.compile(r"\{\{([^}]*(?:\}[^}]+)*)\}\}")  # Up to the first "}}"; ".*?" is slower.
FOREIGN_EXPRESSION = unknown("expression")
# Argo refuses a workflow in which one of these stays unresolved, and leaves any other tag alone.
_MUST_RESOLVE = re.compile(r"(inputs|tasks|workflow\.parameters|item)\..*|item|pipelineparam:.*")
_LONGEST_RESULT = 2**24


@dataclass
class Value:
    """A parameter, an output or a loop item. For an artifact, `text` is a local path.

    Attributes:
        name: What the user calls it, such as ``measure.cpu``.
        note: How it came by its text, such as ``default``.
        produce: Gets the text by running a step, if that is allowed.
    """

    kind: str
    name: str
    text: str | None = None
    note: str = ""
    produce: Callable[[], str | None] | None = None

    def read(self, needed: bool = False) -> str:
        """Its text. Only a value that is `needed` for a size has its producer run."""
        if self.text is None and needed and self.produce:
            produce, self.produce = self.produce, None
            self.text = produce()
            self.note = "" if self.text is None else "run locally"
        return unknown(self.name) if self.text is None else self.text

    @property
    def origin(self) -> str:
        return f"{self.kind} {self.name}" + (f" ({self.note})" if self.note else "")


Scope = Mapping[str, Value]


@dataclass
class Filled:
    """What one tag came to, and the values that went into it, by their names in Argo."""

    text: str
    values: dict[str, Value] = field(default_factory=dict)
    is_guard: bool = False


def fill_tag(tag: str, scope: Scope, needed: bool = False) -> Filled:
    """Resolves what stands between a pair of double braces."""
    if not tag.startswith("="):
        name = tag.strip()
        if name not in scope and not _MUST_RESOLVE.fullmatch(name):
            return Filled(unknown(name) if name.startswith("workflow.") else f"{{{{{tag}}}}}")
        value = _look_up(name, scope)
        return Filled(value.read(needed), {name: value})
    expression, names = split_variables(tag[1:])
    values = {name: _look_up(name, scope) for name in names}
    texts = tuple(value.read(needed) for value in values.values())
    if missing := [text for text in texts if is_unknown(text)]:
        return Filled(missing[0], values)
    try:
        result = evaluate(expression, texts)
    except UnsupportedExpression:
        return Filled(FOREIGN_EXPRESSION, values)
    if result.startswith("{{=") and "retries" in scope:  # Written for Argo's pass over retries.
        result = fill_tag(result[2:-2], scope).text
    return Filled(result, values, is_guard=not expression.startswith(ESCAPE))


def substitute(value: Any, scope: Scope, needed: bool = False) -> Any:
    """Plain data with every tag resolved."""
    if isinstance(value, str):
        if "{{" not in value:
            return value
        pieces = split_tags(value)
        pieces[1::2] = [fill_tag(tag, scope, needed).text for tag in pieces[1::2]]
        return join(pieces)
    if isinstance(value, dict):
        return {
            substitute(key, scope, needed): substitute(item, scope, needed)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [substitute(item, scope, needed) for item in value]
    return value


def split_tags(text: str) -> list[str]:
    """Text and the insides of tags, by turns."""
    end = text.rfind("}}") + 2  # Unclosed braces after it would make the search quadratic.
    pieces = TAG.split(text[:end])
    pieces[-1] += text[end:]
    return pieces


def join(pieces: list[str]) -> str:
    if sum(map(len, pieces)) > _LONGEST_RESULT:
        raise ResourceError(f"a value grows past the limit of {_LONGEST_RESULT // 2**20} MiB")
    return "".join(pieces)


def argument(text: object, scope: Scope) -> Value:
    """What a task passes. A lone tag hands its value on as it is, so its origin is kept."""
    match = TAG.fullmatch(str(text))
    if match and match[1].strip() in scope:
        return scope[match[1].strip()]
    return Value("argument", quote(text), substitute(str(text), scope))


def _look_up(name: str, scope: Scope) -> Value:
    if name in scope:
        return scope[name]
    if name.startswith("item.") and "item" in scope:
        problem = f"the loop item {quote(scope['item'].text)} has no field {name[5:]!r}"
        raise ResourceError(problem, "Add it to every item")
    raise CompilerFault(
        f"Argo would fail to resolve {{{{{name}}}}}",
        "Pass it to the step as an argument too",
    )
