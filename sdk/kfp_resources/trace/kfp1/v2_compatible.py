"""v2-compatible mode: each step runs under KFP's launcher, which records metadata.

kfp 1.8.24 dropped the mode. This supplies it on every release, with the output of 1.8.22.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kfp import dsl
from kubernetes import client as k8s

from kfp_resources.errors import ResourceError, TypeMismatch, quote
from kfp_resources.package.argo_launcher import LAUNCHER, RUNTIME_INFO
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.groups import LoopItem
from kfp_resources.trace.kfp1.values import ValueSource

DEFAULT_LAUNCHER_IMAGE = "gcr.io/ml-pipeline/kfp-launcher:1.8.7"
PIPELINE_NAME = ValueSource("", "pipeline-name")
PIPELINE_ROOT = ValueSource("", "pipeline-root")

_VOLUME = "kfp-launcher"
_PARAMETER_TYPES = {
    **dict.fromkeys(["int", "integer"], "INT"),
    **dict.fromkeys(["float", "double"], "DOUBLE"),
    **dict.fromkeys(["str", "string", "text", "bool", "boolean"], "STRING"),
    **dict.fromkeys(["dict", "list", "jsonobject", "jsonarray"], "STRING"),
}
ARTIFACT_TYPES = {
    name.lower(): f"system.{name}"
    for name in (
        *("Artifact", "Dataset", "Model", "HTML", "Markdown"),
        *("Metrics", "ClassificationMetrics", "SlicedClassificationMetrics"),
    )
}


@dataclass(frozen=True)
class _Ports:
    """A step's inputs and outputs, as the launcher is told them."""

    parameters: dict[str, str]
    runtime_info: str


def type_name(declared: object) -> str:
    """A port's type in lower case, without its properties."""
    if isinstance(declared, dict):
        declared = next(iter(declared), "")
    return private.short_type_name(declared).lower() if isinstance(declared, str) else ""


def is_parameter_type(declared: object) -> bool:
    return type_name(declared) in _PARAMETER_TYPES


def adopt(op: Any, component: Any, given: Mapping[str, Any]) -> None:
    """Gives a component's new task the command line that the launcher fills in."""
    inputs = {port.name: port for port in component.inputs or []}
    arguments = {name: _default(p) for name, p in inputs.items() if p.default is not None}
    arguments.update(given)
    for name, port in inputs.items():
        if type_name(port.type) == "pipelinetaskfinalstatus":
            raise ResourceError("this mode has no final status to pass", "Use KFP 2", field=name)
        if name in arguments:
            _check_argument(port, arguments[name])
    op.command, op.arguments = _command_line(component, arguments)
    parameters = {
        name: _as_text(arguments[name])
        for name, port in sorted(inputs.items())
        if name in arguments and is_parameter_type(port.type)
    }
    getattr(op, private.PARAMETER_ARGUMENTS).update(parameters)
    for name in parameters:
        op.artifact_arguments.pop(name, None)
        op.input_artifact_paths.pop(name, None)
    used = [port for name, port in sorted(inputs.items()) if name in arguments]
    op.launcher_ports = _Ports(parameters, _runtime_info(op, used, component.outputs or []))


def wrap(op: Any, launcher_image: str | None) -> None:
    """Puts the launcher in front of the command of a task that `adopt` has seen."""
    ports: _Ports = op.launcher_ports
    flags = {
        "mlmd_server_address": "$(METADATA_GRPC_SERVICE_HOST)",
        "mlmd_server_port": "$(METADATA_GRPC_SERVICE_PORT)",
        "runtime_info_json": f"$({RUNTIME_INFO})",
        "container_image": "$(KFP_V2_IMAGE)",
        "task_name": op.name,
        "pipeline_name": PIPELINE_NAME.placeholder,
        "run_id": "$(KFP_RUN_ID)",
        "run_resource": "workflows.argoproj.io/$(WORKFLOW_ID)",
        "namespace": "$(KFP_NAMESPACE)",
        "pod_name": "$(KFP_POD_NAME)",
        "pod_uid": "$(KFP_POD_UID)",
        "pipeline_root": PIPELINE_ROOT.placeholder,
        "enable_caching": "$(ENABLE_CACHING)",
    }
    container = op.container
    container.args = [*(container.command or []), *(container.args or [])]
    container.command = [
        LAUNCHER,
        *(word for flag, value in flags.items() for word in (f"--{flag}", value)),
        "--",
        *(f"{name}={value}" for name, value in ports.parameters.items()),
        "--",
    ]
    private.add_pod_env(op)
    container.add_env_variable(k8s.V1EnvVar("KFP_V2_IMAGE", container.image))
    container.add_env_variable(k8s.V1EnvVar(RUNTIME_INFO, ports.runtime_info))
    metadata_server = k8s.V1ConfigMapEnvSource(name="metadata-grpc-configmap", optional=True)
    container.add_env_from(k8s.V1EnvFromSource(config_map_ref=metadata_server))
    container.add_volume_mount(k8s.V1VolumeMount(name=_VOLUME, mount_path=f"/{_VOLUME}"))
    op.add_volume({"name": _VOLUME})
    op.add_init_container(
        {
            "name": _VOLUME,
            "image": launcher_image or DEFAULT_LAUNCHER_IMAGE,
            "command": ["launcher", "--copy", LAUNCHER],
            "mirrorVolumeMounts": True,
        }
    )
    op.is_v2 = True
    op.add_pod_label("pipelines.kubeflow.org/v2_component", "true")
    op.add_pod_annotation("pipelines.kubeflow.org/v2_component", "true")


