"""A name for each step that stays the same across runs, loop items and unrelated edits."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.text import Ref, Text


class StepCall(NamedTuple):
    """One call of a component.

    Attributes:
        name: KFP's name for the step. It numbers repeated components in the order of their calls.
        component: That name without the number.
        arguments: Whatever it is called with, as plain data that may hold run-time values.
    """

    name: str
    component: str
    display_name: str | None = None
    arguments: object = None


def identities(calls: Iterable[StepCall]) -> dict[str, str]:
    """Each step's identity, by KFP's name for it. Give the calls in the order they were made.

    It is the component's name. Steps that share a component add their display name or a digest of
    their arguments, so that no size moves to another step when one is put in front.

    >>> identities([StepCall("load", "Load"), StepCall("fit", "fit", "Small"),
    ...             StepCall("fit-2", "fit", arguments={"depth": 9})])
    {'load': 'load', 'fit': 'fit-small', 'fit-2': 'fit-6c9511'}
    """
    calls = list(calls)
    uses = Counter(_slug(call.component) for call in calls)
    found: dict[str, str] = {}
    for call in calls:
        name, shown = _slug(call.component), _slug(call.display_name or "")
        if uses[name] == 1:
            found[call.name] = name
        elif shown not in ("", name, call.name) and not Text.of(call.display_name).refs:
            found[call.name] = f"{name}-{shown}"
        else:
            written = repr(_written(call.arguments, found)).encode()
            found[call.name] = f"{name}-{hashlib.sha256(written).hexdigest()[:6]}"
    return found


def _written(value: object, found: Mapping[str, str]) -> object:
    """Arguments with none of KFP's numbers in them."""
    if isinstance(value, Mapping):
        return sorted((str(key), repr(_written(item, found))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_written(item, found) for item in value]

    def source(ref: Ref) -> str:
        step, dot, port = str(ref).partition(".")
        return re.sub("loop-item-param-[0-9]+", "item", found.get(step, step) + dot + port)

    return (value if isinstance(value, Formula) else Text.of(value)).to_data(source)


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")
