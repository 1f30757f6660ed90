"""Run-time sizes in a resource step's manifest."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from kfp import dsl

from kfp_resources.engines.guards import Tag
from kfp_resources.errors import blame
from kfp_resources.files.packages import is_misread_by_go
from kfp_resources.package.manifests import Path, field_at, map_leaves
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.kubernetes import under_ceiling, whole_field
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp1.pod_patch import PodPatch, as_typed
from kfp_resources.trace.kfp1.resources import of_container
from kfp_resources.trace.kfp1.values import is_run_time

_TOKEN = "kfp-resources-token-{}-"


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

    def with_tags(self, patch: PodPatch) -> str:
        parts = Text.of(self).parts
        texts = (p if isinstance(p, str) else patch.writer.data(Text((p,))).text for p in parts)
        return "".join(texts).replace("{{{=", "\\u007b{{=")  # As in `TagWriter.data`.


class Manifest:
    """Keeps tags out of the way of KFP's YAML writer, which would quote and fold them.

    Attributes:
        data: The manifest, with a token in place of each tag.
    """

    def __init__(self, op: Any, manifest: object, patch: PodPatch, policy: Policy) -> None:
        self._op = op
        # A policy covers the containers that we write, and not those of a user's own manifest.
        self._policy = policy if isinstance(op, DataResourceOp) else Policy()
        self._patch = patch
        self._texts: list[str] = []
        self._kind = str(manifest.get("kind")) if isinstance(manifest, dict) else ""
        with_sizes = self._with_sizes(manifest, ())
        self.is_sized = bool(self._texts)
        # A manifest with no run-time size stays as KFP writes it.
        escape = self.is_sized or isinstance(op, DataResourceOp)
        self.data = map_leaves(lambda leaf: self._safe_text(leaf, escape), with_sizes)

    def finish(self, text: str) -> str:
        """Replaces the tokens in the YAML that KFP made of `data`."""
        return re.sub(_TOKEN.format("([0-9]+)"), lambda m: self._texts[int(m[1])], text)

    def _with_sizes(self, value: object, path: Path) -> object:
        if isinstance(value, dict):
            if path[-3::2] == ("containers", "resources") and self._policy != Policy():
                asked = self._policy.apply(of_container({"resources": value}))
                sections = {"requests": dict(asked.requests), "limits": dict(asked.limits)}
                value = {name: sizes for name, sizes in sections.items() if sizes}
            return {key: self._with_sizes(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._with_sizes(item, (*path, i)) for i, item in enumerate(value)]
        if isinstance(value, CountAsText):
            count = whole_field(value.label, least=1)
            return self._token(self._patch.integer(value.count, count, bare=False, in_yaml=True))
        is_volume_size = isinstance(self._op, dsl.VolumeOp) and path[-1:] == ("storage",)
        if not (is_volume_size or is_run_time(value)):
            return value
        field = field_at(self._kind, path)
        if field is None:
            return value
        is_resource = path[-2:-1] in (("limits",), ("requests",))
        if is_resource:
            field = under_ceiling(field, path[-1], self._policy.ceiling.get(path[-1]))
        size = self._patch.size(value, field)
        is_count = field.whole and not is_resource
        if not size.refs:
            return size.amount() if is_count else as_typed(value, size)
        with blame(field=field.label):
            return self._token(self._patch.writer.size(size, bare=is_count, in_yaml=True))

    def _safe_text(self, value: object, escape: bool) -> object:
        if escape and isinstance(value, str | dsl.PipelineParam) and is_run_time(value):
            return self._token(self._patch.writer.data(Text.of(value)))
        if isinstance(value, str) and is_misread_by_go(value):
            return self._token(Tag(json.dumps(value), bare=True))
        return value

    def _token(self, tag: Tag) -> str:
        self._texts.append(tag.as_json())
        return _TOKEN.format(len(self._texts) - 1)
