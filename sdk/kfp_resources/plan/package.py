"""From a package on disk to its plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kfp_resources.collector import without_garbage_collection
from kfp_resources.documents import parse_documents
from kfp_resources.frontend import is_kfp2
from kfp_resources.packages import read_package
from kfp_resources.plan.given import WrongCall
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan
from kfp_resources.plan.walk import plan_workflow
from kfp_resources.sizing.errors import ResourceError

_RECOMPILE = "If another compiler wrote the package, use this version's kfp_resources.Compiler"


def _workflow(documents: list[Any], path: Path) -> dict[str, Any]:
    if len(documents) > 1:
        raise ResourceError(f"in {path}, a second document starts", "Keep one in each file")
    document = documents[0] if documents else None
    if isinstance(document, dict) and "pipelineSpec" in document:
        raise ResourceError(
            f"{path} is a job for Vertex AI from the kfp.v2 compiler of KFP 1.8, which leaves"
            " run-time sizes out",
            "Move the pipeline to KFP 2 and install kfp2-resources",
        )
    if not isinstance(document, dict) or document.get("kind") != "Workflow":
        raise ResourceError(
            f"{path} is not a compiled pipeline", "Give a package or a pipeline's .py file"
        )
    return document


def mode_of(workflow: Mapping[str, Any]) -> str:
    is_v2 = "pipelines.kubeflow.org/v2_pipeline" in str(workflow.get("metadata"))
    return "v2-compatible" if is_v2 else "v1"


@without_garbage_collection()
def plan_package(
    path: Path,
    parameters: Mapping[str, str] | None = None,
    outputs: Mapping[str, str] | None = None,
    runner: LocalRunner | None = None,
    mode: str | None = None,
    *,
    just_compiled: bool = False,
) -> Plan:
    """What a package would create.

    Args:
        parameters: Pipeline parameters, as text.
        outputs: Steps' outputs, by ``STEP.OUTPUT`` or Argo's name for them.
        runner: Runs the steps whose outputs are needed and not given.
        mode: The mode that the caller takes the package to be in.
        just_compiled: Whether our compiler has just written it, so that compiling is no remedy.
    """
    plan = _plan(path, parameters or {}, outputs or {}, runner, mode)
    for i, problem in enumerate(plan.problems):
        if problem.is_compiler_fault and not just_compiled:
            plan.problems[i] = replace(problem, message=f"{problem.message} {_RECOMPILE}.")
    return plan


def _plan(
    path: Path,
    parameters: Mapping[str, str],
    outputs: Mapping[str, str],
    runner: LocalRunner | None,
    mode: str | None,
) -> Plan:
    documents = parse_documents(read_package(path), str(path))
    if any(map(_is_ir, documents)):
        return _planner_for_ir(path, mode)(documents, path, parameters, outputs, runner)
    workflow = _workflow(documents, path)
    if mode not in (None, mode_of(workflow)):
        raise WrongCall(f"{path} was compiled in {mode_of(workflow)} mode", "Leave --mode out")
    try:
        return plan_workflow(workflow, parameters, outputs, runner)
    except ResourceError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        # A package can hold anything; Argo's schema is too large to check it against first.
        raise ResourceError(
            f"{path} is not a well-formed workflow ({type(error).__name__}: {error})",
            "Check it with `argo lint`",
        ) from error


def _is_ir(document: object) -> bool:
    """Whether it is a pipeline for KFP 2, bare or inside a Kubernetes object."""
    if not isinstance(document, dict):
        return False
    return "pipelineInfo" in document or document.get("kind") == "PipelineVersion"


def _planner_for_ir(path: Path, mode: str | None) -> Callable[..., Plan]:
    if mode is not None:
        raise WrongCall(f"{path} was compiled for KFP 2, which has no modes", "Leave --mode out")
    if not is_kfp2():
        raise ResourceError(
            f"{path} was compiled for KFP 2, and this is KFP 1.8",
            "Install kfp2-resources, in an environment of its own",
        )
    from kfp_resources.kfp2.plan import plan_ir  # It imports kfp.

    return plan_ir
