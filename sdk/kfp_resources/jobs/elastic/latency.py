"""Reads the latency of batches from log lines."""

from __future__ import annotations

import math
import re
import signal
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kfp_resources.errors import ResourceError, SlowPattern, quote

# As in "Epoch: [3][ 10/391]  Time  0.412 ( 0.498)  Data ...". The second number is a mean.
IMAGENET_PATTERN = r"Epoch.{0,80}?\sTime:?\s{1,20}([0-9]{1,9}(?:[.][0-9]{1,20})?)(?![\w.,])"

_RENDEZVOUS = re.compile(r"\sgroup_world_size=([0-9]{1,6})\s*$")  # torchrun's own line.
_LONGEST_LINE = 4096
_CPU_SECONDS_PER_LINE = 0.5


def compile_pattern(pattern: str | None) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern or IMAGENET_PATTERN)
        if compiled.groups:
            return compiled
        problem = "has no group"
    except (re.error, OverflowError, RecursionError) as error:
        problem = f"is not a regular expression: {error}"
    raise ResourceError(
        f"{quote(pattern)} {problem}", "Write one such as 'took ([0-9.]+)s'", field="pattern"
    )


def read_latency(pattern: re.Pattern[str], line: str) -> float | None:
    """The latency in a line, if it has one that is a positive number.

    Raises:
        SlowPattern: If the search had to be cut short, which only the main thread can do.

    >>> read_latency(compile_pattern(None), "Epoch: [0][ 1/9]\\tTime 100.250 ( 3.000)\\tData 0.1")
    100.25
    """
    with _time_limit():
        # A progress bar redraws its line, and the last drawing is the newest.
        match = pattern.search(line.rstrip("\r").rpartition("\r")[2][:_LONGEST_LINE])
    try:
        latency = float(match[pattern.groupindex.get("latency", 1)]) if match else math.nan
    except (ValueError, TypeError):
        return None
    return latency if 1e-12 < latency < 1e12 else None


class Sampler:
    """Collects one size's latencies from the first worker's log.

    Attributes:
        joined: How many workers torchrun last said that it had gathered, if it has said.
        matched: How many latencies there have been since `restart`, warm-up included.
    """

    def __init__(self, pattern: str | None, warmup: int, window: int) -> None:
        self._pattern = compile_pattern(pattern)
        self._warmup = warmup
        self._window = window
        self._samples: list[float] = []
        self.joined: int | None = None
        self.matched = 0

    def restart(self) -> None:
        self._samples, self.matched = [], 0

    def feed(self, line: str, size: int | None) -> None:
        """Reads a line that is fresh for `size` workers, or with None one that is stale."""
        if rendezvous := _RENDEZVOUS.search(line[:_LONGEST_LINE]):
            self.joined = int(rendezvous[1])
            self.restart()
        elif size and self.joined in (None, size) and (value := read_latency(self._pattern, line)):
            self.matched += 1
            if self.matched > self._warmup:
                self._samples.append(value)
                del self._samples[: -self._window]

    def median(self) -> float | None:
        """The median of the latest window, once that is full."""
        return statistics.median(self._samples) if len(self._samples) == self._window else None


@contextmanager
def _time_limit() -> Iterator[None]:
    """`re` has no timeout, but it does let a signal interrupt it."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not hasattr(signal, "SIGVTALRM"):
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_PER_LINE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _give_up(number: int, frame: object) -> None:
    raise SlowPattern
