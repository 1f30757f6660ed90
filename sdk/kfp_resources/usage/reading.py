"""Makes an `Attempt` of each pod of each run, from its record and from what the run says of it.

Whatever cannot be read is a `Gap`, and stops nothing else.
"""

from __future__ import annotations

import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError, Unreachable
from kfp_resources.files.documents import parse_documents
from kfp_resources.jobs.launcher import JOB_OPTION
from kfp_resources.kube.api import Api, Data
from kfp_resources.package import argo_step, ir_step, passes
from kfp_resources.package.argo import V2_MARK
from kfp_resources.package.formats import PackageFile
from kfp_resources.package.ir_graph import at
from kfp_resources.package.model import Options
from kfp_resources.pod import growth
from kfp_resources.pod.recorder import MARKER
from kfp_resources.sizes.kubernetes import DEFAULT_GPU
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.sizes.mark import PRODUCT_LABEL, Mark
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.history import Attempt, State
from kfp_resources.usage.listing import Listing, Wanted
from kfp_resources.usage.records import Record, read_records
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.sites import Site
from kfp_resources.usage.workflows import (
    Pod,
    Workers,
    exit_code_in,
    is_gpu,
    memory_limit_in,
    parse_time,
    requests_in,
)

Progress = Callable[[int, int], None]
"""Is told how many runs have been read, and of how many."""

_RUNS_AT_ONCE, _LOGS_AT_ONCE = 4, 8
# The last words of the v2-compatible launcher, and of the pod that KFP 1.8's cache puts in.
_CACHED = re.compile(r"\.go:\d+\] Cached$|^\"?This step output is taken from cache", re.MULTILINE)
_JOB_WAITED = re.compile(r"^Job \S+ has waited (\d+) s", re.MULTILINE)
_WORKER_FAILED = re.compile(r"^(\S+) \(pod (\S+)\) failed: (.*)", re.MULTILINE)
_CLOCK_SLACK = 2  # Seconds. A node's times are whole ones.
_GKE_LABEL = "cloud.google.com/gke-accelerator"
JOB_GREW = re.compile(r"^Job \S+ ran out of memory\. Attempt", re.MULTILINE)  # In a launcher's log.
_KILLED = 137
_SIGNALLED = (130, _KILLED, 143)  # The exit statuses for SIGINT, SIGKILL and SIGTERM.
_STOP_MESSAGE = re.compile("deadline|shutdown|terminated|stopped|deleted|evicted|low on", re.I)
# KFP 2's launcher exits 1 however its child has ended.
_LAUNCHERS_LAST_LINE = re.compile(r"execute component: (?:signal: killed|exit status (\d+))")
_opening = threading.Lock()
_NO_POLICY = Policy()


class Gap(NamedTuple):
    """Something that could not be read. `step` is empty if that is the whole run."""

    run: str
    step: str
    reason: str


@dataclass
class Reading:
    """What some runs hold, and what they lack."""

    attempts: list[Attempt] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def add(self, other: Reading) -> None:
        self.attempts += other.attempts
        self.gaps += other.gaps


def read_runs(
    server: KfpServer, wanted: Wanted, policy: Policy = _NO_POLICY, progress: Progress | None = None
) -> Iterator[Reading]:
    """A reading for each wanted run of KFP's.

    When catching up with a history, an outage ends it. A later run in the history would hide the
    one that was missed.
    """
    site = Site(server)
    listing = Listing(server, wanted, lambda run: site.run(run).pipeline)
    ids = listing.ids()
    if listing.shortfall:
        yield Reading([], [Gap("list", "", listing.shortfall)])
    yield from _read_all(site, ids, policy, progress, in_order=not (wanted.ids or wanted.last))


def read_workflows(
    api: Api, names: Sequence[str], policy: Policy = _NO_POLICY, progress: Progress | None = None
) -> Iterator[Reading]:
    """A reading for each of some workflows in the client's namespace."""
    return _read_all(Site(api), list(dict.fromkeys(names)), policy, progress, in_order=False)


