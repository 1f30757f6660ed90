"""Evaluates the marks in KFP 2's IR, as a run's selectors, sizing steps and retries would."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.package.ir_graph import Node, at, constant_in, selected_field
from kfp_resources.package.ir_growth import MEMORY_VARIABLE, UP_TO_INPUT, retry_rule_of
from kfp_resources.package.ir_step import stored_mark
from kfp_resources.plan.ir_values import STRING, Inputs, TypedValue
from kfp_resources.plan.model import Pod, Problem, Source
from kfp_resources.plan.tasks import Stopped
from kfp_resources.plan.values import Setting, Value, describe, is_unknown, resource_setting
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
from kfp_resources.sizes.formula import VALUE, SizeValue, quantity
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.learnt import NOTE, shortfall
from kfp_resources.sizes.mark import CEILING, Grow, Mark
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref


class _Explained:
    """Says where each output of a mark comes from, in the names that the user knows."""

    def __init__(self, outputs: MarkOutputs, mark: Mark) -> None:
        self._outputs, self._mark = outputs, mark
        self._learnt = {key_of(at) for at, note in mark.notes.items() if note.startswith(NOTE)}
        self._renamed: dict[tuple[str, ...], MarkOutputs] = {}  # A loop asks for each item.

    def _without_text(self, output: str, operands: Inputs) -> TypedValue:
        """An output with its type and origin, named after a value that it waits for."""
        keys = self._outputs.sources(output)
        values = {ref: _value_of(ref, operands) for ref in self._outputs.refs(keys)}
        origins = {key: self._origin(key, values) for key in keys}
        labels = {k.removeprefix(LABEL): origins.pop(k) for k in keys if k.startswith(LABEL)}
        is_json = output in (NODE_SELECTOR, TOLERATIONS)
        is_number = self._outputs.kinds.get(output, "string") != "string"
        return TypedValue(
            "output",
            next((value.name for value in values.values() if value.text is None), output),
            type="" if is_json or is_number else STRING,
            has_failed=any(value.has_failed for value in operands.values()),
            is_checked=output in QUANTITIES,
            derivation="; ".join(origins.values() or labels.values()),
            label_origins=labels,
        )

    def _origin(self, key: str, values: dict[Ref, TypedValue]) -> str:
        """Such as ``parameter memory``, or ``when(n > 3, 8, 1), with n=5; n > 3 is true``."""
        if key in self._learnt:  # Its note says it in fewer words than its formula.
            return "literal"
        used = {values[ref].name: values[ref] for ref in self._outputs.refs([key])}
        names = (key, *used)
        if names not in self._renamed:
            formula = self._outputs.formulas[key].with_refs(lambda ref: Ref(values[ref].name))
            self._renamed[names] = self._outputs.with_formulas({key: formula})
        meaning = self._renamed[names].meaning(key)
        formula = meaning.formula
        if formula.operator == VALUE and not formula.unit and len(formula.text.parts) <= 1:
            phrases = [next((value.origin for value in used.values()), "literal")]
        else:
            phrases = [describe(formula, used)]
        texts = {name: value.text for name, value in used.items() if value.text is not None}
        with suppress(ResourceError):  # A value is unknown, or is refused where it is used.
            phrases += meaning.branches(texts)
        return "; ".join(phrases)


class TaskMark(_Explained):
    """The mark of a task, or of the one task inside an enclosure.

    Attributes:
        notes: Where a size came from if its author did not write it, by key.
    """

    def __init__(self, node: Node) -> None:
        while node.is_enclosure:
            node = node.children[node.name]
        stored = stored_mark(node)
        _, mark = marks.load(stored)
        outputs = MarkOutputs(node.name, mark, stored.get("exposed", ()))
        # A selector takes a loop's whole item, of which an operand may be one field.
        fields = {k: selected_field(each) for k, each in stored.get("operands", {}).items()}

        def in_item(ref: Ref) -> Ref:
            field = fields.get(ref.name)
            return Ref("item", path=(field, *ref.path)) if field else ref

        def moved(size: SizeValue | None) -> Any:
            return None if size is None else quantity(size).with_refs(in_item)

        formulas = {key: moved(each) for key, each in outputs.formulas.items()}
        limits: Any = {"memory": moved(mark.limits.get("memory"))}
        needs = replace(
            mark, limits=limits, need=moved(mark.need), full_limit=moved(mark.full_limit)
        )
        super().__init__(outputs.with_formulas(formulas), needs)
        self.notes = {key_of(place): note for place, note in mark.notes.items()}

    def select(self, value: TypedValue, output: str) -> TypedValue:
        """What the selector for an output makes of its one value."""
        if value.is_unset:
            problem = f"the driver cannot work out a size from the optional {value.origin}"
            raise ResourceError(problem, "Give it a value or a default")
        text = value.read(needed=True)
        names = [ref.name for ref in self._outputs.refs(self._outputs.sources(output))]
        result = self._without_text(output, dict.fromkeys(names, value))
        result.refusal = value.refusal
        if not is_unknown(text):
            try:
                result.text = self._spelled(output, dict.fromkeys(names, text), value)
            except ResourceError as error:
                result.refusal = error
            if output.startswith("memory"):
                result.warning = shortfall(self._mark, dict.fromkeys(names, text))
        return result

    def _spelled(self, output: str, texts: dict[str, str], value: TypedValue) -> str:
        """A selector keeps the spelling only of a size that has come to it whole, and as text."""
        size = self._outputs.meaning(output) if output in QUANTITIES else None
        if isinstance(size, Size):
            is_whole = size.is_whole and len(size.formula.text.parts) == 1
            if not is_whole or not (value.type == STRING or size.refs[0].path):
                return size.field.format(size.amount(texts))
        return self._outputs.resolve(output, texts)


class SizingStep(_Explained):
    """What a sizing step would output. It goes through the code that the step runs."""

    def __init__(self, node: Node) -> None:
        text = constant_in(node.inputs()[MARK_INPUT])
        outputs, self._keys, self._is_deferred = Instructions.parse(text)
        super().__init__(outputs, marks.load(json.loads(text))[1])

    def work_out(self, inputs: Inputs, outputs: dict[str, Value]) -> list[Problem]:
        """Fills in the outputs as far as the inputs are known, and says why the step would fail."""
        texts = {k: None if v.is_unset else v.read(needed=True) for k, v in inputs.items()}
        results, errors = {}, []
        for key in dict.fromkeys([*self._keys, *outputs]):
            result = results[key] = self._without_text(key, inputs)
            try:
                if missing := self._missing(key, inputs):
                    result.name = missing[0]
                else:
                    result.text = self._outputs.resolve(key, texts)
            except ResourceError as error:
                errors.append(error)
        known = {key: each.text for key, each in results.items() if each.text is not None}
        errors += self._outputs.errors(known)
        for result in results.values():
            if errors and self._is_deferred:  # The task may be skipped, and then nothing fails.
                result.refusal = errors[0]
            else:
                result.has_failed |= bool(errors)
        if request := results.get("memory_request"):
            given = {k: v for k, v in texts.items() if v is not None and not is_unknown(v)}
            request.warning = shortfall(self._mark, given)
        outputs |= results
        if self._is_deferred:
            return []
        return [Problem.of(self._outputs.step, error) for error in errors]

    def _missing(self, output: str, inputs: Inputs) -> list[str]:
        """The names of the unknown values that an output needs."""

        def used(keys: Sequence[str]) -> list[TypedValue]:
            return [inputs[ref.name] for ref in self._outputs.refs(keys) if ref.name in inputs]

        values = used(self._outputs.sources(output))
        if any(value.is_unset for value in values):  # Only then does a request take its limit.
            values = used(self._outputs.parts(output))
        return [value.name for value in values if value.text is None]


def _value_of(ref: Ref, operands: Inputs) -> TypedValue:
    """An operand, or the field of it that a formula reads."""
    value = operands[ref.name]
    if not ref.path:
        return value
    text = None
    with suppress(ResourceError):
        text = None if value.text is None else ref.read({ref.name: value.text})
    name = ".".join([value.name, *ref.path])
    if ref.is_length:
        name = str(Ref(value.name, path=ref.path))
    return replace(value, name=name, text=text)


_SECTIONS = {resource_setting("memory", each).label: each for each in ("requests", "limits")}


class Retries:
    """The retries of one task that has a pod."""

    def __init__(self, node: Node) -> None:
        self._node = node
        stored = stored_mark(node)
        _, self._mark = marks.load(stored)
        growth = stored.get(GROWTH_KEY)
        self._grow = self._mark.on_oom if growth else None
        self._rule = retry_rule_of(node, growth["recipe"]) if growth else None
        # The backend hands a pipeline's retries down to each step that has none of its own.
        policies = (at(each.task, "retryPolicy") for each in (node, *node.around()))
        self._own = next(filter(None, policies), {})
        self._is_told = MEMORY_VARIABLE in stored.get("exposed", ())

    def attempts(self, pod: Pod, inputs: Inputs) -> list[Pod]:
        """One pod for each attempt, given the pod that the driver would make."""
        if not (grow := self._grow):
            return [pod]
        most, pod.retry_strategy = self._most(grow, inputs), self._rule
        if count := self._own.get("maxRetryCount"):
            origin = "literal; these retries start again from the first size"
            pod.sources.append(Source(Setting("retry count"), str(int(count)), origin))
        return [self._attempt(pod, grow, most, number) for number in range(grow.retries + 1)]

    def faults(self) -> Iterator[Problem]:
        """Warns where ``set_retry`` will not do what it says on KFP 2.17."""
        if self._node.graph.is_for_vertex:
            return
        if "policy" in self._own:
            message = "KFP 2.17 refuses a package that names a policy. Take policy= out."
        elif self._own.get("maxRetryCount") and not self._grow:
            message = (
                "KFP 2.17's default settings retry only a pod that is lost or cannot start, and not"
                " a step that fails or is killed. Have retryPolicy set to Always in Argo's"
                " templateDefaults. A step that has on_oom from set_resources needs no such change."
            )
        else:
            return
        yield Problem(self._node.name, "warning", f"set_retry: {message}")

    def _most(self, grow: Grow, inputs: Inputs) -> int | str:
        """The bytes of `up_to`, or the unknown value that it waits for."""
        if UP_TO_INPUT not in inputs:
            return CEILING.most if grow.up_to is None else Size(grow.up_to, CEILING).amount()
        if inputs[UP_TO_INPUT].has_failed:
            raise Stopped
        text = inputs[UP_TO_INPUT].read(needed=True)
        return text if is_unknown(text) else int(parse_quantity(text) or CEILING.most)

    def _attempt(self, first: Pod, grow: Grow, most: int | str, number: int) -> Pod:
        pod = replace(first, spec=copy.deepcopy(first.spec), attempt=number, sources=[])
        main = pod.spec["containers"][0]
        memory = {_SECTIONS[x.field]: x for x in first.sources if x.field in _SECTIONS}
        if self._mark.full_limit is not None:
            memory["limits"] = replace(memory["requests"], setting=memory["limits"].setting)
        for source in first.sources:
            if section := _SECTIONS.get(source.field):
                source = self._grown(memory[section], grow, most, number)
                main["resources"][section]["memory"] = source.value
            pod.sources.append(source)
        if self._is_told:
            _tell(main, main["resources"]["limits" if "limits" in memory else "requests"]["memory"])
        return pod

    def _grown(self, first: Source, grow: Grow, most: int | str, number: int) -> Source:
        amount = None if is_unknown(first.value) else parse_quantity(first.value)
        size, bound = first.value, ""
        if amount and isinstance(most, str):
            size = most
        elif amount and isinstance(most, int):
            grown = grow.ladder(int(amount), most)[number]
            size = first.value if grown == amount else CEILING.format(grown)
            if grown == self._mark.ceiling.get("memory"):
                bound = ", up to the policy's ceiling"
        origins = [first.origin]
        if number:
            origins = [x for x in origins if x != "literal"]
            origins.append(f"grown by on_oom after kill {number}{bound}")
        return replace(first, value=size, origin="; ".join(origins))


def _tell(main: dict[str, list[object]], size: str) -> None:
    """Has `expose` tell a container the memory of its own attempt."""
    number = size if is_unknown(size) else str(parse_quantity(size))
    for each in main.get("env", ()):
        if isinstance(each, dict) and each["name"] == MEMORY_VARIABLE:
            each["value"] = number
    for i, word in enumerate(main.get("command", ())):
        if str(word).startswith(f"{MEMORY_VARIABLE}=") and str(word).partition("=")[2].isdigit():
            main["command"][i] = f"{MEMORY_VARIABLE}={number}"
