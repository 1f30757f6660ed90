"""Repairs of the IR that KFP's compiler writes. A sound pipeline stays as it is.

A task can read only the inputs of its own DAG and the outputs of its siblings, so a value has to
be handed down through each group on the way. KFP does that by comparing names as substrings, and
leaves some values out. But it always gives a value the same name, so a dangling input still says
what it wants. The other passes rely on that too: they only name the values that a task reads.
"""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.package.ir_graph import (
    CHANNEL_PREFIX,
    FIELD_DELIMITER,
    KINDS,
    SELECTOR,
    Graph,
    Kind,
    Node,
    at,
    field_selector,
    is_passed_on,
    made,
    origin,
    plural,
    take,
)
from kfp_resources.package.model import Json

INTERFACE_VARIABLE = "KFP_RESOURCES_INTERFACE"

_CONDITION_OPERAND = re.compile(r"inputs\.parameter_values\['(.+?)'\]")
_JSON_TYPES = {
    "STRING": "text",
    "NUMBER_INTEGER": "a number",
    "NUMBER_DOUBLE": "a number",
    "BOOLEAN": "a bool",
    "LIST": "a list",
    **dict.fromkeys(["STRUCT", "TASK_FINAL_STATUS", "TASK_CONFIG"], "a dict"),
}
_SOURCE_KEYS = ("componentInputParameter", "taskOutputParameter")


def connect_inputs(graph: Graph) -> None:
    """Connects each input of a task, and of its Kubernetes settings, to its value.

    Raises:
        ResourceError: For a value that cannot reach the task that reads it.
    """
    _Wiring(graph.root, None).connect_tasks()
    for node in graph.root.below():
        for port, source in node.inputs().items():
            _keep_type(node, source, at(node.declared(), port).get("parameterType", "STRING"))


def _keep_type(node: Node, source: Mapping[str, Any], wanted: str) -> None:
    """Declares a value as what a task wants, in each group on its way that declares it as text.

    KFP declares a loop's item as text where it does not know the type. The driver then makes it
    text, and refuses that for a number, a list or a dict.
    """
    if wanted == "STRING" or not is_passed_on(source) or SELECTOR in source:
        return
    value = origin(node, source)
    if value.kind != "item" and value.type == "STRING":
        return
    for group in takewhile(lambda dag: dag.is_group, node.around()):
        if SELECTOR in source or (name := source.get("componentInputParameter")) is None:
            break
        if at(group.declared(), name).get("parameterType") == "STRING":
            group.declared()[name]["parameterType"] = wanted
            if group is value.node and is_type_for(wanted, "NUMBER_DOUBLE"):
                _compare_as_numbers(group, name)
        source = at(group.inputs(), name)


def _compare_as_numbers(loop: Node, item: str) -> None:
    """KFP took the item for text, so it wrote ``item > 50`` as ``item > '50'``."""
    operand = re.escape(f"inputs.parameter_values['{item}']")
    comparison = re.compile(rf"({operand}) ([=!<>]=?) '(-?[0-9.]+)'")
    for group in loop.below():
        if group.is_group and group.condition:
            written = comparison.sub(r"double(\1) \2 double(\3)", group.condition)
            group.task["triggerPolicy"]["condition"] = written


def is_type_for(given: str, wanted: str) -> bool:
    """Whether the driver takes a value of one type for an input of another."""
    return wanted == "STRING" or _JSON_TYPES[given] == _JSON_TYPES[wanted]


def type_mismatch(value: str, given: str, wanted: str) -> str:
    return (
        f"{value} is {_JSON_TYPES[given]}, and KFP's driver takes only {_JSON_TYPES[wanted]} there"
    )


