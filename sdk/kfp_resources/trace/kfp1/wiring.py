"""DAG templates: each value is handed from where it is made to where it is used.

KFP's own wiring compares names and parts of names, and so confuses some values. This follows each
value's source. Where KFP is right, the two give the same templates.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from kfp import dsl

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.package.ir_graph import unique_name
from kfp_resources.sizes.formula import Formula
from kfp_resources.trace.kfp1 import private, v2_compatible
from kfp_resources.trace.kfp1.groups import Loop, group_name, loop_of
from kfp_resources.trace.kfp1.values import JsonObject, ValueSource, fill, fixed_value

Node = Any  # One of KFP's ops or groups.
# KFP drops a value that only a mark or an expression names. So a template has a plain tag for each
# such value under this key, which is removed after KFP's pass.
KEEP_INPUTS = "kfp-resources/keep"
_TASK_OUTPUT = re.compile(r"\{\{tasks\.([^.]+)\.outputs\.(parameters|artifacts)\.([^.]+)\}\}")


class _Rounds(private.OpsGroup):  # type: ignore[misc]
    """A DAG around a loop, which takes over the loop's parallelism.

    KFP puts that on the loop's body, where Argo limits the steps of each round and starts them all.
    """

    def __init__(self, name: str, loop: Node) -> None:
        super().__init__("subgraph", name, loop.parallelism)
        self.groups, loop.parallelism = [loop], None


class Tree:
    """Looks things up in a pipeline whose function has run."""

    def __init__(self, pipeline: Any, v2: bool) -> None:
        self.root: Node = pipeline.groups[0]
        self.ops: Mapping[str, Node] = pipeline.ops
        self.groups: list[Node] = []
        self.parents: dict[Node, Node] = {}
        self.v2 = v2
        self._visit(self.root)
        self._items = {item for loop in map(loop_of, self.groups) if loop for item in loop.fields}

    def ancestors(self, node: Node) -> Iterator[Node]:
        """The groups around a node, innermost first. An exit task has none."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_parameter(self, source: ValueSource) -> bool:
        return not source.step and source not in self._items

    def producer(self, source: ValueSource) -> Node | None:
        """The step that has this output; None for a parameter or a loop item."""
        if not source.step or source in self._items:
            return None
        if source.step not in self.ops:
            raise ResourceError(f"{source} comes from a step that is not in this pipeline")
        return self.ops[source.step]

    def check_use(self, op: Node, source: ValueSource) -> None:
        """Refuses a value that cannot reach a step."""
        if op not in self.parents and not self.is_parameter(source):
            raise ResourceError(
                f"an exit task cannot use {source}, since it runs whether or not that exists",
                "Use a pipeline parameter or a literal",
            )
        if source in self._items:
            self.loop_for(op, source)

    def check_size(self, op: Node, source: ValueSource) -> None:
        """Refuses a value that is not one size for this step."""
        self.check_use(op, source)
        producer = self.producer(source)
        if producer is None:
            return
        self._check_not_artifact(producer, source)
        around = set(self.ancestors(op))
        for group in self.ancestors(producer):
            if group not in around and loop_of(group):
                raise ResourceError(
                    f"{source} is made inside a loop, so outside it there is no single value",
                    "Move this step into the loop, or the producer out of it",
                )
            if group not in around and group.type == "condition":
                raise ResourceError(
                    f"{source} is made inside a Condition, so outside it there may be no value",
                    "Move this step into the Condition, or the producer out of it",
                )

    def loop_for(self, node: Node, item: ValueSource) -> Node:
        """The loop around a node that an item or an item's field belongs to."""
        for group in (node, *self.ancestors(node)):
            if (loop := loop_of(group)) and item in loop.fields:
                return group
        raise ResourceError(
            f"the loop item {item} is used outside its loop", "Move the step into the loop"
        )

    def _visit(self, group: Node) -> None:
        self.groups.append(group)
        if not isinstance(group, _Rounds):
            group.groups = [self._with_its_limit(inner) for inner in group.groups]
        self.parents.update(dict.fromkeys((*group.ops, *group.groups), group))
        for inner in group.groups:
            self._visit(inner)

    def _with_its_limit(self, group: Node) -> Node:
        if not (loop_of(group) and group.parallelism):
            return group
        return _Rounds(unique_name(f"{group_name(group)}-rounds", self.ops), group)

    def _check_not_artifact(self, producer: Node, source: ValueSource) -> None:
        if isinstance(producer, dsl.ResourceOp):
            return
        outputs = producer.outputs.values()
        declared = next((each.param_type for each in outputs if each.name == source.name), None)
        if self.v2:
            is_artifact = not v2_compatible.is_parameter_type(declared)
        else:
            is_artifact = v2_compatible.type_name(declared) in v2_compatible.ARTIFACT_TYPES
        if is_artifact:
            why = f"has the type {declared}" if declared else "has no type in v2-compatible mode"
            raise ResourceError(
                f"{source} {why}, so it is an artifact and not a value",
                "Declare it as String, Integer or Float, or measure it with size_of()",
            )


