"""containerd, with runc and a bridge network."""

from __future__ import annotations

import json
import secrets
from collections.abc import Sequence
from pathlib import Path

from tests.cluster.harness import images
from tests.cluster.harness.programs import installed
from tests.cluster.harness.sandbox import PATH, Sandbox

NODE_IP = "10.244.0.1"
POD_RANGE = "10.244.0.0/16"
SOCKET = "/run/containerd/containerd.sock"  # The node has a /run of its own.

_CONFIG = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
restrict_oom_score_adj = true  # Lowering a score takes a capability that sandboxed hosts lack.
cni = {{ bin_dir = "{plugins}", conf_dir = "{networks}" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{base_spec}"
"""


def start_runtime(sandbox: Sandbox) -> None:
    """Starts containerd, and gives it the stock images."""
    debian = installed("debian")
    config = _CONFIG.format(
        folder=sandbox.folder,
        pause=images.PAUSE,
        plugins=debian / "usr/lib/cni",
        networks=_write_network(sandbox).parent,
        base_spec=_write_base_spec(sandbox),
    )
    sandbox.start(
        debian / "usr/bin/containerd",
        f"--config={sandbox.write('containerd.toml', config)}",
        PATH=f"{debian}/usr/bin:{debian}/usr/sbin:{PATH}",
    )
    sandbox.wait_until(lambda: "successfully booted" in sandbox.log("containerd"), "containerd")
    import_images(sandbox, images.stock_images())


def import_images(sandbox: Sandbox, named: Sequence[tuple[images.Image, Sequence[str]]]) -> None:
    """Makes images available to pods, each under its names."""
    archive = sandbox.folder / f"images-{secrets.token_hex(4)}.tar"
    images.write_archive(archive, named)
    _ctr(sandbox, "images", "import", archive)
    archive.unlink()


def _ctr(sandbox: Sandbox, *arguments: object) -> str:
    return sandbox.run(installed("debian") / "usr/bin/ctr", "--namespace=k8s.io", *arguments)


def _write_network(sandbox: Sandbox) -> Path:
    addresses = {
        "type": "host-local",
        "subnet": POD_RANGE,
        "gateway": NODE_IP,
        "routes": [{"dst": "0.0.0.0/0", "gw": NODE_IP}],
    }
    bridge = {"type": "bridge", "bridge": "cni0", "ipam": addresses}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
    return sandbox.write("cni/pods.conflist", network)


def _write_base_spec(sandbox: Sandbox) -> Path:
    """Writes what every container starts from: containerd's default, and the shared folders."""
    spec = json.loads(_ctr(sandbox, "oci", "spec"))
    del spec["process"]["rlimits"]  # As under a kubelet with no base spec.
    spec["mounts"] += [
        {"destination": inside, "source": outside, "type": "bind", "options": ["rbind", "ro"]}
        for inside, outside in images.shared_folders().items()
    ]
    return sandbox.write("base-spec.json", spec)
