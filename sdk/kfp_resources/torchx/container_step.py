"""A TorchX app of one pod as a component, and as a step."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import kfp
from kfp import components, dsl
from kubernetes import client as k8s
from torchx import specs

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.files.packages import dump_yaml
from kfp_resources.jobs.blueprint import digest, slug
from kfp_resources.jobs.shapes import as_mapping
from kfp_resources.jobs.writer import without_empty
from kfp_resources.kube.api import Data
from kfp_resources.sizes.text import Text
from kfp_resources.torchx import counts
from kfp_resources.torchx.apps import checking, label_value, translate
from kfp_resources.torchx.deferred import Deferred
from kfp_resources.torchx.macros import IN_A_STEP
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.manifests import CountAsText, JsonText
from kfp_resources.trace.kfp1.scope import require_our_compiler
from kfp_resources.trace.kfp1.values import (
    ValueSource,
    is_run_time,
    leaves,
    misplaced_formula,
    sources,
)

_UI_METADATA = "mlpipeline-ui-metadata"
_UI_METADATA_PATH = "/kfp-resources/ui-metadata.json"
_USE_A_JOB = "Use resource_from_app(app, queue) or job_op(job_from_app(app))"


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


class _Pod:
    """An app's one pod, split into what a component can state and what is set on its task.

    Attributes:
        late_env: The variables that a component cannot state.
        inputs: The component's input for each run-time value in the command or a variable.
    """

    def __init__(self, app: specs.AppDef) -> None:
        _check_is_one_pod(app)
        self._name = f"{app.name}-{app.roles[0].name}"
        self.deferred = Deferred(translate(app, IN_A_STEP, {"elastic": None}))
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
        use = f"{label_value(op.name[:17])}-{digest(op.name)[:8]}-{dsl.RUN_ID_PLACEHOLDER}"
        op.pod_labels.update(self._template["metadata"]["labels"])
        op.add_pod_label("torchx.pytorch.org/replica-id", "0")
        op.add_pod_label("app.kubernetes.io/instance", use)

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
        parts = [
            part
            if isinstance(part, str)
            else {"inputValue": self.inputs[ValueSource.of(part.name)]}
            for part in Text.of(word).parts
        ]
        return word if not parts else parts[0] if len(parts) == 1 else {"concat": parts}


def _check_is_one_pod(app: specs.AppDef) -> None:
    if len(app.roles) != 1:
        raise ResourceError(
            f"a step is one pod, so it cannot run {len(app.roles)} roles", _USE_A_JOB, field="roles"
        )
    replicas = counts.literal(app.roles[0].num_replicas, "num_replicas")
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
