"""The mark: all that one container asks for, as one value. It is the only description of a size."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes.formula import Formula, SizeValue, quantity
from kfp_resources.sizes.grammar import BYTES, MEBIBYTE
from kfp_resources.sizes.kubernetes import (
    DEFAULT_GPU,
    EXACT_BELOW,
    VERTEX_ACCELERATOR,
    Field,
    device_resource,
    gpu_resource,
    is_extended_resource,
    is_label_value,
    pair_error,
    resource_field,
    under_ceiling,
)
from kfp_resources.sizes.size import InputKind, Size, TextFormula
from kfp_resources.sizes.text import Ref, Text, TextValue

PRODUCT_LABEL = "nvidia.com/gpu.product"  # Set by NVIDIA's GPU feature discovery.


class Placement(NamedTuple):
    """What brings a pod to the nodes with one kind of GPU, as Kubernetes writes it."""

    node_selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, str | int]]


def nodes_with(name: str, types: Mapping[str, Sequence[Any]]) -> Placement:
    """For one of a policy's types or, if it has none, a product. Empty text chooses nothing."""
    if name in types or not name:
        return Placement(*types.get(name, ({}, [])))
    if types:
        problem = f"{quote(name)} is not one of the policy's GPU types"
        raise ResourceError(problem, f"Use one of {', '.join(types)}", field="gpu_type")
    if not is_label_value(name):
        remedy = f"Use a value of the label {PRODUCT_LABEL}, or name it in a policy's gpu_types"
        raise ResourceError(f"{quote(name)} cannot be a label's value", remedy, field="gpu_type")
    return Placement({PRODUCT_LABEL: name}, [])


def refuse_clash(name: str, nodes: Placement, selector: Mapping[str, str]) -> None:
    """Refuses a type whose labels contradict a pod's own."""
    for key, value in nodes.node_selector.items():
        if (own := selector.get(key, value)) != value:
            problem = f"{name} needs nodes with {key}={value}, but node_selector asks for {own}"
            raise ResourceError(problem, f"Take {key} out of node_selector", field="gpu_type")


MAX_RETRIES = 30
MAX_FACTOR = 100
CEILING = Field("on_oom up_to", BYTES, most=EXACT_BELOW - 1, least_computed=MEBIBYTE)


@dataclass(frozen=True, eq=False)
class Grow:
    """Retries a step that was killed for lack of memory, with more memory each time.

    Attributes:
        factor: What each retry multiplies the memory request and limit by.
        retries: How many retries may follow the first attempt.
        up_to: The most that any attempt gets: a literal, a run-time value or a formula.
        exit_codes: Further exit codes with which the program says that it needs more memory.

    >>> Grow(factor=1.5, retries=2).multipliers()
    [1.0, 1.5, 2.25]
    """

    factor: float = 2
    retries: int = 3
    up_to: SizeValue | None = None
    exit_codes: Sequence[int] = ()

    def multipliers(self) -> list[float]:
        """What the first attempt's memory is multiplied by in each attempt."""
        factor, retries = self.factor, self.retries
        if type(factor) not in (int, float) or not 1 < factor <= MAX_FACTOR:
            raise ResourceError(
                f"{quote(factor)} is not a usable factor",
                f"Write a literal number above 1 and up to {MAX_FACTOR}, such as 2",
                field="on_oom factor",
            )
        if type(retries) is not int or not 1 <= retries <= MAX_RETRIES:
            raise ResourceError(
                f"{quote(retries)} is not a usable number of retries",
                f"Write a literal whole number from 1 to {MAX_RETRIES}",
                field="on_oom retries",
            )
        return [float(Fraction(repr(factor)) ** attempt) for attempt in range(retries + 1)]

    def ladder(self, base: int, ceiling: int = CEILING.most) -> list[int]:
        """The bytes that each attempt gets."""
        return [min(ceiling, math.ceil(base * ratio)) for ratio in self._ratios]

    @cached_property
    def _ratios(self) -> list[Fraction]:  # A plan asks for each item of a loop.
        return [Fraction(repr(each)) for each in self.multipliers()]


def check_growth(on_oom: object) -> None:
    if not isinstance(on_oom, Grow):
        raise ResourceError(f"{quote(on_oom)} is no policy", "Use Grow()", field="on_oom")
    on_oom.multipliers()  # Checks its factor and count.
    codes = on_oom.exit_codes
    if not isinstance(codes, list | tuple) or not all(
        type(x) is int and 0 < x < 256 for x in codes
    ):
        problem = f"{quote(codes)} is not a list of exit codes"
        remedy = "Write literal whole numbers from 1 to 255, such as [247]"
        raise ResourceError(problem, remedy, field="on_oom exit_codes")


