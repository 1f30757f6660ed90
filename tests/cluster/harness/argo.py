"""Argo's workflow controller on the test node, with an artifact store."""

from __future__ import annotations

import copy
import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from tests.cluster.harness.cluster import Cluster, Rules, manifest, rule
from tests.cluster.harness.crds import schemaless
from tests.cluster.harness.images import Image, Link
from tests.cluster.harness.node import Node
from tests.cluster.harness.programs import controller, tool
from tests.cluster.harness.rest import Manifest
from tests.cluster.harness.runtime import NODE_IP
from tests.cluster.harness.sandbox import flags
from tests.cluster.harness.waiting import wait_until

PROGRAMS = ("workflow-controller", "argoexec")
SERVICE_ACCOUNT = "pipeline-runner"
LAUNCHER_IMAGE = "launcher.invalid/launcher:test"
# KFP's driver and launcher look for the artifact store under these names.
BUCKET = "mlpipeline"
STORE_SECRET = "mlpipeline-minio-artifact"
STORE_PORT = 9000
ARTIFACT_STORE = {
    "endpoint": f"{NODE_IP}:{STORE_PORT}",
    "bucket": BUCKET,
    "insecure": True,
    "accessKeySecret": {"name": STORE_SECRET, "key": "accesskey"},
    "secretKeySecret": {"name": STORE_SECRET, "key": "secretkey"},
}

_EXECUTOR_IMAGE = "argo.invalid/argoexec:test"
_LAUNCHER_STORE = f"{NODE_IP}:9100"
_API_VERSION = "argoproj.io/v1alpha1"
_EXECUTOR_RULES = [
    rule("argoproj.io", "workflowtaskresults", "create patch"),
    rule("", "pods", "get watch patch"),  # Up to 3.3, results may travel as annotations.
    # For resource templates. A test adds what else its steps need with `service_account`.
    rule("", "persistentvolumeclaims", "create get list watch patch delete"),
    rule("batch", "jobs", "create get list watch patch delete"),
]


