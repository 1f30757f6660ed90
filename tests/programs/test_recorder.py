"""The recorder under each shell that an image may have, with cgroups made of plain files."""

import os
import shutil
import signal
import string
import subprocess
import sys
import time

import pytest

from kfp_resources.pod import recorder
from kfp_resources.usage.records import read_records
from tests.cluster.harness.programs import TOOLS

MI = 2**20
V1 = {
    "cgroup": "4:memory:/pod/main\n3:cpu,cpuacct:/pod/main\n1:name=systemd:/\n0::/\n",
    "memory/memory.stat": f"cache {460 * MI}\nrss {100 * MI}\nrss_huge 0\nshmem {60 * MI}\n",
    "memory/memory.max_usage_in_bytes": f"{550 * MI}\n",
    "memory/memory.limit_in_bytes": f"{1024 * MI}\n",
    "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
    "cpu,cpuacct/cpuacct.usage": "1000000000\n",
}
V2 = {
    "cgroup": "0::/\n",
    "memory.stat": f"anon {100 * MI}\nfile {460 * MI}\nshmem {60 * MI}\nfile_mapped 4096\n",
    "memory.peak": f"{550 * MI}\n",
    "memory.max": f"{1024 * MI}\n",
    "memory.events": "low 0\nhigh 0\nmax 9\noom 2\noom_kill 1\noom_group_kill 0\n",
    "cpu.stat": "usage_usec 1000000\nuser_usec 900000\n",
}
# Counts the signals of one kind that come within a moment of the first.
COUNT_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.1)
sys.exit(6 + len(seen))
"""


class Container:
    """A PATH with only `sh` and `sleep`, and a folder in the place of /sys/fs/cgroup."""

    def __init__(self, folder, shell):
        self.bin, self.cgroup = folder / "bin", folder / "fs"
        self.bin.mkdir()
        (self.bin / "sh").symlink_to(shell)
        (self.bin / "sleep").symlink_to(shutil.which("sleep"))
        self.write(V2)

    def write(self, files):
        shutil.rmtree(self.cgroup, ignore_errors=True)
        for name, text in files.items():
            (self.cgroup / name).parent.mkdir(parents=True, exist_ok=True)
            (self.cgroup / name).write_text(text)

    def add_program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def start(self, *command, variables=(), **options):
        sh, flag, script, *labels = recorder.prefix("train", **options)
        script = script.replace("/sys/fs/cgroup", str(self.cgroup))
        script = script.replace("/proc/self/cgroup", f"{self.cgroup}/cgroup")
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            [sh, flag, script, *labels, *command],
            env={"PATH": str(self.bin), "NAME": "a  b", **dict(variables)},
            text=True,
            start_new_session=True,
            preexec_fn=ignore_no_signal,
            **pipes,
        )

    def run(self, script, *arguments, stdin="", **options):
        process = self.start("sh", "-c", script, "sh", *arguments, **options)
        return finish(process, stdin)

    def after_a_sample(self, script):
        """Runs a script once the recorder has read the files as they are now."""
        process = self.start("sh", "-c", f"cd {self.cgroup}; read go; {script}")
        first = process.stderr.readline() + process.stderr.readline()
        process.stdin.close()
        log = first + process.stderr.read()
        process.wait()
        return record_in(log)


def ignore_no_signal():
    """As in a container, also if the tests were started in the background."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


def finish(process, stdin=""):
    out, err = process.communicate(stdin, timeout=20)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def record_in(log):
    [record] = read_records(log.splitlines())
    return record


def own_lines(log):
    return [line for line in log.splitlines() if not line.startswith(recorder.MARKER)]


@pytest.fixture(params=["dash", "bash", "busybox"])
def container(request, tmp_path):
    path = os.pathsep.join([os.environ["PATH"], str(TOOLS / "debian/bin")])
    if not (shell := shutil.which(request.param, path=path)):
        pytest.skip(f"{request.param} is not installed")
    return Container(tmp_path, shell)


either_kind = pytest.mark.parametrize("is_worker", [False, True], ids=["step", "worker"])


@either_kind
def test_arguments_streams_and_status_are_the_commands(container, is_worker):
    script = 'read -r line; printf "[%s]" "$line" "$NAME" "$@"; echo oops >&2; exit 3'
    arguments = ["", "a b", "*", "$HOME", "x\ny"]

    result = container.run(script, *arguments, stdin="typed\\n\n", is_worker=is_worker)

    assert (result.returncode, result.stdout) == (3, "[typed\\n][a  b][][a b][*][$HOME][x\ny]")
    assert own_lines(result.stderr) == ["oops"]
    assert record_in(result.stderr).figures["exit"] == 3


@either_kind
def test_the_command_inherits_no_other_file_or_folder(container, is_worker):
    script = "for n in 3 4 5 6 7 8 9; do [ -e /proc/$$/fd/$n ] && echo $n; done; pwd"

    assert container.run(script, is_worker=is_worker).stdout == f"{os.getcwd()}\n"  # noqa: PTH109


@either_kind
def test_a_killed_command_gives_137_and_no_remark(container, is_worker):
    result = container.run("kill -9 $$", is_worker=is_worker)

    assert (result.returncode, own_lines(result.stderr)) == (137, [])


