"""The way to a kubeconfig's server: its proxy, and whom to trust."""

from __future__ import annotations

import os
import ssl
import tempfile
import warnings
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from kfp_resources.kube.kubeconfig import Settings, pem

if TYPE_CHECKING:
    from urllib3 import PoolManager


def trusting(authority: bytes) -> ssl.SSLContext:
    """TLS settings that accept the certificates which kubectl accepts from an authority."""
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Many clusters' CAs fail the strict check of Python 3.13, and some are not roots.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def proxy_for(server: str) -> str:
    """The proxy that the environment names for a URL, by kubectl's rules; empty for none."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exceptions = ["127.0.0.0/8", "::1", *_variable("NO_PROXY").lower().split(",")]
    if host == "localhost" or any(_covers(each.strip(), host, port) for each in exceptions):
        return ""
    return _variable(f"{url.scheme.upper()}_PROXY")


def with_scheme(address: str) -> str:
    return address if "://" in address or not address else f"http://{address}"


def open_pool(cluster: Settings, proxy: str, certificate: bytes) -> PoolManager:
    """Connections to a cluster, as the holder of a client certificate if there is one."""
    import urllib3  # A pod may not have it.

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


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(exception: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY, which is a network, an address or a domain, takes in a host."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(exception, strict=False)
    name = exception.removesuffix(f":{port}").strip("[]").removeprefix("*")
    is_below = bool(name) and host.endswith(f".{name.removeprefix('.')}")
    return exception == "*" or host == name or is_below
