"""Reads and writes sizes.yaml. What ``learn --format json`` prints has the same keys.

A step's ``stamp`` holds a digest of each part as it was learnt, so a part that no longer matches
has been edited. Version 1 had no stamps and no pipelines.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import Entry
from kfp_resources.files.packages import dump_yaml
from kfp_resources.sizes import grammar
from kfp_resources.sizes.learnt import LearntMemory, LearntSizes, LearntStep, untagged

VERSION = 2

SizesSource = LearntSizes | str | os.PathLike[str] | Mapping[str, object] | None

_HEADER = """\
# Written by `kfp-resources learn`, for Compiler(sizes=...) or --sizes.
# A step's memory is base + per_input * input, kept between least and most.
"""
_NAMES = ("pipeline", "input", "scales_with", "image", "other_image")
_STEP_KEYS = ("samples", "memory", "cpu", "largest_input", "peak", "killed_at", "sampled_at")
_SAMPLED_AT = ("memory_request", "memory_limit", "cpu_request", "gpu_request")
_EDITED = "----"
# The words of a line, quoted or plain, up to its comment.
_CONTENT = re.compile(r"""(\s*('([^']|'')*'|"([^"\\]|\\.)*"|[^\s#]\S*))*""")


def read_sizes(source: SizesSource) -> LearntSizes:
    """Reads a file or a mapping."""
    if isinstance(source, LearntSizes):
        return source
    top = Entry.of(source, "the learnt sizes")
    version = str(top.value.get("version", VERSION) if isinstance(top.value, Mapping) else VERSION)
    if version not in ("1", str(VERSION)):
        problem = f"its format is version {version}, and this release reads up to {VERSION}"
        raise top.error(problem, "Upgrade kfp-resources, or learn again")
    keys = top.record(("version", "limits", "steps", "report"))  # The report is only for people.
    if keys["steps"].value is None:
        raise top.error("it has no steps", "Give what `kfp-resources learn -o` wrote")
    steps = keys["steps"].each(lambda entry: _step(entry, is_old=version == "1"))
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
    steps = {key: step_for_people(step) for key, step in sizes.steps.items()}
    text = dump_yaml({"version": VERSION, "limits": sizes.limits, "steps": steps})
    return _HEADER + _with_comments(text, before)


def step_for_people(step: LearntStep) -> dict[str, Any]:
    """One entry, with units, and without what says nothing."""

    def tidy(fields: dict[str, Any], in_bytes: tuple[str, ...]) -> dict[str, Any]:
        given = {key: value for key, value in fields.items() if value not in (None, {}, "")}
        return given | {key: _with_unit(given[key]) for key in in_bytes if key in given}

    data = _step_as_data(step)
    if memory := data["memory"]:
        data["memory"] = tidy(memory | {"per_input": memory["per_input"] or None}, tuple(memory))
    data["sampled_at"] = tidy(data["sampled_at"], _SAMPLED_AT[:2])
    return tidy(data, ("peak", "killed_at"))


def _step_as_data(step: LearntStep) -> dict[str, Any]:
    stamps = (_EDITED if part in step.edited else each for part, each in _digests(step).items())
    return {
        "pipeline": step.pipeline or None,
        "samples": step.samples,
        "memory": step.memory and asdict(step.memory),
        "cpu": step.millicores and step.millicores / 1000,
        "input": step.input,
        "scales_with": step.scales_with,
        "largest_input": None if step.largest_input is None else _plain(step.largest_input),
        "peak": step.peak,
        "killed_at": step.killed_at,
        "sampled_at": {key: _plain(each) for key, each in step.sampled_at.items()},
        "image": step.image,
        "other_image": step.other_image,
        "stamp": ":".join(stamps),
    }


def _digests(step: LearntStep) -> dict[str, str]:
    """One for each part that a person may set."""
    memory = step.memory or LearntMemory(0)
    numbers: dict[str, list[float | None]] = {
        "memory": [memory.base, memory.per_input, memory.step],
        "least": [memory.least],
        "most": [memory.most],
        "millicores": [step.millicores],
        "largest_input": [step.largest_input],
        "sampled_at": [step.sampled_at.get(key) for key in _SAMPLED_AT],
    }
    texts = {part: str([float(x or 0) for x in values]) for part, values in numbers.items()}
    texts["image"] = step.image or ""
    return {part: hashlib.sha256(text.encode()).hexdigest()[:4] for part, text in texts.items()}


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _with_unit(amount: float) -> str | float:
    if abs(amount) < grammar.MEBIBYTE or (amount % 1000 and amount % 1024):
        return _plain(amount)
    sign = "-" if amount < 0 else ""
    return sign + grammar.format_bytes(int(abs(amount)))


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


def _step(entry: Entry, is_old: bool) -> LearntStep:
    keys = entry.record((*_STEP_KEYS, *_NAMES, "stamp"))
    names = {key: keys[key].optional(lambda each: each.text(".+", "a name")) for key in _NAMES}
    cpu = keys["cpu"].optional(lambda each: _amount(each, grammar.CORES))
    peak, killed_at = (keys[key].optional(_amount) for key in ("peak", "killed_at"))
    step = LearntStep(
        samples=int(keys["samples"].text("[0-9]{1,12}", "a whole number")),
        memory=keys["memory"].optional(_memory),
        millicores=round(cpu * 1000) if cpu else None,
        largest_input=keys["largest_input"].optional(lambda each: each.number("a number")),
        image=names["image"] and untagged(names["image"]),
        killed_at=None if killed_at is None else round(killed_at),
        pipeline=names["pipeline"] or "",
        input=names["input"],
        scales_with=names["scales_with"],
        peak=None if peak is None else round(peak),
        sampled_at={
            key: _amount(each, grammar.BYTES if "memory" in key else grammar.CORES)
            for key, each in keys["sampled_at"].record(_SAMPLED_AT).items()
            if each.value is not None
        },
        other_image=names["other_image"],
    )
    if is_old:
        if step.memory and step.memory.per_input:  # The same values as before keep KFP's cache.
            step = replace(step, memory=replace(step.memory, step=grammar.MEBIBYTE))
        return replace(step, edited=frozenset(_bounds_set_by_hand(step)))
    # With no stamp, all that the entry has is a person's.
    stamp = keys["stamp"].optional(lambda each: each.text(".*", "text").split(":"))
    learnt = zip_longest(_digests(step).items(), stamp or _digests(LearntStep(0, None)).values())
    return replace(step, edited=frozenset(now[0] for now, was in learnt if now and now[1] != was))


def _bounds_set_by_hand(step: LearntStep) -> Iterator[str]:
    """Version 1 wrote no `most`, and a `least` only on a line, within the inputs that it saw."""
    if memory := step.memory:
        top = memory.base + memory.per_input * (step.largest_input or 0)
        if memory.least is not None and (not memory.per_input or memory.least > top * 1.01):
            yield "least"
        if memory.most is not None:
            yield "most"


def _memory(entry: Entry) -> LearntMemory:
    keys = entry.record(("base", "per_input", "least", "most", "step"))
    memory = LearntMemory(
        base=_amount(keys["base"], may_be_negative=True),
        per_input=keys["per_input"].optional(_amount) or 0,
        least=keys["least"].optional(_amount),
        most=keys["most"].optional(_amount),
        step=keys["step"].optional(_amount),
    )
    if memory.most is not None and memory.most < (memory.least or 0):
        raise entry.error("least is above most", "Swap or widen them")
    if memory.at(0) < grammar.MEBIBYTE:
        raise entry.error("it can come to under 1Mi", "Give base or least a unit, as in 2Gi")
    return memory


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
