"""A busy API server, and answers that come from something else, through both transports."""

from __future__ import annotations

import shutil
import time
from email.utils import formatdate

import pytest

from kfp_resources.errors import ApiError
from kfp_resources.kube import api as kube_api
from kfp_resources.kube import connect, transports
from kfp_resources.kube.api import PODS
from tests.cluster import proxies

PAGE = {"Content-Type": "text/html"}, b"<html>Sign in</html>"


class Clock:
    """Time that passes at once, and remembers each sleep."""

    def __init__(self):
        self.sleeps = []
        self.sleep, self.time = self.sleeps.append, time.time

    def monotonic(self):
        return sum(self.sleeps)


@pytest.fixture
def sleeps(monkeypatch):
    monkeypatch.setattr(kube_api, "time", clock := Clock())
    return clock.sleeps


@pytest.fixture(params=["kubeconfig", "service account"])
def answers(request, api, monkeypatch, tmp_path):
    """The answers that the next requests get, before the API server's own."""
    answers = []
    with proxies.gateway(api, lambda _: answers and answers.pop(0)) as gateway:
        monkeypatch.setenv("HOME", str(tmp_path))
        if request.param == "kubeconfig":
            config = api.write_kubeconfig(
                server=f"https://127.0.0.1:{gateway.port}", token=api.token
            )
            monkeypatch.setenv("KUBECONFIG", str(config))
        else:
            (tmp_path / "token").write_text(api.token)
            (tmp_path / "namespace").write_text("default")
            shutil.copy(api.certificate, tmp_path / "ca.crt")
            monkeypatch.setattr(transports, "ACCOUNT", tmp_path)
            monkeypatch.delenv("KUBECONFIG", raising=False)
            monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(gateway.port))
        yield answers


def busy(retry_after=None, status=429):
    return status, {"Retry-After": retry_after} if retry_after else {}, b"Too many requests"


@pytest.mark.parametrize(
    ("first", "waits"),
    [([busy(3), busy(30, 503)], [3, 30]), ([busy(status=503), busy("soon")], [0.25])],
)
def test_a_busy_server_is_waited_for(answers, sleeps, first, waits):
    answers += first
    connected = connect()
    assert sleeps == waits

    answers += [busy(7), busy()]
    assert connected.items(PODS) == []
    assert sleeps == [*waits, 7, 0.5]


def test_retry_after_may_be_a_date(answers, sleeps):
    answers.append(busy(formatdate(time.time() + 40, usegmt=True)))

    connect()

    assert sleeps == [pytest.approx(35, abs=5)]


def test_a_wait_that_is_too_long_is_named(answers, sleeps):
    answers.append(busy(3600))

    with pytest.raises(ApiError, match="asks for a wait of 3600 s"):
        connect()

    assert sleeps == []


@pytest.mark.parametrize(
    "answer",
    [
        *((status, *PAGE) for status in (200, 302, 403, 404)),
        *((200, {}, body) for body in (b"", b"[]", b"\xff", b'{"error": "sign in"}')),
        (403, {}, b'{"message": ["no"], "details": "none"}'),
    ],
)
def test_an_answer_from_something_else_is_named(answers, sleeps, answer):
    connected = connect()
    answers += [answer] * 50

    for request in (
        connect,
        lambda: connected.items(PODS),
        lambda: connected.call("get", PODS, "a"),
    ):
        with pytest.raises(ApiError, match="does not answer like a Kubernetes API server"):
            request()
