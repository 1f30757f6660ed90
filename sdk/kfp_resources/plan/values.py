"""The values that tasks read, and the settings of a pod that they end up in.

A parameter, an output or a loop item may not be known until the run. Its text is then an `Unknown`,
and so is any text that is made from it.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.package.manifests import Path, volume_sizes
from kfp_resources.package.manifests import dig as dig
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.kubernetes import Field, resource_field, whole_field
from kfp_resources.sizes.text import Unknown

Kind = Literal[
    "parameter", "output", "artifact", "loop", "argument", "constant", "expression", "status"
]
Json = Mapping[str, Any]

CONTAINER_LISTS = ("containers", "initContainers")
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
        name: What the user calls it, such as ``measure.cpu``.
        text: None while it is not known.
        note: How it came by its text, such as ``default``.
        produce: Gets the text by running a step, if that is allowed.
    """

    kind: Kind
    name: str
    text: str | None = None
    note: str = ""
    produce: Callable[[], str | None] | None = None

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
        return f"{self.kind} {self.name}" + (f" ({self.note})" if self.note else "")


Scope = Mapping[str, Value]


def output_variable(task: str, port: str) -> str:
    """The name that a task's output has in the scope of its DAG."""
    return f"tasks.{task}.outputs.{port}"


def missing_field(item: object, key: str) -> ResourceError:
    return ResourceError(
        f"the loop item {quote(item)} has no field {key!r}", "Add it to every item"
    )


def describe(formula: Formula, operands: Scope) -> str:
    """A formula in the user's own names, such as ``n * 2Gi, with n=3``."""
    named = formula.with_refs(lambda ref: replace(ref, name=operands[ref.name].name))
    known = [f"{v.name}={v.text}" for v in operands.values() if not is_unknown(v.read())]
    return str(named) + (f", with {', '.join(known)}" if known else "")


@dataclass(frozen=True)
class Setting:
    """A size, a count or a part of a pod's placement.

    Attributes:
        label: Its name in messages and in JSON, such as ``memory limit``.
        accepts: The rules for its value, if that is a number.
        subject: What a request and its limit have in common, such as ``memory``.
    """

    label: str
    accepts: Field | None = None
    subject: str = ""
    is_limit: bool = False


TIMEOUT = Setting("timeout", whole_field("timeout", least=1), is_limit=True)
WHOLE_PATCH = Setting("all sizes", is_limit=True)  # A pod patch that is one run-time value.


@lru_cache(maxsize=1024)
def resource_setting(resource: str, section: str, container: str = "main") -> Setting:
    """The setting for ``resources.<section>.<resource>``."""
    owner, accepts = "" if container == "main" else f" of {container}", None
    with suppress(ResourceError):  # A bad name is for the checks to report.
        accepts = resource_field(resource, section, container)
    label = f"{resource} {section.removesuffix('s')}{owner}"
    return Setting(label, accepts, resource + owner, section == "limits")


def settings_in(spec: Json) -> Iterator[tuple[Setting, Path]]:
    """Each setting that a PodSpec has, with the path to it."""
    for group in CONTAINER_LISTS:
        for i, container in enumerate(spec.get(group) or []):
            for section in ("requests", "limits"):
                for resource in dig(container, "resources", section) or {}:
                    setting = resource_setting(resource, section, container.get("name", "main"))
                    yield setting, (group, i, "resources", section, resource)
    for i, volume in enumerate(spec.get("volumes") or []):
        for setting, path in volume_settings(volume):
            yield setting, ("volumes", i, *path)
    for key in spec.get("nodeSelector") or {}:
        yield Setting(f"node selector {key}"), ("nodeSelector", key)
    if "activeDeadlineSeconds" in spec:
        yield TIMEOUT, ("activeDeadlineSeconds",)


def volume_settings(volume: Json) -> Iterator[tuple[Setting, Path]]:
    """The size of an emptyDir or of an ephemeral volume's claim, with the path to it."""
    name = str(volume.get("name"))
    for path, field in volume_sizes(name):
        if dig(volume, *path) is not None:
            subject = f"{'size' if 'emptyDir' in path else 'claim size'} of volume {name}"
            yield Setting(field.label, field, subject, "requests" not in path), path


def containers(spec: Json) -> list[dict[str, Any]]:
    """A PodSpec's containers, and then its init containers."""
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def present(**fields: object) -> dict[str, Any]:
    """The fields that are not empty."""
    return {key: value for key, value in fields.items() if value}


# The names that the user gives, matched to those that are declared.


def match_name(kind: str, name: str, names: Collection[str], owner: str) -> str:
    """The one of some names that is meant, whatever its case and punctuation."""
    found = [name] if name in names else sorted(n for n in names if _loose(n) == _loose(name))
    return _only(kind, name, found, names, owner)


def match_parameters(given: Mapping[str, str], declared: Iterable[str]) -> dict[str, str]:
    """The given parameters by their declared names."""
    names = list(declared)
    return {_only("parameter", name, _like(name, names), names): v for name, v in given.items()}


def match_outputs(given: Mapping[str, str], declared: Collection[str]) -> dict[str, str]:
    """The given outputs by their declared names, STEP.OUTPUT. Argo's STEP-OUTPUT matches too."""
    by_loose_name: dict[str, list[str]] = {}
    for name in declared:
        by_loose_name.setdefault(_loose(name), []).append(name)
    matched = {}
    for name, value in given.items():
        found = [name] if name in declared else by_loose_name.get(_loose(name), [])
        exact = [each for each in found if each.replace(".", "-") == name]
        # Argo drops one newline from the end of an output's file.
        matched[_only("output", name, exact or found, declared)] = value.removesuffix("\n")
    return matched


def _like(name: str, names: list[str]) -> list[str]:
    """KFP rewrites a parameter's name if it is not ASCII."""
    rewritten = re.sub("[^_0-9A-Za-z]+", "-", name).strip("-")
    return [name] if name in names else [each for each in names if each == rewritten]


def _loose(name: str) -> str:
    return re.sub("[^0-9a-z]+", "-", name.lower()).strip("-")


def _only(
    kind: str, name: str, found: list[str], names: Iterable[str], owner: str = "pipeline"
) -> str:
    if len(found) == 1:
        return found[0]
    if found:
        raise WrongCall(f"the {kind} {quote(name)} is ambiguous", f"Write {' or '.join(found)}")
    known = sorted(names)
    close = difflib.get_close_matches(name, known, n=1)
    listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
    remedy = f"You probably meant {close[0]}" if close else f"It has {listed or 'none'}"
    raise WrongCall(f"the {owner} has no {kind} {quote(name)}", remedy)