SHM_PATH = "/dev/shm"

SizeOrPair = SizeValue | Sequence[SizeValue | None]
"""One size for both the request and the limit, or ``(request, limit)``."""
TextOrChoice = TextValue | Formula
"""Text, a run-time value, an f-string over them, or a `when` or `lookup` between those."""

GPUS_VARIABLE = "KFP_RESOURCES_GPUS"

_THREAD_COUNTS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "RAYON")
# For each variable that `expose` sets: the resource, and the unit that it is counted in.
_EXPOSED = {
    "KFP_RESOURCES_CPU": ("cpu", "1"),
    "KFP_RESOURCES_MILLICPU": ("cpu", "1m"),
    "KFP_RESOURCES_MEMORY": ("memory", "1"),
    **{f"{library}_NUM_THREADS": ("cpu", "1") for library in _THREAD_COUNTS},
}


class RunTimeDevice:
    """Stands for the name of a device whose vendor or full name is known only in the run."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self._fingerprint = formula.fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunTimeDevice) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __str__(self) -> str:
        """With KFP's placeholders, which is how KFP finds the values that a step uses."""
        names = {ref.name: ref.name for ref in self.formula.refs()}
        is_text = not self.formula.branches and not any(ref.path for ref in self.formula.refs())
        return self.formula.text.fill(names) if is_text else " ".join(names)


ResourceName = str | RunTimeDevice


class Place(NamedTuple):
    """Where a size goes in a container's ``resources``. `section` is requests or limits."""

    section: str
    resource: ResourceName

    def field(self, container: str = "main") -> Field:
        """What may be written there."""
        if isinstance(self.resource, str):
            return resource_field(self.resource, self.section, container)
        gpus = resource_field(DEFAULT_GPU, self.section, container)
        return replace(gpus, label=gpus.label.replace(DEFAULT_GPU, "gpu"))


class Argument(NamedTuple):
    """A formula for an input of a component, and the kind of value that the input takes."""

    formula: Formula
    kind: InputKind


class Exposed(NamedTuple):
    """What a variable tells a step: the size in `place`, divided by `divisor` and rounded up."""

    place: Place
    divisor: str


