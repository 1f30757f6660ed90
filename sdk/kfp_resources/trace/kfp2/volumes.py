"""The sizes among a task's Kubernetes settings. KFP 2 takes only literals for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.files.packages import is_misread_by_go
from kfp_resources.pod.sizing_step import with_unit
from kfp_resources.sizes.formula import SizeValue
from kfp_resources.sizes.grammar import BYTES
from kfp_resources.sizes.kubernetes import Field, resource_field, volume_field
from kfp_resources.sizes.mark import SHM_PATH, Mark
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import Size
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.kfp2.task import Task


def spell(size: Size) -> str:
    """A literal as it was typed, unless the driver or KFP's YAML would stumble over that."""
    text = size.resolve()
    if is_misread_by_go(text):
        text = size.field.format(size.amount())
    return with_unit(text, size.field)


def respell(settings: dict[str, Any], policy: Policy) -> None:
    """Checks each size and rewrites it for the driver, which crashes on one such as ``5GB``.

    Init containers also get the policy's defaults and ceiling.
    """
    for container in settings.get("initContainers", []):
        asked = container.get("resources", {})
        given = policy.apply(Mark(asked.get("requests", {}), asked.get("limits", {})))
        for place, value in given.items():
            section = container.setdefault("resources", {}).setdefault(place.section, {})
            section[place.resource] = value
    for holder, key, field in _sizes(settings):
        holder[key] = spell(Size(holder.get(key, ""), field))


def mount_shm(task: Task, value: SizeValue) -> None:
    """Mounts memory at /dev/shm, in place of an emptyDir that is there already."""
    size = Size(value, volume_field("shm"))
    if size.refs:
        raise ResourceError(
            f"KFP 2 takes only a literal for the size of {SHM_PATH}, not {size.formula!s}",
            "Give the largest size that you need, since only what is used counts as memory,"
            " or run the step with job_op",
            field="shm",
        )
    settings = task.platform_config.get("kubernetes", {})
    mounts = settings.get("emptyDirMounts", [])
    mounts[:] = [each for each in mounts if not _is_shm(each)]
    if any(_is_shm(each) for kind in settings.values() if isinstance(kind, list) for each in kind):
        raise ResourceError(f"{SHM_PATH} is already mounted", "Remove that", field="shm")
    name = private.unique_name("shm", [each["volumeName"] for each in mounts])
    limit = with_unit(size.field.format(size.amount()), size.field)
    private.kubernetes.empty_dir_mount(task, name, SHM_PATH, medium="Memory", size_limit=limit)


def _is_shm(mount: dict[str, Any]) -> bool:
    return bool(mount.get("mountPath", "").rstrip("/") == SHM_PATH)


def _sizes(settings: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, Field]]:
    for mount in settings.get("emptyDirMounts", []):
        if mount.get("sizeLimit"):
            yield mount, "sizeLimit", volume_field(mount.get("volumeName"))
    for volume in settings.get("genericEphemeralVolume", []):
        yield volume, "size", Field(f"size of volume {volume.get('volumeName')}", BYTES)
    for container in settings.get("initContainers", []):
        for section, sizes in container.get("resources", {}).items():
            for resource in sizes:
                yield sizes, resource, resource_field(resource, section, container["name"])
