"""What a job step would create. It goes through the launcher's own code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from kfp_resources.errors import ResourceError
from kfp_resources.jobs import slots
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.invocation import JOB_OPTION, Invocation
from kfp_resources.plan.model import Object, Source, Workers
from kfp_resources.plan.settings import Json, Setting
from kfp_resources.plan.values import Scope, Value, is_unknown
from kfp_resources.sizing.formula import Formula


def is_job_step(container: Json) -> bool:
    return (container.get("args") or [])[2:3] == [JOB_OPTION]


def job_objects(
    step: str, container: Json, value_of: Callable[[str], Value], items: Sequence[object]
) -> list[Object]:
    """The job that a job step would create, and its companions.

    Args:
        value_of: Gives the value that one of the container's arguments stands for.
        items: The item of each loop around the step.

    Raises:
        ResourceError: For what the launcher would refuse.
    """
    try:
        call = Invocation.parse(container["args"])
        return _objects(step, call, {k: value_of(word) for k, word in call.inputs.items()}, items)
    except ResourceError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError):
        raise ResourceError(
            "its job cannot be read", "Compile it again with this version of kfp-resources"
        ) from None


def _objects(step: str, call: Invocation, inputs: Scope, items: Sequence[object]) -> list[Object]:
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
            _setting(*slot[slots.SLOT][:2]),
            str(slots.fill(slot, known, unknown)),
            ", ".join(dict.fromkeys(value.origin for value in used)),
        )
        for slot, used in sizes
    ]
    job_object = Object(step, manifest, sources=sources, pods=pods)
    return [job_object, *(Object(step, companion) for companion in companions)]


def _setting(kind: str, label: str) -> Setting:
    section = kind.split()[0]  # A size has a kind such as "limits cpu".
    subject = label.removesuffix(f" {section[:-1]}") if section in ("requests", "limits") else ""
    return Setting(label, subject=subject, is_limit=section == "limits")


def _sizing_slots(data: object) -> Iterator[Json]:
    """The slots other than free text, such as arguments."""
    if isinstance(data, dict) and slots.SLOT in data:
        if data[slots.SLOT][0] not in ("argument", "text"):
            yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _sizing_slots(item)


def _inputs_of(slot: Json, inputs: Scope) -> list[Value]:
    return [inputs[ref.name] for ref in Formula.from_data(slot[slots.SLOT][2]).refs()]
