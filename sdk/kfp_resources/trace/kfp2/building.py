"""Builds the IR of a pipeline whose function has run: KFP's builder, with our work around it."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from kfp_resources.sizes.options import Options
from kfp_resources.trace.kfp2 import identity, private, refusals, wiring
from kfp_resources.trace.kfp2.channels import Channels, loops_in
from kfp_resources.trace.kfp2.ir import Draft
from kfp_resources.trace.kfp2.loaded import with_options
from kfp_resources.trace.kfp2.programs import DRAFT_INPUT
from kfp_resources.trace.kfp2.routes import Routes
from kfp_resources.trace.kfp2.sizes import prepare_tasks
from kfp_resources.trace.patches import swapped


def build(
    pipeline: Any,
    component_spec: Any,
    options: Options,
    inner: Mapping[str, Draft | None],
    **arguments: Any,
) -> Draft:
    """Drafts a pipeline's IR. `arguments` go to KFP's builder.

    Args:
        inner: By task, the draft of each inner pipeline; None if we did not build it.
    """
    refusals.check_groups(pipeline)
    channels = Channels(pipeline, component_spec.inputs or {})
    tasks, routes = pipeline.tasks.values(), {}
    for name, found in prepare_tasks(tasks, channels, options).items():
        token = pipeline.tasks[name].inputs[DRAFT_INPUT] = uuid.uuid4().hex
        routes[token] = found
    if routes or any(task.launcher_step for task in tasks):
        _declare_mixed_items_as_text(pipeline)
    for task in filter(private.is_exit_task, tasks):
        task.channel_inputs.clear()  # KFP stumbles over an output here, which `wiring` refuses.
    for name, draft in inner.items():
        routes |= _call_draft(pipeline.tasks[name], draft, options)

    groups = private.all_groups(pipeline.groups[0])
    reserved = [] if private.CAN_RENAME_GROUPS else [private.component_name(g.name) for g in groups]
    swaps = [private.in_place_of(private.merge_inner_pipeline, partial(_merge_inner, reserved))]
    for function in (private.build_task, private.build_platform_spec):
        swaps.append(private.in_place_of(function, partial(_with_any_input, function)))
    with swapped(swaps):
        spec, platform = private.create_pipeline_spec(pipeline, component_spec, **arguments)
    wiring.connect_inputs(spec)  # Sizes need connected inputs, and each task where KFP put it.
    return Draft(spec, platform, routes)


def _call_draft(task: Any, draft: Draft | None, options: Options) -> Mapping[str, Routes]:
    """Has a task call its inner pipeline's draft, so that both are finished together."""
    if draft is None:
        draft = Draft(*with_options(task.pipeline_spec, task.platform_spec, options), {})
    elif not draft.routes:
        return {}
    task.component_spec = copy.copy(task.component_spec)
    task.pipeline_spec, task.component_spec.platform_spec = draft.spec, draft.platform
    return draft.routes


def _declare_mixed_items_as_text(pipeline: Any) -> None:
    """KFP declares the first item's type for all of [1, "500m"], and the driver checks that."""
    for loop in loops_in(pipeline):
        item = loop.loop_argument
        items = [] if loop.items_is_pipeline_channel else item.items_or_pipeline_channel
        if len({isinstance(each, str) for each in items}) > 1:
            item.channel_type = "String"


def _merge_inner(reserved: list[str], **specs: Any) -> Any:
    specs["sub_pipeline_spec"], specs["sub_platform_spec"] = identity.renamed_apart(
        specs["sub_pipeline_spec"],
        specs["sub_platform_spec"],
        components={*specs["main_pipeline_spec"].components, *reserved},
        labels=set(specs["main_deployment_config"].executors),
    )
    return private.merge_inner_pipeline(**specs)


def _with_any_input(function: Callable[..., object], *args: object, **kwargs: Any) -> object:
    """Lets KFP write an input that it has failed to hand down, where it would raise."""
    if (inputs := kwargs.get("parent_component_inputs")) is not None:
        kwargs["parent_component_inputs"] = SimpleNamespace(
            parameters=_OrHandedDown(inputs.parameters), artifacts=_OrHandedDown(inputs.artifacts)
        )
    return function(*args, **kwargs)


class _OrHandedDown(frozenset[str]):
    """The names of a DAG's inputs, and those of all values that could be handed down to it."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(private.CHANNEL_PREFIX)
