"""Writes a role as a pod template. Backends add what tells each worker its place."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeVar

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import Boolean
from kfp_resources.jobs.shapes import SHAPES, as_list, as_mapping, one_of
from kfp_resources.jobs.spec import Elastic, JobSpec, Mount, PodSettings, Role
from kfp_resources.jobs.writer import Writer, as_flag, is_one_value, without_empty
from kfp_resources.kube.api import Data
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.mark import SHM_PATH, Grow, Mark, Place

Model = TypeVar("Model", bound=Mount | PodSettings | Elastic | Grow)

_SIZES = ("cpu", "memory", "gpu", "gpu_vendor", "gpu_type", "ephemeral_storage")
_ENV_NAME = "[-._a-zA-Z][-._a-zA-Z0-9]*"
_ENV_SOURCES = ("secretKeyRef", "configMapKeyRef", "fieldRef", "resourceFieldRef")
_PORT_NAME = "(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*"
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
# For each source of a mount: the volume's type, the key that names the source, and its kind.
_SOURCES = {
    "claim": ("persistentVolumeClaim", "claimName", "name"),
    "host_path": ("hostPath", "path", "path"),
    "device": ("hostPath", "path", "path"),
    "secret": ("secret", "secretName", "name"),
    "config_map": ("configMap", "name", "name"),
}


def pod_template(out: Writer, job: JobSpec, role: Role) -> Data:
    """The role's pod template, with the job's settings beneath the role's own."""
    settings = _merge(job, role)
    mounts = _mounts(settings.mounts)
    volumes, volume_mounts = _volumes(out, mounts, has_shm=_shm(role) is not False)
    if settings.image_pull_policy is not None:
        one_of(settings.image_pull_policy, _PULL_POLICIES, "image_pull_policy")
    is_privileged = any(each.device is not None for each in mounts)
    container = without_empty(
        name="main",
        image=out.value("image", "image", role.image),
        imagePullPolicy=settings.image_pull_policy,
        command=out.each("argument", "command", role.command),
        args=out.each("argument", "args", role.args),
        workingDir=out.optional("path", "working_dir", role.working_dir),
        env=[_variable(out, *item) for item in as_mapping(settings.env, "env").items()],
        ports=_ports(out, role.ports),
        volumeMounts=volume_mounts,
        securityContext={"privileged": True} if is_privileged else None,
    )
    secrets = out.each("name", "image_pull_secrets", settings.image_pull_secrets)
    spec = without_empty(
        containers=[container],
        volumes=volumes,
        serviceAccountName=out.optional("name", "service_account", settings.service_account),
        imagePullSecrets=[{"name": secret} for secret in secrets],
    )
    return {"metadata": metadata(out, settings), "spec": spec}


def mark_of(role: Role) -> Mark:
    """What a role asks for, read as the arguments of `set_resources` are."""
    shm = _shm(role)
    sized = partial(
        Mark.of,
        **{name: getattr(role, name) for name in _SIZES},
        shm=None if isinstance(shm, bool) else shm,
        record=None if role.record is None else as_flag(role.record, "record"),
    )
    named = {place: str(value) for place, value in sized().items()}
    others: Data = {"requests": {}, "limits": {}}
    for section, sizes in others.items():
        for name, size in as_mapping(getattr(role, section), section).items():
            # A role may repeat a size here, so long as it is the same.
            if size is not None and named.get(Place(section, str(name))) != str(size):
                sizes[name] = size
    return sized(**others)


def _shm(role: Role) -> object:
    """The size of /dev/shm, or else whether to mount it."""
    if isinstance(role.shm, Boolean):
        return as_flag(role.shm, "shm")
    return False if role.shm is None else role.shm


def placement(out: Writer, job: JobSpec, role: Role) -> Data:
    """The job's and the role's part of each setting that is merged once its values are known."""
    settings: Data = {name: [] for name in SHAPES}
    for name in SHAPES:
        for given in (getattr(job, name), getattr(role, name)):
            parts = [] if given is None else [given]
            if name == "tolerations" and not is_one_value(given):  # An item may be one value too.
                parts = [each if is_one_value(each) else [each] for each in as_list(given, name)]
            settings[name] += [out.setting(name, part) for part in parts]
    return without_empty(**settings)


def metadata(out: Writer, settings: PodSettings) -> Data:
    result: Data = {"labels": {}, "annotations": {}}
    for field, kind in (("labels", "label"), ("annotations", "text")):
        for key, value in as_mapping(getattr(settings, field), field).items():
            if not isinstance(key, str) or not kubernetes.is_label_key(key):
                raise ResourceError(
                    f"{quote(key)} is not a valid key",
                    "Use a literal such as team or example.com/team",
                    field=field,
                )
            result[field][key] = out.value(kind, f"{field[:-1]} {key}", value)
    return result


