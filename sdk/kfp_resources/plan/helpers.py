"""Our own steps and code, which a plan keeps out of the way."""

from __future__ import annotations

from typing import Any

from kfp_resources.plan.jobs import is_job_step
from kfp_resources.plan.model import Pod
from kfp_resources.plan.values import Json
from kfp_resources.pod import recorder, size_of
from kfp_resources.pod.sizing_step import SIZING_STEP_PREFIX

_LONGEST_WORD = 1000
_CODE = "<code of kfp-resources>"


def is_helper(step: str, spec: Json) -> bool:
    """Whether a pod is a job's launcher, a sizing step or a `size_of` step."""
    main = spec["containers"][0]
    words = [*(main.get("command") or []), *(main.get("args") or [])]
    is_size_of = any(size_of.COMMAND[-1] in str(word) for word in words)
    return is_size_of or is_job_step(main) or step.startswith(SIZING_STEP_PREFIX)


def short_spec(pod: Pod) -> Any:
    """A pod's spec with a short text in place of each program of ours."""
    spec = without_recorder(pod.spec)
    if is_helper(pod.step, pod.spec) and (command := spec["containers"][0].get("command")):
        command[:] = [word if len(word) <= _LONGEST_WORD else _CODE for word in command]
    return spec


def without_recorder(data: Any) -> Any:
    """A copy of plain data with a short text in place of the recorder's script."""
    if isinstance(data, dict):
        return {key: without_recorder(value) for key, value in data.items()}
    if isinstance(data, list):
        pairs = zip(data, [*data[1:], None], strict=False)
        return [_CODE if after == recorder.MARKER else without_recorder(x) for x, after in pairs]
    return data
