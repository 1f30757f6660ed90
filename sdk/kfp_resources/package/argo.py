"""A package for Argo, from KFP 1.8 in either mode, as the passes see it.

`lift` reads each step back to its marks. `ArgoPackage` also takes off the literals that those marks
added, and puts everything back when the passes are done.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import argo_launcher, argo_migration, argo_retries, manifests, recording
from kfp_resources.package.argo_calls import calls_of
from kfp_resources.package.argo_graph import (
    PARAMETER,
    Graph,
    annotations_of,
    ports,
    tag,
    take_annotation,
)
from kfp_resources.package.argo_lowering import Hoisting, Lowering
from kfp_resources.package.argo_slots import Layout, Spot, TextRule, further, manifest_spots, spots
from kfp_resources.package.argo_step import (
    ANNOTATION,
    SECTIONS,
    SIZE_VARIABLE,
    Step,
    StepContainer,
    set_or_remove,
)
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Call, Container, Json, Options
from kfp_resources.pod import size_of
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import GPUS_VARIABLE, Mark, Place, ResourceName
from kfp_resources.sizes.size import Size, TextFormula

V2_MARK = "pipelines.kubeflow.org/v2_pipeline"

# As KFP writes them. A field that is taken out and put back then always lands in the same place.
_STEP_FIELDS = (
    *("name", "container", "script", "resource", "inputs", "outputs", "nodeSelector"),
    *("tolerations", "affinity", "metadata", "retryStrategy", "activeDeadlineSeconds"),
    *("initContainers", "sidecars", "volumes", "podSpecPatch", "timeout"),
)
_DAG_FIELDS = ("name", "parallelism", "inputs", "outputs", "dag", "retryStrategy", "metadata")
_FIRST_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def lift(spec: Json) -> tuple[Graph, dict[str, Step]]:
    """Takes the guards out of a workflow's ``spec``, and gives each step its operands back."""
    around = argo_retries.unnest(spec)
    graph = Graph(spec)
    migration = argo_migration.Migration(graph, around)
    steps = {}
    for name, template in graph.templates.items():
        if "dag" in template or "steps" in template:
            continue
        with blame(step=name):
            own_retries = around.get(name, {}).get("retryStrategy", {})
            notes = take_annotation(template, ANNOTATION)
            released = None if notes else migration.read(template, own_retries)
            steps[name] = released or Step(template, graph, notes, own_retries)
    graph.remove_guards()
    return graph, steps


class ArgoPackage:
    """A Workflow, a template of one or a CronWorkflow. See `model.Package` for the methods."""

    def __init__(self, document: Json) -> None:
        self._spec: Json = document["spec"].get("workflowSpec") or document["spec"]
        self.name = _pipeline_name(document)
        self._graph, self._steps = lift(self._spec)
        self._jobs: dict[str, JobStep] = {}
        for step in self._steps.values():
            if step.main:
                _unfurnish(step, step.main)
                if job := JobStep.of(step.name, step.main.spec):
                    self._jobs[step.name] = job
                start = tuple(step.main.command()[: len(size_of.COMMAND)])
                step.main.is_helper = bool(job) or start == size_of.COMMAND
            step.own = {}

    def repair(self) -> None:
        for step in self._steps.values():
            with blame(step=step.name):
                _respell_literals(step)
            if step.main and step.main.is_launched and self._graph.may_repeat(step.name):
                argo_launcher.separate_artifacts(step.main.spec)
        if _pass_exit_parameters(self._spec):
            self._graph = Graph(self._spec)
            for step in self._steps.values():
                step.graph = self._graph

    def pipelines(self) -> list[Sequence[Call]]:
        return [calls_of(self._steps, self._jobs)]

    def containers(self) -> Iterator[Container]:
        for step in self._steps.values():
            yield from step.containers
            if job := self._jobs.get(step.name):
                yield from job.roles

    def check(self, options: Options) -> None:
        _refuse_hidden_sizes(self._spec.get("podSpecPatch"), options)
        for layout in self._layouts:
            step = layout.step
            with blame(step=step.name):
                for slot in layout.slots.values():
                    for ref in slot.refs:  # Stock KFP can leave a value unwired.
                        step.graph.wire(step.name, ref.name)
                    with blame(field=slot.label):
                        slot.check(step.known)
                _refuse_hidden_sizes(_foreign_patch(step), options)
                if job := self._jobs.get(step.name):
                    job.check(step.known_in)

    def lower(self, options: Options) -> None:
        hoisting = Hoisting(self._graph)
        lowered: dict[str, Lowering] = {}
        operands = {}
        for layout in self._layouts:
            step = layout.step
            with blame(step=step.name):
                if job := self._jobs.get(step.name):
                    job.lower(options)
                lowered[step.name] = lowering = Lowering(layout, hoisting, options.guard)
            marked = step.main.asked.refs() if step.main else ()
            if names := lowering.operands | {ref.name for ref in marked}:
                operands[step.name] = names
        self._graph.unwire(operands)
        for lowering in lowered.values():
            lowering.store_marks()
        if any(lowering.operands for lowering in lowered.values()):
            argo_retries.stop_dag_retries(self._spec)
        growing = {k: x.own_retries for k, x in lowered.items() if x.own_retries is not None}
        argo_retries.nest(self._spec, growing)
        for template in self._spec["templates"]:
            _order(template, _DAG_FIELDS if "dag" in template else _STEP_FIELDS)
            if "container" in template:
                _order(template["container"], sorted(template["container"]))

    @cached_property
    def _layouts(self) -> list[Layout]:
        layouts = []
        for step in self._steps.values():
            with blame(step=step.name):
                for container in step.containers:
                    _write_literals(container)
                if step.main:
                    _furnish(step, step.main)
                layouts.append(Layout(step))
        return layouts


