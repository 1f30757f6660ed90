"""What a step would create: its pods or its object, with its marks evaluated on its inputs.

All that does not depend on the inputs is worked out once, since a loop may call a step many times.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package import argo_launcher
from kfp_resources.package.argo_graph import INPUT
from kfp_resources.package.argo_layout import Layout
from kfp_resources.package.argo_slots import ArgumentSlot, GrowingSlot, Slot, spots
from kfp_resources.package.argo_step import Step
from kfp_resources.package.manifests import Path, dig, field_at, leaves, merged
from kfp_resources.plan.argo.tags import (
    Document,
    Filler,
    Integer,
    filler,
    look_up,
    resolve,
    split_tags,
    substitute,
    tags_by_path,
)
from kfp_resources.plan.model import Object, Pod, Source, Workers
from kfp_resources.plan.values import (
    CLAIM_SIZE,
    CONTAINER_LISTS,
    WHOLE_PATCH,
    Json,
    Scope,
    Setting,
    Value,
    describe,
    is_unknown,
    join,
    present,
    resource_setting,
    settings_in,
    unknown,
)
from kfp_resources.sizes import learnt
from kfp_resources.sizes.kubernetes import Field, parse_quantity, whole_field
from kfp_resources.sizes.mark import MAX_RETRIES, PRODUCT_LABEL
from kfp_resources.sizes.text import Ref

_RETRY_COUNT = Setting("retry count", whole_field("retry count"))
_UNKNOWN_PATCH = Source(WHOLE_PATCH, unknown("its pod patch"), "its pod patch")
_HOLDERS = {(), *((key,) for key in (*CONTAINER_LISTS, "resources", "limits", "requests"))}
# Fields of the pod that a template has, and falls back to the workflow's for.
_INHERITED = (
    *("nodeSelector", "tolerations", "affinity", "serviceAccountName", "priorityClassName"),
    *("schedulerName", "securityContext", "imagePullSecrets", "dnsConfig", "hostAliases"),
)


class Refused(Exception):
    """Guards would end the step before it has a pod. Its arguments are their errors."""


@dataclass
class _Result(Value):
    """What a slot comes to.

    Attributes:
        written: How its author wrote it; empty for a literal.
        branches: Those that its choices took.
        growth: What retries have done to it.
    """

    written: str = ""
    branches: Sequence[str] = ()
    growth: str = ""

    @property
    def origin(self) -> str:
        return self.written


class _Evaluator:
    """Works out one slot from a step's inputs."""

    def __init__(self, slot: Slot, step: Step) -> None:
        self.slot = slot
        self._is_checked = step.is_guarded or slot.needs_guard
        self._memory_ceiling = step.given.ceiling.get("memory")
        self._names = list(dict.fromkeys(ref.name for ref in slot.refs))
        self._formula = slot.formula.with_refs(lambda ref: replace(ref, label=""))
        parts = slot.formula.text.parts
        self._is_one_value = slot.is_as_given and len(parts) == 1 and isinstance(parts[0], Ref)
        self._last: tuple[object, _Result] | None = None

    def evaluate(self, scope: Scope, attempt: int) -> _Result:
        operands = {name: look_up(INPUT + name, scope) for name in self._names}
        texts = {name: value.read(needed=True) for name, value in operands.items()}
        key = attempt, texts, [value.origin for value in operands.values()]
        if self._last is None or self._last[0] != key:  # Most rounds of a loop repeat most sizes.
            self._last = key, self._result(operands, texts, attempt)
        return self._last[1]

    def _result(self, operands: Scope, texts: Mapping[str, str], attempt: int) -> _Result:
        slot = self.slot
        result = _Result("expression", slot.label, written=self._written(operands))
        if not self._is_checked:
            parts = slot.formula.text.parts
            result.text = join(x if isinstance(x, str) else texts[x.name] for x in parts)
        else:
            known = {name: text for name, text in texts.items() if not is_unknown(text)}
            try:
                result.text = slot.resolve(known, attempt)
                result.branches = list(slot.meaning.branches(known))
            except ResourceError as error:
                result.text = self._missing(error, texts)
                if result.text is None:
                    error.problem += f" (from {', '.join(x.origin for x in operands.values())})"
                    error.field = error.field or slot.label
                    raise
            result.growth = self._growth(result.text, attempt)
        if slot.is_bare and result.text.isdecimal():
            result.text = Integer(result.text)
        return result

    def _missing(self, error: ResourceError, texts: Mapping[str, str]) -> str | None:
        """The unknown value that stopped an evaluation. One in another branch does not count."""
        pending = [ref for ref in self.slot.refs if is_unknown(texts[ref.name])]
        return next(
            (texts[x.name] for x in pending if f"{x} has no value yet" in error.problem), None
        )

    def _written(self, operands: Scope) -> str:
        if self._is_one_value or not self._is_checked or not operands:
            return ", ".join(dict.fromkeys(value.origin for value in operands.values()))
        return describe(self._formula, operands)

    def _growth(self, size: str, attempt: int) -> str:
        if not attempt or not isinstance(self.slot, GrowingSlot):
            return ""
        is_capped = self._memory_ceiling and parse_quantity(size) == self._memory_ceiling
        bound = ", up to the policy's ceiling" if is_capped else ""
        return f"grown by on_oom after kill {attempt}{bound}"


