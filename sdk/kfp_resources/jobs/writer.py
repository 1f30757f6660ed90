"""Writes what the user gave into an outline, down to each role's pod template.

A literal is checked and read at once. A run-time value becomes a slot, which `slots` reads later.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from numbers import Number
from os import PathLike
from typing import Any, TypeVar

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import Boolean
from kfp_resources.jobs import slots
from kfp_resources.jobs.shapes import SHAPES, VARIABLE_SOURCE, as_list, as_mapping, conform, one_of
from kfp_resources.jobs.spec import Elastic, Mount, PodSettings, Role
from kfp_resources.kube.api import Data
from kfp_resources.sizes import kubernetes, marks
from kfp_resources.sizes.formula import VALUE, Formula, is_plain, map_outcomes, outcomes, quantity
from kfp_resources.sizes.mark import SHM_PATH, Mark, Place, RunTimeDevice
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import ExactNumber, Size
from kfp_resources.sizes.text import Ref, Text

# What KFP and Argo fill in with the run's identity; dsl.RUN_ID_PLACEHOLDER is one of these.
_RUN_PLACEHOLDER = re.compile(
    r"(\{\{(?:workflow\.(?:uid|name|namespace)|pod\.name|\$\.pipeline_\w+)\}\})"
)
_WORKSPACE = "{{$.workspace_path}}"  # KFP 2's dsl.WORKSPACE_PATH_PLACEHOLDER.

Model = TypeVar("Model", bound=Mount | PodSettings | Elastic)

_SIZES = ("cpu", "memory", "gpu", "gpu_vendor", "gpu_type", "ephemeral_storage")
# For each kind of name, which no run-time value may give: its pattern, its noun, and what to write.
_NAMES = {
    "variable": ("[-._a-zA-Z][-._a-zA-Z0-9]*", "a variable's name", "letters, digits and '_'"),
    "port": (
        "(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*",
        "a port's name",
        "up to 15 lower-case letters, digits and '-'",
    ),
    "key": (
        f"(?![^/]{{254}}){kubernetes.LABEL_KEY}",
        "a valid key",
        "a literal such as team or example.com/team",
    ),
    "setting": (r"\w+", "a setting's name", "one such as join_timeout"),
}
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
# For each source of a mount: the volume's type, the key that names the source, and its kind.
_SOURCES = {
    "claim": ("persistentVolumeClaim", "claimName", "name"),
    "host_path": ("hostPath", "path", "path"),
    "device": ("hostPath", "path", "path"),
    "secret": ("secret", "secretName", "name"),
    "config_map": ("configMap", "name", "name"),
}


class Writer:
    """Writes one job's values, and remembers which run-time values they use.

    Attributes:
        inputs: The name that each run-time value has in the outline.
    """

    def __init__(self) -> None:
        self.inputs: dict[Ref, str] = {}
        self._places: list[str] = []

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Names a place, in errors raised inside and in those that its slots raise later."""
        self._places.append(place)
        try:
            with slots.within(place):
                yield
        finally:
            self._places.pop()

    def value(self, kind: str, label: str, value: object) -> Any:
        """A literal as the manifest needs it, or a slot."""
        with self.at(label):
            formula = _formula(value)
            if not formula.has_refs:
                return slots.read(kind, formula, {})
            _check_type(kind, formula)
            place = ", ".join(filter(None, self._places))
        stored = formula.to_data(self._name)
        return {slots.SLOT: [kind, place, stored]}

    def optional(self, kind: str, label: str, value: object) -> Any:
        return None if value is None else self.value(kind, label, value)

    def fields(self, owner: object, kinds: Mapping[str, str]) -> Data:
        """Some attributes, each read as its kind. One that is None has its default."""
        given = {name: getattr(owner, name) for name in kinds}
        for name in (name for name, value in given.items() if value is None):
            given[name] = getattr(type(owner), name, "")
        return {name: self.optional(kinds[name], name, value) for name, value in given.items()}

    def each(self, kind: str, label: str, values: object) -> list[Any]:
        return [self.value(kind, label, value) for value in as_list(values, label)]

    def mark(self, role: str, asked: Mark) -> dict[str, Any]:
        """A role's sizes, each of them checked."""
        fields: list[tuple[str, str, object]] = []
        for section, sizes in (("requests", asked.requests), ("limits", asked.limits)):
            for name, size in sizes.items():
                if isinstance(name, RunTimeDevice):
                    fields.append(("vendor", "", name.formula))
                fields.append((*slots.kind_and_label(Place(section, name)), size))
        if asked.shm is not None:
            fields.append(("limits memory", "shm", asked.shm))
        for kind, label, value in fields:
            with slots.within(label):
                _check_type(kind, _formula(value))
        Policy().apply(asked)  # Checks the GPU type.
        return {slots.MARK: marks.dump(asked, name_of=self._name), "role": role}

    def _name(self, ref: Ref) -> str:
        """Its own where possible, so that messages can show it. A dict's fields share one."""
        whole = replace(ref, path=())
        is_free = (
            re.fullmatch(r"[A-Za-z][-.\w]*", str(whole)) and str(whole) not in self.inputs.values()
        )
        return self.inputs.setdefault(whole, str(whole if is_free else len(self.inputs)))


