"""A site's policy: default sizes, a ceiling, kinds of GPU and prices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import (
    CLAMP,
    ROUND_UP,
    Formula,
    SizeValue,
    map_outcomes,
    outcomes,
    quantity,
)
from kfp_resources.sizes.grammar import BYTES, CORES
from kfp_resources.sizes.kubernetes import parse_quantity, resource_field
from kfp_resources.sizes.mark import (
    CEILING,
    PRODUCT_LABEL,
    Argument,
    Grow,
    Mark,
    Place,
    Placement,
    ResourceName,
    counted_as,
    nodes_with,
    refuse_clash,
)
from kfp_resources.sizes.size import Size, TextFormula
from kfp_resources.sizes.terms import natural_grammar

HOURLY_COST = "hourly_cost"
_DEFAULT_NOTE = "policy default"
_SECTIONS = ("requests", "limits")


class Card(NamedTuple):
    """One GPU of a type: its bytes of memory and the price of an hour, if the policy has them."""

    memory: int | None = None
    price: float | None = None


@dataclass(frozen=True)
class Policy:
    """What a platform team sets for every container. `files.policy` reads one.

    Attributes:
        defaults: The request and limit of a container that sets neither, by resource.
        ceiling: The most that a container gets, in bytes, millicores or pieces.
        helper_image: The image for sizing steps, `size_of` and job launchers.
        gpu_types: Where each named kind of GPU is.
        prices: An hour of a core, of a Gi or of a device.
        record: Whether to record every pipeline, unless a compile says otherwise.
        shell_image: One with a static busybox, for a recorded step whose own may have no shell.
        images_with_sh: Patterns for the images that have one.
        on_oom: The growth of each step that has a memory limit and no growth of its own.
        budget: The most for a run's peak, in cores, bytes or devices, and under `HOURLY_COST`.
        cards: What is known of one device of each named kind of GPU.

    >>> policy = Policy(defaults={"cpu": "250m"}, ceiling={"memory": 2**30})
    >>> policy.apply(Mark.of(memory="9000Ti")).limits
    {'memory': '1Gi', 'cpu': '250m'}
    """

    defaults: Mapping[str, str] = field(default_factory=dict)
    ceiling: Mapping[str, int] = field(default_factory=dict)
    helper_image: str | None = None
    gpu_types: Mapping[str, Placement] = field(default_factory=dict)
    prices: Mapping[str, float] = field(default_factory=dict)
    record: bool = False
    shell_image: str | None = None
    images_with_sh: Sequence[str] = ()
    on_oom: Grow | None = None
    budget: Mapping[str, float] = field(default_factory=dict)
    cards: Mapping[str, Card] = field(default_factory=dict)

    def apply(self, resources: Mark) -> Mark:
        """What a container gets of what it asks for."""
        return self.bound(self.with_defaults(resources))

    def with_defaults(self, resources: Mark, can_grow: bool = False) -> Mark:
        """A container's mark, with the defaults for what it leaves out."""
        asked = {*resources.requests, *resources.limits}
        added: dict[ResourceName, SizeValue] = {
            name: size for name, size in self.defaults.items() if name not in asked
        }
        if added:
            notes = {Place(side, name): _DEFAULT_NOTE for name in added for side in _SECTIONS}
            resources = resources.updated(Mark(added, added, notes=notes))
        if self.on_oom and can_grow and "memory" in resources.limits and not resources.on_oom:
            growth = _growth_from(self.on_oom, resources.limits["memory"])
            resources = replace(resources, on_oom=growth)
        return resources

    def bound(self, resources: Mark) -> Mark:
        """A container's mark under the ceiling, and on the nodes of its GPU type."""
        if self.ceiling:
            resources = self._under_ceiling(resources)
        return resources if resources.gpu_type is None else self._placed(resources)

    def for_helper(self, resources: Mark) -> Mark:
        """Likewise for a step of our own, whose small sizes give way to the defaults."""
        own = {at: size for at, size in resources.items() if at.resource not in self.defaults}
        return self.apply(resources.with_only(own))

    def breaches(self, pod_spec: Mapping[str, Any]) -> Iterator[ResourceError]:
        """Each size in a PodSpec that is above the ceiling."""
        for name, asked in _containers(pod_spec):
            for section in _SECTIONS:
                for resource, size in (asked.get(section) or {}).items():
                    if (most := self.ceiling.get(counted_as(resource))) is None:
                        continue
                    place = resource_field(counted_as(resource), section, name)
                    if (parse_quantity(size) or 0) * place.steps_per_unit > most:
                        problem = f"{size} is above the policy's ceiling of {place.format(most)}"
                        remedy = "Lower it, or compile with this policy"
                        yield ResourceError(problem, remedy, field=place.label)

    def missing_defaults(self, pod_spec: Mapping[str, Any]) -> Iterator[ResourceError]:
        """Each default that a container of a PodSpec should have been given."""
        for name, asked in _containers(pod_spec):
            for resource, size in self.defaults.items():
                if not any(resource in (asked.get(section) or {}) for section in _SECTIONS):
                    problem = f"it is not set, where the policy's default is {size}"
                    label = resource_field(resource, "requests", name).label
                    yield ResourceError(problem, "Compile with this policy", field=label)

    def hourly_cost(self, totals: Mapping[str, Fraction | float]) -> float | None:
        """What an hour of some cores, bytes and devices costs; None if there are no prices."""
        if not self.prices:
            return None
        units = {
            r: 2**30 if resource_field(r, "limits").grammar is BYTES else 1 for r in self.prices
        }
        return sum(price * float(totals.get(r, 0)) / units[r] for r, price in self.prices.items())

    def _under_ceiling(self, resources: Mark) -> Mark:
        resources = replace(resources, ceiling=self.ceiling)
        for place, value in list(resources.items()):
            if place.resource in self.ceiling and not any(quantity(value).refs()):
                size = Size(value, resources.field(place))
                if size.is_lowered():
                    note = f"lowered from {size.formula!s} by the policy's ceiling"
                    resources = resources.with_size(place, size.resolve(), note)
        if resources.arguments:
            resources = replace(resources, arguments=_told_the_truth(resources))
        if (grow := resources.on_oom) and (most := self.ceiling.get("memory")):
            ceiling = f"{most}B"
            up_to = ceiling if grow.up_to is None else quantity(grow.up_to).clamp(high=ceiling)
            resources = replace(resources, on_oom=replace(grow, up_to=up_to))
        return resources

    def _placed(self, resources: Mark) -> Mark:
        wanted = TextFormula(resources.gpu_type, "gpu_type")
        candidates = wanted.literals()
        if not self.gpu_types and candidates is None:
            selector = {**resources.node_selector, PRODUCT_LABEL: wanted.formula}
            return replace(resources, gpu_type=None, node_selector=selector)
        literals = [x.text.trimmed({}) for x in outcomes(wanted.formula) if not x.text.refs]
        types = {name: nodes_with(name, self.gpu_types) for name in literals if name}
        types = dict(self.gpu_types) if candidates is None else types
        own = {key: str(quantity(value)) for key, value in resources.node_selector.items()}
        for name, placement in types.items():
            refuse_clash(name, placement, own)
        if wanted.refs:
            return replace(resources, gpu_types=types)
        [placement] = types.values() or [Placement({}, ())]
        return replace(
            resources,
            gpu_type=None,
            node_selector={**resources.node_selector, **placement.node_selector},
            tolerations=(*resources.tolerations, *placement.tolerations),
        )