def construct(kind: type[Model], data: object, field: str) -> Model:
    """One of the model's classes from a mapping of its arguments."""
    arguments = as_mapping(data, field)
    fields = dataclasses.fields(kind)
    for key in arguments:
        one_of(key, [each.name for each in fields], field)
    for each in fields:
        if each.default is dataclasses.MISSING and arguments.get(each.name) is None:
            raise ResourceError(f"'{each.name}' is missing", "Add it", field=field)
    return kind(**{key: value for key, value in arguments.items() if value is not None})


def _merge(job: JobSpec, role: Role) -> PodSettings:
    merged: Data = {"mounts": [*_mounts(job.mounts), *_mounts(role.mounts)]}
    for field in ("env", "labels", "annotations"):
        shared, own = (as_mapping(getattr(each, field), field) for each in (job, role))
        merged[field] = {**shared, **own}
    field = "image_pull_secrets"
    merged[field] = [name for each in (job, role) for name in as_list(getattr(each, field), field)]
    for field in ("service_account", "image_pull_policy"):
        merged[field] = getattr(job if getattr(role, field) is None else role, field)
    return PodSettings(**merged)


def _variable(out: Writer, name: object, value: object) -> Data:
    if not isinstance(name, str) or not re.fullmatch(_ENV_NAME, name):
        raise ResourceError(
            f"{quote(name)} is not a variable's name", "Use letters, digits and '_'", field="env"
        )
    label = f"env {name}"
    if not isinstance(value, Mapping) or len(value) != 1:
        return {"name": name, "value": out.value("argument", label, value)}
    ((source, reference),) = value.items()
    one_of(source, _ENV_SOURCES, label)
    fields = {
        key: as_flag(item, label) if key == "optional" else out.value("text", label, item)
        for key, item in as_mapping(reference, label).items()
    }
    return {"name": name, "valueFrom": {source: fields}}


def _ports(out: Writer, ports: object) -> list[Data]:
    if not isinstance(ports, Mapping):
        return [{"containerPort": port} for port in out.each("port", "ports", ports)]
    for name in ports:
        if not re.fullmatch(_PORT_NAME, str(name)):
            raise ResourceError(
                f"{quote(name)} is not a port's name",
                "Use up to 15 lower-case letters, digits and '-'",
                field="ports",
            )
    return [
        {"name": name, "containerPort": out.value("port", f"port {name}", port)}
        for name, port in ports.items()
    ]


def _mounts(given: object) -> list[Mount]:
    if isinstance(given, Mapping):
        return [Mount(path, claim=claim) for path, claim in given.items()]
    mounts = as_list(given, "mounts")
    return [m if isinstance(m, Mount) else construct(Mount, m, "mounts") for m in mounts]


def _volumes(out: Writer, mounts: Iterable[Mount], has_shm: bool) -> tuple[list[Data], list[Data]]:
    volumes: dict[str, Data] = {}  # By source: a pod that lists one claim twice never starts.
    volume_mounts = []
    for mount in mounts:
        given = [source for source in _SOURCES if getattr(mount, source) is not None]
        if len(given) != 1:
            raise ResourceError(
                f"{quote(mount.path)} has {len(given)} sources",
                f"Give one of {', '.join(_SOURCES)}",
                field="mounts",
            )
        volume_type, key, kind = _SOURCES[given[0]]
        source = out.value(kind, f"mount {given[0]}", getattr(mount, given[0]))
        volume = {"name": f"mount-{len(volumes)}", volume_type: {key: source}}
        volume_mounts.append(
            without_empty(
                name=volumes.setdefault(f"{volume_type} {source}", volume)["name"],
                mountPath=out.value("path", "mount path", mount.path),
                subPath=out.optional("text", "mount sub_path", mount.sub_path),
                readOnly=as_flag(mount.read_only, "mount read_only") or None,
            )
        )
    if has_shm:  # Its size is in the role's mark.
        volumes["shm"] = {"name": "shm", "emptyDir": {"medium": "Memory"}}
        volume_mounts.append({"name": "shm", "mountPath": SHM_PATH})
    paths = [mount["mountPath"] for mount in volume_mounts]
    for path in paths:
        if paths.count(path) > 1:
            raise ResourceError(f"{quote(path)} is mounted twice", "Keep one", field="mounts")
    return list(volumes.values()), volume_mounts
