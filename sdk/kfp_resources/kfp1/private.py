"""Every private name of KFP 1.8 that we rely on, checked once on import."""

from __future__ import annotations

import importlib
from typing import Any

import kfp

from kfp_resources.sizing.errors import ResourceError
from kfp_resources.swaps import Swap as Swap
from kfp_resources.swaps import swapped as swapped


def _find(module: str, *attributes: str) -> Any:
    """The first attribute of a module of KFP, or the module, after checking the others on it."""
    try:
        found = importlib.import_module(f"kfp.{module}")
        found = getattr(found, attributes[0]) if attributes else found
        for attribute in attributes[1:]:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise ResourceError(
            f"kfp {kfp.__version__} is not one that kfp-resources can extend ({error})",
            "Install 'kfp>=1.8.22,<2'",
        ) from error
    return found


StockCompiler = _find(
    "compiler.compiler",
    "Compiler",
    "_create_workflow",
    "_create_pipeline_workflow",
    "_create_dag_templates",
    "_create_and_write_workflow",
    "_sanitize_and_inject_artifact",
    "_write_workflow",
)
Pipeline = _find("dsl._pipeline", "Pipeline", "add_op", "push_ops_group")
OpsGroup = _find("dsl._ops_group", "OpsGroup", "_make_name_unique")
BaseOp = _find("dsl._container_op", "BaseOp", "inputs", "attrs_with_pipelineparams")
ContainerOp = _find("dsl._container_op", "ContainerOp", "_DISABLE_REUSABLE_COMPONENT_WARNING")
Container = _find("dsl._container_op", "Container", "add_resource_limit", "add_resource_request")
UserContainer = _find("dsl._container_op", "UserContainer", "openapi_types")
Resource = _find("dsl._resource_op", "Resource", "openapi_types")
ComponentSpec = _find("components._structures", "ComponentSpec", "to_dict")
ComponentReference = _find("components._structures", "ComponentReference", "to_dict")
InputValuePlaceholder = _find("components._structures", "InputValuePlaceholder")
ExtraPlaceholderResolver = _find("dsl._component_bridge", "ExtraPlaceholderResolver")

create_task = _find("dsl._component_bridge", "_create_container_op_from_component_and_arguments")
resolve_command_line = _find("components._components", "_resolve_command_line_and_paths")
output_file_name = _find("components._components", "_generate_output_file_name")
op_to_template = _find("compiler._op_to_template", "_op_to_template")
prune_data_passing = _find("compiler._data_passing_rewriter", "fix_big_data_passing")
add_pod_env = _find("compiler._default_transformers", "add_kfp_pod_env")
sanitize_name = _find("compiler._k8s_helper", "sanitize_k8s_name")
pythonic_name = _find("components._naming", "_sanitize_python_function_name")
short_type_name = _find("components.type_annotation_utils", "get_short_type_name")

compiler_module = _find("compiler.compiler")
_bridge = _find("dsl._component_bridge")
_rewriter = _find("compiler._data_passing_rewriter")
_templates = _find("compiler._op_to_template")
_components = _find("components._components")
_models = _find("components.modelbase")

# Places to swap something into.
TASK_CONSTRUCTOR = _bridge, "_create_container_op_from_component_and_arguments"
V2_SPECS = _bridge, "_attach_v2_specs"  # Gone in 1.8.24.
DATA_PASSING = _rewriter, "fix_big_data_passing"
DATA_PASSING_COPY = _rewriter, "copy"
MODEL_TO_JSON = _templates, "convert_k8s_obj_to_json"
TEMPLATE_JSON = _templates, "json"
COMMAND_LINE = _components, "_resolve_command_line_and_paths"
TYPE_HINTS = _models, "get_type_hints"
PIPELINE_DECORATOR = _find("dsl._pipeline"), "_pipeline_decorator_handler"
PURE_NAMING = [
    (compiler_module, "sanitize_k8s_name"),
    (_components, "_generate_input_file_name"),
    (_components, "_generate_output_file_name"),
    (_find("components._naming"), "_sanitize_python_function_name"),
    (_find("dsl._container_op"), "_is_legacy_output_name"),
]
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


def pipeline_name_of(function: Any) -> str:
    return str(getattr(function, "_component_human_name", ""))


def number_group(group: Any) -> None:
    group._make_name_unique()