def check_field(loop: Loop, item: ValueSource) -> None:
    """Refuses a field that an item of a literal loop does not have."""
    key = loop.fields[item]
    for each in () if key is None or isinstance(loop.over, ValueSource) else loop.over:
        if not (isinstance(each, dict) and key in each):
            raise ResourceError(f"the loop item {quote(each)} has no field {key!r}", "Add it")


class Wiring:
    """Collects what each step takes, then writes the DAGs around the steps."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._inputs: dict[Node, dict[ValueSource, str]] = defaultdict(dict)
        self._outputs: dict[Node, dict[ValueSource, str]] = defaultdict(dict)
        self._input_names: dict[Node, set[str]] = defaultdict(set)
        self._arguments: dict[Node, dict[str, str]] = defaultdict(dict)
        self._results: dict[Node, dict[str, str]] = defaultdict(dict)
        self._dependencies: dict[Node, set[str]] = defaultdict(set)
        self._calls = [group for group in tree.groups if group.recursive_ref]
        self._groups = {private.sanitize_name(group.name): group for group in tree.groups}
        self._names = self._name_groups()

    def take(self, node: Node, source: ValueSource) -> str:
        """Makes a value an input of a step or group, and returns the input's name."""
        inputs = self._inputs[node]
        if source not in inputs:
            inputs[source] = name = unique_name(source.argo_name, self._input_names[node])
            self._input_names[node].add(name)
            if (loop := loop_of(node)) and source in loop.fields:
                check_field(loop, source)
                key = loop.fields[source]
                self._arguments[node][name] = f"{{{{item.{key}}}}}" if key else "{{item}}"
            elif node in self._tree.parents:
                self._arguments[node][name] = self._reference(node, source)
            elif not self._tree.is_parameter(source):
                self._tree.loop_for(node, source)
        return inputs[source]

    def repeat(self, op: Node, source: ValueSource) -> str:
        """Gives a step a value once more, under a new name, which is returned."""
        first = self.take(op, source)
        name = unique_name(first, self._input_names[op])
        self._input_names[op].add(name)
        if first in self._arguments[op]:
            self._arguments[op][name] = self._arguments[op][first]
        return name

    def inputs_of(self, node: Node) -> list[str]:
        return sorted(self._input_names[node])

    def run_after(self, node: Node, name: str) -> None:
        """Makes a step or group wait for the step or group of this name."""
        other = self._tree.ops.get(name) or self._groups.get(private.sanitize_name(name))
        if other is None:
            raise ResourceError(f"it is to run after {name!r}, which is not in this pipeline")
        for inner in (node, *self._tree.ancestors(node)):
            if sibling := self._sibling_around(inner, other):
                self._dependencies[inner].add(self._name(sibling))
                return
        raise ResourceError(f"it cannot run after {name!r}, which is an exit task or is around it")

    def dag_templates(self) -> list[JsonObject]:
        """Call this last, once every step has taken its inputs."""
        controls = {}
        for group in self._tree.groups[1:]:
            with blame(step=self._name(group)):
                controls[group] = self._control(group)
                for other in group.dependencies:
                    self.run_after(group, other.name)
        self._wire_recursive_calls()
        groups = [group for group in self._tree.groups if not group.recursive_ref]
        return [self._template(group, controls) for group in groups]

    def _name_groups(self) -> dict[Node, str]:
        names: dict[Node, str] = {}
        for group in self._tree.groups:
            siblings = self._tree.parents[group].groups if group.recursive_ref else []
            taken = [names[sibling] for sibling in siblings if sibling in names]
            names[group] = unique_name(group_name(group.recursive_ref or group), taken)
        return names

    def _name(self, node: Node) -> str:
        return self._names.get(node) or str(node.name)

    def _sibling_around(self, node: Node, other: Node) -> Node | None:
        """The task beside `node` that is `other` or holds it."""
        parent = self._tree.parents.get(node)
        for candidate in (other, *self._tree.ancestors(other)):
            if parent and self._tree.parents.get(candidate) is parent and candidate is not node:
                return candidate
        return None

    def _reference(self, node: Node, source: ValueSource) -> str:
        """The tag by which a node's task finds a value in its DAG."""
        producer = self._tree.producer(source)
        if producer is not None and producer not in self._tree.parents:
            raise ResourceError(f"{source} comes from the exit task, which runs last")
        if producer is not None and (sibling := self._sibling_around(node, producer)):
            self._dependencies[node].add(self._name(sibling))
            return self._output_tag(sibling, producer, source)
        return f"{{{{inputs.parameters.{self.take(self._tree.parents[node], source)}}}}}"

    def _output_tag(self, node: Node, producer: Node, source: ValueSource) -> str:
        name = source.argo_name
        if node is not producer:
            outputs = self._outputs[node]
            if source not in outputs:
                outputs[source] = unique_name(name, outputs.values())
                path = (producer, *self._tree.ancestors(producer))
                child = path[path.index(node) - 1]
                self._results[node][outputs[source]] = self._output_tag(child, producer, source)
            name = outputs[source]
        return f"{{{{tasks.{self._name(node)}.outputs.parameters.{name}}}}}"

    def _control(self, group: Node) -> JsonObject:
        """The fields that make a group's task conditional or repeated."""
        if loop := loop_of(group):
            return self._repetition(group, loop)
        if group.type != "condition":
            return {}
        if not hasattr(group.condition, "operand1"):
            raise ResourceError(
                f"the Condition {quote(group.condition)} was decided at compile time",
                "Compare a parameter or an output, or use a plain `if`",
            )
        operator, *operands = group.condition
        operands = [fixed_value(operand) or operand for operand in operands]
        left, right = fill(operands, lambda source: self._reference(group, source))
        mark = '"' if operator in ("==", "!=") else ""
        return {"when": f"{mark}{left}{mark} {operator} {mark}{right}{mark}"}

    def _repetition(self, group: Node, loop: Loop) -> JsonObject:
        def reference(source: ValueSource) -> str:
            around = set(self._tree.ancestors(group))
            rebound = any(call.recursive_ref in around for call in self._calls_changing(source))
            if self._tree.is_parameter(source) and not rebound:
                return source.workflow_tag
            return self._reference(group, source)

        if isinstance(loop.over, ValueSource):
            # KFP writes the key here even if it stays empty.
            waits: JsonObject = {"dependencies": []} if loop.over.step else {}
            return waits | {"withParam": reference(loop.over)}
        # Argo takes an empty withItems for no loop at all, and runs the body once.
        return {"withItems": fill(loop.over, reference)} if loop.over else {"withParam": "[]"}

    def _calls_changing(self, source: ValueSource) -> list[Node]:
        return [call for call in self._calls if _rebinding(call).get(source, source) != source]

    def _wire_recursive_calls(self) -> None:
        """Gives each recursive call all that its graph takes, which may make a graph take more."""
        for call in self._calls:
            for source in _rebinding(call).values():
                self._reference(call, source)
        while pending := [
            (call, source, name)
            for call in self._calls
            for source, name in self._inputs[call.recursive_ref].items()
            if name not in self._arguments[call]
        ]:
            for call, source, name in pending:
                argument = _rebinding(call).get(source, source)
                self._arguments[call][name] = self._reference(call, argument)

    def _template(self, group: Node, controls: dict[Node, JsonObject]) -> JsonObject:
        template: JsonObject = {"name": self._name(group)}
        if group.parallelism is not None:
            template["parallelism"] = group.parallelism
        if inputs := self.inputs_of(group):
            template["inputs"] = {"parameters": [{"name": name} for name in inputs]}
        if results := sorted(self._results[group].items()):
            outputs = [{"name": name, "valueFrom": {"parameter": tag}} for name, tag in results]
            template["outputs"] = {"parameters": outputs}
        nodes = sorted((*group.groups, *group.ops), key=self._name)
        template["dag"] = {"tasks": [self._task(node, controls.get(node, {})) for node in nodes]}
        return template

    def _task(self, node: Node, control: JsonObject) -> JsonObject:
        target = node.recursive_ref if isinstance(node, private.OpsGroup) else None
        task: JsonObject = {"name": self._name(node), "template": self._name(target or node)}
        task |= control
        if dependencies := self._dependencies.get(node):
            task["dependencies"] = sorted(dependencies)
        if arguments := self._arguments.get(node):
            pairs = [{"name": name, "value": value} for name, value in sorted(arguments.items())]
            task["arguments"] = {"parameters": pairs}
        return task


