"""The substitution of Argo's tags."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kfp_resources.errors import quote
from kfp_resources.package.manifests import map_leaves
from kfp_resources.plan.argo import expressions
from kfp_resources.plan.argo.guarded import Guarded
from kfp_resources.plan.model import CompilerFault
from kfp_resources.plan.values import (
    Scope,
    Value,
    is_unknown,
    join,
    missing_field,
    unknown,
)
from kfp_resources.sizes.text import Unknown

_TAG = re.compile(r"\{\{([^}]*(?:\}[^}]+)*)\}\}")  # Up to the first "}}"; ".*?" is slower.
# Argo refuses a workflow in which one of these stays unresolved, and leaves any other tag alone.
_MUST_RESOLVE = re.compile(r"(inputs|tasks|workflow\.parameters|item)\..*|item|pipelineparam:.*")
_ONLY_ARGO_KNOWS = re.compile(
    r"tasks\.[^.]+\.(outputs\.result|ip|id|status|exitCode|startedAt|finishedAt|hostNodeName)"
    r"|tasks\.[^.]+\.outputs\.parameters|inputs\.artifacts\.[^.]+\.path"
)


class ForeignResult(Unknown):
    """The result of an expression that we cannot evaluate."""

    __slots__ = ()


@dataclass
class ResolvedTag:
    """What one tag came to, and the values that went into it, by their names in Argo."""

    text: str
    values: dict[str, Value] = field(default_factory=dict)
    is_guard: bool = False

    @property
    def guard(self) -> Guarded | None:
        """The guard further out whose result it passes on."""
        return next((x for x in self.values.values() if isinstance(x, Guarded)), None)


def resolve(tag: str, scope: Scope, needed: bool = False) -> ResolvedTag:
    """Resolves what stands between a pair of double braces."""
    if not tag.startswith("="):
        name = tag.strip()
        if name not in scope and _ONLY_ARGO_KNOWS.fullmatch(name):
            return ResolvedTag(unknown(name))
        if name not in scope and not _MUST_RESOLVE.fullmatch(name):
            return ResolvedTag(unknown(name) if name.startswith("workflow.") else f"{{{{{tag}}}}}")
        value = _look_up(name, scope)
        return ResolvedTag(value.read(needed), {name: value}, isinstance(value, Guarded))
    expression, names = expressions.split_variables(tag[1:])
    values = {name: _look_up(name, scope) for name in names}
    texts = tuple(value.read(needed) for value in values.values())
    result = next(filter(is_unknown, texts), None) or _evaluate(expression, texts)
    if result.startswith("{{=") and "retries" in scope:  # Written for Argo's pass over retries.
        result = resolve(result[2:-2], scope).text
        values["retries"] = scope["retries"]
    return ResolvedTag(result, values, "retries" in values or expressions.is_guard(expression))


def _evaluate(expression: str, texts: tuple[str, ...]) -> str:
    with suppress(expressions.UnsupportedExpression):
        return expressions.evaluate(expression, texts)
    return ForeignResult(unknown("expression"))


def substitute(data: Any, scope: Scope, needed: bool = False) -> Any:
    """Plain data with every tag resolved."""

    def resolved(leaf: object) -> object:
        if not isinstance(leaf, str) or "{{" not in leaf:
            return leaf
        pieces = split_tags(leaf)
        pieces[1::2] = [resolve(tag, scope, needed).text for tag in pieces[1::2]]
        return join(pieces)

    return map_leaves(resolved, data)


def split_tags(text: str) -> list[str]:
    """Text and the insides of tags, by turns."""
    end = text.rfind("}}") + 2  # Unclosed braces after it would make the search quadratic.
    pieces = _TAG.split(text[:end])
    pieces[-1] += text[end:]
    return pieces


def argument(text: object, scope: Scope) -> Value:
    """What a task passes. A lone tag hands its value on as it is, so its origin is kept."""
    match = _TAG.fullmatch(str(text))
    if match and match[1].strip() in scope:
        return scope[match[1].strip()]
    return Value("argument", quote(text), substitute(str(text), scope))


def _look_up(name: str, scope: Scope) -> Value:
    if name in scope:
        return scope[name]
    if name.startswith("item.") and "item" in scope:
        raise missing_field(scope["item"].text, name.removeprefix("item."))
    problem = f"Argo would fail to resolve {{{{{name}}}}}"
    raise CompilerFault(problem, "Pass it to the step as an argument too")
