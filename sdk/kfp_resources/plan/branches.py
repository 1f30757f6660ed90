"""Tells when two undecided conditions cannot both hold, as with ``dsl.If`` and ``dsl.Else``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from kfp_resources.sizing.formula import COMPARISONS


class Comparison(NamedTuple):
    """A run-time value against a literal. Within a DAG, the same `subject` is the same value."""

    subject: str
    sign: str
    literal: Any
    is_negated: bool = False

    def holds(self, value: object) -> bool:
        return COMPARISONS[self.sign](value, self.literal) != self.is_negated


def contradict(comparisons: Iterable[Comparison]) -> bool:
    """Whether no values can make all the comparisons hold.

    >>> contradict([Comparison("n", ">", 30), Comparison("n", "<=", 30)])
    True
    """
    by_subject = defaultdict(list)
    for each in comparisons:
        is_text = isinstance(each.literal, str)
        if not is_text or each.sign in ("==", "!="):
            by_subject[each.subject, is_text].append(each)
    return any(
        not any(all(each.holds(value) for each in group) for value in _samples(group))
        for group in by_subject.values()
    )


def _samples(comparisons: list[Comparison]) -> list[object]:
    """Each literal, and a value from each gap between and around them."""
    literals = sorted(each.literal for each in comparisons)
    if isinstance(literals[0], str):
        return [*literals, None]
    between = [(low + high) / 2 for low, high in pairwise(literals)]
    return [*literals, *between, float("-inf"), float("inf")]
