"""Reads the YAML and JSON that people save, within limits, and writes YAML that Go reads alike."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import yaml

from kfp_resources.sizing.errors import ResourceError, quote

MAX_BYTES = 128 * 2**20
MAX_NODES = 5_000_000  # An alias counts for all that it stands for.
MAX_ALIASED_NODES = 1_000_000
MAX_NESTING = 100
MAX_DOCUMENTS = 8

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

_KEYWORDS: dict[str, Any] = {"": None, "~": None}
for _word, _meaning in {"null": None, "true": True, "false": False}.items():
    _KEYWORDS |= dict.fromkeys((_word, _word.title(), _word.upper()), _meaning)
_INTEGER = re.compile("-?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}(e[-+][0-9]{1,3})?")
# What Python's or Go's YAML reader may take for a number, a date, a boolean or nothing.
_NOT_TEXT = re.compile(
    r"[-+]?([._]*[0-9][-+0-9a-fA-FoOxX_.:]*|\.(inf|nan))|[0-9]{4}-[0-9]+-[0-9].*"
    r"|y|n|yes|no|on|off|true|false|null|~|<<|=|",
    re.IGNORECASE,
)
_GO_SCALAR = re.compile(
    r"[-+]?((\.[0-9]+|[0-9]+\.?[0-9]*)(e[-+]?[0-9]+)?|0o[0-7]+|0x[0-9a-f]+|0b[01]+)|y|n",
    re.IGNORECASE,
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
    encoding = json.detect_encoding(data)
    try:
        return codecs.decode(data, encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ResourceError(
            f"{name}, line {line}: the text is not {encoding.upper()}", "Save the file as UTF-8"
        ) from None


def parse_document(text: str, name: str, *, as_typed: bool = False) -> Any:
    """Reads one YAML or JSON document.

    ``no``, ``010`` and ``1:30`` stay text, unlike in YAML 1.1, and a repeated key is an error.

    Args:
        name: What to call the document in an error.
        as_typed: Whether numbers come back as a `Number`, so that ``1.10`` keeps its zero.
    """
    try:
        return _Builder(as_typed).build(iter(_Loader(_for_yaml(text)).get_event, None))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        nearby = "\n".join(text.split("\n", line + 1)[max(0, line - 1) : line + 1])
        remedy = next((hint for cause, hint in _HINTS.items() if re.search(cause, nearby)), "")
        raise ResourceError(f"{name}, line {line + 1}: {error.problem}", remedy) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise ResourceError(f"{name} is not YAML or JSON: {reason}") from None


def parse_documents(text: str, name: str) -> list[Any]:
    """Reads each document of a YAML stream that is not empty; see `parse_document`."""
    starts = [0, *(match.end() for match in re.finditer(r"\n(?=---\s)", text))]
    if len(starts) > MAX_DOCUMENTS:
        raise ResourceError(f"{name} has more than the limit of {MAX_DOCUMENTS} documents")
    # The blank lines in front keep the line numbers in errors right.
    parts = ("\n" * text.count("\n", 0, a) + text[a:b] for a, b in pairwise([*starts, len(text)]))
    return [each for part in parts if (each := parse_document(part, name)) is not None]


def _for_yaml(text: str) -> str:
    """Rewrites the two things that JSON and editors allow but libyaml does not."""
    if text.lstrip().startswith(("{", "[")):
        pair = r"(?<!\\)((?:\\\\)*)(\\ud[89ab]..\\ud[c-f]..)"
        text = re.sub(pair, lambda m: m[1] + json.loads(f'"{m[2]}"'), text, flags=re.IGNORECASE)
        return text.strip()
    return re.sub(r"(?m)^\t[ \t]*(?=\r?$)", "", text) if "\t" in text else text


class _Builder:
    """Builds data from parser events without recursion, counting as it goes."""

    def __init__(self, as_typed: bool) -> None:
        self._as_typed = as_typed
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._aliased = 0

    def build(self, events: Iterable[Any]) -> Any:
        items: list[Any] = []
        open_collections: list[tuple[Any, list[Any], int]] = []
        count = 0
        for event in events:
            kind, size = type(event), 1
            if kind is yaml.ScalarEvent:
                start = event
                value = event.value if event.style or event.tag else self._plain(event.value)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                open_collections.append((event, items, count))
                items = []
                if len(open_collections) > MAX_NESTING:
                    raise _error(event, f"nesting is deeper than the limit of {MAX_NESTING}")
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                start, outer, count_before = open_collections.pop()
                value = items if kind is yaml.SequenceEndEvent else _mapping(items, start)
                items, size, count = outer, count - count_before + 1, count_before
            elif kind is yaml.AliasEvent:
                start = None
                value, size = self._alias(event)
            else:
                continue
            if start is not None and start.anchor:
                self._anchors[start.anchor] = value, size
            items.append(value)
            count += size
            if count > MAX_NODES:
                raise _error(event, f"there are more than the limit of {MAX_NODES:,} values")
            if not open_collections and items[0] is not None and len(items) > 1 and value:
                raise _error(start or event, "a second document starts; keep one in each file")
        return next((item for item in items if item is not None), None)

    def _plain(self, text: str) -> Any:
        if text in _KEYWORDS:
            return _KEYWORDS[text]
        if text[0] in "-0123456789":
            for pattern, number in ((_INTEGER, int), (_FLOAT, float)):
                if pattern.fullmatch(text):
                    return Number(text) if self._as_typed else number(text)
            if self._as_typed and re.fullmatch(r"-?[0-9.]+[eE][-+]?[0-9]+", text):
                return Number(text)
        return text

    def _alias(self, event: Any) -> tuple[Any, int]:
        if event.anchor not in self._anchors:
            raise _error(event, f"the alias *{event.anchor} names no finished anchor")
        value, size = self._anchors[event.anchor]
        # Long text costs as much to write out again as many short values do.
        size = max(size, len(value) // 64) if isinstance(value, str) else size
        self._aliased += size
        if self._aliased > MAX_ALIASED_NODES:
            raise _error(event, f"aliases expand past the limit of {MAX_ALIASED_NODES:,} values")
        return value, size


def _mapping(items: list[Any], start: Any) -> dict[Any, Any]:
    keys = items[::2]
    try:
        mapping = dict(zip(keys, items[1::2], strict=True))
    except TypeError:
        raise _error(start, "a key is a list or a mapping; quote text that starts with {") from None
    if len(mapping) < len(keys):
        repeated = Counter(keys).most_common(1)[0][0]
        raise _error(start, f"the key {quote(repeated)} is given twice")
    if "<<" in mapping:
        merged = mapping.pop("<<")
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise _error(start, "only mappings can be merged with <<")
            mapping = base | mapping
    return mapping


def _error(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def dump_yaml(data: Any) -> str:
    """YAML with no aliases, in which every string stays a string for Go's reader too."""
    return encode_yaml(data).decode()


