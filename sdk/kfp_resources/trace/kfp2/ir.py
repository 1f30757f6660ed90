"""Writes run-time sizes into the IR that KFP has built, as selectors or with sizing steps.

One run of a pipeline's function gives a `Draft`, which can be finished in either way. Inputs are
only pointed at their values here. `wiring` then brings those through the groups.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from kfp_resources.pod.sizing_step import COUNT, CPU_AND_MEMORY, LIMIT_OF, TYPE
from kfp_resources.sizes.policy import Policy
from kfp_resources.trace.kfp2 import identity, placement, refusals, selectors, wiring
from kfp_resources.trace.kfp2.programs import DRAFT_INPUT, IR_FIELDS, parameter
from kfp_resources.trace.kfp2.routes import Routes, operand_input
from kfp_resources.trace.kfp2.sizing_steps import Group, SizingSteps

# A sizing step checks these against each other, so it works out both or neither.
_PAIRS = (*LIMIT_OF.items(), (COUNT, TYPE))


@dataclass(frozen=True)
class Draft:
    """A pipeline's IR, in which each task with run-time sizes has only their operands so far.

    Attributes:
        routes: What is left to write, by the token that such a task has in its `DRAFT_INPUT`.
    """

    spec: Any
    platform: Any
    routes: Mapping[str, Routes]

    def finish(self, policy: Policy, *, use_selectors: bool, leave_loops: bool) -> tuple[Any, Any]:
        """The spec and the platform spec of a package.

        Args:
            use_selectors: Whether the driver works out what it can. kfp.local cannot.
            leave_loops: Whether a sizing step may move out of a loop. kfp.local fails on some.
        """
        spec, platform = copy.deepcopy(self.spec), copy.deepcopy(self.platform)
        steps = SizingSteps(spec, policy, leave_loops)
        _Writer(spec, platform, self.routes, steps, use_selectors).write(spec.root, [])
        steps.withdraw_unset()
        refusals.check_package(spec, platform)
        repair(spec, platform)
        return spec, platform


def repair(spec: Any, platform: Any) -> None:
    """Repairs in place what needs nothing but the IR. A sound pipeline stays as it is."""
    wiring.connect_inputs(spec, platform)
    identity.separate_containers(spec)


@dataclass(frozen=True)
class _Writer:
    spec: Any
    platform: Any
    routes: Mapping[str, Routes]
    steps: SizingSteps
    use_selectors: bool

    def write(self, dag: Any, around: list[Group]) -> None:
        """Writes the sizes in a DAG and below it. `around` has the outermost group first."""
        for name, task in sorted(dag.dag.tasks.items()):
            if DRAFT_INPUT in task.inputs.parameters:
                token = _take(task, DRAFT_INPUT).runtime_value.constant.string_value
                self._write_task(dag, name, around, self.routes[token])
            self.write(self.spec.components[task.component_ref.name], [*around, Group(dag, task)])

    def _write_task(self, dag: Any, name: str, around: list[Group], routes: Routes) -> None:
        task = dag.dag.tasks[name]
        component = task.component_ref.name
        label = self.spec.components[component].executor_label
        operands = {each: _take(task, operand_input(each)) for each in routes.operands}
        sources = self._without_a_step(dag, task, routes, operands)
        placed = [output for output in placement.OUTPUT_TYPES if output in sources]
        if computed := [output for output in routes.inputs if output not in sources]:
            sources |= self.steps.add(dag, name, around, routes, computed, operands)
            if task.component_ref.name != component:  # It is now in a DAG with its step.
                task = self.spec.components[task.component_ref.name].dag.tasks[name]

        twins = _twins(routes, computed) if self.use_selectors else {}
        self._write_placeholders(label, routes, twins)
        for output in [output for output in sources if output not in twins]:
            source = sources[output]
            if self.use_selectors and output in computed and self.steps.is_deferred(source):
                selectors.report_refusal(source, output)
            task.inputs.parameters[routes.inputs[output]].CopyFrom(source)
        if placed:  # Settings ignore selectors, so a DAG around the task has to evaluate them.
            ports = {routes.inputs[output]: placement.OUTPUT_TYPES[output] for output in placed}
            task = wiring.enclose(self.spec, dag, name, ports).dag.tasks[name]
        for output in filter(sources.__contains__, placement.OUTPUT_TYPES):
            source = task.inputs.parameters[routes.inputs[output]]
            placement.read_from(self.platform, label, output, source)
        if self.use_selectors and routes.guard and TYPE in sources and TYPE not in computed:
            task.trigger_policy.condition = selectors.has_type_or_no_count(routes)

    def _without_a_step(
        self, dag: Any, task: Any, routes: Routes, operands: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A source for each output that needs no sizing step."""
        sources = {key: operands[routes.operands_of([key])[0]] for key in sorted(routes.direct)}
        if not self.use_selectors:
            # A step that is needed anyway may as well check them all.
            return {} if routes.guard and len(sources) < len(routes.inputs) else sources

        for output in routes.inputs:
            if routes.guard or output not in sources:
                sources[output] = selectors.source(routes, output, operands) or sources.get(output)
        sources = {output: source for output, source in sources.items() if source is not None}
        for pair in _PAIRS:
            if routes.guard and any(key in routes.inputs and key not in sources for key in pair):
                sources = {key: source for key, source in sources.items() if key not in pair}
        needs_a_step = len(sources) < len(routes.inputs)
        if self._may_read_unset(dag, task) or (needs_a_step and wiring.always_runs(task)):
            sources = {k: each for k, each in sources.items() if k not in placement.OUTPUT_TYPES}
        return sources

    def _may_read_unset(self, dag: Any, task: Any) -> bool:
        """Whether a task reads a value that the driver could not pass into a DAG around it."""
        label = self.spec.components[task.component_ref.name].executor_label
        settings = (source for *_, source in wiring.settings_read_by(self.platform, label))
        names = {x.component_input_parameter for x in (*task.inputs.parameters.values(), *settings)}
        declared = dag.input_definitions.parameters
        read = (declared[name] for name in names if name in declared)
        return any(each.is_optional and not each.HasField("default_value") for each in read)

    def _write_placeholders(self, label: str, routes: Routes, twins: Mapping[str, str]) -> None:
        keys = [key for key in routes.inputs if key in IR_FIELDS]
        run_time = {key: parameter(routes.inputs[twins.get(key, key)]) for key in keys}
        for key, text in {**run_time, **routes.in_kilos}.items():
            resources = self.spec.deployment_spec["executors"][label]["container"]["resources"]
            holder = resources if key in CPU_AND_MEMORY else resources["accelerator"]
            field, old_field = IR_FIELDS[key]
            holder[field] = text
            if key in run_time and old_field in holder:
                del holder[old_field]


def _twins(routes: Routes, computed: Collection[str]) -> dict[str, str]:
    """Each request that has its limit's formula, and so can share that selector."""
    formulas = routes.wanted.formulas
    written = {k: formulas[k].to_data(str) for k in routes.inputs.keys() & formulas.keys()}
    return {
        request: limit
        for request, limit in LIMIT_OF.items()
        if request in written and request not in computed and written[request] == written.get(limit)
    }


def _take(task: Any, port: str) -> Any:
    source = copy.deepcopy(task.inputs.parameters[port])
    del task.inputs.parameters[port]
    if not task.inputs.ListFields():
        task.ClearField("inputs")
    return source
