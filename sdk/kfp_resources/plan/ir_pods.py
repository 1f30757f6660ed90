"""The pod that the driver would make of a container task, and what else such a task asks for."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.package.ir_graph import MARK_VARIABLE, PARAMETER, Node, parameter
from kfp_resources.package.ir_step import read_sizes, variables
from kfp_resources.plan.ir_values import STRING, Inputs, TypedValue, dangling, find
from kfp_resources.plan.model import CompilerFault, Object, Pod, Source, Workers
from kfp_resources.plan.values import (
    LITERAL,
    TIMEOUT,
    Json,
    Scope,
    Setting,
    dig,
    is_unknown,
    join,
    present,
    resource_setting,
    volume_settings,
)
from kfp_resources.pod.sizing_step import (
    CLAIM_FIELD,
    COUNT,
    CPU_AND_MEMORY,
    TYPE,
    as_text,
    empty_type,
    is_resource,
    key_of,
)
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, Field, parse_quantity, resource_field
from kfp_resources.sizes.mark import Place
from kfp_resources.sizes.text import Unknown

_RANDOM_NAME = "00000000-0000-0000-0000-000000000000"
_NO_ACCELERATOR = "drop it, and start the pod with no accelerator"


def pod_of(node: Node, notes: Mapping[str, str], inputs: Inputs, scope: Scope) -> Pod:
    """The pod, less KFP's launcher.

    Args:
        notes: Where a size came from if its author did not write it, by key.
        scope: The DAG around the task, from which kfp-kubernetes' settings read their values.
    """
    resources: dict[str, dict[str, str]] = {}
    container, settings, sources = node.container, node.settings, []
    for section, resource, source in _sizes(read_sizes(container), inputs):
        resources.setdefault(section, {})[resource] = source.value
        source.add_note(notes.get(key_of(Place(section, resource))))
        sources.append(source)
    if not PARAMETER.fullmatch(container["image"]):
        _read(Setting("image"), container["image"], inputs)  # Refuses text around a placeholder.
    env = variables(container).items()
    main = present(
        name="main",
        image=fill(container["image"], inputs),
        command=command_line(container.get("command", []), inputs),
        args=command_line(container.get("args", []), inputs),
        env=[{"name": name, "value": value} for name, value in env if name != MARK_VARIABLE],
    )
    main["resources"] = resources
    pod = Pod(node.name, {"containers": [main], "restartPolicy": "Never"}, sources=sources)
    pod.labels = dig(settings, "podMetadata", "labels") or {}
    pod.annotations = dig(settings, "podMetadata", "annotations") or {}
    for mount, kind in _volumes(settings):
        pod.spec.setdefault("volumes", []).append({"name": mount["volumeName"], **kind})
        place = {"name": mount["volumeName"], "mountPath": mount["mountPath"]}
        main.setdefault("volumeMounts", []).append(place)
    for setting, path, size in volume_settings(pod.spec):
        sources.append(_read(setting, size, inputs, CLAIM_FIELD if "ephemeral" in path else None))
    _add_placement(pod, settings, scope)
    pod.spec |= present(resourceClaims=_device_claims(node, scope))
    return pod


def claim_of(step: str, inputs: Inputs) -> Object:
    """The PersistentVolumeClaim that the driver would create."""
    field = resource_field("storage", "requests")
    size = _read(resource_setting("storage", "requests"), parameter("size"), inputs, field)
    size.origin = LITERAL if inputs["size"].kind == "argument" else size.origin
    given = {port: value.data() for port, value in inputs.items() if not value.is_unset}
    name = given.get("pvc_name") or join([_RANDOM_NAME, given.get("pvc_name_suffix", "")])
    storage_class = given.get("storage_class_name", "standard")
    spec = _claim_spec(given.get("access_modes"), size.value, storage_class)
    manifest = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    return Object(step, {**manifest, "spec": spec}, sources=[size])


def command_line(words: list[str], inputs: Inputs) -> list[str]:
    """A command's words with its parameters filled in, as far as they are known."""
    return [fill(word, inputs) for word in chosen_words(words, inputs)]


def fill(text: str, inputs: Inputs) -> str:
    """Text with its parameters filled in, as far as they are known."""
    if "{{$." not in text:
        return text
    filled = PARAMETER.sub(lambda m: inputs[m[1]].read() if m[1] in inputs else m[0], text)
    used = [inputs[port].read() for port in PARAMETER.findall(text) if port in inputs]
    return Unknown(filled) if is_unknown(used) else filled


