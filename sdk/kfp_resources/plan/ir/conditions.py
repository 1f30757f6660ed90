"""The CEL that KFP writes for ``dsl.If``, ``dsl.Elif`` and ``dsl.Else``."""

from __future__ import annotations

import json
import re

from kfp_resources.errors import ResourceError
from kfp_resources.plan.ir.inputs import find_input
from kfp_resources.plan.tasks import Comparison
from kfp_resources.plan.values import Scope, is_unknown
from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.text import Unknown

_INPUT = r"inputs\.parameter_values\['([^']+)'\]"
_LITERAL = r"""'[^']*'|"(?:\\.|[^"\\])*"|true|false|-?[0-9][-+.e0-9]*"""
_OPERAND = rf"(?:(?:int|double)\()*(?:{_INPUT}|{_LITERAL})\)*"
_COMPARISON = re.compile(
    rf"(?P<not>!\()?(?P<left>{_OPERAND}) (?P<sign>[=!<>]=|[<>]) (?P<right>{_OPERAND})(?: && |$)"
)


def decide(condition: str, inputs: Scope, needed: bool) -> bool | Unknown:
    """Whether a condition holds, or its text if only the run will tell."""
    verdicts = []
    for comparison in _parts(condition):
        verdicts.append(_holds(comparison, inputs, needed))
        if verdicts[-1] is False:
            return False
    if verdicts and None not in verdicts:
        return True
    bare = re.sub(rf"int\(({_INPUT})\)", r"\1", condition)
    return Unknown(re.sub(_INPUT, lambda match: find_input(inputs, match[1]).name, bare))


def comparisons(condition: str) -> list[Comparison]:
    """The parts of a condition that compare a value with a literal."""
    return [
        Comparison(
            part["left"], part["sign"], _operand(part["right"], {}, False), bool(part["not"])
        )
        for part in _parts(condition)
        if not re.search(_INPUT, part["right"])
    ]


def _parts(condition: str) -> list[re.Match[str]]:
    """The comparisons that a condition joins; none if it holds anything else."""
    parts = list(_COMPARISON.finditer(condition))
    return parts if "".join(part[0] for part in parts) == condition else []


def _holds(comparison: re.Match[str], inputs: Scope, needed: bool) -> bool | None:
    sides = [_operand(comparison[side], inputs, needed) for side in ("left", "right")]
    if is_unknown(sides):
        return None
    try:
        return COMPARISONS[comparison["sign"]](*sides) != bool(comparison["not"])
    except TypeError:
        problem = f"its condition cannot compare {sides[0]!r} with {sides[1]!r}"
        raise ResourceError(problem, "Give both the same type") from None


def _operand(text: str, inputs: Scope, needed: bool) -> object:
    bare = re.sub(r"^((int|double)\()+|\)+$", "", text)
    if match := re.fullmatch(_INPUT, bare):
        value = find_input(inputs, match[1]).data(needed)
        return int(value) if isinstance(value, float) and "int(" in text else value
    return bare[1:-1] if bare.startswith("'") else json.loads(bare)
