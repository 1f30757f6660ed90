"""What one step's attempts teach: which of them still count, what memory follows, and its sizes."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cache
from operator import attrgetter, itemgetter
from typing import NamedTuple

from kfp_resources.sizes.grammar import MEBIBYTE, format_millis
from kfp_resources.sizes.learnt import SAMPLED_AT, LearntMemory, LearntStep, roughly, untagged
from kfp_resources.usage.fit import Point, fit, least_fit
from kfp_resources.usage.history import Attempt

_RECENT_RUNS = 20
_OLDEST = timedelta(days=100)  # Before the step's latest sample. It covers a quarter's end.
_STANDS_OUT = 1.1  # An older need fades if it is this far above what recent runs call for.
_PAST_A_KILL = 1.5  # How far above a limit to go, if no later attempt has shown what is enough.
_RUNS_AHEAD = 30  # A need that rises run by run gets room for so many more,
_MOST_ROOM = 0.15  # but no more than this share.
_THROTTLED = 0.1  # The share of its time for which a step may be held back unremarked.
_CPU_MARGIN = 0.75  # Divided by the number of samples: 15% at five.
# Numbers that are large, or keep rising, and are no amount of data.
_NO_AMOUNT = re.compile(r"(?i)(^|[\W_])(seed|random.?state|port|id|year|date|time(stamp)?)$")
_SAMPLES = ("succeeded", "oom")


class Need(NamedTuple):
    """What an attempt is taken to have needed. `age` counts the runs since its own."""

    attempt: Attempt
    memory: float
    age: int


class Lesson:
    """What the attempts of one step of one pipeline teach.

    Attributes:
        size: None if no attempt has run to its end or been killed for memory.
        needs: The attempts that count, latest first, each with its input.
        room: The share that the size leaves above a need that rises run by run.
        cores: The highest mean use of CPU in a recent attempt, if CPU is learnt.
        decided_by: For memory and for CPU, the attempt that comes closest to the size.
        advice: What its figures do not show.
    """

    def __init__(self, pipeline: str, step: str, attempts: Sequence[Attempt]) -> None:
        self.pipeline, self.step = pipeline, step
        self.size: LearntStep | None = None
        self.needs: list[tuple[float, Need]] = []
        self.room = self.cores = 0.0
        self.decided_by: dict[str, str] = {}
        self.advice: list[str] = []

        measured = [x for x in attempts if x.memory_peak or (x.state == "oom" and x.memory_limit)]
        measured.sort(key=attrgetter("started"))
        if not any(each.state in _SAMPLES for each in measured):
            self.advice.append("it has no sample: no attempt was recorded to its end.")
            return
        alike, image, other_image = self._like_the_latest(measured, "image", untagged)
        alike, digest, _ = self._like_the_latest(alike, "scales_with", str)
        every = _needs(alike)
        oldest = _oldest(next(x.attempt.started for x in every if x.attempt.state in _SAMPLES))
        needs = [x for x in every if not "" < x.attempt.started < oldest]
        name, has_effect = _followed_input(needs)
        self.needs = _unfaded(needs, name, has_effect)
        memory = _fit(self.needs, has_effect)
        self.room = _room_to_rise(self.needs, memory)
        if self.room:
            memory = _fit(self.needs, has_effect, self.room)
            spare = f"{self.room:.0%} or more to spare"
            self.advice.append(f"its need rises run by run, so it gets {spare}.")
        _, closest = max(self.needs, key=lambda each: each[1].memory / memory.at(each[0]))
        self.decided_by["memory"] = _described(closest.attempt)
        samples = [(x, need) for x, need in self.needs if need.attempt.state in _SAMPLES]
        recent = [need.attempt for _, need in samples if need.age < _RECENT_RUNS]
        peak = max(need.memory for _, need in self.needs)
        self.size = LearntStep(
            samples=len(samples),
            memory=memory,
            millicores=self._millicores(recent, len(samples)),
            largest_input=None if name is None else max(x for x, _ in samples),
            image=image,
            killed_at=max((_least_needed(x) for x in recent if x.state == "oom"), default=None),
            pipeline=pipeline,
            input=name or None,
            scales_with=digest if name == "" else None,
            peak=max(1, int(peak // MEBIBYTE)) * MEBIBYTE,  # Rounded up, it could pass a limit.
            sampled_at=_sampled_at(_placed(every, name), memory),
            other_image=other_image,
        )
        self.advice += self._remarks(every, recent)

    def _like_the_latest(
        self, attempts: list[Attempt], column: str, plain: Callable[[str], str]
    ) -> tuple[list[Attempt], str | None, str | None]:
        """Those that have in a column nothing, or what the latest sample has; that; and another."""
        cells = list(map(cache(plain), map(attrgetter(column), attempts)))
        pairs = list(zip(cells, attempts, strict=True))
        latest = next((x for x, each in reversed(pairs) if x and each.state in _SAMPLES), None)
        if others := [cell for cell in cells if cell and cell != latest]:
            self.advice.append(
                f"{len(others)} of its attempts had another {column}, and were left out."
            )
        alike = [each for cell, each in pairs if cell in (latest, "")]
        return alike, latest, others[-1] if others else None

    def _millicores(self, recent: Sequence[Attempt], samples: int) -> int | None:
        """The highest mean use of any attempt. That is enough, as too little only slows a step."""
        timed = [each for each in recent if each.state == "succeeded" and each.seconds]
        for each in timed:
            if (share := each.seconds_held_back / (each.seconds or 1)) > _THROTTLED:
                where = _described(each, f"{min(share, 1):.0%} of the time")
                remedy = "Raise its CPU limit"
                self.advice.append(
                    f"it was throttled in {where}, so its CPU is not learnt. {remedy}."
                )
                return None
        # In a very short attempt, the start of the process is all that there is.
        uses = [
            (x.cpu_seconds / max(x.seconds or 0, 1), x) for x in timed if x.cpu_seconds is not None
        ]
        if not uses:
            return None
        used, busiest = max(uses, key=itemgetter(0))
        self.cores, self.decided_by["cpu"] = (
            used,
            _described(busiest, format_millis(round(used * 1000))),
        )
        request = max(each.cpu_request or 0 for each in timed)
        if busiest.cpu_throttled_seconds is None and 0.98 * request < used <= 1.01 * request:
            self.advice.append(
                "it used all the CPU that it asked for, and may have been throttled."
            )
        # A margin alone must not ask for more than is known to fit on a node.
        wanted = min(
            used * (1 + _CPU_MARGIN / samples), max(used, request) if request else math.inf
        )
        return 50 * max(1, math.ceil(wanted * 20 - 1e-9))  # Rounded up to 50m.

    def _remarks(self, every: Sequence[Need], recent: Sequence[Attempt]) -> Iterator[str]:
        kills = [x for _, x in self.needs if x.attempt.state == "oom" and x.age < _RECENT_RUNS]
        if limit := max((_least_needed(x.attempt) for x in kills if _is_estimate(x)), default=0):
            problem = f"it was killed for memory at {roughly(limit)}, and no success has had more"
            yield f"{problem}. Raise its limit."
        if count := len(every) - len(self.needs):
            counted = {id(need) for _, need in self.needs}
            top = max((x for x in every if id(x) not in counted), key=attrgetter("memory"))
            yield f"{count} of its attempts have faded. The highest is {_described(top.attempt)}."
        for each in recent:
            room = (each.memory_limit or math.inf) - (each.memory_peak or 0)
            if each.state == "succeeded" and 0 <= room < MEBIBYTE:
                yield f"its peak was its limit in {_described(each)}, which may be cached files."
                break


def _described(attempt: Attempt, use: str = "") -> str:
    """Such as ``run r7, attempt 2 (4Gi)``. `use` takes the place of its memory."""
    names = [f"{key} {name}" for key in ("run", "attempt") if (name := getattr(attempt, key))]
    names = names or [f"the attempt of {attempt.started}" if attempt.started else "an attempt"]
    ending = {"succeeded": "", "oom": "killed at "}.get(attempt.state, f"{attempt.state} at ")
    return f"{', '.join(names)} ({use or ending + roughly(_least_needed(attempt))})"


# Which attempts count.


def _oldest(latest: str) -> str:
    """The first day that counts. A row with no date comes first, and is never too old."""
    try:
        return str(date.fromisoformat(latest[:10]) - _OLDEST)
    except (ValueError, OverflowError):
        return ""


def _least_needed(attempt: Attempt) -> int:
    limit = attempt.memory_limit if attempt.state == "oom" else None
    return max(attempt.memory_peak or 0, limit or 0)


def _is_estimate(need: Need) -> bool:
    """Whether it is that of a success, or of a kill that no later success explains."""
    return need.attempt.state == "succeeded" or need.memory > _least_needed(need.attempt)


def _needs(attempts: Sequence[Attempt]) -> list[Need]:
    """Each attempt's need, latest first."""
    needs, enough = [], 0  # The most that a later success had to hand.
    ages: dict[object, int] = {}
    for attempt in reversed(attempts):
        memory: float = attempt.memory_peak or 0
        if attempt.state == "succeeded":
            enough = max(enough, attempt.memory_limit or attempt.memory_peak or 0)
        elif attempt.state == "oom":
            memory = _least_needed(attempt)
            memory *= _PAST_A_KILL if memory >= enough else 1
        age = len(ages)
        if attempt.state in _SAMPLES:  # A string of failures must not make the samples look old.
            age = ages.setdefault(attempt.run or age, age)
        needs.append(Need(attempt, memory, age))
    return needs