class Argo:
    """Runs workflows. Each method that takes a workflow takes what `submit` or `wait` returned.

    Attributes:
        node: The cluster underneath.
        store_keys: The artifact store's `accesskey` and `secretkey`.
        version: The controller's version, as in `(4, 0, 5)`.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.store_keys = {"accesskey": "pipelines", "secretkey": secrets.token_hex(16)}
        printed = node.sandbox.run(controller("workflow-controller"), "version", "--short")
        self.version = tuple(map(int, re.search(r"v(\d+)\.(\d+)\.(\d+)", printed).groups()))

    def start(self, settings: Manifest | None = None, **env: str) -> None:
        """Starts the artifact store and the controller, and returns when a workflow would run.

        Args:
            settings: Entries for the controller's ConfigMap.
            **env: More of the controller's environment.
        """
        self._start_store()
        define_workflows(self.node)
        executor = {
            "/usr/local/bin/argoexec": Link("/opt/controllers/argoexec"),
            "/usr/local/bin/kubectl": Link("/opt/node/bin/kubectl"),
            # Argo 3.3 expects GNU tar, which notices by itself that an artifact is compressed.
            "/usr/local/bin/tar": '#!/bin/sh\nexec busybox tar -z "$@"\n',
        }
        self.node.add_image(Image(executor), _EXECUTOR_IMAGE)
        self._start_controller(settings or {}, env)

    def namespace(self, name: str = "", rules: Rules = _EXECUTOR_RULES) -> str:
        """Creates a namespace whose workflows have the rights in `rules`, and returns its name."""
        namespace = self.node.namespace(name)
        self.node.service_account(SERVICE_ACCOUNT, namespace, rules)
        secret = manifest("v1", "Secret", STORE_SECRET, stringData=self.store_keys)
        self.node.create(secret, namespace)
        return namespace

    def submit(
        self,
        workflow: Manifest,
        parameters: Mapping[str, object] | None = None,
        *,
        namespace: str | None = None,
    ) -> Manifest:
        """Creates a compiled workflow, by default in a new namespace, and returns it as stored."""
        workflow = copy.deepcopy(workflow)
        arguments = workflow["spec"].get("arguments", {}).get("parameters", [])
        declared = {argument["name"]: argument for argument in arguments}
        for name, value in (parameters or {}).items():
            declared[name]["value"] = value if isinstance(value, str) else json.dumps(value)
        return self.node.create(workflow, namespace or self.namespace())

    def refresh(self, workflow: Manifest) -> Manifest:
        """Returns a workflow as it is now."""
        return self.node.get("Workflow", *_identity(workflow))

    def wait(self, workflow: Manifest, *, timeout: float = 300) -> Manifest:
        """Returns a workflow when it has ended, in whichever phase."""

        def ended() -> Manifest | None:
            current = self.refresh(workflow)
            phase = current.get("status", {}).get("phase")
            return current if phase in ("Succeeded", "Failed", "Error") else None

        return wait_until(
            ended, "the workflow to end", timeout=timeout, explain=lambda: self.describe(workflow)
        )

    def run(
        self,
        workflow: Manifest,
        parameters: Mapping[str, object] | None = None,
        *,
        namespace: str | None = None,
    ) -> Manifest:
        """Submits a workflow and waits for its end."""
        return self.wait(self.submit(workflow, parameters, namespace=namespace))

    def stop(self, workflow: Manifest, changes: Manifest | None = None) -> None:
        """Ends a run as KFP does, or by other changes to its spec such as `shutdown`."""
        name, namespace = _identity(workflow)
        spec = changes or {"activeDeadlineSeconds": 0}
        self.node.patch("Workflow", name, {"spec": spec}, namespace)

    def steps(self, workflow: Manifest, step: str | None = None) -> list[Manifest]:
        """Returns Argo's record of each attempt at a pod, of one template or all, oldest first."""
        nodes = self.refresh(workflow).get("status", {}).get("nodes", {}).values()
        wanted = [n for n in nodes if n["type"] == "Pod" and step in (None, n["templateName"])]
        return sorted(wanted, key=lambda node: (node["startedAt"], node["name"]))

    def pods(self, workflow: Manifest, step: str | None = None) -> list[Manifest]:
        """Returns the pods that were created, for one template or all, oldest first."""
        name, namespace = _identity(workflow)
        pods = self.node.list("Pod", namespace, labels=f"workflows.argoproj.io/workflow={name}")
        by_node = {p["metadata"]["annotations"]["workflows.argoproj.io/node-name"]: p for p in pods}
        return [by_node[n["name"]] for n in self.steps(workflow, step) if n["name"] in by_node]

    def logs(self, workflow: Manifest, step: str, container: str = "main") -> str:
        """Returns what a template's pods have printed, one pod after the other."""
        pods = self.pods(workflow, step)
        return "".join(self.node.logs(*_identity(pod), container) for pod in pods)

    def describe(self, workflow: Manifest) -> str:
        """Returns the state of a workflow and its steps, for an assertion's message."""
        status = self.refresh(workflow).get("status", {})
        lines = [
            f"{each.get('name', 'workflow')}: {each.get('phase')} {each.get('message', '')}"
            for each in [status, *status.get("nodes", {}).values()]
        ]
        return "\n".join([*lines, self.node.events(workflow["metadata"]["namespace"])])

    def _start_store(self) -> None:
        data = self.node.sandbox.folder / "store"
        (data / BUCKET).mkdir(parents=True)  # A folder is a bucket.
        self.node.sandbox.start(
            tool("node", "minio"),
            *("server", f"--address={ARTIFACT_STORE['endpoint']}", data),
            MINIO_ROOT_USER=self.store_keys["accesskey"],
            MINIO_ROOT_PASSWORD=self.store_keys["secretkey"],
            MINIO_BROWSER="off",
            MINIO_UPDATE="off",
        )

    def _start_controller(self, settings: Manifest, env: Mapping[str, str]) -> None:
        config = {"config": json.dumps({"artifactRepository": {"s3": ARTIFACT_STORE}, **settings})}
        self.node.create(manifest("v1", "ConfigMap", "workflow-controller-configmap", data=config))
        sandbox = self.node.sandbox
        sandbox.start(
            controller("workflow-controller"),
            *flags(
                kubeconfig=self.node.inner_kubeconfig,
                executor_image=_EXECUTOR_IMAGE,
                qps=200,
                burst=400,
            ),
            LEADER_ELECTION_DISABLE="true",
            DEFAULT_REQUEUE_TIME="1s",
            **env,
        )
        sandbox.wait_until(lambda: "API: " in sandbox.log("minio"), "the artifact store")


def define_workflows(cluster: Cluster) -> None:
    """Adds the kinds that Argo's controller needs."""
    # The controller writes these kinds' status as a plain field.
    plain = ("Workflow", "WorkflowTemplate", "CronWorkflow", "WorkflowTaskResult")
    cluster.define(
        *(schemaless(_API_VERSION, kind, status=False) for kind in plain),
        schemaless(_API_VERSION, "WorkflowTaskSet"),
        schemaless(_API_VERSION, "WorkflowArtifactGCTask"),
        schemaless(_API_VERSION, "ClusterWorkflowTemplate", scope="Cluster"),
    )


def add_launcher_image(node: Node, *, is_behind_kfp2: bool = False) -> str:
    """Adds the stand-in for KFP's v2-compatible launcher with its store, and returns its name."""
    store = Path(__file__).with_name("launcher_store.py")
    node.sandbox.start(store, _LAUNCHER_STORE, prefix=[str(tool("python", "python3")), "-I"])
    # KFP 2 has renamed the calls behind the launcher's cache.
    settings = {"store": _LAUNCHER_STORE, "has_task_api": not is_behind_kfp2}
    files = {
        "/usr/local/bin/launcher": Path(__file__).with_name("launcher.py"),
        "/usr/local/bin/launcher.json": json.dumps(settings),
    }
    node.add_image(Image(files), LAUNCHER_IMAGE)
    node.sandbox.wait_until(lambda: "serving" in node.sandbox.log(store.name), "the store")
    return LAUNCHER_IMAGE


def _identity(obj: Manifest) -> tuple[str, str]:
    return obj["metadata"]["name"], obj["metadata"]["namespace"]
