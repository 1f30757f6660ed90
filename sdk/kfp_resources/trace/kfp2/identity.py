"""Keeps different components apart: in their names, and in their containers."""

from __future__ import annotations

import copy
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from google.protobuf import json_format

from kfp_resources.errors import ResourceError
from kfp_resources.trace.kfp2 import private

INTERFACE_VARIABLE = "KFP_RESOURCES_INTERFACE"


def renamed_apart(
    spec: Any, platform: Any, components: Collection[str], labels: Collection[str]
) -> tuple[Any, Any]:
    """Copies of an inner pipeline's specs that use none of the given component names and labels.

    KFP renames them one at a time and in map order, so that one renaming can undo another.
    """
    spec, platform = copy.deepcopy(spec), copy.deepcopy(platform)
    executors = spec.deployment_spec["executors"].fields
    new_names = _new_names(spec.components, components)
    new_labels = _new_names(executors, labels)
    _rename_keys(spec.components, new_names)
    _rename_keys(executors, new_labels)
    for each in platform.platforms.values():
        _rename_keys(each.deployment_spec.executors, new_labels)
    for component in (spec.root, *spec.components.values()):
        if component.executor_label in new_labels:
            component.executor_label = new_labels[component.executor_label]
        for reference in (task.component_ref for task in component.dag.tasks.values()):
            reference.name = new_names.get(reference.name, reference.name)
    return spec, platform


def has_name_clashes(spec: Any) -> bool:
    """Whether two tasks have one name, so that merging an inner pipeline renamed something."""
    names = [name for each in (spec.root, *spec.components.values()) for name in each.dag.tasks]
    return len(set(names)) < len(names)


def separate_containers(spec: Any) -> None:
    """Tells apart, by a variable, equal containers whose components have different interfaces.

    KFP's backend stores an interface under the hash of its container, and the first one wins.

    Raises:
        ResourceError: If KFP has already given different components one executor.
    """
    executors = spec.deployment_spec["executors"]
    steps = {name: each for name, each in sorted(spec.components.items()) if each.executor_label}
    has_lost_executor = set(executors.keys()) > {each.executor_label for each in steps.values()}
    interfaces: dict[str, str] = {}
    for name, component in steps.items():
        label, interface = component.executor_label, _digest(component, without="executorLabel")
        if label in interfaces and (has_lost_executor or interfaces[label] != interface):
            raise ResourceError(
                f"KFP's compiler gave {name} the container of another component ({label})",
                "Compile the loaded pipeline again from its source, with kfp_resources.Compiler",
            )
        interfaces[label] = interface

    sharing: dict[str, list[str]] = defaultdict(list)
    for label in interfaces:
        if "container" in executors[label]:
            sharing[_digest(executors[label]["container"])].append(label)
    for labels in sharing.values():
        if len({interfaces[label] for label in labels}) > 1:
            for label in labels:
                variables = executors[label]["container"].get_or_create_list("env")
                variables.append({"name": INTERFACE_VARIABLE, "value": interfaces[label]})


def _new_names(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    used, new_names = {*names, *taken}, {}
    for name in sorted(set(names).intersection(taken)):
        new_names[name] = private.unique_name(name, used)
        used.add(new_names[name])
    return new_names


def _rename_keys(messages: Any, new_names: dict[str, str]) -> None:
    for old in new_names.keys() & messages.keys():
        messages[new_names[old]].CopyFrom(messages[old])
        del messages[old]


def _digest(message: Any, without: str = "") -> str:
    data = json_format.MessageToDict(message)
    data.pop(without, None)
    # The prefix keeps YAML from reading it as a number.
    return "sha256-" + hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
