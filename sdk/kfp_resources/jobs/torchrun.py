"""What torchrun is told: each worker's place in the job, and how many processes to start."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup
from kfp_resources.kube.api import Data
from kfp_resources.sizes.text import Unknown

PORT = 29500
RENDEZVOUS_PORT = 29400
# Until DNS lists it, the first worker cannot tell that the endpoint is itself. So every worker
# serves a store; all of them still connect to the endpoint's, and the others lie idle.
SERVE_A_STORE = "is_host"
PROCESSES = "PET_NPROC_PER_NODE"

_UNKNOWN = "\0"  # No argument can hold this.
# From the program's name to the script's, after which the options are the script's own.
_OWN_OPTIONS = re.compile(
    r"(?s)(?<![-\w.])(?:torchrun|torch\.distributed\.(?:run|launch))(\s.*?)(?:\.py\b|\s-m\s|\Z)"
)
_VARIABLES = {"nproc-per-node": PROCESSES, "nnodes": "PET_NNODES"}


def annotation(key: str) -> Data:
    """The source of a variable that holds one of the pod's annotations."""
    return {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}


def variables(
    job: Blueprint, group: WorkerGroup, name: str, host: str, index: Data, rank: Data | Count | None
) -> list[Data]:
    """A worker's ``env``. See `Backend.worker_template` for the arguments."""
    own = {each["name"]: each for each in copy.deepcopy(group.container.get("env", []))}
    ours = {
        "JOB_NAME": name,
        "ROLE_NAME": group.name,
        "REPLICA_INDEX": index,
        "RANK": rank,
        "WORLD_SIZE": job.workers,
        "MASTER_ADDR": host,
        "MASTER_PORT": PORT,
        "PYTHONUNBUFFERED": 1,
    }
    count = None if PROCESSES in own else processes(job, group)
    if job.elastic:
        ours |= _elastic_settings(job.elastic, name, host, count)
    else:
        ours |= {
            "PET_NNODES": job.workers,
            PROCESSES: count,
            "PET_NODE_RANK": rank,
            "PET_MASTER_ADDR": "$(MASTER_ADDR)" if "MASTER_ADDR" in own else host,
            "PET_MASTER_PORT": "$(MASTER_PORT)" if "MASTER_PORT" in own else PORT,
        }
    # Ours come first, so that the user's can refer to them. One that the user sets is theirs.
    first = [own.pop(k, None) or _variable(k, v) for k, v in ours.items() if v is not None]
    return [*first, *own.values()]


def rendezvous(elastic: Data, host: str) -> tuple[str, Data]:
    """The endpoint and its settings."""
    if elastic["rdzv_endpoint"]:
        return elastic["rdzv_endpoint"], elastic["rdzv_conf"]
    if elastic["rdzv_backend"] in ("etcd", "etcd-v2"):
        raise ResourceError(
            "etcd does not run in the workers", "Give rdzv_endpoint", field="elastic, rdzv_backend"
        )
    return f"{host}:{RENDEZVOUS_PORT}", {SERVE_A_STORE: "1"} | elastic["rdzv_conf"]


def _elastic_settings(elastic: Data, name: str, host: str, count: str | None) -> Data:
    endpoint, settings = rendezvous(elastic, host)
    return {
        "PET_NNODES": f"{elastic['min_replicas']}:{elastic['max_replicas']}",
        PROCESSES: count,
        "PET_RDZV_BACKEND": elastic["rdzv_backend"],
        "PET_RDZV_ENDPOINT": endpoint,
        "PET_RDZV_ID": name,
        "PET_RDZV_CONF": ",".join(f"{key}={value}" for key, value in settings.items()) or None,
        "PET_MAX_RESTARTS": elastic["max_restarts"],
        # With the store that newer torchruns share, a worker that joins late never gets in.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1,
        "LOGLEVEL": "INFO",  # Makes torchrun say how many workers each rendezvous gathered.
    }


def _variable(name: str, value: object) -> Data:
    if isinstance(value, dict):
        return {"name": name, "valueFrom": value}
    return {"name": name, "value": str(value)}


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


def check_resizable(job: Blueprint) -> None:
    """A flag beats the variables through which torchrun learns an elastic job's bounds."""
    group = job.groups[0]
    if job.elastic and (nodes := _nodes(group)):
        problem = f"torchrun's --nnodes or --standalone fixes the size of an elastic job at {nodes}"
        raise ResourceError(problem, "Leave it out", field=f"role '{group.name}', command")


def warnings_for(job: Blueprint) -> list[str]:
    """All that the author should know of a job that is about to be submitted."""
    return [*command_warnings(job), *(each for group in job.groups for each in group.warnings)]


def command_warnings(job: Blueprint) -> Iterator[str]:
    """Names each role whose author has told torchrun to leave GPUs or workers out."""
    for group in (group for group in job.groups if _options(group) is not None):
        start = f"role '{group.name}': torchrun would"
        is_one = (_count("nproc-per-node", group) or processes(job, group)) == "1"
        if is_one and group.gpus.isdecimal() and int(group.gpus) > 1:
            yield (
                f"{start} start one process on a worker with {group.gpus} GPUs, as it is told to."
                " Leave the count out to get one for each GPU."
            )
        nodes = _nodes(group)
        if nodes and isinstance(job.workers, int) and nodes not in (job.workers, group.replicas):
            remedy = "Leave out --nnodes and --standalone"
            yield f"{start} join {nodes} of {job.workers} workers. {remedy}."


def _nodes(group: WorkerGroup) -> int:
    """The one number of nodes that the author has told torchrun; 0 if there is none."""
    count = "1" if "--standalone" in (_options(group) or "") else _count("nnodes", group) or ""
    return int(count) if count.isdecimal() else 0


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