def _pipeline_name(document: Json) -> str:
    described = annotations_of(document).get("pipelines.kubeflow.org/pipeline_spec", "{}")
    metadata = document.get("metadata") or {}
    own = metadata.get("name") or metadata.get("generateName", "").removesuffix("-")
    return str(json.loads(described).get("name") or own)


def _order(owner: Json, keys: Sequence[str]) -> None:
    ordered = [key for key in keys if key in owner] + [key for key in owner if key not in keys]
    if ordered != list(owner):
        for key in ordered:
            owner[key] = owner.pop(key)


def _pass_exit_parameters(spec: Json) -> bool:
    """Puts the exit task in a DAG of its own if it takes a parameter that has no default.

    Argo validates an exit template against the defaults, and would find that input missing.
    """
    templates = {template["name"]: template for template in spec["templates"]}
    step = spec.get("onExit")
    names = [x["name"] for x in ports(templates.get(step, {}), "inputs") if "value" not in x]
    if not any({"name": name} in ports(spec, "arguments") for name in names):
        return False
    arguments = [{"name": name, "value": tag(PARAMETER + name)} for name in names]
    task = {"name": step, "template": step, "arguments": {"parameters": arguments}}
    spec["onExit"] = argo_retries.beside("on", "exit", templates)
    spec["templates"].append({"name": spec["onExit"], "dag": {"tasks": [task]}})
    return True


def _refuse_hidden_sizes(patch: str | None, options: Options) -> None:
    """Refuses a patch that is not ours, if it could pass the policy's ceiling."""
    if not patch or not options.policy.ceiling:
        return
    try:
        data = manifests.load(patch)
        resources = [each.get("resources") for each in manifests.containers_in(data)]
        resources += [each.get("resources") for each in data.get("initContainers") or ()]
    except AttributeError:  # One tag stands for the patch, or for a container.
        resources = ["{{"]
    is_bounded = not resources or "{{" not in str(resources)
    if not is_bounded or any(options.policy.breaches(data)):
        raise ResourceError(
            "it sets sizes in a way that the policy's ceiling cannot bound",
            "Set them on the step, or compile without the ceiling",
            field="podSpecPatch",
        )


def _foreign_patch(step: Step) -> str | None:
    if step.patch is None:
        return step.patch_text
    return json.dumps(step.patch) if step.patch else None


# Literals. Each has one spelling, whether it comes from the source or from a package.


def _is_literal(value: object) -> bool:
    return not (isinstance(value, Formula) and any(value.refs()))


def _as_typed(value: object, size: Size) -> Any:
    """A literal as it was typed where Kubernetes reads it alike, and rewritten where not."""
    resolved = size.resolve()
    return value if type(value) in (int, float) and str(value) == resolved else resolved


def _respell_literals(step: Step) -> None:
    for container in step.containers:
        if not (container.asked.requests or container.asked.limits):
            continue
        mark, sections = container.asked, {}
        for section in SECTIONS:
            sizes = dict(sorted(getattr(mark, section).items(), key=_rank))
            for name in (name for name, size in sizes.items() if _is_literal(size)):
                field = Place(section, name).field(container.name)
                sizes[name] = _as_typed(sizes[name], Size(sizes[name], field))
            sections[section] = sizes
        respelled = replace(mark, requests=sections["requests"], limits=sections["limits"])
        container.asked = container.given = respelled
    for spot in [*spots(step.template), *manifest_spots(step.manifest, step.counts)]:
        _respell(step, spot)


def _rank(size: tuple[ResourceName, object]) -> tuple[int, str]:
    name = size[0]
    if not isinstance(name, str):
        return len(_FIRST_RESOURCES) + 1, ""
    return (*_FIRST_RESOURCES, name).index(name), name


def _respell(step: Step, spot: Spot) -> None:
    holder, key, label, accepts, _ = spot
    value: object = step.formulas.get(holder[key], holder[key])
    if not _is_literal(value) or (isinstance(value, str) and "{{" in value):
        return
    if isinstance(accepts, TextRule):
        with blame(field=label):
            text = accepts.check(TextFormula(value, label).resolve())
        holder[key] = text if isinstance(value, Formula) else value
    elif accepts.whole and holder[key] not in step.counts:
        size = Size(value, accepts)
        is_kept = type(value) is str and value == size.resolve()
        holder[key] = value if is_kept else size.amount()
    else:
        holder[key] = _as_typed(value, Size(value, accepts))


