"""Reads the values in a job's outline, whether they are literals or come with the run.

An outline is JSON with three kinds of special node:

    {"$mark": {...}, "role": NAME}       a role's sizes, as `marks.dump` writes them
    {"$slot": [kind, label, formula]}    any other run-time value; the kind says how to read it
    {"$pairs": [[key, value], ...]}      a mapping with a slot in one of its keys

A slot that repeats the formula of a size may end with a second formula, which is under the ceiling.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes import kubernetes, marks
from kfp_resources.sizes.evaluation import Values
from kfp_resources.sizes.formula import Formula, is_plain, map_outcomes, quantity
from kfp_resources.sizes.grammar import BYTES, CORES, WHOLE
from kfp_resources.sizes.kubernetes import Field, resource_field, whole_field
from kfp_resources.sizes.mark import Mark, Place, ResourceName
from kfp_resources.sizes.size import ExactNumber, Size, TextFormula
from kfp_resources.sizes.text import Text, Unknown

MARK = "$mark"
SLOT = "$slot"
PAIRS = "$pairs"
MAX_REPLICAS = 100_000  # Kubernetes' limit for an Indexed Job.

_OBJECT_NAME = f"(?=.{{1,253}}$){kubernetes.DOMAIN}"
_LOWER = "lower-case letters, digits and '-'"
# For each kind of word: its pattern, what it is, and what to write.
_WORDS = {
    "name": (_OBJECT_NAME, "a Kubernetes name", _LOWER),
    "class": (f"((?=.{{1,63}}$){_OBJECT_NAME})?", "a Kubernetes name", f"up to 63 {_LOWER}"),
    "namespace": (f"({kubernetes.DNS_LABEL})?", "a namespace", f"up to 63 {_LOWER}"),
    "key": (kubernetes.LABEL_KEY, "a label key", "one such as team or example.com/team"),
    "label": (
        kubernetes.LABEL_VALUE,
        "a label value",
        "up to 63 letters, digits, '-', '_' and '.'",
    ),
    "image": ("[!-~]+", "an image", "one such as python:3.12"),
    "path": ("/.*", "an absolute path", "one such as /data"),
    "rendezvous": ("c10d|etcd|etcd-v2", "a rendezvous backend", "c10d, etcd or etcd-v2"),
    "endpoint": (r"([-\w.]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", "an endpoint", "host or host:port"),
    "setting": ("[^,]+", "a rendezvous setting", "a value with no comma"),
    "runtime": (
        f"(((Cluster)?TrainingRuntime/)?{_OBJECT_NAME})?",
        "a runtime",
        "a ClusterTrainingRuntime's name, or TrainingRuntime/NAME",
    ),
    "operator": ("|Equal|Exists", "an operator", "Equal or Exists"),
    "effect": (
        "|NoSchedule|PreferNoSchedule|NoExecute",
        "an effect",
        "NoSchedule, PreferNoSchedule or NoExecute",
    ),
    "relation": (
        "In|NotIn|Exists|DoesNotExist|Gt|Lt",
        "an operator",
        "In, NotIn, Exists, DoesNotExist, Gt or Lt",
    ),
    "flag": ("(?i)true|false", "true or false", "one of them"),
}
_NUMBERS = {
    "replicas": Field("", WHOLE, 0, MAX_REPLICAS),
    "bound": Field("", WHOLE, 1, MAX_REPLICAS),
    "weight": Field("", WHOLE, 1, 100),
    "port": Field("", WHOLE, 1, 65535),
    "count": Field("", WHOLE, 0, 2**31 - 2),  # Some backends count attempts, which is one more.
    "positive": whole_field("", 1),
}
_PLAIN_NUMBER = Field("", CORES, least=0, in_digits=True)
_BYTE_SIZE = Field("", BYTES, least=0)
_USUAL_ORDER = ("cpu", "memory", "ephemeral-storage")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Slot(NamedTuple):
    """A field whose value comes with the run. `kind` says how to read it, and `label` names it."""

    kind: str
    label: str
    formula: Formula

    @property
    def inputs(self) -> list[str]:
        """The names of the run-time values that it uses."""
        return list(dict.fromkeys(ref.name for ref in self.formula.refs()))

    def read(self, values: Values) -> Any:
        with within(self.label):
            return read(self.kind, self.formula, values)


class UnknownSum(Unknown):
    """A sum of counts, of which some are unknown."""

    terms: list[Unknown | int]


@dataclass(frozen=True)
class RoleSizes:
    """A role's mark with its values read. The policy's ceiling is still to be applied.

    Attributes:
        resources: The container's requests and limits.
        gpu_type: Its name, or empty.
    """

    asked: Mark
    given: Mark
    resources: dict[str, dict[str, Any]]
    shm: str | None
    gpu_type: str


def known_sizes(resources: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A container's requests and limits, less each resource with anything unknown about it."""
    sections = {section: resources.get(section) or {} for section in ("requests", "limits")}
    sizes = [pair for section in sections.values() for pair in section.items()]
    pending = {pair[0] for pair in sizes if any(isinstance(each, Unknown) for each in pair)}
    known = {name: {k: v for k, v in s.items() if k not in pending} for name, s in sections.items()}
    if pending and not any("cpu" in section for section in known.values()):
        known["requests"]["cpu"] = "0"  # Huge pages need a CPU or memory size, which may yet come.
    return known


