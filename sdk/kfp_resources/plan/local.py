"""Runs a step as a local process, to learn the outputs that sizes depend on.

Its declared paths and KFP 2's workspace are in a temporary folder.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import signal
import site
import subprocess
import sysconfig
import venv
from collections.abc import Callable, Mapping
from pathlib import Path

from kfp_resources.errors import ResourceError, shortened
from kfp_resources.plan.values import Json
from kfp_resources.pod import recorder

DEFAULT_TIMEOUT = 120

_LONGEST_OUTPUT = 2**20  # A parameter has to fit into the workflow's status.
_LOG_TAIL = 2000
_GIVE_IT = "Give its outputs with --set-output"


class LocalRunner:
    """Runs commands in a temporary folder, with no container around them.

    Args:
        folder: An empty folder for inputs and outputs, which the caller removes.
        timeout: The seconds that each step may take.
        announce: Is told each command before it runs.
    """

    def __init__(self, folder: Path, timeout: float, announce: Callable[[str], None]) -> None:
        self._folder = folder
        self._timeout = timeout
        self._announce = announce
        self._numbers = itertools.count(1)

    def new_folder(self) -> Path:
        """An empty folder for one step."""
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def workspace(self) -> Path:
        """The folder that stands for the volume which all steps of a run share."""
        folder = self._folder / "workspace"
        folder.mkdir(exist_ok=True)
        return folder

    def execute(
        self, step: str, command: list[str], variables: Mapping[str, str], cwd: Path
    ) -> None:
        """Runs one command to its end, and ends whatever it leaves running."""
        command = [_expand(word, variables) for word in recorder.unwrapped(command)]
        # On one short line, since a component's command often holds its whole source.
        self._announce(shortened(" ".join(f"Running {step}: {shlex.join(command)}".split())))
        log = self._folder / "log"
        environment = {**os.environ, **variables, "TMPDIR": str(cwd), "PATH": self._path()}
        try:
            with log.open("wb") as output:
                process = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            raise ResourceError(f"it cannot run here: {error}", _GIVE_IT) from None
        try:
            status = process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            problem = f"it timed out after {self._timeout:g} s here"
            raise ResourceError(problem, "Raise --timeout, or use --set-output") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status:
            raise ResourceError(f"it exited with status {status} here: {_tail(log)}", _GIVE_IT)

    def _path(self) -> str:
        """A PATH whose Python sees our packages, but keeps what a step installs to itself."""
        home = self._folder / "python"
        if not home.exists():
            venv.create(home, symlinks=True)
            packages = sysconfig.get_path("purelib", "posix_prefix", {"base": str(home)})
            ours = [*site.getsitepackages(), *[site.USER_SITE] * bool(site.ENABLE_USER_SITE)]
            lines = [f"import site; site.addsitedir({path!r})\n" for path in ours]
            Path(packages, "outer.pth").write_text("".join(lines), encoding="utf-8")
        return os.pathsep.join([str(home / "bin"), os.environ.get("PATH", os.defpath)])


def _expand(word: str, variables: Mapping[str, str]) -> str:
    """Expands ``$(NAME)`` and ``$$`` as the kubelet does."""
    pattern = r"\$\$|\$\(([^()]*)\)"
    return re.sub(pattern, lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), word)


def read_output(port: str, path: Path) -> str:
    """The text that a step has written for an output parameter."""
    if not path.is_file():
        raise ResourceError(f"it ran here but wrote no output {port}", _GIVE_IT)
    if path.stat().st_size > _LONGEST_OUTPUT:
        raise ResourceError(f"its output {port} is over 1 MiB, too much for a parameter")
    return path.read_bytes().decode(errors="replace")


def command_of(container: Json) -> list[str]:
    """A container's command, without its arguments."""
    if not container.get("command"):
        raise ResourceError("it has no command but its image's, so it cannot run", _GIVE_IT)
    return list(map(str, container["command"]))


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return " | ".join(line.strip() for line in lines[-3:]) or "it printed nothing"
