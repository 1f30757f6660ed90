"""Without TLS, a server gets from us what it gets from kubectl: no credentials."""

from __future__ import annotations

import json
import subprocess

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.kube import connect
from tests.cluster import proxies
from tests.cluster.harness.programs import installed, tool

PLUGIN = {
    "apiVersion": "client.authentication.k8s.io/v1",
    "command": "touch",
    "args": ["plugin-ran"],
    "interactiveMode": "Never",
}
USERS = [
    {"token": "made-up", "as": "someone"},
    {"tokenFile": "token"},
    {"username": "me", "password": "made-up"},
    {"exec": PLUGIN},
]


def ask_ourselves():
    with pytest.raises(ResourceError, match=r"no credentials, as it is not https.*https address"):
        connect()


def ask_kubectl():
    installed("node")
    command = [tool("node", "kubectl"), "get", "--raw", "/version"]
    subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)


@pytest.mark.parametrize("ask", [ask_ourselves, ask_kubectl])
@pytest.mark.parametrize("scheme", ["http://", "HTTP://", ""])
@pytest.mark.parametrize("user", USERS)
def test_no_credential_is_fetched_or_sent(ask, scheme, user, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    (tmp_path / "token").write_text("made-up")
    with proxies.serving(proxies.Gateway, interfere=lambda request: (401, {}, b"")) as server:
        cluster = {"server": f"{scheme}127.0.0.1:{server.port}", "insecure-skip-tls-verify": True}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "config").write_text(json.dumps(config))

        ask()

    sent = {(r.headers["Authorization"], r.headers["Impersonate-User"]) for r in server.seen}
    assert sent == {(None, user.get("as"))}
    assert not (tmp_path / "plugin-ran").exists()
