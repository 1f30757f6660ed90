"""Builds the IR of a pipeline whose function has run: KFP's builder, with our work around it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from kfp_resources.adapters.compiler import Options
from kfp_resources.adapters.swaps import swapped
from kfp_resources.kfp2 import identity, private, refusals, wiring
from kfp_resources.kfp2.channels import Channels, loops_in
from kfp_resources.kfp2.ir import write_sizes
from kfp_resources.kfp2.sizes import prepare_task


def build(
    pipeline: Any, component_spec: Any, options: Options, **arguments: Any
) -> tuple[Any, Any]:
    """Returns a pipeline's spec and platform spec. `arguments` go to KFP's builder."""
    refusals.check_groups(pipeline)
    channels = Channels(pipeline, component_spec.inputs or {})
    tasks = pipeline.tasks.values()
    sized = [sizes for task in tasks if (sizes := prepare_task(task, channels, options.guard))]
    groups = private.all_groups(pipeline.groups[0])
    if sized or any(task.launcher_step for task in tasks):
        _declare_mixed_items_as_text(pipeline)
    for task in filter(private.is_exit_task, tasks):
        task.channel_inputs.clear()  # KFP stumbles over an output here, which `wiring` refuses.

    reserved = [] if private.CAN_RENAME_GROUPS else [private.component_name(g.name) for g in groups]
    swaps = [private.in_place_of(private.merge_inner_pipeline, partial(_merge_inner, reserved))]
    for function in (private.build_task, private.build_platform_spec):
        swaps.append(private.in_place_of(function, partial(_with_any_input, function)))
    with swapped(swaps):
        spec, platform = private.create_pipeline_spec(pipeline, component_spec, **arguments)

    wiring.connect_inputs(spec)  # Sizes need connected inputs, and each task where KFP put it.
    for sizes in sized:
        write_sizes(spec, sizes, channels)
    refusals.check_package(spec, platform)
    repair(spec, platform)
    return spec, platform


def repair(spec: Any, platform: Any) -> None:
    """Repairs in place what needs nothing but the IR. A sound pipeline stays as it is."""
    wiring.connect_inputs(spec, platform)
    identity.separate_containers(spec)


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
