"""Kubernetes' rules for resources, and the fields that a size can go into.

In order: the names of resources and labels; quantities as the API server reads them; what a pod
counts for; what the server refuses; and `Field`, which holds a size to the rules of its place.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes.grammar import (
    BINARY,
    BYTES,
    CORES,
    COUNT,
    DECIMAL,
    MEBIBYTE,
    TOO_LARGE,
    WHOLE,
    Grammar,
    format_bytes,
    format_millis,
)
from kfp_resources.sizes.text import WHITE_SPACE

# Written for both Python's and Go's engines.
_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DOMAIN = "[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
LABEL_VALUE = f"({_NAME})?"
LABEL_KEY = f"({DOMAIN}/)?{_NAME}"
EXTENDED_RESOURCE = f"{DOMAIN}/{_NAME}"
_LONGEST_DOMAIN = 253

GPU_VENDORS = ("nvidia", "amd")
DEFAULT_GPU = "nvidia.com/gpu"
VERTEX_ACCELERATOR = re.compile("(NVIDIA|TPU)_[A-Z0-9_]+")
RESOURCE_NAME_REMEDY = (
    "Use cpu, memory, ephemeral-storage, hugepages-2Mi or a full name such as nvidia.com/gpu"
)
_STANDARD_RESOURCE = re.compile("cpu|memory|ephemeral-storage|hugepages-[0-9]+([kMGT]|[KMGT]i)?")


def gpu_resource(vendor: str) -> str:
    """The resource name for a GPU vendor.

    >>> gpu_resource("AMD"), gpu_resource("gpu.intel.com/i915")
    ('amd.com/gpu', 'gpu.intel.com/i915')
    """
    name = vendor.strip(WHITE_SPACE)
    if name.lower() in GPU_VENDORS:
        return f"{name.lower()}.com/gpu"
    if not re.fullmatch(EXTENDED_RESOURCE, name):
        remedy = "Write nvidia, amd or a full resource name such as gpu.intel.com/i915"
        if VERTEX_ACCELERATOR.fullmatch(name):
            remedy = "Give Vertex AI's name to KFP 2's set_accelerator_type, and the count to gpu="
        raise ResourceError(f"{quote(vendor)} is not a GPU vendor", remedy, field="gpu vendor")
    return name


def device_resource(name: str) -> str:
    """Likewise, but any name other than a vendor's stays as it is, such as one of Vertex AI's."""
    return gpu_resource(name) if name.lower() in GPU_VENDORS else name


def is_label_key(key: str) -> bool:
    return len(key.partition("/")[0]) <= _LONGEST_DOMAIN and bool(re.fullmatch(LABEL_KEY, key))


def is_label_value(value: str) -> bool:
    return bool(re.fullmatch(LABEL_VALUE, value))


def is_extended_resource(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def resource_name_problem(name: str) -> str | None:
    """Why a container cannot ask for a resource of this name, if it cannot."""
    if "/" not in name:
        valid = bool(_STANDARD_RESOURCE.fullmatch(name))
    elif is_extended_resource(name):
        # Quotas put "requests." in front, and the result must be a name too.
        valid = not name.startswith("requests.") and is_label_key(f"requests.{name}")
    else:
        valid = is_label_key(name)
    return None if valid else f"{quote(name)} is not a resource name"


_FRACTIONS = {suffix: Fraction(1, 1000**i) for i, suffix in enumerate(["", "m", "u", "n"])}
_SUFFIXES: dict[str, int | Fraction] = {**_FRACTIONS, **BINARY, **DECIMAL}
_WHOLE_UNITS = {"": 1, **BINARY, **DECIMAL}
_QUANTITY = re.compile(
    r"([-+]?)([0-9]{0,40})(?:[.]([0-9]{0,40}))?(?:[eE]([-+]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)
_LARGEST_BINARY = 2**63 - 1


def parse_quantity(value: object) -> Fraction | None:
    """Reads a quantity as the API server does; None if it would refuse the spelling.

    The server is laxer than our grammar in places: it reads ``Gi`` and ``.`` as zero.

    >>> parse_quantity("1.5k"), parse_quantity("1K")
    (Fraction(1500, 1), None)
    """
    return Fraction(0) if value is None else _parse_quantity(str(value).strip(" "))


@lru_cache(maxsize=2**16)
def _parse_quantity(text: str) -> Fraction | None:
    match = _QUANTITY.fullmatch(text)
    if not text or not match:
        return None
    sign, whole, fraction, exponent, suffix = match.groups()
    if not whole and not fraction and (suffix in ("Pi", "Ei") or int(exponent or 0) < -9):
        return None  # These leave the server's fast path, and its other parser wants digits.
    if text == whole + (suffix or "") and (unit := _WHOLE_UNITS.get(suffix)):
        amount = Fraction(int(whole or 0) * unit)  # As most are. It spares a plan much arithmetic.
        return min(amount, Fraction(_LARGEST_BINARY)) if suffix in BINARY else amount
    amount = Fraction(f"0{whole}.{fraction or 0}")
    amount *= Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix]
    if suffix in BINARY:
        amount = min(amount, Fraction(_LARGEST_BINARY))
    amount = Fraction(math.ceil(amount * 1000), 1000)  # Pods are stored to the thousandth.
    return -amount if sign == "-" else amount


def format_quantity(resource: str, amount: Fraction) -> str:
    """Spells an amount of a resource for people and for Kubernetes."""
    if amount.denominator == 1 and re.search("memory|storage|hugepages", resource):
        return format_bytes(int(amount))
    return format_millis(math.ceil(amount * 1000))


def pod_totals(spec: Mapping[str, Any], section: str = "requests") -> dict[str, Fraction]:
    """What a pod counts for with the scheduler and with a quota.

    That is the pod's own ``resources`` where it has them, else the most that its containers take
    at one time, plus its ``overhead``. A limit with no request counts as the request. Values that
    are not quantities are left out.
    """
    own = spec.get("resources") or {}
    totals = _amounts(own.get("limits")) | _most_of_containers(spec, section)
    totals |= _amounts(own.get(section))
    for resource, amount in _amounts(spec.get("overhead")).items():
        if section == "requests" or totals.get(resource):  # What has no limit gains none.
            totals[resource] = totals.get(resource, 0) + amount
    return totals


def _most_of_containers(spec: Mapping[str, Any], section: str) -> dict[str, Fraction]:
    """Init containers run in turn, but one that restarts is a sidecar and stays to the end."""
    most: dict[str, Fraction] = {}
    staying: dict[str, Fraction] = {}
    for kind in ("initContainers", "containers"):
        for container in spec.get(kind) or []:
            sizes = container.get("resources") or {}
            given = {**(sizes.get("limits") or {}), **(sizes.get(section) or {})}
            for resource, amount in _amounts(given).items():
                at_once = staying.get(resource, 0) + amount
                most[resource] = max(most.get(resource, at_once), at_once)
                if kind == "containers" or container.get("restartPolicy") == "Always":
                    staying[resource] = at_once
    return most


def _amounts(sizes: Mapping[str, object] | None) -> dict[str, Fraction]:
    parsed = {resource: parse_quantity(value) for resource, value in (sizes or {}).items()}
    return {resource: amount for resource, amount in parsed.items() if amount is not None}


def resource_errors(
    resources: Mapping[str, Any], container: str = "main"
) -> Iterator[ResourceError]:
    """Every reason why the API server would refuse a container's ``resources``."""
    of = "" if container == "main" else f" of {container}"
    requests, limits = resources.get("requests") or {}, resources.get("limits") or {}
    for noun, section in (("request", requests), ("limit", limits)):
        for resource, value in section.items():
            if error := _value_error(resource, value):
                error.field = f"{resource} {noun}{of}"
                yield error
    for resource, request in requests.items():
        if error := pair_error(resource, request, limits.get(resource)):
            error.field = f"{resource} request{of}"
            yield error
    asked = {*requests, *limits}
    if not asked & {"cpu", "memory"} and any(name.startswith("hugepages-") for name in asked):
        yield ResourceError(
            "huge pages need a CPU or memory size beside them", "Add one", field=f"hugepages{of}"
        )


