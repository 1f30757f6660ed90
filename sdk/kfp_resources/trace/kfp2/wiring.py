"""Connects every input in a pipeline's IR to its value.

A task can read only the inputs of its own DAG and the outputs of its siblings, so a value has to
be handed down through each group on the way. KFP does that by comparing names as substrings, and
leaves some values out. But it always gives a value the same name, so a dangling input still says
what it wants. Inputs that are already connected stay as they are.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from google.protobuf import json_format, struct_pb2

from kfp_resources.errors import ResourceError, blame
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.kfp2.private import CHANNEL_PREFIX, pb

Kind = Literal["parameter", "artifact"]
_KINDS: tuple[Kind, ...] = ("parameter", "artifact")
_OPERAND = re.compile(r"inputs\.parameter_values\['(.+?)'\]")
_ALWAYS_RUNS = pb.PipelineTaskSpec.TriggerPolicy.ALL_UPSTREAM_TASKS_COMPLETED
_NOTHING = "nothing to read"  # No input can have this name.
_SOURCE_KEYS = ("componentInputParameter", "taskOutputParameter")


def connect_inputs(spec: Any, platform: Any = None) -> None:
    """Repairs the inputs of a pipeline's tasks and of their Kubernetes settings, in place.

    With no `platform`, it leaves out the settings and each repair that would move a task.

    Raises:
        ResourceError: For a value that cannot reach the task that reads it.
    """
    _Dag(spec, platform, spec.root).connect_tasks()


def always_runs(task: Any) -> bool:
    """Whether a task is an exit task, or ignores upstream failure."""
    return bool(task.trigger_policy.strategy == _ALWAYS_RUNS)


def withdraw_inputs(task: Any, names: Iterable[str]) -> None:
    """Takes values away from a group. `connect_inputs` gives back those that are still read."""
    for name in set(names) - _read_by_group("parameter", task):
        task.inputs.parameters[name].Clear()
        task.inputs.parameters[name].component_input_parameter = _NOTHING


def enclose(spec: Any, dag: Any, name: str, evaluated: Mapping[str, Any] | None = None) -> Any:
    """Moves a task into a DAG of its own, which takes its place, and returns that DAG.

    The task's inputs dangle until `connect_inputs` has run.

    Args:
        evaluated: The type of each input that the new DAG is to evaluate, and hand to the task.
    """
    outer, types = dag.dag.tasks[name], evaluated or {}
    component = spec.components[outer.component_ref.name]
    enclosure_name = private.unique_name(f"comp-around-{name}", spec.components)
    enclosure = spec.components[enclosure_name]
    inner = enclosure.dag.tasks[name]
    inner.CopyFrom(outer)
    outer.component_ref.name = enclosure_name
    for field in ("inputs", "retry_policy", "caching_options", "iterator", "iterator_policy"):
        outer.ClearField(field)
    for field in ("dependent_tasks", "trigger_policy"):
        inner.ClearField(field)
    for port, source in inner.inputs.parameters.items():
        # A final status is that of a task which `outer` depends on.
        if source.HasField("task_final_status") or port in (*_selected_by_loop(inner), *types):
            outer.inputs.parameters[port].CopyFrom(source)
            declared = enclosure.input_definitions.parameters[port]
            if port in types:
                declared.parameter_type = types[port]
            else:
                declared.CopyFrom(component.input_definitions.parameters[port])
            source.Clear()
            source.component_input_parameter = port

    if component.HasField("output_definitions"):
        enclosure.output_definitions.CopyFrom(component.output_definitions)
    for port in component.output_definitions.parameters:
        selector = enclosure.dag.outputs.parameters[port].value_from_parameter
        selector.producer_subtask, selector.output_parameter_key = name, port
    for port in component.output_definitions.artifacts:
        selectors = enclosure.dag.outputs.artifacts[port].artifact_selectors
        selectors.add(producer_subtask=name, output_artifact_key=port)
    return enclosure


class _Dag:
    """A pipeline or a group, with the task that runs it and the DAG that this task is in."""

    def __init__(
        self, spec: Any, platform: Any, component: Any, task: Any = None, parent: _Dag | None = None
    ) -> None:
        self._spec, self._platform, self._component = spec, platform, component
        self._task = task or pb.PipelineTaskSpec()
        self._parent = parent
        self._loop = self._task.parameter_iterator

    def connect_tasks(self) -> None:
        for name, task in sorted(self._component.dag.tasks.items()):
            with blame(step=name):
                if self._loop.item_input and self._has_setting_from_a_field(task):
                    # A setting cannot pick a field from a loop item, but a DAG around it can.
                    enclose(self._spec, self._component, name)
                self._connect_task(task)
                self._refuse_ambiguous_item(task)
                if self._platform is not None and _selected_by_loop(task):
                    enclose(self._spec, self._component, name)
            component = self._component_of(task)
            if component.HasField("dag"):
                _Dag(self._spec, self._platform, component, task, self).connect_tasks()

    def _connect_task(self, task: Any) -> None:
        for kind in _KINDS:
            if self._component_of(task).HasField("dag"):
                self._drop_dangling_inputs(kind, task)
            for _, source in sorted(_ports(task.inputs, kind).items()):
                if not self._is_connected(kind, source):
                    self._connect(kind, source, task)
        for key, setting, source in self._settings(task):
            if not self._is_connected("parameter", source):
                self._connect("parameter", source, task, can_select=False)
                name = source.component_input_parameter
                if key.endswith("Json") and _field_of(name):  # The driver would make it a string.
                    self._inputs("parameter")[name].parameter_type = pb.ParameterType.STRUCT
                for old in set(_SOURCE_KEYS).intersection(setting):
                    del setting[old]
                setting.update(json_format.MessageToDict(source))

    def _drop_dangling_inputs(self, kind: Kind, task: Any) -> None:
        """Takes out the inputs that a group cannot get. Those that are needed are added again."""
        sources = _ports(task.inputs, kind)
        declared = _ports(self._component_of(task).input_definitions, kind)
        read_by_group = _read_by_group(kind, task)
        for name in [name for name in declared if name.startswith(CHANNEL_PREFIX)]:
            is_sound = name in sources and self._is_connected(kind, sources[name])
            if name not in read_by_group and (not is_sound or name in _selected_by_loop(task)):
                del declared[name]
                sources.pop(name, None)

    def _refuse_ambiguous_item(self, task: Any) -> None:
        """Refuses a task that reads this loop's item, where a loop around it has the same one."""
        sources = [*task.inputs.parameters.values(), *(s for *_, s in self._settings(task))]
        if not any(each.component_input_parameter == self._loop.item_input for each in sources):
            return
        items, dag = self._loop.items.input_parameter, self._parent
        relays = {items, items.removesuffix(private.FIELD_DELIMITER + _field_of(items))}
        while dag and relays.intersection(dag._task.inputs.parameters):
            if dag._loop.item_input == self._loop.item_input:
                raise ResourceError(
                    f"two loops around it go over {items.removeprefix(CHANNEL_PREFIX)}, and KFP 2"
                    " cannot tell their items apart",
                    "Give each loop a list of its own, or move one into an inner pipeline",
                )
            dag = dag._parent

    def _connect(self, kind: Kind, source: Any, reader: Any, can_select: bool = True) -> Any:
        """Points a task's input at its value, and returns the value's declaration."""
        name = _value_name(kind, source)
        field = _field_of(name)
        if field and can_select and not source.parameter_expression_selector:
            source.parameter_expression_selector = f'parseJson(string_value)["{field}"]'
            source.component_input_parameter = name.removesuffix(private.FIELD_DELIMITER + field)
            self._connect(kind, source, reader)
            return pb.ComponentInputsSpec.ParameterSpec(parameter_type=pb.ParameterType.STRING)

        for producer, task in sorted(self._component.dag.tasks.items()):
            for key, declared in self._outputs(kind, task).items():
                if name == f"{CHANNEL_PREFIX}{producer}-{key}":
                    output = getattr(source, f"task_output_{kind}")
                    output.producer_task = producer
                    setattr(output, f"output_{kind}_key", key)
                    _run_after(reader, producer)
                    return declared
        if (parameter := name.removeprefix(CHANNEL_PREFIX)) in self._inputs(kind):
            name = parameter
        elif name == self._loop.items.input_parameter:
            name = self._copy_of_list()
        elif name not in self._inputs(kind):
            self._add_input(kind, name)
        setattr(source, f"component_input_{kind}", name)
        return self._inputs(kind)[name]

    def _add_input(self, kind: Kind, name: str) -> None:
        if self._parent is None:
            raise ResourceError(
                f"{name.removeprefix(CHANNEL_PREFIX)} is not a value that this step can reach",
                "Use a parameter of its pipeline, an item of a loop around it, or the output of"
                " an earlier step that is not inside another group",
            )
        sources, declared = _ports(self._task.inputs, kind), self._inputs(kind)
        setattr(sources[name], f"component_input_{kind}", name)
        can_select = not self._loop.item_input  # See `_selected_by_loop`.
        found = self._parent._connect(kind, sources[name], self._task, can_select)
        if kind == "parameter":
            declared[name].parameter_type = found.parameter_type
        else:
            declared[name].artifact_type.CopyFrom(found.artifact_type)
            declared[name].is_artifact_list = found.is_artifact_list

    def _copy_of_list(self) -> str:
        """A second input with this loop's list. The driver takes the first out of each round."""
        name = self._loop.items.input_parameter
        for ports in (self._task.inputs.parameters, self._inputs("parameter")):
            ports[f"{name}-whole"].CopyFrom(ports[name])
        return f"{name}-whole"

    def _is_connected(self, kind: Kind, source: Any) -> bool:
        if name := getattr(source, f"component_input_{kind}"):
            return name in self._inputs(kind) and name != self._loop.items.input_parameter
        output, tasks = getattr(source, f"task_output_{kind}"), self._component.dag.tasks
        if output.producer_task not in tasks:
            return not output.producer_task
        outputs = self._outputs(kind, tasks[output.producer_task])
        return getattr(output, f"output_{kind}_key") in outputs

    def _settings(self, task: Any) -> Iterator[tuple[str, Any, Any]]:
        return settings_read_by(self._platform, self._component_of(task).executor_label)

    def _has_setting_from_a_field(self, task: Any) -> bool:
        return any(_field_of(_value_name("parameter", s)) for *_, s in self._settings(task))

    def _inputs(self, kind: Kind) -> Any:
        return _ports(self._component.input_definitions, kind)

    def _outputs(self, kind: Kind, task: Any) -> Any:
        return _ports(self._component_of(task).output_definitions, kind)

    def _component_of(self, task: Any) -> Any:
        return self._spec.components[task.component_ref.name]


