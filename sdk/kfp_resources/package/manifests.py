"""Kubernetes objects as plain data: which places hold a size, and a manifest's text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import yaml

from kfp_resources.errors import ResourceError
from kfp_resources.files.packages import is_misread_by_go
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
_TOKEN = "kfp-resources-token-{}-"


def map_leaves(change: Callable[[Any], Any], data: object) -> Any:
    """A copy of plain data in which each key and each single value is changed."""
    if isinstance(data, dict):
        return {change(key): map_leaves(change, item) for key, item in data.items()}
    return [map_leaves(change, item) for item in data] if isinstance(data, list) else change(data)


def copied(data: object) -> Any:
    """A deep copy of plain data, several times faster than the library's."""
    if isinstance(data, dict):
        return {key: copied(item) for key, item in data.items()}
    return [copied(item) for item in data] if isinstance(data, list) else data


def leaves(data: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Each value in plain data that is no list or mapping, with the path to it."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*path, key))
    else:
        yield path, data


def containers_in(data: object) -> Iterator[dict[str, Any]]:
    """The containers of each pod template in an object."""
    if isinstance(data, dict):
        if isinstance(data.get("containers"), list):
            yield from data["containers"]
            return
        data = list(data.values())
    for item in data if isinstance(data, list) else ():
        yield from containers_in(item)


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


def dump(manifest: object, verbatim: Callable[[str], str | None] = lambda text: None) -> str:
    """A manifest as KFP writes it, but with quotes around text that Go would take for a number.

    Args:
        verbatim: Gives the YAML for a text that PyYAML is not to quote or fold.
    """
    kept: list[str] = []

    def with_token(leaf: object) -> object:
        if not isinstance(leaf, str):
            return leaf
        written = json.dumps(leaf) if is_misread_by_go(leaf) else verbatim(leaf)
        if written is None:
            return str.__str__(leaf)
        kept.append(written)
        return _TOKEN.format(len(kept) - 1)

    text = yaml.dump(map_leaves(with_token, manifest), default_flow_style=False)
    return re.sub(_TOKEN.format("([0-9]+)"), lambda match: kept[int(match[1])], text)


def load(text: str) -> Any:
    """A manifest's data, or None if it is no YAML. An input's tag may stand without quotes."""
    start, token = "{{inputs.", _TOKEN.format("input")
    try:
        data = yaml.load(text.replace(start, token), yaml.CSafeLoader)
    except yaml.YAMLError:
        return None
    return map_leaves(lambda x: x.replace(token, start) if isinstance(x, str) else x, data)


def merged(base: Any, patch: Any, key: str = "") -> Any:
    """Kubernetes' strategic merge, as far as a PodSpec's sizes and placement need it."""
    if isinstance(patch, dict):
        result = dict(base) if isinstance(base, dict) else {}
        for name, value in patch.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = merged(result.get(name), value, name)
        return result
    if isinstance(patch, list) and key in ("containers", "initContainers", "volumes", "env"):
        by_name = {item["name"]: item for item in base or []}
        for item in patch:
            by_name[item["name"]] = merged(by_name.get(item["name"]), item)
        return list(by_name.values())
    return patch
