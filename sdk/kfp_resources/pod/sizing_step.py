"""KFP 2's sizing step: it turns values of any type into the strings that the driver needs.

It runs in a pod, so it uses the standard library and `sizes` alone. `plan` calls it too.
"""

from __future__ import annotations

import copy
import json
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import VALUE, Formula, quantity
from kfp_resources.sizes.grammar import BYTES, MEBIBYTE, WHOLE
from kfp_resources.sizes.kubernetes import (
    DEFAULT_GPU,
    GPU_VENDORS,
    Field,
    gpu_resource,
    is_label_value,
    pair_error,
    parse_quantity,
    resource_field,
    under_ceiling,
)
from kfp_resources.sizes.mark import CEILING, PRODUCT_LABEL, Mark, Place, RunTimeDevice, nodes_with
from kfp_resources.sizes.size import ExactNumber, InputKind, Size, TextFormula, argument
from kfp_resources.sizes.text import Ref

MARK_INPUT = "mark"  # The step's input that says what to work out.
SIZING_STEP_PREFIX = "sizes-for-"
NO_SIZE = "0"  # The driver cannot leave a size out, but Kubernetes reads this as none.
REFUSED = "refused: "  # Starts each output of a deferred step that has met a bad value.

# The keys of a task's formulas: one for each place that KFP 2 has.
CPU_AND_MEMORY = {
    f"{resource}_{side}": (f"{side}s", resource)
    for resource in ("cpu", "memory")
    for side in ("request", "limit")
}
KEY_OF = {Place(*place): key for key, place in CPU_AND_MEMORY.items()}
COUNT = "accelerator_count"
TYPE = "accelerator_type"  # As KFP's setter takes it: any name, such as Vertex AI's.
VENDOR = "gpu_vendor"  # In place of the type: nvidia, amd or a full resource name.
CLAIM = "claim_size"
GPU_TYPE = "gpu_type"
LABEL = "node selector "  # With a label's key after it.
LABELS = "node_selector_json"  # A whole dict, to which the labels are added.
ALL_LABELS = "*"  # The key of that dict in a mark's node selector.
ARGUMENT = "argument_"  # With an input's name after it.
UP_TO = "on_oom_up_to"
QUANTITIES = (*CPU_AND_MEMORY, COUNT, CLAIM, UP_TO)
# The two outputs that are made of several formulas.
NODE_SELECTOR = "node_selector"
TOLERATIONS = "tolerations"

CLAIM_PLACE = Place("requests", "storage")
CLAIM_FIELD = Field("claim size", BYTES, least_computed=MEBIBYTE)
LABEL_REMEDY = "Use up to 63 letters, digits and -_. that start and end with a letter or digit"

_ANY_DEVICE = Field("gpu limit", WHOLE, 0)
LIMIT_OF = {"cpu_request": "cpu_limit", "memory_request": "memory_limit"}
_TEXT_LABELS = {TYPE: "accelerator type", VENDOR: "gpu vendor"}

Values = Mapping[str, str | None]  # Each value's text. An unset parameter is None, or absent.


