"""A job with its values filled in: what a backend turns into manifests."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.slots import MAX_REPLICAS, Unknown, UnknownSum, Values, fill, within
from kfp_resources.kube.api import Data
from kfp_resources.sizing.rules import pair_error, parse_quantity, resource_errors

Count = int | Unknown

# A host name has 63 characters. JobSet adds the most to a job's: -<role>-0-99999-abcde.
_LONGEST_NAME_AND_ROLE = 48
_SHORTEST_TTL = 60  # Any sooner, and the job could be gone before its end is seen.


@dataclass(frozen=True)
class WorkerGroup:
    """The workers of one role, and their pod template."""

    name: str
    replicas: Count
    template: Data


@dataclass(frozen=True)
class Blueprint:
    """See `Job`. `groups` leaves out roles with no workers, and `elastic` has `Elastic`'s keys."""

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

    @classmethod
    def of(
        cls, outline: Data, values: Values, unknown: Callable[[list[str]], str] | None = None
    ) -> Blueprint:
        """Fills in an outline (see `slots.fill`) and checks its fields against one another."""
        data = fill(outline, values, unknown)
        groups = [WorkerGroup(**role) for role in data.pop("roles")]
        for group in groups:
            with within(f"role '{group.name}'"):
                _check_resources(group.template["spec"])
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
        return cls(groups=[group for group in groups if group.replicas != 0], **data)

    @property
    def workers(self) -> Count:
        return total(group.replicas for group in self.groups)

    def unique_name(self, seed: str) -> str:
        """A name that differs for each `seed`, and leaves room for any role and index."""
        longest_role = max(len("worker"), *(len(group.name) for group in self.groups))
        suffix = "-" + digest(seed)[:8]
        return slug(self.name, _LONGEST_NAME_AND_ROLE - longest_role - len(suffix)) + suffix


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


def _check_resources(spec: Data) -> None:
    asked = spec["containers"][0]["resources"]
    known = {
        section: {
            k: v
            for k, v in sizes.items()
            if not isinstance(k, Unknown) and not isinstance(v, Unknown)
        }
        for section, sizes in asked.items()
    }
    if known == asked:
        for error in resource_errors(known):
            raise error
    for resource, limit in known.get("limits", {}).items():  # These hold whatever the rest is.
        request = known.get("requests", {}).get(resource, limit)
        if mismatch := pair_error(resource, request, limit):
            mismatch.field = f"{resource} request"
            raise mismatch
    memory = known.get("limits", {}).get("memory")
    for volume in spec.get("volumes", []):
        shm = volume.get("emptyDir", {}).get("sizeLimit")
        if memory and (parse_quantity(shm) or 0) > (parse_quantity(memory) or 0):
            raise ResourceError(
                f"{quote(shm)} is above the memory limit {memory}, which it counts towards",
                "Lower it or raise the limit",
                field="shm",
            )


def _starting_group(group: WorkerGroup, elastic: Data) -> WorkerGroup:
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
    return WorkerGroup(group.name, start, group.template)
