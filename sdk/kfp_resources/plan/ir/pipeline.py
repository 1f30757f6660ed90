"""A pipeline's IR and its tasks, as the walker asks about them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.checks import check
from kfp_resources.plan.ir import conditions, faults, pods, running, sizing_step
from kfp_resources.plan.ir.inputs import find_input, find_output, inputs_of
from kfp_resources.plan.ir.values import (
    PARAMETER,
    Inputs,
    TypedValue,
    artifacts,
    parameters,
    typed,
)
from kfp_resources.plan.jobs import is_job_step, job_objects
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Object, Pod, Problem
from kfp_resources.plan.tasks import Call, Comparison, NotRunnable, Pipeline, Round, Task
from kfp_resources.plan.values import Json, Scope, Value, dig, is_unknown
from kfp_resources.sizes.text import Unknown

_ROOT = "root"  # The backend's name for the pipeline's own component.
# Images that stand for something which the driver does itself.
_CREATE_CLAIM, _DELETE_CLAIM = "argostub/createpvc", "argostub/deletepvc"


def is_ir(document: object) -> bool:
    """Whether it is a pipeline for KFP 2, bare or inside a Kubernetes object."""
    return isinstance(document, dict) and (
        "pipelineInfo" in document or document.get("kind") == "PipelineVersion"
    )


class IrPipeline(Pipeline):
    """A `Pipeline` from KFP 2, with what kfp-kubernetes has set for each executor."""

    def __init__(self, documents: list[Any]) -> None:
        if wrapped := [each["spec"] for each in documents if each.get("kind") == "PipelineVersion"]:
            documents = [wrapped[0]["pipelineSpec"], wrapped[0].get("platformSpec")]
        spec, platform, *_ = *documents, {}
        self.components: Json = {**spec.get("components", {}), _ROOT: spec["root"]}
        self.executors: Json = dig(spec, "deploymentSpec", "executors") or {}
        kubernetes = dig(platform, "platforms", "kubernetes")
        self.settings: Json = dig(kubernetes, "deploymentSpec", "executors") or {}
        self.parameters = {k: TypedValue.default(k, v) for k, v in parameters(spec["root"]).items()}
        self._root = IrTask("", {"componentRef": {"name": _ROOT}}, self)
        self.roots = [self._root]

    def faults(self) -> Iterator[Problem]:
        return faults.shared_containers(self._root)

    def scope(self) -> Scope:
        names = artifacts(self.components[_ROOT])
        return {**self.parameters, **{name: TypedValue("artifact", name) for name in names}}


class IrTask(Task):
    """A `Task` in the IR.

    Attributes:
        container: Empty for a DAG, an importer, or a task that the driver does itself.
    """

    def __init__(self, name: str, spec: Json, pipeline: IrPipeline) -> None:
        self.name = self.step = name
        self.spec, self._pipeline = spec, pipeline
        self.callee: str = dig(spec, "componentRef", "name")
        self.component = _look_up(pipeline.components, "component", self.callee)
        label = self.component.get("executorLabel")
        executor = _look_up(pipeline.executors, "executor", label) if label else {}
        self._image = dig(executor, "container", "image")
        has_pod = self._image not in (None, _CREATE_CLAIM, _DELETE_CLAIM)
        self.container: Json = executor["container"] if has_pod else {}
        self.settings: Json = pipeline.settings.get(label or "", {})
        self._loop = spec.get("parameterIterator") or spec.get("artifactIterator")
        self.loop_parallelism = int(dig(spec, "iteratorPolicy", "parallelismLimit") or 0)
        self._is_importer = "importer" in executor
        # On a container it is the compiler's own check, which `pods` makes too.
        self._condition = "" if has_pod else dig(spec, "triggerPolicy", "condition") or ""

        sources = [*parameters(spec, "inputs").values(), *artifacts(spec, "inputs").values()]
        outputs = (
            each.get("taskOutputParameter", each.get("taskOutputArtifact")) for each in sources
        )
        producers = (each["producerTask"] for each in outputs if each)
        self.waits_for = sorted({*spec.get("dependentTasks", []), *producers})
        self._is_sizing_step = sizing_step.is_sizing_step(name, self.component)
        self.takes_given_outputs = self.callee != _ROOT and not self._is_sizing_step
        self.has_run_time_size = (
            self._image == _CREATE_CLAIM
            or is_job_step(self.container)
            or bool(PARAMETER.search(json.dumps(self.container.get("resources"))))
        )

    def subtasks(self) -> list[IrTask] | None:
        if "dag" not in self.component:
            return None
        tasks = self.component["dag"].get("tasks", {})
        return [IrTask(name, tasks[name], self._pipeline) for name in sorted(tasks)]

    def rounds(self, scope: Scope, needed: bool) -> list[Round] | None:
        if not self._loop:
            return None
        port, source = self._loop["itemInput"], self._loop["items"]
        inputs = inputs_of(self.spec, self.component, scope)
        name = source.get("inputParameter") or source.get("inputArtifact")
        text = source.get("raw") or find_input(inputs, name).read(needed)
        if is_unknown(text):
            return [Round(text, {port: TypedValue("loop", "item")})]
        if not text.lstrip().startswith("["):
            raise ResourceError(f"{quote(text)} is not a list to loop over", "Give a JSON list")
        return [
            Round(item, {port: TypedValue.of("loop", "item", item)}) for item in json.loads(text)
        ]

    def condition(self, scope: Scope, needed: bool) -> bool | Unknown:
        return not self._condition or conditions.decide(self._condition, self.inputs(scope), needed)

    def comparisons(self) -> list[Comparison]:
        return conditions.comparisons(self._condition)

    def faults_if_skipped(self) -> Iterable[Problem]:
        return faults.dangling_inputs(self)

    def inputs(self, scope: Scope) -> Inputs:
        if self.callee == _ROOT:
            return typed(scope)
        inputs = inputs_of(self.spec, self.component, scope)
        for port, source in parameters(self.spec, "inputs").items():
            # A step reports each of its refusals, and a DAG hands on those that are not its own.
            refusal = "parameterExpressionSelector" in source and inputs[port].refusal
            if refusal and "dag" in self.component:
                raise refusal
        if port := dig(self._loop, "itemInput"):
            # The driver takes a loop's list out of the inputs of each round.
            inputs.pop(dig(self._loop, "items", "inputParameter"), None)
            inputs[port] = typed(scope)[port].as_declared(parameters(self.component).get(port, {}))
        return inputs

    def unknown_outputs(self) -> dict[str, Value]:
        outputs: dict[str, Value] = {}
        for port in artifacts(self.component, "outputDefinitions"):
            outputs[port] = TypedValue("artifact", f"{self.step}.{port}")
        for port, declared in parameters(self.component, "outputDefinitions").items():
            value = TypedValue("output", f"{self.step}.{port}", type=declared["parameterType"])
            value.has_failed = self._is_sizing_step  # Until it has been worked out.
            outputs[port] = value
        return outputs

    def dag_outputs(self, scope: Scope, skipped: set[str]) -> Scope:
        dag = self.component["dag"]
        selectors = {
            k: v.get("artifactSelectors", []) for k, v in artifacts(dag, "outputs").items()
        }
        for port, each in parameters(dag, "outputs").items():
            choices = dig(each, "valueFromOneof", "parameterSelectors")
            selectors[port] = choices or [each["valueFromParameter"]]
        outputs = {}
        for port, choices in selectors.items():
            live = [each for each in choices if each["producerSubtask"] not in skipped]
            if len(live) == 1:
                key = live[0].get("outputParameterKey") or live[0]["outputArtifactKey"]
                outputs[port] = find_output(scope, live[0]["producerSubtask"], key)
        return outputs

    def loop_outputs(self, rounds: list[Scope]) -> Scope:
        return {
            port: _collected(value.name, [typed(each)[port] for each in rounds if port in each])
            for port, value in self.unknown_outputs().items()
        }

    def create(self, call: Call) -> Iterator[Pod | Object | Problem]:
        inputs = typed(call.inputs)
        if refusals := [value.refusal for value in inputs.values() if value.refusal]:
            yield from (Problem.of(self.step, refusal) for refusal in refusals)
            return
        if self._image == _CREATE_CLAIM:
            yield pods.claim_of(self.step, inputs)
        if not self.container:
            return
        yield from faults.argument_faults(self, inputs)
        if unfilled := list(faults.unfilled_placeholders(self)):
            yield from unfilled
            return
        pod = pods.pod_of(self.step, self.container, self.settings, inputs, call.scope)
        if pods.passes_sizes_on(self.component):
            yield from check(pod)  # While it still has the sizes.
            pod.spec["containers"][0]["resources"] = {}
            for source in pod.sources:
                source.origin += ", for its TaskConfig"
        yield pod
        if self._is_sizing_step:
            yield from sizing_step.work_out(inputs, call.outputs)
        elif is_job_step(self.container):
            yield from job_objects(
                self.step, self.container, lambda w: inputs[PARAMETER.findall(w)[0]], call.items
            )

    def run(self, runner: LocalRunner, inputs: Scope) -> Mapping[str, str]:
        if self._is_importer:
            raise NotRunnable(
                "an imported artifact cannot be fetched or measured locally",
                "Give the outputs of the steps that read it with --set-output",
            )
        # A job step would create its job for real.
        if not self.container or self._is_sizing_step or is_job_step(self.container):
            return {}
        return running.run(runner, self.step, self.component, self.container, typed(inputs))


def _look_up(table: Json, noun: str, name: str) -> Json:
    if name not in table:
        raise ResourceError(f"the package has no {noun} {name}", "Compile it again")
    return dict(table[name])


def _collected(name: str, values: list[TypedValue]) -> TypedValue:
    """The list that ``dsl.Collected`` makes of one output of each round."""

    def gather(needed: bool) -> str | None:
        items = [value.data(needed) for value in values]
        return None if is_unknown(items) else json.dumps(items)

    return TypedValue("output", name, gather(False), produce=lambda: gather(True), type="LIST")
