"""Runs a step as a local process, to learn the outputs that sizes depend on."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import site
import subprocess
import sysconfig
import venv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kfp_resources.plan.model import is_unknown
from kfp_resources.plan.scope import Scope, substitute
from kfp_resources.plan.v2_launcher import LAUNCHER, Launch
from kfp_resources.sizing.errors import ResourceError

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

    def run(self, template: Mapping[str, Any], scope: Scope) -> dict[str, str]:
        """Each parameter's text and each artifact's path; nothing if an input is unknown."""
        container = template["container"]
        words = [*(container.get("command") or []), *(container.get("args") or [])]
        variables = {v["name"]: v["value"] for v in container.get("env") or [] if "value" in v}
        if not container.get("command"):
            raise ResourceError("it has no command but its image's, so it cannot run", _GIVE_IT)
        words, variables = substitute([list(map(str, words)), variables], scope, needed=True)
        artifacts = (template.get("inputs") or {}).get("artifacts") or []
        files = {each["path"]: scope[f"inputs.artifacts.{each['name']}"] for each in artifacts}
        if is_unknown([words, variables, [file.read(needed=True) for file in files.values()]]):
            return {}

        root = self.new_folder()
        outputs = _output_paths(template)
        local = {path: _inside(root, path) for path in (*files, *outputs.values())}
        for path, file in files.items():
            _place(file.read(), local[path], is_path=file.kind == "file")
        launch = Launch(words, variables, local, root) if words[0] == LAUNCHER else None
        command = launch.command if launch else _relocate(words, local)
        variables = dict(zip(variables, _relocate(list(variables.values()), local), strict=True))
        self.execute(
            template["name"], [expand(word, variables) for word in command], variables, root
        )
        if launch:
            launch.collect()
        return {name: _read_output(name, local[path]) for name, path in outputs.items()}

    def new_folder(self) -> Path:
        """An empty folder for one step."""
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def execute(
        self, step: str, command: list[str], variables: Mapping[str, str], cwd: Path
    ) -> None:
        """Runs one command to its end, and ends whatever it leaves running."""
        cwd.mkdir(exist_ok=True)
        self._announce(f"Running {step}: {shlex.join(map(_one_line, command))}")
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


def expand(word: str, variables: Mapping[str, str]) -> str:
    """Expands ``$(NAME)`` and ``$$`` as the kubelet does."""
    pattern = r"\$\$|\$\(([^()]*)\)"
    return re.sub(pattern, lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), word)


def _output_paths(template: Mapping[str, Any]) -> dict[str, str]:
    outputs = template.get("outputs") or {}
    paths = {
        f"parameters.{p['name']}": p["valueFrom"]["path"] for p in outputs.get("parameters", [])
    }
    return paths | {f"artifacts.{a['name']}": a["path"] for a in outputs.get("artifacts", [])}


def _inside(root: Path, path: str) -> Path:
    local = root / os.path.normpath(f"/{path}").lstrip("/")
    local.parent.mkdir(parents=True, exist_ok=True)
    return local


def _place(content: str, target: Path, *, is_path: bool) -> None:
    if not is_path:
        target.write_text(content, encoding="utf-8")
    elif Path(content).is_dir():
        shutil.copytree(content, target, symlinks=True)
    elif Path(content).exists():
        shutil.copy(content, target)


def _relocate(words: list[str], local: Mapping[str, Path]) -> list[str]:
    """Points the container's paths into the temporary folder, also inside a script."""
    if not local:
        return words
    paths = "|".join(map(re.escape, sorted(local, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./-])({paths})(?![\w.-])")
    return [pattern.sub(lambda match: str(local[match[1]]), word) for word in words]


def _read_output(name: str, path: Path) -> str:
    kind, _, port = name.partition(".")
    if kind == "artifacts":
        return str(path)
    if not path.is_file():
        raise ResourceError(f"it ran here but wrote no output {port}", _GIVE_IT)
    if path.stat().st_size > _LONGEST_OUTPUT:
        raise ResourceError(f"its output {port} is over 1 MiB, too much for a parameter")
    return path.read_bytes().decode(errors="replace").removesuffix("\n")


def _one_line(word: str) -> str:
    lines = word.strip().splitlines()
    return f"{lines[0]} ... ({len(lines)} lines)" if len(lines) > 1 else word


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return " | ".join(line.strip() for line in lines[-3:]) or "it printed nothing"
