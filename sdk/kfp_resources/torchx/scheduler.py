"""``kueue_job``, a TorchX scheduler that submits apps to Kueue and reports in TorchX's terms."""

from __future__ import annotations

import builtins
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import datetime, timezone
from functools import cached_property
from typing import Any, Dict, List  # noqa: UP035 (TorchX 0.7 knows an option's type only by these)

from torchx import specs
from torchx.runner import config
from torchx.schedulers.api import (
    DescribeAppResponse,
    ListAppResponse,
    Scheduler,
    Stream,
    filter_regex,
)

from kfp_resources.errors import JobWarning, ResourceError, quote
from kfp_resources.files.policy import read_policy
from kfp_resources.jobs import client
from kfp_resources.jobs.backends import JOB_LABEL, KUEUE, KUEUE_QUEUE, ROLE_LABEL, Backend
from kfp_resources.jobs.blueprint import slug
from kfp_resources.jobs.handle import JobHandle
from kfp_resources.jobs.model import literal_blueprint
from kfp_resources.jobs.slots import read
from kfp_resources.jobs.status import Status
from kfp_resources.jobs.torchrun import warnings_for
from kfp_resources.kube import connect
from kfp_resources.kube.api import Api, Data
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.torchx.apps import APP_NAME, ROLE_NAME, checking, job_from_app, label_value
from kfp_resources.torchx.commands import nodes_of

NAME = "kueue_job"

_BACKENDS = ("job", "jobset")
_OURS = f"{APP_NAME},{KUEUE_QUEUE}"
_PAIRS, _WORDS = Dict[str, str], List[str]  # noqa: UP006
# The type and the help of each option that may be left out.
_OPTIONS = {
    "namespace": (str, "by default, that of the kubeconfig's context"),
    "priority_class": (str, "the name of a WorkloadPriorityClass"),
    "service_account": (str, "the pods' service account"),
    "annotations": (_PAIRS, "for the job and its pods, as key:value;key:value"),
    "node_selector": (_PAIRS, "the nodes' labels, as key:value;key:value"),
    "tolerations": (_WORDS, "the taints to tolerate, each as key, key:effect or key:value:effect"),
}

# For the states of a job and the phases of a pod. TorchX has no state for a suspended job.
_STATES = {
    "Queued": specs.AppState.PENDING,
    "Pending": specs.AppState.PENDING,
    "Running": specs.AppState.RUNNING,
    "Succeeded": specs.AppState.SUCCEEDED,
    "Failed": specs.AppState.FAILED,
    "Terminating": specs.AppState.CANCELLED,
}


