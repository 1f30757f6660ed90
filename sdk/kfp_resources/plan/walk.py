"""The plan of a workflow that is already in memory."""

from __future__ import annotations

from collections.abc import Mapping

from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan
from kfp_resources.plan.settings import Json
from kfp_resources.plan.walker import Walker


def plan_workflow(
    workflow: Json,
    parameters: Mapping[str, str],
    outputs: Mapping[str, str],
    runner: LocalRunner | None = None,
) -> Plan:
    """What a compiled workflow would create, given some parameters and outputs."""
    return Walker(Workflow(workflow), outputs, runner).walk(parameters)
