"""The part of the expr language that every Argo from 3.2 to 4.0 reads alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.sizing.text import Ref

Variable = Callable[[Ref], str]
"""Gives the expression that reads a run-time value."""

_MAX_NODES = 10_000  # What expr 1.17 (Argo 3.6 and later) compiles at most.
_NODE = re.compile(r"'[^']*'|\$[0-9]|[0-9][-+.e0-9]*|\w+|[-+*/%<>=!&|]+|[#.?:({\[]")
_NODES_OF_A_VARIABLE = 9
_SPACE = re.compile(r"('[^']*'| (?:matches|in|contains|endsWith) )| ")


class Chain(NamedTuple):
    """A value that is passed through some bodies in turn, as ``#``.

    Old releases have no ``let``, so ``map([x], {...})[0]`` is how a value gets a name. Each part
    of a formula is then written once, and the text grows in proportion to the formula.
    """

    start: str
    bodies: tuple[str, ...] = ()

    def then(self, *bodies: str) -> Chain:
        return Chain(self.start, self.bodies + bodies)

    def __str__(self) -> str:
        if not self.bodies:
            return self.start
        calls = "".join(f", {{{body}}})" for body in self.bodies)
        return f"{'map(' * len(self.bodies)}[{self.start}]{calls}[0]"


@lru_cache(maxsize=1024)
def string(text: str) -> str:
    """A string literal, with nothing in it that could be taken for a tag or for an operand."""
    special = "['{}$\0-\x1f\uffff]"
    return "'" + re.sub(special, lambda m: f"\\u{ord(m[0]):04x}", text.replace("\\", "\\\\")) + "'"


def strings(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(string, texts))}]"


def is_string(expression: str) -> bool:
    return expression.startswith("'")


def concatenation(*pieces: str) -> str:
    """Expressions added up, with literals that meet as one."""
    whole = ""
    for piece in filter(None, pieces):
        meets = whole.endswith("'") and is_string(piece)
        whole = whole[:-1] + piece[1:] if meets else " + ".join(filter(None, (whole, piece)))
    return whole


def matches(pattern: str) -> str:
    """Whether all of ``#`` matches a pattern of ours.

    The ``matches`` operator would compile the pattern each time that the expression is parsed.
    """
    return "sprig.regexMatch('^({})$', #)".format(pattern.replace("\\", "\\\\"))


def parameter(name: str) -> str:
    return f"inputs.parameters['{name}']"


def variable(name: str) -> str:
    """What reads a variable such as ``tasks.a-b.outputs.parameters.c``. A literal is kept."""
    if is_string(name):
        return name
    words = name.split(".")
    return words[0] + "".join(
        f".{word}" if word in ("outputs", "parameters") else f"['{word}']" for word in words[1:]
    )


@lru_cache(maxsize=256)
def compact(expression: str) -> str:
    """An expression with no needless spaces, if it is one that Argo can compile."""
    if len(expression) > _MAX_NODES:
        found = _NODE.findall(expression)
        if sum(_NODES_OF_A_VARIABLE if node[0] == "$" else 1 for node in found) > _MAX_NODES:
            problem = "the formula is too large for Argo to evaluate"
            raise ResourceError(problem, "Work it out in a step of its own")
    return _SPACE.sub(lambda match: match[1] or "", expression)


def number(value: float) -> str:
    """A float literal: old releases divide integers as integers."""
    short = f"{value:.0e}".replace("e+0", "e").replace("e+", "e")
    return short if abs(value) >= 1000 and float(short) == value else repr(float(value))
