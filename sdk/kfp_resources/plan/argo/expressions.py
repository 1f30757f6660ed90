"""Evaluates the expr language as far as our compiler uses it, with Go's arithmetic."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kfp_resources.plan.argo.builtins import FUNCTIONS, OPERATORS
from kfp_resources.plan.values import is_unknown

_VARIABLE = re.compile(
    r"(?:inputs|workflow|tasks\['[^']*'\]\.outputs)\.parameters(?:\['[^']*'\]|\._[0-9]+)"
)
_RETRIES = re.compile(r"retries(?=\), [0-9]+\)\]$)")  # At the end, so not inside a string.
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>[0-9]+(?:[.][0-9]+)?(?:e[-+]?[0-9]+)?)
    |(?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    |(?P<word>\$[0-9]+|[A-Za-z][A-Za-z.]*|\*\*|[<>=!]=|&&|\|\||\S))""",
    re.VERBOSE | re.DOTALL,
)
_PRECEDENCE = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "in", "matches", "contains", "endsWith"], 3),
    "+": 4,
    "-": 4,
    "*": 5,
    "/": 5,
    "%": 5,
    "**": 7,
}
_UNARY_PRECEDENCE = 6
_MAX_NESTING = 1500
_MAX_ROUNDS = 100_000  # Of map() bodies in one evaluation.


class UnsupportedExpression(Exception):
    """An expression that uses a part of the language that we lack."""


class _NotKnown(Exception):
    """Ends an evaluation that reads an unknown value, which is its argument."""


@dataclass
class _Evaluation:
    values: Sequence[str]
    rounds: int = 0

    def read(self, index: int) -> str:
        if is_unknown(self.values[index]):
            raise _NotKnown(self.values[index])
        return self.values[index]


_Node = Callable[[_Evaluation, Any], Any]  # The second is "#", the item in a map() body.


def split_variables(expression: str) -> tuple[str, list[str]]:
    """The expression with ``$0``, ``$1``... for its variables, and their names in Argo.

    Steps that differ only in their inputs then share one parse.
    """
    names: dict[str, int] = {}

    def number(match: re.Match[str]) -> str:
        name = match[0].replace("['", ".").replace("']", "")
        return f"${names.setdefault(name, len(names))}"

    return _RETRIES.sub(number, _VARIABLE.sub(number, expression)), list(names)


@lru_cache(maxsize=4096)
def evaluate(expression: str, values: tuple[str, ...]) -> str:
    """What Argo puts in place of an expression from `split_variables`.

    It is unknown if it reads a value that is. One in a branch that is not taken does not count.
    """
    try:
        with _deep_stack():
            result = _parse(expression)[0](_Evaluation(values), None)
    except _NotKnown as pending:
        result = pending.args[0]
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error) as error:
        raise UnsupportedExpression from error
    if not isinstance(result, str):
        raise UnsupportedExpression
    return result


def is_guard(expression: str) -> bool:
    """Whether an expression names a value in order to check it, which it does with ``map``."""
    with suppress(UnsupportedExpression, LookupError, ValueError), _deep_stack():
        return _parse(expression)[1]
    return False


@contextmanager
def _deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 5 * _MAX_NESTING)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@lru_cache(maxsize=256)
def _parse(expression: str) -> tuple[_Node, bool]:
    parser = _Parser(expression)
    node = parser.expression()
    parser.expect("")
    return node, parser.has_map


class _Parser:
    """A Pratt parser that builds closures."""

    def __init__(self, text: str) -> None:
        self._tokens = ((m.lastgroup, m[m.lastgroup or 0]) for m in _TOKEN.finditer(text.strip()))
        self._kind: str | None = None
        self._text = ""
        self._depth = 0
        self.has_map = False
        self._advance()

    def expression(self, above: int = 0) -> _Node:
        depth = self._depth
        self._deepen()
        node = self._postfix(self._primary())
        while _PRECEDENCE.get(self._text, 0) > above:
            self._deepen()
            operator = self._advance()
            right = self.expression(_PRECEDENCE[operator] - (operator == "**"))
            node = _binary(operator, node, right)
        if above == 0 and self._accept("?"):
            chosen = self.expression()
            self.expect(":")
            node = _choice(node, chosen, self.expression())
        self._depth = depth
        return node

    def expect(self, text: str) -> None:
        if not self._accept(text):
            raise UnsupportedExpression

    def _primary(self) -> _Node:
        kind, text = self._kind, self._advance()
        if kind == "number":
            return _constant(int(text) if text.isdigit() else float(text))
        if kind == "string":
            return _constant(_string(text))
        if text in ("true", "false"):
            return _constant(text == "true")
        if text == "#":
            return lambda run, it: it
        if text[1:].isdigit():
            index = int(text[1:])
            return lambda run, it: run.read(index)
        if text in ("!", "-"):
            operand = self.expression(_UNARY_PRECEDENCE)
            return lambda run, it: not operand(run, it) if text == "!" else -operand(run, it)
        if text in ("(", "[", "{"):
            return self._bracketed(text)
        self.expect("(")
        if text == "map":
            return self._map()
        function, arguments = FUNCTIONS[text], self._list(")")
        return lambda run, it: function(*[argument(run, it) for argument in arguments])

    def _bracketed(self, opening: str) -> _Node:
        if opening == "(":
            [inner] = self._list(")")
            return inner
        if opening == "[":
            items = self._list("]")
            return lambda run, it: [item(run, it) for item in items]
        table = {}
        while not self._accept("}"):
            key = self._primary()(_Evaluation(()), None)
            self.expect(":")
            table[key] = self.expression()(_Evaluation(()), None)
            self._accept(",")
        return _constant(table)

    def _map(self) -> _Node:
        self.has_map = True
        items = self.expression()
        self.expect(",")
        self.expect("{")
        body = self.expression()
        self.expect("}")
        self.expect(")")

        def mapped(run: _Evaluation, it: Any) -> Any:
            values = items(run, it)
            run.rounds += len(values)
            if run.rounds > _MAX_ROUNDS:
                raise UnsupportedExpression
            return [body(run, value) for value in values]

        return mapped

    def _postfix(self, node: _Node) -> _Node:
        while self._accept("["):
            self._deepen()
            [index] = self._list("]")
            node = _binary("[]", node, index)
        return node

    def _list(self, closing: str) -> list[_Node]:
        items = [self.expression()]
        while self._accept(","):
            items.append(self.expression())
        self.expect(closing)
        return items

    def _deepen(self) -> None:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            raise UnsupportedExpression

    def _accept(self, text: str) -> bool:
        found = self._text == text
        if found:
            self._advance()
        return found

    def _advance(self) -> str:
        text = self._text
        self._kind, self._text = next(self._tokens, (None, ""))
        return text


def _string(literal: str) -> str:
    inside = literal[1:-1] if literal[0] == '"' else literal[1:-1].replace('"', '\\"')
    return str(json.loads(f'"{inside}"'))


def _constant(value: Any) -> _Node:
    return lambda run, it: value


def _choice(condition: _Node, chosen: _Node, otherwise: _Node) -> _Node:
    return lambda run, it: chosen(run, it) if condition(run, it) else otherwise(run, it)


def _binary(operator: str, left: _Node, right: _Node) -> _Node:
    if operator == "&&":
        return lambda run, it: left(run, it) and right(run, it)
    if operator == "||":
        return lambda run, it: left(run, it) or right(run, it)
    function = OPERATORS[operator]
    return lambda run, it: function(left(run, it), right(run, it))
