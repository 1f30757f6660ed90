"""A job with its values filled in: what a backend turns into manifests."""

from __future__ import annotations

import copy
import hashlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs import slots
from kfp_resources.jobs.slots import MAX_REPLICAS, RoleSizes, Slot, UnknownSum
from kfp_resources.jobs.status import Failure
from kfp_resources.kube.api import Data
from kfp_resources.sizes.evaluation import Values
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.grammar import format_bytes
from kfp_resources.sizes.kubernetes import (
    parse_quantity,
    resource_errors,
    resource_field,
    under_ceiling,
)
from kfp_resources.sizes.mark import (
    CEILING,
    PRODUCT_LABEL,
    Grow,
    Place,
    Placement,
    nodes_with,
    refuse_clash,
)
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Unknown

Count = int | Unknown

# A host name has 63 characters. JobSet adds the most to a job's: -<role>-0-99999-abcde.
_LONGEST_NAME_AND_ROLE = 48
# The keys of a security context that only a pod has. The others are its container's.
_POD_SECURITY = ("fsGroup", "fsGroupChangePolicy", "supplementalGroups", "sysctls")
_SHORTEST_TTL = 60  # Any sooner, and the job could be gone before its end is seen.


@dataclass(frozen=True)
class WorkerGroup:
    """The workers of one role, their pod template, and what the ceiling has done to that."""

    name: str
    replicas: Count
    template: Data
    warnings: tuple[str, ...] = ()

    @property
    def container(self) -> Data:
        container: Data = self.template["spec"]["containers"][0]
        return container

    @property
    def limits(self) -> dict[str, str]:
        return dict(self.container["resources"].get("limits", {}))

    @property
    def variables(self) -> dict[str, str]:
        """The author's own. One that comes from a source is empty."""
        return {each["name"]: each.get("value", "") for each in self.container.get("env", [])}

    @property
    def gpus(self) -> str:
        """How many GPUs a worker has. It is an `Unknown` if only the run will tell."""
        counts = [n for name, n in self.limits.items() if isinstance(name, Unknown) or is_gpu(name)]
        return str(total(int(n) if n.isdecimal() else Unknown(n) for n in counts))


@dataclass(frozen=True)
class Blueprint:
    """See `Job`.

    Attributes:
        groups: The roles that have workers.
        elastic: Has `Elastic`'s keys.
        on_oom: The author's or else the policy's, with ``up_to`` under the ceiling.
        grows_by_policy: Whether it is the policy's, whose ``up_to`` lowers no role's own limit.
        ceiling: The policy's.
        attempt: Its place in `attempts`.
    """

    name: str
    groups: list[WorkerGroup]
    labels: Data
    annotations: Data
    retries: Count = 0
    queue: str = ""
    priority_class: str = ""
    namespace: str = ""
    queue_timeout: float | None = None
    ttl: Count | None = None
    elastic: Data | None = None
    on_oom: Grow | None = None
    grows_by_policy: bool = False
    runtime: str = ""
    ceiling: Mapping[str, int] = field(default_factory=dict)
    attempt: int = 0

    @classmethod
    def of(
        cls, outline: Data, values: Values, unknown: Callable[[Slot, str], str] | None = None
    ) -> Blueprint:
        """Fills in an outline and checks its fields against one another.

        Args:
            values: The run-time values by name.
            unknown: Gives the text for a slot that lacks the named value, which is else an error.
        """

        def value_of(slot: Slot) -> object:
            if unknown and (missing := [name for name in slot.inputs if name not in values]):
                return Unknown(unknown(slot, missing[0]))
            return slot.read(values)

        data = slots.fill(outline, value_of)
        roles = data.pop("roles")
        groups = [_group(role) for role in roles]
        data["ceiling"] = roles[0]["sizes"].given.ceiling
        if "elastic" in data:
            groups = [_starting_group(groups[0], data["elastic"])]
        workers = total(group.replicas for group in groups)
        if isinstance(workers, int) and not 0 < workers <= MAX_REPLICAS:
            raise ResourceError(
                f"the job would have {workers} workers",
                f"Give it from 1 to {MAX_REPLICAS}",
                field=f"role '{groups[0].name}', replicas",
            )
        if isinstance(ttl := data.get("ttl"), int | float):
            if ttl < _SHORTEST_TTL:
                raise ResourceError(f"{ttl:g}s is too short", "Use a minute or more", field="ttl")
            data["ttl"] = round(ttl)
        groups = [group for group in groups if group.replicas != 0]
        growth = data.pop("default_on_oom", None)
        if growth and "on_oom" not in data and any("memory" in group.limits for group in groups):
            data |= {"on_oom": growth, "grows_by_policy": True}
        if growth := data.get("on_oom"):
            if most := data["ceiling"].get("memory"):
                up_to = growth["up_to"] or format_bytes(most)
                growth["up_to"] = lowered(up_to, "limits", "memory", most)
            data["on_oom"] = Grow(**growth)
        return cls(groups=groups, **data)

    @classmethod
    def before_the_run(cls, outline: Data, known: Values) -> Blueprint:
        """The job with the values that are known, and an `Unknown` for each of the others."""
        return cls.of(outline, known, lambda slot, name: f"<input {name}>")

    @property
    def workers(self) -> Count:
        return total(group.replicas for group in self.groups)

    def attempts(self) -> list[Blueprint]:
        """The job and, with ``on_oom``, each larger one that may follow it, until none can grow."""
        if not (grow := self.on_oom):
            return [self]
        if not self.memory_limits():
            problem = "no role has a memory limit to raise"
            raise ResourceError(problem, "Give one memory=", field="on_oom")
        attempts: list[Blueprint] = []
        for attempt in range(grow.retries + 1):
            groups = [self._grown(group, grow, attempt) for group in self.groups]
            if attempts and groups == attempts[-1].groups:
                break
            attempts.append(replace(self, groups=groups, attempt=attempt))
        return attempts

    def memory_limits(self) -> str:
        """Such as ``2Gi for worker``."""
        limited = (group for group in self.groups if "memory" in group.limits)
        return ", ".join(f"{group.limits['memory']} for {group.name}" for group in limited)

    def needs_memory(self, failure: Failure) -> bool:
        """Whether a worker's failure is one that `on_oom` answers."""
        codes = self.on_oom.exit_codes if self.on_oom else ()
        return failure.is_out_of_memory or failure.exit_code in codes

    def unique_name(self, seed: str) -> str:
        """A name that differs for each `seed`, and leaves room for any role and index."""
        longest_role = max(len("worker"), *(len(group.name) for group in self.groups))
        suffix = "-" + digest(seed)[:8]
        return slug(self.name, _LONGEST_NAME_AND_ROLE - longest_role - len(suffix)) + suffix

    def _grown(self, group: WorkerGroup, grow: Grow, attempt: int) -> WorkerGroup:
        """A role in one attempt. One with no memory limit is not killed for passing it."""
        limit = group.limits.get("memory")
        if limit is None or (self.grows_by_policy and _is_above(limit, grow.up_to)):
            return group
        grown = copy.deepcopy(group)
        for sizes in grown.container["resources"].values():
            if "memory" in sizes:
                sizes["memory"] = _grown_size(sizes["memory"], grow, attempt)
        return grown


