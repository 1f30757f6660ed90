"""The program of a sizing step: it turns values of any type into the strings that the driver needs.

It runs in a pod, so it uses the standard library and `sizing` alone. The preview calls it too.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kfp_resources.sizing.errors import ResourceError, blame
from kfp_resources.sizing.fields import Field, resource_field
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.grammar import BYTES, MEBIBYTE, WHOLE
from kfp_resources.sizing.names import GPU_VENDORS, gpu_resource
from kfp_resources.sizing.rules import pair_error, parse_quantity
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.threads import THREAD_VARIABLES

ORDER = "order"  # The input that holds the `Order`.
COUNT = "accelerator_count"
TYPE = "accelerator_type"  # As KFP's setter takes it: any name, such as Vertex AI's.
VENDOR = "gpu_vendor"
FIELDS = ("cpu_request", "cpu_limit", "memory_request", "memory_limit", COUNT, TYPE)
NAMES = (TYPE, VENDOR)
CLAIM = "claim_size"
CLAIM_FIELD = Field("claim size", BYTES, least_computed=MEBIBYTE)
ARGUMENT = "argument_"  # With an input's name: an f-string that the driver would leave unfilled.
VARIABLE = "variable_"  # With a variable's name: the argument of `env` that sets it.
NO_SIZE = "0"  # The driver cannot leave a size out, but Kubernetes reads this as none.

# What `expose` tells a step: the resource, and the divisor for its amount in thousandths.
TOLD = {"cores": ("cpu", 1000), "millicores": ("cpu", 1), "bytes": ("memory", 1000)}
VARIABLES = {
    "KFP_RESOURCES_CPU": "cores",
    "KFP_RESOURCES_MILLICPU": "millicores",
    "KFP_RESOURCES_MEMORY": "bytes",
    **dict.fromkeys(THREAD_VARIABLES, "cores"),
}

Values = Mapping[str, Any]  # Each value's text; None for an optional parameter that is not set.


@dataclass(frozen=True)
class Order:
    """All the sizes of one task.

    Attributes:
        formulas: By KFP's name for the field, such as ``cpu_limit``, or `VENDOR` or `ARGUMENT`.
    """

    step: str
    formulas: Mapping[str, Formula]

    @classmethod
    def parse(cls, text: str) -> Order:
        data = json.loads(text)
        return cls(data["step"], {k: Formula.from_data(v) for k, v in data["sizes"].items()})

    def field(self, key: str) -> Field:
        if key == CLAIM:
            return CLAIM_FIELD
        if key != COUNT:
            resource, _, side = key.partition("_")
            return resource_field(resource, side + "s")
        device = self.formulas.get(TYPE)
        name = "" if device is None or device.text.refs else str(device.text)
        return resource_field(name, "limits") if is_resource(name) else Field("gpu limit", WHOLE, 0)

    def parts(self, output: str) -> list[str]:
        """The fields that go into an output."""
        output = VARIABLES.get(output.removeprefix(VARIABLE), output)
        if output in (*TOLD, "cpu_request", "memory_request"):
            resource = TOLD[output][0] if output in TOLD else output.partition("_")[0]
            keys = [resource + "_request", resource + "_limit"]
            return [key for key in keys if key in self.formulas]
        return [output]

    def resolve(self, output: str, values: Values) -> str:
        """The text of one output."""
        if output in TOLD:
            return self._told(output, values)
        if output.startswith(VARIABLE):
            name = output.removeprefix(VARIABLE)
            value = self._told(VARIABLES[name], values)
            return f"{name}={value}" if value else "env"  # A second `env` changes nothing.
        formula = self.formulas[output]
        if output.startswith(ARGUMENT):
            return "" if is_unset(formula, values) else formula.text.fill(values)
        if output in NAMES:
            return device_name(output, formula, values)
        if is_unset(formula, values) and output != CLAIM:
            limit = output.replace("request", "limit")
            # With no request, Kubernetes takes the limit for it.
            follows = limit != output and limit in self.formulas
            return self.resolve(limit, values) if follows else NO_SIZE
        field = self.field(output)
        with blame(field=field.label):
            require_set(formula, values)
        return with_unit(Size(formula, field).resolve(values), field)

    def errors(self, sizes: Mapping[str, str]) -> Iterator[ResourceError]:
        """What is wrong between the given sizes, each of which is fine alone."""
        for resource in ("cpu", "memory"):
            request, limit = sizes.get(resource + "_request"), sizes.get(resource + "_limit")
            if request and limit and (error := pair_error(resource, request, limit)):
                if limit == NO_SIZE:
                    error.problem = f"it is {request}, and KFP 2 writes the unset limit as 0"
                    error.remedy = "Give the limit a value, or leave both unset"
                error.field = f"{resource} request"
                yield error
        if sizes.get(TYPE) == "" and sizes.get(COUNT, NO_SIZE) != NO_SIZE:
            yield ResourceError(
                f"it is empty, so the driver would drop the count of {sizes[COUNT]}",
                "Name one, such as nvidia.com/gpu, or make the count 0",
                field="accelerator type",
            )

    def _told(self, output: str, values: Values) -> str:
        amounts = [parse_quantity(self.resolve(key, values)) or 0 for key in self.parts(output)]
        granted = max(amounts)  # The limit, if there is one.
        return str(-(-granted * 1000 // TOLD[output][1])) if granted else ""


def with_unit(size: str, field: Field) -> str:
    """Respells a few bare bytes, which the grammar would take for a forgotten unit."""
    is_bare = field.grammar is BYTES and size.isdigit() and 0 < int(size) < MEBIBYTE
    return f"{int(size) / 1000:.7g}k" if is_bare else size


def is_resource(name: str) -> bool:
    return "/" in name or name.startswith("hugepages-")


def is_unset(formula: Formula, values: Values) -> bool:
    """Whether a size is a single value, and that an optional parameter which is not set."""
    return formula.operator == VALUE and any(values[ref.name] is None for ref in formula.refs())


def require_set(formula: Formula, values: Values) -> None:
    for ref in formula.refs():
        if values[ref.name] is None:
            raise ResourceError(f"the formula needs {ref.name}, which is not set", "Set it")


def device_name(key: str, formula: Formula, values: Values) -> str:
    name = GPU_VENDORS[0] if is_unset(formula, values) else formula.text.fill(values, trim=True)
    return gpu_resource(name) if key == VENDOR or name.lower() in GPU_VENDORS else name


def as_text(value: object) -> str:
    """A parameter's value as KFP writes it. Every number reaches us as a double."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value)


def main() -> int:
    """Reads KFP's executor input, and writes its executor output."""
    call = json.loads(sys.argv[-1])
    given = call["inputs"]["parameterValues"]
    order = Order.parse(given[ORDER])
    names = {ref.name for formula in order.formulas.values() for ref in formula.refs()}
    values = {name: None if given.get(name) is None else as_text(given[name]) for name in names}
    try:
        with blame(step=order.step):
            wanted = [*order.formulas, *call["outputs"]["parameters"]]
            sizes = {key: order.resolve(key, values) for key in wanted}
            for error in order.errors(sizes):
                raise error
    except ResourceError as error:
        print(error, file=sys.stderr)
        with suppress(OSError), Path("/dev/termination-log").open("r+") as file:
            file.write(str(error))  # Argo shows this as the step's message.
        return 1
    outputs = {key: sizes[key] for key in call["outputs"]["parameters"]}
    print(json.dumps(outputs, sort_keys=True))
    path = Path(call["outputs"]["outputFile"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"parameterValues": outputs}))
    return 0
