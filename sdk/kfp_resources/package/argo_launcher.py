"""A container under KFP's launcher, as in v2-compatible mode: how to read it, and what to mend.

    command: [/kfp-launcher/launch, --task_name, make, ..., --, count=3, --]
    args:    the step's own command
    env:     KFP_V2_RUNTIME_INFO, with the type or the path of each input and output

Each function takes the container as the workflow has it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.model import Json
from kfp_resources.pod import recorder

LAUNCHER = "/kfp-launcher/launch"
RUNTIME_INFO = "KFP_V2_RUNTIME_INFO"

_POD_FOLDER = "/{{pod.name}}"
_SIZE_INPUT = "kfp-resources-size"
# What Go's strconv reads, by the launcher's name for the type.
_NUMBERS = {
    "INT": ("an Integer", r"[-+]?0*[0-9]{1,19}"),
    "DOUBLE": (
        "a Float",
        r"(?i)[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?|nan)",
    ),
}

_SHELL_NAME = "kfp-resources-exit"
_CODE_FILE = "/kfp-launcher/exit-code"
# What each shell does after a failure. The last two files are those of cgroup v2 and v1.
_NOTE_CODE = f"echo $code >{_CODE_FILE}"
_FIND_CODE = (
    f"[ -s {_CODE_FILE} ] && read code <{_CODE_FILE};"
    " for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do"
    ' [ -r $file ] && while read line; do case $line in "oom_kill "[1-9]*) code=137; esac;'
    " done <$file; done"
)


def is_launched(container: Json) -> bool:
    return LAUNCHER in (container.get("command") or ())


def runtime_info(container: Json) -> Json:
    """The ports of a step, as its launcher is told them. Any other step has none."""
    variable = _info_variable(container)
    return dict(json.loads(variable["value"])) if variable else {}


def input_values(words: Sequence[str]) -> dict[str, str]:
    """The value of each input parameter, from the launcher's command."""
    start = words.index("--") + 1
    pairs = (word.partition("=") for word in words[start : words.index("--", start)])
    return {name: value for name, _, value in pairs}


def check_value(text: str, type_name: str, field: str | None = None) -> None:
    """Refuses text that the launcher would fail the pod for, as a parameter of some type."""
    if type_name not in _NUMBERS:
        return
    noun, pattern = _NUMBERS[type_name]
    if not re.fullmatch(pattern, text) or (
        type_name == "INT" and not -(2**63) <= int(text) < 2**63
    ):
        problem = f"{quote(text)} is not {noun}, so KFP's launcher would fail the step"
        remedy = "Give it such a value, or a type that fits it: Float or String"
        raise ResourceError(problem, remedy, field=field)


def separate_artifacts(container: Json) -> None:
    """Gives each pod of a step its own folder for its artifacts.

    The launcher stores them under ``PIPELINE/RUN/TASK_NAME``, so a loop's items would share one.
    """
    command = container["command"]
    if "--task_name" in command and runtime_info(container).get("outputArtifacts"):
        place = command.index("--task_name") + 1
        command[place] = command[place].removesuffix(_POD_FOLDER) + _POD_FOLDER


def add_size_input(container: Json, variable: str) -> None:
    """Makes a variable count in the launcher's cache key, which has inputs but no environment."""
    info = runtime_info(container)
    info["inputParameters"][_SIZE_INPUT] = {"type": "STRING"}
    _info_variable(container)["value"] = json.dumps(info)
    container["command"].insert(-1, f"{_SIZE_INPUT}=$({variable})")


def remove_size_input(container: Json) -> None:
    info = runtime_info(container)
    if info.get("inputParameters", {}).pop(_SIZE_INPUT, None):
        _info_variable(container)["value"] = json.dumps(info)
        container["command"] = [x for x in container["command"] if not x.startswith(_SIZE_INPUT)]


def add_shells(container: Json, shell: str, has_exit_codes: bool) -> None:
    """Has a failed container say why, where the launcher always exits 1.

    A shell around the launcher exits 137 after a kill. That leaves the cache key as it is. To tell
    the step's own exit code as well takes a second shell under the launcher, which does not.
    """

    def wrapped(words: list[str], after_failure: str) -> list[str]:
        script = f"({recorder.become(shell)}) && exit; code=$?; {after_failure}; exit $code"
        return [shell, "-c", script, _SHELL_NAME, *words]

    container["command"] = wrapped(container["command"], _FIND_CODE)
    if has_exit_codes:
        container["args"] = wrapped(container["args"], _NOTE_CODE)


def remove_shells(container: Json) -> None:
    for key in ("command", "args"):
        if _SHELL_NAME in (container.get(key) or ())[3:4]:
            container[key] = container[key][4:]


def _info_variable(container: Json) -> Json:
    return next((x for x in container.get("env") or () if x["name"] == RUNTIME_INFO), {})