def total(counts: Iterable[Count]) -> Count:
    """The sum. If any part is unknown it is written out, with the known part last."""
    parts = list(counts)
    known = sum(part for part in parts if isinstance(part, int))
    unknown = [part for part in parts if isinstance(part, Unknown)]
    if not unknown:
        return known
    terms: list[Count] = [*unknown, known] if known else [*unknown]
    written = UnknownSum(" + ".join(map(str, terms)))
    written.terms = terms
    return written


def is_gpu(resource: str) -> bool:
    """Whether a resource counts whole GPUs, unlike ``nvidia.com/gpumem`` or a slice."""
    return bool(re.fullmatch(r".*/gpu|gpu\.intel\.com/(i915|xe)", resource))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def slug(text: str, longest: int = 63) -> str:
    """The nearest name that Kubernetes takes for a Service.

    >>> slug("3D U_Nét!")
    'job-3d-u-net'
    """
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))  # Less accents.
    name = "-".join(re.findall("[a-z0-9]+", plain.lower()))
    return (name if name[:1].isalpha() else f"job-{name}")[:longest].rstrip("-")


def lowered(size: str, section: str, resource: str, ceiling: int) -> str:
    """A size, lowered to a policy's ceiling. Too many devices are refused."""
    if isinstance(size, Unknown):
        return size
    return Size(size, under_ceiling(resource_field(resource, section), resource, ceiling)).resolve()


def _group(role: Data) -> WorkerGroup:
    """Puts a role's sizes and placement into its pod template."""
    sizes: RoleSizes = role["sizes"]
    spec, label = role["template"]["spec"], f"role '{role['name']}'"
    with slots.within(label):
        warnings = _size(spec, sizes)
        _place(spec, role.get("placement", {}), sizes)
    named = tuple(f"{label}, {each}" for each in warnings)
    return WorkerGroup(role["name"], role["replicas"], role["template"], named)


