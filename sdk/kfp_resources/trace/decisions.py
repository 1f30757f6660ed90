"""Finds where Python decides on a run-time value, which has no value while a pipeline compiles.

Python asks such a value for its truth, its hash or its text. Only the user's own code is judged,
and each question is answered as stock KFP would, so that the pipeline's function runs to its end.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import yaml

from kfp_resources.errors import EarlyDecision, ResourceError
from kfp_resources.sizes.formula import DictField, Formula
from kfp_resources.sizes.text import Text, comparison_parts
from kfp_resources.trace.lines import Line, is_literal_text, is_users, past_the_standard_library
from kfp_resources.trace.patches import Swap

IsFlag = Callable[[Any, Mapping[str, object]], bool]
"""Tells whether a run-time value is a bool, given the default of each pipeline parameter."""

_BRANCH = "Join conditions with &, | and ~. To skip a step, use KFP's dsl.Condition or dsl.If"
# On a placeholder these do nothing, or else they break it.
_EDITS = re.compile("lower|upper|title|capitalize|casefold|replace|remove|split|partition|getitem")


class _Decision(NamedTuple):
    subject: str
    remedy: str


class Decisions:
    """The decisions that Python takes while one pipeline's function runs."""

    def __init__(self, is_flag: IsFlag, function: Callable[..., object] | None = None) -> None:
        self._is_flag = is_flag
        parameters = inspect.signature(function).parameters if function else {}
        self._defaults = {name: each.default for name, each in parameters.items()}
        self._found: dict[str, _Decision] = {}

    def error(self) -> ResourceError | None:
        """Explains the first decision, and lists where the others are."""
        if not self._found:
            return None
        (place, first), *others = self._found.items()
        problem = f"Python decides {first.subject} while compiling, whatever the run's value is"
        file = place.rpartition("line ")[0]
        if others:
            problem += f" (also at {', '.join(each.removeprefix(file) for each, _ in others)})"
        return EarlyDecision(problem, first.remedy, field=place)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Raises a decision in place of any later error, which it has most likely caused."""
        try:
            yield
        except Exception:
            if error := self.error():
                raise error from None
            raise

    def swaps(self, *classes: Any) -> list[Swap]:
        """Watches KFP's class of run-time values, and any subclass with its own hash and text."""

        def truth(tested: object) -> bool:
            if is_users(caller := sys._getframe(1)):
                self._check_truth(tested, Line(caller))
            return True

        def watched_hash(stock: Callable[..., int]) -> Callable[[object], int]:
            def hashed(value: object) -> int:
                self.check_key(value, sys._getframe(1))
                return stock(value)

            return hashed

        def watched_text(stock: Callable[[object], str]) -> Callable[[object], str]:
            def text(value: object) -> str:
                caller = sys._getframe(1)
                return self._text(stock(value), Line(caller)) if is_users(caller) else stock(value)

            return text

        comparison_class = type(classes[0].__gt__(None, None))
        return [
            *((each, "__bool__", truth) for each in (classes[0], comparison_class)),
            *((x, "__hash__", watched_hash(x.__hash__)) for x in (*classes, Formula, DictField)),
            *((each, "__str__", watched_text(each.__str__)) for each in classes),
        ]

    def check_key(self, value: object, caller: FrameType) -> None:
        """A value may be kept in a set or a dict, but not looked for among literals."""
        if not is_users(caller := past_the_standard_library(caller)):
            return
        line = Line(caller)
        if table := line.table_searched_for(value):
            key = _shown(value)
            remedy = f"For a dict, write lookup({key}, {table}, default=...)"
            self._keep(line, f"`{key} in {table}`", f"{remedy}, or else when({key} == ..., a, b)")

    def check_text(self, text: str, others: Iterable[object], line: Line) -> None:
        """Code may ask whether a text is a placeholder, but not what the placeholder stands for."""
        if not any(_is_about_placeholder(text, each) for each in others):
            self._keep_text(line, text)

    def _check_truth(self, tested: object, line: Line) -> None:
        if not (parts := comparison_parts(tested)):
            if self._is_flag(tested, self._defaults):
                self._keep_choice(line, _shown(tested))
            return
        operator, left, right = parts
        is_itself = operator == "==" and _shown(left) == _shown(right)  # As a set asks on a hit.
        if is_itself or (operator == "!=" and right is None):
            return
        condition = f"{_shown(left)} {operator} {_shown(right)}"
        if right is None:
            self._keep(line, f"`{condition}`", "To ask whether it was given, write `is None`")
        else:
            self._keep_choice(line, condition, _shown(left))

    def _text(self, placeholder: str, line: Line) -> str:
        # Only the source shows the use of a longer f-string, or what a regular expression reads.
        if line.tests_text_of(placeholder):
            self._keep_text(line, placeholder)
        # Data goes on to libraries, and some of those refuse a subclass of str.
        return placeholder if line.puts_text_in_a_dict() else WatchedText(placeholder, self)

    def _keep_choice(self, line: Line, condition: str, value: str = "") -> None:
        remedy = f"Write when({condition}, {line.branches()})"
        if value and line.calls("min", "max"):
            remedy = f"Write quantity({value}).clamp(low, high), or when({condition}, a, b)"
        elif value and " == " in condition:
            remedy += f", or lookup({value}, {{...}}, default=...)"
        self._keep(line, f"`{condition}`", f"{remedy}. {_BRANCH}")

    def _keep_text(self, line: Line, text: str) -> None:
        name = next(map(str, Text.of(text).refs), "value")
        remedy = f"Write when({name} == '...', a, b) or lookup({name}, {{...}})"
        self._keep(
            line,
            f"on the text of `{name}`",
            f"{remedy}, which match the whole text, or work on it in a step",
        )

    def _keep(self, line: Line, subject: str, remedy: str) -> None:
        self._found.setdefault(str(line), _Decision(subject, remedy))


