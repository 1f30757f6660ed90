"""The two ways to an API server: a pod's own service account, and a kubeconfig.

Each has a `host` to name in messages, its own `namespace`, and the `errors` that it raises when
the connection fails. `send` opens a request. Proxies and certificates follow kubectl's rules.

A job's launcher carries this module into a pod that may have only the standard library, so what
only a kubeconfig needs is imported where it is used.
"""

from __future__ import annotations

import http.client
import os
import re
import ssl
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from kfp_resources.errors import ResourceError, Unreachable
from kfp_resources.kube.kubeconfig import (
    Credentials,
    Settings,
    impersonation,
    log_in,
    pem,
    read_context,
)

if TYPE_CHECKING:
    from urllib3 import PoolManager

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
    """Reaches the cluster that the pod runs in."""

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
            from urllib3.exceptions import HTTPError

            self._context = read_context(paths, context)
            cluster = self._context.cluster
            self._server = _with_scheme(cluster["server"].strip()).rstrip("/")
            self._proxy = _with_scheme(cluster.get("proxy-url") or proxy_for(self._server))
            self._acting_as = impersonation(self._context.user)
            # Like kubectl, it neither fetches nor sends a credential without TLS.
            is_withheld = bool(self._context.user) and urlsplit(self._server).scheme != "https"
            if is_withheld:
                self._context = self._context._replace(user={})
            self._credentials = log_in(self._context)
            self._pool = _open_pool(cluster, self._proxy, self._credentials.certificate)
        route = f"{self._server} (through the proxy {self._proxy})" if self._proxy else self._server
        self.host = re.sub("//[^/ ]*@", "//", route)  # Without any password.
        if is_withheld:
            self.host += " (which gets no credentials, as it is not https)"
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
                # A plugin's token can be withdrawn before it expires, so try a new one once.
                if reply.status == 401 and not is_last:
                    refused, credentials = credentials, self._renew(credentials)
                    if credentials != refused:
                        continue
                yield Reply(reply.status, reply.headers, reply.stream(_PIECE))
                return

    def _renew(self, old: Credentials) -> Credentials:
        with self._lock, self._blaming_the_file():
            if self._credentials is old:  # Otherwise another thread has just done it.
                new = log_in(self._context)
                if new.certificate != old.certificate:
                    self._pool = _open_pool(self._context.cluster, self._proxy, new.certificate)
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


def proxy_for(server: str) -> str:
    """The proxy that the environment names for a URL, by kubectl's rules; empty for none."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exceptions = ["127.0.0.0/8", "::1", *_variable("NO_PROXY").lower().split(",")]
    if host == "localhost" or any(_covers(each.strip(), host, port) for each in exceptions):
        return ""
    return _variable(f"{url.scheme.upper()}_PROXY")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(exception: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY, which is a network, an address or a domain, takes in a host."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(exception, strict=False)
    name = exception.removesuffix(f":{port}").strip("[]").removeprefix("*")
    is_below = bool(name) and host.endswith(f".{name.removeprefix('.')}")
    return exception == "*" or host == name or is_below


def _with_scheme(address: str) -> str:
    return address if "://" in address or not address else f"http://{address}"


def _open_pool(cluster: Settings, proxy: str, certificate: bytes) -> PoolManager:
    """Connections to a cluster, as the holder of a client certificate if there is one."""
    import urllib3

    tls = _tls(cluster, certificate)
    options: Settings = {"ssl_context": tls, "cert_reqs": tls.verify_mode, "maxsize": 8}
    if cluster.get("tls-server-name") and cluster["server"].startswith("https:"):
        options["server_hostname"] = cluster["tls-server-name"]
    if tls.verify_mode == ssl.CERT_NONE:  # The user's choice, of which kubectl does not remind.
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    if not proxy:
        return urllib3.PoolManager(**options)
    url = urlsplit(proxy)
    address = url.netloc.rpartition("@")[2]
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if url.scheme in ("socks5", "socks5h"):  # With either, kubectl lets the proxy find the host.
        from urllib3.contrib.socks import SOCKSProxyManager

        return SOCKSProxyManager(f"socks5h://{address}", user or None, password or None, **options)
    if url.scheme not in ("http", "https"):
        raise ValueError(f"its proxy's scheme is {url.scheme}, and not http, https or socks5")
    proxy_tls = _tls(cluster, certificate)  # kubectl trusts the same authority for a proxy.
    if tls.verify_mode != ssl.CERT_NONE and not urllib3.util.ssl_.is_ipaddress(url.hostname or ""):
        proxy_tls.check_hostname = True  # Version 1 does not check a proxy's name itself.
    return urllib3.ProxyManager(
        f"{url.scheme}://{address}",
        proxy_headers=urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if user else None),
        proxy_ssl_context=proxy_tls,
        **options,
    )


def _tls(cluster: Settings, certificate: bytes) -> ssl.SSLContext:
    import certifi

    authority = pem(cluster, "certificate-authority")
    try:
        context = trusting(authority)
    except ssl.SSLError:
        raise ValueError("its certificate-authority is not a PEM certificate") from None
    if not authority:  # Python on macOS does not see the system's authorities.
        context.load_verify_locations(certifi.where())
    # urllib3 then checks the name itself. Its version 1 hides an IP address from the context.
    context.check_hostname = False
    if cluster.get("insecure-skip-tls-verify") is True:
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        with tempfile.TemporaryDirectory() as folder:  # ssl reads a key only from a file.
            Path(folder, "client").write_bytes(certificate)
            try:
                context.load_cert_chain(Path(folder, "client"), password="")
            except ssl.SSLError:
                raise ValueError("its client certificate and key are not a PEM pair") from None
    return context


def trusting(authority: bytes) -> ssl.SSLContext:
    """TLS settings that accept the certificates which kubectl accepts from an authority."""
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Many clusters' CAs fail the strict check of Python 3.13, and some are not roots.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
