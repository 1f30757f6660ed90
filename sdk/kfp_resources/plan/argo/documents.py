"""A patch or manifest after substitution, with a record of which tag went where."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import parse_document
from kfp_resources.package.manifests import Path, map_leaves
from kfp_resources.plan.argo.guarded import Guarded
from kfp_resources.plan.argo.tags import ResolvedTag, resolve, split_tags
from kfp_resources.plan.values import Scope, is_unknown, join, leaves

# Digits stand in for a tag while the text is parsed, as they are valid with or without quotes.
_STAND_IN = "987654321{:06}"
_STAND_INS = re.compile("(987654321[0-9]{6})")


class Document:
    """The JSON or YAML text of a template, whose tags are replaced as text, as Argo does it.

    Args:
        name: What to call it in an error.
        is_needed: Whether the value at a path is worth running its producers for.

    Attributes:
        tags: The tags in each value or its key, by the path to it.
    """

    def __init__(
        self, text: str, name: str, scope: Scope, is_needed: Callable[[Path], object]
    ) -> None:
        self._name = name
        self._pieces = _with_more_items(split_tags(text), scope)
        sources = {_STAND_IN.format(i): tag for i, tag in enumerate(self._pieces[1::2])}
        self._pieces[1::2] = sources
        self._parsed, places = _survey("".join(self._pieces) if sources else "{}", name)
        needed = {each for path, stand_ins in places if is_needed(path) for each in stand_ins}
        self._resolved = {k: resolve(tag, scope, k in needed) for k, tag in sources.items()}
        self.tags: dict[Path, list[ResolvedTag]] = {
            tuple(_put_back(list(path), self._resolved)): [self._resolved[k] for k in stand_ins]
            for path, stand_ins in places
        }

    def outline(self) -> Any:
        """The data as it was meant, which is known even if a value breaks the text."""
        return _put_back(self._parsed, self._resolved)

    def data(self) -> Any:
        """The data as Argo would read it."""
        pending = {k: tag for k, tag in self._resolved.items() if is_unknown(tag.text)}
        pieces = list(self._pieces)
        pieces[1::2] = [k if k in pending else tag.text for k, tag in self._resolved.items()]
        data = _parse(join(pieces), f"{self._name}, with its values put in,")
        return _put_back(data, pending) if pending else data


def _with_more_items(pieces: list[str], scope: Scope) -> list[str]:
    """Puts in what a guard adds to a list or a dict, since nothing can stand in for that."""
    for i in reversed(range(1, len(pieces), 2)):
        value = scope.get(pieces[i])
        if isinstance(value, Guarded) and value.noted.get("more"):
            items = value.read(needed=True)
            known = "" if is_unknown(items) else items
            pieces[i - 1 : i + 2] = [pieces[i - 1] + known + pieces[i + 1]]
    return pieces


def _put_back(data: object, tags: Mapping[str, ResolvedTag]) -> Any:
    """Plain data in which the stand-ins of some tags are replaced by what those came to."""

    def filled(leaf: object) -> object:
        pieces = _STAND_INS.split(str(leaf))
        if tags.keys().isdisjoint(pieces):
            return leaf
        return join(tags[piece].text if piece in tags else piece for piece in pieces)

    return map_leaves(filled, data)


def _parse(text: str, name: str) -> object:
    if not text.lstrip().startswith("{"):
        return parse_document(text, name)
    try:
        return json.loads(text)
    except ValueError as error:
        raise ResourceError(f"{name} is not JSON: {error}", "Check the values") from None


@lru_cache(maxsize=256)
def _survey(text: str, name: str) -> tuple[object, list[tuple[Path, list[str]]]]:
    """A text with stand-ins as data, and which of them are at each path."""
    data = _parse(text, name)
    found = ((path, _STAND_INS.findall(f"{path[-1:]} {value}")) for path, value in leaves(data))
    return data, [(path, stand_ins) for path, stand_ins in found if stand_ins]
