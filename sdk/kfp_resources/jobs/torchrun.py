"""Warns of what would show only once a job has its GPUs, above all in a ``torchrun`` command."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kfp_resources.jobs.backends.base import Backend
from kfp_resources.jobs.backends.workers import gpu_count, variables
from kfp_resources.jobs.blueprint import Blueprint, WorkerGroup, is_above
from kfp_resources.sizes.text import Unknown

_UNKNOWN = "\0"  # No argument can hold this.
# From the program's name to the script's, after which the options are the script's own.
_OWN_OPTIONS = re.compile(
    r"(?s)(?<![-\w.])(?:torchrun|torch\.distributed\.(?:run|launch))(\s.*?)(?:\.py\b|\s-m\s|\Z)"
)
_COUNTS = {"nproc-per-node": "PET_NPROC_PER_NODE", "nnodes": "PET_NNODES"}


def warnings_for(backend: Backend, job: Blueprint) -> list[str]:
    """All that the author should know of a job that is about to be submitted."""
    found = command_warnings(backend, job)
    for group in job.groups:
        spec = group.template["spec"]
        memory = spec["containers"][0]["resources"].get("limits", {}).get("memory")
        for volume in spec.get("volumes", []):
            if is_above(shm := volume.get("emptyDir", {}).get("sizeLimit"), memory):
                found.append(
                    f"role '{group.name}', shm: {shm} is above the memory limit, {memory},"
                    " that its contents count towards."
                )
    return found


def command_warnings(backend: Backend, job: Blueprint) -> list[str]:
    """What is amiss in each role's command, as far as its values are known."""
    return [
        f"role '{group.name}': {problem}"
        for group in job.groups
        for problem in _problems(backend, job, group)
    ]


def _problems(backend: Backend, job: Blueprint, group: WorkerGroup) -> Iterator[str]:
    container = group.template["spec"]["containers"][0]
    words = [*container.get("command", []), *container.get("args", [])]
    line = " ".join(_UNKNOWN if isinstance(word, Unknown) else word for word in words)
    if not (options := _OWN_OPTIONS.search(line)):
        return
    counts = {name: _count(name, options[1], variables(group.template)) for name in _COUNTS}
    for name, count in counts.items():
        if count and re.fullmatch(r"[0-9]*\.[0-9]+", count):
            yield (
                f"torchrun gets --{name} {count}, which is not whole."
                " End the formula with .round_up(1), which is what gpu= and replicas= do."
            )
    processes = counts["nproc-per-node"]
    if processes is None and _UNKNOWN not in options[1] and not backend.counts_gpus:
        processes = job.elastic["nproc_per_node"] if job.elastic else "1"
    if processes == "1" and (gpus := gpu_count(group.template) or 0) > 1:
        remedy = "Give Elastic nproc_per_node='gpu'" if job.elastic else "Pass --nproc-per-node gpu"
        yield f"torchrun would start one process on a worker with {gpus} GPUs. {remedy}."


def _count(name: str, options: str, env: dict[str, str]) -> str | None:
    """What an option is set to, by its flag or else by its variable."""
    flags = re.findall(rf"--{name.replace('-', '[-_]')}[= ]+['\"]?([^\s'\"]+)", options)
    if not flags:
        return env.get(_COUNTS[name])
    variable = re.fullmatch(r"\$[({]?(\w+)[)}]?", flags[-1])
    return env.get(variable[1], _UNKNOWN) if variable else str(flags[-1])