def chosen_words(word: Any, inputs: Inputs) -> list[str]:
    """Resolves ``IfPresentPlaceholder`` and ``ConcatPlaceholder``."""
    if isinstance(word, list):
        return [part for each in word for part in chosen_words(each, inputs)]
    if isinstance(word, str):
        is_choice = word.startswith(('{"IfPresent":', '{"Concat":'))
        return chosen_words(json.loads(word), inputs) if is_choice else [word]
    if "Concat" in word:
        return ["".join(chosen_words(word["Concat"], inputs))]
    choice = word["IfPresent"]
    is_present = choice["InputName"] in inputs and not inputs[choice["InputName"]].is_unset
    return chosen_words(choice.get("Then" if is_present else "Else", []), inputs)


def _sizes(texts: Mapping[str, str], inputs: Inputs) -> Iterator[tuple[str, str, Source]]:
    """The section, the resource and the source of each size, given its text by key."""
    for key, (section, resource) in CPU_AND_MEMORY.items():
        if key in texts:
            setting, rules = resource_setting(resource, section), resource_field(resource, section)
            yield section, resource, _read(setting, texts[key], inputs, rules)
    if not (count := texts.get(COUNT)):
        return
    kind = _read(Setting("accelerator type"), texts.get(TYPE, ""), inputs).value
    field = resource_field(kind if is_resource(kind) else DEFAULT_GPU, "limits") if kind else None
    source = _read(resource_setting(kind or "accelerator", "limits"), count, inputs, field)
    if kind:
        yield "limits", kind, source
    elif source.value not in ("", "0") and not is_unknown(source.value):
        if PARAMETER.search(texts.get(TYPE, "")):  # Then the run's value is at fault.
            raise empty_type(f"the count of {source.value}")
        raise CompilerFault(
            f"the count {source.value} has no accelerator type, so the driver would"
            f" {_NO_ACCELERATOR}",
            "Give it one with set_accelerator_type",
            field=source.field,
        )


def _read(setting: Setting, text: str, inputs: Inputs, field: Field | None = None) -> Source:
    """A setting as the driver reads it. Refuses a size that it would fail on or misread."""
    source = Source(setting, text)
    with blame(field=setting.label):
        if match := PARAMETER.search(text):
            if (value := inputs.get(match[1])) is None:
                raise dangling(match[1])
            if value.type != STRING:
                is_device = not setting.label.startswith(("cpu", "memory", "storage", "image"))
                raise CompilerFault(
                    f"{value.origin} is not a string, so the driver would read it as empty and"
                    f" {_NO_ACCELERATOR if is_device else 'fail to parse it'}",
                    "Pass a string; in an inner pipeline, declare the type that is passed",
                )
            if match[0] != text:
                shown = quote(text.replace(match[0], f"{{{value.name}}}"))
                problem = f"the driver would drop the text around {shown}"
                raise CompilerFault(problem, "Pass the whole text as one value")
            source = Source(setting, value.read(needed=True), value.origin)
            if value.derivation:  # Its mark has checked it, and may mean a few bare bytes.
                return source
        if field and not is_unknown(source.value) and (fault := _fault(source.value, field)):
            origin = f" (from {source.origin})" if match else ""
            raise ResourceError(fault.problem + origin, fault.remedy)
    return source


@lru_cache(maxsize=1024)  # A loop asks for each item.
def _fault(text: str, field: Field) -> ResourceError | None:
    amount = parse_quantity(text) if text == text.strip() else None
    if amount == 0 and any(map(str.isdigit, text)):
        return None  # The checks of the finished pod or claim say what a zero means.
    try:
        meant = field.format(field.read(text))
    except ResourceError as error:
        return error
    if amount is None:
        return ResourceError(f"KFP 2's driver cannot parse {quote(text)}", f"Write {meant}")
    return None


def _volumes(settings: Json) -> Iterator[tuple[Json, Json]]:
    """Each mount of a volume that has a size, and that volume as Kubernetes writes it."""
    for mount in settings.get("emptyDirMounts", []):
        empty_dir = present(medium=mount.get("medium"), sizeLimit=mount.get("sizeLimit"))
        yield mount, {"emptyDir": empty_dir}
    for mount in settings.get("genericEphemeralVolume", []):
        name = None if mount.get("defaultStorageClass") else mount.get("storageClassName", "")
        spec = _claim_spec(mount.get("accessModes"), mount.get("size", ""), name)
        yield mount, {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}


