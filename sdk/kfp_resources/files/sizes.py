"""Reads and writes sizes.yaml. What ``learn --format json`` prints has the same keys."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import Entry
from kfp_resources.files.packages import dump_yaml
from kfp_resources.sizes import grammar
from kfp_resources.sizes.learnt import LearntMemory, LearntSizes, LearntStep

VERSION = 1

SizesSource = LearntSizes | str | os.PathLike[str] | Mapping[str, object] | None

_HEADER = """\
# Written by `kfp-resources learn`, for Compiler(sizes=...) or --sizes.
# A step's memory is base + per_input * input, kept between least and most.
"""
_STEP_KEYS = ("samples", "memory", "cpu", "largest_input", "image", "killed_at")


def read_sizes(source: SizesSource) -> LearntSizes:
    """Reads a file or a mapping."""
    if isinstance(source, LearntSizes):
        return source
    top = Entry.of(source, "the learnt sizes")
    if isinstance(top.value, Mapping) and str(top.value.get("version", VERSION)) != str(VERSION):
        problem = f"its format is version {top.value['version']}, and this release reads {VERSION}"
        raise top.error(problem, "Upgrade kfp-resources, or learn again")
    keys = top.record(("version", "limits", "steps", "report"))  # The report is only for people.
    if keys["steps"].value is None:
        raise top.error("it has no steps", "Give what `kfp-resources learn -o` wrote")
    return LearntSizes(keys["steps"].each(_step), keys["limits"].flag(), top.file)


def sizes_as_data(sizes: LearntSizes) -> dict[str, Any]:
    """Plain data with every key, in bytes and cores."""
    steps = {}
    for name, step in sizes.steps.items():
        largest = step.largest_input
        if largest is not None and float(largest).is_integer():
            largest = int(largest)
        steps[name] = {
            "samples": step.samples,
            "memory": asdict(step.memory),
            "cpu": step.millicores and step.millicores / 1000,
            "largest_input": largest,
            "image": step.image,
            "killed_at": step.killed_at,
        }
    return {"version": VERSION, "limits": sizes.limits, "steps": steps}


def sizes_as_yaml(sizes: LearntSizes) -> str:
    """The same data for people to review: with units, and without what says nothing."""
    data = sizes_as_data(sizes)
    for name, step in sizes.steps.items():
        entry = data["steps"][name]
        memory = entry["memory"] if step.memory.per_input else {"base": step.memory.at(0)}
        entry["memory"] = _without_none({key: _with_unit(each) for key, each in memory.items()})
        entry["killed_at"] = _with_unit(step.killed_at)
        data["steps"][name] = _without_none(entry)
    return _HEADER + dump_yaml(data)


def _with_unit(amount: float | None) -> str | float | None:
    if amount is None or abs(amount) < grammar.MEBIBYTE:
        return amount
    sign = "-" if amount < 0 else ""
    return sign + grammar.format_bytes(math.ceil(abs(amount)))


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _step(entry: Entry) -> LearntStep:
    keys = entry.record(_STEP_KEYS)
    memory = keys["memory"].record(("base", "per_input", "least", "most"))
    learnt = LearntMemory(
        base=_amount(memory["base"], may_be_negative=True),
        per_input=memory["per_input"].optional(_amount) or 0,
        least=memory["least"].optional(_amount),
        most=memory["most"].optional(_amount),
    )
    if learnt.most is not None and learnt.most < (learnt.least or 0):
        raise keys["memory"].error("least is above most", "Swap or widen them")
    if learnt.at(0) < grammar.MEBIBYTE:
        raise keys["memory"].error(
            "it can come to under 1Mi", "Give base or least a unit, as in 2Gi"
        )
    cpu = keys["cpu"].optional(lambda each: _amount(each, grammar.CORES))
    killed_at = keys["killed_at"].optional(_amount)
    return LearntStep(
        samples=int(keys["samples"].text("[0-9]{1,12}", "a whole number")),
        memory=learnt,
        millicores=round(cpu * 1000) if cpu else None,
        largest_input=keys["largest_input"].optional(lambda each: each.number("a number")),
        image=keys["image"].optional(lambda each: each.text(r"\S+", "an image's name")),
        killed_at=None if killed_at is None else round(killed_at),
    )


def _amount(
    entry: Entry, spelling: grammar.Grammar = grammar.BYTES, may_be_negative: bool = False
) -> float:
    text = entry.text(".*", spelling.example)
    is_negative = may_be_negative and text.startswith("-")
    try:
        amount = float(spelling.read(text[1:] if is_negative else text)[0])
    except ResourceError as error:
        raise entry.error(error.problem, error.remedy) from None
    return -amount if is_negative else amount
