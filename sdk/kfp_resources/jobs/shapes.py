"""The settings that are written as in Kubernetes, and a check of their structure.

A custom resource drops a misspelt key without a word, so each key is checked here. In a shape, a
string is a kind that `slots.read` reads, a list holds items of one shape, and a dict holds fields.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kfp_resources.errors import ResourceError, quote

_LABELS = {"key": "label"}  # Stands for a mapping from any label's key to its value.
_EXPRESSIONS = [{"key": "key", "operator": "relation", "values": ["text"]}]
_NODES = {"matchExpressions": _EXPRESSIONS, "matchFields": _EXPRESSIONS}
_SELECTOR = {"matchLabels": _LABELS, "matchExpressions": _EXPRESSIONS}
_PODS = {
    "labelSelector": _SELECTOR,
    "namespaces": ["namespace"],
    "namespaceSelector": _SELECTOR,
    "topologyKey": "key",
    "matchLabelKeys": ["key"],
    "mismatchLabelKeys": ["key"],
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_POD_AFFINITY = {_REQUIRED: [_PODS], _PREFERRED: [{"weight": "weight", "podAffinityTerm": _PODS}]}
_PROFILE = {"type": "text", "localhostProfile": "text"}

SHAPES: dict[str, Any] = {
    "node_selector": _LABELS,
    "tolerations": [
        {
            "key": "key",
            "operator": "operator",
            "value": "label",
            "effect": "effect",
            "tolerationSeconds": "count",
        }
    ],
    "affinity": {
        "nodeAffinity": {
            _REQUIRED: {"nodeSelectorTerms": [_NODES]},
            _PREFERRED: [{"weight": "weight", "preference": _NODES}],
        },
        "podAffinity": _POD_AFFINITY,
        "podAntiAffinity": _POD_AFFINITY,
    },
    "security_context": {
        "capabilities": {"add": ["text"], "drop": ["text"]},
        "privileged": "flag",
        "allowPrivilegeEscalation": "flag",
        "readOnlyRootFilesystem": "flag",
        "runAsNonRoot": "flag",
        "runAsUser": "count",
        "runAsGroup": "count",
        "procMount": "text",
        "seccompProfile": _PROFILE,
        "appArmorProfile": _PROFILE,
        "seLinuxOptions": dict.fromkeys(("level", "role", "type", "user"), "text"),
        "fsGroup": "count",
        "fsGroupChangePolicy": "text",
        "supplementalGroups": ["count"],
        "sysctls": [{"name": "text", "value": "text"}],
    },
}
_KEY_OF = {"name": "text", "key": "text", "optional": "flag"}
VARIABLE_SOURCE = {
    "secretKeyRef": _KEY_OF,
    "configMapKeyRef": _KEY_OF,
    "fieldRef": {"apiVersion": "text", "fieldPath": "text"},
    "resourceFieldRef": {"containerName": "text", "resource": "text", "divisor": "text"},
}


def conform(
    shape: Any,
    given: Any,
    label: str,
    value: Callable[[str, str, Any], Any],
    mapping: Callable[[list[list[Any]]], Any],
) -> Any:
    """What a manifest needs for a setting. Keys may be in snake case, and empty fields are dropped.

    Args:
        value: Reads a single value, given its kind and label.
        mapping: Joins pairs of such values.
    """
    if isinstance(shape, str):
        return value(shape, label, given)
    if isinstance(shape, list):
        return [conform(shape[0], item, label, value, mapping) for item in as_list(given, label)]
    fields = as_mapping(given.to_dict() if hasattr(type(given), "to_dict") else given, label)
    if shape is _LABELS:
        pairs = [[value("key", label, k), value("label", label, v)] for k, v in fields.items()]
        return mapping(pairs)
    spellings = {key.lower(): key for key in shape}
    result = {}
    for typed, item in fields.items():
        if item is not None and not (isinstance(item, str) and not item):
            key = spellings.get(str(typed).replace("_", "").lower(), typed)
            one_of(key, shape, label)
            result[key] = conform(shape[key], item, f"{label} {key}".strip(), value, mapping)
    return result


def one_of(value: object, choices: Collection[str], field: str) -> None:
    if not isinstance(value, str) or value not in choices:
        close = difflib.get_close_matches(str(value), choices, 1)
        remedy = f"You probably meant {close[0]}" if close else f"Use one of {', '.join(choices)}"
        raise ResourceError(f"{quote(value)} is not known", remedy, field=field)


def as_list(value: object, field: str) -> Sequence[Any]:
    if value is None or isinstance(value, list | tuple):
        return value or []
    remedy = "Write a list, whose items may be run-time values"
    if field in ("command", "args"):
        remedy = "Write ['python', 'train.py'] or, for a shell, ['sh', '-c', 'a && b']"
    raise ResourceError(f"{quote(value)} is not a list", remedy, field=field)


def as_mapping(value: object, field: str) -> Mapping[Any, Any]:
    if value is None or isinstance(value, Mapping):
        return value or {}
    raise ResourceError(
        f"{quote(value)} is not a mapping", "Write one as in {'name': 'value'}", field=field
    )
