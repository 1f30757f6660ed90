"""What a job step would create. It goes through the launcher's own code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.invocation import JOB_OPTION, Invocation
from kfp_resources.plan.model import Object, Workers, is_unknown
from kfp_resources.sizing.errors import ResourceError


def job_objects(step: str, container: Mapping[str, Any], items: Sequence[Any] = ()) -> list[Object]:
    """The job and its companions, or nothing if the step is not a job step.

    Args:
        container: The step's main container, with its arguments filled in as far as they are known.

    Raises:
        ResourceError: For what the launcher would refuse.
    """
    arguments = [str(argument) for argument in container.get("args") or []]
    if arguments[:1] != ["--backend"] or JOB_OPTION not in arguments:
        return []
    try:
        call = Invocation.parse(arguments)
        known = {name: value for name, value in call.inputs.items() if not is_unknown(value)}
        job = Blueprint.of(call.outline, known, lambda missing: call.inputs[missing[0]])
        # The real suffix comes from the run and the pod.
        manifest, *companions = call.backend.render(job, job.unique_name(f"{step} {items}"))
    except ResourceError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError):
        raise ResourceError(
            "its job cannot be read", "Compile it again with this version of kfp-resources"
        ) from None
    pods = [
        Workers(group.name, replicas, template["spec"])
        for group, (replicas, template) in zip(
            job.groups, call.backend.templates(manifest), strict=True
        )
    ]
    return [
        Object(step, manifest, list(items), pods=pods),
        *(Object(step, companion, list(items)) for companion in companions),
    ]
