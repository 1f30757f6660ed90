"""What a finished Argo Workflow says of its steps' pods. KFP runs every pipeline as one."""

from __future__ import annotations

import base64
import gzip
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from kfp_resources.errors import ResourceError
from kfp_resources.kube.api import Data
from kfp_resources.pod.recorder import MARKER
from kfp_resources.pod.sizing_step import SIZING_STEP_PREFIX

LOG_ARTIFACT = "main-logs"

_ENDED = ("Succeeded", "Failed", "Error")
_LONGEST_POD_PREFIX = 242
# KFP 2 has one template for all steps, and names a step's node `...TASK(0).executor(0)`.
_KFP2_TASK = re.compile(r"([^.()]+)(?:\(\d+\))*\.executor(?:\(\d+\))*$")
_KFP2_HELPER = re.compile("system-(dag-driver|container-driver|importer).*")


@dataclass(frozen=True)
class StepPod:
    """One attempt at a step, as a node of its workflow's status has it."""

    node: Data
    name: str

    @property
    def step(self) -> str:
        """What the workflow calls the step."""
        task = _KFP2_TASK.search(self.node["name"])
        return str(task[1] if task else self.node.get("templateName") or self.node["displayName"])

    @cached_property
    def container(self) -> Data:
        """The main container as KFP 2's driver made it; empty in any other workflow."""
        for each in self.node.get("inputs", {}).get("parameters", []):
            if each["name"] == "pod-spec-patch" and _KFP2_TASK.search(self.node["name"]):
                return dict(json.loads(each.get("value") or "{}").get("containers", [{}])[0])
        return {}

    @property
    def is_helper(self) -> bool:
        """Whether it is one of KFP 2's drivers or importers, or a sizing step."""
        if self.container:
            words = [*self.container.get("command", []), *self.container.get("args", [])]
            return self.step.startswith(SIZING_STEP_PREFIX) and MARKER not in words
        return bool(_KFP2_HELPER.fullmatch(self.step))

    @property
    def archived_log(self) -> Data | None:
        """Where Argo has stored the log, if it has."""
        artifacts = self.node.get("outputs", {}).get("artifacts", [])
        return next((each for each in artifacts if each["name"] == LOG_ARTIFACT), None)

    @property
    def is_cached(self) -> bool:
        """Whether it did not run. KFP 1.8's cache hands out the log of the pod that once did."""
        key = (self.archived_log or {}).get("s3", {}).get("key")
        is_anothers = bool(key) and self.node["id"].rpartition("-")[2] not in key
        return is_anothers or bool(self.node.get("memoizationStatus", {}).get("hit"))


@dataclass(frozen=True)
class Run:
    """A workflow, and the way to its logs.

    Attributes:
        read_log: Gives a pod's log, or raises a `ResourceError`.
    """

    workflow: Data
    read_log: Callable[[StepPod], bytes]

    @property
    def id(self) -> str:
        """KFP's id, so that a run is the same run whichever way it is read; else Argo's name."""
        metadata = self.workflow["metadata"]
        return str(metadata.get("labels", {}).get("pipeline/runid") or metadata["name"])

    @property
    def has_ended(self) -> bool:
        return self.workflow.get("status", {}).get("phase") in _ENDED

    @cached_property
    def pipeline(self) -> str:
        """The pipeline's name, as Kubernetes would take it."""
        metadata = self.workflow["metadata"]
        for pod in self.pods:
            if "--pipeline_name" in (command := pod.container.get("command", [])):
                return str(command[command.index("--pipeline_name") + 1])
        spec = metadata.get("annotations", {}).get("pipelines.kubeflow.org/pipeline_spec", "{}")
        given = json.loads(spec).get("name")
        return plain_name(given or metadata.get("generateName") or metadata["name"])

    @cached_property
    def pods(self) -> list[StepPod]:
        """The pods of the pipeline's own steps that ran, oldest first."""
        pods = [StepPod(n, self._pod_name(n)) for n in self._nodes() if n.get("type") == "Pod"]
        own = [pod for pod in pods if not pod.is_helper and not pod.is_cached]
        return sorted(own, key=lambda pod: (pod.node.get("startedAt") or "", pod.node["name"]))

    def _nodes(self) -> list[Data]:
        status = self.workflow.get("status", {})
        if status.get("offloadNodeStatusVersion"):
            raise ResourceError("Argo keeps this workflow's steps in its own database")
        if packed := status.get("compressedNodes"):
            return list(json.loads(gzip.decompress(base64.b64decode(packed))).values())
        return list((status.get("nodes") or {}).values())

    def _pod_name(self, node: Data) -> str:
        metadata = self.workflow["metadata"]
        form = metadata.get("annotations", {}).get("workflows.argoproj.io/pod-name-format")
        if form != "v2" or node["name"] == metadata["name"]:
            return str(node["id"])
        template = node.get("templateName") or node.get("templateRef", {}).get("template")
        prefix = "-".join(filter(None, [metadata["name"], template]))[:_LONGEST_POD_PREFIX]
        return f"{prefix}-{node['id'].rpartition('-')[2]}"


def plain_name(name: str) -> str:
    """A pipeline's name as both KFPs put it into a workflow's.

    >>> plain_name("Index the Docs!")
    'index-the-docs'
    """
    return re.sub("[^0-9a-z]+", "-", name.lower()).strip("-")
