"""The places of a step that the run decides, and where each one goes.

Argo takes no tag in a typed field such as a quantity, so most move into the pod's patch. A `Layout`
is a step after that move, with ``{{slots.N}}`` in each such place. The check, the lowering and the
plan all start from it, and each kind of `Slot` says what it means to all three.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kfp_resources.engines import guards
from kfp_resources.engines.guards import TagWriter
from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.package import manifests
from kfp_resources.package.argo_graph import INPUT, tag
from kfp_resources.package.argo_step import (
    SECTIONS,
    SIZE_VARIABLE,
    Step,
    StepContainer,
    set_or_remove,
)
from kfp_resources.package.manifests import dig
from kfp_resources.package.model import Json
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.formula import VALUE, Formula, outcomes, quantity
from kfp_resources.sizes.grammar import BYTES, MEBIBYTE
from kfp_resources.sizes.kubernetes import Field, gpu_resource, under_ceiling, whole_field
from kfp_resources.sizes.mark import (
    CEILING,
    GPUS_VARIABLE,
    PRODUCT_LABEL,
    Grow,
    Place,
    Placement,
    nodes_with,
)
from kfp_resources.sizes.size import ExactNumber, InputKind, Size, TextFormula, argument
from kfp_resources.sizes.text import Ref

Known = Callable[[Ref], list[str]]
Values = Mapping[str, str]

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

    @cached_property
    def meaning(self) -> Size | ExactNumber | TextFormula:
        return TextFormula(self.formula, self.label)

    @property
    def needs_guard(self) -> bool:
        """Whether a plain tag would not do, even with ``guard=False``."""
        return True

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
        return is_bounded or not self.is_as_given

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

    @cached_property
    def up_to(self) -> Size | None:
        return None if self.grow.up_to is None else Size(self.grow.up_to, CEILING)

    @property
    def needs_guard(self) -> bool:
        return True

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
class _CheckedText(Slot):
    def read(self, text: str) -> str:
        """What the text means, if it is allowed."""
        raise NotImplementedError

    def check(self, known: Known) -> None:
        """Reads each literal that the text may be, or else what its defaults make it."""
        self.meaning.check_known(known)
        for each in outcomes(self.formula):
            values = {ref.name: known(ref) for ref in each.text.refs}
            if all(values.values()) and not (values and self.formula.branches):
                self.read(each.text.trimmed({name: texts[0] for name, texts in values.items()}))

    def resolve(self, values: Values, attempt: int = 0) -> str:
        return self.read(self.meaning.resolve(values))

    @cached_property
    def meaning(self) -> TextFormula:
        return TextFormula(self.formula, self.label)


@dataclass(eq=False)
class TextSlot(_CheckedText):
    """A part of a node selector, or a duration."""

    rule: TextRule

    @property
    def needs_guard(self) -> bool:
        return not self.is_as_given

    def read(self, text: str) -> str:
        return self.rule.check(text)

    def write(self, writer: TagWriter) -> str:
        return writer.text(self.meaning, *self.rule)


class DeviceSlot(_CheckedText):
    """The name of a device. It always has a guard, since ``amd`` must become ``amd.com/gpu``."""

    def read(self, text: str) -> str:
        return gpu_resource(text)

    def write(self, writer: TagWriter) -> str:
        return writer.device(self.meaning)


@dataclass(eq=False)
class TypeSlot(_CheckedText):
    """A GPU type, which adds to the node selector and the tolerations.

    Attributes:
        types: What each type adds. With none, the type is a value of the product's label.
    """

    types: Mapping[str, Placement]

    def read(self, text: str) -> str:
        if self.types:
            nodes_with(text, self.types)
            return text
        return LABEL_VALUE.check(text)

    def write(self, writer: TagWriter) -> str:
        if self.types:
            return writer.one_of(self.meaning, self.types)
        return writer.text(self.meaning, *LABEL_VALUE)


@dataclass(eq=False)
class ArgumentSlot(Slot):
    """A formula for a component's input.

    Attributes:
        name: The step's input that takes its result.
    """

    kind: InputKind
    name: str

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
    yield from _retry_spots(template.get("retryStrategy") or {})
    for volume in template.get("volumes") or ():
        yield from _volume_spots(volume)
    yield from _integer_spots(template.get("tolerations"))
    yield from _integer_spots(template.get("affinity"))
    yield from _timeout_spots(template)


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


def _retry_spots(strategy: Json) -> Iterator[Spot]:
    backoff = strategy.get("backoff") or {}
    if "limit" in strategy:
        yield Spot.of(strategy, "limit", whole_field("retry count"))
    if "factor" in backoff:
        yield Spot.of(backoff, "factor", whole_field("backoff factor"))
    for key, label in (("duration", "backoff duration"), ("maxDuration", "backoff max duration")):
        if key in backoff:
            yield Spot(backoff, key, label, DURATION)


def _volume_spots(volume: Json) -> Iterator[Spot]:
    for (*path, key), field in manifests.volume_sizes(str(volume.get("name"))):
        if (holder := dig(volume, *path) or {}).get(key) is not None:
            yield Spot.of(holder, key, field)


def _integer_spots(data: object) -> Iterator[Spot]:
    for path, leaf in manifests.leaves(data) if data else ():
        if path[-1:] and path[-1] in PATCHED_INTEGERS and not isinstance(leaf, int | None):
            field = whole_field(PATCHED_INTEGERS[path[-1]])
            yield Spot.of(dig(data, *path[:-1]), path[-1], field, is_bare=True)


def _timeout_spots(template: Json) -> Iterator[Spot]:
    if template.get("activeDeadlineSeconds"):
        yield Spot.of(template, "activeDeadlineSeconds", whole_field("timeout", 1), is_bare=True)


class Layout:
    """Moves a step's run-time values to where Argo takes them. It edits the step's template.

    Attributes:
        patch: Our part of the pod's patch.
        slots: By their variables, such as ``slots.0``.
        authored: What stood in the template, for each slot that did not come from a mark.
        sized: The slots of each container's sizes.
        gpu_type: The slot for a run-time GPU type, if there is one.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.patch: Json = {}
        self.slots: dict[str, Slot] = {}
        self.authored: dict[Slot, str] = {}
        self.sized: dict[StepContainer, list[Slot]] = {}
        self.gpu_type: TypeSlot | None = None
        template = step.template
        self._fill(_retry_spots(template.get("retryStrategy") or {}))
        self._lay_out_manifest()
        for container in step.containers:
            if container.pod_list:
                self._lay_out_container(container)
        if step.main and step.patch is not None:
            for volume in template.get("volumes") or ():
                self._lay_out_volume(volume)
            self._lay_out_placement()
            if self._fill(_timeout_spots(template)):
                self.patch["activeDeadlineSeconds"] = template.pop("activeDeadlineSeconds")
        for number, (name, (formula, kind)) in enumerate(step.given.arguments.items()):
            self._add(ArgumentSlot(formula, f"input {name}", kind, guards.input_name(number)))

    def _add(self, slot: Slot, authored: str | None = None) -> str:
        variable = f"slots.{len(self.slots)}"
        self.slots[variable] = slot
        if authored is not None:
            self.authored[slot] = authored
        return tag(variable)

    def _fill(self, found: Iterable[Spot], in_yaml: bool = False) -> list[Spot]:
        """Gives each spot that has a run-time value a slot, and returns those."""
        filled = []
        for spot in list(found):
            holder, key, label, accepts, is_bare = spot
            if (formula := self.step.formula_in(holder[key])) is None:
                continue
            if isinstance(accepts, TextRule):
                holder[key] = self._add(TextSlot(formula, label, accepts), holder[key])
            else:
                slot = SizeSlot(formula, label, accepts, is_bare, in_yaml)
                holder[key] = self._add(slot, holder[key])
            filled.append(spot)
        return filled

    def _lay_out_manifest(self) -> None:
        step = self.step
        if step.manifest is None:
            return
        found = list(manifest_spots(step.manifest, step.counts))
        for container in step.containers:
            sections = [dig(container.spec, "resources", section) for section in SECTIONS]
            for i, spot in enumerate(found):
                if any(spot.holder is each for each in sections) and isinstance(
                    spot.accepts, Field
                ):
                    most = container.given.ceiling.get(spot.key)
                    found[i] = spot._replace(accepts=under_ceiling(spot.accepts, spot.key, most))
        self._fill(found, in_yaml=True)

    def _lay_out_container(self, container: StepContainer) -> None:
        mark, first = container.given, len(self.slots)
        if mark.on_oom and "memory" not in {*mark.requests, *mark.limits}:
            raise ResourceError("there is no memory size to grow", "Set one", field="on_oom")
        tags: dict[object, str] = {}  # By device, by place, and by resource and formula.
        patched: Json = {}
        for place, size in mark.items():
            resource, grows = place.resource, mark.on_oom and place.resource == "memory"
            is_run_time = isinstance(size, Formula) and any(size.refs())
            if isinstance(resource, str) and not is_run_time and not grows:
                continue
            if not isinstance(resource, str) and resource not in tags:
                tags[resource] = self._add(DeviceSlot(resource.formula, "gpu vendor"))
            value: object = size
            if is_run_time or grows:
                # A request shares the slot of an equal limit, which is the stricter and is first.
                same = resource, str(quantity(size).to_data(lambda ref: ref.name))
                if same not in tags:
                    tags[same] = self._add(_size_slot(container, place, quantity(size)))
                value = tags[place] = tags[same]
            patched.setdefault(place.section, {})[tags.get(resource, resource)] = value
        self.sized[container] = list(self.slots.values())[first:]
        if patched:
            entry = {"name": container.name, "resources": patched}
            self.patch.setdefault(container.pod_list, []).append(entry)
        if mark.expose:
            self._lay_out_variables(container, tags)

    def _lay_out_variables(self, container: StepContainer, tags: Mapping[object, str]) -> None:
        """Fills in those of `expose` that the downward API cannot, with the sizes' own slots."""
        mark = container.given
        exposed = mark.exposed(self.step.own.get("variables", ()))
        places = {each.place for each in exposed.values()}
        sizes = {
            place: tags.get(place) or Size(size, mark.field(place)).resolve()
            for place, size in mark.items()
            if place in places
        }
        told = (f"{tags.get(at.resource, at.resource)}={size}" for at, size in sizes.items())
        values = {SIZE_VARIABLE: ",".join(told)}
        if GPUS_VARIABLE in exposed:
            values[GPUS_VARIABLE] = sizes[exposed[GPUS_VARIABLE].place]
        for variable in container.variables():
            if variable["name"] in values:
                variable["value"] = values[variable["name"]]

    def _lay_out_volume(self, volume: Json) -> None:
        """Moves an emptyDir's size limit, or what an ephemeral volume claims."""
        if moved := self._fill(_volume_spots(volume)):
            # All of it, since Argo leaves a volume out of the pod if no container mounts it.
            self.patch.setdefault("volumes", []).append(manifests.copied(volume))
            for spot in moved:
                del spot.holder[spot.key]

    def _lay_out_placement(self) -> None:
        template, mark = self.step.template, self.step.given
        added = {key: quantity(value) for key, value in mark.node_selector.items()}
        if mark.gpu_types:
            known = template.get("tolerations") or []
            types = {
                name: Placement(nodes.node_selector, further(nodes.tolerations, known))
                for name, nodes in mark.gpu_types.items()
            }
            self.gpu_type = TypeSlot(quantity(mark.gpu_type), "gpu_type", types)
        elif PRODUCT_LABEL in added and any(added[PRODUCT_LABEL].refs()):
            self.gpu_type = TypeSlot(added.pop(PRODUCT_LABEL), "gpu_type", {})
        if self.gpu_type:
            self._add(self.gpu_type)
        self._lay_out_selector(added)

        # A patch replaces tolerations whole, so if one of them moves there, all do.
        by_type = self.gpu_type and any(each.tolerations for each in self.gpu_type.types.values())
        if self._fill(_integer_spots(template.get("tolerations"))) or by_type:
            self.patch["tolerations"] = template.pop("tolerations", [])
        # Run-time text can stay in the template, where a value cannot change the structure.
        if self._fill(_integer_spots(template.get("affinity"))):
            self.patch["affinity"] = template.pop("affinity")

    def _lay_out_selector(self, added: Mapping[str, Formula]) -> None:
        """A template's selector would replace the workflow's, where a patch's adds to it."""
        template, formula_in = self.step.template, self.step.formula_in
        own = template.get("nodeSelector") or {}
        entries: list[tuple[str, Formula, str | None]] = []
        for key, value in list(own.items()):
            formula = formula_in(value)
            if formula is not None or formula_in(key) is not None:
                del own[key]
                set_or_remove(template, "nodeSelector", own)
                if key not in added:
                    entries.append((key, quantity(value) if formula is None else formula, value))
        entries += [(key, formula, None) for key, formula in added.items()]
        for key, formula, authored in entries:
            name = formula_in(key)
            label = f"node selector {key if name is None else name!s}"
            if name is not None:
                key = self._add(TextSlot(name, "node selector key", LABEL_KEY), key)
            slot = TextSlot(formula, label, LABEL_VALUE)
            with blame(field=label):
                value = self._add(slot, authored) if slot.refs else slot.resolve({})
            self.patch.setdefault("nodeSelector", {})[key] = value


def _size_slot(container: StepContainer, place: Place, formula: Formula) -> SizeSlot:
    mark = container.given
    field = mark.field(place, container.name)
    if mark.on_oom and place.resource == "memory":
        return GrowingSlot(formula, field.label, field, grow=mark.on_oom)
    return SizeSlot(formula, field.label, field)


def further(wanted: Sequence[Mapping[str, Any]], own: Sequence[Json]) -> list[Json]:
    """The tolerations that a pod does not have yet."""
    return [dict(each) for each in wanted if each not in own]
