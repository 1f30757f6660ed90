"""Has KFP's driver work out a task's sizes, as selectors in CEL on the task's inputs.

A selector sees one value. It gives what `MarkOutputs.value` gives in a sizing step.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from dataclasses import replace

from kfp_resources.engines import cel
from kfp_resources.errors import ResourceError
from kfp_resources.package.ir_graph import OUR_SELECTOR, SELECTOR, selected_field
from kfp_resources.package.model import Json
from kfp_resources.pod.sizing_step import (
    COUNT,
    GPU_TYPE,
    LABEL,
    LABEL_REMEDY,
    LABELS,
    NO_SIZE,
    NODE_SELECTOR,
    QUANTITIES,
    REFUSED,
    TOLERATIONS,
    TYPE,
    VENDOR,
    MarkOutputs,
    empty_type,
)
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.mark import PRODUCT_LABEL
from kfp_resources.sizes.size import Size, TextFormula
from kfp_resources.sizes.text import Ref


def selector(
    wanted: MarkOutputs, output: str, sources: Mapping[str, Json], kinds: Mapping[str, cel.Kind]
) -> Json | None:
    """An input that works out an output from the one value that it follows; None if none can.

    Args:
        sources: The source of each operand.
        kinds: What each operand holds. One that may be unset is left out, as the driver would fail.
    """
    keys = wanted.sources(output)
    names = {ref.name for ref in wanted.refs(keys)}
    # KFP's selector picks a field of a loop item. Ours takes the whole item instead.
    whole = [{k: v for k, v in sources[name].items() if k != SELECTOR} for name in names]
    if not names <= kinds.keys() or any(each != whole[0] for each in whole):
        return None
    seen_as = {}
    for name in names:
        field = selected_field(sources[name])
        seen_as[name] = Ref("item", path=(field,)) if field else Ref(name)

    def in_selector(ref: Ref) -> Ref:
        return replace(seen_as[ref.name], path=(*seen_as[ref.name].path, *ref.path))

    wanted = wanted.with_formulas({k: wanted.formulas[k].with_refs(in_selector) for k in keys})
    kinds_seen = {seen_as[name]: kinds[name] for name in names}
    # Arithmetic on a string such as 4Gi is left to a sizing step. Such text is the likeliest to be
    # misspelt, and the step gives its reason as its message, where the driver has only its log.
    computed = (
        ref for k in keys if k in QUANTITIES for ref in wanted.meaning(k).computed_byte_refs
    )
    if any(kinds_seen.get(ref) == "text" and not ref.path for ref in computed):
        return None
    try:
        expression = cel.check(_Expressions(wanted, kinds_seen).of(output))
    except cel.Cannot:
        return None
    return {**copy.deepcopy(whole[0]), SELECTOR: f"{OUR_SELECTOR}{output}\n{expression}"}


def passing_on_refusal() -> str:
    """Has the driver fail with a deferred step's own reason, where it would only fail to parse."""
    is_refused = f"string_value.startsWith({cel.literal(REFUSED)})"
    return f"{OUR_SELECTOR}\n{is_refused} ? {cel.refuse('string_value')} : string_value"


def has_type_or_no_count(wanted: MarkOutputs, ports: Mapping[str, str]) -> str:
    """A task's condition, which alone sees two inputs. It is true, or it fails the driver."""

    def text(key: str) -> str:
        if key in ports:
            return f"inputs.parameter_values['{ports[key]}']"
        return cel.literal(wanted.resolve(key, {}))

    error = empty_type("the count", wanted.step)
    is_sound = f"{text(TYPE)} != '' || {text(COUNT)} == '{NO_SIZE}'"
    return f"{is_sound} ? true : {cel.refuse(cel.literal(str(error)))}"


