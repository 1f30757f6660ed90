"""Text that may hold references to values known only at run time."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from kfp_resources.errors import ResourceError, quote

# How KFP 1.8 and KFP 2 write a run-time value into an f-string.
_PLACEHOLDER = re.compile(r"(\{\{(?:pipelineparam:op|channel:task)=[^{}]*\}\})")

# What Go's strings.TrimSpace removes; str.strip() would also take four control characters.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)

LENGTH = "len()"  # As the last key of a path: the number of items in the list before it.


class RunTimeValue(Protocol):
    """What either KFP gives for a pipeline parameter, an upstream output or a loop item."""

    @property
    def pattern(self) -> str: ...

    @property
    def full_name(self) -> str: ...


TextValue = str | RunTimeValue
"""A literal, a run-time value, or an f-string over them."""


class Unknown(str):
    """Stands for a value that only the run will tell, in checks and previews."""

    def __str__(self) -> str:
        return self  # So that it is still an Unknown where a manifest needs text.


@dataclass(frozen=True)
class Ref:
    """A pipeline parameter, an upstream output or a loop item.

    Attributes:
        name: KFP's placeholder for it or, once stored, the name that it is looked up by.
        origin: KFP's own object, if the value did not come through a string.
        path: The keys that lead to a field, if the value is a dict, and perhaps `LENGTH`.
        label: What to call it in a message, such as ``measure.cpu``, where `name` does not say.
    """

    name: str
    origin: Any = field(default=None, compare=False, repr=False)
    path: tuple[str, ...] = ()
    label: str = field(default="", compare=False, repr=False)

    @property
    def is_length(self) -> bool:
        return self.path[-1:] == (LENGTH,)

    def read(self, values: Mapping[str, str]) -> str:
        """Its text, given each value by name. A dict is given as JSON."""
        if self.name not in values:
            raise ResourceError(f"{self} has no value yet", "Use it inside a pipeline")
        if not self.path:
            return values[self.name]
        try:
            found = json.loads(values[self.name], parse_int=str, parse_float=str)
            for key in self.path:
                found = len(found) if key == LENGTH and isinstance(found, list) else found[key]
        except (ValueError, KeyError, TypeError):
            problem = f"there is no {self} in {quote(values[self.name])}"
            remedy = (
                'a JSON list, such as ["a", "b"]' if self.is_length else "a dict with that field"
            )
            raise ResourceError(problem, f"Give {remedy}") from None
        return found if isinstance(found, str) else json.dumps(found)

    def __str__(self) -> str:
        names = re.findall(r"(?:op|task|name)=([^;}]+)", self.name)
        whole = self.label or ".".join(names) or self.name
        whole += "".join(f"[{key!r}]" for key in self.path if key != LENGTH)
        return f"length_of({whole})" if self.is_length else whole


@dataclass(frozen=True)
class Text:
    """Literal pieces and references in order, as an f-string has them."""

    parts: tuple[str | Ref, ...]
    refs: tuple[Ref, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        refs = [part for part in self.parts if isinstance(part, Ref)]
        object.__setattr__(self, "refs", tuple(refs))

    @classmethod
    def of(cls, value: object) -> Text:
        """Reads a literal, one of KFP's run-time values, or an f-string over them."""
        if isinstance(value, Text):
            return value
        # KFP 2's values have their placeholder as a property; str() fails on a dsl.OneOf.
        is_channel = isinstance(getattr(type(value), "pattern", None), property)
        text = cast(RunTimeValue, value).pattern if is_channel else str(value)
        pieces = _PLACEHOLDER.split(text)  # Literal pieces and placeholders take turns.
        if len(pieces) == 1:
            return cls((pieces[0],) if text else ())
        is_kfp_object = not isinstance(value, str) and pieces[::2] == ["", ""]
        parts: list[str | Ref] = []
        for i, piece in enumerate(pieces):
            if i % 2:
                parts.append(Ref(piece, value if is_kfp_object else None))
            elif piece:
                parts.append(piece)
        return cls(tuple(parts))

    @classmethod
    def from_data(cls, data: list[Any]) -> Text:
        """The reverse of `to_data`."""
        return cls(tuple(p if isinstance(p, str) else Ref(p[0], path=tuple(p[1:])) for p in data))

    def to_data(self, name_of: Callable[[Ref], str]) -> list[Any]:
        """Data for JSON: a string for each literal piece, ``[name, *path]`` for a reference."""
        return [p if isinstance(p, str) else [name_of(p), *p.path] for p in self.parts]

    def fill(self, values: Mapping[str, str], *, trim: bool = False) -> str:
        """Puts in each reference's value; with `trim`, less the white space around it."""
        space = WHITE_SPACE if trim else ""
        pieces = [p if isinstance(p, str) else p.read(values).strip(space) for p in self.parts]
        return "".join(pieces)

    def trimmed(self, values: Mapping[str, str]) -> str:
        """The text without the white space around each value and around the whole."""
        return self.fill(values, trim=True).strip(WHITE_SPACE)

    def __str__(self) -> str:
        if len(self.parts) == 1:
            return str(self.parts[0])
        return "".join(part if isinstance(part, str) else f"{{{part}}}" for part in self.parts)


def comparison_parts(value: Any) -> tuple[str, object, object] | None:
    """The operator and sides of one of KFP's comparisons, such as ``param > 3``; else None."""
    if hasattr(type(value), "operand1") and isinstance(value, tuple):  # KFP 1.8
        return value[0], value[1], value[2]
    if "left_operand" in getattr(value, "__dict__", ()):  # KFP 2
        return value.operator, value.left_operand, value.right_operand
    return None
