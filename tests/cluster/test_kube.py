"""The Kubernetes client, against a real API server."""

from __future__ import annotations

import json
import shutil
import socket
import time
from pathlib import Path

import pytest

from kfp_resources import kube
from kfp_resources.errors import ApiError, Forbidden, ResourceError
from kfp_resources.kube import connect, transports
from kfp_resources.kube.api import PODS, Resource

NAMESPACES = Resource("v1", "Namespace", "namespaces", is_namespaced=False)


@pytest.fixture
def use(monkeypatch):
    return lambda *paths: monkeypatch.setenv("KUBECONFIG", ":".join(map(str, paths)))


def test_the_namespace_is_the_contexts_unless_given(api, use):
    use("/absent", api.write_kubeconfig(server=api.server, token=api.token, namespace="team"))

    assert (connect().namespace, connect("test", "other").namespace) == ("team", "other")
    assert connect().call("get", NAMESPACES, "default")["kind"] == "Namespace"


def test_in_a_pod_it_is_the_service_account(api, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(api.token)
    (tmp_path / "namespace").write_text("pods-own")
    shutil.copy(api.certificate, tmp_path / "ca.crt")
    monkeypatch.setattr(transports, "ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", api.server.rpartition(":")[2])

    connected = connect()

    assert connected.namespace == "pods-own"
    assert connected.items(NAMESPACES)


def test_a_named_context_needs_no_current_one(api, use, tmp_path):
    config = json.loads(api.kubeconfig.read_text())
    del config["current-context"]
    (tmp_path / "config").write_text(json.dumps(config))
    use(tmp_path / "config")

    assert connect("test").items(NAMESPACES)


def test_a_list_has_every_page(api, use, monkeypatch):
    use(api.kubeconfig)
    monkeypatch.setattr("kfp_resources.kube.api._PAGE", 1)

    names = {each["metadata"]["name"] for each in connect().items(NAMESPACES)}

    assert {"default", "kube-public", "kube-system"} <= names


def test_discovery(api, use):
    use(api.kubeconfig)
    core = connect().discover("v1")

    assert (core["Pod"], core["Namespace"]) == (PODS, NAMESPACES)
    assert connect().discover("batch/v1")["Job"].plural == "jobs"
    assert connect().discover("example.com/v9") == {}


@pytest.mark.parametrize(("verb", "kind"), [("get", Forbidden), ("create", ApiError)])
def test_a_missing_permission_is_told_from_a_refusal_by_admission(api, use, verb, kind):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]
    use(api.kubeconfig_for(api.namespace(), rules))
    spec = {"serviceAccountName": "absent", "containers": [{"name": "main", "image": "app:1"}]}

    with pytest.raises(ApiError) as raised:
        connect().call("create", PODS, body=PODS.manifest({"name": "probe"}) | {"spec": spec})

    assert (type(raised.value), raised.value.status) == (kind, 403)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "there is no kubeconfig at"),
        ("", "has no current context"),
        ("a: [", "cannot use the kubeconfig"),
        ("- a list", "cannot use the kubeconfig"),
        ("kind: Config", "has no current context"),
    ],
)
def test_a_bad_kubeconfig_gets_one_line(use, tmp_path: Path, content, problem):
    if content is not None:
        (tmp_path / "config").write_text(content)
    use(tmp_path / "config")

    with pytest.raises(ResourceError, match=problem) as raised:
        connect()

    assert "\n" not in str(raised.value)


def test_wrong_names_and_credentials(api, use):
    use(api.write_kubeconfig(server=api.server, token="expired"))

    with pytest.raises(ResourceError, match=r"no context 'prod'\. Give --context one of test"):
        connect("prod")
    with pytest.raises(ResourceError, match="'a/b' is not the name of a namespace"):
        connect(namespace="a/b")
    with pytest.raises(ResourceError, match="refuses your credentials"):
        connect()


def test_an_untrusted_certificate(api, use, tmp_path: Path):
    config = json.loads(api.kubeconfig.read_text())
    del config["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "config").write_text(json.dumps(config))
    use(tmp_path / "config")

    with pytest.raises(ResourceError, match=r"cannot reach .*: self.signed certificate\. "):
        connect()


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "timed out")])
def test_an_unreachable_server_fails_in_seconds(api, use, listens, cause):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"https://127.0.0.1:{silent.getsockname()[1]}"
        use(api.write_kubeconfig(server=address, token="unused"))
        started = time.monotonic()

        with pytest.raises(ResourceError, match=f"cannot reach .*{address}: .*{cause}") as raised:
            connect()

    assert time.monotonic() - started < 2 * kube.FIRST_REPLY_SECONDS
    assert len(str(raised.value)) < 200
