"""A task of KFP 2 with its marks: how they are read from the IR, and stored in it again.

The marks are JSON in the container's `MARK_VARIABLE`, which KFP's cache key leaves out. A task with
no pod has them in its input `MARK`, and so does one that has just been traced. Their further keys:

    operands   The source of each run-time value, as an input of the task would have it.
    texts      The operands that are items of a ``List[str]``, which the IR does not tell.
    exposed    The variables that `expose` has set.
    init       The marks of the init containers that the policy has changed, by name.
    caching    The task's own caching options, where a sizing step has turned them off.

While the passes run, each operand is an input of the task, so that the repairs connect it. A
pipeline that has just been traced comes in that form.
"""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.files.packages import is_misread_by_go
from kfp_resources.package.ir_graph import (
    CHANNEL_PREFIX,
    CREATE_CLAIM,
    FIELD_DELIMITER,
    INPUT_PREFIX,
    MARK,
    MARK_VARIABLE,
    PARAMETER,
    Node,
    Origin,
    at,
    constant,
    constant_in,
    is_passed_on,
    known_values,
    made,
    origin,
    parameter,
    selected_field,
    take,
)
from kfp_resources.package.ir_repairs import INTERFACE_VARIABLE, run_after, value_name
from kfp_resources.package.model import Container, Json, Number
from kfp_resources.pod import size_of
from kfp_resources.pod.sizing_step import (
    COUNT,
    CPU_AND_MEMORY,
    KEY_OF,
    MARK_INPUT,
    NO_SIZE,
    TYPE,
    as_text,
    with_unit,
)
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.grammar import BYTES
from kfp_resources.sizes.kubernetes import (
    DEFAULT_GPU,
    Field,
    device_resource,
    parse_quantity,
    volume_field,
)
from kfp_resources.sizes.mark import Argument, Mark, Place, RunTimeDevice
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text

OPERAND_PREFIX = INPUT_PREFIX + "operand-"
IMAGE_INPUT = INPUT_PREFIX + "image"
SIZE_INPUT = "size"  # Of ``CreatePVC``.

_NUMBER_TYPES = ("NUMBER_INTEGER", "NUMBER_DOUBLE")
_ONLY_SIZES = {"sizes", "requests", "limits"}


def operand_name(shown: str, taken: Mapping[str, object]) -> str:
    """A name for a value that reads well in an error, and that any placeholder can hold."""
    name = re.sub(r"\W+", "_", shown.rpartition(FIELD_DELIMITER)[2])
    while name == MARK_INPUT or name in taken:
        name += "_"
    return name


def stored_mark(node: Node) -> Json:
    """The data of a task's marks; empty if it has none."""
    text = constant_in(at(node.inputs(), MARK))
    data: Json = json.loads(text or variables(node.container).get(MARK_VARIABLE, "{}"))
    return data


def mark_of_sizes(sizes: Mapping[str, Any]) -> Mark:
    """The mark for sizes by their keys. A count with no type is of NVIDIA's GPUs."""
    places = {place: sizes[key] for place, key in KEY_OF.items() if key in sizes}
    device = quantity(sizes.get(TYPE, DEFAULT_GPU))
    is_run_time = any(device.refs())
    if COUNT in sizes or TYPE in sizes:
        name = RunTimeDevice(device) if is_run_time else device_resource(str(device))
        places[Place("limits", name)] = sizes.get(COUNT, NO_SIZE)
    return replace(Mark.from_places(places), any_device=is_run_time)


class InitContainer(Container):
    """An init container, which is among a task's Kubernetes settings and has only literals."""

    def __init__(self, step: str, spec: Json, stored: Json | None) -> None:
        sizes = copy.deepcopy(at(spec, "resources"))
        found = Mark(sizes.get("requests", {}), sizes.get("limits", {}))
        asked, given = marks.with_edits(*marks.load(stored), found) if stored else (found, found)
        super().__init__(step, spec, asked, given)

    def write(self) -> Json | None:
        """Writes its sizes. Returns its marks if they have to be stored."""
        for side in ("requests", "limits"):
            take(self.spec, "resources", side)
        for (side, resource), size in self.given.sizes(self.spec["name"]).items():
            sizes = self.spec.setdefault("resources", {}).setdefault(side, {})
            sizes[resource] = spell(size)
        data = marks.dump(self.asked, self.given)
        return data if "given" in data else None