class PlannedStep:
    """A step of a lifted workflow, ready for any number of calls.

    Attributes:
        template: Its template, with a tag for each slot.
        has_run_time_size: Whether the run decides any of its sizes or its placement.
    """

    def __init__(self, step: Step) -> None:
        if not step.is_escaped:
            step.manifest = None  # Its tags are replaced as text.
        self._step, self._layout = step, Layout(step)
        self.template = template = step.template
        self._evaluators = {name: _Evaluator(x, step) for name, x in self._layout.slots.items()}
        # The parts of its own retry strategy that the run decides.
        self._retries = [
            (Setting(spot.label, spot.accepts if isinstance(spot.accepts, Field) else None), tags)
            for spot in spots({"retryStrategy": template.get("retryStrategy")})
            if (tags := split_tags(str(spot.holder[spot.key]))[1::2])
        ]
        keys = ("podSpecPatch", "tolerations", "affinity", "resource")
        others = [step.patch, *map(template.get, keys)]
        has_operands = any(slot.refs for slot in self._layout.slots.values())
        self.has_run_time_size = has_operands or "inputs.parameters" in str(others)

    def scope(self, inputs: Scope, attempt: int = 0) -> Scope:
        """A step's inputs, and what each slot comes to. Raises `Refused` as its guards would."""
        scope = {**inputs, "retries": Value("constant", "retries", str(attempt))}
        errors: dict[str, ResourceError] = {}
        for name, each in self._evaluators.items():
            try:
                scope[name] = each.evaluate(inputs, attempt)
            except ResourceError as error:
                errors.setdefault(str(error), error)
                continue
            if isinstance(each.slot, ArgumentSlot):
                scope[INPUT + each.slot.name] = scope[name]
        if errors:
            raise Refused(*errors.values())
        return scope

    def shortfall(self, inputs: Scope) -> str | None:
        """A warning if past runs suggest that the step needs more memory than its limit."""
        mark = self._step.given
        if mark.need is None:
            return None
        texts = {ref.name: look_up(INPUT + ref.name, inputs).read() for ref in mark.refs()}
        return learnt.shortfall(mark, {k: v for k, v in texts.items() if not is_unknown(v)})

    def _retry_sources(self, scope: Scope) -> list[Source]:
        return [_source(setting, tags, scope) for setting, tags in self._retries]


