"""KFP 2's sizing step: it turns values of any type into the strings that the driver needs.

It runs in a pod, so it uses the standard library and `sizing` alone. `plan` calls it too.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kfp_resources.errors import ResourceError, blame
from kfp_resources.sizing.fields import Field, resource_field
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.grammar import BYTES, MEBIBYTE, WHOLE
from kfp_resources.sizing.names import DEFAULT_GPU, GPU_VENDORS, gpu_resource
from kfp_resources.sizing.rules import pair_error, parse_quantity
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref

FORMULAS_INPUT = "order"  # The input that holds the `TaskFormulas`. Released packages fix the name.
NO_SIZE = "0"  # The driver cannot leave a size out, but Kubernetes reads this as none.

# The keys of a task's formulas. Any other key is an f-string that the driver would leave unfilled.
CPU_AND_MEMORY = {
    f"{resource}_{side}": (f"{side}s", resource)
    for resource in ("cpu", "memory")
    for side in ("request", "limit")
}
COUNT = "accelerator_count"
TYPE = "accelerator_type"  # As KFP's setter takes it: any name, such as Vertex AI's.
VENDOR = "gpu_vendor"  # In place of the type: nvidia, amd or a full resource name.
CLAIM = "claim_size"
CLAIM_FIELD = Field("claim size", BYTES, least_computed=MEBIBYTE)

_ANY_DEVICE = Field("gpu limit", WHOLE, 0)
_LIMIT_OF = {"cpu_request": "cpu_limit", "memory_request": "memory_limit"}

Values = Mapping[str, str | None]  # Each value's text. An unset parameter is None, or absent.


@dataclass(frozen=True)
class TaskFormulas:
    """Everything that a sizing step works out for one task. Each key names one of its outputs.

    Attributes:
        variables: For each variable that `expose` sets, the key of its size and the divisor.
    """

    step: str
    formulas: Mapping[str, Formula]
    variables: Mapping[str, Sequence[str]]

    @classmethod
    def parse(cls, text: str) -> TaskFormulas:
        data = json.loads(text)
        formulas = {key: Formula.from_data(each) for key, each in data["sizes"].items()}
        return cls(data["step"], formulas, data.get("variables", {}))

    def dump(self, name_of: Callable[[Ref], str]) -> str:
        """The reverse of `parse`. `name_of` gives the step's input for each run-time value."""
        sizes = {key: formula.to_data(name_of) for key, formula in self.formulas.items()}
        variables = {"variables": self.variables} if self.variables else {}
        return json.dumps({"step": self.step, "sizes": sizes, **variables})

    def size(self, key: str) -> Size | None:
        """A formula in its field, or None if it is a name or other text."""
        if key in CPU_AND_MEMORY:
            section, resource = CPU_AND_MEMORY[key]
            field = resource_field(resource, section)
        elif key == COUNT:
            device = self.formulas.get(TYPE)
            name = "" if device is None or device.text.refs else str(device.text)
            field = resource_field(name, "limits") if is_resource(name) else _ANY_DEVICE
        elif key == CLAIM:
            field = CLAIM_FIELD
        else:
            return None
        return Size(self.formulas[key], field)

    def parts(self, output: str) -> list[str]:
        """The keys of the formulas that may go into an output."""
        key = self.variables[output][0] if output in self.variables else output
        return [each for each in (key, _LIMIT_OF.get(key, "")) if each in self.formulas]

    def resolve(self, output: str, values: Values) -> str:
        """The text of one output. A variable's is the argument of `env` that sets it."""
        if output in self.variables:
            number = self.number(output, values)
            return f"{output}={number}" if number else "env"  # A second `env` changes nothing.
        formula, size = self.formulas[output], self.size(output)
        known = {name: value for name, value in values.items() if value is not None}
        unset = [ref.name for ref in formula.refs() if ref.name not in known]
        if output in (TYPE, VENDOR):
            name = DEFAULT_GPU if unset else formula.text.fill(known, trim=True)
            return gpu_resource(name) if output == VENDOR or name.lower() in GPU_VENDORS else name
        if size is None:
            return "" if unset else formula.text.fill(known)
        if not unset:
            return with_unit(size.resolve(known), size.field)
        if formula.operator != VALUE or output == CLAIM:
            problem = f"the formula needs {unset[0]}, which is not set"
            raise ResourceError(problem, "Set it", field=size.field.label)
        _, *limit = self.parts(output)  # With no request, Kubernetes takes the limit for it.
        return self.resolve(limit[0], values) if limit else NO_SIZE

    def number(self, variable: str, values: Values) -> int:
        """What a variable holds; 0 if the step has no such size."""
        key, divisor = self.variables[variable]
        amount = parse_quantity(self.resolve(key, values)) or 0
        return math.ceil(amount / (parse_quantity(divisor) or 1))

    def errors(self, sizes: Mapping[str, str]) -> Iterator[ResourceError]:
        """What is wrong between the given sizes, each of which is fine alone."""
        for key, limit_key in _LIMIT_OF.items():
            request, limit, resource = sizes.get(key), sizes.get(limit_key), CPU_AND_MEMORY[key][1]
            if request and limit and (error := pair_error(resource, request, limit)):
                if limit == NO_SIZE:
                    error.problem = f"it is {request}, and KFP 2 writes the unset limit as 0"
                    error.remedy = "Give the limit a value, or leave both unset"
                error.field = f"{resource} request"
                yield error
        if sizes.get(TYPE) == "" and sizes.get(COUNT, NO_SIZE) != NO_SIZE:
            problem = f"it is empty, so the driver would drop the count of {sizes[COUNT]}"
            remedy = f"Name one, such as {DEFAULT_GPU}, or make the count 0"
            yield ResourceError(problem, remedy, field="accelerator type")


def with_unit(size: str, field: Field) -> str:
    """Respells a few bare bytes, which the grammar would take for a forgotten unit."""
    is_bare = field.grammar is BYTES and size.isdigit() and 0 < int(size) < MEBIBYTE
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
    task = TaskFormulas.parse(given[FORMULAS_INPUT])
    values = {name: as_text(value) for name, value in given.items() if value is not None}
    try:
        with blame(step=task.step):
            sizes = {key: task.resolve(key, values) for key in [*task.formulas, *wanted]}
            for error in task.errors(sizes):
                raise error
    except ResourceError as error:
        print(error, file=sys.stderr)
        with suppress(OSError), Path("/dev/termination-log").open("r+") as file:
            file.write(str(error))  # Argo shows this as the step's message.
        return 1
    outputs = {key: sizes[key] for key in wanted}
    print(json.dumps(outputs, sort_keys=True))
    path = Path(call["outputs"]["outputFile"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"parameterValues": outputs}))
    return 0
