"""The places of a step that the run decides.

Each kind of `Slot` says what its value means to the check, the lowering and the plan. `spots` finds
the fields that may become one, beside a container's resources.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kfp_resources.engines import guards
from kfp_resources.engines.guards import TagWriter
from kfp_resources.errors import ResourceError, quote
from kfp_resources.package import manifests
from kfp_resources.package.argo_graph import INPUT, tag
from kfp_resources.package.manifests import dig
from kfp_resources.package.model import Json
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.evaluation import Values
from kfp_resources.sizes.formula import VALUE, Formula, outcomes
from kfp_resources.sizes.grammar import BYTES, MEBIBYTE
from kfp_resources.sizes.kubernetes import Field, gpu_resource, whole_field
from kfp_resources.sizes.mark import CEILING, Grow, Placement, nodes_with
from kfp_resources.sizes.size import ExactNumber, InputKind, Known, Size, TextFormula, argument
from kfp_resources.sizes.text import Ref

# Integers that may be run-time values, because they can move to the pod's patch.
PATCHED_INTEGERS = {"tolerationSeconds": "toleration seconds", "weight": "affinity weight"}


class TextRule(NamedTuple):
    """What a piece of run-time text must look like."""

    pattern: str
    example: str

    def check(self, text: str) -> str:
        if not re.fullmatch(self.pattern, text):
            raise ResourceError(f"{quote(text)} does not fit here", f"Write {self.example}")
        return text


LABEL_KEY = TextRule(kubernetes.LABEL_KEY, "a label name such as example.com/pool")
LABEL_VALUE = TextRule(
    kubernetes.LABEL_VALUE, "up to 63 letters, digits, dots, dashes or underscores"
)
DURATION = TextRule(
    "[0-9]{1,9}|([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+", "a duration such as 30s or 2m"
)


@dataclass(eq=False)
class Slot:
    """A place that the run decides."""

    formula: Formula
    label: str

    is_bare = False  # Whether it takes a number, which goes without quotes.
    is_rewritten = False  # Whether even a good value is not passed on as it is.

    @cached_property
    def meaning(self) -> Size | ExactNumber | TextFormula:
        raise NotImplementedError

    @property
    def needs_guard(self) -> bool:
        """Whether a plain tag would not do, even with ``guard=False``."""
        return self.is_rewritten or not self.is_as_given

    @cached_property
    def refs(self) -> list[Ref]:
        return list(self.formula.refs())

    def check(self, known: Known) -> None:
        """Refuses what is wrong before the run."""
        self.meaning.check_known(known)

    def write(self, writer: TagWriter) -> str:
        """The tag that has Argo work it out."""
        raise NotImplementedError

    def resolve(self, values: Values, attempt: int = 0) -> str:
        """What that tag comes to, given the step's inputs. Raises for what a guard refuses."""
        raise NotImplementedError

    def plain_text(self) -> str:
        """Its value with plain tags."""
        return self.formula.text.fill({ref.name: tag(INPUT + ref.name) for ref in self.refs})

    @cached_property
    def is_as_given(self) -> bool:
        """Whether it is text over whole values, with no arithmetic, unit or field of a dict."""
        is_one_value = self.formula.operator == VALUE and not self.formula.unit
        return is_one_value and not any(ref.path for ref in self.formula.refs())


@dataclass(eq=False)
class SizeSlot(Slot):
    """A quantity or a whole number."""

    field: Field
    is_bare: bool = False
    in_yaml: bool = False

    @cached_property
    def meaning(self) -> Size:
        return Size(self.formula, self.field)

    @property
    def needs_guard(self) -> bool:
        is_bounded = self.field.ceiling is not None or self.field.refusal != Field.refusal
        return is_bounded or super().needs_guard

    def write(self, writer: TagWriter) -> str:
        if self.in_yaml:
            return writer.size(self.meaning, guards.IN_YAML)
        return writer.size(self.meaning, guards.IN_JSON if self.is_bare else guards.IN_JSON_STRING)

    def resolve(self, values: Values, attempt: int = 0) -> str:
        return self.field.format(self.meaning.amount(values))


@dataclass(eq=False, kw_only=True)
class GrowingSlot(SizeSlot):
    """A memory size that rises with each retry."""

    grow: Grow

    is_rewritten = True

    @cached_property
    def up_to(self) -> Size | None:
        return None if self.grow.up_to is None else Size(self.grow.up_to, CEILING)

    @cached_property
    def refs(self) -> list[Ref]:
        return [*self.formula.refs(), *(self.up_to.refs if self.up_to else ())]

    def check(self, known: Known) -> None:
        size, up_to = self.meaning, self.up_to
        size.check_known(known)
        if up_to:
            up_to.check_known(known)
        if up_to and not self.refs and size.amount() > up_to.amount():
            problem = f"{up_to.resolve()} is below the {self.label}, {size.resolve()}"
            raise ResourceError(problem, "Raise up_to or start smaller", field=CEILING.label)

    def write(self, writer: TagWriter) -> str:
        return writer.growing(self.meaning, self.grow, self.up_to)

    def resolve(self, values: Values, attempt: int = 0) -> str:
        most = self.up_to.amount(values) if self.up_to else CEILING.most
        ladder = self.grow.ladder(self.meaning.amount(values), most)
        return self.field.format(ladder[min(attempt, self.grow.retries)])


