"""KFP 2's growth step: it runs first, and makes the edit of `pod.growth` in its own Workflow.

It runs in a pod, so it uses only the standard library and modules of ours that can be packed.
"""

from __future__ import annotations

import base64
import bz2
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kfp_resources.errors import ApiError, Forbidden, ResourceError
from kfp_resources.kube.api import Api, Resource
from kfp_resources.kube.transports import ServiceAccount
from kfp_resources.pod.growth import NEED_VARIABLE, OFF, REQUIRED, STEP_NAME, Recipe, edits

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "Workflow", "workflows")
_WORKFLOW_NAME = "{{workflow.name}}"
_ARGO_EXECUTOR = "/var/run/argo/argoexec"  # Argo starts each step's command through it.
_PATIENCE = 120  # Seconds, for an API server that is away.


def arguments(recipes: Mapping[str, Recipe]) -> list[str]:
    """What `main` takes. The recipes are packed, or Argo would fill in their tags on the way."""
    packed = base64.b64encode(bz2.compress(json.dumps(recipes, sort_keys=True).encode()))
    # The run's id keeps the step out of the cache, which a run can turn on for every task.
    return [packed.decode(), _WORKFLOW_NAME, "{{workflow.uid}}"]


def unpacked(text: str) -> dict[str, Recipe]:
    """The recipes in the first of `arguments`."""
    data = json.loads(bz2.decompress(base64.b64decode(text)))
    return {name: Recipe(*each) for name, each in data.items()}


def turn_on(api: Api, workflow: str, recipes: Mapping[str, Recipe]) -> None:
    """Edits a Workflow, wholly or not at all."""

    def missing() -> list[dict[str, object]]:
        return edits(api.call("get", _WORKFLOWS, workflow)["spec"], recipes)

    try:
        if patch := missing():
            try:
                api.call("patch", _WORKFLOWS, workflow, patch)
            except ApiError:
                if missing():  # Else an attempt whose answer was lost has made the edit.
                    raise
    except Forbidden as error:
        error.remedy = f"Let the run's service account get and patch {_WORKFLOWS.full_name}"
        raise


def _check_engine(workflow: str) -> None:
    if workflow == _WORKFLOW_NAME:
        raise ResourceError("the run is not on Argo Workflows", "Take on_oom out")
    version = ""
    with suppress(OSError):
        command = [_ARGO_EXECUTOR, "version", "--short"]
        version = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    if old := re.search(r"v3\.[0-4]\.[0-9]+", version):
        problem = f"Argo {old[0]} does not tell a retry that KFP's launcher saw a kill"
        raise ResourceError(problem, "Use Argo 3.5 or later, which KFP has from 2.5")
    if not ServiceAccount.is_mounted():
        raise ResourceError("the pod has no service account token", "Have it mounted")


def main() -> int:
    """Fails, and the run with it, only if growth is off where an author has asked for it."""
    packed, workflow, _ = sys.argv[1:]
    if workflow == _WORKFLOW_NAME and "CLOUD_ML_JOB_ID" not in os.environ:  # Vertex AI sets that.
        print(f"{OFF}a local run has no memory limits")
        return 0
    try:
        _check_engine(workflow)
        account = ServiceAccount()
        turn_on(Api(account, account.namespace, _PATIENCE, print), workflow, unpacked(packed))
    except (ResourceError, OSError) as error:
        print(f"{OFF}{error}")
        if os.environ[NEED_VARIABLE] != REQUIRED:
            return 0
        with suppress(OSError), Path("/dev/termination-log").open("r+") as file:
            file.write(f"{OFF}{error}")  # Argo shows this as the step's message.
        return 1
    print(f"{STEP_NAME}: on")
    return 0
