"""Reads the lines that the recorder prints among a step's own, and makes attempts of them.

A log gives a `Record` for each run of the recorder. With what the workflow says of the pod, each
record becomes an `Attempt`. Whatever cannot be read is a `Gap`, and stops nothing else.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from kfp_resources.errors import ResourceError, quote
from kfp_resources.pod.recorder import MARKER, WORKER
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.grammar import ANY
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.size import ExactNumber
from kfp_resources.usage.history import Attempt, State
from kfp_resources.usage.runs import Run, StepPod, plain_name

# The step may have left a line unfinished. A job's launcher puts the worker's name first.
_LINE = re.compile(rf"(?:\[(?P<worker>[^]\s]+)\] )?.*?{MARKER} id=(?P<id>\d+) (?P<rest>.*)")
_WORKER_FAILED = re.compile(r"(?P<worker>\S+) \(pod \S+\) failed: (?P<reason>.*)")
_NUMBER = re.compile("[0-9]{1,18}")  # This leaves out the 2**63 that is cgroup v1's "no limit".

_LOGS_AT_ONCE = 8
_SIGNALLED = (130, 137, 143)  # The exit statuses for SIGINT, SIGKILL and SIGTERM.
_STOP_MESSAGE = re.compile("deadline|shutdown|terminated|stopped|deleted|evicted|low on", re.I)


@dataclass
class Record:
    """What one run of the recorder printed.

    Attributes:
        id: Tells it from another run in the same pod.
        worker: The name of a job's worker; empty for a step.
        labels: What the compiler told it, such as ``step`` and ``image``.
        figures: The largest value of each figure. ``exit`` is missing if the recorder was killed.
        operands: The run-time values behind `scales_with`.
        ending: Why a worker failed, as its launcher says.
    """

    id: str
    worker: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    figures: dict[str, int] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)
    ending: str = ""

    @property
    def step(self) -> str:
        return unquote(self.labels.get("step", ""))

    def input(self) -> float | None:
        """The value of `scales_with`, if the step has one.

        Raises:
            ResourceError: If the run's values give no number.
        """
        if "formula" not in self.labels:
            return float(ANY.read(self.operands[0])[0]) if self.operands else None
        text = unquote(self.labels["formula"])
        try:
            number = ExactNumber(Formula.from_data(json.loads(text)), "scales_with")
        except (ValueError, TypeError, LookupError, AttributeError):
            raise ResourceError(f"{quote(text)} is not a formula") from None
        values = {str(i): operand for i, operand in enumerate(self.operands)}
        return float(ANY.read(number.resolve(values))[0])

    def add(self, text: str) -> None:
        """Takes in what follows the id on one line."""
        words, *operands = re.split(" input= ?", text.rstrip())
        self.operands = operands or self.operands
        for key, _, value in (word.partition("=") for word in words.split()):
            if key in ("step", "image", "formula"):
                self.labels[key] = value
            elif _NUMBER.fullmatch(value):
                self.figures[key] = max(int(value), self.figures.get(key, 0))


def read_records(log: Sequence[str]) -> list[Record]:
    """The step's own record or, in the log of a job's launcher, that of each worker's attempt.

    >>> [record] = read_records(["50%... kfp-resources-usage id=7 step=train input=4Ki"])
    >>> record.step, record.input()
    ('train', 4096.0)
    """
    lines = [match for line in log if MARKER in line and (match := _LINE.match(line))]
    is_job = any(line["rest"].startswith(f"{WORKER} ") for line in lines)
    records: dict[tuple[str, str], Record] = {}
    for line in lines:
        worker = line["worker"] if is_job else None
        key = line["id"], worker or ""
        records.setdefault(key, Record(*key)).add(line["rest"])
    if not is_job:  # Any later record is of something that the step ran or quoted.
        return list(records.values())[:1]
    _add_endings(list(records.values()), log)
    return list(records.values())


def _add_endings(records: list[Record], log: Sequence[str]) -> None:
    """Gives a worker's failed attempts their reasons, in turn. One killed whole can print none."""
    failed: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.figures.get("exit") != 0:
            failed[record.worker].append(record)
    for match in filter(None, map(_WORKER_FAILED.match, log)):
        if waiting := failed[match["worker"]]:
            waiting.pop(0).ending = match["reason"]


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
            if pipeline is not None and run.pipeline != plain_name(pipeline):
                continue
            if not run.pods:
                raise ResourceError("none of its steps ran: they were cached, or never started")
        except ResourceError as error:
            gaps.append(Gap(name, "", error.advice))
        else:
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
    resources = container.get("resources", {})
    requests = resources.get("limits", {}) | resources.get("requests", {})  # A limit stands in.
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
    if record.worker:  # The pod is the job's launcher, which has passed on how the worker ended.
        has_succeeded, message = status == 0, record.ending
    else:
        has_succeeded, message = pod.node["phase"] == "Succeeded", pod.node.get("message", "")
    if has_succeeded:
        return "succeeded"
    if "OOMKilled" in message or record.figures.get("kills"):
        return "oom"
    if status is None or status in _SIGNALLED or _STOP_MESSAGE.search(message):
        return "stopped"
    return "failed"
