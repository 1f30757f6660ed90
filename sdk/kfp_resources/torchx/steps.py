"""A TorchX app as a step of KFP 1.8: a container, or a resource that creates a Volcano job.

Neither has a launcher to fill in the job's run-time values, so `_Deferred` carries them into the
manifest, where Argo does that.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import kfp
from kfp import components, dsl
from kubernetes import client as k8s
from torchx import specs

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.files.packages import dump_yaml
from kfp_resources.jobs import slots
from kfp_resources.jobs.backends import JOB_LABEL, RECORD_ANNOTATION, backend_named
from kfp_resources.jobs.blueprint import Blueprint, Count, digest, slug
from kfp_resources.jobs.model import Job, Outline, role_name
from kfp_resources.jobs.shapes import as_mapping
from kfp_resources.jobs.torchrun import PROCESSES, annotation
from kfp_resources.jobs.writer import without_empty
from kfp_resources.kube.api import Data
from kfp_resources.sizes.formula import ROUND_UP, VALUE, Formula, quantity
from kfp_resources.sizes.text import Text, Unknown
from kfp_resources.torchx.apps import checking, job_from_app, label_value, translate
from kfp_resources.torchx.commands import IN_A_STEP, literal_count, nodes_of, uses_torchrun
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.scope import require_our_compiler
from kfp_resources.trace.kfp1.values import (
    CountAsText,
    DataResourceOp,
    JsonText,
    ValueSource,
    is_run_time,
    leaves,
    misplaced_formula,
    sources,
)

_UI_METADATA = "mlpipeline-ui-metadata"
_UI_METADATA_PATH = "/kfp-resources/ui-metadata.json"
_USE_A_JOB = "Use resource_from_app(app, queue) or job_op(job_from_app(app))"

_NAME_VARIABLE = "VOLCANO_JOB_NAME"
_RESTARTS = {"APPLICATION": "RestartJob", "ROLE": "RestartTask", "REPLICA": "RestartPod"}


def component_text(app: specs.AppDef) -> str:
    """See `kfp_resources.torchx.component_spec_from_app`."""
    with checking(app):
        pod = _Pod(app)
        if pod.late_env or is_run_time(pod.container["image"]):
            raise ResourceError(
                "a component's YAML can only hold a literal here",
                "Use component_from_app",
                field=f"env {pod.late_env[0]['name']}" if pod.late_env else "image",
            )
        return pod.component()


def step_factory(app: specs.AppDef, ui_metadata: Mapping[str, object] | None) -> Callable[..., Any]:
    """See `kfp_resources.torchx.component_from_app`."""
    with checking(app):
        pod = _Pod(app)
        document = None if ui_metadata is None else _as_json(ui_metadata)
    create = components.load_component_from_text(pod.component())

    def add_step(*args: object, **kwargs: object) -> Any:
        with blame(step=pod.deferred.step):
            pod.check_compiler()
        # As text, a value of any type suits the input.
        op = create(*args, **{name: s.placeholder for s, name in pod.inputs.items()} | kwargs)
        pod.apply(op)
        if document is not None:
            # Argo itself writes the file and then collects it, so the image needs no shell.
            op.artifact_arguments["ui-metadata"] = document
            op.input_artifact_paths["ui-metadata"] = _UI_METADATA_PATH
            op.output_artifact_paths[_UI_METADATA] = _UI_METADATA_PATH
        return op

    return add_step


def volcano_step(app: specs.AppDef, **settings: Any) -> DataResourceOp:
    """See `kfp_resources.torchx.resource_from_app`. `settings` are `Job`'s."""
    with checking(app):
        deferred = _Deferred(job_from_app(app, elastic=None, **settings))
        (rendered,) = backend_named("volcano").render(deferred.blueprint, f"$({_NAME_VARIABLE})")
        manifest = deferred.restore(rendered)
        _let_the_server_name(manifest, deferred.blueprint.unique_name("").rpartition("-")[0])
        roles = {role_name(role.name): role for role in app.roles}
        _start_a_process_without_gpus(manifest["spec"])
        _set_minimums(manifest["spec"], roles)
        _set_policies(manifest["spec"], roles)
        _check_compiler(manifest)
    op = DataResourceOp(
        name=deferred.step,
        k8s_resource=manifest,
        action="create",
        success_condition="status.state.phase = Completed",
        failure_condition="status.state.phase in (Failed,Terminated,Aborted)",
        set_owner_reference=True,
    )
    # KFP's cache key leaves the manifest out, so one job would pass for any other.
    op.add_pod_annotation("pipelines.kubeflow.org/max_cache_staleness", "P0D")
    return op