def _ports(message: Any, kind: Kind) -> Any:
    return getattr(message, f"{kind}s")


def _read_by_group(kind: Kind, task: Any) -> set[str]:
    """The inputs that a group's own loop or condition has."""
    iterator = getattr(task, f"{kind}_iterator")
    operands = _OPERAND.findall(task.trigger_policy.condition)
    return {iterator.item_input, getattr(iterator.items, f"input_{kind}"), *operands}


def _value_name(kind: Kind, source: Any) -> str:
    """The name under which KFP hands down the value that an input wants."""
    output = getattr(source, f"task_output_{kind}")
    name: str = getattr(source, f"component_input_{kind}") or (
        f"{output.producer_task}-{getattr(output, f'output_{kind}_key')}"
    )
    return CHANNEL_PREFIX + name.removeprefix(CHANNEL_PREFIX)


def _field_of(name: str) -> str:
    """The field of a loop item that a name stands for, or "" for any other value."""
    item, _, field = name.rpartition(private.FIELD_DELIMITER)
    return field if item and field.isidentifier() else ""


def _selected_by_loop(task: Any) -> list[str]:
    """A loop's inputs that have a selector. The driver fails on them, in each round."""
    sources = task.inputs.parameters.items() if task.HasField("parameter_iterator") else ()
    return [name for name, source in sources if source.parameter_expression_selector]