def _size(spec: Data, sizes: RoleSizes) -> list[str]:
    """Gives a PodSpec its sizes under the ceiling, and returns what that did to the author's."""
    resources = spec["containers"][0]["resources"] = sizes.resources
    limits, ceiling, notes = resources.get("limits", {}), sizes.given.ceiling, sizes.given.notes
    if Place("limits", "memory") not in notes and _is_above(sizes.shm, limits.get("memory")):
        problem = f"{quote(sizes.shm)} is above the memory limit {limits['memory']}"
        remedy = "Lower it or raise the limit"
        raise ResourceError(f"{problem}, which it counts towards", remedy, field="shm")
    if sizes.shm:
        (volume,) = (each for each in spec["volumes"] if each["name"] == "shm")
        volume["emptyDir"]["sizeLimit"] = sizes.shm
    for section, amounts in resources.items():
        for name in amounts.keys() & ceiling.keys():
            amounts[name] = lowered(amounts[name], section, name, ceiling[name])
    for error in resource_errors(slots.known_sizes(resources)):
        raise error
    warnings = {at.resource: f"it is {note}" for at, note in notes.items() if "ceiling" in note}
    if _is_above(sizes.shm, memory := limits.get("memory")):  # This limit is not the author's.
        warnings["shm"] = f"{sizes.shm} is above the memory limit, {memory}, that it counts towards"
    return [f"{resource}: {warning}." for resource, warning in warnings.items()]


def _is_above(size: object, limit: object) -> bool:
    """Whether both are known, and the first is the larger."""
    return (parse_quantity(size) or 0) > (parse_quantity(limit) or math.inf)


def _place(spec: Data, settings: Data, sizes: RoleSizes) -> None:
    """Adds a node selector, tolerations, affinity and a security context to a PodSpec.

    Args:
        settings: For each of `shapes.SHAPES`, the job's part and then the role's.
    """

    def parts(setting: str) -> list[Data]:
        return [part for part in settings.get(setting, []) if not isinstance(part, Unknown)]

    def merged(setting: str) -> Data:
        return {key: value for part in parts(setting) for key, value in part.items()}

    selector, security = merged("node_selector"), merged("security_context")
    tolerations: list[object] = [each for part in parts("tolerations") for each in part]
    nodes = _nodes_of_gpu_type(sizes)
    if not isinstance(sizes.gpu_type, Unknown):
        known = {key: value for key, value in selector.items() if not isinstance(value, Unknown)}
        refuse_clash(sizes.gpu_type, nodes, known)
    for key, value in nodes.node_selector.items():
        selector.setdefault(key, value)
    tolerations += [each for each in nodes.tolerations if each not in tolerations]
    fields = {
        "nodeSelector": selector,
        "tolerations": tolerations,
        "affinity": merged("affinity"),
        "securityContext": {key: security.pop(key) for key in _POD_SECURITY if key in security},
    }
    spec |= {key: value for key, value in fields.items() if value}
    if security:
        container = spec["containers"][0]
        container["securityContext"] = security | container.get("securityContext", {})


def _nodes_of_gpu_type(sizes: RoleSizes) -> Placement:
    """What brings a role to its kind of GPU. It is empty if the role names none."""
    name, given = sizes.gpu_type, sizes.given
    if isinstance(name, Unknown):
        # With no table of types in the policy, the label's key is known before its value is.
        is_product = all(
            nodes.node_selector == {PRODUCT_LABEL: each} for each, nodes in given.gpu_types.items()
        )
        return Placement({PRODUCT_LABEL: name} if is_product else {}, ())
    if given.gpu_type is None and not any(quantity(sizes.asked.gpu_type).refs()):
        # The policy has placed a literal type already.
        return Placement({k: str(v) for k, v in given.node_selector.items()}, given.tolerations)
    return nodes_with(name, given.gpu_types)


def _grown_size(size: str, grow: Grow, attempt: int) -> str:
    if isinstance(size, Unknown) or isinstance(grow.up_to, Unknown):
        # For the plan, such as "<input m> * 4, up to 48Gi".
        if attempt:
            size += f" * {grow.multipliers()[attempt]:g}"
        if grow.up_to:
            size += f", up to {grow.up_to}"
        return Unknown(size)
    first = int(parse_quantity(size) or 0)
    most = int(parse_quantity(grow.up_to) or CEILING.most)
    amount = grow.ladder(first, most)[attempt]
    return size if amount == first else format_bytes(amount)


def _starting_group(group: WorkerGroup, elastic: Data) -> WorkerGroup:
    """An elastic job's role, with the number of workers that it starts with."""
    low, high, start = elastic["min_replicas"], elastic["max_replicas"], group.replicas
    if start == 1:  # The default, which leaves the choice to the bounds.
        start = low
    if isinstance(low, int) and isinstance(high, int):
        if low > high:
            raise ResourceError(
                f"min_replicas {low} is above max_replicas {high}", "Swap them", field="elastic"
            )
        if isinstance(start, int) and not low <= start <= high:
            raise ResourceError(
                f"{start} is outside the elastic bounds, {low} to {high}",
                "Start within them, or leave replicas out",
                field=f"role '{group.name}', replicas",
            )
    return replace(group, replicas=start)
