"""What a mark adds to a step beside its sizes: variables, tolerations and shells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kfp_resources.errors import ResourceError
from kfp_resources.package import argo_launcher, recording
from kfp_resources.package.argo_layout import further
from kfp_resources.package.argo_step import (
    SIZE_VARIABLE,
    Step,
    StepContainer,
    set_or_remove,
)
from kfp_resources.package.model import Json
from kfp_resources.pod import shell
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.mark import GPUS_VARIABLE, Mark


def put_on(step: Step, main: StepContainer, shell_image: str | None) -> None:
    """Adds what the given mark asks for. `Step.own` notes what was there before."""
    mark, template = main.given, step.template
    for variable in main.variables() if main.is_helper else ():
        if variable["name"] == "KFP_V2_IMAGE":  # The policy may have named another.
            variable["value"] = main.spec["image"]
    if mark.expose:
        own = {each["name"] for each in main.variables()}
        step.own["variables"] = sorted(own & mark.exposed().keys())
        main.set_variables([*_exposed(mark, own), *main.variables()])
    if mark.expose and main.is_launched:
        argo_launcher.add_size_input(main.spec, SIZE_VARIABLE)
    if mark.on_oom and main.is_launched:
        sh = recording.shell_for(main, shell_image)
        argo_launcher.add_shells(main.spec, sh, bool(mark.on_oom.exit_codes))
    if mark.tolerations:
        tolerations = template.get("tolerations") or []
        set_or_remove(step.own, "tolerations", [x for x in mark.tolerations if x in tolerations])
        template["tolerations"] = [*tolerations, *further(mark.tolerations, tolerations)]
    for labels in (mark.node_selector, *(nodes.node_selector for nodes in mark.gpu_types.values())):
        _refuse_clash(step, labels)


def take_off(step: Step, main: StepContainer) -> None:
    """The reverse of `put_on`, and of the recorder."""
    mark, template = main.given, step.template
    if main.is_launched:
        argo_launcher.remove_shells(main.spec)
        argo_launcher.remove_size_input(main.spec)
    recording.take_off_container(main)
    step.containers = [each for each in step.containers if each.name != shell.NAME]
    if mark.expose and "variables" in step.own:
        ours = {*mark.exposed(step.own["variables"]), SIZE_VARIABLE}
        main.set_variables([each for each in main.variables() if each["name"] not in ours])
    if mark.tolerations:
        added = further(mark.tolerations, step.own.get("tolerations", []))
        kept = [each for each in template.get("tolerations") or () if each not in added]
        set_or_remove(template, "tolerations", kept)


def _exposed(mark: Mark, own: set[str]) -> Iterator[Json]:
    """The variables that tell a container its size. The layout fills in those that are empty."""
    for name, (place, divisor) in mark.exposed(own).items():
        if name == GPUS_VARIABLE:
            yield {"name": name, "value": ""}
        else:
            selector = {"resource": f"{place.section}.{place.resource}", "divisor": divisor}
            yield {"name": name, "valueFrom": {"resourceFieldRef": selector}}
    # KFP's cache sees neither the pod's resources nor what the downward API makes of them.
    yield {"name": SIZE_VARIABLE, "value": ""}


def _refuse_clash(step: Step, labels: Mapping[str, object]) -> None:
    own = step.template.get("nodeSelector") or {}
    for key in own.keys() & labels.keys():
        formula = step.formula_in(own[key])
        first, second = own[key] if formula is None else formula, quantity(labels[key])
        if str(first) != str(second):
            raise ResourceError(
                f"it is {first!s} by KFP's setter, but {second!s} by set_resources or the GPU type",
                "Set it once",
                field=f"node selector {key}",
            )