def _read_all(
    site: Site, names: list[str], policy: Policy, progress: Progress | None, in_order: bool
) -> Iterator[Reading]:
    runs, logs = ThreadPoolExecutor(_RUNS_AT_ONCE), ThreadPoolExecutor(_LOGS_AT_ONCE)
    try:
        futures = [runs.submit(_read_run, site, name, policy, logs) for name in names]
        for done, future in enumerate(futures):
            try:
                reading = future.result()
            except ResourceError as error:
                reading = Reading([], [Gap(names[done], "", error.advice)])
                if in_order and isinstance(error, Unreachable):
                    reason = f"{error.problem}. It and any later runs are left for the next time"
                    yield Reading([], [Gap(names[done], "", reason)])
                    return
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                reason = f"its workflow has a part that cannot be read ({error!r})"
                reading = Reading([], [Gap(names[done], "", reason)])
            if progress:
                progress(done + 1, len(names))
            yield reading
    finally:  # After Ctrl-C, what is still queued is not wanted.
        runs.shutdown(wait=False, cancel_futures=True)
        logs.shutdown(cancel_futures=True)


def _read_run(site: Site, name: str, policy: Policy, logs: ThreadPoolExecutor) -> Reading:
    run = site.run(name)
    if not run.has_ended:
        raise ResourceError("it has not ended yet")
    steps = [pod for pod in run.pods if pod.is_step]
    reading = Reading([], [Gap(run.id, "all", run.shortfall)] if run.shortfall else [])
    for part in logs.map(lambda pod: _PodReader(site, pod, policy).read(), steps):
        reading.add(part)
    if run.shortfall:  # KFP gives a pod's log for the nodes around it too. Its own comes last.
        found = {(a.step, a.worker, a.attempt.partition("/")[2]): a for a in reading.attempts}
        reading.attempts = list(found.values())
    return reading