def pair_error(resource: str, request: object, limit: object) -> ResourceError | None:
    """Why a request does not go with its limit (None for no limit), if it does not."""
    must_be_equal = is_extended_resource(resource) or resource.startswith("hugepages-")
    if limit is None:
        problem = f"the request {request} has no limit, which this resource needs"
        return ResourceError(problem, "Set the limit to the same") if must_be_equal else None
    low, high = parse_quantity(request), parse_quantity(limit)
    if low is None or high is None:
        return None
    if must_be_equal and low != high:
        problem = f"the request {request} differs from the limit {limit}"
        return ResourceError(problem, "Make them equal: this resource cannot be overcommitted")
    if low > high:
        problem = f"the request {request} is above the limit {limit}"
        return ResourceError(problem, "Lower the request or raise the limit")
    return None


def _value_error(resource: str, value: object) -> ResourceError | None:
    if problem := resource_name_problem(resource):
        return ResourceError(problem, RESOURCE_NAME_REMEDY)
    amount = parse_quantity(value)
    if amount is None:
        return ResourceError(
            f"{quote(value)} is not a Kubernetes quantity", "Write one such as 2, 250m or 4Gi"
        )
    if amount < 0:
        return ResourceError(f"{quote(value)} is negative", "Use a positive size")
    if is_extended_resource(resource) and amount.denominator != 1:
        return ResourceError(f"{quote(value)} is not whole", "Devices come in whole numbers")
    if resource.startswith("hugepages-"):
        page = resource.removeprefix("hugepages-")
        page_size = parse_quantity(page)
        if not page_size or math.ceil(amount) % page_size:
            return ResourceError(
                f"{quote(value)} is not a whole number of pages", f"Use a multiple of {page}"
            )
    return None


EXACT_BELOW = 2**53  # The engines compute in doubles, which hold every whole number below this.
_LARGEST_INT32 = 2**31 - 1

_BYTE_RESOURCES = re.compile("memory|storage|ephemeral-storage|hugepages-.*")
_DEVICE_RESOURCES = re.compile(".*/(gpu|tpu|mig-.*)")


