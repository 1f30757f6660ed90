"""Puts a role's settings into its pod, once their values are known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.shapes import POD_SECURITY
from kfp_resources.jobs.slots import Unknown
from kfp_resources.kube.api import Data
from kfp_resources.sizing.names import is_label_value


def place(spec: Data, settings: Mapping[str, list[Any]], gpu_type: Data | None) -> None:
    """Adds a node selector, tolerations, affinity and a security context to a PodSpec.

    Args:
        settings: For each of `shapes.SHAPES`, the job's part and then the role's.
        gpu_type: Its ``name``, and the policy's ``types`` or else the ``label`` that has the name.
    """

    def parts(setting: str) -> list[Any]:
        return [part for part in settings.get(setting, []) if not isinstance(part, Unknown)]

    def merged(setting: str) -> Data:
        return {key: value for part in parts(setting) for key, value in part.items()}

    selector, security = merged("node_selector"), merged("security_context")
    tolerations = [each for part in parts("tolerations") for each in part]
    if gpu_type and gpu_type["name"]:
        needed, tolerated = _nodes_with(**gpu_type)
        for key, value in needed.items():
            own = selector.setdefault(key, value)
            if own != value and not any(isinstance(each, Unknown) for each in (own, value)):
                raise ResourceError(
                    f"{gpu_type['name']} needs nodes with {key}={value},"
                    f" but node_selector asks for {own}",
                    f"Take {key} out of node_selector",
                    field="gpu_type",
                )
        tolerations += [each for each in tolerated if each not in tolerations]
    fields = {
        "nodeSelector": selector,
        "tolerations": tolerations,
        "affinity": merged("affinity"),
        "securityContext": {key: security.pop(key) for key in POD_SECURITY if key in security},
    }
    spec |= {key: value for key, value in fields.items() if value}
    if security:
        container = spec["containers"][0]
        container["securityContext"] = security | container.get("securityContext", {})


def _nodes_with(name: str, types: Data | None = None, label: str = "") -> tuple[Data, list[Data]]:
    """The node selector and the tolerations for a kind of GPU."""
    if not types:
        if isinstance(name, Unknown) or is_label_value(name):
            return {label: name}, []
        problem = f"{quote(name)} cannot be a label's value"
        remedy = f"Use a value of the label {label}, or name it in a policy's gpu_types"
    elif isinstance(name, Unknown):
        return {}, []
    elif name in types:
        return types[name]["node_selector"], types[name]["tolerations"]
    else:
        problem = f"{quote(name)} is not one of the policy's GPU types"
        remedy = f"Use one of {', '.join(types)}"
    raise ResourceError(problem, remedy, field="gpu_type")