def _claim_spec(access_modes: object, size: str, storage_class: str | None) -> Json:
    spec = {"accessModes": access_modes, "resources": {"requests": {"storage": size}}}
    return spec if storage_class is None else {**spec, "storageClassName": storage_class}


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def _add_placement(pod: Pod, settings: Json, scope: Scope) -> None:
    """Adds the node selector, tolerations, node affinity and timeout to a pod."""

    def given(holder: Json, key: str, label: str) -> tuple[Any, TypedValue]:
        """A setting that is a whole JSON value, and its source. Empty if it is not known."""
        value = find(scope, holder[key])
        if value.refusal:
            raise value.refusal
        data = {} if value.is_unset else value.data(needed=True)
        if is_unknown(data):
            pod.sources.append(Source(Setting(label), str(data), value.origin))
        return {} if is_unknown(data) else data, value

    selector = settings.get("nodeSelector", {})
    labels, origin, origins = selector.get("labels", {}), LITERAL, {}
    if "nodeSelectorJson" in selector:
        labels, whole = given(selector, "nodeSelectorJson", "node selector")
        origin = LITERAL if whole.kind == "argument" else whole.origin
        origins = whole.label_origins
    for key, text in labels.items():
        setting = Setting(f"node selector {key}")
        pod.sources.append(Source(setting, str(text), origins.get(key, origin)))

    tolerations: list[Json] = []
    for each in settings.get("tolerations", []):
        data = given(each, "tolerationJson", "toleration")[0] if "tolerationJson" in each else each
        tolerations += map(_with_seconds, filter(None, data if isinstance(data, list) else [data]))

    required, preferred = [], []
    for term in settings.get("nodeAffinity", []):
        if "nodeAffinityJson" in term:
            data = given(term, "nodeAffinityJson", "affinity")[0]
            required += data.get(_REQUIRED, {}).get("nodeSelectorTerms", [])
            preferred += data.get(_PREFERRED, [])
        elif "weight" in term:
            matches = {key: value for key, value in term.items() if key != "weight"}
            preferred.append({"weight": int(term["weight"]), "preference": matches})
        else:
            required.append(term)
    affinity = present(**{_REQUIRED: present(nodeSelectorTerms=required), _PREFERRED: preferred})

    if seconds := int(settings.get("activeDeadlineSeconds", 0)):
        pod.sources.append(Source(TIMEOUT, str(seconds)))
    pod.spec |= present(nodeSelector=labels, tolerations=tolerations)
    pod.spec |= present(affinity=present(nodeAffinity=affinity), activeDeadlineSeconds=seconds)


def _with_seconds(toleration: Json) -> Json:
    """Protocol buffers write a 64-bit integer as a string."""
    return {k: int(v) if k == "tolerationSeconds" else v for k, v in toleration.items()}


# Devices that no container's resources show: DRA claims, and the workers of a job on Vertex AI.

_POOLS = "worker_pool_specs"  # The input of Google's components that start a custom job.
_TEMPLATE = "resourceClaimTemplateName"


def _device_claims(node: Node, scope: Scope) -> list[Json]:
    """The ``resourceClaims`` that kfp-kubernetes gives a task's pod."""
    names = []
    for claim in node.settings.get("podResourceClaims", ()):
        if "resourceClaimJson" in claim:
            claim = find(scope, claim["resourceClaimJson"]).data(needed=True)
        for each in claim if isinstance(claim, list) else [claim]:
            names.append(each if is_unknown(each) else each and each[_TEMPLATE])
    return [{"name": f"claim-{i}", _TEMPLATE: name} for i, name in enumerate(names) if name]


def vertex_job(node: Node, inputs: Inputs) -> Iterator[Object]:
    """The custom job that a step starts on Vertex AI, if it is such a step."""
    if not node.graph.is_for_vertex or _POOLS not in inputs or inputs[_POOLS].is_unset:
        return
    job = Object(node.name, {"kind": "CustomJob"}, is_awaited=True)
    pools, origin = inputs[_POOLS].data(needed=True), inputs[_POOLS].origin
    if is_unknown(pools):
        job.sources.append(Source(Setting("worker pools"), str(pools), origin))
        container = {**_pool_container({}, {}), "resources": {"limits": {DEFAULT_GPU: pools}}}
        job.pods.append(Workers("pools", str(pools), {"containers": [container]}))
    for number, pool in enumerate(pools if isinstance(pools, list) else ()):
        if not pool:  # Vertex AI tells a pool's role by its place, so one may be left empty.
            continue
        role, machine = f"pool-{number}", pool.get("machine_spec", {})
        for key, value in machine.items():
            setting = Setting(f"{role}, {key.replace('_', ' ')}", is_limit=True)
            job.sources.append(Source(setting, as_text(value), origin))
        count = as_text(pool.get("replica_count", 1))
        spec = {"containers": [_pool_container(pool, machine)]}
        job.pods.append(Workers(role, int(count) if count.isdigit() else count, spec))
    yield job


def _pool_container(pool: Json, machine: Json) -> Json:
    """A worker as a pod would have it. Its CPU and memory are hidden in its machine type."""
    count, kind = as_text(machine.get("accelerator_count", 0)), machine.get("accelerator_type", "")
    device = "google.com/tpu" if kind.startswith("TPU") else DEFAULT_GPU
    limits = {device: count} if count.isdigit() and int(count) else {}
    image = pool.get("container_spec", {}).get("image_uri") or "vertex-ai"
    return {"name": "main", "image": image, "resources": {"limits": limits}}
