"""The pods that Argo would make of a step with a container."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.package import argo_launcher
from kfp_resources.package.argo_graph import INPUT
from kfp_resources.package.argo_slots import ArgumentSlot
from kfp_resources.package.argo_step import Step
from kfp_resources.package.manifests import dig, leaves, merged
from kfp_resources.plan.argo.steps import PlannedStep, source_of
from kfp_resources.plan.argo.tags import Document, substitute, tags_by_path
from kfp_resources.plan.model import Caution, Pod, Source
from kfp_resources.plan.values import (
    RETRY_COUNT,
    WHOLE_PATCH,
    Json,
    Scope,
    Setting,
    is_unknown,
    known_texts,
    present,
    settings_in,
    unknown,
)
from kfp_resources.sizes.learnt import shortfall
from kfp_resources.sizes.mark import MAX_RETRIES, PRODUCT_LABEL

_PROGRAM = ("containers", "initContainers", "volumes")  # No step is run for a value in these.
_HOLDERS_OF_SIZES = ("containers", "initContainers", "resources", "limits", "requests")
# Fields of the pod that a template has, and falls back to the workflow's for.
_INHERITED = (
    *("nodeSelector", "tolerations", "affinity", "serviceAccountName", "priorityClassName"),
    *("schedulerName", "securityContext", "imagePullSecrets", "dnsConfig", "hostAliases"),
)


class PodStep(PlannedStep):
    """A step with a container.

    Args:
        workflow: The workflow's ``spec``.
    """

    def __init__(self, step: Step, workflow: Json) -> None:
        super().__init__(step)
        template = self.template
        self._spec = _containers_and_volumes(template, workflow) | _placement(template, workflow)
        self._metadata = [
            (dig(workflow, "podMetadata", part) or {}) | (dig(template, "metadata", part) or {})
            for part in ("labels", "annotations")
        ]
        self._launcher_ports = argo_launcher.runtime_info(template.get("container") or {})
        own = template.get("podSpecPatch") or (json.dumps(step.patch) if step.patch else "")
        texts = [text for text in (workflow.get("podSpecPatch"), own) if text]
        self._documents = [Document(text, "the pod patch") for text in texts]
        self._tagged, self._patch = list(self._tagged_settings()), self._layout.patch
        if not any("{{" in text for text in texts):  # Then no value can change how they merge.
            patches = [*(each.outline for each in self._documents), self._patch]
            self._spec, self._documents, self._patch = reduce(merged, patches, self._spec), [], {}
        self._others = list(self._other_decisions())
        self._notes = {
            place.field(container.name).label: note
            for container in step.containers
            for place, note in container.given.notes.items()
        }
        self._strategy = step.kill_retries or template.get("retryStrategy")
        limit = str(dig(self._strategy, "limit"))
        varies = step.kill_retries or re.search(r"\bretries\b", step.patch_text)
        self._attempts = min(int(limit), MAX_RETRIES) + 1 if varies and limit.isdecimal() else 1

    def _tagged_settings(self) -> Iterator[tuple[Setting, Sequence[str]]]:
        """Each setting that has tags, and each other field of a patch that has."""
        keys = ("nodeSelector", "activeDeadlineSeconds")
        own = {key: self._spec[key] for key in keys if key in self._spec}
        for part in (own, *(each.outline for each in self._documents), self._layout.patch):
            if (tags := tags_by_path(part)) and not _has_text_for_sizes(part):
                known = {path: setting for setting, path, _ in settings_in(part)}
                for path in tags:
                    yield known.get(path) or Setting(".".join(map(str, path))), tags[path]

    def _other_decisions(self) -> Iterator[tuple[Setting, Sequence[str]]]:
        for name, slot in self._layout.slots.items():
            if slot is self._layout.gpu_type or isinstance(slot, ArgumentSlot):
                yield Setting(slot.label.replace("gpu_type", "gpu type")), [name]
        for key, label in (("tolerations", "toleration"), ("affinity", "affinity")):
            for tag in re.findall(r"\{\{(inputs\.[^{}]+)\}\}", str(self.template.get(key))):
                yield Setting(label), [tag]

    def create(self, inputs: Scope) -> Iterator[Pod | Caution]:
        """One pod for each attempt, where attempts differ."""
        yield from [self._pod(self.scope(inputs, n), n) for n in range(self._attempts)]
        if self._step.given.need is not None:
            texts = {name.removeprefix(INPUT): x for name, x in known_texts(inputs).items()}
            if message := shortfall(self._step.given, texts):
                yield Caution(message, field="memory")

    def _pod(self, scope: Scope, attempt: int) -> Pod:
        self._refuse_broken_patch(scope)
        spec = {k: substitute(x, scope, k not in _PROGRAM) for k, x in self._spec.items()}
        self._refuse_mistyped_inputs(spec["containers"][0])
        unknown_patches = []
        for document in self._documents:
            if _has_text_for_sizes(data := document.read(scope)) and is_unknown(data):
                unknown_patches = [Source(WHOLE_PATCH, unknown("its pod patch"), "its pod patch")]
            else:
                spec = merged(spec, data)
        spec = merged(spec, substitute(self._patch, scope, needed=True))
        type_labels = self._add_gpu_type(spec, scope)
        pod = Pod(self._step.name, spec, attempt=attempt)
        pod.sources = [*self._sources(spec, scope, type_labels), *unknown_patches]
        pod.retry_strategy = substitute(self._strategy, scope)
        pod.labels, pod.annotations = (dict(_filled(each, scope)) for each in self._metadata)
        if self._step.kill_retries:
            reruns = self.template.get("retryStrategy")
            if reruns and all(each.setting != RETRY_COUNT for each in pod.sources):
                pod.sources.append(Source(RETRY_COUNT, str(reruns.get("limit", "no limit"))))
            pod.note_growth(self._step.given)
        return pod

    def _refuse_mistyped_inputs(self, main: Json) -> None:
        for name, port in self._launcher_ports.get("inputParameters", {}).items():
            word = next((x for x in main["command"] if x.startswith(f"{name}=")), None)
            if word and not is_unknown(word):
                argo_launcher.check_value(word.partition("=")[2], port["type"], f"input {name}")

    def _refuse_broken_patch(self, scope: Scope) -> None:
        """A value with no guard reaches the patch as raw text."""
        if self._step.has_guards or self._step.is_guarded or not self._layout.patch:
            return
        if any(re.search(r'["\\\x00-\x1f]', scope[name].read()) for name in self._layout.slots):
            Document(self._step.patch_text, "the pod patch").read(scope)

    def _add_gpu_type(self, spec: dict[str, Any], scope: Scope) -> Collection[str]:
        """Adds what a run-time GPU type asks for, and returns its labels."""
        if (slot := self._layout.gpu_type) is None:
            return ()
        [name] = (scope[key].read() for key, each in self._layout.slots.items() if each is slot)
        if not name or is_unknown(name):
            return ()
        labels, tolerations = slot.types.get(name, ({PRODUCT_LABEL: name}, ()))
        spec |= present(
            nodeSelector={**spec.get("nodeSelector", {}), **labels},
            tolerations=[*spec.get("tolerations", ()), *tolerations],
        )
        return labels

    def _sources(self, spec: Json, scope: Scope, type_labels: Collection[str]) -> Iterator[Source]:
        """Where each of a pod's settings came from, and then whatever else the run decides."""
        # A label has a tag where the run names a device or a node label.
        tagged = {substitute(setting.label, scope): tags for setting, tags in self._tagged}
        for setting, path, value in settings_in(spec):
            if setting.label in tagged:
                source = source_of(setting, tagged.pop(setting.label), scope, value)
            elif path[0] == "nodeSelector" and path[1] in type_labels:
                source = Source(setting, str(value), "gpu type")
            else:
                source = Source(setting, str(value))
            source.add_note(self._notes.get(setting.label))
            yield source
        rest = [(Setting(label), tags) for label, tags in tagged.items()]
        for setting, tags in (*self._retries, *rest, *self._others):
            yield source_of(setting, tags, scope)


