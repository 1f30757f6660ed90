"""Where a run's workflow and its logs can be had: KFP's API, KFP's UI and Kubernetes.

No one route works everywhere, so each is tried in turn, and a failure says why each has failed.
"""

from __future__ import annotations

import base64
import io
import json
import tarfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, urlsplit

from kfp_resources.errors import ApiError, Forbidden, NotFound, ResourceError, Unreachable
from kfp_resources.kube.api import LOGS, PODS, Api, Data, Resource
from kfp_resources.package.ir_graph import at
from kfp_resources.usage.listing import package_text, version_spec
from kfp_resources.usage.server import V1, KfpServer
from kfp_resources.usage.workflows import LOG_ARTIFACT, RUN_LABEL, Pod, Run, node_of

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "Workflow", "workflows", "Argo Workflows")
_WORKFLOW_LABEL = "workflows.argoproj.io/workflow"
_RIGHTS = "Ask for the right to get and list workflows, pods and pods/log in that namespace"
_OTHER_WAYS = (
    "Give the address of KFP's UI as --host, or a kubeconfig for its cluster while the pods last"
)


class Site:
    """KFP and the Kubernetes under it, or Kubernetes alone. Threads may share one."""

    def __init__(self, source: KfpServer | Api) -> None:
        self._server = source if isinstance(source, KfpServer) else None
        self._api: Api | ResourceError | None = source if isinstance(source, Api) else None
        self._lock = threading.Lock()

    def run(self, name: str) -> Run:
        """The run with this id or, without KFP, the workflow of this name."""
        try:
            run = self._from_kfp(self._server, name) if self._server else self._from_argo(name)
            return self._from_pods(run) if run.status.get("offloadNodeStatusVersion") else run
        except Forbidden as error:
            error.remedy = _RIGHTS
            raise

    def log(self, pod: Pod) -> str:
        """The log of a pod's main container.

        Raises:
            Unreachable: If KFP may have it later.
            ResourceError: If no route has it.
        """
        causes: list[str] = []
        if self._server:
            try:
                return _text(self._from_archive(self._server, pod))
            except Unreachable:
                raise
            except ResourceError as error:
                causes.append(error.problem)
            if log := self._by_any(_while_it_lasts(pod)):
                return log
        try:
            api = self._cluster(pod.run.namespace)
            return _text(b"".join(api.stream("get", LOGS, pod.name, container="main")))
        except NotFound:
            causes.append("its pod is gone")
        except ResourceError as error:
            causes.append(f"Kubernetes does not give it either ({error.problem})")
        if log := self._by_any(_launchers_copy(pod)):
            return log
        raise ResourceError(", and ".join(causes), _OTHER_WAYS if self._server else "")

    def _from_argo(self, name: str) -> Run:
        workflow = self._cluster().call("get", _WORKFLOWS, name)
        return Run(at(workflow, "metadata", "labels").get(RUN_LABEL) or name, workflow)

    def _from_kfp(self, server: KfpServer, run_id: str) -> Run:
        """Only v1beta1 gives a run's workflow, so that is asked first wherever it still is."""
        path = f"runs/{quote(run_id, safe='')}"
        try:
            reply = server.get(path, V1)
        except NotFound:
            if server.version == V1:
                raise
            reply = server.get(path)
        spec = at(reply, "run", "pipeline_spec") or at(reply, "pipeline_spec")
        if version := at(reply, "pipeline_version_reference"):
            spec = version_spec(server, version["pipeline_id"], version["pipeline_version_id"])
        if manifest := at(reply, "pipeline_runtime").get("workflow_manifest"):
            return Run(run_id, json.loads(manifest), package_text(spec))
        if "run_id" not in reply:
            raise ResourceError("KFP has no workflow for it yet")
        try:
            found = self._cluster().items(_WORKFLOWS, labelSelector=f"{RUN_LABEL}={run_id}")
            cause = "Argo has deleted it"
        except ResourceError as error:
            found, cause = [], f"Kubernetes does not either ({error.problem})"
        if found:
            return Run(run_id, found[0], package_text(spec))
        shortfall = (
            f"KFP's v2beta1 API gives no workflow, and {cause}. So only what the archived logs"
            " have recorded is known"
        )
        return Run(run_id, _workflow_of_tasks(reply, spec), package_text(spec), shortfall)

    def _from_pods(self, run: Run) -> Run:
        cause = "Argo keeps this workflow's steps in its own database"
        try:
            selector = f"{_WORKFLOW_LABEL}={run.name}"
            pods = self._cluster(run.namespace).items(PODS, labelSelector=selector)
        except ResourceError as error:
            problem = f"{cause}, and Kubernetes does not give its pods ({error.problem})"
            raise ResourceError(problem, "Give a kubeconfig for its cluster") from error
        if not pods:
            raise ResourceError(f"{cause}, and its pods are gone", "Read such runs sooner")
        nodes = {node["id"]: node for node in map(node_of, pods)}
        return replace(run, workflow=run.workflow | {"status": run.status | {"nodes": nodes}})

    def _from_archive(self, server: KfpServer, pod: Pod) -> bytes:
        if not pod.archived_log:
            raise ResourceError("Argo has not archived it")
        if "compressedNodes" in pod.run.status:
            raise ResourceError("KFP's API finds no log once Argo has compressed a run's status")
        path = f"runs/{quote(pod.run.id, safe='')}/nodes/{pod.node['id']}/artifacts"
        try:
            return base64.b64decode(server.get(f"{path}/{LOG_ARTIFACT}:read").get("data", ""))
        except ApiError as error:
            if error.status == 403:
                problem = "KFP's API answers 403 for archived logs, as it does in multi-user mode"
                raise ResourceError(problem) from error
            raise

    def _by_any(self, routes: Iterator[tuple[str, Data]]) -> str:
        """The log from the first route that has it. Each exists only on some sites."""
        for path, query in routes if self._server else ():
            assert self._server
            with suppress(ResourceError):
                log = self._server.download(path, from_ui=not path.startswith("/apis"), **query)
                if not log.startswith(b'{"error'):  # The API has sent status 200 before it fails.
                    return _text(log)
        return ""

    def _cluster(self, namespace: str = "") -> Api:
        """Connects on the first need, and only once."""
        with self._lock:
            if self._api is None:
                assert self._server
                try:
                    self._api = self._server.cluster()
                except ResourceError as error:
                    self._api = ResourceError(error.problem)
        if isinstance(self._api, ResourceError):
            raise ResourceError(self._api.problem)
        return self._api.in_namespace(namespace)


