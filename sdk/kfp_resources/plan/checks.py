"""What Kubernetes would say to a finished pod or object, as far as it takes no cluster to tell."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.slots import known_sizes
from kfp_resources.plan.model import Object, Pod, Problem, Source
from kfp_resources.plan.values import (
    CLAIM_SIZE,
    Json,
    containers,
    dig,
    is_unknown,
    resource_setting,
    volume_settings,
)
from kfp_resources.pod import recorder
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.grammar import MEBIBYTE
from kfp_resources.sizes.kubernetes import parse_quantity, resource_errors, volume_field

_LEAST_MEMORY = 4 * MEBIBYTE  # A container runtime cannot start a process in less.
_DNS_LABEL = re.compile(kubernetes.DNS_LABEL)
_LOWERED = re.compile(r"lowered from ([0-9.]+[A-Za-z]+) by")  # A bare number could be anything.
_DIGIT = re.compile("[0-9]")
_LABEL_REMEDY = "Use up to 63 letters, digits, dots, dashes or underscores"
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")


def check(made: Pod | Object) -> Iterator[Problem]:
    """Errors for what would be refused or could never run, and warnings for likely mistakes."""
    if isinstance(made, Pod):
        specs = [made.spec]
        for key, value in made.labels.items():
            for error in _label_errors("label", key, [value]):
                yield Problem.of(made.step, error)
        yield from _wrongly_told(made.step, made.spec, made.sources)
    else:
        specs = [workers.spec for workers in made.pods if made.action != "patch"]
        for workers in () if made.attempt else made.pods:
            own = [x for x in made.sources if x.field.startswith(f"role '{workers.role}',")]
            yield from _wrongly_told(made.step, workers.spec, own)
        for message in made.warnings:
            yield Problem(made.step, "warning", message)
        if made.manifest.get("kind") == "PersistentVolumeClaim" and made.action == "create":
            for error in _storage_errors("storage request", dig(made.manifest, *CLAIM_SIZE)):
                yield Problem.of(made.step, error)
    for spec in specs:
        for error in (*_container_errors(spec), *_placement_errors(spec), *_volume_errors(spec)):
            yield Problem.of(made.step, error)
        for warning in _warnings(spec):
            yield Problem.of(made.step, warning, "warning")


def _wrongly_told(step: str, spec: Json, sources: list[Source]) -> Iterator[Problem]:
    """A size that the ceiling has lowered, while the step is passed it as it was asked for."""
    for source in sources:
        if source.setting.is_limit and (asked := _LOWERED.search(source.origin)):
            main = spec["containers"][0]
            words = [main.get("args"), recorder.unwrapped(main.get("command") or [])]
            if re.search(rf"(?<![\w.]){re.escape(asked[1])}(?![\w.])", str(words)):
                problem = (
                    f"the ceiling lowers it to {source.value}, but the step is passed {asked[1]}"
                )
                remedy = "Pass quantity(value) * 1, which is lowered too, or use expose=True"
                yield Problem.of(
                    step, ResourceError(problem, remedy, field=source.field), "warning"
                )


def _container_errors(spec: Json) -> Iterator[ResourceError]:
    every = containers(spec)
    names = [str(container.get("name")) for container in every]
    for name in dict.fromkeys(names):
        if names.count(name) > 1:
            yield ResourceError(f"{names.count(name)} containers are named {name}", "Rename them")
        elif not _DNS_LABEL.fullmatch(name) and not is_unknown(name):
            problem = f"{quote(name)} is not a name for a container"
            yield ResourceError(problem, "Use a-z, 0-9 and dashes")
    for name, container in zip(names, every, strict=True):
        if not container.get("image"):
            yield ResourceError(f"the container {name} has no image", "Check the patch's names")
        if resources := container.get("resources"):
            yield from _size_errors(resources, name)


def _size_errors(resources: Json, container: str) -> Iterator[ResourceError]:
    known = known_sizes(resources)
    limits = known["limits"]
    for name in filter(kubernetes.VERTEX_ACCELERATOR.fullmatch, list(limits)):
        del limits[
            name
        ]  # Vertex AI takes it. Whether the run may be there is not for one pod to say.
    yield from resource_errors(known, container)
    for resource in ("cpu", "memory", "ephemeral-storage"):
        if resource not in limits or (amount := parse_quantity(limits[resource])) is None:
            continue
        value, label = limits[resource], resource_setting(resource, "limits", container).label
        if not amount and not _DIGIT.search(str(value)):
            problem = f"Kubernetes reads {quote(value)} as zero, which means no limit"
            yield ResourceError(problem, "Put a number in it", field=label)
        elif resource == "memory" and MEBIBYTE > amount > 0:
            problem = f"{quote(value)} is under 1Mi, so the container would never start"
            yield ResourceError(problem, "You probably meant Mi or Gi", field=label)


def _volume_errors(spec: Json) -> Iterator[ResourceError]:
    for volume in spec.get("volumes") or []:
        for setting, path in volume_settings(volume):
            yield from _storage_errors(setting.label, dig(volume, *path), "emptyDir" in path)


def _storage_errors(label: str, size: object, may_be_zero: bool = False) -> Iterator[ResourceError]:
    amount = parse_quantity(size)
    if not is_unknown(size) and (amount is None or amount < 0 or not (amount or may_be_zero)):
        yield ResourceError(f"{quote(size)} is not a size", "Write one like 1Gi", field=label)


def _placement_errors(spec: Json) -> Iterator[ResourceError]:
    for key, value in (spec.get("nodeSelector") or {}).items():
        yield from _label_errors("node selector", key, [value])
    for toleration in spec.get("tolerations") or []:
        key, effect = toleration.get("key") or None, toleration.get("effect") or ""
        yield from _label_errors("toleration", key, [toleration.get("value") or ""])
        if effect not in _EFFECTS and not is_unknown(effect):
            remedy = f"Use one of {', '.join(_EFFECTS[1:])}"
            yield ResourceError(f"{quote(effect)} is no effect", remedy, field="toleration")
    if affinity := spec.get("affinity"):
        for each in _match_expressions(affinity):
            yield from _label_errors("affinity", each.get("key"), each.get("values") or [])
    seconds = spec.get("activeDeadlineSeconds")
    usable = type(seconds) is int and 0 < seconds < 2**31
    if seconds is not None and not usable and not is_unknown(seconds):
        yield ResourceError(f"{quote(seconds)} is no time", "Give whole seconds", field="timeout")


def _label_errors(field: str, key: object, values: list[object]) -> Iterator[ResourceError]:
    if key is not None and not is_unknown(key) and not kubernetes.is_label_key(str(key)):
        yield ResourceError(f"{quote(key)} is not a label name", _LABEL_REMEDY, field=field)
    for value in values:
        is_valid = isinstance(value, str) and kubernetes.is_label_value(value)
        if not is_valid and not is_unknown(value):
            problem = f"{quote(value)} is not a label value"
            yield ResourceError(problem, _LABEL_REMEDY, field=f"{field} {key}")


def _match_expressions(value: object) -> Iterator[Json]:
    if isinstance(value, dict):
        yield from value.get("matchExpressions") or []
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _match_expressions(item)


def _warnings(spec: Json) -> Iterator[ResourceError]:
    limits = [dig(container, "resources", "limits") or {} for container in containers(spec)]
    for each in limits:
        for resource in ("cpu", "memory"):
            if resource not in each or (amount := parse_quantity(each[resource])) is None:
                continue
            value = each[resource]
            if not amount and _DIGIT.search(str(value)):
                yield ResourceError(f"{value} means no limit", field=f"{resource} limit")
            elif resource == "memory" and _LEAST_MEMORY > amount >= MEBIBYTE:
                yield ResourceError(f"few containers can start in {value}", field="memory limit")
    for volume in spec.get("volumes") or []:
        memory = parse_quantity(limits[0].get("memory")) if limits else None
        empty_dir = volume.get("emptyDir") or {}
        size = parse_quantity(empty_dir.get("sizeLimit"))
        if empty_dir.get("medium") == "Memory" and memory and size and size > memory:
            yield ResourceError(
                f"{empty_dir['sizeLimit']} is above the memory limit, {limits[0]['memory']}, that"
                " its contents count towards",
                field=volume_field(str(volume.get("name"))).label,
            )