def _literal_sizes(container: StepContainer) -> dict[Place, object]:
    """The sizes that can stand in a container as they are, checked alone and in pairs."""
    mark = container.given
    requests = {name: size for name, size in mark.requests.items() if _is_literal(size)}
    limits = {name: size for name, size in mark.limits.items() if _is_literal(size)}
    if not requests and not limits:
        return {}
    literals = replace(mark, requests=requests, limits=limits)
    checked = literals.sizes(container.name)
    return {
        place: _as_typed(typed, checked[place])
        for place, typed in literals.items()
        if isinstance(place.resource, str) and not (mark.on_oom and place.resource == "memory")
    }


def _write_literals(container: StepContainer) -> None:
    """Gives a container its literal sizes. One that its author put in a patch stays there."""
    spec, sizes = container.spec, _literal_sizes(container)
    resources = spec.get("resources") or {}
    is_sized = bool(resources) or any(container.given.items())
    for section in SECTIONS:
        # What has a tag is someone else's expression, or a run-time size in a manifest.
        own = _with_tags(resources.pop(section, None) or {})
        was_patched = container.patched.get(section) or {}
        patched = _with_tags(was_patched)
        for place, size in sizes.items():
            if place.section == section:
                (patched if place.resource in was_patched else own)[place.resource] = size
        set_or_remove(resources, section, own)
        set_or_remove(container.patched, section, patched)
    if is_sized:
        spec.pop("resources", None)
        set_or_remove(spec, "resources", resources)


def _with_tags(sizes: Json) -> dict[Any, object]:
    return {name: size for name, size in sizes.items() if "{{" in f"{name}{size}"}


# What a mark adds to a step beside its sizes. `Step.own` notes what was there before.


def _furnish(step: Step, main: StepContainer) -> None:
    mark, template = main.given, step.template
    for variable in main.variables() if main.is_helper else ():
        if variable["name"] == "KFP_V2_IMAGE":  # The policy may have named another.
            variable["value"] = main.spec["image"]
    if mark.expose:
        own = {each["name"] for each in main.variables()}
        step.own["variables"] = sorted(own & mark.exposed().keys())
        main.set_variables([*_exposed(mark, own), *main.variables()])
    if mark.expose and main.is_launched:
        argo_launcher.add_size_input(main.spec, SIZE_VARIABLE)
    if mark.on_oom and main.is_launched:
        argo_launcher.add_shells(main.spec, "sh", bool(mark.on_oom.exit_codes))
    if mark.tolerations:
        tolerations = template.get("tolerations") or []
        set_or_remove(step.own, "tolerations", [x for x in mark.tolerations if x in tolerations])
        template["tolerations"] = [*tolerations, *further(mark.tolerations, tolerations)]
    for labels in (mark.node_selector, *(nodes.node_selector for nodes in mark.gpu_types.values())):
        _refuse_clash(step, labels)


def _unfurnish(step: Step, main: StepContainer) -> None:
    mark, template = main.given, step.template
    if main.is_launched:
        argo_launcher.remove_shells(main.spec)
        argo_launcher.remove_size_input(main.spec)
    recording.take_off_container(main)
    if mark.expose and "variables" in step.own:
        ours = {*mark.exposed(step.own["variables"]), SIZE_VARIABLE}
        main.set_variables([each for each in main.variables() if each["name"] not in ours])
    if mark.tolerations:
        added = further(mark.tolerations, step.own.get("tolerations", []))
        kept = [each for each in template.get("tolerations") or () if each not in added]
        set_or_remove(template, "tolerations", kept)


def _exposed(mark: Mark, own: set[str]) -> Iterator[Json]:
    """The variables that tell a container its size. The layout fills in those that are empty."""
    for name, (place, divisor) in mark.exposed(own).items():
        if name == GPUS_VARIABLE:
            yield {"name": name, "value": ""}
        else:
            selector = {"resource": f"{place.section}.{place.resource}", "divisor": divisor}
            yield {"name": name, "valueFrom": {"resourceFieldRef": selector}}
    # KFP's cache sees neither the pod's resources nor what the downward API makes of them.
    yield {"name": SIZE_VARIABLE, "value": ""}


def _refuse_clash(step: Step, labels: Mapping[str, object]) -> None:
    own = step.template.get("nodeSelector") or {}
    for key in own.keys() & labels.keys():
        formula = step.formula_in(own[key])
        first, second = own[key] if formula is None else formula, quantity(labels[key])
        if str(first) != str(second):
            raise ResourceError(
                f"it is {first!s} by KFP's setter, but {second!s} by set_resources or the GPU type",
                "Set it once",
                field=f"node selector {key}",
            )
