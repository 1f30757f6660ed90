"""Gives marks to the tasks of a package from release 0.1, which kept formulas by key instead.

That release wrote ``{"step", "sizes", "variables", "ceilings", "kinds", "gpu_types"}`` into each
sizing step's input ``order`` and into the first line of each selector, and the origins of changed
sizes into a variable. No other code knows those forms. The graph itself stays as it is.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace
from urllib.parse import unquote

from kfp_resources.package import ir_step
from kfp_resources.package.ir_graph import (
    ENCLOSURE_PREFIX,
    INPUT_PREFIX,
    MARK,
    MARK_VARIABLE,
    OUR_SELECTOR,
    PARAMETER,
    SELECTOR,
    Graph,
    Node,
    constant,
    constant_in,
    is_passed_on,
    made,
    origin,
    parameter,
    passed_for,
    selected_field,
    take,
)
from kfp_resources.package.ir_repairs import value_name
from kfp_resources.package.ir_step import SIZE_INPUT, mark_of_sizes, operand_name
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Json
from kfp_resources.pod import recorder
from kfp_resources.pod import sizing_step as keys
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.kubernetes import DEFAULT_GPU
from kfp_resources.sizes.mark import Argument, Mark, Placement
from kfp_resources.sizes.text import Ref, Text

_FIRST_ENCLOSURES = "comp-sized-"
_ORDER = "order"
_NOTES = "KFP_RESOURCES_NOTES"
_SELECTOR = re.compile(r'// (\S+) (\{"step".*)\n')
_LOWERED = re.compile("lowered from (.*) by the policy's ceiling")
# The earliest packages told a step its size in words such as NAME={{resources--cores}}.
_BARE_NUMBER = re.compile(r"(\w+)=\{\{\$\.inputs\.parameters\['resources--(\w+)'\]\}\}")


def migrate(graph: Graph) -> None:
    nodes = graph.root.below()
    for node in nodes:
        if node.component_name.startswith(_FIRST_ENCLOSURES) and node.name in node.children:
            _rename_enclosure(node)
    steps = [
        x for x in nodes if x.name.startswith(keys.SIZING_STEP_PREFIX) and _ORDER in x.inputs()
    ]
    orders = {node: json.loads(constant_in(node.inputs()[_ORDER])) for node in steps}
    has_marks = any(map(_has_mark, nodes))
    was_recorded = not has_marks and any(map(_labels_of_recorder, nodes))
    for node in nodes:
        if not _has_mark(node) and node not in orders and not node.is_group:
            # A step with a command that was passed over had record=False, unless it runs a job.
            is_left_out = was_recorded and node.has_pod and not _labels_of_recorder(node)
            is_left_out = is_left_out and not JobStep.of(node.name, node.container)
            _Task(node, orders).write_mark(record=False if is_left_out else None)
    for node, order in orders.items():
        mark = _mark(order | {"sizes": _formulas(order)})
        instructions = {key: order[key] for key in order.keys() & {"step", "defaults", "deferred"}}
        instructions |= {"keys": list(order["sizes"]), "exposed": list(order.get("variables", ()))}
        node.take_input(_ORDER)
        node.set_input(keys.MARK_INPUT, constant(json.dumps(instructions | marks.dump(mark))))
        node.declared()[keys.MARK_INPUT] = node.declared().pop(_ORDER)


def _has_mark(node: Node) -> bool:
    return MARK in node.inputs() or MARK_VARIABLE in ir_step.variables(node.container)


def _rename_enclosure(dag: Node) -> None:
    """The earliest DAGs around an exit task had other names, for themselves and their inputs."""
    dag.graph.components.pop(dag.component_name)
    dag.task["componentRef"] = dag.graph.add_component(ENCLOSURE_PREFIX + dag.name, dag.component)
    dag.component_name = dag.task["componentRef"]["name"]
    names: dict[str, str] = {}
    for task in dag.children.values():
        for port, source in task.inputs().items():
            if passed := dag.inputs().get(old := source.get("componentInputParameter", "")):
                names[old] = port if "taskFinalStatus" in passed else value_name(passed)
                source["componentInputParameter"] = names[old]
    for old, new in names.items():
        dag.set_input(new, dag.take_input(old))
        declared = take(dag.component, "inputDefinitions", "parameters", old)
        made(dag.component, "inputDefinitions", "parameters")[new] = declared


def _labels_of_recorder(node: Node) -> str:
    command = node.container.get("command", [])
    return str(command[4]) if recorder.MARKER in command[3:4] else ""


def _formulas(order: Json) -> dict[str, Formula]:
    return {key: Formula.from_data(data) for key, data in order["sizes"].items()}


def _mark(order: Json) -> Mark:
    formulas: dict[str, Formula] = order["sizes"]
    mark = mark_of_sizes({keys.TYPE if k == keys.VENDOR else k: x for k, x in formulas.items()})
    if keys.CLAIM in formulas:
        mark = Mark.from_places({keys.CLAIM_PLACE: formulas[keys.CLAIM]})
    labels, arguments = {}, {}
    for key, formula in formulas.items():
        if key.startswith(keys.LABEL) or key == keys.LABELS:
            label = keys.ALL_LABELS if key == keys.LABELS else key.removeprefix(keys.LABEL)
            labels[label] = formula
        elif key.startswith(keys.ARGUMENT):
            kind = order.get("kinds", {}).get(key, "string")
            arguments[key.removeprefix(keys.ARGUMENT)] = Argument(formula, kind)
    ceiling = {}
    for place, _ in mark.items():
        if (most := order.get("ceilings", {}).get(keys.key_of(place))) is not None:
            ceiling[place.resource if isinstance(place.resource, str) else DEFAULT_GPU] = most
    return replace(
        mark,
        any_device=mark.any_device and keys.VENDOR not in formulas,
        node_selector=labels,
        arguments=arguments,
        gpu_type=formulas.get(keys.GPU_TYPE),
        gpu_types={name: Placement(*each) for name, each in order.get("gpu_types", {}).items()},
        expose=bool(order.get("variables")),
        ceiling=ceiling,
    )


class _Task:
    """Gathers what the selectors, the sizing step and the container say of one task."""

    def __init__(self, node: Node, orders: dict[Node, Json]) -> None:
        self._node, self._orders = node, orders
        self._operands: dict[str, Json] = {}
        self._order: Json = {"sizes": {}}

    def write_mark(self, record: bool | None) -> None:
        node = self._node
        self._name_each_variable()
        for reader in (node, *(each for each in [node.dag] if each.is_enclosure)):
            for source in reader.inputs().values():
                self._read_source(reader, source)
        variables = ir_step.variables(node.container)
        notes = json.loads(variables.get(_NOTES, "{}"))
        has_own_input = any(port.startswith(INPUT_PREFIX) for port in node.inputs())
        if not (self._order["sizes"] or notes or has_own_input or record is False):
            return
        ir_step.remove_variables(node.container, [_NOTES])
        self._read_container()
        exposed = [*self._order.get("variables", ()), *_literal_variables(variables)]
        given = replace(_mark(self._order), expose=bool(exposed), scales_with=self._scales_with())
        places = {keys.key_of(place): place for place, _ in given.items()}
        given = replace(
            given, record=record, notes={places[key]: note for key, note in notes.items()}
        )
        data = marks.dump(_as_authored(given), given) | {"operands": self._operands}
        node.set_input(MARK, constant(marks.as_text(data | {"exposed": exposed}, sort_keys=True)))

    def _read_source(self, reader: Node, source: Json) -> None:
        if found := _SELECTOR.match(source.get(SELECTOR, "")):
            source[SELECTOR] = f"{OUR_SELECTOR}{found[1]}\n{source[SELECTOR][found.end() :]}"
            whole = {key: value for key, value in source.items() if key != SELECTOR}
            order = json.loads(found[2])
            self._add(
                order, {ref.name: whole for x in _formulas(order).values() for ref in x.refs()}
            )
        elif self._orders and is_passed_on(source):
            value, pipelines = origin(reader, source), list[Node]()
            while is_passed_on(passed := passed_for(value)):
                pipelines.insert(0, value.node)  # The step may have left an inner pipeline.
                value = origin(value.node, passed)
            if (step := value.node) in self._orders:
                if SELECTOR in source:  # It passes on the reason of a step that has refused.
                    source[SELECTOR] = f"{OUR_SELECTOR}\n{source[SELECTOR]}"
                sources = {name: _inside(pipelines, each) for name, each in step.inputs().items()}
                self._add(self._orders[step], sources)

    def _add(self, order: Json, sources: Json) -> None:
        def renamed(ref: Ref) -> Ref:
            return replace(self._operand(ref.name, sources[ref.name]), path=ref.path)

        for key, formula in _formulas(order).items():
            self._order["sizes"][key] = formula.with_refs(renamed)
        for table in order.keys() & {"variables", "ceilings", "kinds", "gpu_types"}:
            self._order[table] = self._order.get(table, {}) | order[table]

    def _operand(self, shown: str, source: Json) -> Ref:
        """A value by the name that the repairs can connect from anywhere."""
        if "runtimeValue" not in source:
            field = {SELECTOR: source[SELECTOR]} if selected_field(source) else {}
            source = {"componentInputParameter": value_name(source), **field}
        name = next((name for name, each in self._operands.items() if each == source), None)
        name = name or operand_name(shown, self._operands)
        self._operands[name] = source
        return Ref(name)

    def _read_container(self) -> None:
        """Adds the literals, the requests that share their limit's input, and the direct values."""
        node, formulas = self._node, self._order["sizes"]
        for key, text in reversed(ir_step.read_sizes(node.container).items()):
            port = "".join(PARAMETER.findall(text))
            output = port.removeprefix(INPUT_PREFIX)
            if not port:
                formulas[key] = quantity(text)
            elif output not in formulas:
                formulas[key] = quantity(Text((self._operand(output, node.inputs()[port]),)))
            elif output != keys.VENDOR:
                formulas[key] = formulas[output]
        if keys.CLAIM in formulas:
            formulas.pop(keys.ARGUMENT + SIZE_INPUT, None)

    def _scales_with(self) -> Formula | None:
        """What the recorder prints, as ``formula=... input=A input=B``."""
        labels = _labels_of_recorder(self._node)
        if not (ports := PARAMETER.findall(labels)):
            return None
        refs = [self._operand("input", self._node.inputs()[port]) for port in ports]
        written = re.search(r"formula=(\S+)", labels)
        data = json.loads(unquote(written[1])) if written else ["value", [["0"]], ""]
        return Formula.from_data(data).with_refs(lambda x: replace(refs[int(x.name)], path=x.path))

    def _name_each_variable(self) -> None:
        node, command = self._node, self._node.container.get("command", [])
        words = [
            (i, found) for i, word in enumerate(command) if (found := _BARE_NUMBER.match(word))
        ]
        sources = {found[2]: node.inputs()[INPUT_PREFIX + found[2]] for _, found in words}
        for i, (name, number) in ((i, found.groups()) for i, found in words):
            producer = sources[number]["taskOutputParameter"]["producerTask"]
            step = node.dag.children[producer]
            outputs = step.declared("Parameter", "output")
            outputs.pop(number, None)
            outputs[name] = {"parameterType": "STRING"}
            self._orders[step].setdefault("variables", {})[name] = None
            node.take_input(INPUT_PREFIX + number)
            result = {"producerTask": producer, "outputParameterKey": name}
            node.set_input(INPUT_PREFIX + name, {"taskOutputParameter": result})
            command[i] = parameter(INPUT_PREFIX + name)


