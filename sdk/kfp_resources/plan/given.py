"""The parameters and outputs that the user gives a plan: as text, and by their declared names."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.files.documents import Boolean, read_document, to_json


def read_parameters(path: Path) -> dict[str, str]:
    """A YAML or JSON file of parameters, each as the text that KFP's client would submit."""
    document = read_document(path, as_typed=True)
    if not isinstance(document, dict):
        problem = f"{path} is empty" if document is None else f"{path} holds {quote(document)}"
        raise ResourceError(problem, "Write one `name: value` a line")
    parameters = {}
    for name, value in document.items():
        if value is None:
            raise ResourceError(f"{path} gives no value for {quote(name)}", 'Write "" for none')
        if isinstance(value, Boolean):  # KFP's client submits Python's spelling.
            value = value.title()
        parameters[str(name)] = to_json(value) if isinstance(value, dict | list) else str(value)
    return parameters


def as_texts(values: Mapping[str, object] | None, kind: str) -> dict[str, str]:
    """Python's values, each as the text that KFP's client would submit."""
    if not isinstance(values, Mapping | None):
        raise WrongCall(f"the {kind}s are {quote(values)}", "Give a dict of names and values")
    texts = {}
    for name, value in (values or {}).items():
        if value is None:
            raise WrongCall(f"the {kind} {quote(name)} is None", "Leave it out, or give a value")
        try:
            is_json = isinstance(value, dict | list | tuple)
            texts[name] = json.dumps(value) if is_json else str(value)
        except (TypeError, ValueError) as error:
            raise WrongCall(f"the {kind} {quote(name)} is not JSON: {error}") from None
    return texts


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
