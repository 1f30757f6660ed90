"""All that a compile does after KFP's compiler, as passes over the package."""

from __future__ import annotations

import warnings
from dataclasses import replace

from kfp_resources.errors import CeilingWarning, blame
from kfp_resources.package import learnt, recording
from kfp_resources.package.identity import identities
from kfp_resources.package.model import Container, Options, Package
from kfp_resources.pod.packing import DEFAULT_IMAGE
from kfp_resources.sizes.mark import Mark


def repair(package: Package, options: Options) -> None:
    """Mends what would fail on the backend, whether or not the pipeline has sizes.

    Before: a step in a loop reads ``pipelinechannel--n``, which the loop does not take.
    After:  the loop takes ``n`` and hands it down.
    """
    package.repair()


def identify(package: Package, options: Options) -> None:
    """Names each step as histories and sizes files do.

    Before: the steps ``load``, ``fit`` (shown as "Small") and ``fit-2`` (with ``depth=9``)
    After:  the identities ``load``, ``fit-small``, and ``fit-`` with a digest of its arguments
    """
    if not options.sizes and not options.record:
        return
    for calls in package.pipelines():
        found = identities(calls)
        for call in calls:
            for container in call.containers:
                suffix = f"/{container.role}" if container.role else ""
                names = [name + suffix for name in found[call.name]]
                container.identity, *container.former_identities = names


def apply_defaults(package: Package, options: Options) -> None:
    """Gives each container the site's default sizes and growth, where it has none of its own.

    Policy: ``{defaults: {cpu: 250m}, on_oom: {factor: 2, retries: 2}}``
    Before: ``{limits: {memory: 8Gi}}``
    After:  ``{limits: {memory: 8Gi, cpu: 250m}, requests: {cpu: 250m}, on_oom: Grow(2, 2)}``
    """
    for container in package.containers():
        can_grow = container.can_grow and not container.is_helper
        container.given = options.policy.with_defaults(container.given, can_grow)


def apply_learnt_sizes(package: Package, options: Options) -> None:
    """Gives each step the size that was learnt for its identity.

    Sizes:  ``{steps: {train: {samples: 5, memory: {base: 3Gi}}}}``
    Before: ``{requests: {memory: 64Gi}, limits: {memory: 64Gi}}``
    After:  ``{requests: {memory: 3Gi}, limits: {memory: 64Gi}}``
    """
    if options.sizes:
        learnt.apply(options.sizes, package, options.policy)


def apply_policy(package: Package, options: Options) -> None:
    """Gives each container the site's ceiling and the nodes of its GPU type.

    Policy: ``{ceiling: {memory: 512Gi}, gpu_types: {l4: {node_selector: {card: l4}}}}``
    Before: ``{limits: {memory: 900Gi}, gpu_type: l4}``
    After:  ``{limits: {memory: 512Gi}, node_selector: {card: l4}, ceiling: {memory: 512Gi}}``
    """
    policy = options.policy
    for container in package.containers():
        with blame(step=container.step, role=container.role):
            wanted, container.given = container.given, policy.bound(container.given)
        _warn_if_lowered(container, wanted)
        if policy.helper_image and container.is_helper and container.spec["image"] == DEFAULT_IMAGE:
            container.spec["image"] = policy.helper_image
            container.given = replace(container.given, helper_image=policy.helper_image)


def _warn_if_lowered(container: Container, wanted: Mark) -> None:
    given = dict(container.given.items())
    lowered = {at.resource: at for at, size in wanted.items() if given[at] is not size}
    role = f"role '{container.role}', " if container.role else ""
    for resource, place in lowered.items():
        if place not in wanted.notes:  # Else it is not the author's.
            message = f"{role}{resource}: {given[place]}, {container.given.notes[place]}"
            remedy = "Ask for no more, or have the ceiling raised"
            warnings.warn(f"step '{container.step}', {message}. {remedy}.", CeilingWarning, 2)


def record(package: Package, options: Options) -> None:
    """Has each step print what it used.

    Before: ``command: [python3, train.py]``
    After:  ``command: [sh, -c, SCRIPT, kfp-resources-usage, "step=train ...", python3, train.py]``
    """
    if options.record:
        recording.record(package, options)


def check(package: Package, options: Options) -> None:
    """Refuses what would fail in every run that used the defaults.

    Before: ``{limits: {memory: size}}``, where the parameter ``size`` defaults to ``512m``
    After:  step 'train', memory limit: '512m' means thousandths of a byte (from size)
    """
    package.check(options)


def lower(package: Package, options: Options) -> None:
    """Turns each mark into what the engine evaluates. The mark stays, for `plan` and the passes.

    Before: ``{limits: {memory: n * 2Gi}}``
    After:  a guard and a pod patch on Argo, and a selector in CEL or a sizing step on KFP 2
    """
    package.lower(options)


PASSES = (repair, identify, apply_defaults, apply_learnt_sizes, apply_policy, record, check, lower)


def transform(package: Package, options: Options) -> None:
    """Runs the passes, from the author's marks. So doing it twice is doing it once."""
    for container in package.containers():
        if container.given.helper_image == container.spec.get("image", ""):
            container.spec["image"] = DEFAULT_IMAGE
        container.given = container.asked
    for each in PASSES:
        each(package, options)