def _filled(metadata: Json, scope: Scope) -> Iterator[tuple[str, str]]:
    """Argo has variables that a plan lacks, such as the node's name. Those are left out."""
    for key, value in metadata.items():
        if "{{" in key or "{{" in str(value):
            with suppress(ResourceError):
                key, value = substitute([key, value], scope)
        if "{{" not in key and "{{" not in str(value):
            yield key, value


def _has_text_for_sizes(patch: object) -> bool:
    """Whether one value stands for the whole patch, or for a mapping of sizes in it."""
    paths = (path for path, value in leaves(patch) if isinstance(value, str))
    return any(not path or path[-1] in _HOLDERS_OF_SIZES for path in paths)


def _containers_and_volumes(template: Json, workflow: Json) -> dict[str, Any]:
    main = {**(template.get("container") or template["script"]), "name": "main"}
    main.pop("source", None)
    main.setdefault("resources", {})
    sidecars, inits = (
        [_user_container(each, main) for each in template.get(key) or []]
        for key in ("sidecars", "initContainers")
    )
    mounts = [each.get("volumeMounts") or [] for each in (main, *sidecars, *inits)]
    mounted = {mount["name"] for each in mounts for mount in each}
    volumes = {v["name"]: v for owner in (workflow, template) for v in owner.get("volumes") or []}
    used = [volume for name, volume in volumes.items() if name in mounted]
    parts = present(containers=[main, *sidecars], initContainers=inits, volumes=used)
    return parts | {"restartPolicy": "Never"}


def _placement(template: Json, workflow: Json) -> dict[str, Any]:
    fields = {key: template.get(key) or workflow.get(key) for key in _INHERITED}
    seconds = template.get("activeDeadlineSeconds")
    fields["activeDeadlineSeconds"] = int(str(seconds)) if str(seconds).isdecimal() else seconds
    return present(**fields)


def _user_container(container: Json, main: Json) -> dict[str, Any]:
    copy = dict(container)
    if copy.pop("mirrorVolumeMounts", False):
        own = copy.get("volumeMounts") or []
        names = {mount["name"] for mount in own}
        mirrored = [mount for mount in main.get("volumeMounts") or [] if mount["name"] not in names]
        copy["volumeMounts"] = own + mirrored
    return copy
