"""KFP 2's IR as a tree of tasks, and where each task's values come from."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.model import Json
from kfp_resources.pod.growth import MARK_VARIABLE as MARK_VARIABLE
from kfp_resources.pod.sizing_step import MARK_INPUT, SIZING_STEP_PREFIX, as_text
from kfp_resources.sizes.kubernetes import VERTEX_ACCELERATOR

Kind = Literal["Parameter", "Artifact"]
KINDS: tuple[Kind, ...] = ("Parameter", "Artifact")

CHANNEL_PREFIX = "pipelinechannel--"  # Starts the name of each value that a group hands down.
FIELD_DELIMITER = "-subvar-"  # Between a loop item's name and that of its field.
INPUT_PREFIX = "resources--"  # Starts our own inputs. No argument can have such a name.
MARK = INPUT_PREFIX + "mark"
ENCLOSURE_PREFIX = "comp-around-"
SELECTOR = "parameterExpressionSelector"
# Starts each selector of ours, with the output that it works out, so that `plan` can evaluate the
# task's mark in its place. A selector that only passes a value on names no output.
OUR_SELECTOR = "// mark:"
PARAMETER = re.compile(r"\{\{\$\.inputs\.parameters\['(.+?)'\]\}\}")
# Images that stand for something which the driver does itself, with no pod.
CREATE_CLAIM, DELETE_CLAIM = "argostub/createpvc", "argostub/deletepvc"

_VERTEX_IMAGE = re.compile("/(google-cloud-pipeline-components|vertex-ai(-restricted)?/)")
_GROUP = re.compile("(condition|condition-branches|for-loop|exit-handler)-[0-9]+")
_FIELD_SELECTOR = re.compile(r'parseJson\(string_value\)\["(.*)"\]')


def parameter(name: str) -> str:
    """The placeholder for an input."""
    return f"{{{{$.inputs.parameters['{name}']}}}}"


def constant(value: object) -> Json:
    """The source of an input that is a literal."""
    return {"runtimeValue": {"constant": value}}


def constant_in(source: Mapping[str, Any]) -> Any:
    return source.get("runtimeValue", {}).get("constant")


def field_selector(field: str) -> str:
    """How KFP picks a field of a loop's item."""
    return f'parseJson(string_value)["{field}"]'


def selected_field(source: Mapping[str, Any]) -> str:
    """The reverse of `field_selector`; empty for a source with no such selector."""
    match = _FIELD_SELECTOR.fullmatch(source.get(SELECTOR, ""))
    return match[1] if match else ""


def output_selected(source: Mapping[str, Any]) -> str:
    """The output of its task's mark that a selector of ours works out; else empty."""
    selector = source.get(SELECTOR, "")
    if not selector.startswith(OUR_SELECTOR):
        return ""
    return str(selector[len(OUR_SELECTOR) : selector.index("\n")])


def unique_name(name: str, taken: Collection[str]) -> str:
    """The name or, as KFP numbers them, the first of ``name-2``, ``name-3``... that is free."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def at(owner: Mapping[str, Any], *path: str) -> Json:
    """The mapping at a path, to read. The IR leaves out whatever is empty."""
    found: Any = owner
    for key in path:
        found = found.get(key) or {}
    return found  # type: ignore[no-any-return]


def made(owner: Json, *path: str) -> Json:
    """The mapping at a path, to write to."""
    for key in path:
        owner = owner.setdefault(key, {})
    return owner


def take(owner: Json, key: str, *rest: str) -> Any:
    """Removes and returns what is at a path, and removes each mapping that this leaves empty."""
    if not rest or key not in owner:
        return owner.pop(key, None)
    found = take(owner[key], *rest)
    if found is not None and not owner[key]:
        del owner[key]
    return found


def plural(kind: Kind) -> str:
    return f"{kind.lower()}s"


class Graph:
    """A pipeline's spec, and the platform spec that holds what kfp-kubernetes has set."""

    def __init__(self, spec: Json, platform: Json) -> None:
        self.spec, self.platform = spec, platform
        self.components: Json = spec.setdefault("components", {})
        self.executors = made(spec, "deploymentSpec", "executors")
        self.root = Node(self, "", {}, None)

    @cached_property
    def is_for_vertex(self) -> bool:
        """Whether it shows a sign of being for Vertex AI, which has a backend of its own."""
        for executor in self.executors.values():
            container = at(executor, "container")
            device = at(container, "resources", "accelerator")
            kind = device.get("resourceType") or device.get("type", "")
            image = container.get("image", "")
            if _VERTEX_IMAGE.search(image) or VERTEX_ACCELERATOR.fullmatch(kind):
                return True
        return False

    def settings_path(self, label: str) -> tuple[str, ...]:
        return "platforms", "kubernetes", "deploymentSpec", "executors", label

    def add_component(self, name: str, component: Json) -> Json:
        """Adds a component under a free name, and returns a task's reference to it."""
        name = unique_name(name, self.components)
        self.components[name] = component
        return {"name": name}

    def add_executor(self, label: str, executor: Json) -> str:
        label = unique_name(label, self.executors)
        self.executors[label] = executor
        return label


