"""The literal sizes of a step. Each has one spelling, whether from the source or from a package."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kfp_resources.errors import blame
from kfp_resources.package.argo_slots import Spot, TextRule, manifest_spots, spots
from kfp_resources.package.argo_step import (
    SECTIONS,
    Step,
    StepContainer,
    is_literal,
    set_or_remove,
)
from kfp_resources.package.model import Json
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.mark import Place, ResourceName
from kfp_resources.sizes.size import Size, TextFormula

_FIRST_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def respell(step: Step) -> None:
    """Checks each literal of a step, and puts its sizes in one order."""
    for container in step.containers:
        if not (container.asked.requests or container.asked.limits):
            continue
        mark, sections = container.asked, {}
        for section in SECTIONS:
            sizes = dict(sorted(getattr(mark, section).items(), key=_rank))
            for name in (name for name, size in sizes.items() if is_literal(size)):
                field = Place(section, name).field(container.name)
                sizes[name] = _as_typed(sizes[name], Size(sizes[name], field))
            sections[section] = sizes
        respelled = replace(mark, requests=sections["requests"], limits=sections["limits"])
        container.asked = container.given = respelled
    for spot in [*spots(step.template), *manifest_spots(step.manifest, step.counts)]:
        _respell_spot(step, spot)


def write(container: StepContainer) -> None:
    """Gives a container its literal sizes. One that its author put in a patch stays there."""
    spec, sizes = container.spec, _literal_sizes(container)
    resources = spec.get("resources") or {}
    is_sized = bool(resources) or any(container.given.items())
    for section in SECTIONS:
        # What has a tag is someone else's expression, or a run-time size in a manifest.
        own = _with_tags(resources.pop(section, None) or {})
        was_patched = container.patched.get(section) or {}
        patched = _with_tags(was_patched)
        for place, size in sizes.items():
            if place.section == section:
                (patched if place.resource in was_patched else own)[place.resource] = size
        set_or_remove(resources, section, own)
        set_or_remove(container.patched, section, patched)
    if is_sized:
        spec.pop("resources", None)
        set_or_remove(spec, "resources", resources)


def _as_typed(value: object, size: Size) -> Any:
    """A literal as it was typed where Kubernetes reads it alike, and rewritten where not."""
    resolved = size.resolve()
    return value if type(value) in (int, float) and str(value) == resolved else resolved


def _rank(size: tuple[ResourceName, object]) -> tuple[int, str]:
    name = size[0]
    if not isinstance(name, str):
        return len(_FIRST_RESOURCES) + 1, ""
    return (*_FIRST_RESOURCES, name).index(name), name


def _respell_spot(step: Step, spot: Spot) -> None:
    holder, key, label, accepts, _ = spot
    value: object = step.formulas.get(holder[key], holder[key])
    if not is_literal(value) or (isinstance(value, str) and "{{" in value):
        return
    if isinstance(accepts, TextRule):
        with blame(field=label):
            text = accepts.check(TextFormula(value, label).resolve())
        holder[key] = text if isinstance(value, Formula) else value
    elif accepts.whole and holder[key] not in step.counts:
        size = Size(value, accepts)
        is_kept = type(value) is str and value == size.resolve()
        holder[key] = value if is_kept else size.amount()
    else:
        holder[key] = _as_typed(value, Size(value, accepts))


def _literal_sizes(container: StepContainer) -> dict[Place, object]:
    """The sizes that can stand in a container as they are, checked alone and in pairs."""
    mark = container.given
    requests = {name: size for name, size in mark.requests.items() if is_literal(size)}
    limits = {name: size for name, size in mark.limits.items() if is_literal(size)}
    if not requests and not limits:
        return {}
    literals = replace(mark, requests=requests, limits=limits)
    checked = literals.sizes(container.name)
    return {
        place: _as_typed(typed, checked[place])
        for place, typed in literals.items()
        if isinstance(place.resource, str) and not (mark.on_oom and place.resource == "memory")
    }


def _with_tags(sizes: Json) -> dict[Any, object]:
    return {name: size for name, size in sizes.items() if "{{" in f"{name}{size}"}
