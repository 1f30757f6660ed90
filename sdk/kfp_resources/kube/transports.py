"""The two ways to an API server: a kubeconfig, and a pod's own service account.

Each has a `host` to name in messages, its own `namespace`, and the `errors` that it raises when
the connection fails. `send` opens a request.
"""

from __future__ import annotations

import http.client
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from kfp_resources.errors import ResourceError, Unreachable
from kfp_resources.kube.credentials import Credentials, impersonation, log_in
from kfp_resources.kube.kubeconfig import read_context
from kfp_resources.kube.routes import open_pool, proxy_for, trusting, with_scheme

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_CONNECT_SECONDS = 4
_PIECE = 2**16


class Reply(NamedTuple):
    """An answer, with its body as that arrives."""

    status: int
    headers: Mapping[str, str] | http.client.HTTPMessage
    pieces: Iterator[bytes]

    @property
    def is_web_page(self) -> bool:
        return "html" in self.headers.get("Content-Type", "")


class ServiceAccount:
    """Needs only the standard library."""

    errors: tuple[type[Exception], ...] = (OSError, http.client.HTTPException)

    def __init__(self) -> None:
        port = int(os.environ.get("KUBERNETES_SERVICE_PORT", 443))
        self._address = os.environ["KUBERNETES_SERVICE_HOST"], port
        self.host = "https://{}:{}".format(*self._address)
        self.namespace = (ACCOUNT / "namespace").read_text().strip()
        self._context = trusting((ACCOUNT / "ca.crt").read_bytes())

    @staticmethod
    def is_mounted() -> bool:
        return "KUBERNETES_SERVICE_HOST" in os.environ and (ACCOUNT / "token").exists()

    @contextmanager
    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Iterator[Reply]:
        token = (ACCOUNT / "token").read_text().strip()  # The kubelet renews it.
        server = http.client.HTTPSConnection(*self._address, timeout=timeout, context=self._context)
        with closing(server):
            server.request(method, path, body, headers | {"Authorization": f"Bearer {token}"})
            reply = server.getresponse()
            # Only read() notices a body that is cut short; only read1() passes on a stream at once.
            read = (lambda: reply.read1(_PIECE)) if reply.chunked else reply.read
            yield Reply(reply.status, reply.headers, iter(read, b""))


class Kubeconfig:
    """Reaches the cluster of a context as kubectl would. Threads may share one."""

    def __init__(self, paths: str, context: str | None = None) -> None:
        self._paths = paths
        self._lock = threading.Lock()
        with self._blaming_the_file():
            from urllib3.exceptions import HTTPError  # A pod may not have it.

            self._context = read_context(paths, context)
            cluster = self._context.cluster
            self._server = with_scheme(cluster["server"].strip()).rstrip("/")
            self._proxy = with_scheme(cluster.get("proxy-url") or proxy_for(self._server))
            self._acting_as = impersonation(self._context.user)
            self._credentials = log_in(self._context)
            self._pool = open_pool(cluster, self._proxy, self._credentials.certificate)
        route = f"{self._server} (through the proxy {self._proxy})" if self._proxy else self._server
        self.host = re.sub("//[^/ ]*@", "//", route)  # Without any password.
        self.namespace = self._context.namespace
        self.errors: tuple[type[Exception], ...] = (OSError, HTTPError, http.client.HTTPException)

    @contextmanager
    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Iterator[Reply]:
        from urllib3 import Timeout
        from urllib3.response import HTTPHeaderDict

        credentials = self._credentials
        if credentials.expiry <= time.time():
            credentials = self._renew(credentials)
        for is_last in (False, True):
            sent = HTTPHeaderDict([*headers.items(), *self._acting_as])
            if credentials.authorization:
                sent["Authorization"] = credentials.authorization
            reply = self._pool.urlopen(
                method,
                self._server + path,
                body=body,
                headers=sent,
                timeout=Timeout(connect=_CONNECT_SECONDS, read=timeout),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with closing(reply):
                # A plugin's token can be withdrawn before it expires.
                refused = credentials if reply.status == 401 and not is_last else None
                if not refused or (credentials := self._renew(refused)) == refused:
                    yield Reply(reply.status, reply.headers, reply.stream(_PIECE))
                    return

    def _renew(self, old: Credentials) -> Credentials:
        with self._lock, self._blaming_the_file():
            if self._credentials is old:  # Otherwise another thread has just done it.
                new = log_in(self._context)
                if new.certificate != old.certificate:
                    self._pool = open_pool(self._context.cluster, self._proxy, new.certificate)
                self._credentials = new
            return self._credentials

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ResourceError:
            raise
        except Exception as error:  # A malformed file is met with whatever Python raises.
            reason = " ".join(str(error).split()).rstrip(".")
            raise Unreachable(
                f"cannot use the kubeconfig {self._paths}: {reason}",
                "Check it with `kubectl config view`",
            ) from error


Transport = ServiceAccount | Kubeconfig
