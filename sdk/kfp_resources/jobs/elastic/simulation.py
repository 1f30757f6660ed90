"""Compares our rule with KubeDL's on made-up scaling curves.

python -m kfp_resources.jobs.elastic.simulation [--runs N] [--noise X] [--seed N]
"""

from __future__ import annotations

import argparse
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import cast

from kfp_resources.jobs.elastic.decision import Observation, Policy, Scaling, decide
from kfp_resources.jobs.spec import Elastic

CURVES = ("linear", "saturating", "falling", "noisy", "short of capacity")
GOOD_ENOUGH = 0.9  # Of the best throughput that the bounds and the capacity allow.

_TICK_SECONDS = 30  # KubeDL's period.
_TICKS = 400
_BATCH_SECONDS = 0.2  # With one worker. It keeps most latencies below KubeDL's cut-off.
_STALL_CHANCE, _STALL_FACTOR = 0.1, 4


@dataclass(frozen=True)
class World:
    """A job and its cluster.

    Attributes:
        speedup: Throughput for each size, as a multiple of one worker's.
        capacity: How many workers there is room for.
        noise: The standard deviation of a batch's latency, as a share of it.
        stalls: Whether some batches take several times as long.
    """

    speedup: Callable[[int], float]
    low: int
    high: int
    start: int
    capacity: int
    noise: float
    stalls: bool

    def latency(self, size: int, rng: random.Random) -> float:
        stall = _STALL_FACTOR if self.stalls and rng.random() < _STALL_CHANCE else 1
        jitter = max(0.05, rng.gauss(1, self.noise))
        return _BATCH_SECONDS * size / self.speedup(size) * jitter * stall

    def score(self, size: int) -> float:
        """The throughput at a size, as a share of the best within reach."""
        best = max(map(self.speedup, range(self.low, min(self.high, self.capacity) + 1)))
        running = min(size, self.high, self.capacity)  # torchrun takes no more than the maximum.
        return self.speedup(running) / best if running else 0


@dataclass(frozen=True)
class Figures:
    """Shares of the runs, and the mean number of resizes before a rule first came to rest."""

    good: float
    out_of_bounds: float
    resizes: float


Rule = Callable[[World, random.Random], list[int]]
"""Returns every size that the job had, in order."""


def make_world(curve: str, rng: random.Random, noise: float, any_start: bool) -> World:
    low = rng.choice([1, 1, 2])
    high = rng.randint(low + 2, 32)
    knee, fall = rng.uniform(low, high), rng.uniform(0.3, 1.5)
    shapes: dict[str, Callable[[int], float]] = {
        "linear": float,
        "saturating": lambda n: n / (1 + (n / knee) ** 3) ** (1 / 3),
        "falling": lambda n: n if n <= knee else knee * (knee / n) ** fall,
    }
    speedup = shapes.get(curve) or rng.choice(list(shapes.values()))
    capacity = rng.randint(low, high - 1) if curve == "short of capacity" else 2 * high
    start = rng.randint(low, high) if any_start else low
    return World(speedup, low, high, start, capacity, noise, stalls=curve == "noisy")


def our_rule(world: World, rng: random.Random) -> list[int]:
    """`decide` with `Elastic`'s defaults, until it first comes to rest."""
    defaults = Elastic(world.low, world.high)
    policy = Policy(**{each.name: getattr(defaults, each.name) for each in fields(Policy)})
    state, sizes = Scaling(world.start), [world.start]
    for tick in range(_TICKS):
        size = state.current_replicas
        running, throughput = min(size, world.capacity), None
        if running == size and size not in state.throughputs:
            window = [world.latency(size, rng) for _ in range(cast(int, defaults.window))]
            throughput = size / statistics.median(window)
        new = decide(policy, state, Observation(tick * _TICK_SECONDS, running, throughput))
        if new == state and running == size:
            break
        if new.current_replicas != size:
            sizes.append(new.current_replicas)
        state = new
    return sizes


def kubedl_rule(world: World, rng: random.Random) -> list[int]:
    """The rule of KubeDL's pull request 267, faults included."""
    sizes, last, last_cost = [world.start], 0, None
    while True:
        size = sizes[-1]
        if size > world.capacity:
            return [*sizes, last] if size > world.low else sizes
        # It discards latencies over a second, and uses only the fifth of the rest.
        samples = [x for x in (world.latency(size, rng) for _ in range(_TICKS)) if x <= 1]
        if len(samples) < 5 or size > world.high:
            return sizes
        cost = samples[4] / size
        if size > world.low:
            if last_cost is None:  # It started above the minimum, and the controller panics.
                return sizes
            if cost >= last_cost:
                return [*sizes, last]
        if size == world.high:
            return sizes
        last, last_cost = size, cost
        sizes.append(2 * size)


def simulate(
    rule: Rule, curve: str, *, runs: int, noise: float = 0.1, seed: int = 0, any_start: bool = False
) -> Figures:
    """Each rule meets the same worlds for the same arguments."""
    good = strayed = resizes = 0
    for run in range(runs):
        rng = random.Random(f"{seed} {curve} {run}")
        world = make_world(curve, rng, noise, any_start)
        sizes = rule(world, rng)
        good += world.score(sizes[-1]) >= GOOD_ENOUGH
        strayed += not all(world.low <= size <= world.high for size in sizes)
        resizes += len(sizes) - 1
    return Figures(good / runs, strayed / runs, resizes / runs)


def table(runs: int, noise: float, seed: int) -> str:
    """The figures in Markdown."""
    columns = ["Good: ours", "KubeDL", "Out of bounds: ours", "KubeDL", "Resizes: ours", "KubeDL"]
    rows = [["Curve", "Start", *columns], ["---"] * 8]
    for any_start in (False, True):
        for curve in CURVES:
            both = [
                simulate(rule, curve, runs=runs, noise=noise, seed=seed, any_start=any_start)
                for rule in (our_rule, kubedl_rule)
            ]
            row = [curve, "any" if any_start else "minimum"]
            row += [f"{each.good:.1%}" for each in both]
            row += [f"{each.out_of_bounds:.1%}" for each in both]
            rows.append(row + [f"{each.resizes:.1f}" for each in both])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each row")
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    print(table(arguments.runs, arguments.noise, arguments.seed))


if __name__ == "__main__":
    main()
