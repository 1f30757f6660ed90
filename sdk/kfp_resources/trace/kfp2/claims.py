"""``CreatePVC`` and ``DeletePVC``, which KFP's driver carries out itself, with no pod."""

from __future__ import annotations

from typing import Any

from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.kfp2.refusals import check_literal
from kfp_resources.trace.kfp2.task import Task

CREATE_IMAGE = "argostub/createpvc"
IMAGES = (CREATE_IMAGE, "argostub/deletepvc")
SIZE_INPUT = "size"


def is_claim(spec: Any, component: Any) -> bool:
    """Whether a component of a pipeline's IR is ``CreatePVC``."""
    if not component.executor_label:
        return False
    executor = spec.deployment_spec["executors"][component.executor_label]
    return "container" in executor and executor["container"]["image"] == CREATE_IMAGE


def formulas_in(task: Task) -> dict[str, Formula]:
    """By input, a claim's size and its f-strings, which the driver would leave unfilled."""
    if task.container_spec.image not in IMAGES:
        return {}
    formulas = {}
    for name, value in task.inputs.items():
        if name == SIZE_INPUT or (isinstance(value, str) and Text.of(value).refs):
            formulas[name] = quantity(value)
        elif not isinstance(value, private.Channel | Formula):
            check_literal(value, name, remedy="Pass one parameter or output that holds it all")
    return formulas