class PodStep(PlannedStep):
    """A step with a container.

    Args:
        workflow: The workflow's ``spec``.
    """

    def __init__(self, step: Step, workflow: Json) -> None:
        super().__init__(step)
        template, layout = self.template, self._layout
        self._containers = filler(_containers_and_volumes(template, workflow))
        self._launcher_ports = argo_launcher.runtime_info(template.get("container") or {})
        placement = _placement(template, workflow)
        self._placement = filler(placement, needed=True)
        own = template.get("podSpecPatch") or (step.patch and json.dumps(step.patch))
        texts = [text for text in (workflow.get("podSpecPatch"), own) if text]
        self._documents = [Document(text, "the pod patch", lambda path: True) for text in texts]
        self._patch = filler(layout.patch, needed=True)
        selector = present(nodeSelector=placement.get("nodeSelector"))
        deadline = present(activeDeadlineSeconds=template.get("activeDeadlineSeconds"))
        outlines = [selector, deadline, *(each.outline for each in self._documents), layout.patch]
        self._tagged = [_Tagged(each) for each in outlines if not _has_text_for_sizes(each)]
        strategy = step.kill_retries or template.get("retryStrategy")
        self._strategy = filler(strategy)
        self._metadata = [_Metadata(part, template, workflow) for part in ("labels", "annotations")]
        self._notes = {
            place.field(container.name).label: note
            for container in step.containers
            for place, note in container.given.notes.items()
        }
        self._placed_by = [
            (Setting(label), tag)
            for key, label in (("tolerations", "toleration"), ("affinity", "affinity"))
            for tag in re.findall(r"\{\{(inputs\.[^{}]+)\}\}", str(template.get(key, "")))
        ]
        limit = str(dig(strategy, "limit"))
        varies = step.kill_retries or re.search(r"\bretries\b", step.patch_text)
        self._attempts = min(int(limit), MAX_RETRIES) + 1 if varies and limit.isdecimal() else 1

    def create(self, inputs: Scope) -> list[Pod]:
        """One pod for each attempt, where attempts differ."""
        return [self._pod(self.scope(inputs, n), n) for n in range(self._attempts)]

    def _pod(self, scope: Scope, attempt: int) -> Pod:
        self._refuse_broken_patch(scope)
        spec = self._containers(scope) | self._placement(scope)
        self._refuse_mistyped_inputs(spec["containers"][0])
        unknown_patches = []
        for document in self._documents:
            if _has_text_for_sizes(data := document.read(scope)) and is_unknown(data):
                unknown_patches.append(_UNKNOWN_PATCH)
            else:
                spec = merged(spec, data)
        spec = merged(spec, self._patch(scope))
        type_labels = self._add_gpu_type(spec, scope)
        sources = [*self._sources(spec, scope, type_labels), *unknown_patches]
        pod = Pod(self._step.name, spec, attempt=attempt, sources=self._with_reruns(sources))
        pod.retry_strategy = self._strategy(scope)
        pod.labels, pod.annotations = (each.fill(scope) for each in self._metadata)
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
        if any(re.search(r'["\\\x00-\x1f]', scope[name].read()) for name in self._evaluators):
            Document(self._step.patch_text, "the pod patch", lambda path: True).read(scope)

    def _add_gpu_type(self, spec: dict[str, Any], scope: Scope) -> Iterable[str]:
        """Adds what a run-time GPU type asks for, and returns its labels."""
        for variable, slot in self._layout.slots.items():
            if slot is not self._layout.gpu_type:
                continue
            name = scope[variable].read()
            if not name or is_unknown(name):
                break
            labels, tolerations = self._layout.gpu_type.types.get(name, ({PRODUCT_LABEL: name}, ()))
            if labels:
                spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **labels}
            if tolerations:
                spec["tolerations"] = [*spec.get("tolerations", ()), *tolerations]
            return labels
        return ()

    def _sources(self, spec: Json, scope: Scope, type_labels: Iterable[str]) -> Iterator[Source]:
        """Where each of a pod's settings came from, and then whatever else the run decides."""
        pending = {x.label: (x, tags) for each in self._tagged for x, tags in each.settings(scope)}
        for setting, path in settings_in(spec):
            value, note = dig(spec, *path), self._notes.get(setting.label, "")
            if setting.label in pending:
                yield _source(setting, pending.pop(setting.label)[1], scope, str(value), note)
            elif path[0] == "nodeSelector" and path[1] in type_labels:
                yield Source(setting, str(value), "gpu type")
            else:
                yield Source(setting, str(value), note or "literal")
        yield from self._retry_sources(scope)
        yield from (_source(setting, tags, scope) for setting, tags in pending.values())
        for name, slot in self._layout.slots.items():
            if slot is self._layout.gpu_type or isinstance(slot, ArgumentSlot):
                yield _source(Setting(slot.label.replace("gpu_type", "gpu type")), [name], scope)
        yield from (_source(setting, [tag], scope) for setting, tag in self._placed_by)

    def _with_reruns(self, sources: list[Source]) -> list[Source]:
        """Says what an attempt gets after a failure that is not a kill."""
        reruns = self.template.get("retryStrategy")
        if reruns and self._step.kill_retries:
            count = next((each for each in sources if each.setting == _RETRY_COUNT), None)
            if count is None:
                sources.append(count := Source(_RETRY_COUNT, str(reruns.get("limit", "no limit"))))
            count.origin += "; these retries start again from the first size"
        return sources


