"""A TorchX ``AppDef`` as a `Job`, which is what every step and the scheduler start from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from numbers import Real
from typing import Any

from torchx import specs

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.jobs.blueprint import slug
from kfp_resources.jobs.model import Job, literal_part, role_name
from kfp_resources.jobs.shapes import as_list, as_mapping, one_of
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.spec import Elastic, Mount, Role, Value
from kfp_resources.jobs.torchrun import SERVE_A_STORE
from kfp_resources.kube.api import Data
from kfp_resources.sizes.formula import Formula, SizeValue, quantity
from kfp_resources.sizes.kubernetes import resource_field
from kfp_resources.sizes.terms import type_formula
from kfp_resources.sizes.text import Text
from kfp_resources.torchx.commands import (
    IN_A_JOB,
    RANK0_ENV,
    Macros,
    Nodes,
    fit_to_nodes,
    literal_count,
    nodes_of,
    values_as_arguments,
)

# The labels that TorchX puts on its pods.
APP_NAME = "torchx.pytorch.org/app-name"
ROLE_NAME = "torchx.pytorch.org/role-name"
_ROLE_INDEX = "torchx.pytorch.org/role-index"

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# What TorchX's own scheduler leaves to the node when a role asks for a whole machine.
_NODE_MILLICORES, _NODE_MEGABYTES = 100, 1024
# The `j` of `ddp`: [[MIN:]MAXx]PROCESSES, in which each is digits or a placeholder.
_COUNT = r"[0-9]+|\{\{[^{}]*\}\}"
_SHAPE = re.compile(f"(?:(?:({_COUNT}):)?({_COUNT})x)?({_COUNT})")
_FIELD_PATH = "[FIELD_PATH]"
_SETTINGS = [field.name for field in fields(Job) if field.name != "roles"]


def job_from_app(app: specs.AppDef, **settings: Any) -> Job:
    """Turns a TorchX app into a job, for `job_op` and any of its backends.

    Resources, replica counts, retries, arguments and variables may be run-time values. A role with
    ``min_replicas`` below ``num_replicas`` gives an elastic job that starts at its largest.

    Args:
        settings: Any argument of `Job` but ``roles``, such as ``queue`` or ``service_account``.
            ``elastic=None`` keeps every role at ``num_replicas``.

    >>> from torchx.components import utils
    >>> job_from_app(utils.echo(num_replicas=3), queue="research").roles[0].replicas
    3
    """
    return translate(app, IN_A_JOB, settings)


def ddp(*script_args: Any, j: Any = "1x2", **options: Any) -> specs.AppDef:
    """TorchX's ``dist.ddp``, which itself takes no run-time value in `j` or as an argument.

    Args:
        script_args: Literals or run-time values.
        j: ``P``, ``NxP`` or ``MIN:MAXxP``: nodes, and processes on each. Any of these numbers may
            be a run-time value in an f-string.
        options: As for ``dist.ddp``. ``cpu``, ``gpu`` and ``memMB`` may also be formulas.

    Example::

        ddp("--lr", rate, script="train.py", j=f"{count.output}x8", gpu=8, memMB=memory)
    """
    from torchx.components import dist

    if not (shape := _SHAPE.fullmatch(str(j))):
        raise ResourceError(f"{quote(j)} is not a shape", "Write P, NxP or MIN:MAXxP", field="j")
    fewest, most, processes = shape.groups()
    nodes = ":".join(filter(None, [fewest, most])) or "1"
    is_literal = not Text.of(nodes).refs
    sizes = {name: options.pop(name) for name in ("cpu", "gpu", "memMB") if name in options}
    make = getattr(dist, "torchrun", None) or dist.ddp  # The nightly has renamed it.
    app = make(*map(format, script_args), j=f"{nodes if is_literal else '1:2'}x1", **options)
    (role,) = app.roles
    if not is_literal:  # `commands.fit_to_nodes` puts these into the command.
        role.min_replicas, role.num_replicas = fewest, most
    role.args[-1] = role.args[-1].replace("--nproc_per_node 1", f"--nproc_per_node {processes}", 1)
    if not options.get("h"):  # A named resource takes precedence, as in TorchX.
        role.resource = replace(role.resource, **sizes)
    return app


def translate(app: specs.AppDef, macros: Macros, settings: dict[str, Any]) -> Job:
    """As `job_from_app`, with the given meaning for the macros."""
    with checking(app):
        for name in settings:
            one_of(name, _SETTINGS, "job_from_app")
        bounds = [_nodes(role) for role in app.roles]
        elastic = settings["elastic"] if "elastic" in settings else _elastic(bounds)
        if isinstance(elastic, Elastic):
            bounds = [Nodes(elastic.min_replicas, elastic.max_replicas) for _ in bounds]
        roles = []
        for index, (role, nodes) in enumerate(zip(app.roles, bounds, strict=True)):
            with within(f"role '{role_name(role.name)}'"):
                roles.append(_role(role, index, nodes, macros, is_elastic=elastic is not None))
        retries = _most_retries(app.roles)
        labels = {
            APP_NAME: label_value(app.name),
            "app.kubernetes.io/name": label_value(app.name),
            "app.kubernetes.io/managed-by": "torchx.pytorch.org",
            **as_mapping(settings.get("labels"), "labels"),
        }
    defaults = {"name": app.name, "retries": retries, "elastic": elastic}
    arguments: dict[str, Any] = defaults | settings | {"labels": labels}
    return Job(roles=roles, **arguments)


@contextmanager
def checking(app: specs.AppDef) -> Iterator[None]:
    """Refuses what is no app, and names the app in any error raised inside."""
    if not isinstance(app, specs.AppDef):
        raise ResourceError(
            f"{quote(app)} is not an AppDef", "Call the TorchX component, and pass its result"
        )
    with blame(step=slug(literal_part(app.name))):
        roles = as_list(app.roles, "roles")
        if not roles or not all(isinstance(role, specs.Role) for role in roles):
            raise ResourceError(
                f"{quote(roles)} is not a list of roles",
                "Give at least one torchx.specs.Role",
                field="roles",
            )
        yield


def label_value(name: object) -> str:
    """The nearest text that Kubernetes takes for a label's value.

    >>> label_value("my app (v2)")
    'my-app-v2'
    """
    return re.sub(r"[^-.\w]+", "-", literal_part(name), flags=re.ASCII)[:63].strip("-._")


def _most_retries(roles: list[specs.Role]) -> SizeValue:
    """The largest ``max_retries``, as a formula if any comes with the run."""
    largest_literal = 0
    counts = []
    for role in roles:
        known = literal_count(role.max_retries, "max_retries")
        if known is None:
            counts.append(role.max_retries)
        else:
            largest_literal = max(largest_literal, known)
    if largest_literal or not counts:
        counts.append(largest_literal)
    most: SizeValue = counts[0]
    for count in counts[1:]:
        most = quantity(most).clamp(count)  # At least that count.
    return most


def _nodes(role: specs.Role) -> Nodes:
    with within(f"role '{role_name(role.name)}'"):
        as_list(role.args, "args")
        return nodes_of(role)


def _elastic(bounds: list[Nodes]) -> Elastic | None:
    if all(nodes.fewest is None for nodes in bounds):
        return None
    if len(bounds) > 1:
        raise ResourceError(
            "only a job with one role can change its size",
            "Pass elastic=None to run every role at num_replicas",
            field="min_replicas",
        )
    return Elastic(*bounds[0])


def _role(role: specs.Role, index: int, nodes: Nodes, macros: Macros, *, is_elastic: bool) -> Role:
    _refuse_unsupported(role)
    args, env = fit_to_nodes(role, nodes)
    env |= macros.variables(as_mapping(role.env, "env"), args)
    if RANK0_ENV in env and macros is IN_A_JOB and not is_elastic:  # An elastic job has it anyway.
        env.setdefault("PET_RDZV_CONF", f"{SERVE_A_STORE}=1")
    args = [macros.expand(word) for word in args]
    has_entrypoint = str(role.entrypoint) not in (specs.api.MISSING, "", "None")
    words = values_as_arguments([role.entrypoint, *args] if has_entrypoint else args)
    mounts = [_mount(mount) for mount in as_list(role.mounts, "mounts")]
    resource = role.resource
    cpu, megabytes = _if_set(resource.cpu), _if_set(resource.memMB)
    cpu_request = cpu
    memory_request: SizeValue | None = _memory(megabytes)
    if _INSTANCE_TYPE in resource.capabilities:  # A whole machine, less what the node needs.
        cpu_request, memory_request = _cpu_request(cpu), _memory_request(megabytes)
    return Role(
        role.name,
        role.image,
        words if has_entrypoint else None,
        role.num_replicas,
        args=None if has_entrypoint else words,
        cpu=(cpu_request, cpu),
        memory=(memory_request, _memory(megabytes)),
        gpu=_if_set(resource.gpu),
        limits={name: n for name, n in resource.devices.items() if _if_set(n) is not None},
        shm=macros is IN_A_JOB and all(str(m.path).rstrip("/") != "/dev/shm" for m in mounts),
        ports=role.port_map,
        env={name: _variable(value) for name, value in env.items()},
        mounts=mounts,
        node_selector=resource.capabilities,
        labels={ROLE_NAME: label_value(role.name), _ROLE_INDEX: str(index)},
    )


def _refuse_unsupported(role: specs.Role) -> None:
    for name in role.resource.capabilities:
        if name != _INSTANCE_TYPE:
            raise ResourceError(
                f"{quote(name)} means nothing to Kubernetes",
                f"Remove it; the one that does is {_INSTANCE_TYPE}",
                field="capabilities",
            )
    one_of(role.retry_policy, [policy.value for policy in specs.RetryPolicy], "retry_policy")
    if role.retry_policy == "HOT_SPARE" and literal_count(role.max_retries, "max_retries") != 0:
        raise ResourceError(
            "Kubernetes keeps no hot spares", "Use APPLICATION or REPLICA", field="retry_policy"
        )
    if role.metadata.get("kubernetes"):
        raise ResourceError(
            "a pod overlay cannot be applied",
            "Give tolerations, node_selector and the like to job_from_app, or set them on the step",
            field="metadata",
        )
    if getattr(role, "workspace", None):
        raise ResourceError(
            "no image is built here", "Build and push one, and name it in image", field="workspace"
        )


def _if_set(size: SizeValue) -> SizeValue | None:
    """TorchX writes -1 or 0 for a size that is not set."""
    return None if isinstance(size, Real) and size <= 0 else size


def _memory(megabytes: SizeValue | None) -> Formula | None:
    """TorchX's MB is 2**20 bytes. A value or a formula with a unit of its own keeps that."""
    if megabytes is None:
        return None
    if not isinstance(megabytes, Formula):
        return quantity(megabytes, unit="Mi")
    try:
        type_formula(megabytes * "1Mi", resource_field("memory", "limits"))
    except ResourceError:
        return megabytes
    return megabytes * "1Mi"


