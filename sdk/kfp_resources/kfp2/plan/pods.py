"""The pod that the driver would make of a container task."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.kfp2.plan.placement import placement
from kfp_resources.kfp2.plan.values import Inputs, Scope, Stopped, dangling
from kfp_resources.kfp2.private import pb
from kfp_resources.kfp2.programs import PARAMETER, parameter
from kfp_resources.kfp2.sizer import is_resource
from kfp_resources.plan.checks import check_claim, claim_field
from kfp_resources.plan.model import CompilerFault, Object, Pod, Source, is_unknown
from kfp_resources.sizing.errors import ResourceError, blame, quote
from kfp_resources.sizing.fields import Field, resource_field, volume_field
from kfp_resources.sizing.rules import parse_quantity

_ANY_GPU = "nvidia.com/gpu"
_RANDOM_NAME = "00000000-0000-0000-0000-000000000000"


def pod_of(
    step: str, container: Any, settings: Mapping[str, Any], inputs: Inputs, scope: Scope
) -> Pod:
    """The pod, less KFP's launcher.

    Args:
        settings: What kfp-kubernetes has set.
        scope: The DAG around the task, from which those settings read their values.
    """
    sizes = list(_sizes(container.resources, inputs))
    resources: dict[str, dict[str, str]] = {}
    for section, resource, source in sizes:
        resources.setdefault(section, {})[resource] = source.value
    if (match := PARAMETER.search(container.image)) and match[0] != container.image:
        _read("image", container.image, inputs, "start no pod")
    main: dict[str, Any] = {
        "name": "main",
        "image": fill(container.image, inputs),
        "command": command_line(container.command, inputs),
        "args": command_line(container.args, inputs),
        "env": [{"name": each.name, "value": each.value} for each in container.env],
    }
    main = {key: value for key, value in main.items() if value} | {"resources": resources}
    pod = Pod(step, {"containers": [main], "restartPolicy": "Never"})
    pod.sources = [source for _, _, source in sizes]
    for mount in settings.get("emptyDirMounts", []):
        _mount(pod, mount)
    for volume in settings.get("genericEphemeralVolume", []):
        _mount_claim(pod, volume)
    placement(pod, settings, scope)
    return pod


def claim_of(step: str, inputs: Inputs) -> Object:
    """The PersistentVolumeClaim that the driver would create for ``CreatePVC``."""
    size = _read("storage request", parameter("size"), inputs, "fail to parse it")
    size.origin = "literal" if inputs["size"].kind == "argument" else size.origin
    _check_quantity(size, resource_field("storage", "requests"))
    for error in check_claim(size.value, size.field):
        raise error
    given = {port: value.data() for port, value in inputs.items() if not value.is_unset}
    name = given.get("pvc_name") or _RANDOM_NAME + given.get("pvc_name_suffix", "")
    spec = {
        "accessModes": given.get("access_modes"),
        "resources": {"requests": {"storage": size.value}},
        "storageClassName": given.get("storage_class_name", "standard"),
    }
    manifest = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    return Object(step, manifest | {"spec": spec}, sources=[size])


def passes_sizes_on(component: Any) -> bool:
    """Whether a component takes its sizes as a ``dsl.TaskConfig`` and not for its own pod."""
    passed = getattr(component, "task_config_passthroughs", ())  # kfp 2.13 has none.
    return any(
        each.field == pb.TaskConfigPassthroughType.RESOURCES and not each.apply_to_task
        for each in passed
    )


def command_line(words: Any, inputs: Inputs) -> list[str]:
    """A command's words with its parameters filled in, as far as they are known."""
    return [fill(word, inputs) for each in words for word in _expand(each, inputs)]


def driver_words(container: Any, task: Any, inputs: Inputs) -> list[str]:
    """The command as the driver has it, which knows only the arguments that a task passes."""
    passed = {port: inputs[port] for port in task.inputs.parameters}
    return _expand([*container.command, *container.args], passed)


def fill(text: str, inputs: Inputs) -> str:
    return PARAMETER.sub(lambda m: inputs[m[1]].read() if m[1] in inputs else m[0], text)


def _expand(word: Any, inputs: Inputs) -> list[str]:
    """Resolves ``IfPresentPlaceholder`` and ``ConcatPlaceholder``."""
    if isinstance(word, list):
        return [part for each in word for part in _expand(each, inputs)]
    if isinstance(word, str):
        is_choice = word.startswith(('{"IfPresent":', '{"Concat":'))
        return _expand(json.loads(word), inputs) if is_choice else [word]
    if "Concat" in word:
        return ["".join(_expand(word["Concat"], inputs))]
    choice = word["IfPresent"]
    is_present = choice["InputName"] in inputs and not inputs[choice["InputName"]].is_unset
    return _expand(choice.get("Then" if is_present else "Else", []), inputs)