class KueueJobScheduler(Scheduler):  # type: ignore[misc]
    """Runs an app of one role as an Indexed Job, and one of several roles as a JobSet.

    An app's ID is ``namespace:name``. The cluster is the one that kubectl would use.
    """

    def __init__(self, session_name: str) -> None:
        super().__init__(NAME, session_name)

    def schedule(self, dryrun_info: specs.AppDryRunInfo) -> str:
        request: client.Submission = dryrun_info.request
        return _app_id(request.create(self._api))

    def describe(self, app_id: str) -> DescribeAppResponse | None:
        handle = self._find(app_id)
        status = handle and handle.status()
        if not handle or not status or status.state == "Deleted":
            return None
        return _describe(app_id, handle.backend, status)

    def list(self, cfg: Mapping[str, Any] | None = None) -> builtins.list[ListAppResponse]:
        settings = dict(cfg or {})
        config.apply(NAME, settings)  # TorchX 0.7 does not read .torchxconfig for a list.
        handles = client.list_jobs(self._in(settings.get("namespace")), _BACKENDS, _OURS)
        entries = []
        for handle in handles:
            status = handle.status()
            if status.manifest:  # It may have been deleted since it was listed.
                entries.append(_list_entry(_app_id(handle), status))
        return entries

    def log_iter(
        self,
        app_id: str,
        role_name: str,
        k: int = 0,
        regex: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        should_tail: bool = False,
        streams: Stream | None = None,
    ) -> Iterable[str]:
        if streams not in (None, Stream.COMBINED):
            raise ResourceError("Kubernetes keeps stdout and stderr as one log", "Use 'combined'")
        if until is not None:
            raise ResourceError("Kubernetes cannot end a log at a given time", "Leave until out")
        if not (handle := self._find(app_id)):
            raise ResourceError(f"there is no app {quote(app_id)}", f"See `torchx list -s {NAME}`")
        role = _cluster_role(handle.backend, handle.manifest(), role_name, k)
        start = f"{since.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}" if since else ""
        log = client.read_logs(
            handle, lambda w: w.label == f"{role}-{k}", start, follow=should_tail
        )
        lines = (f"{line}\n" for _, line in log)
        return filter_regex(regex, lines) if regex else lines

    def _run_opts(self) -> specs.runopts:
        options = specs.runopts()
        options.add("local_queue", type_=str, required=True, help="Kueue's LocalQueue")
        for name, (kind, text) in _OPTIONS.items():
            options.add(name, type_=kind, help=text)
        return options

    def _validate(self, app: specs.AppDef, scheduler: str, cfg: object = None) -> None:
        """TorchX would insist on resources, which Kubernetes does not. The dry run checks all."""

    def _submit_dryrun(self, app: specs.AppDef, cfg: Mapping[str, Any]) -> specs.AppDryRunInfo:
        if not cfg["local_queue"].strip():
            raise ResourceError("it is empty", "Name a LocalQueue", field="local_queue")
        with checking(app):
            annotations = _partial_admission(app)
        job = job_from_app(
            app,
            queue=cfg["local_queue"],
            annotations=annotations | (cfg.get("annotations") or {}),
            node_selector=cfg.get("node_selector"),
            tolerations=[_toleration(each) for each in cfg.get("tolerations") or []],
            elastic=None,
            **{key: cfg.get(key) for key in ("namespace", "priority_class", "service_account")},
        )
        backend = "job" if len(app.roles) == 1 else "jobset"
        blueprint = literal_blueprint(job, read_policy(None))
        for warning in warnings_for(blueprint):
            warnings.warn(warning, JobWarning, stacklevel=2)
        return specs.AppDryRunInfo(client.Submission.of(blueprint, backend), str)

    def _cancel_existing(self, app_id: str) -> None:
        if handle := self._find(app_id):
            handle.delete()

    @cached_property
    def _api(self) -> Api:
        return connect()

    def _in(self, namespace: str | None) -> Api:
        checked = read("namespace", quantity(namespace or ""), {})
        return self._api.in_namespace(checked)

    def _find(self, app_id: str) -> JobHandle | None:
        namespace, _, name = app_id.rpartition(":")
        found = client.list_jobs(
            self._in(namespace), _BACKENDS, f"{_OURS},{JOB_LABEL}={slug(name)}"
        )
        return next(
            (JobHandle(job.api, job.backend, name) for job in found if job.name == name), None
        )


def create_scheduler(session_name: str, **kwargs: object) -> KueueJobScheduler:
    """The entry point. TorchX passes every ``TORCHX_*`` variable to every scheduler's."""
    return KueueJobScheduler(session_name)


def _app_id(handle: JobHandle) -> str:
    return f"{handle.api.namespace}:{handle.name}"


def _toleration(taint: str) -> Data:
    """As kubectl writes a taint, but a colon may stand for the ``=``, at which TorchX splits."""
    if not (match := re.fullmatch("([^:=]+)(?:=([^:]*)|:([^:]*)(?=:))?(?::([^:]*))?", taint)):
        remedy = "Write key, key:effect or key:value:effect"
        raise ResourceError(f"{quote(taint)} is not a taint", remedy, field="tolerations")
    key, value, effect = match[1], match[2] or match[3], match[4]
    operator = "Equal" if value else "Exists"
    return {"key": key, "operator": operator, "value": value, "effect": effect}


