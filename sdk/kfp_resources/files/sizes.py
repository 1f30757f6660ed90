"""Reads and writes sizes.yaml. What ``learn --format json`` prints has the same keys.

A step's ``stamp`` holds a digest of each part as it was learnt, so a part that no longer matches
has been edited. Version 1 had no stamps and no pipelines.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kfp_resources.errors import quote
from kfp_resources.files.documents import Entry
from kfp_resources.files.packages import dump_yaml
from kfp_resources.sizes import grammar
from kfp_resources.sizes.learnt import (
    SAMPLED_AT,
    LearntMemory,
    LearntSizes,
    LearntStep,
    key_of,
    plain_name,
    untagged,
)

VERSION = 2

SizesSource = LearntSizes | str | os.PathLike[str] | Mapping[str, object] | None

_HEADER = """\
# Written by `kfp-resources learn`, for Compiler(sizes=...) or --sizes.
# A step's memory is base + per_input * input, kept between least and most.
"""
_EDITED = "----"
# The words of a line, quoted or plain, up to its comment.
_CONTENT = re.compile(r"""(\s*('([^']|'')*'|"([^"\\]|\\.)*"|[^\s#]\S*))*""")


def read_sizes(source: SizesSource) -> LearntSizes:
    """Reads a file or a mapping."""
    if isinstance(source, LearntSizes):
        return source
    top = Entry.of(source, "the learnt sizes")
    version = str(top.value.get("version", VERSION) if isinstance(top.value, Mapping) else VERSION)
    if (version := version.removesuffix(".0")) not in ("1", str(VERSION)):
        problem = f"its format is version {version}, and this release reads up to {VERSION}"
        raise top.error(problem, "Upgrade kfp-resources, or learn again")
    keys = top.record(("version", "limits", "steps", "report"))  # The report is only for people.
    if keys["steps"].value is None:
        raise top.error("it has no steps", "Give what `kfp-resources learn -o` wrote")
    if version == "1":  # It had no pipelines, so an @ is part of a step's name.
        steps = {key_of(name, ""): x for name, x in keys["steps"].each(_step_of_version_1).items()}
    else:
        steps = keys["steps"].each(_step)
    sizes = LearntSizes(steps, keys["limits"].flag(), top.file)
    for key in sorted(steps.keys() - sizes.keys_by_owner().values()):
        raise top.error(f"the step of '{key}' has two entries", "Keep one")
    return sizes


def sizes_as_data(sizes: LearntSizes) -> dict[str, Any]:
    """Plain data with every key, in bytes and cores."""
    steps = {key: _step_as_data(step) for key, step in sizes.steps.items()}
    return {"version": VERSION, "limits": sizes.limits, "steps": steps}


def sizes_as_yaml(sizes: LearntSizes, before: str = "") -> str:
    """The same data for people to review, with the comments that the file had `before`."""
    return _HEADER + _with_comments(dump_yaml(for_people(sizes_as_data(sizes))), before)


def for_people(data: Any, key: str = "") -> Any:
    """The data of `sizes_as_data` with units, and without what says nothing."""
    if isinstance(data, dict):
        given = {name: for_people(value, name) for name, value in data.items()}
        return {name: x for name, x in given.items() if x not in (None, {}) or name == "steps"}
    if key == "per_input" and not data:
        return None
    if not isinstance(data, int | float) or isinstance(data, bool):
        return data
    is_bytes = key not in ("samples", "largest_input") and abs(data) >= grammar.MEBIBYTE
    if is_bytes and not (data % 1000 and data % 1024):
        return "-" * (data < 0) + grammar.format_bytes(int(abs(data)))
    return _plain(data)


def _step_as_data(step: LearntStep) -> dict[str, Any]:
    stamps = (_EDITED if part in step.edited else each for part, each in _digests(step).items())
    data = vars(step) | {
        "pipeline": step.pipeline or None,
        "memory": step.memory and dict(vars(step.memory)),
        "cpu": step.millicores and step.millicores / 1000,
        "largest_input": step.largest_input and _plain(step.largest_input),
        "sampled_at": {key: _plain(each) for key, each in step.sampled_at.items()},
        "stamp": ":".join(stamps),
    }
    return {key: data[key] for key in _READERS}


def _digests(step: LearntStep) -> dict[str, str]:
    """One for each part that a person may set."""
    memory = step.memory or LearntMemory(0)
    numbers: dict[str, list[float | None]] = {
        "memory": [memory.base, memory.per_input, memory.step],
        "least": [memory.least],
        "most": [memory.most],
        "millicores": [step.millicores],
        "largest_input": [step.largest_input],
        "sampled_at": [step.sampled_at.get(key) for key in SAMPLED_AT],
    }
    texts = {part: str([float(x or 0) for x in values]) for part, values in numbers.items()}
    texts |= {"image": step.image or "", "input": step.input or ""}
    return {part: hashlib.sha256(text.encode()).hexdigest()[:4] for part, text in texts.items()}


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _with_comments(text: str, before: str) -> str:
    """Puts each comment back by its key or, if that has gone, above the nearest key around it."""
    lines = list(_lines(text))
    paths = {path for path, _, _ in lines}
    above: dict[tuple[str, ...], list[str]] = defaultdict(list)
    beside, waiting = {}, []
    for path, content, comment in _lines(before):
        if content and path in paths:
            beside[path] = comment
        elif comment and comment.strip() not in _HEADER.splitlines():
            waiting.append(comment.strip())
        if content:
            while path and path not in paths:
                path = path[:-1]
            above[path] += waiting
            waiting = []
    written = []
    for path, content, _ in lines:
        written += ["  " * (len(path) - 1) + comment for comment in above[path]]
        written.append(content + beside.get(path, ""))
    return "\n".join([*written, *above[()], *waiting, ""])


