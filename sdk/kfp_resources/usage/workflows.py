"""What an Argo Workflow says of a run and its pods. KFP runs every pipeline as one."""

from __future__ import annotations

import base64
import gzip
import json
import re
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from kfp_resources.files.documents import parse_documents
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

LOG_ARTIFACT = "main-logs"

_LONGEST_POD_PREFIX = 242
_MEMORY_UNIT = 100 * 2**20  # Of a node's resourcesDuration.
_INDEX = re.compile(r"\([^()]*\)")  # Of a retry or a loop's item, in a node's name.
_KFP2_HELPER = re.compile("system-(dag-driver|container-driver|importer)")
_INPUT_TAG = re.compile(r"\{\{\s*inputs\.parameters\.([-\w]+)\s*\}\}")
_LADDER_TAG = re.compile(r'\{\{=[^"]*?asInt\(retries\)[^"]*\}\}')
_GPU = re.compile(r".*/(.*gpu.*|mig-.*)|gpu\..*")


class Run:
    """A run of KFP's, or a plain workflow.

    Attributes:
        id: KFP's id, so that a run is the same run whichever way it is read; else Argo's name.
        package: The text of the package that it was made from, where KFP has it.
        shortfall: What is missing from it, and why.
        uploaded_as: The name of the uploaded pipeline that it is a run of, where KFP tells that.
    """

    def __init__(self, run_id: str, workflow: Data, package: str = "", shortfall: str = "") -> None:
        self.id, self.workflow, self.package, self.shortfall = run_id, workflow, package, shortfall
        self.uploaded_as = ""
        self.name: str = workflow["metadata"]["name"]
        self.namespace: str = workflow["metadata"].get("namespace", "")
        self.annotations = at(workflow, "metadata", "annotations")
        self.status = at(workflow, "status")
        self.has_ended = self.status.get("phase") in ("Succeeded", "Failed", "Error")
        spec = at(self.status, "storedWorkflowTemplateSpec") or at(workflow, "spec")
        self.templates: Data = {each["name"]: each for each in spec.get("templates") or ()}

    @cached_property
    def pipeline(self) -> str:
        """The name of its package."""
        for pod in self.pods:
            if (pod.is_kfp2 or pod.is_kfps_own) and (name := pod.option("--pipeline_name")):
                return name
        is_recurring = self.id != self.name and "generateName" not in self.workflow["metadata"]
        return _name_of(self.workflow, is_recurring)

    @cached_property
    def as_package(self) -> str:
        """The workflow in place of its package. KFP changes little in one from KFP 1.8."""
        return json.dumps({"kind": "Workflow", "spec": at(self.workflow, "spec")})

    @cached_property
    def pods(self) -> list[Pod]:
        """Oldest first, with those of helpers. Argo calls one Skipped that it could not make."""
        nodes = at(self.status, "nodes")
        if packed := self.status.get("compressedNodes"):
            nodes = json.loads(gzip.decompress(base64.b64decode(packed)))
        pods = [Pod(self, x) for x in nodes.values() if x.get("type") in ("Pod", "Skipped")]
        return sorted(pods, key=lambda pod: (pod.started, pod.node["name"]))


class Container(NamedTuple):
    """A pod's main container, and the pod's ``nodeSelector``."""

    image: str
    words: list[str]
    requests: Data
    limits: Data
    selector: Data

    @classmethod
    def of(cls, *specs: Data) -> Container:
        """Reads a PodSpec, with any patches on top of it."""
        fields: Data = {}
        requests, limits, selector = Data(), Data(), Data()
        for number, spec in enumerate(specs):
            containers = spec.get("containers") or [{}]
            otherwise = {} if number else containers[0]
            main = next((x for x in containers if x.get("name", "main") == "main"), otherwise)
            fields |= main
            requests |= at(main, "resources", "requests")
            limits |= at(main, "resources", "limits")
            selector |= at(spec, "nodeSelector")
        words = [*(fields.get("command") or ()), *(fields.get("args") or ())]
        return cls(str(fields.get("image", "")), words, requests, limits, selector)

    def reserved(self) -> dict[str, Fraction]:
        """A limit stands in for a request."""
        sizes = self.limits | self.requests
        return {name: amount for name, size in sizes.items() if (amount := parse_quantity(size))}

    @property
    def memory_limit(self) -> int | None:
        return int(parse_quantity(self.limits.get("memory")) or 0) or None


