"""Tells from a pipeline's IR whether its function has to run again, under our eyes."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import json_format

from kfp_resources.jobs.invocation import JOB_OPTION
from kfp_resources.kfp2 import claims, refusals, volumes
from kfp_resources.kfp2.ir import KEYS
from kfp_resources.kfp2.programs import INPUT_PREFIX, PARAMETER
from kfp_resources.kfp2.sizer import Order
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.formula import quantity
from kfp_resources.sizing.names import GPU_VENDORS


def is_sized(pipeline: Any) -> bool:
    """Whether a pipeline has a run-time size, a claim or a job, whose checks depend on defaults."""
    return any(
        INPUT_PREFIX in str(each.get("resources"))
        or each.get("image") in claims.IMAGES
        or JOB_OPTION in each.get("args", ())
        for each in _containers(pipeline)
    )


def needs_repair(pipeline: Any) -> bool:
    """Whether a pipeline holds something that we would have refused, or written otherwise."""
    try:
        return (
            not all(map(_is_sound, _containers(pipeline)))
            or any(refusals.placeholders(pipeline.pipeline_spec, pipeline.platform_spec))
            or any(map(_is_misspelt, _settings(pipeline)))
        )
    except ResourceError:
        return True


def _containers(pipeline: Any) -> Iterator[Mapping[str, Any]]:
    executors = json_format.MessageToDict(pipeline.pipeline_spec.deployment_spec).get("executors")
    return (each.get("container", {}) for each in (executors or {}).values())


def _settings(pipeline: Any) -> Iterator[dict[str, Any]]:
    for platform in pipeline.platform_spec.platforms.values():
        yield from map(json_format.MessageToDict, platform.deployment_spec.executors.values())


def _is_misspelt(settings: dict[str, Any]) -> bool:
    respelt = copy.deepcopy(settings)
    volumes.respell(respelt)
    return respelt != settings


def _is_sound(container: Mapping[str, Any]) -> bool:
    image, resources = container.get("image", ""), container.get("resources", {})
    if PARAMETER.search(image) and not PARAMETER.fullmatch(image):
        return False
    device = resources.get("accelerator", {})
    kind, count = device.get("resourceType", ""), device.get("resourceCount", "0")
    if kind.lower() in GPU_VENDORS or (not kind and count != "0" and INPUT_PREFIX not in count):
        return False
    sizes = {field: resources[key] for field, (key, _) in KEYS.items() if key in resources}
    if inputs := PARAMETER.findall(" ".join([*sizes.values(), kind, count])):
        return all(name.startswith(INPUT_PREFIX) for name in inputs)
    order = Order("", {field: quantity(text) for field, text in sizes.items()})
    is_respelt = any(order.resolve(field, {}) != text for field, text in sizes.items())
    return not is_respelt and not any(order.errors(sizes))