class Node:
    """A task, or the pipeline itself, in its place in the tree.

    Attributes:
        task: The task as the IR has it. The pipeline's own is empty.
        children: The tasks of its DAG, by name.
    """

    def __init__(self, graph: Graph, name: str, task: Json, parent: Node | None) -> None:
        self.graph, self.name, self.task, self.parent = graph, name, task, parent
        self.component_name: str = at(task, "componentRef").get("name", "")
        if parent and self.component_name not in graph.components:
            problem = f"the package has no component {self.component_name}"
            raise ResourceError(problem, "Compile it again", step=name)
        self.component: Json = (
            graph.components[self.component_name] if parent else graph.spec["root"]
        )
        tasks = at(self.component, "dag", "tasks")
        self.children = {each: Node(graph, each, tasks[each], self) for each in sorted(tasks)}

    def below(self) -> list[Node]:
        """Every task inside it, each before those of its own DAG."""
        children = (self.children[name] for name in sorted(self.children))
        return [node for child in children for node in (child, *child.below())]

    def around(self) -> Iterator[Node]:
        """The groups and pipelines around it, innermost first."""
        node = self.parent
        while node:
            yield node
            node = node.parent

    @property
    def dag(self) -> Node:
        """The group or pipeline that holds this task."""
        assert self.parent is not None
        return self.parent

    @property
    def is_dag(self) -> bool:
        return "dag" in self.component

    @property
    def is_enclosure(self) -> bool:
        """Whether it is a DAG that we have put around one task."""
        return self.component_name.startswith(ENCLOSURE_PREFIX) and self.name in self.children

    @cached_property
    def is_group(self) -> bool:
        """Whether it is a DAG within a pipeline, and so no pipeline of its own."""
        return self.is_dag and (self.is_enclosure or bool(_GROUP.fullmatch(self.name)))

    @property
    def is_sizing_step(self) -> bool:
        return self.name.startswith(SIZING_STEP_PREFIX) and MARK_INPUT in self.inputs()

    @property
    def always_runs(self) -> bool:
        """Whether it is an exit task, or ignores upstream failure."""
        return at(self.task, "triggerPolicy").get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"

    @property
    def condition(self) -> str:
        return str(at(self.task, "triggerPolicy").get("condition", ""))

    @property
    def loop(self) -> Json:
        """Its ``itemInput`` and its ``items``, if it is a loop."""
        return at(self.task, "parameterIterator") or at(self.task, "artifactIterator")

    @property
    def label(self) -> str:
        return str(self.component.get("executorLabel", ""))

    @property
    def container(self) -> Json:
        """Empty for a DAG or an importer."""
        return at(self.graph.executors, self.label, "container")

    @property
    def has_pod(self) -> bool:
        return self.container.get("image") not in (None, CREATE_CLAIM, DELETE_CLAIM)

    @property
    def settings(self) -> Json:
        """What kfp-kubernetes has set, to read."""
        return at(self.graph.platform, *self.graph.settings_path(self.label))

    def inputs(self, kind: Kind = "Parameter") -> Json:
        """The source of each input that the task is passed, to read."""
        return at(self.task, "inputs", plural(kind))

    def declared(self, kind: Kind = "Parameter", side: str = "input") -> Json:
        """The inputs or outputs that its component declares, to read."""
        return at(self.component, f"{side}Definitions", plural(kind))

    def set_input(self, port: str, source: Json, kind: Kind = "Parameter") -> None:
        made(self.task, "inputs", plural(kind))[port] = source

    def take_input(self, port: str, kind: Kind = "Parameter") -> Json:
        return take(self.task, "inputs", plural(kind), port) or {}

    def set_waits(self, names: Collection[str]) -> None:
        self.task.pop("dependentTasks", None)
        if names:
            self.task["dependentTasks"] = sorted(names)

    @property
    def waits(self) -> set[str]:
        return set(self.task.get("dependentTasks", ()))

    def add_child(self, name: str, task: Json) -> Node:
        made(self.component, "dag", "tasks")[name] = task
        self.children[name] = Node(self.graph, name, task, self)
        return self.children[name]

    def remove_child(self, name: str) -> None:
        """Takes a step out of this DAG, with its component and its executor."""
        child = self.children.pop(name)
        del self.component["dag"]["tasks"][name]
        self.graph.components.pop(child.component_name, None)
        self.graph.executors.pop(child.label, None)

    def enclose(self) -> Node:
        """Moves the task into a DAG of its own, which takes its place and which is returned.

        The task's inputs dangle until `ir_repairs.connect_inputs` has run.
        """
        tasks: Json = {}
        component: Json = {"dag": {"tasks": tasks}}
        reference = self.graph.add_component(ENCLOSURE_PREFIX + self.name, component)
        outer = {"componentRef": reference, "taskInfo": dict(at(self.task, "taskInfo"))}
        for key in self.task.keys() & {"dependentTasks", "triggerPolicy"}:
            outer[key] = self.task.pop(key)
        enclosure = self.dag.add_child(self.name, outer)
        tasks[self.name], enclosure.children[self.name], self.parent = self.task, self, enclosure
        self._hand_outputs_to(component)
        for port, source in self.inputs().items():
            if "taskFinalStatus" in source:  # It is that of a task which the enclosure waits for.
                self.evaluate_outside(port, self.declared()[port])
        return enclosure

    def evaluate_outside(self, port: str, declared: Json) -> None:
        """Has the enclosure around this task evaluate one of its inputs, and hand it in."""
        self.dag.set_input(port, self.inputs()[port])
        made(self.dag.component, "inputDefinitions", "parameters")[port] = dict(declared)
        self.set_input(port, {"componentInputParameter": port})

    def leave_enclosure(self) -> None:
        """The reverse of `enclose`. Here too the inputs dangle afterwards."""
        enclosure = self.dag
        for key in enclosure.task.keys() & {"dependentTasks", "triggerPolicy"}:
            self.task[key] = enclosure.task[key]
        for port, source in enclosure.inputs().items():
            if port in self.inputs() and not port.startswith(CHANNEL_PREFIX):
                self.set_input(port, source)
        del self.graph.components[enclosure.component_name]
        self.parent = enclosure.dag
        self.dag.component["dag"]["tasks"][self.name] = self.task
        self.dag.children[self.name] = self

    def _hand_outputs_to(self, enclosure: Json) -> None:
        if "outputDefinitions" in self.component:
            enclosure["outputDefinitions"] = copy.deepcopy(self.component["outputDefinitions"])
        for port in self.declared("Parameter", "output"):
            selector = {"producerSubtask": self.name, "outputParameterKey": port}
            made(enclosure, "dag", "outputs", "parameters")[port] = {"valueFromParameter": selector}
        for port in self.declared("Artifact", "output"):
            selector = {"producerSubtask": self.name, "outputArtifactKey": port}
            made(enclosure, "dag", "outputs", "artifacts")[port] = {"artifactSelectors": [selector]}


