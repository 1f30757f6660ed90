"""The pods of a container template."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.plan.argo.documents import Document
from kfp_resources.plan.argo.guards import RETRY_COUNT, Guards, RunTimeSetting, retry_settings
from kfp_resources.plan.argo.tags import substitute
from kfp_resources.plan.model import Pod, Source
from kfp_resources.plan.values import (
    CONTAINER_LISTS,
    WHOLE_PATCH,
    Json,
    Scope,
    Setting,
    Value,
    dig,
    is_unknown,
    leaves,
    present,
    settings_in,
    unknown,
)
from kfp_resources.sizes.mark import MAX_RETRIES

# Where the compiler's first release put the reasons for its guards' refusals.
_REASONS_FIELD = "subdomain"
_MERGED_BY_NAME = (*CONTAINER_LISTS, "volumes", "env")
_HOLDERS = {(), *((key,) for key in (*CONTAINER_LISTS, "resources", "limits", "requests"))}
# Fields of the pod that a template has, and falls back to the workflow's for.
_INHERITED = (
    *("nodeSelector", "tolerations", "affinity", "serviceAccountName", "priorityClassName"),
    *("schedulerName", "securityContext", "imagePullSecrets", "dnsConfig", "hostAliases"),
)


def pods_of(template: Json, workflow: Json, scope: Scope, reruns: Json) -> Iterator[Pod]:
    """One pod for each attempt, where attempts differ.

    Args:
        workflow: The workflow's ``spec``.
        reruns: The step's own retry strategy, if growth has taken its place in the template.
    """
    limit = str(dig(template, "retryStrategy", "limit"))
    varies = limit.isdecimal() and re.search(r"\bretries\b", template.get("podSpecPatch", ""))
    for attempt in range(min(int(limit), MAX_RETRIES) + 1 if varies else 1):
        retries = Value("constant", "retries", str(attempt))
        yield _pod(template, workflow, {**scope, "retries": retries}, attempt, reruns)


def _pod(template: Json, workflow: Json, scope: Scope, attempt: int, reruns: Json) -> Pod:
    texts = filter(None, (workflow.get("podSpecPatch"), template.get("podSpecPatch")))
    patches = [Document(text, "the pod patch", scope, lambda path: True) for text in texts]
    run_time = list(retry_settings({"retryStrategy": reruns} if reruns else template, scope))
    selector = {"nodeSelector": template.get("nodeSelector") or workflow.get("nodeSelector")}
    for setting, path in settings_in(selector):
        run_time.append(RunTimeSetting.read(setting, path, dig(selector, *path), scope))
    for patch in patches:
        run_time += _patched_settings(patch)
    guards = Guards(template, scope)
    run_time += guards.labelled()
    guards.check(run_time)

    spec = _base_spec(template, workflow, scope)
    unknown_patches = []
    for patch in patches:
        if _has_text_for_sizes(data := patch.data()) and is_unknown(data):
            unknown_patches.append(Source(WHOLE_PATCH, unknown("its pod patch"), "its pod patch"))
        else:
            spec = _merge(spec, data)
    if spec.get(_REASONS_FIELD) == "":
        del spec[_REASONS_FIELD]
    sources = [*_sources(spec, run_time, guards), *_placement_sources(template, scope)]
    sources = _with_reruns([*sources, *unknown_patches], reruns)
    pod = Pod(template["name"], spec, attempt=attempt, sources=sources)
    pod.retry_strategy = substitute(template.get("retryStrategy"), scope)
    pod.labels, pod.annotations = (
        _metadata(part, template, workflow, scope) for part in ("labels", "annotations")
    )
    return pod


def _metadata(part: str, template: Json, workflow: Json, scope: Scope) -> dict[str, str]:
    """Argo has variables that a plan lacks, such as the node's name. Those entries are left out."""
    given = (dig(workflow, "podMetadata", part) or {}) | (dig(template, "metadata", part) or {})
    filled: dict[str, str] = {}
    for key, value in given.items():
        with suppress(ResourceError):
            filled |= substitute({key: value}, scope)
    return {key: value for key, value in filled.items() if "{{" not in str(value)}


def _has_text_for_sizes(patch: object) -> bool:
    """Whether one value stands for the whole patch, or for a mapping of sizes in it."""
    return any(isinstance(value, str) and path[-1:] in _HOLDERS for path, value in leaves(patch))


def _patched_settings(patch: Document) -> Iterator[RunTimeSetting]:
    if not isinstance(patch.outline(), dict) or _has_text_for_sizes(patch.outline()):
        return
    for tag in patch.tags.pop((_REASONS_FIELD,), []):
        if tag.is_guard:  # It repeats another guard, whose refusal we can explain at more length.
            tag.text = ""
    known = {path: setting for setting, path in settings_in(patch.outline())}
    for path, tags in patch.tags.items():
        yield RunTimeSetting(known.get(path) or Setting(".".join(map(str, path))), path, tags)


def _sources(spec: Json, run_time: list[RunTimeSetting], guards: Guards) -> Iterator[Source]:
    """Where each of a pod's settings came from. On the way, each is respelled as it is stored."""
    pending = {each.setting.label: each for each in run_time if each.tags}
    for setting, path in settings_in(spec):
        if each := pending.pop(setting.label, None):
            each.path = path  # Merging may have moved its container or volume in the list.
            yield guards.source(each, each.store(spec))
        else:
            yield guards.literal(setting, path, str(dig(spec, *path)))
    yield from map(guards.source, pending.values())


def _with_reruns(sources: list[Source], reruns: Json) -> list[Source]:
    """Says what an attempt gets after a failure that is not a kill."""
    if not reruns:
        return sources
    count = next((each for each in sources if each.setting is RETRY_COUNT), None)
    if count is None:
        sources.append(count := Source(RETRY_COUNT, str(reruns.get("limit", "no limit"))))
    count.origin += "; these retries start again from the first size"
    return sources


def _placement_sources(template: Json, scope: Scope) -> Iterator[Source]:
    """Run-time text in tolerations and affinity, which stays in the template."""
    for key, label in (("tolerations", "toleration"), ("affinity", "affinity")):
        for tag in re.findall(r"\{\{(inputs\.[^{}]+)\}\}", str(template.get(key, ""))):
            yield Source(Setting(label), scope[tag].read(), scope[tag].origin)


def _base_spec(template: Json, workflow: Json, scope: Scope) -> dict[str, Any]:
    main = {"name": "main", **(template.get("container") or template["script"])}
    main.pop("source", None)
    sidecars, inits = (
        [_user_container(each, main) for each in template.get(key) or []]
        for key in ("sidecars", "initContainers")
    )
    mounts = [each.get("volumeMounts") or [] for each in (main, *sidecars, *inits)]
    mounted = {mount["name"] for each in mounts for mount in each}
    volumes = {v["name"]: v for owner in (workflow, template) for v in owner.get("volumes") or []}
    used = [volume for name, volume in volumes.items() if name in mounted]
    parts = present(containers=[main, *sidecars], initContainers=inits, volumes=used)
    spec: dict[str, Any] = substitute(parts | {"restartPolicy": "Never"}, scope)
    spec["containers"][0].setdefault("resources", {})
    for key in _INHERITED:
        if value := template.get(key) or workflow.get(key):
            spec[key] = substitute(value, scope, needed=True)
    if seconds := substitute(template.get("activeDeadlineSeconds"), scope, needed=True):
        spec["activeDeadlineSeconds"] = int(seconds) if str(seconds).isdecimal() else seconds
    return spec


def _user_container(container: Json, main: Json) -> dict[str, Any]:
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