def _sizes(resources: Any, inputs: Inputs) -> Iterator[tuple[str, str, Source]]:
    """The section, the resource and the source of each size."""
    for resource, old_unit in (("cpu", ""), ("memory", "G")):
        for side in ("request", "limit"):
            old = getattr(resources, f"{resource}_{side}")
            text = getattr(resources, f"resource_{resource}_{side}")
            if text := text or (f"{old:.15g}{old_unit}" if old else ""):
                source = _read(f"{resource} {side}", text, inputs, "fail to parse it")
                _check_quantity(source, resource_field(resource, f"{side}s"))
                yield f"{side}s", resource, source
    device = resources.accelerator
    if count := device.resource_count or (str(device.count) if device.count else ""):
        outcome = "drop it, and start the pod with no accelerator"
        kind = _read("accelerator type", device.resource_type or device.type, inputs, outcome)
        source = _read(f"{kind.value or 'accelerator'} limit", count, inputs, outcome)
        if not kind.value and source.value not in ("", "0") and not is_unknown(source.value):
            raise CompilerFault(
                f"the count {source.value} has no accelerator type, so the driver would {outcome}",
                "Give it one with set_accelerator_type",
                field=source.field,
            )
        if kind.value:
            resource = kind.value if is_resource(kind.value) else _ANY_GPU
            _check_quantity(source, resource_field(resource, "limits"))
            yield "limits", kind.value, source


def _read(label: str, text: str, inputs: Inputs, outcome: str) -> Source:
    """A field as the driver reads it; `outcome` is what it does with an empty one."""
    match = PARAMETER.search(text)
    if not match:
        return Source(label, text, "literal")
    with blame(field=label):
        if match[1] not in inputs:
            raise dangling(match[1])
        value = inputs[match[1]]
        if value.has_failed:
            raise Stopped
        if not value.is_text:
            raise CompilerFault(
                f"{value.origin} is not a string, so the driver would read it as empty and"
                f" {outcome}",
                "Pass a string; in an inner pipeline, declare the type that is passed",
            )
        if match[0] != text:
            shown = quote(text.replace(match[0], f"{{{value.name}}}"))
            problem = f"the driver would drop the text around {shown}"
            raise CompilerFault(problem, "Pass the whole text as one value")
        return Source(label, value.read(needed=True), value.origin)


def _check_quantity(source: Source, field: Field) -> None:
    """Refuses what the driver cannot parse, and what it would parse as something else."""
    text, origin = source.value, "" if source.origin == "literal" else f" (from {source.origin})"
    amount = parse_quantity(text) if text == text.strip() else None
    if is_unknown(text) or (amount == 0 and any(map(str.isdigit, text))):
        return  # The checks of the finished pod or claim say what a zero means.
    try:
        meant = field.format(field.read(text))
    except ResourceError as error:
        raise ResourceError(error.problem + origin, error.remedy, field=source.field) from None
    if amount is None:
        problem = f"KFP 2's driver cannot parse {quote(text)}{origin}"
        raise ResourceError(problem, f"Write {meant}", field=source.field)


def _mount(pod: Pod, mount: Mapping[str, Any]) -> None:
    name = mount["volumeName"]
    empty_dir = {key: mount[key] for key in ("medium", "sizeLimit") if mount.get(key)}
    _add_volume(pod, mount, {"emptyDir": empty_dir})
    if "sizeLimit" in empty_dir:
        pod.sources.append(Source(volume_field(name).label, empty_dir["sizeLimit"], "literal"))


def _mount_claim(pod: Pod, mount: Mapping[str, Any]) -> None:
    field = claim_field(mount["volumeName"])
    size = Source(field.label, mount.get("size", ""), "literal")
    _check_quantity(size, field)
    spec = {
        "accessModes": mount.get("accessModes"),
        "resources": {"requests": {"storage": size.value}},
    }
    if not mount.get("defaultStorageClass"):
        spec["storageClassName"] = mount.get("storageClassName", "")
    _add_volume(pod, mount, {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
    pod.sources.append(size)


def _add_volume(pod: Pod, mount: Mapping[str, Any], source: Mapping[str, Any]) -> None:
    pod.spec.setdefault("volumes", []).append({"name": mount["volumeName"], **source})
    mounts = pod.spec["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": mount["volumeName"], "mountPath": mount["mountPath"]})
