"""Writes files whole, and YAML that Go's reader, and so Argo and KFP, reads as Python's does."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import yaml

from kfp_resources.errors import ResourceError, quote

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
