"""KFP's run-time values, and where they hide in an op."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from kfp import dsl

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import Formula
from kfp_resources.trace.kfp1 import private

PLACEHOLDER = re.compile(r"\{\{pipelineparam:op=([^;{}]*);name=([^{}]+)\}\}")
_SCALARS = frozenset([str, int, float, bool, type(None)])


JsonObject = dict[str, Any]
"""Part of a workflow or of a Kubernetes object, as KFP or the user has written it."""


class ValueSource(NamedTuple):
    """Where a run-time value comes from: a pipeline parameter, an output or a loop item.

    Both names are as Argo gets them, and `step` is empty for a parameter.
    """

    step: str
    name: str

    @classmethod
    def of(cls, value: object) -> ValueSource:
        """Takes one of KFP's objects, or its placeholder."""
        return _parse(str(value))

    @property
    def argo_name(self) -> str:
        return f"{self.step}-{self.name}" if self.step else self.name

    @property
    def placeholder(self) -> str:
        return f"{{{{pipelineparam:op={self.step};name={self.name}}}}}"

    @property
    def workflow_tag(self) -> str:
        """Argo's tag for a pipeline parameter, which any template can use."""
        return f"{{{{workflow.parameters.{self.name}}}}}"

    def __str__(self) -> str:
        return f"{self.step}.{self.name}" if self.step else self.name


@lru_cache(maxsize=1024)
def _parse(placeholder: str) -> ValueSource:
    [(step, name)] = PLACEHOLDER.findall(placeholder)
    return ValueSource(private.sanitize_name(step), private.sanitize_name(name, True))


def fixed_value(value: object) -> Any:
    """The value of a ``dsl.PipelineParam`` that was made with one."""
    return vars(value).get("value") if isinstance(value, dsl.PipelineParam) else None


def is_run_time(value: object) -> bool:
    """Whether plain data holds a run-time value or a formula anywhere."""
    return any(isinstance(leaf, Formula) or PLACEHOLDER.search(str(leaf)) for leaf in leaves(value))


def plain(value: Any, seen: list[Any] | None = None) -> Any:
    """A copy in dicts and lists, with run-time values and formulas left as they are.

    Args:
        seen: Gathers KFP's run-time values on the way.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        return {key: plain(item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, seen) for item in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, dsl.PipelineParam) and seen is not None:
        seen.append(value)
    if isinstance(value, dsl.PipelineParam) or not hasattr(value, "attribute_map"):
        return value
    return {
        key: plain(item, seen)
        for attribute, key in value.attribute_map.items()
        if (item := getattr(value, attribute)) is not None
    }


def leaves(value: object) -> Iterator[object]:
    """The keys and scalars of plain data."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def sources(value: object) -> Iterator[ValueSource]:
    """Every run-time value in plain data."""
    for leaf in leaves(value):
        texts = [ref.name for ref in leaf.refs()] if isinstance(leaf, Formula) else [str(leaf)]
        for text in texts:
            yield from (ValueSource.of(match[0]) for match in PLACEHOLDER.finditer(text))


def fill(value: object, tag: Callable[[ValueSource], str]) -> Any:
    """Plain data with a tag in place of each run-time value."""
    if isinstance(value, str):
        return (
            PLACEHOLDER.sub(lambda m: tag(ValueSource.of(m[0])), value) if "{{" in value else value
        )
    if isinstance(value, dict):
        return {fill(key, tag): fill(item, tag) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, tag) for item in value]
    if isinstance(value, Formula):
        raise misplaced_formula(value)
    return tag(ValueSource.of(value)) if isinstance(value, dsl.PipelineParam) else value


def misplaced_formula(formula: Formula) -> ResourceError:
    return ResourceError(
        f"the formula {formula!s} is used where it cannot be worked out",
        "Use it as a size, or pass it as a whole argument of a component",
    )


class DataResourceOp(dsl.ResourceOp):  # type: ignore[misc]
    """A resource step whose run-time text is always escaped, even if it has no run-time size."""


@dataclass(frozen=True, eq=False)
class CountAsText:
    """A run-time count of one or more, at a place in a manifest that takes a string."""

    count: Formula
    label: str


class JsonText(str):
    """An artifact's literal content, in which run-time values are escaped as JSON's strings."""

    __slots__ = ()
