"""Leaves a mark on each task that KFP could not size by itself, and has KFP's builder run.

The mark is an input of the task, and so is each value that it reads, so that KFP wires them. A
task that KFP's own setters can size is left to KFP, and the passes read its sizes from the IR.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from google.protobuf import json_format
from kfp import dsl

from kfp_resources.errors import ResourceError, blame
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.package.ir_graph import CHANNEL_PREFIX, MARK, parameter, unique_name
from kfp_resources.package.ir_step import IMAGE_INPUT, OPERAND_PREFIX, operand_name
from kfp_resources.pod.sizing_step import ALL_LABELS, COUNT, TYPE, is_resource, key_of
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.mark import CEILING, Mark, Place, RunTimeDevice
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.trace.kfp2 import private, refusals, setters
from kfp_resources.trace.kfp2.channels import Channels, give, item_of
from kfp_resources.trace.patches import swapped


class Build:
    """Builds the IR of a pipeline whose function has run.

    Attributes:
        needs_passes: Whether the IR cannot run until the passes have been over it.
        complaint: Why we refuse a pipeline that has nothing of ours, and that KFP would compile.
    """

    def __init__(self, pipeline: Any, component_spec: Any) -> None:
        self._pipeline, self._component_spec = pipeline, component_spec
        self._channels = Channels(pipeline, component_spec.inputs or {})
        self.needs_passes = False
        self.complaint: ResourceError | None = None

    def run(self, **arguments: Any) -> tuple[Any, Any]:
        """The spec and the platform spec. `arguments` go to KFP's builder."""
        tasks = self._pipeline.tasks.values()
        marked = [task for task in tasks if not _leave_to_kfp(task)]
        self.needs_passes = bool(marked)
        try:
            refusals.check_groups(self._pipeline)
            for task in tasks:
                self._check(task)
        except ResourceError as error:
            if marked:
                raise
            self.complaint = error
        for task in marked:
            with blame(step=task.name):
                self._mark(task)
        for task in filter(private.is_exit_task, tasks):
            if any(each.task_name for each in task.channel_inputs):
                task.channel_inputs.clear()  # KFP stumbles over an output here. We say why.
                self.needs_passes = True
        try:
            with swapped(self._builder_swaps()):
                return _create_specs(self._pipeline, self._component_spec, **arguments)
        except Exception:
            if self.complaint:
                raise self.complaint from None
            raise

    def _check(self, task: Any) -> None:
        """Refuses what the IR would not show: a value out of its reach, or in the wrong place."""
        with blame(step=task.name):
            refusals.check_task(task)
            sizes = sorted(setters.sizes_of(task).items(), key=_requests_first)
            for place, value in sizes:
                if isinstance(value, private.PipelineTask):
                    problem = f"the step {value.name} is not a size"
                    raise ResourceError(
                        problem, "Pass one of its outputs", field=key_of(place).replace("_", " ")
                    )
                with blame(field=_label(place)):
                    for ref in quantity(value).refs():
                        self._channels.find(ref, task)

    def _mark(self, task: Any) -> None:
        extras = setters.extras_of(task)
        if extras.job:
            self._wire_job(task, extras.job)
        mark = extras.mark
        if container := task.container_spec:
            mark = setters.sizes_of(task).updated(_with_own_labels(task, mark))
            container.resources = None
            if len(Text.of(container.image).parts) > 1:  # KFP would take only one value in it.
                task.inputs[IMAGE_INPUT], container.image = container.image, parameter(IMAGE_INPUT)
        names: dict[str, str] = {}
        texts = []
        for ref in mark.refs():
            with blame(field=_field_reading(ref, mark)):
                channel = self._channels.find(ref, task)
            name = names[ref.name] = operand_name(str(ref), dict.fromkeys(names.values()))
            give(task, OPERAND_PREFIX + name, channel)
            if item_of(channel) is not None and channel.channel_type == "str":
                texts.append(name)
        data = marks.dump(mark, name_of=lambda ref: names[ref.name])
        task.inputs[MARK] = marks.as_text(
            data | ({"texts": texts} if texts else {}), sort_keys=True
        )

    def _wire_job(self, task: Any, step: LauncherStep) -> None:
        arguments = task.container_spec.args
        for ref, name in job_inputs(step).items():
            channel, declared = self._channels.find(ref, task), task.component_spec.inputs[name]
            give(task, name, channel)
            if item_of(channel) is None:
                declared.type = channel.channel_type
            if self._channels.may_be_unset(channel):  # The launcher reads an empty value as none.
                declared.optional = True
                choice = {"InputName": name, "Then": [parameter(name)], "Else": [""]}
                arguments[arguments.index(parameter(name))] = json.dumps({"IfPresent": choice})

    def _builder_swaps(self) -> list[tuple[Any, str, Any]]:
        groups = [] if private.CAN_RENAME_GROUPS else private.all_groups(self._pipeline.groups[0])
        reserved = [private.component_name(group.name) for group in groups]
        swaps = [private.in_place_of(private.merge_inner_pipeline, partial(_merge_inner, reserved))]
        for function in (private.build_task, private.build_platform_spec):
            swaps.append(private.in_place_of(function, partial(self._with_any_input, function)))
        return swaps

    def _with_any_input(self, function: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        """Lets KFP write an input that it has failed to hand down, where it would raise."""
        try:
            return function(*args, **kwargs)
        except (AssertionError, private.InvalidTopology):
            self.needs_passes = True
        inputs = kwargs["parent_component_inputs"]
        kwargs["parent_component_inputs"] = SimpleNamespace(
            parameters=_OrHandedDown(inputs.parameters), artifacts=_OrHandedDown(inputs.artifacts)
        )
        return function(*args, **kwargs)


def _create_specs(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Runs KFP's builder in linear time. It would copy every executor anew after each group."""
    executors = private.pb.PipelineDeploymentConfig()

    def to_dict(message: Any) -> Any:
        nonlocal executors
        if not isinstance(message, type(executors)):
            return json_format.MessageToDict(message)
        executors = message
        return {}

    stand_in = SimpleNamespace(**vars(json_format) | {"MessageToDict": to_dict})
    with swapped([(private.builder, "json_format", stand_in)]):
        spec, platform = private.create_pipeline_spec(*args, **kwargs)
    spec.deployment_spec.update(json_format.MessageToDict(executors))
    return spec, platform


class _OrHandedDown(frozenset[str]):
    """The names of a DAG's inputs, and those of all values that could be handed down to it."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(CHANNEL_PREFIX)


def job_inputs(step: LauncherStep) -> dict[Ref, str]:
    """The launcher's input for each run-time value of its job."""
    return {ref: f"value_{number}" for number, ref in enumerate(step.inputs)}


def _leave_to_kfp(task: Any) -> bool:
    """Whether KFP's own setters take all of a task's sizes. If so, it is as they leave it."""
    container = task.container_spec
    if setters.has_extras(task) or (container and len(Text.of(container.image).refs) > 1):
        return False
    if not container or not container.resources:
        return True
    given = {key: value for key, value in vars(container.resources).items() if value is not None}
    try:
        as_kfp_keeps = {key: _as_kfp_keeps(task, key, value) for key, value in given.items()}
    except (TypeError, ValueError):
        return False
    vars(container.resources).update(as_kfp_keeps)
    return True


def _as_kfp_keeps(task: Any, key: str, value: Any) -> str:
    """A size as KFP's setter keeps it. Raises if that would refuse it, or would get it wrong."""
    if isinstance(value, private.Channel):
        is_odd_field = isinstance(value, private.LoopField) and not value.subvar_name.isidentifier()
        overwrites_argument = key in (task.component_spec.inputs or ())
        if is_odd_field or overwrites_argument or isinstance(value, private.OneOf | dsl.Collected):
            raise ValueError
        return str(value)
    if key == COUNT and type(value) in (int, str) and str(value).isdecimal():
        return str(value)
    if not isinstance(value, str) or key == COUNT or not value or Text.of(value).refs:
        raise ValueError
    if key == TYPE:
        return value
    return str(setters.STOCK[f"_validate_{key.partition('_')[0]}_request_limit"](task, value))


def _requests_first(size: tuple[Place, object]) -> bool:
    return size[0].section == "limits"


def _label(place: Place) -> str:
    is_named = not isinstance(place.resource, str) or is_resource(place.resource)
    return place.field().label if is_named or key_of(place) != COUNT else "gpu limit"


def _with_own_labels(task: Any, mark: Mark) -> Mark:
    """Moves kfp-kubernetes' node selector into a mark that has one too."""
    if not mark.node_selector and mark.gpu_type is None:
        return mark
    settings = task.platform_config.get("kubernetes", {})
    selector = settings.pop("nodeSelector", {})
    if not settings:
        task.platform_config.pop("kubernetes", None)
    labels = selector.get("labels", {})
    if source := selector.get("nodeSelectorJson"):  # The driver then ignores the others.
        labels = source.get("runtimeValue", {}).get("constant", {})
        if "runtimeValue" not in source:
            output = source.get("taskOutputParameter", {})
            name = output.get("outputParameterKey") or source["componentInputParameter"]
            whole = private.create_channel(name, "Dict", output.get("producerTask"))
            labels = {ALL_LABELS: whole.pattern}
    return replace(mark, node_selector={**labels, **mark.node_selector})


def _field_reading(ref: Ref, mark: Mark) -> str | None:
    """What to call a part of a mark that reads a value, other than a size."""
    devices = [name.formula for name in mark.limits if isinstance(name, RunTimeDevice)]
    parts = {
        **{"accelerator type" if mark.any_device else "gpu vendor": each for each in devices},
        **{name: each.formula for name, each in mark.arguments.items()},
        **{f"node selector {key}": value for key, value in mark.node_selector.items()},
        "gpu_type": mark.gpu_type,
        "scales_with": mark.scales_with,
        CEILING.label: mark.on_oom and mark.on_oom.up_to,
    }
    reading = (k for k, x in parts.items() if ref.name in (r.name for r in quantity(x).refs()))
    return next(reading, None)


def _merge_inner(reserved: list[str], **specs: Any) -> Any:
    specs["sub_pipeline_spec"], specs["sub_platform_spec"] = _renamed_apart(
        specs["sub_pipeline_spec"],
        specs["sub_platform_spec"],
        components={*specs["main_pipeline_spec"].components, *reserved},
        labels=set(specs["main_deployment_config"].executors),
    )
    return private.merge_inner_pipeline(**specs)


def _renamed_apart(
    spec: Any, platform: Any, components: Collection[str], labels: Collection[str]
) -> tuple[Any, Any]:
    """Copies of an inner pipeline's specs that use none of the given component names and labels.

    KFP renames them one at a time and in map order, so that one renaming can undo another.
    """
    spec, platform = copy.deepcopy(spec), copy.deepcopy(platform)
    executors = spec.deployment_spec["executors"].fields
    new_names = _new_names(spec.components, components)
    new_labels = _new_names(executors, labels)
    _rename_keys(spec.components, new_names)
    _rename_keys(executors, new_labels)
    for each in platform.platforms.values():
        _rename_keys(each.deployment_spec.executors, new_labels)
    for component in (spec.root, *spec.components.values()):
        if component.executor_label in new_labels:
            component.executor_label = new_labels[component.executor_label]
        for reference in (task.component_ref for task in component.dag.tasks.values()):
            reference.name = new_names.get(reference.name, reference.name)
    return spec, platform


def _new_names(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    used, new_names = {*names, *taken}, {}
    for name in sorted(set(names).intersection(taken)):
        new_names[name] = unique_name(name, used)
        used.add(new_names[name])
    return new_names


def _rename_keys(messages: Any, new_names: dict[str, str]) -> None:
    for old in new_names.keys() & messages.keys():
        messages[new_names[old]].CopyFrom(messages[old])
        del messages[old]
