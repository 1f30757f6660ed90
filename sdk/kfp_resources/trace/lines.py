"""The line of Python that a frame is running: whose it is, and what its source does."""

from __future__ import annotations

import ast
import dis
import linecache
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

from kfp_resources.errors import shortened
from kfp_resources.sizes.text import Text

_LOOKUP_METHODS = ("get", "pop", "__getitem__", "__contains__")
_HAS_EFFECTS = ast.Call | ast.comprehension | ast.Starred
_NOT_SEEN = object()


def is_users(frame: FrameType) -> bool:
    """Whether the user can edit a frame's code. A notebook's has no file."""
    return _owner(frame.f_globals.get("__file__"), frame.f_globals.get("__package__")) == "user"


def users_frame(frame: FrameType) -> FrameType | None:
    """The frame if it is the user's, or theirs that the standard library runs for."""
    owner = _owner(frame.f_globals.get("__file__"), frame.f_globals.get("__package__"))
    if owner == "python" and frame.f_back:
        return users_frame(frame.f_back)
    return frame if owner == "user" else None


@cache
def _owner(file: str | None, package: str | None) -> str:
    path = Path(file or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if is_installed or (package or "").partition(".")[0] in ("kfp", "kfp_resources"):
        return "library"
    return "python" if path.is_relative_to(Path(os.__file__).parent) else "user"


@dataclass
class _Source:
    """What the expressions that reach into one line do.

    Attributes:
        lookups: The key and table of each ``key in table``, ``table[key]`` and ``table.get(key)``.
        text_tests: What each tested text is made of, str's method for it, and the other side.
        makes_data: Whether ``str()`` or an f-string goes into a dict or a list.
    """

    nodes: list[ast.AST] = field(default_factory=list)
    lookups: list[tuple[ast.expr, ast.expr]] = field(default_factory=list)
    text_tests: list[tuple[ast.expr, str, ast.expr]] = field(default_factory=list)
    makes_data: bool = False


class Line:
    """A line that is running. With no source to read, it has no expressions."""

    def __init__(self, frame: FrameType) -> None:
        self._frame, self._code = frame, frame.f_code
        self.source = _lines_around(self._code, self._code.co_filename)[frame.f_lineno]

    def __str__(self) -> str:
        return f"{self._code.co_filename}, line {self._frame.f_lineno}"

    @property
    def operation(self) -> str:
        return dis.opname[self._code.co_code[self._frame.f_lasti]]

    def is_searching(self) -> bool:
        """Whether Python may be searching a set or a dict now, and is not just filling one."""
        if "CALL" in self.operation or self.operation == "CACHE":  # That is a call into Python.
            has_lookup = self.source.lookups or not self.source.nodes
            return bool(has_lookup) and not set(_LOOKUP_METHODS).isdisjoint(self._code.co_names)
        if self.operation == "BUILD_SET":  # As in ``{key} & table``, which only the source shows.
            return bool(self.source.lookups)
        return self.operation in ("CONTAINS_OP", "BINARY_SUBSCR", "BINARY_OP")

    def table_searched_for(self, value: object, *, may_guess: bool) -> str | None:
        """The table of literals in which the line looks for a value.

        Args:
            may_guess: Whether a key or a table that cannot be seen counts too.
        """
        for key, table in self.source.lookups:
            found = self._value_of(key)
            parts = found if isinstance(found, tuple | set) else [found]
            if may_guess if found is _NOT_SEEN else repr(value) in map(repr, parts):
                literals = self._literals_in(table)
                if literals or (literals is None and may_guess):
                    return shortened(ast.unparse(table))
        return "{...}" if may_guess and not self.source.nodes else None

    def tests_of_text(self) -> Iterator[tuple[Text, str, object]]:
        """Each text that is tested here, with the name of the test and the other side."""
        for text, method, other in self.source.text_tests:
            if method != "in":
                yield Text.of(self._value_of(text)), method, self._value_of(other)
            elif literals := self._literals_in(other):
                yield Text.of(self._value_of(text)), "__eq__", literals

    def hands_to_kfp(self, comparison: object) -> bool:
        """Whether it is an argument of a helper such as ``if test: with dsl.If(test): ...``."""
        names = self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount]
        is_argument = any(self._frame.f_locals.get(name) is comparison for name in names)
        return is_argument and not {"If", "Elif", "Condition"}.isdisjoint(self._code.co_names)

    def branches(self) -> str:
        """The two results of its ``a if condition else b``, to go into a call."""
        for node in self.source.nodes:
            if isinstance(node, ast.IfExp):
                return ", ".join(shortened(ast.unparse(x)) for x in (node.body, node.orelse))
        return "a, b"

    def calls(self, *names: str) -> bool:
        called = (node.func for node in self.source.nodes if isinstance(node, ast.Call))
        return any(ast.unparse(each).rpartition(".")[2] in names for each in called)

    def _literals_in(self, node: ast.expr) -> tuple[object, ...] | None:
        """A table's keys, unless one is a run-time value. None if the table cannot be seen."""
        match node:
            case ast.Dict(keys=keys) if all(keys):
                node = ast.copy_location(ast.List(list(filter(None, keys)), ast.Load()), node)
            case (
                ast.Call(func=ast.Attribute(value=inner, attr="keys"))
                | ast.Call(func=ast.Name(id="set" | "frozenset" | "dict"), args=[inner])
            ):
                node = inner
        if not isinstance(table := self._value_of(node), Collection):
            return None if table is _NOT_SEEN else ()
        found = (table,) if isinstance(table, str) else tuple(islice(table, 1000))
        return found if _is_literal(found) else ()

    def _value_of(self, node: ast.expr) -> object:
        """What an expression comes to, unless working it out again could change something."""
        if any(isinstance(each, _HAS_EFFECTS) for each in ast.walk(node)):
            return _NOT_SEEN
        names = {**self._frame.f_globals, **self._frame.f_locals, "__package__": __package__}
        try:
            return eval(compile(ast.Expression(node), "<line>", "eval"), names)
        except Exception:  # It may be in a branch that is not taken.
            return _NOT_SEEN


