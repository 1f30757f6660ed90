"""A job as JSON, with a slot for each value that only the run will tell."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.jobs import role_sizes, slots
from kfp_resources.jobs.blueprint import Blueprint, digest, slug
from kfp_resources.jobs.elastic.latency import compile_pattern
from kfp_resources.jobs.shapes import as_list, as_mapping
from kfp_resources.jobs.spec import Elastic, JobSpec, Role
from kfp_resources.jobs.template import metadata, placement, pod_template
from kfp_resources.jobs.writer import Writer, as_flag, without_empty
from kfp_resources.kube.api import Data
from kfp_resources.pod import recorder
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.mark import Grow, check_growth
from kfp_resources.sizes.options import Options
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text

_LONGEST_ROLE = 24
_MOST_COMBINATIONS = 1000
_ELASTIC_KINDS = {
    "min_replicas": "bound",
    "max_replicas": "bound",
    "nproc_per_node": "processes",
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

    Args:
        options: The policy, and whether to record.
        inputs: Names to keep for run-time values.
        key: The step's identity in a history, if that is not its name.

    Attributes:
        step: What to call the job in errors, and its step in a pipeline.
        data: The JSON.
        inputs: The name that each run-time value has in it.
    """

    def __init__(
        self,
        job: JobSpec,
        options: Options | None = None,
        inputs: Mapping[Ref, str] | None = None,
        key: str = "",
    ) -> None:
        if not isinstance(job, JobSpec):
            raise ResourceError(f"{quote(job)} is not a Job", "Pass Job(name, roles)")
        self.step = slug(literal_part(job.name))
        self._writer = Writer(inputs)
        with blame(step=self.step):
            self.data = _job(self._writer, job, options or Options(), key or self.step)
        self.inputs: dict[Ref, str] = self._writer.inputs

    def blueprint(self, values: slots.Values | None = None) -> Blueprint:
        """The job with the given values, and `Unknown` for those not given."""
        with blame(step=self.step):
            return Blueprint.of(self.data, values or {}, lambda names: f"<input {names[0]}>")

    def check_known(self, known: Callable[[Ref], list[str]]) -> None:
        """Reads what is known before the run, such as defaults and the items of a static loop.

        Args:
            known: Gives the values that a run-time value is known to take, if any.
        """
        for kind, label, formula in self._writer.run_time_fields:
            refs = list(dict.fromkeys(replace(ref, path=()) for ref in formula.refs()))
            with blame(step=self.step), slots.within(label):
                if place := slots.size_field(kind):
                    Size(formula, place).check_known(lambda ref: known(replace(ref, path=())))
                    continue
                for row in islice(product(*map(known, refs)), _MOST_COMBINATIONS):
                    values = {ref.name: value for ref, value in zip(refs, row, strict=True)}
                    try:
                        slots.read(kind, formula, values)
                    except ResourceError as error:
                        error.problem += f" (from {', '.join(map(str, refs))})"
                        raise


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


def _job(out: Writer, job: JobSpec, options: Options, step: str) -> Data:
    name = out.value("text", "name", job.name)
    if isinstance(name, str) and not name.strip():
        raise ResourceError("the job has no name", "Give it one", field="name")
    roles = _roles(job.roles)
    shared = metadata(out, job)
    written = [_role(out, job, role, options, step) for role in roles]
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
        ceiling=dict(options.policy.ceiling),
        notes=[note for role in written for note in role.pop("notes", [])],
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


def _role(out: Writer, job: JobSpec, role: Role, options: Options, step: str) -> Data:
    name = role_name(role.name)
    with out.at(f"role '{name}'"):
        if job.elastic is not None:
            _check_torchrun([*as_list(role.command, "command"), *as_list(role.args, "args")])
        replicas = out.value("replicas", "replicas", role.replicas)
        key, image = f"{step}/{name}", _image_text(role.image)
        resources = options.prepare(role_sizes.resources_of(role), key, image, can_grow=False)
        template = pod_template(out, job, role, resources)
        if options.record and resources.record is not False:
            _record(out, template["spec"]["containers"][0], key, image)
        return without_empty(
            name=name,
            replicas=replicas,
            template=template,
            placement=placement(out, job, role),
            gpu_type=None
            if role.gpu_type is None
            else _gpu_type(out, role.gpu_type, options.policy),
            notes=list(role_sizes.notes(name, resources)),
        )


def _gpu_type(out: Writer, wanted: object, policy: Policy) -> Data:
    """The launcher makes the choice, since the role's own node selector may come with the run."""
    return {"name": out.value("gpu_type", "gpu_type", wanted), "types": dict(policy.gpu_types)}


def _image_text(image: object) -> str:
    """With KFP's placeholders; empty if a formula chooses it."""
    text = Text(()) if isinstance(image, Formula) else Text.of(image)
    return text.fill({ref.name: ref.name for ref in text.refs})


def _record(out: Writer, container: Data, key: str, image: str) -> None:
    variables = container.get("env", [])
    if not recorder.can_record(key, container.get("command"), [v["name"] for v in variables]):
        return
    prefix = recorder.prefix(key, image=image, is_worker=True)
    container["command"] = [*out.each("argument", "command", prefix), *container["command"]]
    container["env"] = [*variables, *recorder.request_variables()]


def _growth(out: Writer, grow: Grow) -> Data:
    check_growth(grow)
    up_to = out.optional("limits memory", "on_oom up_to", grow.up_to)
    return {"factor": grow.factor, "retries": grow.retries, "up_to": up_to}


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
