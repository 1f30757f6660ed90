"""Points to `quantity` when a bare run-time value is used in arithmetic."""

from __future__ import annotations

from typing import Any

from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.formula import Formula
from kfp_resources.sizing.text import Text
from kfp_resources.swaps import Swap

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv")


def swaps(run_time_class: type) -> list[Swap]:
    """For KFP's class of run-time values, where Python would only say "unsupported operand"."""
    names = [f"__{side}{operator}__" for operator in _OPERATORS for side in ("", "r")]
    return [(run_time_class, name, _refuse) for name in names]


def _refuse(value: object, other: object) -> Any:
    if isinstance(other, Formula):
        return NotImplemented  # The formula takes it from here.
    raise ResourceError(
        f"{Text.of(value)} has no value until the run, so Python cannot compute with it",
        'Start a formula, as in quantity(value) * 2, or write an f-string, as in f"{value}Gi"',
    )
