"""What `set_resources` keeps on an op beside KFP's own fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kfp_resources.sizing.growth import Grow
from kfp_resources.sizing.threads import THREAD_VARIABLES


@dataclass
class Options:
    on_oom: Grow | None = None
    expose: bool = False


def options_of(op: Any) -> Options:
    options: Options = vars(op).setdefault("resource_options", Options())
    return options


def size_variables(container: dict[str, Any]) -> list[dict[str, Any]]:
    """Variables that tell a container its size, less those that it sets itself."""
    resources = container.get("resources") or {}

    def granted(resource: str) -> str:
        # With no limit, the downward API would report the whole node.
        limits, requests = (resources.get(section) or {} for section in ("limits", "requests"))
        section = "requests" if resource in requests and resource not in limits else "limits"
        return f"{section}.{resource}"

    cpu = granted("cpu")
    wanted = {
        "KFP_RESOURCES_CPU": (cpu, "1"),
        "KFP_RESOURCES_MILLICPU": (cpu, "1m"),
        "KFP_RESOURCES_MEMORY": (granted("memory"), "1"),
        **dict.fromkeys(THREAD_VARIABLES, (cpu, "1")),
    }
    own = {str(variable["name"]) for variable in container.get("env") or []}
    return [
        {"name": name, "valueFrom": {"resourceFieldRef": {"resource": field, "divisor": divisor}}}
        for name, (field, divisor) in wanted.items()
        if name not in own
    ]