def _while_it_lasts(pod: Pod) -> Iterator[tuple[str, Data]]:
    """KFP's other routes to Argo's archive or to the pod."""
    run, archive = pod.run, pod.archived_log
    if archive.get("bucket") and archive.get("key"):
        is_minio = archive["store"] == "s3" and "amazonaws.com" not in archive.get("endpoint", "")
        store = "minio" if is_minio else archive["store"]
        yield _artifact(run, store, archive["bucket"], archive["key"])
    yield f"/apis/v1alpha1/runs/{quote(run.id, safe='')}/nodes/{pod.name}/log", {}
    day = run.workflow["metadata"].get("creationTimestamp", "")[:10]
    query = {"podname": pod.name, "podnamespace": run.namespace, "runid": run.id, "createdat": day}
    yield "/k8s/pod/logs", query


def _launchers_copy(pod: Pod) -> Iterator[tuple[str, Data]]:
    """KFP 2's launcher puts the log in the pipeline root, unless it is killed with the step."""
    for each in at(pod.executor_input, "outputs", "artifacts", "executor-logs").get(
        "artifacts", ()
    ):
        uri = urlsplit(each.get("uri", ""))
        store = "gcs" if uri.scheme == "gs" else uri.scheme
        for suffix in (f"-{pod.retry}", ""):  # Older launchers do not number the attempts.
            if suffix or pod.has_succeeded:  # There the last attempt overwrites the others.
                yield _artifact(pod.run, store, uri.netloc, uri.path.lstrip("/") + suffix)


def _artifact(run: Run, store: str, bucket: str, key: str) -> tuple[str, Data]:
    query = {"source": store, "bucket": bucket, "key": key, "namespace": run.namespace}
    return "/artifacts/get", query


def _workflow_of_tasks(run: Data, spec: Data) -> Data:
    """The little that v2beta1 tells: each node's name and times, and the ids of its children.

    A task does not tell its own id, so each child is taken to be a pod with its parent's times.
    """
    nodes, tasks = {}, at(run, "run_details").get("task_details") or []
    if any(task.get("display_name") == "executor(0)" for task in tasks):  # Each step has retries.
        tasks = [task for task in tasks if task.get("display_name") == "executor"]
    for task in tasks:
        for child in task.get("child_tasks") or ():
            nodes[child.get("pod_name")] = {
                "id": child.get("pod_name"),
                "name": task.get("display_name", ""),
                "type": "Pod",
                "startedAt": task.get("start_time"),
                "outputs": {"artifacts": [{"name": LOG_ARTIFACT}]},
            }
    package = at(spec, "pipeline_spec") or spec
    name = at(package, "pipelineInfo").get("name")
    metadata = {"generateName": name, **at(package, "metadata"), "name": run["run_id"]}
    phase = {"SUCCEEDED": "Succeeded", "FAILED": "Failed", "CANCELED": "Failed"}.get(run["state"])
    return {"metadata": metadata, "status": {"phase": phase, "nodes": nodes}}


def _text(log: bytes) -> str:
    if log.startswith(b"\x1f\x8b"):
        try:
            with tarfile.open(fileobj=io.BytesIO(log)) as archive:
                log = b"".join(f.read() for each in archive if (f := archive.extractfile(each)))
        except (EOFError, OSError, tarfile.TarError):
            raise ResourceError("the archived log is damaged") from None
    return log.decode(errors="replace")
