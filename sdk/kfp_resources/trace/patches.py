"""What both KFPs need patched, and the means to do it.

KFP's run-time values have no value while a pipeline compiles. We give them Python's operators:
``&``, ``|``, ``~`` and ``["field"]`` start a formula, and arithmetic and ``len`` are refused.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from kfp_resources.errors import ResourceError, TypeMismatch
from kfp_resources.sizes.formula import DictField, Formula, condition, dict_field
from kfp_resources.sizes.text import Text
from kfp_resources.trace.installed import required_kfp
from kfp_resources.trace.lines import Line, is_users

# An owner, the name of one of its attributes, and what stands there during a compile.
Swap = tuple[Any, str, Any]

# KFP keeps the pipeline that is being built in globals, and our swaps are process-wide too.
LOCK = threading.RLock()

_ABSENT = object()


@contextmanager
def swapped(swaps: Iterable[Swap]) -> Iterator[None]:
    """Puts each replacement in place, and always puts back what was there."""
    originals = []
    try:
        for owner, name, replacement in swaps:
            originals.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, replacement)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def find(module: str, *attributes: str) -> Any:
    """The first attribute of a module of KFP, or the module, after checking the others on it."""
    try:
        found = importlib.import_module(f"kfp.{module}")
        found = getattr(found, attributes[0]) if attributes else found
        for attribute in attributes[1:]:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        problem = f"the installed kfp is not one that this package can extend ({error})"
        raise ResourceError(problem, f"Install {required_kfp()}") from error
    return found


_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_SHOWING = ("print", "debug", "info", "warning")
_CONVERSIONS = ("int", "float", "index", "neg", "abs", "round")
_JOINS = {
    "__and__": lambda left, right: condition(left) & right,
    "__or__": lambda left, right: condition(left) | right,
    "__invert__": lambda value: ~condition(value),
}


def swaps(run_time_class: Any) -> list[Swap]:
    """The methods to give KFP's class of run-time values."""
    comparison_class = type(run_time_class.__gt__(None, None))
    names = [*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_CONVERSIONS]
    return [
        *((run_time_class, f"__{name}__", _refuse_arithmetic) for name in names),
        (run_time_class, "__getitem__", dict_field),
        (Formula, "__str__", lambda formula: formula_as_text(formula, sys._getframe(1))),
        *((owner, "__len__", _refuse_length) for owner in (run_time_class, DictField)),
        *(
            (owner, name, method)
            for owner in (run_time_class, comparison_class)
            for name, method in _JOINS.items()
        ),
    ]


def formula_as_text(formula: Formula, caller: FrameType) -> str:
    """``str(formula)`` describes it. That may be shown, but must not pass for its value."""
    if is_users(caller) and formula.has_refs:
        line = Line(caller)
        if line.calls("str") and not line.calls(*_SHOWING):
            problem = f"str() gives the formula {formula!r} as it is written, and not its value"
            raise ResourceError(problem, "Pass the formula itself, or show it with repr()")
    return repr(formula)


def _refuse_arithmetic(value: object, other: object = None) -> Any:
    if isinstance(other, Formula):
        return NotImplemented  # The formula takes it from here.
    raise TypeMismatch(
        f"{Text.of(value)} has no value until the run, so Python cannot compute with it",
        'Start a formula, as in quantity(value) * 2, or write an f-string, as in f"{value}Gi"',
    )


def _refuse_length(value: object) -> int:
    if not is_users(sys._getframe(1)):  # The library's own call is what has to be explained.
        raise TypeError(f"object of type {type(value).__name__!r} has no len()")
    name = Text.of(value)
    raise TypeMismatch(
        f"{name} has no value until the run, so len() cannot count it",
        f"Write length_of({name}), which is a formula, as in length_of({name}) * '1Gi'",
    )
