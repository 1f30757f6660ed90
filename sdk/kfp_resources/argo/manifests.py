"""Which places in a Kubernetes object hold a size or a count."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.sizing.fields import Field, resource_field, volume_field, whole_field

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


def claim_field(volume: str, section: str = "requests") -> Field:
    """The field for the storage that an ephemeral volume claims."""
    noun = "size" if section == "requests" else "limit"
    return replace(volume_field(volume), label=f"claim {noun} of volume {volume}")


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
