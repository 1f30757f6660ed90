"""The ways round what KFP 2 cannot do."""

from __future__ import annotations

_JOB = "run the step with job_op"
_CLAIM = "Make a claim with kubernetes.CreatePVC, whose size may be a run-time value, and mount_pvc"
_AS_JSON = "Pass a parameter or an output that holds the whole dict to kubernetes.{}_json"
_BRANCH = "Use a literal. To choose at run time, put a copy of the step in each branch of a dsl.If"

# Each remedy, and KFP's names for the functions, arguments and settings that it is for.
_WAYS_ROUND = {
    "Pass a list in which each name is a literal or one whole parameter or output": (
        "secret_names imagePullSecret"
    ),
    "Pass one whole parameter or output, and put the text together in an earlier step": (
        "pvc_name constant secret_name secretName config_map_name configMapName artifact_uri"
    ),
    "Call set_resources(task, node_selector={key: value}), or pass a value that holds the whole"
    " dict to kubernetes.add_node_selector_json": (
        "add_node_selector node_selector_json nodeSelector"
    ),
    _AS_JSON.format("add_toleration"): "add_toleration toleration_json tolerations",
    _AS_JSON.format("add_node_affinity"): "add_node_affinity node_affinity_json nodeAffinity",
    _AS_JSON.format("add_resource_claim"): (
        "add_resource_claim resource_claim_json podResourceClaims"
    ),
    f"{_CLAIM}, or use a literal": "add_ephemeral_volume genericEphemeralVolume",
    f"Use a literal for the largest size you need, or {_JOB}": "empty_dir_mount emptyDirMounts",
    f"Use a literal, or {_JOB}, whose queue, labels and retries may be run-time values": (
        "add_pod_label add_pod_annotation podMetadata set_retry"
    ),
    "Use a literal, or pass the time as an argument and have the step stop itself": "set_timeout",
    "Pass the value to the component as an argument": "set_env_variable command",
    "Use a literal": "set_display_name display_name",
    "Use a literal, or loop over batches that an earlier step makes": "parallelism",
    "Loop over one parameter or output that holds the whole list": "items",
    "Compare with a literal, or with one whole parameter or output": "condition",
}
_REMEDY_FOR = {name: remedy for remedy, names in _WAYS_ROUND.items() for name in names.split()}

_IN_KUBERNETES = "Call kubernetes.{}(task, ...), from kfp-kubernetes"
_STORAGE = f"{_CLAIM}, or {_JOB}, whose Role takes ephemeral_storage"
_VOLUMES = _IN_KUBERNETES.format("mount_pvc") + ", or empty_dir_mount"
_SAME_NAME = (
    "add_init_container add_pod_annotation add_pod_label add_toleration set_image_pull_policy"
    " set_security_context set_timeout"
)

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
    **{name: _IN_KUBERNETES.format(name) for name in _SAME_NAME.split()},
}


def way_round(*names: str) -> str:
    """What to do in place of giving a run-time value, for the first of KFP's names that has one."""
    return next((_REMEDY_FOR[name] for name in names if name in _REMEDY_FOR), _BRANCH)
