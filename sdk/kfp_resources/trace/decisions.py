"""Finds where Python decides on a run-time value, which has no value while a pipeline compiles.

Python asks such a value for its truth, its hash or its text. Only the user's own code is judged,
and each question is answered as stock KFP would, so that the pipeline's function runs to its end.
Where the source cannot be read, as with ``exec``, a search for a run-time key counts as a decision
unless that value was stored as a key before.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, ClassVar, NamedTuple

import yaml

from kfp_resources.errors import EarlyDecision, ResourceError
from kfp_resources.sizes.formula import DictField, Formula
from kfp_resources.sizes.text import Text, comparison_parts
from kfp_resources.trace.lines import Line, is_users, users_frame
from kfp_resources.trace.patches import Swap

IsFlag = Callable[[Any, Mapping[str, object]], bool]
"""Tells whether a run-time value is a bool, given the default of each pipeline parameter."""

_BRANCH = "Join conditions with &, | and ~. To skip a step, use KFP's dsl.Condition or dsl.If"
# On a placeholder these do nothing, or else they break it.
_EDITS = re.compile("lower|upper|title|capitalize|casefold|replace|remove|split|partition|getitem")
_ABOUT_PLACEHOLDERS = re.compile(r"\{\\?\{|\}\\?\}|pipelineparam|channel:")
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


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
        self._stored: set[str] = set()  # The values that the user has made keys or members.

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
            (WatchedText, "decisions", self),
            *((each, "__bool__", truth) for each in (classes[0], comparison_class)),
            *((x, "__hash__", watched_hash(x.__hash__)) for x in (*classes, Formula, DictField)),
            *((each, "__str__", watched_text(each.__str__)) for each in classes),
        ]

    def check_key(self, value: object, caller: FrameType) -> None:
        """A value may be kept in a set or a dict, but not looked for among literals."""
        if not (frame := users_frame(caller)):
            return
        if not (line := Line(frame)).is_searching():
            self._stored.add(repr(value))
        elif table := line.table_searched_for(value, may_guess=repr(value) not in self._stored):
            key = _shown(value)
            remedy = f"For a dict, write lookup({key}, {table}, default=...)"
            self._keep(line, f"`{key} in {table}`", f"{remedy}, or else when({key} == ..., a, b)")

    def check_text(self, text: Text, method: str, other: object, line: Line) -> None:
        """Judges a test or an edit of text, by the name of str's method and its first argument."""
        if text.refs and _depends_on_the_run(text, method, other):
            name = text.refs[0]
            remedy = f"Write when({name} == '...', a, b) or lookup({name}, {{...}})"
            remedy += ", which match the whole text, or work on it in a step"
            self._keep(line, f"on the text of `{name}`", remedy)

    def _check_truth(self, tested: object, line: Line) -> None:
        if not (parts := comparison_parts(tested)):
            if self._is_flag(tested, self._defaults):
                self._keep_choice(line, _shown(tested))
            return
        operator, left, right = parts
        is_itself = operator == "==" and _shown(left) == _shown(right)  # As a set asks on a hit.
        if is_itself or (operator == "!=" and right is None) or line.hands_to_kfp(tested):
            return
        condition = f"{_shown(left)} {operator} {_shown(right)}"
        if right is None:
            self._keep(line, f"`{condition}`", "To ask whether it was given, write `is None`")
        else:
            self._keep_choice(line, condition, _shown(left))

    def _text(self, placeholder: str, line: Line) -> str:
        # Only the source shows the use of a longer f-string, or what a regular expression reads.
        for text, method, other in line.tests_of_text():
            if isinstance(other, str | tuple):
                self.check_text(text, method, other, line)
        # Data goes on to libraries, and some of those go by a value's exact type.
        return placeholder if line.source.makes_data else WatchedText(placeholder)

    def _keep_choice(self, line: Line, condition: str, value: str = "") -> None:
        remedy = f"Write when({condition}, {line.branches()})"
        if value and line.calls("min", "max"):
            remedy = f"Write quantity({value}).clamp(low, high), or when({condition}, a, b)"
        elif value and " == " in condition:
            remedy += f", or lookup({value}, {{...}}, default=...)"
        self._keep(line, f"`{condition}`", f"{remedy}. {_BRANCH}")

    def _keep(self, line: Line, subject: str, remedy: str) -> None:
        self._found.setdefault(str(line), _Decision(subject, remedy))


