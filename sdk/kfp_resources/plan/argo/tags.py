"""The substitution of Argo's tags, in data and in text. An expression's result is unknown."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import parse_document
from kfp_resources.package.manifests import Path, leaves, map_leaves
from kfp_resources.plan.model import CompilerFault
from kfp_resources.plan.values import Scope, Value, is_unknown, join, missing_field, unknown
from kfp_resources.sizes.text import Unknown

_TAG = re.compile(r"\{\{([^}]*(?:\}[^}]+)*)\}\}")  # Up to the first "}}"; ".*?" is slower.
# Argo refuses a workflow in which one of these stays unresolved, and leaves any other tag alone.
_MUST_RESOLVE = re.compile(r"(inputs|tasks|workflow\.parameters|item)\..*|item|pipelineparam:.*")
_ONLY_ARGO_KNOWS = re.compile(
    r"tasks\.[^.]+\.(outputs\.result|ip|id|status|exitCode|startedAt|finishedAt|hostNodeName)"
    r"|tasks\.[^.]+\.outputs\.parameters|inputs\.artifacts\.[^.]+\.path"
)
# Digits stand in for a tag while a text is parsed, as they are valid with or without quotes.
_STAND_IN = "987654321{:06}"
_STAND_INS = re.compile("(987654321[0-9]{6})")


class ForeignResult(Unknown):
    """The result of an expression that is not ours."""

    __slots__ = ()


class Integer(str):
    """The text of a whole number that goes without quotes."""

    __slots__ = ()


def resolve(tag: str, scope: Scope, needed: bool = False) -> str:
    """Resolves what stands between a pair of double braces."""
    name = tag.strip()
    if (value := scope.get(name)) is not None:
        return value.read(needed)
    if tag.startswith("="):
        return ForeignResult(unknown("expression"))
    if _ONLY_ARGO_KNOWS.fullmatch(name):
        return unknown(name)
    if _MUST_RESOLVE.fullmatch(name):
        return look_up(name, scope).read(needed)
    return unknown(name) if name.startswith("workflow.") else "{{" + tag + "}}"


def look_up(name: str, scope: Scope) -> Value:
    if name in scope:
        return scope[name]
    if name.startswith("item.") and "item" in scope:
        raise missing_field(scope["item"].text, name.removeprefix("item."))
    problem = f"Argo would fail to resolve {{{{{name}}}}}"
    raise CompilerFault(problem, "Pass it to the step as an argument too")


@lru_cache(maxsize=1024)  # A loop asks for each item.
def split_tags(text: str) -> tuple[str, ...]:
    """Text and the insides of tags, by turns."""
    end = text.rfind("}}") + 2  # Unclosed braces after it would make the search quadratic.
    pieces = _TAG.split(text[:end])
    return *pieces[:-1], pieces[-1] + text[end:]


def substitute(data: Any, scope: Scope, needed: bool = False) -> Any:
    """Plain data with every tag resolved."""
    if isinstance(data, dict):
        return {substitute(k, scope, needed): substitute(x, scope, needed) for k, x in data.items()}
    if isinstance(data, list):
        return [substitute(each, scope, needed) for each in data]
    if not isinstance(data, str) or "{{" not in data:
        return data
    pieces = split_tags(data)
    if pieces[::2] != ("", ""):
        return join(resolve(x, scope, needed) if i % 2 else x for i, x in enumerate(pieces))
    result = resolve(pieces[1], scope, needed)
    return int(result) if isinstance(result, Integer) else result


def argument(text: object, scope: Scope) -> Value:
    """What a task passes. A lone tag hands its value on as it is, so its origin is kept."""
    match = _TAG.fullmatch(str(text))
    if match and (value := scope.get(match[1].strip())) is not None:
        return value
    return Value("argument", quote(text), substitute(str(text), scope))


def tags_by_path(data: object) -> dict[Path, Sequence[str]]:
    """The tags in each value and its key."""
    found = (
        (path, split_tags(f"{path[-1] if path else ''} {x}")[1::2]) for path, x in leaves(data)
    )
    return {path: tags for path, tags in found if tags}


class Document:
    """JSON or YAML whose tags are replaced as text, as Argo does it. A value can then break it.

    Args:
        name: What to call it in an error.
        is_needed: Whether the value at a path is worth running its producers for.

    Attributes:
        outline: The data as it was meant, with its tags.
    """

    def __init__(
        self, text: str, name: str, is_needed: Callable[[Path], object] = lambda path: True
    ) -> None:
        self._name = name
        self._pieces = list(split_tags(text))
        self._tags = {_STAND_IN.format(i): tag for i, tag in enumerate(self._pieces[1::2])}
        self._pieces[1::2] = self._tags
        parsed = _parse("".join(self._pieces), name)
        self.outline = _put_back(parsed, {k: "{{" + tag + "}}" for k, tag in self._tags.items()})
        by_path = tags_by_path(self.outline)
        self._needed = {tag for path, tags in by_path.items() if is_needed(path) for tag in tags}

    def read(self, scope: Scope) -> Any:
        """The data as Argo would read it."""
        texts = {k: resolve(tag, scope, tag in self._needed) for k, tag in self._tags.items()}
        pending = {k: text for k, text in texts.items() if is_unknown(text)}
        pieces = list(self._pieces)
        pieces[1::2] = [k if k in pending else text for k, text in texts.items()]
        data = _parse(join(pieces), f"{self._name}, with its values put in,")
        return _put_back(data, pending) if pending else data


def _put_back(data: object, texts: Mapping[str, str]) -> Any:
    """Plain data in which some stand-ins are replaced."""

    def filled(leaf: object) -> object:
        pieces = _STAND_INS.split(str(leaf))
        if texts.keys().isdisjoint(pieces):
            return leaf
        return join(texts.get(piece, piece) for piece in pieces)

    return map_leaves(filled, data)


def _parse(text: str, name: str) -> object:
    if not text.lstrip().startswith("{"):
        return parse_document(text, name)
    try:
        return json.loads(text)
    except ValueError as error:
        raise ResourceError(f"{name} is not JSON: {error}", "Check the values") from None
