"""From a package on disk to its plan."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp_resources.errors import ResourceError, WrongCall
from kfp_resources.files.documents import parse_documents
from kfp_resources.files.packages import read_package
from kfp_resources.plan.formats import is_handwritten, pipeline_in, unfollowed_features
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan, Problem
from kfp_resources.plan.schedule import Gap, Together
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
    documents: list[Any] | None = None,
) -> Plan:
    """What a package would create.

    Args:
        parameters: Pipeline parameters, as text.
        outputs: Steps' outputs, by ``STEP.OUTPUT`` or Argo's name for them.
        runner: Runs the steps whose outputs are needed and not given.
        mode: The mode that the caller takes the package to be in.
        just_compiled: Whether our compiler has just written it, so that compiling is no remedy.
        documents: What the package holds, if it has been read.
    """
    name = "the compiled pipeline" if just_compiled else str(path)
    if documents is None:
        documents = parse_documents(read_package(path), name)
    try:
        pipeline = pipeline_in(documents, name)
        own_mode = getattr(pipeline, "mode", None)
        if mode not in (None, own_mode):
            how = f"in {own_mode} mode" if own_mode else "for KFP 2, which has no modes"
            raise WrongCall(f"{name} was compiled {how}", "Leave --mode out")
        walker = Walker(pipeline, outputs or {}, runner, "" if just_compiled else _RECOMPILE)
        plan = walker.walk(parameters or {})
        for feature in unfollowed_features(pipeline):
            message = f"Argo's {feature} is not something that KFP writes, so it is not followed"
            plan.problems.append(Problem("", "warning", message))
            plan.schedule = Together([plan.schedule, Gap(f"Argo's {feature}")])
        return plan
    except ResourceError:
        raise
    except RecursionError:
        raise ResourceError(f"{name} is nested too deeply to plan", "Flatten it") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # A package can hold anything, and the schemas are too large to check it against first.
        part = f"a part that the plan cannot read ({type(error).__name__}: {error})"
        if is_handwritten(documents):
            problem = f"{name} is an Argo workflow that KFP did not write, with {part}"
            raise ResourceError(problem, "Give a package that KFP compiled") from error
        remedy = "" if just_compiled else "Compile it again if it was edited by hand"
        raise ResourceError(f"{name} has {part}", remedy) from error
