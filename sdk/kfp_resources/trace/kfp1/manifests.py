"""What TorchX's steps tell the compiler about their manifests and files."""

from __future__ import annotations

from dataclasses import dataclass

from kfp import dsl

from kfp_resources.sizes.formula import Formula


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
