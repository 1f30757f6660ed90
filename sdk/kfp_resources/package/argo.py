"""A package for Argo, from KFP 1.8 in either mode, as the passes see it.

`lift` reads each step back to its marks. `ArgoPackage` also takes off what those marks added,
and puts everything back when the passes are done.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kfp_resources.engines.guards import input_name, unescaped
from kfp_resources.errors import ResourceError, blame
from kfp_resources.jobs.launcher import JOB_OPTION
from kfp_resources.package import (
    argo_launcher,
    argo_migration,
    argo_retries,
    argo_template,
    manifests,
)
from kfp_resources.package.argo_graph import (
    GUARD_INPUT,
    INPUT,
    PARAMETER,
    Graph,
    Origin,
    annotations_of,
    ports,
    tag,
    take_annotation,
)
from kfp_resources.package.argo_layout import Layout
from kfp_resources.package.argo_lowering import Hoisting, Lowering
from kfp_resources.package.argo_step import ANNOTATION, Step, StepContainer
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.manifests import dig
from kfp_resources.package.model import Call, Container, Json, Number, Options
from kfp_resources.pod import size_of
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.sizes.text import Ref, Text

V2_MARK = "pipelines.kubeflow.org/v2_pipeline"

_KFP = "pipelines.kubeflow.org/"
_NUMBER_TYPES = ("int", "integer", "float", "double")
_INPUT_TAG = re.compile(r"\{\{=?inputs\.parameters\.([-\w]+)\}\}")
_PARAMETER_TAG = re.compile(r"\{\{workflow\.parameters\.([-\w]+)\}\}")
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
                argo_template.take_off(step, step.main)
                if job := JobStep.of(step.name, step.main.spec):
                    self._jobs[step.name] = job
                step.main.is_helper = bool(job) or size_of.is_in(step.main.command())
            step.own = {}

    def repair(self) -> None:
        for step in self._steps.values():
            with blame(step=step.name):
                argo_template.respell(step)
            if step.main and step.main.is_launched and self._graph.may_repeat(step.name):
                argo_launcher.separate_artifacts(step.main.spec)
        if _pass_exit_parameters(self._spec):
            self._graph = Graph(self._spec)
            for step in self._steps.values():
                step.graph = self._graph

    def pipelines(self) -> list[Sequence[Call]]:
        calls = _Calls(self._steps)
        steps = self._steps.values()
        return [[calls.of(x, x.main, self._jobs.get(x.name)) for x in steps if x.main]]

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
        argo_template.keep_foreign_sizes(container)
        argo_template.write(container)
    if step.main:
        argo_template.put_on(step, step.main, options.policy.shell_image)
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


class _Calls:
    """What each step was called with, worked out from the package alone.

    Identities are digests of this, and histories hold them. So it has to come out as the source
    spelled it, before KFP renamed the ports for Argo.
    """

    def __init__(self, steps: Mapping[str, Step]) -> None:
        self._steps = steps
        self._components: dict[str, Json] = {}

    def of(self, step: Step, main: StepContainer, job: JobStep | None) -> Call:
        shown = annotations_of(step.template).get(_KFP + "task_display_name")
        call = Call(step.name, self._component(step), None if "{{" in str(shown) else shown)
        if job:
            call.containers, call.arguments = job.roles, self._job_arguments(step, main, job)
        else:
            call.containers, call.arguments = [main], self._arguments(step, main)
            main.numbers = dict(self._numbers(step))
        return call

    def _component(self, step: Step) -> str:
        """The component's name. Where KFP does not note it, that is the step's less its number."""
        if name := self._component_spec(step).get("name"):
            return str(name)
        numbered = re.fullmatch("(.*)-([2-9]|[1-9][0-9]+)", step.name)
        if not numbered or numbered[1] not in self._steps:
            return step.name
        # A second `train`, unless its own function is called `train_2`.
        function = f"def {step.name.replace('-', '_')}("
        return step.name if function in str(step.template).lower() else numbered[1]

    def _arguments(self, step: Step, main: StepContainer) -> object:
        """What it takes by value, and as files. A component's own command is left out."""
        annotations = annotations_of(step.template)
        by_value: object = [main.spec.get("command"), main.spec.get("args")]
        if _KFP + "component_ref" in annotations or _KFP + "component_spec" in annotations:
            by_value = json.loads(annotations.get(_KFP + "arguments.parameters", "{}"))
        return [self._with_refs(step, by_value), self._files(step)]

    def _numbers(self, step: Step) -> Iterator[tuple[str, Number]]:
        """Each int or float input that it takes by value."""
        types = {x["name"]: x.get("type") for x in self._component_spec(step).get("inputs") or ()}
        for name, each in _runtime_info(step).get("inputParameters", {}).items():
            types[name] = each.get("type")
        passed = json.loads(annotations_of(step.template).get(_KFP + "arguments.parameters", "{}"))
        formulas = {
            tag(INPUT + input_name(place)): argument.formula
            for place, argument in enumerate(step.given.arguments.values())
        }
        for name, word in passed.items():
            if str(types.get(name)).lower() not in _NUMBER_TYPES:
                continue
            value = formulas[word] if word in formulas else step.formula_in(word)
            if value is not None or "{{" not in word:
                yield name, Number(word, quantity(word) if value is None else value)

    def _job_arguments(self, step: Step, main: StepContainer, job: JobStep) -> object:
        """What no option changes of a job: its values, and what its roles run."""
        words = list(main.spec["args"])
        del words[words.index(JOB_OPTION) + 1]
        roles = [[role.role, role.spec.get("command"), role.spec.get("args")] for role in job.roles]
        return [self._with_refs(step, words), json.dumps(roles, sort_keys=True)]

    def _files(self, step: Step) -> dict[str, object]:
        names = {path: name for name, path in self._input_paths(step).items()}
        files: dict[str, object] = {}
        for artifact in ports(step.template, "inputs", "artifacts"):
            name, path = artifact["name"], str(artifact.get("path"))
            content = dig(artifact, "raw", "data")
            if content is None:  # KFP has named it after its source.
                origin = step.graph.origin(step.name, name, "artifacts")
                default = re.fullmatch("/tmp/inputs/([^/]*)/data", path)
                name = _sanitized(names.get(path, default[1] if default else name))
                files[name] = Text((self._ref(origin),))
            elif parameter := _PARAMETER_TAG.fullmatch(content):  # An exit task's.
                files[name] = Text((Ref(parameter[1]),))
            else:
                files[name] = self._with_refs(step, unescaped(content))
        return files

    def _with_refs(self, step: Step, data: object) -> Any:
        if isinstance(data, dict):
            return {key: self._with_refs(step, item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._with_refs(step, item) for item in data]
        if not isinstance(data, str):
            return data
        parts: list[str | Ref] = []
        for i, piece in enumerate(_INPUT_TAG.split(data)):
            if i % 2 and GUARD_INPUT.fullmatch(piece):
                parts.append(Ref(f"kfp-resources.formula-{int(piece[1:]) - 1}"))
            elif i % 2:
                parts.append(self._ref(step.graph.origin(step.name, piece)))
            elif piece:
                parts.append(piece)
        return Text(tuple(parts))

    def _ref(self, origin: Origin) -> Ref:
        if origin.step in self._steps and not origin.item:
            declared = self._output_names(self._steps[origin.step])
            name = next((each for each in declared if _sanitized(each) == origin.name), origin.name)
            origin = origin._replace(name=name)
        return Ref(str(origin), label=str(origin))

    def _component_spec(self, step: Step) -> Json:
        text = annotations_of(step.template).get(_KFP + "component_spec", "{}")
        if text not in self._components:
            self._components[text] = json.loads(text)
        return self._components[text]

    def _input_paths(self, step: Step) -> dict[str, str]:
        if artifacts := _runtime_info(step).get("inputArtifacts"):
            return {name: each.get("metadataPath") for name, each in artifacts.items()}
        names = [each["name"] for each in self._component_spec(step).get("inputs") or ()]
        return {x: f"/tmp/inputs/{re.sub('[^-_.0-9a-zA-Z]+', '_', x)}/data" for x in names}

    def _output_names(self, step: Step) -> list[str]:
        info = _runtime_info(step)
        declared = [each["name"] for each in self._component_spec(step).get("outputs") or ()]
        return [*declared, *info.get("outputParameters", ()), *info.get("outputArtifacts", ())]


def _runtime_info(step: Step) -> Json:
    """The ports of a step in v2-compatible mode."""
    return argo_launcher.runtime_info(step.main.spec) if step.main else {}


def _sanitized(name: str) -> str:
    """A port's name as KFP gives it to Argo."""
    return re.sub("[^_0-9A-Za-z]+", "-", name).strip("-")