def check_types(node: Node) -> None:
    """Refuses an argument whose declared type the driver would not take."""
    for port, source in node.inputs().items():
        wanted = at(node.declared(), port).get("parameterType", "STRING")
        if wanted == "STRING" or not is_passed_on(source) or SELECTOR in source:
            continue
        value = origin(node, source)
        given = str(value.declared.get("parameterType", wanted))
        if not value.field and not is_type_for(given, wanted):
            problem = type_mismatch(value.label, given, wanted)
            raise ResourceError(problem, "Give both the same type", field=f"argument {port}")


def value_name(source: Mapping[str, Any], kind: Kind = "Parameter") -> str:
    """The name under which KFP hands down the value that an input wants."""
    if output := source.get(f"taskOutput{kind}"):
        return f"{CHANNEL_PREFIX}{output['producerTask']}-{output[f'output{kind}Key']}"
    return CHANNEL_PREFIX + str(source[f"componentInput{kind}"]).removeprefix(CHANNEL_PREFIX)


def withdraw_input(group: Node, name: str) -> None:
    """Takes a value away from a group. `connect_inputs` gives it back if it is still read."""
    if name not in _read_by_group(group, "Parameter"):
        group.take_input(name)


def run_after(node: Node, producer: str) -> None:
    if producer in node.waits:
        return
    if node.always_runs:
        raise ResourceError(
            f"it runs whether or not {producer} succeeds, so it cannot use that step's output",
            "Use a pipeline parameter or a literal",
        )
    node.set_waits({*node.waits, producer})


def sources_in(setting: object, key: str = "") -> Iterator[tuple[str, Json]]:
    """Each source in a task's Kubernetes settings, with the key that it stands under."""
    if isinstance(setting, list):
        for each in setting:
            yield from sources_in(each, key)
    elif isinstance(setting, dict):
        if any(name in setting for name in _SOURCE_KEYS):
            yield key, setting
        for name in sorted(setting.keys() - set(_SOURCE_KEYS)):
            yield from sources_in(setting[name], name)


def ambiguous_items(graph: Graph) -> Iterator[ResourceError]:
    """An error for each task that reads its loop's item, where a loop around has the same one."""
    for node in graph.root.below():
        loop = at(node.dag.task, "parameterIterator")
        item, items = loop.get("itemInput"), at(loop, "items").get("inputParameter")
        if not items:
            continue
        sources = [*node.inputs().values(), *(each for _, each in sources_in(node.settings))]
        relays = {items, items.removesuffix(FIELD_DELIMITER + _field_of(items))}
        outer = _groups_handing_down(relays, node.dag)
        is_read = any(each.get("componentInputParameter") == item for each in sources)
        if is_read and any(group.loop.get("itemInput") == item for group in outer):
            yield ResourceError(
                f"two loops around it go over {items.removeprefix(CHANNEL_PREFIX)}, and KFP 2"
                " cannot tell their items apart",
                "Give each loop a list of its own, or move one into an inner pipeline",
                step=node.name,
            )


def unshare_components(graph: Graph) -> None:
    """Gives each task a component and an executor of its own, which its sizes then go into.

    Raises:
        ResourceError: If KFP has given different components one executor, and lost the other.
    """
    labels = {each.get("executorLabel") for each in graph.components.values()}
    has_lost_executor = bool(graph.executors.keys() - labels)
    components: set[str] = set()
    interfaces: dict[str, str] = {}
    waiting = list(graph.root.children.values())
    for node in waiting:  # The list grows as each DAG is opened.
        is_shared = node.component_name in components
        if is_shared:
            reference = graph.add_component(node.component_name, copy.deepcopy(node.component))
            node = node.dag.add_child(node.name, node.task | {"componentRef": reference})
        components.add(node.component_name)
        waiting += node.children.values()
        if node.label in interfaces:
            if not is_shared and (has_lost_executor or interfaces[node.label] != _interface(node)):
                raise ResourceError(
                    f"KFP's compiler gave {node.component_name} the container of another component"
                    f" ({node.label})",
                    "Compile the pipeline again from its source, with kfp_resources imported first",
                )
            _copy_executor(node)
        if node.label:
            interfaces[node.label] = _interface(node)


