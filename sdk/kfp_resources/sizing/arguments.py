"""The size arguments that `set_resources` takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kfp_resources.errors import ResourceError, quote


def requests_and_limits(
    named: Mapping[Any, object],
    requests: Mapping[Any, object] | None = None,
    limits: Mapping[Any, object] | None = None,
) -> dict[str, dict[Any, object]]:
    """Sorts arguments into requests and limits. None stands for one that was not given.

    Args:
        named: By resource, one value for both or a ``(request, limit)`` pair.

    >>> requests_and_limits({"cpu": ("1", None), "memory": "1Gi"})
    {'requests': {'cpu': '1', 'memory': '1Gi'}, 'limits': {'memory': '1Gi'}}
    """
    sections: dict[str, dict[Any, object]] = {"requests": {}, "limits": {}}
    for resource, value in named.items():
        pair = value if isinstance(value, tuple | list) else (value, value)
        if len(pair) != 2:
            raise ResourceError(
                f"{quote(value)} is not a pair",
                "Give one value, or (request, limit)",
                field=str(resource),
            )
        for section, half in zip(sections.values(), pair, strict=True):
            if half is not None:
                section[resource] = half
    for (name, section), extra in zip(sections.items(), (requests, limits), strict=True):
        if not isinstance(extra, Mapping | None):
            raise ResourceError(
                f"{quote(extra)} is not a dict", "Map resource names to sizes", field=name
            )
        for resource, value in (extra or {}).items():
            if resource in section:
                raise ResourceError(
                    f"it is given twice, as {quote(section[resource])} and {quote(value)}",
                    f"Take it out of {name}=",
                    field=f"{resource} {name.removesuffix('s')}",
                )
            section[resource] = value
    return sections
