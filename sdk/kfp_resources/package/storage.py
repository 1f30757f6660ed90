"""How large a workflow Kubernetes can store."""

from __future__ import annotations

import json
import warnings
from typing import Any

from kfp_resources.errors import LargeWorkflowWarning as LargeWorkflowWarning

# etcd takes 1.5 MiB in a request, and a running workflow's status needs its share of that.
STORABLE_BYTES = 2**20
_WARN_ABOVE = STORABLE_BYTES * 0.8
# Up to Argo 3.5 a template travels to its pod in one variable, and Linux allows no longer one.
_LONGEST_TEMPLATE = 2**17


def warn_if_large(workflow: dict[str, Any], yaml_length: int) -> None:
    """Warns, naming the largest steps. A workflow whose YAML is short is not measured."""
    if yaml_length < _LONGEST_TEMPLATE / 2:
        return
    templates = workflow["spec"]["templates"]
    sizes = {template["name"]: stored_size(template) for template in templates}
    total = sum(sizes.values()) + stored_size([workflow["metadata"], workflow["spec"]["arguments"]])
    steps = [template["name"] for template in templates if "dag" not in template]
    for name in (name for name in steps if sizes[name] > _LONGEST_TEMPLATE):
        warnings.warn(
            f"step '{name}' takes {sizes[name] // 1024:,} KiB, and Argo 3.5 or earlier cannot start"
            f" one above {_LONGEST_TEMPLATE // 1024} KiB. Move its code into its image; a job step"
            " also has embed_code=False.",
            LargeWorkflowWarning,
            stacklevel=5,
        )
    if total < _WARN_ABOVE:
        return
    largest = sorted(steps, key=sizes.__getitem__, reverse=True)[:3]
    warnings.warn(
        f"the workflow takes {total // 1024:,} KiB, and Kubernetes can store about"
        f" {STORABLE_BYTES // 1024:,} KiB. The largest of its {len(steps):,} steps:"
        f" {', '.join(f'{name} ({sizes[name] / 1024:,.0f} KiB)' for name in largest)}."
        " Move code into images, or replace repeated steps with a ParallelFor.",
        LargeWorkflowWarning,
        stacklevel=5,
    )


def stored_size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))
