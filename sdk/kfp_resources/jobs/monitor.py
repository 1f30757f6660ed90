"""Stays with a job until it ends, and tells what happens to it."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from kfp_resources.errors import ApiError, Forbidden, ResourceError
from kfp_resources.jobs.handle import JobHandle
from kfp_resources.jobs.logs import LAST_LINES, LogStreams
from kfp_resources.jobs.status import Failure, Status, Worker

_REFUSALS = 30
_SECONDS_AFTER_A_KILL = 10  # For the job to fail by itself, so that it can be kept to look at.
_WORKERS_PER_SECOND = 20  # Each this many workers add a second between polls.
_LONGEST_REST = 4  # While no pod changes, up to this many seconds are added.


class Monitor:
    """Polls the job for its state, and watches its pods so as to miss none that is short-lived.

    Args:
        say: Takes each line to show. It is called from several threads.
        show_logs: Chooses the workers whose logs are shown.
        until_killed: Whether to stop waiting once a worker is killed for lack of memory, even if
            the job would retry.

    Attributes:
        killed_at: When such a kill was first seen, by the monotonic clock.
    """

    def __init__(
        self,
        handle: JobHandle,
        say: Callable[[str], None],
        show_logs: Callable[[Worker], bool] = lambda worker: True,
        *,
        until_killed: bool = False,
    ) -> None:
        self._handle = handle
        self._say = say
        self._show_logs = show_logs
        self._logs = LogStreams(handle.api, say)
        self._failures: dict[tuple[str, str], Failure] = {}
        self._until_killed = until_killed
        self.killed_at: float | None = None
        self._newest_pod = ""
        self._has_started = False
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
        status = self._status(is_first=True)
        while True:
            for worker in status.workers:
                self._observe(worker)
            if status.is_final or self._is_cut_short():
                return status
            # A controller that fails to make a pod quotes a new name each time, which is no news.
            if shown != (shown := re.sub('"[^"]*"', "", str(status))):
                self._say(f"Job {self._handle.name} is {status}")
            if any(self._handle.backend.progress(status.manifest)):
                self._has_started = True
            if queue_timeout and time.monotonic() - since > queue_timeout:
                self._give_up_unless_started(status, queue_timeout)
            if each_poll:
                each_poll(status)
            time.sleep(1 + len(status.workers) / _WORKERS_PER_SECOND)
            rest = 0 if self._changed.wait(rest) else min(rest + 0.2, _LONGEST_REST)
            self._changed.clear()
            status = self._status()

    def _is_cut_short(self) -> bool:
        killed_at = self.killed_at if self._until_killed else None
        return killed_at is not None and time.monotonic() - killed_at > _SECONDS_AFTER_A_KILL

    def _give_up_unless_started(self, status: Status, queue_timeout: float) -> None:
        # The job may start between the poll and the deletion, above all during an outage.
        if not self._has_started and self._handle.delete(if_still=status.manifest):
            raise ResourceError(
                f"the job did not start within {queue_timeout:g}s. It was {status}".rstrip("."),
                "Ask for less, or allow longer",
                field="queue_timeout",
            )

    def _status(self, is_first: bool = False) -> Status:
        """Retries refusals, since an API server that is restarting may give false ones."""
        for _ in range(_REFUSALS):
            try:
                return self._handle.status()
            except ApiError as error:
                # The client has already retried transient errors. A permission that is missing
                # on the first poll is missing from the Role.
                if error.is_transient or (is_first and isinstance(error, Forbidden)):
                    raise
            time.sleep(2)
        return self._handle.status()

    def _watch(self) -> None:
        while not self._done.is_set():
            try:
                for worker in self._handle.watch_workers():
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
            self._has_started = True
        self._newest_pod = max(self._newest_pod, worker.pod["metadata"]["creationTimestamp"])
        if self._show_logs(worker):
            self._logs.follow(worker)
        failure = worker.failure()
        if failure and self._failures.setdefault((worker.name, failure.time), failure) is failure:
            self._say(str(failure))
            if failure.is_out_of_memory:
                self.killed_at = self.killed_at or time.monotonic()


def blame_worker(status: Status, failures: Iterable[Failure], since: str = "") -> Status:
    """Adds the first failure of the last attempt to a status; later ones tend to follow from it."""
    ordered = sorted(failures, key=lambda failure: failure.time)
    culprits = [failure for failure in ordered if failure.time >= since] or ordered[-1:]
    if not culprits:
        return status
    lines = [f"    {line}" for line in culprits[0].last_lines.splitlines()[-LAST_LINES:]]
    reason = "\n".join(
        [f"{status.reason}\n{culprits[0]}" + ". Its last lines:" * bool(lines), *lines]
    )
    return replace(status, reason=reason)
