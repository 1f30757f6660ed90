"""`why`, on messages and log lines as Argo, KFP and Kubernetes word them."""

import json

import pytest
from click.testing import CliRunner

from kfp_resources.cli.usage import why_command
from tests.kfp_stand_in import running

NO_POD = {"outputs": {}}
PENDING = {"phase": "Pending", **NO_POD}
NO_TIMEOUT = "invalid timeout format. time: invalid duration"
GUARD = "invalid memory limit (512m): write a size such as 512Mi or 4Gi"
DRIVER = (
    "F0102 13:00:00.000000 1 main.go:112] KFP driver: driver.Container(...) failed: "
    + "resolving input, " * 70
    + "no such key: step 'train', memory limit: 0 is below 1Mi\nError: exit status 1\n"
)


def failed(message, **more):
    return {"phase": "Failed", "message": message, **more}


@pytest.fixture
def why(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))

    def explain(*pods, phase="Failed", memory="3Gi"):
        with running() as server:
            sized = {"resources": {"limits": {"memory": memory}}}
            templates = [{"name": "step-0", "podSpecPatch": json.dumps({"containers": [sized]})}]
            server.add("r1", *pods, phase=phase)["spec"] = {"templates": templates}
            result = CliRunner().invoke(why_command, ["r1", "--host", server.host])
        assert result.exit_code == 0, result.output
        return result.stdout

    return explain


@pytest.mark.parametrize(
    ("log", "node", "words"),
    [
        (None, failed(f'{NO_TIMEOUT} "{GUARD}. "', **NO_POD), f"its size: {GUARD}.\n"),
        (
            DRIVER,
            failed("Error (exit code 1)", templateName="system-container-driver"),
            "Step 'train' was refused its size: memory limit: 0 is below 1Mi.\n",
        ),
        ("", failed("OOMKilled (exit code 137)"), 'at its limit of 3Gi.\n  Try memory="6Gi"'),
        (
            "",
            failed("main: Error (exit code 1): failed to execute component: signal: killed"),
            "killed for lack of memory",
        ),
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n",
            failed("Error (exit code 1)"),
            "ran out of GPU memory: CUDA out of memory. Tried to allocate 2.00 GiB.\n",
        ),
        (
            "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 214,748,364,800 bytes\n",
            failed("Error (exit code 1)"),
            "ran out of GPU memory: Out of memory allocating 214,748,364,800 bytes.\n",
        ),
        (
            "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to\n",
            failed("Error (exit code 1)"),
            "ran out of GPU memory: RESOURCE_EXHAUSTED: Out of memory while",
        ),
        (
            None,
            PENDING | {"message": "Unschedulable: 0/3 nodes are available: 3 Insufficient memory."},
            "for memory 3Gi that fits no node: 0/3 nodes are available: 3 Insufficient memory.\n",
        ),
        (
            None,
            PENDING | {"message": 'pods "p" is forbidden: exceeded quota: team, requested: cpu=9'},
            "not admitted by the quota: exceeded quota: team, requested: cpu=9.\n",
        ),
        (
            None,
            failed('pods "p" is forbidden: maximum memory usage per Container is 2Gi', **NO_POD),
            "is refused by the cluster: maximum memory usage per Container is 2Gi.\n",
        ),
        ("", failed("Evicted: The node was low on resource: memory."), "Raise its memory request"),
        (None, PENDING | {"message": "ImagePullBackOff: no"}, "waits: ImagePullBackOff: no.\n"),
        (
            "KeyError: '\x1b[2Jrows'\nError: exit status 1\n",
            failed("Error (exit code 1)"),
            "has failed: Error (exit code 1). Its log ends: KeyError: '\\x1b[2Jrows'.\n",
        ),
        (None, failed("Error (exit code 1)"), "Its log may say more, but cannot be read"),
        ("", failed("Error (exit code 1): exceeded quota: my API's"), "has failed: Error"),
    ],
)
def test_each_cause_takes_a_few_lines(why, log, node, words):
    text = why((log, node))

    assert words in text
    assert len(text.splitlines()) <= 3
    assert max(map(len, text.splitlines())) < 400


@pytest.mark.parametrize(
    ("memory", "words"),
    [("67155739Ki", '64Gi.\n  Try memory="128Gi"'), ("1G", '1G.\n  Try memory="2G"')],
)
def test_a_limit_is_shown_as_a_person_reads_it(why, memory, words):
    assert words in why(("", failed("OOMKilled (exit code 137)")), memory=memory)


def test_an_attempt_that_a_retry_has_made_good_is_no_cause(why):
    first = failed("OOMKilled (exit code 137)", name="r1.a(0)")
    second = {"name": "r1.a(1)"}

    text = why(("", first), ("", second), ("", {"phase": "Running"}), phase="Running")

    assert text == "Run r1 of tune has not ended.\nNothing is stuck. Under way: step-2.\n"


def test_the_items_of_a_loop_share_a_line_and_hide_no_other_step(why):
    kills = [("", failed("OOMKilled (exit code 137)", templateName="step-0"))] * 50

    text = why(*kills, ("CUDA error: out of memory", failed("Error (exit code 1)")))

    assert "Step 'step-0' (50 pods) was killed" in text
    assert "Step 'step-50' ran out of GPU memory" in text
    assert len(text.splitlines()) == 5
