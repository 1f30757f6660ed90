"""Starts KFP's backend on a node, as its standalone installation sets it up."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import distribution, version
from pathlib import Path

from tests.cluster.harness import argo, images
from tests.cluster.harness.cluster import has_condition, manifest, rule
from tests.cluster.harness.control_plane import SERVICE_IP
from tests.cluster.harness.crds import schemaless
from tests.cluster.harness.images import Image, Link
from tests.cluster.harness.node import Node
from tests.cluster.harness.programs import (
    CONTROLLERS_VARIABLE,
    controller,
    folder_in,
    installed,
    tool,
)
from tests.cluster.harness.runtime import NODE_IP, import_images
from tests.cluster.harness.sandbox import ProgramFailed, Sandbox, flags

NAMESPACE = "kubeflow"
IS_KFP2 = version("kfp").startswith("2.")
# Of the backends, only KFP 2's has a driver.
IS_BACKEND2 = IS_KFP2 or not (_BIN := folder_in(CONTROLLERS_VARIABLE)) or (_BIN / "driver").exists()

_IN_PODS = ("driver", "launcher-v2") if IS_BACKEND2 else ()
_NOT_ROOT = 65532
_KFP_IMAGE = "kfp.invalid/driver-and-launcher:test"
_METADATA_PORT = 8080
_SERVICES = {
    "ml-pipeline": {"http": 8888, "grpc": 8887},
    "metadata-grpc-service": {"grpc": _METADATA_PORT},
    "seaweedfs": {"s3": argo.STORE_PORT},  # KFP's name for its object store, here MinIO.
}

# These change what a run does: above all, every template is tried three times on an Error.
_ARGO_SETTINGS = {
    "artifactRepository": {
        "archiveLogs": True,
        "s3": {
            **argo.ARTIFACT_STORE,
            "keyFormat": "private-artifacts/{{workflow.namespace}}/{{workflow.name}}/"
            "{{workflow.creationTimestamp.Y}}/{{workflow.creationTimestamp.m}}/"
            "{{workflow.creationTimestamp.d}}/{{pod.name}}",
        },
    },
    "executor": {
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOT_ROOT,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    },
    "workflowDefaults": {
        "spec": {
            "ttlStrategy": {"secondsAfterCompletion": 3600},
            "templateDefaults": {"retryStrategy": {"limit": "2", "retryPolicy": "OnError"}},
        }
    },
}
_ARGO_SETTINGS_OF_KFP1 = {
    "artifactRepository": _ARGO_SETTINGS["artifactRepository"],
    "executor": {"imagePullPolicy": "IfNotPresent"},
}
_TRANSIENT_ERRORS = (
    "(?i)(imminent node shutdown|node is shutting down|preempt|evict|spot|pod deleted)"
)

_REQUEST = """
import sys, urllib.request as u
url, body, token = sys.argv[1:]
request = u.Request(url, body.encode() or None, {"Authorization": "Bearer " + token})
print(u.urlopen(request).read().decode())
"""

# What KFP lets a step do, less the kinds that no test has.
_RUNNER_RULES = [
    rule("", "secrets", "get"),
    rule("", "configmaps", "get list watch"),
    rule("", "persistentvolumeclaims pods pods/exec pods/log services", "*"),
    rule("argoproj.io", "workflows", "get list watch update patch"),
    rule("argoproj.io", "workflowtaskresults", "create patch"),
    rule("batch", "jobs", "*"),
    rule("kubeflow.org", "*", "*"),
]


def require_programs() -> None:
    """Skips the test unless all of the backend is at hand."""
    for name in (*argo.PROGRAMS, "apiserver", "persistence", *_IN_PODS):
        controller(name)
    for group in ("mysql", "metadata"):
        installed(group)


def start_backend(node: Node) -> argo.Argo:
    """Starts the backend, and returns the Argo underneath when a run could be submitted."""
    sandbox = node.sandbox
    _start_databases(sandbox)
    engine = argo.Argo(node)
    engine.namespace(NAMESPACE, _RUNNER_RULES)
    _add_services(node)
    node.define(schemaless("kubeflow.org/v1beta1", "ScheduledWorkflow"))
    if IS_BACKEND2:
        engine.start(_ARGO_SETTINGS, TRANSIENT_ERROR_PATTERN=_TRANSIENT_ERRORS)
    else:
        engine.start(_ARGO_SETTINGS_OF_KFP1)
    sandbox.wait_until(lambda: "ready for connections" in sandbox.log("mysqld"), "MySQL")
    _start_api_server(engine)
    _add_images(node)
    _call_when_up(sandbox, "http://127.0.0.1:8888/apis/v1beta1/experiments")
    _start_persistence_agent(node)
    sandbox.wait_until(lambda: "serving" in sandbox.log("metadata_server.py"), "ML Metadata")
    sandbox.wait_until(lambda: _services_are_ready(node), "KFP's Services")
    return engine


class MultiUserServer:
    """A second API server on the same database, in multi-user mode. It is only in the sandbox.

    Attributes:
        token: The file with the token of a user who may read runs in `NAMESPACE`.
        experiment: The id of an experiment of that user's.
    """

    port = 18888
    host = f"http://127.0.0.1:{port}"

    def __init__(self, node: Node) -> None:
        sandbox = node.sandbox
        program = sandbox.folder / "apiserver-for-tenants"
        program.symlink_to(controller("apiserver"))
        ports = flags(rpcPortFlag=":18887", httpPortFlag=f":{self.port}")
        _run_api_server(node, program, *ports, MULTIUSER="true")
        kinds = "runs experiments pipelines"
        rights = rule("pipelines.kubeflow.org", kinds, "get list create readArtifact")
        node.service_account("tenant", NAMESPACE, [rights])
        request = manifest("authentication.k8s.io/v1", "TokenRequest", "tenant")
        request["spec"] = {"audiences": ["pipelines.kubeflow.org"]}
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/tenant/token"
        token = json.loads(node._rest.send("POST", path, request))["status"]["token"]
        self.token = sandbox.write("kfp/tenant-token", token)
        owner = {"key": {"type": "NAMESPACE", "id": NAMESPACE}, "relationship": "OWNER"}
        body = json.dumps({"name": "tenant's", "resource_references": [owner]})
        url = f"{self.host}/apis/v1beta1/experiments"
        self.experiment = json.loads(_call_when_up(sandbox, url, body, token))["id"]


@contextmanager
def without_log_archive(node: Node) -> Iterator[None]:
    """Argo archives no logs of the workflows that it starts meanwhile, as on OpenShift AI."""
    name = "workflow-controller-configmap"
    usual = node.get("ConfigMap", name, "default")["data"]["config"]

    def configure(text: str) -> None:
        def updates() -> int:
            log = node.sandbox.log("workflow-controller")
            return log.count("Configuration updated") + log.count("Configuration:")  # As in 3.3.

        before = updates()
        node.patch("ConfigMap", name, {"data": {"config": text}}, "default")
        node.sandbox.wait_until(lambda: updates() > before, "Argo to read its settings")

    config = json.loads(usual)
    config["artifactRepository"]["archiveLogs"] = False
    configure(json.dumps(config))
    try:
        yield
    finally:
        configure(usual)


def _call_when_up(sandbox: Sandbox, url: str, body: str = "", token: str = "") -> str:
    """A server's HTTP port may open before the one behind it, and then answers 503."""

    def call() -> str | None:
        with suppress(ProgramFailed):
            return sandbox.run(sys.executable, "-c", _REQUEST, url, body, token)

    return sandbox.wait_until(call, f"an answer from {url}")