def _unfaded(needs: list[Need], name: str | None, has_effect: bool) -> list[tuple[float, Need]]:
    """Leaves out the older needs that stand above the recent ones, unless they keep coming back."""
    placed = _placed(needs, name)
    recent = [each for each in placed if each[1].age < _RECENT_RUNS]
    older = [each for each in placed if each[1].age >= _RECENT_RUNS]
    largest = max(x for x, _ in recent) if has_effect else 0

    def above(size_at: Callable[[float], float]) -> dict[int, int]:
        """The age of each older need that stands out from a size, by the need's id."""
        found = {}
        for x, need in older:
            size = size_at(largest) * (x / largest) if x > largest > 0 else size_at(min(x, largest))
            if need.memory > size * _STANDS_OUT:
                found[id(need)] = need.age
        return found

    estimates = [(x * has_effect, need.memory) for x, need in recent if _is_estimate(need)]
    if not older or not above(least_fit(estimates)):  # This spares most steps a second fit.
        return placed
    high = above(_fit(recent, has_effect).at)
    ages = sorted(set(high.values()))
    is_due_again = len(ages) > 1 and ages[0] < 3 * (ages[-1] - ages[0]) / (len(ages) - 1)
    return placed if is_due_again else [each for each in placed if id(each[1]) not in high]


