"""From a package on disk to its plan."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp_resources.errors import ResourceError, WrongCall
from kfp_resources.files.documents import parse_documents
from kfp_resources.files.packages import read_package
from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.ir.pipeline import IrPipeline, is_ir
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan
from kfp_resources.plan.walker import Walker

_RECOMPILE = "If another compiler wrote the package, use this version's kfp_resources.Compiler."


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
    documents = parse_documents(read_package(path), str(path))
    return plan_documents(documents, path, parameters, outputs, runner, mode, just_compiled)


def plan_documents(
    documents: list[Any],
    path: Path,
    parameters: Mapping[str, str] | None = None,
    outputs: Mapping[str, str] | None = None,
    runner: LocalRunner | None = None,
    mode: str | None = None,
    just_compiled: bool = False,
) -> Plan:
    """Likewise for a package that has been read."""
    for_kfp2 = any(map(is_ir, documents))
    if for_kfp2 and mode is not None:
        raise WrongCall(f"{path} was compiled for KFP 2, which has no modes", "Leave --mode out")
    try:
        pipeline = IrPipeline(documents) if for_kfp2 else _workflow(documents, path, mode)
        walker = Walker(pipeline, outputs or {}, runner, "" if just_compiled else _RECOMPILE)
        return walker.walk(parameters or {})
    except ResourceError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        # A package can hold anything, and the schemas are too large to check it against first.
        raise ResourceError(
            f"{path} is not {'well-formed IR' if for_kfp2 else 'a well-formed workflow'}"
            f" ({type(error).__name__}: {error})",
            "Compile it again" if for_kfp2 else "Check it with `argo lint`",
        ) from error


def _workflow(documents: list[Any], path: Path, mode: str | None) -> Workflow:
    match documents:
        case [{"kind": "Workflow"} as document]:
            workflow = Workflow(document)
        case [{"pipelineSpec": _}]:
            raise ResourceError(
                f"{path} is a job for Vertex AI from the kfp.v2 compiler of KFP 1.8, which leaves"
                " run-time sizes out",
                "Move the pipeline to KFP 2 and install kfp2-resources",
            )
        case [_, _, *_]:
            raise ResourceError(f"in {path}, a second document starts", "Keep one in each file")
        case _:
            raise ResourceError(
                f"{path} is not a compiled pipeline", "Give a package or a pipeline's .py file"
            )
    if mode not in (None, workflow.mode):
        raise WrongCall(f"{path} was compiled in {workflow.mode} mode", "Leave --mode out")
    return workflow
