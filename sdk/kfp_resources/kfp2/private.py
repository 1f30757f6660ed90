"""Every private name of KFP 2 that we rely on, checked once on import."""

from __future__ import annotations

import importlib
from functools import partial
from inspect import signature
from typing import Any

from kfp_resources.sizing.errors import ResourceError
from kfp_resources.swaps import Swap


def _find(module: str, *attributes: str) -> Any:
    """The first attribute of a module of KFP, or the module, after checking the others on it."""
    try:
        found = importlib.import_module(f"kfp.{module}")
        found = getattr(found, attributes[0]) if attributes else found
        for attribute in attributes[1:]:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise ResourceError(
            f"the installed kfp is not one that kfp2-resources can extend ({error})",
            "Install 'kfp>=2.13,<3' and kfp-kubernetes",
        ) from error
    return found


pb = _find("pipeline_spec.pipeline_spec_pb2")
kubernetes = _find("kubernetes")
compiler_module = _find("compiler.compiler")
builder = _find("compiler.pipeline_spec_builder")

StockCompiler = _find("compiler.compiler", "Compiler")
Pipeline = _find("dsl.pipeline_context", "Pipeline", "add_task", "_default_pipeline")
GraphComponent = _find("dsl.graph_component", "GraphComponent")
PipelineTask = _find(
    "dsl.pipeline_task",
    "PipelineTask",
    "channel_inputs",
    "_validate_cpu_request_limit",
    "_validate_memory_request_limit",
    "_ensure_container_spec_exists",
)
TasksGroup = _find("dsl.tasks_group", "TasksGroup")
ResourceSpec = _find("dsl.structures", "ResourceSpec")
Channel = _find("dsl.pipeline_channel", "PipelineChannel")
ArtifactChannel = _find("dsl.pipeline_channel", "PipelineArtifactChannel")
OneOf = _find("dsl.pipeline_channel", "OneOfMixin")
LoopItem = _find("dsl.for_loop", "LoopParameterArgument")
LoopField = _find("dsl.for_loop", "LoopArgumentVariable", "SUBVAR_NAME_DELIMITER")

create_channel = _find("dsl.pipeline_channel", "create_pipeline_channel")
parameter_type = _find("dsl.types.type_utils", "get_parameter_type")
all_groups = _find("compiler.compiler_utils", "get_all_groups")
unique_name = partial(_find("dsl.utils", "make_name_unique_by_adding_index"), delimiter="-")
component_name = _find("dsl.utils", "sanitize_component_name")
CHANNEL_PREFIX: str = _find(
    "compiler.compiler_utils", "additional_input_name_for_pipeline_channel"
)("")
FIELD_DELIMITER: str = LoopField.SUBVAR_NAME_DELIMITER
EXECUTOR_MODULE: str = _find("dsl.component_factory", "EXECUTOR_MODULE")

# The builder's functions that we stand in for while a pipeline is built or written.
_builder_function = partial(_find, "compiler.pipeline_spec_builder")
create_pipeline_spec = _builder_function("create_pipeline_spec")
build_task = _builder_function("build_task_spec_for_task")
build_platform_spec = _builder_function("platform_config_to_platform_spec")
merge_inner_pipeline = _builder_function("merge_deployment_spec_and_component_spec")
write_file = _builder_function("write_pipeline_spec_to_file")
header_comment = _builder_function("extract_comments_from_pipeline_spec")

# Older releases look a group's component up by its first name, also after renaming it.
CAN_RENAME_GROUPS = (
    "group_name_to_component_name" in signature(_builder_function("build_spec_by_group")).parameters
)
CURRENT_PIPELINE = Pipeline, "_default_pipeline"


def in_place_of(function: Any, replacement: object) -> Swap:
    """The swap that replaces one of the builder's functions."""
    return builder, function.__name__, replacement


def is_exit_task(task: Any) -> bool:
    return bool(getattr(task, "is_exit_handler", False))


def task_spec(task: Any) -> Any:
    return task._task_spec


def require_container(task: Any) -> None:
    if task.container_spec is None:  # KFP's check reads the whole stack, which is slow.
        task._ensure_container_spec_exists()
