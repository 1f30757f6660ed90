"""Making a pod or manifest fit to be checked while some of its values are not yet known."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kfp_resources.plan.values import Json, is_unknown

_STAND_IN = "not-yet-known"
# Free text and names: one valid value gets the same verdict as another.
_ANY_TEXT_WILL_DO = {
    *("annotations", "args", "claimName", "command", "env", "generateName", "hostname", "image"),
    *("labels", "matchLabels", "mountPath", "name", "path", "secretName", "selector", "subPath"),
    *("subdomain", "workingDir"),
}


class Draft:
    """A copy of a PodSpec or manifest without its unknown values.

    Attributes:
        value: The copy.
        omitted: What was left out, as a user would name it.
        unknown_sizes: The sizes among those, spelt as in a quota: ``limits.memory``.
    """

    def __init__(self, original: Json) -> None:
        self.omitted: list[str] = []
        self.unknown_sizes: set[str] = set()
        self._words: set[str] = set()
        self.value = self._mapping(original, any_text=False)

    def may_explain(self, refusal: str) -> bool:
        """Whether a refusal names something that was left out, and so may be our own doing."""
        return any(re.search(rf"(?<![\w-]){re.escape(w)}(?![\w-])", refusal) for w in self._words)

    def _omit(self, word: str, description: str = "") -> None:
        self._words.add(word)
        if (description or word) not in self.omitted:
            self.omitted.append(description or word)

    def _copy(self, value: Any, any_text: bool) -> Any:
        if not is_unknown(value):
            return value
        if isinstance(value, Mapping):
            return self._mapping(value, any_text)
        if isinstance(value, list):
            return [self._copy(item, any_text) for item in value]
        return _STAND_IN

    def _mapping(self, mapping: Json, any_text: bool) -> dict[str, Any]:
        copy = {}
        for key, value in mapping.items():
            is_text = any_text or key in _ANY_TEXT_WILL_DO
            if not is_unknown((key, value)):
                copy[key] = value
            elif key == "resources" and _has_requests_and_limits(value):
                copy[key] = self._resources(value)
            elif key == "nodeSelector" and isinstance(value, Mapping):
                copy[key] = dict(pair for pair in value.items() if not is_unknown(pair))
                for label in value.keys() - copy[key].keys():
                    self._omit(key, f"{key} {label}")
            elif key == "tolerations":
                self._omit(key)
                copy[key] = [{"operator": "Exists"}]  # So that no taint is held against the pod.
            elif key == "affinity" or is_unknown(key) or (isinstance(value, str) and not is_text):
                self._omit(key)
            else:
                copy[key] = self._copy(value, is_text)
        return copy

    def _resources(self, resources: Json) -> dict[str, Any]:
        known: dict[str, dict[str, Any]] = {"requests": {}, "limits": {}}
        for section, amounts in known.items():
            for name, amount in (resources.get(section) or {}).items():
                if is_unknown((name, amount)):
                    self._omit(name, f"{name} {section.removesuffix('s')}")
                    self.unknown_sizes.add(f"{section}.{name}")
                else:
                    amounts[name] = amount
        for name in (resources.get("limits") or {}).keys() - known["limits"].keys():
            if name in known["requests"]:
                known["limits"][name] = known["requests"][name]  # The least that it can be.
            else:
                self.unknown_sizes.add(f"requests.{name}")  # A request follows its limit.
        return {section: amounts for section, amounts in known.items() if amounts}


def _has_requests_and_limits(value: object) -> bool:
    """Whether a field named ``resources`` is a container's or a claim's, and no custom kind's."""
    return isinstance(value, Mapping) and all(
        section in ("requests", "limits") and isinstance(amounts or {}, Mapping)
        for section, amounts in value.items()
    )
