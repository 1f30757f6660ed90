"""Writes into a step's template the parts of a mark that need no guard.

These are its literal sizes, each in one spelling whether from the source or from a package, and
the variables, tolerations and shells that go with a mark.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import argo_launcher, recording
from kfp_resources.package.argo_layout import further
from kfp_resources.package.argo_slots import Spot, TextRule, manifest_spots, spots
from kfp_resources.package.argo_step import (
    SECTIONS,
    SIZE_VARIABLE,
    Step,
    StepContainer,
    is_literal,
    set_or_remove,
)
from kfp_resources.package.model import Json
from kfp_resources.pod import shell
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import GPUS_VARIABLE, Mark, Place, ResourceName
from kfp_resources.sizes.size import Size, TextFormula

_FIRST_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def respell(step: Step) -> None:
    """Checks each literal of a step, and puts its sizes in one order."""
    for container in step.containers:
        if not (container.asked.requests or container.asked.limits):
            continue
        sizes = dict(sorted(container.asked.items(), key=lambda each: _rank(each[0].resource)))
        for place, size in sizes.items():
            if is_literal(size):
                sizes[place] = _as_typed(size, Size(size, place.field(container.name)))
        container.asked = container.given = container.asked.with_only(sizes)
    for spot in [*spots(step.template), *manifest_spots(step.manifest, step.counts)]:
        _respell_spot(step, spot)


def keep_foreign_sizes(container: StepContainer) -> None:
    """Takes back what was given of a resource that someone else's expression in a patch sets."""
    sections = (container.patched.get(section) or {} for section in SECTIONS)
    if not (foreign := {name for sizes in sections for name in _with_tags(sizes)}):
        return
    asked, given = container.asked, container.given
    sizes = {at: size for at, size in given.items() if at.resource not in foreign}
    sizes |= {at: size for at, size in asked.items() if at.resource in foreign}
    notes = {at: note for at, note in given.notes.items() if at.resource not in foreign}
    container.given = replace(given.with_only(sizes), notes=notes)
    if "memory" in foreign:
        container.given = replace(container.given, on_oom=asked.on_oom, full_limit=None, need=None)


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


def _rank(name: ResourceName) -> tuple[int, str]:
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
    if not (literals := {place: size for place, size in mark.items() if is_literal(size)}):
        return {}
    checked = mark.with_only(literals).sizes(container.name)
    return {
        place: _as_typed(typed, checked[place])
        for place, typed in literals.items()
        if isinstance(place.resource, str) and not (mark.on_oom and place.resource == "memory")
    }


def _with_tags(sizes: Json) -> dict[Any, object]:
    return {name: size for name, size in sizes.items() if "{{" in f"{name}{size}"}


def put_on(step: Step, main: StepContainer, shell_image: str | None) -> None:
    """Adds what the given mark asks for. `Step.own` notes what was there before."""
    mark, template = main.given, step.template
    for variable in main.variables() if main.is_helper else ():
        if variable["name"] == "KFP_V2_IMAGE":  # The policy may have named another.
            variable["value"] = main.spec["image"]
    if mark.expose:
        own = {each["name"] for each in main.variables()}
        step.own["variables"] = sorted(own & mark.exposed().keys())
        main.set_variables([*_exposed(mark, own), *main.variables()])
    if mark.expose and main.is_launched:
        argo_launcher.add_size_input(main.spec, SIZE_VARIABLE)
    if mark.on_oom and main.is_launched:
        sh = recording.shell_for(main, shell_image)
        argo_launcher.add_shells(main.spec, sh, bool(mark.on_oom.exit_codes))
    if mark.tolerations:
        tolerations = template.get("tolerations") or []
        set_or_remove(step.own, "tolerations", [x for x in mark.tolerations if x in tolerations])
        template["tolerations"] = [*tolerations, *further(mark.tolerations, tolerations)]
    for labels in (mark.node_selector, *(nodes.node_selector for nodes in mark.gpu_types.values())):
        _refuse_clash(step, labels)


def take_off(step: Step, main: StepContainer) -> None:
    """The reverse of `put_on`, and of the recorder."""
    mark, template = main.given, step.template
    if main.is_launched:
        argo_launcher.remove_shells(main.spec)
        argo_launcher.remove_size_input(main.spec)
    recording.take_off_container(main)
    step.containers = [each for each in step.containers if each.name != shell.NAME]
    if mark.expose and "variables" in step.own:
        ours = {*mark.exposed(step.own["variables"]), SIZE_VARIABLE}
        main.set_variables([each for each in main.variables() if each["name"] not in ours])
    if mark.tolerations:
        added = further(mark.tolerations, step.own.get("tolerations", []))
        kept = [each for each in template.get("tolerations") or () if each not in added]
        set_or_remove(template, "tolerations", kept)


def _exposed(mark: Mark, own: set[str]) -> Iterator[Json]:
    """The variables that tell a container its size. The layout fills in those that are empty."""
    for name, (place, divisor) in mark.exposed(own).items():
        if name == GPUS_VARIABLE:
            yield {"name": name, "value": ""}
        else:
            selector = {"resource": f"{place.section}.{place.resource}", "divisor": divisor}
            yield {"name": name, "valueFrom": {"resourceFieldRef": selector}}
    # KFP's cache sees neither the pod's resources nor what the downward API makes of them.
    yield {"name": SIZE_VARIABLE, "value": ""}


def _refuse_clash(step: Step, labels: Mapping[str, object]) -> None:
    own = step.template.get("nodeSelector") or {}
    for key in own.keys() & labels.keys():
        formula = step.formula_in(own[key])
        first, second = own[key] if formula is None else formula, quantity(labels[key])
        if str(first) != str(second):
            raise ResourceError(
                f"it is {first!s} by KFP's setter, but {second!s} by set_resources or the GPU type",
                "Set it once",
                field=f"node selector {key}",
            )
