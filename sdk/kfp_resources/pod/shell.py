"""A shell for a container: the signs that its image has one, and how to bring one if not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

NAME = "kfp-resources-shell"  # Of the init container that brings it, and of its volume.
IMAGE = "busybox:1.36-musl"  # The default variant needs its own C library.
BROUGHT = f"/{NAME}/sh"

_PROGRAMS = ("sh", "date", "env", "sleep", "tr")
_NOBODY = 65534
# Shells, the tools that come only with one, and programs that are installed with one's help.
_COMES_WITH_SH = re.compile(
    r"(/usr)?(/bin/)?(sh|bash|dash|ash|cat|cp|echo|false|ls|printenv|printf|sleep|timeout|true)"
    r"|conda|deepspeed|mpirun|Rscript|torchrun|.*\.sh"
)
_IMAGES_WITH_SH = re.compile(
    r"((docker\.io/)?|.*\blibrary/)(almalinux|alpine|amazonlinux|busybox|centos|debian|fedora"
    r"|eclipse-temurin|golang|node|python|r-base|rockylinux|spark|ubuntu)"
    r"|(docker\.io/|quay\.io/)?(condaforge|continuumio|huggingface|jupyter|pytorch|rayproject"
    r"|rocker|rocm|tensorflow)/.*"
    r"|(docker\.io/|nvcr\.io/)?nvidia/(cuda|jax|nemo|pytorch|tensorflow)"
    r"|gcr\.io/deeplearning-platform-release/.*"
)

Json = dict[str, Any]


def is_in_image(image: str, command: Sequence[object]) -> bool:
    """Whether a container shows a sign of having ``sh``. Python is none, as distroless has it.

    >>> is_in_image("python:3.12", ["python"]), is_in_image("gcr.io/distroless/python3", ["python"])
    (True, False)
    """
    repository = re.sub("(:[^/]*)?(@.*)?$", "", image)
    if command and _COMES_WITH_SH.fullmatch(str(command[0])):
        return True
    return bool(_IMAGES_WITH_SH.fullmatch(repository)) and "distroless" not in image


def own(container: Json) -> str:
    """What starts the image's own shell, which a PATH of the step's may leave out."""
    sets_path = any(each["name"] == "PATH" for each in container.get("env") or ())
    return "/bin/sh" if sets_path else "sh"


def bring(pod: Json, container: Json, image: str = IMAGE) -> str:
    """Has an init container copy in a static shell, unless one does. Returns its path.

    Args:
        pod: A PodSpec, or one of Argo's templates.
    """
    if any(each.get("name") == NAME for each in pod.get("initContainers") or ()):
        return BROUGHT
    mount = {"name": NAME, "mountPath": f"/{NAME}"}
    sizes = {"cpu": "100m", "memory": "32Mi"}  # A quota refuses a container that has none.
    init_container = {
        "name": NAME,
        "image": image,
        "command": ["cp", *(f"/bin/{each}" for each in _PROGRAMS), mount["mountPath"]],
        "resources": {"limits": sizes, "requests": dict(sizes)},
        # As the restricted Pod Security Standard asks.
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [mount],
    }
    pod.setdefault("initContainers", []).append(init_container)
    pod.setdefault("volumes", []).append({"name": NAME, "emptyDir": {}})
    container.setdefault("volumeMounts", []).append(dict(mount))
    return BROUGHT


def take_back(pod: Json, container: Json) -> None:
    """The reverse of `bring`."""
    for owner, key in ((pod, "initContainers"), (pod, "volumes"), (container, "volumeMounts")):
        if present := owner.get(key):
            owner[key] = [each for each in present if each.get("name") != NAME]
            if not owner[key]:
                del owner[key]


def prelude(sh: str) -> str:
    """What a script starts with, to find the programs that were brought with its shell."""
    return f"PATH=/{NAME}:$PATH;" if sh == BROUGHT else ""
