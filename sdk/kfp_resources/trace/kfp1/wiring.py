"""DAG templates: each value is handed from where it is made to where it is used.

KFP's own wiring compares names and parts of names, and so confuses some values. This follows each
value's source. Where KFP is right, the two give the same templates.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.sizes.formula import Formula
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.loops import Loop, loop_of
from kfp_resources.trace.kfp1.naming import group_name
from kfp_resources.trace.kfp1.tree import Node, Tree, literal_values
from kfp_resources.trace.kfp1.values import JsonObject, ValueSource, fill, fixed_value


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
            inputs[source] = name = _unique(source.argo_name, self._input_names[node])
            self._input_names[node].add(name)
            if (loop := loop_of(node)) and source in loop.fields:
                literal_values(loop, source)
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
        name = _unique(first, self._input_names[op])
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
            names[group] = _unique(group_name(group.recursive_ref or group), taken)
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
                outputs[source] = _unique(name, outputs.values())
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


def pass_exit_parameters(spec: JsonObject) -> None:
    """Puts the exit task in a DAG of its own if it takes a parameter that has no default.

    Argo validates an exit template against the defaults, and would find that input missing.
    """
    templates = {template["name"]: template for template in spec["templates"]}
    step = spec["onExit"]
    inputs = templates[step].get("inputs", {}).get("parameters", [])
    names = [each["name"] for each in inputs if "value" not in each]
    if any({"name": name} in spec["arguments"]["parameters"] for name in names):
        arguments = [{"name": name, "value": ValueSource("", name).workflow_tag} for name in names]
        task = {"name": step, "template": step, "arguments": {"parameters": arguments}}
        spec["onExit"] = _unique("on-exit", templates)
        spec["templates"].append({"name": spec["onExit"], "dag": {"tasks": [task]}})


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


def _unique(name: str, taken: Collection[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate
