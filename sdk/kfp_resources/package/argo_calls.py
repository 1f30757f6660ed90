"""What each step of a workflow was called with, worked out from the package alone.

Identities are digests of this, and histories hold them. So it has to come out as the source
spelled it, before KFP renamed the ports for Argo.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.engines.guards import input_name, unescaped
from kfp_resources.jobs.launcher import JOB_OPTION
from kfp_resources.package import argo_launcher
from kfp_resources.package.argo_graph import GUARD_INPUT, INPUT, Origin, annotations_of, ports, tag
from kfp_resources.package.argo_step import Step, StepContainer
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.manifests import dig
from kfp_resources.package.model import Call, Json, Number
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.text import Ref, Text

_KFP = "pipelines.kubeflow.org/"
_NUMBER_TYPES = ("int", "integer", "float", "double")
_INPUT_TAG = re.compile(r"\{\{=?inputs\.parameters\.([-\w]+)\}\}")
_PARAMETER_TAG = re.compile(r"\{\{workflow\.parameters\.([-\w]+)\}\}")


def calls_of(steps: Mapping[str, Step], jobs: Mapping[str, JobStep]) -> list[Call]:
    """The call of each step that has a container."""
    reader = _Reader(steps)
    calls = []
    for name, step in steps.items():
        if step.main is None:
            continue
        shown = annotations_of(step.template).get(_KFP + "task_display_name")
        call = Call(name, reader.component(step), None if "{{" in str(shown) else shown)
        if job := jobs.get(name):
            call.containers, call.arguments = job.roles, reader.job_arguments(step, step.main, job)
        else:
            call.containers, call.arguments = [step.main], reader.arguments(step, step.main)
            step.main.numbers = dict(reader.numbers(step))
        calls.append(call)
    return calls


class _Reader:
    def __init__(self, steps: Mapping[str, Step]) -> None:
        self._steps = steps
        self._components: dict[str, Json] = {}

    def component(self, step: Step) -> str:
        """The component's name. Where KFP does not note it, that is the step's less its number."""
        if name := self._component_spec(step).get("name"):
            return str(name)
        numbered = re.fullmatch("(.*)-([2-9]|[1-9][0-9]+)", step.name)
        if not numbered or numbered[1] not in self._steps:
            return step.name
        # A second `train`, unless its own function is called `train_2`.
        function = f"def {step.name.replace('-', '_')}("
        return step.name if function in str(step.template).lower() else numbered[1]

    def arguments(self, step: Step, main: StepContainer) -> object:
        """What it takes by value, and as files. A component's own command is left out."""
        annotations = annotations_of(step.template)
        by_value: object = [main.spec.get("command"), main.spec.get("args")]
        if _KFP + "component_ref" in annotations or _KFP + "component_spec" in annotations:
            by_value = json.loads(annotations.get(_KFP + "arguments.parameters", "{}"))
        return [self._with_refs(step, by_value), self._files(step)]

    def numbers(self, step: Step) -> Iterator[tuple[str, Number]]:
        """Each int or float input that it takes by value."""
        types = {x["name"]: x.get("type") for x in self._component_spec(step).get("inputs") or ()}
        for name, each in _runtime_info(step).get("inputParameters", {}).items():
            types[name] = each.get("type")
        passed = json.loads(annotations_of(step.template).get(_KFP + "arguments.parameters", "{}"))
        formulas = {
            tag(INPUT + input_name(place)): argument.formula
            for place, argument in enumerate(step.given.arguments.values())
        }
        for name, word in passed.items():
            if str(types.get(name)).lower() not in _NUMBER_TYPES:
                continue
            value = formulas[word] if word in formulas else step.formula_in(word)
            if value is not None or "{{" not in word:
                yield name, Number(word, quantity(word) if value is None else value)

    def job_arguments(self, step: Step, main: StepContainer, job: JobStep) -> object:
        """What no option changes of a job: its values, and what its roles run."""
        words = list(main.spec["args"])
        del words[words.index(JOB_OPTION) + 1]
        roles = [[role.role, role.spec.get("command"), role.spec.get("args")] for role in job.roles]
        return [self._with_refs(step, words), json.dumps(roles, sort_keys=True)]

    def _files(self, step: Step) -> dict[str, object]:
        names = {path: name for name, path in self._input_paths(step).items()}
        files: dict[str, object] = {}
        for artifact in ports(step.template, "inputs", "artifacts"):
            name, path = artifact["name"], str(artifact.get("path"))
            content = dig(artifact, "raw", "data")
            if content is None:  # KFP has named it after its source.
                origin = step.graph.origin(step.name, name, "artifacts")
                default = re.fullmatch("/tmp/inputs/([^/]*)/data", path)
                name = _sanitized(names.get(path, default[1] if default else name))
                files[name] = Text((self._ref(origin),))
            elif parameter := _PARAMETER_TAG.fullmatch(content):  # An exit task's.
                files[name] = Text((Ref(parameter[1]),))
            else:
                files[name] = self._with_refs(step, unescaped(content))
        return files

    def _with_refs(self, step: Step, data: object) -> Any:
        if isinstance(data, dict):
            return {key: self._with_refs(step, item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._with_refs(step, item) for item in data]
        if not isinstance(data, str):
            return data
        parts: list[str | Ref] = []
        for i, piece in enumerate(_INPUT_TAG.split(data)):
            if i % 2 and GUARD_INPUT.fullmatch(piece):
                parts.append(Ref(f"kfp-resources.formula-{int(piece[1:]) - 1}"))
            elif i % 2:
                parts.append(self._ref(step.graph.origin(step.name, piece)))
            elif piece:
                parts.append(piece)
        return Text(tuple(parts))

    def _ref(self, origin: Origin) -> Ref:
        if origin.step in self._steps and not origin.item:
            declared = self._output_names(self._steps[origin.step])
            name = next((each for each in declared if _sanitized(each) == origin.name), origin.name)
            origin = origin._replace(name=name)
        return Ref(str(origin), label=str(origin))

    def _component_spec(self, step: Step) -> Json:
        text = annotations_of(step.template).get(_KFP + "component_spec", "{}")
        if text not in self._components:
            self._components[text] = json.loads(text)
        return self._components[text]

    def _input_paths(self, step: Step) -> dict[str, str]:
        if artifacts := _runtime_info(step).get("inputArtifacts"):
            return {name: each.get("metadataPath") for name, each in artifacts.items()}
        names = [each["name"] for each in self._component_spec(step).get("inputs") or ()]
        return {x: f"/tmp/inputs/{re.sub('[^-_.0-9a-zA-Z]+', '_', x)}/data" for x in names}

    def _output_names(self, step: Step) -> list[str]:
        info = _runtime_info(step)
        declared = [each["name"] for each in self._component_spec(step).get("outputs") or ()]
        return [*declared, *info.get("outputParameters", ()), *info.get("outputArtifacts", ())]


def _runtime_info(step: Step) -> Json:
    """The ports of a step in v2-compatible mode."""
    return argo_launcher.runtime_info(step.main.spec) if step.main else {}


def _sanitized(name: str) -> str:
    """A port's name as KFP gives it to Argo."""
    return re.sub("[^_0-9A-Za-z]+", "-", name).strip("-")
