"""Every private name of KFP 2 that we rely on, checked once on import."""

from __future__ import annotations

from functools import partial
from inspect import signature
from operator import attrgetter
from typing import Any

from kfp_resources.trace.patches import Swap, find

pb = find("pipeline_spec.pipeline_spec_pb2")
kubernetes = find("kubernetes")
compiler_module = find("compiler.compiler")
builder = find("compiler.pipeline_spec_builder")

StockCompiler = find("compiler.compiler", "Compiler")
Pipeline = find("dsl.pipeline_context", "Pipeline", "get_default_pipeline")
GraphComponent = find("dsl.graph_component", "GraphComponent")
PipelineTask = find(
    "dsl.pipeline_task",
    "PipelineTask",
    "channel_inputs",
    "_validate_cpu_request_limit",
    "_validate_memory_request_limit",
    "_ensure_container_spec_exists",
)
ResourceSpec = find("dsl.structures", "ResourceSpec")
Channel = find("dsl.pipeline_channel", "PipelineChannel")
ArtifactChannel = find("dsl.pipeline_channel", "PipelineArtifactChannel")
OneOf = find("dsl.pipeline_channel", "OneOfMixin")
LoopItem = find("dsl.for_loop", "LoopParameterArgument")
LoopField = find("dsl.for_loop", "LoopArgumentVariable")
InvalidTopology = find("compiler.compiler_utils", "InvalidTopologyException")
TaskState = find("dsl.pipeline_task", "TaskState")

create_channel = find("dsl.pipeline_channel", "create_pipeline_channel")
parameter_type = find("dsl.types.type_utils", "get_parameter_type")
is_parameter_type = find("dsl.types.type_utils", "is_parameter_type")
all_groups = find("compiler.compiler_utils", "get_all_groups")
naming = find("dsl.utils")
unique_name = find("dsl.utils", "make_name_unique_by_adding_index")
kubernetes_name = find("dsl.utils", "maybe_rename_for_k8s")
component_name = find("dsl.utils", "sanitize_component_name")

# The builder's functions that we stand in for while a pipeline is built or written.
_builder_function = partial(find, "compiler.pipeline_spec_builder")
create_pipeline_spec = _builder_function("create_pipeline_spec")
build_task = _builder_function("build_task_spec_for_task")
build_platform_spec = _builder_function("platform_config_to_platform_spec")
merge_inner_pipeline = _builder_function("merge_deployment_spec_and_component_spec")
header_comment = _builder_function("extract_comments_from_pipeline_spec")

# Older releases look a group's component up by its first name, also after renaming it.
_build_group = _builder_function("build_spec_by_group")
CAN_RENAME_GROUPS = "group_name_to_component_name" in signature(_build_group).parameters
task_spec = attrgetter("_task_spec")


def in_place_of(function: Any, replacement: object) -> Swap:
    """The swap that replaces one of the builder's functions."""
    return builder, function.__name__, replacement


def is_exit_task(task: Any) -> bool:
    return bool(getattr(task, "is_exit_handler", False))
