"""What a formula may come to once its choices are made."""

from __future__ import annotations

from collections.abc import Callable

from kfp_resources.errors import ResourceError
from kfp_resources.sizing import grammar
from kfp_resources.sizing.formula import LOOKUP, SAME_TEXT, VALUE, WHEN, Formula, quantity


def outcomes(formula: Formula) -> list[Formula]:
    """The branches at the ends of nested choices. Any other formula is its own one outcome."""
    return [each for branch in formula.branches for each in outcomes(branch)] or [formula]


def map_outcomes(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """The same choices, with each outcome changed."""
    if not formula.branches:
        return change(formula)
    arguments = list(formula.arguments)
    for i in range(1, len(arguments), 2 if formula.operator == LOOKUP else 1):
        if (branch := arguments[i]) is not None:
            arguments[i] = map_outcomes(branch, change)
    return Formula(formula.operator, tuple(arguments))


def is_plain(formula: Formula) -> bool:
    """Whether it only picks values as they are, with no arithmetic and no ``unit=``."""
    return all(each.operator == VALUE and not each.unit for each in outcomes(formula))


def is_text(formula: Formula) -> bool:
    """Whether it may come to a literal that is no quantity, such as ``h100``."""
    literals = (x.text for x in outcomes(formula) if x.operator == VALUE and not x.text.refs)
    return not all(grammar.ANY.accepts(str(text)) for text in literals)


def require_text(formula: Formula) -> Formula:
    """Refuses arithmetic where text goes."""
    if not is_plain(formula):
        remedy = "Write text, pass a run-time value, or choose with when() or lookup()"
        raise ResourceError(f"the formula {formula!s} is not text", remedy)
    return formula


def same_text(left: Formula, right: Formula) -> Formula:
    """The condition that two formulas give the same text. A choice is scored 1 where it does."""
    if not require_text(left).branches and not require_text(right).branches:
        return Formula(SAME_TEXT, (left, right))
    choice, other = (left, right) if left.branches else (right, left)
    one, zero = quantity(1), quantity(0)
    return one == map_outcomes(choice, lambda x: Formula(WHEN, (same_text(x, other), one, zero)))