class _Expressions:
    def __init__(self, task: MarkOutputs, kinds: Mapping[Ref, cel.Kind]) -> None:
        self._task, self._kinds = task, kinds

    def of(self, output: str) -> str:
        task = self._task
        if output in task.variables:
            return self._assignment(output)
        if output == NODE_SELECTOR:
            return f"parseJson({self._node_selector()})"
        if output == TOLERATIONS:
            lists = {name: json.dumps(each[1]) for name, each in task.gpu_types.items()}
            return f"parseJson({cel.literal({'': '[]'} | lists)}[{self._name(GPU_TYPE)}])"
        if output in (TYPE, VENDOR):
            return self._name(output)
        text = task.formulas[output].text
        if task.is_f_string(output) and not any(ref.path for ref in text.refs):
            parts = (cel.literal(x) if isinstance(x, str) else "string_value" for x in text.parts)
            return " + ".join(parts)
        expression = cel.text_of(task.meaning(output), self._kind, task.step)
        is_text = task.kinds.get(output, "string") == "string"
        return expression if is_text else f"double({expression})"

    def _name(self, key: str) -> str:
        """A device's name, a GPU type or a label's value, checked for its place."""
        task = self._task
        if key == GPU_TYPE and task.gpu_types:
            problem, remedy = "is not one of the policy's GPU types", ", ".join(task.gpu_types)
            test = f"text in {cel.literal(['', *task.gpu_types])}"
            body = self._checked(test, key, problem, f"Use one of {remedy}")
        elif key in (TYPE, VENDOR):
            test, problem = _matches(kubernetes.EXTENDED_RESOURCE), "is not a GPU vendor"
            remedy = "Write nvidia, amd or a full resource name such as gpu.intel.com/i915"
            body = "text" if key == TYPE else self._checked(test, "gpu vendor", problem, remedy)
            for vendor in kubernetes.GPU_VENDORS:
                resource = cel.literal(kubernetes.gpu_resource(vendor))
                body = f"{_matches(f'(?i:{vendor})')} ? {resource} : {body}"
        else:
            test = _matches(kubernetes.LABEL_VALUE)
            body = self._checked(test, key, "cannot be a label's value", LABEL_REMEDY)
        formula = task.meaning(key)
        assert isinstance(formula, TextFormula)
        return cel.let("text", cel.name_of(formula, self._kind, task.step), body)

    def _checked(self, test: str, field: str, problem: str, remedy: str) -> str:
        error = ResourceError(f"'\0' {problem}", remedy, step=self._task.step, field=field)
        before, after = map(cel.literal, str(error).split("\0"))
        return f"{test} ? text : {cel.refuse(before, 'text', after)}"

    def _assignment(self, variable: str) -> str:
        key, divisor = self._task.variables[variable]
        size = self._task.meaning(key)
        assert isinstance(size, Size)
        step = int((parse_quantity(divisor) or 1) * size.field.steps_per_unit)
        number = "amount" if step == 1 else f"(amount + {step - 1}) / {step}"
        body = f'amount == 0 ? "env" : "{variable}=" + string({number})'
        return cel.let("amount", cel.amount_of(size, self._kind, self._task.step), body)

    def _node_selector(self) -> str:
        """JSON. No value can add a key to it, since each is checked to be a label's."""
        task = self._task
        if LABELS in task.formulas:
            raise cel.Cannot("CEL cannot add to a dict")
        pieces: list[str] = []
        for key in (key for key in task.formulas if key.startswith(LABEL)):
            start = ("," if pieces else "") + json.dumps(key.removeprefix(LABEL)) + ':"'
            is_literal = not any(task.formulas[key].refs())
            value = cel.literal(task.resolve(key, {})) if is_literal else self._name(key)
            pieces += [cel.literal(start), value, cel.literal('"')]
        if GPU_TYPE in task.formulas:
            pieces.append(self._labels_of_type("," if pieces else ""))
        return " + ".join([cel.literal("{"), *pieces, cel.literal("}")])

    def _labels_of_type(self, comma: str) -> str:
        if not self._task.gpu_types:
            start, end = cel.literal(f'{comma}"{PRODUCT_LABEL}":"'), cel.literal('"')
            label = f'name == "" ? "" : {start} + name + {end}'
            return cel.let("name", self._name(GPU_TYPE), label)
        table = {"": ""}
        for name, (labels, _) in self._task.gpu_types.items():
            table[name] = comma + json.dumps(labels)[1:-1] if labels else ""
        return f"{cel.literal(table)}[{self._name(GPU_TYPE)}]"

    def _kind(self, ref: Ref) -> cel.Kind:
        return self._kinds.get(ref, "unknown")


def _matches(pattern: str) -> str:
    return f"text.matches({cel.literal(f'^({pattern})$')})"
