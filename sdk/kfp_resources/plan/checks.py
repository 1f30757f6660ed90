"""What Kubernetes would say to a finished pod or object, as far as it takes no cluster to tell."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.slots import known_sizes
from kfp_resources.plan.model import Caution, Object, Pod, Source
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
from kfp_resources.sizes.kubernetes import parse_quantity, resource_errors

_LEAST_MEMORY = 4 * MEBIBYTE  # A container runtime cannot start a process in less.
_DNS_LABEL = re.compile(kubernetes.DNS_LABEL)
_LOWERED = re.compile(r"lowered from ([0-9.]+[A-Za-z]+) by")  # A bare number could be anything.
_LABEL_REMEDY = "Use up to 63 letters, digits, dots, dashes or underscores"
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def check(made: Pod | Object) -> Iterator[ResourceError]:
    """Errors for what would be refused or could never run, and cautions for likely mistakes."""
    if isinstance(made, Pod):
        specs = [made.spec]
        for key, value in made.labels.items():
            yield from _label_errors("label", key, [value])
        remedy = "Pass quantity(value) * 1, which is lowered too, or use expose=True"
        yield from _wrongly_told(made.spec, made.sources, remedy)
    else:
        specs = [workers.spec for workers in made.pods if made.action != "patch"]
        for workers in made.pods:
            own = [x for x in made.sources if x.field.startswith(f"role '{workers.role}',")]
            remedy = "Ask for no more, or pass a formula with .clamp(high=...) at the ceiling"
            yield from _wrongly_told(workers.spec, own, remedy)
        yield from map(Caution, made.warnings)
        if made.manifest.get("kind") == "PersistentVolumeClaim" and made.action == "create":
            yield from _storage_errors("storage request", dig(made.manifest, *CLAIM_SIZE))
    for spec in specs:
        yield from _container_errors(spec)
        yield from _placement_errors(spec)
        yield from _volume_errors(spec)


def _wrongly_told(spec: Json, sources: list[Source], remedy: str) -> Iterator[Caution]:
    """A size that the ceiling has lowered, while the step is passed it as it was asked for."""
    for source in sources:
        if source.setting.is_limit and (asked := _LOWERED.search(source.origin)):
            main = spec["containers"][0]
            words = [main.get("args"), recorder.unwrapped(main.get("command") or [])]
            if re.search(rf"(?<![\w.]){re.escape(asked[1])}(?![\w.])", str(words)):
                problem = f"the ceiling lowers it to {source.value}, but the step is passed"
                yield Caution(f"{problem} {asked[1]}", remedy, field=source.field)


def _container_errors(spec: Json) -> Iterator[ResourceError]:
    every = containers(spec)
    names = [str(container.get("name")) for container in every]
    for name, container in zip(names, every, strict=True):
        if names.count(name) > 1:
            yield ResourceError(f"{names.count(name)} containers are named {name}", "Rename them")
        elif not _DNS_LABEL.fullmatch(name) and not is_unknown(name):
            problem = f"{quote(name)} is not a name for a container"
            yield ResourceError(problem, "Use a-z, 0-9 and dashes")
        if not container.get("image"):
            yield ResourceError(f"the container {name} has no image", "Check the patch's names")
        if resources := container.get("resources"):
            yield from _size_errors(resources, name)


def _size_errors(resources: Json, container: str) -> Iterator[ResourceError]:
    known = known_sizes(resources)
    limits = known["limits"]
    # Vertex AI takes these. Whether the run may be there is not for one pod to say.
    for name in filter(kubernetes.VERTEX_ACCELERATOR.fullmatch, list(limits)):
        del limits[name]
    yield from resource_errors(known, container)
    for resource in ("cpu", "memory", "ephemeral-storage"):
        if resource not in limits or (amount := parse_quantity(limits[resource])) is None:
            continue
        value, label = limits[resource], resource_setting(resource, "limits", container).label
        if not amount and not re.search("[0-9]", str(value)):
            problem = f"Kubernetes reads {quote(value)} as zero, which means no limit"
            yield ResourceError(problem, "Put a number in it", field=label)
        elif not amount and resource != "ephemeral-storage":
            yield Caution(f"{value} means no limit", field=label)
        elif resource == "memory" and MEBIBYTE > amount > 0:
            problem = f"{quote(value)} is under 1Mi, so the container would never start"
            yield ResourceError(problem, "You probably meant Mi or Gi", field=label)
        elif resource == "memory" and _LEAST_MEMORY > amount > 0:
            yield Caution(f"few containers can start in {value}", field=label)


def _volume_errors(spec: Json) -> Iterator[ResourceError]:
    for setting, path, size in volume_settings(spec):
        yield from _storage_errors(setting.label, size, may_be_zero="emptyDir" in path)
        if dig(spec, *path[:-1], "medium") == "Memory" and spec.get("containers"):
            limit = dig(spec, "containers", 0, "resources", "limits", "memory")
            if (parse_quantity(size) or 0) > (parse_quantity(limit) or 0) > 0:
                problem = f"{size} is above the memory limit, {limit}, that its contents count"
                yield Caution(f"{problem} towards", field=setting.label)


def _storage_errors(label: str, size: object, may_be_zero: bool = False) -> Iterator[ResourceError]:
    amount = parse_quantity(size)
    if not is_unknown(size) and (amount is None or amount < 0 or not (amount or may_be_zero)):
        yield ResourceError(f"{quote(size)} is not a size", "Write one like 1Gi", field=label)


def _placement_errors(spec: Json) -> Iterator[ResourceError]:
    for key, value in (spec.get("nodeSelector") or {}).items():
        yield from _label_errors("node selector", key, [value])
    for toleration in spec.get("tolerations") or []:
        key, effect = toleration.get("key") or None, toleration.get("effect")
        yield from _label_errors("toleration", key, [toleration.get("value") or ""])
        if effect and effect not in _EFFECTS and not is_unknown(effect):
            remedy = f"Use one of {', '.join(_EFFECTS)}"
            yield ResourceError(f"{quote(effect)} is no effect", remedy, field="toleration")
    for each in _match_expressions(spec.get("affinity")):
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
