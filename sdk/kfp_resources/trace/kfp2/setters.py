"""Has a task keep whatever KFP's setters, `set_resources` and its arguments give it.

Sizes go into KFP's own record of them, so the last call wins, whoever's it is.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.package.ir_graph import CREATE_CLAIM, unique_name
from kfp_resources.package.ir_step import SIZE_INPUT
from kfp_resources.pod.sizing_step import KEY_OF, with_unit
from kfp_resources.sizes.formula import Formula, SizeValue, is_plain, quantity
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, device_resource, pair_error, volume_field
from kfp_resources.sizes.mark import SHM_PATH, Argument, Mark, Place, ResourceName, RunTimeDevice
from kfp_resources.sizes.size import InputKind, Size, TextFormula
from kfp_resources.sizes.text import Text
from kfp_resources.trace.decisions import WatchedText
from kfp_resources.trace.kfp2 import private, refusals
from kfp_resources.trace.patches import Swap

_TYPES = private.pb.ParameterType
_KINDS: dict[int, InputKind] = {
    _TYPES.NUMBER_INTEGER: "integer",
    _TYPES.NUMBER_DOUBLE: "decimal",
    _TYPES.STRING: "string",
}
_STAND_INS = {"integer": 0, "decimal": 0.0, "string": ""}
_LITERAL_KEY = "Write each key as a literal; its value may be a run-time one"
STOCK = dict(vars(private.PipelineTask))  # KFP's own methods, by name.


@dataclass
class Extras:
    """What a task was given that KFP's own record has no place for.

    Attributes:
        mark: That of `set_resources`, less its sizes, with the formulas among the arguments.
        device: The device that `set_resources` named. KFP's setter may name any accelerator.
    """

    mark: Mark = field(default_factory=Mark)
    device: ResourceName | None = None
    job: LauncherStep | None = None


def extras_of(task: Any) -> Extras:
    extras: Extras = vars(task).setdefault("kfp_resources_extras", Extras())
    return extras


def has_extras(task: Any) -> bool:
    return "kfp_resources_extras" in vars(task)


def swaps() -> list[Swap]:
    """Gets any size past KFP's setters. It is checked in the package, where all else is known."""
    methods = {
        "__init__": _create_task,
        "_validate_cpu_request_limit": lambda task, size: size,
        "_validate_memory_request_limit": lambda task, size: size,
        "_ensure_container_spec_exists": _ensure_container,
        "set_accelerator_limit": _set_accelerator_limit,
        "set_accelerator_type": _set_accelerator_type,
    }
    if "set_debug_pause" in STOCK:
        methods["set_debug_pause"] = _set_debug_pause
    return [(private.PipelineTask, name, method) for name, method in methods.items()]


def set_resources(task: Any, mark: Mark) -> None:
    """Keeps what `set_resources` was given, and refuses what KFP 2 has no place for."""
    for place, value in mark.items():
        if place in KEY_OF:
            setattr(_record(task), KEY_OF[place], value)
        elif place.resource in ("ephemeral-storage", "storage"):
            raise ResourceError(
                f"KFP 2 has no place for {quantity(value)!s} of {place.resource}",
                "Mount a volume, or use job_op, whose Role takes ephemeral_storage",
                field=str(place.resource).replace("-", "_"),
            )
        elif place.section == "requests":
            _check_device_request(place, value, mark.limits.get(place.resource))
        else:
            _set_device(task, place, value, mark.any_gpu)
    refusals.check_literal(list(mark.node_selector), "node_selector", remedy=_LITERAL_KEY)
    extras = extras_of(task)
    extras.mark = extras.mark.updated(replace(mark, requests={}, limits={}, shm=None))
    if mark.shm is not None:
        _mount_shm(task, mark.shm)


def sizes_of(task: Any) -> Mark:
    """The sizes in KFP's record. A device has only a limit."""
    record = task.container_spec and task.container_spec.resources
    if record is None:
        return Mark()
    sizes = {place: getattr(record, key) for place, key in KEY_OF.items()}
    if record.accelerator_count is not None:
        sizes[Place("limits", _device_of(task))] = record.accelerator_count
    mark = Mark.from_places({place: size for place, size in sizes.items() if size is not None})
    is_run_time = any(isinstance(name, RunTimeDevice) for name in mark.limits)
    is_vendor = isinstance(record.accelerator_type, RunTimeDevice)
    return replace(mark, any_device=is_run_time and not is_vendor)


def _create_task(task: Any, component_spec: Any, args: Any, *rest: Any, **more: Any) -> None:
    """Gets formulas, and a claim's size of any type, past KFP's type check."""
    container, formulas = component_spec.implementation.container, {}
    for name, value in (args or {}).items() if not component_spec.implementation.importer else ():
        is_claim_size = name == SIZE_INPUT and container and container.image == CREATE_CLAIM
        is_text = isinstance(value, str) or getattr(value, "channel_type", "") == "String"
        if isinstance(value, Formula) or (is_claim_size and not is_text):
            formulas[name] = Argument(quantity(value), _kind_of(component_spec, name, value))
    # KFP goes by the exact type of a constant.
    args = {k: str.__str__(x) if isinstance(x, WatchedText) else x for k, x in (args or {}).items()}
    args |= {name: _STAND_INS[each.kind] for name, each in formulas.items()}
    refusals.check_arguments(component_spec.name, args)
    STOCK["__init__"](task, component_spec, args, *rest, **more)
    if formulas:
        extras_of(task).mark = Mark(arguments=formulas)


def _record(task: Any) -> Any:
    """KFP's own record of the sizes."""
    _ensure_container(task)
    task.container_spec.resources = task.container_spec.resources or private.ResourceSpec()
    return task.container_spec.resources


