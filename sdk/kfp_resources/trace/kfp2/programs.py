"""Containers that run programs of our own, and the IR's placeholders for their arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kfp import components

from kfp_resources.pod.sizing_step import (
    COUNT,
    CPU_AND_MEMORY,
    FORMULAS_INPUT,
    SIZING_STEP_PREFIX,
    TYPE,
    VENDOR,
    as_text,
    with_unit,
)
from kfp_resources.sizes.mark import Mark, Place
from kfp_resources.sizes.size import Size
from kfp_resources.trace.kfp2 import private

INPUT_PREFIX = "resources--"  # No argument of a component can have such a name.
IMAGE_INPUT = INPUT_PREFIX + "image"
DRAFT_INPUT = INPUT_PREFIX + "draft"
FIELDS = (*CPU_AND_MEMORY, COUNT, TYPE)  # KFP's names for a container's resources.
PARAMETER = re.compile(r"\{\{\$\.inputs\.parameters\['(.+?)'\]\}\}")
# For each key, the IR's field that takes a placeholder and the older one that takes only a literal.
IR_FIELDS = {
    "cpu_request": ("resourceCpuRequest", "cpuRequest"),
    "cpu_limit": ("resourceCpuLimit", "cpuLimit"),
    "memory_request": ("resourceMemoryRequest", "memoryRequest"),
    "memory_limit": ("resourceMemoryLimit", "memoryLimit"),
    COUNT: ("resourceCount", "count"),
    TYPE: ("resourceType", "type"),
    VENDOR: ("resourceType", "type"),
}

# kfp.local's SubprocessRunner takes only commands that name this module.
_RUNS_LOCALLY = f"# Needs Python alone, so it can run wherever {private.EXECUTOR_MODULE} can.\n"


def is_sizing_step(name: str, component: Any) -> bool:
    inputs = component.input_definitions.parameters
    return name.startswith(SIZING_STEP_PREFIX) and FORMULAS_INPUT in inputs


def sizes_in(container: Mapping[str, Any]) -> dict[str, str]:
    """The text of each size that a container in the IR has, by key."""
    resources = container.get("resources", {})
    written, sizes = resources | resources.get("accelerator", {}), {}
    for key in FIELDS:
        field, old_field = IR_FIELDS[key]
        if field in written:
            sizes[key] = written[field]
        elif old_field in written:  # The older field counts memory in gigabytes.
            sizes[key] = as_text(written[old_field]) + "G" * key.startswith("memory")
    return {TYPE: ""} | sizes if COUNT in sizes else sizes


def literal_resources(resources: Mark, unless_in: Mark | None = None) -> dict[str, Any]:
    """Literal CPU and memory as the IR has them, less those that are the same in `unless_in`."""
    given, same = dict(resources.items()), dict(unless_in.items() if unless_in else ())
    written: dict[str, Any] = {}
    for key, (section, resource) in CPU_AND_MEMORY.items():
        if given.get(place := Place(section, resource)) != same.get(place):
            size = Size(given[place], place.field())
            field, old_field = IR_FIELDS[key]
            written[field] = with_unit(size.field.format(size.amount()), size.field)
            written[old_field] = size.amount() / (1e3 if resource == "cpu" else 1e9)
    return written


def parameter(name: str) -> str:
    return f"{{{{$.inputs.parameters['{name}']}}}}"


def output_file(name: str) -> str:
    return f"{{{{$.outputs.parameters['{name}'].output_file}}}}"


def artifact_path(side: str, name: str) -> str:
    return f"{{{{$.{side}.artifacts['{name}'].path}}}}"


def runnable_locally(command: Sequence[str]) -> list[str]:
    """Lets kfp.local run a ``python3 -c`` command without Docker."""
    python, option, program, *rest = command
    return [python, option, _RUNS_LOCALLY + program if option == "-c" else program, *rest]


def component(
    name: str,
    image: str,
    command: Sequence[str],
    args: Sequence[str],
    *,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
) -> Any:
    """A component that runs a Python command. `inputs` and `outputs` give each one's type."""
    container = {"image": image, "command": runnable_locally(command), "args": list(args)}
    spec = {
        "name": name,
        "inputs": [{"name": port, "type": kind} for port, kind in inputs.items()],
        "outputs": [{"name": port, "type": kind} for port, kind in outputs.items()],
        "implementation": {"container": container},
    }
    return components.load_component_from_text(json.dumps(spec))