def _inside(pipelines: list[Node], source: Json) -> Json:
    """A value as a task reads it inside some pipelines, which are passed it in turn."""
    for pipeline in pipelines:
        for port, passed in pipeline.inputs().items():
            is_named = "runtimeValue" not in (*source, *passed)
            is_same = value_name(passed) == value_name(source) if is_named else passed == source
            if is_same and selected_field(passed) in ("", selected_field(source)):
                field = {} if selected_field(passed) else source.keys() & {SELECTOR}
                source = {"componentInputParameter": port, **{key: source[key] for key in field}}
                break
    return source


def _literal_variables(variables: dict[str, str]) -> list[str]:
    """Those that `expose` has set. A thread count is taken for ours if it is the step's cores."""
    ours = Mark(limits={DEFAULT_GPU: 1}, expose=True).exposed()
    cores = variables.get("KFP_RESOURCES_CPU")
    named = (name for name in ours if name in variables)
    return [name for name in named if name.startswith("KFP_") or variables[name] == cores]


def _as_authored(given: Mark) -> Mark:
    """A mark without what the policy did. What a learnt size replaced was not kept."""
    sizes = dict(given.items())
    for place, note in given.notes.items():
        if lowered := _LOWERED.fullmatch(note):
            sizes[place] = lowered[1]
        elif note == "policy default":
            del sizes[place]
    own = Mark.from_places(sizes)
    return replace(
        given, requests=own.requests, limits=own.limits, notes={}, ceiling={}, gpu_types={}
    )
