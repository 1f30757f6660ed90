"""The two ways to an API server: a kubeconfig, and a pod's own service account.

Each has the server's `host`, its own `namespace`, and the `errors` that it raises when the
connection fails. `send` opens a request, and gives its status and its body as that arrives.
"""

from __future__ import annotations

import http.client
import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kfp_resources.errors import ResourceError, quote

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_CONNECT_SECONDS = 4
_PIECE = 2**16


class ServiceAccount:
    """Needs only the standard library."""

    errors: tuple[type[Exception], ...] = (OSError, http.client.HTTPException)

    def __init__(self) -> None:
        port = int(os.environ.get("KUBERNETES_SERVICE_PORT", 443))
        self._address = os.environ["KUBERNETES_SERVICE_HOST"], port
        self.host = "https://{}:{}".format(*self._address)
        self.namespace = (ACCOUNT / "namespace").read_text().strip()
        self._context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        # Many clusters' CAs fail the strict check of Python 3.13.
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    @staticmethod
    def is_mounted() -> bool:
        return "KUBERNETES_SERVICE_HOST" in os.environ and (ACCOUNT / "token").exists()

    @contextmanager
    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Iterator[tuple[int, Iterator[bytes]]]:
        token = (ACCOUNT / "token").read_text().strip()  # The kubelet renews it.
        server = http.client.HTTPSConnection(*self._address, timeout=timeout, context=self._context)
        with closing(server):
            server.request(method, path, body, headers | {"Authorization": f"Bearer {token}"})
            reply = server.getresponse()
            # Only read() notices a body that is cut short; only read1() passes on a stream at once.
            read = (lambda: reply.read1(_PIECE)) if reply.chunked else reply.read
            yield reply.status, iter(read, b"")


class Kubeconfig:
    """Uses the certificates and credentials that the `kubernetes` package loads."""

    def __init__(self, paths: str, context: str | None = None) -> None:
        try:
            # These are slow to import, and a pod has neither.
            from kubernetes.config import kube_config
            from urllib3.exceptions import HTTPError

            files = kube_config.KubeConfigMerger(paths).config
            if files is None:
                raise ResourceError(f"there is no kubeconfig at {paths}", "Point KUBECONFIG at one")
            context, self.namespace = _choose_context(files.value, context)
            self._client = kube_config.new_client_from_config(paths, context)
        except ResourceError:
            raise
        except Exception as error:  # The loader meets a malformed file with whatever Python raises.
            reason = " ".join(str(error).split()).rstrip(".")
            raise ResourceError(
                f"cannot use the kubeconfig {paths}: {reason}",
                "Check it with `kubectl config view`",
            ) from error
        self.host: str = self._client.configuration.host
        self.errors: tuple[type[Exception], ...] = (OSError, HTTPError)

    @contextmanager
    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Iterator[tuple[int, Iterator[bytes]]]:
        from urllib3 import Timeout

        credentials = self._client.configuration.auth_settings().values()
        reply = self._client.rest_client.pool_manager.urlopen(
            method,
            self.host.rstrip("/") + path,
            body=body,
            headers=headers | {each["key"]: each["value"] for each in credentials if each["value"]},
            timeout=Timeout(connect=_CONNECT_SECONDS, read=timeout),
            retries=False,
            preload_content=False,
        )
        with closing(reply):
            yield reply.status, reply.stream(_PIECE)


Transport = ServiceAccount | Kubeconfig


def _choose_context(config: dict[str, Any], wanted: str | None) -> tuple[str, str]:
    """The name of a kubeconfig's context, and its namespace."""
    contexts = {each["name"]: each["context"].value for each in config["contexts"]}
    chosen = wanted or config.get("current-context")
    if not chosen or chosen not in contexts:
        lack = f"context {quote(chosen)}" if chosen else "current context"
        remedy = f"Give --context one of {', '.join(contexts)}" if contexts else "Add one"
        raise ResourceError(f"the kubeconfig has no {lack}", remedy)
    return chosen, contexts[chosen].get("namespace") or "default"
