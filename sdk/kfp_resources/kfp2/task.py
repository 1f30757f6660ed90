"""A task of a pipeline that we have taken over."""

from __future__ import annotations

from typing import Any

from kfp_resources.jobs.step import LauncherStep
from kfp_resources.kfp2 import private
from kfp_resources.kfp2.channels import as_operand
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.text import Text


class Task(private.PipelineTask):  # type: ignore[misc]
    """A task whose setters keep whatever they are given. `sizes` checks it, by one grammar.

    Attributes:
        device: The kind of device that `set_resources` was given by name.
    """

    expose = False
    device: str | None = None
    launcher_step: LauncherStep | None = None

    @property
    def resources(self) -> Any:
        private.require_container(self)
        self.container_spec.resources = self.container_spec.resources or private.ResourceSpec()
        return self.container_spec.resources

    # A setter that was looked up before the takeover still finds these two.
    def _validate_cpu_request_limit(self, cpu: object) -> object:
        return cpu

    def _validate_memory_request_limit(self, memory: object) -> object:
        return memory

    def set_accelerator_limit(self, limit: object) -> Task:
        self.resources.accelerator_count = limit
        return self

    def set_accelerator_type(self, accelerator: object) -> Task:
        if self.device not in (None, name := str(Text.of(as_operand(accelerator)))):
            raise second_device(self.name, self.device, name)
        if self.resources.accelerator_count is None:
            self.resources.accelerator_count = 1
        self.resources.accelerator_type = accelerator
        return self


def second_device(step: str, first: object, second: object) -> ResourceError:
    return ResourceError(
        f"KFP 2 gives a task one kind of device, and this one asks for {first} and {second}",
        "Run it with job_op, whose pods can have any resources",
        step=step,
        field="devices",
    )
