"""The edit that makes KFP 2's steps grow, in the Workflow that the backend has compiled.

The backend runs each step as two tasks. ``train-driver`` works out the pod's patch, once.
``train`` calls a DAG that all steps share, whose one task makes a pod from that patch. For a step
that grows, ``train`` is pointed at copies of that DAG and of the pod's template, with a `Recipe`
added. Argo reads the Workflow afresh on every pass, so a run can do this to itself.
"""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError

Json = dict[str, Any]

STEP_NAME = "kfp-resources-growth"  # The step that makes the edit.
OFF = f"{STEP_NAME}: off: "  # Starts the line that it prints if it cannot.
NEED_VARIABLE = "KFP_RESOURCES_GROWTH"  # Tells that step whether the run may go on without.
REQUIRED, OPTIONAL = "required", "optional"

MARK_VARIABLE = "KFP_RESOURCES_MARK"  # Holds a step's marks, in its container.
GROWTH_KEY = "growth"  # Beside a step's marks: its recipe's name, and that recipe's arguments.
TEMPLATE_PREFIX = "kfp-resources-grow-"
PATCH_INPUT = "pod-spec-patch"
SIZES_INPUT = "memory-%s"  # For limits and for requests: each attempt's size, as a JSON list.

# KFP's UI finds a pod's archived log only if this follows the Workflow's name in the pod's.
_POD_PREFIX = "system-container-impl-"


class Recipe(NamedTuple):
    """What one way to grow adds to KFP's two templates.

    Attributes:
        arguments: What the DAG passes to the pod's template.
        template: Fields of the pod's template.
        container: Fields of its container. Variables come after those that it has.
    """

    arguments: Mapping[str, str]
    template: Json
    container: Json


def edits(spec: Json, recipes: Mapping[str, Recipe]) -> list[Json]:
    """The JSON patch for a Workflow's ``spec``. It is empty if the steps grow already.

    Raises:
        ResourceError: If the Workflow is not laid out as this module's docstring says.
    """
    try:
        return list(_edits(spec, recipes))
    except (LookupError, TypeError, ValueError) as error:
        raise ResourceError(
            f"this backend gives the run's Workflow an unknown layout ({error!r})",
            "Use KFP 2.5 to 2.17, or a later kfp-resources",
        ) from None


def _edits(spec: Json, recipes: Mapping[str, Recipe]) -> Iterator[Json]:
    templates = {template["name"]: template for template in spec["templates"]}
    for pointer, task, growth in _growing_tasks(spec, recipes):
        if task["template"].startswith(TEMPLATE_PREFIX):
            continue
        digest = hashlib.sha256(f"{task['template']} {growth['recipe']}".encode()).hexdigest()
        name = TEMPLATE_PREFIX + digest[:8]
        if name not in templates:
            dag, pod = _copies(templates, task["template"], name)
            _add_inputs(dag, growth["arguments"])
            _move_own_retries(pod, dag, spec)
            _follow(recipes[growth["recipe"]], dag, pod)
            for each in (dag, pod):
                templates[each["name"]] = each
                yield {"op": "add", "path": "/spec/templates/-", "value": each}
        # The server compares JSON by its spelling, so only plain names are tested.
        yield {"op": "test", "path": f"{pointer}/name", "value": task["name"]}
        yield {"op": "test", "path": f"{pointer}/template", "value": task["template"]}
        yield {"op": "replace", "path": f"{pointer}/template", "value": name}
        for each in _as_arguments(growth["arguments"]):
            yield {"op": "add", "path": f"{pointer}/arguments/parameters/-", "value": each}


def _growing_tasks(spec: Json, recipes: Mapping[str, Recipe]) -> Iterator[tuple[str, Json, Json]]:
    """The JSON pointer of each task that is to grow, the task, and its `GROWTH_KEY`."""
    containers = dict(_growing_containers(spec, recipes))
    driven = set()
    for i, template in enumerate(spec["templates"]):
        tasks = template.get("dag", {}).get("tasks", [])
        places = {f"{task['name']}-driver": j for j, task in enumerate(tasks)}
        for driver in tasks:
            for each in driver.get("arguments", {}).get("parameters", ()):
                if each["name"] == "container" and each.get("value") in containers:
                    driven.add(each["value"])
                    j = places[driver["name"]]
                    yield f"/spec/templates/{i}/dag/tasks/{j}", tasks[j], containers[each["value"]]
    if not driven or driven != containers.keys():
        raise ValueError("a step's container has no driver")


def _growing_containers(spec: Json, recipes: Mapping[str, Recipe]) -> Iterator[tuple[str, Json]]:
    """The tag by which a driver gets each such container, and its `GROWTH_KEY`."""
    for each in spec["arguments"]["parameters"]:
        text = each.get("value", "")
        for variable in json.loads(text).get("env", ()) if MARK_VARIABLE in text else ():
            if variable["name"] == MARK_VARIABLE:
                growth = json.loads(variable["value"]).get(GROWTH_KEY)
                if growth and growth["recipe"] in recipes:
                    yield "{{workflow.parameters." + each["name"] + "}}", growth


def _copies(templates: Mapping[str, Json], shared: str, name: str) -> tuple[Json, Json]:
    """KFP's DAG and its pod's template, under new names."""
    dag = {**copy.deepcopy(templates[shared]), "name": name}
    [call] = dag["dag"]["tasks"]
    pod = {**copy.deepcopy(templates[call["template"]]), "name": _POD_PREFIX + name}
    call["template"] = pod["name"]
    if pod["podSpecPatch"] != "{{inputs.parameters." + PATCH_INPUT + "}}":
        raise ValueError("a step's pod is not made from its driver's patch alone")
    return dag, pod


def _move_own_retries(pod: Json, dag: Json, spec: Json) -> None:
    """Gives the DAG a step's ``set_retry``. With none it has the site's default, as before."""
    if own := pod.get("retryStrategy"):
        default = spec.get("templateDefaults", {}).get("retryStrategy", {})
        # KFP 2.17's default would leave out the failures that `set_retry` is for.
        policy = {"retryPolicy": "Always"} if default.get("retryPolicy") == "OnError" else {}
        dag["retryStrategy"] = policy | own


def _follow(recipe: Recipe, dag: Json, pod: Json) -> None:
    dag["dag"]["tasks"][0]["arguments"]["parameters"] += _as_arguments(recipe.arguments)
    _add_inputs(pod, recipe.arguments)
    pod |= recipe.template
    variables = [*pod["container"].get("env", ()), *recipe.container.get("env", ())]
    pod["container"] |= recipe.container | {"env": variables}


def _add_inputs(template: Json, names: Mapping[str, str]) -> None:
    template["inputs"]["parameters"] += [{"name": name} for name in names]


def _as_arguments(values: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]
