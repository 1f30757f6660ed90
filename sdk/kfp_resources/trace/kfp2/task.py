"""A task that keeps whatever KFP's setters and `set_resources` give it, as one `Mark`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.pod.sizing_step import CPU_AND_MEMORY
from kfp_resources.sizes.formula import Formula, SizeValue, is_plain, quantity
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, device_resource, pair_error
from kfp_resources.sizes.mark import Mark, Place, ResourceName, RunTimeDevice
from kfp_resources.sizes.size import TextFormula
from kfp_resources.sizes.text import Text
from kfp_resources.trace.kfp2 import private, refusals

KEY_OF = {Place(*place): key for key, place in CPU_AND_MEMORY.items()}

_LITERAL_KEY = "Write each key as a literal; its value may be a run-time one"


class Task(private.PipelineTask):  # type: ignore[misc]
    """Everything goes into KFP's own record of the sizes, so the last call wins, whosever it is.

    Attributes:
        device: The device that `set_resources` named. KFP's setter may name any accelerator.
        extras: What `set_resources` was given that KFP's record has no place for.
        has_default_image: Whether it runs a program of ours in an image that nobody named.
    """

    device: ResourceName | None = None
    extras = Mark()
    has_default_image = False
    launcher_step: LauncherStep | None = None

    @property
    def resources(self) -> Mark:
        """What the task asks for. A device has only a limit."""
        kept = self.container_spec.resources or private.ResourceSpec()
        given = {place: getattr(kept, key) for place, key in KEY_OF.items()}
        if kept.accelerator_count is not None:
            given[Place("limits", self._device_kept())] = kept.accelerator_count
        requests, limits = (
            {p.resource: v for p, v in given.items() if p.section == section and v is not None}
            for section in ("requests", "limits")
        )
        selector = self.platform_config.get("kubernetes", {}).get("nodeSelector", {})
        labels = selector.get("labels", {})
        if "nodeSelectorJson" in selector:  # The driver then ignores the others.
            labels = selector["nodeSelectorJson"].get("runtimeValue", {}).get("constant", {})
        return Mark(requests, limits, node_selector=labels).updated(self.extras)

    def add_resources(self, resources: Mark) -> None:
        """Keeps what `set_resources` was given, and refuses what KFP 2 has no place for."""
        if resources.on_oom:
            raise ResourceError(
                "KFP 2 sizes a pod once and retries it at that size, so memory cannot grow",
                "Run it as a job, with job_op(Job(..., on_oom=Grow())), whose launcher submits it"
                " again with more",
                field="on_oom",
            )
        for place, value in resources.items():
            if place in KEY_OF:
                setattr(self.kept, KEY_OF[place], value)
            elif place.resource in ("ephemeral-storage", "storage"):
                raise ResourceError(
                    f"KFP 2 has no place for {quantity(value)!s} of {place.resource}",
                    "Mount a volume, or use job_op, whose Role takes ephemeral_storage",
                    field=str(place.resource).replace("-", "_"),
                )
            elif place.section == "requests":
                _check_device_request(place, value, resources.limits.get(place.resource))
            else:
                place.field()  # Checks the name.
                if self.device or not (resources.any_gpu and place.resource == DEFAULT_GPU):
                    if self.kept.accelerator_count is not None:
                        self._check_one_device(self._device_kept(), place.resource)
                    self.device = self.kept.accelerator_type = place.resource
                self.kept.accelerator_count = value
        refusals.check_literal(list(resources.node_selector), "node_selector", remedy=_LITERAL_KEY)
        self.extras = self.extras.updated(replace(resources, requests={}, limits={}, shm=None))

    def set_accelerator_limit(self, limit: object) -> Task:
        self.kept.accelerator_count = limit
        return self

    def set_accelerator_type(self, accelerator: object) -> Task:
        is_arithmetic = isinstance(accelerator, Formula) and not is_plain(accelerator)
        if is_arithmetic or isinstance(accelerator, private.PipelineTask):
            problem = f"{getattr(accelerator, 'name', accelerator)!s} is not a name"
            remedy = f"Write one such as {DEFAULT_GPU}, or pass a parameter or an output"
            raise ResourceError(problem, remedy, step=self.name, field="accelerator type")
        if self.device:
            self._check_one_device(self.device, device_named(accelerator))
        if self.kept.accelerator_count is None:
            self.kept.accelerator_count = 1
        self.kept.accelerator_type = accelerator
        return self

    def set_debug_pause(self, *flags: object, **named: object) -> Any:
        with blame(step=self.name):  # KFP would take any run-time value for True.
            refusals.check_literal([flags, named], "set_debug_pause")
        return super().set_debug_pause(*flags, **named)

    # KFP's CPU and memory setters call these, also if they were looked up before the takeover.
    def _validate_cpu_request_limit(self, size: object) -> object:
        return size

    _validate_memory_request_limit = _validate_cpu_request_limit

    @property
    def kept(self) -> Any:
        """KFP's own record of the sizes."""
        private.require_container(self)
        self.container_spec.resources = self.container_spec.resources or private.ResourceSpec()
        return self.container_spec.resources

    def _device_kept(self) -> ResourceName:
        kind = self.kept.accelerator_type  # The driver would drop a count that has no type.
        return DEFAULT_GPU if kind is None else device_named(kind)

    def _check_one_device(self, first: ResourceName, second: ResourceName) -> None:
        if first != second:
            both = f"{Text.of(first)} and {Text.of(second)}"
            problem = f"KFP 2 gives a task one kind of device, and this one asks for {both}"
            remedy = "Run it with job_op, whose pods can have any resources"
            raise ResourceError(problem, remedy, step=self.name, field="devices")


def device_named(accelerator: object) -> ResourceName:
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
