"""Submits pipelines through `kfp.Client`, of either KFP, and shows what became of them."""

from __future__ import annotations

import json
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kfp import Client

from kfp_resources import Compiler
from tests.cluster.harness.argo import Argo
from tests.cluster.harness.kfp_servers import IS_KFP2, NAMESPACE
from tests.cluster.harness.rest import Manifest
from tests.cluster.harness.waiting import wait_until

_ENDED = ("SUCCEEDED", "FAILED", "ERROR", "CANCELED")


class Kfp:
    """KFP's backend, as its one user sees it.

    Attributes:
        client: A `kfp.Client`, made from `host`, `token` and `certificate`.
        node: The cluster underneath. All runs are in its namespace `namespace`.
    """

    def __init__(self, argo: Argo) -> None:
        self.argo = argo
        self.node = argo.node
        self.namespace = NAMESPACE
        service = f"namespaces/{NAMESPACE}/services/ml-pipeline:http"
        self.host = f"{self.node.server}/api/v1/{service}/proxy"
        self.token = self.node.token
        self.certificate = str(self.node.certificate)
        self.client = Client(self.host, existing_token=self.token, ssl_ca_cert=self.certificate)

    def compile(self, file: Path | str, *flags: object) -> Path:
        """Returns the package that `kfp-resources compile` makes of `FILE.py[:FUNCTION]`."""
        package = self._new_package()
        result = _cli("compile", file, "-o", package, *flags)
        assert result.returncode == 0, result.stderr
        return package

    def submit(
        self,
        pipeline: Callable[..., object] | Path,
        parameters: Mapping[str, object] | None = None,
        *,
        compiler: Compiler | None = None,
        **options: object,
    ) -> Run:
        """Starts a run.

        Args:
            pipeline: A package, or a pipeline to compile.
            parameters: The run's arguments.
            compiler: What compiles the pipeline, if not a plain `Compiler()`.
            **options: For `create_run_from_pipeline_package`, such as `enable_caching`.
        """
        package = pipeline
        if not isinstance(package, Path):
            package = self._new_package()
            (compiler or Compiler()).compile(pipeline, str(package))
        parameters = dict(parameters or {})
        created = self.client.create_run_from_pipeline_package(str(package), parameters, **options)
        (workflow,) = self.node.list(
            "Workflow", NAMESPACE, labels=f"pipeline/runid={created.run_id}"
        )
        return Run(self, created.run_id, workflow, package, parameters)

    def _new_package(self) -> Path:
        return self.node.sandbox.folder / f"package-{secrets.token_hex(4)}.yaml"


