"""The pods of a container template."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from kfp_resources.argo.tags import CHECK_FIELD
from kfp_resources.plan.checks import claim_field, claim_requests
from kfp_resources.plan.formulas import Formulas, Place
from kfp_resources.plan.model import Pod, Source
from kfp_resources.plan.rendering import Document, Slot
from kfp_resources.plan.scope import Scope, Value, fill_tag, split_tags, substitute
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.fields import resource_field, volume_field, whole_field
from kfp_resources.sizing.growth import MAX_RETRIES

_CONTAINER_LISTS = ("containers", "initContainers")
_MERGED_BY_NAME = (*_CONTAINER_LISTS, "volumes", "env")
# Fields of the pod that a template has, and falls back to the workflow's for.
_INHERITED = (
    *("nodeSelector", "tolerations", "affinity", "serviceAccountName", "priorityClassName"),
    *("schedulerName", "securityContext", "imagePullSecrets", "dnsConfig", "hostAliases"),
)
_RETRY_LABELS = {
    "limit": "retry count",
    "factor": "backoff factor",
    "duration": "backoff duration",
    "maxDuration": "backoff max duration",
}


def has_run_time_size(template: Mapping[str, Any]) -> bool:
    fields = (
        "podSpecPatch",
        "retryStrategy",
        "nodeSelector",
        "tolerations",
        "affinity",
        "resource",
    )
    return any("inputs.parameters" in str(template.get(field, "")) for field in fields)


def pods_of(template: Mapping[str, Any], workflow: Mapping[str, Any], scope: Scope) -> list[Pod]:
    """One pod for each attempt, where attempts differ.

    Args:
        workflow: The workflow's ``spec``.
    """
    retries = template.get("retryStrategy")
    limit = str((retries or {}).get("limit"))
    varies = limit.isdecimal() and re.search(r"\bretries\b", template.get("podSpecPatch", ""))
    attempts = range(min(int(limit), MAX_RETRIES) + 1 if varies else 1)
    return [_pod(template, workflow, {**scope, "retries": _attempt(n)}, n) for n in attempts]


def _attempt(number: int) -> Value:
    return Value("attempt", "attempt", str(number))


def _pod(template: Mapping[str, Any], workflow: Mapping[str, Any], scope: Scope, n: int) -> Pod:
    formulas = Formulas(template, scope)
    texts = filter(None, (workflow.get("podSpecPatch"), template.get("podSpecPatch")))
    patches = [Document(text, "the pod patch", scope) for text in texts]
    places = list(retry_places(template, scope))
    for key, text in (template.get("nodeSelector") or workflow.get("nodeSelector") or {}).items():
        if tags := [fill_tag(tag, scope, needed=True) for tag in split_tags(str(text))[1::2]]:
            places.append(Place(f"node selector {key}", None, Slot(("nodeSelector", key), tags)))
    for patch in patches:
        patch.require(lambda path: True)
        places += [_place(slot, patch) for slot in patch.slots()]
    formulas.check(places)

    spec = _base_spec(template, workflow, scope)
    for patch in patches:
        spec = _merge(spec, patch.data())
    if spec.get(CHECK_FIELD) == "":
        del spec[CHECK_FIELD]
    places = [place for place in places if place.slot.path != (CHECK_FIELD,)]
    sources = [*_sources(spec, places, formulas), *_template_sources(template, scope)]
    retries = substitute(template.get("retryStrategy"), scope)
    return Pod(template["name"], spec, attempt=n, sources=sources, retry_strategy=retries)


def _sources(spec: Mapping[str, Any], places: list[Place], formulas: Formulas) -> Iterator[Source]:
    """Where each size came from. On the way, each is respelled as it is stored."""
    by_label = {place.label: place for place in places}
    for label, holder, key in sizes_in(spec):
        place = by_label.pop(label, None)
        if place:
            holder[key] = place.as_stored(holder[key])
        yield Source(label, str(holder[key]), formulas.origin(place) if place else "literal")
    for place in by_label.values():
        yield Source(place.label, place.slot.text, formulas.origin(place))


def _base_spec(template: Mapping[str, Any], workflow: Mapping[str, Any], scope: Scope) -> Any:
    main = {"name": "main", **(template.get("container") or template["script"])}
    main.pop("source", None)
    sidecars, inits = (
        [_user_container(each, main) for each in template.get(key) or []]
        for key in ("sidecars", "initContainers")
    )
    mounts = [each.get("volumeMounts") or [] for each in (main, *sidecars, *inits)]
    mounted = {mount["name"] for each in mounts for mount in each}
    volumes = {v["name"]: v for owner in (workflow, template) for v in owner.get("volumes") or []}
    spec = {
        "containers": [main, *sidecars],
        "initContainers": inits,
        "volumes": [volume for name, volume in volumes.items() if name in mounted],
        "restartPolicy": "Never",
    }
    spec = substitute({key: value for key, value in spec.items() if value}, scope)
    spec["containers"][0].setdefault("resources", {})
    for key in _INHERITED:
        if value := template.get(key) or workflow.get(key):
            spec[key] = substitute(value, scope, needed=True)
    if seconds := substitute(template.get("activeDeadlineSeconds"), scope, needed=True):
        spec["activeDeadlineSeconds"] = int(seconds) if str(seconds).isdecimal() else seconds
    return spec


def _user_container(container: Mapping[str, Any], main: Mapping[str, Any]) -> dict[str, Any]:
    copy = dict(container)
    if copy.pop("mirrorVolumeMounts", False):
        own = copy.get("volumeMounts") or []
        names = {mount["name"] for mount in own}
        mirrored = [mount for mount in main.get("volumeMounts") or [] if mount["name"] not in names]
        copy["volumeMounts"] = own + mirrored
    return copy


def _merge(base: Any, patch: Any, key: str = "") -> Any:
    """Kubernetes' strategic merge, as far as a PodSpec's sizes and placement need it."""
    if isinstance(patch, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for name, value in patch.items():
            merged[name] = _merge(merged.get(name), value, name)
        return {name: value for name, value in merged.items() if value is not None}
    if isinstance(patch, list) and key in _MERGED_BY_NAME:
        by_name = {item["name"]: item for item in base or []}
        for item in patch:
            by_name[item["name"]] = _merge(by_name.get(item["name"]), item)
        return list(by_name.values())
    return patch


def sizes_in(spec: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """The label of each size in a pod, with the mapping and key that hold it."""
    for container in (each for key in _CONTAINER_LISTS for each in spec.get(key) or []):
        for section in ("requests", "limits"):
            sizes = (container.get("resources") or {}).get(section) or {}
            for resource in sizes:
                yield _label(resource, section, container.get("name", "main")), sizes, resource
    for volume in spec.get("volumes") or []:
        if "sizeLimit" in (volume.get("emptyDir") or {}):
            yield volume_field(volume["name"]).label, volume["emptyDir"], "sizeLimit"
        if "storage" in (requests := claim_requests(volume)):
            yield claim_field(volume["name"]).label, requests, "storage"
    for key in spec.get("nodeSelector") or {}:
        yield f"node selector {key}", spec["nodeSelector"], key
    if "activeDeadlineSeconds" in spec:
        yield "timeout", spec, "activeDeadlineSeconds"


def _label(resource: str, section: str, container: str) -> str:
    return f"{resource} {section[:-1]}" + ("" if container == "main" else f" of {container}")


def _place(slot: Slot, patch: Document) -> Place:
    match slot.path:
        case (group, i, "resources", section, resource) if group in _CONTAINER_LISTS:
            container = patch.name_at((group, i))
            with suppress(ResourceError):
                field = resource_field(resource, section, container)
                return Place(field.label, field, slot)
            return Place(_label(resource, section, container), None, slot)
        case ("volumes", i, "emptyDir", "sizeLimit"):
            field = volume_field(patch.name_at(("volumes", i)))
        case ("volumes", i, "ephemeral", *_, "requests", "storage"):
            field = claim_field(patch.name_at(("volumes", i)))
        case ("activeDeadlineSeconds",):
            field = whole_field("timeout", least=1)
        case ("nodeSelector", key):
            return Place(f"node selector {key}", None, slot)
        case _:
            return Place(".".join(map(str, slot.path)), None, slot)
    return Place(field.label, field, slot)


def retry_places(template: Mapping[str, Any], scope: Scope) -> Iterator[Place]:
    strategy = template.get("retryStrategy") or {}
    for key, text in {**strategy, **(strategy.get("backoff") or {})}.items():
        if key in _RETRY_LABELS and (tags := split_tags(str(text))[1::2]):
            label = _RETRY_LABELS[key]
            field = whole_field(label) if key in ("limit", "factor") else None
            filled = [fill_tag(tag, scope, needed=True) for tag in tags]
            yield Place(label, field, Slot(("retryStrategy", key), filled))


def _template_sources(template: Mapping[str, Any], scope: Scope) -> Iterator[Source]:
    """Run-time text in tolerations and affinity, which stays in the template."""
    for key, label in (("tolerations", "toleration"), ("affinity", "affinity")):
        for tag in re.findall(r"\{\{(inputs\.[^{}]+)\}\}", str(template.get(key, ""))):
            yield Source(label, scope[tag].read(), scope[tag].origin)
