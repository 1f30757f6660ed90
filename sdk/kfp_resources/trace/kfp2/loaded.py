"""Applies the policy to IR that no function of a pipeline is behind: a package or a component."""

from __future__ import annotations

import copy
import warnings
from typing import Any

from google.protobuf import json_format

from kfp_resources.errors import NotRecordedWarning, ResourceError, blame
from kfp_resources.pod.sizing_step import COUNT, CPU_AND_MEMORY, TYPE
from kfp_resources.sizes.kubernetes import is_extended_resource
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.options import Options
from kfp_resources.sizes.policy import Policy
from kfp_resources.trace.kfp2 import claims, volumes
from kfp_resources.trace.kfp2.programs import PARAMETER, literal_resources, sizes_in


def with_options(spec: Any, platform: Any, options: Options) -> tuple[Any, Any]:
    """Copies of a spec and a platform spec, with the policy's defaults and its ceiling.

    Raises:
        ResourceError: For a run-time size under a ceiling, which can be added only from source.
    """
    spec, platform, policy = copy.deepcopy(spec), copy.deepcopy(platform), options.policy
    if options.record:
        message = f"{spec.pipeline_info.name} is not recorded, since it has no pipeline function."
        warnings.warn(f"{message} Call its components from one.", NotRecordedWarning, stacklevel=2)
    if not policy.defaults and not policy.ceiling:
        return spec, platform
    for label, executor in spec.deployment_spec["executors"].items():
        if "container" in executor and executor["container"]["image"] not in claims.IMAGES:
            with blame(step=label.removeprefix("exec-")):
                _apply(executor["container"], policy)
    if "kubernetes" in platform.platforms:
        for settings in platform.platforms["kubernetes"].deployment_spec.executors.values():
            volumes.respell(data := json_format.MessageToDict(settings), policy)
            settings.update(data)
    return spec, platform


def _apply(container: Any, policy: Policy) -> None:
    sizes = sizes_in(json_format.MessageToDict(container))
    places = {**CPU_AND_MEMORY, COUNT: ("limits", sizes.get(TYPE, ""))}
    sections: dict[str, dict[Any, str]] = {"requests": {}, "limits": {}}
    for key in sizes.keys() & places.keys():
        section, resource = places[key]
        if PARAMETER.search(resource):
            has_ceiling = any(map(is_extended_resource, policy.ceiling))
        else:
            has_ceiling = resource in policy.ceiling
        if has_ceiling and PARAMETER.search(resource + sizes[key]):
            raise ResourceError(
                "it is a run-time size in a loaded package, so the policy's ceiling cannot hold",
                "Call the pipeline from its source instead",
                field=key.replace("_", " "),
            )
        sections[section][resource] = sizes[key]
    asked = Mark(sections["requests"], sections["limits"])
    if changed := literal_resources(policy.apply(asked), unless_in=asked):
        container.get_or_create_struct("resources").update(changed)
