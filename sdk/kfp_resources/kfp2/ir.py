"""Writes run-time sizes into the IR that KFP has built, with sizing steps where they are needed."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from kfp_resources.jobs import bundle
from kfp_resources.jobs.step import DEFAULT_IMAGE
from kfp_resources.kfp2 import sizer
from kfp_resources.kfp2.channels import Channels, groups_around
from kfp_resources.kfp2.private import pb
from kfp_resources.kfp2.programs import (
    INPUT_PREFIX,
    SIZING_STEP_PREFIX,
    parameter,
    runnable_locally,
)
from kfp_resources.kfp2.programs import is_sizing_step as is_sizing_step
from kfp_resources.kfp2.sizes import TaskSizes, input_name, operand_input

_STRING = pb.ParameterType.STRING
_ALWAYS_RUNS = pb.PipelineTaskSpec.TriggerPolicy.ALL_UPSTREAM_TASKS_COMPLETED
# For each field, the key that takes a placeholder and the older one that takes only a literal.
KEYS = {
    "cpu_request": ("resourceCpuRequest", "cpuRequest"),
    "cpu_limit": ("resourceCpuLimit", "cpuLimit"),
    "memory_request": ("resourceMemoryRequest", "memoryRequest"),
    "memory_limit": ("resourceMemoryLimit", "memoryLimit"),
    sizer.COUNT: ("resourceCount", "count"),
    sizer.TYPE: ("resourceType", "type"),
    sizer.VENDOR: ("resourceType", "type"),
}


class Editor:
    """Edits one pipeline's IR in place."""

    def __init__(self, spec: Any, platform: Any, channels: Channels) -> None:
        self._spec = spec
        self._platform = platform
        self._channels = channels
        self._executors = spec.deployment_spec["executors"]

    def write(self, sizes: TaskSizes) -> None:
        name = sizes.task.name
        dag, groups = self._spec.root, []
        for group in reversed(list(groups_around(sizes.task))):
            groups.append(dag.dag.tasks[group.name])
            dag = self._component(groups[-1])
        if sizes.task.container_spec:
            self._write_placeholders(dag.dag.tasks[name], sizes)
        if not sizes.computed:
            return
        if not sizes.at_root and dag.dag.tasks[name].trigger_policy.strategy == _ALWAYS_RUNS:
            dag = self._enclose(dag, name)
        task = dag.dag.tasks[name]
        way = [*groups, task] if sizes.at_root else [task]
        step = self._add_sizing_step(self._spec.root if sizes.at_root else dag, task, sizes)
        way[0].dependent_tasks.append(step)
        for output in sizes.computed:
            self._hand_down(step, output, way)

    def _component(self, task: Any) -> Any:
        return self._spec.components[task.component_ref.name]

    def _new_component(self, task: Any, name: str) -> Any:
        task.component_ref.name = _unique(f"comp-{name}", self._spec.components)
        return self._component(task)

    def _write_placeholders(self, task: Any, sizes: TaskSizes) -> None:
        container = self._executors[self._component(task).executor_label]["container"]
        run_time = [field for field in (*sizes.direct, *sizes.computed) if field in KEYS]
        texts = {field: parameter(input_name(field)) for field in run_time} | sizes.in_kilos
        for field, text in texts.items():
            resources = container["resources"]
            holder = resources if field.startswith(("cpu", "memory")) else resources["accelerator"]
            key, old_key = KEYS[field]
            holder[key] = text
            if field in run_time and old_key in holder:
                del holder[old_key]

    def _add_sizing_step(self, dag: Any, task: Any, sizes: TaskSizes) -> str:
        name = _unique(SIZING_STEP_PREFIX + sizes.task.name, dag.dag.tasks)
        step = dag.dag.tasks[name]
        step.task_info.name = name
        step.caching_options.enable_cache = task.caching_options.enable_cache
        component = self._new_component(step, name)
        inputs, declared = step.inputs.parameters, component.input_definitions.parameters
        # An input, so that all sizing steps have one container, which the backend stores once.
        inputs[sizer.ORDER].runtime_value.constant.string_value = sizes.order
        declared[sizer.ORDER].parameter_type = _STRING
        for operand, channel in sizes.operands.items():
            declared[operand].parameter_type = self._channels.type_of(channel)
            declared[operand].is_optional = self._channels.may_be_unset(channel)
            if sizes.at_root:
                inputs[operand].component_input_parameter = channel.name
            else:
                inputs[operand].CopyFrom(task.inputs.parameters[operand_input(operand)])
                del task.inputs.parameters[operand_input(operand)]
        producers = {each.task_output_parameter.producer_task for each in inputs.values()}
        step.dependent_tasks.extend(sorted(producers - {""}))
        for output in sizes.computed:
            component.output_definitions.parameters[output].parameter_type = _STRING

        component.executor_label = _unique(f"exec-{name}", self._executors)
        code = bundle.pack_modules(sizer.__name__)
        command = runnable_locally(["python3", "-c", bundle.BOOTSTRAP, code])
        container = {"image": DEFAULT_IMAGE, "command": command, "args": ["{{$}}"]}
        self._executors[component.executor_label] = {"container": container}
        return name

    def _hand_down(self, step: str, output: str, way: list[Any]) -> None:
        """Passes an output through the groups in `way`, outermost first, to the task at its end."""
        passed = f"{INPUT_PREFIX}{step}-{output}"
        for task in way:
            is_group = task is not way[-1]
            source = task.inputs.parameters[passed if is_group else input_name(output)]
            if task is way[0]:
                source.task_output_parameter.producer_task = step
                source.task_output_parameter.output_parameter_key = output
            else:
                source.component_input_parameter = passed
            if is_group:
                self._component(task).input_definitions.parameters[passed].parameter_type = _STRING

    def _enclose(self, dag: Any, name: str) -> Any:
        """Moves a task into a DAG of its own, which takes its place, and returns that DAG.

        The backend runs an exit task after each task that it depends on, so it would run twice
        if it depended on its sizing step too. The same holds for ``ignore_upstream_failure``.

        The moved task is never cached, since a run's ``enable_caching=False`` would not reach it:
        KFP's client applies that to the pipeline's top-level tasks alone.
        """
        outer = dag.dag.tasks[name]
        component, moved = self._component(outer), pb.PipelineTaskSpec()
        moved.CopyFrom(outer)
        for field in ("inputs", "retry_policy", "caching_options"):
            outer.ClearField(field)
        enclosure = self._new_component(outer, f"sized-{name}")
        inner = enclosure.dag.tasks[name]
        inner.CopyFrom(moved)
        for field in ("dependent_tasks", "trigger_policy", "caching_options"):
            inner.ClearField(field)

        for kind in ("parameter", "artifact"):
            _pass_in(kind, inner, component, outer, enclosure, dag)
        _pass_out(name, component, enclosure)
        return enclosure


