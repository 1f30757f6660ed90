"""Real steps that need a known amount of memory, measured side by side in one workflow."""

import json

import pytest
from click.testing import CliRunner
from kfp import dsl
from kubernetes import client as k8s

from kfp_resources import Grow, set_resources
from kfp_resources.cli import main
from kfp_resources.usage.history import read_history
from tests.cluster.harness import images
from tests.cluster.harness.waiting import wait_until
from tests.support import compiled, component

pytestmark = pytest.mark.node

MI = 2**20
PRELUDE = """
import mmap, os, signal, sys, time
def hold(mebibytes): return b"x" * (mebibytes << 20)
def write(path, mebibytes):
    with open(path, "wb") as file:
        for _ in range(mebibytes): file.write(hold(1))
def reread(path):
    for _ in range(3):
        with open(path, "rb") as file:
            while file.read(1 << 20): pass
"""
# For each step: the mebibytes that it needs, how it ends, and its program.
STEPS = {
    "hold": (256, "succeeded", "x = hold(256); time.sleep(2)"),
    "reread": (256, "succeeded", "x = hold(256); write('/tmp/big', 400); reread('/tmp/big')"),
    "shm": (256, "succeeded", "x = hold(56); write('/dev/shm/big', 200); time.sleep(2)"),
    "fork": (256, "succeeded", "os.fork(); os.fork(); x = hold(64); time.sleep(6)"),
    "spike": (256, "succeeded", "time.sleep(1.3); hold(256); time.sleep(2)"),
    "names": (32, "succeeded", "[os.path.exists(f'/tmp/{i:040}') for i in range(150_000)]"),
    "unprivileged": (256, "succeeded", "assert os.getuid(); x = hold(256)"),
    "fail": (256, "failed", "x = hold(256); sys.exit(3)"),
    "killed": (256, "oom", "x = [hold(8) for _ in range(99)]"),
    "killed-whole": (256, "oom", "x = hold(100); time.sleep(4); os.killpg(0, signal.SIGKILL)"),
    "stopped": (
        256 + 16,  # To send the signal, Argo starts a second argoexec in the container.
        "stopped",
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
        "x = hold(256); print('waiting', flush=True); time.sleep(600)",
    ),
}


def python_step(name, program, **sizes):
    step = component(name, ["python3", "-ISc", PRELUDE + program], image=images.PYTHON)()
    return set_resources(step, **{"memory": "1Gi", "cpu": ("250m", None)} | sizes)


@dsl.pipeline(name="measured")
def measured():
    special = {"shm": {"shm": "512Mi"}, "killed": {"memory": "256Mi"}}
    special["killed-whole"] = special["killed"]
    steps = {k: python_step(k, program, **special.get(k, {})) for k, (*_, program) in STEPS.items()}
    locked = k8s.V1SecurityContext(run_as_user=1234, read_only_root_filesystem=True)
    steps["unprivileged"].container.set_security_context(locked)
    python_step("busy", "while time.process_time() < 2: pass")
    python_step("throttled", "while time.process_time() < 1: pass", cpu="100m")
    component("idle", ["sleep", "20"])()
    set_resources(component("opted-out", ["true"])(), record=False)


def usage(argo, run, history):
    namespace, name = run["metadata"]["namespace"], run["metadata"]["name"]
    arguments = ["--workflow", name, "-n", namespace, "--history", history, "--format=json"]
    environment = {"KUBECONFIG": str(argo.node.kubeconfig)}
    result = CliRunner().invoke(main, ["usage", *map(str, arguments)], env=environment)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), read_history(history)


def exit_codes(argo, run):
    """The main container's exit code for each step, or None while it runs."""
    codes = {}
    for pod in argo.pods(run):
        step = pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"].rpartition(".")[2]
        states = {
            each["name"]: each["state"] for each in pod["status"].get("containerStatuses", [])
        }
        codes[step] = states.get("main", {}).get("terminated", {}).get("exitCode")
    return codes


def test_steps_are_measured_within_15_percent_or_32_mebibytes(argo, tmp_path):
    run = argo.submit(compiled(measured, record=True))

    def only_one_is_left():
        left = [each["templateName"] for each in argo.steps(run) if not each.get("finishedAt")]
        return left == ["stopped"] and "waiting" in argo.logs(run, "stopped")

    wait_until(only_one_is_left, "the other steps", timeout=240, explain=lambda: argo.describe(run))
    argo.stop(run)
    argo.wait(run)
    wait_until(lambda: None not in exit_codes(argo, run).values(), "the stopped step to end")
    report, attempts = usage(argo, run, tmp_path / "history.csv")

    rows = {each.step: each for each in attempts}
    assert {k: rows[k].state for k in STEPS} == {k: state for k, (_, state, _) in STEPS.items()}
    assert {k: rows[k].memory_peak / MI for k in STEPS} == {
        k: pytest.approx(need, rel=0.15, abs=32) for k, (need, *_) in STEPS.items()
    }
    failures = {step: code for step, code in exit_codes(argo, run).items() if code}
    assert failures == {"fail": 3, "killed": 137, "killed-whole": 137, "stopped": 7}
    hold, idle = rows["hold"], rows["idle"]
    assert (hold.memory_request, hold.memory_limit, hold.cpu_request) == (2**30, 2**30, 0.25)
    assert (idle.memory_request, idle.memory_limit, idle.cpu_request) == (None, None, None)
    assert rows["busy"].cpu_seconds == pytest.approx(2, rel=0.15)
    assert rows["throttled"].cpu_throttled_seconds > 1 > hold.cpu_throttled_seconds
    assert idle.seconds == pytest.approx(20, rel=0.15)
    assert idle.cpu_seconds < 0.01 * idle.seconds
    assert (rows["opted-out"].memory_peak, report["not_read"]) == (None, [])


def test_each_attempt_of_a_step_that_grows_and_a_v2_compatible_step(argo, launcher_image, tmp_path):
    @dsl.pipeline(name="growing")
    def growing(rows: str = "3"):
        python_step("grow", "x = hold(150)", memory="128Mi", on_oom=Grow(), scales_with=rows)

    @dsl.pipeline(name="launched")
    def launched(rows: str = "3"):
        python_step("launched", "x = hold(256)", memory=f"{rows}Gi", scales_with=rows)

    options = {"record": True, "launcher_image": launcher_image}
    workflows = compiled(growing, **options), compiled(launched, "v2-compatible", **options)
    runs = [argo.submit(workflow, {"rows": "2"}) for workflow in workflows]

    for run in runs:
        _, attempts = usage(argo, argo.wait(run), tmp_path / "history.csv")

    assert [(a.step, a.state, a.memory_request // MI, a.input) for a in attempts] == [
        ("grow", "oom", 128, 2),
        ("grow", "succeeded", 256, 2),
        ("launched", "succeeded", 2048, 2),
    ]
    assert attempts[-1].memory_peak / MI == pytest.approx(256, rel=0.15)