@contextmanager
def within(place: str) -> Iterator[None]:
    """Puts a place in front of the field of any error raised inside."""
    try:
        yield
    except ResourceError as error:
        error.field = ", ".join(filter(None, [place, error.field]))
        raise


def fill(data: Any, value_of: Callable[[Slot], Any]) -> Any:
    """An outline with a value in place of each slot, and `RoleSizes` in place of each mark."""
    if isinstance(data, list):
        return [fill(item, value_of) for item in data]
    if not isinstance(data, dict):
        return data
    if MARK in data:
        return _read_mark(f"role '{data['role']}'", *marks.load(data[MARK]), value_of)
    if PAIRS in data:
        return mapping(fill(data[PAIRS], value_of))
    if SLOT in data:
        kind, label, *formulas = data[SLOT]
        return value_of(Slot(kind, label, Formula.from_data(formulas[-1])))
    return {key: fill(item, value_of) for key, item in data.items()}


def slots_in(outline: Any) -> list[Slot]:
    """Every run-time field, sizes included."""
    found: list[Slot] = []

    def note(slot: Slot) -> Unknown:
        found.append(slot)
        return Unknown(slot.label)

    fill(outline, note)
    return found


def _read_mark(role: str, asked: Mark, given: Mark, value_of: Callable[[Slot], Any]) -> RoleSizes:
    def value(kind: str, field: str, typed: object) -> Any:
        slot = Slot(kind, f"{role}, {field}" if field else role, quantity(typed))
        return value_of(slot) if slot.formula.has_refs else slot.read({})

    shm = None if given.shm is None else value("limits memory", "shm", given.shm)
    pairs: dict[str, list[Any]] = {"requests": [], "limits": []}
    for name in _in_order(asked, given):
        key = name if isinstance(name, str) else value("vendor", "", name.formula)
        sizes = {"requests": given.requests.get(name), "limits": given.limits.get(name)}
        for section, other in (("requests", "limits"), ("limits", "requests")):
            size = sizes[section]
            if size is None and kubernetes.is_extended_resource(_resource(name)):
                size = sizes[other]  # A device's request and limit must be equal.
            if size is not None:
                pairs[section].append([key, value(*kind_and_label(Place(section, name)), size)])
    with within(role):
        resources = {section: mapping(each) for section, each in pairs.items() if each}
    gpu_type = "" if asked.gpu_type is None else value("gpu_type", "gpu_type", asked.gpu_type)
    return RoleSizes(asked, given, resources, shm, gpu_type)


def kind_and_label(place: Place) -> tuple[str, str]:
    """How a size is read, and what a message calls it.

    >>> kind_and_label(Place("limits", "nvidia.com/gpu"))
    ('limits nvidia.com/gpu', 'gpu limit')
    """
    resource = _resource(place.resource)
    shown = "gpu" if resource == kubernetes.DEFAULT_GPU else resource
    return f"{place.section} {resource}", f"{shown} {place.section.removesuffix('s')}"


def _resource(name: ResourceName) -> str:
    return name if isinstance(name, str) else kubernetes.DEFAULT_GPU


def _in_order(asked: Mark, given: Mark) -> list[ResourceName]:
    """A role's resources, with the author's first. A stored mark does not keep their order."""

    def rank(name: ResourceName) -> tuple[bool, bool, int]:
        is_added = name not in asked.requests and name not in asked.limits
        usual = _USUAL_ORDER.index(name) if name in _USUAL_ORDER else len(_USUAL_ORDER)
        return name not in given.requests, is_added, usual

    return sorted({**given.requests, **given.limits}, key=rank)


