"""Translates what a task asks for into formulas, one for each place that KFP 2 has."""

from __future__ import annotations

from kfp_resources.errors import ResourceError, blame
from kfp_resources.kfp2 import claims, private, refusals, volumes
from kfp_resources.kfp2.channels import Channels
from kfp_resources.kfp2.inner import sized_f_strings
from kfp_resources.kfp2.job_step import wire_job
from kfp_resources.kfp2.programs import FIELDS, IMAGE_INPUT, parameter
from kfp_resources.kfp2.routes import SizeRoutes
from kfp_resources.kfp2.task import KEY_OF, Task
from kfp_resources.programs.sizing_step import CLAIM, COUNT, TYPE, VENDOR, TaskFormulas
from kfp_resources.sizing.formula import Formula, quantity
from kfp_resources.sizing.resources import Resources, RunTimeDevice
from kfp_resources.sizing.text import Text


def prepare_task(task: Task, channels: Channels, guard: bool) -> SizeRoutes | None:
    """Checks a task and wires its values. Returns its routes, if `ir` has something to write."""
    with blame(step=task.name):
        refusals.check_task(task)
        volumes.respell(task.platform_config.get("kubernetes", {}))
        if task.launcher_step:
            wire_job(task, task.launcher_step, channels)
        if task.pipeline_spec:
            resources, inputs = Resources(), sized_f_strings(task, channels)
        elif task.container_spec:
            resources, inputs = task.resources, claims.formulas_in(task) | _image_as_input(task)
        else:
            return None
        own_inputs = {f"argument_{name}": name for name in inputs}
        if task.container_spec and task.container_spec.image == claims.CREATE_IMAGE:
            own_inputs[CLAIM] = own_inputs.pop(f"argument_{claims.SIZE_INPUT}")
        formulas = _formulas(task, resources) | {k: inputs[name] for k, name in own_inputs.items()}
        wanted = TaskFormulas(task.name, formulas, _variables(task, resources))
        routes = SizeRoutes(task, wanted, own_inputs, channels, guard)
        routes.prepare()
    return routes if routes.direct or routes.computed or routes.in_kilos else None


def _image_as_input(task: Task) -> dict[str, Formula]:
    """Makes an f-string image one whole value, since the driver would drop the text in it."""
    image = Text.of(task.container_spec.image)
    if len(image.parts) < 2:
        return {}
    task.container_spec.image = parameter(IMAGE_INPUT)
    return {IMAGE_INPUT: quantity(image)}


def _formulas(task: Task, resources: Resources) -> dict[str, Formula]:
    formulas = {}
    given = {KEY_OF.get(place, COUNT): (place, value) for place, value in resources.items()}
    for key in filter(given.__contains__, FIELDS):
        place, value = given[key]
        if isinstance(value, private.PipelineTask):
            problem = f"the step {value.name} is not a size"
            raise ResourceError(problem, "Pass one of its outputs", field=key.replace("_", " "))
        formulas[key] = quantity(value)
        if key == COUNT:
            kind = task.container_spec.resources.accelerator_type
            name = "nvidia" if kind is None else getattr(place.resource, "text", place.resource)
            formulas[VENDOR if isinstance(kind, RunTimeDevice) else TYPE] = quantity(name)
    return formulas


def _variables(task: Task, resources: Resources) -> dict[str, tuple[str, str]]:
    """The variables that `expose` sets, less those for a resource with no size."""
    if not resources.expose:
        return {}
    places = KEY_OF.keys() & dict(resources.items())
    if not places:
        problem = "the step has no CPU or memory size to be told"
        raise ResourceError(problem, "Set one", field="expose")
    exposed = resources.exposed(task.container_spec.env or ()).items()
    return {name: (KEY_OF[place], divisor) for name, (place, divisor) in exposed if place in places}
