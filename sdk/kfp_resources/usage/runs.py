"""Finished runs and their pods' logs, from KFP's API on either backend or from Kubernetes.

KFP runs every pipeline as an Argo Workflow, so a `Run` is a workflow wherever it came from.
"""

from __future__ import annotations

import base64
import gzip
import importlib
import io
import json
import os
import re
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote
from warnings import catch_warnings, simplefilter

from kfp_resources.errors import Forbidden, ResourceError, WrongCall
from kfp_resources.kube.api import LOGS, Api, Data, Resource, decode
from kfp_resources.pod.recorder import MARKER
from kfp_resources.pod.sizing_step import SIZING_STEP_PREFIX

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "Workflow", "workflows", "Argo Workflows")

_LOG_ARTIFACT = "main-logs"
_ENDED = ("Succeeded", "Failed", "Error")
_LONGEST_POD_PREFIX = 242
# KFP 2 has one template for all steps, and names a step's node `...TASK(0).executor(0)`.
_KFP2_TASK = re.compile(r"([^.()]+)(?:\(\d+\))*\.executor(?:\(\d+\))*$")
_KFP2_HELPER = re.compile("system-(dag-driver|container-driver|importer).*")

_NO_HOST = "http://localhost"  # What the client is left with when it finds nothing.
_PAGE = 50
_TIMEOUTS = (10, 120)  # Seconds to connect, and for each part of an answer.
_UNFINISHED = ("", "pending", "running", "terminating", "canceling", "paused")


@dataclass(frozen=True)
class StepPod:
    """One attempt at a step, as a node of its workflow's status has it."""

    node: Data
    name: str

    @property
    def step(self) -> str:
        """What the workflow calls the step."""
        task = _KFP2_TASK.search(self.node["name"])
        if task:
            return task[1]
        return str(self.node.get("templateName") or self.node["displayName"])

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
        return next((each for each in artifacts if each["name"] == _LOG_ARTIFACT), None)

    @property
    def is_cached(self) -> bool:
        """Whether it did not run. KFP 1.8's cache hands out the log of the pod that once did."""
        key = (self.archived_log or {}).get("s3", {}).get("key")
        if key and self.node["id"].rpartition("-")[2] not in key:  # The log is another pod's.
            return True
        return bool(self.node.get("memoizationStatus", {}).get("hit"))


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
        """The node's id or, in Argo's newer format, ``WORKFLOW-TEMPLATE-HASH``."""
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


def workflow_run(api: Api, name: str) -> Run:
    """An Argo Workflow in the client's namespace. Its logs last as long as its pods."""

    def read_log(pod: StepPod) -> bytes:
        return b"".join(api.stream("get", LOGS, pod.name, container="main"))

    try:
        return Run(api.call("get", _WORKFLOWS, name), read_log)
    except Forbidden as error:
        error.remedy = "Ask for the right to get workflows and pods/log in that namespace"
        raise


