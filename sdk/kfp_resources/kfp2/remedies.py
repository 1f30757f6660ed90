"""The ways round what KFP 2 cannot do."""

from __future__ import annotations

import re

_WHOLE_VALUE = "Pass one whole parameter or output, and put the text together in an earlier step"
_JOB = "run the step with job_op"
_CLAIM = "Make a claim with kubernetes.CreatePVC, whose size may be a run-time value, and mount_pvc"
_AS_JSON = "Pass a parameter or an output that holds the whole dict to kubernetes.{}_json"
_BRANCH = "Use a literal. To choose at run time, put a copy of the step in each branch of a dsl.If"

# By a phrase in the name of the function, argument or setting. The first that is found applies.
_WAYS_ROUND = {
    **dict.fromkeys(["pvc name", "pvc mount constant", "artifact uri"], _WHOLE_VALUE),
    "secret names": "Pass a list in which each name is a literal or one whole parameter or output",
    **dict.fromkeys(["secret name", "config map name"], _WHOLE_VALUE),
    "node selector": _AS_JSON.format("add_node_selector"),
    "toleration": _AS_JSON.format("add_toleration"),
    "node affinity": _AS_JSON.format("add_node_affinity"),
    "resource claim": _AS_JSON.format("add_resource_claim"),
    "ephemeral volume": f"{_CLAIM}, or use a literal",
    "empty dir": f"Use a literal, and the largest size that you need, or {_JOB}",
    "pod label": f"Use a literal, or {_JOB}, whose queue and labels may be run-time values",
    "pod metadata": f"Use a literal, or {_JOB}, whose queue and labels may be run-time values",
    "pod annotation": f"Use a literal, or {_JOB}, whose annotations may be run-time values",
    "timeout": "Use a literal, or pass the time as an argument and have the step stop itself",
    "set retry": f"Use a literal, or {_JOB}, whose retries may be a run-time value",
    "env variable": "Pass the value to the component as an argument",
    "command": "Pass the value to the component as an argument",
    "display name": "Use a literal",
    "name of dsl": "Use a literal",
    "parallelism": "Use a literal, or loop over batches that an earlier step makes",
    "items of": "Loop over one parameter or output that holds the whole list",
    "condition of": "Compare with a literal, or with one whole parameter or output",
}

_IN_KUBERNETES = "Call kubernetes.{}(task, ...), from kfp-kubernetes"
_STORAGE = f"{_CLAIM}, or {_JOB}, whose Role takes ephemeral_storage"
_VOLUMES = _IN_KUBERNETES.format("mount_pvc") + ", or empty_dir_mount"

FOR_KFP1_SETTERS = {
    "set_ephemeral_storage_request": _STORAGE,
    "set_ephemeral_storage_limit": _STORAGE,
    "set_gpu_limit": "Call set_resources(task, gpu=..., gpu_vendor=...)",
    "add_resource_request": "Call set_resources(task, requests={...})",
    "add_resource_limit": "Call set_resources(task, limits={...})",
    "container": "Call the setter on the task itself, or use set_resources",
    "add_env_variable": "Call set_env_variable(name, value)",
    "add_sidecar": f"Put it in a Role of its own, and {_JOB}",
    "add_node_selector_constraint": _IN_KUBERNETES.format("add_node_selector"),
    "add_affinity": _IN_KUBERNETES.format("add_node_affinity"),
    **dict.fromkeys(["add_volume", "add_volume_mount", "add_pvolumes"], _VOLUMES),
    **{
        name: _IN_KUBERNETES.format(name)
        for name in (
            "add_init_container",
            "add_pod_annotation",
            "add_pod_label",
            "add_toleration",
            "set_image_pull_policy",
            "set_security_context",
            "set_timeout",
        )
    },
}


def in_words(name: str) -> str:
    """Spells one of KFP's names as words.

    >>> in_words("emptyDirMounts"), in_words("empty_dir_mount")
    ('empty dir mounts', 'empty dir mount')
    """
    return re.sub("_|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def way_round(*names: str) -> str:
    """What to do in place of giving a run-time value to a function, argument or setting."""
    words = in_words(" ".join(names))
    return next((way for phrase, way in _WAYS_ROUND.items() if phrase in words), _BRANCH)