class _PodReader:
    """The attempts of one pod: its own, or those of the workers of the job that it launched."""

    def __init__(self, site: Site, pod: Pod, policy: Policy) -> None:
        self._site, self._pod, self._policy = site, pod, policy
        self._step = step_of(pod)
        self._gaps: list[Gap] = []
        self._is_job = JOB_OPTION in pod.words

    def read(self) -> Reading:
        pod, step = self._pod, self._step
        if step and step.is_helper and not self._is_job:
            return Reading()
        log = self._log()
        records = read_records(log.split("\n"))
        if not records and _CACHED.search(log):
            return Reading()
        if records:
            attempts = [self._recorded(record) for record in records]
        elif pod.run.shortfall:
            return Reading()
        else:
            attempts = list(self._workers(log)) if self._is_job else [self._own()]
            if self._is_recorded and not self._gaps and pod.has_succeeded:
                self._note("it was compiled to be recorded, but its log has no record")
        return Reading(attempts, self._gaps)

    @property
    def _is_recorded(self) -> bool:
        return any(MARKER in word for word in self._pod.words)

    def _log(self) -> str:
        """As much of the log as is needed. The workflow's status may have the record."""
        pod = self._pod
        kept = pod.parameters("outputs").get(MARKER, "")
        if MARKER in kept and pod.archived_log:  # That has shown that it is not from the cache.
            return kept
        may_be_cached = V2_MARK in at(pod.run.workflow, "metadata", "annotations")
        if self._step and pod.words and not (self._is_recorded or self._is_job or may_be_cached):
            return ""
        try:
            return self._site.log(pod)
        except Unreachable:
            raise
        except ResourceError as error:
            records = read_records(kept.split("\n"))
            if records and pod.seconds is not None:
                is_own = records[0].measured().get("seconds", 0) <= pod.seconds + _CLOCK_SLACK
                return kept if is_own else "This step output is taken from cache"
            if self._is_recorded or not pod.words:
                self._note(f"cannot read the log: {error.advice}")
            return ""

    def _note(self, reason: str) -> None:
        self._gaps.append(Gap(self._pod.run.id, self._pod.task, reason))

    def _own(self, record: Record | None = None) -> Attempt:
        """The step's attempt, with no figure from its record."""
        pod, step = self._pod, self._step
        mark = step.mark if step else Mark()
        attempt = self._sized(step.identity if step else pod.task, pod.spec, mark)
        has_succeeded = pod.has_succeeded
        if record and pod.run.shortfall:  # Only the record tells this attempt from a later one.
            has_succeeded = record.figures.get("exit") == 0
        state = state_of(has_succeeded, pod.message, mark, record)
        is_grown = growth.TEMPLATE_PREFIX in pod.name
        is_off = mark.on_oom and pod.is_kfp2 and not is_grown
        return replace(attempt, state=state, growth="off" if is_off else "")

    def _recorded(self, record: Record) -> Attempt:
        base = self._recorded_worker(record) if record.worker else self._own(record)
        measured = record.measured()
        if base.image and record.gpus_seen > (base.gpu_request or 0):  # It saw other pods' too.
            measured = {name: value for name, value in measured.items() if "gpu" not in name}
        if not measured.get("memory_peak"):
            self._note("the recorder found no figures in /sys/fs/cgroup")
        try:
            measured["input"] = record.input()
        except ResourceError as error:
            self._note(f"scales_with is left out: {error.problem}")
        # KFP's Retry button uses a node's id again.
        measured["attempt"] = f"{self._pod.node['id']}/{record.id}"
        measured["pipeline"] = plain_name(record.pipeline) or base.pipeline
        attempt = replace(base, step=record.step or base.step, **measured)
        if "exit" in record.figures:
            return attempt
        ended = parse_time(self._pod.node.get("finishedAt"))
        if ended and base.seconds and "at" in record.figures:
            return _cut_short(attempt, min(base.seconds, ended.timestamp() - record.figures["at"]))
        return _cut_short(attempt, base.seconds)

    def _recorded_worker(self, record: Record) -> Attempt:
        role, status = record.step.rpartition("/")[2], record.figures.get("exit")
        group = next((each for each in self._pod.workers() if each.name == role), None)
        ending = record.ending or ("stopped" if status is None else "")
        state = state_of(status == 0, ending, Mark(), record)
        return replace(self._worker(role, group, record.worker), state=state, seconds=None)

    def _workers(self, log: str) -> Iterator[Attempt]:
        """The workers of a job that was not recorded.

        The launcher's log tells of each that failed, but not for how long it ran. So the last of
        each name get all the time for which the job did not wait.
        """
        pod, parts = self._pod, JOB_GREW.split(log)
        waited = sum(map(int, _JOB_WAITED.findall(log)))
        seconds = pod.seconds and max(pod.seconds - waited, 0)
        for number, part in enumerate(parts, 1):
            failures, is_last = defaultdict(list), number == len(parts)
            for name, own_pod, reason in _WORKER_FAILED.findall(part):
                failures[name].append((own_pod, state_of(False, reason, Mark())))
            for group in pod.workers(number - 1):
                for name in (f"{group.name}-{index}" for index in range(group.replicas)):
                    row, ended = self._worker(group.name, group, name), failures[name]
                    state: State = "succeeded" if pod.has_succeeded else "stopped"
                    if is_last and ended and not pod.has_succeeded:
                        _, state = ended.pop()
                    for own_pod, how in ended:
                        yield replace(row, attempt=row.attempt + own_pod, state=how, seconds=None)
                    if is_last:
                        yield replace(row, state=state, seconds=seconds)

    def _worker(self, role: str, group: Workers | None, name: str) -> Attempt:
        workers = self._step.roles.get(role) if self._step else None
        container = group.container if group else {}
        identity = workers.identity if workers else f"{self._pod.task}/{role}"
        attempt = self._sized(identity, container, workers.mark if workers else Mark())
        return replace(attempt, worker=name)

    def _sized(self, identity: str, container: Data, mark: Mark) -> Attempt:
        pod, asked = self._pod, requests_in(container)
        started = pod.node.get("startedAt") or ""
        gpus = {name: amount for name, amount in asked.items() if is_gpu(name)}
        return Attempt(
            step=identity or pod.task,
            memory_peak=None,
            pipeline=pod.run.pipeline,
            run=pod.run.id,
            attempt=f"{pod.node['id']}/@{started}",
            image=str(container.get("image", "")),
            started=started,
            seconds=pod.seconds,
            memory_request=int(asked.get("memory", 0)) or None,
            memory_limit=memory_limit_in(container),
            cpu_request=float(asked.get("cpu", 0)) or None,
            gpu_request=int(sum(gpus.values())) or None,
            gpu_type=self._gpu_type(container, mark, next(iter(gpus))) if gpus else "",
        )

    def _gpu_type(self, container: Data, mark: Mark, resource: str) -> str:
        if isinstance(mark.gpu_type, str) and "{{" not in mark.gpu_type:
            return mark.gpu_type
        labels = at(container, "nodeSelector")
        for name, nodes in (*mark.gpu_types.items(), *self._policy.gpu_types.items()):
            if nodes.node_selector and nodes.node_selector.items() <= labels.items():
                return name
        other = "" if resource == DEFAULT_GPU else resource
        return str(labels.get(PRODUCT_LABEL) or labels.get(_GKE_LABEL) or other)