def separate_containers(graph: Graph) -> None:
    """Tells apart, by a variable, equal containers whose components have different interfaces.

    KFP's backend stores an interface under the hash of its container, and the first one wins.
    """
    sharing: dict[str, list[Node]] = defaultdict(list)
    for node in graph.root.below():
        if node.container:
            sharing[json.dumps(node.container, sort_keys=True)].append(node)
    for nodes in sharing.values():
        interfaces = [_interface(node) for node in nodes]
        if len(set(interfaces)) > 1:
            for node, interface in zip(nodes, interfaces, strict=True):
                variable = {"name": INTERFACE_VARIABLE, "value": interface}
                node.container.setdefault("env", []).append(variable)


def _groups_handing_down(names: set[str], dag: Node) -> Iterator[Node]:
    """The groups around a DAG, as far out as they take one of some values."""
    return takewhile(lambda group: not names.isdisjoint(group.inputs()), dag.around())


def _copy_executor(node: Node) -> None:
    graph, settings = node.graph, copy.deepcopy(node.settings)
    label = graph.add_executor(node.label, copy.deepcopy(graph.executors[node.label]))
    node.component["executorLabel"] = label
    if settings:
        made(graph.platform, *graph.settings_path(label)).update(settings)


def _interface(node: Node) -> str:
    ports = {key: value for key, value in node.component.items() if key != "executorLabel"}
    # The prefix keeps YAML from reading it as a number.
    return "sha256-" + hashlib.sha256(json.dumps(ports, sort_keys=True).encode()).hexdigest()[:16]


