"""A job as the user describes it, in Python or in a file. It is checked as it is made.

A job file is YAML or JSON whose keys are the arguments of `Job`, `Role` and the rest. An `Outline`
is a job as JSON, with a mark for each role and a slot for each other run-time value.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.files.documents import read_document
from kfp_resources.jobs import slots
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.blueprint import Blueprint, digest, slug
from kfp_resources.jobs.elastic.scaler import compile_pattern
from kfp_resources.jobs.shapes import as_list, as_mapping, one_of
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.spec import Duration, Elastic, PodSettings, Role
from kfp_resources.jobs.writer import (
    Writer,
    as_flag,
    construct,
    mark_of,
    metadata,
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

_DECIMAL = "[0-9]{1,9}([.][0-9]+)?"


_LONGEST_ROLE = 24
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
            return Blueprint.before_the_run(self.data, {})

    def require_literals(self) -> None:
        """Refuses any run-time value, for a job that is no step of a pipeline."""
        for ref in self.inputs:
            raise ResourceError(f"{ref} has a value only in a pipeline", "Write the value itself")

    def apply(self, policy: Policy) -> None:
        """Gives each role what the policy does. In a pipeline, the passes do this."""
        for role in self.data["roles"]:
            asked, _ = marks.load(role["sizes"][slots.MARK])
            with blame(step=self.step, role=role["name"]):
                role["sizes"][slots.MARK] = marks.dump(asked, policy.apply(asked))
        set_default_growth(self.data, policy)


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
    return shared | without_empty(
        name=name,
        roles=written,
        retries=out.value("count", "retries", job.retries),
        queue=out.optional("class", "queue", job.queue),
        priority_class=out.optional("class", "priority_class", job.priority_class),
        namespace=out.optional("namespace", "namespace", job.namespace),
        queue_timeout=out.optional("seconds", "queue_timeout", job.queue_timeout),
        ttl=out.optional("seconds", "ttl", job.ttl),
        elastic=None if job.elastic is None else _elastic(out, job.elastic, len(roles)),
        on_oom=None if job.on_oom is None else _growth(out, job.on_oom),
        runtime=out.optional("runtime", "runtime", job.runtime),
    )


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
        if job.elastic is not None:
            _check_torchrun([*as_list(role.command, "command"), *as_list(role.args, "args")])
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


def _check_torchrun(words: Sequence[object]) -> None:
    """A flag beats the variables through which torchrun learns the bounds."""
    line = " ".join(word for word in words if isinstance(word, str))
    if "torchrun" in line and (flag := re.search(r"--standalone|--nnodes[= ][0-9]+(?= )", line)):
        raise ResourceError(
            f"{quote(flag[0])} fixes the size of an elastic job", "Leave it out", field="command"
        )


def _elastic(out: Writer, elastic: Elastic, roles: int) -> Data:
    with out.at("elastic"):
        if not isinstance(elastic, Elastic):
            raise ResourceError(f"{quote(elastic)} is not an Elastic", "Pass Elastic(min, max)")
        if roles != 1:
            raise ResourceError(f"an elastic job has one role, not {roles}", "Keep the trainers")
        data: Data = {
            name: out.value(kind, name, getattr(elastic, name))
            for name, kind in _ELASTIC_KINDS.items()
        }
        data["nproc_per_node"] = out.optional("processes", "nproc_per_node", elastic.nproc_per_node)
        data["rdzv_endpoint"] = out.optional("endpoint", "rdzv_endpoint", elastic.rdzv_endpoint)
        data["rdzv_conf"] = {
            key: out.value("setting", f"rdzv_conf {key}", value)
            for key, value in as_mapping(elastic.rdzv_conf, "rdzv_conf").items()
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


def read_job(path: Path, namespace: str | None = None) -> tuple[Job, str | None]:
    """Returns the job and the backend that the file names under ``backend``, if it names one.

    Args:
        namespace: Replaces the file's.
    """
    document = read_document(path, as_typed=True)
    with in_file(path):
        return _from_file({**as_mapping(document, ""), **without_empty(namespace=namespace)})


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Names the file in any error raised inside."""
    try:
        with within(str(path)):
            yield
    except ResourceError as error:
        error.step = None  # A file has no steps.
        raise


def _from_file(fields: Data) -> tuple[Job, str | None]:
    if "apiVersion" in fields:
        raise ResourceError(
            "this is a Kubernetes manifest, not a job file", "Give the job's name and roles"
        )
    backend = fields.pop("backend", None)
    if backend is not None:
        one_of(backend, NAMES, "backend")
    if fields.get("roles") is not None:
        fields["roles"] = [
            construct(Role, role, f"role {i}")
            for i, role in enumerate(as_list(fields["roles"], "roles"), 1)
        ]
    if fields.get("elastic") is not None:
        fields["elastic"] = construct(Elastic, fields["elastic"], "elastic")
    if fields.get("on_oom") is not None:
        fields["on_oom"] = _growth_from_file(fields["on_oom"])
    job = construct(Job, fields, "")
    Outline(job).require_literals()  # Refuses a placeholder, such as {{workflow.uid}}.
    return job, backend


def _growth_from_file(given: object) -> Grow:
    """Its factor, count and codes must be numbers, and a document keeps each as it was typed."""

    def number(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(number, value))
        if isinstance(value, str) and re.fullmatch(_DECIMAL, value):
            return int(value) if value.isdecimal() else float(value)
        return value

    grow = construct(Grow, given, "on_oom")
    names = ("factor", "retries", "exit_codes")
    return replace(grow, **{name: number(getattr(grow, name)) for name in names})
