"""The recorder under each shell that an image may have, with cgroups made of plain files."""

import json
import os
import shutil
import signal
import string
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.pod import recorder
from kfp_resources.usage.records import read_records
from tests.cluster.harness.programs import TOOLS
from tests.cluster.harness.waiting import wait_until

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
# Stands in for nvidia-smi: holds some memory, prints its rows, and goes on running.
NVIDIA_SMI = """
import json, os, sys, time
started, mebibytes, rows, *words = sys.argv[1:]
held = b"x" * (int(mebibytes) << 20)
print(rows, flush=True)
with open(started, "w") as file: json.dump([os.getpid(), words], file)
time.sleep(60)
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

    def add_tools(self, *names):
        for name in names:
            (self.bin / name).symlink_to(shutil.which(name))

    def start(self, *command, variables=(), **options):
        sh, flag, script, *labels = recorder.prefix("train", **options)
        script = script.replace("/sys/fs/cgroup", str(self.cgroup))
        script = script.replace("/proc/self/cgroup", f"{self.cgroup}/cgroup")
        script = script.replace(recorder.KEPT_IN, str(self.bin.parent / "kept"))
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


@either_kind
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_variables_that_a_shell_would_drop_or_set_reach_the_command(container, is_worker, locale):
    container.add_tools("env", "tr")
    variables = {"db.url": "é\x01 '$(x)' *\n\n", "api-key": "", "-i": "1", "2nd": "x=y"}
    variables |= {"IFS": ",", "OPTIND": "9", "RANDOM": "42", "PS1": "5", "LC_ALL": locale}
    variables |= {f"_{letter}": "7" for letter in string.ascii_letters}
    command = [sys.executable, "-ISc", "import json, os; print(json.dumps(dict(os.environ)))"]

    result = finish(container.start(*command, variables=variables, is_worker=is_worker))

    assert json.loads(result.stdout).items() >= variables.items()


def test_a_command_that_leads_its_own_group_gets_the_signal_once(container):
    program = f"import os; os.setpgrp(){COUNT_SIGNALS}"
    process = container.start(sys.executable, "-Sc", program, str(int(signal.SIGTERM)))
    process.stdout.readline()

    os.killpg(process.pid, signal.SIGTERM)

    result = finish(process)
    assert (result.returncode, record_in(result.stderr).figures["signal"]) == (7, signal.SIGTERM)


@either_kind
def test_a_command_that_signals_its_group_as_it_ends_keeps_its_status(container, is_worker):
    script = "trap '' TERM; kill 0; exit 5"

    statuses = {container.run(script, is_worker=is_worker).returncode for _ in range(5)}

    assert statuses == {5}


def test_a_missing_command_is_named(container):
    result = finish(container.start("no-such-program"))

    assert result.returncode == 127
    assert "no-such-program" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@either_kind
def test_a_signal_reaches_the_command_once(container, number, is_worker):
    command = [sys.executable, "-Sc", COUNT_SIGNALS, str(int(number))]
    if is_worker:  # A shell with no `env` cannot trap the INT that it was started ignoring.
        container.add_tools("env")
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


@pytest.mark.parametrize(
    "files",
    [
        V1
        | {"memory/memory.stat": f"rss {20 * MI}\n"}
        | {"memory/memory.kmem.max_usage_in_bytes": f"{530 * MI}\n"},
        V2
        | {"memory.stat": f"anon {20 * MI}\nslab_reclaimable {530 * MI}\nslab_unreclaimable 9\n"},
    ],
    ids=["v1", "v2"],
)
def test_the_kernels_cache_of_names_is_no_need(container, files):
    container.write(files)

    assert record_in(container.run("true").stderr).figures["memory"] == 20 * MI


@pytest.mark.parametrize(("key", "second"), [("throttled_usec", 10**6), ("throttled_time", 10**9)])
def test_throttling_since_the_start(container, key, second):
    container.write(V2 | {"cpu.stat": f"nr_throttled 5\n{key} {second}\n"})

    record = container.after_a_sample(f"echo {key} {4 * second} > cpu.stat")

    assert record.measured()["cpu_throttled_seconds"] == 3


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


def gpu_record(container, rounds, held=0, **options):
    """The record of a step beside a stand-in for nvidia-smi, and that program's id and words."""
    stand_in = container.bin.parent / "stand_in.py"
    stand_in.write_text(NVIDIA_SMI)
    arguments = f"{stand_in} {container.cgroup}/started {held} '{rounds}'"
    container.add_program("nvidia-smi", f'exec {sys.executable} -IS {arguments} "$@"')
    waiting = f"until [ -s {container.cgroup}/started ]; do sleep 0.05; done; sleep 0.3"
    record = record_in(container.run(waiting, **options).stderr)
    return record, *json.loads((container.cgroup / "started").read_text())


