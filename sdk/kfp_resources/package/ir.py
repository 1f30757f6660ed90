"""A package from KFP 2, as the passes see it."""

from __future__ import annotations

import itertools
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from kfp_resources.errors import PackageWarning, ResourceError, blame
from kfp_resources.package import ir_growth, ir_repairs, ir_step, recording
from kfp_resources.package.ir_graph import (
    CHANNEL_PREFIX,
    CREATE_CLAIM,
    DELETE_CLAIM,
    INPUT_PREFIX,
    KINDS,
    PARAMETER,
    Graph,
    Node,
    at,
    constant,
    constant_in,
    is_passed_on,
    known_values,
    origin,
    parameter,
    passed_for,
)
from kfp_resources.package.ir_lowering import Lowering
from kfp_resources.package.ir_migration import migrate
from kfp_resources.package.ir_sizing import SizingSteps, remove_steps, runnable_locally
from kfp_resources.package.ir_step import IMAGE_INPUT, SIZE_INPUT, Step
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Call, Container, Json, Options
from kfp_resources.pod.sizing_step import ARGUMENT, CLAIM_PLACE, KEY_OF, MarkOutputs
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text

_UNFILLED = re.compile(r"\{\{channel:[^{}]*\}\}")
_MOST_SPELLINGS = 64


def is_ir(document: object) -> bool:
    """Whether it is a pipeline for KFP 2, bare or inside a Kubernetes object."""
    return isinstance(document, dict) and (
        "pipelineInfo" in document or document.get("kind") == "PipelineVersion"
    )


def graph_in(documents: list[Any]) -> Graph:
    """The pipeline in a package's documents, with any released notes turned into marks."""
    if versions := [each["spec"] for each in documents if each.get("kind") == "PipelineVersion"]:
        graph = Graph(versions[0]["pipelineSpec"], versions[0].get("platformSpec") or {})
    else:
        graph = Graph(documents[0], documents[1] if documents[1:] else {})
    migrate(graph)
    return graph


class IrPackage:
    """A `Package` from KFP 2.

    Args:
        has_source: Whether it has just been traced, so that its author can mend what we refuse.
        is_for_kfp_local: Whether kfp.local may run it, which needs sizing steps beside their tasks.
    """

    def __init__(
        self, documents: list[Any], has_source: bool, is_for_kfp_local: bool = False
    ) -> None:
        self._documents, self._has_source = documents, has_source
        self._is_for_kfp_local = is_for_kfp_local
        self._graph = graph_in(documents)
        ir_repairs.unshare_components(self._graph)
        nodes = self._graph.root.below()
        remove_steps([x for x in nodes if x.is_sizing_step or ir_growth.is_growth_step(x)])
        self._steps: dict[Node, Step] = {}
        self._jobs: dict[Node, JobStep] = {}
        self._lowerings: list[Lowering] = []
        for node in self._graph.root.below():
            if node.container or (node.is_dag and not node.is_group):
                with blame(step=node.name):
                    recording.take_off_task(node)
                    step = self._steps[node] = Step(node)
                step.can_grow = ir_growth.can_grow(node)
                if job := JobStep.of(node.name, node.container):
                    self._jobs[node], step.is_helper = job, True

    @property
    def name(self) -> str:
        return str(at(self._graph.spec, "pipelineInfo").get("name", ""))

    def repair(self) -> None:
        ir_repairs.connect_inputs(self._graph)
        for error in ir_repairs.ambiguous_items(self._graph):
            if self._has_source:
                raise error
            warnings.warn(str(error), PackageWarning, stacklevel=2)
        # An inner pipeline's steps come after its call, whose arguments they may turn into marks.
        for step in reversed(self._steps.values()):
            with blame(step=step.step):
                self._fill_in_f_strings(step)
                ir_step.respell_volumes(step.node.settings)
                _respell_literals(step)
                _write_literal_arguments(step)
        if self._jobs or any(step.asked.refs() for step in self._steps.values()):
            for node in self._graph.root.below():
                _declare_mixed_items_as_text(node)

    def pipelines(self) -> Iterator[list[Call]]:
        inner = (node for node in self._steps if node.is_dag)
        for pipeline in (self._graph.root, *inner):
            nodes = {node.name: node for node in _called_by(pipeline)}
            yield [self._call(node, nodes) for node in nodes.values()]

    def containers(self) -> Iterator[Container]:
        for node, step in self._steps.items():
            if node.has_pod:
                yield from (step, *step.init_containers)
            if node in self._jobs:
                yield from self._jobs[node].roles

    def check(self, options: Options) -> None:
        _warn_of_unplaced_defaults(options)
        # Sizing steps are for Vertex AI, or else for kfp.local, whose package may go anywhere.
        is_for_vertex = options.sizing_steps and not self._is_for_kfp_local
        for node, step in self._steps.items():
            with blame(step=step.step):
                _refuse_unfilled_placeholders({**node.container, **node.settings})
                ir_growth.settle(step, is_for_vertex)
                self._lowerings.append(Lowering(step, options))
                if node in self._jobs:
                    self._jobs[node].check(partial(_known_for_word, node))

    def lower(self, options: Options) -> None:
        growth_step = ir_growth.prepare(self._steps.values(), options.policy)
        sizing_steps = SizingSteps(self._graph, options.policy, not self._is_for_kfp_local)
        for step, lowering in zip(self._steps.values(), self._lowerings, strict=True):
            with blame(step=step.step):
                lowering.write(sizing_steps)
        for node, job in self._jobs.items():
            job.lower(options)
            node.container["command"] = runnable_locally(node.container["command"])
        for lowering in self._lowerings:
            lowering.withdraw_unset()
        ir_repairs.connect_inputs(self._graph)
        if growth_step:
            ir_growth.run_first(self._graph, growth_step)
        ir_repairs.separate_containers(self._graph)
        self._put_back_platform()

    def _fill_in_f_strings(self, step: Step) -> None:
        """Makes marks of the f-strings that the driver would leave unfilled, or would cut."""
        node, image = step.node, step.spec.get("image", "")
        if PARAMETER.search(image) and not PARAMETER.fullmatch(image):
            node.take_input("base_image")  # KFP's copy of it.
            node.set_input(IMAGE_INPUT, constant(image))
            step.spec["image"] = parameter(IMAGE_INPUT)
        if step.is_claim and not step.asked.requests:
            _mark_claim(step)
        is_read_by_driver = image in (CREATE_CLAIM, DELETE_CLAIM)
        for port in sorted(node.inputs()) if is_read_by_driver else [IMAGE_INPUT]:
            if port in node.inputs():  # Filling in one may have taken out another.
                step.fill_in(port)
        for ref in step.asked.refs():  # Each may come from an f-string passed to an inner pipeline.
            value = step.origin_of(ref.name)
            while is_passed_on(passed := passed_for(value)):
                value = origin(value.node, passed)
            if "runtimeValue" in passed:
                self._steps[value.node].fill_in(value.label)

    def _call(self, node: Node, siblings: Mapping[str, Node]) -> Call:
        step = self._steps.get(node)
        containers = [step] if step and node.has_pod else []
        for each in containers:
            each.numbers = dict(each.number_inputs())
        arguments = _arguments(node, step)
        return Call(
            node.name,
            _component_of(node, siblings),
            at(node.task, "taskInfo").get("name"),
            _with_numbers(arguments, itertools.repeat(int)),
            _other_spellings(arguments),
            self._jobs[node].roles if node in self._jobs else containers,
            other_component=_stem_of(node, siblings),
        )

    def _put_back_platform(self) -> None:
        """The passes may have made the first Kubernetes setting, or taken out the last."""
        platform = self._graph.platform
        for document in self._documents:
            if document.get("kind") == "PipelineVersion":
                document["spec"].pop("platformSpec", None)
                document["spec"] |= {"platformSpec": platform} if platform else {}
                return
        self._documents[1:2] = [platform] if platform else []


