"""Checks a task's mark, and writes it as KFP 2's driver reads it.

A literal goes into the container. Each other output of the mark becomes an input of the task, by
one of three routes. Inputs are only pointed at their values here; the repairs connect them.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

from kfp_resources.engines import cel
from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import ir_repairs, ir_selectors, ir_step
from kfp_resources.package.ir_graph import (
    CHANNEL_PREFIX,
    INPUT_PREFIX,
    SELECTOR,
    Origin,
    at,
    constant,
    made,
    parameter,
)
from kfp_resources.package.ir_repairs import sources_in, withdraw_input
from kfp_resources.package.ir_sizing import PLACEMENT_TYPES, SizingSteps
from kfp_resources.package.ir_step import SIZE_INPUT, Step
from kfp_resources.package.model import Json, Options
from kfp_resources.pod import recorder
from kfp_resources.pod.sizing_step import (
    ARGUMENT,
    CLAIM,
    COUNT,
    LABELS,
    LIMIT_OF,
    NODE_SELECTOR,
    QUANTITIES,
    TOLERATIONS,
    TYPE,
    VENDOR,
    MarkOutputs,
    with_unit,
)
from kfp_resources.sizes.formula import outcomes
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.size import Size, TextFormula
from kfp_resources.sizes.text import LENGTH, Ref

# A sizing step checks these against each other, so it works out both or neither.
_PAIRS = (*LIMIT_OF.items(), (COUNT, TYPE))
_NOT_SIZES = {"BOOLEAN": "a bool", "LIST": "a list", "STRUCT": "a dict"}
_KIND_OF_TYPE: dict[str, cel.Kind] = {
    "NUMBER_INTEGER": "integer",
    "NUMBER_DOUBLE": "number",
    "STRING": "text",
    "BOOLEAN": "bool",
}
_KIND_OF_ITEMS: dict[frozenset[type], cel.Kind] = {
    frozenset([int]): "integer",
    frozenset([float]): "number",
    frozenset([int, float]): "number",
    frozenset([str]): "text",
    frozenset([bool]): "bool",
}

_TOLD = INPUT_PREFIX + "told"


class Route(Enum):
    """How a run-time value gets to the driver."""

    DIRECT = auto()  # As it is.
    SELECTOR = auto()  # Through CEL, which the task's own driver evaluates.
    STEP = auto()  # Through a sizing step.


class Lowering:
    """One task's way from its mark to the IR. Making it checks the mark."""

    def __init__(self, step: Step, options: Options) -> None:
        self._step, self._node = step, step.node
        self._guard, self._use_selectors = options.guard, not options.sizing_steps
        step.given = _with_room_for(step.given, step.asked)
        self._origins = {ref.name: step.origin_of(ref.name) for ref in step.given.refs()}
        self._wanted = MarkOutputs(step.step, step.given, self._exposed())
        self._literals: dict[str, str] = {}
        self._selectors: dict[str, Json] = {}
        self._check()
        if self._use_selectors and not self._node.graph.is_for_vertex:  # That has no such driver.
            ir_repairs.check_types(self._node)

    def write(self, sizing_steps: SizingSteps) -> None:
        step, wanted = self._step, self._wanted
        routes = self._routes(self._run_time_outputs())
        twins = self._twins(routes)
        ports = {output: self._port(output) for output in routes if output not in twins}
        sources = step.take_operands()
        inputs = self._inputs({output: routes[output] for output in ports}, sources, sizing_steps)
        for output, port in ports.items():
            self._node.set_input(port, inputs[output])
        if CLAIM in self._literals:
            self._node.set_input(SIZE_INPUT, constant(self._literals[CLAIM]))
        if self._node.has_pod:
            run_time = {key: parameter(ports[twins.get(key, key)]) for key in routes}
            self._write_container(self._literals | run_time)
            self._write_placement(routes)
        if self._use_selectors and self._guard and routes.get(TYPE, Route.STEP) is not Route.STEP:
            condition = ir_selectors.has_type_or_no_count(wanted, ports)
            made(self._node.task, "triggerPolicy")["condition"] = condition
        step.store(sources)

    def withdraw_unset(self) -> None:
        """Takes optional operands out of the groups around the task, once all tasks are written.

        The driver cannot pass an unset parameter into a group, and the task may no longer read it.
        """
        for value in self._origins.values():
            for group in self._node.around() if value.may_be_unset else ():
                if not group.is_group:
                    break
                withdraw_input(group, CHANNEL_PREFIX + value.label)

    def _exposed(self) -> list[str]:
        """The variables that `expose` sets, less those for a resource with no size."""
        mark = self._step.given
        if not mark.expose:
            return []
        places = dict(mark.items())
        if not any(place in places for place, _ in mark.exposed().values()):
            problem = "the step has no CPU or memory size to be told, and no GPUs"
            raise ResourceError(problem, "Set one", field="expose")
        exposed = mark.exposed(ir_step.variables(self._step.spec))
        return [name for name, (place, _) in exposed.items() if place in places]

    def _check(self) -> None:
        """Checks each formula by itself, and then the literal ones against each other."""

        def labelled(ref: Ref) -> Ref:
            return replace(ref, label=self._origins[ref.name].label)

        formulas = {k: x for k, x in self._wanted.formulas.items() if any(x.refs())}
        wanted = self._wanted.with_formulas({k: x.with_refs(labelled) for k, x in formulas.items()})
        for key in wanted.formulas:
            meaning = wanted.meaning(key)
            with blame(field=meaning.label):
                for ref in meaning.refs if key != LABELS else ():
                    _check_type(ref, self._origins[ref.name], ref in meaning.amount_refs)
                meaning.check_known(self._step.known)
                if isinstance(meaning, TextFormula):
                    self._check_text(wanted, key)
                if not meaning.refs:
                    self._literals[key] = _literal(wanted, key)
        for error in wanted.errors(self._literals):
            raise error
        is_told_in_run = any(key not in self._literals for key, _ in wanted.variables.values())
        if is_told_in_run and not self._step.command():
            raise ResourceError(
                "KFP 2 can pass a run-time size on only through a command, and the step has none",
                "Give the component a command",
                field="expose",
            )

    def _check_text(self, wanted: MarkOutputs, key: str) -> None:
        """Tries each literal that it may come to or, with no choice in it, each known value."""
        formula = wanted.formulas[key]
        for each in outcomes(formula):
            if not (refs := list(each.refs())):
                wanted.with_formulas({key: each}).resolve(key, {})
            elif each is formula:
                for row in zip(*map(self._step.known, refs), strict=False):
                    wanted.resolve(key, {ref.name: x for ref, x in zip(refs, row, strict=True)})

    def _run_time_outputs(self) -> list[str]:
        wanted = self._wanted
        placement = wanted.sources(NODE_SELECTOR)
        outputs = [key for key in wanted.formulas if key not in {*self._literals, *placement}]
        if wanted.refs(placement):
            outputs.append(NODE_SELECTOR)
            if any(tolerations for _, tolerations in wanted.gpu_types.values()):
                outputs.append(TOLERATIONS)
        return outputs + [name for name, (key, _) in wanted.variables.items() if key in outputs]

    def _route(self, output: str) -> Route:
        if not self._guard and self._needs_no_rewriting(output):
            return Route.DIRECT
        return Route.SELECTOR if self._use_selectors and self._has_selector(output) else Route.STEP

    def _routes(self, outputs: list[str]) -> dict[str, Route]:
        """Each output's own route, unless it has to go along with another."""
        routes = {output: self._route(output) for output in outputs}
        for pair in _PAIRS if self._guard else ():
            if any(routes.get(output) is Route.STEP for output in pair):
                routes |= {output: Route.STEP for output in pair if output in routes}
        # A selector for a setting needs a DAG around the task, which not every task can have.
        placed = [output for output in PLACEMENT_TYPES if output in routes]
        has_one_already = self._node.always_runs and Route.STEP in routes.values()
        if placed and (has_one_already or self._is_cached_by_the_run() or self._may_read_unset()):
            routes |= dict.fromkeys(placed, Route.STEP)
        return routes

    def _has_selector(self, output: str) -> bool:
        sources = {name: self._step.source_of(name) for name in self._origins}
        kinds = {k: self._kind(k) for k, each in self._origins.items() if not each.may_be_unset}
        if found := ir_selectors.selector(self._wanted, output, sources, kinds):
            self._selectors[output] = found
        return found is not None

    def _kind(self, operand: str) -> cel.Kind:
        value = self._origins[operand]
        if (items := value.literal_items()) is not None:
            return _KIND_OF_ITEMS.get(frozenset(map(type, items)), "unknown")
        kind = _KIND_OF_TYPE.get(value.declared.get("parameterType", ""), "unknown")
        if value.kind == "item" and (value.field or kind == "text"):  # KFP's word for any item.
            return "text" if operand in self._step.extras.get("texts", ()) else "unknown"
        return kind

    def _needs_no_rewriting(self, key: str) -> bool:
        """Whether a formula is one whole string, which the driver can take as it is."""
        wanted = self._wanted
        if key not in (*ir_step.SIZE_KEYS, CLAIM) or wanted.ceilings.get(key) is not None:
            return False
        if wanted.formulas[key].unit or len(wanted.formulas[key].text.parts) != 1:
            return False
        [ref] = wanted.refs([key])
        value = self._origins[ref.name]
        return not (ref.path or value.may_be_unset) and self._kind(ref.name) == "text"

    def _is_cached_by_the_run(self) -> bool:
        """Whether a run's ``enable_caching=False`` has to reach it, which it would not in a DAG."""
        node = self._node
        is_cached = at(node.task, "cachingOptions").get("enableCache", False)
        return is_cached and node.dag is node.graph.root

    def _may_read_unset(self) -> bool:
        """Whether the task reads a value that the driver could not pass into a DAG around it."""
        node = self._node
        operands = [self._step.source_of(name) for name in self._origins]
        sources = [*node.inputs().values(), *(source for _, source in sources_in(node.settings))]
        for source in (each for each in sources if not any(each is x for x in operands)):
            declared = at(node.dag.declared(), source.get("componentInputParameter", ""))
            if declared.get("isOptional") and "defaultValue" not in declared:
                return True
        return False

    def _twins(self, routes: Mapping[str, Route]) -> dict[str, str]:
        """Each request that has its limit's formula, and so can share that input."""
        written = {key: each.to_data(str) for key, each in self._wanted.formulas.items()}
        twins = {}
        for request, limit in LIMIT_OF.items():
            may_share = self._use_selectors and routes.get(request, Route.STEP) is not Route.STEP
            if may_share and written[request] == written.get(limit):
                twins[request] = limit
        return twins

    def _port(self, output: str) -> str:
        """The task's input that takes an output."""
        if output.startswith(ARGUMENT):
            return output.removeprefix(ARGUMENT)
        return SIZE_INPUT if output == CLAIM else INPUT_PREFIX + output

    def _inputs(
        self, routes: Mapping[str, Route], sources: Mapping[str, Json], sizing_steps: SizingSteps
    ) -> dict[str, Json]:
        """The source of each output."""
        inputs = {}
        for output, route in routes.items():
            if route is Route.DIRECT:
                inputs[output] = copy.deepcopy(sources[self._wanted.refs([output])[0].name])
            elif route is Route.SELECTOR:
                inputs[output] = self._selectors[output]
        if computed := [output for output, route in routes.items() if route is Route.STEP]:
            name, is_deferred = sizing_steps.add(
                self._step, self._wanted, computed, sources, self._origins
            )
            for output in computed:
                result = {"producerTask": name, "outputParameterKey": output}
                inputs[output] = {"taskOutputParameter": result}
                if is_deferred and self._use_selectors and output in QUANTITIES:
                    inputs[output][SELECTOR] = ir_selectors.passing_on_refusal()
        return inputs

    def _write_container(self, texts: Mapping[str, str]) -> None:
        """Writes the sizes, and the variables that tell them. `texts` has each output's text."""
        container, wanted = self._step.spec, self._wanted
        sizes = {TYPE if key == VENDOR else key: text for key, text in texts.items()}
        ir_step.write_sizes(container, sizes)
        # KFP 2's variables are literals, and it has no downward API for sizes.
        if assignments := [texts[name] for name in wanted.variables if name in texts]:
            container["command"] = _told(container["command"], assignments)
        told = {name: wanted.number(name, {}) for name in wanted.variables if name not in texts}
        for name in filter(told.get, told):
            container.setdefault("env", []).append({"name": name, "value": str(told[name])})
        if told:  # KFP's cache key leaves variables out, and a step may act on what it is told.
            self._node.set_input(_TOLD, constant(" ".join(map(str, told.values()))))
        if wanted.variables:
            self._step.extras["exposed"] = list(wanted.variables)

    def _write_placement(self, routes: Mapping[str, Route]) -> None:
        node, wanted = self._node, self._wanted
        if selected := [each for each in PLACEMENT_TYPES if routes.get(each) is Route.SELECTOR]:
            node.enclose()  # Settings ignore selectors, so a DAG around the task evaluates them.
            for output in selected:
                declared = {"parameterType": PLACEMENT_TYPES[output]}
                node.evaluate_outside(self._port(output), declared)

        def source(output: str) -> Json:
            return copy.deepcopy(at(node.inputs(), self._port(output)))

        settings: Json = {}
        if NODE_SELECTOR in routes:
            settings["nodeSelector"] = {"nodeSelectorJson": source(NODE_SELECTOR)}
        elif wanted.sources(NODE_SELECTOR) and (labels := wanted.value(NODE_SELECTOR, {})):
            settings["nodeSelector"] = {"labels": labels}
        added: list[Json] = [dict(each) for each in self._step.given.tolerations]
        if TOLERATIONS in routes:
            added.append({"tolerationJson": source(TOLERATIONS)})
        if added:
            settings["tolerations"] = [*node.settings.get("tolerations", ()), *added]
        if settings:
            made(node.graph.platform, *node.graph.settings_path(node.label)).update(settings)


