"""The settings that a plan shows, and where they are in a pod."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kfp_resources.argo.manifests import Path, volume_sizes
from kfp_resources.argo.manifests import dig as dig
from kfp_resources.errors import ResourceError
from kfp_resources.sizing.fields import Field, resource_field, whole_field

Json = Mapping[str, Any]

CONTAINER_LISTS = ("containers", "initContainers")
CLAIM_SIZE = ("spec", "resources", "requests", "storage")


@dataclass(frozen=True)
class Setting:
    """A size, a count or a part of a pod's placement.

    Attributes:
        label: Its name in messages and in JSON, such as ``memory limit``.
        accepts: The rules for its value, if that is a number.
        subject: What a request and its limit have in common, such as ``memory``.
    """

    label: str
    accepts: Field | None = None
    subject: str = ""
    is_limit: bool = False


TIMEOUT = Setting("timeout", whole_field("timeout", least=1), is_limit=True)
WHOLE_PATCH = Setting("all sizes", is_limit=True)  # A pod patch that is one run-time value.


def resource_setting(resource: str, section: str, container: str = "main") -> Setting:
    """The setting for ``resources.<section>.<resource>``."""
    owner, accepts = "" if container == "main" else f" of {container}", None
    with suppress(ResourceError):  # A bad name is for the checks to report.
        accepts = resource_field(resource, section, container)
    label = f"{resource} {section.removesuffix('s')}{owner}"
    return Setting(label, accepts, resource + owner, section == "limits")


def settings_in(spec: Json) -> Iterator[tuple[Setting, Path]]:
    """Each setting that a PodSpec has, with the path to it."""
    for group in CONTAINER_LISTS:
        for i, container in enumerate(spec.get(group) or []):
            for section in ("requests", "limits"):
                for resource in dig(container, "resources", section) or {}:
                    setting = resource_setting(resource, section, container.get("name", "main"))
                    yield setting, (group, i, "resources", section, resource)
    for i, volume in enumerate(spec.get("volumes") or []):
        yield from ((setting, ("volumes", i, *path)) for setting, path in volume_settings(volume))
    for key in spec.get("nodeSelector") or {}:
        yield Setting(f"node selector {key}"), ("nodeSelector", key)
    if "activeDeadlineSeconds" in spec:
        yield TIMEOUT, ("activeDeadlineSeconds",)


def volume_settings(volume: Json) -> Iterator[tuple[Setting, Path]]:
    """The size of an emptyDir or of an ephemeral volume's claim, with the path to it."""
    name = str(volume.get("name"))
    for path, field in volume_sizes(name):
        if dig(volume, *path) is not None:
            subject = f"{'size' if 'emptyDir' in path else 'claim size'} of volume {name}"
            yield Setting(field.label, field, subject, "requests" not in path), path


def containers(spec: Json) -> list[dict[str, Any]]:
    """A PodSpec's containers, and then its init containers."""
    return [each for group in CONTAINER_LISTS for each in spec.get(group) or []]


def leaves(data: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Each value in plain data that is no list or mapping, with the path to it."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*path, key))
    else:
        yield path, data


def present(**fields: object) -> dict[str, Any]:
    """The fields that are not empty."""
    return {key: value for key, value in fields.items() if value}
