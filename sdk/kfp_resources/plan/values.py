"""The values that tasks read, and the settings of a pod that they end up in.

A parameter, an output or a loop item may not be known until the run. Its text is then an `Unknown`,
and so is any text that is made from it.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.package.manifests import Path, volume_sizes
from kfp_resources.package.manifests import dig as dig
from kfp_resources.sizes.formula import VALUE, Formula
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.sizes.size import Meaning, Size
from kfp_resources.sizes.text import Unknown

Json = Mapping[str, Any]

LITERAL = "literal"  # The origin of what the author wrote as it is.
CLAIM_SIZE = ("spec", "resources", "requests", "storage")
_LONGEST_TEXT = 2**24


def unknown(name: str) -> Unknown:
    """What stands in a plan for a value that only the run will tell."""
    return Unknown(f"<{name} not yet known>")


def is_unknown(data: object) -> bool:
    """Whether a value, or any part of it, is not yet known."""
    if isinstance(data, str):
        return isinstance(data, Unknown)
    if isinstance(data, dict):
        return any(map(is_unknown, data.items()))
    return isinstance(data, (list, tuple)) and any(map(is_unknown, data))


def join(pieces: Iterable[str]) -> str:
    """Pieces of text as one, which is unknown if any of them is."""
    pieces = list(pieces)
    if sum(map(len, pieces)) > _LONGEST_TEXT:
        raise ResourceError(f"a value grows past the limit of {_LONGEST_TEXT // 2**20} MiB")
    text_type = next((type(each) for each in pieces if isinstance(each, Unknown)), str)
    return text_type("".join(pieces))


@dataclass
class Value:
    """A value that a task can read.

    Attributes:
        kind: Such as ``parameter``, ``output`` or ``loop``.
        name: What the user calls it, such as ``measure.cpu``.
        text: None while it is not known.
        note: How it came by its text, such as ``default``.
        produce: Gets the text by running a step, if that is allowed.
        derivation: For what a mark comes to, how it was worked out.
    """

    kind: str
    name: str
    text: str | None = None
    note: str = ""
    produce: Callable[[], str | None] | None = None
    derivation: str = ""

    def give(self, text: str) -> None:
        """Takes the text that the user has given for it."""
        self.text, self.note, self.produce = text, "", None

    def read(self, needed: bool = False) -> str:
        """Its text. Only a value that is `needed` for a size has its producer run."""
        if self.text is None and needed and self.produce:
            produce, self.produce = self.produce, None
            self.text = produce()
            self.note = "" if self.text is None else "run locally"
        return unknown(self.name) if self.text is None else self.text

    @property
    def origin(self) -> str:
        """Where it comes from, such as ``parameter memory (default)``."""
        note = f" ({self.note})" if self.note else ""
        return self.derivation or f"{self.kind} {self.name}{note}"


Scope = Mapping[str, Value]


def output_variable(task: str, port: str) -> str:
    """The name that a task's output has in the scope of its DAG."""
    return f"tasks.{task}.outputs.{port}"


def loop_items(text: str, parse_float: Callable[[str], object] = float) -> list[object]:
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(text, parse_float=parse_float, parse_constant=int), list):
            return items
    problem = f"the loop runs over {quote(text)}, which is not a JSON list"
    raise ResourceError(problem, 'Write one such as ["1Gi", "2Gi"], with double quotes')


def missing_field(item: object, key: str) -> ResourceError:
    problem = f"the loop item {quote(item)} has no field {key!r}"
    return ResourceError(problem, "Add it to every item")


def known_texts(values: Scope) -> dict[str, str]:
    return {name: text for name, each in values.items() if not is_unknown(text := each.read())}


def explain(meaning: Meaning, operands: Scope) -> str:
    """Where a result comes from, such as ``when(n > 3, 8, 1), with n=5; n > 3 is true``."""
    if not meaning.refs:
        return LITERAL
    named = _in_names(meaning, *(operands[ref.name].name for ref in meaning.refs))
    formula, first, texts = named.formula, named.refs[0], known_texts(operands)
    if formula.operator == VALUE and not formula.unit and len(formula.text.parts) == 1:
        value = operands[first.name]
        phrases = [(replace(value, name=str(first)) if first.path else value).origin]
    else:
        phrases = [_with_values(formula, texts)]
    with suppress(ResourceError):  # A value is unknown, or is refused where it is used.
        phrases += named.branches(texts)
    return "; ".join(phrases)


