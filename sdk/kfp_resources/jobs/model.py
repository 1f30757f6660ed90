"""A job as the user describes it, in Python or in a file. It is checked as it is made.

A job file is YAML or JSON whose keys are the arguments of `Job`, `Role` and the rest. An `Outline`
is a job as JSON, with a mark for each role and a slot for each other run-time value.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.files.documents import Entry, read_document
from kfp_resources.files.policy import read_growth
from kfp_resources.jobs import slots
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.blueprint import Blueprint, digest, slug
from kfp_resources.jobs.elastic.scaler import compile_pattern
from kfp_resources.jobs.shapes import as_list, as_mapping, one_of
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.spec import Duration, Elastic, PodSettings, Role
from kfp_resources.jobs.torchrun import check_resizable
from kfp_resources.jobs.writer import (
    Writer,
    as_flag,
    construct,
    mark_of,
    metadata,
    named,
    placement,
    pod_template,
    without_empty,
)
from kfp_resources.kube.api import Data
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import Formula, SizeValue
from kfp_resources.sizes.mark import Grow, TextOrChoice, check_growth
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.text import Ref, Text

_LONGEST_ROLE = 24
# How `slots.read` reads each field that is a single value.
_JOB_KINDS = {
    "retries": "count",
    "queue": "class",
    "priority_class": "class",
    "namespace": "namespace",
    "queue_timeout": "seconds",
    "ttl": "seconds",
    "runtime": "runtime",
}
_ELASTIC_KINDS = {
    "min_replicas": "bound",
    "max_replicas": "bound",
    "rdzv_backend": "rendezvous",
    "max_restarts": "count",
    "warmup": "count",
    "window": "positive",
    "margin": "ratio",
    "pending_grace": "seconds",
    "retry_after": "seconds",
    "nproc_per_node": "processes",
    "rdzv_endpoint": "endpoint",
}


@dataclass(frozen=True, eq=False)
class Job(PodSettings):
    """Workers that run together. See `PodSettings` for ``env``, ``mounts`` and the rest.

    A length of time is a number of seconds, text such as ``30m``, or a ``timedelta``.

    Attributes:
        name: The stem of the job's name in the cluster; each run adds a suffix.
        roles: The first worker of the first role has rank 0.
        retries: How many failures the job survives.
        queue: Volcano's queue on ``volcano``, and Kueue's LocalQueue elsewhere. Empty for none.
        priority_class: A WorkloadPriorityClass under Kueue, and otherwise a PriorityClass.
        namespace: By default, that of whoever submits it.
        queue_timeout: How long the job may wait for its first worker to start. It is then deleted.
        ttl: How long a finished job is kept, a minute or more. By default, as long as its run.
        on_oom: Has the job submitted again when a worker is killed for lack of memory, or ends
            with one of its ``exit_codes``, with more for each role that has a memory limit.
        runtime: For ``trainjob``, a ClusterTrainingRuntime's name or ``TrainingRuntime/NAME``.
            By default, ``torch-distributed``.

    Raises:
        ResourceError: If a literal in it is wrong.

    >>> Job("train", [Role("worker", "busybox", ["true"], memory="4 gigs")])
    Traceback (most recent call last):
    kfp_resources.errors.ResourceError: step 'train', role 'worker', memory request: ...
    """

    name: TextOrChoice
    roles: Sequence[Role]
    retries: SizeValue = 0
    _: KW_ONLY
    queue: TextOrChoice | None = None
    priority_class: TextOrChoice | None = None
    elastic: Elastic | None = None
    namespace: TextOrChoice | None = None
    queue_timeout: Duration | None = None
    ttl: Duration | None = None
    on_oom: Grow | None = None
    runtime: TextOrChoice | None = None

    def __post_init__(self) -> None:
        Outline(self).blueprint()


class Outline:
    """Checks a job's literals and sets its run-time values apart.

    Attributes:
        step: What to call the job in errors, and its step in a pipeline.
        data: The JSON.
        inputs: The name that each run-time value has in it.
    """

    def __init__(self, job: Job) -> None:
        if not isinstance(job, Job):
            raise ResourceError(f"{quote(job)} is not a Job", "Pass Job(name, roles)")
        self.step = slug(literal_part(job.name))
        writer = Writer()
        with blame(step=self.step):
            self.data = _job(writer, job)
        self.inputs: dict[Ref, str] = writer.inputs

    def blueprint(self) -> Blueprint:
        """The job with an `Unknown` for each run-time value."""
        with blame(step=self.step):
            blueprint = Blueprint.before_the_run(self.data, {})
            check_resizable(blueprint)
        return blueprint


def literal_blueprint(job: Job, policy: Policy) -> Blueprint:
    """A job that is no step of a pipeline, where the passes would apply the policy."""
    outline = Outline(job)
    for ref in outline.inputs:
        raise ResourceError(f"{ref} has a value only in a pipeline", "Write the value itself")
    for role in outline.data["roles"]:
        asked, _ = marks.load(role["sizes"][slots.MARK])
        with blame(step=outline.step, role=role["name"]):
            role["sizes"][slots.MARK] = marks.dump(asked, policy.apply(asked))
    set_default_growth(outline.data, policy)
    return outline.blueprint()


def set_default_growth(outline: Data, policy: Policy) -> None:
    """Writes the policy's ``on_oom``, which holds if the job has none and has a memory limit."""
    outline.pop("default_on_oom", None)
    if policy.on_oom:
        outline["default_on_oom"] = _growth(Writer(), policy.on_oom)


