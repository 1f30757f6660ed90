"""Reads the value for one field of a job, whether it is a literal or comes with the run.

In an outline, a run-time value is ``{"$slot": [kind, label, formula]}``, and a mapping with one
in a key is ``{"$pairs": [[key, value], ...]}``. The kind names the reader.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.shapes import SHAPES, conform
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.formula import VALUE, Formula, quantity
from kfp_resources.sizes.grammar import BYTES, CORES, WHOLE, format_bytes
from kfp_resources.sizes.kubernetes import Field, resource_field, whole_field
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import type_choice, type_formula
from kfp_resources.sizes.text import Text, Unknown

SLOT = "$slot"
PAIRS = "$pairs"
MAX_REPLICAS = 100_000  # Kubernetes' limit for an Indexed Job.

Values = Mapping[str, str]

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
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class UnknownSum(Unknown):
    """A sum of counts, of which some are unknown."""

    terms: list[Unknown | int]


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


def fill(data: Any, values: Values, unknown: Callable[[list[str]], str] | None = None) -> Any:
    """Gives every slot in an outline its value.

    Args:
        values: The run-time values by name.
        unknown: Gives the text for a slot that lacks the named values, which is else an error.
    """

    def value(kind: str, label: str, formula: Formula) -> Any:
        missing = [ref.name for ref in formula.refs() if ref.name not in values]
        if missing and unknown:
            return Unknown(unknown(missing))
        with within(label):
            return read(kind, formula, values)

    return replace_slots(data, value)


def replace_slots(data: Any, value: Callable[[str, str, Formula], Any]) -> Any:
    """Puts in each slot's place what `value` makes of its kind, label and formula."""
    if isinstance(data, list):
        return [replace_slots(item, value) for item in data]
    if not isinstance(data, dict):
        return data
    if PAIRS in data:
        return mapping(replace_slots(data[PAIRS], value))
    if SLOT not in data:
        return {key: replace_slots(item, value) for key, item in data.items()}
    kind, label, stored = data[SLOT]
    return value(kind, label, Formula.from_data(stored))


def mapping(pairs: list[Any]) -> dict[str, Any]:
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
    if formula.operator != VALUE or formula.unit:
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
    reasons = []
    while formula.branches:
        choice = type_choice(formula, lambda branch: branch)
        reasons.append(choice.explain(values))
        formula = choice.pick(values)
    return formula, reasons


def _read_json(kind: str, text: str) -> Any:
    """A whole setting, such as a list of tolerations. Empty text sets nothing."""
    try:
        given = json.loads(text or "null", parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        example = '[{"key": "gpu"}]' if kind == "tolerations" else '{"name": "value"}'
        raise ResourceError(f"{quote(text)} is not JSON", f"Write it as in {example}") from None

    def value(kind: str, label: str, item: object) -> Any:
        with within(label):
            if not isinstance(item, str | bool):
                raise ResourceError(
                    f"{quote(item)} is not a single value", "Write text or a number"
                )
            text = item if isinstance(item, str) else json.dumps(item)
            return read(kind, quantity(Text((text,))), {})

    is_one_toleration = kind == "tolerations" and isinstance(given, dict) and given
    return conform(
        SHAPES[kind], [given] if is_one_toleration else given or None, "", value, mapping
    )


def _read_word(kind: str, text: str) -> Any:
    if kind in SHAPES:
        return _read_json(kind, text)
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
    errors = []
    for grammar in (CORES, BYTES):
        try:
            amount = type_formula(formula, Field("", grammar)).evaluate(values).value
        except ResourceError as error:
            errors.append(error)
            continue
        if grammar is BYTES:
            return format_bytes(-(-amount // 1))
        return str(amount) if amount.denominator == 1 else repr(float(amount))
    shown = formula.describe(lambda text: quote(Text.fill(text, values)))
    raise ResourceError(f"in {shown}, {errors[0].problem}", errors[0].remedy)
