"""Takes a step's run-time sizes out of the fields where Argo allows no tag, and into its patch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from kfp import dsl

from kfp_resources.argo import tags
from kfp_resources.argo.manifests import claim_field
from kfp_resources.argo.tags import Tag, Tags, TextRule
from kfp_resources.kfp1 import private
from kfp_resources.kfp1.literals import PATCHED_INTEGERS
from kfp_resources.kfp1.setters import Vendor
from kfp_resources.kfp1.tree import Tree
from kfp_resources.kfp1.values import Source, is_run_time
from kfp_resources.sizing.errors import ResourceError, blame, quote
from kfp_resources.sizing.fields import Field, resource_field, volume_field, whole_field
from kfp_resources.sizing.formula import Formula
from kfp_resources.sizing.grammar import WHOLE
from kfp_resources.sizing.growth import CEILING, Grow
from kfp_resources.sizing.names import gpu_resource
from kfp_resources.sizing.rules import pair_error
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Text

_SECTIONS = ("limits", "requests")


class Sizes:
    """Builds one step's patch. Each method takes plain data, and leaves what is literal in it.

    Attributes:
        patch: The pod patch so far, with a `Tag` for each run-time value.
    """

    def __init__(self, op: Any, tree: Tree, writer: Tags) -> None:
        self._op = op
        self._tree = tree
        self.writer = writer
        self.patch: dict[str, Any] = {}

    def size(self, value: object, field: Field) -> Size:
        """Checks a value as far as it can be before the run."""
        with blame(field=field.label):
            if isinstance(value, private.BaseOp):
                raise ResourceError(
                    f"the step {value.name} is not a size", "Pass one of its outputs"
                )
            size = Size(value, field)
            for ref in size.refs:
                self._tree.check_size(self._op, Source.of(ref.name))
            size.check_known(lambda ref: self._tree.known_values(self._op, Source.of(ref.name)))
            return size

    def container(self, container: dict[str, Any], group: str, grow: Grow | None = None) -> None:
        """Lifts a container's resources; `group` is the PodSpec's list that it belongs in."""
        name = container.get("name", "main")
        resources = container.get("resources") or {}
        sizes = {
            (section, resource): (value, self.size(value, _field(resource, section, name)))
            for section in _SECTIONS
            for key, value in (resources.get(section) or {}).items()
            for resource in [self._resource_name(key)]
        }
        _check_literal_pairs(sizes)
        ceiling = self._ceiling(grow, sizes) if grow else None
        lifted: dict[str, dict[Any, Any]] = {}
        literal: dict[str, dict[Any, Any]] = {}
        for (section, resource), (value, size) in sizes.items():
            with blame(field=size.field.label):
                if grow and resource == "memory":
                    value = self.writer.growing(size, grow, ceiling)
                else:
                    value = self.writer.size(size) if size.refs else as_typed(value, size)
            is_lifted = isinstance(value, Tag) or isinstance(resource, Tag)
            (lifted if is_lifted else literal).setdefault(section, {})[resource] = value
        if sizes:
            container["resources"] = {k: v for k, v in resources.items() if k not in _SECTIONS}
            container["resources"].update(literal)
        if lifted:
            self.patch.setdefault(group, []).append({"name": name, "resources": lifted})

    def volume(self, volume: dict[str, Any]) -> None:
        """Lifts an emptyDir's size limit, or what an ephemeral volume claims."""
        lifted = []
        for holder, key, field in _volume_sizes(volume):
            size = self.size(holder[key], field)
            holder[key] = self.writer.size(size) if size.refs else as_typed(holder[key], size)
            if size.refs:
                lifted.append((holder, key))
        if lifted:
            # All of it, since Argo leaves a volume out of the pod if no container mounts it.
            self.patch.setdefault("volumes", []).append(self._as_data(volume))
        for holder, key in lifted:
            del holder[key]

    def node_selector(self, selector: dict[Any, Any]) -> dict[Any, Any]:
        """Returns the labels that are literal."""
        literal = {}
        for key, value in selector.items():
            if is_run_time([key, value]):
                label = self.text(key, "node selector key", tags.LABEL_KEY)
                text = self.text(value, f"node selector {Text.of(key)}", tags.LABEL_VALUE)
                self.patch.setdefault("nodeSelector", {})[label] = text
            else:
                literal[key] = value
        return literal

    def placement(self, key: str, value: Any) -> Any:
        """Lifts tolerations or affinity, whole, if one of their integers is a run-time value.

        Their text can stay in the template, where a value cannot change the structure.
        """
        lifted = _replace_integers(value, lambda label, n: self.integer(n, whole_field(label)))
        if lifted is None:
            return value
        self.patch[key] = self._as_data(lifted)
        return None

    def timeout(self, seconds: Any) -> Any:
        """Returns what stays in the template. Argo would refuse a guard there at submission."""
        if seconds is None or (type(seconds) is int and seconds == 0):
            return None
        value = self.integer(seconds, whole_field("timeout", least=1))
        if not isinstance(value, Tag):
            return value
        self.patch["activeDeadlineSeconds"] = value
        return None

    def integer(self, value: object, field: Field, *, bare: bool = True) -> Any:
        size = self.size(value, field)
        with blame(field=field.label):
            if size.refs:
                return self.writer.size(size, bare=bare)
        return value if type(value) is str and value == size.resolve() else size.amount()

    def text(self, value: object, label: str, rule: TextRule) -> Any:
        with blame(field=label):
            if isinstance(value, Formula):
                raise ResourceError(f"the formula {value!s} is not text", f"Write {rule.example}")
            text = Text.of(value)
            known = self._known_text(text)
            if known is not None and not re.fullmatch(rule.pattern, known):
                raise ResourceError(f"{quote(known)} does not fit here", f"Write {rule.example}")
            return self.writer.text(text, label, rule) if text.refs else value

    def _known_text(self, text: Text) -> str | None:
        """The text with defaults put in, if each of its values has one."""
        values = {}
        for ref in text.refs:
            source = Source.of(ref.name)
            self._tree.check_size(self._op, source)
            if known := self._tree.known_values(self._op, source):
                values[ref.name] = known[0]
        return text.fill(values, trim=True) if len(values) == len(set(text.refs)) else None

    def _resource_name(self, key: object) -> str | Tag:
        if type(key) is str and "{{" not in key:
            return key
        text = key.text if isinstance(key, Vendor) else Text.of(key)
        with blame(field="gpu vendor"):
            known = self._known_text(text)
        name = "" if known is None else gpu_resource(known)
        return self.writer.device(text) if text.refs else name

    def _ceiling(self, grow: Grow, sizes: dict[Any, tuple[Any, Size]]) -> Size | None:
        memory = [size for (_, resource), (_, size) in sizes.items() if resource == "memory"]
        if not memory:
            raise ResourceError("there is no memory size to grow", "Set one", field="on_oom")
        if grow.up_to is None:
            return None
        ceiling = self.size(grow.up_to, CEILING)
        for size in memory:
            if not size.refs and not ceiling.refs and size.amount() > ceiling.amount():
                raise ResourceError(
                    f"{ceiling.resolve()} is below the {size.field.label}, {size.resolve()}",
                    "Raise up_to or start smaller",
                    field=CEILING.label,
                )
        return ceiling

    def _as_data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._as_data(key): self._as_data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._as_data(item) for item in value]
        if isinstance(value, str | dsl.PipelineParam) and is_run_time(value):
            return self.writer.data(Text.of(value))
        return value