def _partial_admission(app: specs.AppDef) -> dict[str, str]:
    """The annotations that let Kueue start an app with as few as its ``min_replicas``."""
    bounds = [nodes_of(role) for role in app.roles]
    if all(nodes.fewest is None for nodes in bounds):
        return {}
    if len(bounds) > 1:
        raise ResourceError(
            "Kueue admits an app of several roles only as a whole",
            "Leave it out",
            field="min_replicas",
        )
    return {
        f"{KUEUE}/job-min-parallelism": str(bounds[0].fewest),
        f"{KUEUE}/job-completions-equal-parallelism": "true",
    }


def _describe(app_id: str, backend: Backend, status: Status) -> DescribeAppResponse:
    """What ``torchx status`` and ``torchx describe`` show."""
    roles = backend.templates(status.manifest)
    counters = status.manifest.get("status", {})
    retries = min(counters.get("failed", 0), status.manifest["spec"].get("backoffLimit", 0))
    return DescribeAppResponse(
        app_id=app_id,
        state=_STATES[status.state],
        num_restarts=counters.get("restarts", retries),
        msg=_message(status),
        roles=[_role(int(count), template) for count, template in roles],
        roles_statuses=[_role_status(status, int(count), template) for count, template in roles],
    )


def _list_entry(app_id: str, status: Status) -> ListAppResponse:
    """A line of ``torchx list``."""
    entry = ListAppResponse(app_id=app_id, state=_STATES[status.state])
    if "name" in (field.name for field in fields(entry)):  # TorchX 0.7 lists no names.
        entry.name = status.manifest["metadata"]["labels"][APP_NAME]
    return entry


def _cluster_role(backend: Backend, manifest: Data, role: str, index: int) -> str:
    """What the cluster calls a role, after checking that the role has such a replica."""
    choices = []
    for count, template in backend.templates(manifest):
        labels = template["metadata"]["labels"]
        if label_value(role) in (labels[ROLE_NAME], labels[ROLE_LABEL]) and 0 <= index < int(count):
            return str(labels[ROLE_LABEL])
        choices.append(f"{labels[ROLE_NAME]} (0 to {int(count) - 1})")
    remedy = f"Use {', '.join(choices)}"
    raise ResourceError(f"the app has no replica {index} of {quote(role)}", remedy)


def _message(status: Status) -> str:
    if status.state == "Queued":
        return f"Suspended: {status.reason}"
    if status.state == "Failed":
        return "; ".join([status.reason, *map(str, status.failures[:1])])
    if status.is_final:
        return status.state
    queue = status.manifest["metadata"]["labels"][KUEUE_QUEUE]
    return "; ".join(filter(None, [f"Resumed: admitted from the queue '{queue}'", status.reason]))


def _role(count: int, template: Data) -> specs.Role:
    container = template["spec"]["containers"][0]
    limits = container.get("resources", {}).get("limits", {})
    cpu, gpu, memory = (
        parse_quantity(limits.get(name, "0")) or 0 for name in ("cpu", "nvidia.com/gpu", "memory")
    )
    entrypoint, *args = container.get("command") or [specs.api.MISSING]
    return specs.Role(
        name=template["metadata"]["labels"][ROLE_NAME],
        image=container["image"],
        entrypoint=entrypoint,
        args=[*args, *container.get("args", [])],
        num_replicas=count,
        resource=specs.Resource(math.ceil(cpu), int(gpu), math.ceil(memory / 2**20)),
    )


def _role_status(status: Status, count: int, template: Data) -> specs.RoleStatus:
    labels = template["metadata"]["labels"]
    newest = {w.index: w for w in status.workers if w.role == labels[ROLE_LABEL]}
    replicas = []
    for index in range(count):
        if worker := newest.get(index):
            state = _STATES.get(worker.phase, specs.AppState.UNKNOWN)
            spec = worker.pod["spec"]
            host = ".".join(filter(None, [spec.get("hostname"), spec.get("subdomain")]))
            replicas.append(specs.ReplicaStatus(index, state, labels[ROLE_NAME], host))
        elif not status.is_final:
            replicas.append(specs.ReplicaStatus(index, _STATES["Pending"], labels[ROLE_NAME], ""))
    return specs.RoleStatus(labels[ROLE_NAME], replicas)
