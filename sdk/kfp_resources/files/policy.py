"""Reads a policy file, naming the file and the key of whatever is wrong in it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import read_document
from kfp_resources.sizing import names
from kfp_resources.sizing.fields import Field, resource_field
from kfp_resources.sizing.policy import Policy
from kfp_resources.sizing.resources import Placement
from kfp_resources.sizing.size import Size

POLICY_VARIABLE = "KFP_RESOURCES_POLICY"

PolicySource = Policy | str | os.PathLike[str] | Mapping[str, object] | None

_Item = TypeVar("_Item")
_TOLERATION = {
    "key": (names.LABEL_KEY, "a label's name"),
    "operator": ("Equal|Exists", "Equal or Exists"),
    "value": (names.LABEL_VALUE, "a label's value"),
    "effect": (
        "NoSchedule|PreferNoSchedule|NoExecute",
        "NoSchedule, PreferNoSchedule or NoExecute",
    ),
    "tolerationSeconds": ("[0-9]{1,9}", "a whole number of seconds"),
}


def read_policy(source: PolicySource = None) -> Policy:
    """Reads a file or a mapping. With neither, `POLICY_VARIABLE` may name a file."""
    if isinstance(source, Policy):
        return source
    if isinstance(source, Mapping):
        return _Entry(source, "the policy").policy()
    if source is None and not (source := os.environ.get(POLICY_VARIABLE)):
        return Policy()
    if not isinstance(source, str | os.PathLike):
        raise ResourceError(f"{quote(source)} is not a policy", "Give a file's path or a dict")
    return _Entry(read_document(Path(source), as_typed=True), os.fspath(source)).policy()


class _Entry:
    """A value in a policy, and where it stands. Each method reads it as one kind of thing."""

    def __init__(self, value: object, file: str, path: tuple[str, ...] = ()) -> None:
        self._value, self._file, self._path = value, file, path

    def policy(self) -> Policy:
        keys = self._record(("defaults", "ceiling", "helper_image", "gpu_types", "prices"))
        ceiling = keys["ceiling"]._each(lambda entry: entry._size().amount())
        image = keys["helper_image"]
        return Policy(
            defaults=keys["defaults"]._each(lambda entry: entry._default(ceiling)),
            ceiling=ceiling,
            helper_image=None if image._value is None else image._text(r"\S+", "an image's name"),
            gpu_types=keys["gpu_types"]._each(_Entry._placement),
            prices=keys["prices"]._each(_Entry._price),
        )

    def _default(self, ceiling: Mapping[str, int]) -> str:
        size = self._size()
        if size.amount() > (most := ceiling.get(self._path[-1], size.amount())):
            problem = f"{size.resolve()} is above the ceiling of {size.field.format(most)}"
            raise self._error(problem, "Lower it")
        return size.resolve()

    def _size(self) -> Size:
        field, text = self._resource(), self._text(".*", "a size")
        try:
            return Size(text, field)
        except ResourceError as error:
            raise self._error(error.problem, error.remedy) from None

    def _resource(self) -> Field:
        if problem := names.resource_name_problem(self._path[-1]):
            raise self._error(problem, names.RESOURCE_NAME_REMEDY)
        return resource_field(self._path[-1], "limits")

    def _price(self) -> float:
        self._resource()
        number = r"([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?"
        return float(self._text(number, "a price such as 0.03, with a point and no currency"))

    def _placement(self) -> Placement:
        if not names.is_label_value(self._path[-1]) or not self._path[-1]:
            raise self._error("this cannot name a GPU type", "Use letters, digits, '.', '-' or '_'")
        keys = self._record(("node_selector", "tolerations"))
        tolerations = tuple(each._toleration() for each in keys["tolerations"]._list())
        return Placement(keys["node_selector"]._each(_Entry._label), tolerations)

    def _label(self) -> str:
        if not names.is_label_key(self._path[-1]):
            raise self._error("this is not a label's name", "Use one such as example.com/card")
        return self._text(names.LABEL_VALUE, "a label's value")

    def _toleration(self) -> dict[str, str | int]:
        given = {key: x for key, x in self._record(_TOLERATION).items() if x._value is not None}
        fields = {key: entry._text(*_TOLERATION[key]) for key, entry in given.items()}
        if fields.get("operator") == "Exists" and fields.get("value"):
            raise self._error("operator: Exists takes no value", "Remove one of the two")
        if fields.get("operator") != "Exists" and "key" not in fields:
            raise self._error("the toleration has no key", "Add one, or operator: Exists")
        if "tolerationSeconds" in fields and fields.get("effect") != "NoExecute":
            raise self._error("tolerationSeconds needs effect: NoExecute", "Add that")
        return {k: int(text) if k == "tolerationSeconds" else text for k, text in fields.items()}

    def _text(self, pattern: str, wanted: str) -> str:
        value = self._value
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if not isinstance(value, str | int | float) or not re.fullmatch(pattern, text):
            problem = "it has no value" if value is None else f"{quote(value)} does not fit here"
            raise self._error(problem, f"Write {wanted}")
        return text

    def _record(self, allowed: Collection[str]) -> dict[str, _Entry]:
        """An entry for each allowed key, also for those that are left out."""
        given = self._each(lambda entry: entry)
        for key in (key for key in given if key not in allowed):
            close = difflib.get_close_matches(key, allowed, 1)
            remedy = f"You probably meant {close[0]}" if close else f"Use {', '.join(allowed)}"
            raise given[key]._error("this key is not known", remedy)
        return {key: given.get(key) or self._child(key, None) for key in allowed}

    def _each(self, read: Callable[[_Entry], _Item]) -> dict[str, _Item]:
        if not isinstance(self._value, Mapping | None):
            raise self._error(f"{quote(self._value)} is not a mapping", "Write `key: value` pairs")
        return {str(k): read(self._child(k, v)) for k, v in (self._value or {}).items()}

    def _list(self) -> list[_Entry]:
        if not isinstance(self._value, list | tuple | None):
            raise self._error(f"{quote(self._value)} is not a list", "Start each item with `- `")
        return [self._child(i, item) for i, item in enumerate(self._value or ())]

    def _child(self, key: Any, value: object) -> _Entry:
        return _Entry(value, self._file, (*self._path, str(key)))

    def _error(self, problem: str, remedy: str) -> ResourceError:
        place = ", ".join(filter(None, [self._file, ".".join(self._path)]))
        return ResourceError(problem, remedy, field=place)