class _Wiring:
    """Connects the tasks of one DAG. `outer` is the wiring of the DAG around it."""

    def __init__(self, dag: Node, outer: _Wiring | None) -> None:
        self._dag, self._outer = dag, outer
        loop = at(dag.task, "parameterIterator")
        self._item: str | None = loop.get("itemInput")
        self._list: str | None = at(loop, "items").get("inputParameter")
        self._outputs: dict[tuple[Kind, str], tuple[Node, str]] | None = None

    def connect_tasks(self) -> None:
        for name in sorted(self._dag.children):
            node = self._dag.children[name]
            with blame(step=name):
                if self._item and _has_setting_from_a_field(node):
                    node = node.enclose()  # A setting cannot pick a field, but a DAG around it can.
                self._connect_task(node)
                if ports := _selected_by_loop(node):
                    loop, node = node, node.enclose()
                    for port in ports:
                        loop.evaluate_outside(port, loop.declared()[port])
            if node.is_dag:
                _Wiring(node, self).connect_tasks()

    def _connect_task(self, node: Node) -> None:
        for kind in KINDS:
            if node.is_dag:
                self._drop_dangling_inputs(node, kind)
            for _, source in sorted(node.inputs(kind).items()):
                if not self._is_connected(source, kind):
                    self._connect(source, node, kind)
        for key, source in sources_in(node.settings):
            if not self._is_connected(source, "Parameter"):
                self._connect(source, node, "Parameter", can_select=False)
                name = source.get("componentInputParameter", "")
                if key.endswith("Json") and _field_of(name):  # The driver would make it a string.
                    self._dag.declared()[name]["parameterType"] = "STRUCT"

    def _drop_dangling_inputs(self, group: Node, kind: Kind) -> None:
        """Takes out the inputs that a group cannot get. Those that are needed are added again."""
        handed_down = {name for name in group.declared(kind) if name.startswith(CHANNEL_PREFIX)}
        for name in handed_down - _read_by_group(group, kind):
            source = group.inputs(kind).get(name)
            is_sound = source is not None and self._is_connected(source, kind)
            if not is_sound or name in _selected_by_loop(group):
                take(group.component, "inputDefinitions", plural(kind), name)
                group.take_input(name, kind)

    def _connect(self, source: Json, reader: Node, kind: Kind, can_select: bool = True) -> Json:
        """Points a task's input at its value, and returns the value's declaration."""
        name = value_name(source, kind)
        source.pop(f"taskOutput{kind}", None)
        source.pop(f"componentInput{kind}", None)
        if (field := _field_of(name)) and can_select and SELECTOR not in source:
            source[SELECTOR] = field_selector(field)
            source["componentInputParameter"] = name.removesuffix(FIELD_DELIMITER + field)
            self._connect(source, reader, kind)
            return {"parameterType": "STRING"}

        if found := self._output_named(name, kind):
            producer, key = found
            source[f"taskOutput{kind}"] = {"producerTask": producer.name, f"output{kind}Key": key}
            run_after(reader, producer.name)
            return at(producer.declared(kind, "output"), key)
        if name.removeprefix(CHANNEL_PREFIX) in self._dag.declared(kind):
            name = name.removeprefix(CHANNEL_PREFIX)
        elif name == self._list:
            name = self._copy_of_list(name)
        elif name not in self._dag.declared(kind):
            self._add_input(name, kind)
        source[f"componentInput{kind}"] = name
        return at(self._dag.declared(kind), name)

    def _output_named(self, name: str, kind: Kind) -> tuple[Node, str] | None:
        if self._outputs is None:
            self._outputs = {}
            for producer in self._dag.children.values():
                for each in KINDS:
                    for key in producer.declared(each, "output"):
                        handed_down = f"{CHANNEL_PREFIX}{producer.name}-{key}"
                        self._outputs.setdefault((each, handed_down), (producer, key))
        return self._outputs.get((kind, name))

    def _add_input(self, name: str, kind: Kind) -> None:
        if self._outer is None:
            raise ResourceError(
                f"{name.removeprefix(CHANNEL_PREFIX)} is not a value that this step can reach",
                "Use a parameter of its pipeline, an item of a loop around it, or the output of"
                " an earlier step that is not inside another group",
            )
        source = {f"componentInput{kind}": name}
        self._dag.set_input(name, source, kind)
        can_select = not self._item  # See `_selected_by_loop`.
        found = self._outer._connect(source, self._dag, kind, can_select)
        keys = found.keys() & {"parameterType", "artifactType", "isArtifactList"}
        declared = made(self._dag.component, "inputDefinitions", plural(kind))
        declared[name] = {key: copy.deepcopy(found[key]) for key in keys}

    def _copy_of_list(self, name: str) -> str:
        """A second input with this loop's list. The driver takes the first out of each round."""
        for ports in (self._dag.inputs(), self._dag.declared()):
            ports[f"{name}-whole"] = copy.deepcopy(ports[name])
        return f"{name}-whole"

    def _is_connected(self, source: Mapping[str, Any], kind: Kind) -> bool:
        if name := source.get(f"componentInput{kind}"):
            return name in self._dag.declared(kind) and name != self._list
        if output := source.get(f"taskOutput{kind}"):
            producer = self._dag.children.get(output.get("producerTask"))
            outputs = producer.declared(kind, "output") if producer else {}
            return output.get(f"output{kind}Key") in outputs
        return True


def _read_by_group(group: Node, kind: Kind) -> set[str | None]:
    """The inputs that a group's own loop or condition has."""
    operands = _CONDITION_OPERAND.findall(group.condition)
    return {group.loop.get("itemInput"), at(group.loop, "items").get(f"input{kind}"), *operands}


def _field_of(name: str) -> str:
    """The field of a loop item that a name stands for, or "" for any other value."""
    item, _, field = name.rpartition(FIELD_DELIMITER)
    return field if item and field.isidentifier() else ""


def _has_setting_from_a_field(node: Node) -> bool:
    return any(_field_of(value_name(source)) for _, source in sources_in(node.settings))


def _selected_by_loop(node: Node) -> list[str]:
    """A loop's inputs that have a selector. The driver fails on them, in each round."""
    if "parameterIterator" not in node.task:
        return []
    return [name for name, source in node.inputs().items() if SELECTOR in source]
