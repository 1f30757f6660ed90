"""Where a run's workflow and its logs can be had: KFP's API, KFP's UI and Kubernetes.

No one route works everywhere, so each is tried in turn, and a failure says why each has failed.
"""

from __future__ import annotations

import base64
import io
import json
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, urlsplit

from kfp_resources.errors import ApiError, Forbidden, NotFound, ResourceError, Unreachable
from kfp_resources.kube.api import LOGS, PODS, Api, Data, Resource
from kfp_resources.package.ir_graph import at
from kfp_resources.usage.server import V1, KfpServer
from kfp_resources.usage.versions import package_of, uploaded_name
from kfp_resources.usage.workflows import LOG_ARTIFACT, Pod, Run, name_in, node_of

Site = KfpServer | Api
"""KFP and the Kubernetes under it, or Kubernetes alone."""

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "Workflow", "workflows", "Argo Workflows")
_RUN_LABEL, _WORKFLOW_LABEL = "pipeline/runid", "workflows.argoproj.io/workflow"
_RIGHTS = "Ask for the right to get and list workflows, pods and pods/log in that namespace"
_OTHER_WAYS = (
    "Give the address of KFP's UI as --host, or a kubeconfig for its cluster while the pods last"
)
_PHASES = {"SUCCEEDED": "Succeeded", "FAILED": "Failed", "CANCELED": "Failed"}


def fetch_run(site: Site, name: str) -> Run:
    """The run with this id or, without KFP, the workflow of this name."""
    run = _from_kfp(site, name) if isinstance(site, KfpServer) else _from_argo(site, name)
    if run.status.get("offloadNodeStatusVersion"):
        run.status["nodes"] = {node["id"]: node for node in map(node_of, _pods(site, run))}
    return run


def fetch_log(site: Site, pod: Pod) -> str:
    """The log of a pod's main container.

    Raises:
        Unreachable: If KFP may have it later.
        ResourceError: If no route has it.
    """
    causes = []
    if isinstance(site, KfpServer):
        try:
            return _text(_from_archive(site, pod))
        except Unreachable:
            raise
        except ResourceError as error:
            causes.append(error.problem)
        for path, query in _other_routes(pod):
            with suppress(ResourceError):
                log = site.download(path, query)
                if log and not log.startswith(b'{"error'):  # The API sends status 200 first.
                    return _text(log)
    remedy = _OTHER_WAYS if causes else ""
    try:
        api = _cluster(site, pod.run.namespace)
        return _text(b"".join(api.stream("get", LOGS, pod.name, container="main")))
    except NotFound:
        causes.append("its pod is gone")
    except ResourceError as error:
        causes.append(f"Kubernetes does not give it ({error.problem})")
    raise ResourceError(", and ".join(causes), remedy)


def _cluster(site: Site, namespace: str = "") -> Api:
    return (site.cluster() if isinstance(site, KfpServer) else site).in_namespace(namespace)


def _from_argo(api: Api, name: str) -> Run:
    try:
        workflow = api.call("get", _WORKFLOWS, name)
    except Forbidden as error:
        error.remedy = _RIGHTS
        raise
    return Run(at(workflow, "metadata", "labels").get(_RUN_LABEL) or name, workflow)


def _from_kfp(server: KfpServer, run_id: str) -> Run:
    """Only v1beta1 gives a run's workflow, so that is asked first wherever it still is."""
    path = f"runs/{quote(run_id, safe='')}"
    try:
        reply = server.get(path, V1)
    except NotFound:
        if server.version == V1:
            raise
        reply = server.get(path)
    row = reply.get("run") or reply
    run = _with_workflow(server, run_id, reply, package_of(server, row))
    run.uploaded_as = uploaded_name(server, row)
    return run