class Step(Container):
    """A task that can have a mark: a container, a claim or a call of an inner pipeline.

    Reading it takes out of the task all that an earlier compile has written.

    Attributes:
        extras: What is stored beside its marks.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self._operands: dict[str, None] = {}
        stored = stored_mark(node)
        asked, given = marks.load(stored)
        super().__init__(node.name, node.container, asked, given)
        self.extras: Json = {key: stored[key] for key in stored.keys() & {"texts"}}
        self._take_off_variables(stored)
        if "operands" in stored:
            self._undo_lowering(stored)
        elif not stored:
            self.asked = self.given = self._read_stock_sizes()
        node.take_input(MARK)
        for port in node.inputs():
            if port.startswith(OPERAND_PREFIX):
                self._operands[port.removeprefix(OPERAND_PREFIX)] = None
        self.is_helper = size_of.is_in(self.command())
        mounts = node.settings.get("emptyDirMounts", ())
        self.has_shm = any(each.get("medium") == "Memory" for each in mounts)
        self.init_containers = [
            InitContainer(node.name, each, at(stored, "init").get(each["name"]))
            for each in node.settings.get("initContainers", ())
        ]

    @property
    def is_claim(self) -> bool:
        return self.spec.get("image") == CREATE_CLAIM

    def source_of(self, operand: str) -> Json:
        return at(self.node.inputs(), OPERAND_PREFIX + operand)

    def origin_of(self, operand: str) -> Origin:
        return origin(self.node, self.source_of(operand))

    def known(self, ref: Ref) -> list[str]:
        return known_values(self.node, self.source_of(ref.name))

    def formula_of(self, text: str) -> Formula:
        """An f-string as KFP writes it. Each input that it names becomes an operand."""
        parts: list[str | Ref] = []
        for i, piece in enumerate(PARAMETER.split(text)):
            if i % 2 and piece not in self.node.inputs():
                problem = f"the driver would fail on a dangling input: nothing supplies {piece}"
                raise ResourceError(problem, "Compile it again from its source")
            if piece:
                parts.append(self.operand_for(self.node.inputs()[piece]) if i % 2 else piece)
        return quantity(Text(tuple(parts)))

    def operand_for(self, source: Json) -> Ref | str:
        """Makes a value an operand of the step, unless it is a literal."""
        if "runtimeValue" in source:
            return str(constant_in(source))
        for name in self._operands:
            if self.source_of(name) == source:
                return Ref(name)
        shown = selected_field(source) or value_name(source).removeprefix(CHANNEL_PREFIX)
        name = operand_name(shown, self._operands)
        self._operands[name] = None
        self.node.set_input(OPERAND_PREFIX + name, copy.deepcopy(source))
        if (producer := at(source, "taskOutputParameter").get("producerTask")) is not None:
            run_after(self.node, producer)
        return Ref(name)

    def fill_in(self, port: str) -> None:
        """Has the run fill in an argument that is an f-string, where the driver would not."""
        text = constant_in(self.node.inputs()[port])
        if isinstance(text, str) and PARAMETER.search(text) and port not in self.asked.arguments:
            self.update(Mark(arguments={port: Argument(self.formula_of(text), "string")}))
            self.node.set_input(port, constant(""))
            self.drop_unread_inputs(PARAMETER.findall(text))

    def update(self, mark: Mark) -> None:
        """Adds to the author's mark. Only a repair may, since nothing has been given yet."""
        self.asked = self.given = self.asked.updated(mark)

    def drop_unread_inputs(self, ports: list[str]) -> None:
        """Takes out the inputs that KFP added for an f-string, unless something else reads them."""
        added = {port for port in ports if port.startswith(CHANNEL_PREFIX)}
        others = {key: value for key, value in self.spec.items() if key != "resources"}
        readers = str([self.node.inputs(), others, self.node.settings]) if added else ""
        for port in added:
            if parameter(port) not in readers.replace("\\'", "'"):
                self.node.take_input(port)

    def number_inputs(self) -> Iterator[tuple[str, Number]]:
        """Each int or float input that is sure to have a value."""
        for port, declared in sorted(self.node.declared().items()):
            if declared.get("parameterType") not in _NUMBER_TYPES:
                continue
            source = self.node.inputs().get(port) or constant(declared.get("defaultValue"))
            if port in self.asked.arguments:
                yield port, Number(parameter(port), self.asked.arguments[port].formula)
            elif isinstance(literal := constant_in(source), int | float):
                yield port, Number(as_text(literal), quantity(as_text(literal)))
            elif is_passed_on(source) and not origin(self.node, source).may_be_unset:
                yield port, Number(parameter(port), quantity(Text((self.operand_for(source),))))

    def take_operands(self) -> dict[str, Json]:
        """Takes the operands off the task, and returns those that a mark reads."""
        sources = {name: self.node.take_input(OPERAND_PREFIX + name) for name in self._operands}
        read = {ref.name for mark in (self.asked, self.given) for ref in mark.refs()}
        return {name: source for name, source in sources.items() if name in read}

    def store(self, operands: Mapping[str, Json]) -> None:
        """Stores the marks, unless the container's own literals say all that they do."""
        data = marks.dump(self.asked, self.given) | self.extras
        changed = {each.spec["name"]: each.write() for each in self.init_containers}
        if init := {name: each for name, each in changed.items() if each}:
            data["init"] = init
        if operands or not data.keys() <= _ONLY_SIZES:
            text = marks.as_text(data | {"operands": operands}, sort_keys=True)
            if self.node.has_pod:
                self.spec.setdefault("env", []).append({"name": MARK_VARIABLE, "value": text})
            else:
                self.node.set_input(MARK, constant(text))

    def _read_stock_sizes(self) -> Mark:
        """The mark of a task that has none stored. KFP passes a run-time size as an f-string."""
        texts = read_sizes(self.spec)
        sizes: dict[str, object] = dict(texts)
        for key, text in texts.items():
            if PARAMETER.search(text):
                sizes[key] = self.formula_of(text)
                if key not in self.node.declared():  # Else it has overwritten that argument.
                    self.node.take_input(key)
        if ports := PARAMETER.findall(" ".join(texts.values())):
            self.drop_unread_inputs(ports)
        return mark_of_sizes(sizes)

    def _take_off_variables(self, stored: Json) -> None:
        exposed = stored.get("exposed", ())
        remove_variables(self.spec, {INTERFACE_VARIABLE, MARK_VARIABLE, *exposed})
        if command := self.spec.get("command"):
            assignments = {parameter(INPUT_PREFIX + name) for name in exposed}
            if assignments.intersection(command):
                command = [word for word in command[1:] if word not in assignments]
            self.spec["command"] = command

    def _undo_lowering(self, stored: Json) -> None:
        node = self.node
        while node.dag.is_enclosure:
            node.leave_enclosure()
        for port in list(node.inputs()):
            if port.startswith(INPUT_PREFIX):
                node.take_input(port)
        for ref in self.asked.refs():
            node.set_input(OPERAND_PREFIX + ref.name, stored["operands"][ref.name])
        for port in [*self.asked.arguments, *([SIZE_INPUT] if self.is_claim else [])]:
            node.set_input(port, constant(""))
        if "caching" in stored:
            node.task["cachingOptions"] = stored["caching"]
        if node.has_pod:
            take(node.task, "triggerPolicy", "condition")  # Only we put one on a container.
            self._keep_edits()
        if self.asked.node_selector or self.asked.gpu_type is not None:
            self._take_off_placement()

    def _keep_edits(self) -> None:
        texts = read_sizes(self.spec)
        run_time = {key for key, text in texts.items() if PARAMETER.search(text)}
        if run_time & {COUNT, TYPE} or TYPE not in texts:
            run_time |= {COUNT, TYPE}
        found = mark_of_sizes({key: texts[key] for key in texts.keys() - run_time})
        written = replace(self.given, on_oom=None)  # Here, memory that grows is written too.
        self.asked, given = marks.with_edits(self.asked, written, found)
        self.given = replace(given, on_oom=self.given.on_oom)

    def _take_off_placement(self) -> None:
        graph, settings = self.node.graph, self.node.settings
        path = graph.settings_path(self.node.label)
        labels = at(settings, "nodeSelector", "labels")
        written = {key: str(value) for key, value in self.given.node_selector.items()}
        if edits := {key: value for key, value in labels.items() if written.get(key) != value}:
            self.asked = self.asked.updated(Mark(node_selector=edits))
        take(graph.platform, *path, "nodeSelector")
        own = take(graph.platform, *path, "tolerations") or []
        has_own_source = any(each.tolerations for each in self.given.gpu_types.values())
        added = len(self.given.tolerations) + has_own_source
        if kept := own[: len(own) - added]:  # Ours are the last.
            made(graph.platform, *path)["tolerations"] = kept


