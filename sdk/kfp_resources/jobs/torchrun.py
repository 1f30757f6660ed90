"""How many processes ``torchrun`` starts, and the faults that show only once a job has GPUs."""

from __future__ import annotations

import re

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.blueprint import Blueprint, WorkerGroup
from kfp_resources.sizes.text import Unknown

PROCESSES = "PET_NPROC_PER_NODE"

_UNKNOWN = "\0"  # No argument can hold this.
# From the program's name to the script's, after which the options are the script's own.
_OWN_OPTIONS = re.compile(
    r"(?s)(?<![-\w.])(?:torchrun|torch\.distributed\.(?:run|launch))(\s.*?)(?:\.py\b|\s-m\s|\Z)"
)
_VARIABLES = {"nproc-per-node": PROCESSES, "nnodes": "PET_NNODES"}


def processes(job: Blueprint, group: WorkerGroup) -> str | None:
    """For `PROCESSES`: the author's count, or one for each GPU. None leaves torchrun's 1."""
    chosen = group.variables.get(PROCESSES) or (job.elastic or {}).get("nproc_per_node")
    return chosen or (None if group.gpus in ("0", "1") else group.gpus)


def relies_on_variable(group: WorkerGroup) -> bool:
    """Whether a role starts torchrun with no flag for the number of processes."""
    options = _options(group)
    return options is not None and not _flag("nproc-per-node", options)


def check_counts(job: Blueprint) -> None:
    """Refuses a fraction, on which torchrun would fail only after the job's wait in its queue."""
    for group in job.groups:
        for name in _VARIABLES:
            if re.fullmatch(r"[0-9]*\.[0-9]+", count := _count(name, group) or ""):
                raise ResourceError(
                    f"torchrun gets --{name} {count}, which is not whole",
                    "End the formula with .round_up(1), which is what gpu= and replicas= do",
                    field=f"role '{group.name}'",
                )


def warnings_for(job: Blueprint) -> list[str]:
    """All that the author should know of a job that is about to be submitted."""
    return [*command_warnings(job), *(each for group in job.groups for each in group.warnings)]


def command_warnings(job: Blueprint) -> list[str]:
    """Names each role whose author has told torchrun to leave GPUs without a process."""
    return [
        f"role '{group.name}': torchrun would start one process on a worker with {group.gpus}"
        " GPUs, as it is told to. Leave the count out to get one for each GPU."
        for group in job.groups
        if _options(group) is not None and group.gpus.isdecimal() and int(group.gpus) > 1
        if (_count("nproc-per-node", group) or processes(job, group)) == "1"
    ]


def _options(group: WorkerGroup) -> str | None:
    """Torchrun's own options, if the role's command starts it."""
    words = [*group.container.get("command", []), *group.container.get("args", [])]
    line = " ".join(_UNKNOWN if isinstance(word, Unknown) else word for word in words)
    found = _OWN_OPTIONS.search(line)
    return found[1] if found else None


def _flag(name: str, options: str) -> str | None:
    values = re.findall(rf"--{name.replace('-', '[-_]')}[= ]+['\"]?([^\s'\"]+)", options)
    return values[-1] if values else None


def _count(name: str, group: WorkerGroup) -> str | None:
    """What the author has set an option to, by its flag or else by its variable."""
    if (options := _options(group)) is None:
        return None
    if (value := _flag(name, options)) is None:
        return group.variables.get(_VARIABLES[name])
    variable = re.fullmatch(r"\$[({]?(\w+)[)}]?", value)
    return group.variables.get(variable[1], _UNKNOWN) if variable else value
