"""Whether Kueue could ever admit a job, or Volcano start one, were its queue empty."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice, product

from kfp_resources.jobs.backends import KUEUE, KUEUE_QUEUE, conditions, explain
from kfp_resources.plan.cluster.nodes import may_use_flavor, selector_matches
from kfp_resources.plan.cluster.quotas import Demand, Finding
from kfp_resources.plan.cluster.server import NAMESPACES, Server, Unreadable
from kfp_resources.plan.model import Severity
from kfp_resources.plan.values import Json, dig, is_unknown
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity

Quota = Fraction | float  # It is infinite where there is no limit.

_VERSIONS = (f"{KUEUE}/v1beta2", f"{KUEUE}/v1beta1")
_FEWEST_WORKERS = f"{KUEUE}/job-min-parallelism"
_MOST_ASSIGNMENTS = 10_000


def check_kueue(
    server: Server, namespace: str, metadata: Json, roles: Sequence[Demand]
) -> Iterator[Finding]:
    """What would keep a job or a pod in its LocalQueue, if it names one."""
    if not (name := dig(metadata, "labels", KUEUE_QUEUE)):
        return
    if is_unknown(name):
        yield Finding("warning", "not yet known, and so not checked: queue")
        return
    fewest = str(dig(metadata, "annotations", _FEWEST_WORKERS))
    if fewest.isdecimal():  # Kueue may admit the job with fewer workers.
        roles = [role._replace(replicas=min(role.replicas, int(fewest))) for role in roles]
    with server.attempting("the check of Kueue's queues"):
        for severity, message in _Kueue(server, namespace).obstacles(str(name), roles):
            yield Finding(severity, message, "queue")


def added_tolerations(server: Server, namespace: str, metadata: Json) -> list[Json]:
    """The tolerations that Kueue may give the pods of a job, from its queue's flavors."""
    with suppress(Unreadable):  # `check_kueue` reports it.
        if (name := dig(metadata, "labels", KUEUE_QUEUE)) and not is_unknown(name):
            return _Kueue(server, namespace).tolerations(str(name))
    return []


