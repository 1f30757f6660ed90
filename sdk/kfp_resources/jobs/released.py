"""Reads the jobs in packages that were compiled before roles had marks."""

from __future__ import annotations

import copy
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.slots import MARK, PAIRS, SLOT
from kfp_resources.kube.api import Data
from kfp_resources.pod import recorder
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import Mark, Place, Placement, RunTimeDevice
from kfp_resources.sizes.size import Size


def with_marks(outline: Data) -> Data:
    """An outline that has its sizes in its pod templates, with a mark for each role instead.

    The old outline also has the policy's ``ceiling``, each role's ``gpu_type``, and ``notes`` on
    the sizes that the author did not write, each as ``[kind, label, value, note]``.
    """
    outline = copy.deepcopy(outline)
    ceiling, notes = outline.pop("ceiling", {}), outline.pop("notes", [])
    any_is_recorded = any(map(_is_recorded, outline["roles"]))
    for role in outline["roles"]:
        own_notes = {
            Place(*kind.split(" ")): note
            for kind, label, _, note in notes
            if label.startswith(f"role '{role['name']}',")
        }
        given = replace(_take_mark(role), ceiling=ceiling, notes=own_notes)
        if any_is_recorded and not _is_recorded(role):  # The only trace of its record=False.
            given = replace(given, record=False)
        asked = _authors_mark(given)
        if given.shm is not None and "memory" in ceiling:  # The old launcher lowers /dev/shm too.
            given = replace(given, shm=quantity(given.shm).clamp(high=f"{ceiling['memory']}B"))
        role["sizes"] = {MARK: marks.dump(asked, given), "role": role["name"]}
    return outline


def _is_recorded(role: Data) -> bool:
    return recorder.MARKER in role["template"]["spec"]["containers"][0].get("command", [])


def _take_mark(role: Data) -> Mark:
    """Takes a role's sizes and GPU type out of it."""
    spec = role["template"]["spec"]
    sections: Data = {}
    for section, sizes in spec["containers"][0].pop("resources").items():
        sections[section] = {}
        for name, size in sizes.get(PAIRS) or sizes.items():
            key = name if isinstance(name, str) else RunTimeDevice(_value(name))
            sections[section][key] = _value(size)
    last_volume = spec.get("volumes", [{}])[-1]
    gpu_type = role.pop("gpu_type", {})
    return Mark(
        **sections,
        shm=_value(last_volume.get("emptyDir", {}).pop("sizeLimit", None)),
        gpu_type=_value(gpu_type.get("name")),
        gpu_types={name: Placement(*each) for name, each in gpu_type.get("types", {}).items()},
    )


def _authors_mark(given: Mark) -> Mark:
    """Undoes the policy. A learnt request stays, since the author's own was not kept."""
    sections: Data = {"requests": dict(given.requests), "limits": dict(given.limits)}
    for place, note in given.notes.items():
        if note == "policy default":
            del sections[place.section][place.resource]
        elif lowered := re.fullmatch("lowered from (.+) by the policy's ceiling", note):
            with suppress(ResourceError):  # A formula was noted only as text for people.
                size = Size(lowered[1], place.field()).resolve()
                sections[place.section][place.resource] = size
    return Mark(**sections, shm=given.shm, gpu_type=given.gpu_type, record=given.record)


def _value(stored: Any) -> Any:
    return Formula.from_data(stored[SLOT][2]) if isinstance(stored, dict) else stored
