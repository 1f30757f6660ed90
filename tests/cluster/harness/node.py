"""A whole one-node cluster, in namespaces of its own."""

from __future__ import annotations

import contextlib
import os
import resource
import secrets
import socket
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tests.cluster.harness import keeper, relay, runtime
from tests.cluster.harness.cluster import Cluster, has_condition, manifest
from tests.cluster.harness.control_plane import SERVICE_IP, make_credentials, start_control_plane
from tests.cluster.harness.images import Image
from tests.cluster.harness.programs import TOOLS, installed, tool, unavailable
from tests.cluster.harness.rest import Manifest
from tests.cluster.harness.runtime import NODE_IP
from tests.cluster.harness.sandbox import Sandbox, flags
from tests.cluster.harness.waiting import DEADLINE, wait_until

NODE_NAME = "node1"
CORES = 64
MEMORY_GIB = 512
DEVICES = {"nvidia.com/gpu": "16", "amd.com/gpu": "16", "nvidia.com/mig-1g.5gb": "16"}


class Node(Cluster):
    """A cluster that runs pods. Their limits are enforced; the node's capacity is made up."""

    @cached_property
    def inner_kubeconfig(self) -> Path:
        """The administrator's kubeconfig for programs that `sandbox` starts."""
        return self.write_kubeconfig(server=f"https://{SERVICE_IP}", token=self.token)

    def add_image(self, image: Image, *names: str) -> None:
        """Makes an image available under names, each with a tag other than `latest`."""
        runtime.import_images(self.sandbox, [(image, names)])

    def add_volume(self) -> Path:
        """Adds a PersistentVolume for the next claim with no storage class; returns its folder."""
        folder = self.sandbox.folder / f"volume-{secrets.token_hex(4)}"
        folder.mkdir()
        spec = {
            "capacity": {"storage": "1Ti"},
            "accessModes": ["ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"],
            "hostPath": {"path": str(folder)},
        }
        self.create(manifest("v1", "PersistentVolume", folder.name, spec=spec))
        return folder

    def advertise(self, devices: dict[str, str]) -> None:
        """Adds extended resources to the node. They count in scheduling, with nothing behind."""
        status = {"capacity": devices, "allocatable": devices}
        self.patch("Node", f"{NODE_NAME}/status", {"status": status})

    def run_pod(self, spec: Manifest, namespace: str, *, timeout: float = DEADLINE) -> Manifest:
        """Runs a PodSpec once, and returns the pod when it has ended."""
        name = f"pod-{secrets.token_hex(4)}"
        self.create(manifest("v1", "Pod", name, spec={**spec, "restartPolicy": "Never"}), namespace)

        def ended() -> Manifest | None:
            pod = self.get("Pod", name, namespace)
            return pod if pod["status"]["phase"] in ("Succeeded", "Failed") else None

        return wait_until(
            ended, f"{name} to end", timeout=timeout, explain=lambda: self.events(namespace)
        )


@contextlib.contextmanager
def running_node() -> Iterator[Node]:
    """Runs a control plane, a scheduler, containerd, a kubelet and DNS."""
    require_host()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        sandbox = Sandbox(isolated=True, descriptors=[descriptor])
    with contextlib.closing(sandbox):
        _prepare_machine(sandbox)
        sandbox.start(sys.executable, "-I", relay.__file__, descriptor, SERVICE_IP, 443)
        node = Node(sandbox, f"https://127.0.0.1:{port}", *make_credentials(sandbox))
        runtime.start_runtime(sandbox)
        start_control_plane(node, SERVICE_IP, 443, node.inner_kubeconfig)
        _start_kubelet(node)
        _start_dns(node)
        sandbox.start(
            tool("control", "kube-scheduler"),
            *flags(kubeconfig=node.inner_kubeconfig, secure_port=0, leader_elect="false"),
        )
        sandbox.wait_until(
            lambda: has_condition(node.find("Node", NODE_NAME) or {}, "Ready"), "a ready node"
        )
        node.advertise(DEVICES)
        yield node


def require_host() -> None:
    """Skips the test unless this machine can run a node."""
    if sys.platform != "linux" or os.geteuid() != 0:
        unavailable("the test node needs root on Linux")
    if "memory" not in keeper.own_cgroups():
        unavailable("the test node needs cgroup v1")
    for group in ("control", "node", "python", "torch", "debian"):
        installed(group)


def _prepare_machine(sandbox: Sandbox) -> None:
    debian = TOOLS / "debian"
    libraries = [*debian.glob("lib/*-linux-gnu"), *debian.glob("usr/lib/*-linux-gnu")]
    sandbox.run(
        "sh",
        Path(__file__).with_name("machine.sh"),
        *keeper.own_cgroups(),
        CORES=CORES,
        MEMORY_KIB=MEMORY_GIB * 2**20,
        NODE_ADDRESS=f"{NODE_IP}/16",
        SERVICE_IP=SERVICE_IP,
        LD_LIBRARY_PATH=":".join(map(str, libraries)),  # For an `ip` that tools.mk unpacked.
    )


def _start_kubelet(node: Node) -> None:
    folder = node.sandbox.folder
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{runtime.SOCKET}",
        "address": NODE_IP,
        "healthzPort": 0,
        "tlsCertFile": node.certificate,
        "tlsPrivateKeyFile": node.certificate.with_suffix(".key"),
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": node.certificate},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        # A cgroup for all pods would get the CPU weight of every made-up core, and so starve
        # the control plane. Containers still have their own.
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "makeIPTablesUtilChains": False,
        "volumePluginDir": folder / "flex",
        "podLogsDir": folder / "pod-logs",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "resolvConf": "",
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
    }
    node.sandbox.start(
        tool("node", "kubelet"),
        *flags(
            config=node.sandbox.write("kubelet.json", config),
            kubeconfig=node.inner_kubeconfig,
            root_dir=folder / "kubelet",
            node_ip=NODE_IP,
            hostname_override=NODE_NAME,
        ),
    )


def _start_dns(node: Node) -> None:
    corefile = f"""
        cluster.local:53 in-addr.arpa:53 {{
            bind {NODE_IP}
            kubernetes {{
                kubeconfig {node.inner_kubeconfig} test
            }}
        }}
    """
    node.sandbox.start(tool("node", "coredns"), "-conf", node.sandbox.write("Corefile", corefile))
