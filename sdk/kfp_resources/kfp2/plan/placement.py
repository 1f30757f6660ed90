"""The settings of kfp-kubernetes that decide where a pod may run, and for how long."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format

from kfp_resources.kfp2.plan.values import Scope, Typed
from kfp_resources.kfp2.private import pb
from kfp_resources.plan.model import Pod, Source, is_unknown

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def placement(pod: Pod, settings: Mapping[str, Any], scope: Scope) -> None:
    """Adds the node selector, tolerations, node affinity and timeout to a pod."""

    def given(holder: Mapping[str, Any], key: str, label: str) -> tuple[Any, str]:
        """A setting that is a whole JSON value, and its origin. Empty if it is not known."""
        value = _find(holder[key], scope)
        data = {} if value.is_unset else value.data(needed=True)
        if is_unknown(data):
            pod.sources.append(Source(label, str(data), value.origin))
        return {} if is_unknown(data) else data, value.origin

    selector = settings.get("nodeSelector", {})
    labels, origin = selector.get("labels", {}), "literal"
    if "nodeSelectorJson" in selector:
        labels, origin = given(selector, "nodeSelectorJson", "node selector")
    pod.sources += (Source(f"node selector {key}", str(v), origin) for key, v in labels.items())

    tolerations: list[Any] = []
    for each in settings.get("tolerations", []):
        data = given(each, "tolerationJson", "toleration")[0] if "tolerationJson" in each else each
        tolerations += map(_with_seconds, filter(None, data if isinstance(data, list) else [data]))

    required, preferred = [], []
    for term in settings.get("nodeAffinity", []):
        if "nodeAffinityJson" in term:
            data = given(term, "nodeAffinityJson", "affinity")[0]
            required += data.get(_REQUIRED, {}).get("nodeSelectorTerms", [])
            preferred += data.get(_PREFERRED, [])
        elif "weight" in term:
            matches = {key: value for key, value in term.items() if key != "weight"}
            preferred.append({"weight": int(term["weight"]), "preference": matches})
        else:
            required.append(term)
    affinity = _present(
        {_REQUIRED: required and {"nodeSelectorTerms": required}, _PREFERRED: preferred}
    )

    if seconds := int(settings.get("activeDeadlineSeconds", 0)):
        pod.sources.append(Source("timeout", str(seconds), "literal"))
    pod.spec |= _present(
        {
            "nodeSelector": labels,
            "tolerations": tolerations,
            "affinity": affinity and {"nodeAffinity": affinity},
            "activeDeadlineSeconds": seconds,
        }
    )


def _find(source: Mapping[str, Any], scope: Scope) -> Typed:
    return scope.find(json_format.ParseDict(source, pb.TaskInputsSpec.InputParameterSpec()), "")


def _with_seconds(toleration: Mapping[str, Any]) -> dict[str, Any]:
    """Protocol buffers write a 64-bit integer as a string."""
    return {k: int(v) if k == "tolerationSeconds" else v for k, v in toleration.items()}


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
