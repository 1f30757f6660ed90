"""The test node leaves the host as it found it, however its owner ends."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.harness.keeper import own_cgroups
from tests.cluster.harness.node import require_host
from tests.cluster.harness.programs import TOOLS
from tests.cluster.harness.waiting import wait_until

pytestmark = pytest.mark.node

OWNER = """
import time
from tests.cluster.harness.cluster import has_condition, manifest
from tests.cluster.harness.node import running_node

with running_node() as node:
    container = {"name": "main", "image": "busybox:1.36", "command": ["sleep", "600"]}
    node.create(manifest("v1", "Pod", "sleeper", spec={"containers": [container]}))
    node.sandbox.wait_until(
        lambda: has_condition(node.get("Pod", "sleeper", "default"), "Ready"), "a pod"
    )
    print(node.sandbox.folder, flush=True)
    time.sleep(600)
"""


def host_state():
    settings = "vm/overcommit_memory kernel/panic kernel/panic_on_oops net/ipv4/ip_forward"
    return {
        "settings": [Path("/proc/sys", name).read_text() for name in settings.split()],
        "mounts": Path("/proc/self/mounts").read_text(),
        "links": sorted(Path("/sys/class/net").iterdir()),
    }


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "sigkill"])
def test_nothing_is_left_behind(ending):
    require_host()
    before = host_state()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        cwd=TOOLS.parent,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with Ctrl-C ignored, and that is inherited.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        try:
            folder = Path(owner.stdout.readline().strip())
            assert folder.name, "the node did not start"
            cgroups = [parent / folder.name for parent in own_cgroups().values()]
            assert all(cgroup.exists() for cgroup in cgroups)
            assert host_state() == before
        finally:
            os.killpg(owner.pid, ending)

    wait_until(lambda: not folder.exists(), "the node's folder to go")

    # A cgroup can be removed only when its last process has gone.
    assert not any(cgroup.exists() for cgroup in cgroups)
    assert host_state() == before