class _Kueue:
    """The queues of a namespace: a LocalQueue leads to a ClusterQueue, which has the quotas."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._namespace = namespace

    def obstacles(self, name: str, roles: Sequence[Demand]) -> Iterator[tuple[Severity, str]]:
        if not self._server.kind("LocalQueue", _VERSIONS):
            yield "error", f"it names the queue {name!r}, but the cluster does not have Kueue"
            return
        if not (local := self._get("LocalQueue", name)):
            yield "error", f"there is no LocalQueue {name!r} in namespace {self._namespace!r}"
            return
        yield from _stopped(local)
        target = dig(local, "spec", "clusterQueue") or ""
        if not (queue := target and self._get("ClusterQueue", target)):
            yield "error", f"LocalQueue {name!r} leads to ClusterQueue {target!r}, which is missing"
            return
        yield from _stopped(queue)
        groups = dig(queue, "spec", "resourceGroups") or []
        covered = {resource for group in groups for resource in group["coveredResources"]}
        for resource in sorted({each for role in roles for each in role.requests()} - covered):
            problem = f"it requests {resource}, for which {_title(queue)} has no quota"
            if resource in ("cpu", "memory") or resource.endswith("/gpu"):
                yield "error", problem
            elif resource != "pods":  # Sites often do leave out storage and network devices.
                yield "warning", f"{problem}. Kueue admits that only if it is set to ignore it"
        for group in groups:
            if why := self._why_no_flavor_fits(queue, group, roles):
                yield "error", f"{_title(queue)} could never admit it: {why}"
        if not self._is_open_to_namespace(queue):
            yield "error", f"{_title(queue)} does not select namespace {self._namespace!r}"

    def tolerations(self, name: str) -> list[Json]:
        target = dig(self._get("LocalQueue", name), "spec", "clusterQueue")
        groups = dig(target and self._get("ClusterQueue", target), "spec", "resourceGroups") or []
        names = [flavor["name"] for group in groups for flavor in group["flavors"]]
        flavors = [self._get("ResourceFlavor", each) for each in names]
        return [each for flavor in flavors for each in dig(flavor, "spec", "tolerations") or []]

    def _get(self, kind: str, name: str) -> Json | None:
        resource = self._server.kind(kind, _VERSIONS)
        return self._server.get(resource, name, self._namespace) if resource else None

    def _all(self, kind: str) -> Sequence[Json]:
        resource = self._server.kind(kind, _VERSIONS)
        return self._server.list(resource, self._namespace) if resource else []

    def _is_open_to_namespace(self, queue: Json) -> bool:
        selector = dig(queue, "spec", "namespaceSelector")
        if not selector:  # An empty one selects every namespace, and an absent one none.
            return selector is not None
        namespace = self._server.get(NAMESPACES, self._namespace, self._namespace)
        return selector_matches(selector, dig(namespace, "metadata", "labels") or {})

    def _why_no_flavor_fits(self, queue: Json, group: Json, roles: Sequence[Demand]) -> str:
        """Each role takes all of a group's resources from one flavor."""
        needs, choices = [], []
        for role in roles:
            asked = role.requests()
            if need := {name: asked[name] for name in group["coveredResources"] if name in asked}:
                names = [flavor["name"] for flavor in group["flavors"]]
                if not (usable := [name for name in names if self._may_use(name, role)]):
                    rule = "its node selector, affinity or tolerations"
                    return f"{rule} rule out every flavor ({', '.join(names)})"
                needs.append(need)
                choices.append(usable)
        reasons = []  # Why each way to give the roles their flavors fails.
        for assignment in islice(product(*choices), _MOST_ASSIGNMENTS):
            totals: dict[tuple[str, str], Fraction] = defaultdict(Fraction)
            for flavor, need in zip(assignment, needs, strict=True):
                for resource, amount in need.items():
                    totals[flavor, resource] += amount
            if not (reason := self._shortage(queue, totals)):
                return ""
            reasons.append(reason)
        if math.prod(map(len, choices)) > _MOST_ASSIGNMENTS:
            raise Unreadable("its roles can take the flavors in too many ways")
        return "; ".join(reason for reason, _ in Counter(reasons).most_common(3))

    def _may_use(self, flavor: str, role: Demand) -> bool:
        # A flavor that is missing makes the whole queue inactive, which its status tells.
        found = None
        with self._server.attempting("the check of Kueue's flavors"):
            found = self._get("ResourceFlavor", flavor)
        return may_use_flavor(role.spec, dig(found, "spec") or {})

    def _shortage(self, queue: Json, totals: dict[tuple[str, str], Fraction]) -> str:
        for (flavor, resource), amount in totals.items():
            most = own = _quota(queue, flavor, resource, "nominalQuota", 0)
            if amount > own and _parent(queue):
                most = own + _quota(queue, flavor, resource, "borrowingLimit", math.inf)
                if amount <= most:  # Only now is the right to list the cohort's members needed.
                    members = [*self._all("ClusterQueue"), *self._all("Cohort")]
                    most = _Cohorts(members, flavor, resource).most_for(queue)
            if amount > most:
                need, has = (format_quantity(resource, Fraction(each)) for each in (amount, most))
                has += " with all that it may borrow" if _parent(queue) else ""
                return f"it needs {resource} of {need}, and flavor {flavor!r} has {has}"
        return ""


