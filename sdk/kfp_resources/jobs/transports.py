"""The two ways to an API server: a pod's service account, and a client from `kubernetes`."""

from __future__ import annotations

import http.client
import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kfp_resources.jobs.api import Api, Transport
from kfp_resources.sizing.errors import ResourceError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PIECE = 2**16


def connect_launcher() -> Api:
    """Connects as the pod's service account or, outside a pod, as the kubeconfig says."""
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if host and (_ACCOUNT / "token").exists() and "KUBECONFIG" not in os.environ:
        transport = _in_pod(host, int(os.environ.get("KUBERNETES_SERVICE_PORT", 443)))
        return Api(transport, (_ACCOUNT / "namespace").read_text().strip())
    try:
        from kubernetes import config

        context = config.list_kube_config_contexts()[1]["context"]
        return Api(
            from_client(config.new_client_from_config()), context.get("namespace", "default")
        )
    except Exception as error:  # It has no one type for a bad kubeconfig.
        raise ResourceError(
            f"there is no service account token, and no kubeconfig that can be used ({error})",
            "Let the pod mount its token",
        ) from None


def from_client(client: Any) -> Transport:
    """Uses a ``kubernetes.client.ApiClient``, with its certificates, proxy and credentials."""
    from urllib3.exceptions import HTTPError

    def send(
        method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, Iterator[bytes]]:
        settings = client.configuration
        credentials = {
            x["key"]: x["value"] for x in settings.auth_settings().values() if x["value"]
        }
        with _as_os_error(HTTPError):
            response = client.rest_client.pool_manager.urlopen(
                method,
                settings.host.rstrip("/") + path,
                body=body,
                headers=headers | credentials,
                timeout=timeout,
                retries=False,
                preload_content=False,
            )
        return response.status, _pieces(response.stream(_PIECE), response, HTTPError)

    return send


def _in_pod(host: str, port: int) -> Transport:
    context = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' CAs fail Python 3.13's check.

    def send(
        method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, Iterator[bytes]]:
        token = (_ACCOUNT / "token").read_text().strip()  # The kubelet renews it.
        connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=context)
        with _as_os_error(http.client.HTTPException):
            connection.request(method, path, body, headers | {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
        # Only read() notices a body that is cut short; only read1() passes on a stream at once.
        pieces = iter((lambda: response.read1(_PIECE)) if response.chunked else response.read, b"")
        return response.status, _pieces(pieces, connection, http.client.HTTPException)

    return send


def _pieces(pieces: Iterator[bytes], owner: Any, failure: type[Exception]) -> Iterator[bytes]:
    with closing(owner), _as_os_error(failure):
        yield from pieces


@contextmanager
def _as_os_error(failure: type[Exception]) -> Iterator[None]:
    try:
        yield
    except failure as error:
        raise OSError(str(error) or repr(error)) from None