def _is_one_value(given: object) -> bool:
    """Whether it is a formula or a run-time value, rather than a list or a mapping of them."""
    if isinstance(given, Mapping | list | tuple) or hasattr(type(given), "to_dict"):
        return False
    return isinstance(given, Formula) or bool(Text.of(given).refs)


def _pairs(items: list[list[Any]]) -> dict[str, Any]:
    """A mapping whose keys may be slots."""
    if all(isinstance(key, str) for key, _ in items):
        return slots.mapping(items)
    return {slots.PAIRS: items}


def named(kind: str, field: str, *mappings: object) -> Data:
    """Mappings as one, in which the last wins and each key is one of `_NAMES`."""
    merged = {key: value for each in mappings for key, value in as_mapping(each, field).items()}
    pattern, noun, example = _NAMES[kind]
    for key in merged:
        if not isinstance(key, str) or not re.fullmatch(pattern, key):
            raise ResourceError(f"{quote(key)} is not {noun}", f"Use {example}", field=field)
    return merged


def without_empty(**fields: Any) -> dict[str, Any]:
    """The fields that are set and not empty."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def as_flag(value: object, field: str) -> bool:
    if isinstance(value, bool | Boolean):
        return str(value).lower() == "true"
    raise ResourceError(f"{quote(value)} is not true or false", "Write one of them", field=field)


def _formula(value: object) -> Formula:
    if isinstance(value, timedelta):
        return quantity(value.total_seconds())
    if isinstance(value, Formula):
        return map_outcomes(value, _with_run_identity)
    text = Text.of(value)
    is_run_time = len(text.parts) == len(text.refs) == 1
    if not is_run_time and not isinstance(value, str | Number | PathLike | Text):
        raise ResourceError(
            f"{quote(value)} is not a single value",
            "Write text or a number, or pass one of a step's outputs",
        )
    return _with_run_identity(quantity(text))


def _with_run_identity(formula: Formula) -> Formula:
    """Makes a run-time value of each placeholder that the engine would fill in."""
    if formula.operator != VALUE:
        return formula
    parts: list[str | Ref] = []
    for part in formula.text.parts:
        if isinstance(part, Ref):
            parts.append(part)
        elif _WORKSPACE in part:
            raise ResourceError(
                "KFP mounts its workspace only in the pipeline's own steps, not in a job's workers",
                "Make a claim with kubernetes.CreatePVC, and give it to Mount(path, claim=...)",
            )
        else:
            pieces = enumerate(_RUN_PLACEHOLDER.split(part))
            parts += [Ref(piece) if i % 2 else piece for i, piece in pieces if piece]
    return Formula(VALUE, text=Text(tuple(parts)), unit=formula.unit)


def _check_type(kind: str, formula: Formula) -> None:
    """Refuses a formula that no run-time value could give a meaning, and any bad branch."""
    if field := slots.size_field(kind):
        Size(formula, field)
        return
    slots.numbered(formula)  # Checks the conditions.
    for outcome in outcomes(formula):
        if not any(outcome.refs()):
            slots.read(kind, outcome, {})
        elif not is_plain(outcome):
            ExactNumber(outcome, "")


def pod_template(out: Writer, job: PodSettings, role: Role) -> Data:
    """The role's pod template, with the job's settings beneath the role's own."""

    def own_or_shared(field: str) -> Any:
        return getattr(job if getattr(role, field) is None else role, field)

    own = _mounts(role.mounts)
    paths = {str(mount.path) for mount in own}
    mounts = [mount for mount in _mounts(job.mounts) if str(mount.path) not in paths] + own
    volumes, volume_mounts = _volumes(out, mounts, has_shm=_shm(role) is not False)
    if (pull_policy := own_or_shared("image_pull_policy")) is not None:
        one_of(pull_policy, _PULL_POLICIES, "image_pull_policy")
    is_privileged = any(each.device is not None for each in mounts)
    container = without_empty(
        name="main",
        image=out.value("image", "image", role.image),
        imagePullPolicy=pull_policy,
        command=out.each("argument", "command", role.command),
        args=out.each("argument", "args", role.args),
        workingDir=out.optional("path", "working_dir", role.working_dir),
        env=[_variable(out, *item) for item in named("variable", "env", job.env, role.env).items()],
        ports=_ports(out, role.ports),
        volumeMounts=volume_mounts,
        securityContext={"privileged": True} if is_privileged else None,
    )
    secrets = out.each("name", "image_pull_secrets", job.image_pull_secrets)
    secrets += out.each("name", "image_pull_secrets", role.image_pull_secrets)
    spec = without_empty(
        containers=[container],
        volumes=volumes,
        serviceAccountName=out.optional(
            "name", "service_account", own_or_shared("service_account")
        ),
        imagePullSecrets=[{"name": secret} for secret in secrets],
    )
    return {"metadata": metadata(out, job, role), "spec": spec}