def _rebinding(call: Node) -> dict[ValueSource, ValueSource]:
    """What a recursive call passes in place of each value that its graph was first given."""
    rebinding: dict[ValueSource, ValueSource] = {}
    for name, first in call.recursive_ref.arguments.items():
        again = call.arguments.get(name, first)
        if isinstance(first, Formula) or isinstance(again, Formula):
            if again is first:
                continue
            raise ResourceError(
                f"a recursive call cannot change {name} to or from a formula",
                "Pass the formula to a step that outputs it, and pass that output on",
                step=group_name(call.recursive_ref),
            )
        old, new = ValueSource.of(first), ValueSource.of(again)
        if rebinding.setdefault(old, new) != new:
            raise ResourceError(
                f"{old} is passed for two arguments that the recursive call then tells apart",
                "Start them from two parameters",
                step=group_name(call.recursive_ref),
            )
    return rebinding


def prune_data_passing(workflow: JsonObject) -> JsonObject:
    """Runs the pass, and mends what it gets wrong."""
    templates = workflow["spec"]["templates"]
    declared = {t["name"]: t["outputs"].get("parameters", []) for t in templates if "outputs" in t}
    pruned: JsonObject = private.prune_data_passing(workflow)
    by_name = {template["name"]: template for template in pruned["spec"]["templates"]}

    for template in by_name.values():
        template.pop(KEEP_INPUTS, None)
        if "dag" in template:
            # The pass wrongly prunes the outputs that a group hands on.
            outputs = template.get("outputs", {})
            for output in [*outputs.get("parameters", []), *outputs.get("artifacts", [])]:
                _restore(output.get("from") or output["valueFrom"]["parameter"], by_name, declared)
    return pruned


def _restore(tag: str, templates: JsonObject, declared: JsonObject) -> None:
    """Makes sure that the output which a tag names exists, down to the step that makes it."""
    [(name, kind, output_name)] = _TASK_OUTPUT.findall(tag)
    outputs = templates[name].setdefault("outputs", {}).setdefault(kind, [])
    if any(output["name"] == output_name for output in outputs):
        return
    output = next(each for each in declared[name] if each["name"] == output_name)
    inner = output["valueFrom"].get("parameter", "").replace(".parameters.", f".{kind}.")
    outputs.append(output if kind == "parameters" else {"name": output_name, "from": inner})
    outputs.sort(key=lambda each: each["name"])
    if inner:
        _restore(inner, templates, declared)
