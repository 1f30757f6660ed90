"""A step's node selector, tolerations and affinity, with what its GPU type adds to them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from kfp_resources.engines import guards
from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.kubernetes import whole_field
from kfp_resources.sizes.mark import PRODUCT_LABEL, Mark, nodes_with
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp1.literals import PATCHED_INTEGERS
from kfp_resources.trace.kfp1.pod_patch import PodPatch
from kfp_resources.trace.kfp1.values import JsonObject, is_run_time


class PodPlacement:
    """Each method moves what it must into the patch, and returns what stays in the template."""

    def __init__(self, patch: PodPatch, asked: Mark) -> None:
        self._patch = patch
        self._asked = asked
        if asked.gpu_types:
            check = partial(nodes_with, types=asked.gpu_types)
            self._gpu_type = patch.checked_text(asked.gpu_type, "gpu_type", check)
            patch.writer.require_one_of(self._gpu_type, asked.gpu_types)

    def node_selector(self, own: dict[object, object]) -> dict[object, object]:
        # A template's selector would replace the workflow's, where a patch's adds to it.
        added: dict[object, object] = {k: quantity(v) for k, v in self._asked.node_selector.items()}
        selectors = {name: dict(x.node_selector) for name, x in self._asked.gpu_types.items()}
        others: list[Mapping[Any, object]] = [added, *selectors.values()]
        for each in others:
            _refuse_clash(own, each)
        # Where a policy names no types, a run-time one is this label's value.
        is_type = not selectors and any(quantity(added.get(PRODUCT_LABEL, "")).refs())
        product = added.pop(PRODUCT_LABEL) if is_type else None
        patched: dict[object, object] = {}
        literal = {}
        for key, value in (own | added).items():
            if is_run_time([key, value]):
                label = self._patch.text(key, "node selector key", guards.LABEL_KEY)
                name = f"node selector {Text.of(key)}"
                patched[label] = self._patch.text(value, name, guards.LABEL_VALUE)
            else:
                literal[key] = value
        writer = self._patch.writer
        if product is not None:
            text = self._patch.checked_text(product, "gpu_type", guards.LABEL_VALUE.check)
            patched[writer.label_unless_empty(PRODUCT_LABEL, text, bool(patched))] = None
        elif any(selectors.values()):
            patched[writer.more(self._gpu_type, selectors, bool(patched))] = None
        if patched:
            self._patch.spec["nodeSelector"] = patched
        return literal

    def tolerations(self, own: list[JsonObject]) -> list[JsonObject] | None:
        """A patch replaces tolerations whole, so if one of them moves there, all do."""
        known = [*own, *_further(self._asked.tolerations, own)]
        by_type = {
            name: _further(placement.tolerations, known)
            for name, placement in self._asked.gpu_types.items()
        }
        if not self._guard_integers(known) and not any(by_type.values()):
            return known
        moved: Any = self._patch.escaped(known)
        if any(by_type.values()):
            moved.append(self._patch.writer.more(self._gpu_type, by_type, bool(known)))
        self._patch.spec["tolerations"] = moved
        return None

    def affinity(self, own: JsonObject) -> JsonObject | None:
        """Run-time text can stay in the template, where a value cannot change the structure."""
        if not self._guard_integers(own):
            return own
        self._patch.spec["affinity"] = self._patch.escaped(own)
        return None

    def _guard_integers(self, value: object) -> bool:
        """Gives each run-time integer its tag, and says whether there were any."""
        integers = list(_run_time_integers(value))
        for holder, name in integers:
            holder[name] = self._patch.integer(holder[name], whole_field(PATCHED_INTEGERS[name]))
        return bool(integers)


def _refuse_clash(own: Mapping[object, object], added: Mapping[Any, object]) -> None:
    for key in own.keys() & added.keys():
        if (first := str(quantity(own[key]))) != (second := str(quantity(added[key]))):
            raise ResourceError(
                f"it is {first} by KFP's setter, but {second} by set_resources or the GPU type",
                "Set it once",
                field=f"node selector {Text.of(key)}",
            )


def _further(wanted: Sequence[Mapping[str, object]], own: list[JsonObject]) -> list[JsonObject]:
    literal = [each for each in own if not is_run_time(each)]  # A run-time value equals anything.
    return [dict(each) for each in wanted if each not in literal]


def _run_time_integers(value: object) -> Iterator[tuple[JsonObject, str]]:
    """The mapping and the key that hold each run-time integer of tolerations or an affinity."""
    if isinstance(value, dict):
        yield from ((value, key) for key in PATCHED_INTEGERS if is_run_time(value.get(key)))
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _run_time_integers(item)
