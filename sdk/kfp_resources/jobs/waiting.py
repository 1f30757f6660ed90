"""Finds out why a job is not running."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from kfp_resources.errors import Forbidden, NotFound, NotInstalled, ResourceError
from kfp_resources.jobs.backends.base import KUEUE, KUEUE_QUEUE, Backend, conditions, explain
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.kube.api import EVENTS, Api, Data, Resource, Verb

LOCAL_QUEUES = Resource(f"{KUEUE}/v1beta2", "LocalQueue", "localqueues", "Kueue")
WORKLOADS = Resource(f"{KUEUE}/v1beta2", "Workload", "workloads", "Kueue")
POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", "Volcano")
_VOLCANO_QUEUES = Resource(POD_GROUPS.api_version, "Queue", "queues", "Volcano", False)


def check_queue(api: Api, backend: Backend, job: Blueprint) -> None:
    """Refuses a queue that is not there, in which the job would wait for ever."""
    try:
        if job.queue and backend.uses_kueue:
            _from_kueue(api, "get", LOCAL_QUEUES, job.queue)
        elif job.queue:
            # No Role can grant this. Without it, Volcano's webhook is what names the queue.
            with suppress(Forbidden, NotInstalled):
                api.call("get", _VOLCANO_QUEUES, job.queue)
    except NotFound:
        missing = f"LocalQueue '{job.queue}' in the namespace {api.namespace}"
        if not backend.uses_kueue:
            missing = f"Volcano queue '{job.queue}'"
        raise ResourceError(
            f"there is no {missing}", "Create it or name another", field="queue"
        ) from None


def kueue_status(api: Api, backend: Backend, manifest: Data) -> Status:
    """What Kueue says of a suspended job."""
    labels = manifest["metadata"]["labels"]
    place = f"in the queue '{labels[KUEUE_QUEUE]}'"
    selector = f"{KUEUE}/job-uid={manifest['metadata']['uid']}"
    workloads = _from_kueue(api, "list", WORKLOADS, labelSelector=selector)["items"]
    for workload in workloads:
        held, lacking = conditions(workload), conditions(workload, "False")
        if "Finished" in held:
            continue  # Replaced by another, as when an elastic job grows.
        if workload["spec"].get("active") is False:
            why = explain(held.get("Evicted", {}))
            return Status("Failed", f"Kueue has deactivated it. {why}".strip(". "))
        reasons = [f"evicted ({explain(held['Evicted'])})"] if "Evicted" in held else []
        if "QuotaReserved" in lacking:
            reasons.append(lacking["QuotaReserved"]["message"])
        return Status("Queued", "; ".join([place, *reasons]))
    if priority := labels.get(f"{KUEUE}/priority-class"):
        place += f", with the WorkloadPriorityClass '{priority}'"
    return Status(
        "Queued",
        f"{place}; Kueue has made no Workload for it yet. If it makes none, add"
        f" {backend.kueue_integration} to integrations.frameworks in Kueue's configuration",
    )


def pending_status(api: Api, backend: Backend, manifest: Data, workers: Sequence[Worker]) -> Status:
    """What the pods, Volcano or the events say of a job that lacks workers."""
    pending = [worker for worker in workers if worker.phase == "Pending"]
    for worker in pending:
        if why := worker.why_pending():
            return Status("Pending", f"{worker.label}: {why}")
    name, uid = manifest["metadata"]["name"], manifest["metadata"]["uid"]
    if not workers and not backend.uses_kueue:
        with suppress(NotFound):
            group = api.call("get", POD_GROUPS, f"{name}-{uid}")
            if group.get("status", {}).get("phase", "Pending") == "Pending":
                place = f"in the queue '{manifest['spec']['queue']}'"
                why = _latest_event(api, [f"{name}-{uid}"], "reason=Unschedulable")
                return Status("Queued", "; ".join(filter(None, [place, why])))
    subjects = [pending[0].name] if pending else [name, *backend.children(manifest)]
    why = _latest_event(api, subjects, "type=Warning")
    return Status("Pending", why or "its workers are starting")


def _latest_event(api: Api, subjects: Sequence[str], selector: str) -> str:
    """About the objects of these names: quotas, mounts and the like."""
    events = [
        event
        for name in subjects
        for event in api.items(EVENTS, fieldSelector=f"involvedObject.name={name},{selector}")
    ]
    return explain(max(events, key=lambda event: event.get("lastTimestamp") or "", default={}))


def _from_kueue(api: Api, verb: Verb, resource: Resource, name: str = "", **query: str) -> Data:
    try:
        return api.call(verb, resource, name, **query)
    except NotInstalled:  # Before 0.15.
        return api.call(verb, resource._replace(api_version=f"{KUEUE}/v1beta1"), name, **query)
