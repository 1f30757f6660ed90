"""`Job(on_oom=...)` with real kills."""

from __future__ import annotations

import json

import pytest

from kfp_resources import Grow
from kfp_resources.jobs import Job
from tests.cluster.harness.images import BUSYBOX
from tests.cluster.job_support import LauncherPod, cli, shell, until_released

pytestmark = pytest.mark.node

CONTROLLERS = {
    "trainjob": "trainer",
    "jobset": "jobset",
    "volcano": "volcano",
    "pytorchjob": "training_operator",
}
HOLD_48MI = "exec dd if=/dev/zero of=/dev/null bs=48M count=1"


def memory_limits(node, namespace):
    specs = [job["spec"]["template"]["spec"] for job in node.list("Job", namespace)]
    return sorted(spec["containers"][0]["resources"]["limits"]["memory"] for spec in specs)


def test_restarted_launcher_takes_over_the_larger_job(node):
    role, gate = until_released(node, memory="32Mi")
    script = f"dd if=/dev/zero of=/dev/null bs=48M count=1 || exit; {role.command[-1]}"
    role = shell(script, memory="32Mi", mounts=role.mounts)
    job = Job("hungry", [role], retries=6, on_oom=Grow(factor=3))
    first = LauncherPod.start(node, job, killable=True)
    first.says("] started")
    first.kill()

    second = LauncherPod.start(node, job, namespace=first.namespace, attempt=1)
    second.says("as attempt 1")
    gate.touch()

    assert "Attempt 1 gets 96Mi for worker" in first.log
    assert "Resumed" in second.ends("Succeeded")
    assert memory_limits(node, first.namespace) == ["96Mi"]  # The first would have retried.


def test_growth_ends_at_its_bound_and_a_retry_starts_there(node):
    job = Job("hopeless", [shell(HOLD_48MI, memory="24Mi")], on_oom=Grow(up_to="32Mi"))

    first = LauncherPod.start(node, job)
    assert "OOMKilled" in first.ends("Failed").partition(": Failed: ")[2]
    LauncherPod.start(node, job, namespace=first.namespace, attempt=1).ends("Failed")

    assert memory_limits(node, first.namespace) == ["24Mi", "32Mi", "32Mi"]


@pytest.mark.parametrize(("backend", "fixture"), [("job", "node"), *CONTROLLERS.items()])
def test_growth_on_each_controller(request, node, backend, fixture):
    request.getfixturevalue(fixture)
    limit = {"LIMIT": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}}
    roles = {
        "OOMKilled": shell(HOLD_48MI, memory="32Mi"),
        "exit code 247": shell('[ "$LIMIT" -gt 48 ] || exit 247', memory="32Mi", env=limit),
    }
    grow = Grow(factor=3, exit_codes=[247])

    launchers = {
        cause: LauncherPod.start(node, Job("hungry", [role], on_oom=grow), backend)
        for cause, role in roles.items()
    }

    for cause, launcher in launchers.items():
        log = launcher.ends("Succeeded")
        assert log.count("Submitted") == 2 and "gets 96Mi for worker" in log and cause in log


def test_job_submit_grows_while_it_waits(node, tmp_path):
    role = {"name": "w", "image": BUSYBOX, "command": ["sh", "-c", HOLD_48MI], "memory": "32Mi"}
    file, namespace = tmp_path / "job.json", node.namespace()
    file.write_text(json.dumps({"name": "hungry", "roles": [role], "on_oom": {"factor": 3}}))

    result = cli(node, "submit", file, "--wait", "--namespace", namespace)

    assert result.exit_code == 0, result.output
    assert memory_limits(node, namespace) == ["32Mi", "96Mi"]


def test_other_failures_do_not_grow(node):
    job = Job("broken", [shell("exit 3", memory="24Mi")], on_oom=Grow())

    launcher = LauncherPod.start(node, job)

    assert "exit code 3" in launcher.ends("Failed")
    assert memory_limits(node, launcher.namespace) == ["24Mi"]
