"""Makes an `Attempt` of each pod of each run, from its record and from what the run says of it.

Whatever cannot be read is a `Gap`, and stops nothing else.
"""

from __future__ import annotations

import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError, Unreachable
from kfp_resources.files.documents import parse_documents
from kfp_resources.package import argo_step, ir_step, passes
from kfp_resources.package.argo import V2_MARK
from kfp_resources.package.formats import PackageFile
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
from kfp_resources.usage.sites import Site, fetch_log, fetch_run
from kfp_resources.usage.wording import some_runs
from kfp_resources.usage.workflows import Container, Pod, exit_code_in, is_gpu, parse_time

Progress = Callable[[int, int], None]
"""Is told how many runs have been read, and of how many."""

_RUNS_AT_ONCE, _LOGS_AT_ONCE = 4, 8
# The last words of the v2-compatible launcher, and of the pod that KFP 1.8's cache puts in.
_CACHED = re.compile(r"\.go:\d+\] Cached$|^\"?This step output is taken from cache", re.MULTILINE)
# In the log of a job's launcher.
JOB_GREW = re.compile(r"^Job \S+ ran out of memory\. Attempt", re.MULTILINE)
_JOB_WAITED = re.compile(r"^Job \S+ has waited (\d+) s", re.MULTILINE)
_WORKER_FAILED = re.compile(r"^(\S+) \(pod (\S+)\) failed: (.*)", re.MULTILINE)
_CLOCK_SLACK = 2  # Seconds. A node's times are whole ones.
_GKE_LABEL = "cloud.google.com/gke-accelerator"
_KILLED = 137
_SIGNALLED = (130, _KILLED, 143)  # The exit statuses for SIGINT, SIGKILL and SIGTERM.
_STOP_MESSAGE = re.compile("deadline|shutdown|terminated|stopped|deleted|evicted|low on", re.I)
# KFP 2's launcher exits 1 however its child has ended.
_LAUNCHERS_LAST_LINE = re.compile(r"execute component: (?:signal: killed|exit status (\d+))")
_opening = threading.Lock()


class Gap(NamedTuple):
    """Something that could not be read. `step` is empty if it is about the whole run."""

    run: str
    step: str
    reason: str


def gap_lines(gaps: Iterable[Gap]) -> Iterator[str]:
    """One sentence for each gap, or for all the runs that share one."""
    runs = defaultdict(list)
    for gap in dict.fromkeys(gaps):
        runs[gap.step, gap.reason].append(gap.run)
    for (step, reason), ids in runs.items():
        where = f"step '{step}' of {some_runs(ids)}" if step else some_runs(ids)
        yield f"{where}: {reason}" if any(ids) else reason


@dataclass
class Reading:
    """What some runs hold, and what they lack. `runs` is how many could be read."""

    attempts: list[Attempt] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    runs: int = 0

    def add(self, other: Reading) -> None:
        self.attempts += other.attempts
        self.gaps += other.gaps
        self.runs += other.runs


def read_runs(
    site: Site, wanted: Wanted, policy: Policy, progress: Progress | None = None
) -> Iterator[Reading]:
    """A reading for each wanted run.

    When catching up with a history, an outage ends it. A later run in the history would hide the
    one that was missed.
    """
    ids = list(dict.fromkeys(wanted.ids))
    if not ids and isinstance(site, KfpServer):
        listing = Listing(site, wanted)
        ids = listing.ids
        if listing.shortfall:
            yield Reading(gaps=[Gap("", "", listing.shortfall)])
    runs, logs = ThreadPoolExecutor(_RUNS_AT_ONCE), ThreadPoolExecutor(_LOGS_AT_ONCE)
    try:
        futures = {name: runs.submit(_read_run, site, name, policy, logs) for name in ids}
        for done, (name, future) in enumerate(futures.items(), 1):
            try:
                reading = future.result()
            except ResourceError as error:
                if isinstance(error, Unreachable) and not (wanted.ids or wanted.last):
                    reason = f"{error.problem}. It and any later runs are left for the next time"
                    yield Reading(gaps=[Gap(name, "", reason)])
                    return
                reading = Reading(gaps=[Gap(name, "", error.advice)])
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                reason = f"its workflow has a part that cannot be read ({error!r})"
                reading = Reading(gaps=[Gap(name, "", reason)])
            yield reading
            if progress:
                progress(done, len(ids))
    finally:  # After Ctrl-C, what is still queued is not wanted.
        runs.shutdown(wait=False, cancel_futures=True)
        logs.shutdown(cancel_futures=True)