# The input.


def _placed(needs: Sequence[Need], name: str | None) -> list[tuple[float, Need]]:
    """Each need with its input, where "" names scales_with. One with none gets the largest."""
    if name is None:
        return [(0, need) for need in needs]
    inputs = [need.attempt.numbers.get(name) if name else need.attempt.input for need in needs]
    largest = max(x for x in inputs if x is not None)
    pairs = zip(inputs, needs, strict=True)
    return [(largest if x is None or x < 0 else x, need) for x, need in pairs]


def _followed_input(needs: Sequence[Need]) -> tuple[str | None, bool]:
    """The input that a size depends on, and whether memory is taken to rise with it."""
    samples = [each for each in needs if each.attempt.state in _SAMPLES]
    recent = [each for each in samples if each.age < _RECENT_RUNS]
    if any(each.attempt.input is not None for each in samples if not each.age):
        return "", True
    latest = samples[0].attempt.numbers
    names = sorted(name for name in latest if latest[name] >= 0 and not _NO_AMOUNT.search(name))
    for among in (samples, recent) if len(recent) < len(samples) else (samples,):
        chances = {name: _chance_of_no_effect(among, name) for name in names}
        best = min(names, key=chances.__getitem__, default=None)
        if best and chances[best] * len(names) < 0.05:
            return best, True
    # One that has hardly varied may yet have an effect, so the size holds only near its values.
    # The largest is likeliest to count the data.
    untried = {}
    for name in names:
        seen = [x for each in samples if (x := each.attempt.numbers.get(name, -1)) >= 0]
        if max(seen) >= 1 and (len(seen) < 4 or max(seen) < 2 * min(seen)):
            untried[name] = max(seen)
    return max(untried, key=untried.__getitem__, default=None), False


