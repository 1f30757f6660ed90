"""A pipeline's run-time values, which KFP calls channels, and which of them a task can use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kfp import dsl

from kfp_resources.errors import ResourceError, quote
from kfp_resources.pod.sizing_step import as_text
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp2 import private

_TYPES = private.pb.ParameterType
_PLACEHOLDER = re.compile(r"\{\{channel:task=(?P<task>[^;]*);name=(?P<name>[^;]*);")
_PYTHON_TYPES = {
    _TYPES.STRING: str,
    _TYPES.NUMBER_INTEGER: int,
    _TYPES.NUMBER_DOUBLE: float,
    _TYPES.BOOLEAN: bool,
}
_NOT_SIZES = {_TYPES.BOOLEAN: "a bool", _TYPES.LIST: "a list", _TYPES.STRUCT: "a dict"}


class Operand(NamedTuple):
    """What is known of a run-time value, once KFP's own objects are gone.

    Attributes:
        type: The type to declare for it.
        holds: The Python types that it may have; none if that is not known.
        field: Its key, if it is a field of a loop item.
    """

    type: Any
    is_optional: bool
    holds: frozenset[type]
    field: str


def groups_around(task: Any) -> Iterator[Any]:
    """Innermost first, and without the pipeline itself. An exit task has none."""
    group = None if private.is_exit_task(task) else task.parent_task_group
    while group and not group.is_root:
        yield group
        group = group.parent_task_group


def loops_in(pipeline: Any) -> list[Any]:
    return [g for g in private.all_groups(pipeline.groups[0]) if isinstance(g, dsl.ParallelFor)]


def item_of(channel: Any) -> Any:
    """The loop item that a channel is, or is a field of; None if it has none."""
    if isinstance(channel, private.LoopField):
        return channel.loop_argument
    return channel if isinstance(channel, private.LoopItem) else None


def give(task: Any, name: str, channel: Any) -> None:
    """Makes a channel an input of a task. `wiring` brings it through the groups around it."""
    task.inputs[name] = channel
    # KFP takes the output of a OneOf or a Collected out of its group only if it is listed here.
    if channel.task_name and not any(each is channel for each in task.channel_inputs):
        task.channel_inputs.append(channel)


class Channels:
    """Looks things up in a pipeline whose function has run.

    Args:
        parameters: KFP's description of each pipeline parameter, by name.
    """

    def __init__(self, pipeline: Any, parameters: Mapping[str, Any]) -> None:
        self._tasks = pipeline.tasks
        self._parameters = parameters
        items = [loop.loop_argument for loop in loops_in(pipeline)]
        self._items = {(item.task_name or "", item.name): item for item in items}

    def find(self, ref: Ref, task: Any) -> Any:
        """The channel behind a reference, after checking that it can reach a task as a value."""
        channel = self._named(ref) if ref.origin is None else ref.origin
        if isinstance(channel, private.ArtifactChannel):
            raise ResourceError(
                f"{ref} is an artifact and not a value",
                "Return a str, an int or a float, or measure it with size_of()",
            )
        if private.is_exit_task(task) and not self.is_parameter(channel):
            raise ResourceError(
                f"an exit task cannot use {ref}, since it runs whether or not that exists",
                "Use a pipeline parameter or a literal",
            )
        if item_of(channel) is not None:
            _check_loop(ref, channel, task)
        elif channel.task_name and not isinstance(channel, private.OneOf | dsl.Collected):
            self._check_reach(ref, channel, task)
        return channel

    def find_size(self, ref: Ref, task: Any, may_be_bool: bool = False) -> Any:
        """Like `find`, but also refuses a type that cannot go into a size."""
        channel = self.find(ref, task)
        kind = self.type_of(channel)
        if ref.path and kind not in (_TYPES.STRUCT, _TYPES.STRING):
            problem = f"{replace(ref, path=())} is not a dict, so it has no field {ref.path[0]!r}"
            raise ResourceError(problem, "Declare it as a dict")
        if not ref.path and kind in _NOT_SIZES and not (may_be_bool and kind == _TYPES.BOOLEAN):
            remedy = "Use a str, an int, a float or a field of a dict, or choose with when()"
            raise ResourceError(f"{ref} is {_NOT_SIZES[kind]}, not a size", remedy)
        return channel

    def operand(self, channel: Any) -> Operand:
        field = channel.subvar_name if isinstance(channel, private.LoopField) else ""
        return Operand(self.type_of(channel), self.may_be_unset(channel), _holds(channel), field)

    def is_parameter(self, channel: Any) -> bool:
        return not channel.task_name and item_of(channel) is None

    def may_be_unset(self, channel: Any) -> bool:
        declared = self._parameters.get(channel.name) if self.is_parameter(channel) else None
        return declared is not None and declared.optional and declared.default is None

    def type_of(self, channel: Any) -> Any:
        """The type to declare for a channel. A loop item is a string, since KFP only guesses."""
        is_item = item_of(channel) is not None
        return _TYPES.STRING if is_item else private.parameter_type(channel.channel_type)

    def is_text(self, channel: Any) -> bool:
        """Whether a channel is sure to hold a string."""
        return _holds(channel) == {str} and not self.may_be_unset(channel)

    def known_values(self, channel: Any, task: Any) -> list[str]:
        """A channel's values as far as they are known: a default, or a literal loop's items."""
        if item_of(channel) is None:
            declared = self._parameters.get(channel.name) if self.is_parameter(channel) else None
            default = None if declared is None else declared.default
            return [] if default in (None, "") else [as_text(default)]
        for group in groups_around(task):
            if group.group_type == "condition":  # The condition may skip the items that are bad.
                break
            if _loops_over(group, channel):
                return self.literal_items(channel)
        return []

    def literal_items(self, channel: Any) -> list[str]:
        """What a loop item, or a field of it, is in each round of a literal loop."""
        is_literal = item_of(channel) is not None and channel.is_with_items_loop_argument
        return list(map(as_text, _literal_items(channel))) if is_literal else []

    def _named(self, ref: Ref) -> Any:
        """The channel for a placeholder in an f-string."""
        match = _PLACEHOLDER.match(ref.name)
        task, name = match.groups() if match else ("", "")
        whole, _, field = name.rpartition(private.FIELD_DELIMITER)
        if (task, name) in self._items:
            return self._items[task, name]
        if (task, whole) in self._items:
            return private.LoopField(self._items[task, whole], field)
        if task in self._tasks and name in self._tasks[task].outputs:
            return self._tasks[task].outputs[name]
        if not task and name in self._parameters:
            return private.create_channel(name, self._parameters[name].type)
        raise _not_of_this_pipeline(ref)

    def _check_reach(self, ref: Ref, channel: Any, task: Any) -> None:
        if channel.task_name not in self._tasks:
            raise _not_of_this_pipeline(ref)
        if channel.task_name == task.name:
            raise ResourceError(f"{ref} is the step's own output", "Use an earlier step's")
        around = list(groups_around(task))
        for group in groups_around(self._tasks[channel.task_name]):
            if group not in around:
                kind = type(group).__name__
                raise ResourceError(
                    f"{ref} is made inside a dsl.{kind}, so outside it there is no single value",
                    f"Move this step into the {kind}, or the producer out of it",
                )


def _holds(channel: Any) -> frozenset[type]:
    if item_of(channel) is None:
        known = _PYTHON_TYPES.get(private.parameter_type(channel.channel_type))
    elif channel.is_with_items_loop_argument:
        return frozenset(map(type, _literal_items(channel)))
    else:  # KFP says "String" where it does not know.
        known = {each.__name__: each for each in _PYTHON_TYPES.values()}.get(channel.channel_type)
    return frozenset([known] if known else [])


def _not_of_this_pipeline(ref: Ref) -> ResourceError:
    return ResourceError(f"{ref} is not a value of this pipeline", "Pass it in as a parameter")


def _check_loop(ref: Ref, channel: Any, task: Any) -> None:
    loops = sum(_loops_over(group, channel) for group in groups_around(task))
    if not loops:
        raise ResourceError(
            f"the loop item {ref} is used outside its loop", "Move the step into the loop"
        )
    if loops > 1:
        raise ResourceError(
            f"two loops around the step have the item {ref}, and KFP 2 cannot tell them apart",
            "Give each loop a list of its own",
        )


def _loops_over(group: Any, channel: Any) -> bool:
    is_loop = isinstance(group, dsl.ParallelFor)
    return is_loop and group.loop_argument.full_name == item_of(channel).full_name


def _literal_items(channel: Any) -> list[Any]:
    items: list[Any] = channel.items_or_pipeline_channel
    if not isinstance(channel, private.LoopField):
        return items
    key = channel.subvar_name
    for each in items:
        if not (isinstance(each, dict) and key in each):
            raise ResourceError(f"the loop item {quote(each)} has no field {key!r}", "Add it")
    return [each[key] for each in items]
