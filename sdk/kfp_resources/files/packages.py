"""Writes files whole, and YAML that Go's reader, and so Argo and KFP, reads as Python's does."""

from __future__ import annotations

import gzip
import io
import os
import re
import shutil
import tarfile
import uuid
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import yaml

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import MAX_BYTES, decode, read_bytes, within_limit

# What Python's or Go's YAML reader may take for a number, a date, a boolean or nothing.
_NOT_TEXT = re.compile(
    r"[-+]?([._]*[0-9][-+0-9a-fA-FoOxX_.:]*|\.(inf|nan))|[0-9]{4}-[0-9]+-[0-9].*"
    r"|y|n|yes|no|on|off|true|false|null|~|<<|=|",
    re.IGNORECASE,
)
_GO_SCALAR = re.compile(
    r"[-+]?((\.[0-9]+|[0-9]+\.?[0-9]*)(e[-+]?[0-9]+)?|0o[0-7]+|0x[0-9a-f]+|0b[01]+)|y|n",
    re.IGNORECASE,
)
_TEXT = "tag:yaml.org,2002:str"


class _Dumper(yaml.CSafeDumper):
    """Nearly all of a workflow is mappings of text, so those take the shortest way through."""

    def represent_data(self, data: object) -> yaml.Node:
        if isinstance(data, str):
            return yaml.ScalarNode(_TEXT, str.__str__(data), None, None, _style(data))
        if isinstance(data, dict):
            pairs = [(self.represent_data(k), self.represent_data(v)) for k, v in data.items()]
            return yaml.MappingNode(self.DEFAULT_MAPPING_TAG, pairs)
        return super().represent_data(data)

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        return _tag_of(value, implicit[0]) if kind is yaml.ScalarNode else _COLLECTIONS[kind]

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_undefined(self, data: object) -> NoReturn:
        raise ResourceError(f"{quote(data)} cannot be written as YAML", "Pass text or a number")


_Dumper.add_multi_representer(object, _Dumper.represent_undefined)
_COLLECTIONS: dict[type, str] = {
    yaml.MappingNode: _Dumper.DEFAULT_MAPPING_TAG,
    yaml.SequenceNode: _Dumper.DEFAULT_SEQUENCE_TAG,
}


@lru_cache(maxsize=4096)
def _tag_of(text: str, is_plain: bool) -> str:
    resolver: Any = yaml.resolver.Resolver()
    return str(resolver.resolve(yaml.ScalarNode, text, (is_plain, not is_plain)))


@lru_cache(maxsize=4096)
def _style(text: str) -> str | None:
    return "|" if "\n" in text else "'" if _NOT_TEXT.fullmatch(text) else None


def dump_yaml(data: object) -> str:
    """YAML with no aliases, in which every string stays a string for Go's reader too."""
    return yaml.dump(data, Dumper=_Dumper, width=2**30, allow_unicode=True, sort_keys=False)


def is_misread_by_go(text: str) -> bool:
    """Whether PyYAML writes a string without quotes although Go reads a number or a boolean."""
    if not _GO_SCALAR.fullmatch(text.replace("_", "") if text[:1] != "_" else text):
        return False
    return isinstance(yaml.safe_load(text), str)


def write_whole(data: bytes, path: str | os.PathLike[str]) -> None:
    """Writes a file whole or not at all."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(data)
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise ResourceError(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()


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