class ResourceStep(PlannedStep):
    """A step that creates or changes an object."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._resource, outline = self.template["resource"], step.manifest
        self._manifest: Filler = filler(outline)
        if outline is None:
            text = self._resource.get("manifest", "")
            document = Document(text, "the manifest", partial(field_at, ""))
            self._manifest, outline = document.read, document.outline
        sizes = ((_manifest_setting(path), path, x) for path, x in tags_by_path(outline).items())
        self._sizes = [(setting, path, tags) for setting, path, tags in sizes if setting]

    def create(self, inputs: Scope) -> list[Object]:
        """The object, with the pods that would come of it."""
        scope = self.scope(inputs)
        manifest = self._manifest(scope)
        if not isinstance(manifest, dict):
            problem = f"the manifest is {quote(manifest)}"
            raise ResourceError(problem, "It must be a Kubernetes object")
        sources = self._retry_sources(scope)
        sources += [_source(x, tags, scope, str(dig(manifest, *at))) for x, at, tags in self._sizes]
        is_claim = manifest.get("kind") == "PersistentVolumeClaim"
        size = is_claim and dig(manifest, *CLAIM_SIZE)
        if size and not any(path == CLAIM_SIZE for _, path, _ in self._sizes):
            setting = _manifest_setting(CLAIM_SIZE)
            sources += [Source(setting, str(size))] if setting else []
        made = Object(self._step.name, manifest, sources=sources)
        made.pods = list(_workers(manifest, str(manifest.get("kind")), 1))
        made.action = self._resource.get("action", "create")
        made.is_awaited = "successCondition" in self._resource
        return [made]


class _Tagged:
    """The settings that have tags in part of a PodSpec."""

    def __init__(self, outline: Json) -> None:
        self._outline, self._tags = outline, tags_by_path(outline)
        has_run_time_key = any("{{" in str(path) for path in self._tags)
        self._settings = None if has_run_time_key else self._find(outline, self._tags)

    def settings(self, scope: Scope) -> list[tuple[Setting, list[str]]]:
        if self._settings is not None:
            return self._settings
        tags = {tuple(substitute(list(path), scope)): x for path, x in self._tags.items()}
        return self._find(substitute(self._outline, scope), tags)

    @staticmethod
    def _find(spec: Json, tags: Mapping[Path, list[str]]) -> list[tuple[Setting, list[str]]]:
        known = {path: setting for setting, path in settings_in(spec)} if tags else {}
        return [(known.get(at) or Setting(".".join(map(str, at))), x) for at, x in tags.items()]


class _Metadata:
    """A pod's labels or annotations."""

    def __init__(self, part: str, template: Json, workflow: Json) -> None:
        given = (dig(workflow, "podMetadata", part) or {}) | (dig(template, "metadata", part) or {})
        self._fixed = {key: value for key, value in given.items() if "{{" not in f"{key}{value}"}
        self._tagged = [filler([k, v]) for k, v in given.items() if k not in self._fixed]

    def fill(self, scope: Scope) -> dict[str, str]:
        """Argo has variables that a plan lacks, such as the node's name. Those are left out."""
        filled = dict(self._fixed)
        for entry in self._tagged:
            with suppress(ResourceError):
                key, value = entry(scope)
                if "{{" not in str(value):
                    filled[key] = value
        return filled


def _source(
    setting: Setting, tags: Sequence[str], scope: Scope, value: str | None = None, note: str = ""
) -> Source:
    """Where a setting's value came from. By default the value is what its tags came to."""
    values = [scope[tag.strip()] for tag in tags if tag.strip() in scope]
    origins = [each.origin for each in values] + ["expression" for x in tags if x.startswith("=")]
    results = [each for each in values if isinstance(each, _Result)]
    remarks = [note]
    if not note.startswith(learnt.NOTE):  # That says it better than the formula would.
        remarks.append(", ".join(dict.fromkeys(filter(None, origins))))
        remarks += [branch for each in results for branch in each.branches]
    remarks += [each.growth for each in results]
    if value is None:
        value = join(resolve(tag, scope) for tag in tags)
    return Source(setting, value, "; ".join(dict.fromkeys(filter(None, remarks))) or "literal")


def _has_text_for_sizes(patch: object) -> bool:
    """Whether one value stands for the whole patch, or for a mapping of sizes in it."""
    return any(isinstance(value, str) and path[-1:] in _HOLDERS for path, value in leaves(patch))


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


def _manifest_setting(path: Path) -> Setting | None:
    if (field := field_at("", path)) is None:
        return None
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
