"""The recorder on a real NVIDIA GPU, with PyTorch. It needs no KFP: run it with `--noconftest`."""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kfp_resources.pod import recorder
from kfp_resources.usage.records import read_records

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvidia-smi") and importlib.util.find_spec("torch")),
    reason="needs a GPU that nothing else uses, and PyTorch",
)

GI = 2**30
WORKLOAD = """
import time, torch
def hold(gib): return torch.empty(int(gib * 2**30), dtype=torch.uint8, device="cuda")
def work(seconds):
    matrix, end = torch.randn(4096, 4096, device="cuda"), time.time() + seconds
    while time.time() < end:
        (matrix @ matrix).sum().item()
"""


def command(*words, **options):
    return [*recorder.prefix("train", has_requests=False, **options), *words]


def measured(code, **options):
    words = command(sys.executable, "-c", WORKLOAD + code, **options)
    log = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    (record,) = read_records(log.splitlines())
    print(record.measured())
    return record.measured()


def is_nvidia_smi_running():
    names = Path("/proc").glob("[0-9]*/cmdline")
    return any(name.read_bytes().startswith(b"nvidia-smi\0") for name in names)


@pytest.mark.parametrize("is_worker", [False, True])
def test_busy_time_is_the_time_that_kernels_ran(is_worker):
    figures = measured("work(5); time.sleep(5); work(5)", is_worker=is_worker)

    assert figures["gpu_seconds"] == pytest.approx(10, rel=0.15)
    assert figures["gpus_used"] == 1
    assert not is_nvidia_smi_running()


def test_memory_that_is_held_for_two_seconds_is_the_peak():
    code = "time.sleep(20); x = hold(10); time.sleep(2); del x; torch.cuda.empty_cache()"
    figures = measured(f"{code}; time.sleep(2)")

    assert 10 * GI <= figures["gpu_memory_peak"] < 11 * GI  # With CUDA's own.
    assert figures["gpu_seconds"] < 1


def test_a_gpu_that_is_never_touched_is_measured_as_idle():
    figures = measured("time.sleep(3)")

    assert (figures["gpu_seconds"], figures["gpus_used"]) == (0, 0)


def test_only_the_devices_that_the_step_was_given_count(monkeypatch):
    query = ["nvidia-smi", "--id=0", "--query-gpu=uuid", "--format=csv,noheader"]
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", subprocess.check_output(query, text=True).strip())
    assert measured("work(2)")["gpus_used"] == 1

    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "GPU-00000000-0000-0000-0000-000000000000")
    assert "gpu_seconds" not in measured("work(2)")


def test_nvidia_smi_ends_when_the_recorder_is_killed():
    step = subprocess.Popen(command("sleep", "6"), stderr=subprocess.DEVNULL)
    time.sleep(3)
    assert is_nvidia_smi_running()

    os.kill(step.pid, 9)
    step.wait()
    time.sleep(2)
    assert not is_nvidia_smi_running()