def _with_workflow(server: KfpServer, run_id: str, reply: Data, package: str) -> Run:
    if manifest := at(reply, "pipeline_runtime").get("workflow_manifest"):
        return Run(run_id, json.loads(manifest), package)
    if "run_id" not in reply:
        raise ResourceError("KFP has no workflow for it yet")
    try:
        if found := server.cluster().items(_WORKFLOWS, labelSelector=f"{_RUN_LABEL}={run_id}"):
            return Run(run_id, found[0], package)
        cause = "Argo has deleted it"
    except ResourceError as error:
        cause = f"Kubernetes does not either ({error.problem})"
    metadata = {"name": run_id, "generateName": name_in(package)}
    status = {"phase": _PHASES.get(reply["state"]), "nodes": _nodes_of_tasks(reply)}
    shortfall = (
        f"KFP's v2beta1 API gives no workflow, and {cause}. So only what the archived logs have"
        " recorded is known"
    )
    return Run(run_id, {"metadata": metadata, "status": status}, package, shortfall)


def _nodes_of_tasks(run: Data) -> Data:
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
    return nodes


def _pods(site: Site, run: Run) -> list[Data]:
    cause = "Argo keeps this workflow's steps in its own database"
    try:
        selector = f"{_WORKFLOW_LABEL}={run.name}"
        pods = _cluster(site, run.namespace).items(PODS, labelSelector=selector)
    except ResourceError as error:
        problem = f"{cause}, and Kubernetes does not give its pods ({error.problem})"
        raise ResourceError(problem, "Give a kubeconfig for its cluster") from error
    if not pods:
        raise ResourceError(f"{cause}, and its pods are gone", "Read such runs sooner")
    return pods


def _from_archive(server: KfpServer, pod: Pod) -> bytes:
    if not pod.archived_log:
        raise ResourceError("Argo has not archived it")
    if "compressedNodes" in pod.run.status:
        raise ResourceError("KFP's API finds no log once Argo has compressed a run's status")
    path = f"runs/{quote(pod.run.id, safe='')}/nodes/{pod.node['id']}/artifacts"
    try:
        return base64.b64decode(server.get(f"{path}/{LOG_ARTIFACT}:read").get("data", ""))
    except ApiError as error:
        if error.status == 403:
            error.problem = "KFP's API answers 403 for archived logs, as it does in multi-user mode"
        raise


def _other_routes(pod: Pod) -> Iterator[tuple[str, Data]]:
    """KFP's ways to Argo's archive, the pod and the launcher's copy. Each is on some sites only."""
    run, archive = pod.run, pod.archived_log

    def artifact(store: str, bucket: str, key: str) -> tuple[str, Data]:
        query = {"source": store, "bucket": bucket, "key": key, "namespace": run.namespace}
        return "/artifacts/get", query

    if archive.get("bucket") and archive.get("key"):
        is_minio = archive["store"] == "s3" and "amazonaws.com" not in archive.get("endpoint", "")
        yield artifact("minio" if is_minio else archive["store"], archive["bucket"], archive["key"])
    yield f"/apis/v1alpha1/runs/{quote(run.id, safe='')}/nodes/{pod.name}/log", {}
    day = run.workflow["metadata"].get("creationTimestamp", "")[:10]
    query = {"podname": pod.name, "podnamespace": run.namespace, "runid": run.id, "createdat": day}
    yield "/k8s/pod/logs", query
    # KFP 2's launcher puts the log in the pipeline root, unless it is killed with the step.
    copies = at(pod.executor_input, "outputs", "artifacts", "executor-logs")
    for uri in (urlsplit(each.get("uri", "")) for each in copies.get("artifacts", ())):
        store, key = "gcs" if uri.scheme == "gs" else uri.scheme, uri.path.lstrip("/")
        yield artifact(store, uri.netloc, f"{key}-{pod.retry}")
        if pod.has_succeeded:  # Older launchers keep only the last attempt's, with no number.
            yield artifact(store, uri.netloc, key)


def _text(log: bytes) -> str:
    if log.startswith(b"\x1f\x8b"):
        try:
            with tarfile.open(fileobj=io.BytesIO(log)) as archive:
                log = b"".join(f.read() for each in archive if (f := archive.extractfile(each)))
        except (EOFError, OSError, tarfile.TarError):
            raise ResourceError("the archived log is damaged") from None
    return log.decode(errors="replace")
