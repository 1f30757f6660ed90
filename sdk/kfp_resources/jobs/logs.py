"""Reads workers' logs: each line once, however often the connection drops."""

from __future__ import annotations

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from kfp_resources.errors import ApiError, Forbidden
from kfp_resources.jobs.status import Worker
from kfp_resources.kube.api import LOGS, Api

LONGEST_LINE = 2**16
LAST_LINES = 20
_LONGEST_LAST_LINE = 200
_MOST_STREAMS = 64
_IDLE_SECONDS = 300
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)[.\d]*(Z|[-+]\d\d:\d\d) ?")


def split_lines(pieces: Iterable[bytes], longest: int = LONGEST_LINE) -> Iterator[str]:
    """Whole lines, each cut to `longest` bytes.

    >>> list(split_lines([b"one\\ntw", b"o\\nthree"], longest=4))
    ['one', 'two', 'thre']
    """
    rest = b""
    for piece in pieces:
        *lines, rest = (line[:longest] for line in (rest + piece).split(b"\n"))
        for line in lines:
            yield line.decode(errors="replace")
    if rest:
        yield rest.decode(errors="replace")


class LogCursor:
    """A place in one pod's log.

    The API resumes only at a whole second, so a place is a second and a count of its lines.
    """

    def __init__(self, since: str = "") -> None:
        self._second = since
        self._count = 0

    def read(self, api: Api, worker: Worker, *, follow: bool = False) -> Iterator[str]:
        """The lines since the last call; with `follow`, until the container ends."""
        query = {"container": worker.container, "timestamps": "true", "follow": str(follow).lower()}
        if self._second:
            query["sinceTime"] = self._second
        start, seen = self._second, self._count
        timeout = _IDLE_SECONDS if follow else 20
        for line in split_lines(api.stream("get", LOGS, worker.name, None, timeout, **query)):
            if not (stamp := _STAMP.match(line)):
                continue  # The kubelet's own words, such as that the container is gone.
            second = stamp[1] + stamp[2]
            if second == start and seen:
                seen -= 1
                continue
            if second > self._second:
                self._second, self._count = second, 0
            self._count += second == self._second
            yield line[stamp.end() :].rstrip("\r")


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
        """Starts a stream for a worker that needs one. Call it again to mend a dropped one."""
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
        tail = self._tails.setdefault(worker.name, deque(maxlen=LAST_LINES))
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