def describe(formula: Formula, operands: Scope) -> str:
    """A formula in the user's own names, such as ``n * 2Gi, with n=3``."""
    named = formula.with_refs(lambda ref: replace(ref, label=operands[ref.name].name))
    return _with_values(named, known_texts(operands))


@lru_cache(maxsize=1024)  # A loop asks for each item.
def _in_names(meaning: Meaning, *names: str) -> Meaning:
    labels = dict(zip(meaning.refs, names, strict=True))
    formula = meaning.formula.with_refs(lambda ref: replace(ref, label=labels[ref]))
    if isinstance(meaning, Size):
        return Size(formula, meaning.field)
    return type(meaning)(formula, meaning.label)


def _with_values(formula: Formula, texts: Mapping[str, str]) -> str:
    known = {}
    for ref in formula.refs():
        with suppress(ResourceError):
            known[ref] = f"{ref}={ref.read(texts)}"
    return str(formula) + (f", with {', '.join(known.values())}" if known else "")


class Setting(NamedTuple):
    """A size, a count or a part of a pod's placement.

    Attributes:
        label: Its name in messages and in JSON, such as ``memory limit``.
        subject: What a request and its limit have in common, such as ``memory``.
    """

    label: str
    subject: str = ""
    is_limit: bool = False


TIMEOUT = Setting("timeout", is_limit=True)
RETRY_COUNT = Setting("retry count")
WHOLE_PATCH = Setting("all sizes", is_limit=True)  # A pod patch that is one run-time value.


@lru_cache(maxsize=1024)
def resource_setting(resource: str, section: str, container: str = "main") -> Setting:
    """The setting for ``resources.<section>.<resource>``."""
    owner = "" if container == "main" else f" of {container}"
    label = f"{resource} {section.removesuffix('s')}{owner}"
    return Setting(label, resource + owner, section == "limits")


def settings_in(spec: Json) -> Iterator[tuple[Setting, Path, Any]]:
    """Each setting that a PodSpec has, with the path to it and its value."""
    for group in ("containers", "initContainers"):
        for i, container in enumerate(spec.get(group) or []):
            for section in ("requests", "limits"):
                for resource, size in (dig(container, "resources", section) or {}).items():
                    setting = resource_setting(resource, section, container.get("name", "main"))
                    yield setting, (group, i, "resources", section, resource), size
    yield from volume_settings(spec)
    for key, value in (spec.get("nodeSelector") or {}).items():
        yield Setting(f"node selector {key}"), ("nodeSelector", key), value
    if "activeDeadlineSeconds" in spec:
        yield TIMEOUT, ("activeDeadlineSeconds",), spec["activeDeadlineSeconds"]


def volume_settings(spec: Json) -> Iterator[tuple[Setting, Path, Any]]:
    """Likewise for just the sizes of emptyDirs and of ephemeral volumes' claims."""
    for i, volume in enumerate(spec.get("volumes") or []):
        name = str(volume.get("name"))
        for path, field in volume_sizes(name):
            if (size := dig(volume, *path)) is not None:
                subject = f"{'size' if 'emptyDir' in path else 'claim size'} of volume {name}"
                setting = Setting(field.label, subject, "requests" not in path)
                yield setting, ("volumes", i, *path), size


def containers(spec: Json) -> list[dict[str, Any]]:
    """A PodSpec's containers, and then its init containers."""
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def present(**fields: object) -> dict[str, Any]:
    """The fields that are not empty."""
    return {key: value for key, value in fields.items() if value}


def match_name(kind: str, name: str, names: Collection[str], owner: str = "pipeline") -> str:
    """The one of some names that the user means, whatever its case and punctuation.

    A parameter is matched as KFP does it, which only rewrites a name that is not ASCII.
    """
    if name in names:
        return name
    if kind == "parameter":
        found = [n for n in names if n == re.sub("[^_0-9A-Za-z]+", "-", name).strip("-")]
    else:
        found = [n for n in names if plain_name(n) == plain_name(name)]
    if len(found) == 1:
        return found[0]
    if found:
        raise WrongCall(f"the {kind} {quote(name)} is ambiguous", f"Write {' or '.join(found)}")
    known = sorted(names)
    close = difflib.get_close_matches(name, known, n=1)
    listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
    remedy = f"You probably meant {close[0]}" if close else f"It has {listed or 'none'}"
    raise WrongCall(f"the {owner} has no {kind} {quote(name)}", remedy)
