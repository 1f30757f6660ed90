"""Every private name of KFP 1.8 that we rely on, checked once on import."""

from __future__ import annotations

from typing import Any

from kfp_resources.trace.patches import find

StockCompiler = find(
    "compiler.compiler",
    "Compiler",
    "_create_workflow",
    "_create_pipeline_workflow",
    "_create_dag_templates",
    "_create_and_write_workflow",
    "_sanitize_and_inject_artifact",
    "_write_workflow",
)
Pipeline = find("dsl._pipeline", "Pipeline", "add_op", "push_ops_group")
OpsGroup = find("dsl._ops_group", "OpsGroup", "_make_name_unique")
BaseOp = find("dsl._container_op", "BaseOp", "inputs", "attrs_with_pipelineparams")
ContainerOp = find("dsl._container_op", "ContainerOp", "_DISABLE_REUSABLE_COMPONENT_WARNING")
Container = find("dsl._container_op", "Container", "add_resource_limit", "add_resource_request")
UserContainer = find("dsl._container_op", "UserContainer", "openapi_types")
Resource = find("dsl._resource_op", "Resource", "openapi_types")
InputValuePlaceholder = find("components._structures", "InputValuePlaceholder")
ExtraPlaceholderResolver = find("dsl._component_bridge", "ExtraPlaceholderResolver")

create_task = find("dsl._component_bridge", "_create_container_op_from_component_and_arguments")
resolve_command_line = find("components._components", "_resolve_command_line_and_paths")
op_to_template = find("compiler._op_to_template", "_op_to_template")
prune_data_passing = find("compiler._data_passing_rewriter", "fix_big_data_passing")
add_pod_env = find("compiler._default_transformers", "add_kfp_pod_env")
sanitize_name = find("compiler._k8s_helper", "sanitize_k8s_name")
pythonic_name = find("components._naming", "_sanitize_python_function_name")
short_type_name = find("components.type_annotation_utils", "get_short_type_name")

compiler_module = find("compiler.compiler")
modelbase = find("components.modelbase")
_bridge = find("dsl._component_bridge")
_rewriter = find("compiler._data_passing_rewriter")

# Attributes that a compile patches, each as its owner and its name.
TASK_CONSTRUCTOR = _bridge, "_create_container_op_from_component_and_arguments"
V2_SPECS = _bridge, "_attach_v2_specs"  # Gone in 1.8.24.
DATA_PASSING = _rewriter, "fix_big_data_passing"
DATA_PASSING_COPY = _rewriter, "copy"
PIPELINE_DECORATOR = find("dsl._pipeline"), "_pipeline_decorator_handler"
GRAPH_ARGUMENT_TYPE = find("dsl._component"), "PipelineParam"
BARE_OP_WARNING = ContainerOp, "_DISABLE_REUSABLE_COMPONENT_WARNING"

# Attributes of an op.
CONTAINER = "_container"
PARAMETER_ARGUMENTS = "_parameter_arguments"


def declared_inputs(op: Any) -> list[Any]:
    """The op's own list of inputs, after moving its component's run-time arguments into it."""
    inputs: list[Any] = op._inputs
    arguments = op._component_spec_inputs_with_pipeline_params
    if arguments is not inputs:
        inputs += arguments
        arguments.clear()
    return inputs


def component_of(op: Any) -> Any:
    return getattr(op, "_metadata", None)


def replace_component(op: Any, stand_in: object) -> dict[str, Any]:
    """Replaces the models that KFP would write as annotations, and returns them by those names."""
    models = {}
    if component_of(op) and not op.is_v2:
        models["component_spec"], op._metadata = op._metadata, stand_in
    if "_component_ref" in vars(op):
        models["component_ref"], op._component_ref = op._component_ref, stand_in
    return models


def pipeline_name_of(function: Any) -> str:
    return str(getattr(function, "_component_human_name", ""))


def number_group(group: Any) -> None:
    group._make_name_unique()
