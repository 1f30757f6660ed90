"""Sees a job through to its end: resizes it if it is elastic, and gives it more memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kfp_resources.errors import ApiError
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.handle import JobHandle
from kfp_resources.jobs.monitor import Monitor
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.kube.api import Data

if TYPE_CHECKING:
    from kfp_resources.jobs.elastic.scaler import Scaler


@dataclass
class Supervisor:
    """For the launcher and the command line alike. See `Monitor` for `say` and `show_logs`.

    Attributes:
        scaler: That of the latest attempt, if the job is elastic.
    """

    say: Callable[[str], None]
    show_logs: Callable[[Worker], bool] = lambda worker: True
    scaler: Scaler | None = None

    def follow(self, handle: JobHandle, elastic: Data | None = None) -> Status:
        """Stays with a job that someone else submitted."""
        return self._wait(Monitor(handle, self.say, self.show_logs), handle, elastic, None)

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
        monitor = Monitor(handle, self.say, self.show_logs, until_killed=bool(later))
        try:
            status = self._wait(monitor, handle, job.elastic, job.queue_timeout)
        except ApiError:  # The job may be doing well, and a retry of its step takes it over.
            self.say(f"The job {handle.name} is left as it is")
            raise
        if not (later and monitor.killed_at) or status.state in ("Succeeded", "Deleted"):
            return status
        grown = f"Attempt {later[0].attempt} gets {later[0].memory_limits()}"
        self.say(f"Job {handle.name} ran out of memory. {grown}")
        try:  # In this order, a launcher that is killed in between can still tell the attempt.
            larger = submit(later[0])
        finally:
            if not status.is_final:
                handle.delete()
        return self.run(larger, later, submit)

    def _wait(
        self, monitor: Monitor, handle: JobHandle, elastic: Data | None, timeout: float | None
    ) -> Status:
        if not elastic:
            return monitor.wait(timeout)

        from kfp_resources.jobs.elastic.scaler import Scaler  # Only elastic steps carry it.

        self.scaler = Scaler(handle, elastic, self.say)
        try:
            return monitor.wait(timeout, self.scaler.step)
        finally:
            self.say(self.scaler.summary())