class Origin(NamedTuple):
    """Where a value comes from, within its own pipeline.

    Attributes:
        node: The pipeline, the producer or the loop.
        label: KFP's name for it, such as ``measure.cpu``.
        declared: Its type and, for a parameter, its default.
        field: The key, for a field of a loop's item.
    """

    kind: Literal["parameter", "output", "item"]
    node: Node
    label: str
    declared: Json
    field: str = ""

    @property
    def type(self) -> str:
        """The type to declare for it. A loop item is a string, since KFP only guesses."""
        return "STRING" if self.kind == "item" else self.declared.get("parameterType", "STRING")

    @property
    def may_be_unset(self) -> bool:
        is_optional = self.kind == "parameter" and self.declared.get("isOptional", False)
        return is_optional and self.declared.get("defaultValue") is None

    def literal_items(self) -> list[Any] | None:
        """What it is in each round of a literal loop; None for any other value."""
        raw = at(self.node.loop, "items").get("raw") if self.kind == "item" else None
        if raw is None:
            return None
        items: list[Any] = json.loads(raw)
        if not self.field:
            return items
        for each in items:
            if not (isinstance(each, dict) and self.field in each):
                problem = f"the loop item {quote(each)} has no field {self.field!r}"
                raise ResourceError(problem, "Add it")
        return [each[self.field] for each in items]


