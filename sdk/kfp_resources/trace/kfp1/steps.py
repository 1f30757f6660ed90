"""One op to one Argo template, in the form that `package.argo_step` reads.

Each run-time value is wired to the step and becomes a plain tag, and each formula a stand-in.
The rest of what `set_resources` was given goes into the annotation.
"""

from __future__ import annotations

import json
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from kfp import dsl
from kubernetes import client as k8s

from kfp_resources.engines import guards
from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import manifests
from kfp_resources.package.argo_graph import INPUT, tag
from kfp_resources.package.argo_slots import spots
from kfp_resources.package.argo_step import ANNOTATION, NO_MARK, SECTIONS, stand_in
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import VALUE, Formula, quantity
from kfp_resources.sizes.mark import CEILING, SHM_PATH, Mark, Place, RunTimeDevice, resource_name
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.trace.kfp1 import literals, private
from kfp_resources.trace.kfp1.scope import formulas_of
from kfp_resources.trace.kfp1.values import (
    PLACEHOLDER,
    CountAsText,
    DataResourceOp,
    JsonObject,
    JsonText,
    ValueSource,
    fill,
    fixed_value,
    is_run_time,
    plain,
)
from kfp_resources.trace.kfp1.wiring import KEEP_INPUTS, Tree, Wiring

# An op's attributes that each hold one size, count or duration, with their labels.
_SINGLE_FIELDS = {
    "timeout": "timeout",
    "num_retries": "retry count",
    "backoff_factor": "backoff factor",
    "backoff_duration": "backoff duration",
    "backoff_max_duration": "backoff max duration",
}
_PLAIN_TYPES = frozenset([type(None), bool, int, float, str, list, dict])


def mark_of(op: Any) -> Mark:
    mark: Mark = vars(op).get("mark", NO_MARK)
    return mark


def leave_mark(op: Any, mark: Mark) -> None:
    """Remembers the parts of a mark that KFP's container has no field for."""
    op.mark = mark_of(op).updated(replace(mark, requests={}, limits={}))


class ComponentAnnotations:
    """Describes each component once, where KFP would do so for every step that uses it."""

    def __init__(self) -> None:
        self._texts: dict[tuple[int, ...], tuple[str, object]] = {}

    def take_from(self, op: Any) -> dict[str, str]:
        """An op's annotations about its component. KFP is left an empty one to describe."""
        annotations = {}
        for name, model in private.replace_component(op, SimpleNamespace(to_dict=dict)).items():
            # Each step has a shallow copy of the model. While its fields live, so do their ids.
            fields = tuple(vars(model).values())
            key = tuple(map(id, fields))
            if key not in self._texts:
                self._texts[key] = json.dumps(model.to_dict(), sort_keys=True), fields
            annotations[f"pipelines.kubeflow.org/{name}"] = self._texts[key][0]
        return annotations


