"""The CEL that selectors are made of: its syntax, variables, and reading text.

Plain CEL has no variables and no way to raise an error, so `let` and `refuse` stand in for them.
It has no substring and no trim either. But a pattern can ask whether a given character stands at
a given place, so a short word can be copied out one character at a time.
"""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from kfp_resources.sizes.text import LENGTH, WHITE_SPACE, Ref, Text

Kind = Literal["integer", "number", "text", "bool", "unknown"]
Kinds = Callable[[Ref], Kind]

INPUT = "string_value"  # The driver sets this for a value of any type.
SUBJECT = "why"  # The variable that starts each refusal: the step, the field and the value.

SPACE = r"[\s\v\x85\pZ]*"  # The same characters as `WHITE_SPACE`.
BLANK = "[^!-~]*"  # In text that has passed its check, all but printable ASCII is white space.
_ROWS, _COLUMNS = 8, 9  # Room for the longest number that the grammar takes, and for any label.
_NAME_CHARACTERS = string.ascii_letters + string.digits + "-_./"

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


# Syntax.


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


def fail(reason: str) -> str:
    """A refusal. `reason` goes on from the value, as in "is too large"."""
    return refuse(SUBJECT, literal(" " + reason))


def first_of(cases: Iterable[tuple[str, str]], otherwise: str) -> str:
    """The result of the first condition that holds. The others are not evaluated."""
    return "".join(f"{condition} ? {result} : " for condition, result in cases) + otherwise


def matches(text: str, pattern: str) -> str:
    return f"{text}.matches({literal(pattern)})"


def _escape(character: str) -> str:
    return "\\" + character if character in "\\'" else f"\\U{ord(character):08x}"


def check(selector: str) -> str:
    """Returns a selector that the driver can parse.

    Raises:
        Cannot: If it is too long, or nested too deep.
    """
    if len(selector) > _LONGEST:
        raise Cannot("its CEL is too long")
    if _is_too_deep(_STRING_OR_NUMBER.sub("", selector)):
        raise Cannot("its CEL is nested too deep")
    return selector


@lru_cache(maxsize=64)  # The selectors of most steps differ only in their strings.
def _is_too_deep(skeleton: str) -> bool:
    return _depth(iter(_PUNCTUATION.findall(skeleton))) > _DEEPEST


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


@dataclass
class Scope:
    """The variables of a part of a selector that is evaluated whole or not at all.

    A value is read in the scope that first needs it, so a branch that is not taken cannot fail.
    """

    kinds: Kinds
    _names: dict[str, str] = field(default_factory=dict)
    _own: list[tuple[str, str]] = field(default_factory=list)
    _count: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def has_variables(self) -> bool:
        return bool(self._own)

    def branch(self) -> Scope:
        """A scope inside this one."""
        return replace(self, _names=dict(self._names), _own=[])

    def bind(self, value: str) -> str:
        """A name for a value. The same value gets the same name."""
        if value not in self._names and not value.isidentifier():
            self._names[value] = f"v{next(self._count)}"
            self._own.append((self._names[value], value))
        return self._names.get(value, value)

    def close(self, body: str) -> str:
        """An expression, with the variables that it needs from this scope."""
        for name, value in reversed(self._own):
            body = let(name, value, body)
        return body


# The input, or a field of it, as text.


def exact_text(text: Text, scope: Scope) -> str:
    """A trimmed text whose values, being numbers or booleans, have no white space to trim."""
    if needs_trimming(text, scope):
        raise Cannot(f"CEL cannot trim {text}")
    parts = list(text.parts) or [""]
    if isinstance(parts[0], str):
        parts[0] = parts[0].lstrip(WHITE_SPACE)
    if isinstance(parts[-1], str):
        parts[-1] = parts[-1].rstrip(WHITE_SPACE)
    return " + ".join(literal(p) if isinstance(p, str) else as_text(p, scope) for p in parts)


def needs_trimming(text: Text, scope: Scope) -> bool:
    return any(scope.kinds(ref) in ("text", "unknown") for ref in text.refs)


