"""Stays with a job until it ends.

A `Supervisor` resizes the job if it is elastic, and submits it again if it runs out of memory.
For each attempt a `Monitor` reports what happens, and `LogStreams` copies the workers' logs.
"""

from __future__ import annotations

import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kfp_resources.errors import ApiError, Forbidden, ResourceError
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.handle import JobHandle, LogCursor
from kfp_resources.jobs.status import Failure, Status, Worker
from kfp_resources.kube.api import Api, Data

if TYPE_CHECKING:
    from kfp_resources.jobs.elastic.scaler import Scaler

_REFUSALS = 30
_LONG_WAIT = 60  # Seconds. Such a wait goes into the log, so that `usage` can leave it out.
_SECONDS_AFTER_A_KILL = 10  # For the job to fail by itself, so that it can be kept to look at.
_WORKERS_PER_SECOND = 20  # Each this many workers add a second between polls.
_LONGEST_REST = 4  # While no pod changes, up to this many seconds are added.

_LAST_LINES = 20
_LONGEST_LAST_LINE = 200
_MOST_STREAMS = 64


@dataclass
class Supervisor:
    """For the launcher and the command line alike. See `Monitor` for `say`.

    Attributes:
        scaler: That of the latest attempt, if the job is elastic.
    """

    say: Callable[[str], None]
    scaler: Scaler | None = None

    def run(
        self,
        handle: JobHandle,
        attempts: Sequence[Blueprint],
        submit: Callable[[Blueprint], JobHandle],
    ) -> Status:
        """Stays with a job, and submits the next attempt whenever a worker runs out of memory.

        Args:
            attempts: The one that `handle` stands for, and those that may follow it.
        """
        job, *later = attempts
        monitor = Monitor(handle, self.say, until=job.needs_memory if later else None)
        try:
            status = self.wait(monitor, job.elastic, job.queue_timeout)
        except ApiError:  # The job may be doing well, and a retry of its step takes it over.
            self.say(f"The job {handle.name} is left as it is")
            raise
        if not monitor.killed_at or status.state in ("Succeeded", "Deleted"):
            return status
        grown = f"Attempt {later[0].attempt} gets {later[0].memory_limits()}"
        self.say(f"Job {handle.name} ran out of memory. {grown}")
        try:  # In this order, a launcher that is killed in between can still tell the attempt.
            larger = submit(later[0])
        finally:
            if not status.is_final:
                handle.delete()
        return self.run(larger, later, submit)

    def wait(self, monitor: Monitor, elastic: Data | None, timeout: float | None = None) -> Status:
        """Stays with one attempt, and resizes it if there are `elastic` settings."""
        if not elastic:
            return monitor.wait(timeout)

        from kfp_resources.jobs.elastic.scaler import Scaler  # Only elastic steps carry it.

        self.scaler = Scaler(monitor.handle, elastic, self.say)
        try:
            return monitor.wait(timeout, self.scaler.step)
        finally:
            self.say(self.scaler.summary())


class Monitor:
    """Polls the job for its state, and watches its pods so as to miss none that is short-lived.

    Args:
        say: Takes each line to show. It is called from several threads.
        show_logs: Chooses the workers whose logs are shown.
        until: Chooses the failures after which to stop waiting, even if the job would retry.

    Attributes:
        killed_at: When such a failure was first seen, by the monotonic clock.
    """

    def __init__(
        self,
        handle: JobHandle,
        say: Callable[[str], None],
        show_logs: Callable[[Worker], bool] = lambda worker: True,
        *,
        until: Callable[[Failure], bool] | None = None,
    ) -> None:
        self.handle = handle
        self._say = say
        self._show_logs = show_logs
        self._logs = LogStreams(handle.api, say)
        self._failures: dict[tuple[str, str], Failure] = {}
        self._until = until
        self.killed_at: float | None = None
        self._newest_pod = ""
        self._started_at: float | None = None
        self._changed = threading.Event()
        self._done = threading.Event()

    def wait(
        self, queue_timeout: float | None = None, each_poll: Callable[[Status], None] | None = None
    ) -> Status:
        """Returns the final status, whose reason names the failing worker and has its last lines.

        Raises:
            ResourceError: If no worker has started within `queue_timeout` seconds. The job is then
                deleted.
        """
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            status = self._poll(queue_timeout, each_poll)
        finally:
            self._done.set()
        self._logs.finish(filter(self._show_logs, status.workers))
        if status.state != "Failed":
            return status
        failures = [  # Under a TrainJob the kubelet keeps no last lines.
            replace(each, last_lines=each.last_lines or self._logs.last_lines(each.pod))
            for each in list(self._failures.values())
        ]
        return blame_worker(status, failures, self._newest_pod)

    def _poll(
        self, queue_timeout: float | None, each_poll: Callable[[Status], None] | None
    ) -> Status:
        shown, since, rest = "", time.monotonic(), 0.0
        status, has_told_wait = self._status(is_first=True), False
        while True:
            for worker in status.workers:
                self._observe(worker)
            if not status.is_final and any(self.handle.backend.progress(status.manifest)):
                self._note_start()
            if not has_told_wait and (waited := (self._started_at or since) - since) >= _LONG_WAIT:
                self._say(f"Job {self.handle.name} has waited {waited:.0f} s for a worker")
                has_told_wait = True
            if status.is_final or self._is_cut_short():
                return status
            # A controller that fails to make a pod quotes a new name each time, which is no news.
            if (news := re.sub('"[^"]*"', "", str(status))) != shown:
                shown = news
                self._say(f"Job {self.handle.name} is {status}")
            if queue_timeout and time.monotonic() - since > queue_timeout:
                self._give_up_unless_started(status, queue_timeout)
            if each_poll:
                each_poll(status)
            time.sleep(1 + len(status.workers) / _WORKERS_PER_SECOND)
            rest = 0 if self._changed.wait(rest) else min(rest + 0.2, _LONGEST_REST)
            self._changed.clear()
            status = self._status()

    def _note_start(self) -> None:
        self._started_at = self._started_at or time.monotonic()

    def _is_cut_short(self) -> bool:
        return time.monotonic() - (self.killed_at or math.inf) > _SECONDS_AFTER_A_KILL

    def _give_up_unless_started(self, status: Status, queue_timeout: float) -> None:
        # The job may start between the poll and the deletion, above all during an outage.
        if not self._started_at and self.handle.delete(if_still=status.manifest):
            raise ResourceError(
                f"the job did not start within {queue_timeout:g}s. It was {status}".rstrip("."),
                "Ask for less, or allow longer",
                field="queue_timeout",
            )

    def _status(self, is_first: bool = False) -> Status:
        """Retries refusals, since an API server that is restarting may give false ones."""
        for _ in range(_REFUSALS):
            try:
                return self.handle.status()
            except ApiError as error:
                # The client has already retried transient errors. A permission that is missing
                # on the first poll is missing from the Role.
                if error.is_transient or (is_first and isinstance(error, Forbidden)):
                    raise
            time.sleep(2)
        return self.handle.status()

    def _watch(self) -> None:
        while not self._done.is_set():
            try:
                for worker in self.handle.watch_workers():
                    if self._done.is_set():
                        return
                    self._observe(worker)
                    self._changed.set()
            except Forbidden as error:
                self._say(f"A short-lived worker may be missed: {error}")
                return
            except (ApiError, ValueError):
                pass  # Polling covers for it meanwhile.
            self._done.wait(2)

    def _observe(self, worker: Worker) -> None:
        if worker.pod["status"]["phase"] != "Pending":
            self._note_start()
        self._newest_pod = max(self._newest_pod, worker.pod["metadata"]["creationTimestamp"])
        if self._show_logs(worker):
            self._logs.follow(worker)
        failure = worker.failure()
        if failure and self._failures.setdefault((worker.name, failure.time), failure) is failure:
            self._say(str(failure))
            if self._until and self._until(failure):
                self.killed_at = self.killed_at or time.monotonic()


