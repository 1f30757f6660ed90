"""Evaluates the marks in KFP 2's IR, as a run's selectors, sizing steps and retries would."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

from kfp_resources.errors import ResourceError
from kfp_resources.package.ir_graph import Node, at, constant_in, selected_field
from kfp_resources.package.ir_growth import MEMORY_VARIABLE, UP_TO_INPUT, retry_rule_of
from kfp_resources.package.ir_step import stored_mark
from kfp_resources.package.manifests import copied
from kfp_resources.plan.ir_values import STRING, Inputs, TypedValue, selected_by_field
from kfp_resources.plan.model import Caution, Pod, Source
from kfp_resources.plan.tasks import Refused
from kfp_resources.plan.values import (
    LITERAL,
    RETRY_COUNT,
    Value,
    explain,
    is_unknown,
    known_texts,
)
from kfp_resources.pod.growth import GROWTH_KEY
from kfp_resources.pod.sizing_step import (
    LABEL,
    MARK_INPUT,
    NODE_SELECTOR,
    QUANTITIES,
    TOLERATIONS,
    Instructions,
    MarkOutputs,
    key_of,
)
from kfp_resources.sizes import marks
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.learnt import NOTE, shortfall
from kfp_resources.sizes.mark import CEILING, Grow, Mark
from kfp_resources.sizes.size import Size


class _Evaluator:
    """Works out the outputs of a mark.

    Attributes:
        notes: Where a size came from if its author did not write it, by key.
    """

    def __init__(self, outputs: MarkOutputs, mark: Mark) -> None:
        self._outputs, self._mark = outputs, mark
        self.notes = {key_of(place): note for place, note in mark.notes.items()}

    def _evaluate(self, output: str, operands: Inputs) -> TypedValue:
        """An output with its origin. While it is unknown, it is named after what it waits for."""
        outputs = self._outputs
        texts = {k: None if x.is_unset else x.read(needed=True) for k, x in operands.items()}
        keys = outputs.sources(output)
        origins = {key: self._origin(key, operands) for key in keys}
        labels = {k.removeprefix(LABEL): origins.pop(k) for k in keys if k.startswith(LABEL)}
        result = TypedValue("output", output, label_origins=labels)
        result.derivation = "; ".join(origins.values() or labels.values())
        if (
            output in (NODE_SELECTOR, TOLERATIONS)
            or outputs.kinds.get(output, "string") != "string"
        ):
            result.type = ""
        used = [ref.name for ref in outputs.refs(keys)]
        if None in map(texts.get, used):  # Only then does a request take its limit.
            used = [ref.name for ref in outputs.refs(outputs.parts(output))]
        if missing := [name for name in used if is_unknown(texts.get(name))]:
            result.name = operands[missing[0]].name
            return result
        try:
            result.text = outputs.resolve(output, texts)
        except ResourceError as error:
            result.refusal = Refused(error)
        if self._mark.need is not None and output.startswith("memory"):
            result.warning = shortfall(self._mark, known_texts(operands))
        return result

    def _origin(self, key: str, operands: Inputs) -> str:
        is_learnt = self.notes.get(key, "").startswith(NOTE)  # Then its note takes this place.
        return LITERAL if is_learnt else explain(self._outputs.meaning(key), operands)


class SizingStep(_Evaluator):
    """What a sizing step would output. It goes through the code that the step runs."""

    def __init__(self, node: Node) -> None:
        text = constant_in(node.inputs()[MARK_INPUT])
        outputs, self._keys, self._is_deferred = Instructions.parse(text)
        super().__init__(outputs, marks.load(json.loads(text))[1])

    def work_out(self, inputs: Inputs, outputs: dict[str, Value]) -> list[ResourceError]:
        """Fills in the outputs as far as the inputs are known, and says why the step would fail."""
        results = {k: self._evaluate(k, inputs) for k in dict.fromkeys([*self._keys, *outputs])}
        errors = [each.refusal.args[0] for each in results.values() if each.refusal]
        errors += self._outputs.errors(known_texts(results))
        for error in errors:
            error.step = self._outputs.step
        for result in results.values() if errors else ():
            # A deferred step leaves failing to the task, which may be skipped.
            result.refusal = Refused(errors[0]) if self._is_deferred else Refused()
        outputs |= results
        return [] if self._is_deferred else errors


class TaskMark(_Evaluator):
    """The mark of a task, or of the one task inside an enclosure: its selectors and its retries."""

    def __init__(self, node: Node) -> None:
        while node.is_enclosure:
            node = node.children[node.name]
        stored = stored_mark(node)
        _, mark = marks.load(stored)
        self._node, self._exposed = node, stored.get("exposed", ())
        super().__init__(MarkOutputs(node.name, mark, self._exposed), mark)
        # A selector takes a loop's whole item, of which an operand may be one field.
        self._fields = {k: selected_field(each) for k, each in stored.get("operands", {}).items()}
        growth = stored.get(GROWTH_KEY)
        self._grow = mark.on_oom if growth else None
        self._rule = retry_rule_of(node, growth["recipe"]) if growth else None
        # The backend hands a pipeline's retries down to each step that has none of its own.
        policies = (at(each.task, "retryPolicy") for each in (node, *node.around()))
        self._own_retries = next(filter(None, policies), {})

    def select(self, value: TypedValue, output: str) -> TypedValue:
        """What the selector for an output makes of its one value."""
        if value.is_unset:
            problem = f"the driver cannot work out a size from the optional {value.origin}"
            raise ResourceError(problem, "Give it a value or a default")
        value.read(needed=True)
        operands = {}
        for ref in self._outputs.refs(self._outputs.sources(output)):
            field = self._fields.get(ref.name)
            operands[ref.name] = selected_by_field(value, field) if field else value
        result = self._evaluate(output, operands)
        result.refusal = result.refusal or value.refusal
        size = self._outputs.meaning(output) if output in QUANTITIES else None
        if result.text is not None and isinstance(size, Size) and size.is_whole:
            # A selector keeps the spelling only of a size that has come to it whole, and as text.
            ref = size.refs[0]
            is_text = value.type == STRING or ref.path or self._fields.get(ref.name)
            if size.formula.text.parts[1:] or not is_text:
                result.text = size.field.format(size.amount(known_texts(operands)))
        return result

    def cautions(self) -> Iterator[Caution]:
        """Where a learnt need is out of reach, or ``set_retry`` fails on KFP 2.17."""
        if message := shortfall(self._mark, {}):  # Else a selector or a sizing step finds it.
            yield Caution(message, field="memory")
        if self._node.graph.is_for_vertex or self._node.is_sizing_step:
            return
        if "policy" in self._own_retries:
            problem = "KFP 2.17 refuses a package that names a policy"
            yield Caution(problem, "Take policy= out", field="set_retry")
        elif self._own_retries.get("maxRetryCount") and not self._grow:
            yield Caution(
                "KFP 2.17's default settings retry only a pod that is lost or cannot start, and not"
                " a step that fails or is killed",
                "Have retryPolicy set to Always in Argo's templateDefaults. A step that has on_oom"
                " from set_resources needs no such change",
                field="set_retry",
            )

    def attempts(self, pod: Pod, inputs: Inputs) -> list[Pod]:
        """One pod for each attempt, given the pod that the driver would make."""
        if not (grow := self._grow):
            return [pod]
        pod.retry_strategy = self._rule
        if count := self._own_retries.get("maxRetryCount"):
            pod.sources.append(Source(RETRY_COUNT, str(int(count))))
        memory = [each for each in pod.sources if each.setting.subject == "memory"]
        if self._mark.full_limit is not None:  # The growth step lowers the limit to the request.
            request, limit = memory
            limit.value, limit.origin = request.value, request.origin
        if UP_TO_INPUT in inputs:
            most = inputs[UP_TO_INPUT].read(needed=True)
        else:
            most = str(CEILING.most if grow.up_to is None else Size(grow.up_to, CEILING).amount())
        ladders = {each.setting: _ladder(each.value, grow, most) for each in memory}
        pods = []
        for number in range(grow.retries + 1):
            sources = [Source(each.setting, each.value, each.origin) for each in pod.sources]
            attempt = replace(pod, spec=copied(pod.spec), attempt=number, sources=sources)
            main = attempt.spec["containers"][0]
            for source in (each for each in sources if each.setting in ladders):
                section = "limits" if source.setting.is_limit else "requests"
                source.value = ladders[source.setting][number]
                main["resources"][section]["memory"] = source.value
            if MEMORY_VARIABLE in self._exposed:  # It is told its limit or, with none, its request.
                _tell(main, ladders[memory[-1].setting][number])
            attempt.note_growth(self._mark)
            pods.append(attempt)
        return pods


def _ladder(first: str, grow: Grow, most: str) -> list[str]:
    """The size of each attempt."""
    amount = None if is_unknown(first) else parse_quantity(first)
    if not amount or is_unknown(most):
        return [most if amount else first] * (grow.retries + 1)
    sizes = grow.ladder(int(amount), int(parse_quantity(most) or CEILING.most))
    return [first if size == amount else CEILING.format(size) for size in sizes]


def _tell(main: dict[str, list[object]], size: str) -> None:
    """Has `expose` tell a container the memory of its own attempt."""
    number = size if is_unknown(size) else str(parse_quantity(size))
    for each in main.get("env", ()):
        if isinstance(each, dict) and each["name"] == MEMORY_VARIABLE:
            each["value"] = number
    for i, word in enumerate(main.get("command", ())):
        if str(word).startswith(f"{MEMORY_VARIABLE}=") and str(word).partition("=")[2].isdigit():
            main["command"][i] = f"{MEMORY_VARIABLE}={number}"
