"""A pipeline's run-time values, which KFP calls channels, and which of them a task can use."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from kfp import dsl

from kfp_resources.errors import ResourceError
from kfp_resources.package.ir_graph import FIELD_DELIMITER
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.decisions import has_flags
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.patches import Swap

_PLACEHOLDER = re.compile(r"\{\{channel:task=(?P<task>[^;]*);name=(?P<name>[^;]*);")
# KFP keeps data of its own under these names, which hides a loop item's fields of the same names.
_KFP_ATTRIBUTES = frozenset(["name", "value", "task", "pipeline", "pattern", "full_name"])


def swaps() -> list[Swap]:
    """Makes ``item.name`` and ``item.value`` fields like any other, for all but KFP and us."""
    return [(private.LoopItem, "__getattribute__", _get), (private.LoopItem, "__setattr__", _set)]


def _get(item: Any, key: str) -> Any:
    if key in _KFP_ATTRIBUTES:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.partition(".")[0] not in ("kfp", "kfp_resources"):
            return private.LoopField(item, key)
    return object.__getattribute__(item, key)


def _set(item: Any, key: str, value: object) -> None:
    """KFP would write a literal item's fields over its own data."""
    if not (key in _KFP_ATTRIBUTES and isinstance(value, private.LoopField)):
        object.__setattr__(item, key, value)


def _groups_around(task: Any) -> Iterator[Any]:
    """Innermost first, and without the pipeline itself. An exit task has none."""
    group = None if private.is_exit_task(task) else task.parent_task_group
    while group and not group.is_root:
        yield group
        group = group.parent_task_group


def item_of(channel: Any) -> Any:
    """The loop item that a channel is, or is a field of; None if it has none."""
    if isinstance(channel, private.LoopField):
        return channel.loop_argument
    return channel if isinstance(channel, private.LoopItem) else None


def is_flag(channel: Any, defaults: Mapping[str, object]) -> bool:
    """Whether a channel is a bool, by its type or by the items that its loop is known to have."""
    if (item := item_of(channel)) is not None:
        items = item.items_or_pipeline_channel
        if isinstance(items, private.Channel):
            items = defaults.get(items.full_name)
        if items:  # KFP gives every field the type of the first.
            return has_flags(items, vars(channel).get("subvar_name"))
    return str(channel.channel_type).lower() in ("bool", "boolean")


def is_artifact(channel: Any) -> bool:
    """Whether it is an artifact or a list of them."""
    is_collected = isinstance(channel, dsl.Collected) and channel.is_artifact_channel
    return is_collected or isinstance(channel, private.ArtifactChannel)


def for_one_task(channel: Any) -> Any:
    """KFP rewrites a Collected as it wires it, and then fails on a second task that has it."""
    return copy.copy(channel) if isinstance(channel, dsl.Collected) else channel


def give(task: Any, name: str, channel: Any) -> None:
    """Makes a channel an input of a task. The repairs bring it through the groups around it."""
    task.inputs[name] = channel = for_one_task(channel)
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
        groups = private.all_groups(pipeline.groups[0])
        items = [each.loop_argument for each in groups if isinstance(each, dsl.ParallelFor)]
        self._items = {(item.task_name or "", item.name): item for item in items}

    def find(self, ref: Ref, task: Any) -> Any:
        """The channel behind a reference, after checking that it can reach a task as a value."""
        channel = self._named(ref) if ref.origin is None else ref.origin
        if is_artifact(channel):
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

    def is_parameter(self, channel: Any) -> bool:
        return not channel.task_name and item_of(channel) is None

    def may_be_unset(self, channel: Any) -> bool:
        declared = self._parameters.get(channel.name) if self.is_parameter(channel) else None
        return declared is not None and declared.optional and declared.default is None

    def _named(self, ref: Ref) -> Any:
        """The channel for a placeholder in an f-string."""
        match = _PLACEHOLDER.match(ref.name)
        task, name = match.groups() if match else ("", "")
        whole, _, field = name.rpartition(FIELD_DELIMITER)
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
        around = list(_groups_around(task))
        for group in _groups_around(self._tasks[channel.task_name]):
            if group not in around:
                kind = type(group).__name__
                raise ResourceError(
                    f"{ref} is made inside a dsl.{kind}, so outside it there is no single value",
                    f"Move this step into the {kind}, or the producer out of it",
                )


def _not_of_this_pipeline(ref: Ref) -> ResourceError:
    return ResourceError(f"{ref} is not a value of this pipeline", "Pass it in as a parameter")


def _check_loop(ref: Ref, channel: Any, task: Any) -> None:
    loops = sum(_loops_over(group, channel) for group in _groups_around(task))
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
