"""Evaluates the expr language as far as our guards use it, with Go's arithmetic."""

from __future__ import annotations

import json
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.grammar import GAP, GAP_IN_PYTHON
from kfp_resources.sizes.text import WHITE_SPACE, Unknown

_LONGEST_TEXT = 2**22
_MOST_PIECES = 2**17
_EXACT = Context(prec=40)  # Two doubles have 34 digits between them.


@lru_cache(maxsize=256)
def _regex(go_pattern: str) -> re.Pattern[str]:
    # Python's "$" would also match before a final newline.
    return re.compile(re.sub(r"\$$", r"\\Z", go_pattern).replace(GAP, GAP_IN_PYTHON))


def _regex_find(pattern: str, text: str) -> str:
    match = _regex(pattern).search(text)
    return match[0] if match else ""


def _regex_remove(pattern: str, text: str, replacement: str) -> str:
    if replacement:
        raise ValueError
    return _regex(pattern).sub("", text)


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, list) or (isinstance(a, str) and len(a) + len(b) > _LONGEST_TEXT):
        raise OverflowError
    return a + b


def _divide(a: float, b: float) -> float:
    if b != 0:
        return a / b
    return math.nan if a == 0 or math.isnan(a) else math.copysign(math.inf, a) * math.copysign(1, b)


def _multiply_decimals(a: str | float, b: str | float) -> float:
    return float(_EXACT.multiply(Decimal(repr(float(a))), Decimal(repr(float(b)))))


def _from_json(text: str) -> object:
    try:
        return json.loads(text, parse_int=float, parse_constant=int)
    except ValueError:
        return None


def _to_json(value: Any) -> str:
    pieces = list(islice(_json_pieces(value), _MOST_PIECES))
    if len(pieces) == _MOST_PIECES or sum(map(len, pieces)) > _LONGEST_TEXT:
        raise OverflowError
    return re.sub("[<>&\u2028\u2029]", lambda m: f"\\u{ord(m[0]):04x}", "".join(pieces))


def _json_pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        brackets = "{}" if isinstance(value, dict) else "[]"
        yield brackets[0]
        for i, item in enumerate(sorted(value) if isinstance(value, dict) else value):
            yield "," if i else ""
            yield from _json_pieces(item)
            if isinstance(value, dict):
                yield ":"
                yield from _json_pieces(value[item])
        yield brackets[1]
    elif not isinstance(value, float):
        yield json.dumps(value, ensure_ascii=False)
    elif value == 0 or 1e-6 <= abs(value) < 1e21:
        yield f"{Decimal(repr(value)).normalize(_EXACT):f}"
    else:
        yield repr(value).replace("e-0", "e-")


OPERATORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": _add,
    "-": operator.sub,
    "*": lambda a, b: float(a) * float(b),
    "/": _divide,
    "%": lambda a, b: int(a) % int(b),
    "**": math.pow,
    **COMPARISONS,
    "[]": operator.getitem,
    "in": lambda item, items: item in items,
    "matches": lambda text, pattern: bool(_regex(pattern).search(text)),
    "contains": operator.contains,
    "endsWith": str.endswith,
}

_KINDS = {"map": dict, "slice": list, "string": str}
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "asFloat": float,
    "asInt": int,
    "len": len,
    "toJson": _to_json,
    "sprig.ceil": lambda x: float(math.ceil(x)) if math.isfinite(x) else x,
    "sprig.fromJson": _from_json,
    "sprig.kindIs": lambda kind, value: isinstance(value, _KINDS[kind]),
    "sprig.lower": str.lower,
    "sprig.min": min,
    "sprig.minf": lambda a, b: math.nan if math.isnan(a + b) else min(a, b),
    "sprig.mulf": _multiply_decimals,
    "sprig.regexFind": _regex_find,
    "sprig.regexMatch": lambda pattern, text: bool(_regex(pattern).search(text)),
    "sprig.regexReplaceAll": _regex_remove,
    "sprig.toString": lambda whole: str(operator.index(whole)),
    "sprig.trim": lambda text: text.strip(WHITE_SPACE),
    "sprig.trunc": lambda length, text: text[:length],
    "sprig.trimSuffix": lambda suffix, text: text.removesuffix(suffix),
}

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
        if isinstance(self.values[index], Unknown):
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
            result = _parse(expression)(_Evaluation(values), None)
    except _NotKnown as pending:
        result = pending.args[0]
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error) as error:
        raise UnsupportedExpression from error
    if not isinstance(result, str):
        raise UnsupportedExpression
    return result


@contextmanager
def _deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 5 * _MAX_NESTING)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@lru_cache(maxsize=256)
def _parse(expression: str) -> _Node:
    parser = _Parser(expression)
    node = parser.expression()
    parser.expect("")
    return node


class _Parser:
    """A Pratt parser that builds closures."""

    def __init__(self, text: str) -> None:
        self._tokens = ((m.lastgroup, m[m.lastgroup or 0]) for m in _TOKEN.finditer(text.strip()))
        self._kind: str | None = None
        self._text = ""
        self._depth = 0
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
        if text == "count":
            results = self._map()
            return lambda run, it: sum(results(run, it))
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
