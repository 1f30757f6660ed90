"""What a resource template would create."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.argo.manifests import field_at
from kfp_resources.plan.formulas import Formulas, Place
from kfp_resources.plan.model import Object, Source, Workers
from kfp_resources.plan.pods import retry_places
from kfp_resources.plan.rendering import Document
from kfp_resources.plan.scope import Scope
from kfp_resources.sizing.errors import ResourceError, quote
from kfp_resources.sizing.fields import whole_field


def object_of(template: Mapping[str, Any], scope: Scope) -> Object:
    resource = template["resource"]
    document = Document(resource.get("manifest", ""), "the manifest", scope)
    document.require(lambda path: field_at("", path) is not None)
    places = list(retry_places(template, scope))
    for slot in document.slots():
        if field := field_at("", slot.path):
            places.append(Place(field.label, field, slot))
    formulas = Formulas(template, scope)
    # A count that the manifest takes as text, such as a variable's value, has a guard too.
    texts = [slot for slot in document.slots() if not field_at("", slot.path)]
    formulas.check([*places, *(Place("count", whole_field("count", 1), slot) for slot in texts)])
    manifest = document.data()
    if not isinstance(manifest, dict):
        raise ResourceError(f"the manifest is {quote(manifest)}", "It must be a Kubernetes object")
    sources = [_source(place, manifest, formulas) for place in places]
    if manifest.get("kind") == "PersistentVolumeClaim" and not any(p.field for p in places):
        requests = ((manifest.get("spec") or {}).get("resources") or {}).get("requests") or {}
        sources += (Source(f"{k} request", str(v), "literal") for k, v in requests.items())
    workers = list(_workers(manifest, str(manifest.get("kind")), 1))
    action = resource.get("action", "create")
    return Object(template["name"], manifest, sources=sources, pods=workers, action=action)


def _source(place: Place, manifest: Any, formulas: Formulas) -> Source:
    *parents, key = place.slot.path
    if not place.field or parents == ["retryStrategy"]:
        return Source(place.label, place.slot.text, formulas.origin(place))
    holder = manifest
    for parent in parents:
        holder = holder[parent]
    holder[key] = place.as_stored(holder[key])
    label = f"{key} {parents[-1][:-1]}" if parents[-1:] in (["limits"], ["requests"]) else key
    return Source(label, str(holder[key]), formulas.origin(place))


def _workers(value: Any, name: str, replicas: int | str) -> Iterator[Workers]:
    """The pod templates in an object, each with the counts around it multiplied up."""
    if isinstance(value, list):
        for item in value:
            yield from _workers(item, name, replicas)
    elif isinstance(value, dict):
        if isinstance(value.get("containers"), list):
            yield Workers(name, replicas, value)
            return
        count = value.get("replicas", value.get("parallelism", 1))
        if isinstance(replicas, int):
            replicas = replicas * count if isinstance(count, int) else str(count)
        for item in value.values():
            yield from _workers(item, str(value.get("name", name)), replicas)
