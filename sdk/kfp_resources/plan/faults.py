"""Faults in a workflow that do not depend on a run's values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_resources.plan.checks import leaves
from kfp_resources.plan.model import CompilerFault, Problem
from kfp_resources.plan.pods import sizes_in
from kfp_resources.sizing.errors import ResourceError, quote

_KFP_PLACEHOLDER = re.compile(r"\{\{pipelineparam:[^{}]*\}\}")
# Fields that Argo decodes as a quantity, an integer or a boolean before it replaces any tag.
_TYPED_KEYS = frozenset(
    [
        *("sizeLimit", "divisor", "parallelism", "priority", "tolerationSeconds", "weight"),
        *("containerPort", "hostPort", "runAsUser", "runAsGroup", "fsGroup", "defaultMode"),
        *("initialDelaySeconds", "periodSeconds", "timeoutSeconds", "failureThreshold"),
        *("successThreshold", "secondsAfterCompletion", "privileged", "readOnly", "runAsNonRoot"),
    ]
)
# Maps whose keys are the user's own, and loop items, which may hold anything.
_FREE_FORM = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "dag"}


def workflow_faults(spec: Mapping[str, Any]) -> Iterator[Problem]:
    """What is wrong in any template, also in one that this run would skip."""
    settings = {key: value for key, value in spec.items() if key != "templates"}
    for step, part in [("", settings), *((each["name"], each) for each in spec["templates"])]:
        if error := next(_unreadable_tags(part), None):
            yield Problem.of(step, error)


def exit_handler_faults(spec: Mapping[str, Any]) -> Iterator[Problem]:
    """Argo validates an exit handler's inputs against the defaults alone."""
    parameters = (spec.get("arguments") or {}).get("parameters") or []
    without_default = {each["name"] for each in parameters if each.get("value") is None}
    for handler in (each for each in spec["templates"] if each["name"] == spec.get("onExit")):
        for port in (handler.get("inputs") or {}).get("parameters") or []:
            if port["name"] in without_default and not {"value", "default"} & port.keys():
                problem = (
                    f"KFP would refuse the package: the exit handler's input {port['name']} is not"
                    " supplied, as the parameter has no default"
                )
                yield Problem.of(handler["name"], CompilerFault(problem, "Give it a default"))


def _unreadable_tags(part: Mapping[str, Any]) -> Iterator[ResourceError]:
    containers = [part.get("container") or {}, *(part.get("sidecars") or [])]
    pod = {"containers": containers, **{k: part.get(k) for k in ("initContainers", "volumes")}}
    for label, holder, key in sizes_in(pod):
        if "{{" in str(holder[key]):
            yield _typed_field_error(label, holder[key])
    for path, text in leaves(part):
        if "{{" not in text:
            continue
        label = ".".join(path)
        is_quantity = path[-3:-1] in (("resources", "limits"), ("resources", "requests"))
        is_deadline = path == ("activeDeadlineSeconds",) and "entrypoint" in part
        if (is_quantity or is_deadline or path[-1] in _TYPED_KEYS) and _FREE_FORM.isdisjoint(path):
            yield _typed_field_error(label, text)
        elif match := _KFP_PLACEHOLDER.search(text):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            yield CompilerFault(problem, "Write a literal here", field=label)


def _typed_field_error(label: str, text: str) -> ResourceError:
    problem = f"Argo would refuse the whole workflow for the tag {quote(text)} here"
    return CompilerFault(problem, "Write a literal", field=label)
