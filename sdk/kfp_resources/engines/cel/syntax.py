"""Plain CEL has no variables and no way to raise an error. These stand in for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

# KFP puts a task into the workflow as JSON, where Argo would take "{{" for the start of a tag.
_NEEDS_ESCAPE = re.compile(r"[\\']|[^ -~]|(?<=\{)\{")

# The driver's parser, cel-go, stops at a depth of 250 and at 100,000 characters. Half of each
# leaves room for what a caller puts around a selector.
_DEEPEST, _LONGEST = 125, 50_000
_STRING_OR_NUMBER = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|[0-9][0-9.]*(e[-+]?[0-9]+)?""")
_PUNCTUATION = re.compile(r"[<>=!]=|&&|\|\||[^\w\s:]")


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


def check(selector: str) -> str:
    """Returns a selector that the driver can parse.

    Raises:
        Cannot: If it is too long, or nested too deep.
    """
    if len(selector) > _LONGEST:
        raise Cannot("its CEL is too long")
    if _depth(iter(_PUNCTUATION.findall(_STRING_OR_NUMBER.sub("", selector)))) > _DEEPEST:
        raise Cannot("its CEL is nested too deep")
    return selector


def _depth(marks: Iterator[str], level: int = 0) -> int:
    """At least the depth of the syntax tree, up to the bracket that closes this level.

    Each bracket and each operator is taken to add a level to all that stands beside it.
    """
    if level > _DEEPEST:
        return level
    deepest = operators = inner = 0
    for mark in marks:
        if mark in ")]}":
            break
        if mark == ",":
            operators = inner = 0
        elif mark in "([{":
            inner = max(inner, 1 + _depth(marks, level + 1))
        else:
            operators += 1
        deepest = max(deepest, operators + inner)
    return deepest


def _escape(character: str) -> str:
    return "\\" + character if character in "\\'" else f"\\U{ord(character):08x}"