def _cut_short(attempt: Attempt, seconds: float | None) -> Attempt:
    """An attempt whose recorder was killed with it, so that its last line is an old one."""
    if attempt.state == "oom" and attempt.memory_limit:
        attempt = replace(attempt, memory_peak=attempt.memory_limit)
    if not seconds or (attempt.seconds or 0) >= 0.9 * seconds:
        return attempt
    # What it used since that line is unknown, and must not count as idle.
    return replace(
        attempt, seconds=seconds, cpu_seconds=None, cpu_throttled_seconds=None, gpu_seconds=None
    )


# A pod's step in its run's own package, and how an attempt at it ended.


class Step(NamedTuple):
    """A step of a package.

    Attributes:
        path: The names of the tasks around it, where its own can repeat, and then its own.
        mark: What the compile gave it, with the author's name for its type of GPU.
        roles: The workers of its job, if it launches one.
    """

    path: list[str]
    identity: str
    mark: Mark
    is_helper: bool
    roles: dict[str, Step]


def step_of(pod: Pod) -> Step | None:
    """The step that a pod ran, if the run's package can be read."""
    with _opening:
        steps = _steps_in(pod.run.package)
        if not steps and not pod.is_kfp2:
            steps = _steps_in(pod.run.as_package)

    def is_around(step: Step) -> bool:
        names = iter(pod.path)
        return not pod.is_kfp2 or all(name in names for name in step.path)

    found = filter(is_around, steps.get(pod.task, ()))
    return max(found, key=lambda step: len(step.path), default=None)


@lru_cache(maxsize=32)
def _steps_in(text: str) -> dict[str, list[Step]]:
    """A package's steps by name, with the identities that recording would give them."""
    steps: dict[str, list[Step]] = {}
    file = PackageFile("the run's package", [])
    with suppress(ResourceError), file.reading(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are for whoever compiles it.
        file.documents = parse_documents(text, file.name) or [{}]
        package, options = file.open(), Options(record=True)
        # A repair starts again from the author's mark.
        marks = [replace(x.given, gpu_type=x.asked.gpu_type) for x in package.containers()]
        passes.repair(package, options)
        passes.identify(package, options)
        for each, mark in zip(package.containers(), marks, strict=True):
            step = Step([each.step], each.identity, mark, each.is_helper, {})
            if each.role:
                steps[each.step][-1].roles[each.role] = step
            elif isinstance(each, ir_step.Step):
                step.path[:0] = [node.name for node in each.node.around() if node.name][::-1]
                steps.setdefault(each.step, []).append(step)
            elif isinstance(each, argo_step.StepContainer) and each.key == "main":
                steps[each.step] = [step]
    return steps


def state_of(has_succeeded: bool, message: str, mark: Mark, record: Record | None = None) -> State:
    """How an attempt ended, by Argo's message and by what the recorder lived to print."""
    if has_succeeded:
        return "succeeded"
    figures = record.figures if record else {}
    reason = re.split(r"(?<=\d\)): ", message)[0]  # What follows is the step's own text.
    code = exit_code_in(reason)
    if launcher := _LAUNCHERS_LAST_LINE.search(message):
        code = int(launcher[1] or _KILLED)
    codes = {code, figures.get("exit")}
    own_codes = mark.on_oom.exit_codes if mark.on_oom else ()
    if "OOMKilled" in reason or figures.get("kills") or codes.intersection(own_codes):
        return "oom"
    if _STOP_MESSAGE.search(reason) or "signal" in figures:
        return "stopped"
    if code == _KILLED and "exit" not in figures:  # containerd can miss the kernel's event.
        return "oom"
    return "stopped" if codes.intersection(_SIGNALLED) else "failed"