class KfpServer:
    """KFP's runs. Only the v1beta1 API, which both backends serve, gives a run's workflow.

    Args:
        token_file: For KFP's ``ServiceAccountTokenVolumeCredentials``.
        **options: For ``kfp.Client``, which finds the server and logs in.
    """

    def __init__(self, token_file: str | None = None, **options: object) -> None:
        import kfp  # This takes seconds, and a report on a file has no need of it.

        server = self
        self._has_host = bool(options.get("host") or os.environ.get("KF_PIPELINES_ENDPOINT"))

        class Client(kfp.Client):  # type: ignore[misc]
            def get_kfp_healthz(self) -> object:
                """KFP's own knows one backend, and answers a bad token with five tracebacks."""
                server._api = self.runs.api_client
                return SimpleNamespace(multi_user=server._json("healthz").get("multi_user"))

        is_kfp1 = kfp.__version__.startswith("1.")
        if is_kfp1 and "verify_ssl" in options:
            raise WrongCall("KFP 1.8's client always verifies a certificate", "Use --ssl-ca-cert")
        if token_file:
            logins = importlib.import_module("kfp.auth" if is_kfp1 else "kfp.client")
            options["credentials"] = logins.ServiceAccountTokenVolumeCredentials(token_file)
        # The client prints to standard output, and warns that it needs a backend of its own age.
        with _explained("cannot log in to KFP"), redirect_stdout(sys.stderr), catch_warnings():
            simplefilter("ignore", FutureWarning)
            client = Client(**options)
        self._api: Any = client.runs.api_client
        self._namespace = client.get_user_namespace()

    def run(self, run_id: str) -> Run:
        """The run with this id."""
        path = f"runs/{quote(run_id, safe='')}"
        manifest = self._json(path).get("pipeline_runtime", {}).get("workflow_manifest")
        if not manifest:
            raise ResourceError("KFP has no workflow for it yet")
        return Run(json.loads(manifest), partial(self._log, path))

    def finished_ids(self) -> Iterator[str]:
        """The runs that have ended, newest first, from as many pages as are taken."""
        query: Data = {"page_size": _PAGE, "sort_by": "created_at desc"}
        if self._namespace:  # Required where KFP has several users.
            query["resource_reference_key.type"] = "NAMESPACE"
            query["resource_reference_key.id"] = self._namespace
        while True:
            page = self._json("runs", query)
            for each in page.get("runs", []):
                if each.get("status", "").lower() not in _UNFINISHED:
                    yield each["id"]
            if not (token := page.get("next_page_token")):
                return
            query["page_token"] = token

    def _log(self, run_path: str, pod: StepPod) -> bytes:
        if pod.archived_log:
            path = f"{run_path}/nodes/{pod.node['id']}/artifacts/{_LOG_ARTIFACT}:read"
            # The store may have dropped or damaged it while the pod is still there.
            with suppress(ValueError, EOFError, tarfile.TarError):
                return _unpacked(base64.b64decode(self._json(path).get("data", "")))
        return self._get(f"v1alpha1/{run_path}/nodes/{pod.name}/log")

    def _json(self, path: str, query: Data | None = None) -> Data:
        body = self._get(f"v1beta1/{path}", query)
        reply = decode([body])
        if not reply and body.strip() != b"{}":
            raise ResourceError(
                f"{self._api.configuration.host} does not answer as KFP's API does",
                "Check the address, and give a token or cookies if it leads to a login page",
            )
        return reply

    def _get(self, path: str, query: Data | None = None) -> bytes:
        if self._api.configuration.host == _NO_HOST and not self._has_host:
            raise WrongCall("there is no kubeconfig by which to find KFP", "Give --host")
        with _explained(f"no answer from KFP at {self._api.configuration.host}"):
            reply = self._api.call_api(
                f"/apis/{path}",
                "GET",
                query_params=list((query or {}).items()),
                auth_settings=["Bearer"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=_TIMEOUTS,
            )
            return bytes(reply.data)


def _unpacked(log: bytes) -> bytes:
    if not log.startswith(b"\x1f\x8b"):
        return log
    with tarfile.open(fileobj=io.BytesIO(log)) as archive:
        return b"".join(file.read() for each in archive if (file := archive.extractfile(each)))


@contextmanager
def _explained(otherwise: str) -> Iterator[None]:
    """KFP's client fails with the errors of urllib3, of its generated code and of its logins."""
    try:
        yield
    except ResourceError:
        raise
    except Exception as error:
        if status := getattr(error, "status", None):
            raise _refusal(status, error) from error
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        reason = getattr(cause, "strerror", None) or cause
        remedy = "Check --host and the network"
        raise ResourceError(f"{otherwise}: {str(reason).rstrip('.')}", remedy) from error


def _refusal(status: int, error: Any) -> ResourceError:
    body = error.body if isinstance(error.body, bytes) else str(error.body).encode()
    answer = decode([body])
    words = answer.get("message") or answer.get("error_message") or answer.get("error")
    problem = f"KFP answered {status}: {str(words or error.reason).rstrip('.')}"
    if status in (401, 403):
        return ResourceError(problem, "Check the token or cookies, and --namespace")
    return ResourceError(problem, "" if words else "Check that --host is the address of KFP's API")
