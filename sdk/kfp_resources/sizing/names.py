"""Kubernetes' rules for the names of resources and labels."""

from __future__ import annotations

import re

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizing.text import WHITE_SPACE

# Written for both Python's and Go's engines.
_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DOMAIN = "[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
LABEL_VALUE = f"({_NAME})?"
LABEL_KEY = f"({DOMAIN}/)?{_NAME}"
EXTENDED_RESOURCE = f"{DOMAIN}/{_NAME}"
_LONGEST_DOMAIN = 253

GPU_VENDORS = ("nvidia", "amd")
DEFAULT_GPU = "nvidia.com/gpu"
VERTEX_ACCELERATOR = re.compile("(NVIDIA|TPU)_[A-Z0-9_]+")
RESOURCE_NAME_REMEDY = (
    "Use cpu, memory, ephemeral-storage, hugepages-2Mi or a full name such as nvidia.com/gpu"
)
_STANDARD_RESOURCE = re.compile("cpu|memory|ephemeral-storage|hugepages-[0-9]+([kMGT]|[KMGT]i)?")


def gpu_resource(vendor: str) -> str:
    """The resource name for a GPU vendor.

    >>> gpu_resource("AMD"), gpu_resource("gpu.intel.com/i915")
    ('amd.com/gpu', 'gpu.intel.com/i915')
    """
    name = vendor.strip(WHITE_SPACE)
    if name.lower() in GPU_VENDORS:
        return f"{name.lower()}.com/gpu"
    if not re.fullmatch(EXTENDED_RESOURCE, name):
        remedy = "Write nvidia, amd or a full resource name such as gpu.intel.com/i915"
        if VERTEX_ACCELERATOR.fullmatch(name):
            remedy = "Give Vertex AI's name to KFP 2's set_accelerator_type, and the count to gpu="
        raise ResourceError(f"{quote(vendor)} is not a GPU vendor", remedy, field="gpu vendor")
    return name


def device_resource(name: str) -> str:
    """Likewise, but any name other than a vendor's stays as it is, such as one of Vertex AI's."""
    return gpu_resource(name) if name.lower() in GPU_VENDORS else name


def is_label_key(key: str) -> bool:
    return len(key.partition("/")[0]) <= _LONGEST_DOMAIN and bool(re.fullmatch(LABEL_KEY, key))


def is_label_value(value: str) -> bool:
    return bool(re.fullmatch(LABEL_VALUE, value))


def is_extended_resource(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def resource_name_problem(name: str) -> str | None:
    """Why a container cannot ask for a resource of this name, if it cannot."""
    if "/" not in name:
        valid = bool(_STANDARD_RESOURCE.fullmatch(name))
    elif is_extended_resource(name):
        # Quotas put "requests." in front, and the result must be a name too.
        valid = not name.startswith("requests.") and is_label_key(f"requests.{name}")
    else:
        valid = is_label_key(name)
    return None if valid else f"{quote(name)} is not a resource name"
