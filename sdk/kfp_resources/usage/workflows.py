"""What an Argo Workflow says of a run and its pods. KFP runs every pipeline as one."""

from __future__ import annotations

import base64
import gzip
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.launcher import JOB_OPTION, Invocation
from kfp_resources.kube.api import Data
from kfp_resources.package.ir_graph import PARAMETER, at
from kfp_resources.package.manifests import map_leaves
from kfp_resources.pod import growth
from kfp_resources.pod.recorder import MARKER
from kfp_resources.pod.sizing_step import SIZING_STEP_PREFIX, as_text
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.learnt import plain_name

RUN_LABEL = "pipeline/runid"
LOG_ARTIFACT = "main-logs"

_ENDED = ("Succeeded", "Failed", "Error")
_LONGEST_POD_PREFIX = 242
_MEMORY_UNIT = 100 * 2**20  # Of a node's resourcesDuration.
_INDEX = re.compile(r"\([^()]*\)")  # Of a retry or a loop's item, in a node's name.
_KFP2_HELPER = re.compile(".*system-(dag-driver|container-driver|importer).*")
_EXIT_CODE = re.compile(r"\(exit code (\d+)\)")
_INPUT_TAG = re.compile(r"\{\{\s*inputs\.parameters\.([-\w]+)\s*\}\}")
_LADDER_TAG = re.compile(r'\{\{=[^"]*?asInt\(retries\)[^"]*\}\}')
_GPU = re.compile(r".*/(.*gpu.*|mig-.*)|gpu\..*")


