"""Adds a sizing step to the IR, as far out of the task's loops as its values allow."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

from kfp_resources.package import ir_step
from kfp_resources.package.ir_graph import (
    CHANNEL_PREFIX,
    SELECTOR,
    Graph,
    Node,
    Origin,
    at,
    constant,
    unique_name,
)
from kfp_resources.package.ir_step import Step
from kfp_resources.package.model import Json
from kfp_resources.pod import packing, sizing_step
from kfp_resources.pod.sizing_step import (
    MARK_INPUT,
    NODE_SELECTOR,
    QUANTITIES,
    SIZING_STEP_PREFIX,
    TOLERATIONS,
    MarkOutputs,
)
from kfp_resources.sizes import marks
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.policy import Policy

# KFP's launcher and Argo's executor run in the same container as our few lines of Python.
_OWN_SIZES = Mark.of(cpu=("50m", "500m"), memory=("128Mi", "256Mi"))
PLACEMENT_TYPES = {NODE_SELECTOR: "STRUCT", TOLERATIONS: "LIST"}
_NUMBER_TYPES = {"integer": "NUMBER_INTEGER", "decimal": "NUMBER_DOUBLE"}

Sources = Mapping[str, Json]


def runnable_locally(command: Sequence[str]) -> list[str]:
    """Lets kfp.local run a ``python3 -c`` command without Docker: it looks for this module."""
    python, option, program, *rest = command
    comment = "# Needs Python alone, so it can run wherever kfp.dsl.executor_main can.\n"
    if option == "-c" and not program.startswith(comment):
        program = comment + program
    return [python, option, program, *rest]


def helper_container(module: str, policy: Policy) -> Json:
    """The container for a small step of ours, which runs ``main()`` of a module."""
    container = {
        "image": policy.helper_image or packing.DEFAULT_IMAGE,
        "command": runnable_locally(packing.python_command(module)),
    }
    ir_step.write_sizes(container, ir_step.literal_sizes(policy.for_helper(_OWN_SIZES)))
    return container


def remove_steps(steps: Sequence[Node]) -> None:
    """Takes out steps that an earlier compile added. The inputs that they supplied then dangle."""
    for step in steps:
        step.dag.remove_child(step.name)
    for dag in {step.dag for step in steps}:
        for node in dag.children.values():
            node.set_waits(node.waits & dag.children.keys())


class SizingSteps:
    """The sizing steps of one pipeline.

    Args:
        leave_loops: Whether a step may move out of a loop. kfp.local fails on some that do.
    """

    def __init__(self, graph: Graph, policy: Policy, leave_loops: bool) -> None:
        self._graph, self._policy, self._leave_loops = graph, policy, leave_loops
        self._moved: set[str] = set()

    def add(
        self,
        step: Step,
        wanted: MarkOutputs,
        outputs: Sequence[str],
        sources: Sources,
        origins: Mapping[str, Origin],
    ) -> tuple[str, bool]:
        """Adds the sizing step for some outputs of a task.

        Returns:
            Its name, and whether it leaves failing to the task, which may be skipped.
        """
        needed = {key for output in outputs for key in wanted.parts(output)}
        keys = [key for key in wanted.formulas if key in needed or not wanted.refs([key])]
        sources = {ref.name: sources[ref.name] for ref in wanted.refs(keys)}
        optional = [name for name in sources if origins[name].may_be_unset]
        can_defer = any(output in QUANTITIES for output in outputs)
        left, sources = self._way_out(step.node, sources, optional, can_defer)
        is_deferred = can_defer and any(map(_may_skip, left))

        is_cached = at(step.node.task, "cachingOptions").get("enableCache", False)
        if left:
            dag, name = left[-1].dag, self._name_outside(step.node, left)
        else:
            name = unique_name(SIZING_STEP_PREFIX + step.node.name, step.node.dag.children)
            is_cached &= not step.node.always_runs
            dag = self._make_room_beside(step, name)

        instructions: Json = {"step": step.step, "keys": keys, **marks.dump(step.given)}
        further = {
            "exposed": list(wanted.variables),
            "defaults": dict(self._policy.defaults) if optional else {},
            "deferred": is_deferred,
        }
        instructions |= {key: value for key, value in further.items() if value}
        task = {
            "taskInfo": {"name": name},
            "cachingOptions": {"enableCache": True} if is_cached else {},
            "componentRef": self._component(name, wanted, outputs, sources, origins),
            "inputs": {"parameters": copy.deepcopy(dict(sources))},
        }
        node = dag.add_child(name, task)
        node.set_input(MARK_INPUT, constant(marks.as_text(instructions, sort_keys=True)))
        producers = {
            at(each, "taskOutputParameter").get("producerTask") for each in sources.values()
        }
        node.set_waits(dag.children.keys() & producers)
        return name, is_deferred

    def _name_outside(self, node: Node, left: Sequence[Node]) -> str:
        """A name that no task has on the way from the step to its task."""
        dags = [node.dag, *(group.dag for group in left)]
        taken = self._moved.union(*(dag.children for dag in dags))
        name = unique_name(SIZING_STEP_PREFIX + node.name, taken)
        self._moved.add(name)
        return name

    def _make_room_beside(self, step: Step, name: str) -> Node:
        node = step.node
        if node.always_runs:
            # The backend runs such a task after each one that it depends on: twice, with ours.
            node.enclose()
            # A run's enable_caching=False reaches only top-level tasks, so it is never cached.
            step.extras["caching"] = node.task.pop("cachingOptions", {})
        node.set_waits({*node.waits, name})
        return node.dag

    def _way_out(
        self, node: Node, sources: Sources, optional: Sequence[str], can_defer: bool
    ) -> tuple[list[Node], Sources]:
        """The groups that a step leaves, innermost first, and its operands outside them."""
        crossed: list[Node] = []
        best: tuple[list[Node], Sources] = [], sources
        for group in node.around():
            # The driver cannot pass an unset parameter into a group.
            ports = [sources[name].get("componentInputParameter", "") for name in optional]
            unset = [port for port in ports if port.startswith(CHANNEL_PREFIX)]
            if (outside := _outside(group, sources)) is None:
                break
            crossed, sources = [*crossed, group], outside
            may_fail = not can_defer or any(SELECTOR in each for each in outside.values())
            if not unset and may_fail and any(map(_may_skip, crossed)):
                break
            if unset or (self._leave_loops and "parameterIterator" in group.task):
                best = crossed, sources
        return best

    def _component(
        self,
        name: str,
        wanted: MarkOutputs,
        outputs: Sequence[str],
        sources: Sources,
        origins: Mapping[str, Origin],
    ) -> Json:
        inputs: Json = {MARK_INPUT: {"parameterType": "STRING"}}
        for operand in sources:
            inputs[operand] = {"parameterType": origins[operand].type}
            if origins[operand].may_be_unset:
                inputs[operand]["isOptional"] = True
        results = {}
        for output in outputs:
            kind = _NUMBER_TYPES.get(wanted.kinds.get(output, ""), "STRING")
            results[output] = {"parameterType": PLACEMENT_TYPES.get(output, kind)}
        container = helper_container(sizing_step.__name__, self._policy) | {"args": ["{{$}}"]}
        component = {
            "executorLabel": self._graph.add_executor(f"exec-{name}", {"container": container}),
            "inputDefinitions": {"parameters": inputs},
            "outputDefinitions": {"parameters": results},
        }
        return self._graph.add_component(f"comp-{name}", component)


def _may_skip(group: Node) -> bool:
    """Whether what is inside may never run: its condition is false, or its list is empty."""
    return bool(group.condition or (group.loop and "raw" not in group.loop["items"]))


def _outside(group: Node, sources: Sources) -> Sources | None:
    """The same values as a task beside the group would read them, if it can."""
    if group.parent is None or group.always_runs:
        return None
    found = {}
    for name, source in sources.items():
        passed = group.inputs().get(source.get("componentInputParameter", ""))
        if "runtimeValue" in source:
            found[name] = source
        elif passed is None or (SELECTOR in source and SELECTOR in passed):
            return None
        else:
            found[name] = passed | {key: source[key] for key in source.keys() & {SELECTOR}}
    return found