@dataclass(frozen=True)
class Field:
    """A place for a size. Amounts are whole *steps*: bytes, millicores or pieces.

    Attributes:
        label: Its name in messages, such as ``memory limit``.
        grammar: The spellings it takes.
        least: The smallest amount. Kubernetes reads a limit of 0 as no limit, so limits have 1.
        most: The largest amount.
        least_computed: The smallest amount above 0 that a formula may give.
        ceiling: What a policy lowers any larger amount to.
        refusal: What to say of an amount above `most`.
        in_digits: Whether it is spelled as a whole number with no unit, for an ``int`` input.
    """

    label: str
    grammar: Grammar
    least: int = 1
    most: int = TOO_LARGE - 1024  # The largest double below it.
    least_computed: int = 1
    ceiling: int | None = None
    refusal: str = "is too large"
    in_digits: bool = False

    @property
    def steps_per_unit(self) -> int:
        return 1000 if self.grammar is CORES and not self.in_digits else 1

    @property
    def whole(self) -> bool:
        """Whether a typed fraction is refused rather than rounded up."""
        return self.grammar in (WHOLE, COUNT) or (self.in_digits and self.grammar is not BYTES)

    @property
    def most_computed(self) -> int:
        return min(self.most, EXACT_BELOW - 1)

    def read(self, typed: str, default_unit: str = "") -> int:
        """The amount that a whole value means.

        >>> resource_field("cpu", "limits").read("0.25")
        250
        """
        amount, unit = self.grammar.read(typed, default_unit)
        if self.grammar is BYTES and not unit and 0 < amount < MEBIBYTE:
            number = typed.strip()
            raise ResourceError(
                f"{quote(typed)} has no unit, so it means {number} bytes",
                f"You probably meant {number}Gi or {number}Mi",
            )
        if self.whole and amount.denominator != 1:
            raise ResourceError(f"{quote(typed)} is not whole", f"Write {self.grammar.example}")
        steps = math.ceil(float(amount * self.steps_per_unit))
        return self._within(steps, self.most, lambda: quote(typed))

    def round_up(self, amount: Fraction, show: Callable[[], str]) -> int:
        """The amount that a formula's exact result means. `show` spells the formula, for errors."""
        if amount < 0:
            raise ResourceError(f"{show()} is negative", "Give it a floor with .clamp(low, high)")
        steps = math.ceil(amount * self.steps_per_unit)
        if 0 < steps < self.least_computed:
            raise ResourceError(
                f"{show()} comes to only {steps} bytes",
                "Say what a bare number means, as in quantity(n, unit='Gi'), or clamp the result",
            )
        return self._within(steps, self.most_computed, show)

    def format(self, steps: int) -> str:
        """Spells an amount as Kubernetes does."""
        if self.in_digits:
            return str(steps)
        if self.grammar is BYTES:
            return format_bytes(steps)
        return format_millis(steps) if self.grammar is CORES else str(steps)

    def _within(self, steps: int, most: int, show: Callable[[], str]) -> int:
        if steps > most:
            remedy = f"Keep it to {self.format(most)} or less"
            raise ResourceError(f"{show()} {self.refusal}", remedy)
        if steps == 0 and self.least and not self.whole:
            raise ResourceError(
                f"{show()} is zero, which Kubernetes reads as no limit",
                f"Write {self.grammar.example}, or leave the limit out",
            )
        if steps < self.least:
            raise ResourceError(f"{show()} is too small", f"Use {self.format(self.least)} or more")
        return steps


@lru_cache(maxsize=1024)
def resource_field(resource: str, section: str, container: str = "main") -> Field:
    """The field for ``resources.<section>.<resource>``; `section` is requests or limits."""
    label = f"{resource} {section.removesuffix('s')}"
    if container != "main":
        label += f" of {container}"
    least = int(section == "limits")
    if resource == "cpu":
        return Field(label, CORES, least)
    if resource == "memory":
        return Field(label, BYTES, least, least_computed=MEBIBYTE)
    if _BYTE_RESOURCES.fullmatch(resource):
        return Field(label, BYTES, 0 if resource.startswith("hugepages-") else least)
    if problem := resource_name_problem(resource):
        raise ResourceError(problem, RESOURCE_NAME_REMEDY, field=label)
    return Field(label, WHOLE if _DEVICE_RESOURCES.fullmatch(resource) else COUNT, 0)


def under_ceiling(field: Field, resource: str, ceiling: int | None) -> Field:
    """A resource's field under a policy: CPU, memory and storage are lowered, the rest refused."""
    if ceiling is None:
        return field
    if resource in ("cpu", "memory", "ephemeral-storage"):
        return replace(field, ceiling=ceiling)
    return replace(field, most=ceiling, refusal="is above the policy's ceiling")


def volume_field(volume: str) -> Field:
    """The field for an emptyDir's size."""
    return Field(f"size limit of volume {volume}", BYTES)


def whole_field(label: str, least: int = 0) -> Field:
    """A field for a count or a number of seconds."""
    return Field(label, WHOLE, least, _LARGEST_INT32)