def _warn_of_unplaced_defaults(options: Options) -> None:
    if others := sorted(options.policy.defaults.keys() - {"cpu", "memory"}):
        message = f"KFP 2 has no place for the policy's default {', '.join(others)} in a step."
        warnings.warn(f"{message} Only the roles of jobs get it.", stacklevel=2)


def _mark_claim(step: Step) -> None:
    """Makes the size of ``CreatePVC``, which is one of its arguments, a size of its mark."""
    arguments, source = dict(step.asked.arguments), step.node.inputs()[SIZE_INPUT]
    text = str(constant_in(source))
    if SIZE_INPUT in arguments:
        size = arguments.pop(SIZE_INPUT).formula
    elif "runtimeValue" in source:
        size = step.formula_of(text)
    else:
        size = quantity(Text((step.operand_for(source),)))
    step.asked = replace(step.asked, arguments=arguments)
    step.update(Mark.from_places({CLAIM_PLACE: size}))
    step.node.set_input(SIZE_INPUT, constant(""))
    step.drop_unread_inputs(PARAMETER.findall(text))


def _declare_mixed_items_as_text(loop: Node) -> None:
    """KFP declares the first item's type for all of [1, "500m"], and the driver checks that."""
    items = json.loads(at(loop.loop, "items").get("raw", "[]"))
    if len({isinstance(each, str) for each in items}) > 1:
        name = loop.loop["itemInput"]
        for dag in (loop, *loop.below()):
            if dag.is_group and name in dag.declared():
                dag.declared()[name]["parameterType"] = "STRING"


def _respell_literals(step: Step) -> None:
    """Spells the author's sizes as they will be written, with or without options."""
    respelt = {}
    for place, value in reversed(list(step.asked.items())):
        if place in KEY_OF and not any(quantity(value).refs()):
            respelt[place] = ir_step.spell(Size(value, place.field()))
        elif type(value) is int:
            respelt[place] = str(value)
    if respelt:
        step.update(Mark.from_places(respelt))