def _run_after(task: Any, producer: str) -> None:
    if producer in task.dependent_tasks:
        return
    if always_runs(task):
        raise ResourceError(
            f"it runs whether or not {producer} succeeds, so it cannot use that step's output",
            "Use a pipeline parameter or a literal",
        )
    task.dependent_tasks[:] = sorted([*task.dependent_tasks, producer])


def settings_read_by(platform: Any, label: str) -> Iterator[tuple[str, Any, Any]]:
    """Each place where an executor's settings read a value: its key, itself and its source."""
    for _, each in sorted(platform.platforms.items()) if platform else ():
        if label in each.deployment_spec.executors:
            yield from _sources_in("", each.deployment_spec.executors[label])


def _sources_in(key: str, setting: object) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(setting, struct_pb2.ListValue):
        for each in setting.items():
            yield from _sources_in(key, each)
    elif isinstance(setting, struct_pb2.Struct):
        data = json_format.MessageToDict(setting)
        if source := {name: data[name] for name in _SOURCE_KEYS if name in data}:
            yield (
                key,
                setting,
                json_format.ParseDict(source, pb.TaskInputsSpec.InputParameterSpec()),
            )
        for name in sorted(data.keys() - set(_SOURCE_KEYS)):
            yield from _sources_in(name, setting[name])
