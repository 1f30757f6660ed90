"""The line of Python that a frame is running: whose it is, and what its source does."""

from __future__ import annotations

import ast
import dis
import linecache
import re
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FrameType

from kfp_resources.errors import shortened
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.text import Text

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_LOOKUP_METHODS = ("get", "pop", "setdefault", "__getitem__", "__contains__")
_ABOUT_PLACEHOLDERS = re.compile(r"\{\\?\{|\}\\?\}|pipelineparam|channel:")
_NOT_SEEN = object()


def is_users(frame: FrameType) -> bool:
    """Whether the user can edit a frame's code. A notebook's has no file."""
    return _owner(frame.f_globals.get("__file__"), frame.f_globals.get("__package__")) == "user"


def past_the_standard_library(frame: FrameType) -> FrameType:
    """The frame on whose behalf the standard library runs, as it does in ``ChainMap.get``."""
    while frame.f_back and _owner(frame.f_globals.get("__file__"), "") == "python":
        frame = frame.f_back
    return frame


@cache
def _owner(file: str | None, package: str | None) -> str:
    path = Path(file or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if is_installed or (package or "").partition(".")[0] in ("kfp", "kfp_resources"):
        return "library"
    return "python" if path.is_relative_to(_STANDARD_LIBRARY) else "user"


class Line:
    """A line that is running. With no source to read, it has no expressions."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._nodes = _expressions_around(frame.f_code, frame.f_code.co_filename).get(
            frame.f_lineno, []
        )

    def __str__(self) -> str:
        return f"{self._frame.f_code.co_filename}, line {self._frame.f_lineno}"

    def table_searched_for(self, value: object) -> str | None:
        """The set or dict with literal keys in which Python may be looking for a value now."""
        if not self._is_searching():
            return None
        for key, table in self._lookups():
            if self._may_hold(key, value) and self._has_literals(table):
                return shortened(ast.unparse(table))
        return None if self._nodes else "{...}"  # Only the source could show that it is harmless.

    def tests_text_of(self, placeholder: str) -> bool:
        """Whether a value's text, or an f-string with it, is held against literal text here."""
        tested = [x for x, table in self._lookups() if _pieces(x) and self._has_literals(table)]
        for node in self._nodes:
            match node:
                case (
                    ast.Compare(left=one, comparators=[other])
                    | ast.Call(func=ast.Attribute(one, "startswith" | "endswith"), args=[other])
                    | ast.Call(
                        func=ast.Attribute(attr="match" | "search" | "fullmatch"), args=[one, other]
                    )
                ):
                    pairs = (one, other), (other, one)
                    tested += [
                        a for a, b in pairs if _pieces(a) and is_literal_text(self._value_of(b))
                    ]
        return any(placeholder in str(self._value_of(x)) for each in tested for x in _pieces(each))

    def puts_text_in_a_dict(self) -> bool:
        """Whether it has such as ``{"name": str(name)}``."""
        values = (x for node in self._nodes if isinstance(node, ast.Dict) for x in node.values)
        return any(map(_pieces, values))

    def branches(self) -> str:
        """The two results of its ``a if condition else b``, to go into a call."""
        for node in self._nodes:
            if isinstance(node, ast.IfExp):
                return ", ".join(shortened(ast.unparse(x)) for x in (node.body, node.orelse))
        return "a, b"

    def calls(self, *names: str) -> bool:
        called = (node.func for node in self._nodes if isinstance(node, ast.Call))
        return any(isinstance(each, ast.Name) and each.id in names for each in called)

    def _is_searching(self) -> bool:
        """Whether Python may be searching a set or a dict now, and is not just filling one."""
        code = self._frame.f_code
        operation = dis.opname[code.co_code[self._frame.f_lasti]]
        if "CALL" in operation or operation == "CACHE":  # The second is a call into Python.
            return not set(_LOOKUP_METHODS).isdisjoint(code.co_names)
        if operation == "BUILD_SET":  # As in ``{key} & table``, which only the source shows.
            return bool(self._nodes)
        return operation in ("CONTAINS_OP", "BINARY_SUBSCR", "BINARY_OP")

    def _lookups(self) -> Iterator[tuple[ast.expr, ast.expr]]:
        """The key and the table of each ``key in table``, ``table[key]`` and ``table.get(key)``."""
        for node in self._nodes:
            match node:
                case (
                    ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[table])
                    | ast.Subscript(value=table, slice=key, ctx=ast.Load())
                    | ast.BinOp(left=ast.Set() as key, op=ast.BitAnd() | ast.Sub(), right=table)
                    | ast.BinOp(left=table, op=ast.BitAnd(), right=ast.Set() as key)
                ):
                    yield key, table
                case ast.Call(func=ast.Attribute(value=table, attr=name), args=[key, *_]):
                    if name in _LOOKUP_METHODS:
                        yield key, table

    def _may_hold(self, node: ast.expr, value: object) -> bool:
        """Whether an expression may come to a value, or to a tuple or a set with it."""
        found = self._value_of(node)
        parts = found if isinstance(found, tuple | set) else [found]
        return any(each is _NOT_SEEN or repr(each) == repr(value) for each in parts)

    def _has_literals(self, node: ast.expr) -> bool:
        """Whether a table has a key that is no run-time value. One that is not seen may have."""
        match node:
            case ast.Dict(keys=keys) if all(keys):
                node = ast.copy_location(ast.List(list(filter(None, keys)), ast.Load()), node)
            case (
                ast.Call(func=ast.Attribute(value=inner, attr="keys"))
                | ast.Call(func=ast.Name(id="set" | "frozenset" | "dict"), args=[inner])
            ):
                node = inner
        if not isinstance(table := self._value_of(node), Collection):
            return table is _NOT_SEEN
        return any(not isinstance(key, Formula) and not Text.of(key).refs for key in table)

    def _value_of(self, node: ast.expr) -> object:
        """What an expression comes to, unless that takes a call, which is not made again."""
        if any(isinstance(each, ast.Call) for each in ast.walk(node)):
            return _NOT_SEEN
        names = {**self._frame.f_globals, **self._frame.f_locals, "__package__": __package__}
        try:
            return eval(compile(ast.Expression(node), "<line>", "eval"), names)
        except Exception:  # It may be in a branch that is not taken.
            return _NOT_SEEN


def is_literal_text(value: object) -> bool:
    """Whether it is text that a user may look for in a value, and not in KFP's placeholder."""
    return isinstance(value, str) and not _ABOUT_PLACEHOLDERS.search(value)


def _pieces(node: ast.expr) -> list[ast.expr]:
    """The values that go into an f-string or into ``str()``, whatever methods follow."""
    match node:
        case ast.JoinedStr(values):
            return [each.value for each in values if isinstance(each, ast.FormattedValue)]
        case ast.Call(func=ast.Name("str"), args=arguments):
            return arguments
        case ast.Call(func=ast.Attribute(text)):
            return _pieces(text)
    return []


@lru_cache(maxsize=256)
def _expressions_around(code: CodeType, file: str) -> Mapping[int, list[ast.expr]]:
    """Those of a function's file. It may have changed by the time of another function."""
    linecache.checkcache(file)
    return _expressions("".join(linecache.getlines(file)))


@lru_cache(maxsize=16)
def _expressions(source: str) -> Mapping[int, list[ast.expr]]:
    """A module's expressions, under each line that they reach into."""
    by_line = defaultdict(list)
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.expr):
                for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                    by_line[line].append(node)
    return by_line
