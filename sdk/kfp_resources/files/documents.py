"""Reads the YAML and JSON that people and compilers save, and says where a mistake is.

Text becomes plain data, within limits, in `parse_document`; a mistake there has a line. An `Entry`
reads that data as settings; a mistake there has a key.
"""

from __future__ import annotations

import difflib
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import yaml

from kfp_resources.errors import ResourceError, quote

MAX_BYTES = 128 * 2**20
MAX_NODES = 5_000_000
MAX_ALIASED_NODES = 1_000_000  # An alias counts for all that it stands for.
MAX_NESTING = 100
MAX_DOCUMENTS = 8
_TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING}"

# What Python's or Go's YAML reader may take for a number, a date, a boolean or nothing.
MAYBE_NOT_TEXT = re.compile(
    r"[-+]?([._]*[0-9][-+0-9a-fA-FoOxX_.:]*|\.(inf|nan))|[0-9]{4}-[0-9]+-[0-9].*"
    r"|y|n|yes|no|on|off|true|false|null|~|<<|=|",
    re.IGNORECASE,
)
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = ("true", "True", "TRUE", "false", "False", "FALSE")
_INTEGER = re.compile("-?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}(e[-+][0-9]{1,3})?")
_EXPONENTIAL = re.compile(r"-?[0-9.]+[eE][-+]?[0-9]+")
_JSON_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]+")
_TYPE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
# JSON allows these in a string, where YAML refuses them or takes them for the end of a line.
# The first group makes sure that the backslash of a surrogate pair is not itself escaped.
_JSON_ONLY = re.compile(
    r"(?<!\\)((?:\\\\)*)(\\ud[89ab]..\\ud[c-f]..|[\x7f-\x9f\u2028\u2029])", re.IGNORECASE
)
# What may be on or just above a line that does not parse, and what to do about it.
_HINTS = {
    r"(?m)^ *\t": "Indent with spaces, not tabs",
    r"(?m)^```": "Remove the Markdown fence",
    r"(?m)^[ \t]*//": "Remove the // comment",
    "\xa0": "Replace the no-break space near it with a plain one",
    "[\u201c\u201d]": "Replace the curly quotes near it with straight ones",
}

_UNSIGNED = r"([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?"

_Item = TypeVar("_Item")


class Number(str):
    """A number as it was typed, from a document read with ``as_typed``."""

    __slots__ = ()


class Boolean(str):
    """``true`` or ``false`` as it was typed, from a document read with ``as_typed``."""

    __slots__ = ()


class Unquoted(str):
    """Text that had no quotes, and that not every reader takes for text: ``on``, ``010``, ``1e9``.

    KFP's server reads such words in its own way, so `dump_yaml` writes them back as they were.
    """

    __slots__ = ()


