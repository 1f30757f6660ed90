"""A patch or manifest after substitution, with a record of which value went where."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

from kfp_resources.argo.manifests import Path
from kfp_resources.argo.tags import CHECK_FIELD
from kfp_resources.documents import parse_document
from kfp_resources.plan.model import is_unknown
from kfp_resources.plan.scope import Filled, Scope, fill_tag, join, split_tags
from kfp_resources.sizing.errors import ResourceError

# Digits stand in for tags while we find their places, as they are valid with or without quotes.
_STAND_IN = "987654321{:06}"
_STAND_INS = re.compile("987654321([0-9]{6})")


@dataclass
class Slot:
    """A place in a document that holds one or more tags, in its key or its value."""

    path: Path
    tags: list[Filled]

    @property
    def text(self) -> str:
        return "".join(tag.text for tag in self.tags)


class Document:
    """The JSON or YAML text of a template, whose tags are replaced as text, as Argo does it."""

    def __init__(self, text: str, name: str, scope: Scope) -> None:
        self._name = name
        self._scope = scope
        self._pieces = split_tags(text)
        self._tags = self._pieces[1::2]
        self._pieces[1::2] = [_STAND_IN.format(i) for i in range(len(self._tags))]
        self._skeleton, self._places = _survey("".join(self._pieces) if self._tags else "{}", name)
        # The checks only repeat the other guards, whose refusals we can explain at more length.
        checks = {i for path, indexes in self._places if path == (CHECK_FIELD,) for i in indexes}
        self._filled = [
            Filled("") if i in checks and tag.startswith("=map(") else fill_tag(tag, scope)
            for i, tag in enumerate(self._tags)
        ]

    def require(self, is_needed: Callable[[Path], bool]) -> None:
        """Has the producers run for the tags in some places, where that is allowed."""
        for path, indexes in self._places:
            for i in indexes:
                if is_unknown(self._filled[i].text) and is_needed(path):
                    self._filled[i] = fill_tag(self._tags[i], self._scope, needed=True)

    def slots(self) -> Iterator[Slot]:
        for path, indexes in self._places:
            keys = (self._restore(key) if isinstance(key, str) else key for key in path)
            yield Slot(tuple(keys), [self._filled[i] for i in indexes])

    def data(self) -> Any:
        pieces = list(self._pieces)
        pieces[1::2] = [tag.text for tag in self._filled]
        return _parse(join(pieces), f"{self._name}, with its values put in,")

    def name_at(self, path: Path) -> str:
        """The ``name`` of the list item at a path, which is known even if `data` would fail."""
        item = reduce(operator.getitem, path, self._skeleton)
        return self._restore(str(item.get("name")))

    def _restore(self, key: str) -> str:
        if key.isalpha():  # Most are.
            return key
        return _STAND_INS.sub(lambda match: self._filled[int(match[1])].text, key)


def _parse(text: str, name: str) -> Any:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            if not is_unknown(text):  # An unquoted marker is not JSON, but it is YAML.
                raise ResourceError(f"{name} is not JSON: {error}", "Check the values") from None
    return parse_document(text, name)


@lru_cache(maxsize=256)
def _survey(skeleton: str, name: str) -> tuple[Any, list[tuple[Path, list[int]]]]:
    """A document with stand-ins, as data, and which of them are in each place."""

    def visit(value: Any, path: Path) -> Iterator[tuple[Path, list[int]]]:
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from visit(item, (*path, key))
        elif found := _STAND_INS.findall(f"{path[-1:]} {value}"):
            yield path, list(map(int, found))

    data = _parse(skeleton, name)
    return data, list(visit(data, ()))
