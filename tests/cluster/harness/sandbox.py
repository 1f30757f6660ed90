"""A scratch folder and the programs that run in it."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tests.cluster.harness import keeper
from tests.cluster.harness.programs import TOOLS
from tests.cluster.harness.waiting import wait_until

T = TypeVar("T")

_DEBIAN = TOOLS / "debian"
_FOLDERS = ("usr/sbin", "usr/bin", "sbin", "bin")
# Debian's folders come last, for an `ip` that tools.mk had to unpack.
PATH = ":".join(str(root / folder) for root in (Path("/"), _DEBIAN) for folder in _FOLDERS)


class ProgramFailed(RuntimeError):
    """One of the cluster's programs ended when it should not have."""


def flags(**values: object) -> list[str]:
    """Spells keyword arguments as flags: `secure_port=0` is `--secure-port=0`."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class Sandbox:
    """Runs programs with a clean environment. They and `folder` last until `close` or our death.

    Args:
        isolated: Whether the programs share new namespaces and cgroups. That needs root.
        descriptors: Open files that the programs inherit.
    """

    def __init__(self, *, isolated: bool = False, descriptors: Sequence[int] = ()) -> None:
        # Not pytest's tmp_path: that is kept afterwards, and is too long for a Unix socket.
        self.folder = Path(tempfile.mkdtemp(prefix="kfp-cluster-"))
        self._daemons: list[str] = []
        self._commands_run = 0
        action = "keep-isolated" if isolated else "keep"
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", keeper.__file__, action, self.folder],
            stdin=subprocess.PIPE,
            text=True,
            cwd=self.folder,
            env={"PATH": PATH},
            pass_fds=descriptors,
            start_new_session=True,  # Out of Ctrl-C's reach, so that it can finish cleaning up.
        )

    def close(self) -> None:
        """Ends the programs and removes the folder."""
        self._keeper.communicate()

    def write(self, name: str, content: str | Mapping[str, Any]) -> Path:
        """Writes a file in the folder. A mapping is written as JSON, which is also YAML."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, default=str))
        return path

    def start(
        self, program: str | Path, *arguments: object, prefix: Sequence[str] = (), **env: object
    ) -> None:
        """Starts a program that is meant to keep running, through the command `prefix` if any.

        Its log goes by its file name.
        """
        name = Path(program).name
        self._request(name, [*prefix, program, *arguments], env)
        self._daemons.append(name)

    def run(self, *command: object, **env: object) -> str:
        """Runs a command to its end and returns what it printed."""
        self._commands_run += 1
        name = f"command-{self._commands_run}"
        self._request(name, command, env)
        status = self.wait_until(lambda: self._exit_status(name), f"{command[0]} to end")
        if status != "0":
            raise ProgramFailed(f"{command} ended with status {status}:\n{self.log(name)}")
        return self.log(name)

    def log(self, name: str) -> str:
        """Returns what a program has printed so far."""
        path = self.folder / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_until(self, condition: Callable[[], T | None], what: str) -> T:
        """Polls `condition`, but gives up at once if one of the programs has died."""

        def while_all_run() -> T | None:
            if self._keeper.poll() is not None:
                raise ProgramFailed(f"the keeper ended while we waited for {what}")
            for name in self._daemons:
                if status := self._exit_status(name):
                    self._daemons.remove(name)  # One broken controller need not fail the others.
                    raise ProgramFailed(f"{name} ended with status {status}\n{self._tail(name)}")
            return condition()

        return wait_until(
            while_all_run, what, explain=lambda: "\n".join(map(self._tail, self._daemons[-3:]))
        )

    def _request(self, name: str, command: Sequence[object], env: Mapping[str, object]) -> None:
        environment = {"PATH": PATH, "HOME": self.folder, **env}
        request = {
            "name": name,
            "command": [str(word) for word in command],
            "env": {key: str(value) for key, value in environment.items()},
        }
        print(json.dumps(request), file=self._keeper.stdin, flush=True)

    def _exit_status(self, name: str) -> str:
        path = self.folder / f"{name}.exit"
        return path.read_text() if path.exists() else ""

    def _tail(self, name: str) -> str:
        lines = [line[:500] for line in self.log(name).splitlines()[-15:]]
        return "\n".join([f"--- end of {name}'s log", *lines])