def _lines(text: str) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """Each line of block YAML: the keys that lead to it, its content and its comment."""
    around: list[tuple[int, str]] = []
    for line in text.splitlines():
        comment = _CONTENT.sub("", line.rstrip(), count=1)
        content = line.rstrip().removesuffix(comment)
        if content:
            depth = len(content) - len(content.lstrip())
            key = content.partition(":")[0].strip(" '\"")
            around = [*(each for each in around if each[0] < depth), (depth, key)]
        yield tuple(key for _, key in around), content, comment


def _step(entry: Entry) -> LearntStep:
    step, stamp = _read_step(entry)
    if "@" in (key := entry.path[-1]):
        named = key.rpartition("@")[2]
        if step.pipeline and plain_name(step.pipeline) != plain_name(named):
            problem = f"its key is for the pipeline {quote(named)}, not {quote(step.pipeline)}"
            raise entry.error(problem, f"End the key with @{step.pipeline}")
        step = replace(step, pipeline=step.pipeline or named)
    # With no stamp, all that the entry has is a person's.
    learnt = stamp.split(":") if stamp else _digests(LearntStep(0, None)).values()
    parts = zip(_digests(step).items(), learnt, strict=False)  # A stamp may lack the later ones.
    edited = {part for (part, now), was in parts if now != was}
    if "input" in edited:  # A line means something only over its own input.
        edited.add("memory")
    return replace(step, edited=frozenset(edited))


def _step_of_version_1(entry: Entry) -> LearntStep:
    """That wrote no `most`, and a `least` only on a line, within the inputs that it saw."""
    step, _ = _read_step(entry)
    if not (memory := step.memory):
        return step
    top = memory.base + memory.per_input * (step.largest_input or 0)
    edited = {"most"} if memory.most is not None else set()
    if memory.least is not None and (not memory.per_input or memory.least > top * 1.01):
        edited.add("least")
    if memory.per_input:  # The same values as before keep KFP's cache.
        memory = replace(memory, step=grammar.MEBIBYTE)
    return replace(step, memory=memory, edited=frozenset(edited))


def _read_step(entry: Entry) -> tuple[LearntStep, str | None]:
    keys = entry.record(_READERS)
    fields = {key: each.optional(_READERS[key]) for key, each in keys.items()}
    fields |= {"samples": keys["samples"].whole(), "millicores": fields.pop("cpu") or None}
    stamp, memory = fields.pop("stamp"), fields.pop("memory")
    given = {key: value for key, value in fields.items() if value is not None}
    return LearntStep(memory=memory, **given), stamp


def _memory(entry: Entry) -> LearntMemory:
    keys = entry.record(("base", "per_input", "least", "most", "step"))
    given = {key: _amount(x) for key, x in keys.items() if x.value is not None or key == "base"}
    memory = LearntMemory(**given)
    if memory.most is not None and memory.most < (memory.least or 0):
        raise entry.error("least is above most", "Swap or widen them")
    if memory.at(0) < grammar.MEBIBYTE:
        raise entry.error("it can come to under 1Mi", "Give base or least a unit, as in 2Gi")
    return memory


def _amount(entry: Entry) -> float:
    """Cores or bytes, by its key. Only a line's base may be negative."""
    spelling = grammar.CORES if entry.path[-1].startswith(("cpu", "gpu")) else grammar.BYTES
    text = entry.text(".*", spelling.example)
    sign = -1 if entry.path[-1] == "base" and text.startswith("-") else 1
    with entry.blamed():
        return sign * float(spelling.read(text[1:] if sign < 0 else text)[0])


def _name(entry: Entry) -> str | None:
    return entry.text(".*", "a name") or None


def _sampled_at(entry: Entry) -> dict[str, float]:
    return {key: _amount(x) for key, x in entry.record(SAMPLED_AT).items() if x.value is not None}


# An entry's keys, in the order in which they are written.
_READERS: dict[str, Callable[[Entry], Any]] = {
    "pipeline": _name,
    "samples": Entry.whole,
    "memory": _memory,
    "cpu": lambda entry: round(_amount(entry) * 1000),
    "input": _name,
    "scales_with": _name,
    "largest_input": lambda entry: entry.number("a number"),
    "peak": lambda entry: round(_amount(entry)),
    "killed_at": lambda entry: round(_amount(entry)),
    "sampled_at": _sampled_at,
    "image": lambda entry: untagged(_name(entry) or "") or None,
    "other_image": _name,
    "stamp": _name,
}