class StepWriter:
    """Gives an op's run-time values their tags, and has KFP write the rest."""

    def __init__(self, op: Any, tree: Tree, wiring: Wiring) -> None:
        self._op = op
        self._tree = tree
        self._wiring = wiring
        self._mark = mark_of(op)
        if self._mark.shm is not None:
            _mount_shm(op, self._mark.shm)
        seen = list(private.declared_inputs(op))
        names = (*op.attrs_with_pipelineparams, "affinity", "display_name", *_SINGLE_FIELDS)
        self._fields = {name: plain(getattr(op, name), seen) for name in names}
        self._fixed = {ValueSource.of(each): value for each in seen if (value := fixed_value(each))}
        literals.check_op(op, self._fields)
        self._arguments = formulas_of(op)
        self._argument_inputs = {x: guards.input_name(i) for i, x in enumerate(self._arguments)}
        self._stand_ins: dict[tuple[str, str], str] = {}
        self._notes: JsonObject = {}
        self._kept: set[str] = set()  # The inputs that no plain tag may name.

    def template(self, components: ComponentAnnotations) -> JsonObject:
        op, fields = self._op, self._fields
        self._note_mark()
        self._tag_sizes()
        manifest = self._manifest() if isinstance(op, dsl.ResourceOp) else None
        for source in map(ValueSource.of, private.declared_inputs(op)):
            self._input(source)
        self._tag_files()
        for name in op.dependent_names:
            self._wiring.run_after(op, name)
        for name, value in fields.items():
            setattr(op, name, value if _is_empty(value) else fill(value, self._plain_tag))
        op.attrs_with_pipelineparams, op.inputs = [], []  # Nothing is left for KFP to replace.
        annotations = components.take_from(op)
        template: JsonObject = private.op_to_template(op)

        self._declare_inputs(template)
        if manifest is not None:
            template["resource"]["manifest"] = manifest
        if self._notes:
            annotations[ANNOTATION] = marks.as_text(self._notes)
        if annotations:
            template["metadata"].setdefault("annotations", {}).update(annotations)
        return template

    def _note_mark(self) -> None:
        if "launches_job" in vars(self._op):
            for value in self._fields[private.CONTAINER]["args"]:
                self._check_refs(value, None)
        if self._mark is NO_MARK and not self._arguments:
            return
        mark = replace(self._mark, shm=None, arguments=dict(self._arguments.values()))
        labelled = {
            "gpu_type": mark.gpu_type,
            "scales_with": mark.scales_with,
            CEILING.label: mark.on_oom and mark.on_oom.up_to,
            **{f"node selector {Text.of(key)}": x for key, x in mark.node_selector.items()},
            **{f"input {name}": each.formula for name, each in mark.arguments.items()},
        }
        for label, value in labelled.items():
            if value is not None:
                self._check_refs(value, label)
        selector = {fill(key, self._kept_tag): x for key, x in mark.node_selector.items()}
        self._notes |= marks.dump(replace(mark, node_selector=selector), name_of=self._operand)

    def _tag_sizes(self) -> None:
        fields = self._fields
        main = [fields[private.CONTAINER]] if private.CONTAINER in fields else []
        for container in (*main, *fields["sidecars"], *fields["init_containers"]):
            self._tag_resources(container)
        for spot in list(spots(fields)):
            spot.holder[spot.key] = self._size(spot.holder[spot.key], spot.label)
        for name, label in _SINGLE_FIELDS.items():
            if not _is_empty(fields[name]):
                fields[name] = self._size(fields[name], label)
        selector = {}
        for key, value in fields["node_selector"].items():
            label = f"node selector {Text.of(key)}"
            name = self._size(key, "node selector key") if is_run_time(key) else key
            selector[name] = self._size(value, label) if is_run_time(value) else value
        fields["node_selector"] = selector

    def _tag_resources(self, container: JsonObject) -> None:
        resources = container.get("resources") or {}
        name = str(Text.of(container.get("name", "main")))
        for section in (each for each in SECTIONS if resources.get(each)):
            tagged = {}
            for key, size in resources[section].items():
                resource = resource_name(key)
                value = self._size(size, Place(section, resource).field(name).label)
                if isinstance(resource, RunTimeDevice):
                    resource = self._size(resource.formula, "gpu vendor")
                tagged[resource] = value
            resources[section] = tagged

    def _manifest(self) -> str:
        """A resource step's manifest. KFP is left an empty one to write."""
        manifest, self._fields["k8s_resource"] = self._fields["k8s_resource"], {}
        kind = str(manifest.get("kind")) if isinstance(manifest, dict) else ""
        for path, value in list(manifests.leaves(manifest)):
            is_claim_size = isinstance(self._op, dsl.VolumeOp) and path[-1:] == ("storage",)
            if isinstance(value, CountAsText):
                self._check_refs(value.count, value.label)
                written = self._stand_in(value.count, value.label)
            elif (is_claim_size or is_run_time(value)) and (
                field := manifests.field_at(kind, path)
            ):
                # As a formula, a claim's literal size is checked and respelled too.
                written = self._size(value, field.label, as_formula=True)
            else:
                continue
            holder = manifest
            for key in path[:-1]:
                holder = holder[key]
            holder[path[-1]] = written
        if isinstance(self._op, DataResourceOp):
            self._notes["data"] = True
        return manifests.dump(fill(manifest, self._kept_tag))

    def _tag_files(self) -> None:
        files, seen = self._fields.get("artifact_arguments", {}), set()
        for name in sorted(files):
            if isinstance(files[name], JsonText):
                files[name] = guards.escaped(fill(str(files[name]), self._kept_tag))
            if name not in vars(self._op).get("input_artifact_paths", {}):
                continue
            if not PLACEHOLDER.fullmatch(str(files[name])):
                continue
            source = ValueSource.of(files[name])
            if source in self._argument_inputs:  # For a plain tag KFP would look for a file.
                files[name] = tag(f"={INPUT}{self._argument_inputs[source]}")
            elif self._op not in self._tree.parents:  # KFP makes no files for an exit task.
                files[name] = source.workflow_tag
            elif source in seen:  # KFP names a file after its source, and Argo refuses two alike.
                files[name] = tag(INPUT + self._wiring.repeat(self._op, source))
            seen.add(source)

    def _declare_inputs(self, template: JsonObject) -> None:
        parameters = [{"name": name} for name in self._wiring.inputs_of(self._op)]
        parameters += [{"name": s.argo_name, "value": value} for s, value in self._fixed.items()]
        if parameters:
            parameters.sort(key=lambda parameter: parameter["name"])
            template["inputs"] = {"parameters": parameters, **template.get("inputs", {})}
        template[KEEP_INPUTS] = [tag(INPUT + name) for name in self._kept]

    def _size(self, value: Any, label: str, as_formula: bool = False) -> Any:
        """What stands in the template for a value: itself, its plain tags or a stand-in."""
        if type(value) in (bool, int, float, str) and "{{" not in str(value) and not as_formula:
            return value
        if isinstance(value, dsl.PipelineParam):  # The commonest size, by the shortest way.
            with blame(field=label):
                self._tree.check_size(self._op, ValueSource.of(value))
            return tag(INPUT + self._operand(Ref(str(value), value)))
        formula = self._check_refs(value, label)
        parts = formula.text.parts
        is_as_given = formula.operator == VALUE and not formula.unit and formula.text.refs
        if is_as_given and not any("{{" in x if isinstance(x, str) else x.path for x in parts):
            return "".join(
                x if isinstance(x, str) else tag(INPUT + self._operand(x)) for x in parts
            )
        return self._stand_in(formula)

    def _stand_in(self, formula: Formula, count: str = "") -> str:
        data = marks.dump_value(formula, self._operand)
        key = self._stand_ins.setdefault((json.dumps(data), count), stand_in(len(self._stand_ins)))
        self._notes.setdefault("formulas", {})[key] = data
        if count:
            self._notes.setdefault("counts", {})[key] = count
        return key

    def _check_refs(self, value: object, label: str | None) -> Formula:
        """Refuses a value that cannot reach the step as one size."""
        with blame(field=label):
            if isinstance(value, private.BaseOp):
                raise ResourceError(
                    f"the step {value.name} is not a size", "Pass one of its outputs"
                )
            formula = quantity(value)
            for ref in formula.refs():
                self._tree.check_size(self._op, ValueSource.of(ref.name))
        return formula

    def _input(self, source: ValueSource) -> str:
        if source in self._argument_inputs:
            return self._argument_inputs[source]
        if source in self._fixed:
            return source.argo_name
        self._tree.check_use(self._op, source)
        return self._wiring.take(self._op, source)

    def _operand(self, ref: Ref) -> str:
        source = ValueSource.of(ref.name)
        if value := fixed_value(ref.origin):
            self._fixed[source] = value
        self._kept.add(name := self._input(source))
        return name

    def _plain_tag(self, source: ValueSource) -> str:
        return tag(INPUT + self._input(source))

    def _kept_tag(self, source: ValueSource) -> str:
        self._kept.add(name := self._input(source))
        return tag(INPUT + name)


def _mount_shm(op: Any, size: object) -> None:
    """Puts a volume in memory at /dev/shm, or resizes the emptyDir that is there."""
    volumes = {volume["name"]: volume for volume in plain(op.volumes)}
    mounts = plain(op.container.volume_mounts or [])
    name = next((m["name"] for m in mounts if str(m["mountPath"]).rstrip("/") == SHM_PATH), None)
    if name is None:
        name = "shm"
        while name in volumes:
            name += "-2"
        op.container.add_volume_mount(k8s.V1VolumeMount(name=name, mount_path=SHM_PATH))
    elif "emptyDir" not in volumes.get(name, {}):
        raise ResourceError(
            f"{SHM_PATH} is already mounted from the volume {name}", "Remove that", field="shm"
        )
    op.volumes = [volume for key, volume in volumes.items() if key != name]
    op.add_volume({"emptyDir": {"medium": "Memory", "sizeLimit": size}, "name": name})


def _is_empty(value: object) -> bool:
    return type(value) in _PLAIN_TYPES and not value
