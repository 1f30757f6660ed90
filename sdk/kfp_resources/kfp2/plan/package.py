"""The IR in a package, as protocol buffers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format

from kfp_resources.jobs.invocation import JOB_OPTION
from kfp_resources.kfp2.private import pb
from kfp_resources.kfp2.programs import PARAMETER
from kfp_resources.sizing.errors import ResourceError


class Package:
    """A pipeline's IR with its Kubernetes settings.

    Raises:
        json_format.ParseError: If the documents do not fit the IR's schema.
    """

    def __init__(self, documents: list[Any]) -> None:
        wrapped = [each["spec"] for each in documents if each.get("kind") == "PipelineVersion"]
        if wrapped:
            documents = [wrapped[0]["pipelineSpec"], wrapped[0].get("platformSpec", {})]
        self._spec = _parse(documents[0], pb.PipelineSpec())
        deployment = documents[0].get("deploymentSpec", {})
        self._executors = _parse(deployment, pb.PipelineDeploymentConfig()).executors
        platforms = _parse(documents[1] if documents[1:] else {}, pb.PlatformSpec()).platforms
        self._settings = platforms["kubernetes"].deployment_spec.executors
        self._is_sized: dict[str, bool] = {}
        self.root = self._spec.root

    def component(self, task: Any) -> Any:
        name = task.component_ref.name
        if name not in self._spec.components:
            raise ResourceError(f"the package has no component {name}", "Compile it again")
        return self._spec.components[name]

    def container(self, component: Any) -> Any:
        """None for a DAG, an importer, or one of the tasks that the driver does itself."""
        if not component.executor_label:
            return None
        if component.executor_label not in self._executors:
            problem = f"the package has no executor {component.executor_label}"
            raise ResourceError(problem, "Compile it again")
        executor = self._executors[component.executor_label]
        is_pod = executor.HasField("container") and "argostub/" not in executor.container.image
        return executor.container if is_pod else None

    def creates_claim(self, component: Any) -> bool:
        label = component.executor_label
        return bool(label) and self._executors[label].container.image == "argostub/createpvc"

    def container_tasks(self) -> Iterator[tuple[str, Any, Any]]:
        """Each task that has a pod, with its component, in the backend's order."""
        waiting, seen = sorted(self.root.dag.tasks.items(), reverse=True), set()
        while waiting:
            step, task = waiting.pop()
            component = self.component(task)
            if self.container(component) is not None:
                yield step, task, component
            elif task.component_ref.name not in seen:
                seen.add(task.component_ref.name)
                waiting += sorted(component.dag.tasks.items(), reverse=True)

    def settings(self, component: Any) -> dict[str, Any]:
        """What kfp-kubernetes has set on a component's pod."""
        label = component.executor_label
        return json_format.MessageToDict(self._settings[label]) if label in self._settings else {}

    def tasks(self) -> Iterator[tuple[str, Any]]:
        """Every task of every DAG, with its name."""
        for component in (self.root, *self._spec.components.values()):
            yield from component.dag.tasks.items()

    def is_sized(self, task: Any) -> bool:
        """Whether a task has a run-time size, or leads to one that has."""
        name = task.component_ref.name
        if name not in self._is_sized:
            self._is_sized[name] = False  # In case it calls itself.
            component = self.component(task)
            container = self.container(component)
            self._is_sized[name] = any(map(self.is_sized, component.dag.tasks.values())) or bool(
                container and (is_job(container) or PARAMETER.search(_sizes_of(container)))
            )
        return self._is_sized[name]


def is_job(container: Any) -> bool:
    return bool(container.args[2:3] == [JOB_OPTION])


def _sizes_of(container: Any) -> str:
    fields = [*container.resources.ListFields(), *container.resources.accelerator.ListFields()]
    return " ".join(value for _, value in fields if isinstance(value, str))


def _parse(document: object, message: Any) -> Any:
    return json_format.ParseDict(document, message, ignore_unknown_fields=True)
