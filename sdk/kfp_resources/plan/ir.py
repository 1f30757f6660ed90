"""A pipeline from KFP 2 and its tasks, as the open-source backend runs them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.ir_graph import (
    CREATE_CLAIM,
    PARAMETER,
    SELECTOR,
    Graph,
    Node,
    at,
    constant_in,
)
from kfp_resources.package.ir_growth import UP_TO_INPUT, passes_sizes_on
from kfp_resources.package.manifests import leaves
from kfp_resources.plan import ir_pods, ir_running
from kfp_resources.plan.checks import check
from kfp_resources.plan.ir_marks import SizingStep, TaskMark
from kfp_resources.plan.ir_pods import chosen_words
from kfp_resources.plan.ir_values import (
    Inputs,
    TypedValue,
    dangling,
    find_input,
    find_output,
    inputs_of,
    typed,
    typed_text,
)
from kfp_resources.plan.jobs import is_job_step, job_objects
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Caution, CompilerCaution, CompilerFault, Problem
from kfp_resources.plan.tasks import Call, Comparison, Made, Pipeline, Refused, Round, Task
from kfp_resources.plan.values import Scope, Value, is_unknown, loop_items
from kfp_resources.pod.sizing_step import COUNT, CPU_AND_MEMORY, TYPE
from kfp_resources.sizes.text import Unknown


class IrPipeline(Pipeline):
    """A `Pipeline` from KFP 2."""

    def __init__(self, graph: Graph) -> None:
        self._root = graph.root
        declared = self._root.declared()
        self.parameters = {name: TypedValue.default(name, each) for name, each in declared.items()}
        self.roots = [_IrTask(self._root)]
        self.faults = [] if graph.is_for_vertex else list(_shared_containers(self._root))

    def scope(self) -> Scope:
        artifacts = {name: TypedValue("artifact", name) for name in self._root.declared("Artifact")}
        return {**self.parameters, **artifacts}


class _IrTask(Task):
    def __init__(self, node: Node) -> None:
        self._node = node
        self.name = self.step = node.name
        self.callee = node.component_name
        if node.label and node.label not in node.graph.executors:
            raise ResourceError(f"the package has no executor {node.label}", "Compile it again")
        self.loop_parallelism = int(at(node.task, "iteratorPolicy").get("parallelismLimit", 0))
        # On a container it is the compiler's own check, which `ir_pods` makes too.
        self._condition = "" if node.has_pod else node.condition
        self._parts = _parse(self._condition)
        literal = (each for each in self._parts if not re.search(_INPUT, each.literal))
        self.comparisons = [x._replace(literal=_operand(x.literal, {}, False)) for x in literal]
        self._is_claim = node.container.get("image") == CREATE_CLAIM
        self._is_job = is_job_step(node.container)
        self._sizing_step = SizingStep(node) if node.is_sizing_step else None

        sources = [*node.inputs().values(), *node.inputs("Artifact").values()]
        outputs = (x.get("taskOutputParameter") or x.get("taskOutputArtifact") for x in sources)
        self.waits_for = sorted(node.waits.union(each["producerTask"] for each in outputs if each))
        self.takes_given_outputs = node.parent is not None and not self._sizing_step
        # A run-time size is a placeholder, and a run-time place has a key like nodeSelectorJson.
        sized = json.dumps([node.container.get("resources"), node.settings])
        is_sized_in_run = "{{$." in sized or 'Json"' in sized or UP_TO_INPUT in node.inputs()
        self.has_run_time_size = self._is_claim or self._is_job or is_sized_in_run

    @cached_property
    def _mark(self) -> TaskMark:
        return TaskMark(self._node)

    @cached_property
    def _cautions(self) -> list[Caution]:
        return [*self._mark.cautions(), *_overwritten_arguments(self._node)]

    @cached_property
    def _unfilled(self) -> list[ResourceError]:
        return list(_unfilled_placeholders(self._node))

    def subtasks(self) -> list[_IrTask] | None:
        return list(map(_IrTask, self._node.children.values())) if self._node.is_dag else None

    def rounds(self, scope: Scope, needed: bool) -> list[Round] | None:
        if not (loop := self._node.loop):
            return None
        port, source = loop["itemInput"], loop["items"]
        inputs = inputs_of(self._node, scope, self._mark.select)
        name = source.get("inputParameter") or source.get("inputArtifact")
        text = source.get("raw") or find_input(inputs, name).read(needed)
        if is_unknown(text):
            return [(text, {port: TypedValue("loop", "item")})]
        return [(item, {port: TypedValue.of("loop", "item", item)}) for item in loop_items(text)]

    def condition(self, scope: Scope, needed: bool) -> bool | Unknown:
        if not self._condition:
            return True
        inputs, is_known = self.inputs(scope), bool(self._parts)
        for comparison in self._parts:
            if (holds := _holds(comparison, inputs, needed)) is False:
                return False
            is_known &= holds is not None
        bare = re.sub(rf"(?:int|double)\(({_INPUT}|[-.0-9]+)\)", r"\1", self._condition)
        return is_known or Unknown(re.sub(_INPUT, lambda x: find_input(inputs, x[1]).name, bare))

    def faults_if_skipped(self) -> Iterable[Problem]:
        return _dangling_inputs(self._node)

    def inputs(self, scope: Scope) -> Inputs:
        node = self._node
        if node.parent is None:
            return typed(scope)
        inputs = inputs_of(node, scope, self._mark.select)
        # A step reports each of its refusals, and a DAG hands on those that are not its own.
        for port, source in node.inputs().items() if node.is_dag else ():
            if SELECTOR in source and (refusal := inputs[port].refusal):
                raise refusal
        if port := node.loop.get("itemInput", ""):
            # The driver takes a loop's list out of the inputs of each round.
            inputs.pop(node.loop["items"].get("inputParameter"), None)
            inputs[port] = typed(scope)[port].as_declared(at(node.declared(), port))
        return inputs

    def unknown_outputs(self) -> dict[str, Value]:
        outputs: dict[str, Value] = {}
        for port in self._node.declared("Artifact", "output"):
            outputs[port] = TypedValue("artifact", f"{self.step}.{port}")
        for port, declared in self._node.declared("Parameter", "output").items():
            value = TypedValue("output", f"{self.step}.{port}", type=declared["parameterType"])
            value.refusal = Refused() if self._sizing_step else None  # Until it is worked out.
            outputs[port] = value
        return outputs

    def dag_outputs(self, scope: Scope, skipped: set[str]) -> Scope:
        handed_on = at(self._node.component, "dag", "outputs")
        selectors = {
            k: v.get("artifactSelectors", []) for k, v in at(handed_on, "artifacts").items()
        }
        for port, each in at(handed_on, "parameters").items():
            choices = at(each, "valueFromOneof").get("parameterSelectors")
            selectors[port] = choices or [each["valueFromParameter"]]
        outputs = {}
        for port, choices in selectors.items():
            live = [each for each in choices if each["producerSubtask"] not in skipped]
            if len(live) == 1:
                key = live[0].get("outputParameterKey") or live[0]["outputArtifactKey"]
                outputs[port] = find_output(scope, live[0]["producerSubtask"], key)
        return outputs

    def loop_outputs(self, rounds: list[Scope]) -> Scope:
        return {
            port: _collected(value.name, [typed(each)[port] for each in rounds if port in each])
            for port, value in self.unknown_outputs().items()
        }

    def create(self, call: Call) -> Iterator[Made]:
        node, inputs = self._node, typed(call.inputs)
        if refusals := [value.refusal for value in inputs.values() if value.refusal]:
            raise Refused(*(error for each in refusals for error in each.args))
        if self._is_claim:
            yield ir_pods.claim_of(self.step, inputs)
        if not node.has_pod:
            return
        yield from (Caution(x.warning, field="memory") for x in inputs.values() if x.warning)
        yield from (*self._cautions, *_defaults_in_command(node, inputs))
        if self._unfilled:
            raise Refused(*self._unfilled)
        pod = ir_pods.pod_of(node, self._mark.notes, inputs, call.scope)
        if passes_sizes_on(node.component):
            yield from check(pod)  # While it still has the sizes.
            pod.spec["containers"][0]["resources"] = {}
            for source in pod.sources:
                source.origin += ", for its TaskConfig"
        yield from self._mark.attempts(pod, inputs)
        yield from ir_pods.vertex_job(node, inputs)
        if self._sizing_step:
            yield from self._sizing_step.work_out(inputs, call.outputs)
        elif self._is_job:
            yield from job_objects(
                self.step, node.container, lambda w: inputs[PARAMETER.findall(w)[0]], call.items
            )

    def run(self, runner: LocalRunner, inputs: Scope) -> Mapping[str, str]:
        if "importer" in at(self._node.graph.executors, self._node.label):
            raise Caution(
                "an imported artifact cannot be fetched or measured locally",
                "Give the outputs of the steps that read it with --set-output",
            )
        # A job step would create its job for real.
        if not self._node.has_pod or self._sizing_step or self._is_job:
            return {}
        return ir_running.run(runner, self._node, typed(inputs))


def _collected(name: str, values: list[TypedValue]) -> TypedValue:
    """The list that ``dsl.Collected`` makes of one output of each round."""

    def gather(needed: bool) -> str | None:
        items = [value.data(needed) for value in values]
        return None if is_unknown(items) else json.dumps(items)

    return TypedValue("output", name, gather(False), produce=lambda: gather(True), type="LIST")


_INPUT = r"inputs\.parameter_values\['([^']+)'\]"
_LITERAL = r"""'[^']*'|"(?:\\.|[^"\\])*"|true|false|-?[0-9][-+.e0-9]*"""
_OPERAND = rf"(?:(?:int|double)\()*(?:{_INPUT}|{_LITERAL})\)*"
_COMPARISON = re.compile(
    rf"(?P<not>!\()?(?P<left>{_OPERAND}) (?P<sign>[=!<>]=|[<>]) (?P<right>{_OPERAND})(?: && |$)"
)
_CHANNEL = re.compile(r"\{\{channel:[^{}]*\}\}")
# The launcher fills in ``{{$...}}`` in a command, and nothing does in a pod's metadata.
_ANY_PLACEHOLDER = re.compile(r"\{\{(channel:|\$)[^{}]*\}\}")


