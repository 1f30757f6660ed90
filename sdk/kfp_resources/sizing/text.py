"""Text that may hold references to values known only at run time."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from kfp_resources.errors import ResourceError

# How KFP 1.8 and KFP 2 write a run-time value into an f-string.
_PLACEHOLDER = re.compile(r"(\{\{(?:pipelineparam:op|channel:task)=[^{}]*\}\})")

# What Go's strings.TrimSpace removes; str.strip() would also take four control characters.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class RunTimeValue(Protocol):
    """What either KFP gives for a pipeline parameter, an upstream output or a loop item."""

    @property
    def pattern(self) -> str: ...

    @property
    def full_name(self) -> str: ...


TextValue = str | RunTimeValue
"""A literal, a run-time value, or an f-string over them."""


@dataclass(frozen=True)
class Ref:
    """A pipeline parameter, an upstream output or a loop item.

    Attributes:
        name: KFP's placeholder for it or, once stored, the name that it is looked up by.
        origin: KFP's own object, if the value did not come through a string.
    """

    name: str
    origin: Any = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        names = re.findall(r"(?:op|task|name)=([^;}]+)", self.name)
        return ".".join(names) or self.name


@dataclass(frozen=True)
class Text:
    """Literal pieces and references in order, as an f-string has them."""

    parts: tuple[str | Ref, ...]

    @classmethod
    def of(cls, value: object) -> Text:
        """Reads a literal, one of KFP's run-time values, or an f-string over them."""
        if isinstance(value, Text):
            return value
        # KFP 2's values have their placeholder as a property; str() fails on a dsl.OneOf.
        is_channel = isinstance(getattr(type(value), "pattern", None), property)
        pieces = _PLACEHOLDER.split(cast(RunTimeValue, value).pattern if is_channel else str(value))
        origin = None if isinstance(value, str) or pieces[::2] != ["", ""] else value
        return cls(
            tuple(Ref(piece, origin) if i % 2 else piece for i, piece in enumerate(pieces) if piece)
        )

    @classmethod
    def from_data(cls, data: list[Any]) -> Text:
        """The reverse of `to_data`."""
        return cls(tuple(part if isinstance(part, str) else Ref(part[0]) for part in data))

    def to_data(self, name_of: Callable[[Ref], str]) -> list[Any]:
        """Plain data for JSON: a string for each literal piece, ``[name]`` for each reference."""
        return [part if isinstance(part, str) else [name_of(part)] for part in self.parts]

    @property
    def refs(self) -> tuple[Ref, ...]:
        return tuple(part for part in self.parts if isinstance(part, Ref))

    def fill(self, values: Mapping[str, str], *, trim: bool = False) -> str:
        """Puts in each reference's value; with `trim`, less the white space around it."""
        pieces = []
        for part in self.parts:
            if isinstance(part, str):
                pieces.append(part)
            elif part.name not in values:
                raise ResourceError(f"{part} has no value yet", "Use it inside a pipeline")
            else:
                pieces.append(values[part.name].strip(WHITE_SPACE if trim else ""))
        return "".join(pieces)

    def __str__(self) -> str:
        if len(self.parts) == 1:
            return str(self.parts[0])
        return "".join(part if isinstance(part, str) else f"{{{part}}}" for part in self.parts)
