"""Runs TorchX apps as pipeline steps and as jobs, and gives TorchX a scheduler for Kueue.

Every app first becomes a `Job` (`apps.py`). Importing this package needs TorchX but not KFP.
"""

try:
    import torchx.specs  # noqa: F401
except ModuleNotFoundError as error:
    if not str(error.name).startswith("torchx"):
        raise
    raise ModuleNotFoundError(
        "kfp_resources.torchx needs TorchX, which is not installed."
        " Install 'torchx>=0.7.0', or on KFP 2 torchx-nightly.",
        name="torchx",
    ) from None

from kfp_resources.torchx.adapter import (
    ContainerFactory,
    component_from_app,
    component_spec_from_app,
    container_from_app,
    resource_from_app,
)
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