class _Deferred:
    """A job whose run-time values are set aside while a backend renders it.

    Each goes through the backend as an `Unknown`, and `restore` puts KFP's value in its place.

    Attributes:
        step: What to call the job's step.
        blueprint: The job, with an `Unknown` for each of them.
        is_sized: Whether any of them is a size or a count.
    """

    def __init__(self, job: Job) -> None:
        if is_run_time(job.name):
            raise ResourceError("it also names the step", "Use a literal", field="name")
        outline = Outline(job)
        self._placeholders = {name: ref.name for ref, name in outline.inputs.items()}
        self._fields: dict[str, slots.Slot] = {}  # By the text of its Unknown.
        self.step = outline.step
        self.blueprint = Blueprint.of(outline.data, {}, self._set_aside)
        self.is_sized = any(slots.size_field(slot.kind) for slot in self._fields.values())

    def restore(self, data: Any, key: str = "") -> Any:
        """Something made from `blueprint`, with KFP's placeholders and formulas back in it."""
        if isinstance(data, list):
            return [self.restore(item, key) for item in data]
        if isinstance(data, dict):
            return {name: self.restore(item, name) for name, item in data.items()}
        if not isinstance(data, Unknown):
            return data
        first, *addends = _terms(data)
        kind, label, formula = self._fields[str(first)]
        if not slots.size_field(kind):
            return _as_text(formula, label)
        for addend in addends:  # Each count is rounded up by itself, as it is in its own field.
            term = quantity(addend) if isinstance(addend, int) else self._fields[addend].formula
            formula = _whole(formula) + _whole(term)
        if key == "value":  # That of a variable, such as WORLD_SIZE.
            return CountAsText(formula, label)
        return formula

    def _set_aside(self, slot: slots.Slot, missing: str) -> str:
        if slot.kind in ("port", "seconds"):
            remedy = "Use a literal, or job_op(job_from_app(app))"
            raise ResourceError("this step takes no run-time value here", remedy, field=slot.label)
        named = slot.formula.with_refs(lambda ref: replace(ref, name=self._placeholders[ref.name]))
        text = f"<value {len(self._fields)}>"
        self._fields[text] = slot._replace(formula=named)
        return text


def _terms(count: Count) -> list[Count]:
    if isinstance(count, slots.UnknownSum):
        return [term for each in count.terms for term in _terms(each)]
    return [count]


def _whole(count: Formula) -> Formula:
    return count if count.operator == VALUE else count.round_up(1)


def _as_text(formula: Formula, label: str) -> str | CountAsText:
    if formula.operator == VALUE and not formula.unit:
        return formula.text.fill({ref.name: ref.name for ref in formula.refs()})
    if formula.operator == ROUND_UP and re.fullmatch("[0-9]+", str(formula.arguments[1])):
        return CountAsText(formula, label)
    raise ResourceError(
        f"Argo cannot write the formula {formula!s} as text",
        "End a count with .round_up(1), or use job_op(job_from_app(app))",
        field=label,
    )