# Conditions, as the driver reads them.


def _parse(condition: str) -> list[Comparison]:
    """The comparisons that a condition joins, with both sides as text; none if it holds more."""
    parts = list(_COMPARISON.finditer(condition))
    if "".join(part[0] for part in parts) != condition:
        return []
    return [Comparison(x["left"], x["sign"], x["right"], bool(x["not"])) for x in parts]


def _holds(comparison: Comparison, inputs: Scope, needed: bool) -> bool | None:
    left, right = (_operand(x, inputs, needed) for x in (comparison.subject, comparison.literal))
    try:
        return None if is_unknown([left, right]) else comparison._replace(literal=right).holds(left)
    except TypeError:
        problem = f"its condition cannot compare {left!r} with {right!r}"
        raise ResourceError(problem, "Give both the same type") from None


def _operand(text: str, inputs: Scope, needed: bool) -> object:
    bare = re.sub(r"^((int|double)\()+|\)+$", "", text)
    if match := re.fullmatch(_INPUT, bare):
        value = find_input(inputs, match[1]).data(needed)
        if text.startswith("double(") and isinstance(value, str) and not is_unknown(value):
            return json.loads(typed_text(value, "NUMBER_DOUBLE"))
        return int(value) if isinstance(value, float) and "int(" in text else value
    return bare[1:-1] if bare.startswith("'") else json.loads(bare)