# A container's sizes as the IR spells them, and those among its Kubernetes settings.

# For each key: the path to its holder, the field that takes any text, and the older field, which
# takes only a literal. That one counts memory in gigabytes.
_SIZE_FIELDS = {
    "cpu_request": (("resources",), "resourceCpuRequest", "cpuRequest"),
    "cpu_limit": (("resources",), "resourceCpuLimit", "cpuLimit"),
    "memory_request": (("resources",), "resourceMemoryRequest", "memoryRequest"),
    "memory_limit": (("resources",), "resourceMemoryLimit", "memoryLimit"),
    COUNT: (("resources", "accelerator"), "resourceCount", "count"),
    TYPE: (("resources", "accelerator"), "resourceType", "type"),
}
SIZE_KEYS = tuple(_SIZE_FIELDS)


def read_sizes(container: Mapping[str, Any]) -> dict[str, str]:
    """The text of each size that a container has, by key. It may hold a placeholder.

    >>> read_sizes({"resources": {"memoryLimit": 0.5, "resourceCpuLimit": "2"}})
    {'cpu_limit': '2', 'memory_limit': '0.5G'}
    """
    sizes = {}
    for key, (path, field, old_field) in _SIZE_FIELDS.items():
        holder = at(container, *path)
        if holder.get(field):
            sizes[key] = str(holder[field])
        elif holder.get(old_field):
            sizes[key] = as_text(holder[old_field]) + ("G" if "memory" in key else "")
    return sizes