class Pod:
    """One attempt at a task, as a node of the workflow's status has it.

    Attributes:
        path: The names of the tasks around it, and its own.
        task: What the package calls its step, or the step that it is the driver of.
        is_kfps_own: Whether it is one of KFP 2's drivers or importers.
        has_run: Whether it got a machine.
        retry: How many attempts have come before it, in its own retry strategy.
    """

    def __init__(self, run: Run, node: Data) -> None:
        self.run, self.node = run, node
        self.phase, self.message = node.get("phase"), str(node.get("message", ""))
        self.started: str = node.get("startedAt") or ""
        self.has_succeeded, self.exit_code = self.phase == "Succeeded", exit_code_in(self.message)
        was_placed = node.get("hostNodeName") or node.get("outputs") or self.has_succeeded
        self.has_run = node["type"] == "Pod" and (bool(was_placed) or self.exit_code is not None)
        index = re.search(r"\((\d+)\)$", node["name"])
        self.retry = int(index[1]) if index else 0

        template = node.get("templateName", "")
        self._template: Data = run.templates.get(template, {})
        self.path = _INDEX.sub("", node["name"]).split(".")
        self.is_kfps_own = bool(_KFP2_HELPER.search(template))
        # KFP 2 has one template for all steps, and names a step's node ...TASK.executor.
        self.is_kfp2 = self.path[1:][-1:] == ["executor"] and template != "executor"
        self.task: str = self.path[-2] if self.is_kfp2 else template or self.path[-1]
        if self.is_kfps_own:
            self.task = self.path[-1].removesuffix("-driver")

    @property
    def name(self) -> str:
        """The node's id or, in Argo's newer format, ``WORKFLOW-TEMPLATE-HASH``."""
        node, form = self.node, self.run.annotations.get("workflows.argoproj.io/pod-name-format")
        if "pod" in node:
            return str(node["pod"]["metadata"]["name"])
        if form != "v2" or node["name"] == self.run.name:
            return str(node["id"])
        template = node.get("templateName") or at(node, "templateRef").get("template")
        prefix = "-".join(filter(None, [self.run.name, template]))[:_LONGEST_POD_PREFIX]
        return f"{prefix}-{node['id'].rpartition('-')[2]}"

    @property
    def is_step(self) -> bool:
        """Whether it ran a step of the pipeline: no helper, no manifest and no hit in the cache."""
        if self.is_kfps_own or not self.has_run or "resource" in self._template:
            return False
        if self.is_kfp2:
            is_ours = self.task.startswith(SIZING_STEP_PREFIX) or self.task == growth.STEP_NAME
            return not is_ours or MARKER in self.container.words
        # KFP 1.8's cache hands out the log of the pod that once ran.
        key = self.archived_log.get("key")
        is_replayed = key and self.node["id"].rpartition("-")[2] not in key
        return not is_replayed and not at(self.node, "memoizationStatus").get("hit")

    @property
    def launches_job(self) -> bool:
        return JOB_OPTION in self.container.words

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
    def container(self) -> Container:
        """As far as it can be told. On KFP 2 its words start with those of the launcher."""
        if "pod" in self.node:
            return Container.of(self.node["pod"]["spec"])
        inputs, template = self.parameters("inputs"), self._template

        def filled(text: Any) -> Any:
            is_text = isinstance(text, str)
            return _INPUT_TAG.sub(lambda tag: inputs.get(tag[1], ""), text) if is_text else text

        def rung(tag: re.Match[str]) -> str:
            """This attempt's size, from a list that is in the expression or in an input."""
            port = re.search(r"inputs\.parameters(?:\['|\.)([-\w]+)", tag[0])
            sizes = re.findall(r"""['"]([0-9][\w.]*)['"]""", inputs[port[1]] if port else tag[0])
            return str(sizes[min(self.retry, len(sizes) - 1)])

        main = template.get("container") or template.get("script") or {}
        own = map_leaves(
            filled, {"containers": [main], "nodeSelector": at(template, "nodeSelector")}
        )
        found = Container.of(own)
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # It is someone else's.
            patch = inputs.get(growth.PATCH_INPUT, "")
            if not self.is_kfp2:
                patch = filled(_LADDER_TAG.sub(rung, template.get("podSpecPatch", "")))
            found = Container.of(own, json.loads(patch))
        for section, sizes in (("requests", found.requests), ("limits", found.limits)):
            if ladder := json.loads(inputs.get(growth.SIZES_INPUT % section) or "[]"):
                sizes["memory"] = ladder[min(self.retry, len(ladder) - 1)]
        return found

    def option(self, name: str) -> str:
        """The word after an option's name; empty if there is none."""
        words = self.container.words
        return str(words[words.index(name) + 1]) if name in words[:-1] else ""

    @cached_property
    def executor_input(self) -> Data:
        """What KFP 2's driver has told the launcher of the step's inputs and outputs."""
        return dict(json.loads(self.option("--executor_input") or "{}"))

    def workers(self, attempt: int = 0) -> dict[str, tuple[int, Container]]:
        """Each role's replicas and container, in one attempt at the job that it launched."""
        groups = self._jobs[min(attempt, len(self._jobs) - 1)].groups if self._jobs else []
        return {x.name: (int(x.replicas), Container.of(x.template["spec"])) for x in groups}

    @cached_property
    def _jobs(self) -> list[Blueprint]:
        words, given = self.container.words, at(self.executor_input, "inputs", "parameterValues")
        with suppress(ValueError, LookupError, TypeError):  # The job was refused.
            call = Invocation.parse(words[words.index(JOB_OPTION) - 2 :])
            values = {
                name: PARAMETER.sub(lambda port: as_text(given.get(port[1], "")), word)
                for name, word in call.inputs.items()
            }
            return Blueprint.of(call.outline, values).attempts()
        return []

    @cached_property
    def seconds(self) -> float | None:
        """How long its main container ran, or a little more.

        The node's times include the wait for a machine. Argo's sum of each resource times the
        seconds for which it was held does not, but counts the other containers.
        """
        began, ended = parse_time(self.started), parse_time(self.node.get("finishedAt"))
        bounds = [(ended - began).total_seconds()] if began and ended else []
        held = at(self.node, "resourcesDuration")
        for resource, amount in self.container.reserved().items():
            unit = _MEMORY_UNIT if resource == "memory" else 1
            if resource in held and amount >= unit and (resource == "memory" or is_gpu(resource)):
                bounds.append(float(held[resource] * unit / amount))
        return round(min(bounds), 1) if bounds else None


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
    # Up to Argo 3.3 a pod is named as its node, with no template in it.
    template = metadata["name"].removeprefix(f"{_INDEX.sub('', name).partition('.')[0]}-")
    return {
        "id": notes.get("workflows.argoproj.io/node-id", metadata["name"]),
        "name": name,
        "type": "Pod",
        "templateName": template.rpartition("-")[0],
        "phase": status.get("phase"),
        "message": next(filter(None, messages), ""),
        "hostNodeName": pod["spec"].get("nodeName"),
        "startedAt": end.get("startedAt") or metadata.get("creationTimestamp"),
        "finishedAt": end.get("finishedAt"),
        "pod": pod,
    }


