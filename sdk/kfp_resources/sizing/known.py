"""Tries a formula on the values that are known before the run, such as defaults."""

from __future__ import annotations

from collections.abc import Callable

from kfp_resources.errors import ResourceError
from kfp_resources.sizing.terms import Flag, Lookup, Operand, Term, TextTerm, Values, nodes
from kfp_resources.sizing.text import Ref, Text

Known = Callable[[Ref], list[str]]
"""Gives the values that a reference is known to take: a default, or a literal loop's items."""


def check_known(
    term: Term | TextTerm, known: Known, read_whole: Callable[[Values], object] | None = None
) -> None:
    """Reads each value that every run reads. One in a branch may never be needed.

    Args:
        read_whole: How to read the term, if it is a single value.
    """
    for node in nodes(term, only_certain=True):
        if isinstance(node, Operand):
            _try(node.text, read_whole or node.evaluate, known)
        elif isinstance(node, Lookup):
            _try(node.key, node.pick, known)
        elif isinstance(node, Flag):
            _try(node.text, node.holds, known)


def _try(text: Text, read: Callable[[Values], object], known: Known) -> None:
    for row in zip(*map(known, text.refs), strict=False):
        try:
            read({ref.name: value for ref, value in zip(text.refs, row, strict=True)})
        except ResourceError as error:
            problem = f"{error.problem} (from {', '.join(map(str, text.refs))})"
            raise ResourceError(problem, error.remedy) from None
