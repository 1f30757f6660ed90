"""Plain CEL has no variables and no way to raise an error. These stand in for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

# KFP puts a task into the workflow as JSON, where Argo would take "{{" for the start of a tag.
_NEEDS_ESCAPE = re.compile(r"[\\']|[^ -~]|(?<=\{)\{")


class Cannot(Exception):
    """A selector cannot give what a sizing step would."""


class _Let(str):
    """The result of `let`. Another can be chained to it, which nests less than wrapping it."""


def literal(data: object) -> str:
    """CEL for plain data. Single quotes stay short inside JSON.

    >>> print(literal({"it's": [1, 0.5, 1e9, True]}))
    {'it\\'s': [1, 0.5, 1e9, true]}
    """
    if isinstance(data, str):
        return "'" + _NEEDS_ESCAPE.sub(lambda match: _escape(match[0]), data) + "'"
    if isinstance(data, Mapping):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in data.items()) + "}"
    if isinstance(data, list | tuple):
        return "[" + ", ".join(map(literal, data)) + "]"
    if isinstance(data, float):
        return re.sub(r"0{3,}\.0$", lambda m: f"e{len(m[0]) - 2}", repr(data))
    return "null" if data is None else str(data).lower()


def let(name: str, value: str, body: str) -> str:
    """Gives `body` a name for `value`.

    >>> let("b", let("a", "2", "a * a"), "b + b")
    '[2].map(a, a * a).map(b, b + b)[0]'
    """
    start = value.removesuffix("[0]") if isinstance(value, _Let) else f"[{value}]"
    return _Let(f"{start}.map({name}, {body})[0]")


def refuse(*parts: str) -> str:
    """Fails with the joined text, which the driver reports as a key that a map lacks."""
    return "{}[" + " + ".join(parts) + "]"


def first_of(cases: Iterable[tuple[str, str]], otherwise: str) -> str:
    """The result of the first condition that holds. The others are not evaluated."""
    return "".join(f"{condition} ? {result} : " for condition, result in cases) + otherwise


def matches(text: str, pattern: str) -> str:
    return f"{text}.matches({literal(pattern)})"


def _escape(character: str) -> str:
    return "\\" + character if character in "\\'" else f"\\U{ord(character):08x}"
