"""What Kubernetes would say to a finished pod."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.plan.model import Problem, is_unknown
from kfp_resources.sizing import names
from kfp_resources.sizing.errors import ResourceError, quote
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.grammar import BYTES, MEBIBYTE
from kfp_resources.sizing.rules import parse_quantity, resource_errors

_LEAST_MEMORY = 4 * MEBIBYTE  # A container runtime cannot start a process in less.
_DNS_LABEL = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_ARGO_TAG = re.compile(r"\{\{[^$]")
_LABEL_REMEDY = "Use up to 63 letters, digits, dots, dashes or underscores"
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")


def check_pod(step: str, spec: Mapping[str, Any]) -> Iterator[Problem]:
    """Errors for what would be refused or could never run, and warnings for likely mistakes."""
    containers = [*(spec.get("containers") or []), *(spec.get("initContainers") or [])]
    errors = [*_container_errors(containers), *_placement_errors(spec), *_volume_errors(spec)]
    yield from (Problem.of(step, error) for error in errors)
    yield from (Problem.of(step, warning, "warning") for warning in _warnings(spec, containers))


def check_labels(step: str, labels: Mapping[str, Any]) -> Iterator[Problem]:
    """Errors for a pod's labels. One that holds a tag is left to the engine that fills it in."""
    for key, value in labels.items():
        if not _ARGO_TAG.search(str(value)):
            yield from (Problem.of(step, error) for error in _label_errors("label", key, [value]))


def claim_field(volume: str) -> Field:
    """The field for an ephemeral volume's size."""
    return Field(f"claim size of volume {volume}", BYTES)


def claim_requests(volume: Mapping[str, Any]) -> dict[str, Any]:
    """The requests of an ephemeral volume's claim; empty for any other volume."""
    claim = (volume.get("ephemeral") or {}).get("volumeClaimTemplate") or {}
    return ((claim.get("spec") or {}).get("resources") or {}).get("requests") or {}


def check_claim(size: object, label: str) -> Iterator[ResourceError]:
    """Why the API server would refuse a claim of this size."""
    if not is_unknown(size) and (parse_quantity(size) or 0) <= 0:
        yield ResourceError(f"{quote(size)} is not a size", "Write one like 1Gi", field=label)