@dataclass(frozen=True, eq=False)
class Mark:
    """What a container asks for, with each size as it was typed.

    `set_resources` and `Role` make one with `of`. A package stores it as `marks.dump` does,
    and a container that has only literal sizes needs none there.

    Attributes:
        arguments: The formulas that the step takes as arguments, by input.
        any_gpu: Whether ``gpu`` came with no vendor, so that KFP 2's setter may name one.
        any_device: Whether a run-time device came from that setter, which takes any name.
        tolerations: Those of a literal `gpu_type`. `Policy.apply` sets this and the next two.
        gpu_types: What a run-time `gpu_type` chooses from. Empty text chooses nothing.
        ceiling: The most that each resource may be, in bytes, millicores or pieces.
        helper_image: The image that the policy gives a step of our own.
        full_limit: The memory limit that a learnt size has lowered, if one has.
        need: The memory that learning expects a run to need, which only the plan reads.
        lesson: The entry of a sizes file that it was given, so that learning can go on from it.
        notes: For the plan, where a size came from if its author did not write it.

    >>> asked = Mark.of(cpu=("1", None), gpu=2, gpu_vendor="amd")
    >>> asked.requests, asked.limits
    ({'cpu': '1', 'amd.com/gpu': 2}, {'amd.com/gpu': 2})
    """

    requests: Mapping[ResourceName, SizeValue] = dataclasses.field(default_factory=dict)
    limits: Mapping[ResourceName, SizeValue] = dataclasses.field(default_factory=dict)
    shm: SizeValue | None = None
    on_oom: Grow | None = None
    expose: bool = False
    any_gpu: bool = False
    any_device: bool = False
    gpu_type: TextOrChoice | None = None
    node_selector: Mapping[str, TextOrChoice] = dataclasses.field(default_factory=dict)
    scales_with: SizeValue | None = None
    record: bool | None = None
    arguments: Mapping[str, Argument] = dataclasses.field(default_factory=dict)
    tolerations: Sequence[Mapping[str, str | int]] = ()
    gpu_types: Mapping[str, Placement] = dataclasses.field(default_factory=dict)
    ceiling: Mapping[str, int] = dataclasses.field(default_factory=dict)
    helper_image: str | None = None
    full_limit: SizeValue | None = None
    need: SizeValue | None = None
    lesson: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    notes: Mapping[Place, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        *,
        cpu: SizeOrPair | None = None,
        memory: SizeOrPair | None = None,
        gpu: SizeOrPair | None = None,
        gpu_vendor: TextOrChoice | None = None,
        ephemeral_storage: SizeOrPair | None = None,
        requests: Mapping[str, SizeValue] | None = None,
        limits: Mapping[str, SizeValue] | None = None,
        **others: Any,
    ) -> Mark:
        """Reads the arguments that `set_resources` documents. `others` are fields as they are."""
        if gpu_vendor is not None and gpu is None:
            problem = f"{quote(gpu_vendor)} comes with no count"
            raise ResourceError(problem, "Add gpu=", field="gpu_vendor")
        named = {"cpu": cpu, "memory": memory, "ephemeral-storage": ephemeral_storage}
        gpus = DEFAULT_GPU if gpu_vendor is None else gpu_name(gpu_vendor)
        pairs = {name: _pair(name, value) for name, value in [*named.items(), (gpus, gpu)]}
        resources = cls(
            _section("request", {name: pair[0] for name, pair in pairs.items()}, requests),
            _section("limit", {name: pair[1] for name, pair in pairs.items()}, limits),
            any_gpu=gpu is not None and gpu_vendor is None,
            **{name: value for name, value in others.items() if value is not None},
        )
        if resources.on_oom is not None:
            check_growth(resources.on_oom)
        if not isinstance(resources.node_selector, Mapping):
            problem = f"{quote(resources.node_selector)} is not a dict"
            raise ResourceError(problem, "Map labels to values", field="node_selector")
        if not isinstance(resources.record, bool | None):
            problem = f"{quote(str(Text.of(resources.record)))} is not True or False"
            raise ResourceError(problem, "Use a literal", field="record")
        return resources

    @classmethod
    def from_places(cls, sizes: Mapping[Place, SizeValue]) -> Mark:
        """The mark that has these sizes and nothing else. It is the reverse of `items`."""
        sections: dict[str, dict[ResourceName, SizeValue]] = {"requests": {}, "limits": {}}
        for (section, resource), size in sizes.items():
            sections[section][resource] = size
        return cls(sections["requests"], sections["limits"])

    def refs(self) -> list[Ref]:
        """Each run-time value that it reads, once, and as a whole if it reads a field of one."""
        names = (name.formula for (_, name), _ in self.items() if isinstance(name, RunTimeDevice))
        values = [
            *self.limits.values(),
            *self.requests.values(),
            *names,
            *self.node_selector.values(),
            *(argument.formula for argument in self.arguments.values()),
            *(self.shm, self.gpu_type, self.scales_with, self.full_limit),
            self.on_oom and self.on_oom.up_to,
        ]
        found = (ref for value in values if value is not None for ref in quantity(value).refs())
        return list({ref.name: replace(ref, path=()) for ref in found}.values())

    def updated(self, later: Mark) -> Mark:
        """These, with whatever a later call sets in their place."""
        merged: dict[str, Any] = {}
        for name, new in vars(later).items():
            old = getattr(self, name)
            if isinstance(new, Mapping):
                merged[name] = {**old, **new}
            elif name in ("expose", "any_gpu", "any_device", "tolerations"):
                merged[name] = new or old
            else:
                merged[name] = old if new is None else new
        return Mark(**merged)

    def with_size(self, place: Place, size: SizeValue, note: str) -> Mark:
        """These, with one size replaced. `note` tells the plan where it came from."""
        section: dict[str, Any] = {place.section: {place.resource: size}}
        return self.updated(Mark(**section, notes={place: note}))

    def with_only(self, sizes: Mapping[Place, SizeValue]) -> Mark:
        """These, with other requests and limits."""
        others = Mark.from_places(sizes)
        return replace(self, requests=others.requests, limits=others.limits)

    def field(self, place: Place, container: str = "main") -> Field:
        """What may be written in a place, under the policy's ceiling."""
        name = place.resource if isinstance(place.resource, str) else DEFAULT_GPU
        return under_ceiling(place.field(container), name, self.ceiling_of(place.resource))

    def ceiling_of(self, name: ResourceName) -> int | None:
        """A device that is named only in the run has the lowest ceiling that it may meet."""
        if isinstance(name, str):
            return self.ceiling.get(counted_as(name))
        vendors = TextFormula(name.formula, "gpu vendor").literals() or []
        devices = [*map(device_resource, vendors)] or filter(is_extended_resource, self.ceiling)
        return min((self.ceiling[each] for each in devices if each in self.ceiling), default=None)

    def items(self) -> Iterator[tuple[Place, SizeValue]]:
        """Each limit and then each request, as it was typed."""
        for section, values in (("limits", self.limits), ("requests", self.requests)):
            yield from ((Place(section, name), value) for name, value in values.items())

    def sizes(self, container: str = "main") -> dict[Place, Size]:
        """Each limit and request, checked by itself and, where both are literal, as a pair."""
        sizes = {place: Size(value, self.field(place, container)) for place, value in self.items()}
        for name in (name for name in self.requests if name in self.limits):
            request, limit = sizes[Place("requests", name)], sizes[Place("limits", name)]
            if request.refs or limit.refs:
                continue
            resource = name if isinstance(name, str) else DEFAULT_GPU
            if error := pair_error(resource, request.resolve(), limit.resolve()):
                error.field = request.field.label
                raise error
        return sizes

    def exposed(self, own_variables: Collection[str] = ()) -> dict[str, Exposed]:
        """The variables that tell a container its size, less those that it sets itself.

        Each reports the limit or, if there is only a request, that. The place may be empty.
        """
        if not self.expose:
            return {}
        variables = {}
        for name, (resource, divisor) in _EXPOSED.items():
            only_request = resource in self.requests and resource not in self.limits
            if name not in own_variables:
                place = Place("requests" if only_request else "limits", resource)
                variables[name] = Exposed(place, divisor)
        gpus = [name for name in self.limits if is_gpu(name)]
        if gpus and GPUS_VARIABLE not in own_variables:
            variables[GPUS_VARIABLE] = Exposed(Place("limits", gpus[0]), "1")
        return variables


