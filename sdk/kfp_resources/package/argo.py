"""A package for Argo, from KFP 1.8 in either mode, as the passes see it.

`lift` reads each step back to its marks. `ArgoPackage` also takes off what those marks added,
and puts everything back when the passes are done.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import (
    argo_additions,
    argo_launcher,
    argo_literals,
    argo_migration,
    argo_retries,
    manifests,
)
from kfp_resources.package.argo_calls import calls_of
from kfp_resources.package.argo_graph import (
    PARAMETER,
    Graph,
    annotations_of,
    ports,
    tag,
    take_annotation,
)
from kfp_resources.package.argo_layout import Layout
from kfp_resources.package.argo_lowering import Hoisting, Lowering
from kfp_resources.package.argo_step import (
    ANNOTATION,
    Step,
)
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Call, Container, Json, Options
from kfp_resources.pod import size_of
from kfp_resources.sizes.learnt import plain_name

V2_MARK = "pipelines.kubeflow.org/v2_pipeline"

# As KFP writes them. A field that is taken out and put back then always lands in the same place.
_STEP_FIELDS = (
    *("name", "container", "script", "resource", "inputs", "outputs", "nodeSelector"),
    *("tolerations", "affinity", "metadata", "retryStrategy", "activeDeadlineSeconds"),
    *("initContainers", "sidecars", "volumes", "podSpecPatch", "timeout"),
)
_DAG_FIELDS = ("name", "parallelism", "inputs", "outputs", "dag", "retryStrategy", "metadata")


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
        self._layouts: list[Layout] = []  # `check` makes them, and `lower` writes them.
        for step in self._steps.values():
            if step.main:
                argo_additions.take_off(step, step.main)
                if job := JobStep.of(step.name, step.main.spec):
                    self._jobs[step.name] = job
                step.main.is_helper = bool(job) or size_of.is_in(step.main.command())
            step.own = {}

    def repair(self) -> None:
        for step in self._steps.values():
            with blame(step=step.name):
                argo_literals.respell(step)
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
        for step in self._steps.values():
            with blame(step=step.name):
                self._layouts.append(layout := _lay_out(step, options))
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
            marked = step.main.asked.refs() if step.main and not step.main.is_plain else ()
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


def _lay_out(step: Step, options: Options) -> Layout:
    """Puts what a step has been given into its template, with a slot for each run-time value."""
    for container in step.containers:
        argo_literals.write(container)
    if step.main:
        argo_additions.put_on(step, step.main, options.policy.shell_image)
    return Layout(step)


def _pipeline_name(document: Json) -> str:
    """As KFP writes it for a run: ``index-the-docs`` for "Index the Docs"."""
    described = annotations_of(document).get("pipelines.kubeflow.org/pipeline_spec", "{}")
    metadata = document.get("metadata") or {}
    own = metadata.get("name") or metadata.get("generateName", "").removesuffix("-")
    return plain_name(str(json.loads(described).get("name") or own))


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