def is_gpu(resource: str) -> bool:
    """Whether a resource counts GPUs, and not their memory or shares of their cores.

    >>> [is_gpu(name) for name in ("amd.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/gpumem")]
    [True, True, False]
    """
    return bool(_GPU.fullmatch(resource)) and not re.search("mem|core", resource.partition("/")[2])


def exit_code_in(message: str) -> int | None:
    match = re.search(r"\(exit code (\d+)\)", message)
    return int(match[1]) if match else None


def parse_time(text: object) -> datetime | None:
    """A time as KFP and Kubernetes write it. KFP gives 1970 for none."""
    with suppress(ValueError):
        time = datetime.fromisoformat(re.sub(r"(\.\d+)?Z$", "+00:00", str(text)))
        return time if time.tzinfo and time.year > 1970 else None
    return None


@lru_cache(maxsize=64)
def name_in(package: str, is_recurring: bool = False) -> str:
    """The pipeline's name in the text of a package of either KFP; empty if it tells none."""
    with suppress(ValueError, LookupError):
        if package.startswith('{"'):  # As KFP gives most, and many times faster to read so.
            document, _ = json.JSONDecoder().raw_decode(package)
        else:
            document = parse_documents(package, "the package")[0]
        return str(at(document, "pipelineInfo").get("name") or _name_of(document, is_recurring))
    return ""


def _name_of(workflow: Data, is_recurring: bool) -> str:
    """KFP 1.8 keeps no metadata for a recurring run, but its entrypoint has that name too."""
    metadata = at(workflow, "metadata")
    described = at(metadata, "annotations").get("pipelines.kubeflow.org/pipeline_spec", "{}")
    entrypoint = is_recurring and at(workflow, "spec").get("entrypoint")
    own = metadata.get("generateName") or metadata.get("name", "")
    return plain_name(json.loads(described).get("name") or entrypoint or own)
