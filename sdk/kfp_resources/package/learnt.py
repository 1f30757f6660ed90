"""Finds the steps of a package that learnt sizes are for."""

from __future__ import annotations

from kfp_resources.errors import blame
from kfp_resources.package.model import Package
from kfp_resources.sizes.learnt import LearntSizes


def apply(sizes: LearntSizes, package: Package) -> None:
    used = set()
    for container in package.containers():
        names = (container.identity, *container.former_identities)
        if name := next((name for name in names if name in sizes.steps), None):
            used.add(name)
            with blame(step=container.step):
                image = container.spec.get("image")
                container.given = sizes.apply(container.given, name, image, container.can_grow)
    sizes.warn_of_unused(used)