class MarkOutputs:
    """What a mark comes to in the places that KFP 2 has. A selector or a sizing step gives each.

    An output is a key, a variable, `NODE_SELECTOR` or `TOLERATIONS`.

    Args:
        exposed: The variables of `expose` that the step does not set itself.
        defaults: The policy's size, by resource, for a parameter that is not set.

    Attributes:
        formulas: The mark's formulas, by key.
        variables: For each exposed variable, the key of its size and the divisor.
        ceilings: The policy's ceiling, by key.
        kinds: For each argument, the kind of its input.
    """

    def __init__(
        self,
        step: str,
        mark: Mark,
        exposed: Collection[str] = (),
        defaults: Mapping[str, str] | None = None,
    ) -> None:
        self.step, self.gpu_types, self._defaults = step, mark.gpu_types, defaults or {}
        self.formulas = _sizes(mark) | _placement(mark)
        self.kinds: dict[str, InputKind] = {}
        for name, (formula, kind) in sorted(mark.arguments.items()):
            self.formulas[ARGUMENT + name], self.kinds[ARGUMENT + name] = formula, kind
        self.ceilings = {key_of(at): mark.ceiling_of(at.resource) for at, _ in mark.items()}
        self.variables = {
            name: (key_of(place), divisor)
            for name, (place, divisor) in mark.exposed().items()
            if name in exposed
        }
        self._meanings: dict[str, Size | ExactNumber | TextFormula] = {}

    def meaning(self, key: str) -> Size | ExactNumber | TextFormula:
        """A formula in its place."""
        if key not in self._meanings:
            formula, label = self.formulas[key], _TEXT_LABELS.get(key, key.removeprefix(ARGUMENT))
            if key in self.kinds:
                self._meanings[key] = argument(formula, self.kinds[key], label)
            elif key in QUANTITIES:
                self._meanings[key] = Size(formula, self._field(key))
            else:
                self._meanings[key] = TextFormula(formula, label)
        return self._meanings[key]

    def with_formulas(self, formulas: Mapping[str, Formula]) -> MarkOutputs:
        """A copy in which some keys have other formulas."""
        changed = copy.copy(self)
        changed.formulas = {**self.formulas, **formulas}
        changed._meanings = {k: each for k, each in self._meanings.items() if k not in formulas}
        return changed

    def refs(self, keys: Iterable[str]) -> list[Ref]:
        """The run-time values that some keys read."""
        return list(dict.fromkeys(ref for key in keys for ref in self.meaning(key).refs))

    def is_f_string(self, key: str) -> bool:
        """Whether a key is an argument that is only to be filled in, white space and all."""
        formula = self.formulas[key]
        return self.kinds.get(key) == "string" and len(formula.text.parts) > 1 and not formula.unit

    def sources(self, output: str) -> list[str]:
        """The keys of the formulas that an output is made of."""
        if output == NODE_SELECTOR:
            return [k for k in self.formulas if k in (GPU_TYPE, LABELS) or k.startswith(LABEL)]
        if output in self.variables:
            return [self.variables[output][0]]
        return [GPU_TYPE if output == TOLERATIONS else output]

    def parts(self, output: str) -> list[str]:
        """Likewise, and the limit that an unset request falls back on."""
        keys = self.sources(output)
        return [k for k in (*keys, *(LIMIT_OF.get(k, "") for k in keys)) if k in self.formulas]

    def value(self, output: str, values: Values) -> Any:
        """An output in the type that its input takes."""
        is_number = self.kinds.get(output, "string") != "string"
        text = self.resolve(output, values)
        return json.loads(text) if is_number or output in (NODE_SELECTOR, TOLERATIONS) else text

    def resolve(self, output: str, values: Values) -> str:
        """The text of one output. A variable's is the argument of `env` that sets it."""
        if output in self.variables:
            number = self.number(output, values)
            return f"{output}={number}" if number else "env"  # A second `env` changes nothing.
        if output == NODE_SELECTOR:
            return json.dumps(self._node_selector(values))
        if output == TOLERATIONS:
            return json.dumps(nodes_with(self.resolve(GPU_TYPE, values), self.gpu_types)[1])
        formula, meaning = self.formulas[output], self.meaning(output)
        unset = [ref.name for ref in meaning.refs if values.get(ref.name) is None]
        if unset and formula.operator == VALUE and output != CLAIM and output not in self.kinds:
            return self._if_unset(output, values)
        given = {ref.name: values.get(ref.name) or "" for ref in meaning.refs}
        try:
            text = formula.text.fill(given) if self.is_f_string(output) else meaning.resolve(given)
        except ResourceError as error:
            if unset:
                error.problem = f"the formula needs {unset[0]}, which is not set"
                error.remedy = "Set it"
            raise
        if isinstance(meaning, Size):
            return with_unit(text, meaning.field)
        return self._checked(output, text)

    def number(self, variable: str, values: Values) -> int:
        """What a variable holds; 0 if the step has no such size."""
        key, divisor = self.variables[variable]
        amount = parse_quantity(self.resolve(key, values)) or 0
        return math.ceil(amount / (parse_quantity(divisor) or 1))

    def errors(self, sizes: Mapping[str, str]) -> Iterator[ResourceError]:
        """What is wrong between the given sizes, each of which is fine alone."""
        for key, limit_key in LIMIT_OF.items():
            request, limit, resource = sizes.get(key), sizes.get(limit_key), CPU_AND_MEMORY[key][1]
            if request and limit and (error := pair_error(resource, request, limit)):
                if limit == NO_SIZE:
                    error.problem = f"it is {request}, and KFP 2 writes the unset limit as 0"
                    error.remedy = "Give the limit a value, or leave both unset"
                error.field = f"{resource} request"
                yield error
        if sizes.get(TYPE) == "" and sizes.get(COUNT, NO_SIZE) != NO_SIZE:
            yield empty_type(f"the count of {sizes[COUNT]}")

    def _field(self, key: str) -> Field:
        if key == UP_TO:
            return CEILING
        if key in CPU_AND_MEMORY:
            section, resource = CPU_AND_MEMORY[key]
            place = resource_field(resource, section)
        elif key == COUNT:
            device = self.formulas.get(TYPE)
            resource = "" if device is None or any(device.refs()) else str(device.text)
            place = resource_field(resource, "limits") if is_resource(resource) else _ANY_DEVICE
        else:
            resource, place = "storage", CLAIM_FIELD
        return under_ceiling(place, resource, self.ceilings.get(key))

    def _if_unset(self, key: str, values: Values) -> str:
        if key not in QUANTITIES:
            return DEFAULT_GPU if key in (TYPE, VENDOR) else ""
        _, *limit = self.parts(key)  # With no request, Kubernetes takes the limit for it.
        if limit and not self._is_unset(limit[0], values):
            return self.resolve(limit[0], values)
        # With no limit it could pass the ceiling. It still requests nothing.
        field = self._field(key)
        most = (
            field.format(field.ceiling) if field.ceiling and key in LIMIT_OF.values() else NO_SIZE
        )
        return self._defaults.get(key.partition("_")[0], most)

    def _is_unset(self, key: str, values: Values) -> bool:
        is_whole = self.formulas[key].operator == VALUE
        return is_whole and any(values.get(ref.name) is None for ref in self.refs([key]))

    def _checked(self, key: str, text: str) -> str:
        """Checks a text for its place, and respells a vendor."""
        if key == VENDOR or (key == TYPE and text.lower() in GPU_VENDORS):
            return gpu_resource(text)
        if key == GPU_TYPE and self.gpu_types:
            nodes_with(text, self.gpu_types)
        elif (key == GPU_TYPE or key.startswith(LABEL)) and not is_label_value(text):
            raise ResourceError(f"{quote(text)} cannot be a label's value", LABEL_REMEDY, field=key)
        return text

    def _node_selector(self, values: Values) -> dict[str, str]:
        texts = {key: self.resolve(key, values) for key in self.sources(NODE_SELECTOR)}
        selector = json.loads(texts.pop(LABELS, "") or "{}")
        name = texts.pop(GPU_TYPE, "")
        selector |= {key.removeprefix(LABEL): text for key, text in texts.items()}
        return {**selector, **nodes_with(name, self.gpu_types).node_selector}


