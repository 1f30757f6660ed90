"""Parameters, outputs and loop items, each of which may not be known until the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.slots import Unknown as Unknown
from kfp_resources.sizing.formula import Formula

Kind = Literal[
    "parameter", "output", "artifact", "loop", "argument", "constant", "expression", "status"
]
_LONGEST_TEXT = 2**24


def unknown(name: str) -> Unknown:
    """What stands in a plan for a value that only the run will tell."""
    return Unknown(f"<{name} not yet known>")


def is_unknown(data: object) -> bool:
    """Whether a value, or any part of it, is not yet known."""
    if isinstance(data, dict):
        return any(map(is_unknown, data.items()))
    return (
        any(map(is_unknown, data)) if isinstance(data, list | tuple) else isinstance(data, Unknown)
    )


def join(pieces: Iterable[str]) -> str:
    """Pieces of text as one, which is unknown if any of them is."""
    pieces = list(pieces)
    if sum(map(len, pieces)) > _LONGEST_TEXT:
        raise ResourceError(f"a value grows past the limit of {_LONGEST_TEXT // 2**20} MiB")
    text_type = next((type(each) for each in pieces if isinstance(each, Unknown)), str)
    return text_type("".join(pieces))


@dataclass
class Value:
    """A value that a task can read.

    Attributes:
        name: What the user calls it, such as ``measure.cpu``.
        text: None while it is not known.
        note: How it came by its text, such as ``default``.
        produce: Gets the text by running a step, if that is allowed.
    """

    kind: Kind
    name: str
    text: str | None = None
    note: str = ""
    produce: Callable[[], str | None] | None = None

    def give(self, text: str) -> None:
        """Takes the text that the user has given for it."""
        self.text, self.note, self.produce = text, "", None

    def read(self, needed: bool = False) -> str:
        """Its text. Only a value that is `needed` for a size has its producer run."""
        if self.text is None and needed and self.produce:
            produce, self.produce = self.produce, None
            self.text = produce()
            self.note = "" if self.text is None else "run locally"
        return unknown(self.name) if self.text is None else self.text

    @property
    def origin(self) -> str:
        """Where it comes from, such as ``parameter memory (default)``."""
        return f"{self.kind} {self.name}" + (f" ({self.note})" if self.note else "")


Scope = Mapping[str, Value]


def output_variable(task: str, port: str) -> str:
    """The name that a task's output has in the scope of its DAG."""
    return f"tasks.{task}.outputs.{port}"


def missing_field(item: object, key: str) -> ResourceError:
    return ResourceError(
        f"the loop item {quote(item)} has no field {key!r}", "Add it to every item"
    )


def describe(formula: Formula, operands: Scope) -> str:
    """A formula in the user's own names, such as ``n * 2Gi, with n=3``."""
    named = formula.with_refs(lambda ref: replace(ref, name=operands[ref.name].name))
    known = [f"{v.name}={v.text}" for v in operands.values() if not is_unknown(v.read())]
    return str(named) + (f", with {', '.join(known)}" if known else "")