def _ensure_container(task: Any) -> None:
    """KFP's own check reads the whole stack on each call of a setter, which is slow."""
    if task.container_spec is None:
        problem = "a pipeline or an importer has no container of its own to set that on"
        remedy = "Set it on a step of the inner pipeline, and pass the value as an argument"
        raise ResourceError(problem, remedy, step=task.name)


def _kind_of(component: Any, name: str, formula: object) -> InputKind:
    """What a component's input makes of a formula."""
    declared = component.inputs[name].type
    if private.is_parameter_type(declared) and private.parameter_type(declared) in _KINDS:
        return _KINDS[private.parameter_type(declared)]
    raise ResourceError(
        f"the formula {formula!s} gives a number or text, and the input takes a {declared}",
        "Declare it as an int, a float or a str",
        step=component.name,
        field=name,
    )


def _set_device(task: Any, place: Place, count: SizeValue, is_any_gpu: bool) -> None:
    place.field()  # Checks the name.
    record, extras = _record(task), extras_of(task)
    if extras.device or not (is_any_gpu and place.resource == DEFAULT_GPU):
        if record.accelerator_count is not None:
            _check_one_device(task, _device_of(task), place.resource)
        extras.device = record.accelerator_type = place.resource
    record.accelerator_count = count


def _set_accelerator_limit(task: Any, limit: object) -> Any:
    if not _can_be_sized(task):
        return STOCK["set_accelerator_limit"](task, limit)
    _record(task).accelerator_count = limit
    return task


def _set_accelerator_type(task: Any, accelerator: Any) -> Any:
    if not _can_be_sized(task):
        return STOCK["set_accelerator_type"](task, accelerator)
    is_arithmetic = isinstance(accelerator, Formula) and not is_plain(accelerator)
    if is_arithmetic or isinstance(accelerator, private.PipelineTask):
        problem = f"{getattr(accelerator, 'name', accelerator)!s} is not a name"
        remedy = f"Write one such as {DEFAULT_GPU}, or pass a parameter or an output"
        raise ResourceError(problem, remedy, step=task.name, field="accelerator type")
    if has_extras(task) and (device := extras_of(task).device):
        _check_one_device(task, device, _device_named(accelerator))
    record = _record(task)
    record.accelerator_type = accelerator
    if record.accelerator_count is None:
        record.accelerator_count = 1
    return task


def _can_be_sized(task: Any) -> bool:
    """If not, KFP says why: it has run under kfp.local already, or it has no container."""
    return task.state == private.TaskState.FUTURE and task.container_spec is not None


def _set_debug_pause(task: Any, *flags: object, **named: object) -> Any:
    with blame(step=task.name):  # KFP would take any run-time value for True.
        refusals.check_literal([flags, named], "set_debug_pause")
    return STOCK["set_debug_pause"](task, *flags, **named)


def _device_of(task: Any) -> ResourceName:
    kind = _record(task).accelerator_type  # The driver would drop a count that has no type.
    return DEFAULT_GPU if kind is None else _device_named(kind)


def _check_one_device(task: Any, first: ResourceName, second: ResourceName) -> None:
    if first != second:
        both = f"{Text.of(first)} and {Text.of(second)}"
        problem = f"KFP 2 gives a task one kind of device, and this one asks for {both}"
        remedy = "Run it with job_op, whose pods can have any resources"
        raise ResourceError(problem, remedy, step=task.name, field="devices")


def _device_named(accelerator: object) -> ResourceName:
    """The resource for an accelerator type, which may be a vendor or one of Vertex AI's."""
    if isinstance(accelerator, RunTimeDevice):
        return accelerator
    name = TextFormula(accelerator, "accelerator type")
    if name.refs:
        return RunTimeDevice(name.formula)
    return device_resource(name.resolve())


def _check_device_request(place: Place, request: SizeValue, limit: SizeValue | None) -> None:
    """KFP 2 keeps one number for a device, so a request has to be the same as its limit."""
    low, name = quantity(request), place.resource
    with blame(field=place.field().label):
        if limit is None:
            if error := pair_error(name if isinstance(name, str) else DEFAULT_GPU, str(low), None):
                raise error
        elif low.to_data(str) != (high := quantity(limit)).to_data(str):
            if [*low.refs(), *high.refs()]:
                problem = f"the request {low!s} may differ from the limit {high!s}"
                raise ResourceError(problem, "Give one value for both")
            Mark({name: request}, {name: limit}).sizes()


def _mount_shm(task: Any, value: SizeValue) -> None:
    """Mounts memory at /dev/shm, in place of an emptyDir that is there already."""
    size = Size(value, volume_field("shm"))
    if size.refs:
        raise ResourceError(
            f"KFP 2 takes only a literal for the size of {SHM_PATH}, not {size.formula!s}",
            "Give the largest size that you need, since only what is used counts as memory,"
            " or run the step with job_op",
            field="shm",
        )
    settings = task.platform_config.get("kubernetes", {})
    mounts = settings.get("emptyDirMounts", [])
    mounts[:] = [each for each in mounts if not _is_shm(each)]
    if any(_is_shm(each) for kind in settings.values() if isinstance(kind, list) for each in kind):
        raise ResourceError(f"{SHM_PATH} is already mounted", "Remove that", field="shm")
    name = unique_name("shm", [each["volumeName"] for each in mounts])
    limit = with_unit(size.field.format(size.amount()), size.field)
    private.kubernetes.empty_dir_mount(task, name, SHM_PATH, medium="Memory", size_limit=limit)


def _is_shm(mount: dict[str, Any]) -> bool:
    return bool(mount.get("mountPath", "").rstrip("/") == SHM_PATH)