def _as_text(argument: object) -> str:
    """A list or a dict becomes JSON, as it does in v1 mode."""
    if isinstance(argument, list | dict):
        return json.dumps(argument, default=str, sort_keys=True)
    return str(argument)


def _default(port: Any) -> object:
    if port.type == "Integer":
        return int(port.default)
    return float(port.default) if port.type == "Float" else port.default


def _check_argument(port: Any, argument: object) -> None:
    if isinstance(argument, dsl.PipelineParam) and not isinstance(argument, LoopItem):
        source = ValueSource.of(argument)
        producer = private.Pipeline.get_default_pipeline().ops.get(source.step)
        is_parameter = is_parameter_type(argument.param_type) or isinstance(
            producer, dsl.ResourceOp
        )
        shown = f"{source}, of type {argument.param_type},"
    elif isinstance(argument, str | int | float | dict | list | LoopItem):
        is_parameter, shown = True, quote(argument)
    else:
        remedy = "Pass text, a number, a list or a dict"
        raise TypeMismatch(f"{quote(argument)} cannot be passed", remedy, field=port.name)
    if is_parameter != is_parameter_type(port.type):
        kinds = ("an artifact", "a parameter")
        raise TypeMismatch(
            f"{shown} is {kinds[is_parameter]} in v2-compatible mode, but this input, of type"
            f" {port.type}, takes {kinds[not is_parameter]}",
            "Give both a type such as String, or both one such as Dataset",
            field=f"input {port.name}",
        )


def _command_line(component: Any, arguments: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    inputs = {port.name: port.type for port in component.inputs or []}
    outputs = {port.name: port.type for port in component.outputs or []}
    others = private.ExtraPlaceholderResolver()

    def expect(name: str, declared: object, *, parameter: bool) -> None:
        if is_parameter_type(declared) != parameter:
            raise TypeMismatch(
                f"its type {declared} cannot be passed {'by value' if parameter else 'as a file'}"
                " in v2-compatible mode",
                f"Give it a type such as {'String' if parameter else 'Dataset'}",
                field=name,
            )

    def input_path(name: str) -> str:
        expect(name, inputs[name], parameter=False)
        return f"{{{{$.inputs.artifacts['{name}'].path}}}}"

    def output_path(name: str) -> str:
        if is_parameter_type(outputs[name]):
            return f"{{{{$.outputs.parameters['{name}'].output_file}}}}"
        return f"{{{{$.outputs.artifacts['{name}'].path}}}}"

    def placeholder(arg: Any, **context: Any) -> Any:
        if isinstance(arg, private.InputValuePlaceholder) and arg.input_name in arguments:
            expect(arg.input_name, inputs[arg.input_name], parameter=True)
            return f"{{{{$.inputs.parameters['{arg.input_name}']}}}}"
        return others.resolve_placeholder(arg, **context)

    resolved = private.resolve_command_line(
        component,
        arguments,
        input_path_generator=input_path,
        output_path_generator=output_path,
        placeholder_resolver=placeholder,
    )
    for declared, by_uri in ((inputs, others.input_paths), (outputs, others.output_paths)):
        for name in by_uri:
            expect(name, declared[name], parameter=False)
    return resolved.command, resolved.args


def _runtime_info(op: Any, inputs: list[Any], outputs: list[Any]) -> str:
    sections = ("inputParameters", "inputArtifacts", "outputParameters", "outputArtifacts")
    info: dict[str, dict[str, Any]] = {section: {} for section in sections}
    for port in inputs:
        if primitive := _PARAMETER_TYPES.get(type_name(port.type)):
            info["inputParameters"][port.name] = {"type": primitive}
        else:
            path = op.input_artifact_paths[port.name]
            info["inputArtifacts"][port.name] = {"metadataPath": path, **_schema(port.type)}
    for port in sorted(outputs, key=lambda port: port.name):
        path = op.file_outputs[port.name]
        if primitive := _PARAMETER_TYPES.get(type_name(port.type)):
            info["outputParameters"][port.name] = {"type": primitive, "path": path}
        else:
            info["outputArtifacts"][port.name] = {**_schema(port.type), "metadataPath": path}
    return json.dumps(info)


def _schema(declared: object) -> dict[str, str]:
    name = declared if isinstance(declared, str) else ""
    if not re.fullmatch("google.[A-Za-z]+", name):
        name = ARTIFACT_TYPES.get(name.lower(), ARTIFACT_TYPES["artifact"])
    return {"schemaTitle": name, "instanceSchema": "", "schemaVersion": "0.0.1"}
