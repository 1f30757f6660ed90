"""Runs a step as a local process, to learn the outputs that sizes depend on.

Its declared paths and KFP 2's workspace are in a temporary folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
import signal
import site
import subprocess
import sysconfig
import venv
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from kfp_resources.errors import ResourceError, shortened
from kfp_resources.plan.model import Caution
from kfp_resources.plan.values import Json
from kfp_resources.pod import recorder
from kfp_resources.pod.sizing_step import as_text

DEFAULT_TIMEOUT = 120

_LONGEST_OUTPUT = 2**20  # A parameter has to fit into the workflow's status.
_LOG_TAIL = 2000
_GIVE_IT = "Give its outputs with --set-output"


class LocalPath(str):
    """Where a step that ran here has left an artifact."""

    __slots__ = ()


class LocalRunner:
    """Runs commands in a temporary folder, with no container around them, and none twice.

    Args:
        folder: An empty folder for inputs and outputs, which the caller removes.
        timeout: The seconds that each step may take.
        announce: Is told each command before it runs.
    """

    def __init__(self, folder: Path, timeout: float, announce: Callable[[str], None]) -> None:
        self._folder, self._timeout, self._announce = folder, timeout, announce
        self._failures: dict[Path, str | None] = {}  # By the folder of each call that has run.

    def folder_for(self, *call: object) -> Path:
        """The folder for one call of a step. A like call gets the same one."""
        digest = hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()
        folder = self._folder / digest[:12]
        folder.mkdir(exist_ok=True)
        return folder

    def launch(
        self,
        step: str,
        command: list[str],
        variables: Mapping[str, str],
        inputs: Json,
        parameters: Iterable[str],
        files: Mapping[str, Json],
    ) -> dict[str, str]:
        """Does for a command what the launcher of either KFP does in a pod, less the metadata.

        Args:
            inputs: Those of the executor's input.
            parameters: The names of its output parameters.
            files: The type of each output artifact.

        Returns:
            Each parameter's text and each artifact's path.
        """
        command = recorder.unwrapped(command)
        root = self.folder_for(step, command, variables, inputs)
        (root / "outputs").mkdir(exist_ok=True)
        paths = {name: root / "outputs" / str(i) for i, name in enumerate([*parameters, *files])}
        report = root / "outputs" / "executor-output.json"
        outputs: Json = {
            "parameters": {name: {"outputFile": str(paths[name])} for name in parameters},
            "artifacts": {name: artifacts(name, files[name], [paths[name]]) for name in files},
            "outputFile": str(report),
        }
        workspace = ("{{$.workspace_path}}", str(self.folder_for("workspace")))
        for old, new in (*_placeholders({"inputs": inputs, "outputs": outputs}), workspace):
            command = [word.replace(old, new) for word in command]
        if left := re.search(r"\{\{\$\.[^{}]*\}\}", " ".join(command)):
            raise Caution(f"only a real run fills in {left[0]}, so it was not run", _GIVE_IT)
        self.execute(step, command, variables, root)

        written = json.loads(report.read_bytes()) if report.is_file() else {}
        # KFP 1.8 wraps each value, as in {"intValue": 3}.
        values = {k: str(*each.values()) for k, each in written.get("parameters", {}).items()}
        values |= {k: as_text(each) for k, each in written.get("parameterValues", {}).items()}
        values |= {k: read_output(k, paths[k]) for k in parameters if k not in values}
        made = outputs["artifacts"] | written.get("artifacts", {})
        return values | {k: LocalPath(each["artifacts"][0]["uri"]) for k, each in made.items()}

    def execute(
        self, step: str, command: list[str], variables: Mapping[str, str], cwd: Path
    ) -> None:
        """Runs a command in its call's folder. For a like call it only repeats any error."""
        if cwd not in self._failures:
            command = [_expand(word, variables) for word in command]
            # On one short line, since a component's command often holds its whole source.
            self._announce(shortened(" ".join(f"Running {step}: {shlex.join(command)}".split())))
            self._failures[cwd] = self._run(command, variables, cwd)
        if failure := self._failures[cwd]:
            raise ResourceError(failure)

    def _run(self, command: list[str], variables: Mapping[str, str], cwd: Path) -> str | None:
        """Waits for a command, ends whatever it leaves running, and says why it failed."""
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
            return f"it cannot run here: {error}. {_GIVE_IT}."
        try:
            status = process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            remedy = "Raise --timeout, or use --set-output"
            return f"it timed out after {self._timeout:g} s here. {remedy}."
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return f"it exited with status {status} here: {_tail(log)}. {_GIVE_IT}." if status else None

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


def artifacts(name: str, kind: Json, paths: Iterable[object]) -> Json:
    """One input or output, as the executor's input lists its files."""
    return {"artifacts": [{"name": name, "type": kind, "uri": str(path)} for path in paths]}


def _placeholders(call: Json) -> Iterator[tuple[str, str]]:
    yield "{{$.outputs.output_file}}", call["outputs"]["outputFile"]
    for port, output in call["outputs"]["parameters"].items():
        yield f"{{{{$.outputs.parameters['{port}'].output_file}}}}", output["outputFile"]
    for side in ("inputs", "outputs"):
        for port, listed in call[side]["artifacts"].items():
            for key in ("path", "uri") if listed["artifacts"] else ():
                yield f"{{{{$.{side}.artifacts['{port}'].{key}}}}}", listed["artifacts"][0]["uri"]
    yield "{{$}}", json.dumps(call)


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
    """A container's command and arguments."""
    if not container.get("command"):
        raise ResourceError("it has no command but its image's, so it cannot run", _GIVE_IT)
    return list(map(str, [*container["command"], *(container.get("args") or ())]))


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return " | ".join(line.strip() for line in lines[-3:]) or "it printed nothing"