def as_typed(value: object, size: Size) -> object:
    """A literal as it was typed where Kubernetes reads it alike, and rewritten where not."""
    resolved = size.resolve()
    return value if type(value) in (int, float) and str(value) == resolved else resolved


def _volume_sizes(volume: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, Field]]:
    """Each size of a volume: the mapping and the key that hold it, and its field."""
    name = str(Text.of(volume.get("name")))
    match volume:
        case {"emptyDir": {"sizeLimit": limit} as empty_dir} if limit is not None:
            yield empty_dir, "sizeLimit", volume_field(name)
        case {"ephemeral": {"volumeClaimTemplate": {"spec": {"resources": dict(resources)}}}}:
            for section in _SECTIONS:
                for key in resources.get(section) or {}:
                    yield resources[section], key, claim_field(name, section)


def _field(resource: str | Tag, section: str, container: object) -> Field:
    if is_run_time(container):
        container = Text.of(container)
    if isinstance(resource, str):
        return resource_field(resource, section, str(container))
    label = resource_field("nvidia.com/gpu", section, str(container)).label
    return Field(label.removeprefix("nvidia.com/"), WHOLE, least=0)


def _check_literal_pairs(sizes: dict[Any, tuple[Any, Size]]) -> None:
    for (section, resource), (_, request) in sizes.items():
        if section == "requests" and ("limits", resource) in sizes and not request.refs:
            _, limit = sizes["limits", resource]
            name = resource if isinstance(resource, str) else "nvidia.com/gpu"
            if not limit.refs and (error := pair_error(name, request.resolve(), limit.resolve())):
                error.field = request.field.label
                raise error


def _replace_integers(value: Any, replace: Callable[[str, Any], Any]) -> Any:
    """A copy with each run-time integer replaced; None if there is none."""
    found = False

    def visit(item: Any) -> Any:
        nonlocal found
        if isinstance(item, list):
            return [visit(each) for each in item]
        if not isinstance(item, dict):
            return item
        copy = {key: visit(each) for key, each in item.items()}
        for key in item.keys() & PATCHED_INTEGERS.keys():
            if is_run_time(item[key]):
                found = True
                copy[key] = replace(PATCHED_INTEGERS[key], item[key])
        return copy

    copy = visit(value)
    return copy if found else None
