"""A name for each step that stays the same across runs, loop items and unrelated edits.

Histories and sizes files hold these names, so the digest and what goes into it must not change.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter

from kfp_resources.package.model import Call
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.text import Ref, Text


def identities(calls: Sequence[Call]) -> dict[str, list[str]]:
    """By KFP's name for each step: its identity, and then those of its other spellings.

    It is the component's name. Steps that share a component add their display name or a digest of
    their arguments, so that no size moves to another step when one is put in front.

    >>> identities([Call("load", "Load"), Call("fit", "fit", "Small"),
    ...             Call("fit-2", "fit", arguments={"depth": 9})])
    {'load': ['load'], 'fit': ['fit-small'], 'fit-2': ['fit-6c9511']}
    """
    by_name = {call.name: call for call in calls}
    uses = Counter(_slug(call.component) for call in calls)
    other_uses = Counter(call.other_component for call in calls if call.other_component)
    found: dict[str, list[str]] = {}

    def source(ref: Ref) -> str:
        """A run-time value, such as ``load.rows``, with none of KFP's numbers in it."""
        step, dot, port = str(ref).partition(".")
        producer = found[step][0] if step in found else step
        return re.sub("loop-item-param-[0-9]+", "item", producer + dot + port)

    def among_others(call: Call, name: str) -> list[str]:
        shown = _slug(call.display_name or "")
        if shown not in ("", name, call.name) and not Text.of(call.display_name).refs:
            return [f"{name}-{shown}"]
        written = (_written(each, source) for each in (call.arguments, *call.other_spellings))
        return [f"{name}-{hashlib.sha256(repr(each).encode()).hexdigest()[:6]}" for each in written]

    for call in _producers_first(by_name):
        name = _slug(call.component)
        found[call.name] = [name] if uses[name] == 1 else among_others(call, name)
        if other_uses[call.other_component] > uses[call.other_component]:
            found[call.name] += among_others(call, call.other_component)
    return found


def _producers_first(calls: Mapping[str, Call]) -> list[Call]:
    """A package lists its steps by name, and a digest needs the identities of the producers."""
    producers = {}
    for name, call in calls.items():
        outputs = [str(ref).split(".") for ref in _refs(call.arguments)]
        producers[name] = {step for step, *port in outputs if port and step in calls} - {name}
    return [calls[name] for name in TopologicalSorter(producers).static_order()]


def _refs(value: object) -> list[Ref]:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [ref for item in items for ref in _refs(item)]
    return list(quantity(value).refs())


def _written(value: object, source: Callable[[Ref], str]) -> object:
    if isinstance(value, Mapping):
        return sorted((str(key), repr(_written(item, source))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_written(item, source) for item in value]
    return (value if isinstance(value, Formula) else Text.of(value)).to_data(source)


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")
