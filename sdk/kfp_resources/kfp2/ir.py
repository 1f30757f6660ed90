"""Writes run-time sizes into the IR that KFP has built, with sizing steps where they are needed.

Inputs are only pointed at their values here. `wiring` then brings those through the groups.
"""

from __future__ import annotations

from typing import Any

from kfp_resources.kfp2 import private, wiring
from kfp_resources.kfp2.channels import Channels, groups_around
from kfp_resources.kfp2.private import pb
from kfp_resources.kfp2.programs import SIZING_STEP_PREFIX, parameter, runnable_locally
from kfp_resources.kfp2.routes import SizeRoutes, operand_input
from kfp_resources.programs import packing, sizing_step
from kfp_resources.programs.sizing_step import COUNT, CPU_AND_MEMORY, FORMULAS_INPUT, TYPE, VENDOR

_STRING = pb.ParameterType.STRING
# For each key, the IR's field that takes a placeholder and the older one that takes only a literal.
IR_FIELDS = {
    "cpu_request": ("resourceCpuRequest", "cpuRequest"),
    "cpu_limit": ("resourceCpuLimit", "cpuLimit"),
    "memory_request": ("resourceMemoryRequest", "memoryRequest"),
    "memory_limit": ("resourceMemoryLimit", "memoryLimit"),
    COUNT: ("resourceCount", "count"),
    TYPE: ("resourceType", "type"),
    VENDOR: ("resourceType", "type"),
}


def write_sizes(spec: Any, routes: SizeRoutes, channels: Channels) -> None:
    """Edits a pipeline's IR in place, for one task."""
    name, dag = routes.task.name, spec.root
    for group in reversed(list(groups_around(routes.task))):
        dag = spec.components[dag.dag.tasks[group.name].component_ref.name]
    _write_placeholders(spec, dag.dag.tasks[name], routes)
    if not routes.computed:
        return
    if not routes.at_root and dag.dag.tasks[name].trigger_policy.strategy == wiring.ALWAYS_RUNS:
        # The backend runs such a task after each one that it depends on, so it would run twice.
        dag = wiring.enclose(spec, dag, name)
        # A run's enable_caching=False reaches only top-level tasks, so this one is never cached.
        dag.dag.tasks[name].ClearField("caching_options")
    task = dag.dag.tasks[name]
    step = _add_sizing_step(spec, spec.root if routes.at_root else dag, task, routes, channels)
    if not routes.at_root:
        task.dependent_tasks.append(step)
    for output in routes.computed:
        source = task.inputs.parameters[routes.input_for(output)].task_output_parameter
        source.producer_task, source.output_parameter_key = step, output


def _write_placeholders(spec: Any, task: Any, routes: SizeRoutes) -> None:
    run_time = [key for key in (*routes.direct, *routes.computed) if key in IR_FIELDS]
    texts = {key: parameter(routes.input_for(key)) for key in run_time} | routes.in_kilos
    for key, text in texts.items():
        label = spec.components[task.component_ref.name].executor_label
        resources = spec.deployment_spec["executors"][label]["container"]["resources"]
        holder = resources if key in CPU_AND_MEMORY else resources["accelerator"]
        field, old_field = IR_FIELDS[key]
        holder[field] = text
        if key in run_time and old_field in holder:
            del holder[old_field]


def _add_sizing_step(spec: Any, dag: Any, task: Any, routes: SizeRoutes, channels: Channels) -> str:
    name: str = private.unique_name(SIZING_STEP_PREFIX + routes.task.name, dag.dag.tasks)
    step = dag.dag.tasks[name]
    step.task_info.name = name
    step.caching_options.enable_cache = task.caching_options.enable_cache
    step.component_ref.name = private.unique_name(f"comp-{name}", spec.components)
    component = spec.components[step.component_ref.name]

    inputs, declared = step.inputs.parameters, component.input_definitions.parameters
    formulas = routes.wanted.dump(routes.operands.__getitem__)
    inputs[FORMULAS_INPUT].runtime_value.constant.string_value = formulas
    declared[FORMULAS_INPUT].parameter_type = _STRING
    for ref, operand in routes.operands.items():
        channel = routes.found[ref]
        declared[operand].parameter_type = channels.type_of(channel)
        declared[operand].is_optional = channels.may_be_unset(channel)
        if routes.at_root:
            inputs[operand].component_input_parameter = channel.name
        else:
            inputs[operand].CopyFrom(task.inputs.parameters[operand_input(operand)])
            del task.inputs.parameters[operand_input(operand)]
    producers = {each.task_output_parameter.producer_task for each in inputs.values()}
    step.dependent_tasks.extend(sorted(producers.intersection(dag.dag.tasks)))
    for output in routes.computed:
        component.output_definitions.parameters[output].parameter_type = _STRING

    executors = spec.deployment_spec["executors"]
    component.executor_label = private.unique_name(f"exec-{name}", executors)
    command = runnable_locally(packing.python_command(sizing_step.__name__))
    container = {"image": packing.DEFAULT_IMAGE, "command": command, "args": ["{{$}}"]}
    executors[component.executor_label] = {"container": container}
    return name