class _Pod:
    """An app's one pod, split into what a component can state and what is set on its task.

    Attributes:
        late_env: The variables that a component cannot state.
        inputs: The component's input for each run-time value in the command or a variable.
    """

    def __init__(self, app: specs.AppDef) -> None:
        _check_is_one_pod(app)
        self._name = f"{app.name}-{app.roles[0].name}"
        self.deferred = _Deferred(translate(app, IN_A_STEP, {"elastic": None}))
        self._template = self.deferred.restore(self.deferred.blueprint.groups[0].template)
        for leaf in leaves(self._template):
            if isinstance(leaf, CountAsText):
                raise misplaced_formula(leaf.count)
        self.container: Data = self._template["spec"]["containers"][0]
        env = self.container.get("env", [])
        self.late_env = [each for each in env if "valueFrom" in each or is_run_time(each)]
        self.inputs: dict[ValueSource, str] = {}
        # Variables count too, since v2-compatible mode caches a step by its inputs.
        for source in sources([self.container.get(key) for key in ("command", "args", "env")]):
            name = private.pythonic_name(f"in {source}")
            is_taken = name in self.inputs.values()
            self.inputs.setdefault(source, f"{name}_{len(self.inputs)}" if is_taken else name)

    def component(self) -> str:
        container = self.container
        env = [each for each in container.get("env", []) if each not in self.late_env]
        implementation = without_empty(
            image="chosen-at-run-time" if is_run_time(container["image"]) else container["image"],
            command=[self._word(word) for word in container.get("command", [])],
            args=[self._word(word) for word in container.get("args", [])],
        )
        implementation["env"] = {each["name"]: each["value"] for each in env}
        is_plain = re.fullmatch(r"[A-Za-z][-\w ]{0,62}", self._name, re.ASCII)
        return dump_yaml(
            {
                "name": self._name if is_plain else slug(self._name),
                "description": f"The TorchX app {self.deferred.step}",
                **without_empty(
                    inputs=[{"name": n, "type": "String"} for n in self.inputs.values()]
                ),
                "outputs": [],
                "implementation": {"container": implementation},
            }
        )

    def check_compiler(self) -> None:
        if self.deferred.is_sized:
            require_our_compiler("a run-time size or count")
        if kfp.COMPILING_FOR_V2 and "command" not in self.container:
            raise ResourceError(
                "KFP's launcher takes the place of the image's own in v2-compatible mode",
                "Give the role one",
                field="entrypoint",
            )

    def apply(self, op: Any) -> None:
        """Gives the component's task the rest."""
        self._apply_to_container(op.container)
        spec = self._template["spec"]
        for volume in spec.get("volumes", []):
            op.add_volume(_as_model(volume, "V1Volume"))
        for key, value in spec.get("nodeSelector", {}).items():
            op.add_node_selector_constraint(key, value)
        if self.deferred.blueprint.retries:
            op.set_retry(self.deferred.restore(self.deferred.blueprint.retries))
        instance = f"{label_value(op.name[:17])}-{digest(op.name)[:8]}-{dsl.RUN_ID_PLACEHOLDER}"
        op.pod_labels.update(self._template["metadata"]["labels"])
        op.add_pod_label("torchx.pytorch.org/replica-id", "0")
        op.add_pod_label("app.kubernetes.io/instance", instance)

    def _apply_to_container(self, container: Any) -> None:
        own = self.container
        container.image = own["image"]
        for resource, size in own["resources"].get("requests", {}).items():
            container.add_resource_request(resource, size)
        for resource, size in own["resources"].get("limits", {}).items():
            container.add_resource_limit(resource, size)
        if self.late_env:  # All of them anew, since one may refer to those before it.
            container.env = _as_model(own["env"], "list[V1EnvVar]")
        container.ports = _as_model(own.get("ports"), "list[V1ContainerPort]")
        container.volume_mounts = _as_model(own.get("volumeMounts"), "list[V1VolumeMount]")
        if "securityContext" in own:
            container.set_security_context(_as_model(own["securityContext"], "V1SecurityContext"))

    def _word(self, word: str) -> Any:
        """A word of the command, with an input in place of each run-time value."""
        parts: list[Any] = []
        for part in Text.of(word).parts:
            if isinstance(part, str):
                parts.append(part)
            else:
                parts.append({"inputValue": self.inputs[ValueSource.of(part.name)]})
        if len(parts) > 1:
            return {"concat": parts}
        return parts[0] if parts else word


def _check_is_one_pod(app: specs.AppDef) -> None:
    if len(app.roles) != 1:
        raise ResourceError(
            f"a step is one pod, so it cannot run {len(app.roles)} roles", _USE_A_JOB, field="roles"
        )
    replicas = literal_count(app.roles[0].num_replicas, "num_replicas")
    if replicas != 1:
        count = "a run-time number of" if replicas is None else replicas
        raise ResourceError(
            f"a step is one pod, so it cannot run {count} replicas",
            _USE_A_JOB,
            field="num_replicas",
        )