def encode_yaml(data: Any) -> bytes:
    """The same in UTF-8, which spares a large document two copies."""
    stream = io.BytesIO()
    emit = _Dumper(stream, width=2**30, allow_unicode=True, encoding="utf-8").emit
    emit(yaml.StreamStartEvent(encoding="utf-8"))
    emit(yaml.DocumentStartEvent())
    _emit(data, emit)
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())
    return stream.getvalue()


# Events go straight to the C emitter; PyYAML's representer would take five times as long.
_MAPPING = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
_SEQUENCE = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()


def _emit(data: Any, emit: Callable[[Any], None]) -> None:
    if isinstance(data, str):
        emit(_text_event(data))
    elif isinstance(data, dict):
        emit(_MAPPING[0])
        _emit_all(chain.from_iterable(data.items()), emit)
        emit(_MAPPING[1])
    elif isinstance(data, (list, tuple)):
        emit(_SEQUENCE[0])
        _emit_all(data, emit)
        emit(_SEQUENCE[1])
    elif data is None or isinstance(data, int | float):
        text = yaml.representer.SafeRepresenter().represent_data(data).value
        emit(yaml.ScalarEvent(None, None, (True, False), text))
    else:
        raise ResourceError(f"{quote(data)} cannot be written as YAML", "Pass text or a number")


def _emit_all(items: Iterable[Any], emit: Callable[[Any], None]) -> None:
    for item in items:
        if type(item) is str:  # Most are, and this saves a call for each.
            emit(_text_event(item))
        else:
            _emit(item, emit)


@lru_cache(maxsize=2048)
def _text_event(text: str) -> yaml.ScalarEvent:
    style = "|" if "\n" in text else "'" if _NOT_TEXT.fullmatch(text) else None
    return yaml.ScalarEvent(None, None, (True, True), str.__str__(text), style=style)


def is_misread_by_go(text: str) -> bool:
    """Whether PyYAML writes a string without quotes although Go reads a number or a boolean."""
    if not _GO_SCALAR.fullmatch(text.replace("_", "") if text[:1] != "_" else text):
        return False
    return isinstance(yaml.load(text, Loader=_Loader), str)


def to_json(data: Any) -> str:
    """Compact JSON in which a `Number` is written as it was typed."""
    if isinstance(data, dict):
        return (
            "{"
            + ",".join(
                f"{json.dumps(str(k), ensure_ascii=False)}:{to_json(v)}" for k, v in data.items()
            )
            + "}"
        )
    if isinstance(data, list):
        return "[" + ",".join(map(to_json, data)) + "]"
    return str(data) if isinstance(data, Number) else json.dumps(data, ensure_ascii=False)


def plain_numbers(data: Any) -> Any:
    """Data with each `Number` as an int or a float."""
    return json.loads(to_json(data))
