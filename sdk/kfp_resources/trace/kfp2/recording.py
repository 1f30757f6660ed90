"""Puts the recorder in front of a task's command."""

from __future__ import annotations

from kfp_resources.errors import ResourceError, blame
from kfp_resources.pod import recorder
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp2.channels import Channels, give
from kfp_resources.trace.kfp2.programs import INPUT_PREFIX, parameter
from kfp_resources.trace.kfp2.task import Task


def wrap(task: Task, resources: Mark, step: str, channels: Channels) -> None:
    """Records a container's task as `step`. A job's launcher is left as it is."""
    container = task.container_spec
    if resources.record is False or task.launcher_step:
        return
    if not recorder.can_record(task.name, container.command, container.env or ()):
        return
    given: list[Ref] = []

    def placeholder(ref: Ref) -> str:
        channel = channels.find_size(ref, task)
        if channels.may_be_unset(channel):  # The driver would fail the step.
            raise ResourceError(f"{ref} may be left unset", "Give it a default")
        name = f"{INPUT_PREFIX}input-{len(given)}"
        given.append(ref)
        give(task, name, channel)
        return parameter(name)

    # The driver keeps the image and the requests with the run, so the recorder needs neither.
    with blame(field="scales_with"):
        words = recorder.prefix(
            step, scales_with=resources.scales_with, text_of=placeholder, has_requests=False
        )
    container.command = [*words, *container.command]
