"""Tells from a pipeline's IR whether its function has to run again, so that we can check it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import json_format

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.invocation import JOB_OPTION
from kfp_resources.pod.sizing_step import VENDOR, TaskFormulas
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.policy import Policy
from kfp_resources.trace.kfp2 import claims, refusals, volumes
from kfp_resources.trace.kfp2.programs import (
    FIELDS,
    INPUT_PREFIX,
    PARAMETER,
    is_sizing_step,
    parameter,
    sizes_in,
)

_OUR_PLACEHOLDERS = {parameter(INPUT_PREFIX + key) for key in (*FIELDS, VENDOR)}


def is_sized(pipeline: Any) -> bool:
    """Whether a pipeline has a run-time size, a claim or a job, whose checks depend on defaults."""
    components = pipeline.pipeline_spec.components.items()
    return any(is_sizing_step(name.removeprefix("comp-"), x) for name, x in components) or any(
        _OUR_PLACEHOLDERS.intersection(sizes_in(each).values())
        or each.get("image") in claims.IMAGES
        or JOB_OPTION in each.get("args", ())
        for each in _containers(pipeline)
    )


def needs_repair(pipeline: Any) -> bool:
    """Whether a pipeline holds something that we would have refused, or written otherwise."""
    platforms = json_format.MessageToDict(pipeline.platform_spec).get("platforms", {})
    settings = platforms.get("kubernetes", {}).get("deploymentSpec", {}).get("executors", {})
    respelt = copy.deepcopy(settings)
    try:
        refusals.check_package(pipeline.pipeline_spec, pipeline.platform_spec)
        for each in respelt.values():
            volumes.respell(each, Policy())
        return respelt != settings or not all(map(_is_sound, _containers(pipeline)))
    except ResourceError:
        return True


def _containers(pipeline: Any) -> Iterator[Mapping[str, Any]]:
    executors = json_format.MessageToDict(pipeline.pipeline_spec.deployment_spec).get("executors")
    return (each.get("container", {}) for each in (executors or {}).values())


def _is_sound(container: Mapping[str, Any]) -> bool:
    image, sizes = container.get("image", ""), sizes_in(container)
    if PARAMETER.search(image) and not PARAMETER.fullmatch(image):
        return False
    literals = {key: text for key, text in sizes.items() if text not in _OUR_PLACEHOLDERS}
    if any(map(PARAMETER.search, literals.values())):
        return False
    task = TaskFormulas("", {key: quantity(text) for key, text in literals.items()})
    is_respelt = any(task.resolve(key, {}) != text for key, text in literals.items())
    return not is_respelt and not any(task.errors(literals))
