"""Puts the recorder on a container of either format, and takes it off again."""

from __future__ import annotations

import copy
import fnmatch
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from kfp_resources.engines import argo, cel
from kfp_resources.errors import ResourceError, blame
from kfp_resources.package.argo_graph import INPUT, ports, set_parameters, tag
from kfp_resources.package.argo_step import StepContainer
from kfp_resources.package.ir_graph import INPUT_PREFIX, SELECTOR, Node, parameter
from kfp_resources.package.ir_step import Step
from kfp_resources.package.jobs import Workers
from kfp_resources.package.model import Container, Options, Package
from kfp_resources.pod import recorder, shell, size_of
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.text import LENGTH, Ref, Text

_NO_SHELL = (
    "nothing shows that its image has sh, and this backend cannot bring one. If it has one, set"
    " record=True on it or list the image in the policy's images_with_sh"
)


def record(package: Package, options: Options) -> None:
    """Has each step print what it used, unless that could change what it does."""
    containers = list(package.containers())
    with_shell = {image for each in containers if (image := _image(each)) and _has_shell(each)}
    for pattern in options.policy.images_with_sh:
        with_shell.update(fnmatch.filter(map(_image, containers), pattern))
    for container in containers:
        if not container.identity or container.given.record is False:
            continue
        has_shell = _has_shell(container) or _image(container) in with_shell
        if not _can_record(container, has_shell):
            container.given = replace(container.given, record=False)
            continue
        shell_image = None if has_shell else options.policy.shell_image or shell.IMAGE
        with blame(step=container.step, field="scales_with"):
            _wrap(container, package.name, shell_image, has_cel=not options.sizing_steps)


def _can_record(container: Container, has_shell: bool) -> bool:
    """If not, a warning says why."""
    name = container.identity if container.role else container.step
    if not recorder.can_record(name, container.command()):
        return False
    takes_init_containers = isinstance(container, StepContainer) or (
        isinstance(container, Workers) and container.takes_init_containers
    )
    if not has_shell and not takes_init_containers:
        recorder.warn(name, _NO_SHELL)
        return False
    return True


def _wrap(container: Container, pipeline: str, shell_image: str | None, has_cel: bool) -> None:
    prefix = partial(
        recorder.prefix,
        container.identity,
        pipeline=pipeline,
        numbers={name: number.word for name, number in container.numbers.items()},
        scales_with=_scales_with(container),
        has_gpus=_asks_for_gpus(container),
        sh=shell.own(container.spec),
    )
    match container:
        case Step():  # The driver keeps the image and the requests with the run.
            words = prefix(text_of=partial(_ir_word, container, has_cel), has_requests=False)
            container.spec["command"] = [*words, *container.spec["command"]]
        case StepContainer(template=template):
            if shell_image:
                prefix = partial(prefix, sh=shell.bring(template, container.spec, shell_image))
            words = prefix(text_of=_argo_word, image=_image(container))
            container.set_command([*words, *container.command()])
            container.set_variables([*container.variables(), *recorder.request_variables()])
            set_parameters(
                template, "outputs", [*ports(template, "outputs"), recorder.kept_output()]
            )
        case Workers():
            container.record(pipeline, _asks_for_gpus(container), shell_image)


def take_off_task(node: Node) -> None:
    if command := node.container.get("command"):
        node.container["command"] = recorder.unwrapped(command)


def take_off_container(container: StepContainer) -> None:
    shell.take_back(container.template, container.spec)
    if (own := recorder.unwrapped(container.command())) != container.command():
        container.set_command(own)
        ours = recorder.request_variables()
        container.set_variables([each for each in container.variables() if each not in ours])
        outputs = [x for x in ports(container.template, "outputs") if x != recorder.kept_output()]
        set_parameters(container.template, "outputs", outputs)


def scales_with_digest(container: Container) -> str:
    """What a history has in its column ``scales_with`` for this container."""
    formula = _scales_with(container)
    return "" if formula is None else recorder.digest(formula)


def shell_for(container: StepContainer, image: str | None = None) -> str:
    """A shell that a step on Argo can start. `take_off_container` takes back a brought one."""
    if _has_shell(container):
        return shell.own(container.spec)
    return shell.bring(container.template, container.spec, image or shell.IMAGE)


def _image(container: Container) -> str:
    return str(container.spec.get("image", ""))


def _has_shell(container: Container) -> bool:
    if container.asked.record or size_of.is_in(container.command()):  # Its image is our choice.
        return True
    return shell.is_in_image(_image(container), container.command())


def _asks_for_gpus(container: Container) -> bool:
    """By the author's mark, which no learnt size changes."""
    return any(
        not isinstance(place.resource, str) or "gpu" in place.resource or "NVIDIA" in place.resource
        for place, size in container.asked.items()
        if str(size) != "0"
    )


def _scales_with(container: Container) -> Formula | None:
    """The formula, with each value labelled as on Argo. KFP's own names for items are numbered."""
    if container.asked.scales_with is None:
        return None
    formula = quantity(container.asked.scales_with)
    if not isinstance(container, Step):
        return formula

    def labelled(ref: Ref) -> Ref:
        value = container.origin_of(ref.name)
        item = f"item.{value.field}" if value.field else "item"
        return replace(ref, label=item if value.kind == "item" else value.label)

    return formula.with_refs(labelled)


# The engine picks a dict's field, in a way that cannot fail the step.


def _argo_word(ref: Ref) -> str:
    if not ref.path:
        return tag(INPUT + ref.name)
    return tag("=" + argo.compact(argo.trimmed(Text((ref,)), lambda x: argo.parameter(x.name))))


def _ir_word(step: Step, has_cel: bool, ref: Ref) -> str:
    value, source = step.origin_of(ref.name), copy.deepcopy(step.source_of(ref.name))
    if value.may_be_unset:  # The driver would fail the step.
        raise ResourceError(f"{ref} may be left unset", "Give it a default")
    if ref.path and not has_cel:
        problem = f"without selectors the step would be given all of what holds {ref}"
        raise ResourceError(problem, "Make it a parameter of its own")
    # KFP's own selector for an item's field fails on an item that lacks it.
    if has_cel and (ref.path or (value.field and value.literal_items() is None)):
        source[SELECTOR] = _field_or_nothing([value.field, *ref.path] if value.field else ref.path)
    number = sum(port.startswith(f"{INPUT_PREFIX}input-") for port in step.node.inputs())
    step.node.set_input(port := f"{INPUT_PREFIX}input-{number}", source)
    return parameter(port)


def _field_or_nothing(path: Iterable[str]) -> str:
    """A selector for a dict's field or a list's length. It gives '' unless that is one value."""
    found = "[string_value.matches('^[[{]') ? dyn(parseJson(string_value)) : dyn('')]"
    for name in path:
        if name == LENGTH:
            found += ".map(x, type(x) == list ? dyn(double(size(x))) : dyn(''))"
        else:
            key = cel.literal(name)
            found += f".map(x, type(x) == map && {key} in x ? dyn(x[{key}]) : dyn(''))"
    is_single = "type(x) == double || type(x) == string || type(x) == bool"
    return f"{found}.map(x, {is_single} ? x : dyn(''))[0]"