@dataclass(eq=False)
class TextSlot(Slot):
    """A part of a node selector, or a duration."""

    rule: TextRule = LABEL_VALUE

    @cached_property
    def meaning(self) -> TextFormula:
        return TextFormula(self.formula, self.label)

    def read(self, text: str) -> str:
        """What the text means, if it is allowed."""
        return self.rule.check(text)

    def check(self, known: Known) -> None:
        """Reads each literal that the text may be, or else what its defaults make it."""
        self.meaning.check_known(known)
        for each in outcomes(self.formula):
            values = {ref.name: known(ref) for ref in each.text.refs}
            if all(values.values()) and not (values and self.formula.branches):
                self.read(each.text.trimmed({name: texts[0] for name, texts in values.items()}))

    def write(self, writer: TagWriter) -> str:
        return writer.text(self.meaning, *self.rule)

    def resolve(self, values: Values, attempt: int = 0) -> str:
        return self.read(self.meaning.resolve(values))


class DeviceSlot(TextSlot):
    """The name of a device, in which ``amd`` becomes ``amd.com/gpu``."""

    is_rewritten = True

    def read(self, text: str) -> str:
        return gpu_resource(text)

    def write(self, writer: TagWriter) -> str:
        return writer.device(self.meaning)


@dataclass(eq=False, kw_only=True)
class TypeSlot(TextSlot):
    """A GPU type, which adds to the node selector and the tolerations.

    Attributes:
        types: What each type adds. With none, the type is a value of the product's label.
    """

    types: Mapping[str, Placement]

    is_rewritten = True

    def read(self, text: str) -> str:
        if not self.types:
            return super().read(text)
        nodes_with(text, self.types)
        return text

    def write(self, writer: TagWriter) -> str:
        return writer.one_of(self.meaning, self.types) if self.types else super().write(writer)


@dataclass(eq=False)
class ArgumentSlot(Slot):
    """A formula for a component's input.

    Attributes:
        name: The step's input that takes its result.
    """

    kind: InputKind
    name: str

    is_rewritten = True

    @cached_property
    def meaning(self) -> Size | ExactNumber | TextFormula:
        return argument(self.formula, self.kind, self.label)

    def write(self, writer: TagWriter) -> str:
        return writer.argument(self.meaning, self.name)

    def resolve(self, values: Values, attempt: int = 0) -> str:
        meaning = self.meaning
        if not isinstance(meaning, Size):
            return meaning.resolve(values)
        # Kubernetes does not respell an argument, so this is a guard's own spelling.
        amount, field = meaning.amount(values), meaning.field
        in_mebibytes = field.grammar is BYTES and not field.in_digits and amount % MEBIBYTE == 0
        return f"{amount // MEBIBYTE}Mi" if in_mebibytes else str(amount)


class Spot(NamedTuple):
    """A field outside a container's resources that takes a size, a count or checked text."""

    holder: Json
    key: str
    label: str
    accepts: Field | TextRule
    is_bare: bool = False

    @classmethod
    def of(cls, holder: Json, key: str, field: Field, is_bare: bool = False) -> Spot:
        return cls(holder, key, field.label, field, is_bare)


def spots(template: Json) -> Iterator[Spot]:
    """Each such field that a template has, but for its node selector and its manifest."""
    yield from retry_spots(template.get("retryStrategy") or {})
    for volume in template.get("volumes") or ():
        yield from volume_spots(volume)
    yield from integer_spots(template.get("tolerations"))
    yield from integer_spots(template.get("affinity"))
    yield from timeout_spots(template)


def manifest_spots(manifest: object, counts: Mapping[str, str]) -> Iterator[Spot]:
    """Each size or count of a manifest that has a tag. `counts` has those that go as text."""
    kind = str(manifest.get("kind")) if isinstance(manifest, dict) else ""
    for path, leaf in manifests.leaves(manifest):
        if not path or not isinstance(leaf, str) or "{{" not in leaf:
            continue
        holder = dig(manifest, *path[:-1])
        if leaf in counts:
            yield Spot.of(holder, path[-1], whole_field(counts[leaf], least=1))
        elif field := manifests.field_at(kind, path):
            is_count = field.whole and path[-2:-1] not in (("limits",), ("requests",))
            yield Spot.of(holder, path[-1], field, is_count)


def retry_spots(strategy: Json) -> Iterator[Spot]:
    backoff = strategy.get("backoff") or {}
    if "limit" in strategy:
        yield Spot.of(strategy, "limit", whole_field("retry count"))
    if "factor" in backoff:
        yield Spot.of(backoff, "factor", whole_field("backoff factor"))
    for key, label in (("duration", "backoff duration"), ("maxDuration", "backoff max duration")):
        if key in backoff:
            yield Spot(backoff, key, label, DURATION)


def volume_spots(volume: Json) -> Iterator[Spot]:
    for (*path, key), field in manifests.volume_sizes(str(volume.get("name"))):
        if (holder := dig(volume, *path) or {}).get(key) is not None:
            yield Spot.of(holder, key, field)


def integer_spots(data: object) -> Iterator[Spot]:
    for path, leaf in manifests.leaves(data) if data else ():
        if path[-1:] and path[-1] in PATCHED_INTEGERS and not isinstance(leaf, int | None):
            field = whole_field(PATCHED_INTEGERS[path[-1]])
            yield Spot.of(dig(data, *path[:-1]), path[-1], field, is_bare=True)


def timeout_spots(template: Json) -> Iterator[Spot]:
    if template.get("activeDeadlineSeconds"):
        yield Spot.of(template, "activeDeadlineSeconds", whole_field("timeout", 1), is_bare=True)
