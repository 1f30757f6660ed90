"""The places in a Kubernetes object, and which of them hold a size or a count."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.kubernetes import Field, resource_field, volume_field, whole_field

Path = tuple[Any, ...]

_COUNTS = frozenset(
    [
        *("replicas", "minReplicas", "maxReplicas", "parallelism", "completions", "numNodes"),
        *("minAvailable", "minMember", "minSuccess", "instances"),
        *("backoffLimit", "maxRetry", "maxRestarts"),
        *("activeDeadlineSeconds", "ttlSecondsAfterFinished", "tolerationSeconds"),
    ]
)
# Maps whose keys are the user's own, and whose values are always text.
_TEXT_MAPS = frozenset(
    ["labels", "annotations", "data", "stringData", "nodeSelector", "matchLabels", "selector"]
)


def map_leaves(change: Callable[[Any], Any], data: object) -> Any:
    """A copy of plain data in which each key and each single value is changed."""
    if isinstance(data, dict):
        return {change(key): map_leaves(change, item) for key, item in data.items()}
    return [map_leaves(change, item) for item in data] if isinstance(data, list) else change(data)


def volume_sizes(name: str) -> Iterator[tuple[Path, Field]]:
    """Where a volume may have a size: as an emptyDir, or in an ephemeral volume's claim."""
    yield ("emptyDir", "sizeLimit"), volume_field(name)
    for section, noun in (("requests", "size"), ("limits", "limit")):
        path = "ephemeral", "volumeClaimTemplate", "spec", "resources", section, "storage"
        yield path, replace(volume_field(name), label=f"claim {noun} of volume {name}")


def dig(data: Any, *path: str | int) -> Any:
    """What lies at a path of keys and indexes; None if a key is missing."""
    for key in path:
        data = data[int(key)] if isinstance(data, list) else (data or {}).get(key)
    return data


def field_at(kind: str, path: Path) -> Field | None:
    """The field at a path of keys and indexes, labelled by that path; None if it is no size."""
    if not all(isinstance(key, str | int) for key in path):
        return None
    grandparent, parent, key = map(str, ("", "", "", *path)[-3:])
    label = ".".join(map(str, path))
    if parent in ("limits", "requests") and grandparent.startswith("resources"):
        try:
            return replace(resource_field(key, parent), label=label)
        except ResourceError:  # A custom resource may mean something else by it.
            return None
    if (parent, key) == ("emptyDir", "sizeLimit"):
        return replace(volume_field(""), label=label)
    if key in _COUNTS and parent not in _TEXT_MAPS and kind != "PodDisruptionBudget":
        return whole_field(label)
    return None
