"""The process that owns a cluster's programs, so that they end with pytest however pytest ends.

    keeper.py keep|keep-isolated FOLDER

It starts a program for each line of JSON on standard input. Only pytest holds the other end of
that pipe, so the input ends even on SIGKILL; the keeper then removes the programs, the cgroups
and FOLDER. This file runs as a script and imports only the standard library.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

# The kernel kills all of a PID namespace when its first process ends. Mounts and links go too.
UNSHARE = "unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc"


def own_cgroups() -> dict[str, Path]:
    """Returns this process's cgroup in each mounted version 1 hierarchy, by its controllers."""
    cgroups = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        cgroup = Path("/sys/fs/cgroup", controllers.removeprefix("name="), path.lstrip("/"))
        if controllers and cgroup.is_dir():
            cgroups[controllers] = cgroup
    return cgroups


def serve(folder: Path) -> None:
    """Starts the programs asked for, notes each exit in NAME.exit, and kills the rest at last."""
    running: dict[int, str] = {}

    def reap(*_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if name := running.pop(ended[0], None):
                    (folder / f"{name}.exit").write_text(str(os.waitstatus_to_exitcode(ended[1])))

    signal.signal(signal.SIGCHLD, reap)
    try:
        for line in sys.stdin:
            request = json.loads(line)
            # A program that ends at once must not be reaped before its name is known.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            running[_spawn(folder, **request)] = request["name"]
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for pid in running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _spawn(folder: Path, name: str, command: list[str], env: dict[str, str]) -> int:
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, folder / f"{name}.log", os.O_WRONLY | os.O_CREAT, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    # Through `env`, a program that cannot be run is an exit with a message like any other.
    return os.posix_spawnp("env", ["env", *command], env, file_actions=streams, setsigmask=[])


def serve_isolated(folder: Path) -> None:
    """Runs `serve` as the first process of new namespaces, in cgroups of its own."""
    cgroups = [parent / folder.name for parent in own_cgroups().values()]

    def join() -> None:
        for cgroup in cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):  # An empty cpuset admits no process.
                if (cgroup / setting).exists():
                    (cgroup / setting).write_text((cgroup.parent / setting).read_text())
            # On a busy machine the whole node would otherwise get the share of one process.
            if (cgroup / "cpu.shares").exists():
                (cgroup / "cpu.shares").write_text(str(8 * 1024))
        command = [*UNSHARE.split(), sys.executable, "-I", __file__, "serve", str(folder)]
        subprocess.run(command, preexec_fn=join, close_fds=False, check=False)
    finally:
        for cgroup in cgroups:
            _remove_cgroup(cgroup)


def _remove_cgroup(cgroup: Path) -> None:
    deadline = time.monotonic() + 30
    while cgroup.exists() and time.monotonic() < deadline:
        try:
            for child, _, _ in os.walk(cgroup, topdown=False):
                Path(child).rmdir()
        except OSError:  # Busy until the last killed process has gone.
            time.sleep(0.1)


def main(action: str, folder: Path) -> None:
    if action == "serve":
        serve(folder)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        {"keep": serve, "keep-isolated": serve_isolated}[action](folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