@either_kind
def test_gpus_are_measured_by_one_stream_that_ends_with_the_step(container, is_worker):
    rounds = "0, 1200, 80\n1, 300, 0\n0, 20480, 40\n1, 300, 0\n0, 100, 0\n1, 300, 0"

    record, pid, _ = gpu_record(container, rounds, held=100, is_worker=is_worker)

    found = record.measured()
    assert (found["gpu_memory_peak"], found["gpus_used"], record.gpus_seen) == (20780 * MI, 1, 2)
    assert found["gpu_seconds"] == pytest.approx(0.4 * found["seconds"], abs=0.001)
    assert 50 * MI < found["memory_peak"] <= 60 * MI  # 160Mi in the cgroup, less its own.
    wait_until(lambda: not is_running(pid), "nvidia-smi to end", timeout=5)


def is_running(pid):
    with suppress(OSError):
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


def test_only_the_allotted_gpus_are_asked_for(container):
    _, _, words = gpu_record(container, "", variables={"NVIDIA_VISIBLE_DEVICES": "GPU-a,GPU-b"})

    assert words[:2] == ["-i", "GPU-a,GPU-b"]


@pytest.mark.parametrize(
    "rounds", ["0, [Insufficient Permissions], [N/A]", "0, 5, [N/A]", "No GPU"]
)
def test_a_gpu_that_gives_no_figure_is_not_idle(container, rounds):
    assert "gpu_seconds" not in gpu_record(container, rounds)[0].measured()


def test_a_stream_that_stopped_early_is_not_idle():
    line = f"{recorder.MARKER} id=1 ms=3600000 gpu_rows=3 gpu_seen=1 gpu_percent=0"

    assert "gpu_seconds" not in record_in(line).measured()


@pytest.mark.parametrize("status", [0, 3])
def test_only_a_step_that_succeeds_keeps_its_record_outside_the_log(container, status):
    kept = container.bin.parent / "kept"
    kept.touch()

    log = container.run(f"sleep 0.2; exit {status}").stderr

    assert read_records(kept.read_text().splitlines()) == ([] if status else [record_in(log)])


def test_an_nvidia_smi_that_hangs_holds_nothing_up(container):
    container.add_program("nvidia-smi", "sleep 15")
    began = time.monotonic()
    process = container.start("sleep", "0.1")

    result = finish(process)

    os.killpg(process.pid, signal.SIGKILL)
    assert time.monotonic() - began < 10
    assert record_in(result.stderr).figures["memory"] == 160 * MI


def test_only_numbers_are_printed_of_a_steps_inputs(container):
    numbers = {"rows": "5000", "a rate": " -1.5e-3\n", "size": "4 Gi"}
    texts = ['{"pin": 9876}', "hunter2", "$(echo 1) `echo 2` * ; exit 9", "1 step=x", "98-76"]
    texts += ["1.2.3.4", "0x1F", "inf", "'a", "-n", "", "e", "x" * 100_000]
    numbers |= {f"t{i}": text for i, text in enumerate(texts)}
    options = {"scales_with": "{{pipelineparam:op=;name=n}}", "text_of": lambda _: "hunter2"}

    result = container.run("echo $#", "input=own", numbers=numbers, **options)

    printed = [word for word in result.stderr.splitlines()[0].split() if word.startswith("input")]
    assert [word.partition("=")[2] for word in printed] == ["5000", "-1.5e-3", "4Gi", *"?" * 14]
    record = record_in(result.stderr)
    assert (result.stdout, record.numbers) == ("1\n", {"rows": 5000, "a rate": -0.0015})
    with pytest.raises(ResourceError, match="no number"):
        record.input()


def test_what_the_released_recorder_printed_is_read_and_never_quoted():
    line = f'{recorder.MARKER} id=1 step=a formula=["value",[["0","rows"]],""] input='

    assert record_in(line + '{"rows": 5000, "password": "hunter2"}').input() == 5000
    with pytest.raises(ResourceError) as raised:
        record_in(line + '{"password": "hunter2"}').input()
    assert "hunter2" not in str(raised.value)


@either_kind
def test_the_script_has_nothing_that_kubernetes_argo_or_kfp_would_replace(is_worker):
    assert not [text for text in ("$$", "{{", "python3") if text in recorder.script(is_worker)]
