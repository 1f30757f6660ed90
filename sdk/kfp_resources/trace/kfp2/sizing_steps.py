"""Adds a sizing step to the IR, as far out of the task's loops as its values allow."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kfp_resources.pod import packing, sizing_step
from kfp_resources.pod.sizing_step import FORMULAS_INPUT, SIZING_STEP_PREFIX, TaskFormulas
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.policy import Policy
from kfp_resources.trace.kfp2 import placement, private, wiring
from kfp_resources.trace.kfp2.private import pb
from kfp_resources.trace.kfp2.programs import literal_resources, runnable_locally
from kfp_resources.trace.kfp2.routes import Routes

# KFP's launcher and Argo's executor run in the same container as our few lines of Python.
STEP_RESOURCES = Mark.of(cpu=("50m", "500m"), memory=("128Mi", "256Mi"))

_TYPES = pb.ParameterType
_NUMBER_TYPES = {"integer": _TYPES.NUMBER_INTEGER, "decimal": _TYPES.NUMBER_DOUBLE}

Sources = Mapping[str, Any]


class Group(NamedTuple):
    """The task that runs a group or an inner pipeline, and the DAG that this task is in."""

    dag: Any
    task: Any

    @property
    def is_loop(self) -> bool:
        return bool(self.task.HasField("parameter_iterator"))

    @property
    def may_skip(self) -> bool:
        """Whether what is inside may never run: its condition is false, or its list is empty."""
        task = self.task
        may_be_empty = task.WhichOneof("iterator") and not task.parameter_iterator.items.raw
        return bool(may_be_empty or task.trigger_policy.condition)

    def outside(self, sources: Sources) -> Sources | None:
        """The same values as a task beside the group would read them, if it can."""
        given, found = self.task.inputs.parameters, {}
        for name, source in sources.items():
            port, selector = source.component_input_parameter, source.parameter_expression_selector
            if source.HasField("runtime_value"):
                found[name] = source
            elif port in given and not (selector and given[port].parameter_expression_selector):
                found[name] = copy.deepcopy(given[port])
                found[name].parameter_expression_selector += selector
        return found if len(found) == len(sources) and not wiring.always_runs(self.task) else None


class SizingSteps:
    """The sizing steps of one pipeline's IR."""

    def __init__(self, spec: Any, policy: Policy, leave_loops: bool) -> None:
        self._spec, self._policy, self._leave_loops = spec, policy, leave_loops
        self._moved: dict[str, bool] = {}  # Whether each step that left a group is deferred.
        self._unset: list[tuple[Any, list[str]]] = []  # Groups, and their inputs that may be unset.

    def add(
        self,
        dag: Any,
        name: str,
        around: Sequence[Group],
        routes: Routes,
        outputs: Sequence[str],
        operands: Sources,
    ) -> dict[str, Any]:
        """Adds the step for some outputs of a task, and returns a source for each of them."""
        wanted = routes.wanted
        literal = [key for key, formula in wanted.formulas.items() if not any(formula.refs())]
        wanted = wanted.only([*outputs, *literal, *(k for x in outputs for k in wanted.parts(x))])
        operands = {each: operands[each] for each in routes.operands_of(wanted.formulas)}
        optional = [each for each in operands if routes.operands[each].is_optional]
        if optional:
            wanted = replace(wanted, defaults=self._policy.defaults)
        can_defer = any(output in sizing_step.QUANTITIES for output in outputs)
        left, operands = self._way_out(around, operands, optional, can_defer)

        task = dag.dag.tasks[name]
        is_cached = task.caching_options.enable_cache
        taken = {*self._moved, *dag.dag.tasks, *(x for each in left for x in each.dag.dag.tasks)}
        step = private.unique_name(SIZING_STEP_PREFIX + name, taken if left else dag.dag.tasks)
        if left:
            dag = left[-1].dag
            self._moved[step] = can_defer and any(group.may_skip for group in left)
            wanted = replace(wanted, deferred=self._moved[step])
        else:
            if wiring.always_runs(task):
                # The backend runs such a task after each one that it depends on: twice, with ours.
                dag = wiring.enclose(self._spec, dag, name)
                # A run's enable_caching=False reaches only top-level tasks, so it is never cached.
                dag.dag.tasks[name].ClearField("caching_options")
                is_cached = False
            dag.dag.tasks[name].dependent_tasks.append(step)
        dag.dag.tasks[step].caching_options.enable_cache = is_cached
        self._write(dag, step, wanted, outputs, routes, operands)
        return {output: _output_of(step, output) for output in outputs}

    def is_deferred(self, source: Any) -> bool:
        """Whether a source is the output of a step that leaves failing to its task."""
        return self._moved.get(source.task_output_parameter.producer_task, False)

    def withdraw_unset(self) -> None:
        """Takes optional parameters out of the groups that steps have left. Call it last."""
        for task, names in self._unset:
            wiring.withdraw_inputs(task, names)

    def _way_out(
        self, around: Sequence[Group], operands: Sources, optional: Sequence[str], can_defer: bool
    ) -> tuple[list[Group], Sources]:
        """The groups that a step leaves, innermost first, and its operands outside them."""
        crossed: list[Group] = []
        best: tuple[list[Group], Sources] = [], operands
        for group in reversed(around):
            # The driver cannot pass an unset parameter into a group.
            ports = [operands[name].component_input_parameter for name in optional]
            unset = [port for port in ports if port.startswith(private.CHANNEL_PREFIX)]
            if (outside := group.outside(operands)) is None:
                break
            crossed, operands = [*crossed, group], outside
            selects = any(each.parameter_expression_selector for each in outside.values())
            may_fail = selects or not can_defer
            if not unset and may_fail and any(each.may_skip for each in crossed):
                break
            self._unset.append((group.task, unset))
            if unset or (self._leave_loops and group.is_loop):
                best = crossed, operands
        return best

    def _write(
        self,
        dag: Any,
        name: str,
        wanted: TaskFormulas,
        outputs: Sequence[str],
        routes: Routes,
        operands: Sources,
    ) -> None:
        step = dag.dag.tasks[name]
        step.task_info.name = name
        step.component_ref.name = private.unique_name(f"comp-{name}", self._spec.components)
        component = self._spec.components[step.component_ref.name]

        inputs, declared = step.inputs.parameters, component.input_definitions.parameters
        inputs[FORMULAS_INPUT].runtime_value.constant.string_value = wanted.dump()
        declared[FORMULAS_INPUT].parameter_type = _TYPES.STRING
        for operand, source in operands.items():
            inputs[operand].CopyFrom(source)
            declared[operand].parameter_type = routes.operands[operand].type
            declared[operand].is_optional = routes.operands[operand].is_optional
        producers = {each.task_output_parameter.producer_task for each in inputs.values()}
        step.dependent_tasks.extend(sorted(producers.intersection(dag.dag.tasks)))
        for output in outputs:
            kind = _NUMBER_TYPES.get(wanted.kinds.get(output, ""), _TYPES.STRING)
            declared = component.output_definitions.parameters[output]
            declared.parameter_type = placement.OUTPUT_TYPES.get(output, kind)

        executors = self._spec.deployment_spec["executors"]
        component.executor_label = private.unique_name(f"exec-{name}", executors)
        container = {
            "image": self._policy.helper_image or packing.DEFAULT_IMAGE,
            "command": runnable_locally(packing.python_command(sizing_step.__name__)),
            "args": ["{{$}}"],
            "resources": literal_resources(self._policy.for_helper(STEP_RESOURCES)),
        }
        executors[component.executor_label] = {"container": container}


def _output_of(step: str, output: str) -> Any:
    source = pb.TaskInputsSpec.InputParameterSpec()
    source.task_output_parameter.producer_task = step
    source.task_output_parameter.output_parameter_key = output
    return source