def leaves(data: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each text in plain data, keys too, with the keys that lead to it."""
    if isinstance(data, str):
        yield path, data
    elif isinstance(data, list):
        for item in data:
            yield from leaves(item, path)
    elif isinstance(data, dict):
        for key, item in data.items():
            yield (*path, "key"), str(key)
            yield from leaves(item, (*path, str(key)))


def _container_errors(containers: list[Any]) -> Iterator[ResourceError]:
    for name, count in Counter(str(container.get("name")) for container in containers).items():
        if count > 1:
            yield ResourceError(f"{count} containers are named {name}", "Rename them")
        elif not _DNS_LABEL.fullmatch(name) and not is_unknown(name):
            yield ResourceError(
                f"{quote(name)} is not a name for a container", "Use a-z, 0-9 and dashes"
            )
    for container in containers:
        name = str(container.get("name"))
        if not container.get("image"):
            yield ResourceError(f"the container {name} has no image", "Check the patch's names")
        if resources := container.get("resources"):
            yield from _size_errors(resources, name)


def _size_errors(resources: Mapping[str, Any], container: str) -> Iterator[ResourceError]:
    sections = {section: resources.get(section) or {} for section in ("requests", "limits")}
    pending = {k for each in sections.values() for k, v in each.items() if is_unknown((k, v))}
    known = {name: {k: v for k, v in s.items() if k not in pending} for name, s in sections.items()}
    for error in resource_errors(known, container):
        if not (pending and str(error.field).startswith("hugepages") and "beside" in error.problem):
            yield error
    for resource in ("cpu", "memory", "ephemeral-storage"):
        if resource not in known["limits"]:
            continue
        value = known["limits"][resource]
        amount = parse_quantity(value)
        label = f"{resource} limit" + ("" if container == "main" else f" of {container}")
        if amount == 0 and not re.search("[0-9]", str(value)):
            problem = f"Kubernetes reads {quote(value)} as zero, which means no limit"
            yield ResourceError(problem, "Put a number in it", field=label)
        elif resource == "memory" and amount and 0 < amount < MEBIBYTE:
            problem = f"{quote(value)} is under 1Mi, so the container would never start"
            yield ResourceError(problem, "You probably meant Mi or Gi", field=label)


def _volume_errors(spec: Mapping[str, Any]) -> Iterator[ResourceError]:
    for volume in spec.get("volumes") or []:
        size = (volume.get("emptyDir") or {}).get("sizeLimit")
        amount = parse_quantity(size)
        if (amount is None or amount < 0) and not is_unknown(size):
            field = f"size limit of volume {volume.get('name')}"
            yield ResourceError(f"{quote(size)} is not a size", "Write one like 1Gi", field=field)
        if volume.get("ephemeral"):
            size = claim_requests(volume).get("storage")
            yield from check_claim(size, claim_field(volume["name"]).label)


def _placement_errors(spec: Mapping[str, Any]) -> Iterator[ResourceError]:
    for key, value in (spec.get("nodeSelector") or {}).items():
        yield from _label_errors("node selector", key, [value])
    for toleration in spec.get("tolerations") or []:
        key, effect = toleration.get("key") or None, toleration.get("effect") or ""
        yield from _label_errors("toleration", key, [toleration.get("value") or ""])
        if effect not in _EFFECTS and not is_unknown(effect):
            remedy = f"Use one of {', '.join(_EFFECTS[1:])}"
            yield ResourceError(f"{quote(effect)} is no effect", remedy, field="toleration")
    for requirement in _match_expressions(spec.get("affinity")):
        yield from _label_errors(
            "affinity", requirement.get("key"), requirement.get("values") or []
        )
    seconds = spec.get("activeDeadlineSeconds")
    usable = type(seconds) is int and 0 < seconds < 2**31
    if seconds is not None and not usable and not is_unknown(seconds):
        yield ResourceError(f"{quote(seconds)} is no time", "Give whole seconds", field="timeout")


def _label_errors(field: str, key: object, values: list[Any]) -> Iterator[ResourceError]:
    if key is not None and not is_unknown(key) and not names.is_label_key(str(key)):
        yield ResourceError(f"{quote(key)} is not a label name", _LABEL_REMEDY, field=field)
    for value in values:
        if not is_unknown(value) and not (isinstance(value, str) and names.is_label_value(value)):
            problem = f"{quote(value)} is not a label value"
            yield ResourceError(problem, _LABEL_REMEDY, field=f"{field} {key}")


def _match_expressions(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.get("matchExpressions") or []
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _match_expressions(item)


def _warnings(spec: Mapping[str, Any], containers: list[Any]) -> Iterator[ResourceError]:
    limits = [((c.get("resources") or {}).get("limits") or {}) for c in containers]
    for each in limits:
        for resource in {"cpu", "memory"} & each.keys():
            value = each[resource]
            amount = parse_quantity(value)
            if amount == 0 and re.search("[0-9]", str(value)):
                yield ResourceError(f"{value} means no limit", field=f"{resource} limit")
            elif resource == "memory" and amount and MEBIBYTE <= amount < _LEAST_MEMORY:
                yield ResourceError(f"few containers can start in {value}", field="memory limit")
    memory = parse_quantity(limits[0].get("memory")) if limits else None
    for volume in spec.get("volumes") or []:
        empty_dir = volume.get("emptyDir") or {}
        size = parse_quantity(empty_dir.get("sizeLimit"))
        if empty_dir.get("medium") == "Memory" and memory and size and size > memory:
            yield ResourceError(
                f"{empty_dir['sizeLimit']} is above the memory limit, {limits[0]['memory']}, that"
                " its contents count towards",
                field=f"size limit of volume {volume.get('name')}",
            )