def _read_run(site: Site, name: str, policy: Policy, logs: ThreadPoolExecutor) -> Reading:
    run, reading = fetch_run(site, name), Reading(runs=1)
    if not run.has_ended:
        raise ResourceError("it has not ended yet")
    steps = [pod for pod in run.pods if pod.is_step]
    for part in logs.map(lambda pod: _PodReader(pod, policy).read(site), steps):
        reading.add(part)
    if run.shortfall:  # KFP gives a pod's log for the nodes around it too. Its own comes last.
        found = {(a.step, a.worker, a.attempt.partition("/")[2]): a for a in reading.attempts}
        return Reading(list(found.values()), [Gap(run.id, "", run.shortfall), *reading.gaps])
    return reading


class _PodReader:
    """The attempts of one pod: its own, or those of the workers of the job that it launched."""

    def __init__(self, pod: Pod, policy: Policy) -> None:
        self._pod, self._policy, self._step = pod, policy, step_of(pod)
        self._is_recorded = any(MARKER in word for word in pod.container.words)
        self._gaps: list[Gap] = []

    def read(self, site: Site) -> Reading:
        pod = self._pod
        if self._step.is_helper and not pod.launches_job:
            return Reading()
        log = self._log(site)
        if records := read_records(log.split("\n")):
            return Reading([self._recorded(record) for record in records], self._gaps)
        if _CACHED.search(log) or pod.run.shortfall:
            return Reading()
        if self._is_recorded and not self._gaps and pod.has_succeeded:
            self._note("it was compiled to be recorded, but its log has no record")
        return Reading(list(self._workers(log)) if pod.launches_job else [self._own()], self._gaps)

    def _log(self, site: Site) -> str:
        """As much of the log as is needed. The workflow's status may have the record."""
        pod = self._pod
        kept = pod.parameters("outputs").get(MARKER, "")
        if MARKER in kept and (pod.is_kfp2 or pod.archived_log):  # So it is not from a cache.
            return kept
        may_be_recorded = self._is_recorded or not pod.container.words
        may_tell_more = pod.launches_job or V2_MARK in pod.run.annotations or not self._step.path
        try:
            return fetch_log(site, pod) if may_be_recorded or may_tell_more else ""
        except Unreachable:
            raise
        except ResourceError as error:
            records = read_records(kept.split("\n"))
            if records and pod.seconds is not None:
                is_own = records[0].measured().get("seconds", 0) <= pod.seconds + _CLOCK_SLACK
                return kept if is_own else "This step output is taken from cache"
            if may_be_recorded:
                self._note(f"cannot read the log: {error.advice}")
            return ""

    def _note(self, reason: str) -> None:
        self._gaps.append(Gap(self._pod.run.id, self._step.identity or self._pod.task, reason))

    def _recorded(self, record: Record) -> Attempt:
        pod, measured = self._pod, record.measured()
        base = self._recorded_worker(record) if record.worker else self._own(record)
        if base.image and record.gpus_seen > (base.gpu_request or 0):  # It saw other pods' too.
            measured = {name: value for name, value in measured.items() if "gpu" not in name}
        if not measured.get("memory_peak"):
            self._note("the recorder found no figures in /sys/fs/cgroup")
        try:
            measured["input"] = record.input()
        except ResourceError as error:
            self._note(f"scales_with is left out: {error.problem}")
        measured["attempt"] = f"{pod.node['id']}/{record.id}"  # The Retry button uses an id again.
        measured["pipeline"] = plain_name(record.pipeline) or base.pipeline
        attempt = replace(base, step=record.step or base.step, **measured)
        if "exit" in record.figures:
            return attempt
        # The recorder was killed with the step, so its last line is an old one.
        if attempt.state == "oom" and attempt.memory_limit:
            attempt.memory_peak = attempt.memory_limit
        seconds, ended = base.seconds or 0, parse_time(pod.node.get("finishedAt"))
        if ended and "at" in record.figures:
            seconds = min(seconds, ended.timestamp() - record.figures["at"])
        if (attempt.seconds or 0) < 0.9 * seconds:  # Its use since is unknown, which is not idle.
            attempt.seconds = seconds
            attempt.cpu_seconds = attempt.cpu_throttled_seconds = attempt.gpu_seconds = None
        return attempt

    def _own(self, record: Record | None = None) -> Attempt:
        """The step's attempt, with no figure from its record."""
        pod, mark = self._pod, self._step.mark
        attempt = self._sized(self._step.identity or pod.task, pod.container, mark)
        has_succeeded = pod.has_succeeded
        if record and pod.run.shortfall:  # Only the record tells this attempt from a later one.
            has_succeeded = record.figures.get("exit") == 0
        attempt.state = state_of(has_succeeded, pod.message, mark, record)
        if mark.on_oom and pod.is_kfp2 and growth.TEMPLATE_PREFIX not in pod.name:
            attempt.growth = "off"
        return attempt

    def _recorded_worker(self, record: Record) -> Attempt:
        role, status = record.step.rpartition("/")[2], record.figures.get("exit")
        _, container = self._pod.workers().get(role, (0, Container.of()))
        ending = record.ending or ("stopped" if status is None else "")
        state = state_of(status == 0, ending, Mark(), record)
        return replace(self._worker(role, container), worker=record.worker, state=state)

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
            for role, (replicas, container) in pod.workers(number - 1).items():
                for name in (f"{role}-{index}" for index in range(replicas)):
                    row, ended = replace(self._worker(role, container), worker=name), failures[name]
                    state: State = "succeeded" if pod.has_succeeded else "stopped"
                    if is_last and ended and not pod.has_succeeded:
                        _, state = ended.pop()
                    for own_pod, how in ended:
                        yield replace(row, attempt=row.attempt + own_pod, state=how)
                    if is_last:
                        yield replace(row, state=state, seconds=seconds)

    def _worker(self, role: str, container: Container) -> Attempt:
        step = self._step.roles.get(role, _UNKNOWN_STEP)
        identity = step.identity or f"{self._pod.task}/{role}"
        return replace(self._sized(identity, container, step.mark), seconds=None)

    def _sized(self, identity: str, container: Container, mark: Mark) -> Attempt:
        pod, asked = self._pod, container.reserved()
        gpus = {name: amount for name, amount in asked.items() if is_gpu(name)}
        return Attempt(
            step=identity,
            memory_peak=None,
            pipeline=pod.run.pipeline,
            uploaded_as=pod.run.uploaded_as,
            run=pod.run.id,
            attempt=f"{pod.node['id']}/@{pod.started}",
            image=container.image,
            started=pod.started,
            seconds=pod.seconds,
            memory_request=int(asked.get("memory", 0)) or None,
            memory_limit=container.memory_limit,
            cpu_request=float(asked.get("cpu", 0)) or None,
            gpu_request=int(sum(gpus.values())) or None,
            gpu_type=self._gpu_type(container, mark, next(iter(gpus))) if gpus else "",
        )

    def _gpu_type(self, container: Container, mark: Mark, resource: str) -> str:
        if isinstance(mark.gpu_type, str) and "{{" not in mark.gpu_type:
            return mark.gpu_type
        labels = container.selector
        for name, nodes in (*mark.gpu_types.items(), *self._policy.gpu_types.items()):
            if nodes.node_selector and nodes.node_selector.items() <= labels.items():
                return name
        other = "" if resource == DEFAULT_GPU else resource
        return str(labels.get(PRODUCT_LABEL) or labels.get(_GKE_LABEL) or other)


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


_UNKNOWN_STEP = Step([], "", Mark(), False, {})


def step_of(pod: Pod) -> Step:
    """The step that a pod ran; an empty one if the run's package does not tell."""
    with _opening:
        steps = _steps_in(pod.run.package)
        if not steps and not pod.is_kfp2:
            steps = _steps_in(pod.run.as_package)

    def is_around(step: Step) -> bool:
        names = iter(pod.path)
        return not pod.is_kfp2 or all(name in names for name in step.path)

    found = filter(is_around, steps.get(pod.task, ()))
    return max(found, key=lambda step: len(step.path), default=_UNKNOWN_STEP)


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
