"""Puts the recorder on a container of either format, and takes it off again."""

from __future__ import annotations

import copy

from kfp_resources.errors import ResourceError, blame
from kfp_resources.package.argo_graph import INPUT, tag
from kfp_resources.package.argo_step import StepContainer
from kfp_resources.package.ir_graph import INPUT_PREFIX, Node, parameter
from kfp_resources.package.ir_step import Step
from kfp_resources.package.jobs import Workers
from kfp_resources.package.model import Container
from kfp_resources.pod import recorder
from kfp_resources.sizes.text import Ref


def record(container: Container) -> None:
    """Has a container print what it used, unless that could change what it does."""
    name = container.identity if container.role else container.step
    variables = [each["name"] for each in container.spec.get("env") or ()]
    if not recorder.can_record(name, container.command(), variables):
        return
    with blame(step=container.step, field="scales_with"):
        match container:
            case Step():
                _record_task(container)
            case StepContainer():
                _record_container(container)
            case Workers():
                container.record()


def _record_task(step: Step) -> None:
    ports: list[str] = []

    def placeholder(ref: Ref) -> str:
        if step.origin_of(ref.name).may_be_unset:  # The driver would fail the step.
            raise ResourceError(f"{ref} may be left unset", "Give it a default")
        ports.append(f"{INPUT_PREFIX}input-{len(ports)}")
        step.node.set_input(ports[-1], copy.deepcopy(step.source_of(ref.name)))
        return parameter(ports[-1])

    # The driver keeps the image and the requests with the run, so the recorder needs neither.
    words = recorder.prefix(
        step.identity, scales_with=step.given.scales_with, text_of=placeholder, has_requests=False
    )
    step.spec["command"] = [*words, *step.spec["command"]]


def take_off_task(node: Node) -> None:
    if command := node.container.get("command"):
        node.container["command"] = recorder.unwrapped(command)


def _record_container(container: StepContainer) -> None:
    words = recorder.prefix(
        container.identity,
        image=str(container.spec.get("image", "")),
        scales_with=container.given.scales_with,
        text_of=lambda ref: tag(INPUT + ref.name),
    )
    container.set_command([*words, *container.command()])
    container.set_variables([*container.variables(), *recorder.request_variables()])


def take_off_container(container: StepContainer) -> None:
    if (own := recorder.unwrapped(container.command())) != container.command():
        container.set_command(own)
        ours = recorder.request_variables()
        container.set_variables([each for each in container.variables() if each not in ours])