def gpu_name(vendor: object) -> ResourceName:
    """The resource name for a vendor's GPUs: ``nvidia``, ``amd``, a full name or a run-time one."""
    name = TextFormula(vendor, "gpu vendor")
    return RunTimeDevice(name.formula) if name.refs else gpu_resource(name.resolve())


def resource_name(name: object) -> ResourceName:
    """A key of ``requests`` or ``limits``, as a `Mark` holds it."""
    if isinstance(name, RunTimeDevice):
        return name
    text = Text.of(name)
    return RunTimeDevice(quantity(text)) if text.refs else str(text)


def is_gpu(name: ResourceName) -> bool:
    return isinstance(name, RunTimeDevice) or "gpu" in name or "/mig-" in name


def counted_as(resource: str) -> str:
    """The name that a peak, a price and a ceiling have for one of Vertex AI's accelerators.

    >>> counted_as("NVIDIA_TESLA_T4"), counted_as("TPU_V3"), counted_as("cpu")
    ('nvidia.com/gpu', 'google.com/tpu', 'cpu')
    """
    if not VERTEX_ACCELERATOR.fullmatch(resource):
        return resource
    return "google.com/tpu" if resource.startswith("TPU") else DEFAULT_GPU


def _pair(name: ResourceName, value: SizeOrPair | None) -> Sequence[SizeValue | None]:
    if not isinstance(value, Sequence) or isinstance(value, str):
        return value, value
    if len(value) != 2:
        field = name if isinstance(name, str) else "gpu"
        problem = f"{quote(value)} is not a pair"
        raise ResourceError(problem, "Give one value, or (request, limit)", field=field)
    return value


def _section(
    noun: str,
    named: Mapping[ResourceName, SizeValue | None],
    others: Mapping[str, SizeValue] | None,
) -> dict[ResourceName, SizeValue]:
    if not isinstance(others, Mapping | None):
        problem = f"{quote(others)} is not a dict"
        raise ResourceError(problem, "Map resource names to sizes", field=f"{noun}s")
    section = {name: value for name, value in named.items() if value is not None}
    for key, value in (others or {}).items():
        if (name := resource_name(key)) in section:
            raise ResourceError(
                f"it is given twice, as {quote(section[name])} and {quote(value)}",
                f"Take it out of {noun}s=",
                field=f"{Text.of(key)} {noun}",
            )
        section[name] = value
    return section