def mark_of(role: Role) -> Mark:
    """What a role asks for, read as the arguments of `set_resources` are."""
    shm = _shm(role)
    sized = partial(
        Mark.of,
        **{name: getattr(role, name) for name in _SIZES},
        shm=None if isinstance(shm, bool) else shm,
        record=None if role.record is None else as_flag(role.record, "record"),
    )
    said = {place: str(value) for place, value in sized().items()}
    others: Data = {"requests": {}, "limits": {}}
    for section, sizes in others.items():
        for name, size in as_mapping(getattr(role, section), section).items():
            # A role may repeat a size here, so long as it is the same.
            if size is not None and said.get(Place(section, str(name))) != str(size):
                sizes[name] = size
    return sized(**others)


def _shm(role: Role) -> object:
    """The size of /dev/shm, or else whether to mount it."""
    if isinstance(role.shm, Boolean):
        return as_flag(role.shm, "shm")
    return False if role.shm is None else role.shm


def placement(out: Writer, job: PodSettings, role: Role) -> Data:
    """The job's and the role's part of each setting that is merged once its values are known."""
    settings: Data = {name: [] for name in SHAPES}
    for name in SHAPES:
        for given in (getattr(job, name), getattr(role, name)):
            parts = [] if given is None else [given]
            if name == "tolerations" and not _is_one_value(given):  # An item may be one value too.
                parts = [each if _is_one_value(each) else [each] for each in as_list(given, name)]
            for part in parts:
                shape = name if _is_one_value(part) else SHAPES[name]
                settings[name].append(conform(shape, part, name, out.value, _pairs))
    return without_empty(**settings)


def metadata(out: Writer, *layers: PodSettings) -> Data:
    """The labels and annotations of a job or, with a role after it, of that role's pods."""
    result: Data = {"labels": {}, "annotations": {}}
    for field, kind in (("labels", "label"), ("annotations", "text")):
        for key, value in named("key", field, *(getattr(each, field) for each in layers)).items():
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


def _variable(out: Writer, name: str, value: object) -> Data:
    label = f"env {name}"
    if not (isinstance(value, Mapping) or hasattr(type(value), "to_dict")):
        return {"name": name, "value": out.value("argument", label, value)}
    source = conform(VARIABLE_SOURCE, value, label, out.value, _pairs)
    if [bool(each.keys() & {"key", "fieldPath", "resource"}) for each in source.values()] != [True]:
        remedy = "Write text, or one as in {'secretKeyRef': {'name': 'hub', 'key': 'token'}}"
        raise ResourceError(f"{quote(source)} is not one whole source", remedy, field=label)
    return {"name": name, "valueFrom": source}


def _sub_path(out: Writer, given: object) -> Any:
    path = out.optional("text", "mount sub_path", given)
    if isinstance(path, str) and (path.startswith("/") or ".." in path.split("/")):
        remedy = "Write a path within the source, such as images/train"
        raise ResourceError(f"{quote(path)} leaves its source", remedy, field="mount sub_path")
    return path


def _ports(out: Writer, ports: object) -> list[Data]:
    if not isinstance(ports, Mapping):
        return [{"containerPort": port} for port in out.each("port", "ports", ports)]
    return [
        {"name": name, "containerPort": out.value("port", f"port {name}", port)}
        for name, port in named("port", "ports", ports).items()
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
                subPath=_sub_path(out, mount.sub_path),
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