def _start_databases(sandbox: Sandbox) -> None:
    sandbox.start(
        Path(__file__).with_name("metadata_server.py"),
        f"{NODE_IP}:{_METADATA_PORT}",
        prefix=[str(tool("metadata", "python")), "-I"],
    )
    data = shutil.copytree(installed("mysql") / "empty", sandbox.folder / "mysql")
    sandbox.start(
        tool("mysql", "mysqld"),
        "--no-defaults",
        *flags(datadir=data, user="root", bind_address="127.0.0.1", socket=data / "socket"),
        *flags(mysqlx="off", performance_schema="off", innodb_flush_log_at_trx_commit=0),
        "--skip-log-bin",
    )


def _add_services(node: Node) -> None:
    """Gives the servers their names. They listen on the node's address, as an idle pod seems to."""
    labels = {"app": "kfp"}
    spec = {"hostNetwork": True, "containers": [{"name": "idle", "image": images.PAUSE}]}
    pod = manifest("v1", "Pod", "servers", spec=spec)
    pod["metadata"]["labels"] = labels
    node.create(pod, NAMESPACE)
    for name, numbers in _SERVICES.items():
        ports = [{"name": key, "port": number} for key, number in numbers.items()]
        spec = {"clusterIP": "None", "selector": labels, "ports": ports}
        node.create(manifest("v1", "Service", name, spec=spec), NAMESPACE)
    address = {
        "METADATA_GRPC_SERVICE_HOST": "metadata-grpc-service",
        "METADATA_GRPC_SERVICE_PORT": str(_METADATA_PORT),
    }
    node.create(manifest("v1", "ConfigMap", "metadata-grpc-configmap", data=address), NAMESPACE)


def _services_are_ready(node: Node) -> bool:
    return has_condition(node.get("Pod", "servers", NAMESPACE), "Ready") and all(
        subset.get("addresses")
        for name in _SERVICES
        for subset in node.get("Endpoints", name, NAMESPACE).get("subsets", [{}])
    )