def untrimmed(text: Text, scope: Scope) -> str:
    """A variable that holds a text, perhaps with white space around it."""
    if len(text.parts) == 1 and text.refs:
        return scope.bind(as_text(text.refs[0], scope))
    return scope.bind(exact_text(text, scope))


def as_text(ref: Ref, scope: Scope, *, is_quantity: bool = False) -> str:
    if not ref.path:
        return INPUT
    # CEL writes a million as 1e+06, which the grammar reads but a table's key does not match.
    if is_quantity or scope.kinds(ref) in ("text", "bool"):
        return field_of(ref, "string")
    cases = [
        ("type(x) == null_type", "'null'"),
        ("type(x) == list || type(x) == map", "'[...]'"),
        ("type(x) == double && x * x < 8e37 && x == double(int(x))", "string(int(x))"),
    ]
    return let("x", field_of(ref), first_of(cases, "string(x)"))


def field_of(ref: Ref, conversion: str = "") -> str:
    """A field of the input. Of two errors `||` gives the first, so ours replaces CEL's own."""
    keys = "".join(f"[{literal(key)}]" for key in ref.path if key != LENGTH)
    value = f"dyn(parseJson({INPUT}){keys})"  # Without dyn(), the driver guesses its type.
    if ref.is_length:
        value = let("x", value, f"dyn(type(x) == list ? size(x) : {refuse(SUBJECT)})")
    value = f"{conversion}({value})" if conversion else value
    missing = fail(f"has no value for {ref}")
    return f"({missing} || size([{value}]) > 0 ? {value} : {conversion or 'dyn'}(0))"


# Taking text apart.


def is_same(text: str, other: str) -> str:
    """Whether a text, once trimmed, is what the CEL `other` gives."""
    before, after = literal(f"^{SPACE}\\Q"), literal(f"\\E{SPACE}$")
    return f"{text}.matches({before} + {other} + {after})"


def quotable(word: str) -> str:
    """Refuses what would end the quoted part of the pattern in `is_same`."""
    if "\\E" in word:
        raise Cannot(f"{word!r} cannot be part of a pattern")
    return word


def trimmed_name(text: str) -> str:
    """A name without the white space around it. Text that is no name stays as it is."""
    is_name = matches(text, f"^{SPACE}[-\\w./]{{0,{_ROWS * _COLUMNS}}}{SPACE}$")
    copy = first_word(text, _NAME_CHARACTERS)
    return f"({matches(text, '[^!-~]')} && {is_name} ? {copy} : {text})"


@lru_cache(maxsize=64)
def first_word(text: str, alphabet: str, pattern_end: str = "']'") -> str:
    """Those characters of a text's first word that are in an alphabet.

    Args:
        pattern_end: CEL that closes the pattern after the character `c`, and may ask for more.
    """
    # Whether `c` stands at place r + i. For "G" at place 2, the pattern is ^[^!-~]*[!-~]{2}[G].
    before_count, after_count = literal("^" + BLANK + "[!-~]{"), literal("}[")
    pattern = f"{before_count} + string(r + i) + {after_count} + c + {pattern_end}"
    stands_there = f"{text}.contains(c) && {text}.matches({pattern})"

    # The character at that place, or '' if it is none of the alphabet.
    found = f"({_tight(list(alphabet))}.filter(c, {stands_there}) + [''])[0]"
    character = f"r + i < size({text}) ? {found} : ''"

    # CEL cannot join a list, so each sum is written out. Rows of columns keep the sums short.
    starts, columns = list(range(0, _ROWS * _COLUMNS, _COLUMNS)), list(range(_COLUMNS))
    rows = f"{_tight(starts)}.map(r, {_tight(columns)}.map(i, {character}))"
    return let("c", f"{rows}.map(c, {_sum(_COLUMNS)})", _sum(_ROWS))


def _sum(length: int) -> str:
    return "+".join(f"c[{i}]" for i in range(length))


def _tight(items: object) -> str:
    return literal(items).replace(" ", "")
