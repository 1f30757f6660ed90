"""Between a `Mark` and the fields of KFP's op and of its containers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kubernetes import client as k8s

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.mark import GPUS_VARIABLE, SHM_PATH, Mark, resource_name
from kfp_resources.trace.identity import StepCall, identities
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.pod_patch import PodPatch
from kfp_resources.trace.kfp1.values import JsonObject, plain

_NOTHING = Mark()


def keep_on_op(op: Any, resources: Mark) -> None:
    """Remembers the parts of `resources` that KFP's container has no field for."""
    op.kept_resources = _kept(op).updated(replace(resources, requests={}, limits={}))


def of_op(op: Any) -> Mark:
    """All that KFP's setters and `set_resources` have asked for a step's main container."""
    own, kept = of_container({"resources": plain(op.container.resources)}), _kept(op)
    return own if kept is _NOTHING else own.updated(kept)


def identities_of(ops: list[Any]) -> dict[str, str]:
    """What each step is called in a history and in a file of learnt sizes, by KFP's name."""
    calls = []
    for op in ops:
        if isinstance(op, private.ContainerOp):
            # The component's own command is left out, so that an edit to it moves no size.
            by_value = getattr(op, private.PARAMETER_ARGUMENTS)
            given = [
                [op.command, op.arguments] if by_value is None else by_value,
                op.artifact_arguments,
            ]
            calls.append(StepCall(op.name, op.human_name, op.display_name, plain(given)))
    return identities(calls)


def of_container(container: JsonObject) -> Mark:
    given = container.get("resources") or {}
    requests, limits = (
        {resource_name(name): size for name, size in (given.get(section) or {}).items()}
        for section in ("requests", "limits")
    )
    return Mark(requests, limits)


def mount_shm(op: Any, size: object) -> None:
    """Puts a volume in memory at /dev/shm, or resizes the emptyDir that is there."""
    volumes = {volume["name"]: volume for volume in plain(op.volumes)}
    mounts = plain(op.container.volume_mounts or [])
    name = next((m["name"] for m in mounts if str(m["mountPath"]).rstrip("/") == SHM_PATH), None)
    if name is None:
        name = "shm"
        while name in volumes:
            name += "-2"
        op.container.add_volume_mount(k8s.V1VolumeMount(name=name, mount_path=SHM_PATH))
    elif "emptyDir" not in volumes.get(name, {}):
        raise ResourceError(
            f"{SHM_PATH} is already mounted from the volume {name}", "Remove that", field="shm"
        )
    op.volumes = [volume for key, volume in volumes.items() if key != name]
    op.add_volume({"emptyDir": {"medium": "Memory", "sizeLimit": size}, "name": name})


def expose(container: JsonObject, resources: Mark, patch: PodPatch) -> None:
    """Adds the variables that tell a container its size, from the downward API where it has one."""
    own = container.get("env", [])
    variables: list[JsonObject] = []
    for name, (place, divisor) in resources.exposed({str(each["name"]) for each in own}).items():
        if name == GPUS_VARIABLE:
            variables.append({"name": name, "value": patch.count(resources, place)})
        else:
            selector = {"resource": f"{place.section}.{place.resource}", "divisor": divisor}
            variables.append({"name": name, "valueFrom": {"resourceFieldRef": selector}})
    container["env"] = [*variables, *own]


def _kept(op: Any) -> Mark:
    kept: Mark = vars(op).get("kept_resources", _NOTHING)
    return kept
