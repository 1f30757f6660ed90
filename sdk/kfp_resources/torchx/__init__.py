"""Runs TorchX apps as pipeline steps and as jobs, and gives TorchX a scheduler for Kueue.

Every app first becomes a `Job` (`apps.py`). Importing this package needs TorchX but not KFP. The
functions here are those of TorchX 0.7's ``torchx.pipelines.kfp.adapter``, and need KFP 1.8.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

from packaging.version import Version

try:
    from torchx import specs
except ModuleNotFoundError as error:
    if not str(error.name).startswith("torchx"):
        raise
    raise ModuleNotFoundError(
        "kfp_resources.torchx needs TorchX, which is not installed."
        " Install 'torchx>=0.7.0', or on KFP 2 torchx-nightly.",
        name="torchx",
    ) from None

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.spec import Duration
from kfp_resources.sizes.text import TextValue
from kfp_resources.torchx.apps import ddp, job_from_app

__all__ = [
    "ContainerFactory",
    "component_from_app",
    "component_spec_from_app",
    "container_from_app",
    "ddp",
    "job_from_app",
    "resource_from_app",
]

ContainerFactory = Callable[..., Any]
"""Adds a ``dsl.ContainerOp`` to the pipeline each time it is called, and returns it."""


def component_spec_from_app(app: specs.AppDef) -> tuple[str, specs.Role]:
    """Returns the component YAML for an app of one pod, and the app's role.

    A component cannot state resources, ports, mounts or retries; `component_from_app` adds those.
    Each run-time value in the role's arguments becomes an input.
    """
    return _steps().component_text(app), app.roles[0]


def component_from_app(
    app: specs.AppDef, ui_metadata: Mapping[str, object] | None = None
) -> ContainerFactory:
    """Returns a function that adds an app of one pod to the pipeline, as a step.

    Args:
        app: Its resources, retries, arguments and variables may be run-time values.
        ui_metadata: What KFP's UI is to show for the step, such as ``{"outputs": [...]}``.
    """
    factory: ContainerFactory = _steps().step_factory(app, ui_metadata)
    return factory


def container_from_app(
    app: specs.AppDef,
    *args: object,
    ui_metadata: Mapping[str, object] | None = None,
    **kwargs: object,
) -> Any:
    """Adds an app of one pod to the pipeline, and returns its ``dsl.ContainerOp``.

    See `component_from_app`, whose result gets `args` and `kwargs`.

    Example::

        app = utils.echo(msg=f"{rows} rows")
        app.roles[0].resource.memMB = measure(rows).output
        container_from_app(app)
    """
    return component_from_app(app, ui_metadata)(*args, **kwargs)


def resource_from_app(
    app: specs.AppDef,
    queue: TextValue,
    service_account: TextValue | None = None,
    *,
    priority_class: TextValue | None = None,
    ttl: Duration | None = "1d",
) -> Any:
    """Adds a step that runs an app as a Volcano job, and returns its ``dsl.ResourceOp``.

    Args:
        app: Its resources, replica counts, retries, arguments and variables may be run-time values.
        queue: Volcano's queue.
        service_account: The workers'.
        priority_class: The name of a PriorityClass.
        ttl: How long the finished job is kept; None for as long as its run.

    Example::

        app = dist.ddp(script="train.py", j="1x8", gpu=8)
        app.roles[0].num_replicas = count().output
        resource_from_app(app, queue="research")
    """
    return _steps().volcano_step(
        app, queue=queue, service_account=service_account, priority_class=priority_class, ttl=ttl
    )


def _steps() -> ModuleType:
    """The module that does the work, which cannot be imported on any other KFP."""
    version = next((each.version for each in metadata.distributions(name="kfp")), "none")
    if version == "none" or Version(version).major != 1:
        raise ResourceError(
            f"TorchX's adapter makes steps for kfp 1.8, and the installed kfp is {version}",
            "Use job_op(job_from_app(app))",
        )
    return import_module("kfp_resources.torchx.steps")