@dataclass(repr=False)
class Run:
    """A run. A `step` is named as in the plan, and None stands for all of them.

    Attributes:
        id: KFP's id for it.
        workflow: The Workflow as KFP created it, for the methods of `Argo`.
    """

    kfp: Kfp
    id: str
    workflow: Manifest
    package: Path
    parameters: Mapping[str, object]

    @property
    def state(self) -> str:
        """What KFP says of the run now, such as `RUNNING`, `SUCCEEDED` or `FAILED`."""
        reply = self.kfp.client.get_run(self.id)
        return ((reply.state if IS_KFP2 else reply.run.status) or "PENDING").upper()

    def wait(self, *, timeout: float = 600) -> Run:
        """Returns this run when KFP says that it has ended, in whichever state."""
        wait_until(
            lambda: self.state in _ENDED, "the run to end", timeout=timeout, explain=self.describe
        )
        return self

    def terminate(self) -> None:
        """Asks KFP to stop the run."""
        (self.kfp.client if IS_KFP2 else self.kfp.client.runs).terminate_run(self.id)

    def lose(self, node: Manifest) -> None:
        """Takes a running attempt's pod away, as a failed machine would. Argo calls it an Error."""
        time.sleep(11)  # Argo makes a pod that goes within 10 s again, and counts no retry.
        name = self._pods_by_node()[node["name"]]["metadata"]["name"]
        self.kfp.node.delete("Pod", name, NAMESPACE, gracePeriodSeconds=0)
        # Argo would wait 10 minutes for the outputs of a pod that is gone.
        labels = {"workflows.argoproj.io/report-outputs-completed": "true"}
        self.kfp.node.patch(
            "WorkflowTaskResult", node["id"], {"metadata": {"labels": labels}}, NAMESPACE
        )

    def nodes(self, step: str | None = None) -> list[Manifest]:
        """Returns Argo's record of each attempt at a step, oldest first. Drivers are left out."""
        nodes = [node for node in self.kfp.argo.steps(self.workflow) if step_of(node)]
        return [node for node in nodes if step in (None, step_of(node))]

    def pods(self, step: str | None = None) -> list[Manifest]:
        """Returns the pods that were created for a step, oldest first."""
        return [pod for name, pod in self.steps_and_pods() if step in (None, name)]

    def steps_and_pods(self) -> list[tuple[str, Manifest]]:
        """Returns each step's pod beside the step's name, oldest first."""
        pods = self._pods_by_node()
        return [(step_of(n), pods[n["name"]]) for n in self.nodes() if n["name"] in pods]

    def workers(self) -> list[Manifest]:
        """Returns the pods of the Kubernetes Jobs that the run owns."""
        jobs = _owned(self.kfp.node.list("Job", NAMESPACE), [self.workflow])
        return _owned(self.kfp.node.list("Pod", NAMESPACE, labels="job-name"), jobs)

    def messages(self, step: str | None = None) -> list[str]:
        """Returns why attempts failed, as KFP's UI shows it. A driver counts as its step."""
        return [
            node["message"]
            for node in self.kfp.argo.steps(self.workflow)
            if node.get("message") and step in (None, step_of(node) or _driven_by(node))
        ]

    def logs(self, step: str | None = None) -> str:
        """Returns what a step's pods have printed, one pod after the other."""
        return "".join(map(self._log, self.pods(step)))

    def plan(self, *flags: object) -> dict[str, Any]:
        """Returns the JSON of `kfp-resources plan` for this run's package and parameters."""
        parameters = self.kfp.node.sandbox.write(f"{self.id}.json", self.parameters)
        result = _cli("plan", self.package, "--params-file", parameters, "--format=json", *flags)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def describe(self) -> str:
        """Returns what went wrong, or has not ended, for an assertion's message."""
        status = self.kfp.argo.refresh(self.workflow).get("status", {})
        pods = self._pods_by_node()
        lines = [f"{self.workflow['metadata']['name']}: {status.get('message', '')}"]
        for node in status.get("nodes", {}).values():
            if node["phase"] != "Succeeded" and (node["type"] == "Pod" or node.get("message")):
                lines.append(f"{node['name']}: {node['phase']} {node.get('message', '')}")
                if node["phase"] in ("Failed", "Error") and node["name"] in pods:
                    tail = self._log(pods[node["name"]]).splitlines()[-8:]
                    lines += [f"    {line[:600]}" for line in tail]
        return "\n".join(lines)

    def _pods_by_node(self) -> dict[str, Manifest]:
        pods = self.kfp.argo.pods(self.workflow)
        return {p["metadata"]["annotations"]["workflows.argoproj.io/node-name"]: p for p in pods}

    def _log(self, pod: Manifest) -> str:
        states = [s["state"] for s in pod["status"].get("containerStatuses", [])]
        if not states or any("waiting" in state for state in states):
            return ""
        return self.kfp.node.logs(pod["metadata"]["name"], NAMESPACE, "main")


def step_of(node: Manifest) -> str | None:
    """Returns the step that one of Argo's pod nodes runs, or None for a driver."""
    if not IS_KFP2:
        return node["templateName"]
    # KFP 2 has one template for all steps, and names the node `...TASK(0).executor(0)`.
    *_, task, last = re.sub(r"\(.*?\)", "", node["name"]).split(".")
    return task if last == "executor" else None


def _owned(objects: list[Manifest], owners: list[Manifest]) -> list[Manifest]:
    uids = {owner["metadata"]["uid"] for owner in owners}
    return [
        each
        for each in objects
        if any(owner["uid"] in uids for owner in each["metadata"].get("ownerReferences", []))
    ]


def _driven_by(node: Manifest) -> str:
    return node["displayName"].partition("(")[0].removesuffix("-driver")


def _cli(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [Path(sys.executable).with_name("kfp-resources"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