def mapping(pairs: list[Any]) -> dict[str, Any]:
    """A dict of pairs, of which two may turn out to have the same key."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) != value and not isinstance(key, Unknown):
            raise ResourceError(f"{quote(key)} is given twice, with different values", "Keep one")
    return result


def size_field(kind: str) -> Field | None:
    """The field for a kind that is a size, such as ``limits cpu``, or a whole number."""
    section, _, resource = kind.partition(" ")
    if not resource:
        return _NUMBERS.get(kind)
    return replace(resource_field(resource, section), label="")


def read(kind: str, formula: Formula, values: Values) -> Any:
    """What a value of some kind comes to in a manifest."""
    if field := size_field(kind):
        size = Size(formula, field)
        return size.amount(values) if kind in _NUMBERS else size.resolve(values)
    formula, _ = pick(formula, values)
    if not is_plain(formula):
        text = _compute(formula, values)
    elif kind == "argument":
        # The kubelet expands $(NAME) and $$. The author may mean that; a value never does.
        text = "".join(
            part if isinstance(part, str) else re.sub(r"\$(?=[$(]|\Z)", "$$", part.read(values))
            for part in formula.text.parts
        )
    else:
        text = formula.text.fill(values, trim=kind != "text")
    return text if kind in ("argument", "text") else _read_word(kind, text.strip())


def pick(formula: Formula, values: Values) -> tuple[Formula, list[str]]:
    """The branch that any `when` and `lookup` around a formula lead to, and why."""
    if not formula.branches:
        return formula, []
    choice, branches = numbered(formula)
    return branches[int(choice.resolve(values))], choice.branches(values)


def numbered(formula: Formula) -> tuple[TextFormula, list[Formula]]:
    """The choice of a branch's number, and the branches, which may mix text and arithmetic."""
    branches: list[Formula] = []

    def number(branch: Formula) -> Formula:
        branches.append(branch)
        return quantity(len(branches) - 1)

    return TextFormula(map_outcomes(formula, number), ""), branches


def _read_json(kind: str, text: str) -> Any:
    """A whole setting, such as a list of tolerations. Empty text sets nothing."""
    from kfp_resources.jobs.shapes import SHAPES, conform  # Only some steps carry it.

    try:
        given = json.loads(text or "null", parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        example = '[{"key": "gpu"}]' if kind == "tolerations" else '{"name": "value"}'
        raise ResourceError(f"{quote(text)} is not JSON", f"Write it as in {example}") from None

    def value(kind: str, label: str, item: object) -> Any:
        if not isinstance(item, str | bool):
            problem = f"{quote(item)} is not a single value"
            raise ResourceError(problem, "Write text or a number", field=label)
        text = item if isinstance(item, str) else json.dumps(item)
        return Slot(kind, label, quantity(Text((text,)))).read({})

    is_one_toleration = kind == "tolerations" and isinstance(given, dict) and given
    return conform(
        SHAPES[kind], [given] if is_one_toleration else given or None, "", value, mapping
    )


def _read_word(kind: str, text: str) -> Any:
    if kind == "gpu_type":
        return text
    if kind == "vendor":
        return kubernetes.gpu_resource(text)
    if kind == "seconds":
        return seconds(text)
    if kind == "processes":
        return text if text in ("auto", "cpu", "gpu") else str(_NUMBERS["positive"].read(text))
    if kind == "ratio":
        return float(CORES.read(text)[0])
    if kind not in _WORDS:
        return _read_json(kind, text)
    pattern, noun, example = _WORDS[kind]
    if not re.fullmatch(pattern, text):
        raise ResourceError(f"{quote(text)} is not {noun}", f"Use {example}")
    return text.lower() == "true" if kind == "flag" else text


def seconds(text: str) -> float:
    """Reads a length of time.

    >>> seconds("90"), seconds("1h30m")
    (90.0, 5400.0)
    """
    number = "[0-9]{1,9}(?:[.][0-9]{1,20})?"
    total = 0.0
    if re.fullmatch(f"{number}|({number} ?[smhd] ?)+", text):
        total = sum(float(n) * _SECONDS[u] for n, u in re.findall(f"({number}) ?([smhd]?)", text))
    if not 0 < total < 2**31:
        raise ResourceError(
            f"{quote(text)} is not a length of time", "Write one above zero, such as 90, 30m or 2h"
        )
    return total


def _compute(formula: Formula, values: Values) -> str:
    """A formula where text goes: a plain number if it can be one, and otherwise a byte size."""
    try:
        Size(formula, _PLAIN_NUMBER).amount(values)
    except ResourceError:
        with suppress(ResourceError):  # It may also be a negative number.
            return Size(formula, _BYTE_SIZE).resolve(values)
    return ExactNumber(formula, "").resolve(values)
