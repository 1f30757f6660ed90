"""Pipeline packages on disk: .yaml, .zip and .tar.gz."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
import zipfile
import zlib
from pathlib import Path

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import MAX_BYTES, decode, read_bytes, within_limit
from kfp_resources.files.writing import write_whole

_MEMBER = "pipeline.yaml"
_YAML = (".yaml", ".yml")
_TAR = (".tar.gz", ".tgz")
SUFFIXES = (*_YAML, ".zip", *_TAR)
JSON = ".json"  # Only KFP 2 writes it.


def check_suffix(path: str | os.PathLike[str], *also: str) -> None:
    suffixes = (*SUFFIXES, *also)
    if not os.fspath(path).endswith(suffixes):
        raise ResourceError(
            f"{os.fspath(path)} is not a name for a package", f"End it with {', '.join(suffixes)}"
        )


def write_package(content: bytes, path: str | os.PathLike[str], *also: str) -> None:
    """Writes a package whole or not at all. The same content always gives the same bytes."""
    check_suffix(path, *also)
    write_whole(_pack(content, os.fspath(path)), path)


def read_package(path: Path) -> str:
    """The YAML in a package. Its format is told by its content, not by its name."""
    data = read_bytes(path)
    try:
        if data.startswith(b"PK"):
            data = _from_zip(data, path)
        elif data.startswith(b"\x1f\x8b"):
            data = _from_tar(data, path)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, OSError, EOFError, RuntimeError) as e:
        reason = str(e).splitlines()[0].rstrip(":")
        raise ResourceError(f"{path} cannot be unpacked: {reason}", "Compile it again") from None
    return decode(data, str(path))


def _pack(data: bytes, name: str) -> bytes:
    if name.endswith((*_YAML, JSON)):
        return data
    buffer = io.BytesIO()
    if name.endswith(_TAR):
        member = tarfile.TarInfo(_MEMBER)
        member.size = len(data)
        with (
            gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as tar,
        ):
            tar.addfile(member, io.BytesIO(data))
    else:
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MEMBER), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _from_zip(data: bytes, path: Path) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        member = archive.getinfo(_choose(archive.namelist(), path))
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ResourceError(f"{path} uses a compression that KFP cannot read", "Use deflate")
        with archive.open(member) as file:
            return within_limit(file.read(MAX_BYTES + 1), f"{path}, unpacked,")


def _from_tar(data: bytes, path: Path) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as compressed:
        unpacked = within_limit(compressed.read(MAX_BYTES + 1), f"{path}, unpacked,")
    with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as tar:
        files = [member.name for member in tar if member.isfile()]
        file = tar.extractfile(_choose(files, path))
        return within_limit(file.read(MAX_BYTES + 1) if file else b"", f"{path}, unpacked,")


def _choose(names: list[str], path: Path) -> str:
    # macOS adds a "._name" twin for each file that it packs.
    found = [n for n in names if n.endswith(_YAML) and not Path(n).name.startswith("._")]
    found = [name for name in found if Path(name).name == _MEMBER] or found
    if len(found) != 1:
        raise ResourceError(f"{path} holds {len(found)} YAML files", f"It needs one, {_MEMBER}")
    return found[0]
