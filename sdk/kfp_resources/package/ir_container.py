"""A container's sizes as KFP 2's IR spells them, and those among its Kubernetes settings."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from kfp_resources.files.packages import is_misread_by_go
from kfp_resources.package.ir_graph import PARAMETER, at, made, take
from kfp_resources.package.model import Json
from kfp_resources.pod.sizing_step import (
    COUNT,
    CPU_AND_MEMORY,
    KEY_OF,
    TYPE,
    as_text,
    with_unit,
)
from kfp_resources.sizes.grammar import BYTES
from kfp_resources.sizes.kubernetes import Field, parse_quantity, volume_field
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.size import Size

# For each key: the path to its holder, the field that takes any text, and the older field, which
# takes only a literal. That one counts memory in gigabytes.
_FIELDS = {
    "cpu_request": (("resources",), "resourceCpuRequest", "cpuRequest"),
    "cpu_limit": (("resources",), "resourceCpuLimit", "cpuLimit"),
    "memory_request": (("resources",), "resourceMemoryRequest", "memoryRequest"),
    "memory_limit": (("resources",), "resourceMemoryLimit", "memoryLimit"),
    COUNT: (("resources", "accelerator"), "resourceCount", "count"),
    TYPE: (("resources", "accelerator"), "resourceType", "type"),
}
KEYS = tuple(_FIELDS)


def read_sizes(container: Mapping[str, Any]) -> dict[str, str]:
    """The text of each size that a container has, by key. It may hold a placeholder.

    >>> read_sizes({"resources": {"memoryLimit": 0.5, "resourceCpuLimit": "2"}})
    {'cpu_limit': '2', 'memory_limit': '0.5G'}
    """
    sizes = {}
    for key, (path, field, old_field) in _FIELDS.items():
        holder = at(container, *path)
        if holder.get(field):
            sizes[key] = str(holder[field])
        elif holder.get(old_field):
            sizes[key] = as_text(holder[old_field]) + ("G" if "memory" in key else "")
    return sizes


def write_sizes(container: Json, sizes: Mapping[str, str]) -> None:
    """The reverse of `read_sizes`. A size that is there already stays as it was written."""
    before = read_sizes(container)
    for key, (path, field, old_field) in _FIELDS.items():
        text = sizes.get(key)
        if text == before.get(key):
            continue
        take(container, *path, field)
        take(container, *path, old_field)
        if text:
            made(container, *path)[field] = text
            if not PARAMETER.search(text) and (old := _in_old_field(key, text)):
                made(container, *path)[old_field] = old


def literal_sizes(mark: Mark) -> dict[str, str]:
    """The CPU and memory of a mark that has only literals, by key."""
    return {KEY_OF[place]: spell(size) for place, size in mark.sizes().items() if place in KEY_OF}


def spell(size: Size) -> str:
    """A literal as it was typed, unless the driver or KFP's YAML would stumble over that."""
    text = size.resolve()
    if is_misread_by_go(text):
        text = size.field.format(size.amount())
    return with_unit(text, size.field)


def respell_volumes(settings: Json) -> None:
    """Checks each volume's size and rewrites it for the driver, which crashes on ``5GB``."""
    for holder, key, field in _volume_sizes(settings):
        holder[key] = spell(Size(holder.get(key, ""), field))


def variables(container: Mapping[str, Any]) -> dict[str, str]:
    return {each["name"]: each.get("value", "") for each in container.get("env", ())}


def remove_variables(container: Json, names: Collection[str]) -> None:
    if "env" in container:
        container["env"] = [each for each in container["env"] if each["name"] not in names]
        if not container["env"]:
            del container["env"]


def _in_old_field(key: str, text: str) -> str | float:
    """What KFP writes there. The IR leaves out a zero."""
    if key == TYPE:
        return text
    amount = parse_quantity(text) or 0
    if key in CPU_AND_MEMORY:
        return float(amount) / (1e9 if "memory" in key else 1)
    return str(int(amount)) if amount else ""


def _volume_sizes(settings: Json) -> Iterator[tuple[Json, str, Field]]:
    for mount in settings.get("emptyDirMounts", []):
        if mount.get("sizeLimit"):
            yield mount, "sizeLimit", volume_field(mount.get("volumeName"))
    for volume in settings.get("genericEphemeralVolume", []):
        yield volume, "size", Field(f"size of volume {volume.get('volumeName')}", BYTES)