def write_sizes(container: Json, sizes: Mapping[str, str]) -> None:
    """The reverse of `read_sizes`. A size that is there already stays as it was written."""
    before = read_sizes(container)
    for key, (path, field, old_field) in _SIZE_FIELDS.items():
        text = sizes.get(key)
        if text == before.get(key):
            continue
        take(container, *path, field)
        take(container, *path, old_field)
        if text:
            made(container, *path)[field] = text
            if not PARAMETER.search(text) and (old := _in_old_field(key, text)):
                made(container, *path)[old_field] = old


def literal_sizes(mark: Mark) -> dict[str, str]:
    """The CPU and memory of a mark that has only literals, by key."""
    return {KEY_OF[place]: spell(size) for place, size in mark.sizes().items() if place in KEY_OF}


def spell(size: Size) -> str:
    """A literal as it was typed, unless the driver or KFP's YAML would stumble over that."""
    text = size.resolve()
    if is_misread_by_go(text):
        text = size.field.format(size.amount())
    return with_unit(text, size.field)


def respell_volumes(settings: Json) -> None:
    """Checks each volume's size and rewrites it for the driver, which crashes on ``5GB``."""
    for holder, key, field in _volume_sizes(settings):
        holder[key] = spell(Size(holder.get(key, ""), field))


def variables(container: Mapping[str, Any]) -> dict[str, str]:
    return {each["name"]: each.get("value", "") for each in container.get("env", ())}


def remove_variables(container: Json, names: Collection[str]) -> None:
    if "env" in container:
        container["env"] = [each for each in container["env"] if each["name"] not in names]
        if not container["env"]:
            del container["env"]


def _in_old_field(key: str, text: str) -> str | float:
    """What KFP writes there. The IR leaves out a zero."""
    if key == TYPE:
        return text
    amount = parse_quantity(text) or 0
    if key in CPU_AND_MEMORY:
        return float(amount) / (1e9 if "memory" in key else 1)
    return str(int(amount)) if amount else ""


def _volume_sizes(settings: Json) -> Iterator[tuple[Json, str, Field]]:
    for mount in settings.get("emptyDirMounts", []):
        if mount.get("sizeLimit"):
            yield mount, "sizeLimit", volume_field(mount.get("volumeName"))
    for volume in settings.get("genericEphemeralVolume", []):
        yield volume, "size", Field(f"size of volume {volume.get('volumeName')}", BYTES)
