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
from kfp_resources.plan.values import Json, Scope, Setting, Value, describe, dig, is_unknown
from kfp_resources.sizes import learnt, marks
from kfp_resources.sizes.formula import VALUE, Formula
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, under_ceiling
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Unknown

_FREE_TEXT = ("argument", "text")  # The kinds of field that a plan does not show.


class _Decision(NamedTuple):
    """The value of a field that is not as its author wrote it, and where that comes from.

    Attributes:
        kind: How the field is read, such as ``limits cpu``.
    """

    kind: str
    label: str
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
    def produce(kind: str, label: str, formula: Formula) -> str:
        for ref in () if kind in _FREE_TEXT else formula.refs():
            inputs[ref.name].read(needed=True)
        return Unknown(label)

    slots.replace_slots(call.outline, produce)  # With --run, the steps before it are run here.
    texts = {name: value.read() for name, value in inputs.items()}
    known = {name: text for name, text in texts.items() if not is_unknown(text)}
    attempts = Blueprint.of(call.outline, known, lambda missing: texts[missing[0]]).attempts()
    decided = _decisions(call.outline, inputs, known)
    first_values = {source.field: source.value for source in _sources(attempts[0], decided)}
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
            for each in _sources(job, decided)
        ]
        made = Object(step, manifest, sources=sources, pods=pods, is_awaited=True)
        yield replace(made, attempt=job.attempt, warnings=command_warnings(job))
        yield from (Object(step, companion) for companion in companions if not job.attempt)


def _decisions(outline: Json, inputs: Scope, known: slots.Values) -> list[_Decision]:
    """Each run-time field that is not free text, and each size that its author did not write."""
    given = {role["name"]: marks.load(role["sizes"][slots.MARK])[1] for role in outline["roles"]}
    ceiling = next(iter(given.values())).ceiling  # One policy covers every role.
    noted: dict[str, _Decision] = {}
    for role, mark in given.items():
        for place, note in mark.notes.items():
            kind, field = slots.kind_and_label(place)
            label = f"role '{role}', {field}"
            noted[label] = _Decision(kind, label, str(dict(mark.items())[place]), note)
    found: list[_Decision] = []

    def decide(kind: str, label: str, formula: Formula) -> str:
        operands = {ref.name: inputs[ref.name] for ref in formula.refs()}
        phrases = [_written(formula, operands)]
        if missing := [name for name in operands if name not in known]:
            value = inputs[missing[0]].read()
        else:
            with slots.within(label):
                limits = {} if label.endswith(", shm") else ceiling
                value, reasons = _explained(kind, formula, known, limits)
            phrases += reasons
        if label in noted:
            note = noted.pop(label).origin
            # A learnt size's formula is ours, and would tell the author nothing.
            phrases = [note] if note.startswith(learnt.NOTE) else [*phrases, note]
        if kind not in _FREE_TEXT:
            found.append(_Decision(kind, label, value, "; ".join(phrases)))
        return Unknown(value)

    slots.replace_slots(outline, decide)
    return [*found, *noted.values()]


def _written(formula: Formula, operands: Scope) -> str:
    """Such as ``parameter memory``, or ``n * 2Gi, with n=3``."""
    if formula.operator == VALUE and not formula.unit:
        return ", ".join(value.origin for value in operands.values())
    return describe(formula, operands)


def _explained(
    kind: str, formula: Formula, values: slots.Values, ceiling: Mapping[str, int]
) -> tuple[str, list[str]]:
    """A field's value, and why any choice in it goes as it does."""
    if field := slots.size_field(kind):
        resource = kind.partition(" ")[2]
        size = Size(formula, under_ceiling(field, resource, ceiling.get(resource)))
        return size.resolve(values), size.branches(values)
    value = slots.read(kind, formula, values)
    return value if isinstance(value, str) else json.dumps(value), slots.pick(formula, values)[1]


def _grown(source: Source) -> Source:
    return replace(source, origin=f"{source.origin}, grown by on_oom".removeprefix("literal, "))


def _sources(job: Blueprint, decided: Sequence[_Decision]) -> list[Source]:
    """Each role's count, sizes and nodes, and then whatever else the run decides."""
    origins = {each.label: each.origin for each in decided}
    sources: dict[str, Source] = {}
    for group in job.groups:
        role = f"role '{group.name}'"
        vendors = {d.value: d.origin for d in decided if (d.kind, d.label) == ("vendor", role)}
        sources |= {source.field: source for source in _role_sources(group, origins, vendors)}
    for each in decided:
        if each.kind != "vendor" and each.label not in sources:
            setting = Setting(each.label, is_limit=each.kind.startswith("limits"))
            sources[each.label] = Source(setting, each.value, each.origin)
    return list(sources.values())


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
    for key, value in spec.get("nodeSelector", {}).items():
        if not any(label.startswith(f"{role}, node_selector") for label in origins):
            yield source(
                Setting(f"{role}, node selector {key}"),
                value,
                origins.get(f"{role}, gpu_type", "literal"),
            )
