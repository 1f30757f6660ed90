"""A pipeline's nesting of groups and steps, and which run-time values each step can use."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from kfp import dsl

from kfp_resources.errors import ResourceError, quote
from kfp_resources.trace.kfp1 import v2_compatible
from kfp_resources.trace.kfp1.loops import Loop, loop_of
from kfp_resources.trace.kfp1.values import ValueSource, is_run_time

Node = Any  # One of KFP's ops or groups.


class Tree:
    """Looks things up in a pipeline whose function has run.

    Args:
        defaults: Each pipeline parameter's default, or None.
    """

    def __init__(self, pipeline: Any, defaults: Mapping[str, str | None], v2: bool) -> None:
        self.root: Node = pipeline.groups[0]
        self.ops: Mapping[str, Node] = pipeline.ops
        self.groups: list[Node] = []
        self.parents: dict[Node, Node] = {}
        self._defaults = defaults
        self.v2 = v2
        self._visit(self.root)
        self._items = {item for loop in map(loop_of, self.groups) if loop for item in loop.fields}

    def ancestors(self, node: Node) -> Iterator[Node]:
        """The groups around a node, innermost first. An exit task has none."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_parameter(self, source: ValueSource) -> bool:
        return not source.step and source not in self._items

    def producer(self, source: ValueSource) -> Node | None:
        """The step that has this output; None for a parameter or a loop item."""
        if not source.step or source in self._items:
            return None
        if source.step not in self.ops:
            raise ResourceError(f"{source} comes from a step that is not in this pipeline")
        return self.ops[source.step]

    def check_use(self, op: Node, source: ValueSource) -> None:
        """Refuses a value that cannot reach a step."""
        if op not in self.parents and not self.is_parameter(source):
            raise ResourceError(
                f"an exit task cannot use {source}, since it runs whether or not that exists",
                "Use a pipeline parameter or a literal",
            )
        if source in self._items:
            self.loop_for(op, source)

    def check_size(self, op: Node, source: ValueSource) -> None:
        """Refuses a value that is not one size for this step."""
        self.check_use(op, source)
        producer = self.producer(source)
        if producer is None:
            return
        self._check_not_artifact(producer, source)
        around = set(self.ancestors(op))
        for group in self.ancestors(producer):
            if group not in around and loop_of(group):
                raise ResourceError(
                    f"{source} is made inside a loop, so outside it there is no single value",
                    "Move this step into the loop, or the producer out of it",
                )
            if group not in around and group.type == "condition":
                raise ResourceError(
                    f"{source} is made inside a Condition, so outside it there may be no value",
                    "Move this step into the Condition, or the producer out of it",
                )

    def loop_for(self, node: Node, item: ValueSource) -> Node:
        """The loop around a node that an item or an item's field belongs to."""
        for group in (node, *self.ancestors(node)):
            if (loop := loop_of(group)) and item in loop.fields:
                return group
        raise ResourceError(
            f"the loop item {item} is used outside its loop", "Move the step into the loop"
        )

    def known_values(self, op: Node, source: ValueSource) -> list[str]:
        """What a value is known to be before the run: a default, or a literal loop's items."""
        if source not in self._items:
            default = None if source.step else self._defaults.get(source.name)
            return [str(default)] if default else []
        for group in self.ancestors(op):
            if group.type == "condition":  # It may skip the items that would be refused.
                break
            if (loop := loop_of(group)) and source in loop.fields:
                values = literal_values(loop, source)
                return [v if isinstance(v, str) else json.dumps(v, default=str) for v in values]
        return []

    def _visit(self, group: Node) -> None:
        self.groups.append(group)
        self.parents.update(dict.fromkeys((*group.ops, *group.groups), group))
        for inner in group.groups:
            self._visit(inner)

    def _check_not_artifact(self, producer: Node, source: ValueSource) -> None:
        if isinstance(producer, dsl.ResourceOp):
            return
        outputs = producer.outputs.values()
        declared = next((each.param_type for each in outputs if each.name == source.name), None)
        if self.v2:
            is_artifact = not v2_compatible.is_parameter_type(declared)
        else:
            is_artifact = v2_compatible.type_name(declared) in v2_compatible.ARTIFACT_TYPES
        if is_artifact:
            why = f"has the type {declared}" if declared else "has no type in v2-compatible mode"
            raise ResourceError(
                f"{source} {why}, so it is an artifact and not a value",
                "Declare it as String, Integer or Float, or measure it with size_of()",
            )


def literal_values(loop: Loop, item: ValueSource) -> list[Any]:
    """What an item, or a field of it, is in each round of a literal loop."""
    if isinstance(loop.over, ValueSource):
        return []
    key = loop.fields[item]
    for each in loop.over:
        if key is not None and not (isinstance(each, dict) and key in each):
            raise ResourceError(f"the loop item {quote(each)} has no field {key!r}", "Add it")
    values = [each if key is None else each[key] for each in loop.over]
    return [value for value in values if not is_run_time(value)]