def _chance_of_no_effect(samples: Sequence[Need], name: str) -> float:
    """About how likely chance alone is to make memory rise this clearly with an input."""
    known = [each for each in samples if each.attempt.numbers.get(name, -1) >= 0]
    inputs, needs = [each.attempt.numbers[name] for each in known], [each.memory for each in known]
    return _chance_of_no_rise(inputs, needs) if needs and max(needs) > 1.02 * min(needs) else 1


def _chance_of_no_rise(xs: Sequence[float], ys: Sequence[float]) -> float:
    with suppress(statistics.StatisticsError):  # One of the two never changes.
        if (correlation := statistics.correlation(xs, ys)) > 0.3:
            return float(max(0, 1 - correlation**2) ** ((len(xs) - 2) / 2)) / 3
    return 1


# The sizes.


def _fit(placed: Sequence[tuple[float, Need]], has_effect: bool, room: float = 0) -> LearntMemory:
    """A size over the samples. A mere lower bound counts only if it would not fit."""
    samples: list[Point] = []
    others: list[Point] = []
    for x, need in placed:
        seconds = need.attempt.seconds
        hours = 1 if seconds is None else max(seconds, 1) / 3600
        (samples if _is_estimate(need) else others).append((x * has_effect, need.memory, hours))
    size = fit(samples, room)
    above = [point for point in others if point[1] > size.at(point[0])]
    return fit(samples + above, room) if above else size


def _room_to_rise(placed: Sequence[tuple[float, Need]], size: LearntMemory) -> float:
    """The share to leave free where runs come ever closer to a size, as when a table grows daily.

    `fit` takes samples to come in any order, so most later runs would be above its size.
    """
    latest = placed[0][0]
    # A line that levels off does not follow an input that is still growing.
    cap = size.most if latest == max(x for x, _ in placed) else None
    closest: dict[int, float] = {}  # By each run's place in time, its need less its size.
    for x, need in placed:
        if need.age < _RECENT_RUNS and need.attempt.state == "succeeded":
            gap = need.memory - (cap or size.at(x))
            closest[-need.age] = max(gap, closest.get(-need.age, gap))
    times, gaps = list(closest), list(closest.values())
    if len(times) < 5 or _chance_of_no_rise(times, gaps) > 0.001:
        return 0
    slope, _ = statistics.linear_regression(times, gaps)
    room = slope * _RUNS_AHEAD / size.at(latest)
    return min(room, _MOST_ROOM) if room > 0.02 else 0


def _sampled_at(placed: Sequence[tuple[float, Need]], size: LearntMemory) -> dict[str, float]:
    """The largest sizes among the samples that a size covers, however old those are.

    The recent ones may all have run with learnt sizes, which say nothing of the author's.
    """
    floor = size.at(0)
    covered = [
        need.attempt
        for x, need in placed
        if need.attempt.state in _SAMPLES and (need.memory <= floor or need.memory <= size.at(x))
    ]
    sizes = {key: set(map(attrgetter(key), covered)) - {None} for key in SAMPLED_AT}
    return {key: max(values) for key, values in sizes.items() if values}