class WatchedText(str):
    """What ``str(value)`` and ``f"{value}"`` give: KFP's placeholder, which tells of its tests."""

    __slots__ = ()
    decisions: ClassVar[Decisions | None] = None  # Set while a pipeline's function runs.

    def __hash__(self) -> int:
        if self.decisions:
            self.decisions.check_key(self, sys._getframe(1))
        return super().__hash__()

    def __bool__(self) -> bool:
        return str.__len__(self) > 0

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)

    def __add__(self, end: str) -> WatchedText:
        return WatchedText(str.__add__(self, end)) if isinstance(end, str) else NotImplemented

    def __radd__(self, start: str) -> WatchedText:
        return WatchedText(str.__add__(start, self)) if isinstance(start, str) else NotImplemented


def _watched_method(name: str) -> Callable[..., object]:
    """One of str's methods. A bool or a number is a decision, and text is watched in its turn."""

    def method(text: WatchedText, *args: object, **kwargs: object) -> object:
        result, caller = getattr(str, name)(text, *args, **kwargs), sys._getframe(1)
        if not text.decisions or not is_users(caller):
            return result
        line = Line(caller)
        if name in _COMPARISONS and line.operation != "COMPARE_OP":  # A list is searched or sorted.
            text.decisions.check_key(text, caller)
        elif isinstance(result, int) or _EDITS.search(name):
            text.decisions.check_text(Text.of(text), name, args[0] if args else "", line)
        return WatchedText(result) if isinstance(result, str) else result

    return method


_METHODS = [name for name in dir(str) if not name.startswith(("_", "maketrans"))]
for _name in (*_METHODS, *_COMPARISONS, "__contains__", "__len__", "__getitem__"):
    setattr(WatchedText, _name, _watched_method(_name))
# A dumper that was given a representer before this import has its own copy of the plain ones.
for _owner in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
    _owner.add_multi_representer(WatchedText, lambda out, x: out.represent_data(str.__str__(x)))


def _depends_on_the_run(text: Text, method: str, other: object) -> bool:
    """Whether a value could change the answer. ``f"gs://{x}".startswith("gs:")`` always holds."""
    if isinstance(other, tuple):  # Any one of several.
        known = "".join(part if isinstance(part, str) else "\0" for part in text.parts)
        holds = method.endswith("with") and getattr(known, method)(other)
        return not holds and any(_depends_on_the_run(text, method, each) for each in other)
    if Text.of(other).refs:
        return method in ("__eq__", "__ne__") and Text.of(other) != text
    if _ABOUT_PLACEHOLDERS.search(word := str(other)):  # Code may ask whether it is a placeholder.
        return False
    literals = [part for part in text.parts if isinstance(part, str)]
    start, end = (x if isinstance(x, str) else "" for x in (text.parts[0], text.parts[-1]))
    match method:
        case "startswith":
            return word != start and word.startswith(start)
        case "endswith":
            return word != end and word.endswith(end)
        case "__eq__" | "__ne__":
            return word.startswith(start) and word.endswith(end)
        case "__contains__":
            return not any(word in each for each in literals)
        case "search":
            return not any(re.search(word, each) for each in literals)
    return not literals


def has_flags(items: object, field: str | None) -> bool:
    """Whether a loop's items, or a field of theirs, are known to be bools."""
    values = items if isinstance(items, list | tuple) else []
    return any(isinstance(x.get(field) if isinstance(x, dict) else x, bool) for x in values)


def _shown(value: object) -> str:
    text = Text.of(value)
    return str(text) if text.refs else repr(value)