def read_bytes(path: Path, *, may_be_large: bool = False) -> bytes:
    """A file's content. Even with `may_be_large` a pipe or a device, which may not end, is cut."""
    try:
        with path.open("rb") as file:
            if may_be_large and path.is_file():
                return file.read()
            return within_limit(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise ResourceError(f"cannot read {path}: {error.strerror}") from None


def within_limit(data: bytes, name: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise ResourceError(f"{name} is too large: the limit is {MAX_BYTES // 2**20} MiB")
    return data


def read_document(path: Path, *, as_typed: bool = False) -> Any:
    """Reads a YAML or JSON file; see `parse_document`."""
    return parse_document(decode(read_bytes(path), str(path)), str(path), as_typed=as_typed)


def decode(data: bytes, name: str) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{name}, line {line}: the text is not {error.encoding.upper()}"
        raise ResourceError(problem, "Save the file as UTF-8") from None


def parse_document(text: str, name: str, *, as_typed: bool = False) -> Any:
    """Reads one YAML or JSON document.

    ``no``, ``010`` and ``1:30`` stay text, unlike in YAML 1.1, and a repeated key is an error.

    Args:
        name: What to call the document in an error.
        as_typed: Whether to give a `Number` or a `Boolean`, so that ``1.10`` keeps its zero.
    """
    first, *others = _parse(text, name, _as_typed if as_typed else _as_value) or [None]
    if any(others):
        raise ResourceError(f"{name} has a second document", "Keep one in each file")
    return first


def parse_documents(text: str, name: str) -> list[Any]:
    """Reads each document of a package that is not empty; see `parse_document`.

    No two places share a list or a mapping, even where the text has an alias.
    """
    return _parse(text, name, _as_json_value if _looks_like_json(text) else _as_value)


def _parse(text: str, name: str, read_word: Callable[[str], object]) -> list[Any]:
    if text.count(",") + text.count("\n") > MAX_NODES:  # Spares reading that many to find out.
        raise ResourceError(f"{name} has more than the limit of {MAX_NODES:,} values or lines")
    documents = []
    try:
        for document in _Reader(_for_libyaml(text), read_word).documents():
            if document is not None:
                documents.append(document)
            if len(documents) > MAX_DOCUMENTS:
                raise ResourceError(f"{name} has more than the limit of {MAX_DOCUMENTS} documents")
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text, name) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise ResourceError(f"{name} is not YAML or JSON: {reason}") from None
    return documents


def _explained(error: yaml.MarkedYAMLError, text: str, name: str) -> ResourceError:
    line = error.problem_mark.line if error.problem_mark else 0
    nearby = "\n".join(text.split("\n", line + 1)[max(0, line - 2) : line + 1])
    remedy = next((hint for cause, hint in _HINTS.items() if re.search(cause, nearby)), "")
    problem = ": ".join(filter(None, [error.context, error.problem]))
    return ResourceError(f"{name}, line {line + 1}: {problem}", remedy)


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _for_libyaml(text: str) -> str:
    """Rewrites what JSON and editors allow but libyaml does not."""

    def escape(match: re.Match[str]) -> str:
        character = json.loads(f'"{match[2]}"')
        return f"{match[1]}\\U{ord(character):08x}"

    if _looks_like_json(text):
        return _JSON_ONLY.sub(escape, text).strip()
    if "\t" in text:
        return re.sub(r"(?m)^\t[ \t]*(?=\r?$)", "", text)  # Blank lines that hold a tab.
    return text


def _as_value(word: str) -> object:
    """What a word without quotes means. Only what all readers agree on is not text."""
    if not MAYBE_NOT_TEXT.fullmatch(word):
        return word
    if word in _NULLS:
        return None
    if word in _BOOLEANS:
        return word.lower() == "true"
    if _INTEGER.fullmatch(word):
        return int(word)
    if _FLOAT.fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    return Unquoted(word)


def _as_json_value(word: str) -> object:
    """``1e-05`` is a number in JSON, whereas PyYAML writes text so."""
    if _JSON_FLOAT.fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    return _as_value(word)


def _as_typed(word: str) -> object:
    if word in _NULLS:
        return None
    if word in _BOOLEANS:
        return Boolean(word)
    if _INTEGER.fullmatch(word) or _FLOAT.fullmatch(word) or _EXPONENTIAL.fullmatch(word):
        return Number(word)
    return word


class _Reader:
    """Builds data straight from libyaml's events, and counts it against the limits.

    This is faster than PyYAML's loader, whose C part would also overflow on deep nesting.
    """

    def __init__(self, text: str, read_word: Callable[[str], object]) -> None:
        self._next_event: Callable[[], Any] = yaml.CBaseLoader(text).get_event
        self._read_word = cache(read_word)  # A package repeats a few words many times.
        self._anchors: dict[str, object] = {}
        self._values = 0
        self._aliased_values = 0

    def documents(self) -> Iterator[Any]:
        while event := self._next_event():
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._value(self._next_event(), depth=0)

    def _value(self, event: Any, depth: int) -> Any:
        """Reads the value that starts with this event."""
        self._values += 1
        if self._values > MAX_NODES:
            raise _error(event, f"there are more than the limit of {MAX_NODES:,} values")
        if depth > MAX_NESTING:
            raise _error(event, _TOO_DEEP)
        kind = type(event)
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _error(event, f"found an undefined or recursive alias {quote(event.anchor)}")
            return self._copy(self._anchors[event.anchor], event, depth)

        if kind is yaml.ScalarEvent:
            value = event.value
            if event.implicit[0] or event.tag in _TYPE_TAGS:  # No quotes, or a tag such as !!int.
                value = self._read_word(value)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next_event()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[Any, Any]:
        mapping = {}
        merge = None  # The event of a `<<` key.
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if isinstance(key, (dict, list)):
                raise _error(event, "a key is a list or a mapping; quote text that starts with {")
            if key in mapping:
                raise _error(event, f"the key {quote(key)} is given twice")
            if key == "<<" and not getattr(event, "style", None):
                merge = event
            mapping[key] = self._value(self._next_event(), depth)
        if merge:
            bases = mapping.pop("<<")
            for base in bases if isinstance(bases, list) else [bases]:
                if not isinstance(base, dict):
                    raise _error(merge, "only mappings can be merged with <<")
                mapping = base | mapping
        return mapping

    def _copy(self, value: object, alias: yaml.AliasEvent, depth: int) -> Any:
        """What an alias stands for. Long text costs as much as many short values."""
        self._aliased_values += 1
        if isinstance(value, str):
            self._aliased_values += len(value) // 64
        if self._aliased_values > MAX_ALIASED_NODES:
            raise _error(alias, f"aliases expand past the limit of {MAX_ALIASED_NODES:,} values")
        if depth > MAX_NESTING:
            raise _error(alias, _TOO_DEEP)
        copy = partial(self._copy, alias=alias, depth=depth + 1)
        if isinstance(value, dict):
            return {copy(key): copy(item) for key, item in value.items()}
        if isinstance(value, list):
            return [copy(item) for item in value]
        return value


def _error(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def to_json(data: Any) -> str:
    """Compact JSON in which a `Number` is written as it was typed."""
    if isinstance(data, dict):
        return "{" + ",".join(f"{to_json(str(k))}:{to_json(v)}" for k, v in data.items()) + "}"
    if isinstance(data, list):
        return "[" + ",".join(map(to_json, data)) + "]"
    if isinstance(data, Boolean):
        return data.lower()
    return str(data) if isinstance(data, Number) else json.dumps(data, ensure_ascii=False)


def plain_numbers(data: Any) -> Any:
    """Data with each `Number` as an int or a float."""
    return json.loads(to_json(data))


class Entry:
    """A value in a file of settings, and its key. Each method reads it as one kind of thing."""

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

    def optional(self, read: Callable[..., _Item], *arguments: object) -> _Item | None:
        return None if self.value is None else read(self, *arguments)

    def flag(self) -> bool:
        """True or false. One that is left out is false."""
        if self.value is None:
            return False
        return self.text("(?i)true|false", "true or false").lower() == "true"

    def number(self, wanted: str) -> float:
        return float(self.text(_UNSIGNED, wanted))

    def whole(self) -> int:
        return int(float(self.text(r"[0-9]{1,12}(\.0*)?", "a whole number")))

    def text(self, pattern: str, wanted: str) -> str:
        """Text that matches `pattern`. `wanted` says in words what that is."""
        value = self.value
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if not isinstance(value, str | int | float) or not re.fullmatch(pattern, text):
            problem = "it has no value" if value is None else f"{quote(value)} does not fit here"
            raise self.error(problem, f"Write {wanted}")
        return text

    def record(self, allowed: Collection[str]) -> dict[str, Entry]:
        """An entry for each allowed key, also for those that are left out."""
        given = self.each(lambda entry: entry)
        for key, entry in given.items():
            if key not in allowed:
                close = difflib.get_close_matches(key, allowed, 1)
                remedy = f"You probably meant {close[0]}" if close else f"Use {', '.join(allowed)}"
                raise entry.error("this key is not known", remedy)
        return {key: given.get(key) or self._child(key, None) for key in allowed}

    def each(self, read: Callable[[Entry], _Item]) -> dict[str, _Item]:
        """Reads every value of a mapping whose keys are the user's own."""
        if not isinstance(self.value, Mapping | None):
            raise self.error(f"{quote(self.value)} is not a mapping", "Write `key: value` pairs")
        return {str(k): read(self._child(k, v)) for k, v in (self.value or {}).items()}

    def items(self) -> list[Entry]:
        if not isinstance(self.value, list | tuple | None):
            raise self.error(f"{quote(self.value)} is not a list", "Start each item with `- `")
        return [self._child(i, item) for i, item in enumerate(self.value or ())]

    def _child(self, key: object, value: object) -> Entry:
        return Entry(value, self.file, (*self.path, str(key)))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Makes this the place of any error raised inside."""
        try:
            yield
        except ResourceError as error:
            raise self.error(error.problem, error.remedy) from None

    def error(self, problem: str, remedy: str) -> ResourceError:
        place = ", ".join(filter(None, [self.file, ".".join(self.path)]))
        return ResourceError(problem, remedy, field=place)