class WatchedText(str):
    """What ``str(value)`` and ``f"{value}"`` give: KFP's placeholder, which tells of its tests."""

    decisions: Decisions

    def __new__(cls, text: str, decisions: Decisions) -> WatchedText:
        watched = super().__new__(cls, text)
        watched.decisions = decisions
        return watched

    def __hash__(self) -> int:
        self.decisions.check_key(self, sys._getframe(1))
        return super().__hash__()

    def __bool__(self) -> bool:
        return str.__len__(self) > 0

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)

    def __radd__(self, start: str) -> WatchedText:
        return WatchedText(str.__add__(start, self), self.decisions)


def _watched_method(name: str) -> Callable[..., object]:
    """One of str's methods. A bool or a number is a decision, and text is watched in its turn."""

    def method(text: WatchedText, *args: object, **kwargs: object) -> object:
        result, caller = getattr(str, name)(text, *args, **kwargs), sys._getframe(1)
        if not is_users(caller) or not (plain := Text.of(text)).refs:
            return result
        is_edit = _EDITS.search(name) and len(plain.parts) == 1
        if isinstance(result, int) or is_edit:
            text.decisions.check_text(text, args, Line(caller))
        return WatchedText(result, text.decisions) if isinstance(result, str) else result

    return method


_SPECIAL_METHODS = ("eq", "ne", "lt", "le", "gt", "ge", "contains", "len", "add", "getitem")
for _name in [*(f"__{each}__" for each in _SPECIAL_METHODS), *dir(str)]:
    if _name.strip("_") in _SPECIAL_METHODS or not _name.startswith(("_", "maketrans")):
        setattr(WatchedText, _name, _watched_method(_name))
for _representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
    _representer.add_representer(WatchedText, lambda out, x: out.represent_str(str.__str__(x)))


def has_flags(items: object, field: str | None) -> bool:
    """Whether a loop's items, or a field of theirs, are known to be bools."""
    values = items if isinstance(items, list | tuple) else []
    return any(isinstance(x.get(field) if isinstance(x, dict) else x, bool) for x in values)


def _shown(value: object) -> str:
    text = Text.of(value)
    return str(text) if text.refs else repr(value)


def _is_about_placeholder(text: str, other: object) -> bool:
    if Text.of(other).refs:
        return text == other
    return not is_literal_text(str(other))
