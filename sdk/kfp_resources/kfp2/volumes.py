"""The sizes among a task's Kubernetes settings. KFP 2 takes only literals for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kfp_resources.documents import is_misread_by_go
from kfp_resources.kfp2.sizer import with_unit
from kfp_resources.sizing.fields import Field, resource_field, volume_field
from kfp_resources.sizing.grammar import BYTES
from kfp_resources.sizing.size import Size


def spelling(size: Size) -> str:
    """A literal as it was typed, unless the driver or KFP's YAML would stumble over that."""
    text = size.resolve()
    if is_misread_by_go(text):
        text = size.field.format(size.amount())
    return with_unit(text, size.field)


def respell(settings: dict[str, Any]) -> None:
    """Checks each size and rewrites it for the driver, which crashes on one such as ``5GB``."""
    for holder, key, field in _sizes(settings):
        holder[key] = spelling(Size(holder.get(key, ""), field))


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
