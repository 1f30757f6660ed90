"""What a resource template would create."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.manifests import Path, field_at
from kfp_resources.plan.argo.documents import Document
from kfp_resources.plan.argo.guards import Guards, RunTimeSetting, retry_settings
from kfp_resources.plan.model import Object, Source, Workers
from kfp_resources.plan.values import CLAIM_SIZE, Json, Scope, Setting, dig, resource_setting
from kfp_resources.sizes.kubernetes import whole_field

# A count that the manifest takes as text, such as a variable's value, has a guard too.
_COUNT_AS_TEXT = Setting("count", whole_field("count", 1))


def object_of(template: Json, scope: Scope) -> Object:
    """The object, with the pods that would come of it."""
    resource, guards = template["resource"], Guards(template, scope)
    document = Document(resource.get("manifest", ""), "the manifest", scope, partial(field_at, ""))
    retries = list(retry_settings(template, scope))
    tagged = [RunTimeSetting(_setting(path), path, tags) for path, tags in document.tags.items()]
    guards.check([*retries, *tagged])
    manifest = document.data()
    if not isinstance(manifest, dict):
        raise ResourceError(f"the manifest is {quote(manifest)}", "It must be a Kubernetes object")
    sizes = [each for each in tagged if each.setting is not _COUNT_AS_TEXT]
    sources = [*map(guards.source, retries), *(guards.source(s, s.store(manifest)) for s in sizes)]
    is_claim = manifest.get("kind") == "PersistentVolumeClaim"
    if is_claim and CLAIM_SIZE not in document.tags and (size := dig(manifest, *CLAIM_SIZE)):
        sources.append(Source(_setting(CLAIM_SIZE), str(size)))
    workers = list(_workers(manifest, str(manifest.get("kind")), 1))
    action = resource.get("action", "create")
    made = Object(template["name"], manifest, sources=sources, pods=workers, action=action)
    made.is_awaited = "successCondition" in resource
    return made


def _setting(path: Path) -> Setting:
    if (field := field_at("", path)) is None:
        return _COUNT_AS_TEXT
    if path[-2:-1] in (("limits",), ("requests",)):
        return replace(resource_setting(path[-1], path[-2]), accepts=field)
    return Setting(path[-1], field)


def _workers(value: object, name: str, replicas: int | str) -> Iterator[Workers]:
    """The pod templates in an object, each with the counts around it multiplied up."""
    if isinstance(value, list):
        for item in value:
            yield from _workers(item, name, replicas)
    elif isinstance(value, dict):
        spec = value["spec"] if isinstance(value.get("spec"), dict) else {}
        if isinstance(spec.get("containers"), list):
            yield Workers(name, replicas, spec, metadata=value.get("metadata") or {})
            return
        if isinstance(value.get("containers"), list):
            yield Workers(name, replicas, value)
            return
        count = value.get("replicas", value.get("parallelism", 1))
        if isinstance(replicas, int):
            replicas = replicas * count if isinstance(count, int) else str(count)
        for item in value.values():
            yield from _workers(item, str(value.get("name", name)), replicas)