def origin(node: Node, source: Mapping[str, Any], kind: Kind = "Parameter") -> Origin:
    """Follows the source of a task's input through the groups around the task."""
    if output := source.get(f"taskOutput{kind}"):
        producer = node.dag.children[output["producerTask"]]
        found = _made_by(producer, output[f"output{kind}Key"], kind)
    else:
        found = _handed_to(node.dag, source[f"componentInput{kind}"], kind)
    if field := selected_field(source):
        return found._replace(label=found.label + FIELD_DELIMITER + field, field=field)
    return found


def is_passed_on(source: Mapping[str, Any]) -> bool:
    """Whether a source is an input or an output, and so no literal and no task's final status."""
    return any(key.startswith(("componentInput", "taskOutput")) for key in source)


def passed_for(value: Origin) -> Json:
    """The source of the argument that an inner pipeline was passed for a parameter, if any."""
    return at(value.node.inputs(), value.label) if value.kind == "parameter" else {}


def known_values(node: Node, source: Mapping[str, Any]) -> list[str]:
    """A value as far as it is known before the run: a default, or a literal loop's items."""
    if "runtimeValue" in source:
        text = as_text(constant_in(source))
        return [text] if text and "{{$" not in text else []
    value = origin(node, source)
    if passed := passed_for(value):
        return known_values(value.node, passed)
    if value.kind == "parameter":
        default = value.declared.get("defaultValue")
        return [] if default in (None, "") else [as_text(default)]
    for group in node.around():
        if group is value.node:
            return [as_text(each) for each in value.literal_items() or ()]
        if group.condition:  # It may skip the items that are bad.
            break
    return []


def _made_by(producer: Node, key: str, kind: Kind) -> Origin:
    declared = at(producer.declared(kind, "output"), key)
    output = at(producer.component, "dag", "outputs", plural(kind), key)
    selectors = output.get("artifactSelectors") or [output.get("valueFromParameter")]
    if producer.is_group and len(selectors) == 1 and selectors[0]:
        inner = producer.children[selectors[0]["producerSubtask"]]
        found = _made_by(inner, selectors[0][f"output{kind}Key"], kind)
        return found._replace(declared=declared)  # A loop makes a list of it.
    return Origin("output", producer, f"{producer.name}.{key}", declared)


def _handed_to(dag: Node, name: str, kind: Kind) -> Origin:
    declared = at(dag.declared(kind), name)
    if name == dag.loop.get("itemInput"):
        label = name.removeprefix(CHANNEL_PREFIX)
        if items := dag.inputs(kind).get(at(dag.loop, "items").get(f"input{kind}", "")):
            label = origin(dag, items, kind).label + "-loop-item"
        return Origin("item", dag, label, declared)
    if dag.is_group and is_passed_on(at(dag.inputs(kind), name)):
        return origin(dag, dag.inputs(kind)[name], kind)
    return Origin("parameter", dag, name, declared)
