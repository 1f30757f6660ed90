"""Packages on disk: YAML that Argo and KFP read as we do, alone or in an archive."""

from __future__ import annotations

import datetime
import gc
import gzip
import io
import os
import re
import shutil
import tarfile
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import (
    MAX_BYTES,
    MAYBE_NOT_TEXT,
    Unquoted,
    decode,
    read_bytes,
    within_limit,
)

_MEMBER = "pipeline.yaml"
_YAML = (".yaml", ".yml")
_TAR = (".tar.gz", ".tgz")
SUFFIXES = (*_YAML, ".zip", *_TAR)
JSON = ".json"  # Only KFP 2 writes it.
_DRAFT = ".kfp-resources-%s.tmp"
_DRAFT_SECONDS = 3600  # One that is older has no writer.

# What Go takes for a number or a boolean, once it has dropped the underscores.
_GO_SCALAR = re.compile(
    r"[-+]?((\.[0-9]+|[0-9]+\.?[0-9]*)(e[-+]?[0-9]+)?|0o[0-7]+|0x[0-9a-f]+|0b[01]+)|y|n",
    re.IGNORECASE,
)
# The types of scalar that need no tag.
_SCALARS = (type(None), bool, int, float, datetime.date, datetime.datetime)
_START_MAPPING = yaml.MappingStartEvent(None, None, implicit=True, flow_style=False)
_START_LIST = yaml.SequenceStartEvent(None, None, implicit=True, flow_style=False)
_END_MAPPING = yaml.MappingEndEvent()
_END_LIST = yaml.SequenceEndEvent()


def dump_yaml(data: object) -> str:
    """YAML with no aliases, in which every string stays a string for Go's reader too.

    >>> print(dump_yaml({"a": "1e9", "b": Unquoted("1e9"), "c": 1e-05}), end="")
    a: '1e9'
    b: 1e9
    c: 1.0e-05
    """
    text = io.StringIO()
    # Events go straight to libyaml. PyYAML's tree of nodes would take most of the time.
    emit: Any = yaml.CSafeDumper(text, width=2**30, allow_unicode=True).emit
    text_event = lru_cache(maxsize=None, typed=True)(_text_event)

    def write(value: object) -> None:
        if isinstance(value, str):
            emit(text_event(value))
        elif isinstance(value, dict):
            emit(_START_MAPPING)
            for key, item in value.items():
                write(key)
                write(item)
            emit(_END_MAPPING)
        elif isinstance(value, list | tuple):
            emit(_START_LIST)
            for item in value:
                write(item)
            emit(_END_LIST)
        else:
            emit(_scalar_event(value))

    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    write(data)
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())
    return text.getvalue()


def _text_event(text: str) -> yaml.ScalarEvent:
    style = None  # libyaml adds the quotes that YAML's syntax needs.
    if "\n" in text:
        style = "|"
    elif MAYBE_NOT_TEXT.fullmatch(text) and not isinstance(text, Unquoted):
        style = "'"
    # libyaml takes no subclass of str, and str() would give an Enum's name.
    return yaml.ScalarEvent(None, None, (True, True), str.__str__(text), style=style)


def _scalar_event(value: object) -> yaml.ScalarEvent:
    if type(value) not in _SCALARS:
        raise ResourceError(f"{quote(value)} cannot be written as YAML", "Pass text or a number")
    spelling = yaml.representer.SafeRepresenter().represent_data(value).value
    return yaml.ScalarEvent(None, None, (True, True), spelling)


def is_misread_by_go(text: str) -> bool:
    """Whether PyYAML writes a string without quotes although Go reads a number or a boolean."""
    if not _GO_SCALAR.fullmatch(text.replace("_", "") if text[:1] != "_" else text):
        return False
    return isinstance(yaml.safe_load(text), str)


def write_whole(data: bytes, path: str | os.PathLike[str]) -> None:
    """Writes a file whole or not at all. A pipe or a device is written to, and stays what it is."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)
        else:
            _replace(target.resolve(), data)
    except OSError as error:
        raise ResourceError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _replace(target: Path, data: bytes) -> None:
    for left in target.parent.glob(_DRAFT % "*"):  # By a writer that was killed.
        with suppress(OSError):
            if left.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                left.unlink()
    draft = target.with_name(_DRAFT % uuid.uuid4().hex)
    try:
        with draft.open("xb") as file:
            if target.is_file():  # First, so that a draft is no more public than its file.
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file)  # Else a power cut could leave the file empty.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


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


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector. Nearly all of a package or a plan lives until it is done."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
