"""Reads kubeconfig files by kubectl's rules.

The `kubernetes` package has a reader too, but it merges files differently in each release, and
drops settings such as ``proxy-url`` and ``as`` without a word.
"""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError, quote

Settings = dict[str, Any]

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Context(NamedTuple):
    """One context of a kubeconfig. Paths in `cluster` and `user` are absolute.

    Attributes:
        files: The files that were merged.
    """

    name: str
    namespace: str
    cluster: Settings
    user: Settings
    files: list[str]


def read_context(paths: str, name: str | None) -> Context:
    """Merges the files of a KUBECONFIG, in which the first to give a name or a value wins."""
    import yaml  # A pod may not have it.

    found = [Path(os.path.expanduser(each)) for each in paths.split(os.pathsep) if each]  # noqa: PTH111
    found = [path for path in found if path.exists()]
    if not found:
        raise ResourceError(f"there is no kubeconfig at {paths}", "Point KUBECONFIG at one")
    merged: dict[str, Settings] = {"context": {}, "cluster": {}, "user": {}}
    files = []
    for path in found:
        with path.open("rb") as file:
            config = next(yaml.load_all(file, yaml.CSafeLoader), None)
        if not config:
            continue
        if not isinstance(config, dict):
            raise ValueError(f"{path.name} is not a mapping of clusters, users and contexts")
        files.append(str(path))
        name = name or config.get("current-context")
        for kind, entries in merged.items():
            for entry in config.get(f"{kind}s") or []:
                settings = _with_absolute_paths(entry.get(kind) or {}, path.absolute().parent)
                entries.setdefault(entry.get("name"), settings)
    contexts = merged["context"]
    if not name or name not in contexts:
        lack = f"context {quote(name)}" if name else "current context"
        known = ", ".join(map(str, contexts))
        remedy = f"Give --context one of {known}" if known else f"Add one to {paths}"
        raise ResourceError(f"the kubeconfig has no {lack}", remedy)
    context = contexts[name]
    cluster = merged["cluster"].get(context.get("cluster"), {})
    if not cluster.get("server"):
        raise ValueError(f"it has no server for the cluster {quote(context.get('cluster'))}")
    user = merged["user"].get(context.get("user"), {})
    return Context(name, str(context.get("namespace") or "default"), cluster, user, files)


def pem(settings: Settings, key: str) -> bytes:
    """A certificate or key that is given in place or as a file; empty if it is neither."""
    if data := settings.get(f"{key}-data"):
        try:
            return base64.b64decode(data)
        except ValueError:
            raise ValueError(f"its {key}-data is not base64") from None
    return Path(settings[key]).read_bytes() if settings.get(key) else b""


def _with_absolute_paths(settings: Settings, folder: Path) -> Settings:
    settings = settings | {key: str(folder / settings[key]) for key in _FILES if settings.get(key)}
    plugin = settings.get("exec") or {}
    if {"/", os.sep} & set(plugin.get("command") or ""):  # A bare name is looked for on PATH.
        settings["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return settings
