"""Tells what kind of file a package is. One that cannot be planned is named for what it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.ir.pipeline import IrPipeline, is_ir
from kfp_resources.plan.tasks import Pipeline
from kfp_resources.plan.values import Json, dig

_GIVE_A_PIPELINE = "Give a package that KFP compiled, or a pipeline's .py file"
_WORKFLOWS = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate")
_HIDE_TEMPLATES = ("workflowTemplateRef", "templateRef", "inline")
_START_PODS = ("withSequence", "depends", "daemon", "hooks", "onExit")
_KFP2_DRIVERS = {"system-dag-driver", "system-container-driver"}


def pipeline_in(documents: list[Any], name: str) -> Pipeline:
    """The pipeline in a file's documents. `name` is what to call the file in errors."""
    if any(map(is_ir, documents)):
        return IrPipeline(documents)
    match documents:
        case [{"kind": kind} as document] if kind in _WORKFLOWS:
            return _workflow(document, name)
        case [{"kind": "CronWorkflow", "spec": {"workflowSpec": spec}} as document]:
            return _workflow({**document, "spec": spec}, name)
        case [{"pipelineSpec": spec}] if not str(spec.get("sdkVersion")).startswith("kfp-2."):
            raise ResourceError(
                f"{name} is a job for Vertex AI from the kfp.v2 compiler of KFP 1.8, which leaves"
                " run-time sizes out",
                "Move the pipeline to KFP 2 and install kfp2-resources",
            )
        case [{"pipelineSpec": _}]:
            raise ResourceError(
                f"{name} is a job for Vertex AI, with a pipeline and the values of one run",
                "Give the pipeline's own package, and the values with --params-file",
            )
        case [{"implementation": _}]:
            problem = f"{name} is a component, not a pipeline"
            raise ResourceError(problem, "Give a pipeline that uses it")
        case [{"kind": str(kind), "apiVersion": str(version)}]:
            raise ResourceError(f"{name} is a {kind} of {version}", _GIVE_A_PIPELINE)
        case [{"kind": str(first)}, {"kind": str(second)}, *_]:
            problem = f"{name} holds several of Kubernetes' objects: a {first}, then a {second}"
            raise ResourceError(problem, "Keep one workflow in each file")
        case [_, _, *_]:
            raise ResourceError(f"in {name}, a second document starts", "Keep one in each file")
    raise ResourceError(f"{name} is not a compiled pipeline", _GIVE_A_PIPELINE)


def _workflow(document: Json, name: str) -> Workflow:
    spec = document["spec"]
    if _KFP2_DRIVERS.intersection(each.get("name") for each in spec.get("templates") or []):
        raise ResourceError(
            f"{name} is the workflow that KFP 2's backend makes for a run",
            "Give the IR, which is the package that was uploaded",
        )
    if features := _features(spec, _HIDE_TEMPLATES) or ["no entrypoint"] * (
        "entrypoint" not in spec
    ):
        raise ResourceError(
            f"{name} is an Argo {document['kind']} with {', '.join(features)}, which KFP does not"
            " write and the plan does not follow",
            _GIVE_A_PIPELINE,
        )
    return Workflow(document)


def is_handwritten(documents: list[Any]) -> bool:
    """Whether it is a workflow for Argo with no mark of KFP's compiler on it."""
    is_argo = any(
        "argoproj.io" in str(dig(each, "apiVersion"))
        for each in documents[:1]
        if isinstance(each, dict)
    )
    return is_argo and "pipelines.kubeflow.org" not in str(documents[0].get("metadata"))


def unfollowed_features(pipeline: Pipeline) -> list[str]:
    """What a workflow written by hand uses to start pods, and the plan passes over."""
    return _features(pipeline.spec, _START_PODS) if isinstance(pipeline, Workflow) else []


def _features(spec: Json, keys: Sequence[str]) -> list[str]:
    templates = spec.get("templates") or []
    tasks = [task for template in templates for task in dig(template, "dag", "tasks") or []]
    own = {key: value for key, value in spec.items() if key != "onExit"}  # KFP writes that one.
    return [key for key in keys if any(each.get(key) for each in (own, *templates, *tasks))]
