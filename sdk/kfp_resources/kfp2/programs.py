"""Containers that run programs of our own, and the IR's placeholders for their arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kfp import components

from kfp_resources.kfp2 import private
from kfp_resources.programs.sizing_step import COUNT, CPU_AND_MEMORY, FORMULAS_INPUT, TYPE

INPUT_PREFIX = "resources--"  # No argument of a component can have such a name.
IMAGE_INPUT = INPUT_PREFIX + "image"
FIELDS = (*CPU_AND_MEMORY, COUNT, TYPE)  # KFP's names for a container's resources.
SIZING_STEP_PREFIX = "sizes-for-"
PARAMETER = re.compile(r"\{\{\$\.inputs\.parameters\['(.+?)'\]\}\}")

# kfp.local's SubprocessRunner takes only commands that name this module.
_RUNS_LOCALLY = f"# Needs Python alone, so it can run wherever {private.EXECUTOR_MODULE} can.\n"


def is_sizing_step(name: str, component: Any) -> bool:
    inputs = component.input_definitions.parameters
    return name.startswith(SIZING_STEP_PREFIX) and FORMULAS_INPUT in inputs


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
