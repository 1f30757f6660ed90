"""Translates what a task asks for into formulas, one for each place that KFP 2 has."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from kfp_resources.errors import ResourceError, blame
from kfp_resources.pod.sizing_step import (
    ARGUMENT,
    CLAIM,
    COUNT,
    NOTES_VARIABLE,
    TYPE,
    VENDOR,
    TaskFormulas,
)
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.mark import Mark, Place, RunTimeDevice
from kfp_resources.sizes.options import Options
from kfp_resources.sizes.text import Text
from kfp_resources.trace.identity import StepCall, identities
from kfp_resources.trace.kfp2 import (
    arguments,
    claims,
    placement,
    private,
    recording,
    refusals,
    volumes,
)
from kfp_resources.trace.kfp2.channels import Channels
from kfp_resources.trace.kfp2.inner import sized_f_strings
from kfp_resources.trace.kfp2.job_step import wire_job
from kfp_resources.trace.kfp2.programs import FIELDS, IMAGE_INPUT, parameter
from kfp_resources.trace.kfp2.routes import Routes, TaskCheck
from kfp_resources.trace.kfp2.task import KEY_OF, Task


def prepare_tasks(tasks: Iterable[Task], channels: Channels, options: Options) -> dict[str, Routes]:
    """Checks each task and wires its values. Returns the routes of those that need any, by name."""
    tasks = list(tasks)
    keys = identities(map(_call_of, tasks if options.record or options.sizes else ()))
    found = {t.name: _prepare_task(t, keys.get(t.name, ""), channels, options) for t in tasks}
    return {name: routes for name, routes in found.items() if routes}


def _call_of(task: Task) -> StepCall:
    shown = private.task_spec(task).display_name
    return StepCall(task.name, task.component_spec.name, shown, task.inputs)


def _prepare_task(task: Task, key: str, channels: Channels, options: Options) -> Routes | None:
    with blame(step=task.name):
        refusals.check_task(task)
        volumes.respell(task.platform_config.get("kubernetes", {}), options.policy)
        if task.launcher_step:
            step = task.launcher_step.prepare(task.container_spec, options, key)
            wire_job(task, step, channels)
        if task.importer_spec:
            return None
        has_pod = task.container_spec and task.container_spec.image not in claims.IMAGES
        resources = _resources(task, key, options) if has_pod else Mark()
        wanted, own_inputs = _wanted(task, resources, channels)
        routes = TaskCheck(task, wanted, own_inputs, channels, options.guard).prepare()
        if options.record and has_pod:
            recording.wrap(task, resources, key, channels)
        return routes


def _resources(task: Task, key: str, options: Options) -> Mark:
    """What a task's container gets, once learnt sizes and the policy have had their say."""
    for place, value in reversed(list(task.resources.items())):
        if isinstance(value, private.PipelineTask):
            problem, field = f"the step {value.name} is not a size", _key(place).replace("_", " ")
            raise ResourceError(problem, "Pass one of its outputs", field=field)
    if task.has_default_image and options.policy.helper_image:
        task.container_spec.image = options.policy.helper_image
    asked, identity = task.resources, "" if task.launcher_step else key
    resources = options.prepare(asked, identity, task.container_spec.image)
    room = {"cpu", "memory", *asked.limits}  # The compiler has warned of any other default.
    requests, limits = (
        {name: size for name, size in section.items() if name in room}
        for section in (resources.requests, resources.limits)
    )
    if notes := {_key(at): note for at, note in resources.notes.items() if at.resource in room}:
        task.set_env_variable(NOTES_VARIABLE, json.dumps(notes, sort_keys=True))
    return replace(resources, requests=requests, limits=limits)


def _wanted(task: Task, resources: Mark, channels: Channels) -> tuple[TaskFormulas, dict[str, str]]:
    """A task's formulas, and for each key that is an input of its component, that input."""
    given = {name: value for name, value in task.inputs.items() if isinstance(value, Formula)}
    kinds = {ARGUMENT + k: arguments.kind_of(task.component_spec, k, v) for k, v in given.items()}
    if task.pipeline_spec:
        given |= sized_f_strings(task, channels)
    else:
        given |= claims.formulas_in(task) | _image_as_input(task)
    own_inputs = {ARGUMENT + name: name for name in given}
    if task.container_spec and task.container_spec.image == claims.CREATE_IMAGE:
        own_inputs[CLAIM] = own_inputs.pop(ARGUMENT + claims.SIZE_INPUT)
        kinds.pop(ARGUMENT + claims.SIZE_INPUT, None)
    formulas = _sizes(task, resources) | placement.place(task, resources)
    formulas |= {key: given[name] for key, name in own_inputs.items()}
    most = {_key(place): resources.ceiling_of(place.resource) for place, _ in resources.items()}
    ceilings = {key: ceiling for key, ceiling in most.items() if ceiling is not None}
    variables = _variables(task, resources)
    wanted = TaskFormulas(task.name, formulas, variables, ceilings, kinds, resources.gpu_types)
    return wanted, own_inputs


def _image_as_input(task: Task) -> dict[str, Formula]:
    """Makes an f-string image one whole value, since the driver would drop the text in it."""
    image = Text.of(task.container_spec.image)
    if len(image.parts) < 2:
        return {}
    task.container_spec.image = parameter(IMAGE_INPUT)
    return {IMAGE_INPUT: quantity(image)}


def _key(place: Place) -> str:
    return KEY_OF.get(place, COUNT)


def _sizes(task: Task, resources: Mark) -> dict[str, Formula]:
    formulas = {}
    given = {_key(place): (place, value) for place, value in resources.items()}
    for key in filter(given.__contains__, FIELDS):
        place, value = given[key]
        formulas[key] = quantity(value)
        if key == COUNT:
            is_vendor = isinstance(task.kept.accelerator_type, RunTimeDevice)
            name = getattr(place.resource, "formula", place.resource)
            formulas[VENDOR if is_vendor else TYPE] = quantity(name)
    return formulas


def _variables(task: Task, resources: Mark) -> dict[str, tuple[str, str]]:
    """The variables that `expose` sets, less those for a resource with no size."""
    if not resources.expose:
        return {}
    places = dict(resources.items())
    if not any(place in places for place, _ in resources.exposed().values()):
        problem = "the step has no CPU or memory size to be told, and no GPUs"
        raise ResourceError(problem, "Set one", field="expose")
    exposed = resources.exposed(task.container_spec.env or ()).items()
    return {name: (_key(place), divisor) for name, (place, divisor) in exposed if place in places}