def _is_literal(key: object) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_literal, key))
    return isinstance(key, str | int | float | Enum | None) and not Text.of(key).refs


@lru_cache(maxsize=256)
def _lines_around(code: CodeType, file: str) -> defaultdict[int, _Source]:
    """Those of a function's file. It may have changed by the time of another function."""
    linecache.checkcache(file)
    return _lines("".join(linecache.getlines(file)))


@lru_cache(maxsize=16)
def _lines(module: str) -> defaultdict[int, _Source]:
    nodes: list[ast.AST] = []
    with suppress(SyntaxError):
        nodes = list(ast.walk(ast.parse(module)))
    # A variable counts as data if it goes into a dict or a list, and is never tested.
    in_data = _names(each for node in nodes for each in _data_in(node))
    in_data -= _names(each for node in nodes for each in _tested_in(node))
    lines = defaultdict[int, _Source](_Source)
    for node in nodes:
        if not isinstance(node, ast.expr | ast.Assign):
            continue
        lookups, tests, data = _lookups_in(node), _text_tests_in(node), _data_in(node)
        if isinstance(node, ast.Assign) and _names(node.targets) & in_data:
            data = [node.value]
        makes_data = any(map(_made_of, data))
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            lines[number].nodes.append(node)
            lines[number].lookups += lookups
            lines[number].text_tests += tests
            lines[number].makes_data |= makes_data
    return lines


def _names(nodes: Iterable[ast.expr]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _tested_in(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.Attribute(value) | ast.Match(value):
            return [value]
    return [key for key, _ in _lookups_in(node)]


def _data_in(node: ast.AST) -> list[ast.expr]:
    """What a node puts into a dict or a list."""
    match node:
        case (
            ast.Dict(values=values)
            | ast.List(values)
            | ast.Call(func=ast.Attribute(attr="append"), args=values)
        ):
            return values
        case ast.DictComp(value=value) | ast.ListComp(value) | ast.Assign([ast.Subscript()], value):
            return [value]
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return [each.value for each in keywords]
    return []


def _lookups_in(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    match node:
        case (
            ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[table])
            | ast.Subscript(value=table, slice=key, ctx=ast.Load())
            | ast.BinOp(left=ast.Set() as key, op=ast.BitAnd() | ast.Sub(), right=table)
            | ast.BinOp(left=table, op=ast.BitAnd(), right=ast.Set() as key)
        ):
            return [(key, table)]
        case ast.Call(func=ast.Attribute(table, name), args=[key, *_]) if name in _LOOKUP_METHODS:
            return [(key, table)]
    return []


def _text_tests_in(node: ast.AST) -> list[tuple[ast.expr, str, ast.expr]]:
    tests = [(key, "in", table) for key, table in _lookups_in(node)]
    match node:
        case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
            tests += [(right, "__contains__", left)]
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            tests += [(left, "__eq__", right), (right, "__eq__", left)]
        case ast.Call(ast.Attribute(text, "startswith" | "endswith" as method), [other]):
            tests += [(text, method, other)]
        case ast.Call(ast.Attribute(attr="match" | "search" | "fullmatch"), [pattern, text]):
            tests += [(text, "search", pattern)]
    return [(x, method, other) for text, method, other in tests if (x := _before_methods(text))]


def _before_methods(node: ast.expr) -> ast.expr | None:
    """As `_made_of`, whatever methods follow."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value
    return _made_of(node)


def _made_of(node: ast.expr) -> ast.expr | None:
    """An f-string, or the argument of ``str()``; None for any other expression."""
    match node:
        case (ast.JoinedStr() as made) | ast.Call(ast.Name("str"), [made]):
            return made
    return None
