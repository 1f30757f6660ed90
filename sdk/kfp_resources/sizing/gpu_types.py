"""The nodes that have a kind of GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing.names import is_label_value

PRODUCT_LABEL = "nvidia.com/gpu.product"  # Set by NVIDIA's GPU feature discovery.


class Placement(NamedTuple):
    """What brings a pod to the nodes with one kind of GPU, as Kubernetes writes it."""

    node_selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, str | int]]


def nodes_with(name: str, types: Mapping[str, Sequence[Any]]) -> Placement:
    """For one of a policy's types or, if it has none, a product. Empty text chooses nothing."""
    if name in types or not name:
        return Placement(*types.get(name, ({}, [])))
    if types:
        problem = f"{quote(name)} is not one of the policy's GPU types"
        raise ResourceError(problem, f"Use one of {', '.join(types)}", field="gpu_type")
    if not is_label_value(name):
        remedy = f"Use a value of the label {PRODUCT_LABEL}, or name it in a policy's gpu_types"
        raise ResourceError(f"{quote(name)} cannot be a label's value", remedy, field="gpu_type")
    return Placement({PRODUCT_LABEL: name}, [])


def refuse_clash(name: str, nodes: Placement, selector: Mapping[str, str]) -> None:
    """Refuses a type whose labels contradict a pod's own."""
    for key, value in nodes.node_selector.items():
        if (own := selector.get(key, value)) != value:
            problem = f"{name} needs nodes with {key}={value}, but node_selector asks for {own}"
            raise ResourceError(problem, f"Take {key} out of node_selector", field="gpu_type")
