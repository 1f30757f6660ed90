"""A job as JSON, with a mark for each role and a slot for each other run-time value."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.jobs import slots
from kfp_resources.jobs.blueprint import Blueprint, digest, slug
from kfp_resources.jobs.elastic.scaler import compile_pattern
from kfp_resources.jobs.shapes import as_list, as_mapping
from kfp_resources.jobs.spec import Elastic, JobSpec, Role
from kfp_resources.jobs.writer import (
    Writer,
    as_flag,
    mark_of,
    metadata,
    placement,
    pod_template,
    without_empty,
)
from kfp_resources.kube.api import Data
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.mark import Grow, check_growth
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.text import Ref, Text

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


class Outline:
    """Checks a job's literals and sets its run-time values apart.

    Attributes:
        step: What to call the job in errors, and its step in a pipeline.
        data: The JSON.
        inputs: The name that each run-time value has in it.
    """

    def __init__(self, job: JobSpec) -> None:
        if not isinstance(job, JobSpec):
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


def _job(out: Writer, job: JobSpec) -> Data:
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


def _role(out: Writer, job: JobSpec, role: Role) -> Data:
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