def key_of(place: Place) -> str:
    """The key for a size of a mark. KFP 2 has room for one kind of device."""
    return CLAIM if place == CLAIM_PLACE else KEY_OF.get(place, COUNT)


def _sizes(mark: Mark) -> dict[str, Formula]:
    by_key = {key_of(place): (place.resource, size) for place, size in mark.items()}
    formulas = {key: quantity(by_key[key][1]) for key in QUANTITIES if key in by_key}
    match by_key.get(COUNT):
        case RunTimeDevice() as device, _:
            formulas[TYPE if mark.any_device else VENDOR] = device.formula
        case name, _:
            formulas[TYPE] = quantity(name)
    if mark.on_oom and mark.on_oom.up_to is not None:
        formulas[UP_TO] = quantity(mark.on_oom.up_to)
    return formulas


def _placement(mark: Mark) -> dict[str, Formula]:
    formulas = {} if mark.gpu_type is None else {GPU_TYPE: quantity(mark.gpu_type)}
    for label, value in mark.node_selector.items():
        formula = quantity(value)
        if label == PRODUCT_LABEL and GPU_TYPE not in formulas and any(formula.refs()):
            formulas[GPU_TYPE] = formula  # Unlike a label, a type may be empty.
        else:
            formulas[LABELS if label == ALL_LABELS else LABEL + label] = formula
    return formulas


