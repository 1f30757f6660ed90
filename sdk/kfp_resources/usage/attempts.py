"""Turns the pods of finished runs into the rows of a history."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.usage.history import Attempt, State
from kfp_resources.usage.records import Record, read_records
from kfp_resources.usage.workflows import Run, StepPod, plain_name

_LOGS_AT_ONCE = 8
_SIGNALLED = (130, 137, 143)
_STOP_MESSAGE = re.compile("deadline|shutdown|terminated|stopped|deleted|evicted|low on", re.I)


class Gap(NamedTuple):
    """Something that could not be read. `step` is empty if that is the whole run."""

    run: str
    step: str
    reason: str


@dataclass
class Reading:
    """What some pods' logs hold, and what they lack."""

    attempts: list[Attempt] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def add(self, other: Reading) -> None:
        self.attempts += other.attempts
        self.gaps += other.gaps


def finished_runs(
    names: Iterable[str], fetch: Callable[[str], Run], gaps: list[Gap], pipeline: str | None = None
) -> Iterator[Run]:
    """Fetches each run, or each of one pipeline. Those that cannot be had are added to `gaps`."""
    for name in names:
        try:
            run = fetch(name)
            if not run.has_ended:
                raise ResourceError("it has not ended yet")
            is_wanted = pipeline is None or run.pipeline == plain_name(pipeline)
            if is_wanted and not run.pods:
                raise ResourceError("none of its steps ran: they were cached, or never started")
        except ResourceError as error:
            gaps.append(Gap(name, "", error.advice))
        else:
            if is_wanted:
                yield run


def read_pods(pods: Iterable[tuple[Run, StepPod]]) -> Iterator[Reading]:
    """One reading for each pod, in order. Several logs are fetched at once."""
    pool = ThreadPoolExecutor(_LOGS_AT_ONCE)
    try:
        yield from pool.map(lambda each: _read_pod(*each), pods)
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, the logs still queued are not wanted.


def _read_pod(run: Run, pod: StepPod) -> Reading:
    gap = partial(Gap, run.id, pod.step)
    try:
        log = run.read_log(pod).decode(errors="replace")
    except ResourceError as error:
        return Reading([], [gap(f"cannot read the log of {pod.name}: {error.problem}")])
    reading = Reading()
    records = read_records(log.split("\n"))
    if not records:
        reading.gaps.append(gap("its log has no record. Was it compiled with record=True?"))
    for record in records:
        if not record.figures.get("memory"):
            reading.gaps.append(gap("the recorder found no figures in /sys/fs/cgroup"))
        try:
            scale = record.input()
        except ResourceError as error:
            scale = None
            reading.gaps.append(gap(f"scales_with is left out: {error.problem}"))
        reading.attempts.append(_attempt(run, pod, record, scale))
    return reading


def _attempt(run: Run, pod: StepPod, record: Record, scale: float | None) -> Attempt:
    figures = record.figures
    # On KFP 2 the driver's container has what the recorder is told elsewhere.
    container = {} if record.worker else pod.container
    asked = container.get("resources", {})
    requests = asked.get("limits", {}) | asked.get("requests", {})
    memory = figures.get("memory_request") or parse_quantity(requests.get("memory"))
    cpu = _thousandths(figures.get("cpu_request")) or parse_quantity(requests.get("cpu"))
    return Attempt(
        pipeline=run.pipeline,
        run=run.id,
        step=record.step or pod.step,
        attempt=f"{pod.node['id']}/{record.id}",  # KFP's Retry button uses a node's id again.
        worker=record.worker,
        state=_state(pod, record),
        image=record.labels.get("image") or container.get("image", ""),
        started=pod.node.get("startedAt") or "",
        seconds=_thousandths(figures.get("ms")),
        input=scale,
        memory_peak=figures.get("memory") or None,
        memory_request=int(memory) if memory else None,
        memory_limit=figures.get("limit"),
        cpu_seconds=_thousandths(figures.get("cpu_ms")) if figures.get("memory") else None,
        cpu_request=float(cpu) if cpu else None,
        gpu_memory_peak=figures.get("gpu_mi", 0) * 2**20 or None,
    )


def _thousandths(amount: int | None) -> float | None:
    return None if amount is None else amount / 1000


def _state(pod: StepPod, record: Record) -> State:
    status = record.figures.get("exit")
    message = record.ending if record.worker else pod.node.get("message", "")
    has_succeeded = status == 0 if record.worker else pod.node["phase"] == "Succeeded"
    if has_succeeded:
        return "succeeded"
    if "OOMKilled" in message or record.figures.get("kills"):
        return "oom"
    if status is None or status in _SIGNALLED or _STOP_MESSAGE.search(message):
        return "stopped"
    return "failed"
