"""Repairs for how KFP passes loop items on. They apply only in a pipeline with a run-time size."""

from __future__ import annotations

from typing import Any

from kfp import dsl

from kfp_resources.kfp2 import private
from kfp_resources.kfp2.channels import groups_around


def before_building(pipeline: Any) -> None:
    for task in pipeline.tasks.values():
        _bring_whole_items(task)
    for loop in _literal_loops(pipeline.groups[0]):
        # KFP declares the first item's type for all of [1, "500m"], and the driver checks that.
        item = loop.loop_argument
        if len({isinstance(each, str) for each in item.items_or_pipeline_channel}) > 1:
            item.channel_type = "String"


def after_building(group: Any, dag: Any, spec: Any) -> None:
    """Takes a literal loop's fields out of the groups around it, where there is no item yet."""
    for inner in group.groups:
        task = dag.dag.tasks[inner.name]
        component = spec.components[task.component_ref.name]
        delimiter = private.LoopField.SUBVAR_NAME_DELIMITER
        marks = [f"--{loop.loop_argument.name}{delimiter}" for loop in _literal_loops(inner)]
        for inputs in (task.inputs.parameters, component.input_definitions.parameters):
            for name in [name for name in inputs if any(mark in name for mark in marks)]:
                del inputs[name]
        after_building(inner, component, spec)


def _literal_loops(group: Any) -> list[Any]:
    loops = (each for each in private.all_groups(group) if isinstance(each, dsl.ParallelFor))
    return [loop for loop in loops if not loop.items_is_pipeline_channel]


def _bring_whole_items(task: Any) -> None:
    """KFP loses a field on the way through a condition, but can pick it from the whole item."""
    conditions = [c for group in groups_around(task) for c in getattr(group, "conditions", ())]
    operands = [side for each in conditions for side in (each.left_operand, each.right_operand)]
    fields = [v for v in (*task.inputs.values(), *operands) if isinstance(v, private.LoopField)]
    task.register_pipeline_channels([field.loop_argument for field in fields])