@either_kind
def test_the_steps_variables_are_not_overwritten(container, is_worker):
    variables = dict.fromkeys(string.ascii_letters, "kept")
    script = "echo " + "".join(f"${name}" for name in variables)

    result = container.run(script, variables=variables, is_worker=is_worker)

    assert result.stdout == "kept" * len(variables) + "\n"


def test_a_missing_command_is_named(container):
    result = finish(container.start("no-such-program"))

    assert result.returncode == 127
    assert "no-such-program" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@either_kind
def test_a_signal_reaches_the_command_once(container, number, is_worker):
    command = [sys.executable, "-Sc", COUNT_SIGNALS, str(int(number))]
    if is_worker:  # A shell with no `env` cannot trap the INT that it was started ignoring.
        (container.bin / "env").symlink_to(shutil.which("env"))
    process = container.start(*command, is_worker=is_worker)
    process.stdout.readline()

    (os.kill if is_worker else os.killpg)(process.pid, number)

    result = finish(process)
    assert (result.returncode, own_lines(result.stderr)) == (7, [])
    assert record_in(result.stderr).figures.keys() >= {"memory", "exit"}


def test_a_step_starts_with_no_signal_ignored(container):
    result = finish(container.start(shutil.which("grep"), "SigIgn", "/proc/self/status"))

    assert int(result.stdout.split()[1], 16) % 2**31 == 0  # Signal 32 is the C library's.


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_memory_counts_shm_but_not_the_page_cache(container, files):
    container.write(files)

    record = record_in(container.run("true").stderr)

    assert (record.figures["memory"], record.figures["kills"]) == (160 * MI, 1)
    assert record.figures.get("limit") == 1024 * MI


def test_a_spike_between_samples_and_the_cpu_since_the_start(container):
    record = container.after_a_sample(
        f"echo {900 * MI} > memory.peak; echo usage_usec 3500000 > cpu.stat; sleep 0.1"
    )

    assert (record.figures["memory"], record.figures["cpu_ms"]) == (500 * MI, 2500)
    assert 90 <= record.figures["ms"] < 20_000


def test_a_cache_that_is_gone_by_the_end_is_still_left_out(container):
    record = container.after_a_sample("printf 'anon 0\\nfile 0\\nshmem 0\\n' > memory.stat")

    assert record.figures["memory"] == 160 * MI


def test_an_old_kernel_with_no_peak_and_a_container_with_no_limit(container):
    container.write({k: v for k, v in V2.items() if k != "memory.peak"} | {"memory.max": "max\n"})

    record = record_in(container.run("true").stderr)

    assert (record.figures["memory"], record.figures.get("limit")) == (160 * MI, None)


def test_a_privileged_container_reads_its_own_group_and_not_the_nodes(container):
    own = {f"pod/main/{name}": text for name, text in V2.items()}
    container.write(own | {"cgroup": "0::/pod/main\n", "memory.stat": f"anon {9000 * MI}\n"})

    assert record_in(container.run("true").stderr).figures["memory"] == 160 * MI


def test_a_container_that_is_killed_whole_leaves_its_last_figure(container):
    process = container.start("sleep", "60")
    log = process.stderr.readline() + process.stderr.readline()

    os.killpg(process.pid, signal.SIGKILL)

    figures = record_in(log + finish(process).stderr).figures
    assert (figures["memory"], "exit" in figures) == (160 * MI, False)


@pytest.mark.parametrize("files", [{}, {"cgroup": "0::/\n", "memory.stat": "anon 1x(\n"}])
def test_a_failure_to_measure_changes_nothing(container, files):
    container.write(files)

    result = container.run("echo fine")

    assert (result.returncode, result.stdout, own_lines(result.stderr)) == (0, "fine\n", [])
    assert not record_in(result.stderr).figures.get("memory")


def test_an_image_with_no_sleep_still_runs_the_command(container):
    (container.bin / "sleep").unlink()

    result = container.run("echo fine; exit 4")

    assert (result.returncode, result.stdout, own_lines(result.stderr)) == (4, "fine\n", [])


def test_gpu_memory_is_summed_over_the_devices(container):
    container.add_program("nvidia-smi", "echo 1200; echo '[N/A]'; echo 300")
    process = container.start("sh", "-c", "read go")

    lines = [process.stderr.readline() for _ in range(3)]

    finish(process)
    assert read_records(lines)[0].figures["gpu_mi"] == 1500


def test_an_nvidia_smi_that_hangs_holds_nothing_up(container):
    container.add_program("nvidia-smi", "sleep 15")
    began = time.monotonic()
    process = container.start("sleep", "0.1")

    result = finish(process)

    os.killpg(process.pid, signal.SIGKILL)
    assert time.monotonic() - began < 10
    assert record_in(result.stderr).figures["memory"] == 160 * MI


def test_a_run_time_value_is_printed_and_never_run(container):
    value = "$(echo 1) `echo 2` * ; exit 9\n"

    result = container.run(
        "true", scales_with="{{pipelineparam:op=;name=n}}", text_of=lambda _: value
    )

    assert (result.returncode, record_in(result.stderr).operands) == (0, [value.strip()])


@either_kind
def test_the_script_has_nothing_that_kubernetes_argo_or_kfp_would_replace(is_worker):
    assert not [text for text in ("$$", "{{", "python3") if text in recorder.script(is_worker)]