class Instructions(NamedTuple):
    """What a sizing step is told.

    Attributes:
        keys: The formulas to work out and to check against each other.
        is_deferred: Whether the step runs even if the task is skipped, and so leaves failing to it.
    """

    outputs: MarkOutputs
    keys: Sequence[str]
    is_deferred: bool

    @classmethod
    def parse(cls, text: str) -> Instructions:
        """Reads a mark, with what `package.ir_sizing` writes beside it."""
        data = json.loads(text)
        _, mark = marks.load(data)
        outputs = MarkOutputs(data["step"], mark, data.get("exposed", ()), data.get("defaults"))
        return cls(outputs, data["keys"], data.get("deferred", False))


def empty_type(count: str, step: str | None = None) -> ResourceError:
    problem = f"it is empty, so the driver would drop {count}"
    remedy = f"Name one, such as {DEFAULT_GPU}, or make the count 0"
    return ResourceError(problem, remedy, step=step, field="accelerator type")


def with_unit(size: str, field: Field) -> str:
    """Respells a few bare bytes, which the grammar would take for a forgotten unit."""
    is_bytes = field.grammar is BYTES and not field.in_digits
    is_bare = is_bytes and size.isdigit() and 0 < int(size) < MEBIBYTE
    return f"{int(size) / 1000:.7g}k" if is_bare else size


def is_resource(name: str) -> bool:
    """Whether an accelerator type is a name of Kubernetes', and not one such as Vertex AI's."""
    return "/" in name or name.startswith("hugepages-")


def as_text(value: object) -> str:
    """A parameter's value as KFP writes it. Every number reaches us as a double."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value)


def main() -> int:
    """Reads KFP's executor input, and writes its executor output."""
    call = json.loads(sys.argv[-1])
    given, wanted = call["inputs"]["parameterValues"], call["outputs"]["parameters"]
    task, keys, is_deferred = Instructions.parse(given[MARK_INPUT])
    values = {name: as_text(value) for name, value in given.items() if value is not None}
    try:
        with blame(step=task.step):
            sizes = {key: task.resolve(key, values) for key in keys}
            for error in task.errors(sizes):
                raise error
            outputs = {key: task.value(key, values) for key in wanted}
    except ResourceError as error:
        print(error, file=sys.stderr)
        with suppress(OSError), Path("/dev/termination-log").open("r+") as file:
            file.write(str(error))  # Argo shows this as the step's message.
        if not is_deferred:
            return 1
        # The driver cannot parse this as a size, so the task gets no pod.
        blanks: dict[str, object] = {NODE_SELECTOR: {}, TOLERATIONS: []}
        blanks |= {key: 0 for key, kind in task.kinds.items() if kind != "string"}
        outputs = {key: blanks.get(key, REFUSED + str(error)) for key in wanted}
    print(json.dumps(outputs, sort_keys=True))
    path = Path(call["outputs"]["outputFile"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"parameterValues": outputs}))
    return 0