# The faults that a compiler can leave in the IR.


def _dangling_inputs(skipped: Node) -> Iterator[Problem]:
    """Warns of the inputs that nothing supplies, in a branch that this run does not take."""
    for node in skipped.below():
        for source in node.inputs().values():
            name = source.get("componentInputParameter")
            if name and name not in node.dag.declared():
                error = dangling(name)
                problem = f"if its condition held, {error.problem}"
                yield Problem.of(node.name, CompilerCaution(problem, error.remedy))


def _shared_containers(root: Node) -> Iterator[Problem]:
    """The backend stores an interface under the hash of its container, and keeps the first."""
    first: dict[str, Node] = {}
    for node in root.below():
        if not node.has_pod:
            continue
        other = first.setdefault(json.dumps(node.container, sort_keys=True), node)
        stored, own, passed = other.declared(), node.declared(), node.inputs().keys()
        breaks = (
            other.component.get("outputDefinitions") != node.component.get("outputDefinitions")
            or any(not stored[port].get("isOptional") for port in stored.keys() - passed)
            or any(
                stored[port].get("parameterType") != own[port].get("parameterType")
                for port in passed & stored.keys() & own.keys()
            )
        )
        differs = breaks or any(stored.get(port) != own[port] for port in own.keys() - passed)
        if differs and other.component_name != node.component_name:
            problem = (
                f"it has the same container as {other.name} but other inputs or outputs, and KFP's"
                f" backend would give it those of {other.name}"
            )
            remedy = "Make the two differ in an argument or a variable"
            kind = CompilerFault if breaks else CompilerCaution
            yield Problem.of(node.name, kind(problem, remedy))


def _unfilled_placeholders(node: Node) -> Iterator[ResourceError]:
    """Run-time values that KFP has written as text where the backend fills in nothing."""
    for path, value in leaves({**node.container, **node.settings}):
        pattern = _ANY_PLACEHOLDER if path[0] == "podMetadata" else _CHANNEL
        if match := pattern.search(f"{path[-1]}{value}"):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            label = ".".join(key for key in path if isinstance(key, str))
            yield ResourceError(problem, "Write a literal here", field=label)


def _overwritten_arguments(node: Node) -> Iterator[Caution]:
    """The stock compiler passes a run-time size as an argument named after its field."""
    for port in (*CPU_AND_MEMORY, COUNT, TYPE):
        passed = str(constant_in(at(node.inputs(), port)))
        if port in node.declared() and PARAMETER.fullmatch(passed):
            problem = f"its size has taken the place of its own argument {port}"
            yield CompilerCaution(problem, "Rename the argument")


def _defaults_in_command(node: Node, inputs: Inputs) -> Iterator[Caution]:
    """The driver fills in a command before the launcher adds the defaults."""
    passed = node.inputs()
    if node.graph.is_for_vertex or not (defaults := node.declared().keys() - passed.keys()):
        return
    words = [*node.container.get("command", []), *node.container.get("args", [])]
    for word in chosen_words(words, {port: inputs[port] for port in passed}):
        # It leaves to the launcher any word that names an output.
        for port in PARAMETER.findall(word) if "$.outputs" not in word else ():
            if port in defaults:
                problem = f"the driver of KFP 2.17 fails on a default in a command, as for {port}"
                yield CompilerCaution(problem, "Pass the argument")
