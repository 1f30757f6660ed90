"""The part of the expr language that every Argo from 3.2 to 4.0 reads alike."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from kfp_resources.sizing.text import Ref, Text

InputName = Callable[[Ref], str]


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


def string(text: str) -> str:
    """A string literal. It has no double quote, so that a patch stays JSON around it."""
    escaped = re.sub(r"""["'{}]""", lambda m: f"\\u{ord(m[0]):04x}", text.replace("\\", "\\\\"))
    return "'" + re.sub("[\0-\x1f]", lambda m: f"\\u{ord(m[0]):04x}", escaped) + "'"


def matches(pattern: str) -> str:
    """Whether all of ``#`` matches a pattern of ours."""
    return "# matches '^({})$'".format(pattern.replace("\\", "\\\\"))


def parameter(name: str) -> str:
    return f"inputs.parameters['{name}']"


def trimmed(text: Text, input_name: InputName) -> str:
    """The text, without the white space around each value and around the whole."""
    parts = [
        string(part) if isinstance(part, str) else f"sprig.trim({parameter(input_name(part))})"
        for part in text.parts
    ]
    return parts[0] if len(parts) == 1 else f"sprig.trim({' + '.join(parts)})"


def number(value: float) -> str:
    """A float literal: old releases divide integers as integers."""
    short = f"{value:.0e}".replace("e+0", "e").replace("e+", "e")
    return short if abs(value) >= 1000 and float(short) == value else repr(float(value))
