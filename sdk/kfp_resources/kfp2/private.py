"""Every private name of KFP 2 that we rely on, checked once on import."""

from __future__ import annotations

import importlib
from typing import Any

from kfp_resources.sizing.errors import ResourceError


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
            "Install 'kfp>=2.16.1,<3' and kfp-kubernetes",
        ) from error
    return found


pb = _find("pipeline_spec.pipeline_spec_pb2")
kubernetes = _find("kubernetes")
compiler_module = _find("compiler.compiler")

StockCompiler = _find("compiler.compiler", "Compiler")
Pipeline = _find("dsl.pipeline_context", "Pipeline", "add_task", "_default_pipeline")
GraphComponent = _find("dsl.graph_component", "GraphComponent")
PipelineTask = _find(
    "dsl.pipeline_task",
    "PipelineTask",
    "register_pipeline_channels",
    "_validate_cpu_request_limit",
    "_validate_memory_request_limit",
    "_ensure_container_spec_exists",
)
ResourceSpec = _find("dsl.structures", "ResourceSpec")
Channel = _find("dsl.pipeline_channel", "PipelineChannel")
ArtifactChannel = _find("dsl.pipeline_channel", "PipelineArtifactChannel")
OneOf = _find("dsl.pipeline_channel", "OneOfMixin")
LoopItem = _find("dsl.for_loop", "LoopParameterArgument")
LoopField = _find("dsl.for_loop", "LoopArgumentVariable", "SUBVAR_NAME_DELIMITER")

create_channel = _find("dsl.pipeline_channel", "create_pipeline_channel")
parameter_type = _find("dsl.types.type_utils", "get_parameter_type")
all_groups = _find("compiler.compiler_utils", "get_all_groups")
create_pipeline_spec = _find("compiler.pipeline_spec_builder", "create_pipeline_spec")
header_comment = _find("compiler.pipeline_spec_builder", "extract_comments_from_pipeline_spec")
EXECUTOR_MODULE: str = _find("dsl.component_factory", "EXECUTOR_MODULE")

# Places to swap something into.
SPEC_BUILDER = _find("compiler.pipeline_spec_builder"), "create_pipeline_spec"
HEADER_COMMENT = _find("compiler.pipeline_spec_builder"), "extract_comments_from_pipeline_spec"
CURRENT_PIPELINE = Pipeline, "_default_pipeline"


def is_exit_task(task: Any) -> bool:
    return bool(getattr(task, "is_exit_handler", False))


def require_container(task: Any) -> None:
    task._ensure_container_spec_exists()
