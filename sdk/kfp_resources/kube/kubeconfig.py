"""Reads kubeconfig files by kubectl's rules, and logs in as the user of a context.

The `kubernetes` package has a reader too, but it merges files differently in each release, and
drops settings such as ``proxy-url`` and ``as`` without a word.
"""

from __future__ import annotations

import base64
import json
import math
import os
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote as percent_encode

from kfp_resources.errors import ResourceError, Unreachable, printable, quote

Settings = dict[str, Any]

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

_PLUGIN_SECONDS = 120
_EXPIRY_MARGIN = 10
_CLUSTER_FACTS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")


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


class Credentials(NamedTuple):
    """What proves who a request is from.

    Attributes:
        authorization: The header of that name.
        certificate: A client certificate and its key, as PEM.
        expiry: When to get them again, in seconds since the epoch.
    """

    authorization: str = ""
    certificate: bytes = b""
    expiry: float = math.inf


def log_in(context: Context) -> Credentials:
    """Gets the credentials of a context's user, from the source that kubectl would prefer."""
    user = context.user
    pair = [pem(user, "client-certificate"), pem(user, "client-key")]
    certificate = b"\n".join(pair) if pair[0] else b""
    if user.get("tokenFile"):  # Whatever writes it may renew it at any time.
        token = Path(user["tokenFile"]).read_text()
        return Credentials(_bearer(token), certificate, expiry=0)
    if user.get("token"):
        return Credentials(_bearer(user["token"]), certificate)
    if user.get("username"):
        login = f"{user['username']}:{user.get('password', '')}"
        return Credentials(f"Basic {base64.b64encode(login.encode()).decode()}", certificate)
    if user.get("auth-provider"):
        return Credentials(_from_provider(context), certificate)
    if user.get("exec") and not certificate:
        return _from_plugin(user["exec"], context.cluster)
    return Credentials(certificate=certificate)


def impersonation(user: Settings) -> list[tuple[str, str]]:
    """The headers for a user who acts as another."""
    values = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups")}
    for key, extra in (user.get("as-user-extra") or {}).items():
        values[f"Extra-{percent_encode(key, safe='')}"] = extra
    headers = []
    for key, given in values.items():
        for value in filter(None, given or []):
            as_utf8 = str(value).encode().decode("latin-1")  # http.client sends Latin-1.
            headers.append((f"Impersonate-{key}", as_utf8))
    return headers


def _bearer(token: object) -> str:
    text = str(token).strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("its token is empty, or has a line break or a character that is not ASCII")
    return f"Bearer {text}"


def _from_provider(context: Context) -> str:
    """The `kubernetes` package renews an OIDC token, and saves the new one as kubectl does."""
    from kubernetes import client, config

    loaded = client.Configuration()
    config.load_kube_config(os.pathsep.join(context.files), context.name, loaded)
    if not loaded.api_key:
        raise ValueError(f"its auth-provider {context.user['auth-provider']['name']} gave no token")
    return str(next(iter(loaded.api_key.values())))


def _from_plugin(plugin: Settings, cluster: Settings) -> Credentials:
    try:
        output = _run(plugin, cluster)
    except OSError as error:
        hint = plugin.get("installHint") or "Install it, or correct its path in the kubeconfig"
        raise _plugin_error(plugin, f"cannot be run: {error.strerror}", hint) from None
    except subprocess.SubprocessError as error:
        status = getattr(error, "returncode", None)
        problem = f"failed with status {status}" if status else f"took over {_PLUGIN_SECONDS} s"
        if said := (getattr(error, "stderr", None) or b"").decode(errors="replace").strip():
            problem += f": {said[-500:]}"
        raise _plugin_error(plugin, problem, "Log in again") from None
    try:
        return _from_exec_credential(json.loads(output)["status"])
    except (ValueError, LookupError, TypeError, AttributeError):  # The output may hold a secret.
        problem = "did not print an ExecCredential with a token or a certificate"
        raise _plugin_error(plugin, problem, "Run it by hand to see what it prints") from None


def _from_exec_credential(status: Settings) -> Credentials:
    expiry = math.inf
    if stamp := status.get("expirationTimestamp"):
        # Python 3.10 reads neither a Z nor nanoseconds.
        zone = stamp[19:].lstrip(".0123456789").replace("Z", "+00:00")
        expiry = datetime.fromisoformat(stamp[:19] + zone).timestamp() - _EXPIRY_MARGIN
    if not status.get("clientCertificateData"):
        return Credentials(_bearer(status["token"]), expiry=expiry)
    pair = f"{status['clientCertificateData']}\n{status['clientKeyData']}".encode()
    return Credentials(_bearer(status["token"]) if status.get("token") else "", pair, expiry)


def _run(plugin: Settings, cluster: Settings) -> bytes:
    """On a terminal the plugin may ask for a password, and shows its own errors."""
    is_interactive = os.isatty(0) and os.isatty(2) and plugin.get("interactiveMode") != "Never"
    spec: Settings = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        facts = spec["cluster"] = {key: cluster[key] for key in _CLUSTER_FACTS if key in cluster}
        if authority := pem(cluster, "certificate-authority"):
            facts["certificate-authority-data"] = base64.b64encode(authority).decode()
        for each in cluster.get("extensions") or []:
            if each["name"] == "client.authentication.k8s.io/exec":
                facts["config"] = each["extension"]
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    added = {each["name"]: str(each["value"]) for each in plugin.get("env") or []}
    return subprocess.run(
        [plugin["command"], *map(str, plugin.get("args") or [])],
        env=os.environ | added | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=None if is_interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if is_interactive else subprocess.PIPE,
        timeout=None if is_interactive else _PLUGIN_SECONDS,
        check=True,
    ).stdout


def _plugin_error(plugin: Settings, problem: str, remedy: str) -> Unreachable:
    problem, remedy = (printable(" ".join(each.split()).rstrip(".")) for each in (problem, remedy))
    error = Unreachable(f"the kubeconfig's login plugin {plugin['command']} {problem}", remedy)
    error.status = 401  # Trying again would not help.
    return error
