"""What a job step would create. It goes through the launcher's own code."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kfp_resources.jobs import slots
from kfp_resources.jobs.blueprint import Blueprint, WorkerGroup
from kfp_resources.jobs.launcher import Invocation
from kfp_resources.jobs.step import is_launcher, reading_a_package
from kfp_resources.jobs.torchrun import command_warnings
from kfp_resources.plan.model import Object, Source, Workers
from kfp_resources.plan.values import (
    Json,
    Scope,
    Setting,
    Value,
    describe,
    dig,
    explain,
    is_unknown,
    join,
)
from kfp_resources.sizes import learnt, marks
from kfp_resources.sizes.evaluation import Values
from kfp_resources.sizes.formula import VALUE
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, under_ceiling
from kfp_resources.sizes.size import Size

_FREE_TEXT = ("argument", "text")  # The kinds of field that a plan does not show.


class _Decision(NamedTuple):
    """A run-time field, its value, and where that comes from."""

    slot: slots.Slot
    value: str
    origin: str


def is_job_step(container: Json) -> bool:
    return is_launcher(container)


def job_objects(
    step: str, container: Json, value_of: Callable[[str], Value], items: Sequence[object]
) -> list[Object]:
    """The job that a job step would create, its companions, and any later attempts of it.

    Args:
        value_of: Gives the value that one of the container's arguments stands for.
        items: The item of each loop around the step.

    Raises:
        ResourceError: For what the launcher would refuse.
    """
    with reading_a_package():
        call = Invocation.parse(container["args"])
        inputs = {name: value_of(word) for name, word in call.inputs.items()}
        return list(_objects(step, call, inputs, items))


def _objects(
    step: str, call: Invocation, inputs: Scope, items: Sequence[object]
) -> Iterator[Object]:
    shown = [slot for slot in slots.slots_in(call.outline) if slot.kind not in _FREE_TEXT]
    for name in (name for slot in shown for name in slot.inputs):
        inputs[name].read(needed=True)  # With --run, the steps before it are run here.
    texts = {name: value.read() for name, value in inputs.items()}
    known = {name: text for name, text in texts.items() if not is_unknown(text)}
    attempts = Blueprint.of(call.outline, known, lambda slot, name: texts[name]).attempts()
    decided = [_decision(slot, inputs, known, attempts[0].ceiling) for slot in shown]
    origins = _origins(call.outline, decided)
    first_values = {each.field: each.value for each in _sources(attempts[0], decided, origins)}
    for job in attempts:
        # The real suffix comes from the run and the pod.
        manifest, *companions = call.backend.render(job, job.unique_name(f"{step} {items}"))
        most = dig(job.elastic, "max_replicas")
        templates = zip(job.groups, call.backend.templates(manifest), strict=True)
        pods = [
            Workers(group.name, count, pod["spec"], most, pod.get("metadata") or {})
            for group, (count, pod) in templates
        ]
        sources = [
            each if each.value == first_values[each.field] else _grown(each)
            for each in _sources(job, decided, origins)
        ]
        made = Object(step, manifest, sources=sources, pods=pods, is_awaited=True)
        yield replace(made, attempt=job.attempt, warnings=[*command_warnings(job)])
        yield from (Object(step, companion) for companion in companions if not job.attempt)


def _decision(
    slot: slots.Slot, inputs: Scope, known: Values, ceiling: Mapping[str, int]
) -> _Decision:
    kind, label, formula = slot
    operands = {name: inputs[name] for name in slot.inputs}
    missing = [name for name in operands if name not in known]
    if field := slots.size_field(kind):
        resource = kind.partition(" ")[2]
        most = None if label.endswith(", shm") else ceiling.get(resource)
        size = Size(formula, under_ceiling(field, resource, most))
        value = inputs[missing[0]].read() if missing else size.resolve(known)
        return _Decision(slot, value, explain(size, operands))
    origin = describe(formula, operands)
    if formula.operator == VALUE and not formula.unit:
        origin = ", ".join(each.origin for each in operands.values())
    if missing:
        return _Decision(slot, inputs[missing[0]].read(), origin)
    value = slot.read(known)
    text = value if isinstance(value, str) else json.dumps(value)
    return _Decision(slot, text, "; ".join([origin, *slots.pick(formula, known)[1]]))


def _origins(outline: Json, decided: Sequence[_Decision]) -> dict[str, str]:
    """By label, where each field comes from that the run, the policy or learning decides."""
    origins = {each.slot.label: each.origin for each in decided}
    for role in outline["roles"]:
        for place, note in marks.load(role["sizes"][slots.MARK])[1].notes.items():
            label = f"role '{role['name']}', {slots.kind_and_label(place)[1]}"
            # A learnt size's formula is ours, and would tell the author nothing.
            is_authors = label in origins and not note.startswith(learnt.NOTE)
            origins[label] = f"{origins[label]}; {note}" if is_authors else note
    return origins


def _grown(source: Source) -> Source:
    return replace(source, origin=f"{source.origin}, grown by on_oom".removeprefix("literal, "))


def _sources(
    job: Blueprint, decided: Sequence[_Decision], origins: Mapping[str, str]
) -> list[Source]:
    """Each role's count, sizes and nodes, and then whatever else the run decides."""
    vendors = [each for each in decided if each.slot.kind == "vendor"]
    sources: list[Source] = []
    for group in job.groups:
        own = {v.value: v.origin for v in vendors if v.slot.label == f"role '{group.name}'"}
        sources += _role_sources(group, origins, own)
    of_roles = {source.field for source in sources}
    others: dict[str, Source] = {}
    for (kind, label, _), value, origin in decided:
        if kind == "vendor" or label in of_roles:
            continue
        if earlier := others.get(label):  # Two mounts, for instance, have one label.
            value, origin = join([earlier.value, ", ", value]), f"{earlier.origin}; {origin}"
        others[label] = Source(Setting(label, is_limit=kind.startswith("limits")), value, origin)
    return [*sources, *others.values()]


def _role_sources(
    group: WorkerGroup, origins: Mapping[str, str], vendors: Mapping[str, str]
) -> Iterator[Source]:
    """`vendors` has the origin of each device's name that the run decides."""
    role, spec = f"role '{group.name}'", group.template["spec"]

    def source(setting: Setting, value: object, default: str = "literal") -> Source:
        return Source(setting, str(value), origins.get(setting.label, default))

    yield source(Setting(f"{role}, replicas"), group.replicas)
    for section in ("requests", "limits"):
        for resource, size in (group.container["resources"].get(section) or {}).items():
            noun = "gpu" if resource == DEFAULT_GPU or resource in vendors else resource
            label, subject = f"{role}, {noun} {section[:-1]}", f"{role}, {resource}"
            found = source(Setting(label, subject=subject, is_limit=section == "limits"), size)
            found.origin = ", ".join(filter(None, [found.origin, vendors.get(resource)]))
            yield found
    for volume in spec.get("volumes", []):
        if size := dig(volume, "emptyDir", "sizeLimit"):
            yield source(Setting(f"{role}, shm", is_limit=True), size)
    if not any(label.startswith(f"{role}, node_selector") for label in origins):
        origin = origins.get(f"{role}, gpu_type", "literal")
        for key, value in spec.get("nodeSelector", {}).items():
            yield source(Setting(f"{role}, node selector {key}"), value, origin)
