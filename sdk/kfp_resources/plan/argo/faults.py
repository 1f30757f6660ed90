"""Faults in a workflow that do not depend on a run's values."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.model import CompilerFault
from kfp_resources.plan.values import Json, dig, leaves, settings_in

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


def unreadable_tags(part: Json) -> Iterator[ResourceError]:
    """The tags that nothing would replace in a template, or in a spec without its templates."""
    pod = {**part, "containers": [part.get("container") or {}, *(part.get("sidecars") or [])]}
    if "entrypoint" not in part:
        pod.pop("activeDeadlineSeconds", None)  # In a template it may be text.
    for setting, path in settings_in(pod):
        if path[0] != "nodeSelector" and "{{" in str(text := dig(pod, *path)):
            yield _typed_field_error(setting.label, text)
    for path, text in leaves(part):
        if "{{" not in f"{path[-1]}{text}":
            continue
        label = ".".join(key for key in path if isinstance(key, str))
        is_quantity = path[-3:-1] in (("resources", "limits"), ("resources", "requests"))
        if (is_quantity or path[-1] in _TYPED_KEYS) and _FREE_FORM.isdisjoint(path):
            if "{{" in str(text):
                yield _typed_field_error(label, text)
        elif match := _KFP_PLACEHOLDER.search(f"{path[-1]}{text}"):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            yield CompilerFault(problem, "Write a literal here", field=label)


def unsupplied_inputs(exit_handler: Json, spec: Json) -> Iterator[ResourceError]:
    """Argo validates an exit handler's inputs against the parameters' defaults alone."""
    parameters = dig(spec, "arguments", "parameters") or []
    without_default = {each["name"] for each in parameters if each.get("value") is None}
    for port in dig(exit_handler, "inputs", "parameters") or []:
        if port["name"] in without_default and not {"value", "default"} & port.keys():
            yield CompilerFault(
                f"KFP would refuse the package: the exit handler's input {port['name']} is not"
                " supplied, as the parameter has no default",
                "Give it a default",
            )


def _typed_field_error(label: str, text: object) -> ResourceError:
    problem = f"Argo would refuse the whole workflow for the tag {quote(text)} here"
    return CompilerFault(problem, "Write a literal", field=label)
