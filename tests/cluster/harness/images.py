"""Container images made from programs on this machine, under the names that pipelines use.

An image holds only small programs and links. Whatever is large, such as Python, lies in folders
that the node mounts read-only in every container, so an image is imported in a moment.
"""

from __future__ import annotations

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kfp_resources.pod import shell
from tests.cluster.harness.programs import CONTROLLERS_VARIABLE, folder_in, installed

PAUSE = "pause.invalid/pause:test"
BUSYBOX = "busybox:1.36"
PYTHON = "python:3.11-slim"
TORCH = "torch.invalid/torch:test"
PYTHON_NAMES = (PYTHON, "python:3.12-slim", "python:3.9", "python:3.7")

_PATH = "/usr/local/bin:/usr/bin:/bin"
_C_LIBRARIES = (
    *("libc.so.6", "libdl.so.2", "libm.so.6", "libmvec.so.1", "libpthread.so.0"),
    *("libresolv.so.2", "librt.so.1", "libutil.so.1"),
)


@dataclass(frozen=True)
class Link:
    """A symbolic link in an image."""

    target: str


Files = Mapping[str, Path | str | Link]


@dataclass(frozen=True)
class Image:
    """An image on top of busybox and the C library.

    Attributes:
        files: For each path, a file to copy, the text of a file or a link. All are executable.
        env: The environment, to which PATH is added.
        command: What a container runs if its pod names nothing.
        user: Whom a container runs as if its pod names nobody.
    """

    files: Files = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    command: Sequence[str] = ("sh",)
    user: int = 0

    def with_files(self, files: Files) -> Image:
        """Returns this image with more files."""
        return replace(self, files={**self.files, **files})


def shared_folders() -> dict[str, Path]:
    """Returns the folders that every container sees, by where it sees them."""
    folders = {f"/opt/{group}": installed(group) for group in ("python", "torch", "node")}
    if controllers := folder_in(CONTROLLERS_VARIABLE):
        folders["/opt/controllers"] = controllers
    return folders


def python_image(environment: str = "python") -> Image:
    """Returns an image with bash, and the Python of one of tools.mk's environments."""
    interpreter = Link(f"/opt/{environment}/bin/python3")
    return Image(
        files={
            "/bin/bash": installed("debian") / "bin/bash-static",
            "/usr/local/bin/python": interpreter,
            "/usr/local/bin/python3": interpreter,
        },
        env={"LANG": "C.UTF-8"},
        command=["python3"],
    )


def image_without_sh() -> Image:
    """Returns an image with Python, and none of the programs that the recorder starts."""
    hidden = {f"/bin/.wh.{name}": "" for name in ("sh", "date", "env", "sleep", "tr")}
    return python_image().with_files(hidden | {"/usr/bin/.wh.env": ""})


def torch_image() -> Image:
    """Returns an image with PyTorch for the CPU."""
    # The environment's own torchrun names its interpreter by a path on the host.
    torchrun = '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n'
    return python_image("torch").with_files({"/usr/local/bin/torchrun": torchrun})


def stock_images() -> list[tuple[Image, Sequence[str]]]:
    """Returns the images that every node starts with, and their names."""
    return [
        (Image(command=["sleep", "2147483647"]), [PAUSE]),
        (Image(), [BUSYBOX, shell.IMAGE]),
        (python_image(), PYTHON_NAMES),
        (torch_image(), [TORCH, "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"]),
    ]


def write_archive(path: Path, images: Sequence[tuple[Image, Sequence[str]]]) -> None:
    """Writes images and their names in the format of `docker save`."""
    blobs: dict[str, bytes] = {}

    def store(blob: bytes) -> str:
        digest = hashlib.sha256(blob).hexdigest()
        blobs[digest] = blob
        return digest

    base = store(_tar(_base_files()))
    index = []
    for image, names in images:
        layers = [base, store(_tar(image.files))] if image.files else [base]
        config = store(json.dumps(_config(image, layers)).encode())
        index.append({"Config": config, "Layers": layers, "RepoTags": list(names)})
    path.write_bytes(_tar({**blobs, "manifest.json": json.dumps(index)}))


def _config(image: Image, layers: Sequence[str]) -> dict[str, object]:
    env = {"PATH": _PATH, **image.env}
    return {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {
            "Env": [f"{key}={value}" for key, value in env.items()],
            "Cmd": image.command,
            "User": str(image.user),
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]},
    }


def _base_files() -> Files:
    busybox = installed("debian") / "bin/busybox"
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    # conda-forge's programs bring every library with them but the system's C library.
    needed = subprocess.check_output(["ldd", "/bin/sh"], text=True).split()
    paths = [Path(word) for word in needed if word.startswith("/")]
    folder = next(path.parent for path in paths if path.name == "libc.so.6")
    libraries = [*paths, *(folder / name for name in _C_LIBRARIES)]
    return {
        **{f"/bin/{applet}": Link("busybox") for applet in applets},
        **{str(library): library for library in libraries if library.exists()},
        "/bin/busybox": busybox,
        "/usr/bin/env": Link("/bin/busybox"),
        "/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
        "/etc/group": "root:x:0:\n",
        "/etc/nsswitch.conf": "hosts: files dns\n",
        "/root/.keep": "",
        "/tmp/.keep": "",
    }


def _tar(files: Mapping[str, Path | str | Link | bytes]) -> bytes:
    folders = {str(parent) for name in files for parent in Path(name).parents} - {"/", "."}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted([*folders, *files]):
            entry, data = _entry(name, files.get(name))
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _entry(name: str, content: Path | str | Link | bytes | None) -> tuple[tarfile.TarInfo, bytes]:
    entry, data = tarfile.TarInfo(name.lstrip("/")), b""
    match content:
        case None:
            entry.type = tarfile.DIRTYPE
        case Link(target):
            entry.type, entry.linkname = tarfile.SYMTYPE, target
        case Path():
            data = content.read_bytes()
        case str():
            data = content.encode()
        case bytes():
            data = content
    entry.mode = 0o1777 if name == "/tmp" else 0o755
    entry.size = len(data)
    return entry, data
