"""Marks as a package stores them: JSON, which is kept short because every step carries it.

    {"sizes": {"memory": ["*", N, TWO_GI], "cpu": ["cores"]}, "given": {...}}

A value is a literal as it was typed, ``[name]`` for one run-time value as it is, or else what
`Formula.to_data` writes. ``sizes`` holds each request that equals its limit. The author's mark is
at the top, and ``given`` is what learnt sizes and the policy made of it, if they changed it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import Formula, SizeValue, quantity
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.mark import (
    Argument,
    Grow,
    Mark,
    Place,
    Placement,
    ResourceName,
    RunTimeDevice,
)
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text

Json = dict[str, Any]
NameOf = Callable[[Ref], str]
"""Gives the name under which a run-time value is stored."""
RefOf = Callable[[str], Ref]
"""The reverse."""

_SINGLE_VALUES = ("shm", "gpu_type", "scales_with", "full_limit", "need")
_PLAIN_FIELDS = ("expose", "any_device", "tolerations", "ceiling", "helper_image", "lesson")


def _own_name(ref: Ref) -> str:
    return ref.name


def dump(asked: Mark, given: Mark | None = None, name_of: NameOf = _own_name) -> Json:
    """The author's mark and what the passes made of it, as plain data."""
    data = _dump_mark(asked, name_of)
    if given is not None and given is not asked and (new := _dump_mark(given, name_of)) != data:
        data["given"] = new
    return data


def load(data: Mapping[str, Any], ref_of: RefOf = Ref) -> tuple[Mark, Mark]:
    """The reverse of `dump`. It ignores other keys, which a format may add for itself."""
    asked = _load_mark(data, ref_of)
    return asked, _load_mark(data["given"], ref_of) if "given" in data else asked


def as_text(data: object, sort_keys: bool = False) -> str:
    """JSON in which nothing is filled in on its way through a run.

    Argo would replace ``{{``, the kubelet ``$(`` and ``$$``, and kfp.local ``python3``. All of
    these can occur only inside a string, where an escape means the same.
    """
    text = json.dumps(data, separators=(",", ":"), sort_keys=sort_keys)
    return re.sub(r"\{(?=\{)|\$(?=[$(])|(?<=python)3", lambda m: f"\\u{ord(m[0]):04x}", text)


def with_edits(asked: Mark, given: Mark, found: Mark) -> tuple[Mark, Mark]:
    """Both marks, with each literal size that someone has edited in the compiled package.

    Args:
        found: The literal sizes that the container has now.
    """
    written, now = _literals(given), dict(found.items())
    edits = {at: size for at, size in now.items() if not _is_same(size, written.get(at), at)}
    removed = written.keys() - now.keys()
    if not edits and not removed:
        return asked, given

    def edited(mark: Mark) -> Mark:
        sizes = {at: size for at, size in mark.items() if at not in removed} | edits
        notes = {at: note for at, note in mark.notes.items() if at not in {*edits, *removed}}
        return replace(mark.with_only(sizes), notes=notes)

    return edited(asked), edited(given)


def dump_value(value: object, name_of: NameOf = _own_name) -> Any:
    """A literal, a run-time value or a formula as plain data."""
    if type(value) in (int, float):
        return value
    match quantity(value).to_data(name_of):
        case ["value", [], ""]:
            return ""
        case ["value", [str(literal)], ""]:
            return literal
        case ["value", [[str(name)]], ""]:
            return [name]
        case data:
            return data


def load_value(data: Any, ref_of: RefOf = Ref) -> Any:
    """The reverse of `dump_value`."""
    if not isinstance(data, list):
        return data
    if len(data) == 1:
        return quantity(Text((ref_of(data[0]),)))
    return Formula.from_data(data).with_refs(lambda ref: replace(ref_of(ref.name), path=ref.path))


def _dump_mark(mark: Mark, name_of: NameOf) -> Json:
    def key(name: ResourceName) -> str:
        return name if isinstance(name, str) else json.dumps(dump_value(name.formula, name_of))

    def each(values: Mapping[Any, object]) -> Json:
        return {key(name): dump_value(value, name_of) for name, value in values.items()}

    requests, limits = each(mark.requests), each(mark.limits)
    sizes = {name: size for name, size in limits.items() if requests.get(name) == size}
    data: Json = {
        "sizes": sizes,
        "requests": {name: size for name, size in requests.items() if name not in sizes},
        "limits": {name: size for name, size in limits.items() if name not in sizes},
        "node_selector": each(mark.node_selector),
        "arguments": {
            name: [dump_value(formula, name_of), kind]
            for name, (formula, kind) in mark.arguments.items()
        },
        "gpu_types": list(mark.gpu_types.items()),
        "notes": [[at.section, key(at.resource), note] for at, note in mark.notes.items()],
        **{name: getattr(mark, name) for name in _PLAIN_FIELDS},
    }
    data = {name: value for name, value in data.items() if value}
    for name in _SINGLE_VALUES:
        if (value := getattr(mark, name)) is not None:
            data[name] = dump_value(value, name_of)
    if grow := mark.on_oom:
        up_to = None if grow.up_to is None else dump_value(grow.up_to, name_of)
        data["on_oom"] = [grow.factor, grow.retries, up_to, *grow.exit_codes]
    if mark.record is not None:
        data["record"] = mark.record
    return data


def _load_mark(data: Mapping[str, Any], ref_of: RefOf) -> Mark:
    def key(name: str) -> ResourceName:
        is_run_time = name.startswith("[")
        return RunTimeDevice(load_value(json.loads(name), ref_of)) if is_run_time else name

    def each(*fields: str) -> dict[Any, Any]:
        pairs = (pair for field in fields for pair in data.get(field, {}).items())
        return {key(name): load_value(value, ref_of) for name, value in pairs}

    on_oom = None
    if "on_oom" in data:
        factor, retries, up_to, *exit_codes = data["on_oom"]
        on_oom = Grow(factor, retries, load_value(up_to, ref_of), exit_codes)
    return Mark(
        requests=each("sizes", "requests"),
        limits=each("sizes", "limits"),
        node_selector=each("node_selector"),
        on_oom=on_oom,
        record=data.get("record"),
        arguments={
            name: Argument(quantity(load_value(formula, ref_of)), kind)
            for name, (formula, kind) in data.get("arguments", {}).items()
        },
        gpu_types={name: Placement(*each) for name, each in data.get("gpu_types", [])},
        notes={Place(section, key(name)): note for section, name, note in data.get("notes", [])},
        **{name: load_value(data.get(name), ref_of) for name in _SINGLE_VALUES},
        **{name: data[name] for name in _PLAIN_FIELDS if name in data},
    )


def _literals(mark: Mark) -> dict[Place, SizeValue]:
    """The sizes that stand in the container as literals. Memory that grows does not."""
    return {
        place: size
        for place, size in mark.items()
        if isinstance(place.resource, str)
        and not (mark.on_oom and place.resource == "memory")
        and not any(quantity(size).refs())
    }


def _is_same(found: SizeValue, written: SizeValue | None, place: Place) -> bool:
    if written is None or str(found) == str(written):
        return written is not None
    try:
        return parse_quantity(found) == parse_quantity(Size(written, place.field()).resolve())
    except ResourceError:
        return False
