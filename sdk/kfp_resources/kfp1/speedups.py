"""Patches that spare KFP's compiler repeated work. None of them changes the output.

Each saves a tenth or more of a compile of 300 steps. So does the ``__getattr__`` in `setters`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

from kubernetes import client as k8s

from kfp_resources.adapters.swaps import Swap
from kfp_resources.kfp1 import private


def swaps() -> Iterator[Swap]:
    """The patches for the whole of a compile."""
    # Each Kubernetes model makes a Configuration, which sets up logging again. These two models
    # are the ones that every step has.
    configuration = cache(k8s.Configuration)
    for model in (k8s.V1Container, k8s.V1ResourceRequirements):
        yield inspect.getmodule(model), "Configuration", configuration
    # KFP copies the workflow before it edits it, but nothing else holds ours.
    yield *private.DATA_PASSING_COPY, SimpleNamespace(deepcopy=lambda workflow: workflow)


def template_swaps() -> Iterator[Swap]:
    """The patches for writing templates, when the user's code can no longer change a component."""
    # KFP converts a component to plain data again for each step that uses it.
    for model in (private.ComponentSpec, private.ComponentReference):
        yield model, "to_dict", _cached_by_fields(model.to_dict)


def _cached_by_fields(to_dict: Callable[[Any], object]) -> Callable[[Any], object]:
    """Shares one result among shallow copies of a model."""
    results: dict[tuple[int, ...], tuple[object, object]] = {}

    def shared(model: Any) -> object:
        fields = tuple(vars(model).values())
        key = tuple(map(id, fields))
        if key not in results:
            results[key] = to_dict(model), fields  # While the fields live, their ids are unique.
        return results[key][0]

    return shared
