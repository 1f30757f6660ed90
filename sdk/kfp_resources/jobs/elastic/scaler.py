"""The scaling loop: it reads latencies from the first worker's log, and resizes the job.

`decision.decide` chooses the size. The state is kept in an annotation on the job, so that another
launcher or ``job scale`` can carry on.
"""

from __future__ import annotations

import json
import math
import re
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace

from kfp_resources.errors import ApiError, Forbidden, ResourceError, SlowPattern, quote
from kfp_resources.jobs.backends import RECORD_VERSION
from kfp_resources.jobs.elastic.decision import Observation, Policy, Scaling, decide
from kfp_resources.jobs.handle import JobHandle, LogCursor, read_record
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.kube.api import Data

STATE = "kfp-resources/scaling"

_QUIET_SECONDS = 30  # How long to go without a latency before saying so.

# As in "Epoch: [3][ 10/391]  Time  0.412 ( 0.498)  Data ...". The second number is a mean.
IMAGENET_PATTERN = r"Epoch.{0,80}?\sTime:?\s{1,20}([0-9]{1,9}(?:[.][0-9]{1,20})?)(?![\w.,])"

_RENDEZVOUS = re.compile(r"\sgroup_world_size=([0-9]{1,6})\s*$")  # torchrun's own line.
_LONGEST_LINE = 4096
_CPU_SECONDS_PER_LINE = 0.5


def load_state(handle: JobHandle, manifest: Data) -> Scaling:
    size = handle.backend.replicas(manifest)
    if STATE not in manifest["metadata"]["annotations"]:
        return Scaling(size)
    kept = read_record(manifest, STATE)
    del kept["version"]
    kept["throughputs"] = {int(n): value for n, value in kept["throughputs"].items()}
    state = Scaling(**kept)
    if size != state.current_replicas:
        return state.resized(size, "Measuring", "something else resized the job")
    return state


def save_state(handle: JobHandle, manifest: Data, state: Scaling) -> bool:
    """Writes the state and the size in one patch; False if the job has changed since `manifest`."""
    text = json.dumps({"version": RECORD_VERSION, **asdict(state)})
    changes = {
        "/metadata/resourceVersion": manifest["metadata"]["resourceVersion"],
        "/metadata/annotations/" + STATE.replace("/", "~1"): text,
        **dict.fromkeys(handle.backend.size_paths, state.current_replicas),
    }
    patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
    try:
        handle.api.call("patch", handle.backend.resource, handle.name, patch)
    except ApiError as error:
        if error.status in (404, 409):
            return False
        raise
    return True


class Scaler:
    """The scaling loop's body: call `step` with each new status.

    Args:
        elastic: The job's settings, as `Blueprint.elastic` has them.
    """

    def __init__(self, handle: JobHandle, elastic: Data, say: Callable[[str], None]) -> None:
        self._handle = handle
        self._say = say
        self._policy = Policy(**{each.name: elastic[each.name] for each in fields(Policy)})
        self._shares_batch = elastic["fixed_global_batch"]
        self._sampler = Sampler(elastic["pattern"], elastic["warmup"], elastic["window"])
        self._cursor = LogCursor()
        self._sampled: list[str] = []  # The containers that the samples come from.
        self._sampled_since = 0.0
        self._trouble = ""
        self._refusal = ""
        self._state = Scaling(0)

    def step(self, status: Status) -> None:
        state = self._state = load_state(self._handle, status.manifest)
        size = state.current_replicas
        if status.state != "Running" or any(w.phase == "Succeeded" for w in status.workers):
            running = []  # Waiting as a whole, or finishing: there is nothing to decide.
        else:
            running = [w for w in status.workers if w.phase == "Running" and w.index < size]
        throughput = None
        if len(running) == size and size not in state.throughputs and state.condition != "Manual":
            throughput = self._measure(running, status)
            state = self._with_trouble(state)
        else:
            self._sampled = []
        new = decide(self._policy, state, Observation(time.time(), len(running), throughput))
        is_kept = new == self._state and STATE in status.manifest["metadata"]["annotations"]
        try:
            if not is_kept and save_state(self._handle, status.manifest, new):
                self._report(self._state, new)
                self._state = new
        except ApiError as error:  # Training at this size is better than none.
            if self._refusal != (refusal := f"Holding at {size} workers: {error}"):
                self._say(refusal)
                self._refusal = refusal

    def summary(self) -> str:
        """A Markdown table of each size tried."""
        rows = [f"| {n} | {value:.4g} |" for n, value in self._state.throughputs.items()]
        table = ["| Workers | Throughput (batches/s) |", "|---|---|", *rows]
        return "\n".join([*table, "", f"{self._state.condition}: {self._state.reason}"])

    def ui_metadata(self) -> str:
        view = {"type": "markdown", "storage": "inline", "source": self.summary()}
        return json.dumps({"outputs": [view]})

    def _measure(self, running: list[Worker], status: Status) -> float | None:
        containers = [w.container_status.get("containerID", "") for w in running]
        # Lines are fresh if they came after this very set of workers, and no other, was seen.
        alive = [w for w in status.workers if w.phase in ("Running", "Terminating")]
        is_whole = len(alive) == len(running)
        is_fresh = containers == self._sampled and (is_whole or bool(self._sampler.joined))
        if not is_fresh:
            self._sampler.restart()
            self._sampled_since = time.monotonic()
        self._trouble = ""
        try:
            for line in self._cursor.read(self._handle.api, running[0]):
                try:
                    self._sampler.feed(
                        line, len(running) if is_fresh and not self._trouble else None
                    )
                except SlowPattern:
                    self._trouble = "the pattern takes too long over a line"
            self._sampled = containers
        except ApiError as error:
            self._trouble = str(error) if isinstance(error, Forbidden) else ""
        latency = self._sampler.median()
        return latency and (1 if self._shares_batch else len(running)) / latency

    def _with_trouble(self, state: Scaling) -> Scaling:
        """Says so while no latency can be read. With no throughput, the decision holds."""
        size, joined = state.current_replicas, self._sampler.joined
        if self._sampler.matched:
            if state.condition == "NoMetrics":
                return replace(state, condition="Measuring", reason="latencies are coming in")
        elif self._trouble or time.monotonic() - self._sampled_since > _QUIET_SECONDS:
            cause = "no fresh line in the first worker's log matches the latency pattern"
            if joined not in (None, size):
                cause = f"torchrun has gathered {joined} of {size} workers so far"
            if self._trouble or state.condition != "NoMetrics":
                reason = f"{self._trouble or cause}; holding at {size}"
                return replace(state, condition="NoMetrics", reason=reason)
        return state

    def _report(self, old: Scaling, new: Scaling) -> None:
        for size, value in new.throughputs.items():
            if size not in old.throughputs:
                self._say(f"Throughput at size {size}: {value:.4g} batches/s")
        if old.current_replicas != new.current_replicas:
            self._say(f"Resizing from {old.current_replicas} to {new.current_replicas} workers")
        if old.reason != new.reason:
            self._say(f"Scaling is {new.condition}: {new.reason}")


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