def _start_api_server(engine: argo.Argo) -> None:
    # KFP's own config.json would turn on a plugin that calls an MLflow server.
    mysql = {
        "Host": "127.0.0.1",
        "Port": "3306",
        "DBName": "mlpipeline",
        "GroupConcatMaxLen": "4194304",
    }
    database = {"MySQLConfig": mysql} if IS_BACKEND2 else {"DriverName": "mysql", **mysql}
    config = {
        "DBDriverName": "mysql",
        "DBConfig": {**database, "ConMaxLifeTime": "120s"},
        "ObjectStoreConfig": {
            "Host": NODE_IP,
            "Port": str(argo.STORE_PORT),
            "AccessKey": engine.store_keys["accesskey"],
            "SecretAccessKey": engine.store_keys["secretkey"],
            "BucketName": argo.BUCKET,
            "PipelinePath": "pipelines",
        },
        "InitConnectionTimeout": "2m",
        "DEFAULTPIPELINERUNNERSERVICEACCOUNT": argo.SERVICE_ACCOUNT,
        "CacheEnabled": "true",
        "ARCHIVE_CONFIG_LOG_FILE_NAME": "main.log",
        "ARCHIVE_CONFIG_LOG_PATH_PREFIX": "/artifacts",
    }
    engine.node.sandbox.write("kfp/config.json", config)
    _run_api_server(engine.node, controller("apiserver"))


def _run_api_server(node: Node, program: Path, *arguments: str, **env: str) -> None:
    if not IS_BACKEND2:  # It reads no kubeconfig, and wants a list of samples.
        account = "/run/secrets/kubernetes.io/serviceaccount"
        token = node.sandbox.write("kfp/admin-token", node.token)
        node.sandbox.run("install", "-D", token, f"{account}/token")
        node.sandbox.run("install", node.certificate, f"{account}/ca.crt")
        env |= {"KUBERNETES_SERVICE_HOST": SERVICE_IP, "KUBERNETES_SERVICE_PORT": "443"}
        arguments += (f"--sampleconfig={node.sandbox.write('kfp/samples.json', '[]')}",)
    node.sandbox.start(
        program,
        *flags(config=node.sandbox.folder / "kfp", logtostderr="true"),
        *arguments,
        KUBECONFIG=node.inner_kubeconfig,
        POD_NAMESPACE=NAMESPACE,
        V2_DRIVER_IMAGE=_KFP_IMAGE,
        V2_LAUNCHER_IMAGE=_KFP_IMAGE,
        PUBLISH_LOGS="true",
        AWS_EC2_METADATA_DISABLED="true",
        # It does not start without these, and never uses them.
        ML_PIPELINE_VISUALIZATIONSERVER_SERVICE_HOST="127.0.0.1",
        ML_PIPELINE_VISUALIZATIONSERVER_SERVICE_PORT=1,
        **env,
    )


def _start_persistence_agent(node: Node) -> None:
    # With one user, any text will do as its token. The node has a /run of its own.
    token = node.sandbox.write("kfp/token", "unchecked")
    node.sandbox.run(
        "install", "-D", token, "/run/secrets/kubeflow/tokens/persistenceagent-sa-token"
    )
    node.sandbox.start(
        controller("persistence"),
        *flags(
            kubeconfig=node.inner_kubeconfig,
            namespace=NAMESPACE,
            mlPipelineAPIServerName="127.0.0.1",
            logtostderr="true",
        ),
        KUBECONFIG=node.inner_kubeconfig,
    )


def _add_images(node: Node) -> None:
    links = {f"/bin/{name}": Link(f"/opt/controllers/{name}") for name in _IN_PODS}
    kfp = Image(links, user=_NOT_ROOT), [_KFP_IMAGE]
    python = _python_with_kfp(node.sandbox), [*images.PYTHON_NAMES, "python:3.11"]
    import_images(node.sandbox, [kfp, python])
    argo.add_launcher_image(node, is_behind_kfp2=IS_BACKEND2)


def _python_with_kfp(sandbox: Sandbox) -> Image:
    """Returns an image where a component's `pip install kfp` finds that there is nothing to do."""
    folder = sandbox.folder / "site"
    for file in distribution("kfp").files:
        if file.name == "METADATA" or (file.suffix == ".py" and "test" not in file.name):
            sandbox.write(f"site/{file}", file.read_text())
    # Else each step would compile them again. Files in an image lose their dates.
    compileall = ("-m", "compileall", "-q", "--invalidation-mode=unchecked-hash")
    sandbox.run(tool("python", "python3"), *compileall, folder / "kfp/dsl")
    kfp = {f"/kfp/{file.relative_to(folder)}": file for file in folder.rglob("*") if file.is_file()}
    pip = '#!/bin/sh\nexec python -m pip "$@"\n'
    image = images.python_image().with_files({**kfp, "/usr/local/bin/pip": pip})
    return replace(image, env={**image.env, "PYTHONPATH": "/kfp", "PIP_NO_INDEX": "1"})