def shows_a_policy(asked: Mark, given: Mark) -> bool:
    """Whether a policy has had a part in what a container was given."""
    has_default = _DEFAULT_NOTE in given.notes.values()
    has_growth = given.on_oom and not asked.on_oom and given.full_limit is None
    was_placed = asked.gpu_type is not None and PRODUCT_LABEL not in given.node_selector
    return bool(given.ceiling or given.helper_image or has_default or has_growth or was_placed)


def _growth_from(growth: Grow, limit: SizeValue) -> Grow | None:
    """The policy's growth for one step. Its bound must not lower that step's own limit."""
    if growth.up_to is None:
        return growth
    if quantity(limit).has_refs:
        return replace(growth, up_to=quantity(growth.up_to).clamp(low=limit))
    has_room = Size(limit, CEILING).amount() < Size(growth.up_to, CEILING).amount()
    return growth if has_room else None


def _told_the_truth(mark: Mark) -> dict[str, Argument]:
    """A step's arguments, with the ceiling around each part that is the formula of a size."""
    bounded = {}
    for place, value in mark.items():
        size, field = quantity(value), mark.field(place)
        if size.has_refs and field.ceiling is not None:
            has_unit = field.grammar is BYTES and natural_grammar(size) is not CORES
            most = f"{field.ceiling}B" if has_unit else field.ceiling / field.steps_per_unit
            bounded[size.fingerprint] = size.clamp(high=most)

    def under_ceiling(formula: Formula) -> Formula:
        if (whole := bounded.get(formula.fingerprint)) is not None:
            return whole
        if formula.operator not in (*"+-*/", CLAMP, ROUND_UP):
            return map_outcomes(formula, under_ceiling) if formula.branches else formula
        parts = (None if each is None else under_ceiling(each) for each in formula.arguments)
        return Formula(formula.operator, tuple(parts))

    return {name: Argument(under_ceiling(x), kind) for name, (x, kind) in mark.arguments.items()}


def _containers(pod_spec: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for each in (*(pod_spec.get("containers") or ()), *(pod_spec.get("initContainers") or ())):
        yield str(each.get("name", "main")), each.get("resources") or {}