def _cpu_request(cores: SizeValue | None) -> SizeValue | None:
    if isinstance(cores, int | float) and cores * 1000 > _NODE_MILLICORES:
        return f"{round(cores * 1000) - _NODE_MILLICORES}m"
    return cores


def _memory_request(megabytes: SizeValue | None) -> SizeValue | None:
    """TorchX counts it in units of 10**6 bytes, and its instance types fit only that way."""
    if isinstance(megabytes, int) and megabytes > _NODE_MEGABYTES:
        return f"{megabytes - _NODE_MEGABYTES}M"
    return _memory(megabytes)


def _variable(value: Value) -> Value | Data:
    if isinstance(value, str) and value.startswith(_FIELD_PATH):
        return {"fieldRef": {"fieldPath": value.removeprefix(_FIELD_PATH)}}
    return value


def _mount(mount: object) -> Mount:
    if isinstance(mount, specs.BindMount):
        return Mount(mount.dst_path, host_path=mount.src_path, read_only=mount.read_only)
    if isinstance(mount, specs.VolumeMount):
        return Mount(mount.dst_path, claim=mount.src, read_only=mount.read_only)
    if isinstance(mount, specs.DeviceMount):
        is_read_only = not {"w", "m"} & set(mount.permissions)
        return Mount(mount.dst_path, device=mount.src_path, read_only=is_read_only)
    raise ResourceError(
        f"{quote(mount)} is not a mount",
        "Use TorchX's BindMount, VolumeMount or DeviceMount",
        field="mounts",
    )
