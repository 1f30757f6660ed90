"""Takes a step's run-time sizes out of the fields where Argo allows no tag, and into its patch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from kfp import dsl

from kfp_resources.engines.guards import GROWTH_CEILING, Tag, TagWriter, TextRule
from kfp_resources.errors import ResourceError, blame
from kfp_resources.package.manifests import dig, map_leaves, volume_sizes
from kfp_resources.sizes.formula import Formula, outcomes
from kfp_resources.sizes.kubernetes import Field, gpu_resource, whole_field
from kfp_resources.sizes.mark import CEILING, Grow, Mark, Place, ResourceName
from kfp_resources.sizes.size import ExactNumber, InputKind, Size, TextFormula, argument
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.tree import Tree
from kfp_resources.trace.kfp1.values import JsonObject, ValueSource, is_run_time

_SECTIONS = ("limits", "requests")
_Checked = TypeVar("_Checked", bound=Size | ExactNumber | TextFormula)


class PodPatch:
    """Builds one step's ``podSpecPatch``. Run-time values move there, and literals stay.

    Attributes:
        spec: The patch so far, with a `Tag` for each run-time value.
        notes: Where a size came from if its author did not write it, by its field's label.
    """

    def __init__(self, op: Any, tree: Tree, writer: TagWriter) -> None:
        self._op = op
        self._tree = tree
        self.writer = writer
        self.spec: JsonObject = {}
        self.notes: dict[str, str] = {}

    def size(self, value: object, field: Field) -> Size:
        """Checks a value as far as it can be before the run."""
        _refuse_step(value, field)
        return self._checked(Size(value, field))

    def container(self, container: JsonObject, resources: Mark, pod_list: str) -> None:
        """Gives a container its resources. `pod_list` is containers or initContainers."""
        name = container.get("name", "main")
        shown = str(Text.of(name))
        for place, value in resources.items():
            _refuse_step(value, place.field(shown))
        sizes = {place: self._checked(size) for place, size in resources.sizes(shown).items()}
        grow = resources.on_oom
        ceiling = self._ceiling(grow, sizes) if grow else None
        patched: dict[str, dict[str | Tag, object]] = {}
        literal: dict[str, dict[str | Tag, object]] = {}
        for place, typed in resources.items():
            size, key, subject = sizes[place], self._key(place.resource), (shown, place.resource)
            with blame(field=size.field.label):
                if grow and key == "memory":
                    result: object = self.writer.growing(size, grow, ceiling, subject)
                elif size.refs:
                    result = self.writer.size(size, subject=subject)
                else:
                    result = as_typed(typed, size)
            has_tag = isinstance(result, Tag) or isinstance(key, Tag)
            (patched if has_tag else literal).setdefault(place.section, {})[key] = result
        self.notes |= {sizes[place].field.label: note for place, note in resources.notes.items()}
        if grow and "memory" in resources.ceiling:
            self.notes[GROWTH_CEILING] = str(resources.ceiling["memory"])
        if sizes:
            others = container.get("resources", {}).items()
            container["resources"] = {k: v for k, v in others if k not in _SECTIONS} | literal
        if patched:
            self.spec.setdefault(pod_list, []).append({"name": name, "resources": patched})

    def volume(self, volume: JsonObject) -> None:
        """Moves an emptyDir's size limit, or what an ephemeral volume claims."""
        moved = []
        for (*path, key), field in volume_sizes(str(Text.of(volume.get("name")))):
            if (holder := dig(volume, *path) or {}).get(key) is None:
                continue
            size = self.size(holder[key], field)
            holder[key] = self.writer.size(size) if size.refs else as_typed(holder[key], size)
            if size.refs:
                moved.append((holder, key))
        if moved:
            # All of it, since Argo leaves a volume out of the pod if no container mounts it.
            self.spec.setdefault("volumes", []).append(self.escaped(volume))
        for holder, key in moved:
            del holder[key]

    def timeout(self, seconds: object) -> object:
        """Returns the timeout if it is literal: the template's field takes no expression."""
        if seconds is None or (type(seconds) is int and seconds == 0):
            return None
        value = self.integer(seconds, whole_field("timeout", least=1))
        if not isinstance(value, Tag):
            return value
        self.spec["activeDeadlineSeconds"] = value
        return None

    def integer(
        self, value: object, field: Field, *, bare: bool = True, in_yaml: bool = False
    ) -> Any:
        size = self.size(value, field)
        with blame(field=field.label):
            if size.refs:
                return self.writer.size(size, bare=bare, in_yaml=in_yaml)
        return value if type(value) is str and value == size.resolve() else size.amount()

    def count(self, resources: Mark, place: Place) -> str:
        """The text of a size of the main container, or the very tag that its patch has."""
        _refuse_step(value := resources.limits[place.resource], resources.field(place))
        size = self._checked(Size(value, resources.field(place)))
        if not size.refs:
            return size.resolve()
        return self.writer.size(size, subject=("main", place.resource)).text

    def argument(self, formula: Formula, kind: InputKind, label: str) -> str:
        """The name of the step's input that has a formula's result."""
        value = argument(formula, kind, label)
        with blame(field=label):
            return self.writer.argument(self._checked(value), kind)

    def text(self, value: object, label: str, rule: TextRule) -> object:
        text = self.checked_text(value, label, rule.check)
        if text.refs:
            return self.writer.text(text, rule)
        return text.resolve() if isinstance(value, Formula) else value

    def checked_text(
        self, value: object, label: str, check: Callable[[str], object]
    ) -> TextFormula:
        """Has `check` read each literal that the text may be, or else what its defaults make it."""
        with blame(field=label):
            text = self._checked(TextFormula(value, label))
            for each in outcomes(text.formula):
                known = {ref.name: self._known(ref) for ref in each.text.refs}
                if all(known.values()) and not (known and text.formula.branches):
                    check(each.text.trimmed({name: values[0] for name, values in known.items()}))
        return text

    def _checked(self, value: _Checked) -> _Checked:
        """Checks that its values can reach the step, and those that are already known."""
        with blame(field=value.field.label if isinstance(value, Size) else value.label):
            for ref in value.refs:
                self._tree.check_size(self._op, ValueSource.of(ref.name))
            value.check_known(self._known)
        return value

    def _known(self, ref: Ref) -> list[str]:
        return self._tree.known_values(self._op, ValueSource.of(ref.name))

    def _key(self, resource: ResourceName) -> str | Tag:
        if isinstance(resource, str):
            return resource
        return self.writer.device(self.checked_text(resource.formula, "gpu vendor", gpu_resource))

    def _ceiling(self, grow: Grow, sizes: dict[Place, Size]) -> Size | None:
        memory = [size for place, size in sizes.items() if place.resource == "memory"]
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

    def escaped(self, value: object) -> object:
        """A copy in which run-time text cannot change the structure of the patch."""
        return map_leaves(self._escaped_text, value)

    def _escaped_text(self, value: object) -> object:
        if isinstance(value, str | dsl.PipelineParam) and is_run_time(value):
            return self.writer.data(Text.of(value))
        return value


def as_typed(value: object, size: Size) -> object:
    """A literal as it was typed where Kubernetes reads it alike, and rewritten where not."""
    resolved = size.resolve()
    return value if type(value) in (int, float) and str(value) == resolved else resolved


def _refuse_step(value: object, field: Field) -> None:
    if isinstance(value, private.BaseOp):
        problem = f"the step {value.name} is not a size"
        raise ResourceError(problem, "Pass one of its outputs", field=field.label)
