"""A task's node selector and tolerations, which are among its Kubernetes settings."""

from __future__ import annotations

from typing import Any

from google.protobuf import json_format

from kfp_resources.pod.sizing_step import (
    GPU_TYPE,
    LABEL,
    LABELS,
    NODE_SELECTOR,
    TOLERATIONS,
    TaskFormulas,
)
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import PRODUCT_LABEL, Mark
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.kfp2.task import Task

OUTPUT_TYPES = {
    NODE_SELECTOR: private.pb.ParameterType.STRUCT,
    TOLERATIONS: private.pb.ParameterType.LIST,
}


def place(task: Task, resources: Mark) -> dict[str, Formula]:
    """Adds what is literal to a task's settings, and returns the formulas if anything is not."""
    if not (task.extras.node_selector or task.extras.gpu_type is not None):
        return {}
    settings = task.platform_config.setdefault("kubernetes", {})
    if resources.tolerations:
        settings.setdefault("tolerations", []).extend(map(dict, resources.tolerations))

    formulas = {LABEL + str(key): quantity(x) for key, x in resources.node_selector.items()}
    if resources.gpu_type is not None:
        formulas[GPU_TYPE] = quantity(resources.gpu_type)
    elif PRODUCT_LABEL not in task.resources.node_selector and LABEL + PRODUCT_LABEL in formulas:
        formulas[GPU_TYPE] = formulas.pop(LABEL + PRODUCT_LABEL)  # So that it may be empty.
    source = settings.pop("nodeSelector", {}).get("nodeSelectorJson", {})
    if source and "runtimeValue" not in source:
        formulas[LABELS] = quantity(_placeholder(source))
    if any(ref for formula in formulas.values() for ref in formula.refs()):
        return formulas
    if labels := TaskFormulas(task.name, formulas).value(NODE_SELECTOR, {}):
        settings["nodeSelector"] = {"labels": labels}
    return {}


def outputs_of(wanted: TaskFormulas) -> list[str]:
    """Which of the two settings the run has to work out."""
    has_tolerations = any(tolerations for _, tolerations in wanted.gpu_types.values())
    return [NODE_SELECTOR] * bool(wanted.sources(NODE_SELECTOR)) + [TOLERATIONS] * has_tolerations


def read_from(platform: Any, label: str, output: str, source: Any) -> None:
    """Has the settings of an executor in the IR take one of those outputs from a source."""
    settings = platform.platforms["kubernetes"].deployment_spec.executors[label]
    source = json_format.MessageToDict(source)
    if output == NODE_SELECTOR:
        settings["nodeSelector"] = {"nodeSelectorJson": source}
    else:
        settings.get_or_create_list("tolerations").append({"tolerationJson": source})


def _placeholder(source: dict[str, Any]) -> str:
    """The value that a setting reads, as an f-string would have it."""
    output = source.get("taskOutputParameter", {})
    name = output.get("outputParameterKey") or source["componentInputParameter"]
    return str(private.create_channel(name, "Dict", output.get("producerTask")).pattern)