def blame_worker(status: Status, failures: Iterable[Failure], since: str = "") -> Status:
    """Adds the first failure of the last attempt to a status; later ones tend to follow from it."""
    ordered = sorted(failures, key=lambda failure: failure.time)
    culprits = [failure for failure in ordered if failure.time >= since] or ordered[-1:]
    if not culprits:
        return status
    lines = [f"    {line}" for line in culprits[0].last_lines.splitlines()[-_LAST_LINES:]]
    reason = "\n".join(
        [f"{status.reason}\n{culprits[0]}" + ". Its last lines:" * bool(lines), *lines]
    )
    return replace(status, reason=reason)


class LogStreams:
    """Follows many workers' logs at once, a thread for each."""

    def __init__(self, api: Api, say: Callable[[str], None]) -> None:
        self._api = api
        self._say = say
        self._lock = threading.Lock()
        self._cursors: dict[str, LogCursor] = {}
        self._tails: dict[str, deque[str]] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._complete: set[str] = set()  # Containers whose logs have been read to the end.
        self._is_forbidden = False

    def follow(self, worker: Worker) -> None:
        """Starts a stream for a worker that needs one. A dropped one resumes with no repeats."""
        with self._lock:
            self._threads = {name: t for name, t in self._threads.items() if t.is_alive()}
            is_free = worker.name not in self._threads and len(self._threads) < _MOST_STREAMS
            if is_free and self._has_more(worker):
                thread = threading.Thread(target=self._copy, args=(worker, True), daemon=True)
                self._threads[worker.name] = thread
                thread.start()

    def finish(self, workers: Iterable[Worker]) -> None:
        """Copies what is left of the workers' logs."""
        deadline = time.monotonic() + 10
        with self._lock:
            for thread in self._threads.values():
                thread.join(max(0, deadline - time.monotonic()))
            busy = {name for name, thread in self._threads.items() if thread.is_alive()}
            for worker in workers:
                for pause in (0.5, 1, 2, 0):
                    if worker.name in busy or not self._has_more(worker) or self._copy(worker):
                        break
                    time.sleep(pause)

    def last_lines(self, pod: str) -> str:
        return "\n".join(self._tails.get(pod, ()))

    def _has_more(self, worker: Worker) -> bool:
        container = worker.container_status.get("containerID")
        return bool(container) and container not in self._complete and not self._is_forbidden

    def _copy(self, worker: Worker, follow: bool = False) -> bool:
        """Returns whether there is no point in trying again."""
        cursor = self._cursors.setdefault(worker.name, LogCursor())
        tail = self._tails.setdefault(worker.name, deque(maxlen=_LAST_LINES))
        try:
            for line in cursor.read(self._api, worker, follow=follow):
                self._say(f"[{worker.label}] {line}")
                tail.append(line[:_LONGEST_LAST_LINE])
        except ApiError as error:
            if isinstance(error, Forbidden) and not self._is_forbidden:
                self._is_forbidden = True
                self._say(f"The workers' logs cannot be shown: {error}")
            return not error.is_transient
        if "terminated" in worker.container_status["state"]:
            self._complete.add(worker.container_status["containerID"])
        return True
