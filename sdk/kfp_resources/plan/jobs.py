"""What a job step would create. It goes through the launcher's own code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kfp_resources.jobs import slots
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.invocation import JOB_OPTION, Invocation
from kfp_resources.plan.model import Object, Source, Workers, is_unknown
from kfp_resources.plan.scope import Scope, Value, argument
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.formula import Formula


def is_job_step(template: Mapping[str, Any]) -> bool:
    return ((template.get("container") or {}).get("args") or [])[2:3] == [JOB_OPTION]


def job_objects(template: Mapping[str, Any], scope: Scope, items: Sequence[Any]) -> list[Object]:
    """A job step's job and its companions; nothing for any other step."""
    if not is_job_step(template):
        return []
    try:
        call = Invocation.parse(template["container"]["args"])
        inputs = {name: argument(tag, scope) for name, tag in call.inputs.items()}
        return objects_of(template["name"], call, inputs, items)
    except ResourceError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError):
        raise ResourceError(
            "its job cannot be read", "Compile it again with this version of kfp-resources"
        ) from None


def objects_of(
    step: str, call: Invocation, inputs: Mapping[str, Value], items: Sequence[Any]
) -> list[Object]:
    """What the launcher would create from these inputs.

    Raises:
        ResourceError: For what it would refuse.
    """
    sizes = [(slot, _inputs_of(slot, inputs)) for slot in _sizing_slots(call.outline)]
    for _, used in sizes:
        for value in used:
            value.read(needed=True)
    texts = {name: value.read() for name, value in inputs.items()}
    known = {name: text for name, text in texts.items() if not is_unknown(text)}

    def unknown(missing: list[str]) -> str:
        return texts[missing[0]]

    job = Blueprint.of(call.outline, known, unknown)
    # The real suffix comes from the run and the pod.
    manifest, *companions = call.backend.render(job, job.unique_name(f"{step} {items}"))
    templates = call.backend.templates(manifest)
    pods = [
        Workers(group.name, replicas, template["spec"])
        for group, (replicas, template) in zip(job.groups, templates, strict=True)
    ]
    sources = [
        Source(
            slot[slots.SLOT][1],
            str(slots.fill(slot, known, unknown)),
            ", ".join(dict.fromkeys(value.origin for value in used)),
        )
        for slot, used in sizes
    ]
    job_object = Object(step, manifest, sources=sources, pods=pods)
    return [job_object, *(Object(step, companion) for companion in companions)]


def _sizing_slots(data: Any) -> Iterator[dict[str, Any]]:
    """The slots other than free text, such as arguments."""
    if isinstance(data, dict) and slots.SLOT in data:
        if data[slots.SLOT][0] not in ("argument", "text"):
            yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _sizing_slots(item)


def _inputs_of(slot: Mapping[str, Any], inputs: Mapping[str, Value]) -> list[Value]:
    return [inputs[ref.name] for ref in Formula.from_data(slot[slots.SLOT][2]).refs()]