def _as_model(data: object, model: str) -> object:
    """Part of a manifest as an object of the `kubernetes` package, which is what KFP takes."""
    return k8s.ApiClient().deserialize(SimpleNamespace(data=json.dumps(data)), model)


def _as_json(ui_metadata: Mapping[str, object]) -> JsonText:
    def encode(value: object) -> object:
        if isinstance(value, dsl.PipelineParam):
            return str(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise ResourceError(
            f"{quote(value)} cannot be written as JSON",
            "Use text, numbers, lists and mappings",
            field="ui_metadata",
        )

    text = json.dumps(as_mapping(ui_metadata, "ui_metadata"), default=encode)
    # Argo passes it in a variable, in which the kubelet would expand $$ and $(NAME).
    return JsonText(re.sub(r"\$(?=[$(])", r"\\u0024", text))


def _let_the_server_name(manifest: Data, stem: str) -> None:
    """Each run, retry and loop item then gets a new name, which the pods learn from Volcano."""
    metadata = manifest["metadata"]
    del metadata["name"], metadata["labels"][JOB_LABEL], metadata["annotations"][RECORD_ANNOTATION]
    metadata["generateName"] = f"{stem}-"
    for task in manifest["spec"]["tasks"]:
        del task["template"]["metadata"]["labels"][JOB_LABEL]
        env = task["template"]["spec"]["containers"][0]["env"]
        env.insert(0, {"name": _NAME_VARIABLE, "valueFrom": annotation("volcano.sh/job-name")})


def _start_a_process_without_gpus(spec: Data) -> None:
    """Torchrun starts a process for each GPU, and a run-time number of those may be 0."""
    for task in spec["tasks"]:
        for each in task["template"]["spec"]["containers"][0]["env"]:
            if each["name"] == PROCESSES and isinstance(text := each.get("value"), CountAsText):
                each["value"] = CountAsText(text.count.clamp(1), text.label)


def _set_minimums(spec: Data, roles: dict[str, specs.Role]) -> None:
    """Lets the job start with each role's ``min_replicas``."""
    minimums = [(task, nodes_of(roles[task["name"]]).fewest) for task in spec["tasks"]]
    if all(fewest is None for _, fewest in minimums):
        return
    for task, fewest in minimums:
        if fewest is not None:
            task["minAvailable"] = fewest
    needed = [task["minAvailable"] for task in spec["tasks"]]
    if is_run_time(needed):
        first, *others = (quantity(count).round_up(1) for count in needed)
        spec["minAvailable"] = sum(others, first)
    else:
        spec["minAvailable"] = sum(needed)
    # A node that starts after the others have ended would wait for them in vain.
    if len(roles) == 1 and all(map(uses_torchrun, roles.values())):
        spec["minSuccess"] = spec["minAvailable"]


def _set_policies(spec: Data, roles: dict[str, specs.Role]) -> None:
    """Gives each role its own answer to a lost pod, unless the job's suits them all."""
    actions = [_action(roles[task["name"]]) for task in spec["tasks"]]
    if set(actions) == {spec["policies"][0]["action"]}:
        return
    policies = spec.pop("policies")
    for task, action in zip(spec["tasks"], actions, strict=True):
        if action:
            task["policies"] = [policy | {"action": action} for policy in policies]


def _action(role: specs.Role) -> str | None:
    if literal_count(role.max_retries, "max_retries") != 0:
        return _RESTARTS[role.retry_policy]
    # A role with workers to spare goes on without the one that it lost.
    return "TerminateJob" if nodes_of(role).fewest is None else None


def _check_compiler(manifest: Data) -> None:
    if any(isinstance(leaf, Formula | CountAsText) for leaf in leaves(manifest)):
        require_our_compiler("a run-time size or count")
    elif is_run_time(manifest):  # With the stock compiler, a quote in a value could add keys.
        require_our_compiler("run-time text in a manifest")
