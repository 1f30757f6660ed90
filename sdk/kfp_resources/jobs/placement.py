"""Puts a role's settings into its pod, once their values are known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kfp_resources.jobs.shapes import POD_SECURITY
from kfp_resources.kube.api import Data
from kfp_resources.sizes.mark import PRODUCT_LABEL, nodes_with, refuse_clash
from kfp_resources.sizes.text import Unknown


def place(spec: Data, settings: Mapping[str, list[Any]], gpu_type: Data | None) -> None:
    """Adds a node selector, tolerations, affinity and a security context to a PodSpec.

    Args:
        settings: For each of `shapes.SHAPES`, the job's part and then the role's.
        gpu_type: Its ``name``, and the policy's ``types``.
    """

    def parts(setting: str) -> list[Any]:
        return [part for part in settings.get(setting, []) if not isinstance(part, Unknown)]

    def merged(setting: str) -> Data:
        return {key: value for part in parts(setting) for key, value in part.items()}

    selector, security = merged("node_selector"), merged("security_context")
    tolerations = [each for part in parts("tolerations") for each in part]
    name = gpu_type["name"] if gpu_type else ""
    if gpu_type and not isinstance(name, Unknown):
        nodes = nodes_with(name, gpu_type["types"])
        refuse_clash(name, nodes, {k: v for k, v in selector.items() if not isinstance(v, Unknown)})
        selector |= {k: v for k, v in nodes.node_selector.items() if k not in selector}
        tolerations += [each for each in nodes.tolerations if each not in tolerations]
    elif gpu_type and not gpu_type["types"]:
        selector.setdefault(PRODUCT_LABEL, name)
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
