"""etcd, kube-apiserver and kube-controller-manager."""

from __future__ import annotations

import contextlib
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path

from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.programs import installed, tool
from tests.cluster.harness.sandbox import Sandbox, flags

SERVICE_RANGE = "10.96.0.0/16"
SERVICE_IP = "10.96.0.1"  # The range's first address is what pods get as KUBERNETES_SERVICE_HOST.

_CERTIFIED_NAMES = (
    f"IP:127.0.0.1,IP:{SERVICE_IP},DNS:localhost,"
    "DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
)


@contextlib.contextmanager
def running_api() -> Iterator[Cluster]:
    """Runs a control plane on loopback. It stores and validates pods, but runs none."""
    installed("control")
    with contextlib.closing(Sandbox()) as sandbox:
        port = _free_port()
        cluster = Cluster(sandbox, f"https://127.0.0.1:{port}", *make_credentials(sandbox))
        start_control_plane(cluster, "127.0.0.1", port, cluster.kubeconfig)
        yield cluster


def make_credentials(sandbox: Sandbox) -> tuple[Path, str]:
    """Returns a certificate and the administrator's token.

    The one self-signed certificate serves as authority, server and client. Its key lies beside
    it, and both have the names that controllers look for in a webhook's folder.
    """
    certificate = sandbox.folder / "tls.crt"
    sandbox.run(
        *("openssl", "req", "-x509", "-nodes", "-days", 2, "-subj", "/CN=test-cluster"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", f"subjectAltName={_CERTIFIED_NAMES}"),
        *("-addext", "keyUsage=critical,digitalSignature,keyCertSign"),
        *("-keyout", certificate.with_suffix(".key"), "-out", certificate),
    )
    return certificate, secrets.token_hex(16)


def start_control_plane(cluster: Cluster, address: str, port: int, kubeconfig: Path) -> None:
    """Starts the three programs. `kubeconfig` reaches `address` from inside the sandbox."""
    sandbox = cluster.sandbox
    _start_api_server(cluster, address, port, etcd=_start_etcd(sandbox))
    sandbox.wait_until(cluster.is_ready, "the API server")
    sandbox.start(
        tool("control", "kube-controller-manager"),
        *flags(
            kubeconfig=kubeconfig,
            secure_port=0,
            leader_elect="false",
            # It would taint nodes that tests make up, and the real one on a busy machine.
            controllers="*,-node-lifecycle-controller",
            kube_api_qps=200,
            kube_api_burst=400,
            flex_volume_plugin_dir=sandbox.folder / "flex",
            root_ca_file=cluster.certificate,
            service_account_private_key_file=cluster.certificate.with_suffix(".key"),
        ),
    )
    sandbox.wait_until(
        lambda: cluster.find("ServiceAccount", "default", "default"), "the controller manager"
    )


def _start_etcd(sandbox: Sandbox) -> str:
    # Unix sockets in a private folder: etcd has no authentication, and needs no free port.
    # It takes a socket's name for host:port, relative to the working directory.
    clients = "unix://etcd:1"
    sandbox.start(
        tool("control", "etcd"),
        *flags(
            data_dir=sandbox.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls="unix://etcd:2",
            unsafe_no_fsync="true",
        ),
    )
    return f"unix://{sandbox.folder}/etcd:1"


def _start_api_server(cluster: Cluster, address: str, port: int, *, etcd: str) -> None:
    certificate, key = cluster.certificate, cluster.certificate.with_suffix(".key")
    tokens = cluster.sandbox.write("tokens.csv", f"{cluster.token},admin,admin,system:masters\n")
    cluster.sandbox.start(
        tool("control", "kube-apiserver"),
        *flags(
            etcd_servers=etcd,
            bind_address=address,
            advertise_address=address,
            secure_port=port,
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=tokens,
            authorization_mode="RBAC",
            service_account_issuer="https://test.invalid",
            service_account_key_file=certificate,
            service_account_signing_key_file=key,
            service_cluster_ip_range=SERVICE_RANGE,
            endpoint_reconciler_type="none",
            disable_admission_plugins="TaintNodesByCondition",
            # With it, a watch that names no resource version needs a newer etcd than conda-forge's.
            feature_gates="WatchList=false",
            allow_privileged="true",
            kubelet_client_certificate=certificate,
            kubelet_client_key=key,
            kubelet_preferred_address_types="InternalIP",
        ),
    )


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
