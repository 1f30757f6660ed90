"""Spares KFP's compiler repeated work, without changing its output.

So does the ``__getattr__`` in `scope`. Each saves 14% to 20% of a compile of 300 steps.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

from kubernetes import client as k8s

from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.patches import Swap


def swaps() -> Iterator[Swap]:
    # Each Kubernetes model makes a Configuration, which sets up logging again. These two models
    # are the ones that every step has.
    configuration = cache(k8s.Configuration)
    for model in (k8s.V1Container, k8s.V1ResourceRequirements):
        yield inspect.getmodule(model), "Configuration", configuration
    # Each of KFP's own models looks up the types of its class again.
    yield private.modelbase, "get_type_hints", cache(private.modelbase.get_type_hints)
    # KFP copies the workflow before it edits it, but nothing else holds ours.
    yield *private.DATA_PASSING_COPY, SimpleNamespace(deepcopy=lambda workflow: workflow)


class ComponentAnnotations:
    """Describes each component once, where KFP would do so for every step that uses it."""

    def __init__(self) -> None:
        self._texts: dict[tuple[int, ...], tuple[str, object]] = {}

    def take_from(self, op: Any) -> dict[str, str]:
        """An op's annotations about its component. KFP is left an empty one to describe."""
        annotations = {}
        for name, model in private.replace_component(op, SimpleNamespace(to_dict=dict)).items():
            # Each step has a shallow copy of the model. While its fields live, so do their ids.
            fields = tuple(vars(model).values())
            key = tuple(map(id, fields))
            if key not in self._texts:
                self._texts[key] = json.dumps(model.to_dict(), sort_keys=True), fields
            annotations[f"pipelines.kubeflow.org/{name}"] = self._texts[key][0]
        return annotations