def _told(command: list[str], assignments: list[str]) -> list[str]:
    """A command with `env` in front of the step's own, and so behind any recorder."""
    own = recorder.unwrapped(command)
    return [*command[: len(command) - len(own)], "env", *assignments, *own]


def _with_room_for(given: Mark, asked: Mark) -> Mark:
    """A mark without the policy's defaults that a step has no place for."""
    room = {"cpu", "memory", *asked.requests, *asked.limits}
    if room.issuperset([*given.requests, *given.limits]):
        return given
    kept = {at: size for at, size in given.items() if at.resource in room}
    notes = {at: note for at, note in given.notes.items() if at.resource in room}
    return replace(given.with_only(kept), notes=notes)


def _check_type(ref: Ref, value: Origin, is_amount: bool) -> None:
    if ref.path == (LENGTH,):
        if value.type not in ("LIST", "STRING"):
            raise ResourceError(f"{replace(ref, path=())} is not a list", "Declare it as one")
        return
    if ref.path and value.type not in ("STRUCT", "STRING"):
        problem = f"{replace(ref, path=())} is not a dict, so it has no field {ref.path[0]!r}"
        raise ResourceError(problem, "Declare it as a dict")
    if not ref.path and value.type in _NOT_SIZES and (is_amount or value.type != "BOOLEAN"):
        sizes = "a str, an int, a float, a field of a dict or length_of() a list"
        problem = f"{ref} is {_NOT_SIZES[value.type]}, not a size"
        raise ResourceError(problem, f"Use {sizes}, or choose with when()")


def _literal(wanted: MarkOutputs, key: str) -> str:
    size = wanted.meaning(key)
    if key not in QUANTITIES or not isinstance(size, Size):
        return wanted.resolve(key, {})
    return with_unit(str(size.amount()), size.field) if key == COUNT else ir_step.spell(size)
