"""A role's sizes: read as a step's are, and written into its outline."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kfp_resources.files.documents import Boolean
from kfp_resources.jobs.shapes import as_mapping
from kfp_resources.jobs.spec import Role
from kfp_resources.jobs.writer import Writer, as_flag, pairs, without_empty
from kfp_resources.kube.api import Data
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.mark import Mark, Place, ResourceName, RunTimeDevice

_SIZES = ("cpu", "memory", "gpu", "gpu_vendor", "gpu_type", "ephemeral_storage")


def resources_of(role: Role) -> Mark:
    shm = as_flag(role.shm, "shm") if isinstance(role.shm, Boolean) else role.shm
    sized = partial(
        Mark.of,
        **{name: getattr(role, name) for name in _SIZES},
        shm=None if shm is False else shm,
        record=None if role.record is None else as_flag(role.record, "record"),
    )
    named = {place: str(value) for place, value in sized().items()}

    def others(section: str) -> Data:
        """A role may repeat a size there, so long as it is the same."""
        given = as_mapping(getattr(role, section), section).items()
        return {
            k: v for k, v in given if v is not None and named.get(Place(section, str(k))) != str(v)
        }

    return sized(requests=others("requests"), limits=others("limits"))


def write_sizes(out: Writer, resources: Mark) -> Data:
    """A container's ``resources``."""
    sections: dict[str, list[list[object]]] = {"requests": [], "limits": []}
    for name in {**resources.requests, **resources.limits}:
        request, limit = resources.requests.get(name), resources.limits.get(name)
        key = out.value("vendor", "", name.formula) if isinstance(name, RunTimeDevice) else name
        if kubernetes.is_extended_resource(_resource(name)):  # Its request and limit must be equal.
            request = limit if request is None else request
            limit = request if limit is None else limit
        for section, value in (("requests", request), ("limits", limit)):
            if value is not None:
                size = out.value(*_kind_and_label(Place(section, name)), value)
                sections[section].append([key, size])
    return without_empty(**{section: pairs(items) for section, items in sections.items()})


def notes(role: str, resources: Mark) -> Iterator[list[str]]:
    """The kind, label, value and origin of each size that the role's author did not write."""
    for place, value in resources.items():
        if place in resources.notes:
            kind, label = _kind_and_label(place)
            yield [kind, f"role '{role}', {label}", str(value), resources.notes[place]]


def _resource(name: ResourceName) -> str:
    return name if isinstance(name, str) else kubernetes.DEFAULT_GPU


def _kind_and_label(place: Place) -> tuple[str, str]:
    resource = _resource(place.resource)
    shown = "gpu" if resource == kubernetes.DEFAULT_GPU else resource
    return f"{place.section} {resource}", f"{shown} {place.section[:-1]}"