def _pass_in(kind: str, inner: Any, component: Any, outer: Any, enclosure: Any, dag: Any) -> None:
    """Has the enclosure fetch, from the DAG around it, each input of one kind that its task has."""
    from_parent = f"component_input_{kind}"
    fetched = getattr(outer.inputs, f"{kind}s")
    around, own, declared = (
        getattr(each.input_definitions, f"{kind}s") for each in (dag, component, enclosure)
    )
    for port, source in getattr(inner.inputs, f"{kind}s").items():
        if name := getattr(source, from_parent):
            setattr(fetched[name], from_parent, name)
            declared[name].CopyFrom(around[name])
        elif source.WhichOneof("kind") != "runtime_value":
            name = f"{INPUT_PREFIX}input-{port}"
            fetched[name].CopyFrom(source)
            setattr(source, from_parent, name)
            if port in own:
                declared[name].CopyFrom(own[port])
            else:
                declared[name].parameter_type = _STRING


def _pass_out(name: str, component: Any, enclosure: Any) -> None:
    if component.HasField("output_definitions"):
        enclosure.output_definitions.CopyFrom(component.output_definitions)
    outputs = enclosure.dag.outputs
    for port in component.output_definitions.parameters:
        selector = outputs.parameters[port].value_from_parameter
        selector.producer_subtask, selector.output_parameter_key = name, port
    for port in component.output_definitions.artifacts:
        selectors = outputs.artifacts[port].artifact_selectors
        selectors.add(producer_subtask=name, output_artifact_key=port)


def _unique(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate
