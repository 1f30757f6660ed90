"""The settings of kfp-kubernetes that decide where a pod may run, and for how long."""

from __future__ import annotations

from typing import Any

from kfp_resources.plan.ir.inputs import find
from kfp_resources.plan.ir.values import TypedValue
from kfp_resources.plan.model import Pod, Source
from kfp_resources.plan.tasks import Stopped
from kfp_resources.plan.values import TIMEOUT, Json, Scope, Setting, is_unknown, present

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def add_placement(pod: Pod, settings: Json, scope: Scope) -> None:
    """Adds the node selector, tolerations, node affinity and timeout to a pod."""

    def given(holder: Json, key: str, label: str) -> tuple[Any, TypedValue]:
        """A setting that is a whole JSON value, and its source. Empty if it is not known."""
        value = find(scope, holder[key])
        if value.refusal:
            raise value.refusal
        if value.has_failed:
            raise Stopped
        data = {} if value.is_unset else value.data(needed=True)
        if is_unknown(data):
            pod.sources.append(Source(Setting(label), str(data), value.origin))
        return {} if is_unknown(data) else data, value

    selector = settings.get("nodeSelector", {})
    labels, origin, origins = selector.get("labels", {}), "literal", {}
    if "nodeSelectorJson" in selector:
        labels, whole = given(selector, "nodeSelectorJson", "node selector")
        origin, origins = (
            "literal" if whole.kind == "argument" else whole.origin,
            whole.label_origins,
        )
    for key, text in labels.items():
        pod.sources.append(
            Source(Setting(f"node selector {key}"), str(text), origins.get(key, origin))
        )

    tolerations: list[Json] = []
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
    affinity = present(**{_REQUIRED: present(nodeSelectorTerms=required), _PREFERRED: preferred})

    if seconds := int(settings.get("activeDeadlineSeconds", 0)):
        pod.sources.append(Source(TIMEOUT, str(seconds)))
    pod.spec |= present(nodeSelector=labels, tolerations=tolerations)
    pod.spec |= present(affinity=present(nodeAffinity=affinity), activeDeadlineSeconds=seconds)


def _with_seconds(toleration: Json) -> Json:
    """Protocol buffers write a 64-bit integer as a string."""
    return {k: int(v) if k == "tolerationSeconds" else v for k, v in toleration.items()}