class _Cohorts:
    """The tree of queues that lend one another a resource of one flavor."""

    def __init__(self, members: Sequence[Json], flavor: str, resource: str) -> None:
        self._members = members
        self._key = flavor, resource

    def most_for(self, member: Json, below: Sequence[str] = ()) -> Quota:
        """The most that a queue or cohort can use: what it holds, and what it may borrow."""
        own, parent = self._held(member), _parent(member)
        if not parent or parent in below:  # Kueue stops a cohort that is its own ancestor.
            return own
        implied = {"kind": "Cohort", "metadata": {"name": parent}}
        cohort = next((each for each in self._members if _title(each) == _title(implied)), implied)
        kept = own - self._lent(member)
        borrowable = _quota(member, *self._key, "borrowingLimit", math.inf)
        return min(own + borrowable, kept + self.most_for(cohort, [*below, parent]))

    def _held(self, member: Json, above: Sequence[str] = ()) -> Quota:
        """Its own quota, and what those under it lend."""
        own, name = _quota(member, *self._key, "nominalQuota", 0), member["metadata"]["name"]
        if member["kind"] != "Cohort" or name in above:
            return own
        children = [each for each in self._members if _parent(each) == name]
        return own + sum(self._lent(child, [*above, name]) for child in children)

    def _lent(self, member: Json, above: Sequence[str] = ()) -> Quota:
        return min(self._held(member, above), _quota(member, *self._key, "lendingLimit", math.inf))


def _quota(member: Json, flavor: str, resource: str, field: str, default: Quota) -> Quota:
    for group in dig(member, "spec", "resourceGroups") or []:
        for quotas in group["flavors"]:
            for quota in quotas["resources"]:
                if (quotas["name"], quota["name"]) == (flavor, resource) and field in quota:
                    return parse_quantity(quota[field]) or 0
    return default


def _parent(member: Json) -> str:
    spec = member.get("spec") or {}
    return str(spec.get("cohortName") or spec.get("cohort") or spec.get("parentName") or "")


def _title(member: Json) -> str:
    return f"{member['kind']} {member['metadata']['name']!r}"


def _stopped(queue: Json) -> Iterator[tuple[Severity, str]]:
    inactive = conditions(dict(queue), "False").get("Active")
    if (policy := dig(queue, "spec", "stopPolicy") or "None") != "None":
        yield "warning", f"{_title(queue)} admits nothing right now: its stopPolicy is {policy}"
    elif inactive and queue["kind"] == "ClusterQueue":  # A LocalQueue's status only repeats it.
        yield "warning", f"{_title(queue)} admits nothing right now: {explain(inactive)}"


def check_volcano(server: Server, job: Json, roles: Sequence[Demand]) -> Iterator[Finding]:
    """What would keep a Volcano job in its queue."""
    if not str(job.get("apiVersion")).startswith("batch.volcano.sh/") or job.get("kind") != "Job":
        return
    name = str(dig(job, "spec", "queue") or "default")
    with server.attempting("the check of Volcano's queues"):
        if not (queues := server.kind("Queue", ["scheduling.volcano.sh/v1beta1"])):
            return  # The job's dry run says that Volcano is missing.
        if not (queue := server.get(queues, name, "")):
            yield Finding("error", f"there is no Volcano queue {name!r}", "queue")
            return
        if (state := dig(queue, "status", "state") or "Open") != "Open":
            yield Finding("error", f"Volcano queue {name!r} is {state}, not Open", "queue")
        gang = dig(job, "spec", "minAvailable")
        if not (gang and isinstance(gang, int)):
            gang = sum(role.replicas for role in roles)
        for resource, text in (dig(queue, "spec", "capability") or {}).items():
            most, least = parse_quantity(text) or 0, _least_for_gang(roles, gang, resource)
            if least > most and (most or resource not in ("cpu", "memory")):  # Those take 0 as any.
                need = f"{resource} of {format_quantity(resource, least)}"
                problem = f"it needs {need} at once, and the capability is {text}"
                message = f"Volcano queue {name!r} could never start it: {problem}"
                yield Finding("error", message, "queue")


def _least_for_gang(roles: Sequence[Demand], gang: int, resource: str) -> Fraction:
    """What the smallest pods need, of which so many must start together."""
    total = Fraction(0)
    sizes = [(r._replace(replicas=1).requests().get(resource, 0), r.replicas) for r in roles]
    for size, replicas in sorted(sizes):
        taken = min(gang, replicas)
        total, gang = total + size * taken, gang - taken
    return total
