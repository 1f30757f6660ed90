"""Reads the YAML and JSON that people save, within limits."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from kfp_resources.errors import ResourceError, quote

MAX_BYTES = 128 * 2**20
MAX_NODES = 5_000_000
MAX_ALIASED_NODES = 1_000_000  # An alias counts for all that it stands for.
MAX_NESTING = 100
MAX_DOCUMENTS = 8

_KEYWORDS: dict[str, Any] = {"": None, "~": None}
for _word, _meaning in {"null": None, "true": True, "false": False}.items():
    _KEYWORDS |= dict.fromkeys((_word, _word.title(), _word.upper()), _meaning)
_INTEGER = re.compile("-?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}(e[-+][0-9]{1,3})?")
_NUMBER = re.compile(rf"{_INTEGER.pattern}|{_FLOAT.pattern}|-?[0-9.]+[eE][-+]?[0-9]+")
# JSON allows these in a string, where YAML refuses them or takes them for the end of a line.
_JSON_ONLY = re.compile(
    r"(?<!\\)((?:\\\\)*)(\\ud[89ab]..\\ud[c-f]..|[\x7f-\x9f\u2028\u2029])", re.IGNORECASE
)
# What may be on or just before a line that does not parse, and what to do about it.
_HINTS = {
    r"(?m)^ *\t": "Indent with spaces, not tabs",
    r"(?m)^```": "Remove the Markdown fence",
    r"(?m)^[ \t]*//": "Remove the // comment",
    "\xa0": "Replace the no-break space near it with a plain one",
    "[\u201c\u201d]": "Replace the curly quotes near it with straight ones",
}


class Number(str):
    """A number as it was typed, from a document read with ``as_typed``."""

    __slots__ = ()


class Boolean(str):
    """``true`` or ``false`` as it was typed, from a document read with ``as_typed``."""

    __slots__ = ()


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ResourceError(f"cannot read {path}: {error.strerror}") from None
    return within_limit(data, str(path))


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
    first, *others = parse_documents(text, name, as_typed=as_typed) or [None]
    if any(others):
        raise ResourceError(f"{name} has a second document", "Keep one in each file")
    return first


def parse_documents(text: str, name: str, *, as_typed: bool = False) -> list[Any]:
    """Reads each document of a YAML stream that is not empty; see `parse_document`."""
    if text.count(",") + text.count("\n") > MAX_NODES:  # Spares reading that many to find out.
        raise ResourceError(f"{name} has more than the limit of {MAX_NODES:,} values or lines")
    documents = []
    with _explaining(text, name):
        loader = _Loader(_for_yaml(text), as_typed)
        while loader.check_node():
            if (document := loader.get_data()) is not None:
                documents.append(document)
            if len(documents) > MAX_DOCUMENTS:
                raise ResourceError(f"{name} has more than the limit of {MAX_DOCUMENTS} documents")
    return documents


@contextmanager
def _explaining(text: str, name: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        nearby = "\n".join(text.split("\n", line + 1)[max(0, line - 1) : line + 1])
        remedy = next((hint for cause, hint in _HINTS.items() if re.search(cause, nearby)), "")
        problem = ": ".join(filter(None, [error.context, error.problem]))
        raise ResourceError(f"{name}, line {line + 1}: {problem}", remedy) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise ResourceError(f"{name} is not YAML or JSON: {reason}") from None


def _for_yaml(text: str) -> str:
    """Rewrites what JSON and editors allow but libyaml does not."""
    if not text.lstrip().startswith(("{", "[")):
        return re.sub(r"(?m)^\t[ \t]*(?=\r?$)", "", text)
    return _JSON_ONLY.sub(lambda m: m[1] + _escape(json.loads(f'"{m[2]}"')), text).strip()


def _escape(character: str) -> str:
    return f"\\U{ord(character):08x}"


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):
    """Keeps scalars as they were typed, refuses a repeated key, and counts against the limits.

    libyaml parses, but PyYAML composes: libyaml would overflow its stack on deep nesting.
    """

    def __init__(self, text: str, as_typed: bool) -> None:
        yaml.CBaseLoader.__init__(self, text)
        self.anchors = {}
        self._as_typed = as_typed
        self._depth = self._count = self._aliased = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again.
        if self._depth > MAX_NESTING:
            raise _error(event, f"nesting is deeper than the limit of {MAX_NESTING}")
        if self._count > MAX_NODES:
            raise _error(event, f"there are more than the limit of {MAX_NODES:,} values")
        self._count += 1
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        return "plain" if kind is yaml.ScalarNode and implicit[0] else "other"

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node in self.constructed_objects:  # So this is an alias.
            self._aliased += self._size(node)
            if self._aliased > MAX_ALIASED_NODES:
                raise _error(node, f"aliases expand past the limit of {MAX_ALIASED_NODES:,} values")
        return super().construct_object(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        text = node.value
        if node.tag != "plain":
            return text
        if text in _KEYWORDS:
            is_kept = self._as_typed and _KEYWORDS[text] is not None
            return Boolean(text) if is_kept else _KEYWORDS[text]
        if self._as_typed:
            return Number(text) if _NUMBER.fullmatch(text) else text
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _FLOAT.fullmatch(text) else text

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise _error(node, "a key is a list or a mapping; quote text that starts with {")
        pairs = self.construct_pairs(node)
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise _error(node, f"the key {quote(repeated)} is given twice")
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise _error(node, "only mappings can be merged with <<")
            mapping = base | mapping
        return mapping

    def _size(self, node: yaml.Node) -> int:
        """How many values a node stands for. Long text costs as much as many short values."""
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // 64
        if node not in self._sizes:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [each for pair in node.value for each in pair] if is_mapping else node.value
            self._sizes[node] = 1 + sum(map(self._size, children))
        return self._sizes[node]


def _error(where: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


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
