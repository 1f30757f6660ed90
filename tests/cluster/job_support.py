"""Runs the launcher in a pod, with only the Role that `job rbac` prints."""

from __future__ import annotations

import secrets
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import yaml
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.jobs import Job, Role
from kfp_resources.jobs.step import launcher_step
from kfp_resources.kube.transports import Kubeconfig
from tests.cluster.harness import images
from tests.cluster.harness.cluster import Cluster, manifest
from tests.cluster.harness.node import Node
from tests.cluster.harness.waiting import wait_until

ACCOUNT = "launcher"
# A shell as process 1 ignores SIGTERM unless it has a trap.
LINGER = "trap 'exit 1' TERM; echo started; sleep 600 & wait"
_KILLABLE = '"$@" & until [ -e /control/kill ]; do sleep 0.2; done; kill -9 $!; exit 137'


def shell(script: str, name: str = "worker", **settings) -> Role:
    return Role(name, images.BUSYBOX, ["sh", "-c", script], **settings)


def until_released(cluster: Cluster, then: str = "true", **settings):
    """A role that waits until the returned file exists."""
    folder = cluster.sandbox.folder / f"gate-{secrets.token_hex(4)}"
    folder.mkdir()
    script = (
        f"trap 'exit 1' TERM; echo started; until [ -e /gate/open ]; do sleep 0.2; done; {then}"
    )
    mounts = [{"path": "/gate", "host_path": str(folder)}]
    return shell(script, mounts=mounts, **settings), folder / "open"


def cli(cluster: Cluster, *arguments: object, kubeconfig=None):
    environment = {"KUBECONFIG": str(kubeconfig or cluster.kubeconfig)}
    return CliRunner().invoke(
        main, ["job", *map(str, arguments)], env=environment, catch_exceptions=False
    )


def printed_rules(job: Job, backend: str) -> list[dict]:
    options = [
        "--queue" if job.queue else "--no-queue",
        "--elastic" if job.elastic else "--no-elastic",
    ]
    printed = CliRunner().invoke(main, ["job", "rbac", "--backend", backend, *options])
    return yaml.safe_load(printed.stdout)["rules"]


def launch(kubeconfig, job, outputs=None, backend="job"):
    """Starts the packed launcher as a process."""
    step = launcher_step(job, backend)
    command = [sys.executable, *step.command[1:], *step.args({}, outputs or {}, "run", "pod")]
    return subprocess.Popen(
        command, env={"KUBECONFIG": str(kubeconfig)}, stdout=subprocess.PIPE, text=True
    )


@dataclass
class LauncherPod:
    node: Node
    namespace: str
    name: str

    @classmethod
    def start(
        cls, node: Node, job: Job, backend="job", namespace=None, *, attempt=0, killable=False
    ):
        """Starts the pod that Argo would for one attempt of a step."""
        namespace = namespace or node.namespace()
        if not node.find("ServiceAccount", ACCOUNT, namespace):
            node.service_account(ACCOUNT, namespace, printed_rules(job, backend))
        self = cls(node, namespace, f"launcher-{secrets.token_hex(4)}")
        step = launcher_step(job, backend)
        container = {
            "name": "main",
            "image": step.image,
            "command": step.command,
            "args": step.args({}, {}, "run", self.name),
        }
        spec = {"containers": [container], "restartPolicy": "Never", "serviceAccountName": ACCOUNT}
        if killable:
            self._control.mkdir()
            container["command"] = ["sh", "-c", _KILLABLE, "sh", *step.command]
            container["volumeMounts"] = [{"name": "control", "mountPath": "/control"}]
            spec["volumes"] = [{"name": "control", "hostPath": {"path": str(self._control)}}]
        pod = manifest("v1", "Pod", self.name, spec=spec)
        pod["metadata"]["annotations"] = {"workflows.argoproj.io/node-name": f"run.step({attempt})"}
        node.create(pod, namespace)
        return self

    @property
    def _control(self):
        return self.node.sandbox.folder / self.name

    @property
    def phase(self) -> str:
        return self.node.get("Pod", self.name, self.namespace)["status"]["phase"]

    @property
    def log(self) -> str:
        return "" if self.phase == "Pending" else self.node.logs(self.name, self.namespace)

    @property
    def message(self) -> str:
        """What it wrote to /dev/termination-log."""
        (status,) = self.node.get("Pod", self.name, self.namespace)["status"]["containerStatuses"]
        return status["state"]["terminated"]["message"]

    def says(self, text: str, times: int = 1, timeout: float = 240) -> None:
        """Waits for some text, and fails at once if the launcher ends without it."""
        self._wait(lambda: self._has_ended() or self.log.count(text) >= times, repr(text), timeout)
        assert self.log.count(text) >= times, self.log

    def ends(self, phase: str) -> str:
        self._wait(self._has_ended, "the launcher to end", 240)
        assert self.phase == phase, self.log
        return self.log

    def kill(self) -> None:
        """SIGKILL, so that it has no chance to clean up."""
        (self._control / "kill").touch()
        self.ends("Failed")

    def _has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def _wait(self, condition, what: str, timeout: float) -> None:
        def explain() -> str:
            return f"{self.log[-8000:]}\n{self.node.events(self.namespace)}"

        wait_until(condition, what, timeout=timeout, explain=explain)


NO_DETAILS = b'{"kind": "Status", "apiVersion": "v1", "status": "Failure"}'
REFUSAL = b'{"kind": "Status", "message": "forbidden"}'


class Proxy(Kubeconfig):
    """Answers with a bare status wherever `fault` gives one for the method and path."""

    def __init__(self, cluster):
        super().__init__(str(cluster.kubeconfig))
        self.fault, self.paths = lambda method, path: None, []

    @contextmanager
    def send(self, method, path, *rest):
        self.paths.append(path)
        status = self.fault(method, path)
        with super().send("GET" if status else method, "/none" if status else path, *rest) as reply:
            yield (
                reply._replace(
                    status=status, pieces=iter([REFUSAL if status == 403 else NO_DETAILS])
                )
                if status
                else reply
            )
