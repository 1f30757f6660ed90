"""Where each of a step's run-time values goes.

Argo takes no tag in a typed field such as a quantity, so most move into the pod's patch. A `Layout`
is a step after that move, with ``{{slots.N}}`` in each such place. The check, the lowering and the
plan all start from it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kfp_resources.engines import guards
from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import manifests
from kfp_resources.package.argo_graph import tag
from kfp_resources.package.argo_slots import (
    LABEL_KEY,
    ArgumentSlot,
    DeviceSlot,
    GrowingSlot,
    SizeSlot,
    Slot,
    Spot,
    TextRule,
    TextSlot,
    TypeSlot,
    integer_spots,
    manifest_spots,
    retry_spots,
    timeout_spots,
    volume_spots,
)
from kfp_resources.package.argo_step import (
    SECTIONS,
    SIZE_VARIABLE,
    Step,
    StepContainer,
    is_literal,
    set_or_remove,
)
from kfp_resources.package.manifests import dig
from kfp_resources.package.model import Json
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.kubernetes import Field, under_ceiling
from kfp_resources.sizes.mark import GPUS_VARIABLE, PRODUCT_LABEL, Place, Placement
from kfp_resources.sizes.size import Size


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
        self._fill(retry_spots(template.get("retryStrategy") or {}))
        if step.manifest is not None:
            self._lay_out_manifest()
        for container in step.containers:
            if container.pod_list:
                self._lay_out_container(container)
        if step.main and step.patch is not None:
            for volume in template.get("volumes") or ():
                self._lay_out_volume(volume)
            self._lay_out_placement()
            if self._fill(timeout_spots(template)):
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
        ceilings = {
            id(dig(container.spec, "resources", section)): container.given.ceiling
            for container in step.containers
            for section in SECTIONS
        }
        for spot in list(manifest_spots(step.manifest, step.counts)):
            if isinstance(spot.accepts, Field) and id(spot.holder) in ceilings:
                most = ceilings[id(spot.holder)].get(spot.key)
                spot = spot._replace(accepts=under_ceiling(spot.accepts, spot.key, most))
            self._fill([spot], in_yaml=True)

    def _lay_out_container(self, container: StepContainer) -> None:
        mark, first = container.given, len(self.slots)
        if mark.on_oom and "memory" not in {*mark.requests, *mark.limits}:
            raise ResourceError("there is no memory size to grow", "Set one", field="on_oom")
        tags: dict[object, str] = {}  # By device, by place, and by resource and formula.
        patched: Json = {}
        for place, size in mark.items():
            resource, grows = place.resource, mark.on_oom and place.resource == "memory"
            is_run_time = not is_literal(size)
            if isinstance(resource, str) and not is_run_time and not grows:
                continue
            if not isinstance(resource, str) and resource not in tags:
                tags[resource] = self._add(DeviceSlot(resource.formula, "gpu vendor"))
            value: object = size
            if is_run_time or grows:
                # A request shares the slot of an equal limit, which is the stricter and is first.
                same = resource, quantity(size).fingerprint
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
        if moved := self._fill(volume_spots(volume)):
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
            self.gpu_type = TypeSlot(quantity(mark.gpu_type), "gpu_type", types=types)
        elif PRODUCT_LABEL in added and any(added[PRODUCT_LABEL].refs()):
            self.gpu_type = TypeSlot(added.pop(PRODUCT_LABEL), "gpu_type", types={})
        if self.gpu_type:
            self._add(self.gpu_type)
        self._lay_out_selector(added)

        # A patch replaces tolerations whole, so if one of them moves there, all do.
        by_type = self.gpu_type and any(each.tolerations for each in self.gpu_type.types.values())
        if self._fill(integer_spots(template.get("tolerations"))) or by_type:
            self.patch["tolerations"] = template.pop("tolerations", [])
        # Run-time text can stay in the template, where a value cannot change the structure.
        if self._fill(integer_spots(template.get("affinity"))):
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
            slot = TextSlot(formula, label)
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