@dataclass(frozen=True)
class Run:
    """A run of KFP's, or a plain workflow.

    Attributes:
        id: KFP's id, so that a run is the same run whichever way it is read; else Argo's name.
        package: The text of the package that it was made from, where KFP has it.
        shortfall: What is missing from it, and why.
    """

    id: str
    workflow: Data
    package: str = ""
    shortfall: str = ""

    @property
    def name(self) -> str:
        return str(self.workflow["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.workflow["metadata"].get("namespace", ""))

    @property
    def status(self) -> Data:
        return at(self.workflow, "status")

    @property
    def has_ended(self) -> bool:
        return self.status.get("phase") in _ENDED

    @cached_property
    def pipeline(self) -> str:
        """The name of its package."""
        for pod in self.pods:
            if (pod.is_kfp2 or pod.is_kfps_own) and (name := option(pod.words, "--pipeline_name")):
                return name
        is_recurring = self.id != self.name and "generateName" not in self.workflow["metadata"]
        return pipeline_name(self.workflow, is_recurring)

    @cached_property
    def as_package(self) -> str:
        """The workflow in place of its package. KFP changes little in one from KFP 1.8."""
        return json.dumps({"kind": "Workflow", "spec": at(self.workflow, "spec")})

    @cached_property
    def templates(self) -> dict[str, Data]:
        spec = at(self.status, "storedWorkflowTemplateSpec") or at(self.workflow, "spec")
        return {each["name"]: each for each in spec.get("templates") or ()}

    @cached_property
    def nodes(self) -> list[Data]:
        """Oldest first."""
        nodes = at(self.status, "nodes")
        if packed := self.status.get("compressedNodes"):
            nodes = json.loads(gzip.decompress(base64.b64decode(packed)))
        return sorted(nodes.values(), key=lambda node: (node.get("startedAt") or "", node["name"]))

    @cached_property
    def pods(self) -> list[Pod]:
        """Every pod, with those of helpers."""
        return [Pod(self, node) for node in self.nodes if node.get("type") == "Pod"]


class Workers(NamedTuple):
    """One role of a job. `container` is as `pod_spec` gives it."""

    name: str
    replicas: int
    container: Data


@dataclass(frozen=True, eq=False)
class Pod:
    """One attempt at a task, as a node of the workflow's status has it."""

    run: Run
    node: Data

    @property
    def name(self) -> str:
        """The node's id or, in Argo's newer format, ``WORKFLOW-TEMPLATE-HASH``."""
        node, annotations = self.node, at(self.run.workflow, "metadata", "annotations")
        form = annotations.get("workflows.argoproj.io/pod-name-format")
        if "pod" in node:
            return str(node["pod"]["metadata"]["name"])
        if form != "v2" or node["name"] == self.run.name:
            return str(node["id"])
        template = node.get("templateName") or at(node, "templateRef").get("template")
        prefix = "-".join(filter(None, [self.run.name, template]))[:_LONGEST_POD_PREFIX]
        return f"{prefix}-{node['id'].rpartition('-')[2]}"

    @cached_property
    def path(self) -> list[str]:
        """The names of the tasks around it, and its own."""
        return _INDEX.sub("", self.node["name"]).split(".")

    @property
    def is_kfp2(self) -> bool:
        """KFP 2 has one template for all steps, and names a step's node ``...TASK.executor``."""
        is_shared = self.node.get("templateName") != "executor"
        return self.path[-1] == "executor" and len(self.path) > 1 and is_shared

    @property
    def is_kfps_own(self) -> bool:
        """Whether it is one of KFP 2's drivers or importers."""
        return bool(_KFP2_HELPER.fullmatch(self.node.get("templateName", "")))

    @property
    def task(self) -> str:
        """What the package calls its step, or the step that it is the driver of."""
        if self.is_kfps_own:
            return self.path[-1].removesuffix("-driver")
        if self.is_kfp2:
            return self.path[-2]
        return str(self.node.get("templateName") or self.path[-1])

    @property
    def is_step(self) -> bool:
        """Whether it ran a step of the pipeline: no helper, no manifest and no hit in the cache."""
        is_ours = self.task.startswith(SIZING_STEP_PREFIX) or self.task == growth.STEP_NAME
        if self.is_kfps_own or (is_ours and self.is_kfp2 and MARKER not in self.words):
            return False
        return self.has_run and "resource" not in self._template and not self._is_cached

    @property
    def has_run(self) -> bool:
        """Whether it got a machine."""
        was_placed = self.node.get("hostNodeName") or self.node.get("outputs")
        return bool(was_placed or self.has_succeeded or self.exit_code is not None)

    @property
    def _is_cached(self) -> bool:
        """KFP 1.8's cache hands out the log of the pod that once ran."""
        key = self.archived_log.get("key")
        if key and not self.is_kfp2 and self.node["id"].rpartition("-")[2] not in key:
            return True
        return bool(at(self.node, "memoizationStatus").get("hit"))

    @property
    def has_succeeded(self) -> bool:
        return self.node.get("phase") == "Succeeded"

    @property
    def message(self) -> str:
        return str(self.node.get("message", ""))

    @property
    def exit_code(self) -> int | None:
        return exit_code_in(self.message)

    @property
    def retry(self) -> int:
        """How many attempts have come before it, in its own retry strategy."""
        index = re.search(r"\((\d+)\)$", self.node["name"])
        return int(index[1]) if index else 0

    @cached_property
    def archived_log(self) -> Data:
        """The ``store``, ``bucket`` and ``key`` under which Argo has put the log, if it has."""
        repository = at(self.run.status, "artifactRepositoryRef", "artifactRepository")
        for artifact in at(self.node, "outputs").get("artifacts") or ():
            if artifact["name"] == LOG_ARTIFACT:
                store = "gcs" if "gcs" in artifact else "s3"
                return {"store": store, **at(repository, store), **at(artifact, store)}
        return {}

    def parameters(self, side: str) -> dict[str, str]:
        ports = at(self.node, side).get("parameters") or ()
        return {each["name"]: str(each.get("value") or "") for each in ports}

    @cached_property
    def spec(self) -> Data:
        """The pod's main container and its ``nodeSelector``, as far as they can be told."""
        if "pod" in self.node:
            return pod_spec(self.node["pod"]["spec"])
        inputs = self.parameters("inputs")

        def filled(text: Any) -> Any:
            is_text = isinstance(text, str)
            return _INPUT_TAG.sub(lambda tag: inputs.get(tag[1], ""), text) if is_text else text

        own = self._template.get("container") or self._template.get("script") or {}
        spec: Data = map_leaves(filled, own | {"nodeSelector": at(self._template, "nodeSelector")})
        text = (
            inputs.get(growth.PATCH_INPUT) if self.is_kfp2 else self._template.get("podSpecPatch")
        )
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # It is someone else's.
            if not self.is_kfp2:
                text = filled(_LADDER_TAG.sub(lambda tag: self._rung(tag[0], inputs), text or ""))
            whole = json.loads(text or "")
            mains = [x for x in whole.get("containers", ()) if x.get("name", "main") == "main"]
            patch = pod_spec(whole | {"containers": mains})
            spec = {**spec, **patch, **_merged(spec, patch)}
        for section, sizes in at(spec, "resources").items():
            if ladder := json.loads(inputs.get(growth.SIZES_INPUT % section) or "[]"):
                sizes["memory"] = ladder[min(self.retry, len(ladder) - 1)]
        return spec

    def _rung(self, expression: str, inputs: dict[str, str]) -> str:
        """This attempt's size, from a list that is in the expression or in an input."""
        port = re.search(r"inputs\.parameters(?:\['|\.)([-\w]+)", expression)
        sizes = re.findall(r"""['"]([0-9][\w.]*)['"]""", inputs[port[1]] if port else expression)
        return str(sizes[min(self.retry, len(sizes) - 1)])

    @property
    def words(self) -> list[str]:
        """Its command line, with that of any launcher of KFP's."""
        return [*(self.spec.get("command") or ()), *(self.spec.get("args") or ())]

    @cached_property
    def executor_input(self) -> Data:
        """What KFP 2's driver has told the launcher of the step's inputs and outputs."""
        return dict(json.loads(option(self.words, "--executor_input") or "{}"))

    def _filled(self, word: str) -> str:
        """A word of its command line, with the value for each of KFP 2's placeholders."""
        values = at(self.executor_input, "inputs", "parameterValues")
        return PARAMETER.sub(lambda name: as_text(values.get(name[1], "")), word)

    def workers(self, attempt: int = 0) -> list[Workers]:
        """The roles in one attempt at the job that it launched; none if that was refused."""
        groups = self._jobs[min(attempt, len(self._jobs) - 1)].groups if self._jobs else []
        return [Workers(g.name, int(g.replicas), pod_spec(g.template["spec"])) for g in groups]

    @cached_property
    def _jobs(self) -> list[Blueprint]:
        with suppress(ValueError, LookupError, TypeError):
            call = Invocation.parse(self.words[self.words.index(JOB_OPTION) - 2 :])
            values = {name: self._filled(word) for name, word in call.inputs.items()}
            return Blueprint.of(call.outline, values).attempts()
        return []

    @property
    def seconds(self) -> float | None:
        """How long its main container ran, or a little more.

        The node's times include the wait for a machine. Argo's sum of each resource times the
        seconds for which it was held does not, but counts the other containers.
        """
        began, ended = (parse_time(self.node.get(key)) for key in ("startedAt", "finishedAt"))
        bounds = [(ended - began).total_seconds()] if began and ended else []
        held, asked = at(self.node, "resourcesDuration"), requests_in(self.spec)
        for resource, amount in asked.items():
            unit = _MEMORY_UNIT if resource == "memory" else 1
            if resource in held and amount >= unit and (resource == "memory" or is_gpu(resource)):
                bounds.append(float(held[resource] * unit / amount))
        return round(min(bounds), 1) if bounds else None

    @property
    def _template(self) -> Data:
        return self.run.templates.get(self.node.get("templateName", ""), {})


def node_of(pod: Data) -> Data:
    """A pod as a node, for a workflow whose own nodes are in Argo's database."""
    metadata, status = pod["metadata"], at(pod, "status")
    notes = at(metadata, "annotations")
    containers = {each["name"]: each for each in status.get("containerStatuses") or ()}
    end = at(containers, "main", "state", "terminated")
    messages = [status.get("message"), *(c.get("message") for c in status.get("conditions") or ())]
    if end.get("exitCode"):
        messages.insert(1, f"{end.get('reason')} (exit code {end['exitCode']})")
    name = notes.get("workflows.argoproj.io/node-name", metadata["name"])
    template = metadata["name"].removeprefix(f"{_INDEX.sub('', name).partition('.')[0]}-")
    node = {
        "id": notes.get("workflows.argoproj.io/node-id", metadata["name"]),
        "name": name,
        "type": "Pod",
        "phase": status.get("phase"),
        "message": next(filter(None, messages), ""),
        "hostNodeName": pod["spec"].get("nodeName"),
        "startedAt": end.get("startedAt") or metadata.get("creationTimestamp"),
        "finishedAt": end.get("finishedAt"),
        "pod": pod,
    }
    # Up to Argo 3.3 a pod is named as its node, with no template in it.
    return node | ({"templateName": template.rpartition("-")[0]} if "-" in template else {})


def pod_spec(spec: Data) -> Data:
    """The main container of a PodSpec, with the pod's ``nodeSelector`` in it."""
    containers = spec.get("containers") or [{}]
    main: Data = next((each for each in containers if each.get("name") == "main"), containers[0])
    return {**main, "nodeSelector": at(spec, "nodeSelector")}


def _merged(spec: Data, patch: Data) -> Data:
    sides = ("requests", "limits")
    sizes = {side: at(spec, "resources", side) | at(patch, "resources", side) for side in sides}
    return {"resources": sizes, "nodeSelector": spec["nodeSelector"] | patch["nodeSelector"]}


def requests_in(container: Data) -> dict[str, Fraction]:
    """What a container reserves. A limit stands in for a request."""
    sizes = at(container, "resources", "limits") | at(container, "resources", "requests")
    return {name: amount for name, size in sizes.items() if (amount := parse_quantity(size))}


def memory_limit_in(container: Data) -> int | None:
    return int(parse_quantity(at(container, "resources", "limits").get("memory")) or 0) or None


def is_gpu(resource: str) -> bool:
    """Whether a resource counts GPUs, and not their memory or shares of their cores.

    >>> [is_gpu(name) for name in ("amd.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/gpumem")]
    [True, True, False]
    """
    return bool(_GPU.fullmatch(resource)) and not re.search("mem|core", resource.partition("/")[2])


def exit_code_in(message: str) -> int | None:
    match = _EXIT_CODE.search(message)
    return int(match[1]) if match else None


def option(words: Sequence[str], name: str) -> str:
    """The word after an option's name; empty if there is none."""
    return str(words[words.index(name) + 1]) if name in words[:-1] else ""


def parse_time(text: object) -> datetime | None:
    """A time as KFP and Kubernetes write it. KFP gives 1970 for none."""
    with suppress(ValueError):
        time = datetime.fromisoformat(re.sub(r"(\.\d+)?Z$", "+00:00", str(text)))
        return time if time.tzinfo and time.year > 1970 else None
    return None


def pipeline_name(workflow: Data, is_recurring: bool) -> str:
    """KFP 1.8 keeps no metadata for a recurring run, but its entrypoint has that name too."""
    metadata = at(workflow, "metadata")
    described = at(metadata, "annotations").get("pipelines.kubeflow.org/pipeline_spec", "{}")
    entrypoint = is_recurring and at(workflow, "spec").get("entrypoint")
    own = metadata.get("generateName") or metadata.get("name", "")
    return plain_name(json.loads(described).get("name") or entrypoint or own)
