"""How large a workflow Kubernetes can store."""

from __future__ import annotations

import json
import warnings
from typing import Any

from kfp_resources.errors import LargeWorkflowWarning as LargeWorkflowWarning

# etcd takes 1.5 MiB in a request, and a running workflow's status needs its share of that.
STORABLE_BYTES = 2**20
_WARN_ABOVE = STORABLE_BYTES * 0.8


def warn_if_large(workflow: dict[str, Any], yaml_length: int) -> None:
    """Warns, naming the largest steps. A workflow whose YAML is short is not measured."""
    if yaml_length < _WARN_ABOVE / 2:
        return
    templates = workflow["spec"]["templates"]
    sizes = {template["name"]: _stored_size(template) for template in templates}
    total = sum(sizes.values()) + _stored_size(
        [workflow["metadata"], workflow["spec"]["arguments"]]
    )
    if total < _WARN_ABOVE:
        return
    steps = [template["name"] for template in templates if "dag" not in template]
    largest = sorted(steps, key=sizes.__getitem__, reverse=True)[:3]
    warnings.warn(
        f"the workflow takes {total // 1024:,} KiB, and Kubernetes can store about"
        f" {STORABLE_BYTES // 1024:,} KiB. The largest of its {len(steps):,} steps:"
        f" {', '.join(f'{name} ({sizes[name] / 1024:,.0f} KiB)' for name in largest)}."
        " Move code into images, or replace repeated steps with a ParallelFor.",
        LargeWorkflowWarning,
        stacklevel=5,
    )


def _stored_size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))