def literal_part(name: object) -> str:
    """A name without the run-time values in it."""
    if isinstance(name, Formula):
        return ""
    return "".join(part for part in Text.of(name).parts if isinstance(part, str))


def role_name(name: object) -> str:
    """What a role is called in the cluster: short, and fit for a host name.

    >>> role_name("Parameter_Server")
    'parameter-server'
    """
    if not isinstance(name, str) or not name.strip() or Text.of(name).refs:
        raise ResourceError(
            f"{quote(name)} is not a role's name", "Use literal text", field="roles"
        )
    if len(slug(name)) <= _LONGEST_ROLE:
        return slug(name)
    return f"{slug(name, _LONGEST_ROLE - 5)}-{digest(name)[:4]}"


def _job(out: Writer, job: Job) -> Data:
    name = out.value("text", "name", job.name)
    if isinstance(name, str) and not name.strip():
        raise ResourceError("the job has no name", "Give it one", field="name")
    roles = _roles(job.roles)
    shared = metadata(out, job)
    written = [_role(out, job, role) for role in roles]
    fields = out.fields(job, _JOB_KINDS)
    if job.elastic is not None:
        fields["elastic"] = _elastic(out, job.elastic, len(roles))
    if job.on_oom is not None:
        fields["on_oom"] = _growth(out, job.on_oom)
    return shared | without_empty(name=name, roles=written, **fields)


def _roles(given: object) -> Sequence[Role]:
    roles = [given] if isinstance(given, Role) else as_list(given, "roles")
    if not roles or not all(isinstance(role, Role) for role in roles):
        raise ResourceError(
            f"{quote(given)} is not a list of roles", "Give at least one Role", field="roles"
        )
    seen: dict[str, str] = {}
    for role in roles:
        if (name := role_name(role.name)) in seen:
            raise ResourceError(
                f"the roles {quote(seen[name])} and {quote(role.name)} would both be called {name}",
                "Rename one",
                field="roles",
            )
        seen[name] = role.name
    return roles


def _role(out: Writer, job: Job, role: Role) -> Data:
    name = role_name(role.name)
    with out.at(f"role '{name}'"):
        return without_empty(
            name=name,
            replicas=out.value("replicas", "replicas", role.replicas),
            template=pod_template(out, job, role),
            sizes=out.mark(name, mark_of(role)),
            placement=placement(out, job, role),
        )


def _growth(out: Writer, grow: Grow) -> Data:
    check_growth(grow)
    up_to = out.optional("limits memory", "on_oom up_to", grow.up_to)
    fields = {"factor": grow.factor, "retries": grow.retries, "up_to": up_to}
    return fields | without_empty(exit_codes=list(grow.exit_codes))


def _elastic(out: Writer, elastic: Elastic, roles: int) -> Data:
    with out.at("elastic"):
        if not isinstance(elastic, Elastic):
            raise ResourceError(f"{quote(elastic)} is not an Elastic", "Pass Elastic(min, max)")
        if roles != 1:
            raise ResourceError(f"an elastic job has one role, not {roles}", "Keep the trainers")
        data = out.fields(elastic, _ELASTIC_KINDS)
        data["rdzv_conf"] = {
            key: out.value("setting", f"rdzv_conf {key}", value)
            for key, value in named("setting", "rdzv_conf", elastic.rdzv_conf).items()
        }
        data["fixed_global_batch"] = as_flag(elastic.fixed_global_batch, "fixed_global_batch")
        data["pattern"] = out.optional("text", "pattern", _pattern_text(elastic.pattern))
        if isinstance(data["pattern"], str):
            compile_pattern(data["pattern"])
        return data


def _pattern_text(pattern: object) -> object:
    """A compiled pattern as text, with its flags inline."""
    if not isinstance(pattern, re.Pattern):
        return pattern
    flags = "".join(letter for letter in "aimsx" if pattern.flags & getattr(re, letter.upper()))
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


def read_job(path: Path, policy: Policy, namespace: str | None) -> tuple[Blueprint, str]:
    """The job in a file, and the backend that it names. `namespace` replaces the file's."""
    document = read_document(path, as_typed=True)
    try:
        with within(str(path)):
            fields = {**as_mapping(document, ""), **without_empty(namespace=namespace)}
            backend = fields.pop("backend", None) or "job"
            one_of(backend, NAMES, "backend")
            return literal_blueprint(_from_file(fields), policy), backend
    except ResourceError as error:
        error.step = None  # A file has no steps.
        raise


def _from_file(fields: Data) -> Job:
    if "apiVersion" in fields:
        raise ResourceError(
            "this is a Kubernetes manifest, not a job file", "Give the job's name and roles"
        )
    if fields.get("roles") is not None:
        fields["roles"] = [
            construct(Role, role, f"role {i}")
            for i, role in enumerate(as_list(fields["roles"], "roles"), 1)
        ]
    if fields.get("elastic") is not None:
        fields["elastic"] = construct(Elastic, fields["elastic"], "elastic")
    if fields.get("on_oom") is not None:
        fields["on_oom"] = read_growth(Entry(fields["on_oom"], "", ("on_oom",)))
    return construct(Job, fields, "")