def _write_literal_arguments(step: Step) -> None:
    """A formula with no run-time value in it is a constant like any other."""
    outputs, kept = MarkOutputs(step.step, Mark(arguments=step.asked.arguments)), {}
    for port, argument in step.asked.arguments.items():
        if any(argument.formula.refs()):
            kept[port] = argument
        else:
            value = outputs.value(ARGUMENT + port, {})
            step.node.set_input(port, constant(value if isinstance(value, str) else float(value)))
    step.asked = step.given = replace(step.asked, arguments=kept)


def _refuse_unfilled_placeholders(data: object, field: str = "") -> None:
    if not (left := _UNFILLED.search(str(data))):
        return
    for key, each in data.items() if isinstance(data, dict) else ():
        _refuse_unfilled_placeholders(each, f"{field}.{key}".lstrip("."))
    problem = f"{Text.of(left[0])} is a run-time value, and KFP 2 has no place for one here"
    remedy = "Use a literal, or pass it to the component as an argument"
    raise ResourceError(problem, remedy, field=field)


def _known_for_word(node: Node, word: str) -> list[str]:
    """What is known of the input that a word of a command stands for."""
    [port] = set(PARAMETER.findall(word))
    return known_values(node, node.inputs()[port])


def _called_by(dag: Node) -> Iterator[Node]:
    """The tasks of one pipeline, through its groups but not through its inner pipelines."""
    for node in dag.children.values():
        if node.is_group:
            yield from _called_by(node)
        else:
            yield node


def _stem_of(node: Node, siblings: Mapping[str, Node]) -> str:
    """A task's name without the number that KFP may have added: ``fit``, ``fit-2``, ``fit-3``."""
    stem, _, number = node.name.rpartition("-")
    return stem if number.isdigit() and int(number) > 1 and stem in siblings else node.name


def _component_of(node: Node, siblings: Mapping[str, Node]) -> str:
    """The name of a task's component, which may itself end in a number."""
    args, stem = node.container.get("args", []), _stem_of(node, siblings)
    if stem == node.name:
        return stem
    if "--function_to_execute" in args[:-1]:
        function = args[args.index("--function_to_execute") + 1]
        return node.name if function.lower().replace("_", "-").strip("-") == node.name else stem
    is_repeated = _definition(node) == _definition(siblings[stem])
    # KFP also numbers fit_2 if the second call of fit has taken its name.
    was_taken = _component_of(siblings[stem], siblings) != stem
    return stem if is_repeated or was_taken else node.name


def _definition(node: Node) -> object:
    """What all tasks of one component have in common. A job's launcher is known by its name."""
    if JobStep.of(node.name, node.container):
        return "job"
    ports = [set(node.declared(kind, side)) for kind in KINDS for side in ("input", "output")]
    return ports, node.container.get("command"), node.container.get("args")


class _Whole(int):
    """A whole number inside a list or a dict. The IR does not tell whether it was 1 or 1.0."""


def _arguments(node: Node, step: Step | None) -> Json:
    """A task's arguments as its pipeline's function passed them."""

    def ref_for(source: Json, kind: Any = "Parameter") -> Ref:
        return Ref("", label=origin(node, source, kind).label)

    def literal(value: Any) -> object:
        if isinstance(value, dict):
            return {key: literal(item) for key, item in value.items()}
        if isinstance(value, list):
            return [literal(item) for item in value]
        if isinstance(value, float) and value.is_integer():
            return _Whole(value)
        if not isinstance(value, str) or CHANNEL_PREFIX not in value:
            return value
        parts = enumerate(PARAMETER.split(value))
        return Text(tuple(ref_for(node.inputs()[x]) if i % 2 else x for i, x in parts if x))

    arguments: Json = {}
    for kind in KINDS:
        for port, source in node.inputs(kind).items():
            if port.startswith((INPUT_PREFIX, CHANNEL_PREFIX)) or "taskFinalStatus" in source:
                continue
            if "runtimeValue" not in source:
                arguments[port] = Text((ref_for(source, kind),))
            elif isinstance(number := constant_in(source), float):
                is_float = at(node.declared(), port).get("parameterType") == "NUMBER_DOUBLE"
                arguments[port] = number if is_float or not number.is_integer() else int(number)
            else:
                arguments[port] = literal(constant_in(source))
    for port, (formula, _) in step.asked.arguments.items() if step else ():
        if step and port != IMAGE_INPUT:
            arguments[port] = _in_labels(formula, step)
    return arguments


def _in_labels(formula: Formula, step: Step) -> Formula:
    return formula.with_refs(lambda ref: replace(ref, label=step.origin_of(ref.name).label))


def _with_numbers(value: object, types: Iterator[type]) -> object:
    """Arguments in which each whole number in doubt has the next of some types."""
    if isinstance(value, dict):
        return {key: _with_numbers(item, types) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_numbers(item, types) for item in value]
    return next(types)(int(value)) if isinstance(value, _Whole) else value


def _other_spellings(arguments: Json) -> Iterator[object]:
    """The arguments with floats for some of their whole numbers, all of them first."""
    counter = itertools.count()
    _with_numbers(arguments, (int for _ in counter))
    count = next(counter)
    mixes = (types for types in itertools.product([float, int], repeat=count) if float in types)
    for types in itertools.islice(mixes, _MOST_SPELLINGS):
        yield _with_numbers(arguments, iter(types))
