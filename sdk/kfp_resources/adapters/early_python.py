"""Catches Python that computes or decides with a run-time value, before the run has one."""

from __future__ import annotations

import sys
import warnings
from types import FrameType
from typing import Any

from kfp_resources.adapters.swaps import Swap
from kfp_resources.errors import EarlyDecisionWarning, TypeMismatch
from kfp_resources.sizing.formula import Formula
from kfp_resources.sizing.text import Text

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_CONVERSIONS = ("int", "float", "index", "neg", "abs", "round")
# These compare run-time values for their own bookkeeping, and so does Python on their behalf.
_LIBRARIES = sys.stdlib_module_names | {"kfp", "kfp_resources", "kubernetes", "torchx", "yaml"}


def swaps(run_time_class: Any, warned: set[tuple[str, int]] | None = None) -> list[Swap]:
    """The methods to give KFP's class of run-time values while a pipeline function runs.

    Args:
        warned: The files and lines that have had their warning. KFP 2 may run a function twice.
    """
    places = set() if warned is None else warned

    def decide(tested: object) -> bool:
        _warn_of_decision(tested, sys._getframe(1), places)
        return True  # As in stock KFP.

    comparison_class = type(run_time_class.__gt__(None, None))
    names = [*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_CONVERSIONS]
    return [
        *((run_time_class, f"__{name}__", _refuse_arithmetic) for name in names),
        (run_time_class, "__bool__", decide),
        (comparison_class, "__bool__", decide),
    ]


def _refuse_arithmetic(value: object, other: object = None) -> Any:
    if isinstance(other, Formula):
        return NotImplemented  # The formula takes it from here.
    raise TypeMismatch(
        f"{Text.of(value)} has no value until the run, so Python cannot compute with it",
        'Start a formula, as in quantity(value) * 2, or write an f-string, as in f"{value}Gi"',
    )


def _warn_of_decision(tested: object, caller: FrameType, warned: set[tuple[str, int]]) -> None:
    place = caller.f_code.co_filename, caller.f_lineno
    package = caller.f_globals.get("__name__", "").partition(".")[0]
    if package not in _LIBRARIES and place not in warned:
        warned.add(place)
        warnings.warn(
            f"{place[0]}, line {place[1]}: Python takes"
            f" {_describe(tested)} to be true while compiling, whatever the run's value is."
            " Bound a size with quantity(value).clamp(low, high), or branch with KFP's"
            " dsl.Condition or dsl.If.",
            EarlyDecisionWarning,
            stacklevel=3,
        )


def _describe(tested: Any) -> str:
    """A run-time value, or one of KFP's comparisons: a tuple in KFP 1.8, a dataclass in KFP 2."""
    if isinstance(tested, tuple):
        operator, left, right = tested
    elif "left_operand" in vars(tested):
        operator, left, right = tested.operator, tested.left_operand, tested.right_operand
    else:
        return f"`{_operand(tested)}`"
    return f"`{_operand(left)} {operator} {_operand(right)}`"


def _operand(value: object) -> str:
    text = Text.of(value)
    return str(text) if text.refs else repr(value)
