"""Reads a file of settings, naming the file and the key of whatever is wrong in it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import read_document

NUMBER = r"([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?"

_Item = TypeVar("_Item")


class Entry:
    """A value, and where it stands. Each method reads it as one kind of thing."""

    def __init__(self, value: object, file: str, path: tuple[str, ...] = ()) -> None:
        self.value, self.file, self.path = value, file, path

    @classmethod
    def of(cls, source: object, name: str) -> Entry:
        """The top of a file, or of a mapping that messages call `name`."""
        if isinstance(source, Mapping):
            return cls(source, name)
        if not isinstance(source, str | os.PathLike):
            raise ResourceError(f"{quote(source)} cannot be {name}", "Give a file's path or a dict")
        return cls(read_document(Path(source), as_typed=True), os.fspath(source))

    def optional(self, read: Callable[[Entry], _Item]) -> _Item | None:
        return None if self.value is None else read(self)

    def text(self, pattern: str, wanted: str) -> str:
        value = self.value
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if not isinstance(value, str | int | float) or not re.fullmatch(pattern, text):
            problem = "it has no value" if value is None else f"{quote(value)} does not fit here"
            raise self.error(problem, f"Write {wanted}")
        return text

    def record(self, allowed: Collection[str]) -> dict[str, Entry]:
        """An entry for each allowed key, also for those that are left out."""
        given = self.each(lambda entry: entry)
        for key in (key for key in given if key not in allowed):
            close = difflib.get_close_matches(key, allowed, 1)
            remedy = f"You probably meant {close[0]}" if close else f"Use {', '.join(allowed)}"
            raise given[key].error("this key is not known", remedy)
        return {key: given.get(key) or self._child(key, None) for key in allowed}

    def each(self, read: Callable[[Entry], _Item]) -> dict[str, _Item]:
        if not isinstance(self.value, Mapping | None):
            raise self.error(f"{quote(self.value)} is not a mapping", "Write `key: value` pairs")
        return {str(k): read(self._child(k, v)) for k, v in (self.value or {}).items()}

    def items(self) -> list[Entry]:
        if not isinstance(self.value, list | tuple | None):
            raise self.error(f"{quote(self.value)} is not a list", "Start each item with `- `")
        return [self._child(i, item) for i, item in enumerate(self.value or ())]

    def _child(self, key: object, value: object) -> Entry:
        return Entry(value, self.file, (*self.path, str(key)))

    def error(self, problem: str, remedy: str) -> ResourceError:
        place = ", ".join(filter(None, [self.file, ".".join(self.path)]))
        return ResourceError(problem, remedy, field=place)
